"""Copying later revocations and erasures into a backup, so that restoring it does not undo them.

Each revocation, removal, withdrawal and erasure is a signed statement. So it can go on record again without
its signer's key, and it is checked first as verification would check it.
"""

import time
from collections import Counter
from contextlib import suppress
from operator import attrgetter

from sayso.audit.erasure import drop_erased_holds, nesting_facts
from sayso.authority import board
from sayso.errors import ConfigError, Denied, Tampered
from sayso.home import Home
from sayso.ledger import people_audit
from sayso.ledger.backup import Carried
from sayso.ledger.entry import Entry, Leaf, digest, stretches_before
from sayso.ledger.history import FAULTS, History
from sayso.ledger.ledger import Ledger
from sayso.ledger.store import Fact, Unavailable
from sayso.oversight import holds
from sayso.recording.chains import record_chain
from sayso.recording.recorder import Recorder
from sayso.recording.redaction import Redaction
from sayso.recording.revocations import REVOKED
from sayso.recording.terms import Terms

# Enrolments go too, since a passkey's revocation and a person's removal rest on them.
_PEOPLE = {f"signed:{kind}:": kind for kind in people_audit.KINDS}
_STOPS = {REVOKED: "revocation", board.WITHDRAWN: "withdrawal"}
_ERASURES = {"signed:erasure:": "erasure"}


def carry_over(home: Home, current: Ledger, restored: Ledger, common: int) -> Carried:
    """Copy into `restored` the signed statements that only `current` has.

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
        self._kinds = dict(_STOPS)
        if current.key.name == self._restored.key.name:  # the others are signed for one ledger
            self._kinds |= _PEOPLE | _ERASURES

    def _fact(self, key: str) -> bytes | None:
        return self._restored.fact(key) or self._current.fact(key)

    def run(self) -> Carried:
        for fact, kind in _statements(self._restored, _PEOPLE):
            self._check(fact, kind)  # so that the history knows who is enrolled
        kept: Counter[str] = Counter()
        lost = []
        for fact, kind in _statements(self._current, self._kinds):
            if self._restored.fact(fact.key) is not None:
                continue
            try:
                kept[kind] += self._carry(fact, kind)
            except Unavailable:
                raise
            except FAULTS:
                lost.append(f"the {kind} in entry {fact.entry}")
        if kept["erasure"]:
            drop_erased_holds(self._recorder)
        self._close_holds()
        return Carried({kind: count for kind, count in kept.items() if count}, lost)

    def _check(self, fact: Fact, kind: str, erased: list[tuple[int, int]] | None = None) -> None:
        leaf = Leaf(authority="home", kind=kind, time=0, sets={fact.key: digest(fact.value)}, erased=erased)
        self._history.apply(fact.entry, leaf, None)

    def _carry(self, fact: Fact, kind: str) -> bool:
        """Record a statement again. False if it is an erasure of nothing that the backup has."""
        original = self._original(fact, kind)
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
        body = {**(original.body or {}), "first_recorded": original.time or None}  # it is redacted already
        self._recorder.commit(kind, actor, terms, exact=body)
        return True

    def _original(self, fact: Fact, kind: str) -> Entry:
        """The entry that recorded a statement. A revocation binds without it, so it may be damaged."""
        try:
            return self._current[fact.entry]
        except (ConfigError, Tampered):
            if kind != "revocation":
                raise
            return Entry(fact.entry, Leaf(authority="home", kind=kind, time=0), None)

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
