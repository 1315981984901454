"""Auditing.

The ledgers hold real guarded calls under a three-link grant. Each figure is for 100,000 entries and then for
a million on SQLite, and beside it for 100,000 on a local PostgreSQL server. Commands are whole processes,
timed by the wall clock with the files in the system's cache; memory is the command's peak on the larger
ledger. Receipts are for entries picked at random, in one process. Each tracing figure is CPU time from a
process of its own. With a provider, spans are recorded and dropped, so no exporter's cost is included.
"""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.bench_ledger import caller, human
from benchmarks.harness import Row, duration, on_postgres, process_time, wall_time
from benchmarks.usage import measure
from sayso import Guard
from sayso.ledger.receipts import prove, verify_receipt

TRACING = """
import tempfile
from benchmarks.bench_ledger import agent, caller, grant
from benchmarks.harness import cpu_time
from sayso.pipeline.telemetry import CallSpan, is_tracing
{setup}
with tempfile.TemporaryDirectory() as home, caller(home)[0] as guard, guard.acting(agent, grant) as run:
    redaction, tool = guard.recorder.redaction, guard.state.tools["refund"]
    def traced(_):
        if is_tracing():
            span = CallSpan(redaction, run.state, tool, dict(), dict())
            with span.inside():
                pass
            span.end("allowed", "ok", 1)
    print(cpu_time(traced, 5000))
"""
PROVIDER = "from opentelemetry import trace, sdk; import opentelemetry.sdk.trace\n"
SETUPS = {
    "OpenTelemetry not imported": "",
    "its API imported, and no provider": "import opentelemetry.trace",
    "recorded by the SDK": PROVIDER + "trace.set_tracer_provider(sdk.trace.TracerProvider())",
}


def filled(home, entries):
    guard, call = caller(home)
    with guard:
        guard.home.add_key(human)
        guard.home.trust(human.public)
        call(entries // 2)
    return home


def audited(home, out):
    """The usage of each command, and the seconds that it takes to write and to verify a receipt."""
    with Guard(home) as guard:
        ledger, size = guard.ledger, len(guard.ledger)
        picks, receipts = random.Random(1).sample(range(size), 1000), []
        writing = wall_time(lambda i: receipts.append(prove(ledger, picks[i])), 200)
        verifying = wall_time(lambda i: verify_receipt(receipts[i], ledger.key), 200)
        out.with_suffix(".receipt").write_text(receipts[0], encoding="utf-8")
        out.with_suffix(".key").write_text(str(ledger.key))
        commands = {
            "export": ["export", out],
            "verify the live ledger": ["verify"],
            "verify an export": ["verify", out, "--key", ledger.key, "--root", human.public],
            "erase by run": ["erase", "--reason", "asked", "--run", ledger[size // 2].leaf.run],
            "erase by subject": ["erase", "--reason", "asked", "--subject", "jo@example.com"],
        }
    used = {what: measure("ledger", *arguments, home=home) for what, arguments in commands.items()}
    return used, {"write a receipt": writing, "verify a receipt, with its chain": verifying}


def logged(home):
    return ", ".join(duration(measure("log", form, home=home).wall) for form in ("--json", "--csv"))


def ledgers(folder, entries):
    small, large = filled(folder / "small", entries // 10), filled(folder / "large", entries)
    log, usual, most = logged(small), audited(small, folder / "a"), audited(large, folder / "b")
    with on_postgres():
        copy = measure("ledger", "copy", os.environ["SAYSO_LEDGER"], home=small)
        for left_behind in small.glob("ledger.db*"):  # erasure fails while the old copy is there
            left_behind.unlink()
        remote_log, remote = logged(small), audited(small, folder / "c")
    for what, used in most[0].items():
        figures = f"{duration(usual[0][what].wall)} and {duration(used.wall)}, in {used.megabytes:.0f} MB"
        met = entries / used.wall >= 100_000 and used.megabytes < 100
        target = ("100,000/s in 100 MB", met) if what.startswith("verify") else ()
        yield Row(what, figures, f"PostgreSQL: {duration(remote[0][what].wall)}", *target)
    for what, seconds in most[1].items():
        figures = f"{duration(usual[1][what])} and {duration(seconds)}"
        yield Row(what, figures, f"PostgreSQL: {duration(remote[1][what])}", "1 ms", seconds <= 1e-3)
    command = sys.executable, "-m", "sayso", "ledger", "verify"
    seconds = process_time(*command, folder / "b.receipt", "--key", folder / "b.key", check=True)
    yield Row("the same, as a whole command", duration(seconds), "", "150 ms", seconds <= 0.15)
    yield Row("`sayso log` of 100,000 entries as JSON, as CSV", log, f"PostgreSQL: {remote_log}")
    yield Row("copy 100,000 entries to PostgreSQL, verifying both", duration(copy.wall))


def run(entries=1_000_000):
    with tempfile.TemporaryDirectory() as folder:
        yield from ledgers(Path(folder), entries)
    for name, setup in SETUPS.items():
        seconds = float(subprocess.check_output([sys.executable, "-c", TRACING.format(setup=setup)]))
        yield Row(f"a call's span: {name}", duration(seconds))
