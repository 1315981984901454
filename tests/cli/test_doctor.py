"""`sayso doctor` finds each fault, and the command that it suggests mends it."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from sayso import ConfigError, Grant, Guard, Identity
from sayso.cli import main
from sayso.cli.doctor import extras
from sayso.home import Home
from sayso.hooks.clients import CLIENTS
from sayso.hooks.installation import add_hooks
from sayso.hooks.projects import GovernedProject
from sayso.hooks.resident import control
from tests.auditing.scene import files
from tests.auditing.test_witnesses import start_witness  # noqa: F401

DAY = 86_400


@pytest.fixture
def home(home, tmp_path, monkeypatch):
    """A home whose path needs quoting, for a user who has no coding agent's settings."""
    home = tmp_path / "alice's home"
    monkeypatch.setenv("SAYSO_HOME", str(home))
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return home


@pytest.fixture
def alice(home):
    assert CliRunner().invoke(main, ["init", "--name", "alice"]).exit_code == 0
    return Home().private_key()


def faults(*options, check=None):
    """The warnings and problems that the doctor finds."""
    done = CliRunner().invoke(main, ["doctor", "--json", *map(str, options)], catch_exceptions=False)
    found = json.loads(done.stdout)
    assert done.exit_code == any(each["status"] == "problem" for each in found)
    return [f for f in found if f["status"] in ("warning", "problem") and check in (None, f["check"])]


def follow(fault, **environment):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    assert fault["command"]
    subprocess.run(
        ["sh", "-c", fault["command"]], env={**os.environ, "PATH": path, **environment}, check=True
    )


def issue(alice, *, days_ago, ttl):
    return Grant.issue(alice, to=alice.public, ttl=ttl, tools=["look"], now=time.time() - days_ago * DAY)


def use(identity, grant=None, *, days_ago=0):
    grant = grant or issue(identity, days_ago=days_ago, ttl="1h")
    with Guard(clock=lambda: time.time() - days_ago * DAY) as guard, guard.acting(identity, grant):
        guard.tool(lambda: None, name="look", effect="read")()


def edit_ledger(home, sql, *values):
    with closing(sqlite3.connect(home / "ledger.db")) as database, database:
        database.execute(sql, values)


def test_a_missing_home_is_reported_and_not_made(home):
    [fault] = faults()
    assert (fault["status"], home.exists()) == ("problem", False)
    follow(fault)
    assert faults() == []
    assert "Problems: 0. Warnings: 0." in CliRunner().invoke(main, ["doctor"]).stdout


def test_it_changes_nothing(alice, home):
    use(alice)

    def state():
        with Guard() as guard:
            kept = {path: path.read_bytes() for path in files(home) if "ledger.db" not in path.name}
            return kept, len(guard.ledger)

    before = state()
    assert faults()
    assert state() == before


def test_files_that_others_can_read_or_change(alice, home):
    for name in ("secret", "keys/alice.key", "ledger.db", "roots.txt", "."):
        (home / name).chmod(0o777)
    found = faults(check="keys")
    assert len(found) == 5
    for fault in found:
        follow(fault)
    assert faults() == []


def test_damaged_files_do_not_hide_each_other(alice, home):
    (home / "keys" / "old.key").touch(mode=0o600)
    (home / "roots.txt").write_text("not a key\n")
    (home / "secret").unlink()
    found = faults("--policy", "absent.toml")
    assert [fault["check"] for fault in found] == ["policy", "keys", "keys", "ledger"]
    assert not (home / "secret").exists()


def test_a_humans_key_beside_an_agent(alice, monkeypatch):
    Home().add_key(Identity.generate("bot"))
    [fault] = faults()
    follow(fault, SAYSO_PASSPHRASE="made up")
    assert faults() == []
    with pytest.raises(ConfigError, match="passphrase"):
        Home().private_key()
    assert Home().private_key(passphrase="made up").public == alice.public
    monkeypatch.setenv("SAYSO_PASSPHRASE", "made up")
    assert [fault["command"] for fault in faults()] == ["unset SAYSO_PASSPHRASE"]


def test_only_a_key_of_the_home_is_locked(alice, monkeypatch):
    Identity.generate("other").save("other.key")
    before = Path("other.key").read_bytes()
    monkeypatch.setenv("SAYSO_PASSPHRASE", "made up")
    assert CliRunner().invoke(main, ["key", "lock", "other.key"]).exit_code == 2
    assert Path("other.key").read_bytes() == before


@pytest.mark.parametrize(("days_ago", "status"), [(28, "warning"), (31, "problem")])
def test_a_grant_file_at_its_end(alice, days_ago, status):
    Path("my.grant").write_text(str(issue(alice, days_ago=days_ago, ttl="30d")))
    [fault] = faults("--grant", "my.grant")
    assert fault["status"] == status
    follow(fault)
    assert faults("--grant", "my.grant") == []


def test_a_delegated_grant_that_ends_with_its_parent(alice):
    parent = issue(alice, days_ago=28, ttl="30d")
    Path("my.grant").write_text(str(parent.delegate(alice, to=Identity.generate("bot").public)))
    [fault] = faults("--grant", "my.grant")
    Path("FILE").write_text(str(parent.renew(alice)))
    follow({"command": fault["fix"].split("`")[1]})
    assert faults("--grant", "my.grant") == []


def test_recorded_grants_are_reported_only_while_they_need_renewing(alice):
    ending, revoked = (issue(alice, days_ago=28, ttl="30d") for _ in range(2))
    for grant in (ending, revoked, issue(alice, days_ago=1, ttl="30d"), issue(alice, days_ago=0.9, ttl="1d")):
        use(alice, grant)
    with Guard() as guard:
        guard.revoke(revoked, by=alice)
    [fault] = faults(check="grants")
    follow(fault)
    use(alice, Grant.parse(Path(f"{ending.id[:12]}.grant").read_text()))
    assert faults(check="grants") == []
    Path("revoked.grant").write_text(str(revoked))
    assert [fault["status"] for fault in faults("--grant", "revoked.grant", check="grants")] == ["problem"]


def test_entries_that_a_killed_process_left_unsealed(alice):
    code = "import os, sayso; sayso.Guard(clock=lambda: 1e9).recorder.record('note'); os._exit(0)"
    subprocess.run([sys.executable, "-c", code], check=True)
    [fault] = faults(check="ledger")
    follow(fault)
    assert faults(check="ledger") == []


def test_a_ledger_that_lost_sealed_entries(alice, home):
    use(alice)
    edit_ledger(home, "DELETE FROM entries WHERE idx > ?", 1)
    assert [fault["status"] for fault in faults(check="ledger")] == ["problem"]


def test_postgresql_is_checked_for_reach(postgres, postgres_url, monkeypatch):
    monkeypatch.setenv("SAYSO_LEDGER", postgres_url)
    assert CliRunner().invoke(main, ["init", "--name", "alice"]).exit_code == 0
    assert faults() == []
    monkeypatch.setenv("SAYSO_LEDGER", postgres.url("absent"))
    assert [(fault["check"], fault["status"]) for fault in faults()] == [("ledger", "problem")]


def test_backups(alice):
    use(alice)
    [fault] = faults(check="backups")
    follow(fault)
    assert faults(check="backups") == []
    use(alice, days_ago=8)
    [fault] = faults(check="backups")
    assert "The last backup" in fault["message"]


def test_a_witness_that_is_behind_and_one_that_objects(alice, home, start_witness, monkeypatch):  # noqa: F811
    use(alice)
    shutil.copytree(home, "earlier")
    use(alice)
    with Guard() as guard:
        server = start_witness("w1", guard.ledger)
    Path("policy.toml").write_text(f'[[witness.servers]]\nurl = "{server.url}"\nkey = "{server.key}"\n')
    [fault] = faults("--policy", "policy.toml", check="witnesses")
    follow(fault)
    assert faults("--policy", "policy.toml", check="witnesses") == []

    monkeypatch.setenv("SAYSO_HOME", "earlier")
    with pytest.raises(subprocess.CalledProcessError):
        follow(fault)
    assert [fault["status"] for fault in faults(check="witnesses")] == ["problem"]


def test_a_missing_extra_is_a_problem_only_where_it_is_needed(alice, monkeypatch):
    monkeypatch.setattr(extras, "_is_installed", lambda package: package != "asn1crypto")
    assert faults() == []
    monkeypatch.setenv("SAYSO_TSA", "http://127.0.0.1:9")
    [fault] = faults()
    assert " -m pip install 'asn1crypto>=" in fault["command"]


def test_a_coding_agents_hooks(alice, tmp_path, monkeypatch, request):
    request.addfinalizer(lambda: control(Home(), "stop"))
    (tmp_path / "project").mkdir()
    project = GovernedProject(Home(), tmp_path / "project")
    project.write_policy()
    project.sign("claude", alice)
    add_hooks(CLIENTS["claude"], Home())
    assert faults(check="hooks") == []  # outside any project
    monkeypatch.chdir(project.folder)
    assert faults(check="hooks") == []

    ending = project.grant("claude").renew(alice, now=time.time() - 28 * DAY)
    project.grant_path("claude").write_text(str(ending))
    [fault] = faults(check="grants")
    follow(fault)
    assert faults(check="grants") == []

    settings = CLIENTS["claude"].settings
    settings.write_text(settings.read_text().replace(sys.executable, "/old/python"))
    [fault] = faults(check="hooks")
    follow(fault)
    assert faults(check="hooks") == []
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"disableAllHooks": True}))
    assert [fault["status"] for fault in faults(check="hooks")] == ["problem"]
