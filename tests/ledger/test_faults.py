"""Real processes, really killed."""

import os
import resource
import signal
import threading
from contextlib import closing, suppress

import pytest

from benchmarks import kills
from sayso import Denied, Guard, Tampered, TrustError
from sayso.ledger import locks
from sayso.ledger.audit import audit_store
from sayso.ledger.sqlite import SqliteStore
from tests.ledger.shop import Shop, eventually, finish, forked, script


def admitted():
    with Guard() as guard:
        return guard.ledger.verify().admitted["grant"]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def read_every_file(home):
    for path in home.glob("ledger.db*"):
        path.read_bytes()


def test_kills_lose_nothing_and_overspend_nothing(store, tmp_path):
    counts = kills.run(tmp_path, 40, os.environ.get("SAYSO_LEDGER", ""))
    assert counts["calls that returned"] > 100


def test_entries_are_sealed_without_being_asked(shop):
    for _ in range(2):
        shop.pay(1)
        eventually(lambda: shop.unsealed() == 0)


@pytest.mark.parametrize(
    "code",
    [
        "shop.pay(1)",
        "import atexit; atexit.register(shop.pay, 1)",
        "import threading; threading.Timer(0.1, shop.pay, [1] * 50).start()",
        "import multiprocessing as m; p = m.get_context('spawn').Process(target=exec, "
        "args=['from tests.ledger.shop import *; Shop().pay(1)']); p.start(); p.join()",
    ],
    ids=["plain", "atexit", "thread that outlives main", "spawned child"],
)
def test_a_process_seals_as_it_exits(shop, code):
    script(code)
    assert shop.unsealed() == 0
    assert admitted() >= 1


def test_a_daemon_thread_that_never_stops_calling_lets_the_process_exit(shop):
    script(
        "import threading\n"
        "def forever():\n"
        "    while True: shop.pay(1)\n"
        "threading.Thread(target=forever, daemon=True).start()\n"
        "eventually(lambda: shop.paid)"
    )
    assert admitted() >= 1


def test_a_fork_with_the_guard_open(shop):
    shop.pay(1)
    finish(*[forked(shop.pay, 1, 1) for _ in range(3)])
    assert shop.unsealed() == 0
    shop.pay(1)
    assert admitted() == 8


def test_a_child_keeps_its_entries_after_its_parent_closes(shop):
    def child():
        shop.pay(1)
        eventually(lambda: any(shop.ledger.entries(kind="closed")))
        script("shop.pay(1); shop.guard.close()")
        shop.pay(*[1] * 10)
        die()

    shop.pay(1)
    process = forked(child)
    shop.guard.recorder.record("closed")
    shop.guard.close()
    finish(process, status=-signal.SIGKILL)
    assert admitted() == 13


def test_forks_while_other_threads_call_and_verify(shop):
    stop, errors = threading.Event(), []

    def repeat(work):
        try:
            while not stop.wait(0.001):
                work()
        except Exception as error:
            errors.append(error)

    shop.pay(1)
    threads = [threading.Thread(target=repeat, args=[w]) for w in (lambda: shop.pay(1), shop.ledger.verify)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(8):
            finish(forked(lambda: (shop.pay(1), shop.ledger.verify())))
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert not errors
    assert admitted() == len(shop.paid) + 8


def test_a_stray_open_and_close_of_every_file_loses_nothing(home):
    def work():
        shop = Shop()
        shop.pay(1, 1)
        read_every_file(home)
        script("shop.pay(1); shop.guard.close()")  # would take itself for the last user, and delete the log
        shop.pay(*[1] * 10)
        die()

    finish(forked(work), status=-signal.SIGKILL)
    assert admitted() == 13


def test_a_stray_open_and_close_does_not_disturb_a_verification(home):
    shop = Shop()
    shop.pay(*[1] * 200)
    shop.guard.close()
    with shop.ledger.store.snapshot() as tables:
        read_every_file(home)
        script("for _ in range(3): shop.pay(*[1] * 300); shop.guard.close()")
        audit = audit_store(tables, shop.ledger.key, since=None, roots=None, progress=None)
    assert audit.admitted == {"grant": 200}


def test_a_deleted_write_ahead_log_refuses_calls(home):
    def work():
        shop = Shop()
        shop.pay(1)
        (home / "ledger.db-wal").unlink()
        with pytest.raises(Denied, match="deleted"):
            shop.pay(2)
        assert shop.paid == [1]

    finish(forked(work))


@pytest.mark.parametrize("room", [0, 3000, 7000, 20_000, 300_000])
@pytest.mark.parametrize("durability", ["process", "writes", "power"])
def test_a_full_disk_refuses_calls_until_there_is_room(home, room, durability):
    def work():
        shop = Shop(durability=durability)
        shop.pay(1)
        most = (home / "ledger.db-wal").stat().st_size + room
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, resource.RLIM_INFINITY))
        with suppress(TrustError):  # the first to fail may be an outcome
            shop.pay(*[1] * 10_000)
        for _ in range(20):
            with suppress(TrustError):
                shop.pay(1)
        with pytest.raises(Denied) as refusal:
            shop.pay(2)
        assert (refusal.value.code, 2 in shop.paid) == ("ledger_unavailable", False)
        assert admitted() == len(shop.paid)

        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        shop.pay(3)
        assert shop.ledger.spent(shop.grant.links[0], "usd") == sum(shop.paid)
        assert shop.ledger.verify().unsealed == 0

    finish(forked(work))


def test_a_writer_that_hangs_gets_others_refused_rather_than_hung(home, monkeypatch):
    shop = Shop()
    shop.pay(1)
    shop.guard.close()
    monkeypatch.setattr(locks, "PATIENCE", 0.05)
    other = SqliteStore(home / "ledger.db")
    with closing(other), other.transaction(), pytest.raises(Denied, match="has held"):
        shop.pay(2)
    shop.pay(3)
    assert shop.paid == [1, 3]


def test_a_file_that_is_no_database_is_reported_and_left_alone(home):
    home.mkdir()
    (home / "ledger.db").write_bytes(b"not a database" * 100)
    with pytest.raises(Tampered, match="damaged"):
        Shop().pay(1)
    assert (home / "ledger.db").read_bytes() == b"not a database" * 100
