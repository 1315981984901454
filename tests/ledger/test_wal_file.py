"""The ledger notices at once when its write-ahead log is gone, however long the folder has been quiet."""

import os
from types import SimpleNamespace

import pytest

from sayso.ledger.wal_file import WalFile


@pytest.fixture
def log(tmp_path):
    (tmp_path / "home").mkdir()
    (path := tmp_path / "home" / "ledger.db-wal").touch()
    return path


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("sayso.ledger.wal_file.time", clock)
    return clock


def open_wal(log):
    return WalFile(str(log.with_name("ledger.db")))


def let_the_folder_be_stamped_anew(folder):
    """Wait for the file system's clock to pass the folder's last change."""
    probe = folder.with_name("probe")
    probe.touch()
    while probe.stat().st_ctime_ns <= folder.stat().st_ctime_ns:
        probe.touch()


def replace(log):
    log.unlink()
    log.touch()


def move_away(log):
    log.rename(log.parent.with_name("elsewhere"))


@pytest.mark.parametrize("lose", [os.unlink, replace, move_away])
def test_a_lost_log_is_noticed_after_a_quiet_time(log, clock, lose):
    wal = open_wal(log)
    assert wal.is_in_place()
    let_the_folder_be_stamped_anew(log.parent)
    clock.now += 60
    assert wal.is_in_place()
    lose(log)
    for _ in range(3):
        assert not wal.is_in_place()
        clock.now += 60


@pytest.mark.parametrize(("changed", "later"), [(5 * 10**9, 1.9), (5 * 10**9 + 4_000_000, 0.01)])
def test_a_deletion_that_leaves_the_folder_s_time_as_it_was_is_noticed(
    log, clock, monkeypatch, changed, later
):
    wal = open_wal(log)
    with monkeypatch.context() as coarse:
        coarse.setattr(os, "fstat", lambda _: SimpleNamespace(st_ctime_ns=changed))
        assert wal.is_in_place()
        clock.now += later
        assert wal.is_in_place()
        log.unlink()
        clock.now += 60
        assert not wal.is_in_place()


def test_other_changes_to_the_folder_are_no_loss(log):
    wal = open_wal(log)
    log.with_name("roots").touch()
    assert wal.is_in_place()
    log.parent.rename(log.parent.with_name("renamed"))
    assert wal.is_in_place()
