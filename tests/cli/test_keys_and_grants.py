import json
import subprocess

import pytest

from sayso import Guard, Identity
from tests.support import sayso


def as_json(*args, **options):
    return json.loads(sayso(*args, "--json", **options).stdout)


@pytest.fixture
def set_up(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sayso("init", "--name", "alice")
    sayso("key", "new", "bot")


def test_init_twice_changes_nothing(home):
    first, second = as_json("init", "--name", "alice"), as_json("init")
    assert (first["created"], second["created"], first["owner"]) == (True, False, second["owner"])
    assert all(
        path.stat().st_mode & 0o077 == 0
        for path in (home, home / "secret", home / "keys" / "alice.key", home / "ledger.db")
    )
    assert "already belongs to alice" in sayso("init", "--name", "bob", expect=2).stderr


def test_an_openssh_key_keeps_its_passphrase_as_the_owners(tmp_path, monkeypatch):
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "sesame", "-f", tmp_path / "id"], check=True)
    monkeypatch.setenv("SAYSO_PASSPHRASE", "sesame")
    owner = as_json("init", "--name", "alice", "--key", tmp_path / "id")["owner"]
    assert owner["fingerprint"] == as_json("key", "show", tmp_path / "id.pub")["fingerprint"]
    issue = ("grant", "issue", "--to", Identity.generate("bot").public, "--ttl", "1h", "--tool", "x")
    sayso(*issue)
    monkeypatch.delenv("SAYSO_PASSPHRASE")
    assert "needs its passphrase" in sayso(*issue, input="", expect=2).stderr


def test_issue_delegate_use_show_and_revoke(set_up, home):
    sayso("key", "new", "helper", "--out", "helper.key")
    limits = [
        "--tool",
        "pay,look",
        "--arg",
        "pay:n.max=50",
        "--arg",
        "pay:to.one_of=jo,li",
        "--budget",
        "usd=100",
    ]
    sayso(
        "grant", "issue", "--to", "bot", "--ttl", "1h", *limits, "--window", "mon-sun 0-24 UTC", "-o", "root"
    )
    parent = sayso("grant", "delegate", "root", "--to", "bot").stdout
    child = as_json(
        "grant", "delegate", "-", "--to", "helper.key", "--tool", "pay", "--budget", "usd=80", input=parent
    )
    assert (
        "may not pass on" in sayso("grant", "delegate", "root", "--to", "bot", "--tool", "x", expect=1).stderr
    )
    with Guard() as guard, guard.acting(Identity.load("helper.key"), child["grant"]):
        guard.tool(lambda n, to: None, name="pay", cost={"usd": "n"})(30.5, "jo")

    shown = as_json("grant", "show", child["id"][:8])
    assert (shown["status"], shown["left"]) == ("active", {"usd": "49.5"})
    assert shown["limits"]["tools"] == {"pay": {"n": "at most 50", "to": "only 'jo', 'li'"}}
    assert "69.5 usd" in sayso("grant", "show", "root").stdout
    sayso("grant", "revoke", "root", "--as", "helper.key", expect=1)
    sayso("grant", "revoke", "--agent", "helper")
    assert as_json("grant", "show", child["grant"], expect=1)["status"] == "revoked"
    sayso("grant", "show", "root")
    sayso("ledger", "verify")


def test_a_root_must_be_trusted(set_up):
    grant = sayso("grant", "issue", "--as", "bot", "--to", "bot", "--ttl", "1h", "--tool", "x").stdout
    assert "untrusted_root" in sayso("grant", "show", "-", input=grant, expect=1).stdout
    sayso("key", "trust", "bot")
    sayso("grant", "show", "-", input=grant)
    assert [key["root"] for key in as_json("key", "list")] == [True, True]


def test_issue_says_when_a_link_holds_personal_data(set_up):
    issue = ("grant", "issue", "--to", "bot", "--ttl", "1h", "--tool", "mail", "--arg")
    assert "EMAIL" in sayso(*issue, "mail:to.equals=jo@example.com").stderr
    assert "secret" in sayso(*issue, "mail:password.equals=hunter2!", expect=2).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("grant issue --to bot --tool x", "needs `ttl`"),
        ("grant issue --to nobody --ttl 1h --tool x", "nobody"),
        ("grant issue --to bot --policy missing.toml", "missing.toml"),
        ("grant issue --to bot --ttl 1h --tool x --budget usd", "budget.usd"),
        ("grant issue --to bot --ttl 1h --tool x --arg y:n.max=1", "no --tool"),
        ("grant issue --to bot --ttl 1h --tool x -o home/keys/bot.key", "not overwritten"),
        ("grant show missing", "missing"),
        ("grant revoke", "name a grant"),
        ("key new bot", "never overwritten"),
        ("key new ../x", "cannot name a key"),
        ("why 99", "no entry 99"),
        ("log --since yesterday", "--since"),
    ],
)
def test_bad_input_gets_one_line(set_up, arguments, cause):
    error = sayso(*arguments.split(), expect=2).stderr
    assert cause in error
    assert error.count("\n") == 1


def test_a_mistyped_home_or_wiped_database_does_not_pass_as_an_empty_ledger(home, store):
    assert "has no ledger" in sayso("ledger", "verify", expect=2).stderr
    assert not home.exists()


def test_a_name_that_the_terminal_cannot_show_is_spelled_out(monkeypatch):
    sayso("init", "--name", "Zoë")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "Zo\\xeb" in sayso("key", "list").stdout
