"""The bridge between an event loop and a thread, for asyncio and trio alike.

Neither library is imported here unless the program has imported it already.
"""

import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from sayso.concurrency import in_line
from sayso.concurrency.blocking import WouldBlock, without_waiting

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future
    from concurrent.futures import Executor

T = TypeVar("T")
_MAX_THREADS = 1024


class Loop(Protocol):
    """An event loop that is running."""

    def wait_for(self, work: Awaitable[T], timeout: float | None) -> T:
        """From another thread, await `work` on this loop. Raises `TimeoutError` if it takes too long."""

    async def in_thread(
        self, work: Callable[[], T], abandoned: Callable[[T], object] | None, in_order: bool
    ) -> T:
        """Run `work` in a thread, to its end. If nobody waits for it any more, pass it to `abandoned`."""

    async def sleep(self, seconds: float) -> None:
        """Let other tasks run for a while."""


@cache
def _threads(process: int, count: int) -> "Executor":
    """Not the loop's own pool: our threads wait on users' coroutines, which may need that pool themselves."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(count, "sayso")


class _AsyncioLoop:
    def __init__(self, loop: "AbstractEventLoop") -> None:
        self._loop = loop

    def wait_for(self, work: Awaitable[T], timeout: float | None) -> T:
        import asyncio

        return asyncio.run_coroutine_threadsafe(asyncio.wait_for(work, timeout), self._loop).result()

    async def in_thread(
        self, work: Callable[[], T], abandoned: Callable[[T], object] | None, in_order: bool
    ) -> T:
        import asyncio

        in_context = partial(copy_context().run, work)
        if in_order:
            future = in_line.submit(self._loop, _threads(os.getpid(), 1), in_context)
        else:
            future = self._loop.run_in_executor(_threads(os.getpid(), _MAX_THREADS), in_context)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            if abandoned:
                future.add_done_callback(partial(_hand_over, abandoned))
            raise

    async def sleep(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)


def _hand_over(abandoned: Callable[[T], object], future: "Future[T]") -> None:
    if not future.cancelled() and future.exception() is None:
        soon(partial(abandoned, future.result()))


class _TrioLoop:
    def __init__(self, trio: Any) -> None:
        self._trio = trio
        self._token = trio.lowlevel.current_trio_token()

    def wait_for(self, work: Awaitable[T], timeout: float | None) -> T:
        async def bounded() -> T:
            with self._trio.move_on_after(float("inf") if timeout is None else timeout):
                return await work
            raise TimeoutError

        result: T = self._trio.from_thread.run(bounded, trio_token=self._token)
        return result

    async def in_thread(
        self, work: Callable[[], T], abandoned: Callable[[T], object] | None, in_order: bool
    ) -> T:
        trio = self._trio
        # Our threads wait on users' coroutines, so they must not use up trio's shared limit on threads.
        with trio.CancelScope(shield=True):
            result: T = await trio.to_thread.run_sync(work, limiter=trio.CapacityLimiter(1))
        if abandoned:
            try:
                await trio.lowlevel.checkpoint_if_cancelled()
            except trio.Cancelled:
                soon(partial(abandoned, result))
                raise
        return result

    async def sleep(self, seconds: float) -> None:
        await self._trio.sleep(seconds)


def current_loop() -> Loop | None:
    """The event loop that is running in this thread, if any."""
    # Trio comes first, since it can run as a guest of an asyncio loop.
    trio = sys.modules.get("trio")
    if trio and hasattr(trio, "lowlevel") and trio.lowlevel.in_trio_task():
        return _TrioLoop(trio)
    if "asyncio" not in sys.modules:
        return None
    try:
        return _AsyncioLoop(sys.modules["asyncio"].get_running_loop())
    except RuntimeError:
        return None


def on_loop() -> bool:
    """Whether waiting here would stall an event loop."""
    return current_loop() is not None


async def off_loop(
    work: Callable[[], T], abandoned: Callable[[T], object] | None = None, *, in_order: bool = False
) -> T:
    """Run `work` in a thread. If the caller is cancelled it still finishes, and `abandoned` gets its result.

    Under asyncio, work that is `in_order` shares one thread, so its callers resume in the order they came.
    """
    loop = current_loop()
    if loop is None:  # some other library drives this coroutine, and we know no way to yield to it
        return work()
    return await loop.in_thread(work, abandoned, in_order)


async def patiently(work: Callable[[], T]) -> T:
    """Try `work` on the spot, and start it again in a thread if it would have to wait."""
    try:
        return without_waiting(work)
    except WouldBlock:
        pass
    return await off_loop(work)


async def sleep(seconds: float) -> None:
    """Sleep on whichever event loop is running."""
    if loop := current_loop():
        await loop.sleep(seconds)
    else:
        time.sleep(seconds)


def now_if_free(work: Callable[[], object]) -> bool:
    """From synchronous code, do the work unless it would stall an event loop. Returns whether it did."""
    try:
        if on_loop():
            without_waiting(work)
        else:
            work()
    except WouldBlock:
        return False
    return True


def soon(work: Callable[[], object]) -> None:
    """From synchronous code, do the work now, or in a thread if it would stall an event loop."""
    if not now_if_free(work):
        threading.Thread(target=work, name="sayso-record").start()


def resolved(answer: Any, loop: Loop | None, timeout: float | None = None) -> Any:
    """What a user's function returned, awaited if it is awaitable. Call this from a thread, not a loop.

    It is awaited on `loop` if there is one, since the user's clients belong to their own loop.
    """
    if not isinstance(answer, Awaitable):
        return answer
    if loop:
        return loop.wait_for(answer, timeout)
    import asyncio

    return asyncio.run(asyncio.wait_for(answer, timeout))
