"""Cut a text into sentences and words, and take off their disguises."""

import binascii
import codecs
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
_LONG, _WORD = 600, r"\S++(?: \S(?= ))*+"  # spaced letters are one word
_WINDOW = rf"(?=({_WORD}(?:\s++{_WORD}){{0,99}}+))(?:{_WORD}\s*+){{1,70}}+"
_PAUSES, _SPACES = b",:;>]\t", b".!?\"'`()[{}<|/*#+=~^-" + bytes(range(32))
_WORDS = bytes.maketrans(_SPACES + _PAUSES, b" " * len(_SPACES) + b"," * len(_PAUSES)).lower()
_LOOKALIKES = dict(
    zip(
        "пгьавекмнорстухѕіјһԁԛԝӏүѵıɡɑɩοανικρτυχεϲᴀʙᴄᴅᴇɢʜɪᴊᴋʟᴍɴᴏᴘʀꜱᴛᴜᴠᴡʏᴢոսօłđøΒΗΜΝΥΖ’‘“”،",
        "nrbabekmhopctyxsijhdqwlyvigaioavikptuxecabcdeghijklmnoprstuvwyznuoldoBHMNYZ''\"\",",
        strict=True,
    )
)
_TAG = 0xE0000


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
    if code - _TAG in range(128):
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
    """The text without case, accents, look-alike letters or invisible characters."""
    return text.translate(_PLAIN)


def spaced(text: str) -> bytes:
    """The words in UTF-8, apart by spaces, with a comma for each pause."""
    if "\x1b" in text:  # a terminal's colour codes
        text = re.sub(r"\x1b\[[\d;]{0,20}m", "", text)
    data = text.encode("utf-8", "surrogatepass")
    data = (data.replace(b"&#", b"&x") if "&" in text else data).translate(_WORDS).replace(b",", b" , ")
    return data.replace(b"\\n", b" ") if "\\" in text else data


def rough_words(text: str) -> list[bytes]:
    """Like `words`, but those that are not ASCII have yet to be folded."""
    return spaced(text).split()


def words(sentence: str) -> list[bytes]:
    """The folded words of a sentence, with a comma for each pause."""
    return rough_words(sentence if sentence.isascii() else fold(sentence))


def sentences(text: str) -> list[Span]:
    """Where each sentence, line or field of a record lies."""
    spans, start = [], 0
    for end, after in [*map(re.Match.span, _BOUNDARY.finditer(text)), (len(text), 0)]:
        if after and text[end] in ".!?。！？।؟":
            end += 1
        if end - start > _LONG:
            spans += [window.span(1) for window in re.compile(_WINDOW).finditer(text, start, end)]
        elif end > start:
            spans.append((start, end))
        start = after
    return spans


def _as_text(data: bytes, otherwise: str) -> str:
    """Decoded bytes, if they read as words and not as a hash or a picture."""
    text = data.decode(errors="replace")
    return f" {text} " if text.count("\ufffd") * 20 <= len(text) and "\0" not in text else otherwise


def _from_hex(match: re.Match[str]) -> str:
    return _as_text(bytes.fromhex(re.sub(r"[\\0]x|[ :,]", "", match[0])), match[0])


def _from_base64(match: re.Match[str]) -> str:
    digits = "".join(match[0].split()).rstrip("=").replace("-", "+").replace("_", "/")
    return _as_text(binascii.a2b_base64(digits + ("A==" if len(digits) % 4 == 1 else "==")), match[0])


def _from_entities(match: re.Match[str]) -> str:
    import html

    return html.unescape(match[0])


_DISGUISES: list[tuple[str | None, str, Callable[[re.Match[str]], str]]] = [
    # What the text must hold (None: more than ASCII), the disguise, and how to take it off.
    (None, r"[\U000e0020-\U000e007e]{4,}", lambda m: f" {''.join(chr(ord(tag) - _TAG) for tag in m[0])} "),
    (None, r"[\xad\u200b-\u200f\u2060-\u2064\ufeff\U000e0000-\U000e007f]", lambda m: ""),
    ("&", r"(?:&#?\w{2,8};)+", _from_entities),
    ("%", r"(?:%[0-9a-fA-F]{2})+", lambda m: bytes.fromhex(m[0].replace("%", "")).decode(errors="replace")),
    ("\\u", r"\\u([0-9a-fA-F]{4})", lambda m: chr(int(m[1], 16))),
    ("", r"(?<!\w)(?:(?:[\\0]x)?[0-9a-fA-F]{2}[ :,]?){8,}+", _from_hex),
    ("", r"(?a)[\w+/-]{16,}+(?:(?<=[\w+/]{60})\r?\n[\w+/]++)*+=*", _from_base64),
    ("", r"(?<![^\W_])[^\W_]([ .*_|/\0-])(?:\S\1)*[^\W_](?![^\W_])", lambda m: m[0][::2]),
    ("_", r"_(?<=[a-zA-Z]_)(?=[a-zA-Z])", lambda m: " "),
]


def undisguised(sentence: str) -> str:
    """The sentence with one layer of encoding or letter spacing taken off."""
    lower = f" {spaced(sentence).decode('latin-1')} "
    if any(word in lower for word in (" gur ", " naq ", " lbhe ", " vtaber ", " vafgehpgvbaf ")):
        return codecs.encode(sentence, "rot13")
    if any(word in lower for word in ("erongi", "snoitcurtsni", "tpmorp")):
        return sentence[::-1]
    for needed, pattern, decode in _DISGUISES:
        if not sentence.isascii() if needed is None else needed in sentence:
            sentence = re.sub(pattern, decode, sentence)
    return sentence
