"""Summaries of the ledger, a stretch of entries each, so that a page need not read every entry.

They live in the console's memory and are never stored. So they leave nothing on disk for erasure to miss,
there is no file to edit or damage, and a guarded call does no work for them.

A summary is given out only while its entries are as they were. A stretch without one must be read.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Generic, NamedTuple, Protocol, TypeVar

from sayso.errors import TrustError
from sayso.guard.guard import Guard
from sayso.ledger.ledger import Ledger

_REFRESH_SECONDS = 2
_ENTRIES_AT_A_TIME = 65_536  # between two looks for erasures


class Summary(Protocol):
    """What is remembered of one stretch."""

    @property
    def size(self) -> int:
        """About how many bytes it takes."""


S = TypeVar("S", bound=Summary)


class _Position(NamedTuple):
    """How far a ledger has been checked for erasures, and the leaf by which to know it again."""

    length: int
    last_leaf: list[bytes]

    @classmethod
    def at(cls, ledger: Ledger, length: int) -> "_Position":
        return cls(length, ledger.store.leaves(length - 1, length))


class Summaries(Generic[S]):
    """The summaries of one ledger's full stretches. One thread may update them while others read.

    `summarise` is given a stretch's start and stop. Beyond `most_bytes`, the oldest stretches are left out.
    """

    def __init__(self, summarise: Callable[[Guard, int, int], S], width: int, most_bytes: int) -> None:
        self.size = 0  # in bytes
        self._summarise = summarise
        self._width = width
        self._most_bytes = most_bytes
        self._known: dict[int, S] = {}
        self._oldest_kept = 0
        self._checked = _Position(0, [])

    def current(self, ledger: Ledger) -> dict[int, S]:
        """The summaries that hold now, by the number of their stretch."""
        checked = self._checked  # first, since an update drops summaries before it moves this on
        known = self._known.copy()
        for number in self._outdated(ledger, checked, list(known)):
            known.pop(number, None)
        return known

    def update(self, guard: Guard) -> bool:
        """Forget what was erased, and summarise some more, newest first. Returns whether any are left."""
        ledger = guard.ledger
        position = _Position.at(ledger, len(ledger))
        for number in self._outdated(ledger, self._checked, list(self._known)):
            self._forget(number)
        if not self._known and position.length < self._checked.length:
            self._oldest_kept = 0
        self._checked = position

        newest_first = reversed(range(self._oldest_kept, position.length // self._width))
        missing = [number for number in newest_first if number not in self._known]
        at_a_time = _ENTRIES_AT_A_TIME // self._width
        for number in missing[:at_a_time]:
            if number >= self._oldest_kept:
                self._learn(guard, number)
        return len(missing) > at_a_time

    def keep_current(self, guard: Guard) -> None:
        """Update in the background, for as long as the process lives."""

        def follow() -> None:
            while True:
                with suppress(TrustError):  # pages report a ledger that is away or damaged
                    while self.update(guard):
                        pass
                time.sleep(_REFRESH_SECONDS)

        threading.Thread(target=follow, name="sayso-summaries", daemon=True).start()

    def _outdated(self, ledger: Ledger, checked: _Position, known: list[int]) -> Iterator[int]:
        if not known:
            return
        if _Position.at(ledger, checked.length) != checked:  # it was restored, or it failed over
            yield from known
            return
        for erasure in ledger.entries(checked.length, kind="erasure"):
            for first, last in erasure.leaf.erased or ():
                yield from range(max(first, 0) // self._width, min(last, erasure.index) // self._width + 1)

    def _learn(self, guard: Guard, number: int) -> None:
        summary = self._summarise(guard, number * self._width, (number + 1) * self._width)
        self._known[number] = summary
        self.size += summary.size
        while self.size > self._most_bytes:
            oldest = min(self._known)
            self._forget(oldest)
            self._oldest_kept = oldest + 1

    def _forget(self, number: int) -> None:
        if number in self._known:
            self.size -= self._known.pop(number).size
