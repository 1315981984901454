"""Bytes on the wire: strict JSON in, canonical JSON out, base64url, and text that is safe to print.

Whatever is read here has one meaning. Input that two programs could read differently is refused.
"""

import binascii
import json
import re
import unicodedata
from collections.abc import Callable
from typing import Any, NoReturn

from sayso.errors import ConfigError

_TO_URL = bytes.maketrans(b"+/", b"-_")
_FROM_URL = bytes.maketrans(b"-_+/=", b"+/!!!")
# The marks that reorder text or take no room on a screen.
_MARKS = (
    "\xad\u034f\u061c\u115f\u1160\u180b-\u180f\u200b-\u200f\u2028-\u202e"
    "\u2060-\u206f\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e01ef"
)
_HIDDEN = f"[{_MARKS}]"
_UNPRINTABLE = f"[\x00-\x08\x0a-\x1f\x7f-\x9f\ud800-\udfff{_MARKS}]"


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) != len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r} appears twice")
            seen.add(key)
    return mapping


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def loads(data: bytes | str, where: str, *, parse_float: Callable[[str], Any] | None = None) -> Any:
    """Parse JSON that two readers cannot read differently: no repeated key, no NaN.

    Bytes may be UTF-8, 16 or 32, with or without a BOM. `where` names the input in the error.
    """
    try:
        return json.loads(
            data, object_pairs_hook=_unique_keys, parse_constant=_no_constant, parse_float=parse_float
        )
    except ValueError as error:
        raise ConfigError(f"{where}: not valid JSON: {error}", code="malformed") from None
    except RecursionError:
        raise ConfigError(f"{where}: JSON is nested too deeply", code="malformed") from None


def canonical(value: Any) -> bytes:
    """The RFC 8785 form of a JSON value."""
    import rfc8785

    try:
        return rfc8785.dumps(value)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"the value has no canonical JSON form: {error}", code="malformed") from None


def b64url(data: bytes) -> str:
    """Encode bytes as base64url, without padding."""
    return binascii.b2a_base64(data, newline=False).translate(_TO_URL, b"=").decode()


def unb64url(text: str) -> bytes:
    """Decode unpadded base64url. Raises `ValueError` unless `text` is the one spelling of its bytes."""
    data = binascii.a2b_base64(text.encode().translate(_FROM_URL) + b"=" * (-len(text) % 4), strict_mode=True)
    if b64url(data) != text:
        raise ValueError("not canonical base64url")
    return data


def folded(text: str) -> str:
    """Return text as a lenient system would compare it: normalised, with no hidden marks, padding or case."""
    return visible(text if text.isascii() else unicodedata.normalize("NFKC", text)).casefold()


def visible(text: str) -> str:
    """Return text without its invisible characters and surrounding spaces."""
    return (text if text.isascii() else re.sub(_HIDDEN, "", text)).strip()


def printable(text: object) -> str:
    """One line that a terminal shows as it is: escapes, line breaks and hidden marks are spelled out."""
    return re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], str(text))
