"""The redactor: which values to look for, and what to put in their place."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from sayso.errors import ConfigError
from sayso.sanitize.documents import escaped, string_edits
from sayso.sanitize.findings import (
    PLACEHOLDER,
    SECRETS,
    TYPE_NAME,
    TYPES,
    Detector,
    Edit,
    Finding,
    Treatment,
    builtin,
    edited,
    merged,
    regex,
)
from sayso.sanitize.payloads import copied
from sayso.sanitize.tables import labelled_by_header, with_cells
from sayso.sanitize.treatments import placeholder

if TYPE_CHECKING:
    from sayso.sanitize.streams import RedactingStream

_NONE_IN_A_KEY = regex(r'(?:[^@]*+@[^"]*+"(?!\s*:))++[^@]*+\Z')


def _listed(values: Any) -> list[Any]:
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


class Redactor:
    """Finds personal data and secrets, and replaces them.

    `types` keeps only the named types; SECRET includes PASSWORD. `patterns` maps new types to regular
    expressions. `allow` lists values, or compiled patterns, to leave alone. `detectors` are further
    functions from a text to its findings. `treatment` is a function from a type and a value to its stand-in.
    """

    def __init__(
        self,
        *,
        types: Iterable[str] | None = None,
        patterns: Mapping[str, str | re.Pattern[str]] | None = None,
        allow: Iterable[str | re.Pattern[str]] = (),
        detectors: Iterable[Detector] = (),
        treatment: Treatment = placeholder,
    ) -> None:
        own = {type.upper(): pattern for type, pattern in (patterns or {}).items()}
        detectors = list(detectors)
        self._detectors = [*(_pattern_detector(*item) for item in own.items()), *detectors]
        self._treatment = treatment
        allow = _listed(allow)
        self._allowed = {value.casefold() for value in allow if isinstance(value, str)}
        self._allowed_patterns = [value for value in allow if not isinstance(value, str)]
        self._types = None if types is None else {type.upper() for type in _listed(types)}
        if self._types is not None:
            if not detectors and (unknown := self._types - TYPES - own.keys()):
                raise ConfigError(f"no such type: {min(unknown)}; the types are {', '.join(sorted(TYPES))}")
            self._types.update(own, SECRETS if "SECRET" in self._types else ())
        self._is_selective = bool(allow) or types is not None

    def find(self, text: str) -> list[Finding]:
        """What `text` would have replaced, in order and not overlapping."""
        if not isinstance(text, str):
            raise ConfigError(f"expected text, not {type(text).__name__}")
        return self._find(text, 0)

    def text(self, text: str) -> str:
        findings = self._find(text, 0) if type(text) is str else self.find(text)
        if not findings:
            return text
        if len(findings) > 1:
            return edited(text, self._replacing(text, findings))
        start, end = findings[0].start, findings[0].end  # the usual case in a message, spelled out for speed
        return f"{text[:start]}{self._treatment(findings[0].type, text[start:end])}{text[end:]}"

    def payload(self, value: Any) -> Any:
        """A redacted copy of a text or any nested value."""
        is_text = isinstance(value, str) and "{" not in value and "[" not in value and "\n" not in value
        return self.text(value) if is_text else copied(value, self._edits)

    def json(self, data: bytes) -> bytes:
        """Redact JSON in UTF-8. The result is valid JSON, and is `data` itself if nothing was found."""
        hints = () if self._detectors else builtin.hints_in(data)
        if hints is None:
            return data
        text = f"[{data.decode('utf-8', 'surrogateescape')}]"  # brackets, since it may be a lone value
        if hints == builtin.ONLY_EMAILS and _NONE_IN_A_KEY.match(text):  # usual, and needs no parsing
            edits = [(start, end, escaped(new)) for start, end, new in self._edits(text, "")]
        else:
            edits = string_edits(text, "", self._edits, wrapped=True)
        return edited(text, edits)[1:-1].encode("utf-8", "surrogateescape") if edits else data

    def stream(self) -> "RedactingStream":
        """For text that arrives in chunks. What comes out is what `text` gives for the whole."""
        from sayso.sanitize.streams import RedactingStream

        return RedactingStream(self)

    def document(self, chunks: Iterable[str]) -> Iterator[str]:
        """For the chunks of a file. Like a stream, but JSON stays valid and a CSV header is a label."""
        from sayso.sanitize.streams import redact_document

        return redact_document(self, labelled_by_header(chunks, self._edits))

    def _find(self, text: str, start: int) -> list[Finding]:
        findings = builtin.scan(text, start)
        if self._detectors:
            findings += self._detected(text[start:], start)
        if findings and (start or self._is_selective):
            findings = self._wanted(findings, text, start)
        return merged(findings) if len(findings) > 1 else findings

    def _wanted(self, findings: list[Finding], text: str, start: int) -> list[Finding]:
        return [f for f in findings if f.start >= start and self._wants(f.type, text[f.start : f.end])]

    def _detected(self, text: str, shift: int) -> list[Finding]:
        # Detectors see blanks in place of placeholders, so that redacting twice changes nothing.
        text = PLACEHOLDER.sub(lambda match: " " * len(match[0]), text)
        try:
            found = [f for detector in self._detectors for f in detector(text)]
            found = [f for f in found if text[f.start : f.end].strip()]
            return [Finding(f.start + shift, f.end + shift, f.type) for f in found]
        except Exception as error:  # its message may quote the text, so only its class is passed on
            cause = type(error).__name__
        raise ConfigError(f"a detector failed with {cause}", code="detector_failed")

    def _wants(self, type: str, value: str) -> bool:
        if (self._types is not None and type not in self._types) or value.casefold() in self._allowed:
            return False
        return not any(pattern.fullmatch(value) for pattern in self._allowed_patterns)

    def _replacing(self, text: str, findings: list[Finding]) -> list[Edit]:
        return [(f.start, f.end, self._treatment(f.type, text[f.start : f.end])) for f in findings]

    def _edits(self, value: str, key: str) -> list[Edit]:
        """The changes to one value of a payload. Its key is read as a label, or as the words before it."""
        if not key and len(value) < 16 and value.replace("_", "").isalpha() and not self._detectors:
            return []  # a field's name: too short for any rule, and half of all that a payload holds
        type = builtin.type_of_key(key) if key else None
        if type and not (builtin.fits(type, value, key) and self._wants(type, value)):
            type = None
        context = f"{key[-48:]}\n" if key else ""
        shift = len(context)
        findings = [] if type in SECRETS else self._find(context + value, shift)
        if type and sum(f.end - f.start for f in findings) < len(value):
            return [(0, len(value), self._treatment(type, value))]
        edits = self._replacing(context + value, findings) if findings else []
        edits = [(start - shift, end - shift, new) for start, end, new in edits] if edits else edits
        return with_cells(edits, value, self._edits) if "\n" in value else edits
