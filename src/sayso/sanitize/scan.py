"""The built-in detector: it runs the rules that could match a text.

Each rule has a hint, a cheap pattern that occurs in any text in which the rule can find something. One RE2
pass looks for all the hints, so a text with nothing sensitive in it costs only that pass.
What is found must depend only on nearby text, or a stream would differ from the whole text.
"""

import re
import unicodedata
from bisect import bisect
from collections.abc import Callable
from functools import cache, lru_cache, partial

import re2

from sayso.sanitize import (
    adjoining,
    credentials,
    distant_labels,
    ibans,
    labels,
    national_ids,
    network,
    numbers,
    people,
    weak_labels,
)
from sayso.sanitize.deferred import regex
from sayso.sanitize.findings import Finding, Views, edited
from sayso.sanitize.labels import fits

__all__ = ["ONLY_EMAILS", "fits", "hints_in", "joined_key", "needs_parsing", "people", "scan", "type_of_key"]

# Where two rules find the very same span, the earlier one names its type.
RULES = [
    *credentials.RULES,
    *network.RULES,
    *national_ids.RULES,
    *ibans.RULES,
    *numbers.RULES,
    *distant_labels.RULES,
    *weak_labels.RULES,
    *people.RULES,
    *labels.RULES,
]

_UNUSUAL = (
    "\u00a0\u2007\u2009\u200a\u202f\u3000\u2010-\u2013\u2212"  # spaces and dashes
    "\u0660-\u0669\u06f0-\u06f9\u0966-\u096f\uff01-\uff5e"  # Arabic, Persian, Devanagari digits; full width
)
# Spellings that hide a value from the rules. They are separate patterns, because one that opens with a
# literal is searched for many times faster.
_DISGUISES = [
    regex(f"[{_UNUSUAL}]"),
    regex(r"\\(?:[nrt]|u[0-9a-fA-F]{4})"),
    regex("%(?:0[9aAdD]|2[0-26-9bBcCfF]|3[a-fA-F])"),
]
# Maps each character to its class, so that the patterns for numbers can open with a literal too.
_CLASSES = bytes.maketrans(b"123456789/()" + b"abcdefghijklmnopqrstuvwxyz", b"0" * 9 + b"   " + b"a" * 26)
# JSON in which a value may be sensitive although no rule's hint occurs.
_NEEDS_PARSING = "|".join(
    [
        r'\\[\\"]',  # JSON within JSON
        r'"(?:name|key)": ?"[^"]*", ?"value":',  # a label in a sibling
        rf'[\[,]\s*"[^"]*(?:{labels.ANY_LABEL})"\s*[,\]]',  # a label in a list
        people.JSON_HINT,
    ]
)


def matcher(patterns: list[str]) -> Callable[[bytes], list[int] | None]:
    """Return a function that takes UTF-8, and gives the indexes of the patterns in it, or None."""
    options = re2.Options()
    options.case_sensitive = False
    options.max_mem = 32 << 20
    compiled = re2.Set.SearchSet(options)
    for pattern in patterns:
        compiled.Add(pattern)
    compiled.Compile()
    match: Callable[[bytes], list[int] | None] = compiled.Match
    return match


# Searched for apart from the hints, whose automaton it would make twice as slow to build.
needs_parsing = matcher([_NEEDS_PARSING])
# The indexes below follow the order of this list.
hints_in = matcher([*(rule.hint for rule in RULES), adjoining.HINT, *(each.pattern for each in _DISGUISES)])
_RULE_COUNT = len(RULES)
_ADJOINING_HINT = _RULE_COUNT
_DISGUISE_BY_HINT = dict(enumerate(_DISGUISES, _ADJOINING_HINT + 1))
_LABEL_BY_HINT = dict(enumerate(labels.PATTERNS, _RULE_COUNT - len(labels.RULES)))
ONLY_EMAILS = [len(credentials.RULES)]

_CONTEXT = 40  # characters before `start` in which a value may begin
_NEAR = 6  # characters between neighbouring values
# Where a value's start, or its end, may hide another value.
_AFTER_A_VALUE = regex(r"(?<=\d)|(?<=\d[-._ :])")
_BEFORE_A_VALUE = regex(r"\w|[-.:/ ]?[(+]{0,2}[\da-f](?:[-.:/() ]{0,3}[\da-f]){4}")

joined_key = lru_cache(maxsize=4096)(people.joined_key)


def _hints_in_text(text: str) -> list[int]:
    return hints_in(text.encode("utf-8", "replace")) or []


@lru_cache(maxsize=4096)
def type_of_key(key: str) -> str | None:
    """Return the type of the values under a key such as `dbPassword` or `passport_no`, if its name tells."""
    key = key[-64:]
    if key in ("PWD", "OLDPWD") or "node_modules/" in key:  # a directory, or a package in a lock file
        return None
    matches = []
    for hint in _hints_in_text(f"{key}="):
        if hint in _LABEL_BY_HINT:
            type, label = _LABEL_BY_HINT[hint]
            if match := re.search(f"(?i){label}$", key):
                matches.append((match.start(), type))
    if matches:
        start, type = min(matches)  # the longest label
        return type if labels.is_label(key, start, type) else None
    # Most keys have no hint, and then no further pattern need be compiled.
    if _hints_in_text(f"{key}=1") and national_ids.is_key(key):
        return "ID_NUMBER"
    if needs_parsing(f'"{key}":"A B"'.encode("utf-8", "replace")):
        return people.type_of_key(key)
    return None


def _undisguised(match: re.Match[str]) -> str:
    """Return plain text of the same length as an unusual character or an escape."""
    found = match[0]
    if found[0] == "%":
        return "+++" if found.upper() == "%2B" else "   "
    if found.startswith("\\u"):
        return "xxxxxx" if chr(int(found[2:], 16)).isalpha() else "      "
    if found[0] == "\\":
        return "\n\n"
    if found.isdigit():
        return str(int(found))
    if found in "\u2010\u2011\u2012\u2013\u2212":
        return "-"
    return unicodedata.normalize("NFKC", found)


def scan(text: str, start: int = 0, passes: int = 3) -> list[Finding]:
    """Return what the rules find, in no order and perhaps overlapping.

    Text before `start` is only context. One value can hide its neighbour, so the text is scanned up to
    `passes` times, with earlier findings masked. With 0 passes, adjoining numbers are not cut apart either.
    """
    hints = hints_in(text.encode("utf-8", "replace"))
    if hints is None:
        return []
    plain = text
    hints.sort()
    if hints[-1] > _ADJOINING_HINT:
        for hint, disguise in _DISGUISE_BY_HINT.items():
            if hint in hints:
                plain = disguise.sub(_undisguised, plain)
        if plain is not text:
            hints = sorted({*hints, *_hints_in_text(plain)})
    lower = plain.encode("ascii", "replace").lower()
    views = Views(text, plain, lower, lower.translate(_CLASSES), start - _CONTEXT if start > _CONTEXT else 0)

    findings: list[Finding] = []
    for hint in hints:
        if hint < _RULE_COUNT:
            findings += RULES[hint].find(views)
    if passes and _ADJOINING_HINT in hints and _may_adjoin(plain):
        findings += adjoining.find(views, findings, _may_adjoin, _scan_once)
    if passes > 1:
        crowded = []
        for found in findings:
            if _AFTER_A_VALUE.match(text, found.start) or _BEFORE_A_VALUE.match(text, found.end):
                crowded.append(found)
        if crowded:
            findings += _neighbours(crowded, scan(_masked(text, findings), start, passes - 1))
    return findings


_scan_once = partial(scan, passes=0)


@cache
def _adjoining_matcher() -> Callable[[bytes], list[int] | None]:
    """Kept apart from the hints. RE2 stores each state that it meets, and together they have far more."""
    return matcher([adjoining.CLOSER_HINT])


def _may_adjoin(text: str) -> bool:
    return _adjoining_matcher()(text.encode("utf-8", "replace")) is not None


def _neighbours(crowded: list[Finding], hidden: list[Finding]) -> list[Finding]:
    """Keep the hidden findings that are next to a crowded one, so that distant text has no effect."""
    starts = sorted(found.start for found in crowded)
    ends = sorted(found.end for found in crowded)
    return [
        found for found in hidden if bisect(starts, found.end + _NEAR) > bisect(ends, found.start - _NEAR)
    ]


def _masked(text: str, findings: list[Finding]) -> str:
    """Put brackets in place of the findings. One that starts inside another may be wrong, so it stays."""
    masks = []
    last_end = 0
    for found in sorted(findings, key=lambda found: (found.start, -found.end)):
        if found.start >= last_end:
            last_end = found.end
            size = found.end - found.start
            masks.append((found.start, found.end, "[X]".rjust(size, "[")[-size:]))
    return edited(text, masks)
