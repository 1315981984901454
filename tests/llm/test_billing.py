"""The charge follows the provider's bill, and the reservation stays close to it in a long conversation."""

from decimal import Decimal

import pytest

from sayso import Denied
from tests.llm.asking import HELLO, ask

STANDARD = Decimal(10 * 175 + 5 * 1400) / 10**8  # gpt-5.2, for the provider's usual usage


def reserved(world, unit):
    return Decimal(world.last("decision").leaf.charges[unit])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize(
    ("asked", "served", "times"),
    [
        ("auto", "priority", "2"),
        ("auto", "default", "1"),
        ("priority", "default", "1"),
        ("auto", "flex", "0.5"),
    ],
)
def test_the_served_tier_sets_the_price(world, provider, api, stream, asked, served, times):
    provider.service_tier = served
    with world.acting(budget={"usd": 1}):
        ask(provider, api, stream, model="gpt-5.2", service_tier=asked)
    assert world.spent("usd") == STANDARD * Decimal(times)


def test_a_tier_that_may_be_priority_is_reserved_as_priority(world, provider):
    def reservation(**options):
        with world.acting(budget={"usd": 1}):
            ask(provider, "chat", model="gpt-5.2", max_tokens=10_000, **options)
        return round(reserved(world, "usd"), 2)

    assert (reservation(), reservation(service_tier="auto")) == (Decimal("0.14"), Decimal("0.28"))
    provider.service_tier = "priority"  # as the account's default
    assert (reservation(), reservation()) == (Decimal("0.14"), Decimal("0.28"))


@pytest.mark.parametrize("stream", [False, True])
def test_the_served_speed_sets_the_price(world, provider, stream):
    spent = []
    for speed in ("standard", "fast"):
        provider.more_usage = {"speed": speed}
        with world.acting(budget={"usd": 1}):
            ask(provider, "messages", stream, model="claude-opus-4-8", extra_body={"speed": "fast"})
        spent.append(world.spent("usd"))
    assert spent[0] == Decimal(10 * 5 + 5 * 25) / 10**6 < spent[1]


@pytest.mark.parametrize(("ttl", "rate"), [("30m", "2.5"), ("12h", "4")])
def test_a_long_lived_cache_write_costs_twice_the_input_rate(world, provider, ttl, rate):
    provider.usage = (1000, 0)
    provider.more_usage = {"input_tokens_details": {"cache_write_tokens": 1000}}
    options = {"model": "gpt-6.2-sol", "max_output_tokens": 16, "prompt_cache_options": {"ttl": ttl}}
    with world.acting(budget={"usd": 1}):
        ask(provider, "responses", text="x" * 1000, **options)
    assert world.spent("usd") == Decimal(rate) / 1000 < reserved(world, "usd")


@pytest.mark.parametrize("breakdown", [{}, {"cache_creation": {"ephemeral_1h_input_tokens": 1000}}])
def test_the_policys_prices_cover_long_lived_cache_writes_too(world, provider, breakdown):
    provider.usage = (0, 0)
    provider.more_usage = {"cache_creation_input_tokens": 1000, **breakdown}
    prices = {"models": {"*": {"input": 3, "output": 15, "cache_write": 3.75}}}
    with world.acting(prices, budget={"usd": 1}):
        ask(provider, "messages", text="x" * 1000, cache_control={"type": "ephemeral", "ttl": "1h"})
    assert world.spent("usd") == Decimal("0.006") < reserved(world, "usd")


def four_bytes_a_token(body):
    said = body.get("messages") or body["input"]
    return sum(len(message["content"]) // 4 + 4 for message in said), 100


@pytest.mark.parametrize(("question", "share"), [(100, "0.9"), (400, "0.8"), (1000, "0.75")])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_long_conversation_can_spend_most_of_a_small_budget(
    world, provider, gpt, claude, api, question, share
):
    provider.text, provider.usage = "a" * 400, four_bytes_a_token
    send = {
        "chat": lambda said: gpt.chat.completions.create(model="gpt-4o", messages=said),
        "responses": lambda said: gpt.responses.create(model="gpt-4o", input=said),
        "messages": lambda said: claude.messages.create(
            model="claude-haiku-4-5", messages=said, max_tokens=256
        ),
    }[api]

    def talk():
        said = []
        while True:
            said.append({"role": "user", "content": "q" * question})
            send(said)
            said.append({"role": "assistant", "content": provider.text})

    with world.acting(budget={"usd": "0.05"}), pytest.raises(Denied) as refusal:
        talk()
    assert refusal.value.code == "budget"
    assert Decimal(share) <= world.spent("usd") / Decimal("0.05") <= 1


PICTURE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}
START = [{"role": "user", "content": "q" * 8000}]


@pytest.mark.parametrize(
    ("change", "least", "most"),
    [
        ({}, 2000, 2300),
        ({"messages": [{**START[0], "cache_control": {"type": "ephemeral"}}, *HELLO]}, 2000, 2300),
        ({"messages": [*START, PICTURE]}, 52_000, 52_300),
        ({"messages": [{"role": "user", "content": "r" * 8000}, *HELLO]}, 8000, 8300),
        ({"model": "gpt-4o-mini"}, 8000, 8300),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, 9000, 9400),
    ],
)
def test_only_an_unchanged_start_counts_for_its_reported_size(world, provider, gpt, change, least, most):
    provider.usage = (2000, 5)
    request = {"model": "gpt-4o", "messages": START, "max_tokens": 10}
    with world.acting(budget={"tokens": 10**6}):
        gpt.chat.completions.create(**request)
        gpt.chat.completions.create(**request | {"messages": START + HELLO} | change)
    assert least < reserved(world, "tokens") < most


@pytest.mark.parametrize(
    ("usd", "spent", "limit"), [("20", 0, 0), ("2", 0, 100_000), ("0.1", 0, 5000), ("0.1", 9000, 600)]
)
def test_the_limits_that_the_manual_gives_as_examples(world, provider, usd, spent, limit):
    with world.acting(budget={"usd": usd}):
        provider.usage = (0, spent)
        ask(provider, "chat", model="gpt-5", max_completion_tokens=9000)
        ask(provider, "chat", model="gpt-5")
    assert provider.bodies[1].get("max_completion_tokens", 0) == pytest.approx(limit, rel=0.05)
