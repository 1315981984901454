"""Holding calls for a human, and recording the human's answer.

The pipeline asks, and gets back terms to commit with its own decision. So an approval is used up in the very
transaction that admits its call, and can never serve twice. Nothing here calls back into the pipeline.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal, NamedTuple

from msgspec import structs

from sayso.authority.call import Call, Opaque, identity_of, revealed
from sayso.authority.chain import Chain
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.refusals import Need, Refusal, refusal_of
from sayso.errors import Denied, expect
from sayso.ledger.store import Conflict
from sayso.oversight.holds import SLOT, HeldCall, Hold, HoldState, Slot, quorums_of, stored_holds
from sayso.oversight.sealing import HoldDetails, HoldSealer
from sayso.oversight.signers import may_answer, sign_statement
from sayso.recording.recorder import Recorder
from sayso.recording.revocations import REJECTED
from sayso.recording.terms import Terms

HOLD_SECONDS = 24 * 3600
_SWEEP_SECONDS = 60
HumanAnswer = Literal["approved", "rejected", "reopened"]


class CallToApprove(NamedTuple):
    """A call that may run only with a human's approval."""

    call: Call
    defaults: Mapping[str, Any]  # of the tool's arguments
    chain: Chain
    run: str
    needs: list[Need]


class Approved(NamedTuple):
    """Humans have approved the call. Committing `terms` uses the approval up."""

    hold: str
    by: list[str]
    terms: Terms


class Waiting(NamedTuple):
    """The call has to wait. Committing `terms` stores its hold, if it is new."""

    hold: Hold
    reason: str
    terms: Terms


class Approvals:
    """The held calls of one ledger. `on_hold` is called with each new one."""

    def __init__(self, recorder: Recorder, on_hold: Callable[[HeldCall], object] | None = None) -> None:
        self._recorder = recorder
        self._on_hold = on_hold
        self._last_sweep = 0.0

    @cached_property
    def _sealer(self) -> HoldSealer:
        return HoldSealer(self._recorder.home)

    # What the pipeline asks

    def rejection_of(self, call: Call, defaults: Mapping[str, Any]) -> int | None:
        """The entry in which a human rejected this call, if that rejection still stands."""
        stops = self._recorder.stops
        spellings = self._spellings(call, defaults)
        if not any(map(stops.rejected.get, spellings)):
            return None
        stops.refresh()  # it may have been lifted
        entries = (entry for key in spellings for entry in stops.rejected.get(key, {}).values())
        return next(entries, None)

    def ask(self, asked: CallToApprove, now: float) -> Approved | Waiting | Refusal:
        """Find the call's approval, or make its hold. This writes nothing: the caller commits the terms."""
        call, chain = asked.call, asked.chain
        for name, value in call.steering():
            if type(value) is Opaque:
                because = f"it needs approval, and {name}={value} cannot be shown"
                return refusal_of(chain.holder.name, call.tool, "argument", because)._replace(argument=name)

        digest = self._recorder.redaction.digest_of(
            "hold", chain[0].id, chain.holder.id, call.tool, revealed(call.arguments)
        )
        slot = Slot(self._recorder.ledger, digest)
        quorums = quorums_of(asked.needs)
        reason = "; and ".join(dict.fromkeys(need.reason for need in asked.needs))
        hold = slot.hold
        if hold and hold.call == digest and now < hold.expires:
            if hold.state == "approved" and hold.satisfies(quorums, now):
                return Approved(hold.id, [key.name for key in hold.approved_by(now)], slot.becomes(None))
            if hold.state == "waiting" and hold.needs == quorums:
                return Waiting(hold, reason, Terms())
        hold = self._new_hold(asked, digest, reason, now)
        return Waiting(hold, reason, slot.becomes(hold))

    def announce(self, hold: Hold, entry: int, now: float) -> None:
        """Tell the program about a hold that `entry` has just stored. This never raises."""
        try:
            if now > self._last_sweep + _SWEEP_SECONDS:
                self._sweep(now)
            if self._on_hold:
                self._on_hold(self._shown(structs.replace(hold, entry=entry), now))
        except Exception as error:  # the call is held either way, and its caller must learn that
            import logging

            said = self._recorder.redaction.text(repr(error))
            logging.getLogger("sayso").error("announcing a held call failed: %s", said)

    def _spellings(self, call: Call, defaults: Mapping[str, Any]) -> list[str]:
        """Digests of the call with and without its defaults, since another route may not fill them in."""
        chosen = {
            name: value
            for name, value in call.arguments.items()
            if name not in defaults or identity_of(value) != identity_of(defaults[name])
        }
        digest_of = self._recorder.redaction.digest_of
        digests = (digest_of("call", call.tool, revealed(each)) for each in (call.arguments, chosen))
        return list(dict.fromkeys(digests))

    def _new_hold(self, asked: CallToApprove, digest: str, reason: str, now: float) -> Hold:
        doubts = [(doubt.path, doubt.explanation) for need in asked.needs for doubt in need.doubts]
        return Hold(
            v=1,
            id=digest[:SLOT] + os.urandom(2).hex(),
            call=digest,
            spellings=self._spellings(asked.call, asked.defaults),
            link=asked.chain.id,
            run=asked.run,
            tool=self._recorder.redaction.text(asked.call.tool),
            created=now,
            expires=min(now + HOLD_SECONDS, asked.chain.limits.expires or now),
            needs=quorums_of(asked.needs),
            sealed=self._sealer.seal(HoldDetails(revealed(asked.call.arguments), reason, doubts)),
        )

    # What approvers see

    def pending(self) -> list[HeldCall]:
        """The calls that wait for an answer, oldest first."""
        now = self._recorder.clock()
        return [self._shown(hold, now) for hold in self._sweep(now)]

    def state(self, hold_id: str) -> HoldState:
        """Where a hold stands. `closed` means used, expired or unknown."""
        hold = Slot(self._recorder.ledger, hold_id).hold
        if hold is None or hold.id != hold_id:
            return "closed"
        if hold.state != "rejected" and self._recorder.clock() >= hold.expires:
            return "closed"
        return hold.state

    def _shown(self, hold: Hold, now: float) -> HeldCall:
        details = self._sealer.open(hold)
        chain = self._recorder.ledger.chain(hold.link)
        names = _names_in(chain)
        needs = []
        for keys, quorum in hold.needs:
            approvers = [names.get(key, key.name) for key in map(PublicKey.parse, keys)]
            needs.append(f"{quorum} of {', '.join(approvers)}")
        return HeldCall(
            id=hold.id,
            entry=hold.entry,
            tool=hold.tool,
            arguments=details.arguments,
            reason=details.reason,
            chain=chain.names,
            run=hold.run,
            created=hold.created,
            expires=hold.expires,
            needs=list(dict.fromkeys(needs)),
            approved_by=[key.name for key in hold.approved_by(now)],
            doubts=details.doubts,
        )

    def _sweep(self, now: float) -> list[Hold]:
        """Drop expired and revoked holds, with their values, and return those that still wait."""
        self._last_sweep = now
        self._recorder.stops.refresh()
        waiting = []
        for slot, hold in stored_holds(self._recorder.ledger):
            if hold.state == "rejected":
                continue
            if now >= hold.expires or self._is_revoked(hold):
                with suppress(Conflict):  # it was answered or used just now
                    self._record("expiry", hold, slot.becomes(None))
            elif hold.state == "waiting":
                waiting.append(hold)
        return sorted(waiting, key=lambda hold: hold.entry)

    def _is_revoked(self, hold: Hold) -> bool:
        revocations = self._recorder.stops.revocations
        return bool(revocations) and revocations.stopping(self._recorder.ledger.chain(hold.link)) is not None

    # What approvers do

    def answer(
        self, hold_id: str, by: Identity, answer: HumanAnswer, comment: str, ttl: float = 0
    ) -> HoldState:
        """Sign and record an answer, and return the hold's new state. `reopened` lifts a rejection."""
        expect(hold_id, str, "the id of a held call")
        expect(by, Identity, "by")
        while True:
            with suppress(Conflict):  # another answer came in first, so look again
                return self._answer(hold_id, by, answer, comment, ttl)

    def _answer(self, hold_id: str, by: Identity, answer: HumanAnswer, comment: str, ttl: float) -> HoldState:
        now = self._recorder.clock()
        slot = Slot(self._recorder.ledger, hold_id)
        hold = slot.hold
        state = self.state(hold_id)
        if hold is None or state == "closed":
            reason = f"no call waits as {hold_id}: it was used or has expired, or this is not its whole id"
            raise Denied(reason, code="not_held")
        if (state == "rejected") != (answer == "reopened"):
            raise Denied(f"the call {hold_id} is {state}, so it cannot be {answer}", code=state)
        self._check_may_answer(hold, by, answer)

        token, facts = sign_statement(
            by, "approval", now, hold=hold.id, call=hold.call, answer=answer, until=now + ttl
        )
        if answer == "approved":
            hold.votes.append(token)
            if hold.satisfies(hold.needs, now):
                hold.state = "approved"
                hold.expires = max(hold.approved_by(now).values())
        else:
            is_rejection = answer == "rejected"
            hold.state = "rejected" if is_rejection else "closed"
            hold.rejected_by = f"ed25519:{by.public.id}"
            facts |= {f"{REJECTED}{key}:{hold.id}": b"" if is_rejection else None for key in hold.spellings}
        if hold.state != "waiting":
            hold.sealed = b""  # nobody needs to read the real arguments any more

        terms = slot.becomes(None if hold.state == "closed" else hold)
        terms.add(facts=facts)
        self._record("approval", hold, terms, {"by": by.name, "comment": comment}, answer)
        return hold.state

    def _check_may_answer(self, hold: Hold, by: Identity, answer: HumanAnswer) -> None:
        ledger = self._recorder.ledger
        chain = ledger.chain(hold.link)
        # The grant's own approvers can always say no, and no one below them can take that back.
        if answer == "approved":
            named = hold.approvers
        elif answer == "rejected":
            named = [*chain.approvers, *hold.approvers]
        else:
            named = [*chain.approvers, PublicKey.parse(hold.rejected_by)]
        if not may_answer(ledger, chain, by.public, named):
            because = "not an approver of it, or the caller or its delegate"
            error = Denied(f"{by.name} may not answer {hold.id}: {because}", code="not_approver")
            raise self._recorder.refused("approval", error, by)

    def _record(
        self, kind: str, hold: Hold, terms: Terms, fields: Mapping[str, Any] | None = None, decision: str = ""
    ) -> None:
        recorder = self._recorder
        actor = recorder.actor(recorder.ledger[hold.entry].get("trace"), run=hold.run, link=hold.link)
        exact = {"hold": hold.id, "tool": hold.tool}
        recorder.commit(kind, actor, terms, fields, exact, decision=decision, of=hold.entry)


def _names_in(chain: Chain) -> dict[PublicKey, str]:
    """The name that a chain gives to each key that might approve a call under it."""
    in_rules = [key for link in chain for rule in link.limits.approval.values() for key in rule.by]
    keys = [*map(PublicKey.parse, in_rules), *(link.issuer for link in chain), *chain.approvers]
    return {key: key.name for key in keys}
