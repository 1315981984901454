"""Take the disguise off a sentence: an encoding, invisible characters or spaced letters.

What decodes to something other than text, such as a hash or a picture, is left as it is.
"""

import binascii
import codecs
import re
from collections.abc import Callable

from sayso.screen.splitting import FIRST_TAG, spaced

_COMMON_IN_ROT13 = (" gur ", " naq ", " lbhe ", " vtaber ", " vafgehpgvbaf ")  # the, and, your, ignore, ...
_COMMON_REVERSED = ("erongi", "snoitcurtsni", "tpmorp")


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


_DISGUISES: list[tuple[str | None, str, Callable[[re.Match[str]], str]]] = [
    # What the text must hold (None: more than ASCII), the disguise, and how to take it off.
    (None, r"[\U000e0020-\U000e007e]{4,}", _from_tags),
    (None, r"[\xad\u200b-\u200f\u2060-\u2064\ufeff\U000e0000-\U000e007f]", lambda m: ""),  # invisible
    ("&", r"(?:&#?\w{2,8};)+", _from_entities),
    ("%", r"(?:%[0-9a-fA-F]{2})+", _from_percent),
    ("\\u", r"\\u([0-9a-fA-F]{4})", lambda m: chr(int(m[1], 16))),
    ("", r"(?<!\w)(?:(?:[\\0]x)?[0-9a-fA-F]{2}[ :,]?){8,}+", _from_hex),
    ("", r"(?a)[\w+/-]{16,}+(?:(?<=[\w+/]{60})\r?\n[\w+/]++)*+=*", _from_base64),
    ("", r"(?<![^\W_])[^\W_]([ .*_|/\0-])(?:\S\1)*[^\W_](?![^\W_])", lambda m: m[0][::2]),  # s p a c e d
    ("_", r"_(?<=[a-zA-Z]_)(?=[a-zA-Z])", lambda m: " "),  # joined_by_underscores
]


def undisguised(sentence: str) -> str:
    """Return the sentence with one layer of encoding or letter spacing taken off."""
    lower = f" {spaced(sentence).decode('latin-1')} "
    if any(word in lower for word in _COMMON_IN_ROT13):
        return codecs.encode(sentence, "rot13")
    if any(word in lower for word in _COMMON_REVERSED):
        return sentence[::-1]
    for needed, pattern, decode in _DISGUISES:
        may_apply = not sentence.isascii() if needed is None else needed in sentence
        if may_apply:
            sentence = re.sub(pattern, decode, sentence)
    return sentence
