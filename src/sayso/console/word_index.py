"""Which blocks of the ledger hold which words, so that a search reads only a few of them.

The index lives in the console's memory and is never stored. So it leaves no erased word on disk, there is
no file to edit or damage, and a guarded call does no work for it.

It only rules blocks out. A block that it does not know must be read, and whatever a page shows is read from
the ledger afresh.
"""

import json
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple
from unicodedata import normalize
from weakref import WeakKeyDictionary

from sayso.errors import TrustError
from sayso.ledger.ledger import Ledger
from sayso.ledger.store import Row
from sayso.ledger.tree import WIDTH
from sayso.sanitize.findings import PSEUDONYM

MOST_BYTES = 256 * 2**20  # beyond this, the oldest blocks are left out
_REFRESH_SECONDS = 2
_BLOCKS_AT_A_TIME = 256  # between two looks for erasures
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


def _summarise(number: int, rows: Sequence[Row]) -> _Block:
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
    answered = {int(entry) // WIDTH for entry in _ANSWERED.findall(leaves)} - {number}
    return _Block(b" ".join(_split(text)), dict(pseudonyms), tuple(answered))


class WordIndex:
    """The words of a ledger's full blocks. One thread may update it while others search."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._most_bytes = most_bytes
        self._blocks: dict[int, _Block] = {}
        self._size = 0
        self._oldest_kept = 0
        self._followed = 0  # how many entries have been checked for erasures
        self._last_leaf: list[bytes] = []  # of those entries

    def update(self, ledger: Ledger) -> bool:
        """Forget what was erased, and learn some more blocks, newest first. Returns whether any are left."""
        if not self._describes(ledger):
            self._forget(list(self._blocks))
            self._oldest_kept = 0
            self._followed = 0
        length = len(ledger)
        last_leaf = ledger.store.leaves(length - 1, length)
        if self._blocks:
            for erasure in ledger.entries(self._followed, length, kind="erasure"):
                for first, last in erasure.leaf.erased or ():
                    self._forget(range(first // WIDTH, min(last, length) // WIDTH + 1))
        self._followed = length
        self._last_leaf = last_leaf

        newest_first = reversed(range(self._oldest_kept, length // WIDTH))
        missing = [number for number in newest_first if number not in self._blocks]
        for number in missing[:_BLOCKS_AT_A_TIME]:
            if number >= self._oldest_kept:
                self._learn(number, ledger.store.rows(number * WIDTH, (number + 1) * WIDTH))
        return len(missing) > _BLOCKS_AT_A_TIME

    def _describes(self, ledger: Ledger) -> bool:
        """False if the ledger has been replaced, as by a restore or a failover."""
        followed = self._followed
        return ledger.store.leaves(followed - 1, followed) == self._last_leaf

    def _learn(self, number: int, rows: Sequence[Row]) -> None:
        block = _summarise(number, rows)
        self._blocks[number] = block
        self._size += block.size
        while self._size > self._most_bytes:
            oldest = min(self._blocks)
            self._forget([oldest])
            self._oldest_kept = oldest + 1

    def _forget(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            if block := self._blocks.pop(number, None):
                self._size -= block.size

    def test_for(
        self, ledger: Ledger, typed: Sequence[str], pseudonyms_of_type: PseudonymsOfType
    ) -> Callable[[int], bool]:
        """Return a test of whether a block, given by its number, may hold an entry with all these words.

        An entry may take all but one of the words from the call that it answers.
        """
        blocks = self._blocks.copy()
        if blocks and not self._describes(ledger):
            blocks = {}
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


_indexes: WeakKeyDictionary[Ledger, WordIndex] = WeakKeyDictionary()


def index_of(ledger: Ledger) -> WordIndex:
    """The index of a ledger in this process. It is empty until it is updated."""
    return _indexes.setdefault(ledger, WordIndex())


def keep_indexed(ledger: Ledger) -> None:
    """Build a ledger's index in the background, and keep it current for as long as the process lives."""

    def follow() -> None:
        while True:
            with suppress(TrustError):  # pages report a ledger that is away or damaged
                while index_of(ledger).update(ledger):
                    pass
            time.sleep(_REFRESH_SECONDS)

    threading.Thread(target=follow, name="sayso-word-index", daemon=True).start()
