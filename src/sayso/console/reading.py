"""What the console and the report read from the ledger, a bounded piece at a time."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any
from unicodedata import normalize

from sayso.audit.erasure import mentions
from sayso.audit.grant_status import grant_status
from sayso.audit.views import Story, Told
from sayso.authority.amounts import EXACT, spell
from sayso.authority.chain import Chain
from sayso.authority.link import Link
from sayso.guard.guard import Guard
from sayso.ledger.entry import Entry
from sayso.recording.encoding import encode

PAGE = 50
PATIENCE = 0.09  # seconds that one answer spends on reading
_STRETCH = 16_384  # entries that the database sifts at a time
_PSEUDONYM = f"%!_{'_' * 16}]%"  # any, since a word may be stored as one of any type


class Scan:
    """Entries until the time is up. `rest` is then the first that was not looked at."""

    def __init__(self, entries: Iterable[Entry], patience: float = PATIENCE) -> None:
        self._entries, self._patience = entries, patience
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
        """What the caller does with each entry counts toward the time, too."""
        for number, entry in enumerate(filter(wanted, self), 1):
            self.full = number >= size
            yield entry


def taints(entry: Entry) -> bool:
    return any(counter.startswith("taint:") for counter in entry.leaf.marks or ())


def is_news(entry: Entry) -> bool:
    """A call's own row already says that it went well, and what it cost."""
    return entry.leaf.decision != "ok" or bool(entry.get("screened")) or taints(entry)


def tell(story: Story, entry: Entry) -> Told:
    return story.tell(entry) | {"taints": taints(entry)}


def with_call(guard: Guard, entry: Entry) -> dict[str, Any]:
    """An entry's body, over that of the call that it answers. Unlike a `Story`, it looks up no run."""
    call = None if entry.leaf.of is None else guard.ledger[entry.leaf.of].body
    return {**(call or {}), **entry.body} if entry.body else {}


def parties(guard: Guard, entry: Entry) -> tuple[str, str]:
    """The agent and the tool that an entry counts against."""
    body = with_call(guard, entry)
    return body["chain"][-1] if body.get("chain") else body.get("by", ""), body.get("tool", "")


def naming(guard: Guard, text: str, *, itself: bool = False) -> Callable[[Entry], bool]:
    """A test for all of the words, or for the whole text, which may have one pseudonym.

    An entry has the words of the call that it answers too. With `itself`, at least one must be its own.
    """
    words = [mentions(guard.recorder, word) for word in text.split()]
    whole = mentions(guard.recorder, text) if words[1:] else lambda body: False

    def test(entry: Entry) -> bool:
        body = encode(entry.body or {})
        if itself and not (any(word(body) for word in words) or whole(body)):
            return False
        body = body if entry.leaf.of is None else encode(with_call(guard, entry))
        return all(word(body) for word in words) or whole(body) or entry.leaf.run == text

    return test if words else lambda entry: True


def sifted(guard: Guard, text: str, stop: int) -> Iterator[Entry]:
    """Newest first, all that may pass `naming(itself=True)`. The database passes over the rest."""
    # The longest stretch of each word that is stored as it is typed. A `_` in it matches a little more.
    stretches = (max(re.split(r"[^#$&-\[\]-~]", word), key=len) for word in normalize("NFC", text).split())
    patterns = [f"%{stretch.lower()}%" for stretch in stretches]
    for end in range(stop, 0, -_STRETCH):
        first = max(0, end - _STRETCH)
        for index, leaf, _, body in reversed(
            guard.ledger.store.rows_like(first + 1, end, patterns, _PSEUDONYM)
        ):
            yield Entry.read(index, leaf, body)
        yield guard.ledger[first]  # so that a `Scan` can stop here


class Totals:
    """What some entries add up to. It needs only their leaves, so erased ones count."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.words: Counter[str] = Counter()
        self.tainted = False
        self.task = ""  # the verdict on the whole task
        self._cost: defaultdict[str, Decimal] = defaultdict(Decimal)
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        self.words[entry.leaf.decision] += 1
        self.tainted |= taints(entry)
        self.task = entry.leaf.decision if entry.leaf.kind == "done" else self.task
        for unit, amount in (entry.leaf.charges or {}).items():
            self._cost[unit] = EXACT.add(self._cost[unit], Decimal(amount))

    @property
    def cost(self) -> dict[str, str]:
        return {unit: spell(amount) for unit, amount in self._cost.items()}


class Tree:
    """Links under the human who began them, each with the status of the grant that ends in it."""

    def __init__(self, guard: Guard, link_ids: Iterable[str]) -> None:
        self.chains: dict[str, Chain] = {}
        self.status: dict[str, dict[str, Any]] = {}
        self.below: defaultdict[str, list[Link]] = defaultdict(list)  # by the parent's id, or a human's key
        for link_id in link_ids:
            while link_id and link_id not in self.chains:
                self.chains[link_id] = chain = guard.ledger.chain(link_id)
                self.status[link_id] = grant_status(guard.state, chain)
                self.below[chain[-1].parent or chain.human.id].append(chain[-1])
                link_id = chain[-1].parent
        self.humans = list(dict.fromkeys(chain.human for chain in self.chains.values()))
