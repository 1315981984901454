"""Exact running totals for verification, in bounded memory.

There is a total for each user, conversation and period, so those not used lately move to a temporary file.
"""

import sqlite3
import weakref
from collections.abc import Iterator
from decimal import Decimal

from sayso.authority.amounts import EXACT, ZERO
from sayso.ledger.store import Unavailable

MAX_IN_MEMORY = 20_000


class Tally:
    """Totals by name. Each starts at zero."""

    def __init__(self) -> None:
        self._recent: dict[str, Decimal] = {}
        self._file: sqlite3.Connection | None = None

    def add(self, name: str, amount: Decimal) -> Decimal:
        """Add to a total, and return what it comes to."""
        total = self._recent[name] = EXACT.add(self.take(name), amount)
        if len(self._recent) > MAX_IN_MEMORY:
            self._move_to_file()
        return total

    def take(self, name: str) -> Decimal:
        """Remove a total, and return it."""
        total = self._recent.pop(name, None)
        if total is not None:
            return total
        if self._file is None:
            return ZERO
        row = self._file.execute("SELECT total FROM totals WHERE name = ?", (name,)).fetchone()
        if row is None:
            return ZERO
        self._file.execute("DELETE FROM totals WHERE name = ?", (name,))
        return Decimal(row[0])

    def __iter__(self) -> Iterator[tuple[str, Decimal]]:
        yield from self._recent.items()
        if self._file:
            for name, total in self._file.execute("SELECT name, total FROM totals"):
                yield name, Decimal(total)

    def _move_to_file(self) -> None:
        try:
            if self._file is None:
                # With no name, SQLite makes a private file and removes it when it is closed.
                self._file = sqlite3.connect("", check_same_thread=False)
                weakref.finalize(self, self._file.close)
                self._file.execute("CREATE TABLE totals (name TEXT PRIMARY KEY, total TEXT) WITHOUT ROWID")
            rows = ((name, str(total)) for name, total in self._recent.items())
            with self._file:
                self._file.executemany("INSERT INTO totals VALUES (?, ?)", rows)
        except sqlite3.Error as error:
            raise Unavailable(f"verification needs a temporary file, and cannot write one: {error}") from None
        self._recent.clear()
