"""Letting a `once` call be tried again, on the word of a human who knows that it had no effect."""

from contextlib import suppress

from sayso.authority.amounts import ONE, ZERO
from sayso.authority.keys import Identity
from sayso.errors import ConfigError, Denied
from sayso.ledger.entry import Leaf
from sayso.ledger.store import Conflict
from sayso.oversight.signers import may_answer, sign_statement
from sayso.recording.recorder import Recorder

RESERVED = "once:"  # with a call's key, the counter that is 1 from its decision on
DONE = "done:"  # with a call's key, the counter that is 1 from a good outcome on


def once_key_of(decision: Leaf) -> str:
    """The key that a decision reserved, or "" if its tool does not have `once`."""
    reserved = (name for name in decision.marks or () if name.startswith(RESERVED))
    return next(reserved, "").removeprefix(RESERVED)


def release(recorder: Recorder, index: int, by: Identity, comment: str) -> int:
    """Free the reservation that the decision at `index` made, and return the entry that says so."""
    ledger = recorder.ledger
    leaf = ledger[index].leaf
    key = once_key_of(leaf)
    if not key or leaf.kind != "decision":
        raise ConfigError(f"entry {index} is not the decision on a call with `once`")
    if not _may_release(recorder, leaf, by):
        error = Denied(f"{by.name} may not release entry {index}", code="not_approver")
        raise recorder.refused("release", error, by)

    latest = ledger.store.fact(RESERVED + key)
    if latest and latest.entry == index and ledger.store.counter(RESERVED + key):
        with suppress(Conflict):
            return recorder.record(
                "release",
                {"by": by.name, "comment": comment},
                actor=recorder.actor(run=leaf.run, link=leaf.link),
                of=index,
                marks={RESERVED + key: "-1", f"released:{index}": "1"},
                ceilings={f"released:{index}": ONE, DONE + key: ZERO},
                facts=sign_statement(by, "release", recorder.clock(), entry=index).facts,
            )
    raise Denied(f"entry {index} cannot be released: it is done, or was released before", code="already_done")


def _may_release(recorder: Recorder, decision: Leaf, by: Identity) -> bool:
    if not decision.link:
        return by.public in recorder.roots
    chain = recorder.ledger.chain(decision.link)
    return may_answer(recorder.ledger, chain, by.public, chain.approvers)
