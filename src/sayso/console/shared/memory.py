"""What the shared console keeps in memory only: sign-ins, challenges and counts of attempts.

All of it expires, and no table grows past `MAX_ITEMS`. A restart signs everyone out.
"""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from sayso.errors import Denied

MAX_ITEMS = 50_000
T = TypeVar("T")


class Expiring(Generic[T]):
    """A table whose items last for `seconds`. When it is full, the oldest makes way."""

    def __init__(self, seconds: float, clock: Callable[[], float]) -> None:
        self._seconds = seconds
        self._clock = clock
        self._lock = threading.Lock()
        self._items: dict[str, tuple[float, T]] = {}  # oldest first, each with the time when it ends

    def keep(self, key: str, value: T) -> T:
        """Store the value, unless the key has one. Returns the value that the key now has."""
        with self._lock:
            self._drop_old()
            return self._items.setdefault(key, (self._clock() + self._seconds, value))[1]

    def get(self, key: str) -> T | None:
        """The key's value, if it has not expired."""
        with self._lock:
            return self._if_current(self._items.get(key))

    def take(self, key: str) -> T | None:
        """Like `get`, but only one caller ever gets the value."""
        with self._lock:
            return self._if_current(self._items.pop(key, None))

    def _if_current(self, item: tuple[float, T] | None) -> T | None:
        return item[1] if item and self._clock() < item[0] else None

    def _drop_old(self) -> None:
        now = self._clock()
        while self._items:
            oldest = next(iter(self._items))
            if len(self._items) < MAX_ITEMS and now < self._items[oldest][0]:
                return
            del self._items[oldest]


class RateLimit:
    """Allows each client so many attempts in the minute after its first."""

    def __init__(self, per_minute: int, clock: Callable[[], float]) -> None:
        self._per_minute = per_minute
        self._left: Expiring[list[None]] = Expiring(60, clock)

    def count(self, client: str) -> None:
        """Count one attempt. Raises `Denied` if it is one too many."""
        tickets = self._left.keep(client, [None] * self._per_minute)
        try:
            tickets.pop()
        except IndexError:
            raise Denied("There were too many attempts. Wait a minute, and try again.", code="rate") from None
