"""The table of pages, and the content of the small ones. Each page has a template of the same name."""

from collections.abc import Callable
from itertools import chain

from sayso.audit.views import COLUMNS, Story, explain, with_exact_numbers
from sayso.authority.keys import PublicKey
from sayso.console.grants import grants
from sayso.console.query import Content, Query
from sayso.console.reading import PAGE, newest_first, tell
from sayso.console.runs import run, runs
from sayso.console.search import search
from sayso.console.trends import trends
from sayso.guard.guard import Guard
from sayso.ledger import timestamps
from sayso.ledger.entry import Entry
from sayso.peers.standing import describe_peers

_SHOWN_APART = {*COLUMNS, "links", "answers", "screened", "claims"}
_LAPSES = "standing:"  # followed by a key's id, it names the counter of the times that the key lost standing


def entry(guard: Guard, query: Query) -> Content:
    """The page that explains one entry."""
    log = guard.ledger
    told = with_exact_numbers(log, explain(log, query.at or 0))
    details = sorted(told.keys() - _SHOWN_APART)
    story = Story(log)
    told["screened"] = tell(story, log[told["entry"]]).get("screened")
    return {"told": told, "details": details}


def peers(guard: Guard, query: Query) -> Content:
    """The page of other agents, each with the entries in which it lost its standing."""
    rows = describe_peers(guard)
    lapses: dict[str, list[Entry]] = {PublicKey.parse(row["key"]).id: [] for row in rows}
    suspects = chain(guard.ledger.entries(decision="refuted"), guard.ledger.entries(kind="standing"))
    for suspect in suspects if rows else ():
        for counter in suspect.leaf.marks or ():
            if (key := counter.removeprefix(_LAPSES)) in lapses:
                lapses[key].append(suspect)
    for row in rows:
        row["lapses"] = sorted(lapses[PublicKey.parse(row["key"]).id], key=lambda lapse: lapse.index)
    return {"peers": rows}


def antibodies(guard: Guard, query: Query) -> Content:
    """The page of remembered injections. Those that wait for approval come first."""
    known = sorted(guard.immunity.describe(), key=lambda one: (one["state"] != "waiting", -one["used"]))
    first = query.at or 0
    shown = known[first : first + PAGE]
    for antibody in shown:
        # Its time is that of its latest entry, which is a match only if that entry renewed it.
        fact = guard.ledger.store.fact(f"antibody:{antibody['id']}")
        antibody["action"] = guard.ledger[fact.entry].get("action") if fact else None
    return {"antibodies": shown, "total": len(known), "onward": first + PAGE}


def ledger(guard: Guard, query: Query) -> Content:
    """The page on verification. It reads no entry by number, so that it opens when one is missing."""
    log = guard.ledger
    checkpoint = log.key.checkpoint(log.store.checkpoint())
    return {
        "log": log,
        "checkpoint": checkpoint,
        "last_sealed": next(log.entries(max(0, checkpoint.size - 1), checkpoint.size), None),
        "stamp": next(newest_first(guard, kind=timestamps.KIND), None),
    }


PAGES: dict[str, Callable[[Guard, Query], Content]] = {
    page.__name__: page for page in (runs, run, search, entry, grants, trends, peers, antibodies, ledger)
}
