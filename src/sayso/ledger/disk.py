"""Flushing files so that they survive a power cut, on Linux and on macOS."""

import errno
import fcntl
import os
import sys
from contextlib import suppress
from pathlib import Path

_UNSUPPORTED = (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY)


def flush(descriptor: int) -> None:
    """Wait until the file's content is on the disk itself."""
    if sys.platform == "darwin":
        # On macOS `fsync` leaves the data in the drive's cache. Some file systems offer nothing better.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            os.fsync(descriptor)
    else:
        os.fdatasync(descriptor)


def flush_folder(folder: Path) -> None:
    """Make the names in a folder last. As in SQLite, a folder that cannot be flushed is no error."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            flush(descriptor)
        finally:
            os.close(descriptor)
