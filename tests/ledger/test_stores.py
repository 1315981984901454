"""One suite for both stores."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest

from sayso import ConfigError, Denied, Guard
from sayso.concurrency.blocking import WouldBlock, may_wait
from sayso.ledger.accounts import Accounts
from sayso.ledger.entry import Leaf
from sayso.ledger.store import Conflict
from sayso.ledger.watch import Watch
from tests.ledger.shop import Shop, alice, bot, finish, forked, grant


def test_honest_entries_from_four_processes_verify(store):
    shared = grant()

    def work():  # all four also make the home and the tables at once
        Shop(clock=lambda: time.time_ns() / 1e9).pay(*[40, 40.0, Decimal("4E+1")] * 25, under=shared)

    finish(*[forked(work) for _ in range(4)])
    with Guard() as guard:
        audit = guard.ledger.verify()
        assert (audit.admitted, audit.unsealed, audit.without_outcome) == ({"grant": 300}, 0, 0)
        assert [entry.index for entry in guard.ledger] == list(range(audit.entries))
        assert {entry.leaf.charges["usd"] for entry in guard.ledger.entries(decision="allowed")} == {"40"}
        assert guard.ledger.spent(shared.links[0], "usd") == 12_000


@pytest.mark.parametrize("limit", [{"usd": 50}, {"rate": "50/h"}], ids=["budget", "rate"])
def test_processes_and_threads_share_a_limit_exactly(shop, limit):
    parent = grant(**limit)

    def spend(_):
        with suppress(Denied):
            shop.pay(*[1] * 60, under=parent.delegate(bot, to=bot.public))

    def work():
        with ThreadPoolExecutor(6) as threads:
            list(threads.map(spend, range(6)))

    finish(*[forked(work) for _ in range(3)])
    assert shop.ledger.verify().admitted == {"grant": 50}


def test_a_writer_sees_what_another_spent_and_revoked(shop):
    other, shared = Shop(), grant(usd=Decimal("0.3"))
    shop.pay(0.1, under=shared)
    other.pay(0.1, under=shared)
    with pytest.raises(Denied, match=r"0\.1 are left"):
        shop.pay(0.2, under=shared)
    shop.pay(0.05, under=shared)
    other.guard.revoke(shared, by=alice)
    with pytest.raises(Denied, match="revoked"):
        shop.pay(0.05, under=shared)
    assert shop.paid == [0.1, 0.05]
    other.guard.close()


def test_a_rate_frees_up_as_its_window_moves(store):
    limited, now = grant(rate="2/m"), [time.time()]
    shop = Shop(clock=lambda: now[0])
    for seconds in (0, 30, 10, 21, 1, 30):
        now[0] += seconds
        with suppress(Denied):
            shop.pay(seconds, under=limited)
    assert shop.paid == [0, 30, 21, 30]
    assert shop.ledger.verify().admitted == {"grant": 4}
    shop.guard.close()


def test_a_policys_rate_and_waived_calls_verify(store):
    policy = {"rate": "2/h", "tools": {"pay": {}}}
    strict, lenient, shared = Shop(policy=policy), Shop(policy=policy, mode="permissive"), grant(usd=3)
    with pytest.raises(Denied, match="2/h"):
        strict.pay(1, 1, 1, under=shared)
    lenient.pay(5, 5, under=shared)
    assert strict.ledger.verify().admitted == {"grant": 2, "waived": 2}
    assert strict.ledger.spent(shared.links[0], "usd") == 12
    strict.guard.close()
    lenient.guard.close()


def test_a_tool_that_crashed_is_recorded_as_failed_and_not_as_refused(shop):
    @shop.guard.tool(name="pay", cost={"usd": "amount"})
    def crash(amount):
        raise OSError("the bank hung up")

    with shop.guard.acting(bot, shop.grant), pytest.raises(OSError, match="hung up"):
        crash(5)
    [decision], [outcome] = shop.ledger.entries(kind="decision"), shop.ledger.entries(kind="outcome")
    assert (decision.leaf.decision, outcome.leaf.decision) == ("allowed", "failed")
    assert shop.ledger.spent(shop.grant.links[0], "usd") == 5


def test_a_conflict_writes_nothing(shop):
    def take():
        marks = {"first": "1", "seats": "2"}
        return shop.guard.recorder.record(
            "note", marks=marks, ceilings={"seats": Decimal(3)}, facts={"a:b": b"c"}
        )

    assert take() == 0
    with pytest.raises(Conflict) as conflict:
        take()
    assert (conflict.value.key, conflict.value.value) == ("seats", 2)
    assert shop.guard.recorder.record("note", marks={"first": "1"}) == 1
    assert (shop.ledger.store.counter("first"), shop.ledger.store.fact("a:b").entry) == (2, 0)
    assert shop.ledger.verify().entries == 2


def test_a_ceiling_binds_what_an_outcome_charges(shop):
    shop.pay(1)
    outcome, link = shop.ledger[-1].leaf, shop.grant.links[0]
    outcome.charges, accounts = {"usd": "5"}, Accounts(shop.ledger.chain(link.id))
    [counter] = [account.only_counter for account in accounts.budgets if account.allowance.unit == "usd"]
    with pytest.raises(Conflict):
        shop.ledger.append(outcome, b"{}", accounts, ceilings={counter: Decimal(5)})
    assert shop.ledger.spent(link, "usd") == 1


def test_facts_are_bytes_found_by_prefix_and_watched(shop):
    watch = Watch(shop.ledger.store, "a")
    facts = {"a:Z%?'": bytes(range(256)), "a:_": b"", "a-b:x": b"no", "A:x": b"no", "ab:x": b"no"}
    shop.guard.recorder.record("note", facts=facts)
    assert sorted(watch.changes()) == [("a:Z%?'", bytes(range(256)), 0), ("a:_", b"", 0)]
    assert watch.changes() == []
    shop.guard.recorder.record("note", facts={"a:_": None})
    assert watch.changes() == [("a:_", None, 1)]
    assert shop.ledger.verify().entries == 2


def test_erasure_is_part_of_its_entry(shop):
    shop.pay(1, 2)
    shop.erase(3, 4)
    shop.ledger.store.scrub()
    assert [entry.index for entry in shop.ledger if entry.body is None] == [3, 4]
    assert shop.ledger.verify().erased == 2


def test_look_ups_agree_with_a_scan_whether_sealed_or_not(shop):
    for i in range(1700):
        leaf = Leaf(authority="home", kind=f"k{i % 3}", run=f"r{i // 300}", of=i // 400 or None, time=i)
        shop.ledger.append(leaf, b"{}")
        if i in (100, 1300):
            shop.ledger.checkpoint()
    everything = list(shop.ledger)
    for _ in ("unsealed", "sealed"):
        for wanted in ({"run": "r1"}, {"run": "r5"}, {"of": 2}, {"of": 4, "kind": "k1"}, {"run": "r"}):
            found = [e for e in everything if all(getattr(e.leaf, k) == v for k, v in wanted.items())]
            assert list(shop.ledger.entries(**wanted)) == found
            assert list(shop.ledger.entries(**wanted, newest_first=True)) == found[::-1]
        assert shop.ledger.verify().unsealed == 0


def test_a_snapshot_stays_as_it_was(shop):
    shop.pay(1)
    with shop.ledger.store.snapshot() as tables:
        size = tables.size()
        shop.pay(1)
        assert tables.size() == size < len(shop.ledger)


def test_a_store_says_when_it_would_wait(shop):
    shop.pay(1)
    other = ThreadPoolExecutor(1, initializer=may_wait.set, initargs=[False])
    with other, shop.ledger.store.transaction(), pytest.raises(WouldBlock):
        other.submit(shop.guard.recorder.record, "note").result()
    assert not list(shop.ledger.entries(kind="note"))


def test_tasks_on_an_event_loop(shop):
    @shop.guard.tool(name="pay", cost={"usd": "amount"})
    async def pay(amount):
        await asyncio.sleep(0)

    async def main():
        with shop.guard.acting(bot, grant(usd=30)):
            return await asyncio.gather(*[pay(1) for _ in range(40)], return_exceptions=True)

    assert asyncio.run(main()).count(None) == 30
    assert shop.ledger.verify().admitted == {"grant": 30}


def test_another_secret_cannot_write(shop, monkeypatch):
    shop.pay(1)
    monkeypatch.setenv("SAYSO_SECRET", "sayso-secret-1:" + "0" * 64)
    stranger = Shop()
    with pytest.raises(ConfigError, match="another home"):
        stranger.pay(1)
    assert not stranger.paid
