"""File locks around SQLite. With `disk`, this is all of the ledger that depends on the operating system.

SQLite relies on POSIX locks, and a process loses all of those on a file when it closes any descriptor of
it: an agent's file-reading tool is enough. Another process would then delete the write-ahead log with
acknowledged entries in it. The locks here belong to a descriptor, so they survive that.
"""

import fcntl
import os
import struct
import sys
import time
from contextlib import ExitStack
from io import FileIO

from sayso.concurrency.blocking import WouldBlock, may_wait
from sayso.ledger.store import Unavailable

PATIENCE = 30.0  # seconds that a call waits for the ledger before it is refused
# Where SQLite marks "this file is in use": the database's shared range, and the index's dead-man byte.
_IN_USE = (("", 0x40000002, 510), ("-shm", 128, 1))
_READING = ("-shm", 123, 1)  # while anyone holds this byte, no page of the database file changes


def open_private(path: str) -> FileIO:
    """Open a file without buffering. If it is new, only its owner can read it."""
    return FileIO(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600))


def pin(database: str, *, reading: bool = False) -> list[FileIO]:
    """Keep the database marked as in use until the returned files are closed.

    Returns no files where Python has no locks that belong to a descriptor.
    """
    command = getattr(fcntl, "F_OFD_SETLKW", None)
    if command is None:
        return []
    marks = (*_IN_USE, _READING) if reading else _IN_USE
    files = []
    with ExitStack() as on_failure:
        for suffix, start, length in marks:
            file = on_failure.enter_context(FileIO(database + suffix))
            fcntl.fcntl(file, command, _read_lock(start, length))
            files.append(file)
        on_failure.pop_all()
    return files


def _read_lock(start: int, length: int) -> bytes:
    """Return a `struct flock`. Linux and macOS put its fields in different orders."""
    pid = 0  # as a lock that belongs to a descriptor requires
    if sys.platform == "darwin":
        return struct.pack("qqihh", start, length, pid, fcntl.F_RDLCK, os.SEEK_SET)
    return struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, start, length, pid)


def is_in_use(database: str) -> bool:
    """Whether another process has the database open. The caller must not have it open itself."""
    _, start, length = _IN_USE[0]
    with FileIO(database, "r+") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, length, start)
        except (BlockingIOError, PermissionError):
            return True
    return False


def acquire(descriptor: int) -> None:
    """Take a lock file. Polling, unlike a blocking `flock`, can give up on a holder that hangs."""
    pause = 0.00005
    deadline = 0.0
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if not may_wait.get():
                raise WouldBlock from None
        deadline = deadline or time.monotonic() + PATIENCE
        if time.monotonic() > deadline:
            raise Unavailable(f"another process has held the ledger for {PATIENCE:.0f} s")
        time.sleep(pause)
        pause = min(2 * pause, 0.002)


def release(descriptor: int) -> None:
    """Let go of a lock file that `acquire` took."""
    fcntl.flock(descriptor, fcntl.LOCK_UN)
