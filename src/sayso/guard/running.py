"""The second half of the pipeline: from what an admitted tool hands back to a recorded outcome."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from sayso.authority.amounts import EXACT, ONE, ZERO, spell
from sayso.authority.call import Opaque
from sayso.errors import ConfigError, Denied, TrustError, Unproven
from sayso.guard import telemetry
from sayso.guard.proofs import prove
from sayso.guard.scribe import encode
from sayso.guard.tool import chargeable
from sayso.guard.waiting import must_wait
from sayso.ledger.entry import Leaf
from sayso.verdict import Verdict

if TYPE_CHECKING:
    from sayso.guard.attempt import Attempt
    from sayso.guard.intake import Intake

_TEXTLESS = frozenset({float, bool, type(None)})


class Withdrawn(Exception):
    """A surface raises this from a tool that had no effect and will be called again."""


class Running:
    """An admitted call. End it with `finish` or `fail`; with neither, it reads as unverified.

    Both may be started again after they raise `WouldBlock`. Their `cost` is what the call really came to.
    """

    ended = False
    exclusive = False  # set where several processes might answer one decision; the second gets `Conflict`
    undoable = False  # set where the effect can still be undone; an outcome over budget then gets `Conflict`
    _intake: "Intake | None" = None
    _taken: tuple[Any] | None = None
    _digest = ""
    _counts = True  # toward `calls`

    def __init__(self, attempt: "Attempt") -> None:
        self.attempt = attempt
        self.entry = attempt.entry

    @property
    def intake(self) -> "Intake":
        if self._intake is None:
            from sayso.guard.intake import Intake  # with it comes the screen, which only text needs

            attempt = self.attempt
            self._intake = Intake(attempt.guard, attempt.run, attempt.tool, self.entry, attempt.doubtful)
        return self._intake

    def piece(self, item: Any) -> Any:
        """Pass on one item of a stream."""
        attempt, run = self.attempt, self.attempt.run
        try:
            item = self._take(item)
            if run and (marks := run._taint.marks()):  # other processes must not wait for the stream's end
                attempt.guard.record("taint", run=run, of=self.entry, marks=marks)
                run._taint.marked(marks)
        except ConfigError as error:
            raise self._withheld(error) from None
        except TrustError as error:
            raise self._unrecorded(error) from error
        self._taken = None
        return item

    def finish(
        self, result: Any, *, cost: Mapping[str, Any] | None = None, note: Mapping[str, Any] | None = None
    ) -> Any:
        """Record the outcome and return what the agent may see. Raises `Unproven` if the proof fails."""
        attempt = self.attempt
        try:
            # (5) Screen the result and update the taint. Check the tool's proof, which never sees the result.
            result = self._take(result)
            verdict = self._proof()
            # (6) Record the outcome.
            if verdict is None:
                entry = self._end("ok", True, cost, note)
            else:
                entry = self._end(
                    verdict.status, verdict.ok, cost, {**(note or {}), "reason": verdict.reason}
                )
        except ConfigError as error:
            raise self._withheld(error, cost) from None
        except TrustError as error:
            raise self._unrecorded(error) from error
        if verdict is not None and not verdict.ok:
            reason = f"{attempt.tool.name} ran, but its proof is {verdict.status}: {verdict.reason}"
            unproven = Unproven(attempt.guard.scribe.text(reason), entry=entry)
            unproven.status = verdict.status
            raise unproven
        return result

    def fail(
        self,
        error: BaseException,
        *,
        cost: Mapping[str, Any] | None = None,
        note: Mapping[str, Any] | None = None,
    ) -> None:
        """Record that the tool raised. The call stays charged, and the caller raises `error` afterwards."""
        if isinstance(error, Withdrawn):
            self.withdraw(str(error))
            return
        attempt = self.attempt
        try:
            if self._taken is None:
                self._taken = (self.intake.take_error(error),)
            said = attempt.redacted(f"{type(error).__name__}: {Opaque(error).text()}")
            fields = {**(note or {}), "error": said}
            is_unknown = isinstance(error, Unproven) and error.status == "unverified"
            # A payment can take effect and still time out. Only its proof can tell.
            verdict = self._proof() if attempt.once_key else None
            fields |= {} if verdict is None else {"reason": verdict.reason}
            status = "unverified" if is_unknown else "failed"
            entry = self._end(status, verdict is not None and verdict.ok, cost, fields)
        except TrustError as trouble:
            error.add_note(str(self._unrecorded(trouble)))
            if self._taken is None:
                raise self._unrecorded(trouble) from None
            return
        if isinstance(error, Denied) and attempt.tool.effect == "write":
            error.reason += (
                f". This was inside {attempt.tool.name}, which had started and may have had an effect"
            )
        if self._taken[0] is False:
            reason = f"{attempt.tool.name} raised {type(error).__name__}, whose text had to be withheld"
            raise Unproven(reason, code="withheld", entry=entry) from None

    def abandon(self, why: str, *, ran: bool = True, cost: Mapping[str, Any] | None = None) -> None:
        """Record that the caller went away, before the tool started or while its stream was open."""
        if not self.ended:
            self._end("unverified" if ran else "failed", False, cost, {"reason": why}, ran=ran)

    def withdraw(self, why: str) -> None:
        """Give back all that was charged, the call itself too, since it had no effect of its own."""
        if not self.ended:
            self._counts = False
            self.abandon(why, ran=False, cost=dict.fromkeys(["calls", *self.attempt.call.cost], 0))

    def _take(self, result: Any) -> Any:
        if self._taken is None:
            kind, scribe = type(result), self.attempt.guard.scribe
            if not self.attempt.tool.trusted and (kind in _TEXTLESS or (kind is int and -1e9 < result < 1e9)):
                self._taken, encoded = (result,), b"%d" % result if kind is int else encode(result)
            else:
                self._taken, encoded = (self.intake.take(result),), self.intake.encoded
            self._digest = scribe.digest(self._digest.encode() + encoded)
        return self._taken[0]

    def _proof(self) -> Verdict | None:
        if self.attempt.tool.proof is None:
            return None
        must_wait()
        verdict = prove(self.attempt, self.attempt.since)
        return Verdict(verdict.status, self.attempt.redacted(verdict.reason))

    def _end(
        self,
        status: str,
        done: bool,
        cost: Mapping[str, Any] | None,
        fields: Mapping[str, Any] | None,
        *,
        ran: bool = True,
    ) -> int:
        attempt = self.attempt
        guard, run, mandate = attempt.guard, attempt.run, attempt.mandate
        marks = run._taint.marks() if run and run._taint.source else {}
        if attempt.outcome_marks:
            marks |= attempt.outcome_marks(status)
        if attempt.once_key and (done or not ran):
            marks[f"done:{attempt.once_key}" if done else f"once:{attempt.once_key}"] = "1" if done else "-1"
        charges = self._settlement(cost) if cost else None
        if charges and mandate:
            marks |= mandate.capped(charges)
        body = (
            b'{%s,"result":"%s"' % (attempt.trace, self._digest.encode())
            if self._digest
            else b"{" + attempt.trace
        )
        if self._intake and self._intake.findings:
            fields = {**(fields or {}), "screened": self._intake.findings}
        if fields and (more := guard.scribe.fields(fields)):
            body += b"," + more
        ceilings: dict[str, Decimal] = {}
        if self.exclusive:
            marks[f"answered:{self.entry}"], ceilings[f"answered:{self.entry}"] = "1", ONE
        if self.undoable and charges and mandate and guard.enforcing:
            ceilings |= {key: total for key, unit, total in mandate.accounts.budgets if unit in charges}
            ceilings |= mandate.cap_totals(charges)
        leaf = Leaf(
            authority=attempt.authority,
            charges=charges,
            decision=status,
            kind="outcome",
            link=mandate.chain.id if mandate else "",
            marks=marks or None,
            of=self.entry,
            run=run._id if run else "",
            time=int(guard.clock() * 1e6),
        )
        entry = guard.ledger.append(
            leaf, body + b"}", mandate.accounts if mandate else None, ceilings=ceilings
        )
        self.ended = True
        if run:
            if marks:
                run._taint.marked(marks)
            for check in run._task_checks if attempt.tool.effect == "write" else ():
                if done:
                    check.wrote(attempt.call)
                if done or not ran:  # one that raised may have had its effect first
                    check.unsettled.pop(self.entry, None)
        if attempt.span:
            telemetry.end(attempt, status)
        return entry

    def _settlement(self, cost: Mapping[str, Any]) -> dict[str, str] | None:
        reserved = self.attempt.call.cost
        changes: dict[str, Decimal] = {}
        for unit, value in cost.items():
            with suppress(ValueError):  # with no usable figure, what was reserved stays charged
                changes[unit] = EXACT.subtract(chargeable(value, unit), reserved.get(unit, ZERO))
        changes["calls"] = ZERO if self._counts else -ONE
        return {unit: spell(change) for unit, change in changes.items() if change} or None

    def _withheld(self, error: TrustError, cost: Mapping[str, Any] | None = None) -> TrustError:
        reason = f"{self.attempt.tool.name} ran, but its result had to be withheld: {error}"
        try:
            entry = self._end("unverified", False, cost, {"reason": reason})
        except TrustError as trouble:
            return self._unrecorded(trouble)
        return Unproven(reason, code="withheld", entry=entry)

    def _unrecorded(self, error: TrustError) -> TrustError:
        """Once the tool has run, no error may look like a refusal."""
        telemetry.end(self.attempt, "unverified", error)
        reason = f"{self.attempt.tool.name} ran, but its outcome could not be checked or recorded: {error}"
        return Unproven(reason, code="unrecorded", entry=self.entry)
