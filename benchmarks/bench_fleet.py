"""A fleet on replicated PostgreSQL.

32 agents in four processes make a write with a budget, again and again. The server flushes every commit, and
waits for a synchronous standby that applies it 2 ms late (`remote_apply`, `recovery_min_apply_delay`). Beside
that, 32 connections in four processes each insert rows of the same size, one for each commit. The clients
and both servers share one machine. Each figure is the range over three rounds of three seconds.
"""

import time

from benchmarks.fleet import at_work, insert_until_stopped, paying
from benchmarks.harness import Row
from tests.standby import replicated

SECONDS = 3


def rate(count):
    time.sleep(1)  # connections are opened first
    before, start = count(), time.perf_counter()
    time.sleep(SECONDS)
    return (count() - before) / (time.perf_counter() - start)


def run():
    ours, ratios = [], []
    with replicated(fsync=True) as pair:
        pair.primary.execute("CREATE TABLE bare (idx bigserial PRIMARY KEY, leaf bytea, body bytea)")
        with paying(pair.url) as (guard, _, _, start_fleet):
            query = guard.ledger.store.query
            for _ in range(3):
                with at_work(insert_until_stopped, pair.url, processes=4, agents=8):
                    bare = rate(lambda: query("SELECT max(idx) FROM public.bare")[0][0] or 0)
                with start_fleet():
                    ours.append(rate(lambda: len(guard.ledger)))
                ratios.append(ours[-1] / bare)
            guard.ledger.verify()
    yield Row(
        "entries a second, two for each call",
        f"{min(ours):,.0f} to {max(ours):,.0f}",
        f"{min(ratios):.2f} to {max(ratios):.2f} times bare inserts",
        "0.5 times",
        min(ratios) >= 0.5,
    )
