"""What the adapters for agent frameworks share: whose run an agent acts in, and what its tools are."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict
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
from sayso.integrations.session import Session
from sayso.pipeline import Description, Parameters, Tool
from sayso.spelling import did_you_mean, misspelling_of, unknown_key

_descriptions: WeakKeyDictionary[Tool, Description] = WeakKeyDictionary()  # of the tools that adapters made


class Options(TypedDict, total=False):
    tools: Mapping[str, Description]  # what `guard.tool` would be told about each
    name: str  # the agent's name as a delegate
    limits: Request  # what its delegated grant is narrowed to
    wait: Duration  # how long a held call waits for a human before the agent pauses


def ungovernable(what: str, why: str) -> ConfigError:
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

    def __init__(self, guard: Guard, identity: Identity | None, grant: Grant | str | None, options: Options):
        if not isinstance(guard, Guard) or not isinstance(identity, Identity if grant else type(None)):
            raise ConfigError("expected a Guard, and then either the agent's Identity and grant, or neither")
        for key in options.keys() - Options.__annotations__.keys():
            raise unknown_key("the adapter's options", key, Options.__annotations__)
        self.guard, self.enabled = guard, guard.mode != "disabled"
        self._authority = (identity, Grant.parse(grant)) if identity and grant else None
        self._name, self._limits = options.get("name"), options.get("limits")
        self._wait, self._described = options.get("wait"), dict(options.get("tools") or {})
        self._tools: dict[tuple[Any, ...], Tool] = {}
        self._checked: list[str] = []
        build_limits(self._limits or {}, guard.clock())
        for tool, description in self._described.items():  # a run's budget is checked against these costs
            if tool in guard.state.tools and guard.state.tools[tool] not in _descriptions:
                raise ConfigError(f"{tool} is described twice: by `guard.tool` and in `tools`")
            _descriptions[guard.state.describe(tool, **description)] = description

    def tool(self, name: str, function: Any, schema: Mapping[str, Any]) -> Tool:
        """The tool behind a framework's name, function and JSON schema."""
        guard, tool, _ = getattr(function, "sayso_tool", (None, None, None))
        # A name means one tool to a guard, as to a grant, so a sub-agent pays what its parent would.
        tool = tool if guard is self.guard else self.guard.state.tools.get(name)
        if tool and tool not in _descriptions:
            return tool
        description = self._described.get(name, _descriptions[tool] if tool else {})
        parameters = Parameters.of_schema(schema)
        key = (name, parameters.names, repr(parameters.defaults), id(description) if description else None)
        if key not in self._tools:
            tool = self.guard.state.describe(name, parameters, **description)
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

    def trace_of(self, conversation: object) -> str | None:
        """One trace for a conversation, so that its taint outlasts a pause, a restart or a cut history."""
        if conversation is None or self._authority is None:
            return None
        identity, grant = self._authority
        return self.guard.recorder.redaction.digest_of(
            "talk", grant.links[0].id, identity.public.id, str(conversation)
        )

    def open(self, said: Sequence[str], trace: str | None = None, name: str | None = None) -> Session:
        """The run for one turn of work. `said` is the user's messages, of which the last is the task."""
        guard, outer, task = self.guard, self.guard.current_run(), said[-1] if said else ""
        session, is_top = Session(guard, outer), outer is None
        if self._authority and (outer is None or self._replaces(outer, self._authority[1])):
            (identity, grant), trace = self._authority, None if outer else trace
            own = guard.start(identity, grant, task=task, trace_id=trace, wait=self._wait, from_human=is_top)
            session = Session(guard, own, own)
        # Inside another run, a prompt may be what a model made of untrusted content.
        run, hears_user = session.run, not in_governed_tool() and not (outer and outer.tainted)
        if run and hears_user:
            for text in said:
                run.told(text)
        if self._limits is not None or (run is outer and in_governed_tool()):
            above = session.own
            session = self.delegate(run, self._name or name or "sub-agent", self._limits, task)
            session.own += above
        session.hears_user = hears_user
        return session

    def _replaces(self, outer: Run, grant: Grant) -> bool:
        """Whether the agent's own grant is the narrower one. It cannot be a way out of the enclosing run."""
        ours, theirs = grant.tokens, outer.chain.grant.tokens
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
        guard, limits = self.guard, limits or {}
        if parent is None:
            return Session(guard, None)
        identity = Identity(guard.home.secret(f"agent:{parent.chain[0].holder.id}:{name}"), name)
        key = grant = None
        if limits.get("budget") or limits.get("rate"):
            key = "agent:" + guard.recorder.redaction.digest_of(
                parent.trace_id, parent.chain.id, name, plain(limits)
            )
            link = guard.ledger.fact(key)
            grant = guard.ledger.grant(link.decode()) if link else None
        if grant and guard.clock() < (grant.links[-1].limits.expires or float("inf")):
            key = None
        else:
            try:
                grant = parent.delegate(to=identity.public, **limits)
            except Denied as error:
                if guard.enforcing:
                    raise guard.recorder.refused("run", error, identity, parent.trace_id) from None
                return Session(guard, parent)
        with parent.resumed():
            run = guard.start(identity, grant, task=task, wait=self._wait)
        if key:
            run.state.record("agent", facts={key: grant.id.encode()})
        return Session(guard, run, run)


def texts(parts: str | Iterable[Any]) -> str:
    """The text in a message's content, whichever framework made it."""
    if isinstance(parts, str):
        return parts
    found = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "\n".join(text for text in found if isinstance(text, str))
