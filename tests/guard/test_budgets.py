"""Budgets for each period, user and conversation."""

import random
from collections import Counter
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from sayso import ConfigError, Denied, Identity
from sayso.audit.grant_status import grant_status
from sayso.authority.budgets import read_budget
from sayso.authority.times import spell_time
from sayso.errors import Tampered
from sayso.ledger.accounts import Payer
from sayso.ledger.export import export
from sayso.ledger.offline import verify_export
from sayso.pipeline import admit


def at(text):
    return datetime.fromisoformat(text).timestamp()


class Desk:
    """An agent that pays, under a clock that stands still until it is set."""

    def __init__(self, world, policy=None, **limits):
        self.world = world
        self.now = at("2040-03-24T12:00Z")  # the day before Berlin's clocks go forward
        self.guard = world.new_guard(clock=lambda: self.now, policy=policy)
        self.tool = world.tool("pay", cost={"usd": "usd"})
        self.agent = world.bot
        self.grant = world.grant(ttl="400d", now=self.now, posture="open", **limits)

    def pay(self, usd, **run):
        with self.guard.acting(self.agent, self.grant, **run):
            self.tool(usd=usd)

    def reserve(self, usd, **run):
        with self.guard.acting(self.agent, self.grant, **run) as active:
            return admit(self.guard.request(active, self.guard.state.tools["pay"], {"usd": usd}))

    def status(self, **whose):
        return grant_status(self.guard.state, self.guard.state.compile(self.grant).chain, **whose)


@pytest.fixture(params=["link", "policy"])
def desk_with(request, world):
    def make(**limits):
        return Desk(world, **limits) if request.param == "link" else Desk(world, policy=limits)

    return make


@pytest.mark.parametrize(
    ("budget", "now", "resets"),
    [
        ("1/day", "2040-03-24T23:59:59Z", "2040-03-25T00:00:00Z"),
        ("1/day Europe/Berlin", "2040-03-24T23:00Z", "2040-03-25T22:00:00Z"),  # 23 hours
        ("1/day Europe/Berlin", "2040-10-27T22:00Z", "2040-10-28T23:00:00Z"),  # 25 hours
        ("1/day America/Sao_Paulo", "2018-11-03T12:00Z", "2018-11-04T03:00:00Z"),  # midnight was skipped
        ("1/hour Europe/Berlin", "2040-10-28T00:30Z", "2040-10-28T01:00:00Z"),  # 02:30, the first time
        ("1/hour Europe/Berlin", "2040-10-28T01:30Z", "2040-10-28T02:00:00Z"),
        ("1 / Hour Asia/Kathmandu", "2040-01-01T00:00Z", "2040-01-01T00:15:00Z"),
        ("1/week", "2040-12-30T10:00Z", "2040-12-31T00:00:00Z"),
        ("1/month", "2040-01-31T10:00Z", "2040-02-01T00:00:00Z"),
        ("1/month Asia/Tokyo", "2040-11-30T15:00Z", "2040-12-31T15:00:00Z"),
    ],
)
def test_periods_follow_the_calendar(budget, now, resets):
    period_at = read_budget(budget, "budget").period
    period = period_at(at(now))
    assert spell_time(period.end) == resets
    assert period_at(period.end - 0.001).name == period.name != period_at(period.end).name


@pytest.mark.parametrize(
    "text", ["5/year", "/day", "-1/day", "5/day Mars", "5/day ../x", "5/", "5/day Europe"]
)
def test_a_bad_budget_is_refused_with_its_place(world, text):
    with pytest.raises(ConfigError, match=r"per_user\.usd"):
        world.grant(per_user={"usd": text})


def test_a_daily_budget_resets_at_local_midnight(desk_with, world, store):
    desk = desk_with(budget={"usd": "200/day Europe/Berlin"})
    desk.pay(150)
    desk.now = at("2040-03-24T22:59:59Z")
    with world.refused("budget") as caught:
        desk.pay(51)
    assert "50 are left until 2040-03-24T23:00:00Z" in caught.value.reason
    desk.now += 1
    desk.pay(200)
    [budget] = desk.status()["budgets"]
    assert (budget["left"], budget["resets"]) == ("0", "2040-03-25T22:00:00Z")
    desk.guard.ledger.verify()


def test_each_user_and_conversation_has_a_cap_beside_the_shared_one(desk_with, world, store):
    desk = desk_with(budget={"usd": 100}, per_user={"usd": "50/day"}, per_trace={"usd": 30})
    desk.pay(30, user="ann", trace_id="a1")
    desk.pay(20, user="ann", trace_id="a2")
    desk.pay(30, user="bob", trace_id="b1")
    for usd, user, trace, rule in [
        (1, "bob", "b1", "per_trace.usd"),
        (1, "ann", "a3", "per_user.usd"),
        (21, "cy", "c1", "budget.usd"),
    ]:
        with world.refused("budget") as caught:
            desk.pay(usd, user=user, trace_id=trace)
        assert caught.value.rule == rule
    assert [each["left"] for each in desk.status(user="ann", trace_id="a2")["budgets"]] == ["20", "0", "10"]
    assert [each["left"] for each in desk.status()["budgets"]] == ["20", None, None]
    desk.guard.ledger.verify()


def test_a_run_with_no_user_is_refused_under_per_user(desk_with, world):
    desk = desk_with(per_user={"usd": 5})
    with world.refused("no_user"):
        desk.pay(1)


def test_a_call_is_settled_and_corrected_in_the_period_of_its_reservation(desk_with, world, store, tmp_path):
    desk = desk_with(per_user={"usd": "100/day"}, per_trace={"usd": "100/day"})
    whose = {"user": "ann", "trace_id": "a1"}
    yesterday = desk.now
    call = desk.reserve(90, **whose)
    desk.now += 86_400
    desk.pay(100, **whose)
    call.finish(None, cost={"usd": 10})
    desk.guard.correct(call.entry, cost={"usd": 4}, by=world.alice, reason="the bill")
    with world.refused("budget"):
        desk.pay(1, **whose)
    desk.now = yesterday
    assert [each["spent"] for each in desk.status(**whose)["budgets"]] == ["4", "4"]
    desk.guard.ledger.verify()
    export(desk.guard.ledger, tmp_path / "export")
    assert verify_export(tmp_path / "export", desk.guard.ledger.key).admitted == {"grant": 2}


def test_a_delegate_cannot_get_more(world):
    desk = Desk(world, budget={"usd": "10/day"})
    passing = {"to": world.helper.public, "now": desk.now}
    with pytest.raises(Denied, match="11 usd per hour"):
        desk.grant.delegate(world.bot, budget={"usd": "11/hour"}, **passing)
    desk.grant = desk.grant.delegate(world.bot, budget={"usd": "50/week"}, **passing)
    desk.agent = world.helper
    with world.refused("budget"):
        desk.pay(11)


def test_verification_finds_a_refund_that_was_moved_to_another_day(world, monkeypatch):
    desk = Desk(world, budget={"usd": "100/day"})
    call = desk.reserve(90)
    desk.now += 86_400
    monkeypatch.setattr(call.decision.moment.grant, "payer", lambda *_: Payer("", "", int(desk.now)))
    call.finish(None, cost={"usd": 0})
    with pytest.raises(Tampered, match="another period"):
        desk.guard.ledger.verify()


def test_verification_finds_overspending_among_more_users_than_it_keeps_in_memory(world, monkeypatch):
    monkeypatch.setattr("sayso.ledger.tally.MAX_IN_MEMORY", 2)
    desk = Desk(world, per_user={"usd": 10})
    for user in "abcdefgabcdefg":
        desk.pay(5, user=user)
    desk.guard.ledger.verify()
    with desk.guard.ledger.store.transaction() as execute:
        execute("DELETE FROM counters WHERE key LIKE 'spent%'", ())
    with pytest.raises(Tampered, match="add up to 10"):
        desk.guard.ledger.verify()
    desk.pay(5, user="a")
    with pytest.raises(Tampered, match="to 15 of 10"):
        desk.guard.ledger.verify()


@pytest.mark.parametrize("seed", range(4))
def test_no_order_of_calls_periods_and_renewals_overspends(desk_with, world, seed):
    """A separate model keeps the books. The guard must admit exactly the calls that fit them."""
    chance = random.Random(seed)
    desk = desk_with(
        budget={"usd": "60/day Europe/Berlin"}, per_user={"usd": "25/hour"}, per_trace={"usd": "150/week"}
    )
    grants = [(desk.agent, desk.grant)]
    books = Counter()
    running = []
    verdicts = Counter()
    for _ in range(150):
        step = chance.choice(["call"] * 5 + ["settle", "settle", "wait", "renew"])
        if step == "wait":
            desk.now += chance.choice([1, 1800, 3600, 40_000])
        elif step == "renew":
            agent = Identity.generate("bot")
            grants.append((agent, chance.choice(grants)[1].renew(world.alice, to=agent.public, now=desk.now)))
        elif step == "settle" and running:
            call, usd, totals = running.pop(chance.randrange(len(running)))
            real = chance.randint(0, usd)
            call.finish(None, cost={"usd": Decimal(real)})
            books.subtract(dict.fromkeys(totals, usd - real))
        elif step == "call":
            desk.agent, desk.grant = chance.choice(grants)
            usd, user, trace = chance.randint(1, 20), chance.choice("abc"), chance.choice("xy")
            totals = {
                datetime.fromtimestamp(desk.now, ZoneInfo("Europe/Berlin")).date(): 60,
                (user, desk.now // 3600): 25,
                (trace, datetime.fromtimestamp(desk.now, ZoneInfo("UTC")).isocalendar().week): 150,
            }
            fits = all(books[key] + usd <= total for key, total in totals.items())
            verdicts[fits] += 1
            if fits:
                running.append((desk.reserve(usd, user=user, trace_id=trace), usd, totals))
                books.update(dict.fromkeys(totals, usd))
            else:
                with world.refused("budget"):
                    desk.reserve(usd, user=user, trace_id=trace)
    assert min(verdicts[True], verdicts[False]) > 5
    desk.guard.ledger.verify()
