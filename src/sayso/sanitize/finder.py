"""Applies a redactor's options to one text or one value: what to find, what to allow, what to write.

Texts, payloads, files and streams all come here for their edits, so that they are redacted alike.
An error from here never quotes the text.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from sayso.errors import ConfigError
from sayso.sanitize.findings import (
    PLACEHOLDER,
    SECRETS,
    TYPE_NAME,
    TYPES,
    Detector,
    Edit,
    Finding,
    Treatment,
    merged,
)
from sayso.sanitize.rules import builtin
from sayso.sanitize.tables import with_cells


def _as_list(values: Any) -> list[Any]:
    """Accept one string or pattern where a list of them is expected."""
    return [values] if isinstance(values, str | re.Pattern) else list(values)


def _pattern_detector(type: str, pattern: str | re.Pattern[str]) -> Detector:
    if not re.fullmatch(TYPE_NAME, type):
        raise ConfigError(f"{type!r} cannot name a type: use up to 40 capitals, digits and underscores")
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise ConfigError(f"the pattern for {type} is not a regular expression: {error}") from None
    group = compiled.groupindex.get("value", 0)
    return lambda text: [Finding(*match.span(group), type) for match in compiled.finditer(text)]


def _chosen_types(types: Iterable[str], own_types: set[str], *, has_detectors: bool) -> set[str]:
    chosen = {type.upper() for type in _as_list(types)}
    unknown = chosen - TYPES - own_types
    if unknown and not has_detectors:  # a detector may give any type
        raise ConfigError(f"no such type: {min(unknown)}; the types are {', '.join(sorted(TYPES))}")
    if "SECRET" in chosen:
        chosen |= SECRETS
    return chosen | own_types


class Finder:
    """Finds the values that a `Redactor` with these options replaces, and works out the edits."""

    def __init__(
        self,
        types: Iterable[str] | None,
        patterns: Mapping[str, str | re.Pattern[str]],
        allow: Iterable[str | re.Pattern[str]],
        detectors: list[Detector],
        treatment: Treatment,
    ) -> None:
        patterns = {type.upper(): pattern for type, pattern in patterns.items()}
        self._detectors = [_pattern_detector(type, pattern) for type, pattern in patterns.items()] + detectors
        self.has_custom_rules = bool(self._detectors)
        self._treatment = treatment

        allow = _as_list(allow)
        self._allowed = {value.casefold() for value in allow if isinstance(value, str)}
        self._allowed_patterns = [value for value in allow if not isinstance(value, str)]
        self._types = None
        if types is not None:
            self._types = _chosen_types(types, set(patterns), has_detectors=bool(detectors))
        self._is_selective = bool(allow) or types is not None

    def find(self, text: str, start: int) -> list[Finding]:
        """Return the findings from `start` on, in order and not overlapping. Earlier text is context."""
        findings = builtin.scan(text, start)
        if self.has_custom_rules:
            findings += self._run_detectors(text[start:], start)
        if findings and (start or self._is_selective):
            findings = self._wanted(findings, text, start)
        return merged(findings) if len(findings) > 1 else findings

    def edits_for(self, text: str, findings: list[Finding]) -> list[Edit]:
        """Return the edits that replace these findings."""
        treatment = self._treatment
        return [
            (each.start, each.end, treatment(each.type, text[each.start : each.end])) for each in findings
        ]

    def value_edits(self, value: str, key: str) -> list[Edit]:
        """Return the edits to one value of a payload. Its key is read as a label, or as words before it."""
        if not key and len(value) < 16 and value.replace("_", "").isalpha() and not self.has_custom_rules:
            return []  # a field's name: too short for any rule, and half of all that a payload holds

        # The type that the key gives to the whole value, if any.
        type = builtin.type_of_key(key) if key else None
        if type and not (builtin.fits(type, value, key) and self._wants(type, value)):
            type = None

        context = f"{key[-48:]}\n" if key else ""
        shift = len(context)
        text = context + value
        findings = [] if type in SECRETS else self.find(text, shift)
        if type and sum(found.end - found.start for found in findings) < len(value):
            return [(0, len(value), self._treatment(type, value))]

        edits = []
        if findings:
            edits = [(start - shift, end - shift, new) for start, end, new in self.edits_for(text, findings)]
        if "\n" in value:  # it may be CSV
            return with_cells(edits, value, self.value_edits)
        return edits

    def _run_detectors(self, text: str, shift: int) -> list[Finding]:
        # Detectors see blanks in place of placeholders, so that redacting twice changes nothing.
        text = PLACEHOLDER.sub(lambda match: " " * len(match[0]), text)
        try:
            return [
                Finding(found.start + shift, found.end + shift, found.type)
                for detector in self._detectors
                for found in detector(text)
                if text[found.start : found.end].strip()
            ]
        except Exception as error:  # its message may quote the text, so only its class is passed on
            cause = type(error).__name__
        raise ConfigError(f"a detector failed with {cause}", code="detector_failed")

    def _wanted(self, findings: list[Finding], text: str, start: int) -> list[Finding]:
        return [
            found
            for found in findings
            if found.start >= start and self._wants(found.type, text[found.start : found.end])
        ]

    def _wants(self, type: str, value: str) -> bool:
        if not self._is_selective:
            return True
        if self._types is not None and type not in self._types:
            return False
        if value.casefold() in self._allowed:
            return False
        return not any(pattern.fullmatch(value) for pattern in self._allowed_patterns)
