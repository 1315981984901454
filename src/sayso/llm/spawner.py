"""The note that a thread, a greenlet or a pool's job keeps of the run that started it.

It is read only to judge requests. It never lets a tool run.
"""

import threading
from contextvars import Context, ContextVar, copy_context
from typing import NamedTuple

from sayso.guard.run import active
from sayso.outbound import unhooked
from sayso.specifications.anchor import anchored


class Spawner(NamedTuple):
    """The context in which some work was started."""

    context: Context
    is_job: bool  # a pool's job is its run's own work, but a thread may go on to serve anyone


spawner: ContextVar[Spawner | None] = ContextVar("sayso_spawner", default=None)


def note_on_thread(thread: threading.Thread, started_by: Spawner) -> None:
    """Leave the note on a thread that is about to start."""
    vars(thread)["_sayso_spawner"] = started_by


def current_spawner() -> Spawner | None:
    """Return the note of this job or greenlet, or else of this thread."""
    return spawner.get() or vars(threading.current_thread()).get("_sayso_spawner")


def spawner_for_new_work(*, is_job: bool) -> Spawner | None:
    """Return the note for work that starts now, or None if no run or governed function is behind it."""
    if unhooked.get():
        return None
    if active.get() or anchored.get():
        return Spawner(copy_context(), is_job)
    inherited = current_spawner()
    return inherited and Spawner(inherited.context, inherited.is_job and is_job)
