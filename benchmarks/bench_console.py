"""The console and the report, at a million entries.

Two processes make the ledger by real guarded calls: runs of 25 calls under 2,000 delegated grants, a refusal
and a pseudonym in each, and a run each that lasts throughout. It is then copied to a local PostgreSQL server.
A page's figure is the median wall-clock time of seven requests to the real command over loopback, with
nothing else running.

A page reads for a bounded time and says how far it got. So a search may be complete only after several
answers, which the browser asks for by itself; that total is the median of three. Pages are timed once the
console has summarised the ledger, which has its own rows. The report is timed once, beside another long job,
so it is somewhat quicker alone.

The held calls are in a ledger of their own, and are listed in process. A guard's first page is the median
over five new guards.
"""

import html
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from urllib.request import ProxyHandler, build_opener

from benchmarks.harness import Row, duration, on_postgres
from sayso import Denied, Grant, Guard, Held, Identity
from sayso.console.trends import sums_of
from sayso.console.word_index import index_of
from tests.console.conftest import launched
from tests.postgres import serving

MILLION = 1_000_000
HELD_CALLS = 10_000
opener = build_opener(ProxyHandler({}))


def fill(home):
    human, agent = Identity.generate("alice"), Identity.generate("bot")
    guard = Guard(home, roots=[human.public], ledger="")
    refund = guard.tool(lambda order, amount: None, name="refund", cost={"usd": "amount"})
    limits = {"refund": {"amount": {"max": 23}}}
    root = Grant.issue(human, to=agent.public, ttl="1d", tools=limits, budget={"usd": 10**9})
    lasting, number = guard.start(agent, root, task="Keep watch"), 0
    while len(guard.ledger) < MILLION:
        grant = root.delegate(agent, to=agent.public, budget={"usd": 10_000})
        for _ in range(10):
            number += 1
            with guard.acting(agent, grant, task=f"Refund customer{number}@example.com"), suppress(Denied):
                for amount in range(25):
                    refund(f"A-{number}-{amount}", amount)
        with lasting.resumed():
            refund("B-1", 1)
            refund("B-2", 2)
    guard.close()


def get(url):
    with opener.open(url) as answer:
        return answer.read().decode()


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def sayso(environment, *arguments):
    command = [sys.executable, "-m", "sayso", *arguments]
    return timed(lambda: subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True))


def search_everywhere(url, address):
    while address:
        address = html.unescape("".join(re.findall(r'href="([^"]*)" data-auto', get(url + address))))


def wait_until_verified(url):
    while "The first verification has not" in (page := get(f"{url}ledger")):
        time.sleep(0.2)
    assert "badge good" in page, "the ledger did not verify"


def whole_searches(store, url):
    for what, words in {
        "a rare word": "A-1-1",
        "a common and a rare word": "refund+zebra",
        "an address that was redacted": "customer1@example.com",
    }.items():
        took = statistics.median(
            timed(partial(search_everywhere, url, f"search?q={words}")) for _ in range(3)
        )
        yield Row(f"{store}: all steps of a search for {what}", duration(took), "", "200 ms", took <= 0.2)


def pages(store, url, lasting, middle):
    for what, addresses in {
        "the newest page, and one from the middle": ["search", f"search?at={MILLION // 2}"],
        "a page of one decision or kind": ["search?decision=denied", "search?kind=root"],
        "a search for a common word": ["search?q=refund", "search?q=bot+refund&decision=denied"],
        "one step of a search for a rare word": ["search?q=A-1-1", "search?decision=ok&kind=run"],
        "the list of runs": ["runs", "runs?at=900"],
        "a run's timeline": [f"run?run={middle}", f"run?run={lasting}"],
        "trends, with every entry counted": ["trends?whole=1"],
        "the other pages": ["approvals", "grants", "ledger", f"entry?at={MILLION // 2}"],
    }.items():
        slowest = max(
            statistics.median(timed(lambda a=address: get(url + a)) for _ in range(7))
            for address in addresses
        )
        yield Row(f"{store}: {what} (the slowest)", duration(slowest), "", "200 ms", slowest <= 0.2)


def summarising(store, home, location):
    with Guard(home, ledger=location) as guard:
        for what, summaries in {
            "indexing words": index_of(guard),
            "adding up trends": sums_of(guard),
        }.items():
            start = time.perf_counter()
            while summaries.update(guard):
                pass
            took = f"{duration(time.perf_counter() - start)}, {summaries.size / 1e6:.0f} MB"
            yield Row(f"{store}: {what}, in the background at launch", took)


def held_calls(store):
    human, agent = Identity.generate("alice"), Identity.generate("bot")
    grant = Grant.issue(human, to=agent.public, ttl="30d", tools=["refund"], posture="restricted")
    with tempfile.TemporaryDirectory() as home:

        def hold(guard, orders):
            refund = guard.tool(lambda order: None, name="refund")
            with guard.acting(agent, grant):
                for order in orders:
                    with suppress(Held):
                        refund(order)

        def first_and_later_page():
            with Guard(home, roots=[human.public]) as guard:
                assert len(guard.ledger) > HELD_CALLS
                return [timed(partial(guard.pending, limit=50)) for _ in range(2)]

        with Guard(home, roots=[human.public]) as guard:
            hold(guard, range(HELD_CALLS))
            assert len(guard.pending()) == HELD_CALLS
        first, later = map(statistics.median, zip(*(first_and_later_page() for _ in range(5)), strict=True))
        what = f"{store}: a guard's first page of {HELD_CALLS:,} held calls"
        yield Row(what, duration(first), f"a later page: {duration(later)}", "50 ms", first <= 0.05)

        with Guard(home, roots=[human.public], clock=lambda: time.time() + 20 * 86_400) as guard:
            took = statistics.median(timed(partial(hold, guard, [f"A-{number}"])) for number in range(5))
        yield Row(f"{store}: the next hold after they expire", duration(took), "", "10 ms", took <= 0.01)


def run():
    yield from held_calls("SQLite")
    with on_postgres():
        yield from held_calls("PostgreSQL")
    with tempfile.TemporaryDirectory() as home, serving() as server, ThreadPoolExecutor(2) as pool:
        with Guard(home, ledger="") as guard:
            guard.ledger.checkpoint()
        with ProcessPoolExecutor(2) as writers:
            list(writers.map(fill, [home, home]))
        with Guard(home, ledger="") as guard:
            lasting = next(guard.ledger.entries(kind="run")).leaf.run
            middle = next(guard.ledger.entries(MILLION // 2, kind="run")).leaf.run
        sqlite = {**os.environ, "SAYSO_HOME": home, "SAYSO_LEDGER": ""}
        postgres = {**sqlite, "SAYSO_LEDGER": server.url()}
        copy = pool.submit(sayso, sqlite, "ledger", "copy", server.url())

        def long_jobs(environment, url):
            report = ("report", "-", "--run", middle)
            return url, pool.submit(wait_until_verified, url), pool.submit(sayso, environment, *report)

        with launched("--read-only", env=sqlite) as first:
            stores = {"SQLite": long_jobs(sqlite, first)}
            copy.result()
            with launched("--read-only", env=postgres) as second:
                stores["PostgreSQL"] = long_jobs(postgres, second)
                pool.shutdown()
                locations = {"SQLite": "", "PostgreSQL": server.url()}
                for store, (url, verified, report) in stores.items():
                    verified.result()
                    yield from summarising(store, home, locations[store])
                    yield from pages(store, url, lasting, middle)
                    yield from whole_searches(store, url)
                    taken = duration(report.result())
                    yield Row(f"{store}: a run's report, with the whole ledger verified", taken)
