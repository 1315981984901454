"""What every benchmark needs: timing, peers in environments of their own, and a table to fill."""

import json
import os
import resource
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

PROJECT = Path(__file__).parent.parent
SHARED = PROJECT.parent / "shared" / "data"


class Row(NamedTuple):
    what: str
    sayso: str
    beside: str = ""  # the peer or floor, with its figure and our ratio to it
    target: str = ""
    met: bool | None = None


def cpu_time(work, count, rounds=5, finish=lambda: None, clock=time.process_time):
    """Seconds of CPU, all threads included, for one `work(i)`: the median of `rounds` means of `count`."""
    means = []
    for turn in range(rounds):
        start = clock()
        for i in range(turn * count, (turn + 1) * count):
            work(i)
        finish()  # work that was put off belongs to this round
        means.append((clock() - start) / count)
    return sorted(means)[rounds // 2]


def wall_time(work, count, rounds=5):
    """As `cpu_time`, by the wall clock: for work that waits for another process."""
    return cpu_time(work, count, rounds, clock=time.perf_counter)


def process_time(*command, rounds=9, check=False, **options):
    """Wall-clock seconds for a whole process: the median of `rounds`."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        subprocess.run(list(map(str, command)), capture_output=True, check=check, **options)
        times.append(time.perf_counter() - start)
    return sorted(times)[rounds // 2]


def in_turns(*measures, runs=3):
    """Take each measure in turn, `runs` times over. Returns a list of figures for each measure.

    A machine's speed drifts, so only figures from the same turn are compared.
    """
    turns = [[measure() for measure in measures] for _ in range(runs)]
    return [list(figures) for figures in zip(*turns, strict=True)]


def beside_peer(what, ours, peer, theirs, target=None):
    """A row with the median of each list of times, and the range of their ratios, turn by turn.

    `target` is the highest ratio allowed. It is met only if every turn meets it.
    """
    ratios = [our / their for our, their in zip(ours, theirs, strict=True)]
    beside = f"{peer} {duration(median(theirs))}: {min(ratios):.2f} to {max(ratios):.2f}x"
    if target is None:
        return Row(what, duration(median(ours)), beside)
    return Row(what, duration(median(ours)), beside, f"{target}x", max(ratios) <= target)


def resident_bytes():
    """The most memory that this process has had so far."""
    most = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return most if sys.platform == "darwin" else most * 1024


def duration(seconds):
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


@contextmanager
def on_postgres():
    """Guards and commands that start in this block share a new ledger on a local PostgreSQL server.

    The server flushes every commit. Its work is in other processes, so time calls by the wall clock.
    """
    from tests.postgres import serving  # here, since the peers' environments import this module too

    with serving(fsync=True) as server:
        os.environ["SAYSO_LEDGER"] = server.url()
        try:
            yield
        finally:
            del os.environ["SAYSO_LEDGER"]


def peer_python(name, *requirements, base=sys.executable):
    """The interpreter of an environment that holds one peer, installed on first use."""
    folder = PROJECT / ".peers" / name
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        subprocess.run([base, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qq", *requirements], check=True)
        ready.touch()
    return python


def run_peer(python, module, *args):
    """Run `benchmarks.peers.<module>` under a peer's interpreter, and return the JSON that it prints."""
    command = [python, "-m", f"benchmarks.peers.{module}", *map(str, args)]
    return json.loads(subprocess.run(command, cwd=PROJECT, stdout=subprocess.PIPE, check=True).stdout)
