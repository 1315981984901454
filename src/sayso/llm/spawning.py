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


class Spawner(NamedTuple):
    context: Context
    is_job: bool  # a pool's job is its run's own work, but a thread may go on to serve anyone


spawner: ContextVar[Spawner | None] = ContextVar("sayso_spawner", default=None)
_submitting = ContextVar("sayso_submitting", default=False)  # a thread that starts now is the pool's own


def _tagged(work: Callable[..., Any], *, is_job: bool) -> Callable[..., Any]:
    tag = Spawner(copy_context(), True) if active.get() or anchored.get() else spawner.get()
    if tag is None or unhooked.get():
        return work
    return partial(_run, Spawner(tag.context, tag.is_job and is_job), work)


def _run(tag: Spawner, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with assigned(spawner, tag):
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
    submit, follow = module.ThreadPoolExecutor.submit, module._base.Future.add_done_callback

    @wraps(submit)
    def submitted(pool: Any, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with assigned(_submitting, True):
            return submit(pool, _tagged(work, is_job=True), *args, **kwargs)

    @wraps(follow)
    def followed(future: Any, fn: Callable[..., Any]) -> Any:
        return follow(future, _tagged(fn, is_job=True))

    module.ThreadPoolExecutor.submit, module._base.Future.add_done_callback = submitted, followed
