"""The guard, beside tenuo.

The work is a chain of three links, each with three constraints (a folder, a maximum, a list), and a budget
at the root. The tool does nothing and returns a number, and its arguments vary from call to call. Every
setting is the default: redaction on, the screen on, `cautious`, SQLite. Times are CPU time of the whole
process, and each round ends only when its entries are sealed and the write-ahead log is folded in; a figure
is the median of five rounds. A ratio is the range over three turns, in each of which both sides are timed.

The two do different work. sayso follows symlinks, charges a budget and commits two entries on each call, and
checks signatures once per chain. tenuo 0.3.3 signs and verifies on each call, and stores nothing. A first
sight is parsing and verifying a chain that is wholly new and deciding one call: tenuo also checks a proof of
possession there, and the second row adds what only sayso does, putting the links and the run on record.
Start-up is wall-clock time in a new process, from before the import to the end of the run, in a home that
exists. The first text that a tool returns also loads the screen. A first run loads wrapt for its patches, and
wrapt loads asyncio.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import (
    Row,
    beside_peer,
    cpu_time,
    duration,
    in_turns,
    peer_python,
    process_time,
    resident_bytes,
    run_peer,
)
from sayso import Call, Grant, Guard, Identity

COUNT = 10_000
HUMAN, ORCHESTRATOR, WORKER, LEAF = map(Identity.generate, ("human", "orchestrator", "worker", "leaf"))
FIRST_CALL = """
from sayso import Grant, Guard, Identity
human, agent = Identity.generate("human"), Identity.generate("agent")
guard = Guard({home!r}, roots=[human.public], instrument={instrument})
grant = Grant.issue(human, to=agent.public, ttl="1h", tools=["refund"])
with guard.acting(agent, grant, task="Refund order A-17"):
    guard.tool(lambda order, amount: {result!r}, name="refund")("A-17", 40)
"""
LIBRARIES = "import apsw, hashlib, inspect, json, msgspec, nacl.bindings, pathlib, re2, threading, wrapt"


class Scene:
    def __init__(self, base, **options):
        self.folder = Path(base, "data")
        self.folder.mkdir(exist_ok=True)
        for n in range(100):
            (self.folder / f"report-{n}.txt").touch()
        self.folder = str(self.folder)
        self.guard = Guard(Path(base, "home"), roots=[HUMAN.public], **options)
        self.read_file = self.guard.tool(self.plain, name="read_file", effect="read")
        self.middle, self.grant = self.three_links()

    @staticmethod
    def plain(path, max_bytes, encoding):
        return 1

    def limits(self, max_bytes):
        rules = {"path": {"under": self.folder}, "max_bytes": {"max": max_bytes}}
        return {"read_file": rules | {"encoding": {"one_of": ["utf-8", "ascii"]}}}

    def three_links(self):
        root = Grant.issue(
            HUMAN, to=ORCHESTRATOR.public, ttl="1h", tools=self.limits(65536), budget={"calls": 10**9}
        )
        middle = root.delegate(ORCHESTRATOR, to=WORKER.public, ttl="30m", tools=self.limits(16384))
        return middle, self.delegate(middle)

    def delegate(self, parent):
        return parent.delegate(WORKER, to=LEAF.public, ttl="10m", tools=self.limits(4096))

    def arguments(self, i):
        return {"path": f"{self.folder}/report-{i % 100}.txt", "max_bytes": i % 4096, "encoding": "utf-8"}

    def call(self, i):
        return self.read_file(**self.arguments(i))

    def seal(self):
        self.guard.ledger._sealer.finish()

    def calls(self, count=COUNT):
        with self.guard.acting(LEAF, self.grant, task="Read the reports"):
            return cpu_time(self.call, count, finish=self.seal)

    def async_calls(self, count=COUNT):
        async def later(path, max_bytes, encoding):
            return 1

        async def rounds():
            means = []
            for _ in range(5):
                start = time.process_time()
                for i in range(count):
                    await tool(**self.arguments(i))
                self.seal()
                means.append((time.process_time() - start) / count)
            return sorted(means)[2]

        tool = self.guard.tool(later, name="read_file", effect="read")
        with self.guard.acting(LEAF, self.grant, task="Read the reports"):
            return asyncio.run(rounds())

    def delegations(self):
        return cpu_time(lambda i: str(self.delegate(self.middle)), 500)

    def first_sights(self, on_record):
        def decide(i):
            rules = self.guard.state.compile(Grant.parse(fresh[i])).rules
            assert not rules.decide(Call("read_file", self.arguments(i)), time.time())

        def act(i):
            with self.guard.acting(LEAF, fresh[i]):
                self.call(i)

        fresh = [str(self.three_links()[1]) for _ in range(500)]
        return cpu_time(act if on_record else decide, 100, finish=self.seal)

    def with_result(self, size, count, trace_id=None):
        words = Path(json.__file__).read_text() + Path(asyncio.tasks.__file__).read_text()
        text = words * (size // len(words) + 2)
        tool = self.guard.tool(
            lambda **given: text[given["max_bytes"] :][:size], name="read_file", effect="read"
        )
        with self.guard.acting(LEAF, self.grant, task="Read the reports", trace_id=trace_id):
            return cpu_time(lambda i: tool(**self.arguments(i * 37)), count, 3)


def start_up(python, code):
    timed = f"import time\nstart = time.perf_counter()\n{code}\nprint(time.perf_counter() - start)"
    return statistics.median(float(subprocess.check_output([python, "-c", timed])) for _ in range(9))


def long_run(scene):
    with scene.guard.acting(LEAF, scene.grant, task="Read the reports"):
        early = cpu_time(scene.call, COUNT, finish=scene.seal)
        before = resident_bytes()
        cpu_time(scene.call, 10_000)
        late = cpu_time(scene.call, COUNT, finish=scene.seal)
    growth = (
        f"the first calls: {late / early:.2f}x; memory grew by {(resident_bytes() - before) / 1e6:.0f} MB"
    )
    return Row("calls past the 100,000th of a run", duration(late), growth, "no slower", late <= 1.1 * early)


def beside_tenuo(scene, python):
    rows = [  # each with tenuo's figure, our measure and the target
        ("a guarded call", "call", scene.calls, 0.4),
        ("a guarded call, async", "call", scene.async_calls, 0.4),
        ("delegating and encoding", "delegate", scene.delegations, 0.75),
        ("a first sight of a chain", "first_sight", partial(scene.first_sights, False), 1),
        (
            "... with its links, a run and a call on record",
            "first_sight",
            partial(scene.first_sights, True),
            None,
        ),
    ]
    peer = partial(run_peer, python, "tenuo_peer", scene.folder, COUNT)
    tenuo, *ours = in_turns(peer, *(measure for _, _, measure, _ in rows))
    for (what, figure, _, target), times in zip(rows, ours, strict=True):
        yield beside_peer(what, times, "tenuo", [turn[figure] for turn in tenuo], target)


def text_results(scene):
    for what, trace_id in (
        ("a call that returns a sentence", None),
        ("... in a named conversation", "chat-1"),
    ):
        yield Row(what, duration(scene.with_result(100, 2000, trace_id)))
    small = scene.with_result(4096, 200)
    yield Row("a call with a 4 KB untrusted result", duration(small), "", "1 ms", small <= 1e-3)
    large = scene.with_result(10_000_000, 1)
    per_byte = large / 10_000_000 / (small / 4096)
    yield Row(
        "... a 10 MB result", duration(large), f"{per_byte:.2f}x the time a byte", "linear", per_byte < 1.25
    )


def start_ups(home, python):
    def first_call(result, instrument=True):
        return FIRST_CALL.format(home=home, result=result, instrument=instrument)

    rows = [
        ("importing, then a first call", first_call(40), 0.5),
        ("... that returns text", first_call("Done!"), 0.8),
        ("... the same with `instrument=False`", first_call("Done!", instrument=False), None),
        ("... floor: importing only its libraries", LIBRARIES, None),
    ]
    measures = (partial(start_up, sys.executable, code) for _, code, _ in rows)
    tenuo, *ours = in_turns(partial(start_up, python, "import tenuo"), *measures)
    for (what, _, target), times in zip(rows, ours, strict=True):
        yield beside_peer(what, times, "tenuo", tenuo, target)


def run():
    python = peer_python("tenuo", "tenuo==0.3.3")
    with tempfile.TemporaryDirectory() as base:
        scene = Scene(base)
        yield from beside_tenuo(scene, python)
        yield long_run(scene)
        yield from text_results(scene)
        scene.guard.close()
        yield from start_ups(f"{base}/home", python)
    whole = process_time(Path(sys.executable).with_name("sayso"), "--help")
    yield Row("`sayso --help`, a whole process", duration(whole), "", "150 ms", whole <= 0.15)
