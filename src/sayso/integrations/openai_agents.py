"""The OpenAI Agents SDK: `runner = govern(agent, guard, identity, grant)`, then `runner.run(input)`.

A governed agent runs only through its runner, which opens a run for each turn and checks how the turn ends.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from sayso.errors import ConfigError, needs_extra

with needs_extra("openai-agents"):
    from agents import Agent, HandoffOutputItem, RunConfig, RunContextWrapper, Runner, RunResult, RunState
    from agents import RunResultStreaming as Streaming

from sayso.authority.keys import Identity
from sayso.authority.limits import Request, build_limits
from sayso.guard.guard import Guard
from sayso.instrumentation.openai_models import on_model
from sayso.instrumentation.subagents import is_hooked
from sayso.integrations.credentials import GrantLike
from sayso.integrations.endings import reply_text
from sayso.integrations.governor import AgentTurn, Governor, Options
from sayso.integrations.openai_hooks import Work, hook_agents, hook_model, said_in, working
from sayso.llm.settings import settings_of
from sayso.outbound import assigned
from sayso.spelling import unknown_key

Input = str | list[Any] | RunState[Any]


class GovernedRunner:
    """Runs one agent as `Runner` does, and takes the same options."""

    def __init__(
        self,
        agent: Agent[Any],
        governor: Governor,
        limits: Mapping[str, Request],
        instructions: Sequence[str],
    ) -> None:
        self.agent = agent
        self._governor = governor
        self._limits = limits
        self._instructions = instructions

    @contextmanager
    def _working(self, input: Input, options: dict[str, Any], ends: bool = True) -> Iterator[Work | None]:
        governor = self._governor
        if not governor.enabled:
            yield None
            return
        hook_agents(self.agent, governor)  # the program may have added to them since
        if settings_of(governor.guard).redact:
            options["run_config"] = _without_traced_data(options.get("run_config"))
        work = self._resume(input, options) if isinstance(input, RunState) else self._begin(input, options)
        try:
            with assigned(working, work), assigned(on_model, hook_model), work.session.current():
                yield work
        except BaseException:
            ends = True
            raise
        finally:
            if ends:
                work.end()

    def _open(self, turn: AgentTurn) -> Work:
        session = self._governor.open(turn._replace(instructions=self._instructions))
        return Work(self._governor, self._limits, self.agent, session)

    def _begin(self, input: str | list[Any], options: dict[str, Any]) -> Work:
        conversation = getattr(options.get("session"), "session_id", None) or options.get("conversation_id")
        context = _wrapped(options.get("context"))
        conversation = self._governor.conversation_in(context, conversation)
        work = self._open(
            AgentTurn(said_in(input), self._governor.user_in(context), conversation, self.agent.name)
        )
        work.trusts_history = work.session.hears_user
        if options.get("previous_response_id") or options.get("conversation_id"):
            work.saw_unknown("the provider's copy of a conversation")
        return work

    def _resume(self, state: RunState[Any], options: dict[str, Any]) -> Work:
        pending = state._last_processed_response.functions if state._last_processed_response else []
        if not all(map(is_hooked, [state._current_agent, *(call.function_tool for call in pending)])):
            raise ConfigError("call `govern` on the agent before its state is made or loaded")
        given = options.get("context")
        user = self._governor.user_in(_wrapped(state._context if given is None else given))
        trace = Work.trace_when_paused(self._governor.guard, state.get_interruptions(), user)
        work = self._open(
            AgentTurn(said_in(state._original_input), user, None, self.agent.name, resumes=True, trace=trace)
        )
        if work.session.run and work.session.run.trace_id != trace:  # nothing tells what its agents have read
            work.saw_unknown("the work before the pause")
        for item in state._session_items or state._generated_items:
            if isinstance(item, HandoffOutputItem):
                work.hand_to(item.target_agent)
        return work

    async def run(self, input: Input, **options: Any) -> RunResult:
        """Like `Runner.run`."""
        with self._working(input, options) as work:
            result = await Runner.run(self.agent, input, **options)
            if work and not result.interruptions:
                await work.ending.finish_async(reply_text(result.final_output))
            return result

    def run_sync(self, input: Input, **options: Any) -> RunResult:
        """Like `Runner.run_sync`."""
        with self._working(input, options) as work:
            result = Runner.run_sync(self.agent, input, **options)
            if work and not result.interruptions:
                work.ending.finish(reply_text(result.final_output))
            return result

    def run_streamed(self, input: Input, **options: Any) -> Streaming:
        """Like `Runner.run_streamed`. If the final check fails, `stream_events` raises at its end."""
        with self._working(input, options, ends=False) as work:
            result = Runner.run_streamed(self.agent, input, **options)
            if work and result.run_loop_task:
                # A task of its own, so that the turn is checked even if nobody reads the events to their end.
                check = asyncio.create_task(_check_streamed(work, result, result.run_loop_task))
                check.add_done_callback(lambda _: work.end())
                vars(result)["stream_events"] = partial(_events_then, check, result.stream_events)
        return result


async def _check_streamed(work: Work, result: Streaming, run_loop: asyncio.Task[Any]) -> None:
    await asyncio.wait([run_loop])
    if not result.interruptions and result.final_output is not None:
        await work.ending.finish_async(reply_text(result.final_output))


async def _events_then(check: asyncio.Task[None], stream: Callable[[], Any]) -> AsyncIterator[Any]:
    async with aclosing(stream()) as events:
        async for event in events:
            yield event
    await asyncio.shield(check)


def _without_traced_data(config: RunConfig | dict[str, Any] | None) -> RunConfig | dict[str, Any]:
    """Prompts are redacted as they are sent, so the SDK's traces would upload what the provider never got."""
    if isinstance(config, RunConfig):
        return replace(config, trace_include_sensitive_data=False)
    return {**(config or {}), "trace_include_sensitive_data": False}


def _wrapped(context: Any) -> RunContextWrapper[Any]:
    """The application's context, in the form in which tools get it."""
    return context if isinstance(context, RunContextWrapper) else RunContextWrapper(context)


def govern(
    agent: Agent[Any],
    guard: Guard,
    identity: Identity | None = None,
    grant: GrantLike | None = None,
    *,
    agents: Mapping[str, Request] | None = None,
    **options: Unpack[Options],
) -> GovernedRunner:
    """Govern an agent and all that it can hand work to. `agents` narrows the grant of each, by its name.

    From now on those agents run only through a governed runner.
    """
    governor = Governor(guard, identity, grant, options)
    instructions = []
    if governor.enabled:
        team = hook_agents(agent, governor)
        # They are taken now, since text that replaces them later may have come from a tool.
        instructions = [each.instructions for each in team if isinstance(each.instructions, str)]
        names = [each.name for each in team[1:]]
        for name, limits in (agents or {}).items():
            if name not in names:
                raise unknown_key("agents", name, names)
            build_limits(limits, guard.clock())
    return GovernedRunner(agent, governor, agents or {}, instructions)
