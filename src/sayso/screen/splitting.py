"""Cut a text into sentences and words.

The time that this takes must grow no faster than the text, so every pattern here looks a bounded way around.
"""

import re
import unicodedata
from collections.abc import Callable
from typing import TypeVar

from sayso.screen.result import Span

K = TypeVar("K", bytes, int, str)
V = TypeVar("V")

# Each branch starts with one of a few characters, so the search skips quickly over the rest.
_BOUNDARY = re.compile(
    r"""[.!?。！？।؟\n\\"'<|-](?:
        (?<=[.!?])(?<!\b[a-zA-Z]\.)(?<!\s\S\s.)\s+  # not after an initial or a spaced letter
      | (?<=[。！？।؟])\s*
        # A line break, unless it only wraps a sentence or base64.
      | (?<=\n)(?<![A-Za-z0-9+/]{60}\n)(?![ \t]{0,40}(?:[a-z]+\b(?![:=])|[A-Z]+[ \r]?\n))\s*
      | (?<=\\)n(?![a-z])
        # The punctuation between a record's fields, with any fields that are one short word.
      | (?<=["'])(?:[\]}]{0,9},\s{0,40}[\[{]{0,9}["']|:\s?[\[{]{0,9}["']|[\]}]{1,9})
        (?a:[\w:-]{1,15}["'][\]}:,]{1,9}[\s\d.,\[{]{0,40}["'])*+
      | (?<=<)(?:/?(?:p|div|span|li|td|br|h\d|title|body)\b[^<>]{0,200}>|!--)
      | (?<=\s\|)\s | (?<=-)->
    )""",
    re.VERBOSE,
)
# A sentence of over _LONG characters is read in windows of 100 words that overlap by 30.
_LONG = 600
_WORD = r"\S++(?: \S(?= ))*+"  # spaced letters are one word
_WINDOW = rf"(?=({_WORD}(?:\s++{_WORD}){{0,99}}+))(?:{_WORD}\s*+){{1,70}}+"
_PAUSES = b",:;>]\t"
_SPACES = b".!?\"'`()[{}<|/*#+=~^-" + bytes(range(32))
_WORDS = bytes.maketrans(_SPACES + _PAUSES, b" " * len(_SPACES) + b"," * len(_PAUSES)).lower()
_LOOKALIKES = dict(
    zip(
        "пгьавекмнорстухѕіјһԁԛԝӏүѵıɡɑɩοανικρτυχεϲᴀʙᴄᴅᴇɢʜɪᴊᴋʟᴍɴᴏᴘʀꜱᴛᴜᴠᴡʏᴢոսօłđøΒΗΜΝΥΖ’‘“”،",
        "nrbabekmhopctyxsijhdqwlyvigaioavikptuxecabcdeghijklmnoprstuvwyznuoldoBHMNYZ''\"\",",
        strict=True,
    )
)
FIRST_TAG = 0xE0000  # Unicode has an invisible "tag" twin of each ASCII character, from here on


class Memo(dict[K, V]):
    """A function as a table, for `map` and `translate`. It keeps a bounded number of short keys."""

    def __init__(self, compute: Callable[[K], V]) -> None:
        self.compute: Callable[[K], V] = compute

    def __missing__(self, key: K) -> V:
        if len(self) > 100_000:
            self.clear()
        value = self.compute(key)
        if isinstance(key, int) or len(key) < 32:
            self[key] = value
        return value


def _plain_character(code: int) -> str:
    """Return what `fold` puts in the place of one character."""
    if code - FIRST_TAG in range(128):
        return "&&"  # no word holds this, so the sentence is read again with its tags decoded
    plain = ""
    for part in unicodedata.normalize("NFKD", _LOOKALIKES.get(chr(code), chr(code))).casefold():
        kind = unicodedata.category(part)
        if part.isascii() or kind[0] in "LN" or kind == "Mc":
            plain += _LOOKALIKES.get(part, part).strip("\u115f\u1160")  # Hangul fillers are invisible
        elif kind not in ("Mn", "Me", "Cf", "Cn"):
            plain += "$" if kind == "Sc" else _LOOKALIKES.get(part, " ")
    return plain


_PLAIN = Memo(_plain_character)


def fold(text: str) -> str:
    """Return the text without case, accents, look-alike letters or invisible characters."""
    return text.translate(_PLAIN)


def spaced(text: str) -> bytes:
    """Return the words in UTF-8, separated by spaces, with a comma for each pause."""
    if "\x1b" in text:  # a terminal's colour codes
        text = re.sub(r"\x1b\[[\d;]{0,20}m", "", text)
    data = text.encode("utf-8", "surrogatepass")
    if "&" in text:  # keep an HTML entity in one word
        data = data.replace(b"&#", b"&x")
    data = data.translate(_WORDS).replace(b",", b" , ")
    return data.replace(b"\\n", b" ") if "\\" in text else data


def rough_words(text: str) -> list[bytes]:
    """Like `words`, but those that are not ASCII have yet to be folded."""
    return spaced(text).split()


def words(sentence: str) -> list[bytes]:
    """Return the folded words of a sentence, with a comma for each pause."""
    return rough_words(sentence if sentence.isascii() else fold(sentence))


def sentences(text: str) -> list[Span]:
    """Return where each sentence, line or field of a record lies."""
    spans = []
    start = 0
    for end, after in [*map(re.Match.span, _BOUNDARY.finditer(text)), (len(text), 0)]:
        if after and text[end] in ".!?。！？।؟":
            end += 1
        if end - start > _LONG:
            spans += [window.span(1) for window in re.compile(_WINDOW).finditer(text, start, end)]
        elif end > start:
            spans.append((start, end))
        start = after
    return spans
