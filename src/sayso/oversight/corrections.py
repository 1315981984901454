"""Correcting what a call was charged, for example against the provider's bill.

No entry is edited. A correction is a new entry, signed by the root of the call's grant. It moves the same
budgets as the call did, by the difference.
"""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal

from sayso.authority import jws
from sayso.authority.amounts import EXACT, ZERO, configured_amount, spell
from sayso.authority.chain import Chain
from sayso.authority.correction import FACTS, KIND, sign_correction
from sayso.authority.keys import Identity
from sayso.authority.limits import MODEL
from sayso.errors import ConfigError, Denied
from sayso.ledger.accounts import Accounts, Payer, capped_unit
from sayso.ledger.entry import ADMITTED, Entry
from sayso.ledger.ledger import Ledger
from sayso.ledger.store import Conflict
from sayso.recording.recorder import Recorder
from sayso.recording.terms import Terms

# A model call with no outcome can be corrected once it is this old, since its process may have died.
OPEN_SECONDS = 60


def correct_charge(
    recorder: Recorder, entry: int, cost: Mapping[str, object], by: Identity, reason: str
) -> int:
    """Make `cost` the charge of the call at `entry`, and return the index of the correction.

    Units that `cost` leaves out keep their charge. Raises `Denied` unless `by` is the grant's root.
    """
    if not (isinstance(reason, str) and reason.strip()):
        raise ConfigError("reason: say why the charge is being corrected, for the record")
    call = _admitted_call(recorder.ledger, entry)
    chain = recorder.ledger.chain(call.leaf.link)
    if by.public != chain.human:
        why = f"{by.name} may not correct entry {call.index}: only its grant's root, {chain.human.name}, may"
        raise recorder.refused(KIND, Denied(why, code="not_root"), by)
    recorded = None
    # Look again after each try: an outcome or another correction may have arrived meanwhile.
    while True:
        history = _history(recorder.ledger, call)
        _check_finished(history, recorder.clock())
        changes = _changes(history, cost)
        if not changes:
            break
        with suppress(Conflict):
            recorded = _record(recorder, history, chain, changes, by, reason)
    if recorded is None:
        raise ConfigError(f"entry {call.index} is already charged that much, so nothing was corrected")
    return recorded


def was_corrected(ledger: Ledger, entry: int) -> bool:
    """Whether a root has corrected the call at `entry`."""
    return ledger.store.counter(_counter(entry)) > 0


def _counter(entry: int) -> str:
    return f"corrected:{entry}"


def _admitted_call(ledger: Ledger, index: int) -> Entry:
    """The decision at `index`, or the decision whose outcome is there."""
    entry = ledger[index]
    if entry.leaf.kind == "outcome" and entry.leaf.of is not None:
        entry = ledger[entry.leaf.of]
    if entry.leaf.decision not in ADMITTED or not entry.leaf.link:
        raise ConfigError(
            f"entry {index} is not a call that ran under a grant; find the call with `sayso log`"
        )
    return entry


def _history(ledger: Ledger, call: Entry) -> list[Entry]:
    """The call, then its outcome and its earlier corrections."""
    answers = ledger.entries(call.index, of=call.index)
    return [call, *(entry for entry in answers if entry.leaf.kind in ("outcome", KIND))]


def _check_finished(history: list[Entry], now: float) -> None:
    """A call that is still running would settle its reservation on top of the correction."""
    call = history[0]
    if any(entry.leaf.kind == "outcome" for entry in history):
        return
    if not str(call.get("tool")).startswith(MODEL):
        raise ConfigError(
            f"entry {call.index} has no outcome, so its charge is not final and cannot be corrected"
        )
    if now - call.time < OPEN_SECONDS:
        raise ConfigError(f"entry {call.index} may still be running; try again in a minute")


def _changes(history: list[Entry], cost: Mapping[str, object]) -> dict[str, str]:
    """What has to be added to the call's charge to make it `cost`."""
    charged: dict[str, Decimal] = {}
    for entry in history:
        for unit, amount in (entry.leaf.charges or {}).items():
            charged[unit] = EXACT.add(charged.get(unit, ZERO), Decimal(amount))
    units = sorted(charged.keys() - {"calls"})
    if not units:
        raise ConfigError(f"entry {history[0].index} has no cost to correct")
    if not (isinstance(cost, Mapping) and cost and cost.keys() <= set(units)):
        raise ConfigError(
            f"cost: give the right amount in the units that the call was charged: {', '.join(units)}"
        )
    changes = {unit: EXACT.subtract(configured_amount(cost[unit], unit), charged[unit]) for unit in cost}
    return {unit: spell(change) for unit, change in changes.items() if change}


def _record(
    recorder: Recorder, history: list[Entry], chain: Chain, changes: dict[str, str], by: Identity, reason: str
) -> int:
    """Commit the correction. Raises `Conflict` if the call has had another since `history` was read."""
    call = history[0]
    now = recorder.clock()
    number = 1 + sum(entry.leaf.kind == KIND for entry in history)
    token = sign_correction(by, now, call.index, chain.id, changes, number)
    marks = {_counter(call.index): "1"}
    # The policy that capped the call may not be this guard's, so go by the counters that the call moved.
    moved = {counter for entry in history for counter in entry.leaf.marks or ()}
    for counter in moved:
        if (unit := capped_unit(counter)) and unit in changes:
            marks[counter] = changes[unit]
    terms = Terms(
        ceilings={_counter(call.index): Decimal(number)},
        charges=changes,
        accounts=Accounts(chain),
        marks=marks,
        facts={FACTS + jws.token_id(token): token.encode()},
        trace=call.leaf.trace,
        reserved=Payer.of(call.leaf).second,
    )
    actor = recorder.actor(call.get("trace"), run=call.leaf.run, link=chain.id, user=call.leaf.user)
    return recorder.commit(KIND, actor, terms, {"by": by.name, "reason": reason}, of=call.index, now=now)
