"""The list of runs, and one run's timeline. A run is always counted with all the runs that it started."""

import heapq
from collections.abc import Iterator
from itertools import chain
from math import inf
from typing import NamedTuple

from sayso.audit.views import Story, Told
from sayso.console.nesting import Nesting
from sayso.console.query import Content, Query, tag_of_user
from sayso.console.reading import PAGE, PATIENCE, Scan, is_news, newest_first, tell
from sayso.console.search import Words, candidates
from sayso.console.totals import Totals
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.ledger.entry import Entry
from sayso.ledger.ledger import Ledger


class RunRow(NamedTuple):
    """A run in the list."""

    start: Told
    totals: Totals
    nested: int  # how many runs it started
    is_partial: bool  # whether the time ran out before all was counted


def runs(guard: Guard, query: Query) -> Content:
    """The page that lists runs, newest first."""
    ledger = guard.ledger
    user = tag_of_user(guard, query.user)

    def is_in_scope(start: Entry) -> bool:
        return bool(start.leaf.run) and query.covers(start.time) and user in ("", start.leaf.user)

    def has_own_row(start: Entry) -> bool:
        # A nested run is counted in its parent's row, unless only the nested one names the user.
        parent = start.get("within")
        if parent and user:
            outer = _start_of(ledger, parent)
            return is_in_scope(start) and not (outer and outer.leaf.user)
        return is_in_scope(start) and not parent

    if query.q:
        scan, found = _runs_with_words(guard, query)
        starts = list(filter(is_in_scope, found))
    else:
        scan = Scan(newest_first(guard, query.at, kind="run"), PATIENCE / 2)
        starts = list(scan.page(has_own_row, PAGE // 2))

    oldest = min((start.index for start in starts), default=len(ledger))
    later = Scan(ledger.entries(oldest, kind="run"), PATIENCE / 2)
    nesting = Nesting(ledger, later)
    story = Story(ledger)
    rows = []
    for start in starts:
        family = nesting.family(start.leaf.run)
        counted = Scan(_unordered(ledger, family, start.index), PATIENCE / 6)
        totals = Totals(counted)
        rows.append(RunRow(story.tell(start), totals, len(family) - 1, bool(counted.rest or later.rest)))
    return {"rows": rows, "scan": scan}


def _runs_with_words(guard: Guard, query: Query) -> tuple[Scan, list[Entry]]:
    """The starts of the runs that have every word, in their task or in any of their calls."""
    ledger = guard.ledger
    words = Words(guard, query.q)
    # The words may be spread over several entries, so look for one, and then for the rest in its run.
    longest = Words(guard, max(words.typed, key=len))
    position = words.typed.index(longest.typed[0])
    judged = {""}

    def is_first_hit(entry: Entry) -> bool:
        if entry.leaf.run in judged or position not in words.found_in(entry, entry.body):
            return False
        judged.add(entry.leaf.run)
        seen: set[int] = set()
        for other in ledger.entries(run=entry.leaf.run, newest_first=True):
            found = words.found_in(other, other.body)
            if other.index > entry.index and position in found:
                return False  # an earlier page has judged this run
            seen |= found
            if other.index <= entry.index and len(seen) == len(words.typed):
                return True
        return False

    scan = Scan(candidates(guard, longest, query.at))
    starts = (_start_of(ledger, hit.leaf.run) for hit in scan.page(is_first_hit, PAGE // 2))
    return scan, [start for start in starts if start]


def _start_of(ledger: Ledger, run: str) -> Entry | None:
    return next(ledger.entries(run=run), None)


def _unordered(ledger: Ledger, family: list[str], first: int) -> Iterator[Entry]:
    return chain.from_iterable(ledger.entries(first, run=member) for member in family)


def run(guard: Guard, query: Query) -> Content:
    """The page with one run's timeline."""
    ledger = guard.ledger
    start = _start_of(ledger, query.run) if query.run else None
    if start is None:
        raise ConfigError(f"there is no run {query.run!r}", code="no_entry")
    patience = inf if query.whole else PATIENCE / 2
    later = Scan(ledger.entries(start.index, kind="run"), patience)
    family = Nesting(ledger, later).family(query.run)
    counted = Scan(_unordered(ledger, family, start.index), patience)
    totals = Totals(counted)

    first = max(start.index, query.at or 0)
    timelines = [ledger.entries(first, run=member) for member in family]
    scan = Scan(heapq.merge(*timelines, key=lambda entry: entry.index), patience)
    story = Story(ledger)
    return {
        "start": story.tell(start),
        "totals": totals,
        "nested": len(family) - 1,
        "is_partial": bool(counted.rest or later.rest),
        "rows": [tell(story, entry) for entry in scan.page(is_news)],
        "scan": scan,
    }
