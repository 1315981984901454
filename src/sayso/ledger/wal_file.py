"""SQLite's write-ahead log as a file: flushing it, and noticing that someone has deleted it."""

import os
import time
import weakref
from pathlib import Path

from sayso.ledger import disk

# Two changes of a folder that are closer than this many seconds may be given the same time.
_TICK = 0.05
_TICK_IF_WHOLE_SECONDS = 2


class WalFile:
    """The open log of one database.

    It stays open for as long as anyone holds this object, so a flush needs no lock against closing.
    """

    def __init__(self, database: str) -> None:
        self._path = Path(f"{database}-wal")
        self._file = self._open(self._path)
        self._folder = self._open(self._path.parent)
        self._identity = os.fstat(self._file)
        self._folder_changed: int | None = None  # the folder's time of change, as last seen
        self._tick_ends = 0.0
        self._is_settled = False  # whether the log was found in place after that tick had ended

    def _open(self, path: Path) -> int:
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor).atexit = False
        return descriptor

    def flush(self) -> None:
        """Wait until all that was written to the log is on disk."""
        disk.flush(self._file)

    def is_in_place(self) -> bool:
        """Whether the log's name still leads to this file, so that other processes see what is written.

        It asks about the file only when the folder has changed. On recent Linux, asking makes the next
        write store a new time for the file, which can double the work of a flush.
        """
        # Deleting the file changes the folder's time, unless the folder had already changed in the same tick
        # of the clock. So after each change, keep asking about the file until that tick has ended.
        changed = os.fstat(self._folder).st_ctime_ns
        if changed != self._folder_changed:
            self._folder_changed = changed
            self._tick_ends = time.monotonic() + (_TICK if changed % 10**9 else _TICK_IF_WHOLE_SECONDS)
            self._is_settled = False
        if self._is_settled:
            return True
        tick_has_ended = time.monotonic() > self._tick_ends
        if not self._is_at_its_name():
            return False
        self._is_settled = tick_has_ended
        return True

    def _is_at_its_name(self) -> bool:
        try:
            return os.path.samestat(self._identity, os.stat(self._path.name, dir_fd=self._folder))
        except FileNotFoundError:
            return False
