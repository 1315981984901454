"""The types that the rest of this package shares: findings, rules and edits.

A detector turns a text into findings, a treatment turns each finding into an edit, and `edited` applies the
edits. Every offset counts code points in the original text.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from sayso.sanitize.deferred import regex

SECRETS = frozenset({"SECRET", "PASSWORD"})
_FOUND_BY_SHAPE = {"EMAIL", "PHONE", "CREDIT_CARD", "IBAN", "US_SSN", "IP_ADDRESS"}
_FOUND_BY_LABEL = {
    "PASSPORT",
    "DRIVER_LICENSE",
    "MEDICAL_RECORD",
    "BANK_ACCOUNT",
    "DATE_OF_BIRTH",
    "ID_NUMBER",
}
FOUND_BY_KEY = frozenset({"PERSON", "ADDRESS"})
TYPES = SECRETS | _FOUND_BY_SHAPE | _FOUND_BY_LABEL | FOUND_BY_KEY

TYPE_NAME = "[A-Z][A-Z0-9_]{0,39}"
# Anything that a built-in treatment writes: a placeholder, a vault's token or a pseudonym.
PLACEHOLDER = regex(rf"\[{TYPE_NAME}(?:_[a-p]{{8,16}})?\]")
# A pseudonym in text, such as `[EMAIL_foplolcbabkdagdl]`. Its groups are `type` (1) and `tag` (2).
PSEUDONYM = regex(rf"\[(?P<type>{TYPE_NAME})_(?P<tag>[a-p]{{16}})\]")


class Finding(msgspec.Struct, frozen=True, gc=False):
    """One sensitive value in a text. Read its fields as `finding.type` or as `finding["type"]`.

    Attributes:
        start: The offset of the value's first character, in code points.
        end: The offset after its last character, so that `text[start:end]` is the value.
        type: What the value is, such as "EMAIL".
    """

    start: int
    end: int
    type: str

    def __getitem__(self, name: str) -> Any:
        return msgspec.structs.asdict(self)[name]


class Views(msgspec.Struct, frozen=True, gc=False):
    """One text in four spellings of equal length, so that an offset means the same in each."""

    raw: str
    plain: str  # unusual digits, spaces and dashes are ASCII; escapes are blanks
    lower: bytes  # `plain` in lower-case ASCII, with `?` for anything else
    classes: bytes  # `lower` with "0" for a digit, "a" for a letter, and a space for any of "/()"
    start: int  # nothing before this offset need be found

    def matches_at(self, opening: re.Pattern[bytes], pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
        """Yield the matches of `pattern` in `raw` that start where `opening` does in `lower`.

        An opening that starts with a literal is found many times faster than a pattern that ignores case.
        """
        for place in opening.finditer(self.lower):
            if match := pattern.match(self.raw, place.start()):
                yield match


class Rule(NamedTuple):
    """A built-in rule. `find` runs only on a text in which the RE2 pattern `hint` occurs, in any case."""

    hint: str
    find: Callable[[Views], Iterable[Finding]]


Span = tuple[int, int]  # a start and an end
Edit = tuple[int, int, str]  # a start, an end and the replacement
Detector = Callable[[str], Iterable[Finding]]
Treatment = Callable[[str, str], str]  # takes a type and a value, and returns the replacement
Editor = Callable[[str, str], list[Edit]]  # takes a value and its key, and returns the edits to the value


def merged(findings: list[Finding]) -> list[Finding]:
    """Sort the findings, and join those that overlap, so that no fragment of a value is left in clear."""
    findings.sort(key=lambda finding: (finding.start, -finding.end))
    apart = findings[:1]
    for finding in findings:
        last = apart[-1]
        if finding.start >= last.end:
            apart.append(finding)
        elif finding.end > last.end:
            apart[-1] = Finding(last.start, finding.end, last.type)
    return apart


def edited(text: str, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
    """Return `text[start:end]` with the edits made. They must be in order and must not overlap."""
    parts: list[str] = []
    for edit_start, edit_end, replacement in edits:
        parts.append(text[start:edit_start])
        parts.append(replacement)
        start = edit_end
    parts.append(text[start:end])
    return "".join(parts)
