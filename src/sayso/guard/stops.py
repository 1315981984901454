"""Revocations and rejections, kept in memory. Each decision's transaction confirms that none is new."""

import threading
from decimal import Decimal

from sayso.authority.revocation import Revocations
from sayso.errors import ConfigError, Tampered
from sayso.guard.waiting import holding
from sayso.ledger.store import Tables
from sayso.ledger.watch import Watch

REVOKED, REJECTED = "stop:revoked:", "stop:rejected:"
EXPIRED = "stop:expired:"


class Stops:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._lock = threading.Lock()
        self._watch = Watch(tables, "stop")
        self.counter = self._watch.counter
        self.revocations = Revocations()
        self.rejected: dict[str, dict[str, int]] = {}  # a call's digest, to the entry that rejected each hold
        self.expired: set[str] = set()  # the facts that say which links were refused as expired
        # Replaced only once all the above is current, so whoever reads it first never sees too little.
        self.ceilings: dict[str, Decimal] = {self.counter: self._watch.version}

    def refresh(self) -> None:
        with holding(self._lock):
            try:
                for key, value, entry in self._watch.changes():
                    if key.startswith(REVOKED):
                        self.revocations.add((value or b"").decode(errors="replace"))
                    elif key.startswith(EXPIRED):
                        self.expired.add(key)
                    else:
                        call, _, hold = key.removeprefix(REJECTED).partition(":")
                        others = {k: at for k, at in self.rejected.get(call, {}).items() if k != hold}
                        self.rejected[call] = others if value is None else {**others, hold: entry}
            except (ConfigError, Tampered) as error:
                self._watch = Watch(self._tables, "stop")
                raise Tampered(f"a revocation in the ledger is damaged: {error}") from None
            if self.ceilings[self.counter] != self._watch.version:
                self.ceilings = {self.counter: self._watch.version}
