"""The first half of the pipeline: from a request to a recorded decision. Its steps are numbered below.

No tool runs without a decision on record, and anything that goes wrong on the way is a refusal.

Steps 2 to 7 only read. They yield a plan, with terms that hold only while what they read is still current.
Step 8 commits the plan and its terms in one transaction. If the ledger has moved on, that transaction
conflicts, and the plan is made again from what the conflict taught.
"""

from typing import Any

from sayso.authority.refusals import Need, Refusal
from sayso.authority.rules import Rules
from sayso.claims import action_start
from sayso.concurrency.blocking import SLOW, WouldBlock, must_wait
from sayso.concurrency.loops import Loop, resolved
from sayso.errors import Held, TrustError
from sayso.ledger.durability import call_needs_flush
from sayso.ledger.entry import ADMITTED
from sayso.ledger.store import Conflict
from sayso.pipeline import charging, checks, holding, once
from sayso.pipeline.ownership import owner_refusal
from sayso.pipeline.plan import Moment, Plan
from sayso.pipeline.request import CallRequest, Decision
from sayso.pipeline.steering import Steering, add_taint_terms, note_admitted, trace_steering
from sayso.pipeline.system_effects import SystemVerdict, judge_effects
from sayso.pipeline.telemetry import CallSpan, is_tracing
from sayso.recording.encoding import encode
from sayso.recording.revocations import Stops
from sayso.recording.terms import Terms
from sayso.taint import results

_NO_RUN = (
    "no run is active; call it inside `with guard.acting(identity, grant):`,"
    " or, in a thread or a task that the run is not awaiting, inside `with run.resumed():`"
)
_NO_SYSTEM_EFFECTS = SystemVerdict()
_UNTRACED = Steering()


class Admission:
    """Decides one request. `decide` may be started again after it raises `WouldBlock` or `Held`."""

    def __init__(self, request: CallRequest) -> None:
        self.flush_is_due = False  # whether the caller must call `flush` before the tool runs
        self._request = request
        self._guard = request.guard
        self._recorder = request.guard.recorder
        self._loop = request.loop
        self._span: CallSpan | None = None

        # What this try has found out so far.
        self._moment: Moment
        self._limit: Refusal | None = None  # a refusal that a permissive guard waives
        self._barred: Refusal | None = None  # a refusal that no mode waives
        self._conflict: str | None = None  # the counter on which the last transaction failed
        self._reservation: once.Reservation | None = None
        self._system = _NO_SYSTEM_EFFECTS
        self._steering = _UNTRACED
        self._before: Any = None  # what the tool's `before=` read

    def decide(self, loop: Loop | None = None) -> Decision:
        """Record the decision. Raises `Denied` or `Held` unless the tool may run.

        `loop` is where async checks and proofs are awaited, when this runs in a thread on its behalf.
        """
        request = self._request
        self._loop = loop or self._loop
        if self._guard.checks or request.has_proof or request.tool.owner:
            must_wait()
        if self._span is None and is_tracing():
            redaction = self._recorder.redaction
            attributes = request.attributes or {}
            self._span = CallSpan(redaction, request.run, request.tool, attributes, request.exact or {})
        try:
            try:
                return self._run_steps()
            except (TrustError, WouldBlock):
                raise
            except Exception as error:  # fail closed, and on the record
                refusal = request.refusal("error", f"deciding it raised {type(error).__name__}: {error}")
                self._take_stock()
                return self._record(self._denied(refusal))
        except TrustError as error:
            self._end_span(error)
            raise

    def _run_steps(self) -> Decision:
        request = self._request
        # (1) The chain was verified and compiled when the run began. Make sure that it is on record too.
        if request.run and not request.run.is_recorded:
            request.run.ensure_recorded()
        if len(request.encoded) > SLOW:
            must_wait()
        # (2) Check the arguments against every link's limits, and against what no mode waives.
        self._check_arguments()
        # (3) Ask the program's own functions: its checks, the tool's owner, and the reading for its proof.
        if self._guard.checks or request.tool.owner or request.tool.before:
            self._ask_program()
        while True:
            plan = self._plan()  # steps 4 to 7
            try:
                # (8) Commit the decision with its charges, its approval and its reservation, all or nothing.
                return self._record(plan)
            except Conflict as conflict:
                self._learn_from(conflict)

    def _plan(self) -> Plan:
        request = self._request
        if self._barred:
            return self._denied(self._barred)
        # (4) Look for a revocation of the grant or a rejection of this call.
        stops = self._recorder.stops
        terms = Terms(stops.ceilings, facts=request.evidence)
        if refusal := self._stop_refusal(stops, terms):
            return self._denied(refusal)
        if self._limit and self._guard.enforcing:
            return self._denied(self._limit)
        # (5) Reserve the call's idempotency key, if its tool has `once`.
        if request.tool.once and (refusal := self._reserve(terms)):
            return self._denied(refusal)
        plan = Plan("waived" if self._limit else "allowed", self._limit, terms)
        run = request.run
        moment = self._moment
        if run and moment.grant:
            # (6) Work out which approvals it needs, and use one up or hold the call.
            rules = moment.grant.rules
            self._steering = trace_steering(request, run, rules)
            if rules.posture in ("restricted", "locked"):
                holding.note_exemption(plan, request)
            if needs := self._needs(rules, stops, terms):
                plan = holding.with_approval(plan, request, moment, needs)
                if plan.status in ("held", "denied"):
                    return plan
            if request.tool.is_write or request.tool.trusted:
                add_taint_terms(plan, request, run, self._steering)
        # (7) Charge every budget and rate along the chain.
        charging.charge(plan, request, moment)
        return plan

    def preview(self) -> Decision:
        """What `decide` would find now. It records no decision, charges nothing and holds nothing."""
        request = self._request
        if request.run:
            request.run.ensure_recorded()
            request.run.catch_up_on_taint(request.run.taint.clean)
        self._recorder.stops.refresh()
        self._check_arguments()
        if not (self._limit or self._barred):
            self._limit = charging.lacking_budget(request, self._moment)
        plan = self._plan()
        return Decision(request, plan.status, plan.refusal, -1, self._moment)

    def preview_limits(self) -> Decision:
        """What step 2 alone finds."""
        self._check_arguments()
        refusal = self._barred or self._limit
        if refusal is None:
            return Decision(self._request, "allowed", None, -1, self._moment)
        is_waived = not (self._barred or self._guard.enforcing)
        return Decision(self._request, "waived" if is_waived else "denied", refusal, -1, self._moment)

    def flush(self, decision: Decision) -> Decision:
        """(9) Wait until an admitted decision is on disk. If this raises, the tool must not run."""
        try:
            self._recorder.ledger.flush(decision.entry)
        except TrustError as error:
            self._end_span(error)
            raise
        self.flush_is_due = False
        return decision

    # Step 2

    def _take_stock(self) -> None:
        """Note the time, and the grant as it now stands. Another thread may tighten the run at any moment."""
        request = self._request
        if request.run:
            grant, actor = request.run.grant_and_actor
            self._moment = Moment(self._recorder.clock(), actor, grant)
        else:
            actor = self._recorder.actor(request.trace_id, authority=request.backing)
            self._moment = Moment(self._recorder.clock(), actor, None)

    def _check_arguments(self) -> None:
        self._take_stock()
        self._conflict = None
        self._limit = self._limit_refusal()
        self._barred = self._request.barred or self._unwaivable_refusal()
        # A cost that cannot be worked out often comes from an argument that a limit refuses more clearly.
        if self._barred and self._barred.code == "invalid_cost" and self._limit and self._guard.enforcing:
            self._barred = self._limit

    def _limit_refusal(self) -> Refusal | None:
        request = self._request
        tool = request.tool
        grant = self._moment.grant
        if request.run is None or grant is None:
            if request.backing:
                return request.objection
            return request.refusal("no_run", _NO_RUN)
        if request.run.has_ended:
            return request.refusal("no_run", "its run has ended")
        rules = grant.rules
        if refusal := rules.decide(request.call, self._moment.now):
            return refusal
        if grant.per_user and not self._moment.actor.user:
            return grant.refusal_without_user(tool.name, grant.per_user)
        if (
            rules.expects_traits
            and not request.relayed
            and (refusal := rules.trait_refusal(tool.name, tool.safeguards))
        ):
            return refusal
        if self._guard.redacts_results and tool.is_write and results.has_pseudonym(request.encoded):
            return request.refusal(
                "gap", "it would use a placeholder of redacted text; change only what you could read"
            )
        if tool.uses_system:
            self._system = judge_effects(request, request.run, rules)
        return self._system.refusal or request.objection

    def _unwaivable_refusal(self) -> Refusal | None:
        request = self._request
        protected = request.run.protected if request.run else self._guard.protected
        if name := protected.reached_by(request.call, request.tool.defaults):
            why = "reaches or holds the guard's own home, keys or policy; declare mere text `content`"
            return request.refusal("protected", f"the argument {name} {why}")
        if request.tool.is_write and results.has_gap(request.encoded):
            return request.refusal(
                "gap", "it would save the marker of withheld text; change only what you could read"
            )
        return None

    # Step 3

    def _ask_program(self) -> None:
        request = self._request
        guard = self._guard
        if self._barred or (self._limit and guard.enforcing):
            return
        refusal = None
        if guard.checks and not self._limit:
            why = checks.objection(guard.checks, request.call.copy(), guard.check_timeout, self._loop)
            refusal = request.refusal("check", why) if why else None
        if request.tool.owner and not (refusal or self._limit):
            refusal = owner_refusal(request, self._loop)
        if request.tool.before and not (refusal and guard.enforcing):
            reading = request.tool.before(request.given, context=request.context)
            self._before = resolved(reading, self._loop, guard.check_timeout)
        # They may have taken a while, so the limits are checked afresh.
        self._take_stock()
        self._limit = refusal or self._limit_refusal()

    # Step 4

    def _stop_refusal(self, stops: Stops, terms: Terms) -> Refusal | None:
        """The ceilings in `terms` make the transaction fail if there is a stop that we have not seen."""
        request = self._request
        if self._moment.grant:
            if refusal := self._moment.grant.revocation(request.tool.name, terms.ceilings):
                return refusal
            if stops.expired and not self._limit:
                self._limit = self._moment.grant.still_expired(request.tool.name)
        if stops.rejected and (refusal := holding.rejection(request, self._moment)):
            return refusal
        if request.precondition:
            found = request.precondition.check(request, self._moment.now, self._conflict)
            if isinstance(found, Refusal):
                return found
            terms.add(ceilings=found)
        return None

    # Step 5

    def _reserve(self, terms: Terms) -> Refusal | None:
        reservation = once.reserve(self._request)
        if isinstance(reservation, Refusal):
            return reservation
        self._reservation = reservation
        terms.include(reservation.terms)
        return None

    # Step 6

    def _needs(self, rules: Rules, stops: Stops, terms: Terms) -> list[Need]:
        """The approvals that this call takes: for its posture or its taint, and by each link's own rule."""
        request = self._request
        needs = []
        if request.tool.is_write and rules.posture == "restricted":
            reason = "the grant is restricted, so every write needs approval"
            needs.append(Need(reason, rules.approvers, rule="posture"))
        if self._steering.need:
            needs.append(self._steering.need)
        if request.within_write:
            needs.clear()
        if rules.asks_approval:
            needs += holding.rule_needs(request, self._moment, terms)
        needs += self._system.needs
        needs += request.needs
        if stops.rejected:
            needs += holding.rejection_needs(request, self._moment)
        if self._reservation and self._reservation.may_repeat:
            reason = "it may repeat an earlier call, spelled in another letter case"
            needs.append(Need(reason, rules.approvers, rule=f"tools.{request.tool.name}.once"))
        return needs

    # Step 8

    def _denied(self, refusal: Refusal) -> Plan:
        terms = Terms()
        if refusal.code == "expired" and self._moment.grant:
            terms.facts = self._moment.grant.new_expiries(self._moment.now)
        return Plan("denied", refusal, terms)

    def _record(self, plan: Plan) -> Decision:
        """Commit a plan. Raises `Conflict` if its terms do not hold, and `Denied` or `Held` if it says so."""
        request = self._request
        moment = self._moment
        terms = plan.terms
        run = request.run
        tool = request.tool
        fields, exact = self._body(plan)
        entry = self._recorder.commit(
            "decision",
            moment.actor,
            terms,
            fields,
            exact,
            decision=plan.status,
            now=moment.now,
            flush=plan.status not in ADMITTED,  # an admitted call waits in step 9
        )
        if plan.refusal and plan.status in ("held", "denied"):
            if run:
                run.conversation.note(entry, tool, request.encoded, plan.status)
            raise self._error(plan, plan.refusal, entry)

        # A read also changes state if it reserves its key, or sets a fact by using up an approval.
        changes_state = tool.is_write or self._reservation is not None or bool(terms.facts)
        self.flush_is_due = call_needs_flush(
            self._recorder.store.durability, terms.charges or {}, changes_state=changes_state
        )
        if run and (tool.is_write or self._steering.doubtful):
            note_admitted(plan, request, run, self._steering)
        if run and tool.is_write:
            run.conversation.note(entry, tool, request.encoded, "unknown")
            for check in run.task_checks:
                check.began(entry, tool.name)
        return Decision(
            request,
            plan.status,
            plan.refusal,
            entry,
            moment,
            self._reservation.key if self._reservation else "",
            self._steering.doubtful,
            action_start() if request.has_proof else None,
            self._loop,
            self._span,
            self._before,
        )

    def _body(self, plan: Plan) -> tuple[dict[str, Any], dict[str, Any]]:
        """The members of the decision's body: those that are still to be redacted, and the rest."""
        request = self._request
        redaction = self._recorder.redaction
        if request.recorded:
            arguments = redaction.arguments(request.recorded, encode(request.recorded))
        else:
            arguments = redaction.arguments(request.call.arguments, request.encoded)
        # A refused tool's name is whatever the model made up, so it is redacted like any other text.
        name = request.tool.name if plan.terms.charges else redaction.text(request.tool.name)
        fields: dict[str, Any] = {}
        exact: dict[str, Any] = {"tool": name, "arguments": arguments}
        if plan.refusal:
            fields["reason"] = request.redacted(plan.refusal.reason)
            exact["code"] = plan.refusal.code
            if plan.refusal.link:
                exact["rule"] = plan.refusal.link
        if request.stated:
            fields["stated"] = request.redacted(request.stated)
        if plan.fields or request.note:
            fields |= {**(plan.fields or {}), **(request.note or {})}
        if plan.exact or request.exact:
            exact |= {**(plan.exact or {}), **(request.exact or {})}
        return fields, exact

    def _error(self, plan: Plan, refusal: Refusal, entry: int) -> TrustError:
        """Follow up on a refusal or a hold that is now on record, and return the error to raise."""
        if plan.hold:
            return holding.announce(plan, self._request, self._moment, entry)
        self._recorder.stops.note_expired(plan.terms.facts or ())
        return refusal.as_error(self._request.redacted(refusal.reason), entry)

    def _learn_from(self, conflict: Conflict) -> None:
        """Catch up with whatever made the transaction fail, so that the next plan allows for it."""
        request = self._request
        counter = conflict.key
        self._conflict = counter
        if counter == self._recorder.stops.counter:
            self._recorder.stops.refresh()
        elif request.run and counter in request.run.taint.clean:
            request.run.taint.elsewhere()
        elif self._reservation and self._reservation.is_repeat(counter):
            self._barred = once.repeat_refusal(request, self._reservation.key, self._moment.actor, self._loop)
        elif refusal := charging.shortfall(conflict, request.tool.name, request.call.cost, self._moment):
            self._limit = refusal

    def _end_span(self, error: TrustError) -> None:
        if self._span:
            status = "held" if isinstance(error, Held) else "denied"
            self._span.end(status, status, error.entry, error)
            self._span = None
