"""Where values came from: the trusted ones that may steer a write, and the rest, to name in a refusal."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from sayso.authority.amounts import number
from sayso.authority.call import identity_of, show

MAX_VALUES = 200_000  # past this the oldest trusted values are forgotten, which can only hold more calls
_STRETCH = 10
MAX_TEXT = 2_000_000  # characters of recent text, trusted and untrusted each

# Scripts that are written without spaces: a run of them neither splits an address nor joins one.
_UNSPACED = "\u0e00-\u0e7f\u3000-\u30ff\u4e00-\u9fff\uac00-\ud7af\uff00-\uffef"
_BETWEEN = rf"\s\"`<>()\[\]{{}},;“”«»—{_UNSPACED}"
_TOKEN = rf"(?<![^{_BETWEEN}])[$€£¥₹]?\d{{1,3}}(?:,\d{{3}})+(?:\.\d+)?(?![\w@])|[^{_BETWEEN}]+"
_OPENING, _CLOSING = "'‘$€£¥₹", "'’.:!?€"
_STARTS, _ENDS = rf"(?:^|[{_BETWEEN}])[{_OPENING}]*\Z", rf"[{_CLOSING}]*(?:[{_BETWEEN}]|\Z)"
_NUMBER = r"-?(?:0|[1-9]\d{0,40}|\d{1,3}(?:,\d{3})+)(?:\.\d{1,40})?"
_DRESSED = r"(?:[#@]|[A-Za-z_]+[=:](?!//))(.+)|([\d.,]+)(?:%|[A-Z]{3})"  # #12, @jo, id=7, to:jo, 15%, 40USD
_CASELESS = r"[^\s/@]+@[^\s/@]+|[^\W\d_]+(?: [^\W\d_]+)*"  # an address, or words


def _tokens(text: str) -> list[str]:
    tokens = []
    for word in re.findall(_TOKEN, text):
        word = word.rstrip(_CLOSING).strip("*") if word[0] == "*" and "*" in word[2:] else word  # **bold**
        token = word.lstrip(_OPENING).rstrip(_CLOSING).removesuffix("'s").removesuffix("’s")
        tokens.append(token)
        if not token.isalnum() or token[0].isdigit():
            tokens += match.groups() if (match := re.fullmatch(_DRESSED, token)) else ()
    return [token for token in tokens if token]


def _key(value: Any) -> str:
    """Addresses and words match in any letter case."""
    if type(value) is not str:
        return f" {identity_of(value)}"
    return f"'{value.lower() if _is_caseless(value) else value}"


def _is_caseless(text: str) -> bool:
    return len(text) < 300 and re.fullmatch(_CASELESS, text) is not None


def _keys(value: Any) -> list[str]:
    """What a trusted value vouches for: "1,000.50" for 1000.5 and "1000.50", but not "3.10" for "3.1"."""
    if type(value) is not str:
        return [_key(value), _key(show(value))]
    if not re.fullmatch(_NUMBER, value):
        return [_key(value)]
    bare = value.replace(",", "")
    return [_key(value), _key(bare), _key(Decimal(bare))]


def _pieces(value: Any) -> list[str]:
    """The letters and digits of a value, which survive whatever reformatting a tool might do."""
    exact = number(value)
    text = (
        f"{exact:f}".removesuffix(".0")
        if exact is not None and abs(exact.adjusted()) < 99
        else identity_of(value)
    )
    return re.findall(r"[^\W_]+", (value if type(value) is str else text).casefold())


def _core(value: Any) -> str:
    return "".join(_pieces(value))


def _stretches(pieces: list[str]) -> set[str]:
    """Each run of a few neighbouring pieces, joined."""
    ends = range(1, (_STRETCH if len(pieces) < 5000 else 1) + 1)
    return {"".join(pieces[start : start + length]) for start in range(len(pieces)) for length in ends}


class _Recent:
    def __init__(self) -> None:
        self.texts: deque[tuple[str, str]] = deque()
        self._size = 0

    def add(self, text: str, source: str = "") -> None:
        self.texts.append((text[:MAX_TEXT], source))
        self._size += min(len(text), MAX_TEXT) + 100
        while self._size > MAX_TEXT and len(self.texts) > 1:
            self._size -= len(self.texts.popleft()[0]) + 100


class Sources:
    def __init__(self) -> None:
        self._trusted: dict[str, None] = {}
        self._unread: list[str] = []  # most runs never ask, so a task is split only when one does
        self._prose, self._untrusted = _Recent(), _Recent()
        self._told: set[str] = set()  # the keys of the values in the human's own words
        self._flagged: dict[str, str] = {}  # the key of each value in flagged text, with the text's source
        self._flagged_overflow: str | None = None  # the source at which there were too many to keep
        self._planted: set[str] = set()
        self._worded: set[str] = set()
        self._is_full = False
        self._words: set[str] = set()  # of untrusted text, gathered only once a write has keys to ask about
        self._unindexed: list[str] = []
        self._unindexed_size = 0
        self.is_partial = False  # whether the run has read untrusted text that is not known here

    def trust_text(self, text: str) -> None:
        self._unread.append(text)
        if len(self._unread) > 100:
            self._read()

    def _read(self) -> None:
        unread, self._unread = self._unread, []
        for text in dict.fromkeys(unread):
            tokens = _tokens(text)
            self._learn(tokens)
            if len(self._told) < MAX_VALUES:
                self._told.update(key for token in tokens for key in _keys(token))
            self._prose.add(text)

    def _learn(self, values: Iterable[Any]) -> None:
        self._trusted.update(dict.fromkeys(key for value in values for key in _keys(value)))
        if len(self._trusted) > MAX_VALUES:
            self._trusted = dict.fromkeys(list(self._trusted)[-MAX_VALUES // 2 :])

    def trust_result(self, values: Iterable[Any], doubtful: Iterable[Any]) -> None:
        """Trust what a trusted tool returned, except what was only passed through it.

        `doubtful` holds this call's own untraced arguments. Earlier calls' may be stored and come back too.
        """
        if self._is_full:  # an echo could no longer be told from a trusted value
            return
        given = {core for core in map(_core, doubtful) if len(core) > 2}
        within = {
            each for each in _stretches([p for value in doubtful for p in _pieces(value)]) if len(each) > 2
        }

        def passed_through(value: Any, is_field: bool) -> bool:
            pieces = _pieces(value)
            core = "".join(pieces)
            if core in self._planted or core in within or (not is_field and core in self._worded):
                return True
            return bool(given) and not given.isdisjoint(_stretches(pieces))

        for value in values:
            parts = [value, *_tokens(value)] if type(value) is str else [value]
            clean = [part for part in parts if not (self._planted and passed_through(part, part == value))]
            self._learn(clean)
            if len(clean) == len(parts) and type(value) is str and _is_phrase(value):
                self._prose.add(value)

    def plant(self, values: Iterable[Any]) -> None:
        """Note untraced values that were handed to a tool, so that no tool can hand them back as trusted."""
        for value in values:
            if len(self._planted) + len(self._worded) > MAX_VALUES:
                self._is_full = True
                return
            self._planted.add(_core(value))
            for token in _tokens(value) if type(value) is str else ():
                # A plain word can come back within a text, but a whole field that equals it is no echo.
                (self._worded if token.isalpha() or token.isdigit() else self._planted).add(_core(token))
                self._planted.update(map(_core, token.split("/")[-1:] if "/" in token else ()))

    def vouch_for(self, value: Any) -> bool:
        """Whether a scalar stands whole in the task or in a trusted field."""
        if self._unread:
            self._read()
        if _key(value) in self._trusted:
            return True
        if type(value) is not str or not _is_phrase(value):
            return False
        # Searching is slow, and can succeed only if each word is trusted.
        is_possible = all(_key(token) in self._trusted for token in _tokens(value))
        fold = str.lower if _is_caseless(value) else str
        return is_possible and any(_stands_whole(fold(value), fold(text)) for text, _ in self._prose.texts)

    def flag(self, passage: str, source: str) -> None:
        """Remember the values in a passage that the screen flagged and left in place."""
        if len(self._flagged) > MAX_VALUES:
            self._flagged_overflow = source
            return
        for token in _tokens(passage.replace("\\n", " ")):
            if len(token) > 1:  # a single character, such as a list's number, is in any text
                self._flagged.update(dict.fromkeys(_keys(token), source))

    def flagged_in(self, value: Any) -> str | None:
        """Return the source of flagged text that holds this scalar, unless the human named it too.

        A value of several words counts if flagged text holds each of them.
        """
        if not self._flagged or type(value) not in (str, int, float, Decimal):
            return None
        if self._unread:
            self._read()
        parts = [value]
        if type(value) is str and _key(value) not in self._flagged:
            parts = _tokens(value)
        keys = [key for key in map(_key, parts) if key not in self._told]
        if keys and all(key in self._flagged for key in keys):
            return self._flagged[keys[0]]
        return self._flagged_overflow if keys else None

    def mentions(self, name: str) -> bool:
        """Whether untrusted text may hold this word. A key that it does not is the tool's own, not data."""
        for text in self._unindexed:
            self._words.update(re.findall(r"\w+", text.lower()))
        self._unindexed, self._unindexed_size = [], 0
        self.is_partial |= len(self._words) > MAX_VALUES
        return self.is_partial or name.lower() in self._words

    def distrust(self, text: str, source: str) -> None:
        self._untrusted.add(text, source)
        self._unindexed_size += len(text) + 100
        self.is_partial |= self._unindexed_size > MAX_TEXT or not text
        if self.is_partial:
            self._unindexed, self._words = [], set()
        else:
            self._unindexed.append(text)

    def origin_of(self, value: Any) -> str | None:
        needle = value if type(value) is str else show(value)
        return next((source for text, source in reversed(self._untrusted.texts) if needle in text), None)


def _is_phrase(text: str) -> bool:
    return re.search(rf"\w[{_BETWEEN}]|[{_UNSPACED}]", text) is not None


def _occurrences(needle: str, text: str) -> Iterator[int]:
    at = text.find(needle)
    while at >= 0:
        yield at
        at = text.find(needle, at + len(needle))


def _stands_whole(phrase: str, text: str) -> bool:
    for at in _occurrences(phrase, text):
        end = at + len(phrase)
        before, after = text[max(0, at - 8) : at], text[end : end + 8]
        inside_number = re.search(r"\d,\Z", before) or re.match(r",\d", after)
        if re.search(_STARTS, before) and re.match(_ENDS, after) and not inside_number:
            return True
    return False
