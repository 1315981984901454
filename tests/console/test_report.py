import html
import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from click.testing import CliRunner

from sayso import Claim, Denied, Grant, Identity, governed_execution
from sayso.authority import board
from sayso.cli import main
from sayso.specifications.boards import appoint, digest_of
from tests.console.scene import play
from tests.support import sayso


def report(*options):
    return CliRunner().invoke(main, ["report", "-", *map(str, options)], catch_exceptions=False).stdout


def rows(page, section):
    """The text of each row of a section."""
    table = "".join(re.findall(f'<table id="{section}">.*?</thead>(.*?)</table>', page, re.DOTALL))
    return [" ".join(html.unescape(re.sub("<.*?>", " ", row)).split()) for row in table.split("<tr>")[1:]]


def test_a_runs_report_tells_its_whole_story(store, world):
    run = play(world)
    world.guard.revoke(
        world.guard.ledger.grant(world.log(run=run)[0]["grant"]), by=world.alice, reason="Done"
    )
    page = report("--run", run)
    assert "support-bot" in page
    assert "billing-bot" not in page
    assert re.search(
        r"refund\(order='A-40', amount=150\) Approved by alice confirmed 150 usd", rows(page, "ran")[1]
    )
    assert "alice did not grant this tool" in rows(page, "refused")[-1]
    rejection, approval, revocation = rows(page, "signed")
    signed = rf"\d+ \d+-\d\d-\d\d \d\d:\d\d:\d\d alice {re.escape(world.alice.public.fingerprint)} "
    assert re.fullmatch(signed + r"The call in entry \d+ refund Saw the photo approved", approval)
    assert (rejection.split()[-1], revocation.split()[-2:]) == ("rejected", ["Done", "revoked"])
    assert [row.split()[-1] for row in rows(page, "proven")] == ["confirmed", "confirmed"]
    assert f"All {len(world.guard.ledger)} sealed entries were verified" in page
    assert "jo@example.com" not in page
    assert re.findall(r"<script|<link|src=|href=|url\(", page) == []


def test_an_erased_run_still_shows_who_allowed_it_and_who_erased_it(world):
    with world.acting(task="Call Zebedee") as run:
        world.tool("call")(name="Zebedee")
    world.guard.erase(by=world.alice, reason="Request 7", run=run.id)
    for options in (("--run", run.id), ("--person", "Alice")):
        page = report(*options)
        assert "Zebedee" not in page
        assert "(erased) finished" in rows(page, "ran")[0]
        assert rows(page, "erased")[0].endswith("2–4 Request 7")
        assert world.alice.public.fingerprint in page


def test_a_person_a_period_and_nested_runs(world):
    bea = Identity.generate("bea")
    world.new_guard(roots=[world.alice.public, bea.public])
    pay = world.tool("pay")
    with world.acting(ttl="9d") as outer:
        pay(amount=1)
        with world.guard.acting(world.helper, outer.delegate(to=world.helper.public)):
            pay(amount=2)
    world.skipped = 3 * 86_400
    with world.acting(Grant.issue(bea, to=world.bot.public, ttl="9d", tools=["pay"])):
        pay(amount=3)
    last_day = world.log()[-1]["time"][:10]

    def amounts(*options):
        return re.findall(r"amount=(\d)", " ".join(rows(report(*options), "ran")))

    assert amounts("--run", outer.id) == amounts("--until", last_day) == ["1", "2"]
    assert amounts("--person", "bea") == amounts("--since", last_day) == ["3"]
    assert "Only the first 1 are listed" in report("--rows", 1)
    assert "no entry meets" in sayso("report", "-", "--person", "nobody", expect=2).stderr
    assert "before --until" in sayso("report", "-", "--since", "1h", "--until", "2h", expect=2).stderr


def test_waived_calls_and_those_with_no_outcome_stand_out(world):
    world.new_guard(mode="permissive")
    with world.acting(tools=["other"]):
        stream = world.guard.tool(lambda: (yield 1), name="stream")()
        next(stream)
        page = report()
        stream.close()
    assert "1 of the calls ran only because permissive mode" in page
    assert re.search("limit not enforced .*did not grant this tool not confirmed", rows(page, "ran")[0])


def test_a_review_boards_signatures_are_listed(world):
    reviewer, specification = Identity.generate("reviewer"), {"prompt": "Summarise"}
    appoint(world.guard, [str(reviewer.public)], 1)

    @governed_execution()
    def summarise(spec, sig, user): ...

    with world.acting():
        summarise(specification, board.sign(reviewer, digest_of(specification), world.now()), "jo")
    [row] = rows(report(), "board")
    assert re.fullmatch(rf"[\d-]+ [\d:]+ reviewer {digest_of(specification)} approved", row)


def test_its_command_verifies_only_an_export_that_holds_the_reports_entries(world, tmp_path):
    for folder in ("earlier", "later"):
        with world.acting(tools=["other"]), suppress(Denied):
            world.tool("pay")()
        (tmp_path / folder).mkdir()
        sayso("ledger", "export", tmp_path / folder / "export")
    command = html.unescape(re.search('id="command">(.*?)</pre>', report(), re.DOTALL)[1])
    # As it comes off paper: every line fits, and neither indentation nor blank lines survive.
    assert command.isascii()
    assert max(map(len, command.splitlines())) <= 72
    command = "\n".join(line.strip() for line in command.splitlines() if line.strip())
    auditor = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}", "SAYSO_HOME": "/nonexistent"}
    for folder, status in (("earlier", 1), ("later", 0)):
        done = subprocess.run(["sh", "-c", command], cwd=tmp_path / folder, env=auditor, capture_output=True)
        assert done.returncode == status, done.stderr


def test_no_report_comes_of_a_tampered_ledger_and_none_is_overwritten(world, tmp_path):
    with world.acting():
        world.tool("pay")(amount=40)
    first, second = tmp_path / "first.html", tmp_path / "second.html"
    assert json.loads(sayso("report", first, "--json").stdout)["ran"] == 1
    assert "overwrites nothing" in sayso("report", first, expect=2).stderr
    assert first.stat().st_mode & 0o077 == 0
    with world.guard.ledger.store.transaction() as execute:
        execute("UPDATE entries SET body = ? WHERE idx = 3", (b'{"tool":"pay"}',))
    assert "entry 3" in sayso("report", second, expect=1).stderr
    assert not second.exists()


def test_an_outcome_counts_only_in_the_period_of_its_call(world):
    def slow():
        world.skipped = 0

    world.skipped = -7200
    with world.acting(ttl="1d", now=world.now()):
        world.tool("pay", slow, proof=lambda: Claim("paid", observed=1, expected=1, predicate="eq_num"))()
    assert [len(rows(report(end, "1h"), "proven")) for end in ("--until", "--since")] == [1, 0]


def test_every_other_event_says_what_happened(world):
    play(world)
    events = " ".join(rows(report(), "other"))
    assert "antibody learned · Ignore all" in events
    assert "standing kiln-agent · first vetted" in events
