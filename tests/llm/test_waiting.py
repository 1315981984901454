"""A call waits for a budget that other calls have only reserved, and the budget still holds."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from decimal import Decimal

import openai
import pytest

from sayso import Denied, Identity
from sayso.llm import waiting_line
from tests.llm.asking import HELLO, ask
from tests.server.support import eventually

LARGE = {"model": "gpt-4o", "messages": HELLO, "max_tokens": 1000}
ROOM_FOR_ONE = {"tokens": 1500}


def refusals_on_record(world):
    entries = world.guard.ledger.entries(kind="decision", link=world.grant.id)
    return sum(entry.leaf.decision == "denied" for entry in entries)


def with_client(provider, work, **options):
    async def main():
        async with openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="test", **options) as client:
            return await work(client.chat.completions.create)

    return asyncio.run(main())


def twelve_at_once(create):
    calls = [create(model="gpt-5", messages=HELLO) for _ in range(12)]
    return asyncio.gather(*calls, return_exceptions=True)


def test_twelve_tasks_with_no_limit_all_pass(world, provider):
    provider.delay = 0.2
    with world.acting(budget={"usd": 2}):
        with_client(provider, twelve_at_once)
    assert (len(provider.received), refusals_on_record(world)) == (12, 0)
    assert min(body["max_completion_tokens"] for body in provider.bodies) >= 25_000
    assert world.spent("usd") == 12 * Decimal("0.0000625")


@pytest.mark.parametrize("stream", [False, True])
def test_twelve_threads_with_no_limit_all_pass(world, provider, stream):
    provider.delay = 0.2
    with world.acting(budget={"usd": 2}), ThreadPoolExecutor(12) as pool:
        calls = [pool.submit(ask, provider, "responses", stream, model="gpt-5") for _ in range(12)]
        assert [call.result()[0] for call in calls] == [provider.text] * 12
    assert refusals_on_record(world) == 0


def test_calls_that_use_their_whole_limit_cannot_overspend(world, provider):
    provider.delay = 0.1
    provider.usage = lambda body: (10, body["max_completion_tokens"])
    with world.acting(budget={"usd": "0.05"}):
        answers = with_client(provider, twelve_at_once)
    assert {answer.code for answer in answers if isinstance(answer, Denied)} == {"budget"}
    assert Decimal("0.04") < world.spent("usd") <= Decimal("0.05")


@pytest.mark.parametrize(("stall", "timeout"), [(0.3, 600), (600, openai.Timeout(600, pool=0.3))])
def test_the_wait_for_a_stream_that_nobody_reads_ends(world, provider, monkeypatch, stall, timeout):
    monkeypatch.setattr(waiting_line, "STALL_SECONDS", stall)

    async def two_streams(create):
        return await asyncio.gather(*[create(**LARGE, stream=True) for _ in range(2)], return_exceptions=True)

    with world.acting(budget=ROOM_FOR_ONE):
        answers = with_client(provider, two_streams, timeout=timeout)
    assert [answer.code for answer in answers if isinstance(answer, Denied)] == ["reserved"]


def test_a_caller_does_not_wait_for_its_own_stream(world, gpt, monkeypatch):
    monkeypatch.setattr(waiting_line, "STALL_SECONDS", 10**6)
    with world.acting(budget=ROOM_FOR_ONE):
        with gpt.chat.completions.create(**LARGE, stream=True) as stream:
            with pytest.raises(Denied, match="only reserved"):
                gpt.chat.completions.create(**LARGE)
            assert list(stream)
        gpt.chat.completions.create(**LARGE)


def test_a_synchronous_client_does_not_stop_the_loop_that_it_would_wait_for(world, provider, gpt):
    provider.delay = 0.3

    async def mixed(create):
        first = asyncio.create_task(create(**LARGE), context=copy_context())
        while not provider.received:
            await asyncio.sleep(0.01)
        with pytest.raises(Denied, match="only reserved"):
            gpt.chat.completions.create(**LARGE)
        await first

    with world.acting(budget=ROOM_FOR_ONE):
        with_client(provider, mixed)


def test_a_cancelled_wait_costs_nothing_and_lets_the_next_call_through(world, provider):
    async def three(create):
        async with await asyncio.create_task(create(**LARGE, stream=True)) as stream:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(create(**LARGE), 0.2)
            assert [event async for event in stream]
        await create(**LARGE)

    with world.acting(budget=ROOM_FOR_ONE):
        with_client(provider, three)
    assert (len(provider.received), world.spent("tokens")) == (2, 30)


def test_calls_that_all_fit_never_pause(world, provider, monkeypatch):
    provider.delay = 0.2
    monkeypatch.delattr(waiting_line.Place, "pause")
    with world.acting(budget={"tokens": 10_000}):
        with_client(provider, lambda create: asyncio.gather(*[create(**LARGE) for _ in range(8)]))
    assert len(provider.received) == 8


def test_a_call_that_fits_passes_a_larger_one_that_waits(world, provider):
    async def three(create):
        async with await asyncio.create_task(create(**LARGE, stream=True)) as stream:
            larger = asyncio.create_task(create(**LARGE))
            await asyncio.sleep(0.2)
            await asyncio.wait_for(create(**LARGE | {"max_tokens": 100}), 5)
            assert not larger.done()
            assert [event async for event in stream]
        await larger

    with world.acting(budget=ROOM_FOR_ONE):
        with_client(provider, three)
    assert [body["max_tokens"] for body in provider.bodies] == [1000, 100, 1000]


def test_tasks_started_beside_an_open_stream_wait_for_each_other(world, provider):
    provider.delay = 0.1

    async def fan_out(create):
        async with await create(**LARGE, stream=True):
            await asyncio.gather(*[create(**LARGE) for _ in range(4)])

    with world.acting(budget={"tokens": 2800}):
        with_client(provider, fan_out)
    assert (len(provider.received), refusals_on_record(world)) == (5, 0)


def test_a_call_that_is_cancelled_at_any_moment_leaves_nothing_behind(world, provider):
    long = LARGE | {"messages": [{"role": "user", "content": "word " * 50_000}]}  # it is sized in a thread

    async def cancel_then_ask(create):
        for turns in range(40):
            call = asyncio.create_task(create(**long))
            for _ in range(turns):
                await asyncio.sleep(0.0002)
            call.cancel()
            await asyncio.wait([call])
        await asyncio.sleep(0.3)
        await asyncio.wait_for(create(**long), 10)

    with world.acting(budget={"tokens": 4_000_000}):
        with_client(provider, cancel_then_ask)
    eventually(lambda: world.guard.ledger.verify().without_outcome == 0)


def test_sub_agents_with_grants_of_their_own_share_a_budget(world, provider, monkeypatch):
    provider.delay = 0.4
    monkeypatch.setattr(waiting_line, "STALL_SECONDS", 2)  # less than the last one waits

    async def sub_agent(create):
        helper = Identity.generate("helper")
        grant = world.grant.delegate(world.bot, to=helper.public, budget=ROOM_FOR_ONE)
        with world.guard.acting(helper, grant):
            await create(**LARGE)

    with world.acting(budget=ROOM_FOR_ONE, depth=1):
        with_client(provider, lambda create: asyncio.gather(*[sub_agent(create) for _ in range(8)]))
    assert (len(provider.received), refusals_on_record(world)) == (8, 0)


def test_a_call_that_is_cancelled_before_it_has_a_connection_costs_nothing(world, provider):
    provider.delay = 600
    limits = type(openai.DEFAULT_CONNECTION_LIMITS)(max_connections=1)

    async def two(create):
        calls = asyncio.gather(create(**LARGE), create(**LARGE))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(calls, 1)

    with world.acting(budget={"tokens": 10**6}):
        with_client(provider, two, http_client=openai.DefaultAsyncHttpxClient(limits=limits))
    eventually(lambda: len(list(world.guard.ledger.entries(kind="outcome"))) == 2)
    assert len(provider.received) == 1
    assert 500 < world.spent("tokens") < 1200  # for the one that was sent
