"""`sayso ledger backup` and `restore`, as real commands."""

import json
import threading

import pytest

from sayso import Denied, Held
from tests.ledger.shop import Shop, alice, finish, forked, grant
from tests.support import sayso


def in_a_process(work):
    """Restoring needs a ledger that no process has open."""

    def child():
        with (shop := Shop()).guard:
            work(shop)

    finish(forked(child))


@pytest.fixture
def backup(tmp_path):
    in_a_process(lambda shop: shop.pay(1, 2))
    sayso("ledger", "backup", tmp_path / "backup.db")
    return tmp_path / "backup.db"


def test_a_backup_of_a_busy_ledger_restores_whole(home, tmp_path, monkeypatch):
    shop = Shop()
    shop.pay(*[1] * 100)
    stop = threading.Event()

    def keep_paying():
        while not stop.wait(0.002):
            shop.pay(1)

    payer = threading.Thread(target=keep_paying)
    payer.start()
    folder = tmp_path / "backups"
    folder.mkdir()
    try:
        made = json.loads(sayso("ledger", "backup", folder / "one.db", "--json").stdout)
    finally:
        stop.set()
        payer.join()
    assert [(path.name, path.stat().st_mode & 0o777) for path in folder.iterdir()] == [("one.db", 0o600)]
    shop.ledger.verify(since=made["checkpoint"])

    monkeypatch.setenv("SAYSO_HOME", str(tmp_path / "new"))
    monkeypatch.setenv("SAYSO_SECRET", (home / "secret").read_text())
    assert "no readable ledger" in sayso("ledger", "restore", folder / "one.db", "--yes").stdout
    with (restored := Shop()).guard:
        assert len(restored.ledger) == made["entries"] > 200
        restored.pay(1)
        restored.ledger.verify(since=made["checkpoint"])


def test_restoring_says_what_it_forgets_before_it_does(home, backup):
    revoked = grant()

    def later(shop):
        run = shop.pay(30, 10)
        shop.guard.revoke(revoked, by=alice)
        with pytest.raises(Held) as held:
            shop.pay(5, under=grant(approval=["pay"]))
        shop.guard.reject(held.value.id, by=alice)
        shop.guard.erase(by=alice, reason="asked", run=run.id)

    def still_revoked(shop):
        with pytest.raises(Denied, match="revoked"):
            shop.pay(1, under=revoked)

    in_a_process(later)
    said = sayso("ledger", "restore", backup, expect=1).stdout
    for part in ("Calls: 2", "40 usd", "revocations: 1", "rejections: 1", "Nothing was changed"):
        assert part in said
    in_a_process(still_revoked)

    done = json.loads(sayso("ledger", "restore", backup, "--yes", "--json").stdout)
    assert done["forgotten"]["spend"] == {"usd": "40"}
    assert (home / done["replaced"] / "ledger.db").exists()
    in_a_process(still_revoked)
    with (shop := Shop()).guard:
        shop.pay(1)
        assert shop.ledger.verify().admitted == {"grant": 3}


def test_a_damaged_ledger_can_be_replaced(home, backup):
    for path in home.glob("ledger.db*"):
        path.write_bytes(b"damaged" * 100)
    sayso("ledger", "restore", backup, "--yes")
    with (shop := Shop()).guard:
        assert shop.ledger.verify().admitted == {"grant": 2}


def test_a_ledger_in_use_is_not_replaced(backup):
    with (shop := Shop()).guard:
        shop.pay(1)
        assert "is in use" in sayso("ledger", "restore", backup, "--yes", expect=2).stderr
        assert shop.ledger.verify().admitted == {"grant": 3}


@pytest.mark.parametrize(
    ("spoil", "status", "why"),
    [
        (lambda data: b"", 2, "is not a backup"),
        (lambda data: data[: len(data) // 2], 1, "damaged"),
        (lambda data: data.replace(b'"amount":2', b'"amount":9'), 1, "edited"),
    ],
)
def test_a_bad_backup_changes_nothing(home, backup, spoil, status, why):
    backup.write_bytes(spoil(backup.read_bytes()))
    before = sorted(home.iterdir())
    refusal = sayso("ledger", "restore", backup, "--yes", expect=status).stderr
    assert why in refusal
    assert str(backup) in refusal
    assert sorted(home.iterdir()) == before


def test_a_backup_needs_its_homes_secret(backup, tmp_path, monkeypatch):
    monkeypatch.setenv("SAYSO_HOME", str(tmp_path / "new"))
    assert "`secret` file" in sayso("ledger", "restore", backup, "--yes", expect=2).stderr


def test_a_backup_never_replaces_a_file(backup):
    before = backup.read_bytes()
    assert "exists" in sayso("ledger", "backup", backup, expect=2).stderr
    assert backup.read_bytes() == before


def test_postgres_is_left_to_its_own_tools(backup, postgres_url, monkeypatch):
    monkeypatch.setenv("SAYSO_LEDGER", postgres_url)
    in_a_process(lambda shop: shop.pay(1))
    assert "pg_dump" in sayso("ledger", "backup", backup.with_name("other.db"), expect=2).stderr
    assert "pg_restore" in sayso("ledger", "restore", backup, expect=2).stderr
