"""A disk that loses power: of each file it keeps only what was there when its last flush began.

SQLite's own flushes arrive through a VFS, and the ledger's through the system call.
"""

import itertools
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import apsw

_names = itertools.count()


class _File(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        super().__init__("", name, flags)
        self._disk = disk
        self._path = name.filename() if isinstance(name, apsw.URIFilename) else name

    def xSync(self, flags):
        size = self.xFileSize()
        self._disk.keep(Path(self._path), self.xRead(size, 0) if size else b"")
        self._disk.sqlite_flags.add(flags & ~apsw.SQLITE_SYNC_DATAONLY)


class Disk(apsw.VFS):
    def __init__(self, home, monkeypatch):
        name = f"power-{next(_names)}"
        super().__init__(name, "")
        self.home = home
        self.flushes = 0  # by the ledger itself
        self.sqlite_flags = set()
        self.on_keep = lambda: None
        self.during_flush = lambda: None
        self._kept = {}
        monkeypatch.setattr(apsw, "Connection", partial(apsw.Connection, vfs=name))
        if sys.platform == "darwin":
            monkeypatch.setattr("sayso.ledger.disk.flush", self.flush)
        else:
            monkeypatch.setattr(os, "fdatasync", self.flush)

    def xOpen(self, name, flags):
        return _File(self, name, flags)

    def keep(self, path, content):
        if path.parent == self.home:
            self.on_keep()
            self._kept[path.name] = content

    def flush(self, descriptor):
        status = os.fstat(descriptor)
        for path in self.home.glob("ledger.db*"):
            if os.path.samestat(status, path.stat()):
                content = os.pread(descriptor, status.st_size, 0)
                self.flushes += 1
                self.during_flush()
                self.keep(path, content)

    def cut(self):
        """Return a new home that holds what this one would if the power went now."""
        after = self.home.with_name(f"after-{next(_names)}")
        after.mkdir()
        shutil.copy(self.home / "secret", after)
        for name, content in dict(self._kept).items():
            if not name.endswith("-journal"):  # only made, and deleted, while the database is created
                (after / name).write_bytes(content)
        return after
