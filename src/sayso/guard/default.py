"""The guard that module-level functions use when the program names none."""

import os
from functools import lru_cache

from sayso.guard.guard import Guard
from sayso.guard.run import current_run
from sayso.home import default_home


@lru_cache(maxsize=8)
def _guard_of_home(home: str, ledger: str | None) -> Guard:
    return Guard(home, ledger=ledger)


def default_guard() -> Guard:
    """The guard of the enclosing run, else the default home's."""
    if run := current_run():
        return run.guard
    home = os.path.abspath(os.path.expanduser(default_home()))
    return _guard_of_home(home, os.environ.get("SAYSO_LEDGER"))
