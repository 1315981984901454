"""Stored history, the provider's own tools and unknown fields, inside a run."""

import asyncio
import copy
from decimal import Decimal

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import Denied, enforce_config
from sayso.llm.endpoints import Endpoint, recognise
from sayso.llm.exchange import Exchange
from sayso.llm.hosted import additions_to, use_limits
from sayso.llm.pinning import pin
from sayso.server.conversation import passages_of
from tests.llm.asking import HELLO, ask
from tests.llm.shapes import SEARCHES, STORED, UNKNOWN, ordinary, send

CONTEXT = 100_000
POLICY = {"models": {"*": {"context": CONTEXT}}}
AMPLE = {"tokens": 10**8}
ORDINARY = ordinary("Hello")


def reserved(world):
    return int(world.last("decision").leaf.charges["tokens"])


@pytest.mark.parametrize("case", SEARCHES)
def test_a_search_taints_and_is_reserved_wherever_it_is_asked_for(world, provider, case):
    with world.acting(POLICY, budget=AMPLE) as run:
        send(provider.url, *SEARCHES[case])
        assert run.tainted
    assert reserved(world) > CONTEXT


@pytest.mark.parametrize("redact", [False, True])
def test_a_tool_that_is_added_in_the_conversation_gets_a_limit(world, provider, redact):
    with world.acting(POLICY | {"redact": redact}, budget=AMPLE):
        send(provider.url, *SEARCHES["tool_addition"])
        send(provider.url, *SEARCHES["additional_tools"])
        send(provider.url, *SEARCHES["compaction"])
    added, additional, compacted = provider.bodies
    assert added["messages"][1]["content"][0]["tool"]["definition"]["max_uses"] == 20
    assert additional["max_tool_calls"] == 20
    assert compacted["messages"] == SEARCHES["compaction"][1]["messages"]


def test_a_model_whose_price_includes_its_search_needs_no_tool_fee(world):
    # The price goes by the host, so this request is admitted without being sent.
    endpoint = Endpoint("chat", "https://api.perplexity.ai", "/chat/completions")
    with world.acting(budget={"usd": 5}) as run:
        exchange = Exchange(world.guard, run, endpoint, b'{"model": "sonar", "max_tokens": 100}')
        exchange.admit()
        exchange.settle(sent=False)
        assert run.tainted


def test_a_search_tool_of_geminis_own_api_is_seen():
    tools = [{"functionDeclarations": [{"name": "pay"}]}, {"googleSearch": {}}]
    assert additions_to("gemini", {"tools": tools}).kinds == {"googleSearch"}


@pytest.mark.parametrize("case", STORED)
def test_stored_history_reserves_the_whole_context(world, provider, case):
    with world.acting(POLICY, budget=AMPLE):
        send(provider.url, *STORED[case])
    assert reserved(world) == CONTEXT + 100


def test_eight_continued_threads_at_once_cannot_overspend(world, provider):
    provider.usage = (CONTEXT, 5)  # $0.30 each
    provider.delay = 0.2
    thread = {"type": "continue", "previous_message_id": "msg_unseen"}

    async def eight():
        async with anthropic.AsyncAnthropic(base_url=provider.url, api_key="test") as client:
            options = {"model": "claude-sonnet-4-6", "max_tokens": 100, "messages": HELLO, "thread": thread}
            calls = [client.beta.messages.create(**options) for _ in range(8)]
            return await asyncio.gather(*calls, return_exceptions=True)

    with world.acting(POLICY, budget={"usd": 1}):
        refusals = [result for result in asyncio.run(eight()) if isinstance(result, Denied)]
    assert len(provider.received) == 8 - len(refusals) == 3
    assert world.spent("usd") <= 1


@pytest.mark.parametrize("name", UNKNOWN)
def test_an_unknown_field_is_sent_but_taints_and_reserves_the_whole_context(world, provider, name):
    api, fields = UNKNOWN[name]
    with world.acting(POLICY, budget=AMPLE) as run:
        send(provider.url, api, fields)
        assert run.tainted
    assert fields.items() <= provider.bodies[0].items()
    assert reserved(world) == CONTEXT + 100
    assert world.last("decision").get("unknown_fields") == [name]


@pytest.mark.parametrize("name", UNKNOWN)
def test_a_refusal_names_the_unknown_field_and_the_policy_can_vouch_for_it(world, provider, name):
    with world.acting(budget={"tokens": 5000}), pytest.raises(Denied, match=f"{name}.*`harmless_fields`"):
        send(provider.url, *UNKNOWN[name])
    assert provider.received == []
    with world.acting({"harmless_fields": [name]}, budget={"tokens": 5000}) as run:
        send(provider.url, *UNKNOWN[name])
        assert not run.tainted


def test_the_policy_cannot_vouch_for_a_field_that_is_known_to_add_something(world, provider):
    with world.acting({"harmless_fields": ["plugins"]}) as run:
        send(provider.url, *SEARCHES["plugins"])
        assert run.tainted


def test_a_field_name_that_could_be_personal_stays_off_the_record(world, provider):
    with world.acting():
        send(provider.url, "chat", {"jo@example.com": "hello"})
    assert world.last("decision").get("unknown_fields") == ["unnamed"]


@pytest.mark.parametrize("case", ORDINARY)
def test_an_ordinary_request_fits_a_small_budget_and_does_not_taint(world, provider, case):
    api, fields = ORDINARY[case]
    with world.acting(budget={"tokens": 5000}) as run:
        send(provider.url, api, fields)
        assert not run.tainted
    assert fields.items() <= provider.bodies[0].items()


WORDS = st.sampled_from([
    "type", "role", "user", "content", "tools", "tool", "definition", "add", "id", "messages", "input",
    "system", "plugins", "thread", "models", "compaction", "tool_addition", "namespace", "shell", "text",
    "environment", "extra_body", "tool_changes", "prompt", "resumption", "web_search", "tool_calls",
])  # fmt: skip
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@given(st.sampled_from(["chat", "responses", "messages"]), st.dictionaries(WORDS, VALUES, max_size=4))
def test_any_request_can_be_read_and_is_left_as_it_was(api, request):
    before = copy.deepcopy(request)
    use_limits(api, request, additions_to(api, request))
    list(passages_of(request))
    assert request == before


@pytest.mark.parametrize(
    ("path", "api"),
    [
        ("/openai/responses", "responses"),
        ("/openai/deployments/prod/embeddings", "embeddings"),
        ("/openai/deployments/prod/completions", "completions"),
        ("/openai/deployments/prod/images/generations", "other"),
        ("/language/:analyze-text", None),
    ],
)
def test_azures_shared_host_is_known_for_its_model_paths_alone(path, api):
    found = recognise("POST", f"https://team.cognitiveservices.azure.com{path}?api-version=1", None)
    assert (found and found.api) == api


def test_the_policy_names_the_model_behind_a_deployment(world, provider):
    client = openai.AzureOpenAI(azure_endpoint=provider.url, api_key="test", api_version="2024-10-21")
    limits = {"models": ["prod"], "pinned": True, "budget": {"usd": 5}}
    with client:
        with world.acting(**limits), pytest.raises(Denied, match="price is unknown"):
            client.chat.completions.create(model="prod", messages=HELLO)
        with world.acting({"models": {"prod": {"model": "gpt-5"}}}, **limits):
            client.chat.completions.create(model="prod", messages=HELLO)
    (body,) = provider.bodies
    assert body["model"] == "prod"
    assert body.keys().isdisjoint({"temperature", "top_p", "max_tokens"})
    assert world.spent("usd") == Decimal("0.0000625")


def test_a_deployment_inherits_the_settings_of_its_model(world, provider):
    models = {"prod": {"model": "sonar"}, "sonar": {"input": 100, "output": 0, "tool_fee": 0}}
    with world.acting({"models": models}, budget={"usd": 100}) as run:
        ask(provider, "chat", model="prod")
        assert run.tainted
    assert world.spent("usd") == Decimal("0.001")


def test_geminis_openai_compatible_endpoint_gets_no_seed(world, provider):
    with world.acting(pinned=True):
        ask(provider, "chat", model="gemini-2.5-flash", seed=7)
    assert "seed" not in provider.bodies[0]
    assert provider.bodies[0]["temperature"] == 0
    assert world.last("decision").get("unpinned") == {"seed": "the API has none"}
    assert "seed" not in enforce_config({"model": "gemini-2.5-flash", "messages": HELLO})
    assert "seed" in pin({}, "gemma-3-27b-it", "chat", "https://generativelanguage.googleapis.com")
    assert enforce_config({"model": "gemini-2.5-flash"}, api="gemini")["generationConfig"]["seed"] == 42
