"""Governed functions and model calls.

Times are CPU time of this process, sealing included, as the median of several rounds; on PostgreSQL, and for
the command, they are by the wall clock. The governed function takes a signed specification, a user and a note
with an email address in it, which is redacted on record. Signatures are checked when a specification is first
seen; after that it is recognised by its content. coreason-veritas 0.12 (on Python 3.12) checks an RSA
signature on every call and redacts the specification too. Here it has its telemetry off, stores nothing, and
redacts with Presidio's patterns alone, without the language model that it would download.

A model call is the real SDK against a provider on loopback in another process. What governing adds is the
difference between the same call inside a run and past the hooks, in alternating rounds. The run has budgets
in dollars and tokens, a list of hosts and pinning, and commits two entries for each call. The floor is what
the pipeline alone costs at the same place, where the SDK and the provider have just emptied the caches.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import anthropic
import httpx
import openai

from benchmarks.harness import (
    PROJECT,
    Row,
    cpu_time,
    duration,
    on_postgres,
    peer_python,
    process_time,
    run_peer,
    wall_time,
)
from sayso import Grant, Guard, Identity, current_run, governed_execution, record_answers, replay_answers
from sayso.authority import board
from sayso.guard.default import default_guard
from sayso.outbound import own_requests
from sayso.specifications import boards

HUMAN, AGENT = Identity.generate("human"), Identity.generate("agent")
SENTENCE = "The quarterly report shows that orders rose in the north, while returns fell slightly. "
LIMITS = {"models": ["*"], "hosts": ["127.0.0.1"], "budget": {"usd": 10**6, "tokens": 10**9}, "pinned": True}


@governed_execution()
def triage(spec, sig, user, note):
    return 1


def signed(number, steps):
    spec = {"id": number, "steps": [{"n": n, "prompt": SENTENCE} for n in range(steps)]}
    return spec, board.sign(HUMAN, boards.digest_of(spec), time.time())


def governed(pairs, count, timer=cpu_time):
    return timer(lambda i: triage(*pairs[i % len(pairs)], f"u{i}", f"Ask jo{i}@example.com"), count)


@contextmanager
def home_with_a_board():
    with (
        tempfile.TemporaryDirectory() as home,
        patch.dict(os.environ, SAYSO_HOME=home),
        default_guard() as guard,
    ):
        boards.appoint(guard, [str(HUMAN.public)], 1)
        yield Path(home)


def governed_rows():
    base = sys.executable if sys.version_info >= (3, 12) else "python3.12"
    veritas = peer_python("veritas", "coreason-veritas==0.12.0", base=base)
    with home_with_a_board() as home:
        small, theirs = (
            governed([signed(0, 5)], 2000),
            run_peer(veritas, "veritas", json.dumps(signed(0, 5)[0])),
        )
        beside = f"coreason-veritas {duration(theirs)} (1/{theirs / small:.0f})"
        yield Row(
            "`governed_execution`, 0.5 kB specification", duration(small), beside, "200 µs", small <= 2e-4
        )
        yield Row("the same, 100 kB specification", duration(governed([signed(0, 1000)], 100)))
        fresh = [signed(n, 5) for n in range(1, 1001)]
        yield Row("the same, 0.5 kB, never seen before", duration(governed(fresh, 200)))

        def checked(steps):
            spec, signature = signed(0, steps)
            (home / "spec.json").write_text(json.dumps(spec))
            (home / "spec.json.sig").write_text(signature)
            command = [sys.executable, "-m", "sayso", "sign", "--check", home / "spec.json"]
            return duration(process_time(*command, rounds=5, check=True))

        yield Row("`sayso sign --check`, 0.5 kB and 100 kB", f"{checked(5)}, {checked(1000)}")


@contextmanager
def started(redact=False):
    grant = Grant.issue(HUMAN, to=AGENT.public, ttl="1h", tools=["idle"], **LIMITS)
    with (
        tempfile.TemporaryDirectory() as home,
        Guard(home, roots=[HUMAN.public], policy={"llm": {"redact": redact}}) as guard,
    ):
        yield guard.start(AGENT, grant)


def added(call, run, count=50, rounds=15, timer=cpu_time):
    bare, extra = [], []
    for _ in range(rounds):
        with own_requests():
            bare.append(timer(call, count, 1))
        with run.resumed():
            extra.append(timer(call, count, 1) - bare[-1])
    return statistics.median(extra), statistics.median(bare)


def added_row(what, call, target=None, redact=False, **options):
    with started(redact) as run:
        extra, bare = added(call, run, 50 if target else 20, **options)
    goal = (duration(target), extra <= target) if target else ()
    return Row(f"added to {what}", duration(extra), f"the client alone: {duration(bare)}", *goal)


def request(i, turns=1, repeat=3):
    message = {"role": "user", "content": f"{SENTENCE * repeat} Tell jo{i}@example.com."}
    return {"messages": [message] * turns, "max_tokens": 100}


def model_rows(url, loop):
    gpt, awaited = (
        kind(base_url=f"{url}/v1", api_key="none") for kind in (openai.OpenAI, openai.AsyncOpenAI)
    )
    claude, web = anthropic.Anthropic(base_url=url, api_key="none"), httpx.Client(base_url=url)

    def chat(i, client=gpt, stream=False, **size):
        return client.chat.completions.create(model="gpt-4o", stream=stream, **request(i, **size))

    def message(i):
        return claude.messages.create(model="claude-sonnet-4-6", **request(i))

    def response(i):
        return gpt.responses.create(model="gpt-4o", input=request(i)["messages"], max_output_tokens=100)

    large = partial(chat, turns=20, repeat=58)
    yield added_row("OpenAI chat", chat, 3e-4)
    yield added_row("OpenAI chat, streamed", lambda i: list(chat(i, stream=True)), 3e-4)
    yield added_row("OpenAI chat, async", lambda i: loop.run_until_complete(chat(i, awaited)), 3e-4)
    yield added_row("OpenAI responses", response, 3e-4)
    yield added_row("Anthropic messages", message, 3e-4)
    yield added_row("OpenAI chat, 100 kB prompt", large)
    yield added_row("OpenAI chat, with redaction and restore", chat, redact=True)
    yield added_row("the same, 100 kB prompt", large, redact=True)
    yield added_row("any other request, under a list of hosts", lambda i: web.get("/page"))
    with started() as run:
        tool = run.guard.tool(lambda: 1, name="idle", effect="read", cost={"usd": 1, "tokens": 1})

        def beside_a_tool(i):
            with own_requests():
                chat(i)
            return current_run() and tool()

        yield Row(
            "floor: an idle guarded tool between the same calls", duration(added(beside_a_tool, run)[0])
        )
        with run.resumed(), record_answers(tape := run.guard.home.path / "answers.jsonl"):
            recorded = cpu_time(chat, 100)
        with run.resumed(), replay_answers(tape):
            replayed = cpu_time(chat, 100)
    yield Row("a whole SDK call, recorded and replayed", f"{duration(recorded)}, {duration(replayed)}")
    with on_postgres(), home_with_a_board():
        yield Row("on PostgreSQL: `governed_execution`", duration(governed([signed(0, 5)], 50, wall_time)))
    with on_postgres():
        yield added_row("OpenAI chat, on PostgreSQL", chat, rounds=7, timer=wall_time)
    loop.run_until_complete(awaited.close())


def run():
    yield from governed_rows()
    command = [sys.executable, "-m", "tests.llm.provider"]
    with (
        subprocess.Popen(command, cwd=PROJECT, stdout=subprocess.PIPE, text=True) as provider,
        asyncio.Runner() as runner,
    ):
        try:
            yield from model_rows(provider.stdout.readline().strip(), runner.get_loop())
        finally:
            provider.terminate()
