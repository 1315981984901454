"""PostgreSQL as companies run it: behind PgBouncer in transaction mode, and with narrow roles."""

import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from sayso import Denied, Tampered
from sayso.ledger.copy import copy_ledger
from tests.ledger.shop import Shop, alice, eventually, grant
from tests.support import require

SESSION = """
SELECT name, setting FROM pg_settings WHERE source <> 'default' AND name <> 'application_name'
UNION ALL SELECT name, statement FROM pg_prepared_statements
UNION ALL SELECT locktype, mode FROM pg_locks WHERE locktype = 'advisory'
"""


@pytest.fixture
def pooled(request, postgres, postgres_url):
    """The URL of a PgBouncer with few sessions, which all its clients take in turn."""
    program = shutil.which("pgbouncer", path=os.environ["PATH"] + ":/usr/sbin")
    require(program, "PgBouncer")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    settings = postgres.folder / "pgbouncer.ini"
    settings.write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=sayso\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        f"pool_mode = transaction\nserver_round_robin = 1\ndefault_pool_size = {request.param}\n"
    )

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PgBouncer will not run as root
    with subprocess.Popen([program, "-q", settings], **user) as pooler:
        try:
            eventually(is_listening)
            yield postgres_url.replace(f":{postgres.port}/", f":{port}/")
        finally:
            pooler.kill()


@pytest.mark.parametrize("pooled", [1], indirect=True)
def test_nothing_leaks_to_the_poolers_other_clients(pooled):
    with psycopg.connect(pooled, autocommit=True, prepare_threshold=None) as application:
        application.execute("CREATE TABLE orders AS SELECT 7 AS id")
        before = application.execute(SESSION).fetchall()
        with (shop := Shop(ledger=pooled)).guard:
            run = shop.pay(*[1] * 10)
            assert shop.guard.erase(by=alice, reason="asked", run=run.id).erased
            assert shop.ledger.verify().admitted == {"grant": 10}
            assert application.execute(SESSION).fetchall() == before
            assert application.execute("SELECT id FROM orders").fetchall() == [(7,)]


@pytest.mark.parametrize("pooled", [3], indirect=True)
def test_a_budget_holds_through_the_pooler_whatever_others_leave_in_a_session(pooled):
    old = Shop()
    old.pay(1)
    copy_ledger(old.ledger, pooled)
    with psycopg.connect(pooled, autocommit=True, prepare_threshold=None) as application:
        for _ in range(3):
            application.execute("SET search_path = public; SET default_transaction_isolation = serializable")
    shop = Shop(ledger=pooled)
    shared = grant(usd=40)

    def pay(_):
        try:
            shop.pay(1, under=shared)
        except Denied as refusal:
            return refusal.code

    with shop.guard, ThreadPoolExecutor(6) as threads:
        assert list(filter(None, threads.map(pay, range(50)))) == ["budget"] * 10
        assert shop.ledger.verify().admitted == {"grant": 41}


def administer(url, *statements):
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


@pytest.mark.parametrize(
    ("setup", "missing"),
    [
        ("GRANT ALL ON ALL TABLES IN SCHEMA sayso TO teller", "GRANT USAGE ON SCHEMA sayso TO teller"),
        (
            "GRANT USAGE ON SCHEMA sayso TO teller; GRANT SELECT ON ALL TABLES IN SCHEMA sayso TO teller",
            "GRANT DELETE, INSERT, UPDATE ON ALL TABLES IN SCHEMA sayso TO teller",
        ),
        ("DROP SCHEMA sayso CASCADE; CREATE SCHEMA sayso", "GRANT CREATE ON SCHEMA sayso TO teller"),
        ("DROP SCHEMA sayso CASCADE", "GRANT CREATE ON DATABASE"),
    ],
)
def test_a_missing_privilege_is_named_and_granting_it_is_enough(postgres, postgres_url, setup, missing):
    with (owner := Shop(ledger=postgres_url)).guard:
        owner.pay(1)
    with suppress(psycopg.errors.DuplicateObject):
        postgres.execute("CREATE ROLE teller LOGIN")
    administer(postgres_url, setup)
    with (shop := Shop(ledger=postgres_url.replace("sayso@", "teller@"))).guard:
        with pytest.raises(Denied, match=missing) as refusal:
            shop.pay(1)
        assert (refusal.value.code, shop.paid) == ("ledger_unavailable", [])
        administer(postgres_url, str(refusal.value).partition("run: ")[2])
        shop.pay(2)
    assert shop.paid == [2]


def test_a_table_that_is_really_gone_is_still_damage(postgres_url):
    with (shop := Shop(ledger=postgres_url)).guard:
        shop.pay(1)
    administer(postgres_url, "DROP TABLE sayso.counters")
    with shop.guard, pytest.raises(Tampered, match="damaged"):
        shop.pay(1)
