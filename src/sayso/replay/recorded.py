"""Reading the runs in a ledger as transcripts, so that a policy can be tried on them."""

from collections.abc import Iterable, Iterator
from itertools import chain

from sayso.ledger.entry import ADMITTED, Entry
from sayso.ledger.ledger import Ledger
from sayso.replay.events import Called, Event, Returned
from sayso.replay.transcripts import Transcript


def _events(decisions: Iterable[Entry]) -> Iterator[Event]:
    for entry in decisions:
        if tool := entry.get("tool"):  # not erased
            arguments = entry.get("reason") if entry.get("code") == "malformed" else entry.get("arguments")
            usd = (entry.leaf.charges or {}).get("usd", "0")
            yield Called(tool, tool, arguments or {}, ran=entry.leaf.decision in ADMITTED, usd=usd)
            yield Returned(tool, None)  # only its digest is on record


def read_ledger(ledger: Ledger) -> Iterator[Transcript]:
    """Calls that were made outside any run, as permissive mode allows, come last as one run."""
    end = len(ledger)
    for start in ledger.entries(0, end, kind="run"):
        if (run := start.leaf.run) and not start.leaf.decision:
            decisions = ledger.entries(start.index, end, run=run, kind="decision")
            yield Transcript(run, _events(decisions), from_ledger=True)
    loose = (entry for entry in ledger.entries(0, end, kind="decision") if not entry.leaf.run)
    if first := next(loose, None):
        yield Transcript("(none)", _events(chain([first], loose)), from_ledger=True)
