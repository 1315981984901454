"""Keeping a topic's facts in memory, current with every other process."""

from decimal import Decimal

from sayso.ledger.accounts import changes_counter
from sayso.ledger.store import Fact, Tables


class Watch:
    """Callers that share one between threads hold a lock while they apply its changes."""

    def __init__(self, tables: Tables, topic: str) -> None:
        self._tables = tables
        self._prefix = f"{topic}:"
        self._after = -1
        self.counter = changes_counter(topic)
        self.version = Decimal(0)

    def changes(self) -> list[Fact]:
        """The facts that were set or removed since the last call. One small query when there are none."""
        version = self._tables.counter(self.counter)
        if version == self.version:
            return []
        facts = self._tables.facts(self._prefix, self._after)
        self.version = version
        self._after = facts[-1].entry if facts else self._after
        return facts
