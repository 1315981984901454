"""The first half of the pipeline: from a call's arguments to a recorded decision."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn

from sayso.authority.amounts import EXACT, ZERO, spell
from sayso.authority.call import SCALARS, Call, identity_of, plain
from sayso.authority.limits import MODEL, check_unit
from sayso.authority.rules import Need, Refusal
from sayso.claims import action_start
from sayso.errors import ConfigError, Held, TrustError
from sayso.guard import checks, once, results, telemetry
from sayso.guard.context import stated_reason
from sayso.guard.decision import Terms, record
from sayso.guard.mandate import Mandate
from sayso.guard.run import Run
from sayso.guard.running import Running
from sayso.guard.scribe import encode
from sayso.guard.taint import Tracing
from sayso.guard.tool import Tool, chargeable
from sayso.guard.waiting import SLOW, must_wait
from sayso.ledger.entry import Authority
from sayso.ledger.store import Conflict, WouldBlock

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from sayso.guard.guard import Guard

_ONE_CALL = {"calls": "1"}
# Asked before each try of the transaction, with the conflict that ended the last one. It refuses the attempt,
# or returns ceilings that hold only while its answer is current.
Condition = Callable[["Attempt", float, Conflict | None], Mapping[str, Decimal]]


class Attempt:
    """One call that asks to run. `admit()` may be started again after it raises `WouldBlock`.

    `arguments` is a mapping by name, or the reason why the surface could not make one. `cost` adds to the
    tool's own, and may be settled by the outcome.
    """

    # A surface may set these before `admit()`.
    backing: Authority | None = None  # an authority that stands in for a grant where there is no run
    objection: Refusal | None = None  # a limit of the surface's own, waived like any other
    barred: Refusal | None = None  # a reason that no mode waives
    condition: Condition | None = None
    relayed = False  # whether another guard has admitted this very call, and applied the tool's traits
    needs: Sequence[Need] = ()  # approvals that the surface asks for
    note: Mapping[str, Any] = MappingProxyType({})  # more for the decision's body, redacted
    exact: Mapping[str, Any] = MappingProxyType({})  # the same, for ids and digests: not redacted
    recorded: dict[str, Any] | None = None  # the arguments, with labels for secrets that only it can see
    evidence: Mapping[str, bytes] | None = None  # facts to keep with an admitted decision
    attributes: Mapping[str, Any] = MappingProxyType({})  # more for the span
    scope: Callable[[], AbstractContextManager[object]] | None = None  # entered around each step of the tool
    outcome_marks: Callable[[str], Mapping[str, str]] | None = None  # counters that an outcome's status moves
    caller_flushes = False  # whether the caller will itself wait for an admitted decision to reach the disk

    # Set once the decision is recorded.
    unflushed = False  # whether that wait is needed
    entry = -1
    decision = ""
    authority: Authority = "home"
    mandate: Mandate | None = None

    loop: "AbstractEventLoop | None" = None  # where async checks and proofs run
    since: float | None = None
    span: Any = None
    once_key = ""
    tracing: Tracing | None = None
    encoded = b"{}"  # the arguments
    doubtful: Sequence[Any] = ()  # the arguments that untrusted content may have chosen

    def __init__(
        self,
        guard: "Guard",
        run: Run | None,
        tool: Tool,
        arguments: Mapping[str, Any] | str,
        cost: Mapping[str, Any] | None = None,
    ) -> None:
        self.guard = guard
        self.run = run
        self.tool = tool
        self.trace = run._trace if run else b'"trace":"%s"' % os.urandom(16).hex().encode()
        self.stated = stated_reason.get()
        self.given: Mapping[str, Any] = {} if isinstance(arguments, str) else arguments
        self.call = Call(tool.name, {}, tool.effect, tool.content)
        self.barred = self._read(arguments, cost)

    def _read(self, arguments: Mapping[str, Any] | str, extra: Mapping[str, Any] | None) -> Refusal | None:
        call = self.call
        if call.tool.startswith(MODEL) and self.tool.operation == Tool.operation:
            return self.refusal("malformed", f"only a model's name can start with {MODEL}")
        try:
            if isinstance(arguments, str):
                raise ValueError(arguments)
            simple = SCALARS.issuperset(map(type, arguments.values()))
            data = dict(arguments) if simple else plain(arguments)
            self.encoded, call.arguments = encode(data), data
        except Exception as error:
            return self.refusal("malformed", f"its arguments cannot be read: {error}")
        try:
            if self.tool.prices:
                call.cost = self.tool.cost(call.arguments, arguments)
            for unit, value in extra.items() if extra else ():
                if check_unit(unit) == "calls":
                    raise ValueError("`calls` counts itself, and is no cost")
                call.cost[unit] = EXACT.add(call.cost.get(unit, ZERO), chargeable(value, unit))
        except (ValueError, ConfigError) as error:
            return self.refusal("invalid_cost", str(error))
        return None

    def refusal(self, code: str, because: str, verb: str = "may not call") -> Refusal:
        agent = self.run._rules.agent if self.run else "the caller"
        return Refusal(code, f"{agent} {verb} {self.tool.name}: {because}")

    def admit(self) -> Running:
        """Record the decision. Raises `Denied` or `Held` unless the tool may run. No record, no run."""
        run, tool = self.run, self.tool
        if self.guard.checks or tool.proof:
            must_wait()
        if self.span is None:
            self.span = telemetry.start(self)
        try:
            try:
                self._decide()
            except (TrustError, WouldBlock):
                raise
            except Exception as error:  # fail closed, and on the record
                self.refuse(self.refusal("error", f"deciding it raised {type(error).__name__}: {error}"))
        except TrustError as error:
            telemetry.end(self, "held" if isinstance(error, Held) else "denied", error)
            raise
        if run and run._task_checks and tool.effect == "write":
            for check in run._task_checks:
                check.unsettled[self.entry] = tool.name
        if tool.proof:
            self.since = action_start()
        return Running(self)

    def _decide(self) -> None:
        guard, run = self.guard, self.run
        # (1) The chain was verified when the run began. Now it is on record too.
        if run and not run._started:
            run._start()
        # (2) Check the arguments against every link, then against what no mode waives.
        if len(self.encoded) > SLOW:
            must_wait()
        now = guard.clock()
        limit = self._over_limit(now)
        if refusal := self._never_waived():
            self.refuse(limit if limit and refusal.code == "invalid_cost" and guard.enforcing else refusal)
        if guard.checks and not limit:
            why = checks.objection(guard.checks, self.call.copy(), guard.check_timeout, self.loop)
            now = guard.clock()
            limit = self.refusal("check", why) if why else self._over_limit(now)
        # (3) Commit, and decide again whenever the ledger turns out to know something that we did not.
        conflict = None
        while True:
            try:
                return self._commit(limit, now, conflict)
            except Conflict as error:
                conflict, limit = error, self._learn(error) or limit

    def _over_limit(self, now: float) -> Refusal | None:
        run, tool = self.run, self.tool
        if run is None:
            why = "no run is active; call it inside `with guard.acting(identity, grant):`"
            return self.objection if self.backing else self.refusal("no_run", why)
        if run._ended:
            return self.refusal("no_run", "its run has ended")
        rules = run._rules
        refusal = rules.decide(self.call, now)
        if rules.expects_traits and not self.relayed:
            refusal = refusal or rules.trait_refusal(tool.name, tool.safeguards)
        if self.guard.redacts and tool.effect == "write" and results.has_pseudonym(self.encoded):
            why = "it would use a placeholder of redacted text; change only what you could read"
            refusal = refusal or self.refusal("gap", why)
        return refusal or self.objection

    def _never_waived(self) -> Refusal | None:
        if self.barred:
            return self.barred
        protected = self.run._protected if self.run else self.guard.protected
        if name := protected.reached_by(self.call, self.tool.defaults):
            why = "reaches or holds the guard's own home, keys or policy; declare mere text `content`"
            return self.refusal("protected", f"the argument {name} {why}")
        if self.tool.effect == "write" and results.has_gap(self.encoded):
            why = "it would save the marker of withheld text; change only what you could read"
            return self.refusal("gap", why)
        return None

    def _commit(self, limit: Refusal | None, now: float, conflict: Conflict | None) -> None:
        guard, run, cost, stops = self.guard, self.run, self.call.cost, self.guard.stops
        charges = {**_ONE_CALL, **{unit: spell(n) for unit, n in cost.items()}} if cost else _ONE_CALL
        # The transaction fails if there is any revocation or rejection that we have not seen.
        terms = Terms(now, stops.ceilings, charges, facts=self.evidence)
        mandate = run._mandate if run else None
        if mandate and (stop := mandate.revocation(stops, terms.ceilings, self.tool.name)):
            self.refuse(stop)
        if stops.expired and mandate and not limit:
            limit = mandate.still_expired(self.tool.name)
        if stops.rejected and (entry := guard.approvals.rejection_of(self)) is not None:
            self.refuse(self.refusal("rejected", f"a human rejected this very call in entry {entry}"))
        if self.condition:
            terms.add(ceilings=self.condition(self, now, conflict))
        if limit and guard.enforcing:
            self.refuse(limit)
        is_alike = bool(self.tool.once) and once.reserve(self, terms)
        if run and mandate:
            taint, is_write = run._taint, self.tool.effect == "write"
            was_clean = taint.source is None
            if (needs := self._needs(run, is_alike)) and guard.enforcing:
                guard.approvals.use(self, mandate, needs, terms)
            elif needs:
                limit = limit or self.refusal("held", needs[0].reason)
            if was_clean and (is_write or self.tool.trusted):
                terms.add(ceilings=taint.clean)  # another process of the run may be tainted
            if is_write and self.doubtful:
                terms.add(marks=taint.planting())
            if mandate.caps:
                terms.add(
                    marks=mandate.capped(charges), ceilings=None if limit else mandate.cap_totals(charges)
                )
        self.entry = record(self, "waived" if limit else "allowed", limit, terms)

    def _needs(self, run: Run, is_alike: bool) -> list[Need]:
        """The approvals that this call takes: for its posture, for taint, and by each link's own rule."""
        rules, taint, tool = run._rules, run._taint, self.tool
        needs = rules.needs(self.call) if rules.asks_approval else []
        needs += self.needs
        if is_alike:
            needs.append(
                Need("it may repeat an earlier call, spelled in another letter case", rules.approvers)
            )
        is_write = tool.effect == "write"
        if is_write and rules.posture == "restricted":
            needs.insert(0, Need("the grant is restricted, so every write needs approval", rules.approvers))
        wary = is_write and rules.posture == "cautious"
        if taint.source and (wary or self.guard.has_trusted_tools):
            self.tracing = tracing = taint.trace(self.call, tool, rules)
            self.doubtful = tracing.doubtful
            if wary and (tracing.untraced or not tracing.traced):
                needs.insert(0, Need(taint.explain(tracing), rules.approvers, for_taint=True))
        return needs

    def _learn(self, conflict: Conflict) -> Refusal | None:
        guard, run = self.guard, self.run
        if conflict.key == guard.stops.counter:
            guard.stops.refresh()
        elif run and conflict.key in run._taint.clean:
            run._taint.elsewhere()
        elif self.once_key and conflict.key.endswith(self.once_key):
            once.refuse_repeat(self)
        elif run and run._mandate:
            return run._mandate.shortfall(conflict, self.tool.name, self.call.cost)
        return None

    def redacted(self, text: str) -> str:
        return self.guard.scribe.about(text, self.recorded or self.call.arguments)

    def is_unchanged(self) -> bool:
        """The tool gets the caller's own objects, which may have changed while the call waited."""
        if SCALARS.issuperset(map(type, self.given.values())):
            return True
        try:
            return identity_of(plain(self.given)) == identity_of(self.call.arguments)
        except Exception:
            return False

    def refuse(self, refusal: Refusal) -> NoReturn:
        terms = Terms(self.guard.clock())
        if refusal.code == "expired" and self.run:
            terms.facts = self.run._mandate.new_expiries(terms.time)
        entry = record(self, "denied", refusal, terms)
        if terms.facts:
            self.guard.stops.expired.update(terms.facts)
        raise refusal.raises(self.redacted(refusal.reason), code=refusal.code, entry=entry)
