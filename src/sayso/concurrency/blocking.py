"""Keeping slow work off an event loop, without paying for a thread on every call.

Async code first tries its ledger work on the spot, where it takes microseconds. Code that is about to wait
calls `must_wait`, which raises `WouldBlock` during such a try. The work is then started again in a thread.
So any function that may be tried this way must change nothing that matters before its last `must_wait`.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

T = TypeVar("T")
SLOW = 20_000  # bytes of arguments or results past which the work leaves the event loop

# False while work is being tried on an event loop.
may_wait: ContextVar[bool] = ContextVar("sayso_may_wait", default=True)


class WouldBlock(Exception):
    """Nothing was done, because doing it meant waiting on an event loop."""


def must_wait() -> None:
    """Call this before anything slow. It raises `WouldBlock` if waiting would stall an event loop."""
    if not may_wait.get():
        raise WouldBlock


def without_waiting(work: Callable[[], T]) -> T:
    """Do the work now. Raises `WouldBlock` if it would have to wait."""
    token = may_wait.set(False)
    try:
        return work()
    finally:
        may_wait.reset(token)


@contextmanager
def holding(lock: "threading.Lock | threading.RLock") -> Iterator[None]:
    """Hold a lock for a block. Raises `WouldBlock` if it is taken and waiting would stall an event loop."""
    if not lock.acquire(may_wait.get()):
        raise WouldBlock
    try:
        yield
    finally:
        lock.release()


class lazy(Generic[T]):
    """`cached_property` without the lock that Python 3.11 holds meanwhile, on which a loop could stall."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._make.__name__, self._make(instance))
        return value
