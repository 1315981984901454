"""The switch that refuses model requests outside any run, and the recorded way around it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

from sayso.errors import ConfigError, Denied
from sayso.outbound import assigned, install_patches

_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off", "")
_required: bool | None = None
_endpoints: tuple[str, ...] = ()
opted_out: ContextVar[int | None] = ContextVar("sayso_ungoverned", default=None)  # the entry that says why


class UngovernedEgressRefused(Denied):
    """A model request was made outside any run or governed function. Nothing was sent."""

    code = "ungoverned"


def set_governance_required(required: bool | None, *, endpoints: Iterable[str] = ()) -> None:
    """None leaves it to SAYSO_GOVERNANCE_REQUIRED. `endpoints` are more addresses at which models answer."""
    from sayso.llm.endpoints import named_endpoint

    global _required, _endpoints
    if required is not None and not isinstance(required, bool):
        raise ConfigError(f"set_governance_required takes True, False or None, not {required!r}")
    _endpoints = tuple(map(named_endpoint, [endpoints] if isinstance(endpoints, str) else endpoints))
    _required = required
    from_environment()


def is_governance_required() -> bool:
    if _required is not None:
        return _required
    text = os.environ.get("SAYSO_GOVERNANCE_REQUIRED", "")
    if (word := text.strip().lower()) not in _YES + _NO:
        raise ConfigError(
            f"SAYSO_GOVERNANCE_REQUIRED: expected {', '.join(_YES)}, or {', '.join(_NO[:-1])}, not {text!r}"
        )
    return word in _YES


def from_environment() -> None:
    if is_governance_required():
        named_endpoints()  # report a wrong one now
        install_patches()


def named_endpoints() -> tuple[str, ...]:
    listed = os.environ.get("SAYSO_MODEL_ENDPOINTS")
    return _endpoints + _parsed(listed) if listed else _endpoints


@lru_cache(maxsize=1)
def _parsed(listed: str) -> tuple[str, ...]:
    from sayso.llm.endpoints import named_endpoint

    return tuple(map(named_endpoint, listed.replace(",", " ").split()))


@contextmanager
def ungoverned(reason: str) -> Iterator[None]:
    """Let model requests outside any run through, on the record. It lifts none of a run's limits."""
    from sayso.guard.default import default_guard

    if not isinstance(reason, str) or not reason.strip():
        raise ConfigError("ungoverned takes the reason, which goes on record")
    with assigned(opted_out, default_guard().recorder.record("ungoverned", {"reason": reason})):
        yield
