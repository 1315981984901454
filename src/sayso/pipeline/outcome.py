"""The second half of the pipeline: from what an admitted tool hands back to a recorded outcome.

The tool has run by now, so no error from here may look like a refusal, which would invite a retry.
"""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import structs

from sayso.authority.amounts import EXACT, ONE, ZERO, spell
from sayso.authority.call import Opaque
from sayso.concurrency.blocking import must_wait
from sayso.errors import ConfigError, Denied, TrustError, Unproven
from sayso.ledger.store import Conflict
from sayso.oversight.release import DONE, RESERVED
from sayso.pipeline import charging
from sayso.pipeline.conversation import status_of
from sayso.pipeline.proofs import judge
from sayso.pipeline.request import Decision
from sayso.pipeline.run_state import RunState
from sayso.pipeline.tool import chargeable
from sayso.recording.encoding import encode
from sayso.recording.outcomes import commit_outcome
from sayso.recording.terms import Terms
from sayso.verdict import Verdict, combine

if TYPE_CHECKING:
    from sayso.pipeline.intake import Intake

_TEXTLESS = frozenset({float, bool, type(None)})
_LONGEST_PLAIN_NUMBER = 1e9  # a longer integer could be an account or a phone number
Cost = Mapping[str, Any]
Note = Mapping[str, Any]


class AlreadyReported(Exception):
    """Another process has recorded this call's outcome."""


class OverBudget(Exception):
    """The call came to more than a budget has left, so no outcome was recorded. Its text says which."""


def answered_counter(entry: int) -> str:
    """The counter that is 1 once an exclusive call has its outcome."""
    return f"answered:{entry}"


class OpenCall:
    """An admitted call. End it with `finish` or `fail`; with neither, the record reads as unverified.

    Each method may be started again after it raises `WouldBlock`. Their `cost` is what the call really came
    to, in place of what was reserved. Their `note` goes in the outcome's body, redacted.

    Set `exclusive` where several processes might report one call: the second gets `AlreadyReported`.
    """

    def __init__(self, decision: Decision, *, exclusive: bool = False) -> None:
        self.decision = decision
        self.request = decision.request
        self.entry = decision.entry
        self.ended = False
        self._exclusive = exclusive
        self._intake: Intake | None = None
        self._taken: tuple[Any] | None = None  # the latest result, once it is screened, kept for a second try
        self._digest = ""
        self._encoded = b""  # the result as JSON, unless it came in several pieces
        self._must_fit_budget = False
        self._counts_as_a_call = True

    @property
    def findings(self) -> list[dict[str, Any]]:
        """What the screen has found in this call's results."""
        return self._intake.findings if self._intake else []

    def piece(self, item: Any) -> Any:
        """Take in one item of a stream, and return what the agent may see of it."""
        run = self.request.run
        try:
            item = self._take(item)
            if run:
                run.record_taint(of=self.entry)  # other processes must not wait for the stream's end
        except ConfigError as error:
            raise self._withheld(error) from None
        except TrustError as error:
            raise self._unrecorded(error) from error
        self._taken = None
        return item

    def finish(
        self, result: Any, *, cost: Cost | None = None, note: Note | None = None, undoable: bool = False
    ) -> Any:
        """Record the outcome, and return what the agent may see. Raises `Unproven` if the proof fails.

        If the effect is still `undoable`, a `cost` that does not fit the budgets raises `OverBudget`.
        """
        request = self.request
        self._must_fit_budget = undoable
        try:
            # (11) Screen the result and update the taint.
            result = self._take(result)
            # (12) Check the tool's proof, which never sees the result.
            verdict = self._proof() if request.has_proof else None
            # (13) Record the outcome, and settle the cost.
            if verdict is None:
                self._end("ok", cost, note, is_done=True)
                return result
            entry = self._end(
                verdict.status, cost, {**(note or {}), "reason": verdict.reason}, is_done=verdict.ok
            )
        except ConfigError as error:
            raise self._withheld(error, cost) from None
        except TrustError as error:
            raise self._unrecorded(error) from error
        if verdict.ok:
            return result
        reason = f"{request.tool.name} ran, but its proof is {verdict.status}: {verdict.reason}"
        raise Unproven(request.guard.recorder.redaction.text(reason), entry=entry, status=verdict.status)

    def fail(self, error: BaseException, *, cost: Cost | None = None, note: Note | None = None) -> None:
        """Record that the tool raised. The call stays charged, and the caller raises `error` afterwards."""
        tool = self.request.tool
        try:
            if self._taken is None:
                self._taken = (self._screening().take_error(error),)
            entry = self._end_in_error(error, cost, note)
        except TrustError as trouble:
            error.add_note(str(self._unrecorded(trouble)))
            if self._taken is None:  # its text was never screened, so the agent may not see it
                raise self._unrecorded(trouble) from None
            return
        if isinstance(error, Denied) and tool.is_write:
            error.reason += f". This was inside {tool.name}, which had started and may have had an effect"
        if self._taken[0] is False:
            reason = f"{tool.name} raised {type(error).__name__}, whose text had to be withheld"
            raise Unproven(reason, code="withheld", entry=entry) from None

    def abandon(self, why: str, *, ran: bool = True, cost: Cost | None = None) -> None:
        """Record that the caller went away, before the tool started or while its stream was open."""
        if not self.ended:
            self._end("unverified" if ran else "failed", cost, {"reason": why}, ran=ran)

    def withdraw(self, why: str) -> None:
        """Give back all that was charged, the call itself too, since it had no effect of its own."""
        if not self.ended:
            self._counts_as_a_call = False
            self.abandon(why, ran=False, cost=dict.fromkeys(["calls", *self.request.call.cost], 0))

    def hand_over(self) -> None:
        """Leave the outcome to whoever resumes the call, which may be another process."""
        self._end_span(self.decision.status)

    # Step 11

    def _screening(self) -> "Intake":
        if self._intake is None:
            from sayso.pipeline.intake import Intake  # with it comes the screen, which only text needs

            request = self.request
            self._intake = Intake(
                request.guard, request.run, request.tool, self.entry, self.decision.doubtful
            )
        return self._intake

    def _take(self, result: Any) -> Any:
        if self._taken is None:
            kind = type(result)
            has_no_text = kind in _TEXTLESS or (kind is int and abs(result) < _LONGEST_PLAIN_NUMBER)
            if has_no_text and not self.request.tool.trusted:
                encoded = encode(result)
            else:
                intake = self._screening()
                result = intake.take(result)
                encoded = intake.encoded
            self._taken = (result,)
            self._encoded = b"" if self._digest else encoded
            self._digest = self.request.guard.recorder.redaction.digest(self._digest.encode() + encoded)
        return self._taken[0]

    # Step 12

    def _proof(self) -> Verdict:
        must_wait()
        request = self.request
        decision = self.decision
        proofs = [request.extra_proof] if request.extra_proof else []
        if request.tool.proof:
            proofs.append(
                partial(request.tool.proof, request.given, context=request.context, before=decision.before)
            )
        verdict = combine([judge(proof, decision.since, decision.loop) for proof in proofs])
        return Verdict(verdict.status, request.redacted(verdict.reason))

    # Step 13

    def _end_in_error(self, error: BaseException, cost: Cost | None, note: Note | None) -> int:
        fields = {
            **(note or {}),
            "error": self.request.redacted(f"{type(error).__name__}: {Opaque(error).text()}"),
        }
        is_done = False
        # A payment can take effect and still time out. Only its proof can tell.
        if self.decision.once_key and self.request.has_proof:
            verdict = self._proof()
            fields["reason"] = verdict.reason
            is_done = verdict.ok
        is_unknown = isinstance(error, Unproven) and error.status == "unverified"
        return self._end("unverified" if is_unknown else "failed", cost, fields, is_done=is_done)

    def _end(
        self, status: str, cost: Cost | None, fields: Note | None, *, is_done: bool = False, ran: bool = True
    ) -> int:
        """Commit the outcome. With `is_done` the effect took place; with `ran=False` it cannot have."""
        request = self.request
        run = self.request.run
        terms = self._terms(status, cost, is_done=is_done, ran=ran)
        if self._intake and self._intake.findings:
            fields = {**(fields or {}), "screened": self._intake.findings}
        exact = {"result": self._digest} if self._digest else None
        actor = structs.replace(self.decision.moment.actor, chain=None)  # the decision has the names
        try:
            entry = commit_outcome(request.guard.recorder, self.entry, status, actor, terms, fields, exact)
        except Conflict as conflict:
            raise self._why_conflict(conflict, terms) from None
        self.ended = True
        decided = self.decision.moment
        if request.guard.budget_alerts.is_on and run and decided.grant:
            request.guard.budget_alerts.note(
                decided.grant, decided.actor, decided.now, run.user, run.trace_id
            )

        if run and (self._intake or request.tool.is_write) and not self._exclusive:
            self._note_for_replies(run, status, is_done=is_done)
        if run and (terms.marks or terms.facts):
            run.taint.marked(terms.marks or (), terms.facts)
        if run and run.task_checks and request.tool.is_write:
            for check in run.task_checks:
                if is_done:
                    check.wrote(request.call)
                if is_done or not ran:  # a write that raised may have had its effect first
                    check.settled(self.entry)
        if self.decision.span:
            self._end_span(status)
        return entry

    def _note_for_replies(self, run: RunState, status: str, *, is_done: bool) -> None:
        """A resumed call is left out, since only the ledger has its arguments."""
        request = self.request
        if request.has_proof and is_done:
            status = "confirmed"  # even if it raised
        elif request.has_proof and status == "unverified":
            status = "refuted"  # its proof did not pass either way
        run.conversation.note(self.entry, request.tool, request.encoded, status_of(status), self._encoded)

    def _terms(self, status: str, cost: Cost | None, *, is_done: bool, ran: bool) -> Terms:
        request = self.request
        once_key = self.decision.once_key
        terms = Terms()
        if request.run and (request.run.taint.source or request.run.taint.is_lasting):
            marks = request.run.taint.marks()
            terms.add(marks=marks, facts=request.run.taint_notes(marks))
        if request.outcome_marks:
            terms.add(marks=request.outcome_marks(status))
        if once_key and is_done:
            terms.add(marks={DONE + once_key: "1"})
        elif once_key and not ran:
            terms.add(marks={RESERVED + once_key: "-1"})
        if self._exclusive:
            answered = answered_counter(self.entry)
            terms.add(marks={answered: "1"}, ceilings={answered: ONE})
        if cost and (charges := self._settlement(cost)):
            must_fit = self._must_fit_budget and request.guard.enforcing
            charging.settle(terms, charges, self.decision.moment, must_fit=must_fit)
        return terms

    def _settlement(self, cost: Cost) -> dict[str, str] | None:
        """What to add to each unit's reservation to make it `cost`."""
        reserved = self.request.call.cost
        changes: dict[str, Decimal] = {}
        for unit, value in cost.items():
            with suppress(ValueError):  # with no usable figure, what was reserved stays charged
                changes[unit] = EXACT.subtract(chargeable(value, unit), reserved.get(unit, ZERO))
        changes["calls"] = ZERO if self._counts_as_a_call else -ONE
        return {unit: spell(change) for unit, change in changes.items() if change} or None

    def _why_conflict(self, conflict: Conflict, terms: Terms) -> Exception:
        if conflict.key == answered_counter(self.entry):
            return AlreadyReported()
        charges = {unit: Decimal(amount) for unit, amount in (terms.charges or {}).items()}
        refusal = charging.shortfall(conflict, self.request.tool.name, charges, self.decision.moment)
        return OverBudget(refusal.reason if refusal else conflict.key)

    def _withheld(self, error: TrustError, cost: Cost | None = None) -> TrustError:
        reason = f"{self.request.tool.name} ran, but its result had to be withheld: {error}"
        try:
            entry = self._end("unverified", cost, {"reason": reason})
        except TrustError as trouble:
            return self._unrecorded(trouble)
        return Unproven(reason, code="withheld", entry=entry)

    def _unrecorded(self, error: TrustError) -> TrustError:
        self._end_span("unverified", error)
        reason = f"{self.request.tool.name} ran, but its outcome could not be checked or recorded: {error}"
        return Unproven(reason, code="unrecorded", entry=self.entry)

    def _end_span(self, status: str, error: TrustError | None = None) -> None:
        if self.decision.span:
            self.decision.span.end(self.decision.status, status, self.entry, error)
