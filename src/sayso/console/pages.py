"""Each page's content. A function here has a template of the same name."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from math import inf
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from sayso.audit.views import COLUMNS, Story, explain
from sayso.authority.revocation import may_revoke
from sayso.console.reading import PAGE, PATIENCE, Scan, Totals, Tree, is_news, naming, parties, sifted, tell
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.ledger import timestamps
from sayso.ledger.entry import Entry
from sayso.peers.standing import describe_peers

Word = Annotated[str, Meta(pattern=r"^[0-9a-z_]{0,40}\Z")]
Content = dict[str, Any]
_CALLS = ("decision", "allowed", "waived", "denied", "held")  # the kind, and the decisions, of a call
_BAR_SECONDS = {1: 3600, 7: 6 * 3600, 30: 86_400, 364: 7 * 86_400}  # by the days that a chart covers


class Query(Struct, omit_defaults=True):
    q: Annotated[str, Meta(max_length=200)] = ""
    kind: Word = ""
    decision: Word = ""
    run: Word = ""
    agent: str = ""
    tool: str = ""
    since: Annotated[int, Meta(ge=0, lt=2**34)] = 0
    at: Annotated[int, Meta(ge=0, lt=2**62)] | None = None  # the entry to show, or to go on from
    days: Literal[1, 7, 30, 364] = 7
    whole: bool = False  # count everything, however long it takes


def _stop(guard: Guard, at: int | None) -> int:
    return len(guard.ledger) if at is None else min(at + 1, len(guard.ledger))


def _newest(guard: Guard, at: int | None = None, **indexed: Any) -> Iterator[Entry]:
    return guard.ledger.entries(0, _stop(guard, at), newest_first=True, **indexed)


def approvals(guard: Guard, query: Query) -> Content:
    story, waiting = Story(guard.ledger), guard.pending()
    onward = [held for held in waiting if held.entry >= (query.at or 0)]
    answers = Scan(_newest(guard, kind="approval")).page(lambda entry: entry.leaf.of is not None, 5)
    return {
        "waiting": len(waiting),
        "held": [(held, story.tell(guard.ledger[held.entry])) for held in onward[:PAGE]],
        "later": onward[PAGE:],
        "answers": [(story.tell(a), guard.state.approvals.state(a.get("hold", ""))) for a in answers],
    }


def runs(guard: Guard, query: Query) -> Content:
    story, named, rows = Story(guard.ledger), naming(guard, query.q), []
    scan = Scan(_newest(guard, query.at, kind="run"))
    for start in scan.page(lambda entry: entry.leaf.run and named(entry), PAGE // 2):
        counted = Scan(guard.ledger.entries(start.index, run=start.leaf.run), PATIENCE / 6)
        rows.append((story.tell(start), Totals(counted), counted))
    return {"rows": rows, "scan": scan}


def run(guard: Guard, query: Query) -> Content:
    ledger, story = guard.ledger, Story(guard.ledger)
    if not (query.run and (start := next(ledger.entries(run=query.run), None))):
        raise ConfigError(f"there is no run {query.run!r}", code="no_entry")
    counted = Scan(ledger.entries(run=query.run), inf if query.whole else PATIENCE / 2)
    scan = Scan(ledger.entries(query.at or 0, run=query.run), PATIENCE / 2)
    rows = [tell(story, entry) for entry in scan.page(is_news)]
    totals = Totals(counted)
    return {"start": story.tell(start), "totals": totals, "counted": counted, "rows": rows, "scan": scan}


def search(guard: Guard, query: Query) -> Content:
    ledger, story = guard.ledger, Story(guard.ledger)
    if re.fullmatch("[0-9a-f]{16}", query.q) and next(ledger.entries(run=query.q), None):
        query = structs.replace(query, q="", run=query.run or query.q)
    filters = [(name, value) for name in ("run", "decision", "kind") if (value := getattr(query, name))]
    # A call's row shows how it ended, so its words bring up what answers it only if that is asked for.
    by_own_words = bool(query.q) and all(value in _CALLS for _, value in filters)
    named = naming(guard, query.q, itself=by_own_words)

    def wanted(entry: Entry) -> bool:
        shown = entry.time >= query.since and all(getattr(entry.leaf, name) == to for name, to in filters)
        if shown and (query.agent or query.tool):
            agent, tool = parties(guard, entry)
            shown = query.agent in ("", agent) and query.tool in ("", tool)
        return shown and bool(query.kind or query.decision or is_news(entry)) and named(entry)

    if by_own_words:
        scan = Scan(sifted(guard, query.q, _stop(guard, query.at)))
    else:  # given one filter, the ledger yields from every block that it reads, so the scan can stop in time
        scan = Scan(_newest(guard, query.at, **dict(filters[:1])))
    return {"rows": [tell(story, entry) for entry in scan.page(wanted)], "scan": scan}


def entry(guard: Guard, query: Query) -> Content:
    told = explain(guard.ledger, query.at or 0)
    return {"told": told, "details": sorted(told.keys() - {*COLUMNS, "links", "answers"})}


def grants(guard: Guard, query: Query) -> Content:
    scan = Scan(_newest(guard, query.at, kind="delegation"))
    tree = Tree(guard, (entry.leaf.link for entry in scan.page(naming(guard, query.q))))
    return {"tree": tree, "scan": scan, "may_revoke": may_revoke}


def trends(guard: Guard, query: Query) -> Content:
    width = _BAR_SECONDS[query.days]
    last = int(guard.clock() // width)
    bars = {bar * width: Counter[str]() for bar in range(last + 1 - query.days * 86_400 // width, last + 1)}
    agents, tools = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
    both = [_newest(guard, decision=word) for word in ("denied", "refuted")]
    scan = Scan(heapq.merge(*both, key=lambda entry: -entry.index), inf if query.whole else PATIENCE)
    for found in scan:
        if (bar := bars.get(int(found.time // width) * width)) is not None:
            agent, tool = parties(guard, found)
            for counts in (bar, agents[agent], tools[tool]):
                counts[found.leaf.decision] += 1
    ranked = [sorted(group.items(), key=lambda item: -item[1].total()) for group in (agents, tools)]
    return {"bars": bars, "agents": ranked[0], "tools": ranked[1], "scan": scan}


def peers(guard: Guard, query: Query) -> Content:
    return {"peers": describe_peers(guard)}


def antibodies(guard: Guard, query: Query) -> Content:
    found = sorted(guard.immunity.describe(), key=lambda one: (one["state"] != "waiting", -one["used"]))
    return {"antibodies": found, "first": query.at or 0, "size": PAGE}


def ledger(guard: Guard, query: Query) -> Content:
    log, stamp = guard.ledger, next(_newest(guard, kind=timestamps.KIND), None)
    return {"log": log, "checkpoint": log.key.checkpoint(log.store.checkpoint()), "stamp": stamp}


PAGES: dict[str, Callable[[Guard, Query], Content]] = {
    page.__name__: page
    for page in (approvals, runs, run, search, entry, grants, trends, peers, antibodies, ledger)
}
