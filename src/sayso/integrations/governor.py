"""What the adapters for agent frameworks share: whose run an agent acts in, and what its tools are.

The user and the conversation come from the application's context, never from a message.
An agent's own grant is never a way out of the run that it is called in.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypedDict, get_args
from weakref import WeakKeyDictionary

from pydantic import BaseModel, ValidationError

from sayso.authority.call import plain
from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.authority.limits import Request, build_limits
from sayso.authority.times import Duration
from sayso.errors import ConfigError, Denied
from sayso.guard.guard import Guard
from sayso.guard.run import Run
from sayso.instrumentation.subagents import in_governed_tool
from sayso.integrations.credentials import Credentials, GrantLike, UserId, user_id
from sayso.integrations.endings import Ending, Replies
from sayso.integrations.session import Session
from sayso.integrations.turn_check import TurnCheck
from sayso.pipeline import Description, Done, Parameters, TaskCheck, Tool
from sayso.recording.traces import new_trace_id
from sayso.spelling import did_you_mean, misspelling_of, unknown_key
from sayso.taint.provenance import Instructions

_descriptions: WeakKeyDictionary[Tool, Description] = WeakKeyDictionary()  # of the tools that adapters made
_COUNTED_LIMITS = ("budget", "per_user", "per_trace", "rate")  # a new link would start these afresh


class Options(TypedDict, total=False):
    """What every adapter takes. A function among them gets the framework's own context for the run."""

    tools: Mapping[str, Description]  # what `guard.tool` would be told about each
    user: UserId | Callable[[Any], UserId | None]  # the end user whom a run serves
    conversation: Callable[[Any], object]  # the conversation's id, in place of the framework's own
    replies: Replies  # what happens to a final reply that the record refutes
    done: Done  # claims and expected writes, which are checked when a run gives its final reply
    instructions: str  # fixed words of yours to trust, where the adapter cannot tell that they are fixed
    name: str  # the agent's name as a delegate
    limits: Request  # what its delegated grant is narrowed to
    wait: Duration  # how long a held call waits for a human before the agent pauses


class AgentTurn(NamedTuple):
    """What a framework knows about one run of its agent."""

    said: Sequence[str]  # the user's messages, of which the last is the task
    user: str | None = None
    conversation: object = None
    agent_name: str | None = None
    resumes: bool = False  # whether it carries on from a pause
    trace: str | None = None  # the trace that it had then, if `conversation` cannot tell
    id: str = ""  # the framework's name for this turn, if it keeps one across a pause
    instructions: Sequence[str] = ()  # the developer's fixed words, never those that a function built


def _check_options(options: Options) -> None:
    for key in options.keys() - Options.__annotations__.keys():
        raise unknown_key("the adapter's options", key, Options.__annotations__)
    if (replies := options.get("replies", "record")) not in get_args(Replies):
        raise ConfigError(f"replies: expected one of {', '.join(get_args(Replies))}, not {replies!r}")
    if not callable(user := options.get("user")):
        user_id(user)
    if "conversation" in options and not callable(options["conversation"]):
        raise ConfigError("conversation: expected a function of the framework's context")
    if not isinstance(options.get("instructions", ""), str):
        raise ConfigError("instructions: expected a string, since text from a function is never trusted")
    if (done := options.get("done")) is not None:
        TaskCheck(done)


def ungovernable(what: str, why: str) -> ConfigError:
    """The error for a part of an agent that sayso cannot check."""
    remedy = "Remove it, and give the agent only function tools"
    return ConfigError(f"{what} cannot be governed: {why}. {remedy}", code="ungovernable")


def validated(model: type[BaseModel] | None, tool: Tool, arguments: Any) -> Mapping[str, Any] | str:
    """The arguments as the tool will get them, or why it could not."""
    if not isinstance(arguments, dict):
        return "expected a JSON object"
    if model is None:
        return {**tool.defaults, **arguments}
    try:
        checked = model.model_validate(arguments)
    except ValidationError as error:
        return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
    return {**vars(checked), **(checked.model_extra or {})}


class Governor:
    """One agent's set-up. With no identity and grant, the agent acts within the run that it is called in."""

    def __init__(self, guard: Guard, identity: Identity | None, grant: GrantLike | None, options: Options):
        if not isinstance(guard, Guard) or (identity is not None and not grant):
            raise ConfigError(
                "expected a Guard, and then the agent's Identity and grant, or `grant=GrantFile(path)`,"
                " or nothing to act in the enclosing run"
            )
        _check_options(options)
        self.guard = guard
        self.enabled = guard.mode != "disabled"
        self._options = options
        self._credentials = Credentials(identity, grant) if grant else None
        self._limits = options.get("limits")
        self._wait = options.get("wait")
        self._described = dict(options.get("tools") or {})
        self._tools: dict[tuple[Any, ...], Tool] = {}
        self._checked: list[str] = []
        build_limits(self._limits or {}, guard.clock())
        for tool, description in self._described.items():  # a run's budget is checked against these costs
            if tool in guard.state.tools and guard.state.tools[tool] not in _descriptions:
                raise ConfigError(f"{tool} is described twice: by `guard.tool` and in `tools`")
            _descriptions[guard.state.describe(tool, **description)] = description

    def tool(self, name: str, function: Any, schema: Mapping[str, Any], about: str | None) -> Tool:
        """The tool behind a framework's name, function, JSON schema and description."""
        guard, tool, _ = getattr(function, "sayso_tool", (None, None, None))
        # A name means one tool to a guard, as to a grant, so a sub-agent pays what its parent would.
        tool = tool if guard is self.guard else self.guard.state.tools.get(name)
        if tool and tool not in _descriptions:
            return tool
        description = self._described.get(name, _descriptions[tool] if tool else {})
        parameters = Parameters.of_schema(schema)
        key = (name, parameters.names, repr(parameters.defaults), id(description) if description else None)
        if key not in self._tools:
            tool = self.guard.state.describe(name, parameters, about=about or "", **description)
            self._tools[key] = tool
            _descriptions[tool] = description
        return self._tools[key]

    def check_names(self, names: list[str]) -> None:
        """A misspelt description would leave a tool free of its cost. Tools may also come and go."""
        if names != self._checked:
            for name in self._described.keys() - names:
                if close := misspelling_of(name, set(names) - self._described.keys()):
                    raise ConfigError(f"tools: the agent has no tool {name!r}; {did_you_mean(close)}")
            self._checked = names

    def user_in(self, context: Any, default: str | None = None) -> str | None:
        """The end user, by the `user` option. `default` is the one that the framework itself names."""
        user = self._options.get("user", default)
        return user_id(user(context) if callable(user) else user)

    def conversation_in(self, context: Any, default: object) -> object:
        """The conversation's id, by the `conversation` option. `default` is the framework's own."""
        find = self._options.get("conversation")
        return find(context) if find else default

    def current_grant(self) -> Grant | None:
        """The grant that a run would start with now, if the agent has one of its own."""
        return self._credentials.current()[1] if self._credentials else None

    def _trace_of(self, grant: Grant, turn: AgentTurn) -> str | None:
        """One trace for each user's conversation. It outlasts a restart, a renewal and a change of key."""
        if turn.trace or turn.conversation is None:
            return turn.trace
        parts = [grant.links[0].lineage, grant.links[-1].first.holder.id, str(turn.conversation)]
        if turn.user is not None:
            parts.append(turn.user)
        return self.guard.recorder.redaction.digest_of("talk", *parts)

    def open(self, turn: AgentTurn) -> Session:
        """Start the run for one turn of work."""
        outer = self.guard.current_run()
        task = turn.said[-1] if turn.said else ""
        own = self._start(turn, outer, task)
        session = Session(self.guard, own, own) if own else Session(self.guard, outer)
        # Inside another run, a prompt may be what a model made of untrusted content.
        hears_user = not in_governed_tool() and not (outer and outer.tainted)
        session.hears_user = hears_user
        session.trust(map(Instructions, [self._options.get("instructions", ""), *turn.instructions]))
        session.trust(turn.said)
        if self._limits is not None or (own is None and in_governed_tool()):
            above = session.own
            name = self._options.get("name") or turn.agent_name or "sub-agent"
            session = self.delegate(session.run, name, self._limits, task)
            session.own += above
        session.hears_user = hears_user
        session.ending = Ending(
            session.run, self._options.get("replies", "record"), self._task_check(session, turn)
        )
        return session

    def _start(self, turn: AgentTurn, outer: Run | None, task: str) -> Run | None:
        """The agent's own run, or None if it simply acts in the enclosing one."""
        start = partial(self.guard.start, task=task, user=turn.user, wait=self._wait)
        if self._credentials:
            identity, grant = self._credentials.current()
            if outer is None:
                return start(identity, grant, trace_id=self._trace_of(grant, turn), from_human=True)
            if self._replaces(outer, grant):
                return start(identity, grant, trace_id=self._nested_trace(outer, turn))
        if outer and turn.user not in (None, outer.user):  # this is refused if the outer run has a user
            holder = outer.state.identity or outer.chain.holder
            wait = self._wait or outer.state.wait or None
            return start(holder, outer.chain.grant, trace_id=self._nested_trace(outer, turn), wait=wait)
        return None

    def _nested_trace(self, outer: Run, turn: AgentTurn) -> str | None:
        """A nested run keeps the outer trace, unless it is the first to name a user."""
        if turn.user is None or outer.state.user_tag:
            return None
        return self._trace_of(outer.chain.grant, turn) or new_trace_id()

    def _task_check(self, session: Session, turn: AgentTurn) -> TaskCheck | None:
        done = self._options.get("done")
        if done is None or session.run is None:
            return None
        name = f"{self._options.get('name', '')}:{len(session.run.chain.links)}:{turn.id}"
        return TurnCheck(done, session.run, name, resumes=turn.resumes)

    def _replaces(self, outer: Run, grant: Grant) -> bool:
        """Whether the agent's own grant is the narrower one. It cannot be a way out of the enclosing run."""
        ours = [link.lineage for link in grant.links]  # so that a renewal on either side makes no difference
        theirs = [link.lineage for link in outer.chain]
        is_foreign = any(a != b for a, b in zip(ours, theirs, strict=False))
        if is_foreign and self.guard.enforcing:
            reason = (
                f"{grant.holder.name}'s grant does not come from {outer.chain.holder.name}, in whose run it"
                " was called; give a sub-agent `limits` in place of a grant"
            )
            raise self.guard.recorder.refused(
                "run", Denied(reason, code="wider"), grant.holder, outer.trace_id
            )
        return is_foreign or len(ours) > len(theirs)

    def delegate(self, parent: Run | None, name: str, limits: Request | None, task: str = "") -> Session:
        """A sub-agent's run. When work resumes it has the same key, for approvals, and the same budget."""
        guard = self.guard
        limits = limits or {}
        if parent is None:
            return Session(guard, None)
        identity = Identity(guard.home.secret(f"agent:{parent.chain[0].first.holder.id}:{name}"), name)
        key = earlier = None
        if any(map(limits.get, _COUNTED_LIMITS)):
            key = "agent:" + guard.recorder.redaction.digest_of(
                parent.trace_id, parent.chain.lineage, name, plain(limits)
            )
            link = guard.ledger.fact(key)
            earlier = guard.ledger.grant(link.decode()) if link else None
        with parent.resumed():
            try:
                grant = _carried_on(earlier, parent) or parent.delegate(to=identity.public, **limits)
            except Denied as error:
                if guard.enforcing:
                    raise guard.recorder.refused("run", error, identity, parent.trace_id) from None
                return Session(guard, parent)
            run = guard.start(identity, grant, task=task, wait=self._wait)
        if key and grant is not earlier:
            run.state.record("agent", facts={key: grant.id.encode()})
        return Session(guard, run, run)


def _carried_on(earlier: Grant | None, parent: Run) -> Grant | None:
    """A sub-agent's earlier grant, unless it has expired. It follows a renewal of its parent's grant."""
    now = parent.guard.clock()
    if earlier is None:
        return None
    expires = earlier.links[-1].limits.expires
    if expires is not None and expires <= now:
        return None
    if earlier.links[-2].id == parent.chain.id or parent.state.identity is None:
        return earlier
    ttl = None if expires is None else min(expires, parent.limits.expires or expires) - now
    return earlier.renew(parent.state.identity, ttl=ttl, under=parent.chain.grant, now=now)


def texts(parts: str | Iterable[Any]) -> str:
    """The text in a message's content, whichever framework made it."""
    if isinstance(parts, str):
        return parts
    found = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "\n".join(text for text in found if isinstance(text, str))
