import asyncio
import json
import threading

import agents
import aiohttp
import openai
import pytest
from websockets.asyncio.client import connect as connect_async
from websockets.sync.client import connect
from websockets.sync.server import serve

from sayso import Denied
from sayso.integrations.openai_agents import govern

RESPONSE = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-4o", "output": []}


@pytest.fixture
def server():
    def answer(connection):
        server.opened += 1
        for message in connection:
            server.messages.append(message)
            connection.send(json.dumps({"type": "response.completed", "response": RESPONSE}))

    with serve(answer, "127.0.0.1", 0) as server:
        server.opened = 0
        server.messages = []
        server.address = f"127.0.0.1:{server.socket.getsockname()[1]}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server


def options(server):
    return {"base_url": f"http://{server.address}/v1", "api_key": "test"}


def ask(server):
    with openai.OpenAI(**options(server)).responses.connect() as connection:
        connection.response.create(model="gpt-4o", input="Write to jo@example.com")
        return connection.recv().type


def ask_async(server):
    async def main():
        async with openai.AsyncOpenAI(**options(server)).responses.connect() as connection:
            await connection.response.create(model="gpt-4o", input="Write to jo@example.com")
            return (await connection.recv()).type

    return asyncio.run(main())


@pytest.mark.parametrize("ask", [ask, ask_async])
@pytest.mark.parametrize(
    ("limits", "code"),
    [
        ({"models": ["claude-*"]}, "model"),
        ({"hosts": ["example.com"]}, "host"),
        ({"budget": {"usd": 1}}, "unsupported"),
        ({"budget": {"tokens": 1000}}, "unsupported"),
        ({"pinned": True}, "unsupported"),
        ({"llm": {"redact": True}}, "unsupported"),
    ],
)
def test_a_model_call_that_a_limit_applies_to_is_refused_unsent(world, server, ask, limits, code):
    limits = {"models": ["*"], **limits}
    world.new_guard(policy={"llm": limits.pop("llm", {})})
    with world.acting(**limits), pytest.raises(Denied) as refusal:
        ask(server)
    assert (refusal.value.code, server.messages) == (code, [])


@pytest.mark.parametrize("ask", [ask, ask_async])
def test_an_allowed_model_call_is_sent_and_counted(world, server, ask):
    with world.acting(models=["gpt-4o"], hosts=["127.0.0.1"], budget={"calls": 1}):
        assert ask(server) == "response.completed"
        with pytest.raises(Denied, match="allowed 1 calls"):
            ask(server)
    assert ask(server) == "response.completed"
    assert len(server.messages) == 2


def test_a_connection_from_before_the_run_is_no_way_around_it(world, server):
    with openai.OpenAI(**options(server)).responses.connect() as connection:
        with world.acting(models=["*"], budget={"usd": 1}), pytest.raises(Denied):
            connection.response.create(model="gpt-4o", input="Hello")
        assert server.messages == []


def test_hosts_binds_any_websocket(world, server):
    url = f"ws://{server.address}/feed"

    def plain():
        with connect(url) as connection:
            connection.send("hello")
            connection.recv()

    async def with_asyncio():
        async with connect_async(url) as connection:
            await connection.send("hello")
            await connection.recv()

    async def with_aiohttp():
        async with aiohttp.ClientSession() as session, session.ws_connect(url) as connection:
            await connection.send_str("hello")
            await connection.receive()

    ways = [plain, lambda: asyncio.run(with_asyncio()), lambda: asyncio.run(with_aiohttp())]
    for way in ways:
        with world.acting(hosts=["example.com"]), pytest.raises(Denied, match="only the hosts"):
            way()
    assert server.opened == 0
    for way in ways:
        with world.acting(hosts=["127.0.0.1"]):
            way()
    assert server.messages == ["hello"] * 3


def test_the_agents_sdks_websocket_transport_is_refused_under_a_budget(world, server):
    def run(**limits):
        model = agents.OpenAIResponsesWSModel("gpt-4o", openai.AsyncOpenAI(**options(server)))
        grant = world.grant(models=["*"], **limits)
        runner = govern(agents.Agent(name="bot", model=model), world.guard, world.bot, grant)
        asyncio.run(runner.run("Hello", run_config=agents.RunConfig(tracing_disabled=True)))

    with pytest.raises(Denied, match="metered"):
        run(budget={"usd": 1})
    assert server.messages == []
    run()
    assert len(server.messages) == 1
