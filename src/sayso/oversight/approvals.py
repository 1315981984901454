"""Holding calls for a human: what the pipeline asks about a call that needs approval.

The pipeline gets back terms to commit with its own decision. So an approval is used up in the very
transaction that admits its call, and can never serve twice. Nothing here calls back into the pipeline.

A hold and its approval belong to one caller and one end user, and to one conversation if the run names one.
"""

import os
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, structs

from sayso.authority import answers
from sayso.authority.amounts import ONE, ZERO
from sayso.authority.answers import Scope
from sayso.authority.call import Call, Opaque, identity_of, revealed
from sayso.authority.chain import Chain
from sayso.authority.people import speaks_for
from sayso.authority.refusals import Need, Refusal, refusal_of
from sayso.oversight import holds
from sayso.oversight.answering import Answering
from sayso.oversight.holds import SLOT, HeldCall, Hold, HoldState, Quorums, Slot
from sayso.oversight.queue import Queue
from sayso.oversight.sealing import reason_for
from sayso.recording.recorder import Recorder
from sayso.recording.revocations import Audience, Rejection
from sayso.recording.terms import Actor, Terms

HOLD_SECONDS = 24 * 3600
_split_members = msgspec.json.Decoder(dict[str, Raw]).decode


class CallToApprove(NamedTuple):
    """A call that may run only with a human's approval."""

    call: Call
    defaults: Mapping[str, Any]  # of the tool's arguments
    chain: Chain
    actor: Actor
    names_conversation: bool
    needs: list[Need]
    affordable: dict[str, Decimal]  # the most that each budget's counter may be, for the call to run
    connection: str = ""  # which client made it, where several share its trace


class Approved(NamedTuple):
    """Humans have approved the call. Committing `terms` uses the approval."""

    hold: str
    by: list[str]
    terms: Terms
    scope: Scope
    recorded: dict[str, Raw] | None  # the held call's arguments as they are on record, unless erased


class Waiting(NamedTuple):
    """The call has to wait. Committing `terms` stores its hold, if it is new."""

    hold: Hold
    reason: str
    terms: Terms


class Reworded(NamedTuple):
    """The call has an approval, but for other content. Committing `terms` notes that its agent was told."""

    refusal: Refusal
    terms: Terms


class Approvals:
    """The held calls of one ledger. Approvers read `queue` and write through `answers`.

    Each of `listeners` is called with every new hold, once it is on record.
    """

    def __init__(self, recorder: Recorder, on_hold: Callable[[HeldCall], object] | None = None) -> None:
        self._recorder = recorder
        self.queue = Queue(recorder)
        self.answers = Answering(recorder, self.queue)
        self.listeners = [on_hold] if on_hold else []

    def state(self, hold_id: str) -> HoldState:
        """Where a hold stands."""
        return self.queue.state(hold_id)

    # Rejections

    def rejections_of(self, call: Call, defaults: Mapping[str, Any]) -> list[Rejection]:
        """The rejections of this call that are in force, whomever they were for."""
        stops = self._recorder.stops
        spellings = self._spellings(call, defaults)
        if not stops.rejections(spellings):
            return []
        stops.refresh()  # they may have been lifted
        return stops.rejections(spellings)

    def audience(self, actor: Actor, names_conversation: bool, connection: str) -> Audience:
        """The user and the conversation that a run's calls belong to."""
        conversation = self.queue.trace_digest(actor.trace, connection) if names_conversation else ""
        return Audience(actor.user, conversation)

    def _spellings(self, call: Call, defaults: Mapping[str, Any]) -> list[str]:
        """Digests of the call with and without its defaults, since another route may not fill them in.

        If it has content, also of the call without that, so that rewording it does not make a new call.
        """
        chosen = {
            name: value
            for name, value in call.arguments.items()
            if name not in defaults or identity_of(value) != identity_of(defaults[name])
        }
        digest_of = self._recorder.redaction.digest_of
        digests = [digest_of("call", call.tool, revealed(each)) for each in (call.arguments, chosen)]
        if call.content:
            digests += [
                digest_of("steering", call.tool, _steering(call, each)) for each in (call.arguments, chosen)
            ]
        return list(dict.fromkeys(digests))

    # Approvals

    def ask(self, asked: CallToApprove, now: float) -> Approved | Waiting | Reworded | Refusal:
        """Find the call's approval, or make its hold. This writes nothing: the caller commits the terms."""
        call = asked.call
        for name, value in call.steering():
            if type(value) is Opaque:
                because = f"it needs approval, and {name}={value} cannot be shown"
                refusal = refusal_of(asked.chain.holder.name, call.tool, "argument", because)
                return refusal._replace(argument=name)

        trace = self.queue.trace_digest(asked.actor.trace, asked.connection)
        digest, slot, hold = self._find(asked, trace, now)
        quorums = holds.quorums_of(asked.needs)
        if hold and hold.state == "approved" and (by := self._approvers(asked, hold, "call", now)):
            terms = slot.becomes(None)
            terms.add(facts={f"{answers.USED}{hold.entry}": b""})
            return Approved(hold.id, by, terms, "call", self._recorded_arguments(hold))

        similar = self._digest("similar", asked, _steering(call, call.arguments))
        if _may_stand(asked) and (approved := self._standing(asked, similar, trace, now)):
            return approved

        reason = reason_for(asked.needs)
        if hold and hold.state == "waiting":
            if all(quorum in hold.needs for quorum in quorums):
                return Waiting(hold, reason, self._follow_grant(slot, hold, asked.chain))
            quorums += [quorum for quorum in hold.needs if quorum not in quorums]
        elif call.content and (reworded := self._reworded(asked, similar, digest, trace)):
            return reworded
        hold = self._new_hold(asked, digest, similar, trace, quorums, now)
        return Waiting(hold, reason, slot.becomes(hold))

    def _digest(self, purpose: str, asked: CallToApprove, arguments: Any, conversation: str = "") -> str:
        chain = asked.chain
        parts = [purpose, chain[0].lineage, chain.first_holders[-1].id, asked.call.tool, arguments]
        if asked.actor.user or conversation:  # otherwise the digest is the one that version 1 stored
            parts += [asked.actor.user, conversation]
        return self._recorder.redaction.digest_of(*parts)

    def _find(self, asked: CallToApprove, trace: str, now: float) -> tuple[str, Slot, Hold | None]:
        """The call's digest and place, with its hold if it has one."""
        arguments = revealed(asked.call.arguments)

        def look(conversation: str) -> tuple[str, Slot, Hold | None]:
            digest = self._digest("hold", asked, arguments, conversation)
            slot = Slot(self._recorder.ledger, digest)
            hold = slot.hold
            is_open = hold and hold.call == digest and hold.state != "rejected" and now < hold.expires
            return digest, slot, hold if is_open else None

        if not asked.names_conversation:
            return look("")
        # A run may resume an earlier one by the id that sayso made up for it.
        # And version 1 did not tie a hold to any conversation.
        digest, slot, unnamed = look("")
        if unnamed and (unnamed.trace == trace or unnamed.v == 1):
            return digest, slot, unnamed
        return look(trace)

    def _approvers(self, asked: CallToApprove, hold: Hold, scope: Scope, now: float) -> list[str]:
        """The names of those who approved, provided that they meet all of the call's present needs."""
        tool = answers.tool_digest(hold.id, asked.call.tool)
        people = [
            person
            for person, vote in hold.approvals(self._recorder.ledger.fact, now, scope).items()
            if asked.chain.holder not in speaks_for(person)
            and (vote.statement.v == 1 or vote.statement.tool == tool)
        ]
        if holds.approvals_missing(people, holds.quorums_of(asked.needs), holds.open_quorums_of(asked.needs)):
            return []
        return [person.name for person in people]

    def _standing(self, asked: CallToApprove, similar: str, trace: str, now: float) -> Approved | None:
        for hold in holds.standing_approvals(self._recorder.ledger, now, f"{similar}:"):
            if hold.scope == "conversation" and hold.trace != trace:
                continue
            if set(hold.content) == asked.call.content and (
                by := self._approvers(asked, hold, hold.scope, now)
            ):
                terms = Terms(
                    ceilings={f"{answers.WITHDRAWN}{hold.entry}": ZERO},
                    facts={f"{answers.COVERED}{hold.entry}": b""},
                )
                return Approved(hold.id, by, terms, hold.scope, self._recorded_arguments(hold))
        return None

    def _recorded_arguments(self, hold: Hold) -> dict[str, Raw] | None:
        [(_, _, _, body)] = self._recorder.ledger.store.rows(hold.entry, hold.entry + 1)
        return _split_members(_split_members(body)["arguments"]) if body else None

    def _follow_grant(self, slot: Slot, hold: Hold, chain: Chain) -> Terms:
        """Tie a waiting call to the grant of its latest try, since the earlier one may no longer work."""
        if hold.link == chain.id:
            return Terms()
        return slot.becomes(structs.replace(hold, link=chain.id))

    def _reworded(self, asked: CallToApprove, similar: str, digest: str, trace: str) -> Reworded | None:
        """An agent is told once about the approval. If it still sends other content, that is a new call."""
        ledger = self._recorder.ledger
        hold_id = (ledger.fact(holds.APPROVED_SIMILAR + similar) or b"").decode(errors="replace")
        hold = Slot(ledger, hold_id).hold if hold_id else None
        if hold is None or hold.call == digest or self.state(hold_id) != "approved":
            return None
        told = f"reworded:{hold.entry}"
        if (hold.is_named or asked.names_conversation) and hold.trace != trace:
            return None
        if ledger.store.counter(told):
            return None
        because = (
            f"a human approved it as it was worded in entry {hold.entry}. To send that, repeat the call with"
            f" {' and '.join(hold.content)} exactly as they were then. To ask for approval of this new"
            " wording, repeat this call"
        )
        refusal = refusal_of(asked.chain.holder.name, asked.call.tool, "reworded", because)
        return Reworded(refusal, Terms(ceilings={told: ONE}, marks={told: "1"}))

    def _new_hold(
        self, asked: CallToApprove, digest: str, similar: str, trace: str, quorums: Quorums, now: float
    ) -> Hold:
        call = asked.call
        hold_id = digest[:SLOT] + os.urandom(2).hex()
        return Hold(
            v=2,
            id=hold_id,
            call=digest,
            spellings=self._spellings(call, asked.defaults),
            link=asked.chain.id,
            run=asked.actor.run,
            tool=self._recorder.redaction.text(call.tool),
            created=now,
            expires=now + HOLD_SECONDS,
            needs=quorums,
            sealed=self.queue.sealer.seal(call, asked.needs),
            user=asked.actor.user,
            trace=trace,
            # It may take the place of a hold that an unnamed run made, and is then shared as that one was.
            is_named=digest != self._digest("hold", asked, revealed(call.arguments)),
            tool_digest=answers.tool_digest(hold_id, call.tool),
            similar=similar,
            content=tuple(sorted(call.content)),
            may_stand=_may_stand(asked),
            affordable=asked.affordable,
            open_needs=holds.open_quorums_of(asked.needs),
        )

    def announce(self, hold: Hold, entry: int, now: float) -> None:
        """Tell the listeners about a hold that `entry` has just stored. This never raises."""
        stored = structs.replace(hold, entry=entry)
        self._attempt(lambda: self.queue.sweep_near(stored, now))
        if self.listeners:
            self._attempt(lambda: self._tell(self.queue.show(stored, now)))

    def _tell(self, held: HeldCall) -> None:
        for listener in self.listeners:
            self._attempt(partial(listener, held))

    def _attempt(self, step: Callable[[], object]) -> None:
        try:
            step()
        except Exception as error:  # the call is held either way, and its caller must learn that
            import logging

            said = self._recorder.redaction.text(repr(error))
            logging.getLogger("sayso").error("announcing a held call failed: %s", said)


def _steering(call: Call, arguments: Mapping[str, Any]) -> Any:
    return revealed({name: value for name, value in arguments.items() if name not in call.content})


def _may_stand(asked: CallToApprove) -> bool:
    """Whether an answer about the steering values alone can meet the call's needs.

    It cannot where the doubt is about the content, or about this very try: a running total, a possible
    repeat, an earlier rejection, or what a surface has noticed, such as a tool that changed.
    """
    for need in asked.needs:
        if need.rule in ("", "rejected") or need.rule.endswith((".total", ".once")):
            return False
        if any(re.split(r"[.\[]", doubt.path)[0] in asked.call.content for doubt in need.doubts):
            return False
    return True
