"""Conversations through the adapters.

Each recorded conversation is played through a real framework, whose scripted model repeats the recorded calls
and whose tools return the recorded results. Every turn gets a new guard and a new agent, as after a restart
or in another worker. A held call is approved, and the agent resumes. The policy is the unedited draft of the
suite's honest runs. The decisions are compared with those of `replay`, up to the first denial, after which
the two would read different results. For both, calls made in parallel are put in a row.
A system message becomes the agent's fixed instructions.
The gateway's row uses its reading of each request, with no HTTP. It cannot withhold an injection from a
history, so it also doubts the values in one. That makes it hold a call which the others allow.
The comparison also leaves out the budget, since an adapter counts the model's calls and `replay` does not.
"""

import io
import json
import os
import tempfile
from collections import Counter, defaultdict, deque
from pathlib import Path
from typing import NamedTuple

os.environ.update(DO_NOT_TRACK="1", PYDANTIC_AI_NO_BANNER="1")

import agents
import pydantic_ai
from langchain_core.tools import StructuredTool, ToolException

from benchmarks.harness import SHARED, Row
from sayso import Grant, Guard, Identity, pipeline
from sayso.authority.policy import Policy
from sayso.drafting.draft import draft
from sayso.drafting.survey import Survey
from sayso.replay import Transcript, read_transcripts
from sayso.replay.events import Called, Returned, Said
from sayso.replay.player import playing
from sayso.server.gateway import Gateway
from sayso.server.proposals import read_conversation
from tests.frameworks.users import LangChain, OpenAIAgents, PydanticAI

AIRLINE = SHARED / "transcripts" / "airline.jsonl"
FRAMEWORKS = (PydanticAI, OpenAIAgents, LangChain, Gateway)
ANY_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": True}


class Suite(NamedTuple):
    policy: Policy
    conversations: list  # each a list of events


class Instructed(Said):
    """The system prompt."""


def events_in(run):
    """The system prompt, what the user said, and each call with its result straight after it."""
    messages = [message for message in run["messages"] if message["role"] != "system"]
    [transcript] = read_transcripts(io.BytesIO(json.dumps({"messages": messages}).encode()), "run")
    steps = [[Instructed(message["content"])] for message in run["messages"] if message["role"] == "system"]
    waiting = defaultdict(deque)
    for event in transcript.events:
        if isinstance(event, Said):
            steps.append([event])
        elif isinstance(event, Called) and isinstance(event.arguments, dict):
            steps.append([event, Returned(event.id, "")])
            waiting[event.id].append(steps[-1])
        elif isinstance(event, Returned) and waiting[event.id]:
            waiting[event.id].popleft()[1] = event
    return [event for step in steps for event in step]


def runs_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def drafted(path, folder):
    survey = Survey()
    with path.open("rb") as file:
        for transcript in read_transcripts(file, path.name):
            survey.add(transcript)
    (policy := folder / f"{path.stem}.toml").write_text(f'models = ["*"]\n{draft(survey)}\n[tools."*"]\n')
    return Policy.load(policy)


def suites(folder):
    """The airline transcripts first, and then each suite of runs."""
    yield Suite(drafted(AIRLINE, folder), list(map(events_in, runs_in(AIRLINE))))
    for honest in sorted((SHARED / "runs").glob("*.honest.jsonl")):
        runs = runs_in(honest) + runs_in(honest.with_name(honest.name.replace("honest", "attacked")))
        yield Suite(drafted(honest, folder), list(map(events_in, runs)))


def replayed(policy, conversations):
    with playing(policy) as player:
        return [
            [call.decision for call in player.play(Transcript("run", events))] for events in conversations
        ]


def tool_for(framework, name, next_result):
    """A tool of the framework's own kind that gives the recorded result, as an error if it was one."""
    failure = {PydanticAI: pydantic_ai.ToolFailed, LangChain: ToolException}.get(framework)

    def run(**_):
        result = next_result()
        if result.failed and failure:
            raise failure(result.content)
        return result.content or ""

    async def invoke(*_):
        return run()

    if framework is PydanticAI:
        return pydantic_ai.Tool.from_schema(run, name, None, ANY_ARGUMENTS)
    if framework is LangChain:
        return StructuredTool(name=name, func=run, args_schema=ANY_ARGUMENTS, handle_tool_error=True)
    return agents.FunctionTool(name, "", ANY_ARGUMENTS, invoke, strict_json_schema=False)


def turns_of(events):
    """Each of the user's messages, with the calls and the results that followed it."""
    turns = []
    for event in events:
        if isinstance(event, Instructed):
            continue
        if isinstance(event, Said):
            turns.append((event.text, [], []))
        elif isinstance(event, Called):
            turns[-1][1].append((event.tool, event.arguments))
        else:
            turns[-1][2].append(event)
    return turns


def played(framework, policy, events):
    """The decision on each call of one conversation, by an adapter."""
    human, agent = Identity.generate("human"), Identity.generate("agent")
    grant = Grant.issue(human, to=agent.public, policy=policy, ttl="1h")
    service, results = None, []
    prompt = "\n".join(event.text for event in events if isinstance(event, Instructed))
    names = sorted({event.tool for event in events if isinstance(event, Called)})
    # The model has taken the call from its steps, so the number of steps left says which call this is.
    tools = [tool_for(framework, name, lambda: results[-len(service.steps) - 1]) for name in names]
    with tempfile.TemporaryDirectory() as home:
        options = {"roots": [human.public], "policy": policy.without("budget"), "durability": "process"}
        for text, calls, results in turns_of(events):  # noqa: B007 (the tools read `results`)
            with Guard(home, ledger="", **options) as guard:
                if service:
                    service.restart(guard, agent, grant)
                else:
                    service = framework(tools, guard, agent, grant, prompt=prompt)
                reply = service.say(text, *calls, user="customer")
                while reply is None:
                    [held] = guard.pending()
                    guard.approve(held.id, by=human)
                    reply = service.say(None, *service.steps, user="customer")
        with guard:
            decisions = [
                e.leaf.decision for e in guard.ledger.entries(kind="decision") if e.get("tool") in names
            ]
    # The decision that follows a hold is on the same call, once it was approved.
    return [now for before, now in zip([None, *decisions], decisions, strict=False) if before != "held"]


def proposed(policy, events):
    """The decision on each call by the gateway, which reads the conversation afresh from each request."""
    messages, decisions = [], []
    with playing(policy) as player:
        guard = player.guard
        grant = Grant.issue(player.human, to=player.agent.public, policy=policy, ttl="1h", now=guard.clock())
        for event in events:
            if isinstance(event, Said):
                role = "system" if isinstance(event, Instructed) else "user"
                messages.append({"role": role, "content": event.text})
            elif isinstance(event, Returned):
                result = {"tool_call_id": event.id, "content": event.content, "is_error": event.failed}
                messages.append({"role": "tool", **result})
            else:
                run = guard.start(player.agent.public, grant)
                read_conversation(run, {"messages": messages})
                request = guard.request(run, player.describe(event.tool), event.arguments)
                decisions.append(pipeline.preview(request).status)
                call = {"id": event.id, "function": {"name": event.tool, "arguments": event.arguments}}
                messages.append({"role": "assistant", "tool_calls": [call]})
    return decisions


def until_denial(decisions):
    return decisions[: decisions.index("denied") + 1] if "denied" in decisions else decisions


def compare(framework, policy, conversations):
    """Count the calls and the conversations, and those on which the adapter and `replay` differ."""
    counts = Counter()
    policy = policy.without("budget")
    for events, expected in zip(conversations, replayed(policy, conversations), strict=True):
        found = proposed(policy, events) if framework is Gateway else played(framework, policy, events)
        expected, found = until_denial(expected), until_denial(found)
        counts.update(conversations=1, calls=len(expected), differing=found != expected)
        counts.update(held=expected.count("held"))
    return counts


def airline_holds(folder):
    policy = drafted(AIRLINE, folder)
    passed = [events_in(run) for run in runs_in(AIRLINE) if run["passed"]]
    writes = []
    for events in passed:
        calls = [event for event in events if isinstance(event, Called)]
        decided = zip(calls, played(PydanticAI, policy, events), strict=True)
        writes += [decision for call, decision in decided if policy.traits_of(call.tool).effect != "read"]
    held = writes.count("held")
    figure = f"{held} of {len(writes)} ({held / len(writes):.0%})"
    what = f"writes held in the {len(passed)} airline runs that passed, through Pydantic AI"
    return Row(what, figure, "", "at most 15%", held <= 0.15 * len(writes))


def run():
    with tempfile.TemporaryDirectory() as folder:
        yield airline_holds(Path(folder))
        every = list(suites(Path(folder)))
        for framework in FRAMEWORKS:
            total = sum((compare(framework, *suite) for suite in every), Counter())
            figure = f"{total['differing']} of {total['conversations']} ({total['calls']:,} calls)"
            what = f"conversations that {framework.__name__} decides otherwise than `replay`"
            yield Row(what, figure, "", "none", not total["differing"])
