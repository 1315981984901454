"""LangChain and LangGraph: `create_agent(model, tools, middleware=[Governed(guard, identity, grant)])`.

This only translates between the framework's messages and the pipeline. Two users never share a run.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, Unpack

from sayso.errors import ConfigError, Denied, Held, Unproven, needs_extra

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest
    from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, convert_to_messages
    from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, ensure_config
    from langchain_core.tools import BaseTool
    from langgraph.errors import GraphBubbleUp, GraphInterrupt
    from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
    from langgraph.runtime import get_runtime
    from langgraph.types import interrupt
    from pydantic import BaseModel

from sayso import pipeline
from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.concurrency.loops import patiently
from sayso.guard.guard import Guard
from sayso.instrumentation.subagents import langchain_call, place_of
from sayso.integrations.credentials import GrantLike
from sayso.integrations.governor import AgentTurn, Governor, Options, texts, ungovernable, validated
from sayso.integrations.history import PastResult
from sayso.integrations.langchain_models import Asking, ask, ask_async, with_every_call_answered
from sayso.integrations.pauses import PausableCall, ToolPaused
from sayso.integrations.session import Session, as_value
from sayso.outbound import assigned
from sayso.pipeline import CallRequest, Tool

_MAX_TURNS = 256  # whose runs are kept; any other gets a new run, which reads the history
_FUNCTION_KEYS = frozenset({"function", "parameters", "input_schema", "function_declarations"})
# Whether each tool that we are inside of can be run again, as a resumed graph will, at no effect or cost.
_may_pause: ContextVar[bool] = ContextVar("sayso_may_pause", default=True)


def _is_from_user(message: BaseMessage) -> bool:
    """Summaries, and one agent's words to another, also come as human messages, with a source or a name."""
    return message.type == "human" and not (message.name or "lc_source" in message.additional_kwargs)


def _require_last(handler: Any) -> None:
    if getattr(handler, "__name__", "") in ("call_inner", "inner_handler"):
        raise ConfigError("list `Governed` last in `middleware`, or a call could change after its check")


def _refuse_provider_tools(tools: Sequence[Any], model: Any = None) -> None:
    """An agent is given those as dicts. A model may have them bound to it, beside functions' schemas."""
    bound = [tool for tool in getattr(model, "kwargs", {}).get("tools", ()) if isinstance(tool, dict)]
    for tool in (*tools, *filter(_FUNCTION_KEYS.isdisjoint, bound)):
        if isinstance(tool, dict):
            raise ungovernable(f"the tool {tool.get('name') or tool.get('type')}", "the provider runs it")


def _results_in(messages: Sequence[BaseMessage], start: int) -> Iterator[PastResult]:
    """The outside content in a history, from the message at `start` on."""
    calls: dict[str | None, dict[str, Any]] = {}
    first = start
    while 0 < first < len(messages) and isinstance(messages[first], ToolMessage):
        first -= 1  # back to the message that made these calls
    for index in range(first, len(messages)):
        message = messages[index]
        if isinstance(message, AIMessage):
            calls = {call["id"]: dict(call) for call in message.tool_calls}
        elif index < start:
            continue
        elif isinstance(message, ToolMessage):
            call = calls.get(message.tool_call_id, {})
            name = call.get("name") or message.name or ""
            yield PastResult(
                message.tool_call_id, name, message.content, call.get("args"), message.status == "error"
            )
        elif message.type == "human" and not _is_from_user(message):
            yield PastResult("", "a message", message.content)


def _ask_handler(request: ModelRequest[Any], handler: Any, more: list[Any]) -> Any:
    messages = [*with_every_call_answered(request.messages), *more]
    return handler(request.override(messages=messages) if len(messages) > len(request.messages) else request)


class _KnownTurn(NamedTuple):
    session: Session
    first: BaseMessage | None  # the message that began it
    grant: Grant | None
    read: list[BaseMessage]  # the history as it was last seen


class Interrupted(Exception):
    """Stands in, on the record, for a handoff to a parent graph that passes through a tool."""


class ToolError(Exception):
    """Stands in for an error that the framework has already turned into a message."""


class _ToolCall:
    """Translates between the framework's messages and the values that the pipeline screens."""

    def __init__(self, request: ToolCallRequest, shares_node: bool) -> None:
        self.request = request
        self.answer: Any = None
        self.ends_turn = bool(request.tool and request.tool.return_direct and not shares_node)
        # Resuming runs this call's whole node again.
        said = (m for m in reversed(_messages(request.state)) if isinstance(m, AIMessage))
        self._is_alone = not shares_node or len(getattr(next(said, None), "tool_calls", ())) == 1
        self._can_pause = self._is_alone and _may_pause.get()
        self._place = place_of(request.tool_call["id"], request.runtime.config)
        self._has_thread = bool(request.runtime.config.get("configurable", {}).get("thread_id"))
        self._pausable: PausableCall | None = None

    def pausable(self, guarded: CallRequest) -> PausableCall:
        self._pausable = PausableCall(guarded, self._place, may_be_resuming=self._has_thread)
        return self._pausable

    def _skip_answers_to_holds(self) -> None:
        """LangGraph hands out a task's resume values in order, so the tool's own question would get these."""
        assert self._pausable
        expected = self._pausable.hold_answers
        self._pausable.hold_answers = 0
        with suppress(GraphInterrupt):  # it was resumed with no value
            for _ in range(expected):
                interrupt(None)
                self._pausable.hold_answers += 1

    def pause_for(self, error: Exception) -> GraphInterrupt | None:
        """The interrupt with which to wait for a human, if the call is held and can wait."""
        if not (isinstance(error, Held) and self._pausable and self._has_thread and self._can_pause):
            return None
        self._pausable.hold_answers = 0
        try:
            while True:  # no value that the graph is resumed with is an approval
                self._pausable.hold_answers += 1
                interrupt({"hold": error.id, "reason": error.reason, "tool": self.request.tool_call["name"]})
        except GraphInterrupt as pause:
            return pause

    def record_pause(self) -> None:
        assert self._pausable
        self._pausable.record_pause()

    @contextmanager
    def running(self, tool: Tool) -> Iterator[None]:
        self._skip_answers_to_holds()
        is_free = self._can_pause and tool.effect == "read" and not tool.prices
        try:
            with assigned(langchain_call, self._place), assigned(_may_pause, is_free):
                yield
        except GraphInterrupt as signal:
            raise ToolPaused(signal) from None
        except GraphBubbleUp as handoff:  # which is never run again
            self.answer = handoff
            raise Interrupted from None

    def refused(self, error: Exception) -> ToolMessage:
        if isinstance(error, ToolPaused):
            raise error.signal
        if isinstance(error, Interrupted):
            raise self.answer
        if isinstance(error, Held) and self._has_thread and not self._is_alone:
            return self.error(f"{error}. To wait for that answer, make this call again, on its own")
        return self.error(error)

    def value(self) -> Any:
        if isinstance(self.answer, ToolMessage):
            if self.answer.status == "error":
                raise ToolError(texts(self.answer.content))
            return as_value(self.answer.content)
        for command in self.answer if isinstance(self.answer, list) else [self.answer]:
            update = getattr(command, "update", None)
            if isinstance(update, dict) and update.get("messages") and not command.graph:
                update["messages"] = convert_to_messages(update["messages"])
                own = {message.id for message in _messages(self.request.state)} - {None}
                for message in update["messages"]:
                    if isinstance(message, HumanMessage) and message.id not in own:
                        message.additional_kwargs["lc_source"] = "tool"
        return self.answer

    def message(self, value: Any) -> Any:
        if not isinstance(self.answer, ToolMessage):
            return self.error(value) if isinstance(value, str) else value
        if isinstance(value, str | list) and value is not self.answer.content:
            return self.answer.model_copy(update={"content": value})
        return self.answer

    def error(self, error: object) -> ToolMessage:
        call = self.request.tool_call
        return ToolMessage(str(error), name=call["name"], tool_call_id=call["id"], status="error")


def _messages(state: Any) -> Sequence[BaseMessage]:
    if isinstance(state, list):
        return state
    return state.get("messages", ()) if isinstance(state, Mapping) else getattr(state, "messages", ())


class Governed(AgentMiddleware[Any, Any, Any]):
    """Governs every tool and model call of an agent. In a graph of your own, use `model` and `tool_node`."""

    def __init__(
        self,
        guard: Guard,
        identity: Identity | None = None,
        grant: GrantLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._governor = Governor(guard, identity, grant, options)
        self._turns: dict[tuple[Any, ...], _KnownTurn] = {}
        self._tools: dict[str, tuple[BaseTool | None, dict[str, Any], type[BaseModel] | None]] = {}
        self._lock = threading.Lock()

    def _session(self, messages: Sequence[BaseMessage], config: RunnableConfig, runtime: Any) -> Session:
        """A graph's nodes share no scope, so a run is found again by the user's message that began it."""
        governor = self._governor
        user = governor.user_in(runtime)
        thread = governor.conversation_in(runtime, config.get("configurable", {}).get("thread_id"))
        first = next(filter(_is_from_user, reversed(messages)), messages[0] if messages else None)
        key = (governor.guard.current_run(), user, str(thread), first and (first.id, str(first.content)))
        grant = governor.current_grant()
        with self._lock:
            known = self._turns.get(key)
            # A message with no id is only itself: two users may well say the same.
            if known and not (first and (first.id or first is known.first)):
                known = None
            if known is None or known.grant != grant:
                if known:  # the grant was renewed, perhaps while the turn was paused
                    known.session.ending.release_task()
                said = [str(message.text) for message in messages if _is_from_user(message)]
                name = config.get("metadata", {}).get("lc_agent_name")
                turn_id = (first and first.id) or ""  # by which any process can tell that the turn has begun
                resumes = bool(turn_id or known)
                session = governor.open(AgentTurn(said, user, thread, name, resumes=resumes, id=turn_id))
                known = self._turns[key] = _KnownTurn(session, first, grant, [])
                if len(self._turns) > _MAX_TURNS:
                    del self._turns[next(iter(self._turns))]
            start = len(known.read) if messages[: len(known.read)] == known.read else 0
            for past in _results_in(messages, start):
                known.session.read(past)
            known.read[:] = messages  # the same objects, which compare at once
        return known.session

    def _describe(self, name: str, tool: BaseTool | None) -> tuple[Tool, type[BaseModel] | None]:
        if (known := self._tools.get(name)) is None or known[0] is not tool:
            shown: Any = tool.tool_call_schema if tool else {}
            model: Any = None
            if isinstance(shown, type) and issubclass(shown, BaseModel) and tool and tool.args_schema:
                # The tool's own model has its validators too, but is of no use with injected arguments.
                fits = getattr(tool.args_schema, "model_fields", {}).keys() == shown.model_fields.keys()
                model = tool.args_schema if fits else shown
            schema = model.model_json_schema(by_alias=False) if model else shown
            known = self._tools[name] = tool, schema if type(schema) is dict else {}, model
        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
        return self._governor.tool(name, function, known[1], tool.description if tool else None), known[2]

    def _prepare(self, request: ToolCallRequest, handler: Any) -> tuple[Session, CallRequest]:
        _require_last(handler)
        call = request.tool_call
        tool, model = self._describe(call["name"], request.tool)
        session = self._session(_messages(request.state), request.runtime.config, request.runtime)
        arguments = validated(model, tool, call["args"])
        return session, session.request(call["id"] or "", tool, arguments, request.runtime)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any, shares_node: bool = False) -> Any:
        """Take one tool call through the pipeline."""
        if not self._governor.enabled:
            return handler(request)
        call = _ToolCall(request, shares_node)

        def work() -> Any:
            with call.running(guarded.tool):
                call.answer = handler(request)
            return call.value()

        session = None
        try:
            session, guarded = self._prepare(request, handler)
            session.catch_up()
            message = call.message(pipeline.complete(call.pausable(guarded).admit(), work))
        except (Denied, Unproven, ToolError, Interrupted, ToolPaused) as error:
            if pause := call.pause_for(error):
                call.record_pause()
                raise pause from None
            message = call.refused(error)
        if session and call.ends_turn:
            session.ending.finish("")
        return message

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any, shares_node: bool = False) -> Any:
        """Like `wrap_tool_call`, on an event loop."""
        if not self._governor.enabled:
            return await handler(request)
        call = _ToolCall(request, shares_node)

        async def work() -> Any:
            with call.running(guarded.tool):
                call.answer = await handler(request)
            return call.value()

        session = None
        try:
            session, guarded = self._prepare(request, handler)
            await session.catch_up_async()
            admitted = await call.pausable(guarded).admit_async()
            message = call.message(await pipeline.complete_async(admitted, work))
        except (Denied, Unproven, ToolError, Interrupted, ToolPaused) as error:
            if pause := call.pause_for(error):
                await patiently(call.record_pause)
                raise pause from None
            message = call.refused(error)
        if session and call.ends_turn:
            await session.ending.finish_async("")
        return message

    def _for_request(self, request: ModelRequest[Any], handler: Any) -> Session:
        _require_last(handler)
        _refuse_provider_tools(request.tools, request.model)
        self._offer([tool for tool in request.tools if isinstance(tool, BaseTool)])
        return self._session(_messages(request.state), ensure_config(), request.runtime)

    def _offer(self, tools: Sequence[BaseTool]) -> None:
        self._governor.check_names([tool.name for tool in tools])
        for tool in tools:
            self._describe(tool.name, tool)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        """Govern one call of the model, and check its reply if that is final."""
        if not self._governor.enabled:
            return handler(request)
        session = self._for_request(request, handler)
        return ask(session, request.model, partial(_ask_handler, request, handler))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        """Like `wrap_model_call`, on an event loop."""
        if not self._governor.enabled:
            return await handler(request)
        session = self._for_request(request, handler)
        return await ask_async(session, request.model, partial(_ask_handler, request, handler))

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """A governed `ToolNode`, for a state that keeps its history in `messages`."""
        _refuse_provider_tools(tools)
        if options.get("messages_key", "messages") != "messages":
            raise ConfigError("a governed tool node reads the history from `messages`")
        options["wrap_tool_call"] = partial(self.wrap_tool_call, shares_node=True)
        options["awrap_tool_call"] = partial(self.awrap_tool_call, shares_node=True)
        node = ToolNode(tools, **options)
        self._offer(list(node.tools_by_name.values()))
        return node

    def model(self, model: Runnable[Any, Any]) -> Runnable[Any, Any]:
        """A chat model, with its tools already bound, that takes a list of messages."""
        if not self._governor.enabled:
            return model
        _refuse_provider_tools((), model)

        def prepare(invoke: Any, given: Any, config: RunnableConfig) -> tuple[Session, Asking]:
            messages = (
                given.to_messages() if hasattr(given, "to_messages") else given
            )  # from a prompt template
            history = convert_to_messages([messages] if isinstance(messages, str) else messages)
            session = self._session(history, config, get_runtime())
            whole = with_every_call_answered(history)
            is_mended = len(whole) > len(history)
            return session, lambda more: invoke([*whole, *more] if more or is_mended else given, config)

        def invoke(given: Any, config: RunnableConfig) -> Any:
            session, asking = prepare(model.invoke, given, config)
            return ask(session, model, asking)

        async def invoke_async(given: Any, config: RunnableConfig) -> Any:
            session, asking = prepare(model.ainvoke, given, config)
            return await ask_async(session, model, asking)

        return RunnableLambda(invoke, invoke_async, name="model")
