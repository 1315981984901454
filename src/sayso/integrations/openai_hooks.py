"""The OpenAI Agents SDK has no middleware, so its agents and models are hooked one object at a time.

A hooked agent refuses to work outside a governed runner. A hooked model behaves as before there.
"""

import json
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing
from contextvars import ContextVar
from functools import partial
from inspect import isroutine
from typing import Any

from agents import Agent, FunctionTool, Handoff, ItemHelpers, Model, ToolSearchTool
from agents.function_schema import function_schema
from agents.run_internal.turn_preparation import get_model_selection
from agents.tool import _DEFAULT_FAILURE_HANDLED_ATTR
from agents.tool import _FailureHandlingFunctionToolInvoker as Invoker
from agents.tracing import FunctionSpanData, get_current_span
from agents.util._approvals import evaluate_function_tool_approval, parse_function_tool_arguments

from sayso import pipeline
from sayso.authority.limits import Request
from sayso.concurrency.loops import patiently, soon
from sayso.errors import ConfigError, Denied, Held, Unproven
from sayso.guard.guard import Guard
from sayso.instrumentation import openai_models, patching
from sayso.instrumentation.subagents import is_hooked
from sayso.integrations.governor import Governor, texts, ungovernable, validated
from sayso.integrations.history import PastResult, parsed_arguments
from sayso.integrations.session import ModelCall, Session
from sayso.outbound import assigned
from sayso.pipeline import OpenCall, Tool

# The SDK's items have no mark for an error. A result that opens like one vouches for no value.
_ERROR_OPENINGS = ("Error", "An error occurred while")
working: ContextVar["Work | None"] = ContextVar("sayso_work", default=None)
# False while the model is asked for an agent outside the team, such as a guardrail's, with its own prompt.
_for_the_team: ContextVar[bool] = ContextVar("sayso_for_the_team", default=False)


def said_in(input: str | list[Any]) -> list[str]:
    """What the user said in a run's input."""
    if isinstance(input, str):
        return [input]
    return [texts(item["content"]) for item in input if isinstance(item, dict) and item.get("role") == "user"]


def _handoffs(agent: Agent[Any]) -> list[Any]:
    """The agents that one can hand off to; None for any that is chosen only then."""
    return [h._agent_ref and h._agent_ref() if isinstance(h, Handoff) else h for h in agent.handoffs]


class Work:
    """One run of the SDK's loop: the agent that began it, and those that it has been handed to since."""

    trusts_history = False  # until the first model call, the user's messages in a history are the user's
    fault: ConfigError | None = None  # raised inside a tool, where the SDK would tell only the model

    def __init__(self, governor: Governor, limits: Mapping[str, Request], agent: Any, session: Session):
        self.governor = governor
        self.ending = session.ending
        self._limits = limits
        self._results_read: Counter[str] = Counter()  # by call id, since providers reuse them
        self._line = [(agent, session)]
        self._sessions = [session]
        self.decided: dict[tuple[str, str], OpenCall | Denied] = {}  # and not yet invoked

    @property
    def session(self) -> Session:
        """The session of the agent that has the work now."""
        return self._line[-1][1]

    def _delegate(self, agent: Agent[Any], task: str = "") -> Session:
        return self.governor.delegate(self.session.run, agent.name, self._limits.get(agent.name), task)

    def hand_to(self, agent: Agent[Any]) -> None:
        """Note whose turn it is. An agent that is new to this work gets a delegated grant."""
        for depth, (earlier, _) in enumerate(self._line):
            if earlier is agent:
                del self._line[depth + 1 :]
                return
        if not any(agent is each for each in _handoffs(self._line[-1][0])):
            raise ConfigError(f"nothing shows who handed the work to {agent.name}, so it has no grant")
        session = self._delegate(agent)
        session.known = self.session.known
        self._line.append((agent, session))
        self._sessions.append(session)

    async def below(self, agent: Agent[Any], task: str, run: Callable[[], Awaitable[Any]]) -> Any:
        """Run an agent that was called as a tool, on a delegated grant."""
        work = Work(self.governor, self._limits, agent, self._delegate(agent, task))
        try:
            with assigned(working, work), work.session.current():
                return await run()
        finally:
            work.end()

    def read(self, input: str | list[Any]) -> None:
        """Take in what is new in the history that the model is about to see."""
        session = self.session
        calls: dict[str, Any] = {}
        seen: Counter[str] = Counter()
        if self.trusts_history:
            session.trust(said_in(input))
        self.trusts_history = False
        for item in input if isinstance(input, list) else ():
            kind = item.get("type") or ""
            call_id = item.get("call_id") or item.get("id") or ""
            if kind == "function_call":
                calls[call_id] = item
            elif kind.endswith(("_call", "_call_output")) or kind == "compaction":
                seen[call_id] += 1
                output = item.get("output", item)
                is_handoff = type(output) is str and output == f'{{"assistant": "{self._line[-1][0].name}"}}'
                if seen[call_id] > self._results_read[call_id] and not is_handoff:
                    call = calls.get(call_id, {})
                    arguments = parsed_arguments(call.get("arguments"))
                    failed = type(output) is str and output.startswith(_ERROR_OPENINGS)
                    session.read(PastResult(call_id, call.get("name", ""), output, arguments, failed))
        self._results_read |= seen

    def saw_unknown(self, source: str) -> None:
        """Taint the run with content that the model can see and sayso cannot."""
        if self.session.run:
            self.session.run.saw("", f"{source} in the history")

    def pause(self, call_id: str) -> None:
        """The SDK's saved state has no room for our trace, so the ledger keeps it under the call's id."""
        guard = self.governor.guard
        run = self.session.run
        if run:
            key = _pause_key(guard, call_id, run.user)
            # An id that two traces have used tells nothing.
            trace = run.trace_id.encode() if guard.ledger.fact(key) in (None, run.trace_id.encode()) else b"?"
            run.state.record("pause", facts={key: trace})

    @staticmethod
    def trace_when_paused(guard: Guard, waiting: Iterable[Any], user: str | None) -> str | None:
        """The trace in which these calls were paused for this user, if the ledger can tell."""
        found = (guard.ledger.fact(_pause_key(guard, item.call_id, user)) for item in waiting)
        return next((trace.decode() for trace in found if trace and trace != b"?"), None)

    def end(self) -> None:
        """Withdraw the calls that were admitted but never run, and end the runs."""
        for running in self.decided.values():
            if isinstance(running, OpenCall):  # a guardrail stopped it, or the run was cancelled
                soon(partial(running.withdraw, "the agent did not run it"))
        for session in self._sessions:
            session.end()


def _pause_key(guard: Guard, call_id: str, user: str | None) -> str:
    parts = [call_id] if user is None else [call_id, user]
    return f"paused:{guard.recorder.redaction.digest_of(*parts)}"


def _current() -> Work:
    if (work := working.get()) is None:
        raise ConfigError("this agent is governed: run it with the runner that `govern` returned")
    return work


class _Hook:
    """Stands between the SDK and one function tool."""

    def __init__(self, tool: FunctionTool) -> None:
        self.tool = tool
        self.function = getattr(tool, "__wrapped__", None)
        self._invoker: Any = tool.on_invoke_tool
        self._invoke = getattr(self._invoker, "_invoke_tool_impl", self._invoker)
        self._model = None
        self._schema = tool.params_json_schema
        if isroutine(self.function):
            signature = function_schema(self.function, use_docstring_info=False, strict_json_schema=False)
            self._model = signature.params_pydantic_model
            self._schema = self._model.model_json_schema(by_alias=False)

    def describe(self, governor: Governor) -> Tool:
        return governor.tool(self.tool.qualified_name, self.function, self._schema, self.tool.description)

    def copy(self) -> FunctionTool:
        copy = object.__new__(type(self.tool))  # `copy.copy` would work out the strict schema again
        invoke: Any = self.invoke
        if isinstance(self._invoker, Invoker):
            invoke = Invoker(invoke, self._invoker._on_handled_error, function_tool=copy)
        vars(copy).update(vars(self.tool), _sayso_hook=self, needs_approval=self.needs_approval)
        copy.on_invoke_tool = invoke
        return copy

    async def _decide(self, work: Work, context: Any, call_id: str, given: Any) -> OpenCall | Denied:
        tool = self.describe(work.governor)
        request = work.session.request(call_id, tool, validated(self._model, tool, given), context)
        try:
            return await pipeline.admit_async(request)
        except Denied as refusal:
            return refusal

    async def needs_approval(self, context: Any, arguments: dict[str, Any], call_id: str) -> bool:
        work = _current()
        tool = self.tool
        pauses = tool.needs_approval is not False and (
            (await evaluate_function_tool_approval(tool, context, json.dumps(arguments), call_id)).outcome
            != "invoke"
        )
        if not pauses and not tool._is_agent_tool:
            decision = await self._decide(work, context, call_id, arguments)
            if not (pauses := isinstance(decision, Held)):
                work.decided[call_id, repr(arguments)] = decision
        if pauses:
            await patiently(partial(work.pause, call_id))
        return pauses

    async def _run_tool(self, context: Any, input: str) -> Any:
        """An MCP tool puts its unscreened result in the SDK's span, where an error later would leave it."""
        try:
            return await self._invoke(context, input)
        finally:
            span = get_current_span()
            if span and isinstance(span.span_data, FunctionSpanData):
                span.span_data.output = None

    async def invoke(self, context: Any, input: str) -> Any:
        work = _current()
        call_id = context.tool_call_id
        given = parse_function_tool_arguments(input or "{}")
        run = partial(self._run_tool, context, input)
        try:
            if self.tool._is_agent_tool:  # a delegation: only the calls that its agent makes are charged
                work.session.known.add(call_id)
                task = texts([(given or {}).get("input", input)])
                return await work.below(self.tool._agent_instance, task, run)
            decision = work.decided.pop((call_id, repr(given)), None)
            decision = decision or await self._decide(work, context, call_id, given)
            if isinstance(decision, Denied):
                raise decision
            return await pipeline.complete_async(decision, run)
        except (Denied, Unproven) as error:
            setattr(context, _DEFAULT_FAILURE_HANDLED_ATTR, True)  # so it need not fit the output schema
            return str(error)
        except ConfigError as error:
            work.fault = error if error.code == "ungovernable" else work.fault
            raise


def _hook_of(agent: Agent[Any], tool: Any) -> _Hook:
    if not isinstance(tool, FunctionTool):
        raise ungovernable(f"{agent.name}'s tool {tool.name}", "it is not a function tool")
    hooks: dict[int, _Hook] = vars(agent)["_sayso_hook"]
    if id(tool) not in hooks or hooks[id(tool)]._invoker is not tool.on_invoke_tool:
        if len(hooks) > 1000:  # tools from an MCP server are made anew for each turn
            hooks.clear()
        hooks[id(tool)] = _Hook(tool)
    return hooks[id(tool)]


async def _tools_for_turn(agent: Agent[Any], context: Any) -> list[Any]:
    """The SDK asks for these as each turn begins, which also tells whose turn it is."""
    if work := working.get():  # there is none while a saved state is loaded
        work.hand_to(agent)
    tools = await type(agent).get_all_tools(agent, context)
    return [tool if isinstance(tool, ToolSearchTool) else _hook_of(agent, tool).copy() for tool in tools]


def hook_agents(first: Agent[Any], governor: Governor) -> list[Agent[Any]]:
    """Hook an agent and every agent that it can reach, and return them."""
    patching.install(openai_models.PATCHES)
    team = [first]
    names = []
    for agent in team:
        if "capabilities" in vars(agent):
            raise ungovernable(f"the sandbox agent {agent.name}", "its tools are made while it runs")
        if agent.prompt:
            raise ungovernable(f"{agent.name}'s stored prompt", "the tools that it brings cannot be seen")
        vars(agent).setdefault("_sayso_hook", {})
        reached = _handoffs(agent)
        for tool in agent.tools:
            if isinstance(tool, FunctionTool) and tool._is_agent_tool:
                reached.append(tool._agent_instance)
            elif not isinstance(tool, ToolSearchTool):
                _hook_of(agent, tool).describe(governor)
                names.append(tool.name)
        for other in reached:
            if other is None:
                raise ungovernable(f"a handoff of {agent.name}", "it was not made by `handoff(agent)`")
            team += [] if any(other is each for each in team) else [other]
        vars(agent)["get_all_tools"] = partial(_tools_for_turn, agent)
    governor.check_names(names)
    return team


def hook_model(model: Any, agent: Agent[Any], config: Any) -> None:
    """Hook a model that the SDK's loop has chosen. Outside governed work, it behaves as before."""
    _for_the_team.set(is_hooked(agent))
    if not is_hooked(model):
        chosen = getattr(model, "model", None) or get_model_selection(agent, config)
        name = chosen if isinstance(chosen, str) else type(model).__name__
        respond = partial(_respond, model, name, model.get_response)
        stream = partial(_stream, model, name, model.stream_response)
        vars(model).update(_sayso_hook=True, get_response=respond, stream_response=stream)


def _answered(tools: list[Any], response: Any) -> int:
    """Returns the tokens used."""
    # The SDK would ask a human about arguments that it cannot parse. They are for the guard to refuse.
    for item in response.output:
        if item.type == "function_call" and parse_function_tool_arguments(item.arguments) is None:
            for tool in filter(is_hooked, tools):
                if tool.name == item.name:
                    tool.needs_approval = tool._sayso_hook.tool.needs_approval
    return int(response.usage.total_tokens) if response.usage else 0


def _model_call(model: Model, name: str, args: Any, kwargs: Any) -> tuple[ModelCall, list[Any]]:
    work = _current()
    given = dict(zip(("_", "input", "_", "tools"), args, strict=False), **kwargs)
    if work.fault:
        raise work.fault
    if _for_the_team.get():
        work.read(given["input"])
    return ModelCall(work.session, model, name), given["tools"]


async def _respond(model: Model, name: str, respond: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if working.get() is None:
        return await respond(*args, **kwargs)
    call, tools = _model_call(model, name, args, kwargs)
    count_tokens = partial(_answered, tools)
    response = await call.ask_async(partial(respond, *args, **kwargs), count_tokens)
    work = _current()
    if not (work.ending.may_send_back and _for_the_team.get() and "input" in kwargs):
        return response
    reply = _final_reply(response)
    objection = None if reply is None else await work.ending.objection_async(reply)
    if objection is None:
        return response
    again = partial(respond, *args, **{**kwargs, "input": _input_with(objection, response, kwargs)})
    second = await ModelCall(work.session, model, name).ask_async(again, count_tokens)
    second.usage.add(response.usage)
    return second


def _final_reply(response: Any) -> str | None:
    """The text of a response that ends the turn, or None if the agent has more to do."""
    if any(item.type not in ("message", "reasoning") for item in response.output):
        return None
    return "\n".join(filter(None, map(ItemHelpers.extract_last_text, response.output)))


def _input_with(objection: str, response: Any, given: Mapping[str, Any]) -> list[Any]:
    """The input that asks the model again. The SDK's own history gets neither the reply nor the objection."""
    feedback = {"role": "user", "content": objection}
    if given.get("conversation_id"):  # the provider has stored the input and the reply already
        return [feedback]
    return [*ItemHelpers.input_to_new_input_list(given["input"]), *response.to_input_items(), feedback]


def _stream(model: Model, name: str, stream: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    source = stream(*args, **kwargs)
    return _events(*_model_call(model, name, args, kwargs), source) if working.get() else source


async def _events(call: ModelCall, tools: list[Any], source: Any) -> AsyncIterator[Any]:
    async with call, aclosing(source):
        while True:
            with call.inside():
                event = await anext(source, None)
            if event is None:
                return
            if event.type == "response.completed":
                call.tokens = _answered(tools, event.response)
            yield event
