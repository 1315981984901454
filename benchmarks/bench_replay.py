"""Replay.

`sayso replay` runs as a whole process on the 200 airline transcripts of tau-bench, and on files that repeat
them. The first time is by the wall clock. Past a few MB the command shares the runs among processes, one for
each core and four at most, so that time depends on the cores; the CPU time is that of all of them, and memory
is the peak of the largest. `replay()` stays in its caller's process. The ledgers hold real guarded calls, in
runs of 25; the scratch ledger that a replay writes is always SQLite.
"""

import json
import tempfile
from contextlib import nullcontext
from pathlib import Path

from benchmarks.bench_ledger import caller
from benchmarks.harness import SHARED, Row, cpu_time, duration, on_postgres
from benchmarks.usage import measure
from sayso.replay import read_transcripts, replay

LOG = SHARED / "transcripts" / "airline.jsonl"
POLICY = LOG.with_suffix(".toml")


def repeated(folder, times):
    with open(path := folder / f"{times}.jsonl", "wb") as file:
        file.writelines([LOG.read_bytes()] * times)
    return path


def transcripts(folder):
    peaks = []
    for times in (1, 10, 86):
        used = measure("replay", repeated(folder, times), "--policy", POLICY, "--json", status=1)
        report = json.loads(used.output)
        assert (report["allowed"], report["denied"]) == (1119 * times, 45 * times)
        peaks.append(used.megabytes)
        figures = f"{duration(used.wall)} ({duration(used.cpu)} of CPU), {used.megabytes:.0f} MB a process"
        target = ("30 s, flat memory", used.wall <= 30 and max(peaks) < peaks[0] + 25) if times == 86 else ()
        yield Row(f"{report['calls']:,} calls", figures, "", *target)

    def in_process(times):
        with open(folder / f"{times}.jsonl", "rb") as file:
            return duration(cpu_time(lambda _: replay(read_transcripts(file, "log"), POLICY), 1, 1))

    yield Row("`replay()`, 1,164 and 11,640 calls", f"{in_process(1)} and {in_process(10)} of CPU")


def ledgers(folder):
    (policy := folder / "policy.toml").write_text("tools.refund.args.amount.max = 50")
    for name, store in (("SQLite", nullcontext), ("PostgreSQL", on_postgres)):
        with store():
            guard, call = caller(folder / name, ledger=None)
            times = []
            for more in (500, 4500):
                call(more)
                times.append(duration(measure("replay", "--policy", policy, home=folder / name).wall))
            guard.close()
        yield Row(f"a ledger on {name}, 500 and 5,000 calls", " and ".join(times))


def run():
    with tempfile.TemporaryDirectory() as folder:
        yield from transcripts(Path(folder))
        yield from ledgers(Path(folder))
