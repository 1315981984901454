"""Patches that decide whether an asyncio task works for the run in which it was created.

asyncio gives every task its creator's context. A queue's worker would so keep the first caller's run for
life, and serve everyone on that grant. Instead, a new task works for the run only in these cases:

1. It is one call: of a guarded tool, a provider's SDK, an HTTP client or an agent framework.
2. An agent framework created it, for its own steps.
3. It is in a task group that was opened in the run.
4. Code in the run is waiting for it at this moment, or is awaiting it and others in turn.

Any other task, and any timer's callback, is detached, like a thread. Giving `context=` hands the run over.
"""

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from sayso.guard.run import Run, active, current_run, is_detached, membership
from sayso.instrumentation.patching import Patch
from sayso.instrumentation.waiters import WhileAwaited
from sayso.outbound import assigned

_FRAMEWORKS = ("sayso", "agents", "pydantic_ai", "pydantic_graph", "langchain", "langchain_core", "langgraph")
_CLIENTS = ("openai", "anthropic", "httpx", "httpx2", "aiohttp.client")
# The frameworks' own long-lived workers, which a run may be the first to need.
_SERVICES = ("agents.mcp", "pydantic_ai.mcp", "pydantic_ai.models._batch_model", "langgraph.store")
# These create a task or a timer only because their caller asked for one.
_PLUMBING = ("asyncio", "anyio", "uvloop", "wrapt", "opentelemetry", "sentry_sdk", "sayso.instrumentation")
_LOOP_ENTRIES = ("asyncio.events", "asyncio.runners")  # frames above these did not ask for anything
_GROUPS = ("asyncio.taskgroups", "anyio._backends._asyncio")
_OPENED_IN = "_sayso_opened_in"


@lru_cache(maxsize=4096)
def _is_in(module: str, packages: tuple[str, ...]) -> bool:
    if not any(module == package or module.startswith(f"{package}.") for package in packages):
        return False
    if module.partition(".")[0] == "agents":  # many programs have a package of their own by this name
        return "agents.run_internal" in sys.modules
    return True


def _find_creator() -> tuple[str, Run | None]:
    """Return the module that asked for a task, and the run that opened its task group, if there is one."""
    frame: Any = sys._getframe(1)
    group_run = None
    while frame is not None:
        module = frame.f_globals.get("__name__") or ""
        if module in _LOOP_ENTRIES or not _is_in(module, _PLUMBING):
            return module, group_run
        if group_run is None and module in _GROUPS:
            group_run = getattr(frame.f_locals.get("self"), _OPENED_IN, None)
        frame = frame.f_back
    return "", group_run


def _is_one_call(coroutine: Any) -> bool:
    frame = getattr(coroutine, "cr_frame", None)
    if frame is None:
        return False
    module = frame.f_globals.get("__name__") or ""
    if module == "asyncio.threads":  # `to_thread(tool, ...)`
        return hasattr(frame.f_locals.get("func"), "sayso_tool")
    if module == "asyncio.tasks":  # `wait_for(tool(...), ...)`
        return _is_one_call(frame.f_locals.get("fut"))
    return _is_in(module, _FRAMEWORKS + _CLIENTS) and not _is_in(module, _SERVICES)


def _never() -> bool:
    return False


def _is_open(run: Run) -> bool:
    return not run.has_ended


def _settled_membership(run: Run, coroutine: Any) -> Callable[[], bool] | None:
    """Apply cases 1 to 3 to a task that a member of `run` creates. None leaves it to case 4."""
    creator, group_run = _find_creator()
    if _is_in(creator, _SERVICES):
        return partial(_is_open, run)
    if _is_in(creator, _FRAMEWORKS) or _is_one_call(coroutine):
        return _always
    if group_run is not None and group_run.id == run.id:
        return partial(_is_open, run)
    return None


def _always() -> bool:
    return True


def _create_task(wrapped: Any, _loop: Any, args: Any, kwargs: Any) -> Any:
    run = active.get()
    if run is None or kwargs.get("context") is not None:
        return wrapped(*args, **kwargs)
    creator_is_member = not is_detached()
    settled = _settled_membership(run, args[0] if args else kwargs.get("coro"))
    if settled is not None:
        # What a detached task starts shares its standing, so it joins the run if that task is awaited later.
        with assigned(membership, settled if creator_is_member else membership.get()):
            return wrapped(*args, **kwargs)
    while_awaited = WhileAwaited(run, creator_is_member)
    with assigned(membership, while_awaited):
        task = wrapped(*args, **kwargs)
    while_awaited.watch(task)
    return task


def _schedule_callback(wrapped: Any, _loop: Any, args: Any, kwargs: Any) -> Any:
    """A scheduler re-arms its timer from that timer's callback, which would keep the first run for good."""
    if active.get() is None or kwargs.get("context") is not None:
        return wrapped(*args, **kwargs)
    caller = sys._getframe(1).f_globals.get("__name__") or ""
    if _is_in(caller, _PLUMBING + _FRAMEWORKS):
        return wrapped(*args, **kwargs)
    with assigned(membership, _never):
        return wrapped(*args, **kwargs)


def _open_group(wrapped: Any, group: Any, args: Any, kwargs: Any) -> Any:
    if run := current_run():
        setattr(group, _OPENED_IN, run)
    return wrapped(*args, **kwargs)


PATCHES = (
    Patch("asyncio.base_events", "BaseEventLoop.create_task", _create_task),
    Patch("asyncio.base_events", "BaseEventLoop.call_later", _schedule_callback),
    Patch("asyncio.base_events", "BaseEventLoop.call_at", _schedule_callback),
    Patch("asyncio.base_events", "BaseEventLoop.call_soon_threadsafe", _schedule_callback),
    Patch("asyncio.taskgroups", "TaskGroup.__aenter__", _open_group),
    Patch("anyio._backends._asyncio", "TaskGroup.__aenter__", _open_group),
    Patch("uvloop", "Loop.create_task", _create_task),
    Patch("uvloop", "Loop.call_later", _schedule_callback),
    Patch("uvloop", "Loop.call_at", _schedule_callback),
    Patch("uvloop", "Loop.call_soon_threadsafe", _schedule_callback),
)
