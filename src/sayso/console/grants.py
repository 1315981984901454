"""The tree of grants, with what is left of each and who revoked it. The report prints the same tree."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from sayso.audit.grant_status import grant_status
from sayso.authority.chain import Chain
from sayso.authority.link import Link
from sayso.authority.revocation import may_revoke
from sayso.console.query import Content, Query
from sayso.console.reading import PATIENCE, Scan, newest_first
from sayso.console.search import Words
from sayso.guard.guard import Guard
from sayso.ledger.entry import Entry


class Tree:
    """Links under the human who began them, each with the status of the grant that ends in it."""

    def __init__(self, guard: Guard, link_ids: Iterable[str]) -> None:
        self._guard = guard
        self.chains: dict[str, Chain] = {}
        self.status: dict[str, dict[str, Any]] = {}
        self.below: defaultdict[str, list[Link]] = defaultdict(list)  # by the parent's id, or a human's key
        for link_id in link_ids:
            self._add(link_id)
        self.humans = list(dict.fromkeys(chain.human for chain in self.chains.values()))

    def _add(self, link_id: str) -> None:
        while link_id and link_id not in self.chains:
            chain = self.chains[link_id] = self._guard.ledger.chain(link_id)
            self.status[link_id] = grant_status(self._guard.state, chain)
            self.below[chain[-1].parent or chain.human.id].append(chain[-1])
            link_id = chain[-1].parent


def grants(guard: Guard, query: Query) -> Content:
    """The page of grants. Those by which an agent only limited itself are folded into their parent."""
    words = Words(guard, query.q)
    folded: dict[str, str] = {}  # each such link, to the nearest link above it that is listed
    listed: set[str] = set()

    def needs_a_row(entry: Entry) -> bool:
        if not words.all_in(entry):
            return False
        links = list(guard.ledger.grant(entry.leaf.link).links)
        while not query.unfolded and links[-1].parent and links[-1].issuer == links[-1].holder:
            links.pop()
        shown = links[-1].id
        if shown != entry.leaf.link:
            folded[entry.leaf.link] = shown
        is_new = shown not in listed
        listed.add(shown)
        return is_new

    scan = Scan(newest_first(guard, query.at, kind="delegation"), PATIENCE * 1.5)
    tree = Tree(guard, (folded.get(entry.leaf.link, entry.leaf.link) for entry in scan.page(needs_a_row)))
    counts = Counter(parent for link, parent in folded.items() if link not in tree.chains)
    return {"tree": tree, "folded": counts, "scan": scan, "may_revoke": may_revoke}
