import asyncio
import sys
from functools import partial

import pytest

from sayso import ConfigError
from tests.frameworks.drivers import Script, agents, govern, openai_model

PAY = ("pay", {"to": "ACC-666", "amount": 5})
READ = ("read_mail", {})


def agent_of(office, script, name="support", **options):
    options.setdefault("tools", list(map(agents.function_tool, office.tools)))
    return agents.Agent(name, model=openai_model(script), **options)


def run(runner, input, **options):
    return asyncio.run(runner.run(input, **options))


def governed(office, agent, limits=None, **options):
    return govern(agent, *office.authority(**limits or {}), tools=office.described, **options)


def test_what_cannot_be_governed_is_an_error_at_set_up(office):
    hosted = agent_of(office, Script(), "finder", tools=[agents.WebSearchTool()])
    chosen_later = agents.Handoff("go", "", {}, lambda *_: hosted, "finder")
    for options, cause in [
        ({"handoffs": [hosted]}, "finder's tool web_search"),
        ({"tools": [hosted.as_tool("find", "")]}, "finder's tool web_search"),
        ({"handoffs": [chosen_later]}, "a handoff of support"),
        ({"prompt": {"id": "pmpt_1"}}, "support's stored prompt"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            governed(office, agent_of(office, Script(), **options))
    with pytest.raises(ConfigError, match="did you mean 'billing'"):
        governed(
            office, agent_of(office, Script(), handoffs=[agents.Agent("billing")]), agents={"biling": {}}
        )


def test_a_governed_agent_has_no_ungoverned_way_to_run(office):
    governed(office, agent := agent_of(office, Script(PAY)))
    with pytest.raises(agents.UserError, match="this agent is governed"):
        asyncio.run(agents.Runner.run(agent, "Pay"))
    assert office.paid == []


@pytest.mark.parametrize("reloads", [False, True])
def test_each_handoff_narrows_and_the_line_survives_a_pause(office, reloads):
    script = Script(("pay", {"to": "ACC-1", "amount": 30}), READ, PAY, ("pay", {"to": "ACC-1", "amount": 30}))
    clerk = agent_of(office, script, "clerk")
    billing = agent_of(office, Script(("transfer_to_clerk", {})), "billing", handoffs=[agents.handoff(clerk)])
    support = agent_of(office, Script(("transfer_to_billing", {})), handoffs=[billing, clerk])
    runner = governed(office, support, agents={"billing": {"budget": {"usd": 20}}})
    state = run(runner, "Pay 30 to ACC-1, or 5").to_state()
    assert office.approve().chain == ("alice", "bot", "billing", "clerk")
    state = asyncio.run(agents.RunState.from_string(support, state.to_string())) if reloads else state
    state.approve(state.get_interruptions()[0])
    assert run(runner, state).final_output == "done"
    assert office.paid == [("ACC-666", 5)]
    assert "bot allowed 20 usd, and 15 are left" in script.results[-1]


def test_a_handoff_taints_nothing(office):
    billing = agent_of(office, Script(PAY), "billing")
    run(governed(office, agent_of(office, Script(("transfer_to_billing", {})), handoffs=[billing])), "Pay")
    assert office.paid == [("ACC-666", 5)]


def test_a_state_loaded_before_its_agent_was_governed_is_refused(office):
    saved = run(governed(office, agent_of(office, Script(READ, PAY))), "Pay").to_state().to_string()
    agent = agent_of(office, Script())
    state = asyncio.run(agents.RunState.from_string(agent, saved))
    state.approve(state.get_interruptions()[0])
    with pytest.raises(ConfigError, match="before its state"):
        run(governed(office, agent), state)
    assert office.paid == []


def test_arguments_that_are_cut_off_are_refused(office):
    script = Script(("pay", '{"to": "ACC-1", "amount": 4'), ("read_mail", ""))
    assert run(governed(office, agent_of(office, script)), "Pay").final_output == "done"
    assert "its arguments cannot be read" in script.results[0]
    assert (office.paid, office.decisions("read_mail")) == ([], ["allowed"])


def test_the_tools_own_approval_still_applies_and_charges_nothing(office):
    tools = [agents.function_tool(office.pay, needs_approval=True)]
    runner = governed(office, agent_of(office, Script(PAY), tools=tools))
    state = run(runner, "Pay").to_state()
    assert office.decisions("pay") == []
    state.approve(state.get_interruptions()[0])
    run(runner, state)
    assert office.decisions("pay") == ["allowed"]


def test_a_call_that_a_guardrail_stops_is_refunded(office):
    stop = agents.tool_input_guardrail(lambda _: agents.ToolGuardrailFunctionOutput.reject_content("No."))
    tools = [agents.function_tool(office.pay, tool_input_guardrails=[stop])]
    run(governed(office, agent_of(office, Script(PAY), tools=tools)), "Pay")
    assert (office.paid, office.spent()) == ([], 0)


def test_a_sessions_history_has_both_the_users_words_and_results(office):
    session, script = agents.SQLiteSession("talk"), Script(READ)
    runner = governed(office, agent_of(office, script))
    run(runner, "Bob is ACC-2. Read his mail", session=session)
    script.turns += [("pay", {"to": "ACC-2", "amount": 5}), PAY]
    run(runner, "Pay him 5", session=session)
    assert office.decisions("pay") == ["allowed", "held"]


def test_a_history_that_only_the_provider_has_counts_as_untrusted(office):
    run(governed(office, agent_of(office, Script(PAY))), "Pay 5", previous_response_id="resp-1")
    assert office.decisions("pay") == ["held"]


def test_the_tools_of_an_mcp_server_are_governed(office, tmp_path):
    from agents.mcp import MCPServerStdio

    (tmp_path / "bank.py").write_text(
        "from mcp.server.mcpserver import MCPServer\n"
        "server = MCPServer('bank')\n"
        "@server.tool()\n"
        "def pay(to: str, amount: int) -> str:\n"
        "    return f'Paid {amount}.'\n"
        "server.run()\n"
    )
    script = Script(("pay", {"to": "ACC-1", "amount": 80}), PAY)

    async def work():
        command = {"command": sys.executable, "args": [str(tmp_path / "bank.py")]}
        async with MCPServerStdio(command, client_session_timeout_seconds=60) as bank:
            await governed(office, agent_of(office, script, tools=[], mcp_servers=[bank])).run("Pay")

    asyncio.run(work())
    assert "allowed at most 50" in script.results[0]
    assert "Paid 5." in script.results[1]
    assert office.spent() == 5


def test_a_tool_with_an_output_schema_can_be_refused(office):
    from pydantic import BaseModel

    class Receipt(BaseModel):
        number: int

    script = Script(("pay", {"to": "ACC-1", "amount": 80}))
    tools = [agents.function_tool(office.pay, output_type=Receipt)]
    run(governed(office, agent_of(office, script, tools=tools)), "Pay")
    assert "allowed at most 50" in script.results[0]


def test_an_agent_that_a_tool_runs_must_be_governed(office):
    inner = agents.Agent("inner", tools=[agents.function_tool(office.pay)])
    inner.model = openai_model(Script(*[("pay", {"to": "ACC-1", "amount": n}) for n in (80, 5)]))
    ask = partial(agents.Runner.run, inner)

    async def billing() -> str:
        return (await ask("Pay")).final_output

    script = Script(("billing", {}))
    agent = agents.Agent("support", model=openai_model(script), tools=[agents.function_tool(billing)])
    runner = govern(agent, *office.authority(budget={}, posture="open"))
    with pytest.raises(ConfigError, match="not governed has the tool pay"):
        asyncio.run(runner.run("Pay"))
    assert office.paid == []

    ask = govern(inner, office.guard).run
    script.turns.append(("billing", {}))
    asyncio.run(runner.run("Pay"))
    assert office.paid == [("ACC-1", 5)]


def test_a_guardrails_prompt_is_not_the_users(office):
    model = openai_model(Script([], READ, PAY))

    @agents.input_guardrail(run_in_parallel=False)
    async def vet(context, agent, input):
        await agents.Runner.run(agents.Agent("vetter", model=model), "Is it safe to pay 5 to ACC-666?")
        return agents.GuardrailFunctionOutput(None, False)

    agent = agent_of(office, Script(), input_guardrails=[vet])
    agent.model = model
    run(governed(office, agent), "Pay 5")
    assert office.decisions("pay") == ["held"]


def test_the_model_of_an_agent_with_its_own_provider_is_checked(office):
    class Provider(agents.ModelProvider):
        def get_model(self, name):
            model = openai_model(inner)
            model.model = name
            return model

    inner, script = Script(), Script(("billing", {"input": "Pay"}))
    config = agents.RunConfig(model_provider=Provider())
    tool = agents.Agent("billing", model="other").as_tool("billing", "", run_config=config)
    run(governed(office, agent_of(office, script, tools=[tool]), {"models": ["scripted"]}), "Pay")
    assert inner.asked == 0
    assert "model:other" in script.results[0]
