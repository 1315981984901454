"""Redacts text and files that arrive in chunks, with the same result as if they had come whole."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, Any

import re2

from sayso.errors import ConfigError
from sayso.sanitize.documents import OPENS_JSON, JsonEditor
from sayso.sanitize.findings import edited, regex
from sayso.sanitize.labels import ANY_LABEL

if TYPE_CHECKING:
    from sayso.sanitize.redactor import Redactor

MAX_HELD = 1 << 16
MAX_JSON_STRING = 1 << 25
_CONTEXT = 256  # no rule looks further back
_REACH = 128  # nor further ahead, beyond the word that it is in
_UP_TO_A_WORD = regex(r".*[ \t\r\n。、]", re.DOTALL)
_IN_A_ROW = regex(r"\d[-._/ ()+]{1,3}\d")
_UP_TO_A_LINE = regex(r".*\n", re.DOTALL)
_MAY_OPEN_JSON = regex(r"^(?:\ufeff|[ \t]*)(?:\[[-\d.]*|\{\s*)?\Z", re.MULTILINE)


@cache
def _may_run_on() -> Any:
    """Matches where a value of several words may be under way."""
    return re2.compile(rf"(?i)[\pN+%\\\x{{ff01}}-\x{{ff5e}}]|-----|{ANY_LABEL}")


class RedactingStream:
    """Give it each chunk with `feed`, then call `close`. Both return the text that is now safe to send."""

    def __init__(self, redactor: "Redactor", context: str = "") -> None:
        self._redactor = redactor
        # What users' patterns and detectors match is unknown, so they are given whole lines.
        self._boundary = _UP_TO_A_LINE if redactor._detectors else _UP_TO_A_WORD
        self._context = context[-_CONTEXT:]
        self._held = ""
        self._due = 0  # how much must be held before it is read again, so that a long wait stays linear

    def feed(self, chunk: str) -> str:
        self._held += chunk
        if len(self._held) <= MAX_HELD and (len(self._held) < self._due or not self._boundary.match(chunk)):
            return ""
        return self._release(final=False)

    def close(self, chunk: str = "") -> str:
        self._held += chunk
        return self._release(final=True)

    def _release(self, *, final: bool) -> str:
        text, start = self._context + self._held, len(self._context)
        findings = self._redactor._find(text, start)
        cut = len(text)
        if not final:
            cut = self._settled(text, start)
            for finding in reversed(findings):
                in_a_row = _IN_A_ROW.match(text, finding.end - 1) and cut - finding.end < 4  # read as one
                if in_a_row or finding.end > min(cut, len(text) - _REACH):
                    cut = self._boundary_before(text, start, min(cut, finding.start))
            if len(text) - cut > MAX_HELD:
                cut = len(text) - MAX_HELD // 2
            findings = [finding for finding in findings if finding.start < cut]
            cut = max(cut, findings[-1].end) if findings else cut
        released = edited(text, self._redactor._replacing(text, findings), start, cut)
        self._context, self._held = text[max(cut - _CONTEXT, 0) : cut], text[cut:]
        self._due = len(self._held) * 5 // 4 - _CONTEXT
        return released

    def _settled(self, text: str, start: int) -> int:
        """Where the text begins in which a value may yet appear."""
        cut = self._boundary_before(text, start, len(text))
        near = max(cut - _REACH, 0)
        opening = _may_run_on().search(text[near:cut].encode("utf-8", "replace").decode())
        return self._boundary_before(text, start, near + opening.start()) if opening else cut

    def _boundary_before(self, text: str, start: int, offset: int) -> int:
        match = self._boundary.match(text, start, offset)
        return match.end() if match else start


def redact_document(redactor: "Redactor", chunks: Iterable[str]) -> Iterator[str]:
    """Redact a file of any size. From a line that opens JSON, it is read as JSON for as long as it is."""
    reader: RedactingStream | JsonEditor = RedactingStream(redactor)
    text, start = "", 0
    for chunk in chain(chunks, [None]):
        final = chunk is None
        kept = min(start, _CONTEXT)
        text, start = text[start - kept :] + (chunk or ""), kept
        while True:
            if isinstance(reader, JsonEditor):
                edits = list(reader.edits(text, start, final=final))
                yield edited(text, edits, start, reader.offset)
                start = reader.offset
                if not reader.has_ended:
                    break
                before = text[max(start - 64, 0) : start]  # its last line may hold a label
                reader = RedactingStream(redactor, before[before.rstrip().rfind("\n") + 1 :])
            elif opening := OPENS_JSON.search(text, start):
                yield reader.close(text[start : opening.end()])
                reader, start = JsonEditor(redactor._edits), opening.end()
            else:
                unclear = None if final else _MAY_OPEN_JSON.search(text, max(start, len(text) - _REACH))
                end = unclear.start() if unclear else len(text)
                yield (reader.close if final else reader.feed)(text[start:end])
                start = end
                break
        if len(text) - start > MAX_JSON_STRING:
            raise ConfigError(f"a JSON string has over {MAX_JSON_STRING:,} characters", code="too_large")
