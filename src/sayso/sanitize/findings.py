"""What a detector finds, and how findings become changes to a text."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, AnyStr, NamedTuple, cast

import msgspec


class _Made:
    """With no `__getattr__`, its attributes are looked up much faster."""


class _Deferred(_Made):
    """Stands for what `make` returns, and calls it only when an attribute is first asked for."""

    def __init__(self, make: Callable[[], Any], **known: Any) -> None:
        vars(self).update(known, _make=make)

    def __getattr__(self, name: str) -> Any:
        made = self._make()
        vars(self).update({name: getattr(made, name) for name in dir(made) if name[0] != "_"})
        self.__class__ = _Made  # type: ignore[assignment]
        return getattr(made, name)


if TYPE_CHECKING:
    from sayso.sanitize import scan

    builtin = scan
else:  # the rules take several milliseconds to load, and many commands redact nothing
    builtin = _Deferred(partial(import_module, "sayso.sanitize.scan"))


def regex(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """`re.compile`, put off until the first use: most processes need few of these patterns."""
    return cast("re.Pattern[AnyStr]", _Deferred(partial(re.compile, pattern, flags), pattern=pattern))


SECRETS = frozenset({"SECRET", "PASSWORD"})
TYPES = SECRETS | {"EMAIL", "PHONE", "CREDIT_CARD", "IBAN", "US_SSN", "IP_ADDRESS"}
TYPES |= {"PASSPORT", "DRIVER_LICENSE", "MEDICAL_RECORD", "BANK_ACCOUNT", "DATE_OF_BIRTH", "ID_NUMBER"}
TYPES |= {"PERSON", "ADDRESS"}
TYPE_NAME = "[A-Z][A-Z0-9_]{0,39}"
# Anything that a built-in treatment writes: a placeholder, a vault's token or a pseudonym.
PLACEHOLDER = regex(rf"\[{TYPE_NAME}(?:_[a-p]{{8,16}})?\]")
# A pseudonym in text, such as `[EMAIL_foplolcbabkdagdl]`. Its groups are `type` (1) and `tag` (2).
PSEUDONYM = regex(rf"\[(?P<type>{TYPE_NAME})_(?P<tag>[a-p]{{16}})\]")


class Finding(msgspec.Struct, frozen=True, gc=False):
    """`text[start:end]` is a value of this `type`. Offsets count code points."""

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


class Rule(NamedTuple):
    """`find` runs only on a text in which the RE2 pattern `hint` occurs, in any letter case."""

    hint: str
    find: Callable[[Views], Iterable[Finding]]


Detector = Callable[[str], Iterable[Finding]]
Treatment = Callable[[str, str], str]  # (type, value) -> what stands in its place
Span = tuple[int, int]
Edit = tuple[int, int, str]


def merged(findings: list[Finding]) -> list[Finding]:
    """In order and apart. Findings that overlap become one, so that no fragment of either is left."""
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
    """`text[start:end]` with the edits made. They must be in order and apart."""
    parts: list[str] = []
    for edit_start, edit_end, replacement in edits:
        parts += text[start:edit_start], replacement
        start = edit_end
    parts.append(text[start:end])
    return "".join(parts)
