"""The OpenAI Agents SDK: `runner = govern(agent, guard, identity, grant)`, then `runner.run(input)`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Unpack

from sayso.errors import ConfigError, needs_extra

with needs_extra("openai-agents"):
    from agents import Agent, HandoffOutputItem, Runner, RunResult, RunState
    from agents import RunResultStreaming as Streaming

from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.authority.limits import Request, build_limits
from sayso.guard.guard import Guard
from sayso.instrumentation.openai_models import on_model
from sayso.instrumentation.subagents import is_hooked
from sayso.integrations.governor import Governor, Options
from sayso.integrations.openai_hooks import Work, hook_agents, hook_model, said_in, working
from sayso.outbound import assigned
from sayso.spelling import unknown_key

Input = str | list[Any] | RunState[Any]


class GovernedRunner:
    """Runs one agent as `Runner` does, and takes the same options."""

    def __init__(self, agent: Agent[Any], governor: Governor, limits: Mapping[str, Request]) -> None:
        self.agent, self._governor, self._limits = agent, governor, limits

    @contextmanager
    def _working(self, input: Input, options: dict[str, Any], ends: bool = True) -> Iterator[Work | None]:
        governor = self._governor
        if not governor.enabled:
            yield None
            return
        hook_agents(self.agent, governor)  # the program may have added to them since
        work = self._resume(input) if isinstance(input, RunState) else self._begin(input, options)
        try:
            with assigned(working, work), assigned(on_model, hook_model), work.session.current():
                yield work
        except BaseException:
            ends = True
            raise
        finally:
            if ends:
                work.end()

    def _open(self, input: str | list[Any], trace: str | None) -> Work:
        session = self._governor.open(said_in(input), trace, self.agent.name)
        return Work(self._governor, self._limits, self.agent, session)

    def _begin(self, input: str | list[Any], options: dict[str, Any]) -> Work:
        conversation = getattr(options.get("session"), "session_id", None) or options.get("conversation_id")
        work = self._open(input, self._governor.trace_of(conversation))
        work.trusts_history = work.session.hears_user
        if options.get("previous_response_id") or options.get("conversation_id"):
            work.session.read("server", "the provider's copy of a conversation", "")
        return work

    def _resume(self, state: RunState[Any]) -> Work:
        pending = state._last_processed_response.functions if state._last_processed_response else []
        if not all(map(is_hooked, [state._current_agent, *(call.function_tool for call in pending)])):
            raise ConfigError("call `govern` on the agent before its state is made or loaded")
        trace = Work.trace_when_paused(self._governor.guard, state.get_interruptions())
        work = self._open(state._original_input, trace)
        if work.session.run and work.session.run.trace_id != trace:  # nothing tells what its agents have read
            work.session.read("pause", "the work before the pause", "")
        for item in state._session_items or state._generated_items:
            if isinstance(item, HandoffOutputItem):
                work.hand_to(item.target_agent)
        return work

    async def run(self, input: Input, **options: Any) -> RunResult:
        with self._working(input, options):
            return await Runner.run(self.agent, input, **options)

    def run_sync(self, input: Input, **options: Any) -> RunResult:
        with self._working(input, options):
            return Runner.run_sync(self.agent, input, **options)

    def run_streamed(self, input: Input, **options: Any) -> Streaming:
        with self._working(input, options, ends=False) as work:
            result = Runner.run_streamed(self.agent, input, **options)
        if work and result.run_loop_task:
            result.run_loop_task.add_done_callback(lambda _: work.end())
        return result


def govern(
    agent: Agent[Any],
    guard: Guard,
    identity: Identity | None = None,
    grant: Grant | str | None = None,
    *,
    agents: Mapping[str, Request] | None = None,
    **options: Unpack[Options],
) -> GovernedRunner:
    """Govern an agent and all that it can hand work to. `agents` narrows the grant of each, by its name.

    From now on those agents run only through a governed runner.
    """
    governor = Governor(guard, identity, grant, options)
    if governor.enabled:
        team = hook_agents(agent, governor)
        names = [each.name for each in team[1:]]
        for name, limits in (agents or {}).items():
            if name not in names:
                raise unknown_key("agents", name, names)
            build_limits(limits, guard.clock())
    return GovernedRunner(agent, governor, agents or {})
