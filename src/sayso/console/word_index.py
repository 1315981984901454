"""Which blocks of the ledger hold which words, so that a search reads only a few of them.

The index only rules blocks out. A block that it does not know must be read, and whatever a page shows is read
from the ledger afresh. `summaries` says how it is kept.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple
from unicodedata import normalize
from weakref import WeakKeyDictionary

from sayso.console.summaries import Summaries
from sayso.guard.guard import Guard
from sayso.ledger.tree import WIDTH
from sayso.sanitize.findings import PSEUDONYM

MOST_BYTES = 256 * 2**20
_ESCAPED_IN_JSON = b'"\\' + bytes(range(32))
_ESCAPED_TO_SPACES = bytes.maketrans(_ESCAPED_IN_JSON, b" " * len(_ESCAPED_IN_JSON))
_ANSWERED = re.compile(rb'"of":(\d{1,18})')

# Given a type of pseudonym: each pseudonym to look for, with the positions of the words that it stands for.
PseudonymsOfType = Callable[[str], Mapping[str, set[int]]]


class _Block(NamedTuple):
    """What the index knows of 256 entries."""

    words: bytes  # each distinct word of the bodies, once
    pseudonyms: dict[str, str]  # joined, by type
    answered: tuple[int, ...]  # the other blocks with calls that these entries answer

    @property
    def size(self) -> int:
        """About how many bytes it takes."""
        return len(self.words) + sum(map(len, self.pseudonyms.values()))


def _split(text: str) -> list[bytes]:
    """Fold a text and cut it into words. Stored and typed text are both cut here, so they agree."""
    folded = normalize("NFC", text).casefold()
    return folded.encode(errors="replace").translate(_ESCAPED_TO_SPACES).split()


def _unescaped(body: bytes) -> bytes:
    """A body in which no letter is written as an escape."""
    if b"\\u" in body:
        with suppress(ValueError, RecursionError):  # verification reports a body that is no JSON
            return json.dumps(json.loads(body), ensure_ascii=False).encode(errors="replace")
    return body


def _summarise(guard: Guard, start: int, stop: int) -> _Block:
    rows = guard.ledger.store.rows(start, stop)
    bodies = [body for _, _, _, body in rows if body]
    joined = b" ".join(bodies)
    if b"\\u" in joined:
        joined = b" ".join(map(_unescaped, bodies))
    # Repeats go first, since most of a block is repeated and the other steps cost more.
    distinct = b" ".join(set(joined.translate(_ESCAPED_TO_SPACES).split()))
    text = distinct.decode(errors="replace")

    pseudonyms: defaultdict[str, str] = defaultdict(str)
    for match in PSEUDONYM.finditer(text):
        pseudonyms[match["type"]] += match[0]
    leaves = b"".join([leaf for _, leaf, _, _ in rows])
    answered = {int(entry) // WIDTH for entry in _ANSWERED.findall(leaves)} - {start // WIDTH}
    return _Block(b" ".join(_split(text)), dict(pseudonyms), tuple(answered))


def new_index(most_bytes: int = MOST_BYTES) -> Summaries[_Block]:
    """An index, which is empty until it is updated."""
    return Summaries(_summarise, WIDTH, most_bytes)


_indexes: WeakKeyDictionary[Guard, Summaries[_Block]] = WeakKeyDictionary()


def index_of(guard: Guard) -> Summaries[_Block]:
    """The index of a guard's ledger that searches use."""
    return _indexes.setdefault(guard, new_index())


def block_filter(
    blocks: Mapping[int, _Block], typed: Sequence[str], pseudonyms_of_type: PseudonymsOfType
) -> Callable[[int], bool]:
    """Return a test of whether a block, given by its number, may hold an entry with all these words.

    An entry may take all but one of the words from the call that it answers.
    """
    pieces_of_words = [_split(word) for word in typed]
    every_position = set(range(len(typed)))

    @cache
    def positions_in(number: int) -> set[int]:
        block = blocks.get(number)
        if block is None:
            return every_position
        found = set()
        for position, pieces in enumerate(pieces_of_words):
            if all(piece in block.words for piece in pieces):
                found.add(position)
        for type, stored in block.pseudonyms.items():
            for pseudonym, positions in pseudonyms_of_type(type).items():
                if pseudonym in stored:
                    found |= positions
        return found

    def may_match(number: int) -> bool:
        own = positions_in(number)
        if own == every_position:
            return True
        return bool(own) and own.union(*map(positions_in, blocks[number].answered)) == every_position

    return may_match
