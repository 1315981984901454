"""Refusals, false claims and spend over a period.

The period ends now and is exactly as long as it says, so its numbers are those of `sayso log --since`.
Stretches of the ledger that lie wholly within it are added up from their summaries, and the rest is read.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain
from math import inf
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sayso.console.query import DAY, Content, Query, tag_of_user
from sayso.console.reading import PATIENCE, Scan, newest_first, parties
from sayso.console.summaries import Summaries
from sayso.console.totals import REPLY, Breakdown
from sayso.guard.guard import Guard
from sayso.ledger.entry import Entry

STRETCH = 1024  # entries
_MOST_BYTES = 64 * 2**20
_BYTES_OF_TOTALS = 700
_BYTES_OF_A_FAULT = 250
_BAR_SECONDS = {1: 3600, 7: 6 * 3600, 30: DAY, 364: 7 * DAY}  # by the days that a chart covers
Groups = defaultdict[str, Counter[str]]


class _Fault(NamedTuple):
    """A refusal or a false success."""

    time: float
    decision: str
    agent: str
    tool: str


class _Sums:
    """What the page shows of some entries. Nothing from before `since` is counted."""

    def __init__(self, guard: Guard, since: float = -inf) -> None:
        self._guard = guard
        self.since = since
        self.faults: list[_Fault] = []
        self.breakdown = Breakdown(guard)
        self.earliest = inf  # of the times of what was counted
        self.latest = -inf

    @property
    def size(self) -> int:
        """About how many bytes it takes."""
        groups = len(self.breakdown.agents) + len(self.breakdown.users)
        return groups * _BYTES_OF_TOTALS + len(self.faults) * _BYTES_OF_A_FAULT

    def add(self, entries: Iterable[Entry]) -> None:
        """Count more entries."""
        for entry in entries:
            leaf = entry.leaf
            if leaf.decision in ("denied", "refuted") and leaf.kind != REPLY and self._counts(entry.time):
                self.faults.append(_Fault(entry.time, leaf.decision, *parties(self._guard, entry)))
            if leaf.charges or leaf.kind == REPLY:
                call = _charged_call(self._guard, entry)
                if self._counts(call.time):
                    self.breakdown.add(entry, call)

    def _counts(self, time: float) -> bool:
        if time < self.since:
            return False
        self.earliest = min(self.earliest, time)
        self.latest = max(self.latest, time)
        return True

    def absorb(self, summary: "_Sums") -> bool:
        """Count a summary. Returns False if it lies on both sides of `since`, so that it is of no use."""
        if summary.earliest >= self.since:
            self.faults += summary.faults
            self.breakdown.absorb(summary.breakdown)
            return True
        return summary.latest < self.since


def _summarise(guard: Guard, start: int, stop: int) -> _Sums:
    sums = _Sums(guard)
    sums.add(guard.ledger.entries(start, stop))
    sums.breakdown.forget_links()
    return sums


_sums: WeakKeyDictionary[Guard, Summaries[_Sums]] = WeakKeyDictionary()


def sums_of(guard: Guard) -> Summaries[_Sums]:
    """The summaries of a guard's ledger for this page. There are none until they are updated."""
    return _sums.setdefault(guard, Summaries(_summarise, STRETCH, _MOST_BYTES))


def _absorb_summaries(guard: Guard, sums: _Sums) -> Iterable[Entry]:
    """Count all that is summarised, and return the entries that are left to read, newest first."""
    ledger = guard.ledger
    summaries = sums_of(guard).current(ledger)
    length = len(ledger)
    unread = []
    for start in reversed(range(0, length, STRETCH)):
        summary = summaries.get(start // STRETCH)
        if summary is None or not sums.absorb(summary):
            unread.append(ledger.entries(start, min(start + STRETCH, length), newest_first=True))
    return chain.from_iterable(unread)


def trends(guard: Guard, query: Query) -> Content:
    """The page of charts and rankings."""
    since = int(guard.clock()) - query.days * DAY
    sums = _Sums(guard, since)
    user = tag_of_user(guard, query.user)
    entries = newest_first(guard, user=user) if user else _absorb_summaries(guard, sums)
    scan = Scan(entries, inf if query.whole else PATIENCE)
    sums.add(scan)

    width = _BAR_SECONDS[query.days]
    bars = [Counter[str]() for _ in range(query.days * DAY // width)]
    agents: Groups = defaultdict(Counter)
    tools: Groups = defaultdict(Counter)
    for fault in sums.faults:
        # The last bar also takes what a writer with a fast clock dated in the future.
        bar = bars[min(int(fault.time - since) // width, len(bars) - 1)]
        for counts in (bar, agents[fault.agent], tools[fault.tool]):
            counts[fault.decision] += 1

    return {
        "since": since,
        "bars": {since + number * width: counts for number, counts in enumerate(bars)},
        "agents": _most_first(agents),
        "tools": _most_first(tools),
        "breakdown": sums.breakdown,
        "is_partial": bool(scan.rest and scan.rest.time >= since),
    }


def _charged_call(guard: Guard, entry: Entry) -> Entry:
    """A settlement or a correction counts in the period of its call."""
    if entry.leaf.charges and entry.leaf.of is not None:
        return guard.ledger[entry.leaf.of]
    return entry


def _most_first(groups: Groups) -> list[tuple[str, Counter[str]]]:
    return sorted(groups.items(), key=lambda item: -item[1].total())
