"""The revocations and rejections that are in force, kept in memory.

The copy may be stale, but no call is admitted on a stale copy. Each decision's transaction carries
`ceilings`, which fail if the ledger has a revocation or a rejection that this copy has not seen.
"""

import threading
from collections.abc import Iterable
from decimal import Decimal

from sayso.authority.revocation import Revocations
from sayso.concurrency.blocking import holding
from sayso.errors import ConfigError, Tampered
from sayso.ledger.store import Tables
from sayso.ledger.watch import Watch

_TOPIC = "stop"
REVOKED = "stop:revoked:"  # the prefix of a revocation's fact
REJECTED = "stop:rejected:"  # the prefix of a rejection's fact
EXPIRED = "stop:expired:"  # the prefix of the fact that a link was refused as expired


class Stops:
    """What humans have stopped: grants by revoking them, and calls by rejecting them."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._lock = threading.Lock()
        self._watch = Watch(tables, _TOPIC)
        self.counter = self._watch.counter
        self.revocations = Revocations()
        self.rejected: dict[str, dict[str, int]] = {}  # a call's digest, to the entry that rejected each hold
        self.expired: set[str] = set()  # the facts that say which links were refused as expired
        # Replaced only once all the above is current, so whoever reads it first never sees too little.
        self.ceilings: dict[str, Decimal] = {self.counter: self._watch.version}

    def refresh(self) -> None:
        """Take in what any process has revoked, rejected or reopened."""
        with holding(self._lock):
            try:
                for key, value, entry in self._watch.changes():
                    if key.startswith(REVOKED):
                        self.revocations.add((value or b"").decode(errors="replace"))
                    elif key.startswith(EXPIRED):
                        self.expired.add(key)
                    else:
                        self._note_rejection(key, None if value is None else entry)
            except (ConfigError, Tampered) as error:
                self._watch = Watch(self._tables, _TOPIC)
                raise Tampered(f"a revocation in the ledger is damaged: {error}") from None
            if self.ceilings[self.counter] != self._watch.version:
                self.ceilings = {self.counter: self._watch.version}

    def note_expired(self, facts: Iterable[str]) -> None:
        """Take in expiries that this process has just recorded."""
        self.expired.update(facts)

    def _note_rejection(self, key: str, entry: int | None) -> None:
        """`entry` is None if the rejection was lifted."""
        call, _, hold = key.removeprefix(REJECTED).partition(":")
        holds = dict(self.rejected.get(call, {}))  # a copy, since other threads read it without the lock
        holds.pop(hold, None)
        if entry is not None:
            holds[hold] = entry
        self.rejected[call] = holds
