"""How much of a run's budgets is free, and how much is only reserved by model calls in flight."""

import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import NamedTuple

from sayso.authority.amounts import EXACT, ZERO
from sayso.concurrency.blocking import must_wait
from sayso.ledger.accounts import Payer
from sayso.pipeline import RunState

Amounts = Mapping[str, Decimal]  # by a budget's counter, where a cost is by unit

_reserved: dict[str, Decimal] = {}  # by a budget's counter, for this process's calls alone
_lock = threading.Lock()
_admissions: set[threading.Lock] = set()  # each is held while one call is being admitted
_PATIENCE = 1  # seconds
_LARGE_SHARE = 20  # an amount is large if a budget could not pay for this many of it


def _forget_the_parents_calls() -> None:
    global _lock  # a thread that the child does not have may hold the old one
    _lock = threading.Lock()
    _reserved.clear()
    _admissions.clear()


os.register_at_fork(after_in_child=_forget_the_parents_calls)


class Room(NamedTuple):
    """One budget. `free` leaves out what is `reserved`, most of which will come back."""

    unit: str
    total: Decimal
    free: Decimal
    reserved: Decimal
    counter: str  # its name in `Amounts`


def rooms(run: RunState | None, *units: str) -> list[Room]:
    """Each budget in these units that a call made now would be charged to."""
    if run is None:
        return []
    recorder = run.guard.recorder
    payer = run.grant.payer(run.actor, recorder.clock())
    in_flight = _payer_in_flight(run)
    found = []
    for account, _, unit, total in run.grant.budgets:
        if unit in units:
            free = EXACT.subtract(total, recorder.ledger.store.counter(account.counter(payer)))
            counter = account.counter(in_flight)
            found.append(Room(unit, total, free, _reserved.get(counter, ZERO), counter))
    return found


def _payer_in_flight(run: RunState) -> Payer:
    """The same in every period, so that a call which ends after midnight takes off what it added."""
    return run.grant.payer(run.actor, 0)


def exact_rooms(run: RunState | None, *units: str) -> list[Room]:
    """Like `rooms`, but sure to count as reserved what other calls have only just been charged.

    The ledger shows a reservation a moment before this process counts it, so wait for those admissions.
    """
    before = rooms(run, *units)
    deadline = time.monotonic() + _PATIENCE
    for admission in _admissions.copy():
        must_wait()
        if admission.acquire(timeout=max(0, deadline - time.monotonic())):
            admission.release()
    after = rooms(run, *units)
    # A call that was settled meanwhile shows in `free` only after, and in `reserved` only before.
    return [
        max(first, last, first._replace(reserved=last.reserved), key=lambda room: room.free + room.reserved)
        for first, last in zip(before, after, strict=True)
    ]


def by_counter(run: RunState, cost: Mapping[str, Decimal]) -> Amounts:
    """Return what a cost takes from each of a run's budgets."""
    payer = _payer_in_flight(run)
    return {account.counter(payer): cost.get(unit, ZERO) for account, _, unit, _ in run.grant.budgets}


def added_up(several: Iterable[Amounts]) -> Amounts:
    """Return the sum for each counter."""
    sums: dict[str, Decimal] = {}
    for amounts in several:
        for counter, amount in amounts.items():
            sums[counter] = EXACT.add(sums.get(counter, ZERO), amount)
    return sums


def is_large(run: RunState, cost: Mapping[str, Decimal]) -> bool:
    """Whether a few calls of this cost would fill one of the run's budgets."""
    return any(cost.get(unit, ZERO) * _LARGE_SHARE > total for _, _, unit, total in run.grant.budgets)


def is_crowded(run: RunState) -> bool:
    """Whether calls in flight hold a large part of one of the run's budgets. The ledger is not read."""
    if not _reserved:
        return False
    payer = _payer_in_flight(run)
    return any(
        _reserved.get(account.counter(payer), ZERO) * _LARGE_SHARE > total
        for account, _, _, total in run.grant.budgets
    )


def fits_now(run: RunState, cost: Mapping[str, Decimal], claimed: Amounts) -> bool:
    """Whether a cost fits in what is free, beside what other calls are about to reserve."""
    return all(cost[room.unit] + claimed.get(room.counter, ZERO) <= room.free for room in rooms(run, *cost))


def lacking_units(run: RunState, cost: Mapping[str, Decimal], kept: Amounts) -> set[str]:
    """Return the units in which a cost would not fit even if every reservation but `kept` came back."""
    return {
        room.unit
        for room in exact_rooms(run, *cost)
        if cost[room.unit] + kept.get(room.counter, ZERO) > room.free + room.reserved
    }


@contextmanager
def admitting() -> Iterator[None]:
    """Wrap the admission of a call, up to the moment when its reservation is counted in flight."""
    admission = threading.Lock()
    with admission:
        _admissions.add(admission)
        try:
            yield
        finally:
            _admissions.discard(admission)


def count_in_flight(amounts: Amounts, sign: int) -> None:
    """Add a reservation, or with -1 take it off. This is advice: only the ledger admits a call."""
    with _lock:
        for counter, amount in amounts.items():
            if reserved := EXACT.fma(amount, sign, _reserved.get(counter, ZERO)):
                _reserved[counter] = reserved
            else:
                _reserved.pop(counter, None)
