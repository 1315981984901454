"""A decision that is not yet on record, and the circumstances in which it was made."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from sayso.authority.refusals import Need, Refusal
from sayso.oversight.holds import Hold
from sayso.pipeline.compiled_grant import CompiledGrant
from sayso.recording.terms import Actor, Terms


class Moment(Struct, frozen=True, gc=False):
    """The time of one try at a decision, and the run's grant as it stood then. With no run, it has none."""

    now: float
    actor: Actor
    grant: CompiledGrant | None


class Plan(Struct, gc=False):
    """What to record, and the terms on which it may be recorded."""

    status: Literal["allowed", "waived", "held", "denied"]
    refusal: Refusal | None
    terms: Terms
    fields: Mapping[str, Any] | None = None  # more for the body, redacted
    exact: Mapping[str, Any] | None = None  # more for the body, as it is
    hold: Hold | None = None
    needs: Sequence[Need] = ()
