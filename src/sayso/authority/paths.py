"""Where a path argument really leads."""

import os
import sys
from functools import cache
from typing import Any

MAX_PATH = 4096
_ENCODING = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()


@cache
def _c_realpath() -> tuple[Any, Any]:
    """The C library's `realpath` and its buffer. It is five times as fast, but only for files that exist."""
    import ctypes

    realpath = ctypes.CDLL(None).realpath
    realpath.restype = ctypes.c_char_p
    return realpath, ctypes.c_char * MAX_PATH


def _resolve(path: str) -> str:
    (realpath, buffer) = _c_realpath()
    encoded = path.encode(*_ENCODING)
    real: bytes | None = realpath(encoded, room := buffer())
    if real is None:
        folder, slash, name = encoded.rpartition(b"/")
        real = realpath(folder or slash or b".", room)
        if real is None or name in (b"", b".", b"..") or os.access(path, os.F_OK, follow_symlinks=False):
            return os.path.realpath(path)  # a missing folder, or a link to something that is not there yet
        real = real.rstrip(b"/") + b"/" + name
    return real.decode(*_ENCODING)


def destinations(path: str) -> tuple[str, ...]:
    """Every place that a tool might take `path` to mean, with symlinks followed. Empty if it is no path."""
    if not path or len(path) > MAX_PATH or "\0" in path:
        return ()
    try:
        if ".." not in path and path[0] != "~" and ":" not in path and path == path.strip():
            return (_resolve(path),)
        # Tools differ: some expand ~, strip spaces, read file: URLs or collapse .. before they open.
        spellings = {path, os.path.expanduser(path.strip())}
        if ":" in path:
            from urllib.parse import unquote, urlsplit

            url = urlsplit(path.strip().strip("<>").strip().removeprefix("URL:").strip())
            spellings.update([unquote(url.path)] if url.scheme == "file" else ())
        return tuple(map(os.path.realpath, spellings | set(map(os.path.normpath, spellings))))
    except (ValueError, OSError, RecursionError):
        return ()


def folder_prefix(folder: str | os.PathLike[str]) -> str:
    """The real path and a slash, so that /data is no prefix of /database."""
    return _resolve(os.fspath(folder)).rstrip("/") + "/"


def absolute_folder(folder: Any, base: str) -> Any:
    """A folder in a limit as a full path, with `~` expanded. A relative one is taken from `base`."""
    if not folder or not isinstance(folder, str | os.PathLike):
        return folder  # left for validation to refuse
    text = os.fspath(folder)
    return text if text[0] == "/" else os.path.abspath(os.path.join(base, os.path.expanduser(text)))
