"""Finding and calling peers.

CPU time, all threads included, on SQLite; commands and PostgreSQL by the wall clock. The 10,000 agents are
really shared in this process. Their words are drawn at random from 2,000, and every description also has
"text" and "service", so the second search scores all of them. A `need` includes vetting on both sides and one
test. A local call includes both sides' checks of lists and standing, the hop to the thread that gives it a
time limit, the screen and the record. Over A2A, both sides run in this process on loopback, each with its own
ledger, and the reply repeats the request. The stock SDK beside it signs, checks and records nothing.
"""

import asyncio
import logging
import os
import random
import socket
import string
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from functools import partial

import uvicorn
from starlette.applications import Starlette

from benchmarks.harness import PROJECT, Row, cpu_time, duration, on_postgres, process_time, wall_time
from sayso import Agent, Claim, Grant, Guard, Identity, need, share
from sayso.peers import check_local_network, directory, finding, measure_response_time, test_capability

HELLO = [("Hello", "Hola")]
POLICY = PROJECT / "examples" / "trust.md"
PAGE = "The parcel left our depot on Monday and should be with you by Friday. " * 58  # 4 KB
alice, bot = Identity.generate("alice"), Identity.generate("bot")


def translate(text: str) -> str:
    """Translate English text to Spanish."""
    return {"Hello": "Hola", "Thank you": "Gracias"}.get(text, text)


@contextmanager
def serving(routes):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_level="error"))
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


def crowd(guard, stack):
    draw = random.Random(1)
    words = ["".join(draw.choices(string.ascii_lowercase, k=7)) for _ in range(2000)]
    for number in range(10_000):

        def tool(text):
            return text

        tool.__name__ = "_".join(draw.sample(words, 2))
        tool.__doc__ = f"A text service for {' '.join(draw.sample(words, 10))}."
        stack.enter_context(share(Agent(f"agent-{number}", [tool], guard=guard)))
    for label, common in (("rare words", ""), ("and two that every card has", "text service")):

        def search(i, common=common):
            return list(finding._shared.search(f"{words[i]} {words[-i]} {common}"))

        took = cpu_time(search, 40)
        yield Row(f"find among 10,000 cards: {label}", duration(took), target="10 ms", met=took < 0.01)
    guardian = Agent("guardian", [check_local_network, measure_response_time, test_capability])
    finds = (
        partial(need, "translate text to Spanish", tests=HELLO, guard=guard, trust=trust)
        for trust in ("tested", POLICY, guardian)
    )
    times = [cpu_time(lambda i, find=find: find(), 1, 9) for find in finds]
    yield Row(
        "`need` among them: by a level; a policy's file; a trust agent", "; ".join(map(duration, times))
    )


def local_calls(guard):
    proved = need("translate", guard=guard, proof=lambda text, result: Claim("same", result, text, "eq"))
    took = cpu_time(lambda i: proved.translate(text=f"Hello {i}"), 1000)
    yield Row("call a local peer, with the caller's proof", duration(took))
    tool = need("translate", guard=guard, trust="strict", effect="read").translate
    took = cpu_time(lambda i: tool(text=f"Hello {i}"), 1000)
    yield Row("call a verified local peer", duration(took), target="300 µs", met=took < 3e-4)
    with guard.acting(bot, Grant.issue(alice, to=bot.public, ttl="1h", tools=["translate"])):
        took = cpu_time(lambda i: tool(text=f"Hello {i}"), 1000)
        yield Row("the same, in a run", duration(took), target="300 µs", met=took < 3e-4)
        took = cpu_time(lambda i: tool.granting()(text=f"Hello {i}"), 100)
        yield Row("the same, sending a new narrowed grant each time", duration(took))

    async def hundred():
        for i in range(100):
            await tool.call_async(text=f"Hello {i}")

    yield Row("the same, async, outside a run", duration(cpu_time(lambda i: asyncio.run(hundred()), 2) / 100))


@contextmanager
def stock_agent():
    """A call of an agent that repeats its request, with the SDK's own server and client."""
    from a2a import types
    from a2a.client import create_client
    from a2a.helpers.proto_helpers import new_text_message
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_jsonrpc_routes
    from a2a.server.tasks import InMemoryTaskStore

    class Repeater(AgentExecutor):
        async def execute(self, context, event_queue):
            await event_queue.enqueue_event(new_text_message(context.get_user_input()))

        async def cancel(self, context, event_queue):
            raise NotImplementedError

    async def call(text):
        message = new_text_message(text, role=types.Role.ROLE_USER)
        return [event async for event in client.send_message(types.SendMessageRequest(message=message))]

    logging.getLogger("a2a").setLevel(logging.ERROR)  # it warns of the fields that this card leaves out
    card = types.AgentCard(name="stock")
    routes = create_jsonrpc_routes(DefaultRequestHandler(Repeater(), InMemoryTaskStore(), card), "/")
    with serving(routes) as url, asyncio.Runner() as runner:
        card.supported_interfaces.add(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
        client = runner.run(create_client(card))
        yield lambda text: runner.run(call(text))


def remote_calls(ours, theirs):
    agent = Agent("far", [translate], guard=theirs)
    with (
        serving(directory.routes(theirs)) as listing,
        stock_agent() as stock,
        share(agent, listen="127.0.0.1:0", directory=listing) as shared,
    ):
        finding._shared.remove(agent.card.fingerprint())  # as if it were in another process
        finds = (
            partial(need, "translate", tests=HELLO, guard=ours, **{way: url})
            for way, url in (("url", shared.url), ("directory", listing))
        )
        times = [cpu_time(lambda i, find=find: find(), 4) for find in finds]
        yield Row("`need` over A2A: by URL; through a directory", "; ".join(map(duration, times)))
        far = need(shared.url, guard=ours).translate
        for size, text, count in (("a word", "Hello", 100), ("4 KB", PAGE, 40), ("40 KB", PAGE * 10, 20)):
            took, bare = (
                cpu_time(lambda i, call=call, text=text: call(f"{text} {i}"), count) for call in (far, stock)
            )
            beside = f"a2a-sdk: {duration(bare)} ({bare / took:.1f}×)"
            yield Row(f"call over A2A, signed both ways: {size}", duration(took), beside)


def run():
    with tempfile.TemporaryDirectory() as folder:
        with Guard(f"{folder}/ours", roots=[alice.public]) as ours, Guard(f"{folder}/theirs") as theirs:
            yield from remote_calls(ours, theirs)
            with share(Agent("translator", [translate], guard=ours)), ExitStack() as stack:
                yield from local_calls(ours)
                yield from crowd(ours, stack)
        environment = {**os.environ, "SAYSO_HOME": f"{folder}/ours"}
        times = [
            process_time(sys.executable, "-m", "sayso", "peers", *command, env=environment)
            for command in (["list"], ["explain", POLICY])
        ]
        yield Row(
            "`sayso peers list`; `explain`", "; ".join(map(duration, times)), "", "150 ms", max(times) <= 0.15
        )
        with (
            on_postgres(),
            Guard(f"{folder}/fleet") as guard,
            share(Agent("translator", [translate], guard=guard)),
        ):
            find = partial(need, "translate", tests=HELLO, guard=guard)
            finding_one, tool = wall_time(lambda i: find(), 4), find().translate
            calling = wall_time(lambda i: tool(text=f"Hello {i}"), 100)
            yield Row("PostgreSQL: `need`; a local call", f"{duration(finding_one)}; {duration(calling)}")
