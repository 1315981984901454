"""Time limits for work that cannot be interrupted: it runs on a daemon thread, and we stop waiting."""

import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import Context, ContextVar, copy_context
from functools import cache
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from sayso.errors import Unproven
from sayso.guard.checks import resolved

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")
callers_loop: ContextVar["AbstractEventLoop | None"] = ContextVar("sayso_peer_loop", default=None)
# The standard pool is of no use here: a tool that hangs would take a slot for good, and block the exit.
_idle: list[SimpleQueue[Any]] = []


def _work(inbox: SimpleQueue[Any]) -> None:
    while True:
        future, context, work = inbox.get()
        try:
            settle, outcome = future.set_result, context.run(work)
        except BaseException as error:
            settle, outcome = future.set_exception, error
        _idle.append(inbox)
        settle(outcome)


def _start(work: Callable[[], T], context: Context, loop: "AbstractEventLoop | None") -> Future[T]:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), name="sayso-peer", daemon=True).start()
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    context.run(callers_loop.set, loop)
    inbox.put((future, context, work))
    return future


def _wait(future: Future[T], timeout: float) -> T:
    try:
        future.exception(timeout)
    except TimeoutError:
        future.cancel()
        raise Unproven(f"it gave no answer within {timeout:g} s", code="timeout") from None
    return future.result()


def within(timeout: float, work: Callable[[], T]) -> T:
    """The work sees none of the caller's context, so it cannot act on the caller's run."""
    return _wait(_start(work, Context(), callers_loop.get()), timeout)


async def in_thread(work: Callable[[], T]) -> T:
    import asyncio

    return await asyncio.wrap_future(_start(work, copy_context(), asyncio.get_running_loop()))


def awaited(answer: Any) -> Any:
    """What a user's function gave. If it is async, it runs on the caller's loop, where its clients are."""
    return resolved(answer, callers_loop.get())


@cache
def _lasting_loop() -> "AbstractEventLoop":
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sayso-peer-loop", daemon=True).start()
    return loop


def run_async(work: Coroutine[Any, Any, T], timeout: float) -> T:
    """From synchronous code. It is always the same loop, since pooled connections belong to theirs."""
    import asyncio

    return _wait(asyncio.run_coroutine_threadsafe(work, _lasting_loop()), timeout)


os.register_at_fork(after_in_child=_idle.clear)
os.register_at_fork(after_in_child=_lasting_loop.cache_clear)
