"""Agent frameworks.

The first rows time an adapter's own hook, inside a live run of the real framework: the hook with a tool that
does nothing, less the same call through `@guard.tool`, less what the framework spends on invoking the tool.
The two are timed in alternating rounds, and the median difference is shown. The tool takes a path under a
folder and a bounded number, which vary. The other rows time a whole run, with a scripted model call before
each tool call and after the last, all admitted and recorded. No peer is shown: the floor is the same agent
with no governance. LangChain wraps any middleware in tracing code of its own, so it is also shown with one
that does nothing. Times are CPU time with the ledger on SQLite, and wall-clock time on PostgreSQL, which
flushes every commit.
"""

import asyncio
import json
import os
import tempfile
import time
from statistics import median

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.prebuilt.tool_node import ToolCallRequest
from pydantic_ai.models.function import FunctionModel

from benchmarks.harness import Row, duration, on_postgres
from sayso import Grant, Guard, Identity
from sayso.integrations import langchain as for_langchain
from sayso.integrations import pydantic_ai as for_pydantic
from sayso.integrations.openai_agents import govern

TARGET = 50e-6
READS = {"read_file": {"effect": "read"}, "measure": {"effect": "read"}}


async def read_file(path: str, max_bytes: int = 1024) -> int:
    """Read a file."""
    return 1


def arguments(i):
    return {"path": f"/data/report-{i}.txt", "max_bytes": 1 + i % 4096}


async def rounds(works, count, turns=15, clock=time.process_time):
    """For each round, the time of one call of each work."""
    found = []
    for turn in range(turns):
        found.append([])
        for work in works:
            start = clock()
            for i in range(turn * count, (turn + 1) * count):
                await work(i)
            found[-1].append((clock() - start) / count)
    return found


def pydantic_agent(steps, tools, authority):
    def respond(messages, _):
        step = steps[len(messages) // 2 :][:1]
        return pydantic_ai.ModelResponse(
            [pydantic_ai.ToolCallPart(*step[0]) if step else pydantic_ai.TextPart(".")]
        )

    capabilities = [for_pydantic.Governed(*authority, tools=READS)] if authority else []
    agent = pydantic_ai.Agent(FunctionModel(respond), tools=tools, capabilities=capabilities)
    return lambda _: agent.run("Read the reports", usage_limits=pydantic_ai.UsageLimits(request_limit=None))


def openai_agent(steps, tools, authority):
    agent = agents.Agent("reader", model=ScriptedModel(), tools=list(map(agents.function_tool, tools)))
    runner = authority and govern(agent, *authority, tools=READS)

    def run(_):
        agent.model.extend([[function_call(*step, call_id=f"call-{i}")] for i, step in enumerate(steps)])
        agent.model.enqueue([assistant_message(".")])
        options = {"max_turns": 200}
        return (
            runner.run("Read the reports", **options)
            if runner
            else agents.Runner.run(agent, "Read the reports", **options)
        )

    return run


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


class Idle(AgentMiddleware):
    async def awrap_tool_call(self, request, handler):
        return await handler(request)

    awrap_model_call = awrap_tool_call


def langchain_agent(steps, tools, authority, history=(), otherwise=()):
    model = Scripted(messages=iter(()))
    middleware = [for_langchain.Governed(*authority, tools=READS)] if authority else otherwise
    agent = create_agent(model, tools, middleware=middleware)

    def run(_):
        calls = [{"name": name, "args": given, "id": f"call-{i}"} for i, (name, given) in enumerate(steps)]
        model.messages = iter([*(AIMessage("", tool_calls=[call]) for call in calls), "."])
        return agent.ainvoke({"messages": [*history, "Read the reports"]})

    run.middleware = middleware
    return run


async def in_pydantic(authority, compare):
    async def measure(ctx: pydantic_ai.RunContext) -> int:
        [governed] = [each for each in ctx.capabilities.values() if isinstance(each, for_pydantic.Governed)]
        definition, call = ctx.tool_manager.tools["read_file"].tool_def, pydantic_ai.ToolCallPart("read_file")

        def handler(args):
            return read_file(**args)

        async def hooked(i):
            options = {"call": call, "tool_def": definition, "args": arguments(i)}
            await governed.before_tool_execute(ctx, **options)
            await governed.wrap_tool_execute(ctx, **options, handler=handler)

        return await compare(hooked, lambda i: handler(arguments(i)))

    await pydantic_agent([("measure", {})], [measure, read_file], authority)(0)


async def in_openai(authority, compare):
    async def measure(ctx: agents.tool_context.ToolContext) -> int:
        bare, governed = ctx.agent.tools[1], (await ctx.agent.get_all_tools(ctx))[1]

        async def hooked(i):
            await governed.needs_approval(ctx, arguments(i), ctx.tool_call_id)
            await governed.on_invoke_tool(ctx, json.dumps(arguments(i)))

        return await compare(hooked, lambda i: bare.on_invoke_tool(ctx, json.dumps(arguments(i))))

    await openai_agent([("measure", {})], [measure, read_file], authority)(0)


async def in_langchain(authority, compare, history=()):
    reader, answer = tool(read_file), ToolMessage("1", tool_call_id="call")

    async def handler(request):
        await read_file(**request.tool_call["args"])
        return answer

    async def measure(runtime: ToolRuntime) -> int:
        """Time the hook."""

        def request(i):
            call = {"name": "read_file", "args": arguments(i), "id": "call"}
            return ToolCallRequest(call, reader, runtime.state, runtime)

        hook = run.middleware[0].awrap_tool_call
        return await compare(lambda i: hook(request(i), handler), lambda i: handler(request(i)))

    run = langchain_agent([("measure", {})], [measure, reader], authority, history)
    await run(0)


async def hooks(authority):
    guard = authority[0]
    direct, rows = guard.tool(read_file, name="read_direct", effect="read"), []
    history = [message for i in range(100) for message in (("user", f"Question {i}"), ("ai", "Answer."))]
    for name, inside in [
        ("Pydantic AI", in_pydantic),
        ("OpenAI Agents SDK", in_openai),
        ("LangChain", in_langchain),
        ("LangChain, 200 messages in the history", lambda *given: in_langchain(*given, history)),
    ]:

        async def compare(hooked, bare, name=name):
            before = len(guard.ledger)
            found = await rounds([hooked, bare, lambda i: direct(**arguments(i))], 200)
            assert len(guard.ledger) - before >= 4 * 200 * len(found), "every call is admitted and answered"
            added = median(ours - framework - call for ours, framework, call in found)
            beside = f"the guarded call itself: {duration(median(each[2] for each in found))}"
            rows.append(Row(f"added to a call: {name}", duration(added), beside, "≤ 50 µs", added <= TARGET))
            return 1

        await inside(authority, compare)
    return rows


async def whole_runs(authority, size, where="", clock=time.process_time):
    steps, rows = [("read_file", arguments(i)) for i in range(size)], []
    for name, build in [
        ("Pydantic AI", pydantic_agent),
        ("OpenAI Agents SDK", openai_agent),
        ("LangChain", langchain_agent),
    ]:
        works = [build(steps, [read_file], each) for each in (authority, None)]
        works += [build(steps, [read_file], None, otherwise=[Idle()])] if build is langchain_agent else []
        found = await rounds(works, *((3, 9) if size == 10 else (1, 3)), clock)
        ours, *floors = map(median, zip(*found, strict=True))
        named = zip(("ungoverned", "idle middleware"), floors, strict=False)
        beside = "; ".join(f"{what}: {duration(floor)} ({ours / floor:.2f}×)" for what, floor in named)
        rows.append(Row(f"a run of {size} tool calls{where}: {name}", duration(ours), beside))
    return rows


def run():
    os.environ.update(DO_NOT_TRACK="1", PYDANTIC_AI_NO_BANNER="1", LANGSMITH_TRACING="false")
    agents.set_tracing_disabled(True)
    alice, bot = Identity.generate("alice"), Identity.generate("bot")
    limits = {"path": {"under": "/data"}, "max_bytes": {"max": 4096}}
    grant = Grant.issue(alice, to=bot.public, ttl="1h", tools={"read_*": limits, "measure": {}})
    with tempfile.TemporaryDirectory() as home, Guard(home, roots=[alice.public]) as guard:
        yield from asyncio.run(hooks((guard, bot, grant)))
        for size in (10, 100):
            yield from asyncio.run(whole_runs((guard, bot, grant), size))
    with on_postgres(), tempfile.TemporaryDirectory() as home, Guard(home, roots=[alice.public]) as guard:
        yield from asyncio.run(whole_runs((guard, bot, grant), 10, " on PostgreSQL", time.perf_counter))
