"""A call that fails costs what it can have cost: its prompt, and the output seen or possible in the time."""

import gc
import json
import time
from decimal import Decimal

import anthropic
import httpx
import openai
import pytest

from sayso import Denied
from sayso.llm.meter import TOKENS_A_SECOND
from sayso.llm.progress import StreamProgress
from tests.llm.asking import HELLO, MODELS, ask
from tests.server.support import eventually

TOKENS = {"tokens": 10**7}
PROMPT = 300  # more than the bytes of any short request here, with its framing
LONG_ANSWER = {"model": "gpt-5", "messages": HELLO, "max_completion_tokens": 100_000, "stream": True}


def reserved(world, unit="tokens"):
    return Decimal(world.last("decision").leaf.charges[unit])


def most_tokens(world):
    """What the recorded calls can have cost, going by how long each was open."""
    ledger = world.guard.ledger
    outcomes = ledger.entries(kind="outcome", link=world.grant.id)
    return sum(PROMPT + (end.time - ledger[end.leaf.of].time) * TOKENS_A_SECOND for end in outcomes)


@pytest.mark.parametrize("status", [502, 504, 524])
def test_a_quick_failure_of_a_proxy_and_its_retries_cost_about_their_prompts(world, provider, gpt, status):
    provider.status = status
    with world.acting(budget={"usd": 2, **TOKENS}), pytest.raises(openai.InternalServerError):
        gpt.chat.completions.create(model="gpt-5", messages=HELLO)
    assert len(provider.received) == 3
    assert reserved(world, "usd") > Decimal("0.9")
    assert 3 * 100 < world.spent("tokens") <= most_tokens(world)
    assert 0 < world.spent("usd") <= world.spent("tokens") * Decimal("0.00001")


def test_a_slow_failure_is_charged_for_its_time_but_never_above_the_reservation(world, provider, gpt):
    provider.status, provider.delay = 504, 0.3
    create = gpt.with_options(max_retries=0).chat.completions.create
    with world.acting(budget=TOKENS), pytest.raises(openai.InternalServerError):
        create(model="gpt-4o", messages=HELLO, n=2)
    assert 2 * 0.3 * TOKENS_A_SECOND < world.spent("tokens") < reserved(world)
    with world.acting(budget={"usd": 1}), pytest.raises(openai.InternalServerError):
        create(model="gpt-4o", messages=HELLO, max_tokens=50)
    assert world.spent("usd") == reserved(world, "usd")


def test_a_quick_failure_is_not_charged_for_the_providers_tools(world, provider, gpt):
    provider.status = 502
    with world.acting(budget={"usd": 20}), pytest.raises(openai.InternalServerError):
        gpt.with_options(max_retries=0).responses.create(
            model="gpt-4o", input="Hi", tools=[{"type": "web_search"}]
        )
    assert world.spent("usd") < reserved(world, "usd") / 10


@pytest.mark.parametrize("events", [0, 1])
@pytest.mark.parametrize("api", MODELS)
def test_an_error_event_before_any_token_costs_about_the_prompt(world, provider, api, events):
    provider.error_after = events
    limit = {"max_output_tokens" if api == "responses" else "max_tokens": 60_000}
    with world.acting(budget=TOKENS):
        if api == "responses":  # its SDK hands the failure over as an event
            assert ask(provider, api, stream=True, **limit) == ("", "")
        else:
            with pytest.raises((openai.APIError, anthropic.APIError), match="Overloaded"):
                ask(provider, api, stream=True, **limit)
    assert 0 < world.spent("tokens") <= most_tokens(world) < reserved(world)
    assert world.last("outcome").leaf.decision == "unverified"


def test_a_connection_dropped_before_the_headers_costs_about_the_prompts(world, provider, gpt):
    provider.hang_up = True
    with world.acting(budget=TOKENS), pytest.raises(openai.APIConnectionError):
        gpt.chat.completions.create(model="gpt-5", messages=HELLO)
    assert len(provider.received) == 3
    assert 3 * 100 < world.spent("tokens") <= most_tokens(world) < reserved(world)


def test_a_long_stream_that_the_client_cuts_off_is_paid_for(world, provider, gpt):
    provider.text, provider.piece, provider.pause = "word " * 20_000, 5000, 0.01
    with world.acting(budget=TOKENS), gpt.chat.completions.create(**LONG_ANSWER) as stream:
        read = sum(len(next(stream).choices[0].delta.content or "") for _ in range(5))
    assert read == 20_000
    assert read < world.spent("tokens") <= reserved(world)
    assert world.last("outcome").leaf.decision == "unverified"


def test_a_stream_that_is_cut_off_while_the_model_reasons_is_paid_for(world, provider, gpt):
    provider.pause = 30
    with world.acting(budget=TOKENS), gpt.chat.completions.create(**LONG_ANSWER) as stream:
        next(stream)
        time.sleep(0.4)
    assert 0.4 * TOKENS_A_SECOND < world.spent("tokens") <= most_tokens(world)


@pytest.mark.parametrize("api", MODELS)
def test_a_stream_that_breaks_is_charged_for_all_that_it_showed(world, provider, api):
    provider.text, provider.piece, provider.cut_after = "x" * 50_000, 5000, 5
    limit = {"max_output_tokens" if api == "responses" else "max_tokens": 60_000}
    with world.acting(budget=TOKENS), pytest.raises(Exception, match=r"(?i)closed|connection"):
        ask(provider, api, stream=True, **limit)
    assert 10_000 < world.spent("tokens") < reserved(world)


def test_a_broken_stream_is_charged_the_prompt_that_it_reported(world, provider):
    provider.usage, provider.cut_after = (40, 5), 1
    with world.acting(budget=TOKENS), pytest.raises(Exception, match=r"(?i)closed|connection"):
        ask(provider, "messages", stream=True, text="Hello " * 1000, max_tokens=1)
    assert world.spent("tokens") == 41


def test_progress_is_the_same_however_a_long_stream_is_split():
    event = b"data: " + json.dumps({"choices": [{"delta": {"content": 'a "b" '}}]}).encode() + b"\n\n"
    stream = event * 30_000
    for size in (len(stream), 4099):
        progress = StreamProgress()
        for start in range(0, len(stream), size):
            progress.add(stream[start : start + size])
        assert (progress.most_tokens(), progress.has_finished()) == (8 * 30_000, False)


@pytest.mark.parametrize("reads_on", [False, True])
def test_usage_beside_an_empty_delta_after_the_finish_is_the_price(world, provider, gpt, reads_on):
    provider.late_choice, provider.pause = True, 0.01
    with world.acting(budget=TOKENS), gpt.chat.completions.create(**LONG_ANSWER) as stream:
        for chunk in stream:
            if chunk.choices[0].finish_reason and not reads_on:
                break
    assert (world.spent("tokens"), world.last("outcome").leaf.decision) == (15, "ok")


def test_a_background_response_is_refused_under_a_budget_unless_it_is_streamed(world, provider, gpt):
    request = {"model": "gpt-5", "input": "Hi", "background": True}
    with world.acting(budget={"usd": 20, **TOKENS}):
        with pytest.raises(Denied, match="stream=True") as refusal:
            gpt.responses.create(**request)
        assert (refusal.value.code, provider.received, world.spent("usd")) == ("unsupported", [], 0)
        list(gpt.responses.create(**request, stream=True))
        assert world.spent("tokens") == 15
    with world.acting():
        assert gpt.responses.create(**request).status == "queued"


def test_a_background_stream_that_is_cut_off_keeps_its_reservation(world, provider):
    provider.pause = 30
    request = {"model": "gpt-5", "input": "Hi", "background": True, "stream": True}
    with (
        world.acting(budget=TOKENS),
        httpx.stream("POST", f"{provider.url}/v1/responses", json=request) as answer,
    ):
        next(answer.iter_lines())
    assert world.spent("tokens") == reserved(world)


@pytest.mark.parametrize("is_read", [False, True])
def test_a_stream_that_is_dropped_unclosed_gives_its_reservation_back(world, provider, gpt, is_read):
    provider.pause = 0 if is_read else 600
    with world.acting(budget={"usd": 2}):
        stream = gpt.responses.create(model="gpt-5", input="Hello", stream=True)
        assert world.spent("usd") > Decimal("0.9")
        if is_read:
            assert list(stream)
        del stream
        gc.collect()
        eventually(lambda: world.spent("usd") < Decimal("0.1"))
    assert len(list(world.guard.ledger.entries(kind="outcome"))) == 1
