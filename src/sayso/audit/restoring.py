"""Copying later revocations, erasures and rejections into a backup, so that restoring it undoes none.

Each revocation, removal, withdrawal and erasure is a signed statement. So it can go on record again without
its signer's key, and it is checked first as verification would check it.

A rejection's signature names its entry in the old ledger, so it cannot go on record again. The home records
the call and its rejection instead, which needs no signature because it can only stop something.
"""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter

from msgspec import structs

from sayso.audit.erasure import drop_erased_holds, nesting_facts
from sayso.authority import answers, board
from sayso.errors import ConfigError, Denied, Tampered
from sayso.home import Home
from sayso.ledger import people_audit
from sayso.ledger.backup import Carried
from sayso.ledger.entry import Entry, Leaf, digest, stretches_before
from sayso.ledger.history import FAULTS, History
from sayso.ledger.ledger import Ledger
from sayso.ledger.store import Fact, Unavailable
from sayso.oversight import holds
from sayso.oversight.obstacles import facts_of_rejection
from sayso.recording.chains import record_chain
from sayso.recording.recorder import Recorder
from sayso.recording.redaction import Redaction
from sayso.recording.revocations import REVOKED
from sayso.recording.terms import Terms

# Enrolments go too, since a passkey's revocation and a person's removal rest on them.
_PEOPLE = {f"signed:{kind}:": kind for kind in people_audit.KINDS}
_STOPS = {REVOKED: "revocation", board.WITHDRAWN: "withdrawal"}
_ERASURES = {"signed:erasure:": "erasure"}
_REJECTIONS = {holds.HOLDS: "rejection"}  # a rejected call keeps its hold until someone lifts the rejection


def carry_over(home: Home, current: Ledger, restored: Ledger, common: int) -> Carried:
    """Copy into `restored` the signed statements and the rejections that only `current` has.

    The first `common` entries of the two ledgers are the same.
    """
    recorder = Recorder(home, restored.store, Redaction(home, {}, ()), time.time)
    copier = _StatementCopier(current, recorder, common)
    try:
        return copier.run()
    finally:
        recorder.close()


class _StatementCopier:
    def __init__(self, current: Ledger, recorder: Recorder, common: int) -> None:
        self._current = current
        self._recorder = recorder
        self._restored = recorder.ledger
        self._common = common
        self._history = History(self._fact, None)
        self._kept: Counter[str] = Counter()
        self._lost: list[str] = []
        self._kinds = dict(_STOPS)
        if current.key.name == self._restored.key.name:  # the others are signed for one ledger
            self._kinds |= _PEOPLE | _ERASURES

    def _fact(self, key: str) -> bytes | None:
        return self._restored.fact(key) or self._current.fact(key)

    def run(self) -> Carried:
        for fact, kind in _statements(self._restored, _PEOPLE):
            self._check(fact, kind)  # so that the history knows who is enrolled
        for fact, kind in _statements(self._current, self._kinds):
            if self._restored.fact(fact.key) is None:
                self._try(self._carry, fact, kind)
        if self._kept["erasure"]:
            drop_erased_holds(self._recorder)
        self._close_holds()  # first, since a rejected call takes the place of its earlier hold
        for fact, kind in _statements(self._current, _REJECTIONS):
            if fact.entry >= self._common:
                self._try(self._carry_rejection, fact, kind)
        return Carried({kind: count for kind, count in self._kept.items() if count}, self._lost)

    def _try(self, carry: Callable[[Fact, str], bool], fact: Fact, kind: str) -> None:
        """Carry one thing over and count it, or else name it as lost."""
        try:
            self._kept[kind] += carry(fact, kind)
        except Unavailable:
            raise
        except FAULTS:
            self._lost.append(f"the {kind} in entry {fact.entry}")

    def _check(self, fact: Fact, kind: str, erased: list[tuple[int, int]] | None = None) -> None:
        leaf = Leaf(authority="home", kind=kind, time=0, sets={fact.key: digest(fact.value)}, erased=erased)
        self._history.apply(fact.entry, leaf, None)

    def _carry(self, fact: Fact, kind: str) -> bool:
        """Record a statement again. False if it is an erasure of nothing that the backup has."""
        original = self._original(fact.entry, kind)
        terms = Terms(facts={fact.key: fact.value})
        if kind == "erasure":
            terms.erased = stretches_before(original.leaf.erased or [], self._common)
            if not terms.erased:
                return False
            terms.add(facts=nesting_facts(self._restored, terms.erased))
        else:
            terms.add(marks=original.leaf.marks)
        self._check(fact, kind, terms.erased)
        actor = self._recorder.actor(link=self._recorded_link(original))
        self._recorder.commit(kind, actor, terms, exact=self._body_again(original))
        return True

    def _carry_rejection(self, fact: Fact, kind: str) -> bool:
        """Record a rejected call and its rejection again. False if the hold in `fact` needs no carrying."""
        hold = holds.read_hold(fact)
        if hold is None or hold.state != "rejected":
            return False
        slot = holds.Slot(self._restored, hold.id)
        if slot.hold and slot.hold.state == "rejected":  # the backup refuses that call already
            return False
        recorder = self._recorder
        record_chain(recorder, self._current.chain(hold.link))
        actor = recorder.actor(run=hold.run, link=hold.link, user=hold.user)
        named = {"hold": hold.id, "tool": hold.tool}  # all that is left to say if the bodies were erased
        call = named | self._body_again(self._original(hold.entry, kind))
        answer = named | self._body_again(self._original(fact.entry, kind))
        stored = slot.becomes(structs.replace(hold, entry=-1))
        held = recorder.commit("decision", actor, stored, exact=call, decision="held")
        in_force = Terms(facts=facts_of_rejection(hold))
        recorder.commit(answers.KIND, actor, in_force, exact=answer, decision="rejected", of=held)
        return True

    def _body_again(self, original: Entry) -> dict[str, object]:
        """An entry's body, which is redacted already, with the time when it was first recorded."""
        body = {}
        if original.body:
            [(*_, encoded)] = self._current.store.rows(original.index, original.index + 1)
            body = holds.decode_exactly(encoded or b"{}")
        return {"first_recorded": original.time or None, **body}

    def _original(self, index: int, kind: str) -> Entry:
        """An entry of the old ledger. A revocation or a rejection binds without it, so it may be damaged."""
        try:
            return self._current[index]
        except (ConfigError, Tampered):
            if kind not in ("revocation", "rejection"):
                raise
            return Entry(index, Leaf(authority="home", kind=kind, time=0), None)

    def _recorded_link(self, original: Entry) -> str:
        """The link that an entry names, which may be newer than the backup. "" if it cannot be read."""
        if original.leaf.link:
            with suppress(ConfigError, Denied, Tampered):
                record_chain(self._recorder, self._current.chain(original.leaf.link))
                return original.leaf.link
        return ""

    def _close_holds(self) -> None:
        """An approval that was used, taken back or overruled since the backup must not serve again."""
        for slot, hold in holds.stored_holds(self._restored):
            if hold.state != "rejected" and self._has_changed(holds.slot_key(hold.id)):
                self._close(hold, slot.becomes(None))
        for hold in holds.standing_approvals(self._restored, time.time()):
            if self._has_changed(holds.standing_key(hold)):
                self._close(hold, Terms(facts={holds.standing_key(hold): None}))

    def _has_changed(self, key: str) -> bool:
        fact = self._current.store.fact(key)
        return fact is not None and fact.entry >= self._common

    def _close(self, hold: holds.Hold, terms: Terms) -> None:
        holds.record_closed(self._recorder, hold, terms, reason="it was answered or used after the backup")


def _statements(ledger: Ledger, kinds: dict[str, str]) -> list[tuple[Fact, str]]:
    """The facts under these prefixes, each with its kind, in the order in which they were recorded."""
    found = {fact: kind for prefix, kind in kinds.items() for fact in ledger.store.facts(prefix)}
    return [(fact, found[fact]) for fact in sorted(found, key=attrgetter("entry"))]
