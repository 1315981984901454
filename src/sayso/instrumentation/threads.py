"""Patches that note which run started a thread, a greenlet or a pool's job.

None of these inherits the run, so its tool calls are refused. Its requests would simply go out, so
`sayso.llm.egress` reads these notes. `Thread.run` is never replaced, because other libraries replace it.
"""

from collections.abc import Callable
from contextvars import Context, ContextVar
from functools import partial
from typing import Any

from sayso.instrumentation.patching import Listener, Patch
from sayso.llm.spawner import Spawner, note_on_thread, spawner, spawner_for_new_work
from sayso.outbound import assigned

# A thread that starts during `submit` is the pool's own, and belongs to no run.
_submitting = ContextVar("sayso_submitting", default=False)


def _start_thread(wrapped: Any, thread: Any, args: Any, kwargs: Any) -> Any:
    if not _submitting.get() and (started_by := spawner_for_new_work(is_job=False)):
        note_on_thread(thread, started_by)
    return wrapped(*args, **kwargs)


def _run_job(started_by: Spawner, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with assigned(spawner, started_by):
        return work(*args, **kwargs)


def _as_job(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the arguments with the function that comes first among them marked as a job."""
    started_by = spawner_for_new_work(is_job=True)
    if started_by is None or not args:
        return args
    return (partial(_run_job, started_by, args[0]), *args[1:])


def _submit(wrapped: Any, _pool: Any, args: Any, kwargs: Any) -> Any:
    with assigned(_submitting, True):
        return wrapped(*_as_job(args), **kwargs)


def _add_done_callback(wrapped: Any, _future: Any, args: Any, kwargs: Any) -> Any:
    return wrapped(*_as_job(args or (kwargs["fn"],)))


def _greenlet_started(greenlet: Any) -> None:
    if not _submitting.get() and (started_by := spawner_for_new_work(is_job=False)):
        context = Context() if greenlet.gr_context is None else greenlet.gr_context.copy()
        context.run(spawner.set, started_by)
        greenlet.gr_context = context


PATCHES = (
    Patch("threading", "Thread.start", _start_thread),
    Patch("concurrent.futures.thread", "ThreadPoolExecutor.submit", _submit),
    Patch("concurrent.futures._base", "Future.add_done_callback", _add_done_callback),
    Patch("gevent.threadpool", "ThreadPool.spawn", _submit),
    Listener("gevent", "Greenlet.add_spawn_callback", "Greenlet.remove_spawn_callback", _greenlet_started),
)
