"""A response that nobody closes is settled once: when it is collected, or when its process exits."""

import gc
import subprocess
import sys
from decimal import Decimal
from functools import partial

import pytest

from sayso import Guard
from tests.llm.asking import HELLO
from tests.server.support import eventually

PROGRAM = """
import gc, os, sys, openai
from sayso import Grant, Guard, Identity

alice, bot = Identity.generate("alice"), Identity.generate("bot")
guard = Guard(roots=[alice.public])
grant = Grant.issue(alice, to=bot.public, ttl="1h", tools=[], models=["*"], budget={"usd": 2})
create = openai.OpenAI(base_url=sys.argv[1], api_key="test").responses.create
with guard.acting(bot, grant):
    stream = create(model="gpt-5", input="Hello", stream=True)
"""
FORK = """
    if os.fork() == 0:
        {}
        import time; time.sleep(0.3)
        sys.exit()
    os.wait()
    assert guard.ledger.spent(grant.links[0], "usd") > 0.9, "the child gave the reservation back"
    list(stream)
"""


def outcomes_after(program, provider):
    command = [sys.executable, "-W", "ignore", "-c", program, f"{provider.url}/v1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=50)
    assert (done.returncode, done.stderr) == (0, "")
    with Guard() as guard:
        return list(guard.ledger.entries(kind="outcome"))


@pytest.mark.parametrize("ending", ["", "next(stream)", "del stream; gc.collect()"])
def test_a_stream_that_is_unclosed_at_exit_is_settled(provider, ending):
    provider.pause = 600
    assert len(outcomes_after(PROGRAM + ending, provider)) == 1


@pytest.mark.parametrize("in_child", ["del stream; gc.collect()", "stream.close()", "pass"])
def test_a_forked_child_leaves_its_parents_call_alone(provider, in_child):
    (outcome,) = outcomes_after(PROGRAM + FORK.format(in_child), provider)
    assert outcome.leaf.decision == "ok"


def drop_in_a_cycle(claude):
    """Read one event, and leave the stream to the garbage collector."""
    cycle = [
        claude.messages.create(model="claude-sonnet-4-6", messages=HELLO, max_tokens=20_000, stream=True)
    ]
    cycle.append(cycle)
    next(cycle[0])


@pytest.fixture
def _no_automatic_collection():
    gc.disable()
    yield
    gc.enable()


def outcomes(world):
    return len(list(world.guard.ledger.entries(kind="outcome")))


@pytest.mark.usefixtures("_no_automatic_collection")
def test_the_collector_may_close_a_stream_while_the_ledger_is_written(world, provider, claude):
    provider.pause = 600

    def collect_after(steps, frame, *_):
        if "ledger" in frame.f_code.co_filename and next(steps, None) is None:
            sys.setprofile(None)
            gc.collect(0)

    with world.acting(budget={"usd": 200}):
        for moment in range(15):
            drop_in_a_cycle(claude)
            sys.setprofile(partial(collect_after, iter(range(moment * 12))))
            world.guard.recorder.record("ungoverned", {"reason": "a write"})
            sys.setprofile(None)
        gc.collect()
        eventually(lambda: world.spent("usd") < Decimal(2) and outcomes(world) >= 15)
    assert outcomes(world) == 15


@pytest.mark.usefixtures("_no_automatic_collection")
def test_streams_that_a_loop_broke_out_of_do_not_use_up_the_budget(world, provider, claude):
    provider.pause = 600
    with world.acting(budget={"usd": 1}):
        for _ in range(8):
            drop_in_a_cycle(claude)
    gc.collect()
    eventually(lambda: outcomes(world) == 8)
