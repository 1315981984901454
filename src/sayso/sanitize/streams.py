"""Redacts text and files that arrive in chunks.

However the input is cut, the output is the same as if it had come whole. So text is held back for as long
as later text could change what is found in it, up to `MAX_HELD` characters.
"""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import re2

from sayso.errors import ConfigError
from sayso.sanitize import people, weak_labels
from sayso.sanitize.deferred import Deferred, regex
from sayso.sanitize.documents import OPENS_JSON, JsonEditor
from sayso.sanitize.finder import Finder
from sayso.sanitize.findings import Finding, edited
from sayso.sanitize.labels import ANY_LABEL
from sayso.sanitize.scan import matcher

MAX_HELD = 1 << 16
MAX_JSON_STRING = 1 << 25
_LOOK_BEHIND = 256  # no rule looks further back, except over a few long words
_LOOK_AHEAD = 128  # no rule looks further ahead, beyond the word that it is in
_GAPS = r" \t\r\n。、"  # between words
_UP_TO_A_WORD = regex(rf".*[{_GAPS}]", re.DOTALL)
# A label may be this many words from the end of its value, however long they are.
_SOME_WORDS = regex(rf"(?:[{_GAPS}]*+[^{_GAPS}]++){{1,6}}")
_UP_TO_A_LINE = regex(r".*\n", re.DOTALL)
_NEXT_DIGIT = r"[-._/ ()+]{0,3}+\d"
_DIGITS_GO_ON = regex(_NEXT_DIGIT)
_ROW_OF_NUMBERS = regex(f"(?:{_NEXT_DIGIT})++")
_MAY_OPEN_JSON = regex(r"^(?:\ufeff|[ \t]*)(?:\[[-\d.]*|\{\s*)?\Z", re.MULTILINE)


# Where a value of several words may be under way.
_OPENING = (
    rf"(?i)[\pN+%\\\x{{ff01}}-\x{{ff5e}}]|-----|{ANY_LABEL}|identified|docker|podman|redis-cli"
    f"|{weak_labels.ANY_LABEL}|{people.TEXT_HINT}"
)
_has_opening = matcher([_OPENING])
_opening: Any = Deferred(partial(re2.compile, _OPENING.encode()))


class RedactingStream:
    """Redacts one text chunk by chunk. Get one from `Redactor.stream`, `feed` it, and then `close` it."""

    def __init__(self, finder: Finder, context: str = "") -> None:
        self._finder = finder
        # What users' patterns and detectors match is unknown, so they are given whole lines.
        self._boundary = _UP_TO_A_LINE if finder.has_custom_rules else _UP_TO_A_WORD
        self._context = context[-_LOOK_BEHIND:]  # text that was already released
        self._held = ""
        self._rescan_at = 0  # how much must be held before the next scan, so that a long wait stays linear

    def feed(self, chunk: str) -> str:
        """Take the next chunk, and return the redacted text that is now safe to send. It may be empty."""
        self._held += chunk
        size = len(self._held)
        if size <= MAX_HELD and (size < self._rescan_at or not self._boundary.match(chunk)):
            return ""
        return self._release(final=False)

    def close(self, chunk: str = "") -> str:
        """Take the last chunk, if there is one, and return the rest of the redacted text."""
        self._held += chunk
        return self._release(final=True)

    def _release(self, *, final: bool) -> str:
        text = self._context + self._held
        start = len(self._context)
        findings = self._finder.find(text, start)
        cut = len(text) if final else self._safe_cut(text, start, findings)
        if findings and findings[0].start < cut:
            findings = [finding for finding in findings if finding.start < cut]
            cut = max(cut, findings[-1].end)
            released = edited(text, self._finder.edits_for(text, findings), start, cut)
        else:
            released = text[start:cut]
        self._context = _last_stretch(text[:cut][-MAX_HELD:], _LOOK_BEHIND)
        self._held = held = text[cut:]
        self._rescan_at = len(held) * 5 // 4 - _LOOK_BEHIND
        if self._boundary.match(held):
            # Whole words are held, so a value may be under way. That takes `_LOOK_AHEAD` more to settle.
            self._rescan_at = max(self._rescan_at, len(held) + _LOOK_AHEAD)
        return released

    def _safe_cut(self, text: str, start: int, findings: list[Finding]) -> int:
        """Return the offset before which no later chunk can change what is found."""
        # Hold back the unfinished word, and anything near it that may be the start of a value.
        cut = self._boundary_before(text, start, len(text))
        near = _last_stretch(text[:cut], _LOOK_AHEAD).encode("utf-8", "replace")
        if _has_opening(near):  # much quicker than asking where
            from_opening = near[_opening.search(near).start() :].decode()
            cut = self._boundary_outside_a_row(text, start, cut - len(from_opening))

        # Hold back the findings that may yet grow.
        for finding in reversed(findings):
            if finding.end > min(cut, len(text) - _LOOK_AHEAD):
                cut = self._boundary_outside_a_row(text, start, min(cut, finding.start))

        if len(text) - cut > MAX_HELD:
            return len(text) - MAX_HELD // 2
        return cut

    def _boundary_before(self, text: str, start: int, offset: int) -> int:
        match = self._boundary.match(text, start, offset)
        return match.end() if match else start

    def _boundary_outside_a_row(self, text: str, start: int, offset: int) -> int:
        """Return the boundary before `offset`, or before the row of numbers that it would split.

        The rules read such a row as a whole. Its start is found by matching the text backwards from the cut.
        """
        cut = self._boundary_before(text, start, offset)
        if _DIGITS_GO_ON.match(text, cut) and (row := _ROW_OF_NUMBERS.match(text[start:cut][::-1])):
            return self._boundary_before(text, start, cut - row.end())
        return cut


def _last_stretch(text: str, least: int) -> str:
    """Return the last `least` characters of a text, or its last few words if those are longer."""
    last_words = _SOME_WORDS.match(text[::-1])
    return text[-max(least, last_words.end() if last_words else 0) :]


def redact_document(finder: Finder, chunks: Iterable[str]) -> Iterator[str]:
    """Redact a file of any size. From a line that opens JSON, it is read as JSON for as long as it is."""
    reader: RedactingStream | JsonEditor = RedactingStream(finder)
    text = ""
    start = 0  # text before this offset has been given to a reader
    for chunk in chain(chunks, [None]):
        final = chunk is None
        kept = min(start, _LOOK_BEHIND)
        text = text[start - kept :] + (chunk or "")
        start = kept
        while True:
            if isinstance(reader, JsonEditor):
                edits = list(reader.edits(text, start, final=final))
                yield edited(text, edits, start, reader.offset)
                start = reader.offset
                if not reader.has_ended:
                    break
                reader = RedactingStream(finder, _last_line(text, start))  # that line may hold a label
            elif opening := OPENS_JSON.search(text, start):
                yield reader.close(text[start : opening.end()])
                reader = JsonEditor(finder.value_edits)
                start = opening.end()
            elif final:
                yield reader.close(text[start:])
                return
            else:
                undecided = _MAY_OPEN_JSON.search(text, max(start, len(text) - _LOOK_AHEAD))
                end = undecided.start() if undecided else len(text)
                yield reader.feed(text[start:end])
                start = end
                break
        if len(text) - start > MAX_JSON_STRING:
            raise ConfigError(f"a JSON string has over {MAX_JSON_STRING:,} characters", code="too_large")


def _last_line(text: str, end: int) -> str:
    before = text[max(end - 64, 0) : end]
    return before[before.rstrip().rfind("\n") + 1 :]
