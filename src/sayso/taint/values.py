"""How values are found in text, and when two spellings are the same value.

A key is the text by which a value is remembered. Digests of keys are stored, so keys must not change.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from sayso.authority.amounts import number
from sayso.authority.call import identity_of, show

PHRASE_WORDS = 6  # a longer phrase is remembered as its overlapping parts of this length
_LONGEST_STRETCH = 10
_MAX_STRETCHED_PIECES = 5000

# Scripts that are written without spaces: a run of them neither splits an address nor joins one.
UNSPACED = "\u0e00-\u0e7f\u3000-\u30ff\u4e00-\u9fff\uac00-\ud7af\uff00-\uffef"
_BETWEEN = rf"\s\"`<>()\[\]{{}},;“”«»—{UNSPACED}"
_TOKEN = rf"(?<![^{_BETWEEN}])[$€£¥₹]?\d{{1,3}}(?:,\d{{3}})+(?:\.\d+)?(?![\w@])|[^{_BETWEEN}]+"
_OPENING = "'‘$€£¥₹"
_CLOSING = "'’.:!?€"
_STARTS = rf"(?:^|[{_BETWEEN}])[{_OPENING}]*\Z"
_ENDS = rf"[{_CLOSING}]*(?:[{_BETWEEN}]|\Z)"
_NUMBER = r"-?(?:0|[1-9]\d{0,40}|\d{1,3}(?:,\d{3})+)(?:\.\d{1,40})?"
_DRESSED = r"(?:[#@]|[A-Za-z_]+[=:](?!//))(.+)|([\d.,]+)(?:%|[A-Z]{3})"  # #12, @jo, id=7, to:jo, 15%, 40USD
_CASELESS = r"[^\s/@]+@[^\s/@]+|[^\W\d_]+(?: [^\W\d_]+)*"  # an address, or words


def is_field_name(key: str) -> bool:
    """Whether a mapping's key looks like part of its structure. Any other key is data."""
    return len(key) <= 32 and key.isidentifier() and key.isascii()


def is_traceable(value: Any) -> bool:
    """Whether a value is text or a number. A flag or an object has no source that could be found."""
    return type(value) in (str, int, float, Decimal)


def tokens_of(text: str) -> list[str]:
    """The whole values in a text, without the punctuation around them."""
    tokens = []
    for word in re.findall(_TOKEN, text):
        if word[0] == "*" and "*" in word[2:]:  # **bold**
            word = word.rstrip(_CLOSING).strip("*")
        token = word.lstrip(_OPENING).rstrip(_CLOSING).removesuffix("'s").removesuffix("’s")
        tokens.append(token)
        may_be_dressed = not token.isalnum() or token[0].isdigit()
        if may_be_dressed and (match := re.fullmatch(_DRESSED, token)):
            tokens += match.groups()
    return [token for token in tokens if token]


def folders_of(token: str) -> list[str]:
    """The folders that a word with a slash names: itself, and the one that holds it."""
    if "/" not in token:
        return []
    whole = token.rstrip("/")
    return [folder for folder in (whole, whole.rpartition("/")[0]) if folder]


def is_caseless(text: str) -> bool:
    """Whether a text is an address or plain words, which match in any letter case."""
    return len(text) < 300 and re.fullmatch(_CASELESS, text) is not None


def key_of(value: Any) -> str:
    """The key under which a value is looked up."""
    if type(value) is not str:
        return f" {identity_of(value)}"
    return f"'{value.lower() if is_caseless(value) else value}"


def keys_of(value: Any) -> list[str]:
    """The keys that a value stands for: "1,000.50" for 1000.5 and "1000.50", but not "3.10" for "3.1"."""
    if type(value) is not str:
        return [key_of(value), key_of(show(value))]
    if not re.fullmatch(_NUMBER, value):
        return [key_of(value)]
    bare = value.replace(",", "")
    return [key_of(value), key_of(bare), key_of(Decimal(bare))]


def spelled(value: Any) -> str:
    """A value as a person would write it, such as 25 for 25.0."""
    if type(value) is str:
        return value
    exact = number(value)
    if exact is None or abs(exact.adjusted()) >= 99:
        return identity_of(value)
    digits = f"{exact:f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def pieces_of(value: Any) -> list[str]:
    """The runs of letters and digits in a value, which survive whatever reformatting a tool might do."""
    return re.findall(r"[^\W_]+", spelled(value).casefold())


def core_of(value: Any) -> str:
    """A value's letters and digits alone."""
    return "".join(pieces_of(value))


def stretches_of(pieces: list[str]) -> set[str]:
    """Each run of a few neighbouring pieces, joined."""
    longest = _LONGEST_STRETCH if len(pieces) < _MAX_STRETCHED_PIECES else 1
    return {
        "".join(pieces[start : start + length])
        for start in range(len(pieces))
        for length in range(1, longest + 1)
    }


def is_phrase(text: str) -> bool:
    """Whether a text has more than one word."""
    return re.search(rf"\w[{_BETWEEN}]|[{UNSPACED}]", text) is not None


def phrase_keys(text: str, *, only_longest: bool = False) -> Iterator[str]:
    """The keys of the runs of neighbouring words in a text, up to `PHRASE_WORDS` long."""
    words = text.split()
    longest = min(len(words), PHRASE_WORDS)
    for length in range(longest if only_longest else 2, longest + 1):
        for start in range(len(words) - length + 1):
            phrase = " ".join(words[start : start + length])
            yield key_of(phrase.lstrip(_OPENING + '"“(').rstrip(_CLOSING + '"”),;'))


def stands_whole(phrase: str, text: str) -> bool:
    """Whether a text holds the phrase, and not only as part of a longer value."""
    start = text.find(phrase)
    while start >= 0:
        end = start + len(phrase)
        before = text[max(0, start - 8) : start]
        after = text[end : end + 8]
        is_inside_number = re.search(r"\d,\Z", before) or re.match(r",\d", after)
        if re.search(_STARTS, before) and re.match(_ENDS, after) and not is_inside_number:
            return True
        start = text.find(phrase, end)
    return False
