"""Fresh grants.

A service often signs a new grant for each request. Here each run has one: it is issued, turned into text,
read back, verified and put on record, and one call is made under it. The large policy is loaded once, and
gives each tool two constraints. Times are CPU time of the whole process. Memory is the process's peak, and
its growth is that over the second half of the runs, since the screen's cache of words takes 100,000 of them
to fill. In the long row, each run also has a key, a user, a conversation and a constraint of its own, and
its tool returns text.
"""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import Row, cpu_time, duration, resident_bytes
from sayso import Grant, Guard, Identity
from sayso.authority.policy import Policy

TOOLS = 1000
LARGE_GRANTS = 2000
RUNS = 200_000
FLAT = 10e6  # bytes of growth that the allocator's own drift can explain
HUMAN = Identity.generate("human")
AGENT = Identity.generate("agent")


def growth_row(what, work, count):
    for number in range(count // 2):
        work(number)
    before = resident_bytes()
    for number in range(count // 2, count):
        work(number)
    growth = resident_bytes() - before
    return Row(what, f"{growth / 1e6:.0f} MB more", f"from {before / 1e6:.0f} MB", "flat", growth < FLAT)


def large_policy(home):
    tools = {
        f"tool_{n}": {"effect": "read", "args": {"count": {"max": n + 1}, "kind": {"one_of": ["a", "b"]}}}
        for n in range(TOOLS)
    }
    tools["tool_0"]["cost"] = {"usd": 1}
    policy = Policy({"ttl": "1h", "budget": {"usd": 100}, "tools": tools})
    with Guard(home, roots=[HUMAN.public], policy=policy) as guard:
        guarded = [guard.tool(lambda count, kind: 1, name=name) for name in tools]

        def act(number):
            with guard.acting(AGENT, str(Grant.issue(HUMAN, to=AGENT.public, policy=policy))):
                guarded[number % TOOLS](1, "a")

        yield growth_row(f"memory over {LARGE_GRANTS:,} fresh grants of {TOOLS:,} tools", act, LARGE_GRANTS)
        seconds = cpu_time(act, 40)
    size = len(str(Grant.issue(HUMAN, to=AGENT.public, policy=policy)))
    what = f"a fresh grant under a policy of {TOOLS:,} tools"
    yield Row(what, duration(seconds), f"{size / 1000:.0f} kB on record", "5 ms", seconds <= 5e-3)


def look_up_once(guard, look_up, number):
    agent = Identity.generate("agent")
    order = f"A-{number}"
    limits = {"look_up": {"order": {"equals": order}}}
    grant = Grant.issue(HUMAN, to=agent.public, ttl="1h", tools=limits, per_user={"calls": "5/day"})
    with guard.acting(agent, str(grant), task=f"Find {order}", user=f"u{number}", trace_id=f"chat-{number}"):
        look_up(order)


def many_runs(home):
    with Guard(home, roots=[HUMAN.public]) as guard:
        look_up = guard.tool(
            lambda order: f"Order {order} has left the depot.", name="look_up", effect="read"
        )
        what = f"memory over {RUNS:,} runs, each with a fresh grant"
        yield growth_row(what, partial(look_up_once, guard, look_up), RUNS)


def run():
    with tempfile.TemporaryDirectory() as base:
        yield from many_runs(Path(base, "small"))  # first, since a peak hides whatever stays below it
        yield from large_policy(Path(base, "large"))
