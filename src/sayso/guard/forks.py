"""A forked child inherits the current run, but only until it ends, since a pool's workers outlive it."""

import os
from functools import cache

from sayso.guard.run import active, current_run, membership


def _before_fork() -> None:
    if run := active.get():
        run.state.share_with_forks()


def _in_child() -> None:
    """The child works for the run while it lasts. After that it is like any code outside a run."""
    run = current_run()
    if run is not None:
        membership.set(lambda: not run.has_ended)


@cache
def watch_forks() -> None:
    """Start following runs into forked children. Calling it again does nothing."""
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
