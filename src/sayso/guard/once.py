"""At most one effect for each set of identifying arguments.

The counter `once:KEY` is 1 from the decision on, and `done:KEY` from a good outcome on. With the first but
not the second, nobody knows whether the effect took place.
"""

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sayso import wire
from sayso.authority.amounts import ONE, ZERO
from sayso.authority.call import Opaque, leaves, loosely, mapped, select
from sayso.authority.keys import Identity
from sayso.errors import ConfigError, Denied
from sayso.guard.decision import Terms
from sayso.guard.proofs import prove
from sayso.guard.signers import may_vouch, statement
from sayso.ledger.store import Conflict

if TYPE_CHECKING:
    from sayso.guard.attempt import Attempt
    from sayso.guard.guard import Guard


def reserve(attempt: "Attempt", terms: Terms) -> bool:
    """Add the reservation to a decision, with the ceilings that make a repeat conflict.

    Returns whether an earlier call differs only in letter case, so that it may or may not be the same.
    """
    arguments, named = attempt.call.arguments, attempt.tool.once
    paths = sorted(named) if isinstance(named, frozenset) else None
    values = arguments if paths is None else {path: select(arguments, path.split(".")) for path in paths}
    for path, value in values.items():
        if (paths and value is None) or any(type(leaf) is Opaque for leaf in leaves(value)):
            attempt.refuse(
                attempt.refusal("argument", f"{path} identifies its effect, and is missing or not data")
            )
    guard, name, values = attempt.guard, attempt.tool.name, mapped(values, _one_spelling)
    key = attempt.once_key = guard.scribe.digest_of("once", name, values)
    counter = f"once:{key}"
    terms.add(
        marks={counter: "1"},
        facts={counter: _whole_call(attempt)},
        ceilings={counter: ONE, f"done:{key}": ZERO},
    )
    if not any(type(leaf) is str and leaf.lower() != leaf.upper() for leaf in leaves(list(values.values()))):
        return False
    caseless = mapped(values, loosely)
    alike = f"alike:{guard.scribe.digest_of('alike', name, caseless)}"
    seen, last = guard.ledger.store.counter(alike), guard.ledger.fact(alike)
    terms.add(marks={alike: "1"}, facts={alike: key.encode()}, ceilings={alike: seen + 1})
    return last not in (None, key.encode())


def _one_spelling(value: Any) -> Any:
    """A model that retries may write 7 as "7", or add a space; a file may start with a BOM."""
    if type(value) is not str:
        return value
    text = wire.visible(value)
    return int(text) if re.fullmatch("0|[1-9][0-9]{0,99}", text) else text


def _whole_call(attempt: "Attempt") -> bytes:
    return attempt.guard.scribe.digest_of("call", attempt.tool.name, attempt.call.arguments).encode()


def refuse_repeat(attempt: "Attempt") -> None:
    """Raises `Denied`, unless the reservation has just been released."""
    guard, key = attempt.guard, attempt.once_key
    store = guard.ledger.store
    done, first = store.counter(f"done:{key}") > 0, store.fact(f"once:{key}")
    if first is None or not (done or store.counter(f"once:{key}")):
        return
    # The proof gets this call's arguments, so it speaks for the first only if they are all the same.
    if not done and attempt.tool.proof and first.value == _whole_call(attempt):
        verdict = prove(attempt, guard.ledger[first.entry].time)
        if done := verdict.ok:
            fields, marks = {"reason": attempt.redacted(verdict.reason)}, {f"done:{key}": "1"}
            guard.record(
                "settlement", fields, run=attempt.run, decision="confirmed", of=first.entry, marks=marks
            )
    if done:
        attempt.refuse(attempt.refusal("already_done", f"it was already done in entry {first.entry}"))
    way = f"a human who knows that it did not can run `sayso approve --release {first.entry}`"
    attempt.refuse(
        attempt.refusal("outcome_unknown", f"the call in entry {first.entry} may have taken effect; {way}")
    )


def release(guard: "Guard", index: int, by: Identity, comment: str) -> int:
    """Let a call whose outcome is unknown be tried again. `index` is its decision."""
    leaf = guard.ledger[index].leaf
    counter = next((name for name in leaf.marks or () if name.startswith("once:")), None)
    if counter is None or leaf.kind != "decision":
        raise ConfigError(f"entry {index} is not the decision on a call with `once`")
    chain = guard.ledger.chain(leaf.link) if leaf.link else None
    if not (may_vouch(guard, chain, by.public, chain.approvers) if chain else by.public in guard.roots):
        raise guard.refused(
            "release", Denied(f"{by.name} may not release entry {index}", code="not_approver"), by
        )
    latest = guard.ledger.store.fact(counter)
    if latest and latest.entry == index and guard.ledger.store.counter(counter):
        with suppress(Conflict):
            return guard.record(
                "release",
                {"by": by.name, "comment": comment},
                link=leaf.link,
                run_id=leaf.run,
                of=index,
                marks={counter: "-1", f"released:{index}": "1"},
                ceilings={f"released:{index}": ONE, counter.replace("once:", "done:"): ZERO},
                facts=statement(by, "release", guard.clock(), entry=index)[1],
            )
    raise Denied(f"entry {index} cannot be released: it is done, or was released before", code="already_done")
