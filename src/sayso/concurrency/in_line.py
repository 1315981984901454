"""Work that an asyncio loop's tasks hand to one thread, such as waiting for the disk.

A trip to a thread and back costs more CPU than a guarded call. So all the work that arrives during one trip
goes together on the next. It runs in the order in which it came, and its tasks resume in that order.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future
    from concurrent.futures import Executor

T = TypeVar("T")
_Job = tuple[Callable[[], Any], "Future[Any]"]
_Report = Callable[[], None]  # gives a job's result or error to its future, on the loop

# For each loop with a trip under way, the jobs for its next one.
_waiting: "WeakKeyDictionary[AbstractEventLoop, list[_Job]]" = WeakKeyDictionary()


def submit(loop: "AbstractEventLoop", thread: "Executor", work: Callable[[], T]) -> "Future[T]":
    """Return a future for the result of `work`. Call this on the loop, and do not cancel the future."""
    future = loop.create_future()
    if loop in _waiting:
        _waiting[loop].append((work, future))
    else:
        _start_trip(loop, thread, [(work, future)])
    return future


def _start_trip(loop: "AbstractEventLoop", thread: "Executor", jobs: list[_Job]) -> None:
    trip = loop.run_in_executor(thread, _run_all, jobs)
    _waiting[loop] = []
    trip.add_done_callback(partial(_end_trip, loop, thread))


def _run_all(jobs: list[_Job]) -> list[_Report]:
    reports: list[_Report] = []
    for work, future in jobs:
        try:
            reports.append(partial(future.set_result, work()))
        except BaseException as error:
            reports.append(partial(future.set_exception, error))
    return reports


def _end_trip(loop: "AbstractEventLoop", thread: "Executor", trip: "Future[list[_Report]]") -> None:
    next_jobs = _waiting.pop(loop)
    for report in trip.result():
        report()
    if next_jobs:
        _start_trip(loop, thread, next_jobs)
