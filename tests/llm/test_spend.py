import asyncio
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import httpx
import openai
import pytest
from genai_prices.data_snapshot import get_snapshot

from sayso import ConfigError, Denied
from sayso.llm.endpoints import Endpoint
from sayso.llm.exchange import Exchange
from sayso.llm.prices import Usage, price_of
from sayso.llm.settings import ModelSettings
from tests.llm.asking import HELLO, MODELS, WAYS, ask

TOKENS = {"tokens": 100_000}
PHOTO = "data:image/png;base64," + "Ab+/" * 500_000


def reserved(world, unit="tokens"):
    return Decimal(world.last("decision").leaf.charges[unit])


@pytest.mark.parametrize(("api", "stream", "is_async"), WAYS)
def test_a_refused_call_sends_nothing_and_is_not_retried(world, provider, api, stream, is_async):
    with world.acting(models=["other"]), pytest.raises(Denied, match="allowed only other") as refusal:
        ask(provider, api, stream, is_async)
    assert provider.received == []
    assert [entry.index for entry in world.guard.ledger.entries(decision="denied")] == [refusal.value.entry]


def test_fifty_parallel_calls_cannot_overspend(world, provider):
    provider.usage, provider.delay = (20, 1000), 0.2

    async def crowd():
        async with openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="test") as client:
            create = client.chat.completions.create
            calls = [create(model="gpt-4o", messages=HELLO, max_tokens=1000) for _ in range(50)]
            return await asyncio.gather(*calls, return_exceptions=True)

    with world.acting(budget={"usd": "0.1"}):
        refusals = [answer for answer in asyncio.run(crowd()) if isinstance(answer, Denied)]
    assert (len(provider.received), len(refusals)) == (9, 41)
    assert world.spent("usd") == 9 * Decimal("0.01005")


def test_fifty_threads_with_no_limit_of_their_own_cannot_overspend(world, provider, gpt):
    provider.delay = 0.2
    with world.acting(budget={"tokens": 30_000}), ThreadPoolExecutor(50) as pool:
        create = gpt.chat.completions.create
        calls = [pool.submit(copy_context().run, create, model="local", messages=HELLO) for _ in range(50)]
        admitted = sum(call.exception() is None for call in calls)
    assert all(call.exception() is None or call.exception().code == "reserved" for call in calls)
    assert len(provider.received) == admitted > 0
    assert all(body["max_tokens"] == 8192 for body in provider.bodies)
    assert world.spent("tokens") == 15 * admitted


def test_an_open_ended_request_is_limited_only_where_the_budget_needs_it(world, provider):
    for budget in ({}, {"usd": 100}, {"usd": "0.02"}):
        with world.acting(budget=budget):
            ask(provider, "chat")
    assert [body.get("max_completion_tokens") for body in provider.bodies[:2]] == [None, None]
    assert (
        900 < provider.bodies[2]["max_completion_tokens"] == world.last("decision").get("max_output") < 1000
    )


@pytest.mark.parametrize(
    ("more", "least"),
    [
        ({"n": 5}, 500),
        ({"messages": [{"content": [{"type": "image_url", "image_url": {"url": PHOTO}}]}]}, 50_000),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]},
            50_000,
        ),
        ({"messages": [{"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}]}]}, 128_000),
    ],
)
def test_the_reservation_covers_what_the_request_does_not_spell_out(world, gpt, more, least):
    with world.acting(budget={"usd": 1}):
        gpt.chat.completions.create(**{"model": "gpt-4o", "messages": HELLO, "max_tokens": 100, **more})
    assert least < reserved(world) < least + 400


def test_a_stored_response_counts_for_its_known_size(world, gpt):
    options = {"model": "gpt-4o", "input": "Hi", "max_output_tokens": 50}
    with world.acting(budget={"usd": 1}):
        gpt.responses.create(**options, previous_response_id="resp_unknown")
        assert reserved(world) > 128_000
        gpt.responses.create(**options, previous_response_id="resp_1")
        assert reserved(world) < 400


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_loop_that_breaks_at_the_finish_is_charged_its_usage(world, provider, api, is_async):
    provider.pause = 0.02
    path = "chat/completions" if api == "chat" else api
    request = {"model": MODELS[api], "messages": HELLO, "max_tokens": 100, "stream": True}
    asked = {"method": "POST", "url": f"{provider.url}/v1/{path}", "json": request}

    def is_finished(line):
        return '"stop"' in line or '"end_turn"' in line

    async def read():
        async with httpx.AsyncClient() as client, client.stream(**asked) as response:
            async for line in response.aiter_lines():
                if is_finished(line):
                    return world.spent("tokens")
        return None

    with world.acting(budget=TOKENS):
        if is_async:
            assert asyncio.run(read()) == 15
        else:
            with httpx.stream(**asked) as response:
                next(filter(is_finished, lines := response.iter_lines()))
                assert world.spent("tokens") == 15  # with the stream still open
                lines.close()
    assert (world.spent("tokens"), world.last("outcome").leaf.decision) == (15, "ok")


def admitted(run, **more):
    body = json.dumps({"model": "gpt-5", "messages": HELLO, **more}).encode()
    exchange = Exchange(run.guard, run, Endpoint("chat", "http://127.0.0.1", "/"), body)
    return exchange, json.loads(exchange.admit()).get("max_completion_tokens", 128_000)


@pytest.mark.parametrize(("usd", "at_once"), [(20, 32), (1, 2)])
def test_calls_in_flight_never_shrink_an_answer_below_the_floor(world, usd, at_once):
    calls = []
    with world.acting(budget={"usd": usd}) as run:
        with pytest.raises(Denied, match="only reserved") as refusal:
            calls.extend(admitted(run) for _ in range(1000))
        assert (refusal.value.code, len(calls) >= at_once) == ("reserved", True)
        assert min(limit for _, limit in calls) >= 25_000
        assert world.spent("usd") <= usd
        with pytest.raises(Denied) as refusal:
            admitted(run, max_completion_tokens=10**7)
        assert refusal.value.code == "budget"
        for exchange, _ in calls:
            exchange.settle(sent=False)
        assert admitted(run)[1] == calls[0][1]


def test_a_call_that_was_sized_before_another_reserved_is_sized_again(world):
    with world.acting(budget={"usd": 2}) as run:
        rivals = [{"max_completion_tokens": 150_000}]
        world.guard.state.checks = [lambda call: not rivals or bool(admitted(run, **rivals.pop()))]
        assert admitted(run)[1] == 25_000


def test_a_connection_that_aiohttp_loses_after_sending_is_charged_its_prompt(world):
    async def hang_up(reader, writer):
        await reader.readuntil(b"Hello")
        writer.close()

    async def call():
        async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
            options = {"api_key": "test", "max_retries": 0, "http_client": openai.DefaultAioHttpClient()}
            async with openai.AsyncOpenAI(base_url=url, **options) as client:
                await client.chat.completions.create(model="gpt-4o", messages=HELLO)

    with world.acting(budget=TOKENS), pytest.raises(openai.APIConnectionError):
        asyncio.run(call())
    assert 100 < world.spent("tokens") < reserved(world)


def test_a_proxy_that_refuses_the_connection_costs_nothing(world, provider):
    with world.acting(budget=TOKENS), pytest.raises(httpx.ProxyError):
        httpx.post(f"https://{provider.host}/v1/responses", json={"model": "gpt-4o"}, proxy=provider.url)
    assert world.spent("tokens") == 0


def test_a_cancelled_call_is_still_charged(world, provider):
    provider.delay = 30

    async def leave():
        async with openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="test") as client:
            call = asyncio.ensure_future(client.chat.completions.create(model="gpt-4o", messages=HELLO))
            while not provider.received:
                await asyncio.sleep(0.01)
            call.cancel()
            await asyncio.wait([call])

    with world.acting(budget=TOKENS):
        asyncio.run(leave())
    assert 100 < world.spent("tokens") < reserved(world)
    assert world.last("outcome").leaf.decision == "unverified"


@pytest.mark.parametrize("stream", [False, True])
def test_zero_usage_is_zero_and_no_usage_is_the_worst_case(world, provider, stream):
    with world.acting(budget={"usd": 1, **TOKENS}):
        provider.usage = (0, 0)
        ask(provider, "chat", stream)
        assert (world.spent("usd"), world.spent("tokens")) == (0, 0)
        for provider.usage in (None, (-5, 1)):
            before = world.spent("usd")
            ask(provider, "chat", stream)
            assert world.spent("usd") - before == reserved(world, "usd") > 0


def test_the_usage_chunk_reaches_only_a_client_that_asked_for_it(world, gpt):
    with world.acting():
        options = {"model": "gpt-4o", "messages": HELLO, "stream": True}
        assert not any(chunk.usage for chunk in gpt.chat.completions.create(**options))
        *_, last = gpt.chat.completions.create(**options, stream_options={"include_usage": True})
    assert last.usage.total_tokens == 15


def test_errors_and_unsent_requests_cost_nothing(world, provider, gpt):
    provider.status = 400
    with socket.socket() as closed, world.acting(budget=TOKENS):
        closed.bind(("127.0.0.1", 0))
        nowhere = gpt.with_options(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1", max_retries=0)
        for client, error in ((gpt, openai.BadRequestError), (nowhere, openai.APIConnectionError)):
            with pytest.raises(error):
                client.chat.completions.create(model="gpt-4o", messages=HELLO)
            assert (world.spent("tokens"), world.last("outcome").leaf.decision) == (0, "failed")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_compressed_answer_is_metered(world, provider, is_async):
    provider.compress = True
    with world.acting(budget=TOKENS):
        assert ask(provider, "chat", is_async=is_async)[0] == "Hello there."
    assert world.spent("tokens") == 15


def test_an_unknown_price_is_a_refusal_that_says_how_to_set_one(world, provider):
    with world.acting(budget={"usd": 1}), pytest.raises(Denied, match=r'\[llm.models."mine"\]') as refusal:
        ask(provider, "chat", model="mine")
    assert (refusal.value.code, provider.received) == ("unpriced", [])
    with world.acting({"models": {"mi*": {"input": 0.1, "output": 2}}}, budget={"usd": 1}):
        ask(provider, "chat", model="mine")
    assert world.spent("usd") == Decimal("0.000011")


@pytest.mark.parametrize("llm", [{"redcat": True}, {"models": {"m": {"input": 1}}}, {"endpoints": ["a b"]}])
def test_a_wrong_setting_is_an_error_and_nothing_is_sent(world, provider, llm):
    with pytest.raises(ConfigError), world.acting(llm):
        ask(provider, "chat")
    assert provider.received == []


def test_cached_tokens_and_tiers_of_service_have_their_own_prices(world, provider):
    with world.acting(budget={"usd": 1}):
        provider.more_usage = {"cache_read_input_tokens": 1000, "cache_creation_input_tokens": 100}
        ask(provider, "messages")
    assert world.spent("usd") == Decimal(10 * 300 + 5 * 1500 + 1000 * 30 + 100 * 375) / 10**8
    with world.acting(budget={"usd": 1}):
        ask(provider, "chat", model="gpt-5.2", service_tier="priority")
    assert world.spent("usd") == Decimal(10 * 35 + 5 * 280) / 10**7


@pytest.mark.parametrize("maker", ["openai", "anthropic"])
def test_prices_agree_with_the_library(maker):
    now, compared = time.time(), 0
    for model in next(p for p in get_snapshot().providers if p.id == maker).models:
        price = price_of(model.id, f"https://api.{maker}.com", (), ModelSettings(), now)
        for size in (1000, 400_000) if price else ():
            theirs = genai_prices.Usage(
                input_tokens=size, output_tokens=70, cache_read_tokens=300, cache_write_tokens=9
            )
            when = datetime.fromtimestamp(now // 60 * 60, UTC)
            expected = genai_prices.calc_price(
                theirs, model.id, provider_id=maker, genai_request_timestamp=when
            )
            assert price.at(size).cost(Usage(size, 70, 300, 9)) == expected.total_price, model.id
            compared += 1
    assert compared > 20


@pytest.mark.parametrize(
    "body", [b'{"model": "gpt-4o", "n": 9', b"[]", b'{"model": 5}', b'{"n": "50"}', b'{"a":' * 9000], ids=len
)
def test_a_malformed_request_is_refused(world, provider, body):
    with world.acting(mode="permissive"), pytest.raises(Denied) as refusal:
        httpx.post(f"{provider.url}/v1/chat/completions", content=body)
    assert (refusal.value.code, provider.received) == ("malformed", [])


@pytest.mark.parametrize(("tool", "taints"), [("web_search", True), ("mcp", True), ("function", False)])
def test_what_a_providers_own_tool_brings_in_taints_the_run(world, provider, tool, taints):
    with world.acting() as run:
        ask(provider, "responses", tools=[{"type": tool}])
        assert run.tainted is taints


@pytest.mark.parametrize(
    ("api", "options"), [("responses", {"prompt": {"id": "p"}}), ("chat", {"model": "gpt-4o-search-preview"})]
)
def test_tools_that_a_request_does_not_list_taint_too(world, provider, api, options):
    with world.acting() as run:
        ask(provider, api, **options)
        assert run.tainted


def test_a_search_among_a_requests_own_tools_is_not_reserved_whole_contexts(world, provider):
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    with world.acting(budget={"usd": 1}):
        ask(provider, "messages", model="claude-sonnet-4-6", tools=[search])
    assert len(provider.received) == 1


def test_a_model_call_neither_taints_nor_is_held_nor_leaves_its_text(world, provider):
    with world.acting() as run:
        ask(provider, "chat", text="A confidential matter")
        assert not run.tainted
        run.saw("a web page")
        ask(provider, "chat")
    assert not any(word in str(list(world.guard.ledger)) for word in ("confidential", "Hello there"))


SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@pytest.mark.parametrize(
    ("api", "model", "tool", "context"),
    [
        ("responses", "gpt-4o", {"type": "web_search"}, 128_000),
        ("messages", "claude-haiku-4-5", SEARCH, 200_000),
    ],
)
def test_a_providers_own_tool_cannot_loop_past_the_budget(world, provider, api, model, tool, context):
    with world.acting(budget={"usd": 3}):
        ask(provider, api, model=model, tools=[tool])
    (body,) = provider.bodies
    uses = body["max_tool_calls"] if api == "responses" else body["tools"][0]["max_uses"]
    assert 1 < uses == world.last("decision").get("max_tool_uses") < 20
    assert reserved(world) > uses * context
    with world.acting():
        ask(provider, api, model=model, tools=[tool])
    assert (provider.bodies[1]["tools"], "max_tool_calls" in provider.bodies[1]) == ([tool], False)


@pytest.mark.parametrize(
    ("api", "more", "passes"),
    [
        ("responses", {"tools": [{"type": "mcp"}], "max_tool_calls": 7}, 7),
        ("responses", {"tools": [{"type": "mcp"}], "max_tool_calls": 0}, 0),
        ("messages", {"tools": [{**SEARCH, "max_uses": 3}]}, 3),
        ("messages", {"mcp_servers": [{"type": "url"}]}, 10),
        ("messages", {"context_management": {"edits": [{"type": "compact_20260112"}]}}, 1),
        ("messages", {"tools": [{"type": "bash_20250124"}, {"name": "mine"}]}, 0),
        ("chat", {"web_search_options": {}}, 1),
    ],
)
def test_each_pass_over_the_context_is_reserved(world, provider, api, more, passes):
    with world.acting({"models": {"*": {"context": 100_000}}}, budget={"tokens": 10**7}):
        ask(provider, api, extra_body=more)
    assert reserved(world) // 100_000 == passes


def test_a_tool_whose_fee_is_unknown_is_refused_until_the_policy_gives_it(world, provider):
    tools = [{"type": "image_generation"}]
    with world.acting(budget={"usd": 5}), pytest.raises(Denied, match=r"image_generation.*`tool_fee`"):
        ask(provider, "responses", tools=tools)
    assert provider.received == []
    with world.acting({"models": {"gpt-4o": {"tool_fee": 0.25}}}, budget={"usd": 5}):
        ask(provider, "responses", tools=tools)
    assert world.spent("usd") == Decimal("0.250075")


def test_searches_and_compaction_are_charged(world):
    counts = {"input_tokens": 0, "output_tokens": 0}
    searches = [{"type": "web_search_call"}, {"type": "file_search_call"}, {"type": "file_search_call"}]
    compaction = {"type": "compaction", "input_tokens": 1000, "output_tokens": 100}
    for api, more, answer, dollars in (
        ("responses", {}, {"output": searches, "usage": counts}, "0.015"),
        ("chat", {"web_search_options": {}}, {"usage": counts}, "0.01"),
        ("messages", {}, {"usage": {**counts, "iterations": [compaction]}}, "0.0045"),
    ):
        with world.acting(budget={"usd": 5}) as run:
            body = json.dumps({"model": MODELS[api], **more}).encode()
            exchange = Exchange(run.guard, run, Endpoint(api, "http://127.0.0.1", "/"), body)
            exchange.admit()
            exchange.respond(200, "application/json")
            exchange.feed(json.dumps(answer).encode())
            exchange.end()
            exchange.settle()
        assert world.spent("usd") == Decimal(dollars)
