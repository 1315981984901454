"""Refusals, false claims and spend over a period.

The period ends now and is exactly as long as it says, so its numbers are those of `sayso log --since`.
"""

import heapq
from collections import Counter, defaultdict
from math import inf

from sayso.console.query import DAY, Content, Query, tag_of_user
from sayso.console.reading import PATIENCE, Scan, newest_first, parties
from sayso.console.totals import REPLY, Breakdown
from sayso.guard.guard import Guard
from sayso.ledger.entry import Entry

_BAR_SECONDS = {1: 3600, 7: 6 * 3600, 30: DAY, 364: 7 * DAY}  # by the days that a chart covers
Groups = defaultdict[str, Counter[str]]


def trends(guard: Guard, query: Query) -> Content:
    """The page of charts and rankings."""
    since = int(guard.clock()) - query.days * DAY
    width = _BAR_SECONDS[query.days]
    bars = [Counter[str]() for _ in range(query.days * DAY // width)]
    user = tag_of_user(guard, query.user) or None
    patience = inf if query.whole else PATIENCE * 2 / 3

    agents: Groups = defaultdict(Counter)
    tools: Groups = defaultdict(Counter)
    by_decision = [newest_first(guard, decision=word, user=user) for word in ("denied", "refuted")]
    faults = Scan(heapq.merge(*by_decision, key=lambda entry: -entry.index), patience)
    for entry in faults:
        if entry.time >= since and entry.leaf.kind != REPLY:
            # The last bar also takes what a writer with a fast clock dated in the future.
            bar = bars[min(int(entry.time - since) // width, len(bars) - 1)]
            agent, tool = parties(guard, entry)
            for counts in (bar, agents[agent], tools[tool]):
                counts[entry.leaf.decision] += 1

    everything = Scan(newest_first(guard, user=user), patience)
    breakdown = Breakdown(guard)
    for entry in everything:
        if entry.leaf.charges or entry.leaf.kind == REPLY:
            call = _charged_call(guard, entry)
            if call.time >= since:
                breakdown.add(entry, call)

    return {
        "since": since,
        "bars": {since + number * width: counts for number, counts in enumerate(bars)},
        "agents": _most_first(agents),
        "tools": _most_first(tools),
        "breakdown": breakdown,
        "is_partial": any(scan.rest and scan.rest.time >= since for scan in (faults, everything)),
    }


def _charged_call(guard: Guard, entry: Entry) -> Entry:
    """A settlement or a correction counts in the period of its call."""
    if entry.leaf.charges and entry.leaf.of is not None:
        return guard.ledger[entry.leaf.of]
    return entry


def _most_first(groups: Groups) -> list[tuple[str, Counter[str]]]:
    return sorted(groups.items(), key=lambda item: -item[1].total())
