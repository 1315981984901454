"""The side that calls: a provider that both sides have accepted, and its tools.

Every call goes through the caller's own pipeline, and its reply is never trusted. A provider is vetted for
each tool before that tool's first call, and again when the vetting no longer stands.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from sayso import pipeline
from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.authority.limits import Limits, Request, build_limits
from sayso.authority.times import seconds
from sayso.errors import ConfigError, Denied
from sayso.guard.guard import Guard
from sayso.guard.run import Run, current_run
from sayso.peers.cards import Card, Skill, Test
from sayso.peers.lists import Seen
from sayso.peers.provider import Ask, PeerGreeting, Provider, ledger_token
from sayso.peers.threads import awaited, callers_loop, in_thread, within
from sayso.peers.trust import default_trust
from sayso.peers.vetting import Candidate, Trust, host_refusal, shown
from sayso.pipeline import CallRequest, Tool, by_name

if TYPE_CHECKING:
    from sayso.peers.a2a_client import Remote

T = TypeVar("T")
MAX_TTL_ABROAD = 300  # seconds; it is short because our revocations never reach another ledger


@dataclass
class PeerConnection:
    """A provider, with the options that `need` was given.

    `tests` and `description` apply only to `matched`, the tool that fitted the need.
    """

    link: "Provider | Remote"
    matched: Skill
    guard: Guard
    rule: Trust | None
    timeout: float
    answer: Callable[[Any], Any] | None
    tests: list[Test]
    description: Mapping[str, Any]
    shares_ledger: bool = False
    suppliers: dict[str, "Supplier"] = field(default_factory=dict)  # by tool

    def caller(self) -> Identity:
        """Return the key that we call with: the current run's, or else the home's."""
        run = self.guard.current_run()
        return (run and run.state.identity) or self.guard.home.identity

    def ask(self, op: Any, **details: Any) -> Any:
        """Send one request to the provider, and return its result."""
        return self.link.ask(self.caller(), Ask(op, tools=self.link.digest, **details), self.timeout)

    def enter(self) -> None:
        """Have the provider vet us: knock, then answer its questions. Raises `Denied` if it refuses."""
        greeting: PeerGreeting = self.ask("knock")
        answer = self.answer
        run = self.guard.current_run()

        def respond() -> list[Any]:
            if answer:
                with suppress(Exception):  # a question that we cannot answer is just failed
                    return [awaited(answer(question)) for question in greeting.questions]
            return []

        held = run.chain.grant if run and run.state.identity else None
        grant = shown(held, greeting.roots, self.link.seen.key)
        try:
            self.ask("enter", answers=within(self.timeout, respond), grant=grant)
        except Denied as error:
            raise Denied(f"it refused this caller: {error.reason}", code="refused_by_peer") from None

    def once_entered(self, work: Callable[[], T]) -> T:
        """Do `work`. If the provider says that it has not vetted us, enter and try once more."""
        try:
            return work()
        except Denied as error:
            if error.code != "unvetted" or error.entry is not None:
                raise
        self.enter()
        return work()

    def described(self, skill: Skill) -> dict[str, Any]:
        """Return what the caller of `need` said about this tool."""
        return dict(self.description) if skill == self.matched else {}

    def is_write(self, skill: Skill) -> bool:
        """Whether either side declares the tool a write."""
        ours = self.guard.state.describe(skill.name, register=False, **self.described(skill))
        return skill.writes or ours.declared_effect not in (None, "read")

    def vetted(self, skill: Skill) -> "Supplier":
        """Vet the provider for a tool, unless an earlier vetting still stands."""
        peer = self.suppliers.get(skill.name)
        seen = self.link.seen
        trust = self.rule or default_trust(toward_own_process=not seen.address)
        if not (peer and peer.seen == seen and peer.is_accepted(trust)):
            peer = Supplier(self, skill)
            peer.vet(trust, host_refusal(self.link.card.url))
            self.suppliers[skill.name] = peer
        return peer


class Supplier(Candidate):
    """A provider, as it is vetted for one of its tools."""

    def __init__(self, connection: PeerConnection, skill: Skill) -> None:
        tests = connection.tests if skill == connection.matched else []
        if not tests and not connection.is_write(skill):
            tests = list(skill.examples)
        super().__init__(connection.guard, connection.link.seen, skill.name, tests, connection.timeout)
        self._connection = connection
        self._skill = skill
        self.tools = connection.link.digest

    def _timed(self, op: str, **details: Any) -> tuple[Any, float]:
        began = time.perf_counter()
        return self._connection.ask(op, **details), time.perf_counter() - began

    def _greet(self, trust: Trust) -> tuple[str, float]:
        connection = self._connection
        greeting, took = self._timed("knock", roots=trust.roots(self.guard, connection.caller().public))
        connection.shares_ledger = greeting.ledger == ledger_token(self.guard, connection.link.card.key)
        return greeting.grant, took

    def _try_out(self, test_input: Any, verb: str) -> tuple[Any, float]:
        """Send a test. A policy's verb, as in `translate "Hi" to "Hola"`, may name another of its tools."""
        connection = self._connection
        skill = self._skill
        if verb and not Card(1, "_", (skill,)).best(verb):
            skill = connection.link.card.best(verb) or skill
        if connection.is_write(skill):
            raise Denied(f"{skill.name} is a write, which is never used as a test")
        test = partial(self._timed, "test", tool=skill.name, arguments=skill.arguments(test_input))
        return connection.once_entered(test)


@dataclass(frozen=True)
class PeerTool:
    """One of a peer's tools. Call it like a function.

    Raises:
        Denied: Either side refused the call, so the tool did not run.
        Unproven: The call timed out, the tool failed in another process, or a proof did not confirm it.

    Example:
        translator.translate(text="Hello")
    """

    _connection: PeerConnection
    _skill: Skill
    _tool: Tool
    _proof: Callable[[Any], Any] | None  # the caller's own
    _provider: Provider | None  # set if both sides have one guard, so that a call is decided and charged once
    _granting: Request | None = None

    @classmethod
    def of(cls, connection: PeerConnection, skill: Skill) -> "PeerTool":
        """Describe a provider's tool for the caller's own pipeline."""
        guard = connection.guard
        link = connection.link
        described = connection.described(skill)
        if proof := described.pop("proof", None):
            proof = by_name(proof, {*skill.parameters, "result"}, f"the proof of {skill.name}")
        provider = link if isinstance(link, Provider) and link.runs_under(guard) else None
        if provider and not described:
            tool = provider.agent.tools[skill.name][0]
        elif provider and provider.agent.offers[skill.name].tool:
            raise ConfigError(f"`@guard.tool` describes {skill.name}, so `need` takes only a proof")
        else:
            tool = guard.state.describe(skill.name, register=False, **described)
        return cls(connection, skill, tool.changed(trusted=False), proof, provider)

    def granting(self, **limits: Unpack[Request]) -> "PeerTool":
        """Return the same tool, with the current run's grant narrowed and sent along in each call.

        Args:
            **limits: What `run.delegate` takes. By default the grant is for this tool only, and lasts 60
                seconds.

        Example:
            bank.refund.granting(budget={"usd": 45})(amount=40)
        """
        return replace(self, _granting=limits)

    async def call_async(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the tool from async code, without stalling the event loop."""
        return await in_thread(partial(self, *args, **kwargs))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        connection = self._connection
        skill = self._skill
        card = self._connection.link.card
        arguments = dict(zip(skill.parameters, args, strict=False), **kwargs)
        if len(arguments) < len(args) + len(kwargs):
            raise ConfigError(f"{skill.name} takes {', '.join(skill.parameters) or 'nothing'}, each once")
        supplier = connection.vetted(skill)
        run = connection.guard.current_run()
        if run is None and current_run():
            raise ConfigError(f"{card.name} was found under another guard than this run's")
        grant = None if self._granting is None else self._narrowed(run, self._granting)
        if self._provider:
            request, work = self._under_one_guard(self._provider, run, grant, arguments)
        else:
            request, work = self._sent(run, grant, arguments)
        provider_marks = request.outcome_marks

        def marks(status: str) -> dict[str, str]:
            ours = supplier.marks(status, own_proof=bool(self._proof))
            return {**ours, **provider_marks(status)} if provider_marks else ours

        exact = {"peer": supplier.seen.fingerprint or card.url}
        if grant:
            exact["sent"] = grant.id
        request = request.changed(backing="home", loop=callers_loop.get(), outcome_marks=marks, exact=exact)
        if self._proof:
            request, work = _proving(request, work, self._proof)
        return pipeline.call(request, work)

    def _under_one_guard(
        self, provider: Provider, run: Run | None, grant: Grant | None, arguments: dict[str, Any]
    ) -> tuple[CallRequest, Callable[[], Any]]:
        """Make one request that stands for both sides. It runs on the sent grant, if there is one."""
        connection = self._connection
        name = self._skill.name
        agent = provider.agent
        caller = connection.once_entered(partial(provider.accepted, Seen(connection.caller().public)))
        theirs = provider.guard.start(agent.identity, grant) if grant else None
        _, bind = agent.tools[name]
        request = provider.guard.request(theirs or run, self._tool, bind((), arguments))
        request = request.changed(objection=provider.objection(request), outcome_marks=caller.marks)
        return request, partial(within, connection.timeout, partial(provider.work, name, arguments, theirs))

    def _sent(
        self, run: Run | None, grant: Grant | None, arguments: dict[str, Any]
    ) -> tuple[CallRequest, Callable[[], Any]]:
        """Make the request for our side only. The provider makes one of its own."""
        connection = self._connection
        request = connection.guard.request(
            run, self._tool, arguments, objection=host_refusal(connection.link.card.url)
        )
        if grant and connection.shares_ledger:
            request = request.charging({})  # the provider charges the price to the sent grant
        elif grant:
            # We will not see what another ledger spends, so we pay the whole budget now.
            budget = _fixed_budget(grant.links[-1].limits)
            request = request.charging({**budget, "calls": budget["calls"] + 1})
        details = {"tool": self._skill.name, "arguments": arguments, "grant": str(grant or "")}
        return request, partial(connection.once_entered, partial(connection.ask, "call", **details))

    def _narrowed(self, run: Run | None, asked: Request) -> Grant:
        """Delegate the grant that is sent with a call."""
        if not (run and (key := self._connection.link.seen.key)):
            raise ConfigError("a grant is sent from inside `guard.acting(...)`, to a peer that has a key")
        limits: Request = {"tools": [self._skill.name], "ttl": 60, **asked}
        if not self._connection.shares_ledger:
            if seconds(limits["ttl"], "ttl") > MAX_TTL_ABROAD:
                raise ConfigError(f"ttl: a grant for another ledger lasts at most {MAX_TTL_ABROAD} s")
            # Our ledger will never see what is spent there, so no unit that we meter may be left open.
            budget = {**dict.fromkeys(run.limits.budget, 0), "calls": 1, **(limits.get("budget") or {})}
            limits |= {"budget": budget, "depth": 0}
            _fixed_budget(build_limits(limits, run.guard.clock()))  # refuse it before it is delegated
        return run.delegate(to=key, **limits)


def _fixed_budget(limits: Limits) -> dict[str, Decimal]:
    """Return the budget to pay in advance. One that renews could be spent twice, so it is an error."""
    fixed = {}
    for unit, amount in limits.budget.items():
        if not isinstance(amount, Decimal):
            raise ConfigError(f"budget.{unit}: a grant for another ledger needs a fixed amount, not {amount}")
        fixed[unit] = amount
    return fixed


def _proving(
    request: CallRequest, work: Callable[[], Any], proof: Callable[[Any], Any]
) -> tuple[CallRequest, Callable[[], Any]]:
    """Add the caller's proof to the tool's own. It may look at the reply, as `result`."""
    known = dict(request.given)

    def work_and_keep() -> Any:
        known["result"] = work()
        return known["result"]

    return request.changed(extra_proof=partial(proof, known)), work_and_keep


class Peer:
    """An agent that `need` found, and that both sides accepted.

    Its tools are its attributes. `peer["name"]` reaches any of them, even one called `name`, `card` or `key`.

    Attributes:
        name: The name that it gives itself. This proves nothing.
        key: The public key that it proved. None for a plain A2A agent.
        card: What it says that it offers.

    Example:
        translator = need("translate to Spanish")
        translator.translate(text="Hello")
    """

    def __init__(self, connection: PeerConnection) -> None:
        self._connection = connection
        self.card = connection.link.card
        self.key = connection.link.seen.key
        self._skills = {skill.name: skill for skill in self.card.skills}
        self.name = self.card.name

    def __getitem__(self, name: str) -> PeerTool:
        return PeerTool.of(self._connection, self._skills[name])

    def __getattr__(self, name: str) -> PeerTool:
        if name.startswith("_") or name not in self._skills:
            raise AttributeError(f"this peer has no tool {name!r}")
        tool = vars(self)[name] = self[name]
        return tool

    def __repr__(self) -> str:
        return f"<Peer {self.name}: {', '.join(self._skills)}>"


def connection_of(peer: Peer) -> PeerConnection:
    """Return the connection behind a peer."""
    # It is private because a public attribute would hide a tool of the same name.
    return peer._connection  # noqa: SLF001, RUF100
