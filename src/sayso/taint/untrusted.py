"""What untrusted content has said: its words, its links, what its prose mentions and what was flagged.

Knowing less must never let more through. So whatever cannot be kept is noted as a gap, and after a gap
every value counts as mentioned.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from sayso.authority.call import Opaque
from sayso.taint.fields import (
    is_plain_field,
    mentions_in,
    scalars_of,
    ways_to_mention,
    without_escaped_breaks,
)
from sayso.taint.headers import names_in
from sayso.taint.links import WebLink, links_in
from sayso.taint.memory import Memory
from sayso.taint.provenance import MAX_TEXT, MAX_VALUES
from sayso.taint.values import is_traceable, key_of, keys_of, spelled, tokens_of

MAX_MENTIONS = 500_000
_SENTENCE_REACH = 200  # characters on each side of a value
_SHORT = 4  # characters of a value that could be inside a longer one by chance
_LONG = 300  # characters of a value that is searched for only as it is
# A dot within a word, or whatever could turn into one when a structure in the text is read.
_may_spell_a_link = re.compile(r"""\.[\w'"]|\\""").search
_EARLIER = "an earlier result"
# The gaps, each named for the sets that lack something.
_WORDS = "words"
_PROSE = "prose"
_LINKS = "links"
_FLAGGED = "flagged"


class Passage(NamedTuple):
    """Untrusted text from one source."""

    text: str
    source: str  # as a hold names it
    parts: Sequence[str] = ()  # the separate texts that it was joined from, if it was
    tool: str = ""  # the tool that returned it, if a policy could still trust that tool's fields
    headers: frozenset[str] = frozenset()  # the mail headers in it, whose addresses count as fields

    def strings(self) -> list[str]:
        """Its separate texts, also where they came as JSON or as a printed structure."""
        return [each for each in scalars_of(list(self.parts or [self.text])) if type(each) is str]

    def mentions(self) -> Iterator[str]:
        """The keys of all that it mentions. A header does not mention its own addresses."""
        texts = [text for text in self.strings() if text not in self.headers]
        return mentions_in(chain(texts, *map(names_in, self.headers)))


class Sighting(NamedTuple):
    """Where untrusted content has a value."""

    source: str
    sentence: str


class Untrusted:
    """The untrusted content of one conversation. The caller keeps threads apart."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._recent: deque[Passage] = deque()
        self._recent_size = 0
        self._flagged_sources: dict[str, str] = {}
        # Most runs never ask, so text is indexed only when one does.
        self._unindexed: dict[str, deque[Passage]] = {_WORDS: deque(), _PROSE: deque(), _LINKS: deque()}

    # Learning

    def add(self, passage: Passage) -> None:
        """Remember a text. An empty one stands for content that could not be read."""
        if not passage.text or len(passage.text) > MAX_TEXT:
            self.note_unread()
            passage = Passage(passage.text[:MAX_TEXT], passage.source)
        self._recent.append(passage)
        self._recent_size += len(passage.text) + 100
        for waiting in self._unindexed.values():
            waiting.append(passage)
        while self._recent_size > MAX_TEXT and len(self._recent) > 1:
            self._forget_oldest()

    def _forget_oldest(self) -> None:
        oldest = self._recent.popleft()
        self._recent_size -= len(oldest.text) + 100
        for index, waiting in self._unindexed.items():
            if waiting and waiting[0] is oldest:
                if index == _LINKS or (index == _PROSE and self._memory["fields"]):
                    self._index(index)
                else:
                    self._give_up(index)

    def note_unread(self) -> None:
        """Note that the agent has read content that is not known here."""
        self._memory.gaps.update(self._unindexed)

    def flag(self, passage: str, source: str, *, is_shown: bool) -> None:
        """Remember the values in a passage that the screen flagged. Of a withheld one, only its links."""
        flagged = self._memory[_FLAGGED]
        if len(flagged) > MAX_VALUES:
            self._memory.gaps.add(_FLAGGED)
            return
        text = passage.replace("\\n", " ")
        keys = [key for link in links_in(text) for key in (link.key, f"site {link.site}")]
        if is_shown:
            # A single character, such as a list's number, is in any text.
            keys += [key for token in tokens_of(text) if len(token) > 1 for key in keys_of(token)]
        flagged.update(keys)
        self._flagged_sources.update(dict.fromkeys(keys, source))

    def index_for_others(self, *, with_prose: bool) -> None:
        """Index all text now, so that a note can carry it. Prose is costly, and not every guard needs it."""
        self._index(_LINKS)
        for index in (_WORDS, _PROSE):
            if with_prose:
                self._index(index)
            elif self._unindexed[index]:
                self._memory.gaps_for_others.add(index)

    def _give_up(self, index: str) -> None:
        self._memory.gaps.add(index)
        self._unindexed[index].clear()

    def _index(self, index: str) -> None:
        memory = self._memory
        waiting = self._unindexed[index]
        while waiting:
            if len(memory[index]) > (MAX_MENTIONS if index == _PROSE else MAX_VALUES):
                self._give_up(index)
                return
            passage = waiting.popleft()
            if index == _WORDS:
                memory[_WORDS].update(re.findall(r"\w+", passage.text.lower()))
            elif index == _PROSE:
                memory[_PROSE].update(passage.mentions())
            elif _may_spell_a_link(passage.text):
                links = links_in(without_escaped_breaks("\n".join(passage.strings())))
                memory[_LINKS].update(link.key for link in links)
                memory["sites"].update(link.site for link in links)

    # Asking

    def has_word(self, word: str) -> bool:
        """Whether untrusted text may hold this word. A key that it does not is the tool's own, not data."""
        self._index(_WORDS)
        return _WORDS in self._memory.gaps or word.lower() in self._memory[_WORDS]

    def prose_mentions(self, value: Any, names: Sequence[str]) -> bool:
        """Whether untrusted prose may have mentioned a value. `names` are its tool's and its argument's."""
        self._index(_PROSE)
        if _PROSE in self._memory.gaps:
            return True
        mentioned = self._memory[_PROSE]
        return any(all(key in mentioned for key in keys) for keys in ways_to_mention(value, names))

    def has_link(self, link: WebLink) -> bool:
        """Whether this very link stands whole in untrusted content, and in no flagged span."""
        self._index(_LINKS)
        memory = self._memory
        is_flagged = _FLAGGED in memory.gaps or link.key in memory[_FLAGGED]
        return link.key in memory[_LINKS] and not is_flagged

    def flagged_site(self, link: WebLink) -> bool:
        """Whether flagged text may have named a link's host."""
        return _FLAGGED in self._memory.gaps or f"site {link.site}" in self._memory[_FLAGGED]

    def may_name_site(self, link: WebLink) -> bool:
        """Whether untrusted content may have named a link's host."""
        self._index(_LINKS)
        return _LINKS in self._memory.gaps or link.site in self._memory["sites"]

    def count_links(self) -> int:
        """How many different links untrusted content has offered."""
        self._index(_LINKS)
        return len(self._memory[_LINKS])

    @property
    def has_flagged(self) -> bool:
        """Whether the screen has flagged anything."""
        return bool(self._memory[_FLAGGED])

    def flagged_in(self, value: Any, was_told: Callable[[str], bool]) -> str | None:
        """The source of flagged text that holds this scalar, unless the human named it too.

        A value of several words counts if flagged text holds each of them.
        """
        flagged = self._memory[_FLAGGED]
        if not flagged or not is_traceable(value):
            return None
        parts = [value]
        if type(value) is str and key_of(value) not in flagged:
            parts = tokens_of(value)
        keys = [key for key in map(key_of, parts) if not was_told(key)]
        if keys and (_FLAGGED in self._memory.gaps or all(key in flagged for key in keys)):
            return self._flagged_sources.get(keys[0], _EARLIER)
        return None

    def tool_with_field(self, value: Any) -> str:
        """A tool with no trusted fields that returned this text as a plain field, or ""."""
        if type(value) is str and is_plain_field(value):
            for passage in reversed(self._recent):
                if passage.tool and value in passage.text and value in passage.strings():
                    return passage.tool
        return ""

    def origin_of(self, value: Any) -> Sighting | None:
        """The newest untrusted text in which a value stands whole, or else one that holds a long value."""
        needle = value.text() if type(value) is Opaque else spelled(value)
        if not needle:
            return None
        if len(needle) <= _LONG:
            pattern = _whole_value(needle, is_number=type(value) is not str)
            for passage in reversed(self._recent):
                if match := pattern.search(passage.text):
                    return Sighting(passage.source, _sentence(passage.text, *match.span()))
        for passage in reversed(self._recent) if type(value) is str and len(needle) > _SHORT else ():
            if (start := passage.text.find(needle)) >= 0:
                return Sighting(passage.source, _sentence(passage.text, start, start + len(needle)))
        return None


def _whole_value(needle: str, *, is_number: bool) -> re.Pattern[str]:
    """A pattern for a value that is no part of a longer word or number. So 25 is not in "25th" or "1.25"."""
    body = re.escape(needle)
    if is_number:
        body = re.sub(r"(?<=\d)(?=(?:\d{3})+(?:\\|\Z))", ",?", body)  # 1200 may be written 1,200
        body += "0*+" if "." in needle else r"(?:\.0++)?+"
    start = rf"(?={re.escape(needle[0])})" + r"(?:(?<![a-z0-9_])(?<![0-9][-.,:/])|(?<=\\[nrt]))"
    return re.compile(rf"{start}{body}(?![a-z0-9_]|[-.,:/][0-9])", re.IGNORECASE)


def _sentence(text: str, start: int, end: int) -> str:
    """The sentence around a span. A word that would be cut is dropped, since it could not be redacted."""
    boundary = r"(?<=[.!?])\s|\n|\\+n|\", \""
    before = re.split(boundary, text[max(0, start - _SENTENCE_REACH) : start])[-1]
    after = re.split(boundary, text[end : end + _SENTENCE_REACH])[0]
    if len(before) == _SENTENCE_REACH:
        before = before.partition(" ")[2]
    if len(after) == _SENTENCE_REACH:
        after = after.rpartition(" ")[0]
    return (before + text[start:end] + after).strip()
