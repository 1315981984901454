"""An ungoverned sub-agent of another framework, in a process that has no adapter for that one."""

import subprocess
import sys

import pytest

from tests.frameworks.drivers import Script  # noqa: F401 (it requires the frameworks)

PROGRAM = """
import asyncio
from sayso import ConfigError, Grant, Guard, Identity

def pay() -> str:
    "Pay."
    print("paid")

async def pydantic(tool, authority=None):
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel
    capabilities = []
    if authority:
        from sayso.integrations.pydantic_ai import Governed
        capabilities = [Governed(*authority)]
    await Agent(TestModel(), tools=[tool], capabilities=capabilities).run("Go")

async def openai(tool, authority=None):
    import agents
    from agents.testing import ScriptedModel, assistant_message, function_call
    model = ScriptedModel([[function_call(tool.__name__, {}, call_id="1")], [assistant_message(".")]])
    agent = agents.Agent("a", model=model, tools=[agents.function_tool(tool)])
    if not authority:
        return await agents.Runner.run(agent, "Go")
    from sayso.integrations.openai_agents import govern
    await govern(agent, *authority).run("Go")

async def langchain(function):
    from langchain_core.tools import tool
    tool(function).invoke({"type": "tool_call", "id": "1", "name": "pay", "args": {}})

async def billing() -> str:
    await INNER(pay)

alice, bot = Identity.generate("alice"), Identity.generate("bot")
grant = Grant.issue(alice, to=bot.public, ttl="1h", tools=["billing"])
try:
    asyncio.run(OUTER(billing, (Guard(roots=[alice.public]), bot, grant)))
except ConfigError as error:
    print(error)
"""


@pytest.mark.parametrize("pair", ["pydantic langchain", "openai pydantic", "pydantic openai"])
def test_it_runs_no_tool_though_its_framework_is_imported_only_then(pair):
    outer, inner = pair.split()
    program = PROGRAM.replace("OUTER", outer).replace("INNER", inner)
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.startswith("a sub-agent that is not governed has the tool pay")
