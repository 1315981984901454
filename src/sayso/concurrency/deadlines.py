"""A time limit for work that cannot be interrupted: it runs on a daemon thread, and we stop waiting.

The standard thread pool does not suit this. Work that hangs would keep its slot, and block the exit.
"""

import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")
_idle_workers: list[queue.SimpleQueue[Any]] = []  # each thread that is free, by the queue that it reads


class DeadlinePassed(Exception):
    """The work did not finish in time, and may still be running."""


def _work_through(jobs: queue.SimpleQueue[Any]) -> None:
    while True:
        _do_job(jobs, *jobs.get())


def _do_job(jobs: queue.SimpleQueue[Any], future: Future[T], context: Context, work: Callable[[], T]) -> None:
    """A function of its own, so that an idle thread keeps nothing of its last job alive."""
    try:
        result = context.run(work)
    except BaseException as error:
        _idle_workers.append(jobs)
        future.set_exception(error)
    else:
        _idle_workers.append(jobs)
        future.set_result(result)


def start_in_thread(work: Callable[[], T], context: Context) -> Future[T]:
    """Start the work on a daemon thread, with the context variables in `context`."""
    try:
        jobs = _idle_workers.pop()
    except IndexError:
        jobs = queue.SimpleQueue()  # looked up now, since gevent may have replaced it after the import
        threading.Thread(target=_work_through, args=(jobs,), name="sayso-worker", daemon=True).start()
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    jobs.put((future, context, work))
    return future


def result_within(future: Future[T], timeout: float) -> T:
    """Return the work's result or raise its error. Raises `DeadlinePassed` after `timeout` seconds."""
    try:
        future.exception(timeout)
    except TimeoutError:
        future.cancel()
        raise DeadlinePassed from None
    return future.result()


os.register_at_fork(after_in_child=_idle_workers.clear)
