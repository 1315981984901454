"""Finding entries by their words.

An entry matches only if it has every word. A word is there if a word of the entry starts with it, if it
is part of a value that the entry holds as a pseudonym, or if it names the entry's run or end user.
`candidates` is the one place that decides which entries are read. It may give too many, but never too few.
"""

import heapq
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any
from unicodedata import normalize

from msgspec import structs

from sayso.audit.views import Story
from sayso.console.query import Content, Query, tag_of_user
from sayso.console.reading import Scan, is_news, newest_first, parties, stop_after, tell, with_call
from sayso.console.word_index import block_filter, index_of
from sayso.guard.guard import Guard
from sayso.ledger.entry import Entry
from sayso.ledger.tree import WIDTH
from sayso.sanitize import Pseudonyms
from sayso.sanitize.findings import PSEUDONYM

_BLOCKS_IN_A_STEP = 64
_ANY_PSEUDONYM = f"%!_{'_' * 16}]%"  # for LIKE, since a word may be stored as a pseudonym of any type
_NOT_STORED_AS_TYPED = re.compile(r"[^#$&-\[\]-~]")
_LONGEST_VALUE = 10  # words in a name, a number or an address that has one pseudonym
_CALLS = ("decision", "allowed", "waived", "denied", "held")  # the kind, and the decisions, of a call


class Words:
    """What was typed into a search box."""

    def __init__(self, guard: Guard, text: str) -> None:
        self._guard = guard
        self.typed = normalize("NFC", text).split()
        self.user_tags = [tag_of_user(guard, word) for word in self.typed]
        self._starts = [_at_start_of_word(word) for word in self.typed]
        self.pseudonyms_of_type = lru_cache(self._pseudonyms)

    def _pseudonyms(self, type: str) -> dict[str, set[int]]:
        """The pseudonym of each stretch of the words, with the positions of the words that it stands for."""
        pseudonym = Pseudonyms(self._guard.home.secret("pseudonyms"))
        found: dict[str, set[int]] = {}
        for length in range(1, _LONGEST_VALUE + 1):
            for first in range(len(self.typed) - length + 1):
                value = " ".join(self.typed[first : first + length]).strip("<>,;\"'")
                found.setdefault(pseudonym(type, value), set()).update(range(first, first + length))
        return found

    def found_in(self, entry: Entry, body: dict[str, Any] | None) -> set[int]:
        """The positions of the words that an entry with this body has."""
        text = normalize("NFC", "\n".join(_texts((body or {}).values())))
        folded = text.casefold()
        found = set()
        for position, word in enumerate(self.typed):
            is_named = word == entry.leaf.run or self.user_tags[position] == entry.leaf.user
            if is_named or self._starts[position].search(folded):
                found.add(position)
        for match in PSEUDONYM.finditer(text):
            found.update(self.pseudonyms_of_type(match["type"]).get(match[0], ()))
        return found

    def all_in(self, entry: Entry) -> bool:
        """Whether an entry, together with the call that it answers, has every word."""
        if not self.typed:
            return True
        return len(self.found_in(entry, with_call(self._guard, entry))) == len(self.typed)


def _at_start_of_word(word: str) -> re.Pattern[str]:
    boundary = "(?<![0-9a-z])" if word[0].isascii() and word[0].isalnum() else ""
    return re.compile(boundary + re.escape(word.casefold()))


def _texts(values: Iterable[Any]) -> Iterator[str]:
    """Every key and scalar within some JSON values."""
    pending = list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list):
            pending += value
        elif value is not None:
            yield str(value)


def candidates(guard: Guard, words: Words, at: int | None) -> Iterator[Entry]:
    """Newest first, from `at`: all the entries that have every word, at least one of them in themselves."""
    streams = [_sifted(guard, words, stop_after(guard, at))]
    streams += [newest_first(guard, at, user=tag) for tag in words.user_tags]
    merged = heapq.merge(*streams, key=lambda entry: -entry.index)
    for _, copies in groupby(merged, key=lambda entry: entry.index):
        yield next(copies)


def _sifted(guard: Guard, words: Words, stop: int) -> Iterator[Entry]:
    """The index rules out blocks, and in the others the database passes over the bodies that cannot match."""
    ledger = guard.ledger
    may_match = block_filter(index_of(guard).current(ledger), words.typed, words.pseudonyms_of_type)
    # The longest stretch of each word that is stored as it is typed. A `_` in it matches a little more.
    stretches = (max(_NOT_STORED_AS_TYPED.split(word), key=len) for word in words.typed)
    patterns = [f"%{stretch.lower()}%" for stretch in stretches]
    blocks = range((stop + WIDTH - 1) // WIDTH)[::-1]
    for place in range(0, len(blocks), _BLOCKS_IN_A_STEP):
        step = blocks[place : place + _BLOCKS_IN_A_STEP]
        for is_read, neighbours in groupby(step, may_match):
            if is_read:
                numbers = list(neighbours)
                start = numbers[-1] * WIDTH
                end = min(stop, (numbers[0] + 1) * WIDTH)
                rows = ledger.store.rows_like(start, end, patterns, _ANY_PSEUDONYM)
                for index, leaf, _, body in reversed(rows):
                    yield Entry.read(index, leaf, body)
        yield ledger[step[-1] * WIDTH]  # so that a `Scan` can stop here


def search(guard: Guard, query: Query) -> Content:
    """The page that lists entries, newest first."""
    if re.fullmatch("[0-9a-f]{16}", query.q) and next(guard.ledger.entries(run=query.q), None):
        query = structs.replace(query, q="", run=query.run or query.q)
    given = {
        "run": query.run,
        "user": tag_of_user(guard, query.user),
        "decision": query.decision,
        "kind": query.kind,
    }
    filters = [(field, value) for field, value in given.items() if value]
    words = Words(guard, query.q)
    trace = guard.recorder.redaction.trace(query.conversation) if query.conversation else ""
    # A call's row shows how it ended, so its words bring up what answers it only if that is asked for.
    by_own_words = bool(query.q) and all(value in _CALLS for _, value in filters)

    def is_wanted(entry: Entry) -> bool:
        if not query.covers(entry.time) or entry.leaf.kind == query.without:
            return False
        if any(getattr(entry.leaf, field) != value for field, value in filters):
            return False
        if trace and entry.get("trace") != trace:
            return False
        if not (query.kind or query.decision or is_news(entry)):
            return False
        if query.agent or query.tool:
            agent, tool = parties(guard, entry)
            if query.agent not in ("", agent) or query.tool not in ("", tool):
                return False
        if by_own_words and not words.found_in(entry, entry.body):
            return False
        return words.all_in(entry)

    if by_own_words:
        scan = Scan(candidates(guard, words, query.at))
    elif trace and not filters:
        scan = Scan(candidates(guard, Words(guard, trace), query.at))
    else:  # given one filter, the ledger yields from every block that it reads, so the scan can stop in time
        scan = Scan(newest_first(guard, query.at, **dict(filters[:1])))
    story = Story(guard.ledger)
    return {"rows": [tell(story, entry) for entry in scan.page(is_wanted)], "scan": scan}
