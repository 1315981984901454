"""Telling whether code in a run is waiting for an asyncio task.

Every way to wait for a task (`await`, `gather`, `wait`, `wait_for`, `shield`, `as_completed`) adds a done
callback to it, and asyncio keeps the waiter's context beside that callback. A program's own done callbacks,
such as one that drops a finished background task from a set, are not waiting.

A function may also start the same work in several tasks and await them in turn. While it awaits one, it
counts as waiting for the others that it keeps in its own local variables.
"""

import asyncio
import inspect
import weakref
from collections.abc import Iterator
from contextvars import Context
from typing import Any

from sayso.guard.run import Run, active, membership

_WAITING_MODULES = ("asyncio.tasks", "asyncio.futures", "asyncio.base_events", "uvloop.loop")
# The tasks last seen in each coroutine's variables, so that a long list is not read again for each task.
_kept_by: "weakref.WeakKeyDictionary[Any, weakref.WeakSet[Any]]" = weakref.WeakKeyDictionary()


def _is_waiting(callback: Any) -> bool:
    if isinstance(getattr(callback, "__self__", None), asyncio.Task):  # the wake-up call of a plain `await`
        return True
    function = getattr(callback, "func", callback)
    return getattr(function, "__module__", None) in _WAITING_MODULES


def _tasks_in_variables(coroutine: Any) -> Iterator[Any]:
    """Yield the tasks in a coroutine's own variables, and in the lists, sets and dicts that they hold."""
    for name, value in inspect.getcoroutinelocals(coroutine).items():
        if name in coroutine.cr_code.co_freevars:
            continue
        if type(value) is dict:
            members = [*value, *value.values()]
        elif type(value) in (list, tuple, set):
            members = list(value)
        else:
            members = [value]
        yield from (member for member in members if isinstance(member, asyncio.Task))


def _function_of(task: Any) -> object:
    coroutine = task.get_coro()
    return getattr(coroutine, "cr_code", coroutine)


def _awaited_before(task: Any, creator: Any) -> Any:
    """Return the task that `creator` is awaiting, if `task` does the same work and is kept beside it."""
    awaited = getattr(creator, "_fut_waiter", None)
    coroutine = creator.get_coro()
    if not isinstance(awaited, asyncio.Task) or not inspect.iscoroutine(coroutine):
        return None
    if _function_of(awaited) is not _function_of(task):
        return None
    while inspect.iscoroutine(coroutine.cr_await):
        coroutine = coroutine.cr_await
    if task not in _kept_by.get(coroutine, ()):
        _kept_by[coroutine] = weakref.WeakSet(_tasks_in_variables(coroutine))
    return awaited if task in _kept_by[coroutine] else None


class WhileAwaited:
    """A task's membership of a run: true while a member of that run is waiting for the task."""

    def __init__(self, run: Run, creator_is_member: bool) -> None:
        self._run = run
        self._creator_is_member = creator_is_member
        self._task: weakref.ref[Any] | None = None
        self._creator: weakref.ref[Any] | None = None

    def watch(self, task: Any) -> None:
        """Name the task, once it exists."""
        self._task = weakref.ref(task)
        if creator := asyncio.current_task(task.get_loop()):
            self._creator = weakref.ref(creator)

    def __call__(self) -> bool:
        # Waiters may themselves be members only while awaited, and tasks can wait for each other in a circle.
        chain = [self]
        for link in chain:
            if link._task is None:  # an eager task takes its first step while it is being created
                if link._creator_is_member:
                    return True
                continue
            waiters = link._waiters_for(link._task())
            if not waiters and (sibling := link._sibling_awaited_first()):
                # A finished task has let go of its waiters, although its creator has yet to wake up.
                if sibling.done() and link._creator_is_member and not link._run.has_ended:
                    return True
                waiters = link._waiters_for(sibling)
            for context in waiters:
                is_member = context.get(membership)
                if isinstance(is_member, WhileAwaited):
                    if is_member not in chain:
                        chain.append(is_member)
                elif is_member is None or is_member():
                    return True
        return False

    def _sibling_awaited_first(self) -> Any:
        task = self._task and self._task()
        creator = self._creator and self._creator()
        return _awaited_before(task, creator) if task and creator else None

    def _waiters_for(self, task: Any) -> list[Context]:
        """Return the context of each waiter that has this run."""
        waiters = []
        for callback, context in getattr(task, "_callbacks", None) or ():
            run = context.get(active)
            if run is not None and run.is_within(self._run) and _is_waiting(callback):
                waiters.append(context)
        return waiters
