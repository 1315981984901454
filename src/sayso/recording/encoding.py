"""JSON for the record. Encoding never fails: what JSON cannot hold is spelled out as text."""

import re
from decimal import Decimal
from typing import Any

import msgspec

from sayso.authority.call import mapped
from sayso.sanitize.payloads import as_decimal

_MAX_DIGITS = 300


def _as_text(value: object) -> str:
    return str.__str__(value) if isinstance(value, str) else repr(value)


_encode = msgspec.json.Encoder(enc_hook=_as_text, decimal_format="number").encode
# NaN comes out as null, or bare if it is a Decimal. Most data has none of these words in it.
_may_have_odd_number = re.compile(rb"null|NaN|Infinity|E\+").search


def _encodable(value: Any) -> Any:
    """A scalar, spelled out if JSON cannot hold it."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, float | Decimal) and not Decimal(value).is_finite():
        return str(value)
    if isinstance(value, int | Decimal) and (exact := as_decimal(value)).adjusted() > _MAX_DIGITS:
        return f"{exact:.6e}"
    return value


def encode(value: Any) -> bytes:
    """Plain data as JSON."""
    try:
        data = _encode(value)
        if not _may_have_odd_number(data):
            return data
    except (ValueError, OverflowError):
        pass
    return _encode(mapped(value, _encodable, lambda key: _encodable(str(key))))


def encode_body(body: dict[str, Any]) -> bytes:
    """An entry's body as JSON. Users' data is already encoded in it, so it is not searched a second time."""
    try:
        return _encode(body)
    except (ValueError, OverflowError):
        return encode(body)
