"""How much of a run's budgets is free, and how much is only reserved by model calls in flight."""

import threading
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from sayso.authority.amounts import EXACT, ZERO
from sayso.guard.run import Run

_reserved: dict[str, Decimal] = {}  # by a budget's counter, for this process's calls alone
_lock = threading.Lock()


class Room(NamedTuple):
    """One budget. `free` leaves out what is `reserved`, most of which will come back."""

    unit: str
    total: Decimal
    free: Decimal
    reserved: Decimal


def _budgets(run: Run) -> Iterator[tuple[str, str, Decimal]]:
    yield from run._mandate.accounts.budgets
    for unit, (key, total) in run._mandate.caps.items():
        yield key, unit, total


def rooms(run: Run | None, *units: str) -> list[Room]:
    if run is None:
        return []
    counter = run.guard.ledger.store.counter
    return [
        Room(unit, total, EXACT.subtract(total, counter(key)), _reserved.get(key, ZERO))
        for key, unit, total in _budgets(run)
        if unit in units
    ]


def count_in_flight(run: Run | None, cost: Mapping[str, Decimal], sign: int) -> None:
    """Add a reservation, or with -1 take it off. This is advice: only the ledger admits a call."""
    with _lock:
        for key, unit, _ in _budgets(run) if run else ():
            _reserved[key] = EXACT.fma(cost.get(unit, ZERO), sign, _reserved.get(key, ZERO))
            if not _reserved[key]:
                del _reserved[key]
