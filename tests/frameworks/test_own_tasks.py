"""With no adapter, nothing hands the run to a framework's tasks: they must keep it by themselves."""

import asyncio

import pytest

from tests.frameworks.drivers import (
    ChatModel,
    Script,
    agents,
    create_agent,
    openai_model,
    pydantic_ai,
    pydantic_model,
)


async def with_pydantic(script, tool, streams):
    agent = pydantic_ai.Agent(pydantic_model(script), tools=[tool])
    if not streams:
        return await agent.run("Count")
    async with agent.run_stream_events("Count") as events:
        return [await asyncio.sleep(0.001) async for _ in events]


async def with_openai(script, tool, streams):
    agent = agents.Agent(name="bot", model=openai_model(script), tools=[agents.function_tool(tool)])
    config = agents.RunConfig(tracing_disabled=True)
    if not streams:
        return await agents.Runner.run(agent, "Count", run_config=config)
    result = agents.Runner.run_streamed(agent, "Count", run_config=config)
    return [await asyncio.sleep(0.001) async for _ in result.stream_events()]


async def with_langchain(script, tool, streams):
    agent = create_agent(ChatModel(script=script), [tool])
    if not streams:
        return await agent.ainvoke({"messages": "Count"})
    return [await asyncio.sleep(0.001) async for _ in agent.astream_events({"messages": "Count"})]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("drive", [with_pydantic, with_openai, with_langchain])
def test_a_frameworks_own_tasks_have_the_run(world, drive, streams):
    @world.guard.tool(effect="read")
    async def count(n: int) -> int:
        """Count."""
        world.ran.append(n)
        return n

    async def main():
        with world.acting():
            await drive(Script([("count", {"n": 1}), ("count", {"n": 2})]), count, streams)

    asyncio.run(main())
    assert sorted(world.ran) == [1, 2]
