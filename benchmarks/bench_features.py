"""The guard's other features, and its commands.

Each row is one whole use of a feature, through `@guard.tool` or as a process, with the default settings. The
first figure is on SQLite at the usual size: three links, and an argument of ten short values. "Ten times" has
thirty links and a hundred values, and for commands a ledger of 10,000 calls instead of 1,000. Library figures
on SQLite are CPU time, sealing included. PostgreSQL runs on the same machine and flushes every commit; it and
the commands are timed by the wall clock. No peer does the same work, so the guarded call is the yardstick.
"""

import asyncio
import itertools
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from benchmarks.harness import Row, cpu_time, duration, on_postgres, process_time, wall_time
from sayso import Claim, Denied, Grant, Guard, Held, Identity

SAYSO = Path(sys.executable).with_name("sayso")
NUMBERS = itertools.count()


class Scene:
    def __init__(self, home, scale):
        self.guard = Guard(home, roots=[(human := Identity.generate("human")).public])
        self.checked = Guard(home, roots=[human.public], checks=[lambda call: True])
        self.human, self.agent, self.scale = human, Identity.generate("agent"), scale
        self.items = [f"item-{n}" for n in range(10 * scale)]
        self.grant = self.issue()

    def issue(self):
        limits = {"*": {"n": {"min": 0}}}
        grant = Grant.issue(self.human, to=self.agent.public, ttl="1h", tools=limits, approval=["held"])
        for _ in range(3 * self.scale - 1):
            grant = grant.delegate(self.agent, to=self.agent.public, tools=limits)
        return grant

    def acting(self, guard=None, grant=None):
        return (guard or self.guard).acting(self.agent, grant or self.grant, task=" ".join(self.items))

    def caller(self, name="work", guard=None, **description):
        tool = (guard or self.guard).tool(lambda n, items: None, name=name, **description)
        return lambda i: tool(next(NUMBERS), self.items)

    def features(self):
        """Each feature's name, and a function that uses it once in a run of its own."""
        guard, items, plain = self.guard, self.items, self.caller()
        tool = guard.tool(lambda n, items: None, name="held")

        async def later(n, items):
            return None

        def pieces(n, items):
            yield from items

        def refused(i):
            with suppress(Denied):
                tool(-1, items)

        def approved(i):
            try:
                tool(n := next(NUMBERS), items)
            except Held as held:
                guard.approve(held.id, by=self.human)
                tool(n, items)

        def narrowed(i):
            with run.narrow(budget={"calls": 1}):
                plain(i)

        def nested(i):
            with self.acting():
                plain(i)

        def revoked(i):
            guard.revoke(self.grant.delegate(self.agent, to=self.human.public), by=self.human)

        async_tool, stream = guard.tool(later), guard.tool(pieces, effect="read")
        proof = {"proof": lambda n: Claim("it is there", n, n, "eq_num"), "once": ["n"]}
        with self.acting() as run, asyncio.Runner() as loop:

            async def ten_calls():
                for _ in range(10):
                    await async_tool(next(NUMBERS), items)

            yield "a call", plain
            yield "ten async calls", lambda i: loop.run(ten_calls())
            yield "a refused call", refused
            yield "a call with `once` and a proof", self.caller("pay", **proof)
            yield "a call that is held, approved and run", approved
            yield "a run with one call", nested
            yield "a narrowed block with one call", narrowed
            yield "a generator that yields each value", lambda i: list(stream(i, items))
            yield "a write in a tainted run", self.caller("send", content=["n"])
            yield "a delegation, revoked", revoked
        with self.acting(self.checked):
            yield "a call with a check of your own", self.caller(guard=self.checked)

    def close(self):
        self.guard.close()
        self.checked.close()


def library(scale, timer):
    with tempfile.TemporaryDirectory() as home:
        scene = Scene(home, scale)
        figures = {name: timer(scene, work) for name, work in scene.features()}
        scene.close()
    return figures


def commands(scale):
    with tempfile.TemporaryDirectory() as home:
        environment = {**os.environ, "SAYSO_HOME": home}
        process_time(SAYSO, "init", "--name", "owner", rounds=1, env=environment, check=True)
        scene = Scene(home, scale)
        with scene.acting():
            cpu_time(scene.caller(), 1000 * scale, 1)
        scene.close()
        timed = {
            "grant issue": ["--to", "owner", "--ttl", "1h", "--tool", "work"],
            "grant show": [scene.grant],
            "approve": [],
            "log -n 20": [],
            "why": [500],
            "ledger verify": [],
        }
        return {
            f"`sayso {name}`": process_time(
                SAYSO, *name.split(), *more, rounds=5, env=environment, check=True
            )
            for name, more in timed.items()
        }


def run():
    def on_sqlite(scene, work):
        return cpu_time(work, 100, finish=scene.guard.ledger._sealer.finish)

    usual, large = (library(scale, on_sqlite) | commands(scale) for scale in (1, 10))
    with on_postgres():
        remote = library(1, lambda scene, work: wall_time(work, 30))
    with on_postgres():
        remote |= commands(1)
    for name, seconds in usual.items():
        yield Row(
            name,
            duration(seconds),
            f"ten times: {duration(large[name])}; PostgreSQL: {duration(remote[name])}",
        )
