"""What is said: a notice about one event, and a message, which carries one notice or a group of them."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

# The most urgent come first, and a group lists its notices in this order.
Event = Literal["verification.failed", "alarm", "proof.refuted", "budget.low", "grant.expiring", "call.held"]
MAX_LISTED = 20
_MAX_NAME = 80


class Notice(Struct, frozen=True):
    """One thing that a person should know. `summary` is in sayso's own words, and quotes only names."""

    event: Event
    id: str  # of the hold, the link or the entry that it is about
    summary: str
    time: float
    tool: str | None = None
    entry: int | None = None
    deadline: float | None = None


class OutgoingMessage(Struct, frozen=True):
    """What one request carries. It stays the same on every try, so a receiver can tell a repeat by `id`."""

    id: str
    created: float
    listed: list[Notice]
    counts: dict[str, int]  # of all its notices by event, listed or not

    @classmethod
    def of(cls, notices: Sequence[Notice], now: float) -> "OutgoingMessage":
        """Group notices that are already in their order of urgency."""
        counts: Counter[str] = Counter(notice.event for notice in notices)
        return cls(f"msg_{os.urandom(16).hex()}", now, list(notices[:MAX_LISTED]), dict(counts))

    @property
    def total(self) -> int:
        """How many notices it stands for."""
        return sum(self.counts.values())


def plain_name(name: object) -> str:
    """A name that is safe to quote. A model can choose a tool's name, so it may carry no markup or URL."""
    return re.sub(r"[^\w.:-]", "_", str(name)[:_MAX_NAME])
