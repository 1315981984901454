"""Pydantic AI: `Agent(model, tools=[...], capabilities=[Governed(guard, identity, grant)])`.

This only translates between the framework's hooks and the pipeline. It is the innermost capability, so what
it checks is what runs.
"""

import copy
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from inspect import isgenerator, isroutine
from typing import Any, Unpack

from sayso.errors import ConfigError, Denied, Held, Unproven, needs_extra

with needs_extra("pydantic-ai"):
    from pydantic_ai import (
        ApprovalRequired,
        DeferredToolRequests,
        ExternalToolset,
        ModelRetry,
        RunContext,
        ToolFailed,
    )
    from pydantic_ai import messages as parts
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ToolFailedError, ToolRetryError
    from pydantic_ai.models import Model, ModelRequestContext, StreamedResponse
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.wrapper import WrapperModel

from sayso import pipeline
from sayso.authority.keys import Identity
from sayso.guard.guard import Guard
from sayso.instrumentation.subagents import is_hooked
from sayso.integrations.credentials import GrantLike
from sayso.integrations.endings import reply_text
from sayso.integrations.governor import AgentTurn, Governor, Options, texts, ungovernable, validated
from sayso.integrations.history import PastResult, parsed_arguments
from sayso.integrations.pauses import PausableCall, ToolPaused
from sayso.integrations.session import ModelCall, Session
from sayso.pipeline import Tool


def _outputs(spec: Any) -> Iterator[Any]:
    """What an `output_type` is made of."""
    if isinstance(spec, Sequence):
        for each in spec:
            yield from _outputs(each)
    elif type(spec).__module__ == "pydantic_ai.output":
        for marked in ("output", "outputs", "output_function"):
            yield from _outputs(getattr(spec, marked, ()))
    else:
        yield spec


def _said_in(messages: Sequence[parts.ModelMessage]) -> list[str]:
    """What the user said in a history. A prompt that follows a tool's result is that tool's extra content."""
    said = []
    for message in messages:
        for part in message.parts:
            if isinstance(part, parts.BaseToolReturnPart):
                break
            if isinstance(part, parts.UserPromptPart):
                said.append(texts(part.content))
    return said


def _fixed_instructions(agent: Any) -> list[str]:
    """The plain strings that an agent was built with. Those of one run or of a toolset are left out."""
    # Nothing public has these before a paused call resumes. If the framework moves them, less is trusted.
    given = [getattr(each, "instruction", None) for each in getattr(agent, "_instructions", ())]
    return [text for text in (*getattr(agent, "_system_prompts", ()), *given) if isinstance(text, str)]


def _results_in(messages: Sequence[parts.ModelMessage], start: int = 0) -> Iterator[PastResult]:
    """The outside content in a history, from the message at `start` on."""
    calls: dict[str, Any] = {}
    for index, message in enumerate(messages):
        call_id = ""
        for part in message.parts:
            if isinstance(part, parts.BaseToolCallPart):
                calls[part.tool_call_id] = part.args or {}
            elif index < start:
                continue
            elif isinstance(part, parts.BaseToolReturnPart):
                call_id = part.tool_call_id
                if part.content != "Final result processed.":  # the framework's own words
                    arguments = parsed_arguments(calls.get(call_id))
                    yield PastResult(
                        call_id, part.tool_name, part.content, arguments, part.outcome != "success"
                    )
            elif isinstance(part, parts.RetryPromptPart) and part.tool_name and isinstance(part.content, str):
                arguments = parsed_arguments(calls.get(part.tool_call_id))
                yield PastResult(part.tool_call_id, part.tool_name, part.content, arguments, failed=True)
            elif isinstance(part, parts.UserPromptPart) and call_id:
                yield PastResult(call_id, "", part.content)
            elif isinstance(part, parts.CompactionPart):
                yield PastResult("", "a summary", part.content or "...")


def _refuse_outsiders(native: Iterable[Any], definitions: Iterable[Any]) -> None:
    for tool in native:
        if not callable(tool) and tool.kind != "tool_search":  # which only finds function tools
            raise ungovernable(f"the native tool {tool.kind}", "the model's provider runs it")
    for tool in definitions:
        if tool.kind == "external":
            raise ungovernable(f"the external tool {tool.name}", "it runs outside the agent")


class _GovernedModel(WrapperModel):
    def __init__(self, model: Model, session: Session) -> None:
        super().__init__(model)
        self._session = session

    async def request(self, *args: Any, **kwargs: Any) -> Any:
        call = ModelCall(self._session, self.wrapped, self.model_name)
        work = partial(self.wrapped.request, *args, **kwargs)
        return await call.ask_async(work, lambda response: response.usage.total_tokens)

    @asynccontextmanager
    async def request_stream(self, *args: Any, **kwargs: Any) -> AsyncIterator[StreamedResponse]:
        self._session.ending.may_send_back = False  # the user sees a streamed reply as it is written
        async with ModelCall(self._session, self.wrapped, self.model_name) as call, AsyncExitStack() as stack:
            with call.inside():
                stream = await stack.enter_async_context(self.wrapped.request_stream(*args, **kwargs))
            try:
                yield stream
            finally:
                call.tokens = stream.get().usage.total_tokens


class Governed(AbstractCapability[Any]):
    """Governs every tool and model call of an agent. By default, the end user is the run's `user_id`."""

    _session: Session  # each run of the agent has its own copy of this capability
    _admitted: dict[str, dict[str, Any]]  # by call, the arguments that were checked

    def __init__(
        self,
        guard: Guard,
        identity: Identity | None = None,
        grant: GrantLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._governor = self._sayso_hook = Governor(guard, identity, grant, options)
        self._can_pause = False
        self._has_asked = False

    def get_ordering(self) -> CapabilityOrdering:
        """Come last, so that no other capability changes a call after its check."""
        return CapabilityOrdering(position="innermost")

    def for_agent(self, agent: Any) -> AbstractCapability[Any]:
        """Refuse what the agent is built with. What it gains later is refused before its model is asked."""
        if self._governor.enabled:
            leaves: list[Any] = []
            for toolset in agent.toolsets:
                toolset.apply(leaves.append)
            outside = [each.tool_defs for each in leaves if isinstance(each, ExternalToolset)]
            external = (replace(tool, kind="external") for tools in outside for tool in tools)
            _refuse_outsiders(agent.root_capability.get_native_tools(), external)
            for function in filter(isroutine, _outputs(agent.output_type)):
                self._require_guarded(function.__name__)
        return self

    def _require_guarded(self, name: str) -> None:
        if name not in self._governor.guard.state.tools:
            raise ungovernable(f"the output function {name}", "it is run as no tool, with no `@guard.tool`")

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        """Give each run its own copy."""
        if not self._governor.enabled:
            return AbstractCapability()
        return copy.copy(self)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        """Do the agent's work inside a run, and check how it ends."""
        governor = self._governor
        if sum(map(is_hooked, ctx.capabilities.values())) > 1:
            raise ConfigError("the agent has `Governed` twice, and each would charge every call")
        self._can_pause = DeferredToolRequests in _outputs(ctx.agent and ctx.agent.output_type)
        self._admitted = {}
        session = self._session = governor.open(self._turn(ctx))
        try:
            for past in _results_in(ctx.messages):
                session.read(past)
            await session.catch_up_async()
            with session.current():
                result = await handler()
                if not isinstance(result.output, DeferredToolRequests):
                    await session.ending.finish_async(reply_text(result.output))
                return result
        finally:
            session.end()

    def _turn(self, ctx: RunContext[Any]) -> AgentTurn:
        said = _said_in(ctx.messages)
        if ctx.prompt:
            said.append(texts(ctx.prompt))
        return AgentTurn(
            said,
            user=self._governor.user_in(ctx, ctx.user_id),
            conversation=self._governor.conversation_in(ctx, ctx.conversation_id),
            agent_name=ctx.agent.name if ctx.agent else None,
            resumes=not ctx.prompt,
            instructions=_fixed_instructions(ctx.agent),
        )

    async def after_output_process(self, ctx: RunContext[Any], *, output_context: Any, output: Any) -> Any:
        """Send a refuted reply back, unless it was streamed or the agent has no retries left."""
        ending = self._session.ending
        can_retry = ending.may_send_back and not ctx.partial_output and ctx.retry < ctx.max_retries
        if can_retry and (objection := await ending.objection_async(reply_text(output))):
            raise ModelRetry(objection)
        return output

    async def prepare_model_request(self, ctx: RunContext[Any], request_context: ModelRequestContext) -> Any:
        """Refuse tools that cannot be governed, and learn of the others."""
        offered = request_context.model_request_parameters
        _refuse_outsiders(offered.native_tools, offered.function_tools)
        if not self._has_asked:  # the results of deferred calls join the history after the run has begun
            self._has_asked = True
            messages = request_context.messages
            for past in _results_in(messages, len(messages) - 1):
                self._session.read(past)
            for definition in offered.function_tools:  # only now are they known, so only now can limits fit
                self._tool(ctx, definition)
            if self._session.run:
                self._session.guard.state.check_limits_apply(self._session.run.state.grant)
        self._governor.check_names([tool.name for tool in offered.function_tools])
        return request_context

    def get_wrapper_model(self, model: Model) -> Model:
        """Govern the model, or each one that it may fall back on."""
        if isinstance(model, FallbackModel):
            model = copy.copy(model)
            model.models = [self.get_wrapper_model(each) for each in model.models]
            return model
        return _GovernedModel(model, self._session)

    async def before_output_process(self, ctx: RunContext[Any], *, output_context: Any, output: Any) -> Any:
        """Refuse an output function that is not guarded."""
        if output_context.has_function and output_context.function_name:  # given for this run alone
            self._require_guarded(output_context.function_name)
        return output

    def _tool(self, ctx: RunContext[Any], definition: Any) -> Tool:
        found: Any = ctx.tool_manager and (ctx.tool_manager.tools or {}).get(definition.name)
        while hasattr(found, "source_tool"):
            found = found.source_tool
        signature = getattr(getattr(found, "call_func", None), "__self__", None)
        schema = definition.parameters_json_schema
        if single := getattr(signature, "single_arg_name", None):  # its fields are shown as the arguments
            schema = {"properties": {single: {}}}
        return self._governor.tool(
            definition.name, getattr(signature, "function", None), schema, definition.description
        )

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: dict[str, Any], handler: Any
    ) -> Any:
        """Take one tool call through the pipeline."""
        session = self._session
        tool = self._tool(ctx, tool_def)
        whole: Any = None
        failure = ""

        async def work() -> Any:
            nonlocal whole, failure
            try:
                whole = await handler(args)
                if isgenerator(whole):  # or it would run later, unscreened, when it is serialised
                    whole = list(whole)
            except (ToolRetryError, ToolFailedError) as error:
                failure = str(error)
                raise
            except ApprovalRequired as signal:
                raise ToolPaused(signal) from None
            if not isinstance(whole, parts.ToolReturn):
                return whole
            return [whole.return_value, whole.content] if whole.content else whole.return_value

        self._admitted[call.tool_call_id] = dict(args)
        try:
            request = session.request(call.tool_call_id, tool, validated(None, tool, args), ctx)
            place = ctx.conversation_id, call.tool_call_id
            pausable = PausableCall(request, place, may_be_resuming=ctx.tool_call_approved)
            result = await pipeline.complete_async(await pausable.admit_async(), work)
        except ToolPaused as paused:
            raise paused.signal from None
        except (Denied, Unproven) as error:
            if isinstance(error, Held) and self._can_pause and not ctx.tool_call_approved:
                raise ApprovalRequired({"hold": error.id, "reason": error.reason}) from None
            raise ToolFailed(str(error)) from None
        except (ToolRetryError, ToolFailedError) as error:
            if str(error) != failure:  # the screen changed the text, of which the error has a second copy
                raise ToolFailed(str(error)) from None
            raise
        finally:
            self._admitted.pop(call.tool_call_id, None)
        if not isinstance(whole, parts.ToolReturn):
            return result
        value, content = result if whole.content and isinstance(result, list) else (result, None)
        return replace(whole, return_value=value, content=content)

    async def before_tool_execute(self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any) -> Any:
        """Refuse arguments that have changed since their check."""
        if args != self._admitted.get(call.tool_call_id, args):
            remedy = "change them in `after_tool_validate`"
            raise ConfigError(f"a hook changed the arguments of {tool_def.name} after the check; {remedy}")
        return args
