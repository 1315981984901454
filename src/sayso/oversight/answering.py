"""Taking a human's answer to a held call, in two steps, so that the human's key can be on another machine.

`prepare` writes the statement to sign and changes nothing. `submit` takes it back signed, and accepts it only
if it is just what `prepare` would write for that person now. A statement is accepted once.
"""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import get_args

import msgspec
from msgspec import structs

from sayso.authority import answers
from sayso.authority.amounts import ONE
from sayso.authority.answers import SCOPES, Answer, Scope, SignedAnswer, Statement, read_answer
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.people import Person
from sayso.errors import ConfigError, Denied, expect
from sayso.ledger.store import Conflict
from sayso.oversight.holds import (
    APPROVED_SIMILAR,
    Hold,
    HoldState,
    Slot,
    approvals_missing,
    standing_key,
)
from sayso.oversight.obstacles import facts_of_rejection
from sayso.oversight.people import while_enrolled
from sayso.oversight.queue import Queue
from sayso.oversight.signers import may_answer
from sayso.recording.recorder import Recorder
from sayso.recording.revocations import rejection_facts
from sayso.recording.terms import Terms

_DAY = 24 * 3600
DEFAULT_TTL: Mapping[Scope, float] = {"call": 3600, "conversation": _DAY, "always": 30 * _DAY}
STATEMENT_SECONDS = 600  # how long a prepared statement may wait for its signature
_CLOCK_SKEW = 60  # how far ahead the clock of the host that prepared it may run


class Answering:
    """Records answers to the held calls of one ledger."""

    def __init__(self, recorder: Recorder, queue: Queue) -> None:
        self._recorder = recorder
        self._queue = queue

    def open_to(self, hold_id: str, person: PublicKey) -> tuple[Answer, ...]:
        """The answers that this person could give now. A second approval by one person adds nothing."""
        now = self._recorder.clock()
        hold = self._open_hold(hold_id, now)
        if hold is None:
            return ()
        possible = [answer for answer in get_args(Answer) if not self._objection(hold, person, answer, now)]
        has_approved = person in hold.approvals(self._recorder.ledger.fact, now)
        if "approved" in possible and (has_approved or hold.state == "approved"):
            possible.remove("approved")
        return tuple(possible)

    def may_read(self, hold_id: str, person: PublicKey) -> bool:
        """Whether this person is one of those who may answer the call."""
        now = self._recorder.clock()
        hold = self._open_hold(hold_id, now)
        return hold is not None and self._is_entitled(hold, person, "rejected", now)

    def give(
        self,
        hold_id: str,
        by: Identity,
        answer: Answer,
        comment: str = "",
        scope: Scope = "call",
        ttl: float | None = None,
    ) -> HoldState:
        """Prepare, sign and submit an answer, with a key that is at hand. Returns the hold's new state."""
        expect(by, Identity, "by")
        try:
            statement = self.prepare(hold_id, by.public, answer, scope, ttl)
        except Denied as error:
            raise self._on_record(error, by.public) from None
        return self.submit(answers.sign_answer(by, statement), comment)

    def prepare(
        self, hold_id: str, person: PublicKey, answer: Answer, scope: Scope = "call", ttl: float | None = None
    ) -> bytes:
        """The statement that `person` must sign to give this answer. `ttl` is in seconds.

        Raises `Denied` if the answer would be refused.
        """
        expect(hold_id, str, "the id of a held call")
        if answer not in get_args(Answer):
            raise ConfigError(f"answer: expected one of {', '.join(get_args(Answer))}, not {answer!r}")
        if scope not in SCOPES:
            raise ConfigError(f"scope: expected one of {', '.join(SCOPES)}, not {scope!r}")
        now = self._recorder.clock()
        until = now
        if answer == "approved":
            until += DEFAULT_TTL[scope] if ttl is None else ttl
        if not math.isfinite(until):
            raise ConfigError("ttl: an approval must expire")
        hold = self._answerable(hold_id, person, answer, scope, now)
        said = Statement(2, str(person), now, hold.id, hold.call, answer, until, scope=scope)
        return answers.statement_bytes(
            self._about(hold, structs.replace(said, nonce=os.urandom(16).hex()), now)
        )

    def submit(self, token: str, comment: str = "") -> HoldState:
        """Record a signed answer, and return the hold's new state. Raises `Denied` if it is not accepted."""
        given = read_answer(expect(token, str, "a signed answer"))
        while True:
            try:
                with suppress(Conflict):  # another answer came in first, so look again
                    return self._submit(given, token, comment)
            except Denied as error:
                raise self._on_record(error, given.person) from None

    def _on_record(self, error: Denied, person: PublicKey) -> Denied:
        if error.code == "not_approver":
            return self._recorder.refused(answers.KIND, error, person)
        return error

    # Which answers are possible

    def _open_hold(self, hold_id: str, now: float) -> Hold | None:
        self._recorder.stops.refresh()
        return self._queue.open_hold(hold_id, now)

    def _answerable(self, hold_id: str, person: PublicKey, answer: Answer, scope: Scope, now: float) -> Hold:
        hold = self._open_hold(hold_id, now)
        if hold is None:
            reason = f"no call waits as {hold_id}: it was used or has expired, or this is not its whole id"
            raise Denied(reason, code="not_held")
        if objection := self._objection(hold, person, answer, now):
            raise objection
        if scope != "call" and not (answer == "approved" and hold.may_stand):
            raise Denied(f"{hold_id} can be answered only for this one call", code="scope")
        return hold

    def _objection(self, hold: Hold, person: PublicKey, answer: Answer, now: float) -> Denied | None:
        is_standing = hold.scope != "call"
        if (hold.state == "rejected") != (answer == "reopened"):
            return Denied(f"the call {hold.id} is {hold.state}, so it cannot be {answer}", code=hold.state)
        if not self._is_entitled(hold, person, answer, now):
            because = "not an approver of it, or the caller or its delegate"
            return Denied(f"{person.name} may not answer {hold.id}: {because}", code="not_approver")
        if is_standing and answer != "withdrawn":
            return Denied(f"{hold.id} has a standing approval; withdraw that first", code="approved")
        is_own_vote = answer == "withdrawn" and hold.state == "waiting"
        if is_own_vote and person not in hold.approvals(self._recorder.ledger.fact, now):
            return Denied(f"{person.name} has no approval of {hold.id} to take back", code="waiting")
        if answer == "approved":
            return self._lasting_obstacle(hold, now)
        return None

    def _lasting_obstacle(self, hold: Hold, now: float) -> Denied | None:
        obstacles = self._queue.obstacles
        obstacle = obstacles.of_hold(hold, now)
        if obstacle is None or obstacle.code == "budget":  # a budget may be given back, or start afresh
            return None
        if obstacle.code == "revoked" and obstacles.may_move_to_new_key(hold):
            return None
        return Denied(f"the call {hold.id} cannot run: {obstacle.reason}", code=obstacle.code)

    def _is_entitled(self, hold: Hold, person: PublicKey, answer: Answer, now: float) -> bool:
        chain = self._queue.obstacles.current_chain(hold.link, now)
        # The grant's own approvers can always say no, and no one below them can take that back.
        if answer == "approved":
            named = hold.approvers
        elif answer == "reopened":
            named = [*chain.approvers, PublicKey.parse(hold.rejected_by)]
        else:
            named = [*chain.approvers, *hold.approvers]
        ledger = self._recorder.ledger
        if not isinstance(person, Person):
            return may_answer(ledger, chain, person, named)

        # An enrolled approver stands in for their root, except in approving what a rule asks for by name.
        if person in named:
            return person.root != chain.holder
        if answer == "approved":
            named = [PublicKey.parse(key) for keys, _ in hold.open_needs for key in keys]
        return may_answer(ledger, chain, person.root, named)

    def _about(self, hold: Hold, said: Statement, now: float) -> Statement:
        """The statement, with every member that says which call it is about."""
        ledger = self._recorder.ledger
        return structs.replace(
            said,
            v=2,
            call=hold.call,
            log=ledger.key.name,
            entry=hold.entry,
            record=ledger[hold.entry].leaf.body,
            shown=self._queue.show(hold, now).shown(),
            tool=hold.tool_digest or answers.tool_digest(hold.id, hold.tool),
            caller=answers.caller_of(self._queue.obstacles.chain(hold.link)),
            user=hold.user,
            same_trace=hold.is_named,
            content=hold.content,
        )

    # Recording one

    def _submit(self, given: SignedAnswer, token: str, comment: str) -> HoldState:
        recorder = self._recorder
        ledger = recorder.ledger
        said = given.statement
        now = recorder.clock()
        slot = Slot(ledger, said.hold)  # read first, so that any later change to the hold is a conflict
        if ledger.store.counter(f"answer:{given.id}"):
            raise Denied("this signed answer was submitted before", code="replayed")
        enrolled = while_enrolled(recorder, given.enrolment)
        hold = self._answerable(said.hold, given.person, said.answer, said.scope, now)
        if not now - STATEMENT_SECONDS < said.iat < now + _CLOCK_SKEW:
            raise Denied("the answer was prepared too long ago; answer again", code="stale")
        if said != self._about(hold, said, now):
            raise Denied("the answer is not about this call as it now stands; answer again", code="stale")

        terms = Terms(
            ceilings={f"answer:{given.id}": ONE},
            marks={f"answer:{given.id}": "1"},
            facts={answers.FACTS + given.id: token.encode()},
        )
        terms.include(enrolled)
        if said.answer == "approved":
            self._approve(hold, given.person, token, terms, now)
        elif said.answer == "withdrawn":
            self._withdraw(hold, given.person, terms)
        else:
            _reject_or_reopen(hold, given, terms)
        if hold.state != "waiting":
            hold.sealed = b""  # nobody needs to read the real arguments any more
        if hold.state == "approved" and hold.scope != "call":
            terms.add(facts={standing_key(hold): msgspec.json.encode(hold)})
        if slot.hold and slot.hold.id == hold.id:  # a standing approval outlasts its place
            terms.include(slot.becomes(None if hold.state == "closed" else hold))
        elif hold.state != "closed":
            raise Conflict(said.hold, ONE)

        trace = ledger[hold.entry].get("trace")
        recorder.commit(
            answers.KIND,
            recorder.actor(trace, run=hold.run, link=hold.link, user=hold.user),
            terms,
            {"by": given.person.name, "comment": comment},
            {"hold": hold.id, "tool": hold.tool, "scope": said.scope},
            decision=said.answer,
            of=hold.entry,
        )
        return hold.state

    def _approve(self, hold: Hold, person: PublicKey, token: str, terms: Terms, now: float) -> None:
        """The approval reaches as far as a whole quorum agrees, and lasts as long as that quorum does."""
        fact = self._recorder.ledger.fact
        hold.votes = [*self._votes_of_others(hold, person), token]
        for scope in reversed(SCOPES):
            approvals = hold.approvals(fact, now, scope)
            longest_first = sorted(approvals, key=lambda each: -approvals[each].statement.until)
            for count, last in enumerate(longest_first, 1):
                if approvals_missing(longest_first[:count], hold.needs, hold.open_needs) == 0:
                    hold.state = "approved"
                    hold.scope = scope
                    hold.expires = approvals[last].statement.until
                    if hold.content:
                        terms.add(facts={APPROVED_SIMILAR + hold.similar: hold.id.encode()})
                    return

    def _withdraw(self, hold: Hold, person: PublicKey, terms: Terms) -> None:
        if hold.state == "waiting":
            hold.votes = self._votes_of_others(hold, person)
            return
        hold.state = "closed"
        withdrawn = f"{answers.WITHDRAWN}{hold.entry}"
        terms.add(marks={withdrawn: "1"}, ceilings={withdrawn: ONE})
        if hold.scope != "call":
            terms.add(facts={standing_key(hold): None})

    def _votes_of_others(self, hold: Hold, person: PublicKey) -> list[str]:
        kept = []
        for token in hold.votes:
            with suppress(Denied):  # a vote that is not validly signed is dropped
                if read_answer(token).person != person:
                    kept.append(token)
        return kept


def _reject_or_reopen(hold: Hold, given: SignedAnswer, terms: Terms) -> None:
    if given.statement.answer == "rejected":
        hold.state = "rejected"
        hold.rejected_by = f"ed25519:{given.person.id}"
        terms.add(facts=facts_of_rejection(hold))
    else:
        hold.state = "closed"
        terms.add(facts=dict.fromkeys(rejection_facts(hold.id, hold.spellings, None)))
    hold.votes = []
