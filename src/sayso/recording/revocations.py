"""The revocations and rejections that are in force, kept in memory.

The copy may be stale, but no call is admitted on a stale copy. Each decision's transaction carries
`ceilings`, which fail if the ledger has a revocation or a rejection that this copy has not seen.
"""

import threading
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

import msgspec

from sayso.authority import jws
from sayso.authority.revocation import Revocation, Revocations
from sayso.concurrency.blocking import holding
from sayso.errors import ConfigError, Tampered
from sayso.ledger.store import Tables
from sayso.ledger.watch import Watch

_TOPIC = "stop"
REVOKED = "stop:revoked:"  # the prefix of a revocation's fact
REJECTED = "stop:rejected:"  # the prefix of a rejection's fact
EXPIRED = "stop:expired:"  # the prefix of the fact that a link was refused as expired


class Audience(NamedTuple):
    """Whom a call is for. Each part is "" if its run does not name one."""

    user: str  # the end user's tag
    conversation: str  # a digest of the trace id


class Rejection(NamedTuple):
    """A human's rejection of a held call. One from version 1 has no audience, and binds everyone."""

    hold: str
    entry: int
    audience: Audience | None

    def may_concern(self, user: str) -> bool:
        """False only if the call is known to be for another end user."""
        return not (self.audience and self.audience.user and user and self.audience.user != user)

    def refuses(self, audience: Audience) -> bool:
        """Whether the call is known to be for the same customer: by the user, or else by the conversation."""
        if self.audience is None:
            return True
        if self.audience.user and audience.user:
            return self.audience.user == audience.user
        return self.audience == audience


def rejection_facts(hold: str, spellings: Iterable[str], audience: Audience | None) -> dict[str, bytes]:
    """The facts that put a rejection in force, one for each digest by which its call is known."""
    value = b"" if audience is None else msgspec.json.encode(audience)
    return {f"{REJECTED}{spelling}:{hold}": value for spelling in spellings}


class Stops:
    """What humans have stopped: grants by revoking them, and calls by rejecting them."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._lock = threading.Lock()
        self._watch = Watch(tables, _TOPIC)
        self.counter = self._watch.counter
        self.revocations = Revocations()
        self.revoked_ids: set[str] = set()  # the links and keys that those revocations name
        self.rejected: dict[str, dict[str, Rejection]] = {}  # by a call's digest, and then by hold
        self.expired: set[str] = set()  # the facts that say which links were refused as expired
        # Replaced only once all the above is current, so whoever reads it first never sees too little.
        self.ceilings: dict[str, Decimal] = {self.counter: self._watch.version}

    def refresh(self) -> None:
        """Take in what any process has revoked, rejected or reopened."""
        with holding(self._lock):
            try:
                for key, value, entry in self._watch.changes():
                    if key.startswith(REVOKED):
                        token = (value or b"").decode(errors="replace")
                        self.revocations.add(token)
                        self.revoked_ids.add(jws.payload(token, "revocation", Revocation).target)
                    elif key.startswith(EXPIRED):
                        self.expired.add(key)
                    else:
                        self._note_rejection(key, value, entry)
            except (ConfigError, Tampered, ValueError) as error:
                self._watch = Watch(self._tables, _TOPIC)
                raise Tampered(f"a revocation in the ledger is damaged: {error}") from None
            if self.ceilings[self.counter] != self._watch.version:
                self.ceilings = {self.counter: self._watch.version}

    def note_expired(self, facts: Iterable[str]) -> None:
        """Take in expiries that this process has just recorded."""
        self.expired.update(facts)

    def rejections(self, spellings: Iterable[str]) -> list[Rejection]:
        """The rejections of the call that has these digests."""
        return [each for spelling in spellings for each in self.rejected.get(spelling, {}).values()]

    def _note_rejection(self, key: str, value: bytes | None, entry: int) -> None:
        """`value` is None if the rejection was lifted."""
        call, _, hold = key.removeprefix(REJECTED).partition(":")
        holds = dict(self.rejected.get(call, {}))  # a copy, since other threads read it without the lock
        holds.pop(hold, None)
        if value is not None:
            holds[hold] = Rejection(hold, entry, msgspec.json.decode(value, type=Audience) if value else None)
        if holds:
            self.rejected[call] = holds
        else:
            self.rejected.pop(call, None)
