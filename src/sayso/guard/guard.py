"""The guard: what a program holds to govern its tools."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, TypeVar, Unpack, get_args, overload

from msgspec import structs

from sayso.authority.call import Effect
from sayso.authority.chain import Chain
from sayso.authority.grant import Grant
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.limits import unknown_key
from sayso.authority.policy import Policy, PolicySource
from sayso.authority.times import seconds
from sayso.authority.traits import build_traits
from sayso.errors import ConfigError, Denied, TrustError, expect
from sayso.guard import answers, decorator, once, revoking
from sayso.guard.checks import Check
from sayso.guard.context import Acting, current_run
from sayso.guard.corrections import correct_charge
from sayso.guard.forks import watch_forks
from sayso.guard.holds import HeldCall, State
from sayso.guard.mandate import Mandate
from sayso.guard.proofs import Done, TaskCheck
from sayso.guard.protected import Protected
from sayso.guard.run import Run
from sayso.guard.scribe import Scribe, encode
from sayso.guard.settings import RedactionSettings, ScreenSettings, section
from sayso.guard.stops import Stops
from sayso.guard.taint import Taint
from sayso.guard.tool import Proof, Tool
from sayso.guard.waiting import lazy, must_wait, soon
from sayso.home import Home, default_home
from sayso.ledger.accounts import Tick
from sayso.ledger.durability import Durability
from sayso.ledger.entry import Leaf
from sayso.ledger.ledger import Ledger, open_store
from sayso.outbound import install_patches
from sayso.sanitize import Detector

if TYPE_CHECKING:
    from sayso.guard.approvals import Approvals
    from sayso.guard.erasure import Erasure
    from sayso.guard.immunity import Immunity
    from sayso.guard.stamping import Stamper
    from sayso.screen import Classifier

Mode = Literal["enforcing", "permissive", "disabled"]
Duration = str | float | timedelta
F = TypeVar("F", bound=Callable[..., Any])
E = TypeVar("E", bound=TrustError)


class Description(TypedDict, total=False):
    effect: Effect
    cost: Mapping[str, str | int | float | Decimal | Callable[..., Any]]
    proof: Proof
    trusted: bool | Iterable[str]
    content: Iterable[str]
    once: bool | Iterable[str]
    redact: bool


class RunOptions(TypedDict, total=False):
    task: str  # the human's words, which are trusted
    trace_id: str | None
    done: Done | TaskCheck | None  # checked when the run ends
    wait: Duration | None  # how long a held call waits for a human's answer
    from_human: bool  # trust the task although its trace is tainted, as in a later turn of a conversation


class Guard:
    """Admits, runs and records calls. The home and the ledger are opened when they are first needed."""

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        roots: Iterable[PublicKey | str] | None = None,
        mode: Mode = "enforcing",
        policy: PolicySource | None = None,
        checks: Iterable[Check] = (),
        ledger: str | None = None,
        durability: Durability | None = None,
        tsa: str | None = None,
        tsa_every: Duration = "10m",
        check_timeout: Duration = 5,
        on_hold: Callable[[HeldCall], object] | None = None,
        classifier: "Classifier | None" = None,
        detectors: Iterable[Detector] = (),
        clock: Callable[[], float] = time.time,
        instrument: bool = True,
    ) -> None:
        if mode not in get_args(Mode):
            raise ConfigError(f"mode: expected one of {', '.join(get_args(Mode))}, not {mode!r}")
        self.home = Home(home)
        self._mode, self.enforcing = mode, mode == "enforcing"
        self.instruments = expect(instrument, bool, "instrument") and mode != "disabled"
        self._roots = (
            None if roots is None else [PublicKey.parse(root) for root in expect(roots, Iterable, "roots")]
        )
        self.policy = None if policy is None else Policy.load(policy)
        self.checks = tuple(expect(checks, Iterable, "checks"))
        if not all(map(callable, self.checks)):
            raise ConfigError("checks: each is a function that takes the call")
        self.check_timeout = seconds(check_timeout, "check_timeout")
        self.on_hold, self.classifier, self.clock = on_hold, classifier, clock
        self.screening = section(self.policy, "screen", ScreenSettings)
        self.scribe = Scribe(
            self.home, structs.asdict(section(self.policy, "redaction", RedactionSettings)), detectors
        )
        self.protected = Protected([self.home.path, self.policy.path if self.policy else None])
        self.tools: dict[str, Tool] = {}
        described = self.policy.traits.values() if self.policy else ()
        self.has_trusted_tools = any(traits.trusted for traits in described)
        self.redacts = any(traits.redact for traits in described)  # any tool's results
        self.store = open_store(self.home, ledger, durability)  # does not connect yet
        self._stamper: Stamper | None = None
        self._tsa = os.environ.get("SAYSO_TSA") if tsa is None else tsa
        self._tsa_every = seconds(tsa_every, "tsa_every")
        self._keep_stamping()
        self.taint_of = lru_cache(maxsize=64)(lambda root, trace: Taint())
        self._mandates: dict[Grant, Mandate] = {}

    @property
    def mode(self) -> Mode:
        return self._mode

    @property
    def roots(self) -> list[PublicKey]:
        return self.home.roots() if self._roots is None else self._roots

    @lazy
    def ledger(self) -> Ledger:
        must_wait()
        return Ledger(self.home, self.store)

    @lazy
    def stops(self) -> Stops:
        return Stops(self.ledger.store)

    @lazy
    def approvals(self) -> "Approvals":
        from sayso.guard.approvals import Approvals

        return Approvals(self)

    @lazy
    def immunity(self) -> "Immunity":
        from sayso.guard.immunity import Immunity

        return Immunity(self)

    def _keep_stamping(self) -> None:
        if self._tsa and self._stamper is None and self._mode != "disabled":
            from sayso.guard.stamping import Stamper

            self._stamper = Stamper(self, self._tsa, self._tsa_every)

    # Tools

    @overload
    def tool(self, function: F, /, *, name: str | None = None, **description: Unpack[Description]) -> F: ...
    @overload
    def tool(self, /, *, name: str | None = None, **description: Unpack[Description]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None, **description: Any) -> Any:
        """Guard a function: plain, async, or either kind of generator."""
        if function is None:
            return partial(self.tool, name=name, **description)
        return decorator.guarded(self, function, name, **description)

    def describe(
        self,
        name: str,
        *,
        parameters: Iterable[str] | None = None,
        defaults: Mapping[str, Any] | None = None,
        register: bool = True,
        **description: Unpack[Description],
    ) -> Tool:
        """A tool as the caller and the policy together describe it."""
        for key in description.keys() - Description.__annotations__.keys():
            raise unknown_key(f"the tool {name}", key, Description.__annotations__)
        traits = build_traits(description, f"tools.{name}")
        if self.policy:
            traits = traits.merge(self.policy.traits_of(name), f"the tool {name} and {self.policy.name}")
        tool = Tool(name, traits, proof=description.get("proof"), parameters=parameters, defaults=defaults)
        if self.policy:
            tool.check_arguments(
                (self.policy.ceiling.tools or {}).get(name, ()), f"{self.policy.name}: tools.{name}.args"
            )
        self.has_trusted_tools |= bool(tool.trusted)
        self.redacts |= tool.redact
        if register:
            self.tools[name] = tool
        return tool

    # Runs

    def acting(self, identity: Identity, grant: Grant | str, **options: Unpack[RunOptions]) -> Acting:
        """Act on a grant for a block."""
        return Acting(partial(self.start, expect(identity, Identity, "acting"), grant, **options))

    def start(self, holder: Identity | PublicKey, grant: Grant | str, **options: Unpack[RunOptions]) -> Run:
        """Begin a run without making it current. Give a `PublicKey` only once its holder has proved it."""
        for name in options.keys() - RunOptions.__annotations__.keys():
            raise unknown_key("acting", name, RunOptions.__annotations__)
        trace_id, done, wait = options.get("trace_id"), options.get("done"), options.get("wait")
        task = expect(options.get("task") or "", str, "task")
        if trace_id is not None and not (isinstance(trace_id, str) and 0 < len(trace_id) <= 200):
            raise ConfigError("trace_id: expected 1 to 200 characters")
        identity, key = (holder, holder.public) if isinstance(holder, Identity) else (None, holder)
        try:
            mandate = self.mandate(Grant.parse(grant))
            if mandate.chain.holder != key and self._mode != "disabled":
                raise Denied(
                    f"{key.name} does not hold this grant: {mandate.chain.holder.name} does",
                    code="not_holder",
                )
        except Denied as error:
            soon(partial(self.refused, "run", error, key, trace_id))
            raise
        mandate.check_fits_tools()
        if self.instruments:
            install_patches()
        watch_forks()
        self._keep_stamping()  # again, if the guard was closed
        check = done if done is None or isinstance(done, TaskCheck) else TaskCheck(done)
        patience = 0 if wait is None else seconds(wait, "wait")
        return Run(
            self,
            mandate,
            identity,
            current_run(),
            task=task,
            trace_id=trace_id,
            done=check,
            wait=patience,
            from_human=options.get("from_human", False),
        ).begin()

    def mandate(self, grant: Grant) -> Mandate:
        """Verify a grant back to a trusted root and compile its limits, once."""
        roots = [grant.links[0].issuer] if self._mode == "disabled" else self.roots
        mandate = self._mandates.get(grant)
        if mandate is None or mandate.chain.human not in roots:
            if len(self._mandates) >= 1024:
                self._mandates.clear()
            mandate = self._mandates[grant] = Mandate(self, Chain(grant, roots))
        return mandate

    def current_run(self) -> Run | None:
        """The innermost run of this guard in this thread or task."""
        run = current_run()
        while run is not None and run._guard is not self:
            run = run._outer
        return run

    # What humans do

    def revoke(self, target: Grant | str | PublicKey, *, by: Identity, reason: str = "") -> int:
        """Stop a link, named by its grant or its id, and all below it; or all that a key holds now."""
        return revoking.revoke(self, target, expect(by, Identity, "by"), reason)

    def pending(self) -> list[HeldCall]:
        return self.approvals.pending()

    def approve(self, id: str, *, by: Identity, comment: str = "", ttl: Duration = "1h") -> State:
        """Approve a held call, for one use within `ttl`. It stays `waiting` if more must approve."""
        return self.approvals.answer(id, by, "approved", comment, seconds(ttl, "ttl"))

    def reject(self, id: str, *, by: Identity, comment: str = "") -> State:
        """Refuse a held call, and every later try of it by anyone."""
        return self.approvals.answer(id, by, "rejected", comment)

    def reopen(self, id: str, *, by: Identity, comment: str = "") -> State:
        """Lift a rejection. The next try is decided afresh."""
        return self.approvals.answer(id, by, "reopened", comment)

    def release(self, entry: int, *, by: Identity, comment: str = "") -> int:
        """Let a `once` call whose outcome is unknown be tried again."""
        return once.release(self, expect(entry, int, "entry"), expect(by, Identity, "by"), comment)

    def correct(self, entry: int, *, cost: Mapping[str, object], by: Identity, reason: str) -> int:
        """Set what the call at `entry` really cost. Only the root of its grant may. Returns the new entry."""
        return correct_charge(self, expect(entry, int, "entry"), cost, expect(by, Identity, "by"), reason)

    def erase(self, *, by: Identity, reason: str, **which: Any) -> "Erasure":
        """Remove bodies from disk, chosen by `entries`, `run`, `before` or `subject`."""
        from sayso.guard.erasure import erase

        return erase(self, by=by, reason=reason, **which)

    def wait(self, id: str, timeout: Duration) -> State:
        return answers.wait(partial(self.approvals.state, id), seconds(timeout, "timeout"))

    async def wait_async(self, id: str, timeout: Duration) -> State:
        return await answers.wait_async(partial(self.approvals.state, id), seconds(timeout, "timeout"))

    def on_answer(self, id: str, callback: Callable[[State], object], timeout: Duration = "1d") -> None:
        """Call back from a thread when a held call is answered, or `timeout` has passed."""
        answers.notify(partial(self.approvals.state, id), seconds(timeout, "timeout"), callback)

    # The record

    def record(
        self,
        kind: str,
        fields: Mapping[str, Any] | None = None,
        *,
        exact: Mapping[str, Any] | None = None,
        run: Run | None = None,
        run_id: str = "",
        link: str = "",
        trace: str | None = None,
        ceilings: Mapping[str, Decimal] | None = None,
        facts: Mapping[str, bytes | None] | None = None,
        ticks: Sequence[Tick] = (),
        **leaf: Any,
    ) -> int:
        """Record anything but a call. `fields` are redacted and `exact` are not; `leaf` goes in the leaf."""
        if run:
            if kind != "run" and not run._started:
                run._start()
            heading, run_id, link = run._heading, run._id, run._mandate.chain.id
        else:
            heading = b'"trace":%s' % encode(self.scribe.trace(trace or os.urandom(16).hex()))
        body = b"{%s}" % b",".join(filter(None, (heading, self.scribe.fields(fields or {}, exact))))
        leaf = {"authority": "grant" if link else "home", **leaf, "marks": leaf.get("marks") or None}
        entry = Leaf(kind=kind, link=link, run=run_id, time=int(self.clock() * 1e6), **leaf)
        return self.ledger.append(entry, body, ceilings=ceilings, facts=facts, ticks=ticks)

    def refused(self, kind: str, error: E, by: Identity | PublicKey, trace: str | None = None) -> E:
        """Record that something other than a call was refused, and return the error to raise."""
        error.reason = self.scribe.text(error.reason)
        error.args = (error.reason,)
        if self._mode != "disabled":
            fields = {"by": by.name, "reason": error.reason}
            error.entry = self.record(
                kind, fields, exact={"code": error.code}, decision="denied", trace=trace
            )
        return error

    def close(self) -> None:
        """Seal the ledger and let go of it."""
        stamper, self._stamper = self._stamper, None
        if stamper:
            stamper.close()
        if "ledger" in vars(self):
            self.ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@lru_cache(maxsize=8)
def _home_guard(home: str, ledger: str | None) -> Guard:
    return Guard(home, ledger=ledger)


def default_guard() -> Guard:
    """The guard of the enclosing run, else the default home's."""
    run = current_run()
    return (
        run._guard
        if run
        else _home_guard(os.path.abspath(os.path.expanduser(default_home())), os.environ.get("SAYSO_LEDGER"))
    )
