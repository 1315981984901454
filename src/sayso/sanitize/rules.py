"""Gives access to the built-in rules without loading them.

`builtin` is the module `scan`, imported on first use. Loading it takes several milliseconds, so a module
that is imported at start-up must reach it only through this one.
"""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from sayso.sanitize.deferred import Deferred

if TYPE_CHECKING:
    from sayso.sanitize import scan

    builtin = scan
else:
    builtin = Deferred(partial(import_module, "sayso.sanitize.scan"))
