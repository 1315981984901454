"""No grant lets a path argument reach the guard's home, keys or policy."""

import os
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from sayso.authority.call import Call
from sayso.authority.hosts import is_url
from sayso.authority.paths import MAX_PATH

Place = str | os.PathLike[str]


class Protected:
    """Files and folders that no tool may be pointed at."""

    def __init__(self, places: Iterable[Place | None]) -> None:
        # In lower case, since some file systems ignore it. Not `folder_prefix`, which would load ctypes
        # in every process, even one that never sees a path.
        self.places = [os.fspath(place) for place in places if place]
        self._prefixes = tuple(f"{os.path.realpath(place).rstrip('/')}/".lower() for place in self.places)
        self._folders_above = {folder for prefix in self._prefixes for folder in _folders_of(prefix)}

    def including(self, place: Place | None) -> "Protected":
        """These places and one more."""
        return Protected([*self.places, place]) if place else self

    def reached_by(self, call: Call, defaults: Mapping[str, Any] = MappingProxyType({})) -> str | None:
        """The argument that reaches a protected place. Any text outside `content` might be a path."""
        for name, value in call.steering():
            if type(value) is not str:
                continue
            if len(value) > MAX_PATH:  # too long to open, unless the tool shortens it first
                value = os.path.normpath(value.strip())
            if len(value) > MAX_PATH or not _may_be_path(value):
                continue
            for place in call.destinations(value):
                folder = f"{place}/".lower()
                if folder.startswith(self._prefixes):
                    return name
                # A write to a folder above one could move or delete it.
                if call.effect != "read" and folder in self._folders_above and defaults.get(name) != value:
                    return name
        return None


def _folders_of(prefix: str) -> list[str]:
    """Each folder along a path, with its slash. The root is left out, since nothing can move it."""
    return [prefix[: at + 1] for at in range(1, len(prefix)) if prefix[at] == "/"]


def _may_be_path(text: str) -> bool:
    if "/" in text:
        return ".." in text or not is_url(text) or "file:" in text.lower()
    try:
        # A bare word counts only if there is such a file, or "refund" would be a path while in the home.
        return "." in text or "~" in text or os.access(text, os.F_OK, follow_symlinks=False)
    except ValueError:
        return False
