"""The ledger as a guest: threads that die, guards that are dropped, and finalizers that run at any moment."""

import gc
import os
import shutil
import threading
import weakref
from contextlib import contextmanager

import pytest

from sayso import Denied
from sayso.ledger import sqlite
from sayso.ledger.sealer import Sealer
from tests.ledger.shop import Shop, eventually, script

BREAK_THREADS = """
import logging, sys, threading
logging.basicConfig(stream=sys.stdout)
threading.excepthook = lambda _: None
threading.Thread.run = None
"""


def descriptors():
    return len(os.listdir("/dev/fd"))


def sealers():
    return [thread for thread in threading.enumerate() if thread.name == "sayso-sealer"]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_sealer_that_dies_is_restarted_and_reported(shop, monkeypatch, caplog):
    def run(thread):
        raise TypeError("another library's patch is broken")

    before = set(sealers())
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "run", run)
        shop.guard.recorder.record("note")
        eventually(lambda: set(sealers()) <= before)
    shop.pay(1, 1)
    eventually(lambda: shop.unsealed() == 0)
    assert caplog.text.count("seals the ledger died") == 1


def test_entries_are_sealed_at_exit_although_every_thread_dies():
    assert "seals the ledger died" in script(f"{BREAK_THREADS}\nshop.pay(*[1] * 50)")
    shop = Shop()
    assert len(shop.ledger) > 100
    assert shop.unsealed() == 0


def test_a_sealer_outlives_an_unexpected_error(shop, monkeypatch, caplog):
    extend = Sealer._extend
    errors = [MemoryError("no room")]

    def fail_once(sealer, *arguments):
        if errors and sealer.store is shop.ledger.store:
            raise errors.pop()
        extend(sealer, *arguments)

    monkeypatch.setattr(Sealer, "_extend", fail_once)
    shop.pay(1)
    eventually(lambda: shop.unsealed() == 0)
    assert "could not be sealed: no room" in caplog.text


def test_a_guard_for_each_request_holds_no_more_than_one_guard(store):
    first = Shop()
    first.pay(1)
    most = descriptors() + 10
    threads = threading.active_count()
    shops = [Shop() for _ in range(120)]
    for shop in shops:
        shop.pay(1)
    assert descriptors() <= most
    assert threading.active_count() <= threads + 1
    assert first.ledger.verify().admitted == {"grant": 121}
    first.guard.close()


def test_a_dropped_guard_is_sealed_and_released(store):
    gc.collect()
    before = descriptors()
    shop = Shop()
    shop.pay(1)
    held = weakref.ref(shop.guard.recorder.store)
    del shop
    eventually(lambda: gc.collect() >= 0 and held() is None)
    eventually(lambda: descriptors() <= before)  # the sealer's thread may still be running the finalizer
    with (reader := Shop()).guard:
        assert reader.unsealed() == 0


def test_closing_one_guard_leaves_the_others_working(shop):
    shop.pay(1)
    with (other := Shop()).guard:
        other.pay(1)
    shop.pay(1)
    assert shop.ledger.verify().admitted == {"grant": 3}


def test_a_home_that_was_made_anew_is_not_confused_with_the_old_one(home):
    old = Shop()
    old.pay(1, 1)
    shutil.rmtree(home)
    new = Shop()
    new.pay(1)
    assert new.ledger.verify().admitted == {"grant": 1}
    old.guard.close()


@contextmanager
def collecting_only_in_commits(monkeypatch):
    commit = sqlite._commit

    def collect_and_commit(*arguments):
        gc.collect()
        commit(*arguments)

    gc.disable()
    try:
        with monkeypatch.context() as patch:
            patch.setattr(sqlite, "_commit", collect_and_commit)
            yield
    finally:
        gc.enable()


@pytest.mark.parametrize("another_guard", [False, True])
def test_a_half_read_stream_collected_during_a_commit(world, monkeypatch, another_guard):
    @world.guard.tool(effect="read")
    def rows():
        yield from range(3)

    with collecting_only_in_commits(monkeypatch):
        with world.acting():
            cycle = [rows()]
            next(cycle[0])
            cycle.append(cycle)
        if another_guard:
            world.new_guard()
        with world.acting():
            del cycle
            world.tool("send")()
    world.guard.close()
    assert [each["outcome"] for each in world.log(kind="decision")] == ["unverified", "ok"]
    assert world.guard.ledger.verify().without_outcome == 0


def test_a_finalizer_that_calls_a_tool_during_a_commit_is_refused_at_once(world, monkeypatch):
    send = world.tool("send")
    refusals = []

    class Session:
        def __del__(self):
            try:
                send(by="finalizer")
            except Denied as refusal:
                refusals.append(str(refusal))

    with world.acting(), collecting_only_in_commits(monkeypatch):
        session = Session()
        session.cycle = session
        del session
        send(by="program")
    assert world.ran == [("send", {"by": "program"})]
    assert ["finalizer" in refusal for refusal in refusals] == [True]
    world.guard.ledger.verify()
