"""Telling whether code in a run is waiting for an asyncio task.

Every way to wait for a task (`await`, `gather`, `wait`, `wait_for`, `shield`, `as_completed`) adds a done
callback to it, and asyncio keeps the waiter's context beside that callback. A program's own done callbacks,
such as one that drops a finished background task from a set, are not waiting.
"""

import asyncio
import weakref
from contextvars import Context
from typing import Any

from sayso.guard.run import Run, active, membership

_WAITING_MODULES = ("asyncio.tasks", "asyncio.futures", "asyncio.base_events", "uvloop.loop")


def _is_waiting(callback: Any) -> bool:
    if isinstance(getattr(callback, "__self__", None), asyncio.Task):  # the wake-up call of a plain `await`
        return True
    function = getattr(callback, "func", callback)
    return getattr(function, "__module__", None) in _WAITING_MODULES


class WhileAwaited:
    """A task's membership of a run: true while a member of that run is waiting for the task."""

    def __init__(self, run: Run, creator_is_member: bool) -> None:
        self._run = run
        self._creator_is_member = creator_is_member
        self._task: weakref.ref[Any] | None = None

    def watch(self, task: Any) -> None:
        """Name the task, once it exists."""
        self._task = weakref.ref(task)

    def __call__(self) -> bool:
        # Waiters may themselves be members only while awaited, and tasks can wait for each other in a circle.
        chain = [self]
        for link in chain:
            if link._task is None:  # an eager task takes its first step while it is being created
                if link._creator_is_member:
                    return True
                continue
            for context in link._waiters():
                is_member = context.get(membership)
                if isinstance(is_member, WhileAwaited):
                    if is_member not in chain:
                        chain.append(is_member)
                elif is_member is None or is_member():
                    return True
        return False

    def _waiters(self) -> list[Context]:
        """Return the context of each waiter that has this run."""
        task = self._task and self._task()
        waiters = []
        for callback, context in getattr(task, "_callbacks", None) or ():
            run = context.get(active)
            if run is not None and run.is_within(self._run) and _is_waiting(callback):
                waiters.append(context)
        return waiters
