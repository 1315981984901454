"""Recording the outcome of a call whose decision may have been erased while its tool ran.

An erasure marks each running call that it covers. An outcome with details commits only if its call has no
such mark, so an error or a proof's reason cannot bring back what was erased.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from sayso.authority.amounts import ZERO
from sayso.ledger.store import Conflict, Reentered
from sayso.recording.recorder import Recorder
from sayso.recording.terms import Actor, Terms


def erased_counter(call: int) -> str:
    """The counter that is above 0 if this call's decision was erased before it had an outcome."""
    return f"erased:{call}"


def commit_outcome(
    recorder: Recorder,
    call: int,
    status: str,
    actor: Actor,
    terms: Terms,
    details: Mapping[str, Any] | None,
    exact: Mapping[str, Any] | None,
) -> int:
    """Record how a call ended, and return the entry. `details` are left out if the call was erased."""
    if not details:
        return recorder.commit("outcome", actor, terms, None, exact, decision=status, of=call)
    unless_erased = structs.replace(terms)
    unless_erased.add(ceilings={erased_counter(call): ZERO})
    try:
        return recorder.commit("outcome", actor, unless_erased, details, exact, decision=status, of=call)
    except Conflict as conflict:
        if conflict.key != erased_counter(call):
            raise
    except Reentered:
        pass  # it will be written later, when no condition can be checked
    return recorder.commit("outcome", actor, terms, decision=status, of=call)
