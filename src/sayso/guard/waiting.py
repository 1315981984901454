"""Doing ledger work on an event loop without stalling it.

Work is tried on the spot, where it takes microseconds. If it would have to wait, it raises `WouldBlock`
having changed nothing that matters, and is started again in a thread.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from sayso.ledger.store import WouldBlock, may_wait

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")
SLOW = 20_000  # bytes of arguments or results past which the work leaves the event loop


class lazy(Generic[T]):
    """`cached_property` without the lock that Python 3.11 holds meanwhile, on which a loop could stall."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._make.__name__, self._make(instance))
        return value


def must_wait() -> None:
    """Call this before anything slow."""
    if not may_wait.get():
        raise WouldBlock


@contextmanager
def holding(lock: "threading.Lock | threading.RLock") -> Iterator[None]:
    if not lock.acquire(may_wait.get()):
        raise WouldBlock
    try:
        yield
    finally:
        lock.release()


def without_waiting(work: Callable[[], T]) -> T:
    token = may_wait.set(False)
    try:
        return work()
    finally:
        may_wait.reset(token)


@cache
def _threads(process: int, count: int) -> "Executor":
    """Not the loop's own pool: our threads wait on users' coroutines, which may need that pool themselves."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(count, "sayso")


async def off_loop(
    work: Callable[[], T], abandoned: Callable[[], object] | None = None, *, in_order: bool = False
) -> T:
    """Run `work` in a thread. If the caller is cancelled it still finishes, and `abandoned` follows it.

    Work that is `in_order` shares one thread, so its callers resume in the order in which they came.
    """
    import asyncio

    loop = asyncio.get_running_loop()
    future = loop.run_in_executor(_threads(os.getpid(), 1 if in_order else 1024), copy_context().run, work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        if abandoned:
            future.add_done_callback(
                lambda done: None if done.cancelled() or done.exception() else soon(abandoned)
            )
        raise


async def patiently(work: Callable[[], T], abandoned: Callable[[], object] | None = None) -> T:
    try:
        return without_waiting(work)
    except WouldBlock:
        pass
    return await off_loop(work, abandoned)


def on_loop() -> bool:
    return "asyncio" in sys.modules and sys.modules["asyncio"]._get_running_loop() is not None


def now_if_free(work: Callable[[], object]) -> bool:
    """From synchronous code: do the work, unless that would stall this thread's event loop."""
    try:
        without_waiting(work) if on_loop() else work()
    except WouldBlock:
        return False
    return True


def soon(work: Callable[[], object]) -> None:
    if not now_if_free(work):
        threading.Thread(target=work, name="sayso-record").start()
