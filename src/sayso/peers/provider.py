"""The side that is called: it vets its callers, and runs its tools for those it accepts."""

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
MAX_MESSAGE, MAX_CALLERS, CHALLENGE_SECONDS = 8 << 20, 10_000, 30


class Ask(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A caller knocks, enters with its answers to the greeting's questions, and then tests or calls."""

    op: Literal["knock", "enter", "test", "call"]
    tool: str = ""
    arguments: dict[str, Any] = {}
    roots: list[str] = []  # whose grants the caller would like to see
    grant: str = ""  # on entering, the caller's own; with a call, one made out to the provider
    answers: list[Any] = []
    tools: str = ""  # the digest of the card that the caller vetted


class Greeting(Struct, frozen=True):
    questions: list[Any] = []
    roots: list[str] = []
    grant: str = ""
    ledger: str = ""


class Reply(Struct, frozen=True, omit_defaults=True):
    """What a provider signs in answer to the request whose id is `to`. With a `code`, it is an error."""

    v: Literal[1]
    to: str
    result: Any = None
    code: Annotated[str, Meta(pattern=r"^[a-z_]{0,24}\Z")] = ""
    reason: str = ""
    ran: bool = False


def ledger_token(guard: Guard, provider: str) -> str:
    """Only a provider that shares this ledger, and so the home's secret, can work this out."""
    return blake2b(provider.encode(), key=guard.home.secret(f"peers:{guard.ledger.key}")).hexdigest()


def usable(guard: Guard) -> Guard:
    if guard.mode == "disabled":
        raise ConfigError("a disabled guard keeps no record, so it cannot vet peers")
    return guard


class Caller(Candidate):
    """It is tested by the answers that it entered with, and timed from its knock."""

    def __init__(self, provider: "Provider", seen: Seen, entering: Ask, took: float) -> None:
        agent = provider.agent
        super().__init__(agent.guard, seen, f"calls to {agent.name}", agent.challenge, CHALLENGE_SECONDS)
        self._questions, self._entering, self._took = provider.questions, entering, took

    def _greet(self, trust: Trust) -> tuple[str, float]:
        return self._entering.grant, self._took

    def _try_out(self, test_input: Any, verb: str) -> tuple[Any, float]:
        return self._entering.answers[self._questions.index(test_input)], self._took

    def marks(self, status: str, *, own_proof: bool = False) -> dict[str, str]:
        return {} if status == "refuted" else super().marks(status)  # a failed proof is not its lapse


class Provider:
    closed = False

    def __init__(self, agent: Agent) -> None:
        self.agent, self.guard, self.card = agent, usable(agent.guard), agent.card
        self.seen, self.digest = Seen(agent.identity.public), self.card.digest()
        self._knocks: dict[Seen, float] = {}
        self.callers: dict[Seen, Caller] = {}

    @property
    def trust(self) -> Trust:
        return self.agent.rule or default_trust()

    @property
    def questions(self) -> list[Any]:
        return [test.input for test in (*self.agent.challenge, *self.trust.tests)]

    def runs_under(self, guard: Guard) -> bool:
        return self.guard is guard and not self.agent.grant

    def ask(self, caller: Identity, ask: Ask, timeout: float) -> Any:
        """Within one process, holding the private key is the proof of it."""
        return within(timeout, partial(self.answer, Seen(caller.public), ask))

    def answer(self, seen: Seen, ask: Ask) -> Any:
        if ask.tools not in ("", self.digest):
            raise Denied("its tools have changed since it was found: call `need` again", code="tools_changed")
        if ask.op == "knock":
            return self._greeting(seen, ask)
        return self.enter(seen, ask) if ask.op == "enter" else self._call(self.accepted(seen), ask)

    def _greeting(self, seen: Seen, ask: Ask) -> Greeting:
        if seen.is_on(self.guard.home.path, BLOCKED):
            return Greeting()  # it learns nothing, and is refused on entering
        _remember(self._knocks, seen, time.monotonic())
        roots, grant = self.trust.roots(self.guard, self.agent.identity.public), self.agent.grant
        return Greeting(
            self.questions, roots, shown(grant, ask.roots, seen.key), ledger_token(self.guard, self.card.key)
        )

    def enter(self, seen: Seen, ask: Ask) -> None:
        took = time.monotonic() - self._knocks.get(seen, -CHALLENGE_SECONDS) if seen.key else 0
        caller = Caller(self, seen, ask, took)
        try:
            caller.vet(self.trust)
        except Denied as error:
            self.callers.pop(seen, None)
            if seen.address or self.trust.tests:  # a policy is private, and may spell out a test's answer
                raise Denied("the reason is in its ledger", code=error.code) from None
            raise
        _remember(self.callers, seen, caller)

    def accepted(self, seen: Seen) -> Caller:
        if self.closed:
            raise Denied("it is no longer shared", code="unreachable")
        caller = self.callers.get(seen)
        if not (caller and caller.is_accepted(self.trust)):
            raise Denied("the caller has to be vetted first", code="unvetted")
        return caller

    def _call(self, caller: Caller, ask: Ask) -> Any:
        agent, guard = self.agent, self.guard
        skill = next((skill for skill in self.card.skills if skill.name == ask.tool), None)
        if not skill or (ask.op == "test" and skill.writes):
            problem = "is a write, which is never used as a test" if skill else "is none of its tools"
            raise refused(guard, f"{ask.tool!r:.70} {problem}", "tool", caller.key)
        grant = Grant.parse(ask.grant) if ask.grant else agent.grant
        if ask.grant and grant and grant.links[-1].issuer != caller.key:
            raise refused(guard, "another key sent this grant", "not_holder", caller.key)
        run = guard.start(agent.identity, grant) if grant else None
        if run and not ask.grant:  # whoever narrowed a grant for this call has vouched for its arguments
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
        admitted = pipeline.admit(request.changed(objection=self.objection(request)))
        try:
            return pipeline.complete(admitted, partial(self.work, ask.tool, ask.arguments, run))
        except Exception as error:
            if not caller.seen.address:
                raise
            # Its text may hold secrets, and a refusal from inside the tool is no refusal of the call.
            raise Unproven(f"{ask.tool} raised {type(error).__name__}", code="peer_failed") from None

    def objection(self, request: CallRequest) -> Refusal | None:
        """A policy's limits bind grants only, so the home's authority would get around them."""
        if request.run or not self.guard.policy or self.guard.policy.ceiling == Limits():
            return None
        return request.refusal("no_run", "the guard's policy sets limits, so it takes a grant")

    def work(self, tool: str, arguments: dict[str, Any], run: Run | None) -> Any:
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
