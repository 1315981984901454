"""A forked child inherits the current run, and must learn when it ends: a pool's workers outlive it."""

import os
from functools import cache

from sayso.guard.context import active, current_run, membership


class Lifeline:
    """One byte that a process shares with its children. Only that process can cut it."""

    def __init__(self) -> None:
        import mmap

        self._owner, self._byte = os.getpid(), mmap.mmap(-1, 1)

    @property
    def is_cut(self) -> bool:
        return bool(self._byte[0])

    def cut(self) -> None:
        if os.getpid() == self._owner:
            self._byte[0] = 1


def _before_fork() -> None:
    run = active.get()
    while run is not None:
        run._lifeline, run = run._lifeline or Lifeline(), run._outer


def _in_child() -> None:
    """The child works for the run while it lasts. After that it is like any code outside a run."""
    run = current_run()
    if run is not None:
        membership.set(lambda: not run.has_ended)


@cache
def watch_forks() -> None:
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
