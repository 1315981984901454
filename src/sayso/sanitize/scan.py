"""The built-in detector. One RE2 pass tells which rules could match, and only those run."""

import re
import unicodedata
from bisect import bisect
from functools import lru_cache, partial

import re2

from sayso.sanitize import credentials, glued, labels, network, numbers
from sayso.sanitize.findings import Finding, Views, edited, regex
from sayso.sanitize.labels import fits

__all__ = ["ONLY_EMAILS", "fits", "hints_in", "scan", "type_of_key"]

# Where two rules find the very same span, the earlier one names its type.
RULES = [*credentials.RULES, *network.RULES, *numbers.RULES, *labels.RULES]

_UNUSUAL = (
    "\u00a0\u2007\u2009\u200a\u202f\u3000\u2010-\u2013\u2212"  # spaces and dashes
    "\u0660-\u0669\u06f0-\u06f9\u0966-\u096f\uff01-\uff5e"  # Arabic, Persian, Devanagari digits; full width
)
# Apart, since a pattern that opens with a literal is searched for many times faster.
_DISGUISES = [
    regex(f"[{_UNUSUAL}]"),
    regex(r"\\(?:[nrt]|u[0-9a-fA-F]{4})"),
    regex("%(?:0[9aAdD]|2[0-26-9bBcCfF]|3[a-fA-F])"),
]
# Each character's class, so that patterns for numbers can open with a literal too.
_CLASSES = bytes.maketrans(b"123456789/()" + bytes(range(97, 123)), b"0" * 9 + b"   " + b"a" * 26)
_NEEDS_PARSING = r'\\[\\"]|"(?:name|key)": ?"[^"]*", ?"value":'  # JSON within JSON; a label in a sibling
_NEEDS_PARSING += rf'|[\[,]\s*"[^"]*(?:{labels.ANY_LABEL})"\s*[,\]]'  # a label in a list

_options = re2.Options()
_options.case_sensitive, _options.max_mem = False, 32 << 20
_hints = re2.Set.SearchSet(_options)
for _hint in [
    *(rule.hint for rule in RULES),
    glued.HINT,
    *(each.pattern for each in _DISGUISES),
    _NEEDS_PARSING,
]:
    _hints.Add(_hint)
_hints.Compile()
hints_in = _hints.Match  # UTF-8 -> the indexes of the hints in it, or None
_RULE_COUNT = _GLUED = len(RULES)
_LABELS = dict(enumerate(labels.PATTERNS, _RULE_COUNT - len(labels.RULES)))
ONLY_EMAILS = [len(credentials.RULES)]
_NEAR = 6  # characters between neighbours
# Where a value's start, or its end, may hide another value.
_AFTER_A_VALUE = regex(r"(?<=\d)|(?<=\d[-._ :])")
_BEFORE_A_VALUE = regex(r"\w|[-.:/ ]?[(+]{0,2}[\da-f](?:[-.:/() ]{0,3}[\da-f]){4}")


@lru_cache(maxsize=4096)
def type_of_key(key: str) -> str | None:
    """The type of the values under a key such as `dbPassword` or `passport_no`, if its name tells."""
    key = key[-64:]
    hints = hints_in(f"{key}=".encode("utf-8", "replace")) or ()
    hinted = [_LABELS[hint] for hint in hints if hint in _LABELS and key not in ("PWD", "OLDPWD")]
    found = [(match.start(), type) for type, label in hinted if (match := re.search(f"(?ai){label}$", key))]
    return min(found)[1] if found and labels.is_label(key, *min(found)) else None


def _undisguised(match: re.Match[str]) -> str:
    """Plain text of the same length."""
    found = match[0]
    if len(found) == 1:
        if found.isdigit():
            return str(int(found))
        return "-" if found in "\u2010\u2011\u2012\u2013\u2212" else unicodedata.normalize("NFKC", found)
    if found[1] == "u":
        return "xxxxxx" if chr(int(found[2:], 16)).isalpha() else "      "
    return "+++" if found.upper() == "%2B" else "   " if found[0] == "%" else "\n\n"


def scan(text: str, start: int = 0, passes: int = 3) -> list[Finding]:
    """What the rules find, in no order and perhaps overlapping. Text before `start` is only context."""
    hints = hints_in(text.encode("utf-8", "replace"))
    if hints is None:
        return []
    plain = text
    hints.sort()
    if hints[-1] > _GLUED:
        for hint, disguise in enumerate(_DISGUISES, _GLUED + 1):
            if hint in hints:
                plain = disguise.sub(_undisguised, plain)
        hints = sorted({*hints, *(hints_in(plain.encode("utf-8", "replace")) or ())})
    lower = plain.encode("ascii", "replace").lower()
    views = Views(text, plain, lower, lower.translate(_CLASSES), start - 40 if start > 40 else 0)
    findings: list[Finding] = []
    for hint in hints:
        if hint < _RULE_COUNT:
            findings += RULES[hint].find(views)
    if passes and _GLUED in hints:
        findings += glued.unglued(views, findings, _may_be_glued, _scan_once)
    crowded = []
    for found in findings if passes > 1 else ():
        if _AFTER_A_VALUE.match(text, found.start) or _BEFORE_A_VALUE.match(text, found.end):
            crowded.append(found)
    if crowded:
        findings += _beside(crowded, scan(_masked(text, findings), start, passes - 1))
    return findings


def _beside(crowded: list[Finding], hidden: list[Finding]) -> list[Finding]:
    """Only neighbours count, or a value's fate would hang on distant text."""
    starts, ends = sorted(found.start for found in crowded), sorted(found.end for found in crowded)
    return [
        found for found in hidden if bisect(starts, found.end + _NEAR) > bisect(ends, found.start - _NEAR)
    ]


_scan_once = partial(scan, passes=0)


def _may_be_glued(text: str) -> bool:
    return _GLUED in (hints_in(text.encode("utf-8", "replace")) or ())


def _masked(text: str, findings: list[Finding]) -> str:
    """With brackets in place of the findings, but not of one that starts within another: it may be astray."""
    masks, reach = [], 0
    for found in sorted(findings, key=lambda found: (found.start, -found.end)):
        if found.start >= reach:
            reach, size = found.end, found.end - found.start
            masks.append((found.start, reach, "[X]".rjust(size, "[")[-size:]))
    return edited(text, masks)
