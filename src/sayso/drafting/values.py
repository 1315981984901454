"""A summary of all the values that were passed at one place in a tool's arguments, in fixed memory."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, Final
from urllib.parse import urlsplit

from sayso.authority.amounts import amount, number
from sayso.authority.call import Call
from sayso.authority.constraints import Constraint
from sayso.authority.hosts import WEB_SCHEMES, is_url
from sayso.drafting import names
from sayso.taint.values import stands_whole

MAX_FIELDS = 200
MAX_DEPTH = 4
MAX_CHOICES = 12  # more values or hosts than this are no list
TIME_FORMATS: Final = ("date", "datetime", "time")
_TIME_TESTS = {name: Constraint(format=name).tests()[0] for name in TIME_FORMATS}
_NO_CALL = Call("", {})
_MAX_KEPT = 300  # characters of a value
_SENTENCE = 8  # words
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_PART_OF_A_TIME = (
    rf"\d{{1,4}}[-/]\d\d?[-/]\d{{1,4}}|\d\d?:\d\d(?: ?[ap]m)?|\d\d? ?[ap]m|{_MONTH} \d\d?(?:,? \d{{4}})?"
    r"|today|tomorrow|(?:next )?(?:mon|tues|wednes|thurs|fri|satur|sun)day"
)
_WRITTEN_TIME = rf"(?i)(?:{_PART_OF_A_TIME})(?:,? (?:at )?(?:{_PART_OF_A_TIME})){{0,2}}"


class Values:
    """All that was passed at one place.

    Attributes:
        kinds: How many values were of each kind: `number`, `word`, `phrase`, `prose`, `url`, `email`,
            a format of time, `written time` (such as "Friday at 3pm"), or the name of any other type.
        choices: The first few words, booleans, hosts of URLs or domains of addresses.
        told: The choices that the human had named when they were passed.
        folder: What all the texts have in common, if they are paths.
        composed: How many texts stood neither in the task nor in a result, so that the agent wrote them.
        copied: How many stood in one of those.
        own_choices: The first few short texts that the agent wrote, such as "In Progress", with their counts.
    """

    def __init__(self) -> None:
        self.kinds: Counter[str] = Counter()
        self.choices: Counter[Any] = Counter()
        self.told: set[str] = set()
        self.low = Decimal("inf")
        self.high = Decimal("-inf")
        self.folder: str | None = None
        self.has_slash = False
        self.composed = 0
        self.copied = 0
        self.own_choices: Counter[str] = Counter()
        self.members: dict[str, Values] = {}

    @property
    def given_kinds(self) -> set[str]:
        """The kinds of the values other than null."""
        return self.kinds.keys() - {"NoneType"}

    @property
    def count(self) -> int:
        """How many values other than null were passed."""
        return self.kinds.total() - self.kinds["NoneType"]

    def add(self, value: Any, depth: int = 0) -> None:
        """Take in one value."""
        kind = type(value).__name__
        if type(value) is bool:
            self.choices[value] += 1
        elif type(value) is str:
            kind = self._add_text(value)
        elif (exact := number(value)) is not None and amount(exact.copy_abs()) is not None:
            kind = "number"
            self.low = min(self.low, exact)
            self.high = max(self.high, exact)
        elif type(value) is dict and depth < MAX_DEPTH:
            # A nested key that the first value lacks may be data, such as a person's name.
            self._add_members(value.items(), depth, is_open=depth == 0 or not self.count)
        elif type(value) is list and depth < MAX_DEPTH:
            self._add_members((("*", each) for each in value), depth, is_open=True)
        self.kinds[kind] += 1

    def note_told(self, value: Any, task: str) -> None:
        """Note which parts of a value that was just added stand in the human's words."""
        if type(value) is list and "*" in self.members:
            for member in value:
                self.members["*"].note_told(member, task)
        elif type(value) is str and len(self.choices) <= MAX_CHOICES:
            choice = _kind_of_text(value)[1]
            if choice and choice in self.choices and choice not in self.told and stands_whole(value, task):
                self.told.add(choice)

    def note_source(self, text: str, earlier: Iterable[str]) -> None:
        """Note whether a text that was just added stood in an earlier one. Those are in lower case."""
        folded = text.lower()
        if any(folded in each for each in earlier):
            self.copied += 1
            return
        self.composed += 1
        if len(self.own_choices) <= MAX_CHOICES:
            self.own_choices[text[:_MAX_KEPT]] += 1

    def _add_text(self, text: str) -> str:
        kind, choice = _kind_of_text(text)
        if len(self.choices) <= MAX_CHOICES:
            self.choices[choice[:_MAX_KEPT]] += 1
        if self.folder != "":
            self.folder = _common_folder(self.folder or text, text)
        self.has_slash |= "/" in text or "\\" in text
        return kind

    def _add_members(self, members: Any, depth: int, is_open: bool) -> None:
        for key, member in members:
            if is_open and key not in self.members and len(self.members) < MAX_FIELDS:
                self.members[key] = Values()
            if key in self.members:
                self.members[key].add(member, depth + 1)

    def places(self, path: str = "", always: bool = True) -> Iterator[tuple[str, "Values", bool]]:
        """Yield each place below this one that a rule can name, and whether every call has a value there."""
        for key, inner in self.members.items():
            in_list = key == "*" and "dict" not in self.kinds
            if (in_list or names.is_field(key)) and len(self.given_kinds) == 1:
                is_whole = always and "NoneType" not in inner.kinds
                is_whole &= in_list or inner.count == self.count
                yield path + key, inner, is_whole
                yield from inner.places(f"{path}{key}.", is_whole)


def _kind_of_text(text: str) -> tuple[str, str]:
    """Return a text's kind, and the part of it that a constraint could list."""
    if is_url(text):
        return "url", _hosts_entry(text)
    if text[:1].isdigit():
        for name, test in _TIME_TESTS.items():
            if test(text, _NO_CALL):
                return name, ""
    if re.fullmatch(_WRITTEN_TIME, text):
        return "written time", ""
    if address := re.fullmatch(r"[^\s@]+@([\w.-]+)", text[:_MAX_KEPT]):
        return "email", address[1].lower()
    length = len(text.split(maxsplit=_SENTENCE))
    if length >= _SENTENCE or "\n" in text:
        return "prose", ""
    return ("phrase", "") if length > 1 else ("word", text)


def _hosts_entry(url: str) -> str:
    """Return the entry of `hosts` that would allow a URL."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    host = parts.netloc.rpartition("@")[2].lower()
    return host if parts.scheme in WEB_SCHEMES else f"{parts.scheme}://{host}"


def _common_folder(one: str, other: str) -> str:
    try:
        return posixpath.commonpath([posixpath.normpath(path) for path in (one, other)])[:4096]
    except ValueError:  # one is absolute and one is not
        return ""
