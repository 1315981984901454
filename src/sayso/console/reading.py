"""Reading the ledger a bounded piece at a time, so that a page stays quick however long the ledger is.

A reading that stops early always says where, so a page never passes off a part as the whole.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sayso.audit.views import Story, Told, with_exact_numbers
from sayso.guard.guard import Guard
from sayso.ledger.entry import ADMITTED, Entry

PAGE = 50
PATIENCE = 0.09  # seconds that one answer spends on reading


class Scan:
    """Entries until the time is up. `rest` is then the first that was not looked at."""

    def __init__(self, entries: Iterable[Entry], patience: float = PATIENCE) -> None:
        self._entries = entries
        self._patience = patience
        self.rest: Entry | None = None
        self.full = False  # whether it stopped for a full page, and not for time

    def __iter__(self) -> Iterator[Entry]:
        deadline = time.monotonic() + self._patience
        for number, entry in enumerate(self._entries):
            if number and (self.full or time.monotonic() > deadline):
                self.rest = entry
                return
            yield entry

    def page(self, wanted: Callable[[Entry], object], size: int = PAGE) -> Iterator[Entry]:
        """Up to `size` wanted entries. What the caller does with each counts toward the time, too."""
        for number, entry in enumerate(filter(wanted, self), 1):
            self.full = number >= size
            yield entry


def stop_after(guard: Guard, at: int | None) -> int:
    """Where a reading ends that goes back from the entry `at`, or from the newest."""
    size = len(guard.ledger)
    return size if at is None else min(at + 1, size)


def newest_first(guard: Guard, at: int | None = None, **indexed: Any) -> Iterator[Entry]:
    """The entries up to `at` whose leaves have the given values."""
    return guard.ledger.entries(0, stop_after(guard, at), newest_first=True, **indexed)


def taints(entry: Entry) -> bool:
    """Whether the run took in untrusted content at this entry."""
    return any(counter.startswith("taint:") for counter in entry.leaf.marks or ())


def is_news(entry: Entry) -> bool:
    """Whether an entry needs a row. A call's own row already says that it went well, and what it cost."""
    return entry.leaf.decision != "ok" or bool(entry.get("screened")) or taints(entry)


def tell(story: Story, entry: Entry) -> Told:
    """An entry for a row of a list. A call's row also has what the screen found in its result."""
    told = with_exact_numbers(story.ledger, story.tell(entry))
    told["taints"] = taints(entry)
    if entry.leaf.decision in ADMITTED and (outcome := story.outcome(entry)):
        told["screened"] = outcome.get("screened", ())
    return told


def with_call(guard: Guard, entry: Entry) -> dict[str, Any]:
    """An entry's body, over that of the call that it answers. Unlike a `Story`, it looks up no run."""
    if not entry.body:
        return {}
    if entry.leaf.of is None:
        return entry.body
    return {**(guard.ledger[entry.leaf.of].body or {}), **entry.body}


def parties(guard: Guard, entry: Entry) -> tuple[str, str]:
    """The agent and the tool that an entry counts against. Either is "" if there is none."""
    body = with_call(guard, entry)
    agent = body["chain"][-1] if body.get("chain") else body.get("by", "")
    return agent, body.get("tool", "")
