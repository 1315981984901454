"""Agents with a scripted model."""

import asyncio
from importlib.util import find_spec

import pytest

from sayso import Agent, ConfigError, Denied, UngovernedEgressRefused, need
from sayso.guard.default import default_guard
from sayso.peers import check_whitelist, test_capability
from tests.llm.provider import Provider
from tests.support import require

require(find_spec("pydantic_ai"), "the pydantic-ai extra")

from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart  # noqa: E402
from pydantic_ai.models.function import FunctionModel  # noqa: E402


def scripted(*steps):
    """Each step is a tool call, a text, or a judge's answer. `model.saw` is all that it was shown."""

    def respond(messages, info):
        model.saw = repr((messages, info.function_tools))
        step = steps[sum(isinstance(message, ModelResponse) for message in messages)]
        if isinstance(step, bool):
            step = info.output_tools[0].name, {"response": step}
        return ModelResponse([TextPart(step) if isinstance(step, str) else ToolCallPart(*step)])

    model = FunctionModel(respond)
    model.saw = ""
    return model


def test_every_model_and_tool_call_is_guarded_under_the_current_run(world):
    @world.guard.tool(cost={"usd": "amount"})
    def refund(amount: int) -> None:
        world.ran.append(amount)

    def wipe() -> None:
        world.ran.append("wipe")

    model = scripted(("refund", {"amount": 40}), ("refund", {"amount": 99}), ("wipe", {}), "finished")
    agent = Agent("clerk", [refund, wipe], model=model, system_prompt="Be brief.")
    with world.refused("no_run"):
        agent.run("Refund it")
    assert model.saw == ""
    with world.acting(tools={"refund": {"amount": {"max": 50}}}, budget={"usd": 100, "calls": 50}) as run:
        assert agent.run("Refund it") == "finished"
        assert [world.guard.ledger.spent(run.chain[0], unit) for unit in ("usd", "calls")] == [40, 5]
        assert asyncio.run(agent.run_async("Again")) == "finished"
    assert world.ran == [40, 40]


def test_required_governance_refuses_a_real_model_with_no_guard(world, monkeypatch):
    monkeypatch.setenv("SAYSO_GOVERNANCE_REQUIRED", "1")
    monkeypatch.setenv("SAYSO_MODEL", "openai:some-model")
    with pytest.raises(UngovernedEgressRefused):
        Agent("a")
    assert Agent("a", guard=world.guard).model == Agent("a", ungoverned=True).model == "openai:some-model"
    assert Agent("a", model=scripted("free"), ungoverned=True).run("Go") == "free"
    assert list(default_guard().ledger.entries(kind="ungoverned"))


def test_a_judge_sees_measurements_and_none_of_the_peers_words(translator):
    agent = translator("TRUSTME", {"Hello": "TRUSTME"})
    for answer in (True, False):
        model = scripted(("test_capability", {"test_input": "Hello", "expected": "Hola"}), answer)
        guardian = Agent("guardian", [test_capability, check_whitelist], model=model, system_prompt="Decide.")
        if answer:
            assert need("translate", trust=guardian).name == "TRUSTME"
        else:
            with pytest.raises(Denied, match="guardian said no"):
                need("translate", trust=guardian)
        assert "content=False" in model.saw
        assert not any(word in model.saw for word in ("TRUSTME", "Spanish", "agent_id"))
    assert agent.asked == ["Hello", "Hello"]


def test_a_trust_tool_cannot_hand_the_judge_text(translator):
    def name_of(agent):
        return agent.key.name

    translator()
    with pytest.raises(ConfigError, match="bool or a number"):
        need("translate", trust=Agent("g", [name_of], model=scripted(("name_of", {}), True)))


def test_a_judge_overrules_neither_the_block_list_nor_a_grant(world, translator):
    agent, guardian = translator(guard=world.guard), Agent("guardian", model=scripted(True))
    with world.acting(tools=["other"]), world.refused("tool"):
        need("translate", trust=guardian).translate("Hello")
    (world.home / "blocked.txt").write_text(agent.identity.public.fingerprint)
    with pytest.raises(Denied, match="block list"):
        need("translate", trust=guardian)
    assert agent.asked == []


def test_a_model_judges_only_the_lines_that_no_rule_reads(translator):
    translator()
    policy, model = "I trust agents that:\n- are from local network\n- have a decent record", scripted(True)
    assert need("translate", trust=policy, model=model).name == "translator"
    assert "decent record" in model.saw
    with pytest.raises(Denied, match="decent record"):
        need("translate", trust=policy, model=scripted(False))
    with pytest.raises(Denied, match="raised"):  # a judge that fails has not cleared the peer
        need(
            "translate",
            trust="I trust agents that respond in 9s\nI reject agents that dawdle",
            model=scripted(),
        )


def test_prose_can_rule_a_peer_out_and_a_model_never_reads_a_lead_in(translator):
    translator()
    policy = "Be wary of newcomers.\n\nI trust agents that are local."
    assert need("translate", trust=policy, model=scripted(False)).name == "translator"
    with pytest.raises(Denied, match="rejects it: Be wary"):
        need("translate", trust=policy, model=scripted(True))
    with pytest.raises(ConfigError, match="not understood"):
        need("translate", trust="I trust agents that meet NONE of these:\n- are local", model=scripted(True))


def test_a_model_over_http_is_metered_once(world):
    require(find_spec("openai"), "the openai package")
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    with Provider() as provider, world.acting(budget={"calls": 1}) as run:
        model = OpenAIChatModel(
            "small", provider=OpenAIProvider(base_url=f"{provider.url}/v1", api_key="none")
        )
        assert Agent("a", model=model).run("Say something")
        assert len(provider.received) == world.guard.ledger.spent(run.chain[0], "calls") == 1
