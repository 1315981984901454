"""What keeps personal data and secrets out of the record: pseudonyms and keyed digests.

Everything that a user, a model or a tool wrote passes through here on its way into an entry or an error.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from hashlib import blake2b
from typing import Any

import msgspec
from msgspec import Raw

from sayso.authority.call import identity_of
from sayso.home import Home
from sayso.recording.encoding import encode
from sayso.sanitize import Detector, Pseudonyms, Redactor, Treatment, placeholder
from sayso.sanitize.documents import NAMING

MAX_RECORDED = 1_000_000  # bytes of one call's arguments that are kept whole
_MAX_KEPT_VALUE = 4096  # bytes of one argument, once the call as a whole is too long
_MAX_QUOTED_VALUES = 1000

_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")  # so that a tag never looks like a phone number
_is_one_word = re.compile(r"[\w.@-]*", re.ASCII).fullmatch
_is_w3c_trace_id = re.compile(r"[0-9a-f]{32}").fullmatch
_split_members = msgspec.json.Decoder(dict[str, Raw]).decode


def _possibly_quoted(value: Any, text: str) -> Any:
    """Plain data without the single words that are not in `text`. Most of it then needs no search."""
    if type(value) is dict:
        kept = {}
        for key, member in value.items():
            if key not in NAMING:
                member = _possibly_quoted(member, text)
            if member or (key in text and not key.isidentifier()):
                kept[key] = member
        return kept
    if type(value) is list:
        return [member for each in value if (member := _possibly_quoted(each, text))]
    if type(value) is str and value not in text and _is_one_word(value):
        return None
    return value


def scrubbed(text: str, data: Any, treatment: Treatment = placeholder, **options: Any) -> str:
    """Replace in `text` whatever is sensitive in `data`, such as a password that only its key gives away."""
    found: dict[str, str] = {}

    def note(type: str, value: str) -> str:
        found[value] = treatment(type, value)
        return value

    Redactor(**options, treatment=note).json(encode(_possibly_quoted(data, text)))
    # A message may quote a value as it is, or as `repr` escapes it.
    replacements = {
        spelling: replacement
        for value, replacement in found.items()
        for spelling in (value, repr(value)[1:-1])
        if len(spelling) > 2
    }
    quoted = [spelling for spelling in list(replacements)[:_MAX_QUOTED_VALUES] if spelling in text]
    if not quoted:
        return text
    longest_first = "|".join(map(re.escape, sorted(quoted, key=len, reverse=True)))
    return re.sub(longest_first, lambda match: replacements[match[0]], text)


class Redaction:
    """One home's redactor and keyed digests."""

    def __init__(self, home: Home, settings: Mapping[str, Any], detectors: Iterable[Detector]) -> None:
        self._home = home
        self.options = {**settings, "detectors": tuple(detectors)}  # the arguments of a `Redactor`
        Redactor(**self.options)  # report a wrong setting now

    @cached_property
    def redactor(self) -> Redactor:
        """Replaces each sensitive value with its pseudonym."""
        return Redactor(**self.options, treatment=self._pseudonyms)

    @cached_property
    def _pseudonyms(self) -> Pseudonyms:
        return Pseudonyms(self._home.secret("pseudonyms"))

    @cached_property
    def _keyed_hash(self) -> blake2b:
        return blake2b(key=self._home.secret("digests"), digest_size=16)

    def digest(self, data: bytes) -> str:
        """A digest that is keyed, so that a short value cannot be found by trying them all."""
        state = self._keyed_hash.copy()
        state.update(data)
        return state.hexdigest()

    def digest_of(self, *values: Any) -> str:
        """The keyed digest of plain data. Equal data has the same digest, however it is spelled."""
        return self.digest(identity_of(list(values)).encode())

    def text(self, text: str) -> str:
        """Redact a text."""
        return self.redactor.text(text)

    def about(self, text: str, data: Any) -> str:
        """Redact a text that may quote `data`."""
        return self.text(scrubbed(text, data, self._pseudonyms, **self.options))

    def trace(self, trace_id: str) -> str:
        """A trace id as it goes on record. One in the W3C's form is random, and says nothing about anyone."""
        return trace_id if _is_w3c_trace_id(trace_id) else self.text(trace_id)

    def user_tag(self, user: str) -> str:
        """The 16 letters that stand for an end user on record. Letter case matters in a user's id."""
        return self.digest(b"user:" + encode(user))[:16].translate(_AS_LETTERS)

    def arguments(self, arguments: dict[str, Any], encoded: bytes) -> Raw:
        """A call's arguments as they go on record. `encoded` is the same arguments as JSON."""
        if len(encoded) > MAX_RECORDED:
            encoded = encode({name: self._shortened(value) for name, value in arguments.items()})
        if len(encoded) > MAX_RECORDED:  # very many short ones
            encoded = encode({"*": self._shortened(arguments)})
        return Raw(self.redactor.json(encoded))

    def _shortened(self, value: Any) -> Any:
        data = encode(value)
        if len(data) <= _MAX_KEPT_VALUE:
            return value
        return f"<{len(data)} bytes with the digest {self.digest(data)}>"

    def members(self, fields: Mapping[str, Any]) -> dict[str, Raw]:
        """Fields as redacted members of a body. Those that are None or "" are left out."""
        given = {name: value for name, value in fields.items() if value is not None and value != ""}
        return _split_members(self.redactor.json(encode(given))) if given else {}
