"""Running a peer's work under a time limit.

The work runs in a thread, but its async parts run on the caller's event loop, to which its clients belong.
"""

import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import Context, ContextVar, copy_context
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from sayso.concurrency.deadlines import DeadlinePassed, result_within, start_in_thread
from sayso.concurrency.loops import Loop, current_loop, resolved
from sayso.errors import Unproven

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")
callers_loop: ContextVar[Loop | None] = ContextVar("sayso_peer_loop", default=None)


def _start(work: Callable[[], T], context: Context, loop: Loop | None) -> Future[T]:
    context.run(callers_loop.set, loop)
    return start_in_thread(work, context)


def _wait(future: Future[T], timeout: float) -> T:
    try:
        return result_within(future, timeout)
    except DeadlinePassed:
        raise Unproven(f"it gave no answer within {timeout:g} s", code="timeout") from None


def within(timeout: float, work: Callable[[], T]) -> T:
    """Do the work under a time limit. It sees none of the caller's context, so it cannot act on its run."""
    return _wait(_start(work, Context(), callers_loop.get()), timeout)


async def in_thread(work: Callable[[], T]) -> T:
    """Do the work off the event loop, in the caller's context."""
    import asyncio

    return await asyncio.wrap_future(_start(work, copy_context(), current_loop()))


def awaited(answer: Any) -> Any:
    """Return what a user's function gave. If that is awaitable, await it on the caller's loop first."""
    return resolved(answer, callers_loop.get())


@cache
def _lasting_loop() -> "AbstractEventLoop":
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sayso-peer-loop", daemon=True).start()
    return loop


def run_async(work: Coroutine[Any, Any, T], timeout: float) -> T:
    """Run a coroutine from synchronous code. It always uses one loop, since pooled connections need that."""
    import asyncio

    return _wait(asyncio.run_coroutine_threadsafe(work, _lasting_loop()), timeout)


os.register_at_fork(after_in_child=_lasting_loop.cache_clear)
