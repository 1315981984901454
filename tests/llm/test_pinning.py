import copy

import pytest

from sayso import ConfigError, enforce_config
from tests.llm.asking import WAYS, ask

ALL = {"temperature": 0.0, "top_p": 1.0, "seed": 42}
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 50}}


def sampling(body):
    return {key: body[key] for key in (*ALL, "top_k") if key in body}


@pytest.mark.parametrize(
    ("api", "model", "options", "pinned"),
    [
        ("chat", "gpt-4o", {}, "temperature top_p seed"),
        ("chat", "llama3.2", {}, "temperature top_p seed"),
        ("chat", "o3", {}, "seed"),
        ("chat", "gpt-5", {}, "seed"),
        ("chat", "gpt-5.2", {}, "temperature top_p seed"),
        ("chat", "gpt-5.2", {"reasoning_effort": "low"}, "seed"),
        ("chat", "gpt-5.5", {}, "seed"),
        ("chat", "gpt-5.5", {"reasoning_effort": "none"}, "temperature top_p seed"),
        ("responses", "gpt-4o", {}, "temperature top_p"),
        ("responses", "gpt-5.2", {"reasoning": {"effort": "high"}}, ""),
        ("messages", "claude-sonnet-4-6", {}, "temperature"),
        ("messages", "claude-sonnet-4-6", THINKING, ""),
        ("messages", "claude-opus-4-7", {}, ""),
        ("messages", "claude-sonnet-5", {}, ""),
    ],
)
def test_the_provider_receives_what_each_family_accepts(world, provider, api, model, options, pinned):
    with world.acting(pinned=True):
        loose = {"temperature": 0.9, "top_p": 0.5, "seed": 7, "top_k": 40}
        assert ask(provider, api, model=model, extra_body=loose, **options)[0] == "Hello there."
    assert [sampling(body) for body in provider.bodies] == [{name: ALL[name] for name in pinned.split()}]
    assert world.last("decision").get("unpinned").keys() == ALL.keys() - pinned.split()


@pytest.mark.parametrize(("api", "stream", "is_async"), WAYS)
def test_every_way_of_calling_is_pinned_and_metered(world, provider, api, stream, is_async):
    with world.acting(pinned=True, budget={"tokens": 50_000}):
        assert ask(provider, api, stream, is_async)[0] == "Hello there."
    assert provider.bodies[0]["temperature"] == 0
    assert (world.spent("tokens"), world.last("outcome").leaf.decision) == (15, "ok")


def test_a_model_that_ignores_the_settings_is_recorded_as_unpinned(world, provider):
    with world.acting(pinned=True):
        ask(provider, "chat", model="google/gemini-3.5-flash")
    assert provider.bodies[0]["seed"] == 42
    assert world.last("decision").get("unpinned")["temperature"] == "the model ignores it"


def test_nothing_is_pinned_unless_the_grant_asks(world, provider):
    with world.acting():
        ask(provider, "chat", temperature=0.9)
    assert sampling(provider.bodies[0]) == {"temperature": 0.9}


def test_embeddings_have_no_sampling(world, provider, gpt):
    with world.acting(pinned=True, budget={"usd": 1}):
        assert gpt.embeddings.create(model="text-embedding-3-small", input="Hi").data[0].embedding
    assert sampling(provider.bodies[0]) == {}
    assert float(world.spent("usd")) == pytest.approx(10 * 0.02e-6)


def test_enforce_config_copies_and_reaches_nested_settings():
    schema = {"parameters": {"properties": {"temperature": {"type": "number"}, "top_k": {}}}}
    config = {
        "temperature": 1.3,
        "max_tokens": 5,
        "extra_body": {"top_k": 40, "min_p": 0.1, "deeper": [{"seed": 1, "mirostat_tau": 5}]},
        "tools": [schema],
    }
    before = copy.deepcopy(config)
    expected = {**ALL, "max_tokens": 5, "extra_body": {"deeper": [{"seed": 42}]}, "tools": [schema]}
    assert enforce_config(config) == expected
    assert config == before


@pytest.mark.parametrize(
    ("config", "added"),
    [
        ({}, ALL),
        ({"model": "llama3", "options": {}}, {"options": ALL}),
        ({"generationConfig": {"topK": 3}}, {"generationConfig": {"temperature": 0, "topP": 1, "seed": 42}}),
        ({"model": "gpt-4o", "input": "Hi"}, {"temperature": 0, "top_p": 1}),
        ({"model": "gpt-35-turbo"}, ALL),
        ({"input": "Hi"}, ALL),
        ({"temperature": 1, "options": {"timeout": 3}}, ALL),
        ({"options": {"top_k": 3}}, {**ALL, "options": ALL}),
        ({"llm": {"Temperature": 1, "top-k": 3}}, {**ALL, "llm": {"Temperature": 0}}),
        ({"llm": {"model": "o3", "temperature": 1}}, {**ALL, "llm": {"model": "o3", "seed": 42}}),
        (
            {"model": "o3", "spare": {"model": "gpt-4o", "temperature": 1}},
            {"seed": 42, "spare": {"model": "gpt-4o", **ALL}},
        ),
        ({"model": "openai/gpt-oss-20b"}, ALL),
        ({"model": "openai/gpt-6-sol"}, {"seed": 42}),
        ({"model": "claude-sonnet-4-20250514"}, {"temperature": 0}),
        ({"model": "claude-sonnet-4-6", "extra_body": {}}, {"extra_body": {"temperature": 0}}),
        ({"model": "us.anthropic.claude-opus-4-8-v1"}, {}),
    ],
)
def test_enforce_config_fits_the_model_and_the_api(config, added):
    assert enforce_config(config) == {**config, **added}


def test_enforce_config_names_what_it_cannot_take():
    endless = {}
    endless["again"] = endless
    for config, api, cause in ((None, None, "mapping"), (endless, None, "deeply"), ({}, "caht", "chat")):
        with pytest.raises(ConfigError, match=cause):
            enforce_config(config, api=api)


def test_the_seed_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("SAYSO_SEED", " 7 ")
    assert enforce_config({})["seed"] == 7
    for wrong in ("seven", "-1", "4294967295"):
        monkeypatch.setenv("SAYSO_SEED", wrong)
        with pytest.raises(ConfigError, match="SAYSO_SEED"):
            enforce_config({})
