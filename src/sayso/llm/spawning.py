"""Requests from threads that a run has started. Tools there are refused, but a request would just go out.

So such a thread remembers the context that started it, for the HTTP hooks alone.
"""

from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from functools import partial, wraps
from typing import Any, NamedTuple

from sayso.guard.context import active
from sayso.llm.anchor import anchored
from sayso.outbound import assigned, unhooked


class _Spawner(NamedTuple):
    context: Context
    is_job: bool  # a pool's job belongs to its run for good, but a thread may go on to other work


_spawner: ContextVar[_Spawner | None] = ContextVar("sayso_spawner", default=None)
_submitting = ContextVar("sayso_submitting", default=False)  # a thread that starts now is the pool's own


def spawning_context() -> Context | None:
    """The context whose run or governed function answers for this thread's requests, if any."""
    if (spawner := _spawner.get()) is None:
        return None
    run = spawner.context.get(active)
    return spawner.context.copy() if spawner.is_job or (run and not run._ended) else None


def _tagged(work: Callable[..., Any], *, is_job: bool) -> Callable[..., Any]:
    context = copy_context() if active.get() or anchored.get() else spawning_context()
    return work if context is None or unhooked.get() else partial(_run, _Spawner(context, is_job), work)


def _run(spawner: _Spawner, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with assigned(_spawner, spawner):
        return work(*args, **kwargs)


def patch_threading(module: Any) -> None:
    start = module.Thread.start

    @wraps(start)
    def started(thread: Any) -> Any:
        if not _submitting.get() and (work := _tagged(own := thread.run, is_job=False)) is not own:
            thread.run = work
        return start(thread)

    module.Thread.start = started


def patch_pool(module: Any) -> None:
    submit = module.ThreadPoolExecutor.submit

    @wraps(submit)
    def submitted(pool: Any, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with assigned(_submitting, True):
            return submit(pool, _tagged(work, is_job=True), *args, **kwargs)

    module.ThreadPoolExecutor.submit = submitted
