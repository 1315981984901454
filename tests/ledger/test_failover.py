"""With a synchronous standby, nothing is acknowledged, seen or sealed that a failover could lose."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.fleet import survive_failovers
from sayso import Denied
from sayso.ledger.postgres import PostgresStore
from tests.postgres import programs
from tests.standby import replicated
from tests.support import require


@pytest.fixture
def pair():
    require(programs(), "PostgreSQL")
    with replicated() as made:
        yield made


def test_every_call_that_ran_is_on_record_after_a_failover():
    require(programs(), "PostgreSQL")
    assert survive_failovers(1, processes=2, agents=4, seconds=0.5) > 0


def test_while_the_standby_is_away_no_tool_runs_and_nothing_is_sealed_or_seen_as_revoked(pair, world):
    guard = world.new_guard(ledger=pair.url)
    pay, grant, reader = world.tool("pay"), world.grant(), PostgresStore(pair.url)
    with world.acting(grant) as run, ThreadPoolExecutor() as pool:
        size = guard.ledger.checkpoint().size
        pair.standby.stop("fast")

        def pay_in_run():
            with run.resumed():
                pay()

        paying = pool.submit(pay_in_run)
        while reader.size() == size:
            time.sleep(0.01)
        waiting = [
            paying,
            pool.submit(guard.ledger.checkpoint),
            pool.submit(guard.revoke, grant, by=world.alice),
        ]
        time.sleep(0.5)
        assert (world.ran, reader.facts("stop:")) == ([], [])
        assert guard.ledger.key.checkpoint(reader.checkpoint()).size == size
        assert not any(each.done() for each in waiting)
        pair.standby.start()
        for each in waiting:
            each.result()
    assert world.ran == [("pay", {})]
    reader.close()
    guard.close()


def test_entries_that_are_sent_together_keep_their_own_answers(postgres_url, world):
    world.new_guard(ledger=postgres_url)
    pay, grant, start = (
        world.tool("pay", cost={"usd": 1}),
        world.grant(budget={"usd": 25}),
        threading.Barrier(40),
    )

    def try_to_pay(number):
        with world.acting(grant):
            start.wait()
            try:
                return pay(number=number)
            except Denied as refusal:
                assert world.guard.ledger[refusal.entry].get("arguments") == {"number": number}  # noqa: PT017
                return refusal.code

    with ThreadPoolExecutor(40) as pool:
        answers = list(pool.map(try_to_pay, range(40)))
    assert (answers.count(None), answers.count("budget"), len(world.ran)) == (25, 15, 25)
    assert world.guard.ledger.verify().without_outcome == 0
    world.guard.close()
