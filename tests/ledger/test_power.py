"""What survives a simulated power cut, and what the flushes cost other calls."""

import asyncio
import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from sayso import ConfigError, Denied, Guard, Held
from sayso.concurrency.blocking import WouldBlock, without_waiting
from sayso.ledger.sealer import Sealer
from tests.ledger.power import Disk
from tests.ledger.shop import eventually


@pytest.fixture
def sealing_disk(home, monkeypatch):
    return Disk(home, monkeypatch)


@pytest.fixture
def disk(sealing_disk, monkeypatch):
    """Without the sealer's thread, whose own flush could hide a missing one."""
    monkeypatch.setattr(Sealer, "_start", lambda self: None)
    return sealing_disk


def reboot(world, home):
    world.home = home
    world.new_guard().ledger.verify()


def kinds(guard):
    return [entry.leaf.kind for entry in guard.ledger]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "description",
    [{}, {"effect": "write"}, {"effect": "read", "cost": {"usd": 1}}, {"effect": "read", "once": True}],
    ids=["undescribed", "write", "read that spends", "once"],
)
def test_the_decision_is_on_disk_before_the_tool_runs(disk, world, description, is_async):
    def act():
        return str(disk.cut())

    async def act_async():
        return act()

    tool = world.guard.tool(act_async if is_async else act, **description)
    with world.acting():
        after = asyncio.run(tool()) if is_async else tool()
    reboot(world, after)
    assert world.guard.ledger.verify().admitted == {"grant": 1}


def test_once_and_budgets_remember_a_payment(disk, world):
    description = {"cost": {"usd": "amount"}, "once": ["order"]}
    grant = world.grant(budget={"usd": 100})
    with world.acting(grant):
        world.tool("pay", **description)(order="A-1", amount=60)
    reboot(world, disk.cut())
    pay = world.tool("pay", **description)
    with world.acting(grant):
        with pytest.raises(Denied):
            pay(order="A-1", amount=1)
        with world.refused("budget"):
            pay(order="A-2", amount=60)
    assert len(world.ran) == 1


def test_a_revocation_survives(disk, world):
    grant = world.grant()
    world.guard.revoke(grant, by=world.alice)
    reboot(world, disk.cut())
    with world.acting(grant), world.refused("revoked"):
        world.tool("send")()


def hold(world, grant):
    with world.acting(grant), pytest.raises(Held) as held:
        world.tool("look", effect="read")()
    return held.value.id


def test_a_rejection_survives(disk, world):
    grant = world.grant(approval=["look"])
    world.guard.reject(hold(world, grant), by=world.alice)
    reboot(world, disk.cut())
    with world.acting(grant), world.refused("rejected"):
        world.tool("look", effect="read")()


def test_an_approval_survives_and_so_does_its_use(disk, world):
    grant = world.grant(approval=["look"])
    world.guard.approve(hold(world, grant), by=world.alice)
    approved = disk.cut()
    with world.acting(grant):
        world.tool("look", effect="read")()
    reboot(world, disk.cut())
    hold(world, grant)
    reboot(world, approved)
    with world.acting(grant):
        world.tool("look", effect="read")()
    assert len(world.ran) == 2


@pytest.mark.parametrize(
    ("durability", "effect", "flushes", "kept"),
    [
        (None, "read", 0, []),
        (None, "write", 1, ["decision"]),
        ("process", "write", 0, []),
        ("power", "read", 2, ["decision", "outcome"]),
    ],
)
def test_each_setting_flushes_only_what_it_promises(disk, world, durability, effect, flushes, kept):
    guard = world.new_guard(durability=durability)
    with world.acting():
        start = guard.ledger.checkpoint().size
        before = disk.flushes
        world.tool("act", effect=effect)()
        assert disk.flushes - before == flushes
    reboot(world, disk.cut())
    assert kinds(world.guard)[start:] == kept


def test_an_unknown_setting_is_refused():
    with pytest.raises(ConfigError, match='"writes", "power" or "process"'):
        Guard(durability="disk")


def test_reads_and_outcomes_follow_even_during_a_verification(sealing_disk, world):
    def outcome_is_on_disk():
        with Guard(sealing_disk.cut()) as rebooted:
            return "outcome" in kinds(rebooted)

    with world.acting(), world.guard.ledger.store.snapshot():
        world.tool("look", effect="read")()
        eventually(outcome_is_on_disk)


def test_threads_share_a_flush(disk, world):
    send = world.tool("send")
    grant = world.grant()

    def call(_):
        with world.acting(grant):
            send()

    call(0)
    before = disk.flushes
    disk.during_flush = lambda: eventually(lambda: kinds(world.guard).count("decision") == 9)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(8)))
    assert len(world.ran) == 9
    assert disk.flushes - before <= 2


def test_tasks_share_a_flush_and_the_loop_runs_meanwhile(disk, world):
    finish_flush = threading.Event()

    @world.guard.tool
    async def send(number):
        world.ran.append(number)

    async def main():
        calls = asyncio.gather(*map(send, range(20)))
        await asyncio.sleep(0.05)
        assert not world.ran
        finish_flush.set()
        await calls

    disk.during_flush = lambda: finish_flush.wait(30)
    with world.acting():
        asyncio.run(main())
    assert world.ran == list(range(20))
    assert disk.flushes <= 2


@contextmanager
def store_in_use(store, seconds=10):
    """Another thread is in a transaction during this block, for `seconds` at most."""
    began, over = threading.Event(), threading.Event()

    def hold_store():
        with store.transaction():
            began.set()
            over.wait(seconds)

    with ThreadPoolExecutor(1) as pool:
        holder = pool.submit(hold_store)
        began.wait()
        try:
            yield holder
        finally:
            over.set()


def test_a_flush_does_not_wait_for_another_thread_s_transaction(disk, world):
    store = world.guard.ledger.store
    before = disk.flushes
    with store_in_use(store) as holder:
        store.sync()
        assert not holder.done()
    assert disk.flushes == before + 1


def test_a_flush_keeps_its_file_open_if_the_ledger_is_closed_meanwhile(disk, world, monkeypatch):
    store = world.guard.ledger.store
    flushed = []

    def close_meanwhile(descriptor):
        store.close()
        os.fstat(descriptor)
        flushed.append(descriptor)

    monkeypatch.setattr("sayso.ledger.disk.flush", close_meanwhile)
    store.sync()
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(flushed[0])


def test_an_event_loop_waits_a_moment_for_another_thread_s_commit(disk, world, monkeypatch):
    store = world.guard.ledger.store
    monkeypatch.setattr("sayso.ledger.sqlite._MOMENT", 30)
    with store_in_use(store, seconds=0.05):
        assert without_waiting(store.size) == 0


def test_an_event_loop_waits_only_once_for_a_slow_thread(disk, world, monkeypatch):
    store = world.guard.ledger.store
    with store_in_use(store):
        with pytest.raises(WouldBlock):
            without_waiting(store.size)
        monkeypatch.setattr("sayso.ledger.sqlite._MOMENT", 30)
        with pytest.raises(WouldBlock):
            without_waiting(store.size)
    assert without_waiting(store.size) == 0


def test_sqlite_itself_never_flushes_on_the_loop(disk, world):
    """It does so in the first commit after a checkpoint."""
    flushed = []

    @world.guard.tool(effect="read")
    async def look(): ...

    with world.acting():
        asyncio.run(look())
        world.guard.ledger.store.tidy()
        disk.on_keep = lambda: flushed.append(threading.current_thread())
        asyncio.run(look())
    assert not flushed


def test_a_call_cancelled_during_its_flush_is_given_back(disk, world):
    finish_flush = threading.Event()
    grant = world.grant(budget={"usd": 5})

    @world.guard.tool(cost={"usd": 5})
    async def pay():
        world.ran.append("pay")

    async def main():
        task = asyncio.create_task(pay())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        finish_flush.set()
        await asyncio.to_thread(eventually, lambda: "outcome" in kinds(world.guard))

    disk.during_flush = lambda: finish_flush.wait(30)
    with world.acting(grant):
        asyncio.run(main())
    assert not world.ran
    assert world.guard.ledger.spent(grant.links[0], "usd") == 0


@pytest.mark.parametrize("is_async", [False, True])
def test_a_flush_that_fails_refuses_the_call_and_the_next_one_is_safe(disk, world, is_async):
    def fail():
        raise OSError(errno.EIO, "Input/output error")

    def send():
        world.ran.append("send")

    async def send_async():
        send()

    tool = world.guard.tool(send_async if is_async else send)
    call = (lambda: asyncio.run(tool())) if is_async else tool
    with world.acting():
        disk.during_flush = fail
        with pytest.raises(Denied, match="Input/output error") as refusal:
            call()
        assert (refusal.value.code, world.ran) == ("ledger_unavailable", [])
        disk.during_flush = lambda: None
        call()
    reboot(world, disk.cut())
    assert kinds(world.guard).count("decision") == 2
