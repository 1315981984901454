"""Applying and removing patches, with wrapt.

No library is imported in order to patch it. A wrapper that was removed never runs again, even if another
library's patch still calls it.
"""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from operator import attrgetter
from types import ModuleType
from typing import Any, NamedTuple

import wrapt

# As wrapt calls it: with the original function, its `self`, and the other arguments.
Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]


class Patch(NamedTuple):
    """A wrapper for the function at `path`, such as `Thread.start`, in the module of this name."""

    module: str
    path: str
    wrapper: Wrapper

    def apply(self, module: ModuleType) -> "_Wrapped":
        """Wrap the function."""
        return _Wrapped(module, self)


class Listener(NamedTuple):
    """A callback for a library that takes them: `path` registers it, and `undo` takes it back."""

    module: str
    path: str
    undo: str
    callback: Callable[..., None]

    def apply(self, module: ModuleType) -> "_Registered":
        """Register the callback."""
        attrgetter(self.path)(module)(self.callback)
        return _Registered(partial(attrgetter(self.undo)(module), self.callback))


AnyPatch = Patch | Listener


class _Registered(NamedTuple):
    remove: Callable[[], None]

    def was_stripped(self) -> bool:
        return False


class _Wrapped:
    """A wrapper that is in place."""

    def __init__(self, module: ModuleType, patch: Patch) -> None:
        self._owner, self._name, self._original = wrapt.resolve_path(module, patch.path)
        self._is_enabled = True
        options = {"wrapper": patch.wrapper, "enabled": lambda: self._is_enabled}
        self._handle = wrapt.wrap_object(self._owner, self._name, wrapt.FunctionWrapper, kwargs=options)

    def was_stripped(self) -> bool:
        """Whether another library, in undoing its own patch, took off ours. OpenTelemetry's does that."""
        current = vars(self._owner).get(self._name)
        if current is self._handle:
            return False
        return getattr(current, "_self_parent", current) is self._original

    def remove(self) -> None:
        self._is_enabled = False
        # A plain function on top of ours, such as Sentry's, keeps hold of it. It then only passes calls on.
        with suppress(wrapt.WrapperNotOutermostError):
            wrapt.unwrap_object(self._owner, self._name, self._handle, missing_ok=True)


_lock = threading.RLock()
_wanted: set[AnyPatch] = set()
_awaiting_import: set[AnyPatch] = set()
_applied: dict[AnyPatch, _Wrapped | _Registered] = {}
_installed: dict[int, tuple[AnyPatch, ...]] = {}  # the groups that `install` has finished, by their id


def install(patches: tuple[AnyPatch, ...]) -> None:
    """Apply each patch now, or when its module is imported. Every run calls this, so a repeat is quick."""
    if id(patches) in _installed:
        _restore_stripped()
        return
    with _lock:
        _wanted.update(patches)
    for patch in patches:
        if sys.modules.get(patch.module):
            # This waits if another thread is still importing the module, so it must not hold the lock.
            _apply(patch, import_module(patch.module))
        elif patch not in _awaiting_import:
            _awaiting_import.add(patch)
            wrapt.register_post_import_hook(partial(_apply, patch), patch.module)
    _installed[id(patches)] = patches


def remove_all() -> None:
    """Undo every patch, and cancel those that wait for an import."""
    with _lock:
        _installed.clear()
        _wanted.clear()
        while _applied:
            _applied.popitem()[1].remove()


def applied() -> set[AnyPatch]:
    """Return the patches that are in place."""
    return set(_applied)


def _apply(patch: AnyPatch, module: ModuleType) -> None:
    with _lock:
        _awaiting_import.discard(patch)
        is_alias = module.__name__ != patch.module  # its real name has a patch of its own
        if patch in _wanted and patch not in _applied and not is_alias:
            # The path is missing in other versions of a library, and in a program's own module of that name.
            with suppress(wrapt.PathResolutionError):
                _applied[patch] = patch.apply(module)


def _restore_stripped() -> None:
    with _lock:
        for patch in [patch for patch, each in _applied.items() if each.was_stripped()]:
            _applied.pop(patch).remove()
            _apply(patch, sys.modules[patch.module])


def _replace_lock() -> None:
    """The thread that held the lock does not exist in a forked child."""
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_replace_lock)
