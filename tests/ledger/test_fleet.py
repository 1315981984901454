import os
import select
import signal
import socket
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest

from sayso import ConfigError, Denied, Guard, Tampered
from sayso.ledger.copy import copy_ledger
from sayso.ledger.postgres import PostgresStore
from tests.ledger.shop import Shop, alice, bot, finish, forked, grant


@pytest.fixture
def host(postgres_url):
    shop = Shop(ledger=postgres_url)
    yield shop
    shop.guard.close()


@contextmanager
def relay(postgres, url):
    """Carries connections, notes each request, and can lose the answer to one."""
    link = SimpleNamespace(requests=[], lose=None)

    def carry(client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", postgres.port)) as server:
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                if source is client:
                    link.requests.append(data)
                elif link.lose and link.lose in link.requests[-1]:
                    link.lose = None
                    return
                (server if source is client else client).sendall(data)

    def serve():
        with suppress(OSError):
            while True:
                threading.Thread(target=carry, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        link.url = url.replace(f":{postgres.port}/", f":{listener.getsockname()[1]}/")
        yield link


def test_hosts_with_one_secret_share_a_log(host, home, tmp_path, monkeypatch, postgres_url):
    shared = grant(usd=3)
    host.pay(2, under=shared)
    monkeypatch.setenv("SAYSO_SECRET", (home / "secret").read_text())
    other = Shop(home=tmp_path / "other", ledger=postgres_url)
    with other.guard, pytest.raises(Denied, match="1 are left"):
        other.pay(2, under=shared)
    assert other.ledger.checkpoint() == host.ledger.checkpoint()
    assert not list(tmp_path.glob("*/ledger.db"))


@pytest.mark.parametrize("mode", ["immediate", "fast"])
def test_calls_are_refused_while_the_server_is_away_and_resume(host, postgres, mode):
    with host.guard.acting(bot, host.grant):
        host.tool(1)
        postgres.stop(mode)
        with pytest.raises(Denied) as refusal:
            host.tool(2)
        postgres.start()
        host.tool(3)
        postgres.stop(mode)  # unnoticed, this time
        postgres.start()
        host.tool(4)
    assert (refusal.value.code, host.paid) == ("ledger_unavailable", [1, 3, 4])
    assert host.ledger.verify().admitted == {"grant": 3}


def test_an_entry_takes_one_round_trip_and_is_never_sent_twice(postgres, postgres_url):
    with relay(postgres, postgres_url) as link:
        store = PostgresStore(link.url)
        store.append(b"first", b"", b"", 0, None)
        link.requests.clear()
        store.append(b"second", b"", b"", 0, None)
        assert len(link.requests) == 1
        link.lose = b"third"
        with pytest.raises(Denied):
            store.append(b"third", b"", b"", 0, None)
        assert store.leaves(0, 9) == [b"first", b"second", b"third"]
        store.close()


def test_a_server_that_hangs_gets_calls_refused(postgres_url, monkeypatch):
    store = PostgresStore(postgres_url)
    [(backend,)] = store.query("SELECT pg_backend_pid()")
    monkeypatch.setattr("sayso.ledger.postgres_connection.PATIENCE", 0.2)
    os.kill(backend, signal.SIGSTOP)
    try:
        with pytest.raises(Denied, match=r"cannot be used: .*time"):
            store.append(b"leaf", b"", b"", 0, None)
    finally:
        os.kill(backend, signal.SIGCONT)


def test_the_servers_defaults_cannot_weaken_a_commit(postgres, postgres_url):
    for setting in ("synchronous_commit = off", "default_transaction_isolation = 'repeatable read'"):
        postgres.execute(f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET {setting}")
    store = PostgresStore(postgres_url)
    assert store.query("SHOW synchronous_commit") == [("on",)]
    assert store.query("SHOW transaction_isolation") == [("read committed",)]
    store.close()


@pytest.mark.parametrize(
    "password", ["hunter2", "hunter2%zz", "x@hunter2", "hunter2/x", "1/hunter2", "x?hunter2"]
)
def test_a_password_is_in_no_message(postgres, password):
    with pytest.raises((ConfigError, Denied)) as error:
        Shop(ledger=f"postgresql://nobody:{password}@127.0.0.1:{postgres.port}/missing").pay(1)
    assert "hunter2" not in str(error.value)
    assert error.value.__cause__ is None


def test_a_guard_connects_only_when_it_is_used(postgres, postgres_url):
    with relay(postgres, postgres_url) as link:
        Guard(ledger=link.url).close()
        assert not link.requests


@pytest.fixture
def old():
    shop = Shop()
    shop.grant = grant(usd=310, rate="302/h")
    shop.pay(*[1] * 300)
    shop.erase(3, 4)
    return shop


def test_a_copy_has_the_same_root_and_carries_on(old, host, postgres_url):
    revoked, steps = grant(), []
    old.guard.revoke(revoked, by=alice)
    before = old.ledger.checkpoint()
    audit = copy_ledger(old.ledger, postgres_url, steps.append)
    assert (audit.checkpoint, audit.erased, sum(steps)) == (before.note, 2, 3 * before.size)
    assert host.ledger.checkpoint() == before
    for amounts, under, why in (
        ([11], old.grant, "10 are left"),
        ([1] * 3, old.grant, "302/h"),
        ([1], revoked, "revoked"),
    ):
        with pytest.raises(Denied, match=why):
            host.pay(*amounts, under=under)
    assert host.ledger.verify(since=before.note).admitted == {"grant": 302}


def test_the_old_file_signs_no_second_history(old, postgres, postgres_url):
    with Guard() as mover:
        note = copy_ledger(mover.ledger, postgres_url).checkpoint
    for writer in (old, Shop()):
        with pytest.raises(Denied, match="moved to postgresql://"):
            writer.pay(7)
        assert 7 not in writer.paid
    with postgres.database() as another, pytest.raises(ConfigError, match="already moved"):
        copy_ledger(old.ledger, another)
    assert old.ledger.verify().checkpoint == note


def test_a_copy_needs_a_url(old):
    with pytest.raises(ConfigError, match="expected postgresql://"):
        copy_ledger(old.ledger, "ledger.db")
    old.pay(1)


def test_a_damaged_ledger_is_not_copied(old, postgres_url):
    old.edit("UPDATE counters SET value = '0'")
    with pytest.raises(Tampered):
        copy_ledger(old.ledger, postgres_url)
    assert PostgresStore(postgres_url).size() == 0


def test_a_database_in_use_is_left_alone(old, host, postgres_url):
    host.pay(1)
    with pytest.raises(ConfigError, match="empty database"):
        copy_ledger(old.ledger, postgres_url)
    old.pay(1)
    assert host.ledger.verify().admitted == {"grant": 1}


def midway(ledger, fault):
    steps, size = [], len(ledger)

    def progress(count):
        steps.append(count)
        if sum(steps) == 2 * size:
            fault()

    return progress


def test_a_copy_that_fails_leaves_the_file_in_use(old, postgres, postgres_url):
    with pytest.raises(Denied):
        copy_ledger(old.ledger, postgres_url, midway(old.ledger, postgres.stop))
    old.pay(1)
    postgres.start()
    assert copy_ledger(old.ledger, postgres_url).admitted == {"grant": 301}


def test_a_copy_that_is_killed_is_finished_by_running_it_again(old, postgres, postgres_url):
    die = midway(old.ledger, lambda: os.kill(os.getpid(), signal.SIGKILL))
    finish(forked(copy_ledger, old.ledger, postgres_url, die), status=-signal.SIGKILL)
    with postgres.database() as another, pytest.raises(ConfigError, match="on its way"):
        copy_ledger(old.ledger, another)
    assert copy_ledger(old.ledger, postgres_url).admitted == {"grant": 300}


def test_a_copy_whose_commit_went_unanswered_keeps_the_file_stopped(old, postgres, postgres_url):
    with relay(postgres, postgres_url) as link:
        with pytest.raises(Denied):
            copy_ledger(old.ledger, link.url, midway(old.ledger, lambda: setattr(link, "lose", b"COMMIT")))
        with pytest.raises(Denied, match="moved"):
            old.pay(1)
        assert PostgresStore(postgres_url).checkpoint() == old.ledger.checkpoint().note
        assert copy_ledger(old.ledger, link.url).admitted == {"grant": 300}
