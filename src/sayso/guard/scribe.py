"""Turns what happened into bodies and digests. Everything on its way to the record passes through here."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cached_property
from hashlib import blake2b
from typing import Any

import msgspec

from sayso.authority.call import identity_of, mapped
from sayso.home import Home
from sayso.sanitize import Detector, Pseudonyms, Redactor, Treatment, placeholder
from sayso.sanitize.documents import NAMING
from sayso.sanitize.payloads import as_decimal

MAX_RECORDED = 1_000_000  # bytes of one call's arguments that are kept whole
_LONG = 4096


def _spelled(value: object) -> str:
    return str.__str__(value) if isinstance(value, str) else repr(value)


_encode = msgspec.json.Encoder(enc_hook=_spelled, decimal_format="number").encode


# NaN comes out as null, or bare if it is a Decimal. Most data has none of these words in it.
_has_odd_number = re.compile(rb"null|NaN|Infinity|E\+").search
_is_one_word = re.compile(r"[\w.@-]*", re.ASCII).fullmatch


def _encodable(value: Any) -> Any:
    """A scalar, spelled out if JSON cannot hold it."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, float | Decimal) and not Decimal(value).is_finite():
        return str(value)
    if isinstance(value, int | Decimal) and (exact := as_decimal(value)).adjusted() > 300:
        return f"{exact:.6e}"
    return value


def encode(value: Any) -> bytes:
    try:
        data = _encode(value)
        if not _has_odd_number(data):
            return data
    except (ValueError, OverflowError):
        pass
    return _encode(mapped(value, _encodable, lambda key: _encodable(str(key))))


def _quotable(value: Any, text: str) -> Any:
    """Plain data less the single words that `text` does not hold, which are most of it and need no search."""
    if type(value) is dict:
        kept = ((key, member if key in NAMING else _quotable(member, text)) for key, member in value.items())
        return {key: member for key, member in kept if member or (key in text and not key.isidentifier())}
    if type(value) is list:
        return [kept for member in value if (kept := _quotable(member, text))]
    return None if type(value) is str and value not in text and _is_one_word(value) else value


def scrubbed(text: str, data: Any, treatment: Treatment = placeholder, **options: Any) -> str:
    """Replace in `text` whatever is sensitive in `data`: a password that only its key gave away, say."""
    found: dict[str, str] = {}

    def note(type: str, value: str) -> str:
        found[value] = treatment(type, value)
        return value

    Redactor(**options, treatment=note).json(encode(_quotable(data, text)))
    spelled = {form: found[value] for value in found for form in (value, repr(value)[1:-1]) if len(form) > 2}
    quoted = sorted((value for value in list(spelled)[:1000] if value in text), key=len, reverse=True)
    return re.sub("|".join(map(re.escape, quoted)), lambda match: spelled[match[0]], text) if quoted else text


class Scribe:
    def __init__(self, home: Home, settings: Mapping[str, Any], detectors: Iterable[Detector]) -> None:
        self._home = home
        self._options = {**settings, "detectors": tuple(detectors)}
        Redactor(**self._options)  # report a wrong setting now

    @cached_property
    def redactor(self) -> Redactor:
        return Redactor(**self._options, treatment=self._pseudonyms)

    @cached_property
    def _pseudonyms(self) -> Pseudonyms:
        return Pseudonyms(self._home.secret("pseudonyms"))

    @cached_property
    def _keyed(self) -> blake2b:
        return blake2b(key=self._home.secret("digests"), digest_size=16)

    def digest(self, data: bytes) -> str:
        """Keyed, so that a short value cannot be found by trying them all."""
        state = self._keyed.copy()
        state.update(data)
        return state.hexdigest()

    def digest_of(self, *values: Any) -> str:
        return self.digest(identity_of(list(values)).encode())

    def text(self, text: str) -> str:
        return self.redactor.text(text)

    def about(self, text: str, data: Any) -> str:
        """Redact a text that may quote `data`."""
        return self.text(scrubbed(text, data, self._pseudonyms, **self._options))

    def trace(self, trace_id: str) -> str:
        """A trace id as it goes on record. One in the W3C's form is random, and says nothing about anyone."""
        return (
            trace_id
            if len(trace_id) == 32 and not trace_id.strip("0123456789abcdef")
            else self.text(trace_id)
        )

    def arguments(self, arguments: dict[str, Any], encoded: bytes) -> bytes:
        if len(encoded) > MAX_RECORDED:
            encoded = encode({name: self._shortened(value) for name, value in arguments.items()})
        if len(encoded) > MAX_RECORDED:  # very many short ones
            encoded = encode({"*": self._shortened(arguments)})
        return self.redactor.json(encoded)

    def _shortened(self, value: Any) -> Any:
        data = encode(value)
        return value if len(data) <= _LONG else f"<{len(data)} bytes with the digest {self.digest(data)}>"

    def fields(self, fields: Mapping[str, Any], exact: Mapping[str, Any] | None = None) -> bytes:
        """The members of a JSON object, without its braces. Those in `exact` are not redacted."""
        given = {name: value for name, value in fields.items() if value is not None and value != ""}
        parts = [self.redactor.json(encode(given))[1:-1]] if given else []
        return b",".join([*parts, encode(exact)[1:-1]] if exact else parts)
