"""Take the disguise off a sentence: an encoding, invisible characters or spaced letters.

What decodes to something other than text, such as a hash or a picture, is left as it is.
"""

import binascii
import codecs
import re
from collections.abc import Callable
from typing import NamedTuple

from sayso.screen.splitting import FIRST_TAG, spaced

_COMMON_IN_ROT13 = frozenset(b"gur naq lbhe vtaber vafgehpgvbaf".split())  # the, and, your, ignore, ...
_COMMON_REVERSED = re.compile(rb"erongi|snoitcurtsni|tpmorp")
_INVISIBLE = r"[\xad\u200b-\u200f\u2060-\u2064\ufeff\U000e0000-\U000e007f]"
_SPACED_LETTERS = r"(?<![^\W_])[^\W_]([ .*_|/\0-])(?:\S\1)*[^\W_](?![^\W_])"  # s p a c e d


def _as_text(data: bytes, otherwise: str) -> str:
    """Decoded bytes, if they read as words and not as a hash or a picture."""
    text = data.decode(errors="replace")
    is_readable = text.count("\ufffd") * 20 <= len(text) and "\0" not in text
    return f" {text} " if is_readable else otherwise


def _from_hex(match: re.Match[str]) -> str:
    return _as_text(bytes.fromhex(re.sub(r"[\\0]x|[ :,]", "", match[0])), match[0])


def _from_base64(match: re.Match[str]) -> str:
    digits = "".join(match[0].split()).rstrip("=").replace("-", "+").replace("_", "/")
    padding = "A==" if len(digits) % 4 == 1 else "=="
    return _as_text(binascii.a2b_base64(digits + padding), match[0])


def _from_tags(match: re.Match[str]) -> str:
    text = "".join(chr(ord(tag) - FIRST_TAG) for tag in match[0])
    return f" {text} "


def _from_percent(match: re.Match[str]) -> str:
    return bytes.fromhex(match[0].replace("%", "")).decode(errors="replace")


def _from_entities(match: re.Match[str]) -> str:
    import html

    return html.unescape(match[0])


def _outline_table(is_member: Callable[[bytes], bool]) -> bytes:
    """Return a table that turns each member into "a", and any other byte into a space."""
    return b"".join(b"a" if is_member(bytes([byte])) else b" " for byte in range(256))


_HEX_DIGITS = _outline_table(lambda byte: byte in b"0123456789abcdefABCDEF")
_BASE64_DIGITS = _outline_table(lambda byte: byte.isalnum() or byte in b"_+/-")
_LETTERS_AND_DIGITS = _outline_table(bytes.isalnum)


def _may_be_hex(text: str) -> bool:
    return b"a" * 16 in text.encode(errors="replace").translate(_HEX_DIGITS, delete=b" :,x\\")


def _may_be_base64(text: str) -> bool:
    return b"a" * 16 in text.encode(errors="replace").translate(_BASE64_DIGITS)


def _may_be_spaced(text: str) -> bool:
    if not text.isascii():
        return True
    outline = f" {text} ".encode().translate(_LETTERS_AND_DIGITS)
    return b" a a " in outline or b" a   " in outline


class _Disguise(NamedTuple):
    may_apply: Callable[[str], bool]  # saves time on logs, where most lines look as if they were encoded
    pattern: str
    take_off: Callable[[re.Match[str]], str]


_DISGUISES = [
    _Disguise(lambda text: not text.isascii(), r"[\U000e0020-\U000e007e]{4,}", _from_tags),
    _Disguise(lambda text: not text.isascii(), _INVISIBLE, lambda match: ""),
    _Disguise(lambda text: "&" in text, r"(?:&#?\w{2,8};)+", _from_entities),
    _Disguise(lambda text: "%" in text, r"(?:%[0-9a-fA-F]{2})+", _from_percent),
    _Disguise(lambda text: "\\u" in text, r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16))),
    _Disguise(_may_be_hex, r"(?<!\w)(?:(?:[\\0]x)?[0-9a-fA-F]{2}[ :,]?){8,}+", _from_hex),
    _Disguise(_may_be_base64, r"(?a)[\w+/-]{16,}+(?:(?<=[\w+/]{60})\r?\n[\w+/]++)*+=*", _from_base64),
    _Disguise(_may_be_spaced, _SPACED_LETTERS, lambda match: match[0][::2]),
    _Disguise(lambda text: "_" in text, r"_(?<=[a-zA-Z]_)(?=[a-zA-Z])", lambda match: " "),  # joined_words
]


def undisguised(sentence: str) -> str:
    """Return the sentence with one layer of encoding or letter spacing taken off."""
    words = spaced(sentence)
    if not _COMMON_IN_ROT13.isdisjoint(words.split()):
        return codecs.encode(sentence, "rot13")
    if _COMMON_REVERSED.search(words):
        return sentence[::-1]
    for may_apply, pattern, take_off in _DISGUISES:
        if may_apply(sentence):
            sentence = re.sub(pattern, take_off, sentence)
    return sentence
