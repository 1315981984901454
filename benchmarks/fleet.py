"""Agents in several processes on one replicated PostgreSQL ledger: their rate, and what survives a failover.

`make failovers` kills the primary under load and promotes the standby, 20 times.
"""

import multiprocessing
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from sayso import Denied, Grant, Guard, Identity, Unproven
from tests.standby import replicated

HUMAN, AGENT = Identity(b"h" * 32, "human"), Identity(b"a" * 32, "agent")
_spawn = multiprocessing.get_context("spawn")


def _in_threads(count, work, ready, stop):
    ready.wait()
    with ThreadPoolExecutor(count) as pool:
        for done in [pool.submit(work, stop) for _ in range(count)]:
            done.result()


def pay_until_stopped(url, folder, grant, agents, ready, stop):
    """Each payment leaves its id in a file, which stands for its effect on the world."""
    effects = os.open(Path(folder, "effects"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    with Guard(Path(folder, "home"), roots=[HUMAN.public], ledger=url, instrument=False) as guard:

        @guard.tool(cost={"usd": 1})
        def pay(payment):
            os.write(effects, f"{payment}\n".encode())

        def work(stop):
            with guard.acting(AGENT, grant):
                while not stop.value:
                    try:
                        pay("".join(random.choices("ghijklmnop", k=20)))
                    except (Denied, Unproven):  # the server is away
                        time.sleep(0.05)

        _in_threads(agents, work, ready, stop)


def insert_until_stopped(url, agents, ready, stop):
    import psycopg

    def work(stop):
        with psycopg.connect(url, autocommit=True) as connection:
            while not stop.value:
                connection.execute("INSERT INTO bare (leaf, body) VALUES (%s, %s)", (b"l" * 300, b"b" * 150))

    _in_threads(agents, work, ready, stop)


@contextmanager
def at_work(target, *arguments, processes, agents):
    """Run `target` in several processes, each with several threads, for a block."""
    ready, stop = _spawn.Barrier(processes + 1), _spawn.RawValue("b", 0)
    workers = [
        _spawn.Process(target=target, args=(*arguments, agents, ready, stop)) for _ in range(processes)
    ]
    for worker in workers:
        worker.start()
    try:
        ready.wait(100)
        yield
    finally:
        stop.value = 1
        for worker in workers:
            worker.join()


@contextmanager
def paying(url, *, processes=4, agents=8):
    """Yields a guard on the ledger, the grant, the file of payments that ran, and the fleet's starter."""
    grant = Grant.issue(HUMAN, to=AGENT.public, ttl="1d", tools=["pay"], budget={"usd": 10**9})
    with tempfile.TemporaryDirectory() as folder, Guard(Path(folder, "home"), ledger=url) as guard:
        len(guard.ledger)  # the home and the schema are made before the fleet starts
        start = partial(
            at_work, pay_until_stopped, url, folder, str(grant), processes=processes, agents=agents
        )
        yield guard, grant, Path(folder, "effects"), start


def survive_failovers(count, *, processes=4, agents=8, seconds=1.0):
    """Return how many payments ran. Fails unless each is on record and charged, and the ledger verifies."""
    with replicated() as pair, paying(pair.url, processes=processes, agents=agents) as scene:
        guard, grant, effects, start_fleet = scene
        with start_fleet():
            for _ in range(count):
                before = effects.stat().st_size
                time.sleep(seconds * random.uniform(0.5, 1.5))
                while effects.stat().st_size == before:
                    time.sleep(0.05)
                pair.fail_over()
                pair.follow("2ms")
        with suppress(Denied):  # its idle connection was to a server that is gone
            len(guard.ledger)
        guard.ledger.verify()
        ran = set(effects.read_text().split())
        decisions = guard.ledger.entries(kind="decision", decision="allowed")
        recorded = {entry.get("arguments")["payment"] for entry in decisions}
        assert ran <= recorded, f"{len(ran - recorded)} payments ran and are not on record"
        assert guard.ledger.spent(grant.links[0], "usd") == len(recorded)
        return len(ran)


if __name__ == "__main__":
    failovers = int(sys.argv[1]) if sys.argv[1:] else 20
    print(
        f"{survive_failovers(failovers):,} payments ran through {failovers} failovers, and all are on record"
    )
