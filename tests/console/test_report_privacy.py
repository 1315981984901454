"""A report prints no personal data from signed links, and erasure changes none of its totals."""

import html
import re
from contextlib import suppress

import pytest

from sayso import Denied, Identity, governed_execution
from sayso.audit import erasure
from sayso.authority import board
from sayso.authority.keys import PublicKey
from sayso.specifications.boards import appoint, digest_of
from tests.console.test_report import report, rows


def totals(page):
    return re.search('<dl class="tiles">.*?</dl>', page, re.DOTALL)[0]


@pytest.mark.parametrize(
    ("path", "rule", "private"),
    [
        ("to", {"one_of": ["jo@example.com", "team"]}, "jo@example"),
        ("to", {"none_of": ["jo@example.com"]}, "jo@example"),
        ("to.*", {"equals": "jo@example.com"}, "jo@example"),
        ("to", {"equals": {"cc": ["jo@example.com"]}}, "jo@example"),
        ("to", {"matches": r"jo@example\.com"}, "jo@example"),
        ("to", {"under": "/mail/jo@example.com"}, "jo@example"),
        ("customer.phone", {"one_of": ["2025550143"]}, "2025550143"),
    ],
)
def test_a_limit_that_names_a_person_is_masked(world, path, rule, private):
    with world.acting(tools={"send": {path: rule}, "pay": {"currency": {"one_of": ["EUR"]}}}):
        world.tool("pay")(currency="EUR")
    page = html.unescape(report())
    assert private not in page
    assert re.search(r"\[(EMAIL|PHONE)_[a-p]{16}\]", page)
    assert "currency: only 'EUR'" in page


def test_a_limit_has_the_pseudonym_of_the_calls_and_stays_masked_after_erasure(world):
    with world.acting(tools={"send": {"to": {"one_of": ["jo@example.com"]}}}):
        world.tool("send")(to="jo@example.com")
    pseudonym = world.guard.recorder.redaction.text("jo@example.com")
    page = html.unescape(report())
    assert f"to: only '{pseudonym}'" in page
    assert f"send(to='{pseudonym}')" in page
    world.guard.erase(by=world.alice, reason="Request 7", subject="jo@example.com")
    assert "jo@example.com" not in report()


def test_people_and_agents_named_by_an_address_are_masked_everywhere(world):
    world.alice = Identity.generate("alice@example.com")
    world.bot = Identity.generate("bot@example.com")
    world.helper = Identity.generate("helper@example.com")
    reviewer = Identity.generate("reviewer@example.com")
    guard = world.new_guard()
    appoint(guard, [str(reviewer.public)], 1)
    specification = {"prompt": "Summarise"}

    @governed_execution()
    def summarise(spec, sig, user): ...

    grant = world.grant(tools=["pay", "summarise"])
    with world.acting(grant) as run:
        summarise(specification, board.sign(reviewer, digest_of(specification), world.now()), "jo")
        with guard.acting(world.helper, run.delegate(to=world.helper.public)), suppress(Denied):
            world.tool("wipe")()
    guard.revoke(grant, by=world.alice, reason="Done")
    pages = [report(), report("--person", "alice@example.com")]
    guard.erase(by=world.alice, reason="Request 7", subject="alice@example.com")
    for page in [*pages, report()]:
        assert "@example.com" not in page
        assert world.alice.public.fingerprint in page
        keys = re.search('<pre class="block">(.*?)</pre>', page, re.DOTALL)[1].split()
        assert list(map(PublicKey.parse, keys)) == [world.alice.public, reviewer.public]


def nested_payments(world):
    """Pay 5 in a run, 110 in one nested in it, 7 two levels down, and 1000 in an unrelated run."""
    pay = world.tool("pay", cost={"usd": "amount"})
    grant = world.grant(budget={"usd": 2000})
    with world.acting(grant) as outer:
        pay(amount=5)
        with world.acting(grant, task="Refund Zebedee") as inner:
            pay(amount=110)
            with world.acting(grant, task="Postage"):
                pay(amount=7)
    with world.acting(grant, task="Write to Zebedee"):
        pay(amount=1000)
    return outer, inner


def test_erasing_a_nested_runs_task_changes_no_total(store, world):
    outer, _ = nested_payments(world)
    before = totals(report("--run", outer.id))
    assert "122 usd" in before
    done = world.guard.erase(by=world.alice, reason="Request 7", subject="Zebedee")
    page = report("--run", outer.id)
    assert totals(page) == before
    assert ["(erased)" in row for row in rows(page, "runs")] == [False, True, False]
    assert rows(page, "erased")[0].endswith("Request 7")
    assert "may be too low" not in page

    world.guard.erase(by=world.alice, reason="Everything", entries=range(done.records[0] + 1))
    assert totals(report("--run", outer.id)) == before


def test_a_run_that_was_erased_without_its_parent_is_named(world, monkeypatch):
    outer, inner = nested_payments(world)
    monkeypatch.setattr(erasure, "nesting_facts", lambda *_: {})  # as the first release erased
    world.guard.erase(by=world.alice, reason="Request 7", run=inner.id)
    assert re.search(f"may be too low.*{inner.id}", report("--run", outer.id), re.DOTALL)
