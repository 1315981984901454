"""Each framework's own OpenAI model, against a provider on loopback."""

import asyncio

import pytest

from sayso import Denied
from tests.frameworks.drivers import agents, create_agent, for_langchain, for_pydantic, govern, pydantic_ai
from tests.llm.provider import Provider


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


def client_of(provider):
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="none")


async def ask_pydantic(provider, authority, streams):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client_of(provider)))
    agent = pydantic_ai.Agent(model, capabilities=[for_pydantic.Governed(*authority)])
    if not streams:
        return (await agent.run("Hello")).output
    async with agent.run_stream("Hello") as result:
        return await result.get_output()


async def ask_openai(provider, authority, streams):
    runner = govern(agents.Agent("support", model="gpt-4o"), *authority)
    models = agents.OpenAIProvider(openai_client=client_of(provider), use_responses=False)
    config = agents.RunConfig(model_provider=models)
    if not streams:
        return (await runner.run("Hello", run_config=config)).final_output
    result = runner.run_streamed("Hello", run_config=config)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def ask_langchain(provider, authority, streams):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="gpt-4o", base_url=f"{provider.url}/v1", api_key="none", streaming=streams)
    agent = create_agent(model, middleware=[for_langchain.Governed(*authority)])
    return (await agent.ainvoke({"messages": "Hello"}))["messages"][-1].text


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("ask", [ask_pydantic, ask_openai, ask_langchain])
def test_a_call_is_charged_once_or_never_sent(office, provider, ask, streams):
    authority = office.authority(models=["gpt-4o"], budget={"tokens": 10_000, "calls": 5})
    assert asyncio.run(ask(provider, authority, streams)) == "Hello there."
    assert (office.spent("calls"), office.spent("tokens")) == (1, 15)

    with pytest.raises(Denied, match="alice allowed only claude"):
        asyncio.run(ask(provider, office.authority(models=["claude*"], budget={}), streams))
    assert len(provider.received) == 1
    assert office.decisions("model:gpt-4o") == ["allowed", "denied"]


def test_a_model_that_hides_its_client_is_metered_on_the_wire(office, provider):
    from pydantic_ai.models.function import FunctionModel

    async def respond(*_):
        await client_of(provider).chat.completions.create(model="gpt-4o", messages=[])
        return pydantic_ai.ModelResponse([pydantic_ai.TextPart("done")])

    governed = for_pydantic.Governed(*office.authority(budget={"tokens": 10_000, "calls": 2}))
    agent = pydantic_ai.Agent(FunctionModel(respond, model_name="hidden"), capabilities=[governed])
    for _ in range(2):
        asyncio.run(agent.run("Hello"))
    assert (office.spent("tokens"), office.spent("calls")) == (30, 2)
    assert len(office.decisions("model:hidden")) == 1


def test_a_client_that_stays_in_the_process_is_still_checked(office, provider):
    from pydantic_ai.models.test import TestModel

    model = TestModel()
    model.client = client_of(provider)  # which it never uses
    agent = pydantic_ai.Agent(model, capabilities=[for_pydantic.Governed(*office.authority(models=["gpt*"]))])
    with pytest.raises(Denied, match="model:test"):
        asyncio.run(agent.run("Hello"))
    assert model.last_model_request_parameters is None  # it was never asked


@pytest.mark.parametrize("ask", [ask_pydantic, ask_openai, ask_langchain])
def test_outside_a_run_no_request_is_sent(office, provider, ask):
    with pytest.raises(Denied, match="no run is active"):
        asyncio.run(ask(provider, [office.guard], False))
    assert not provider.received
