"""The side that is called: it vets its callers, and runs its tools for those that it accepts.

No tool runs for a caller whose vetting does not stand, and every call goes through the provider's pipeline.
"""

import time
from contextlib import nullcontext
from functools import partial
from hashlib import blake2b
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from sayso import pipeline
from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.authority.limits import Limits
from sayso.authority.refusals import Refusal
from sayso.errors import ConfigError, Denied, Unproven
from sayso.guard.guard import Guard
from sayso.guard.run import Run
from sayso.peers.agent import Agent
from sayso.peers.lists import BLOCKED, Seen
from sayso.peers.threads import awaited, callers_loop, within
from sayso.peers.trust import default_trust
from sayso.peers.vetting import Candidate, Trust, refused, shown
from sayso.pipeline import CallRequest

EXTENSION = "urn:sayso:peers:1"
MAX_MESSAGE = 8 << 20
MAX_CALLERS = 10_000
CHALLENGE_SECONDS = 30


class Ask(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A caller's request.

    A caller first knocks, and gets a `PeerGreeting`. It then enters with its answers to the greeting's
    questions. After that it may test or call.
    """

    op: Literal["knock", "enter", "test", "call"]
    tool: str = ""
    arguments: dict[str, Any] = {}
    roots: list[str] = []  # whose grants the caller would like to see
    grant: str = ""  # on entering, the caller's own; with a call, one made out to the provider
    answers: list[Any] = []
    tools: str = ""  # the digest of the card that the caller vetted


class PeerGreeting(Struct, frozen=True):
    """The answer to a knock: questions to answer, the humans whose grants count, and the provider's own
    grant.

    `ledger` lets a caller tell whether it shares the provider's ledger.
    """

    questions: list[Any] = []
    roots: list[str] = []
    grant: str = ""
    ledger: str = ""


class SignedReply(Struct, frozen=True, omit_defaults=True):
    """What a provider signs in answer to the request whose id is `to`. With a `code`, it is an error."""

    v: Literal[1]
    to: str
    result: Any = None
    code: Annotated[str, Meta(pattern=r"^[a-z_]{0,24}\Z")] = ""
    reason: str = ""
    ran: bool = False


def ledger_token(guard: Guard, provider: str) -> str:
    """Return a token that only those who share this ledger, and so the home's secret, can work out."""
    return blake2b(provider.encode(), key=guard.home.secret(f"peers:{guard.ledger.key}")).hexdigest()


def usable(guard: Guard) -> Guard:
    """Return the guard. Raises `ConfigError` if it is disabled, since vetting needs a record."""
    if guard.mode == "disabled":
        raise ConfigError("a disabled guard keeps no record, so it cannot vet peers")
    return guard


class Customer(Candidate):
    """A caller, as a provider vets it.

    Its tests are the answers that it entered with, and its time runs from its knock.
    """

    def __init__(self, provider: "Provider", seen: Seen, entering: Ask, took: float) -> None:
        agent = provider.agent
        super().__init__(agent.guard, seen, f"calls to {agent.name}", agent.challenge, CHALLENGE_SECONDS)
        self._questions = provider.questions
        self._entering = entering
        self._took = took

    def _greet(self, trust: Trust) -> tuple[str, float]:
        return self._entering.grant, self._took

    def _try_out(self, test_input: Any, verb: str) -> tuple[Any, float]:
        return self._entering.answers[self._questions.index(test_input)], self._took

    def marks(self, status: str, *, own_proof: bool = False) -> dict[str, str]:
        """Return what a call's outcome adds to its standing. Our tool's failed proof is not its fault."""
        return {} if status == "refuted" else super().marks(status)


class Provider:
    """A shared agent, with the callers that it has accepted."""

    closed = False

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.guard = usable(agent.guard)
        self.card = agent.card
        self.seen = Seen(agent.identity.public)
        self.digest = self.card.digest()
        self._knocks: dict[Seen, float] = {}
        self.callers: dict[Seen, Customer] = {}

    @property
    def trust(self) -> Trust:
        """The agent's own trust, or else the default."""
        return self.agent.rule or default_trust()

    @property
    def questions(self) -> list[Any]:
        """The inputs of the tests that it sets its callers."""
        return [test.input for test in (*self.agent.challenge, *self.trust.tests)]

    def runs_under(self, guard: Guard) -> bool:
        """Whether it has this guard and no grant of its own, so that one decision does for both sides."""
        return self.guard is guard and not self.agent.grant

    def ask(self, caller: Identity, ask: Ask, timeout: float) -> Any:
        """Answer a caller in this process.

        Nothing is signed, since holding the private key is proof enough.
        """
        return within(timeout, partial(self.answer, Seen(caller.public), ask))

    def answer(self, seen: Seen, ask: Ask) -> Any:
        """Answer a request from a caller whose key, if it has one, is already proved."""
        if ask.tools not in ("", self.digest):
            raise Denied("its tools have changed since it was found: call `need` again", code="tools_changed")
        if ask.op == "knock":
            return self._greeting(seen, ask)
        if ask.op == "enter":
            self.enter(seen, ask)
            return None
        return self._call(self.accepted(seen), ask)

    def _greeting(self, seen: Seen, ask: Ask) -> PeerGreeting:
        if seen.is_on(self.guard.home.path, BLOCKED):
            return PeerGreeting()  # it learns nothing, and is refused on entering
        _remember(self._knocks, seen, time.monotonic())
        roots = self.trust.roots(self.guard, self.agent.identity.public)
        grant = self.agent.grant
        return PeerGreeting(
            self.questions, roots, shown(grant, ask.roots, seen.key), ledger_token(self.guard, self.card.key)
        )

    def enter(self, seen: Seen, ask: Ask) -> None:
        """Vet a caller, and remember it if it is accepted. Raises `Denied` if it is not."""
        took = time.monotonic() - self._knocks.get(seen, -CHALLENGE_SECONDS) if seen.key else 0
        caller = Customer(self, seen, ask, took)
        try:
            caller.vet(self.trust)
        except Denied as error:
            self.callers.pop(seen, None)
            if seen.address or self.trust.tests:  # a policy is private, and may spell out a test's answer
                raise Denied("the reason is in its ledger", code=error.code) from None
            raise
        _remember(self.callers, seen, caller)

    def accepted(self, seen: Seen) -> Customer:
        """Return a caller whose vetting still stands. Raises `Denied` for any other."""
        if self.closed:
            raise Denied("it is no longer shared", code="unreachable")
        caller = self.callers.get(seen)
        if not (caller and caller.is_accepted(self.trust)):
            raise Denied("the caller has to be vetted first", code="unvetted")
        return caller

    def _call(self, caller: Customer, ask: Ask) -> Any:
        agent = self.agent
        guard = self.guard
        skill = next((skill for skill in self.card.skills if skill.name == ask.tool), None)
        if not skill or (ask.op == "test" and skill.writes):
            problem = "is a write, which is never used as a test" if skill else "is none of its tools"
            raise refused(guard, f"{ask.tool!r:.70} {problem}", "tool", caller.key)
        grant = Grant.parse(ask.grant) if ask.grant else agent.grant
        if ask.grant and grant and grant.links[-1].issuer != caller.key:
            raise refused(guard, "another key sent this grant", "not_holder", caller.key)
        run = guard.start(agent.identity, grant) if grant else None
        # A caller's arguments are untrusted, unless it vouched for them by narrowing a grant for this call.
        if run and not ask.grant:
            run.saw(ask.arguments, "a peer's request")
        tool, bind = agent.tools[ask.tool]
        request = guard.request(
            run,
            tool,
            bind((), ask.arguments),
            backing="home",
            loop=callers_loop.get(),
            exact={"caller": caller.seen.fingerprint, "op": ask.op},
            relayed=bool(ask.grant),
            outcome_marks=caller.marks if ask.op == "call" else None,
        )
        open_call = pipeline.admit(request.changed(objection=self.objection(request)))
        try:
            return pipeline.complete(open_call, partial(self.work, ask.tool, ask.arguments, run))
        except Exception as error:
            if not caller.seen.address:
                raise
            # Its text may hold secrets, and a refusal from inside the tool is no refusal of the call.
            raise Unproven(f"{ask.tool} raised {type(error).__name__}", code="peer_failed") from None

    def objection(self, request: CallRequest) -> Refusal | None:
        """Refuse a call with no grant if the policy sets limits, since those limits bind only grants."""
        if request.run or not self.guard.policy or self.guard.policy.ceiling == Limits():
            return None
        return request.refusal("no_run", "the guard's policy sets limits, so it takes a grant")

    def work(self, tool: str, arguments: dict[str, Any], run: Run | None) -> Any:
        """Run a tool inside `run`, and then end the run."""
        try:
            with run.resumed() if run else nullcontext():
                return awaited(self.agent.offers[tool].function(**arguments))
        finally:
            if run:
                run.end()


def _remember(memory: dict[Seen, Any], seen: Seen, value: Any) -> None:
    if len(memory) >= MAX_CALLERS:
        memory.clear()  # they will knock again
    memory[seen] = value
