"""The values that may steer a write: the human's own, those of trusted tools, and plain fields.

A value never becomes trusted by passing through a tool. Forgetting a value can only hold more calls.
"""

from collections import deque
from collections.abc import Callable, Container, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from sayso.taint.links import WebLink, as_link, links_in
from sayso.taint.memory import Memory
from sayso.taint.spellings import spellings_in
from sayso.taint.values import (
    core_of,
    folders_of,
    is_caseless,
    is_phrase,
    key_of,
    keys_of,
    phrase_keys,
    pieces_of,
    stands_whole,
    stretches_of,
    tokens_of,
)

MAX_VALUES = 200_000  # past this the oldest trusted values are forgotten
MAX_TEXT = 2_000_000  # characters of recent text, trusted and untrusted each
_MAX_UNREAD_TEXTS = 100
_MAX_LASTING_PHRASES = 20_000  # characters of one text whose phrases other processes learn
_SHORTEST_ECHO = 3  # letters and digits; a shorter likeness is chance
_TOO_MANY_PLANTED = "planted"


class Instructions(str):
    """A developer's fixed words. Each run is told them anew, so no conversation has to store their values."""

    __slots__ = ()


class FromField(NamedTuple):
    """An argument for which only a plain field vouches. No tool can hand it back as fully trusted."""

    value: Any


class EchoKeys(NamedTuple):
    """Stands for a call's doubtful arguments in a process that has only their digests. See `echo_keys`."""

    wholes: Container[str]
    parts: Container[str]


def echo_keys(doubtful: Iterable[Any], *, as_fields: bool) -> tuple[set[str], set[str]]:
    """The keys by which a call's result is seen to repeat its doubtful arguments: as wholes, and in part."""
    values = _unwrapped(value for value in doubtful if not (as_fields and type(value) is FromField))
    wholes = {core for core in map(core_of, values) if len(core) >= _SHORTEST_ECHO}
    pieces = [piece for value in values for piece in pieces_of(value)]
    return wholes, {part for part in stretches_of(pieces) if len(part) >= _SHORTEST_ECHO}


def _unwrapped(values: Iterable[Any]) -> list[Any]:
    return [value.value if type(value) is FromField else value for value in values]


def planted_keys(values: Iterable[Any]) -> dict[str, list[str]]:
    """The keys by which doubtful arguments are known if a tool hands them back, by the name of their set."""
    planted = []
    words = []
    for value in _unwrapped(values):
        planted.append(core_of(value))
        for token in tokens_of(value) if type(value) is str else ():
            # A plain word can come back within a text, but a whole field that equals it is no echo.
            if token.isalpha() or token.isdigit():
                words.append(core_of(token))
            else:
                planted.append(core_of(token))
            if "/" in token:
                planted.append(core_of(token.rpartition("/")[2]))
    return {"planted": planted, "planted words": words}


class Sources:
    """The trusted values of one conversation. The caller keeps threads apart."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._unread: list[str] = []  # most runs never ask, so a task is split only when one does
        self._instructions: frozenset[str] = frozenset()
        self._texts: deque[str] = deque()
        self._texts_size = 0

    # Learning

    def trust_text(self, text: str) -> None:
        """Trust the values in the human's own words."""
        if isinstance(text, Instructions):
            self._instructions |= {text}
            return
        self._unread.append(text)
        if len(self._unread) > _MAX_UNREAD_TEXTS:
            self.read()

    def read(self) -> None:
        """Split the human's words into values, unless that is done."""
        if not self._unread:
            return
        memory = self._memory
        for text in dict.fromkeys(self._unread):
            tokens = tokens_of(text)
            keys = [key for token in tokens for key in keys_of(token)]
            self._remember("trusted", keys)
            self._remember("told", [*keys, *spellings_in(text)])
            self._remember("told folders", [folder for token in tokens for folder in folders_of(token)])
            links = links_in(text)
            self._remember("told sites", [link.site for link in links])
            self._keep_phrases(text)
            if memory.prefix:
                self._remember("phrases", phrase_keys(text[:_MAX_LASTING_PHRASES]))
        self._unread = []

    def trust_result(self, values: Iterable[Any], doubtful: Iterable[Any]) -> None:
        """Trust what a trusted tool returned, except what was only passed through it.

        `doubtful` holds this call's own untraced arguments. Earlier calls' may be stored and come back too.
        """
        if _TOO_MANY_PLANTED in self._memory.gaps:
            return
        is_echo = self._echo_test(doubtful, as_fields=False)
        for value in values:
            parts = [value, *tokens_of(value)] if type(value) is str else [value]
            clean = [part for part in parts if not is_echo(part, part == value)]
            self._remember("trusted", [key for part in clean for key in keys_of(part)])
            if type(value) is str and len(clean) == len(parts):
                self._remember("known links", [link.key for link in links_in(value)])
                if is_phrase(value):
                    self._keep_phrases(value)

    def trust_fields(self, values: Iterable[Any], doubtful: Iterable[Any]) -> None:
        """Remember the plain fields of a result, each only as a whole, except what was passed through."""
        if _TOO_MANY_PLANTED in self._memory.gaps:
            return
        is_echo = self._echo_test(doubtful, as_fields=True)
        clean = [value for value in values if not is_echo(value, True)]
        self._remember("fields", [key for value in clean for key in keys_of(value)])
        links = (as_link(value) for value in clean if type(value) is str)
        self._remember("known links", [link.key for link in links if link])

    def note_fetched(self, values: Iterable[Any]) -> None:
        """Remember the links among a fetch's arguments, which the agent may then cite."""
        links = (as_link(value) for value in values if type(value) is str)
        self._remember("fetched", [link.key for link in links if link])

    def plant(self, values: Iterable[Any]) -> None:
        """Note untraced values that were handed to a tool, so that no tool can hand them back as trusted."""
        memory = self._memory
        if len(memory["planted"]) + len(memory["planted words"]) > MAX_VALUES:
            memory.gaps.add(_TOO_MANY_PLANTED)  # an echo can no longer be told from a trusted value
            return
        for name, keys in planted_keys(values).items():
            memory[name].update(keys)

    def _remember(self, name: str, keys: Iterable[str]) -> None:
        known = self._memory[name]
        known.update(keys)
        if len(known) > MAX_VALUES:
            known.keep_newest(MAX_VALUES // 2)

    def _keep_phrases(self, text: str) -> None:
        self._texts.append(text[:MAX_TEXT])
        self._texts_size += len(self._texts[-1]) + 100
        while self._texts_size > MAX_TEXT and len(self._texts) > 1:
            self._texts_size -= len(self._texts.popleft()) + 100

    def _echo_test(self, doubtful: Iterable[Any], *, as_fields: bool) -> Callable[[Any, bool], bool]:
        """A test of whether a returned value, or a word of one, may only repeat a doubtful argument."""
        planted = self._memory["planted"]
        planted_words = self._memory["planted words"]
        match list(doubtful):
            case [EchoKeys() as keys]:
                given = keys
            case values:
                given = EchoKeys(*echo_keys(values, as_fields=as_fields))

        def is_echo(value: Any, is_whole_field: bool) -> bool:
            if not planted:
                return False
            pieces = pieces_of(value)
            core = "".join(pieces)
            if core in planted or core in given.parts:
                return True
            if not is_whole_field and core in planted_words:
                return True
            return bool(given.wholes) and any(part in given.wholes for part in stretches_of(pieces))

        return is_echo

    # Asking

    def _fixed(self) -> Iterable["Sources"]:
        return map(_sources_in, self._instructions)

    def vouch_for(self, value: Any) -> bool:
        """Whether a scalar stands whole in the human's words or in a trusted tool's result."""
        self.read()
        trusted = self._memory["trusted"]
        if key_of(value) in trusted or any(fixed.vouch_for(value) for fixed in self._fixed()):
            return True
        if type(value) is not str or not is_phrase(value):
            return False
        # Searching is slow, and can succeed only if each word is trusted.
        if not all(key_of(token) in trusted for token in tokens_of(value)):
            return False
        fold = str.lower if is_caseless(value) else str
        if any(stands_whole(fold(value), fold(text)) for text in self._texts):
            return True
        phrases = self._memory["phrases"]
        is_plainly_spaced = value.split() == value.split(" ")
        return is_plainly_spaced and all(key in phrases for key in phrase_keys(value, only_longest=True))

    def was_told(self, key: str) -> bool:
        """Whether the human named the value that has this key."""
        self.read()
        return key in self._memory["told"] or any(fixed.was_told(key) for fixed in self._fixed())

    def was_told_folder(self, folder: str) -> bool:
        """Whether the human named this folder, or something directly in it."""
        self.read()
        if folder in self._memory["told folders"]:
            return True
        return any(fixed.was_told_folder(folder) for fixed in self._fixed())

    def was_told_site(self, link: WebLink) -> bool:
        """Whether the human named a link's host."""
        self.read()
        if link.site in self._memory["told sites"]:
            return True
        return any(fixed.was_told_site(link) for fixed in self._fixed())

    def has_field(self, value: Any) -> bool:
        """Whether a tool with `trusted = "fields"` returned this value as a field of its own."""
        return key_of(value) in self._memory["fields"]

    def has_link(self, link: WebLink) -> bool:
        """Whether a trusted result or a plain field held this very link."""
        return link.key in self._memory["known links"]

    def has_fetched(self, link: WebLink) -> bool:
        """Whether this conversation has fetched this very link."""
        return link.key in self._memory["fetched"]

    def was_planted(self, value: Any) -> bool:
        """Whether a tool was handed this value while it was doubtful."""
        return core_of(value) in self._memory["planted"]


@lru_cache(maxsize=64)
def _sources_in(instructions: str) -> Sources:
    """The values in fixed instructions. All conversations share them, and none adds to them."""
    sources = Sources(Memory())
    sources.trust_text(str(instructions))
    sources.read()
    return sources
