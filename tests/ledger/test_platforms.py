"""The code that depends on the platform, under a simulated macOS and Windows."""

import ctypes
import errno
import fcntl
import os
import subprocess
import sys
from types import SimpleNamespace

import apsw
import pytest

from sayso import Denied
from sayso.claims import action_start
from tests.ledger.power import Disk
from tests.ledger.shop import Shop

F_FULLFSYNC = 51
F_OFD_SETLKW = 91
F_RDLCK = 1


class DarwinFlock(ctypes.Structure):
    _fields_ = (
        ("start", ctypes.c_int64),
        ("length", ctypes.c_int64),
        ("pid", ctypes.c_int32),
        ("type", ctypes.c_int16),
        ("whence", ctypes.c_int16),
    )


@pytest.fixture
def macos(home, monkeypatch):
    """A kernel with Darwin's `fcntl`, and no `fdatasync`. Only F_FULLFSYNC reaches its disk."""
    kernel = SimpleNamespace(disk=Disk(home, monkeypatch), locks=set(), flush_error=None)

    def darwin_fcntl(file, command, argument=0):
        if command == F_FULLFSYNC:
            if kernel.flush_error:
                raise OSError(kernel.flush_error, os.strerror(kernel.flush_error))
            return kernel.disk.flush(file)
        lock = DarwinFlock.from_buffer_copy(argument)
        if (command, lock.type, lock.whence, lock.pid) != (F_OFD_SETLKW, F_RDLCK, os.SEEK_SET, 0):
            raise OSError(errno.EINVAL, "Invalid argument")
        return kernel.locks.add((os.path.basename(file.name), lock.start, lock.length))

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.delattr(os, "fdatasync", raising=False)
    monkeypatch.setattr(fcntl, "fcntl", darwin_fcntl)
    for name in ("F_FULLFSYNC", "F_OFD_SETLKW", "F_RDLCK"):
        monkeypatch.setattr(fcntl, name, globals()[name], raising=False)
    return kernel


def test_macos_locks_sqlites_bytes_with_its_own_layout(macos):
    with (shop := Shop()).guard:
        shop.pay(1)
        assert shop.ledger.verify().admitted == {"grant": 1}
    assert macos.locks == {
        ("ledger.db", 0x40000002, 510),
        ("ledger.db-shm", 128, 1),
        ("ledger.db-shm", 123, 1),
    }


def test_macos_without_descriptor_locks(macos, monkeypatch):
    monkeypatch.delattr(fcntl, "F_OFD_SETLKW")
    with (shop := Shop()).guard:
        shop.pay(1)
        assert shop.ledger.verify().admitted == {"grant": 1}


def test_macos_flushes_the_drives_cache(macos):
    with (shop := Shop()).guard:
        shop.pay(1)
        assert macos.disk.flushes
        with Shop(home=macos.disk.cut()).guard as rebooted:
            assert rebooted.ledger.verify().admitted == {"grant": 1}
    assert macos.disk.sqlite_flags == {apsw.SQLITE_SYNC_FULL}  # which SQLite turns into F_FULLFSYNC


def test_macos_on_a_file_system_without_full_flushes(macos, monkeypatch):
    macos.flush_error = errno.ENOTSUP
    monkeypatch.setattr(os, "fsync", macos.disk.flush)
    with (shop := Shop()).guard:
        shop.pay(1)
        assert macos.disk.flushes


def test_macos_refuses_a_write_that_it_cannot_flush(macos):
    macos.flush_error = errno.EIO
    with (shop := Shop()).guard, pytest.raises(Denied, match="Input/output error"):
        shop.pay(1)
    assert not shop.paid


def test_macos_is_not_asked_for_linuxs_file_clock(macos, monkeypatch):
    import time

    import sayso.evidence  # noqa: F401  (its probes read file times)

    monkeypatch.delattr(time, "clock_gettime")
    assert action_start() < time.time()


WINDOWS = """
import os, sys
import click, sayso.cli
sys.platform = "win32"
sys.modules["fcntl"] = None
del os.register_at_fork
"""


@pytest.mark.parametrize(
    "code",
    [
        "import sayso; sayso.Guard()",
        "import sayso; sayso.Guard(ledger='postgresql://127.0.0.1/sayso')",
        "sayso.cli.main(['init', '--name', 'alice'])",
        "sayso.cli.main(['log'])",
    ],
)
def test_windows_gets_one_clear_sentence(code):
    preload = "import asyncio, ctypes, getpass, pathlib, shutil, subprocess, tempfile, uuid, zoneinfo"
    done = subprocess.run([sys.executable, "-c", preload + WINDOWS + code], capture_output=True, text=True)
    assert done.returncode
    assert done.stderr.endswith("sayso runs on Linux and macOS; on Windows, run it under WSL 2\n"), (
        done.stderr
    )
