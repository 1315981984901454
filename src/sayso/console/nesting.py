"""Which runs belong to which. The console and the report both count a run with all that it started.

A run belongs to the run that it was nested in. A delegate that ran elsewhere belongs to the run that signed
its grant: the latest one before it with that grant and that trace.
"""

from collections import defaultdict
from collections.abc import Iterable

from sayso.audit.erasure import parents_of_erased_runs
from sayso.ledger.entry import Entry
from sayso.ledger.ledger import Ledger


class Nesting:
    """The runs that begin in `starts`, which are entries of the kind `run`, oldest first."""

    def __init__(self, ledger: Ledger, starts: Iterable[Entry]) -> None:
        self._ledger = ledger
        self._erased_parents = parents_of_erased_runs(ledger)
        self._latest: dict[tuple[str, str], str] = {}  # by link and trace
        self._signed_in: dict[str, list[tuple[str, str]]] = {}  # by link
        self._children: defaultdict[str, list[str]] = defaultdict(list)
        self.unplaced: list[str] = []  # runs that an earlier version erased without noting their parent
        for start in starts:
            if start.leaf.run:
                self._add(start)

    def _add(self, start: Entry) -> None:
        run = start.leaf.run
        parent = start.get("within", "") if start.body is not None else self._erased_parents.get(run)
        if parent is None:
            self.unplaced.append(run)
        if parent := parent or self._delegator(start.leaf.link):
            self._children[parent].append(run)
        self._latest[start.leaf.link, start.get("trace", "")] = run

    def _delegator(self, link_id: str) -> str | None:
        if link_id not in self._signed_in:
            links = self._ledger.grant(link_id).links if link_id else ()
            self._signed_in[link_id] = [(link.parent, link.origin.trace) for link in links if link.origin]
        places = reversed(self._signed_in[link_id])
        return next((self._latest[place] for place in places if place in self._latest), None)

    def family(self, run: str) -> list[str]:
        """A run, followed by all the runs that it started, however deep."""
        found = [run]
        seen = {run}
        for member in found:  # the list grows as it is read
            children = [child for child in self._children.get(member, ()) if child not in seen]
            seen.update(children)
            found += children
        return found
