import json
import tomllib
from contextlib import suppress

import pytest

from sayso import Denied, Grant, Guard, Identity
from sayso.authority.policy import Policy
from sayso.drafting.diff import diff
from sayso.drafting.draft import draft
from sayso.drafting.lint import lint
from sayso.drafting.survey import Survey
from sayso.replay import Transcript, read_ledger, replay
from sayso.replay.events import Called
from tests.drafting.parts import read, run_of
from tests.support import PROJECT, sayso

EXAMPLES = PROJECT / "examples"


def found(policy, *values, level=None):
    survey = Survey()
    findings = lint(Policy(policy), read(values, survey) if values else (), survey)
    return {(each.code, each.place) for each in findings if level in (None, each.level)}


@pytest.mark.parametrize(
    ("top", "table", "finding"),
    [
        (
            {},
            {"args": {"n": {"max": 5}}, "approval": {"above": {"n": 5}}},
            ("cannot_fire", "tools.pay.approval"),
        ),
        ({}, {"args": {"n": {"one_of": [9], "max": 5}}}, ("cannot_pass", "tools.pay.args.n")),
        ({"posture": "locked"}, {}, ("cannot_pass", "tools.pay")),
        ({"budget": {"eur": 5}}, {"approval": True}, ("cannot_fire", "budget.eur")),
        ({}, {"args": {"n": {"min": 0}}}, ("unbounded_write", "tools.pay")),
        ({}, {"args": {"n": {"max": 5}}, "approval": {"above": {"n": 4}}}, None),
        ({"budget": {"eur": 5}}, {"cost": {"eur": "n"}}, None),
        ({"posture": "restricted"}, {}, None),
    ],
)
def test_mistakes_that_need_no_calls(top, table, finding):
    assert found({**top, "tools": {"pay": table}}) == ({finding} if finding else set())


def test_unknown_names_are_problems_where_that_is_sure():
    read_only = {"effect": "read"}
    policy = {"tools": {"get_ordr": read_only, "rare": read_only, "pay": {"content": ["bodyy", "memo"]}}}
    slips = {("unknown_tool", "tools.get_ordr"), ("unknown_argument", "tools.pay: bodyy")}
    unused = {("unknown_tool", "tools.rare"), ("unknown_argument", "tools.pay: memo")}
    run = run_of(("get_order", {}), ("pay", {"body": "x"}))
    assert found(policy, run, level="problem") == slips
    assert found(policy, run, level="note") > {*unused, ("not_granted", "tools.get_order")}
    listing = {"tools": [{"name": "pay", "inputSchema": {"properties": {"body": {}}}}]}
    assert found(policy, listing, level="problem") == slips | unused


def test_only_rules_that_stopped_nothing_are_said_never_to_have_fired():
    rules = {
        "args": {"n": {"max": 9}, "m": {"max": 9}},
        "approval": {"above": {"n": 5}},
        "cost": {"usd": "n"},
    }
    policy = {"hosts": [], "budget": {"calls": 99, "usd": 7}, "tools": {"pay": rules, "other": rules}}
    run = run_of(
        *(("pay", {"n": n, "m": 1}) for n in (10, 6, 4, 4)), ("pay", {"n": 1, "m": 1, "u": "http://a"})
    )
    assert {place for code, place in found(policy, run) if code == "never_fired"} == {
        "tools.pay.args.m",
        "budget.calls",
        *(f"tools.other.{rule}" for rule in ("args.n", "args.m", "approval")),
    }


def test_the_commands(tmp_path, home):
    old, log, new = EXAMPLES / "support.toml", EXAMPLES / "support.jsonl", tmp_path / "new.toml"
    assert "Names were not checked" in sayso("policy", "lint", old).stdout
    new.write_text(old.read_text().replace("max = 50", "max = 90").replace("send_email", "send_emial"))
    assert "did you mean 'send_email'" in sayso("policy", "lint", new, log, expect=1).stdout
    assert sayso("policy", "diff", old, old, log).stdout.startswith("0 of 8 calls")
    done = sayso("policy", "diff", old, new, "-", "--json", input=log.read_text(), expect=1)
    assert json.loads(done.stdout)["changed"] == {
        "allowed -> denied": 1,
        "denied -> allowed": 1,
        "held -> denied": 1,
    }
    assert "has no ledger" in sayso("policy", "draft", expect=2).stderr
    assert not home.exists()


@pytest.fixture
def ledger(home):
    """Permissive runs that overlap, a call outside any run, and an attempt that was refused."""
    alice, bot = Identity.generate("alice"), Identity.generate("bot")
    grant = Grant.issue(alice, to=bot.public, ttl="1h", tools=["look"])
    with Guard(home, roots=[alice.public], mode="permissive") as guard:
        pay = guard.tool(lambda to, amount: "Paid.", name="pay")
        with guard.acting(bot, grant):
            pay("jo@example.com", 10)
            with guard.acting(bot, grant):
                pay("jo@example.com", 20)
            pay("shop", 30)
        guard.tool(lambda: None, name="tidy")()
    with Guard(home, roots=[alice.public]) as guard:
        with guard.acting(bot, grant), suppress(Denied):
            guard.tool(lambda amount: None, name="steal")(9000)
        yield guard.ledger


def test_a_draft_from_the_ledger_learns_nothing_from_refused_calls(ledger):
    text = sayso("policy", "draft").stdout
    policy = tomllib.loads(text)
    assert (policy["tools"].keys(), policy["budget"]) == ({"pay", "tidy"}, {"calls": 20, "usd": 400})
    assert "EMAIL" not in text
    report = replay(read_ledger(ledger), policy)
    assert (report.allowed, [each.tool for each in report.refusals]) == (4, ["steal"])


def test_what_a_ledger_cannot_show_is_not_judged(ledger):
    new = {"tools": {"pay": {"args": {"to": {"one_of": ["jo@example.com"]}}}}}
    size = len(ledger)
    difference = diff({"tools": ["pay"]}, new, read_ledger(ledger))
    assert (difference.changed, difference.unjudged) == ({"allowed -> denied": 1}, 2)
    assert "holds for untrusted content" in difference.not_checked
    assert len(ledger) == size


def test_a_ledgers_model_calls_count_toward_a_draft_and_are_not_replayed():
    run = Transcript(
        "r", [Called("1", "model:small", {}, usd="0.3"), Called("2", "get", {})], from_ledger=True
    )
    survey = Survey()
    survey.add(run)
    policy = tomllib.loads(draft(survey))
    assert (policy["models"], policy["budget"]) == (["small"], {"calls": 20, "usd": 3})
    report = replay([run], policy)
    assert (report.calls, report.allowed) == (1, 1)


def test_lint_checks_the_names_in_a_total_and_judges_no_rule_that_spans_runs():
    def findings(per):
        tools = {"pay": {"approval": {"total": {"amount": 50}, "per": per}}}
        policy = {"per_user": {"calls": 5}, "per_trace": {"calls": 9}, "tools": tools}
        return found(policy, run_of(("pay", {"amount": 60, "order": "A-1"})))

    assert findings("order") == {("never_fired", "per_trace.calls")}
    assert ("unknown_argument", "tools.pay: ordre") in findings("ordre")
