"""`sayso log`, `why` and `report` for an auditor who has only an export and its key."""

import json
import re
from contextlib import suppress

import pytest

from sayso import Denied
from tests.auditing.scene import files
from tests.support import PROJECT, sayso


@pytest.fixture
def export(world, tmp_path):
    """The options that name an export of 300 calls, an approval, an erasure and a revocation."""
    pay = world.tool("pay", cost={"usd": "amount"})
    grant = world.grant(budget={"usd": 1000}, approval={"pay": {"above": {"amount": 50}}})
    with world.guard.acting(world.bot, grant, task="Pay jo@example.com", user="c-17"):
        for _ in range(300):
            pay(amount=1)
        with suppress(Denied):
            pay(to="jo@example.com", amount=77)
        world.guard.approve(world.guard.pending()[0].id, by=world.alice)
        pay(to="jo@example.com", amount=77)
    world.guard.erase(by=world.alice, reason="asked", entries=[3])
    world.guard.revoke(grant, by=world.alice)
    sayso("ledger", "export", tmp_path / "export")
    return "--export", tmp_path / "export", "--key", world.guard.ledger.key


@pytest.fixture
def leave_home(tmp_path, monkeypatch):
    """Become the auditor. Afterwards, no command may have made a home or left a copy behind."""

    def leave():
        monkeypatch.setenv("SAYSO_HOME", str(tmp_path / "no-home"))
        monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))

    (tmp_path / "scratch").mkdir()
    yield leave
    assert not (tmp_path / "no-home").exists()
    assert list((tmp_path / "scratch").iterdir()) == []


def test_it_reads_as_the_ledger_does(world, export, leave_home):
    ran = next(world.guard.ledger.entries(decision="allowed", newest_first=True))
    told = json.loads(sayso("why", ran.index, "--json").stdout)
    commands = [
        ("log", "--json"),
        ("log", "--user", told["user"], "--grant", ran.leaf.link[:12], "-n", 3),
        ("log", "--subject", told["arguments"]["to"]),
        ("why", ran.index),
        ("why", 3),
    ]
    at_home = [sayso(*command).stdout for command in commands]
    assert all(at_home)
    leave_home()
    assert [sayso(*command, *export).stdout for command in commands] == at_home


def test_its_report_has_the_same_figures_and_names_the_real_key(export, leave_home):
    def from_the_figures_on(page):
        return page.partition("</section>")[2]

    at_home = sayso("report", "-").stdout
    leave_home()
    page = sayso("report", "-", *export).stdout
    assert "An export, whose last entry" in page
    assert "377" in page
    assert from_the_figures_on(page) == from_the_figures_on(at_home)


def test_what_would_mislead_is_refused(export, leave_home, tmp_path):
    sayso("ledger", "export", tmp_path / "brief", "--no-bodies")
    leave_home()
    for command, advice in [
        (("log", "--user", "c-17", *export), "Search for the pseudonym"),
        (("log", "--subject", "jo@example.com", *export), "Search for the pseudonym"),
        (("report", "-", "--user", "c-17", *export), "Search for the pseudonym"),
        (("report", export[1] / "report.html", *export), "inside the export"),
        (("log", "-f", *export), "--follow"),
        (("why", 1, *export[:2]), "--key"),
        (("log", "--export", tmp_path / "brief", *export[2:]), "--no-bodies"),
    ]:
        assert advice in sayso(*command, expect=2).stderr


def test_a_forged_export_is_not_read(export, leave_home):
    for path in files(export[1] / "bodies"):
        path.write_bytes(path.read_bytes().replace(b'"amount":77', b'"amount":11'))
    leave_home()
    for command in (("log",), ("why", 1), ("report", "-")):
        done = sayso(*command, *export, expect=1)
        assert (done.stdout, "edited" in done.stderr) == ("", True)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_export_of_each_version_can_be_read(version, leave_home):
    folder = PROJECT / "tests" / "fixtures" / version
    export = "--export", folder / "export", "--key", folder / "ledger.key"
    leave_home()
    size = int(re.search(r"\n(\d+)\n", (folder / "export" / "checkpoint").read_text())[1])
    assert len(sayso("log", "--json", *export).stdout.splitlines()) == size
    assert f"All {size} sealed entries" in sayso("report", "-", *export).stdout
