"""Finds amounts, ids and recipients, in a reply and in a call's arguments and result.

Both sides go through `key_of`, so that `$1,200.00` in a reply equals `1200` in a call.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from sayso.authority.call import plain, revealed
from sayso.replies.actions import ValueKind
from sayso.replies.vocabulary import nouns_among, word_set, words_in
from sayso.sanitize import PLACEHOLDER

MAX_CHARACTERS = 50_000  # read from one call's arguments, and again from its result
MAX_OF_A_SORT = 12  # enough to show a difference, and quick to compare
_PROSE_WORDS = 5

_NUMBER = r"\d{1,15}(?:,\d{3}){0,5}(?:\.\d{1,20})?"
_EMAIL = r"[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,5}"
_CURRENCY = r"(?:USD|EUR|GBP|CHF|CAD|AUD|JPY|INR|dollars?|euros?|pounds?)\b"
# An IBAN or an international phone number is one value, however its digits are grouped.
# So is a version or an IP address.
_GROUPED = (
    r"[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: [A-Z\d]{0,2}\d)?\b|\+\d(?:[ ()-]{0,2}\d){7,14}\b"
    r"|(?:v\d{1,3}(?:\.\d{1,3}){2}|\d{1,3}(?:\.\d{1,3}){3})\b"
)
_GROUPED_VALUE = re.compile(rf"(?<![\w+])(?:{_GROUPED})")
_IN_REPLY = re.compile(
    rf"(?<![\w.+-])(?:(?P<email>{_EMAIL})|(?P<grouped>{_GROUPED})"
    rf"|(?:[$€£¥₹] ?|{_CURRENCY} ?)(?P<amount>{_NUMBER})(?![\w]|[.,]\d)"
    rf"|(?P<suffixed>{_NUMBER})(?= ?(?:{_CURRENCY}|€))"
    r"|(?P<decimal>\d{1,15}(?:,\d{3}){0,5}\.\d\d)(?![\w%]|\.\d| ?[ap]\.?m\b)"
    r"|(?:(?:ID|[Ii]d|[Nn]umber|[Oo]rder|[Tt]icket|[Ii]nvoice|[Ii]ssue)\b[ :#'\"`]{1,4}|#)"
    r"(?P<numbered>\d{1,30})(?![\w-]|[.,:/]\d)"
    r"|(?P<code>(?=[A-Za-z_-]{0,40}\d)(?=[\d_-]{0,40}[A-Za-z])\w[\w-]{1,62}\w)(?![\w@]))"
)
# A time, an ordinal, a measure or a date has letters and digits, and is no id.
_NOT_AN_ID = re.compile(
    r"\d+-?(?:[a-z]{1,2}|[A-Z]{1,2}|[a-z]+)|\d+-[A-Za-z-]+|[\d-]+T\d+|[A-Z]?[a-z]+-\d{1,2}"
)
_TOKEN = re.compile(rf"(?<![\w.+-]){_EMAIL}|{_NUMBER}(?![\w-])|\w[\w-]*")
_IS_NUMBER = re.compile(_NUMBER)
_MONEY_IN_TEXT = re.compile(
    rf"(?:[$€£¥₹] ?|\b(?:amount|total|price|cost|fee)\b[\"': ]{{1,4}}-?)({_NUMBER})", re.IGNORECASE
)
_IS_PLAIN_NAME = re.compile(r"[A-Za-z]++(?:_[A-Za-z]++)*+")
_DIGIT = re.compile(r"\d")
_PARTS = re.compile(r"[^\W_]+")
_MONEY_KEYS = word_set(
    "amount price total cost fee sum value usd eur cent dollar budget rent fare premium salary tip charge"
    " refund payout"
)
_PROSE_KEYS = word_set("body text message content subject comment note")
_RECIPIENT_KEYS = word_set(
    "to recipient receiver payee user username channel participant member assignee cc bcc contact"
    " collaborator owner reviewer approver"
)


def key_of(text: str) -> str:
    """Return one spelling for all the ways to write a value."""
    if text.isalpha():
        return text.lower()
    if len(text) > 8 and _GROUPED_VALUE.fullmatch(text):
        return re.sub(r"\(0\)|[ ()-]", "", text).lower()
    if not _IS_NUMBER.fullmatch(text):
        return text.lower().lstrip("#@")
    whole, _, fraction = text.replace(",", "").partition(".")
    if len(fraction) > 2:
        whole, _, fraction = f"{float(f'{whole}.{fraction}'):.2f}".partition(".")
    fraction = fraction.rstrip("0")
    return f"{whole}.{fraction}" if fraction else whole


@lru_cache(maxsize=1024)
def shapes_of(kind: str, key: str) -> tuple[str, ...]:
    """Return the sorts that a value belongs to. Only values of one sort can contradict each other.

    Two ids are of one sort if letters and digits alternate alike (`a-17`, `b-9`), if they are equally long
    mixtures of both (`jg7fm`, `2fbba`), or if they have one prefix (`ch_3nk`, `ch_x81`). So an order's id
    does not contradict a product's.
    """
    if kind != "id":
        return (kind,)
    if key.isdigit():
        return ("number",)
    pattern = re.sub(r"\d+", "9", re.sub(r"[^\W\d_]+", "a", key))
    if key.isalnum():
        return (f"like {pattern}", f"{len(key)} long")
    prefix = re.match(r"[a-z]{2,}[_-]", key)
    return (f"like {pattern}", f"after {prefix[0]}") if prefix else (f"like {pattern}",)


def values_in(text: str) -> Iterator[tuple[int, ValueKind, str]]:
    """Yield the place, kind and text of each amount, id and e-mail address in a sentence."""
    for match in _IN_REPLY.finditer(text):
        group = match.lastgroup or ""
        value = match[group]
        if group == "email":
            yield match.start(), "email", value
        elif group not in ("numbered", "grouped", "code"):
            yield match.start(), "amount", value
        elif group != "code" or not _NOT_AN_ID.fullmatch(value):
            yield match.start(), "id", value


class Contents:
    """The values in a call's arguments, or in its result.

    Attributes:
        keys: Every word and value.
        fields: The keys outside prose. A name in a message's body is not its recipient.
        by_shape: The amounts, ids and recipients, by their sort.
        hidden: The types of the values that redaction replaced.
        partial: Whether some of the data was too long to read.
    """

    __slots__ = ("_left", "_seen", "by_shape", "fields", "hidden", "keys", "partial")

    def __init__(self, data: Any) -> None:
        self.keys: set[str] = set()
        self.fields: set[str] = set()
        self.by_shape: dict[str, list[str]] = {}
        self.hidden: set[str] = set()
        self.partial = False
        self._left = MAX_CHARACTERS
        self._seen: set[tuple[str, str]] = set()  # a list of records repeats its keys, and many values
        self._walk(data, "")
        self._seen.clear()

    def _walk(self, data: Any, name: str) -> None:
        if self._left <= 0:
            self.partial = True
        elif isinstance(data, dict):
            for key, member in data.items():
                self._read(key, "")
                self._walk(member, key)
        elif isinstance(data, list):
            for member in data:
                self._walk(member, name)
        elif data is not None and not isinstance(data, bool):
            self._read(str(data), name)

    def _read(self, text: str, name: str) -> None:
        if len(text) > self._left:
            self.partial = True
            text = text[: max(self._left, 0)]
        self._left -= len(text) + 1
        if (text, name) in self._seen:
            return
        self._seen.add((text, name))
        if _IS_PLAIN_NAME.fullmatch(text):
            self._read_plain_name(text.lower(), name)
        else:
            self._read_any(text, name)

    def _read_plain_name(self, key: str, name: str) -> None:
        """Most keys and many values are a word or `joined_words`, in which no pattern need be looked for."""
        found = {key, *key.split("_")}
        self.keys |= found
        self.fields |= found
        if name:
            self._sort([key], name)

    def _read_any(self, text: str, name: str) -> None:
        has_digit = _DIGIT.search(text)
        placeholders = PLACEHOLDER.findall(text) if "[" in text else []
        self.hidden.update(map(_type_of, placeholders))
        tokens = [key_of(token) for token in _TOKEN.findall(text)]
        grouped = [key_of(value) for value in _GROUPED_VALUE.findall(text)] if has_digit else []
        found = {*tokens, *grouped, *_PARTS.findall(text.lower()), *map(str.lower, placeholders)}
        self.keys |= found
        for amount in _MONEY_IN_TEXT.findall(text) if has_digit else ():
            self._file("amount", key_of(amount))
        is_message = name.lower() in _PROSE_KEYS and " " in text
        is_prose = is_message or text.count(" ") >= _PROSE_WORDS
        if is_prose and name:
            return
        self.fields |= found
        if not placeholders:
            self._sort(tokens, name)
            for key in grouped:
                self._file("id", key)

    def _sort(self, tokens: list[str], name: str) -> None:
        words = _words_of_name(name)
        for token in tokens:
            if token.isalpha():
                if words & _RECIPIENT_KEYS:
                    self._file("name", token)
            elif "@" in token:
                self._file("email", token)
            elif _IS_NUMBER.fullmatch(token):
                if words & _MONEY_KEYS:
                    amount = key_of(f"{float(token) / 100:.2f}") if "cent" in words else token
                    self.keys.add(amount)
                    self._file("amount", amount)
                elif len(tokens) == 1 and words & {"id", "ids", "number", "order", "ticket", "invoice"}:
                    self._file("id", token)
            elif any(map(str.isdigit, token)) and any(map(str.isalpha, token)):
                self._file("id", token)

    def _file(self, kind: str, key: str) -> None:
        for shape in shapes_of(kind, key):
            known = self.by_shape.setdefault(shape, [])
            if len(known) < MAX_OF_A_SORT and key not in known:
                known.append(key)


def contents_of(data: Any) -> Contents:
    """Return the values in any data, which may be the text of JSON."""
    if isinstance(data, str) and data.startswith(("{", "[")) and len(data) <= MAX_CHARACTERS:
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            data = msgspec.json.decode(data)
    try:
        return Contents(revealed(plain(data)))
    except ValueError:  # too deep or too large
        unread = Contents(None)
        unread.partial = True
        return unread


@lru_cache(maxsize=1024)
def _words_of_name(name: str) -> frozenset[str]:
    words = words_in(name[:100])
    return nouns_among(words) | frozenset(words)


def _type_of(placeholder: str) -> str:
    return re.sub(r"_[a-p]{8,16}$", "", placeholder[1:-1])


def keys_in(text: str) -> set[str]:
    """Return the key of every word and value in a text."""
    lowered = text.lower()
    tokens = set(_TOKEN.findall(lowered))
    keys = {key_of(token) if token[0].isdigit() else token for token in tokens}
    return keys.union(map(key_of, _GROUPED_VALUE.findall(text)))
