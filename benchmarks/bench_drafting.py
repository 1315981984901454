"""Drafting policies.

The 50 airline tasks of tau-bench are split in half at random, 50 times, with all four trials of a task on one
side. A policy is drafted from one half, left unedited, and the other half is replayed under it. Shares are of
that half's calls: the mean, and the worst split. A tool that the first half never called must be denied, so
the share is also given without those. This is one agent in one domain, and the rules were worked out on
other splits of the same tasks.

Times are of whole processes, by the wall clock, and memory is the peak resident size. The large file repeats
the airline runs until it holds 100,000 calls. The ledgers hold made-up refunds.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import PROJECT, SHARED, Row, duration, on_postgres, process_time
from sayso import Grant, Guard, Identity
from tests.drafting.parts import drafted, halves, played

LOG = SHARED / "transcripts" / "airline.jsonl"
POLICY = [sys.executable, "-m", "sayso", "policy"]
DRAFT = [*POLICY, "draft"]


def measure(path):
    start = time.perf_counter()
    with subprocess.Popen([*DRAFT, path], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def shares(values):
    return f"{statistics.mean(values):.1%}, at worst {max(values):.1%}"


def from_ledger(store):
    human, agent, times = Identity.generate("alice"), Identity.generate("bot"), []
    with tempfile.TemporaryDirectory() as home, Guard(home, roots=[human.public]) as guard:
        refund = guard.tool(lambda order, amount: None, name="refund")
        grant = Grant.issue(human, to=agent.public, ttl="1h", tools=["refund"])
        for runs in (50, 450):
            for number in range(runs):
                with guard.acting(agent, grant):
                    for amount in range(20):
                        refund(f"A-{number}", amount)
            times.append(process_time(*DRAFT, rounds=3, env={**os.environ, "SAYSO_HOME": home}))
    return Row(f"draft from a ledger on {store}: 1,000 calls; 10,000", "; ".join(map(duration, times)))


def lint_and_diff(folder):
    old, new, tenfold = (Path(folder, name) for name in ("old.toml", "new.toml", "tenfold.jsonl"))
    old.write_text(text := drafted(*halves(LOG, 0)[0]))
    new.write_text(text.replace("trusted =", "# trusted ="))
    tenfold.write_bytes(LOG.read_bytes() * 10)
    for command in (["lint", old], ["diff", old, new]):
        times = (process_time(*POLICY, *command, log, rounds=1) for log in (LOG, tenfold))
        yield Row(f"{command[0]} with 1,164 calls; 11,640", "; ".join(map(duration, times)))


def airline():
    if not LOG.exists():
        yield Row("airline", "not run: the transcripts are not beside this checkout")
        return
    seconds, small = measure(LOG)
    yield Row("draft from 1,164 calls", f"{duration(seconds)}, {small:.0f} MB")
    with tempfile.TemporaryDirectory() as folder:
        with open(path := Path(folder, "many.jsonl"), "wb") as file:
            file.writelines([LOG.read_bytes()] * 86)
        seconds, large = measure(path)
        checks = list(lint_and_diff(folder))
    figures = f"{duration(seconds)}, {large:.0f} MB"
    yield Row("draft from 100,104 calls", figures, "", "flat memory", large < small + 25)
    yield from checks
    denied, by_limits, held = [], [], []
    for seed in range(3000, 3050):
        seen, unseen = halves(LOG, seed)
        text = drafted(*seen)
        report = played(text, *unseen)
        denied.append(report.denied / report.calls)
        by_limits.append((report.denied - report.by_code.get("tool", 0)) / report.calls)
        held.append(report.held / report.calls)
    within = sum(share <= 0.02 for share in denied)
    figures = f"{shares(denied)}; {within} of {len(denied)} within 2%"
    yield Row("unseen tasks' calls denied", figures, "", "2%", within == len(denied))
    yield Row("denied, other than for an unseen tool", shares(by_limits))
    yield Row("held", shares(held))


def run():
    seconds = process_time(*DRAFT, PROJECT / "examples" / "support.jsonl")
    yield Row("draft from 8 calls", duration(seconds), "", "150 ms", seconds <= 0.15)
    yield from airline()  # first, since a child's peak memory is never below its parent's
    yield from_ledger("SQLite")
    with on_postgres():
        yield from_ledger("PostgreSQL")
