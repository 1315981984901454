"""The ledger.

The large ledger is made by real guarded calls, under a three-link grant with a budget, in runs of 25 calls.
Verification runs in a new process and is timed by the clock, with the file in the system's cache; memory is
that process's peak. Look-ups and receipts are for entries picked at random, without a command's start-up.
Calls on the large and on a new ledger take turns, and their CPU time includes sealing. Throughput is by
the clock, so it needs a quiet machine. PostgreSQL runs on the same machine, over loopback, and flushes every
commit; its floor is a prepared one-row insert of the same size through the same driver.
The time of a write is by the clock, beside a bare append and flush of 4 kB in the same folder.
"""

import asyncio
import multiprocessing
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg

from benchmarks.harness import Row, cpu_time, duration
from sayso import Grant, Guard, Identity
from sayso.ledger import disk, tree
from tests.postgres import serving

MILLION = 1_000_000
human, agent = Identity.generate("human"), Identity.generate("agent")
root = Grant.issue(human, to=agent.public, ttl="1h", tools=["refund"], budget={"usd": 10**12})
grant = root.delegate(agent, to=agent.public).delegate(agent, to=agent.public)
VERIFY = """
import resource, sys, time
from sayso import Guard
start = time.perf_counter()
entries = Guard(sys.argv[1], ledger="").ledger.verify().entries
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(entries / (time.perf_counter() - start), peak / 1e6)
"""


def caller(home, ledger="", **settings):
    guard = Guard(home, roots=[human.public], ledger=ledger, **settings)

    @guard.tool(cost={"usd": "amount"})
    def refund(order, amount):
        return None

    def call(count):
        for _ in range(count // 25):
            with guard.acting(agent, grant):
                for i in range(25):
                    refund(f"A-{i}", i)
        guard.ledger.checkpoint()

    return guard, call


def per_second(work, count, processes=1):
    workers = [
        multiprocessing.get_context("fork").Process(target=work, args=[count]) for _ in range(processes)
    ]
    start = time.perf_counter()
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0
    return count * processes / (time.perf_counter() - start)


def large(folder):
    guard, call = caller(folder / "large", durability="process")
    ledger = guard.ledger
    while len(ledger) < MILLION:
        call(10_000)
    guard.close()
    size = len(ledger)
    output = subprocess.check_output([sys.executable, "-c", VERIFY, guard.home.path])
    rate, peak = map(float, output.split())
    yield Row("verifying a million entries", f"{rate:,.0f} a second", "", "100,000", rate >= 100_000)
    yield Row("memory for that", f"{peak:.0f} MB", "", "100 MB", peak < 100)
    yield Row("disk for an entry", f"{(guard.home.path / 'ledger.db').stat().st_size / size:.0f} bytes")

    picked = [ledger[random.randrange(size)] for _ in range(500)]
    for what, most, work in (
        ("a receipt's proof", 1e-3, lambda e: tree.inclusion_proof(ledger.store.tile, e.index, size)),
        ("an entry with its outcome and chain", 0.02, lambda e: explain(ledger, e.index)),
        ("the entries of a run", 0.02, lambda e: list(ledger.entries(run=e.leaf.run))),
    ):
        taken = cpu_time(lambda i, work=work: work(picked[i]), 100)
        yield Row(f"{what}, among a million", duration(taken), "", duration(most), taken <= most)

    def one_call(call):
        call(4000)  # or the new ledger alone would pay for growing its write-ahead log
        return cpu_time(lambda _: call(4000), 1, rounds=1) / 4000

    turns = []
    for turn in range(7):
        fresh, fresh_call = caller(folder / f"empty{turn}", durability="process")
        with fresh, guard:
            turns.append((one_call(call), one_call(fresh_call)))
    full, empty = map(statistics.median, zip(*turns, strict=True))
    beside = f"on a new ledger: {duration(empty)} ({full / empty:.2f}x)"
    yield Row("a call, after a million entries", duration(full), beside, "1.10x", full <= 1.1 * empty)


def explain(ledger, index):
    return list(ledger.entries(of=index)), ledger.chain(ledger[index].leaf.link)


def median_wait(work, count=1000):
    waits = []
    for _ in range(count):
        start = time.perf_counter()
        work()
        waits.append(time.perf_counter() - start)
    return statistics.median(waits)


def writes(folder):
    """What the default durability costs a write, alone and among others."""
    with open(folder / "bare", "ab", buffering=0) as file:
        bare = median_wait(lambda: (file.write(bytes(4096)), disk.flush(file.fileno())))
    for durability in ("writes", "process"):
        with caller(folder / f"one-{durability}", durability=durability)[0] as guard:
            send = guard.tool(lambda: None, name="refund", cost={"usd": 1})
            with guard.acting(agent, grant):
                wait = median_wait(send)
                cpu = cpu_time(lambda _, send=send: send(), 300)
        beside = f"a bare flush: {duration(bare)}" if durability == "writes" else ""
        yield Row(f"a write, `{durability}` durability", f"{duration(wait)} ({duration(cpu)} of CPU)", beside)

    guard = Guard(folder / "many", roots=[human.public], ledger="")
    send = guard.tool(lambda: None, name="refund", cost={"usd": 1})

    @guard.tool(name="refund", cost={"usd": 1})
    async def send_async():
        return None

    def in_thread(count):
        with guard.acting(agent, grant):
            for _ in range(count):
                send()

    async def in_task(count):
        async with guard.acting(agent, grant):
            for _ in range(count):
                await send_async()

    def threads(count):
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(in_thread, [count // 16] * 16))

    async def tasks(count):
        await asyncio.gather(*(in_task(count // 16) for _ in range(16)))

    for who, work in (("threads", threads), ("tasks", lambda count: asyncio.run(tasks(count)))):
        yield Row(f"writes from 16 {who}, sharing flushes", f"{per_second(work, 3200):,.0f} a second")


def fleet(folder, url):
    def insert(count):
        with psycopg.connect(url, autocommit=True) as connection:
            for _ in range(count):
                connection.execute("INSERT INTO bare (data) VALUES (%b)", [bytes(400)], prepare=True)

    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE bare (id bigserial PRIMARY KEY, data bytea)")
    guard, call = caller(folder / "fleet", url)
    for processes, who in ((1, "one process"), (4, "four processes")):
        before = len(guard.ledger)
        calls = per_second(call, 2000 // processes, processes)
        ours, bare = (
            calls * (len(guard.ledger) - before) / 2000,
            per_second(insert, 4000 // processes, processes),
        )
        beside = f"a bare insert: {bare:,.0f} ({ours / bare:.2f}x)"
        yield Row(f"PostgreSQL, {who}", f"{ours:,.0f} entries a second", beside)
    guard.ledger.verify()
    guard.close()


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from large(folder)
        rate = per_second(caller(folder / "four", durability="process")[1], 20_000, 4)
        what = "SQLite, four processes, `process` durability"
        yield Row(what, f"{rate:,.0f} calls a second", "", "10,000", rate >= 10_000)
        rate = per_second(caller(folder / "four-writes")[1], 2000, 4)
        yield Row("SQLite, four processes, `writes` durability", f"{rate:,.0f} calls a second")
        yield from writes(folder)
        for durability, count in (("process", 20_000), ("writes", 2000), ("power", 2000)):
            rate = per_second(caller(folder / durability, durability=durability)[1], count)
            yield Row(f"SQLite, one process, `{durability}` durability", f"{rate:,.0f} calls a second")
        with serving(fsync=True) as server:
            yield from fleet(folder, server.url())
