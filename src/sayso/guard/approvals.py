"""Holding calls for a human, and the human's answer."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import structs
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from sayso.authority.call import Opaque, identity_of, revealed
from sayso.authority.chain import Chain
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.rules import Need
from sayso.errors import Denied, Held, Tampered, expect
from sayso.guard.decision import Terms, record
from sayso.guard.holds import SLOT, HeldCall, Hold, Slot, State, stored_needs
from sayso.guard.mandate import Mandate
from sayso.guard.scribe import encode, scrubbed
from sayso.guard.signers import may_vouch, statement
from sayso.guard.stops import REJECTED
from sayso.guard.taint import WAYS_FORWARD
from sayso.guard.waiting import must_wait
from sayso.ledger.store import Conflict
from sayso.sanitize import Redactor

if TYPE_CHECKING:
    from sayso.guard.attempt import Attempt
    from sayso.guard.guard import Guard

HOLD_SECONDS = 24 * 3600
_SWEEP_SECONDS = 60


def _masked(type: str, value: str) -> str:
    """A secret by its length, and by any sign that it is a command that poses as a password."""
    signs = " ".join(sign for sign in ("`", "$(", "${", ";", "|", "&&") if sign in value)
    return f"[{type}: {len(value)} characters{signs and f', in which a shell would act on {signs}'}]"


class Approvals:
    def __init__(self, guard: "Guard") -> None:
        self.guard = guard
        self._swept = 0.0

    @cached_property
    def _box(self) -> SecretBox:
        return SecretBox(self.guard.home.secret("holds"))

    def _spellings(self, attempt: "Attempt") -> list[str]:
        """The call with and without its defaults, since another route may or may not fill them in."""
        arguments, defaults = attempt.call.arguments, attempt.tool.defaults
        chosen = {
            k: v
            for k, v in arguments.items()
            if k not in defaults or identity_of(v) != identity_of(defaults[k])
        }
        return list(
            {
                self.guard.scribe.digest_of("call", attempt.tool.name, revealed(each)): 0
                for each in (arguments, chosen)
            }
        )

    def rejection_of(self, attempt: "Attempt") -> int | None:
        stops, spellings = self.guard.stops, self._spellings(attempt)
        if not any(map(stops.rejected.get, spellings)):
            return None
        stops.refresh()  # it may have been lifted
        return next((entry for key in spellings for entry in stops.rejected.get(key, {}).values()), None)

    def use(self, attempt: "Attempt", mandate: Mandate, needs: list[Need], terms: Terms) -> None:
        """Add the using up of an approval to a decision, or hold the call and raise `Held`."""
        must_wait()
        guard, chain, now, wanted = self.guard, mandate.chain, self.guard.clock(), stored_needs(needs)
        for name, value in attempt.call.steering():
            if type(value) is Opaque:
                attempt.refuse(
                    attempt.refusal("argument", f"it needs approval, and {name}={value} cannot be shown")
                )
        call = guard.scribe.digest_of(
            "hold", chain[0].id, chain.holder.id, attempt.tool.name, revealed(attempt.call.arguments)
        )
        slot = Slot(guard.ledger, call)
        hold = slot.hold if slot.hold and slot.hold.call == call and now < slot.hold.expires else None
        if hold and hold.state == "approved" and hold.satisfies(wanted, now):
            terms.add(**slot.becomes(None))
            names = [key.name for key in hold.approved_by(now)]
            terms.members = b"," + guard.scribe.fields({"approved_by": names}, {"hold": hold.id})
            return
        # What would refuse the call outright, such as a revocation or a spent budget, comes before any hold.
        held, marks = Terms(now), terms.marks or {}
        held.add(
            ceilings={key: most - int(marks.get(key, 0)) for key, most in (terms.ceilings or {}).items()}
        )
        held.add(ceilings=mandate.room_for(attempt.call.cost))
        reason = "; and ".join(dict.fromkeys(need.reason for need in needs))
        if hold is None or hold.state != "waiting" or hold.needs != wanted:
            hold = self._new_hold(attempt, chain, call, wanted, reason, now)
            held.add(**slot.becomes(hold))
        held.members = b',"hold":"%s"' % hold.id.encode()
        why = attempt.refusal("held", reason, "needs approval to call")
        entry = record(attempt, "held", why, held)
        if hold.entry < 0:
            self._announce(structs.replace(hold, entry=entry), now)
        advice = f"A human can run `sayso approve {hold.id}`; then repeat the very same call"
        advice += f". {WAYS_FORWARD}" if any(need.for_taint for need in needs) else ""
        raise Held(attempt.redacted(why.reason), id=hold.id, entry=entry, advice=advice)

    def _new_hold(
        self,
        attempt: "Attempt",
        chain: Chain,
        call: str,
        needs: list[tuple[list[str], int]],
        reason: str,
        now: float,
    ) -> Hold:
        hiding = Redactor(types=["SECRET"], treatment=_masked)
        arguments = revealed(attempt.call.arguments)
        quoting = partial(scrubbed, data=arguments, treatment=_masked, types=["SECRET"])
        doubts = attempt.run._taint.doubts(attempt.tracing, 100) if attempt.run and attempt.tracing else []
        said = [(hiding.text(path), hiding.text(quoting(why))) for path, why in doubts]
        shown = encode([msgspec.Raw(hiding.json(encode(arguments))), hiding.text(quoting(reason)), said])
        return Hold(
            v=1,
            id=call[:SLOT] + os.urandom(2).hex(),
            call=call,
            spellings=self._spellings(attempt),
            link=chain.id,
            run=attempt.run.id if attempt.run else "",
            tool=self.guard.scribe.text(attempt.tool.name),
            created=now,
            expires=min(now + HOLD_SECONDS, chain.limits.expires or now),
            needs=needs,
            sealed=bytes(self._box.encrypt(shown)),
        )

    def _announce(self, hold: Hold, now: float) -> None:
        try:
            if now > self._swept + _SWEEP_SECONDS:
                self._sweep(now)
            if self.guard.on_hold:
                self.guard.on_hold(self._shown(hold, now))
        except Exception as error:  # the call is held either way, and its caller must learn that
            import logging

            logging.getLogger("sayso").error(
                "announcing a held call failed: %s", self.guard.scribe.text(repr(error))
            )

    def _shown(self, hold: Hold, now: float) -> HeldCall:
        try:
            arguments, reason, doubts = msgspec.json.decode(self._box.decrypt(hold.sealed))
        except CryptoError:
            raise Tampered("the arguments of a held call were edited", entry=hold.entry) from None
        chain = self.guard.ledger.chain(hold.link)
        texts = [key for link in chain for rule in link.limits.approval.values() for key in rule.by]
        known = {
            k: k.name for k in (*map(PublicKey.parse, texts), *(k.issuer for k in chain), *chain.approvers)
        }
        needs = [
            f"{quorum} of {', '.join(known.get(key, key.name) for key in map(PublicKey.parse, keys))}"
            for keys, quorum in hold.needs
        ]
        names = [key.name for key in hold.approved_by(now)]
        needs = list(dict.fromkeys(needs))
        return HeldCall(
            hold.id,
            hold.entry,
            hold.tool,
            arguments,
            reason,
            chain.names,
            hold.run,
            hold.created,
            hold.expires,
            needs,
            names,
            list(map(tuple, doubts)),
        )

    def _sweep(self, now: float) -> list[Hold]:
        """Drop expired and revoked holds, with their values, and return those that still wait."""
        self._swept, waiting = now, []
        self.guard.stops.refresh()
        for fact in self.guard.ledger.store.facts("hold:"):
            slot = Slot(self.guard.ledger, fact.key.removeprefix("hold:")) if fact.value else None
            if slot and slot.hold and slot.hold.state != "rejected":
                if now >= slot.hold.expires or self._is_revoked(slot.hold):
                    with suppress(Conflict):
                        self._record("expiry", slot.hold, {}, **slot.becomes(None))
                elif slot.hold.state == "waiting":
                    waiting.append(slot.hold)
        return sorted(waiting, key=lambda hold: hold.entry)

    def _is_revoked(self, hold: Hold) -> bool:
        revocations = self.guard.stops.revocations
        return bool(revocations) and revocations.stopping(self.guard.ledger.chain(hold.link)) is not None

    def _record(self, kind: str, hold: Hold, fields: Mapping[str, Any], **change: Any) -> int:
        exact, trace = {"hold": hold.id, "tool": hold.tool}, self.guard.ledger[hold.entry].get("trace")
        return self.guard.record(
            kind, fields, exact=exact, link=hold.link, run_id=hold.run, of=hold.entry, trace=trace, **change
        )

    def pending(self) -> list[HeldCall]:
        now = self.guard.clock()
        return [self._shown(hold, now) for hold in self._sweep(now)]

    def state(self, hold_id: str) -> State:
        """`closed` means used, expired or unknown."""
        hold = Slot(self.guard.ledger, hold_id).hold
        if (
            hold is None
            or hold.id != hold_id
            or (self.guard.clock() >= hold.expires and hold.state != "rejected")
        ):
            return "closed"
        return hold.state

    def answer(self, hold_id: str, by: Identity, answer: str, comment: str, ttl: float = 0) -> State:
        """Record `approved`, `rejected` or `reopened` (which lifts a rejection), and return the new state."""
        expect(hold_id, str, "the id of a held call")
        expect(by, Identity, "by")
        while True:
            with suppress(Conflict):  # another answer came in first: look again
                return self._answer(hold_id, by, answer, comment, ttl)

    def _answer(self, hold_id: str, by: Identity, answer: str, comment: str, ttl: float) -> State:
        guard, now = self.guard, self.guard.clock()
        slot = Slot(guard.ledger, hold_id)
        hold, state = slot.hold, self.state(hold_id)
        if hold is None or state == "closed":
            raise Denied(
                f"no call waits as {hold_id}: it was used or has expired, or this is not its whole id",
                code="not_held",
            )
        if (state == "rejected") != (answer == "reopened"):
            raise Denied(f"the call {hold_id} is {state}, so it cannot be {answer}", code=state)
        chain = guard.ledger.chain(hold.link)
        named = [PublicKey.parse(key) for keys, _ in hold.needs for key in keys]
        if answer != "approved":  # the human can always say no, and no one below can take that back
            named = [
                *chain.approvers,
                *(named if answer == "rejected" else [PublicKey.parse(hold.rejected_by)]),
            ]
        if not may_vouch(guard, chain, by.public, named):
            reason = (
                f"{by.name} may not answer {hold_id}: not an approver of it, or the caller or its delegate"
            )
            raise guard.refused("approval", Denied(reason, code="not_approver"), by)
        token, facts = statement(
            by, "approval", now, hold=hold.id, call=hold.call, answer=answer, until=now + ttl
        )
        if answer == "approved":
            hold.votes.append(token)
            if hold.satisfies(hold.needs, now):
                hold.state, hold.sealed, hold.expires = "approved", b"", max(hold.approved_by(now).values())
        else:
            hold.state, hold.sealed = "rejected" if answer == "rejected" else "closed", b""
            hold.rejected_by, stop = f"ed25519:{by.public.id}", b"" if answer == "rejected" else None
            facts |= {f"{REJECTED}{key}:{hold.id}": stop for key in hold.spellings}
        change = slot.becomes(None if hold.state == "closed" else hold)
        change["facts"] |= facts
        self._record("approval", hold, {"by": by.name, "comment": comment}, decision=answer, **change)
        return hold.state
