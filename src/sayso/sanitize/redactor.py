"""`Redactor`, the public class: one set of options, applied to texts, payloads, JSON, streams and files.

A redactor keeps nothing from one call to the next, and never changes its input.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from sayso.errors import ConfigError
from sayso.sanitize.deferred import regex
from sayso.sanitize.documents import escaped, string_edits
from sayso.sanitize.finder import Finder
from sayso.sanitize.findings import Detector, Finding, Treatment, edited
from sayso.sanitize.payloads import copied
from sayso.sanitize.rules import builtin
from sayso.sanitize.tables import labelled_by_header
from sayso.sanitize.treatments import placeholder

if TYPE_CHECKING:  # `streams` loads the rules, so it is imported only when it is needed
    from sayso.sanitize.streams import RedactingStream

# JSON in which every "@" is in a value, and none is in a key.
_NO_EMAIL_IN_A_KEY = regex(r'(?:[^@]*+@[^"]*+"(?!\s*:))++[^@]*+\Z')


class Redactor:
    """Finds personal data and secrets, and replaces them. Build one and reuse it.

    Args:
        types: The types to redact, such as "EMAIL". "SECRET" includes "PASSWORD". The default is all.
        patterns: New types, each with its regular expression. A group named `value` narrows what is replaced.
        allow: Values to leave alone, as strings (in any letter case) or compiled patterns.
        detectors: Further functions from a text to its findings, such as a `NameDetector`.
        treatment: A function from a type and a value to its replacement, such as `Pseudonyms` or a `Vault`.

    Raises:
        ConfigError: A type is unknown, or a pattern or its name is not valid. The methods raise it too, if
            a detector fails.

    Example:
        >>> Redactor(patterns={"STAFF_ID": "EMP-[0-9]{5}"}).text("EMP-20417 wrote to jo@example.com")
        '[STAFF_ID] wrote to [EMAIL]'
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
        self._finder = Finder(types, patterns or {}, allow, list(detectors), treatment)
        self._treatment = treatment

    def find(self, text: str) -> list[Finding]:
        """Return the sensitive values in `text`, in order and not overlapping.

        Raises:
            ConfigError: `text` is not a string.
        """
        if not isinstance(text, str):
            raise ConfigError(f"expected text, not {type(text).__name__}")
        return self._finder.find(text, 0)

    def text(self, text: str) -> str:
        """Return `text` with its sensitive values replaced. Use `payload` if it may be JSON or CSV.

        Raises:
            ConfigError: `text` is not a string.
        """
        findings = self._finder.find(text, 0) if type(text) is str else self.find(text)
        if not findings:
            return text
        if len(findings) > 1:
            return edited(text, self._finder.edits_for(text, findings))
        # One value is the usual case in a message, and is spelled out for speed.
        found = findings[0]
        replacement = self._treatment(found.type, text[found.start : found.end])
        return f"{text[: found.start]}{replacement}{text[found.end :]}"

    def payload(self, value: Any) -> Any:
        """Return a redacted copy of a text or any nested value. Keys and column names count as labels.

        Raises:
            ConfigError: The value is nested too deeply, or holds an integer too large to read.
        """
        if isinstance(value, str) and "{" not in value and "[" not in value and "\n" not in value:
            return self.text(value)  # it cannot be JSON or CSV
        return copied(value, self._finder.value_edits)

    def json(self, data: bytes) -> bytes:
        """Redact JSON in UTF-8. The result is valid JSON, and is `data` itself if nothing was found.

        Raises:
            ConfigError: The JSON is nested more than 100,000 deep.
        """
        must_parse = self._finder.has_custom_rules or builtin.needs_parsing(data)
        hints = () if must_parse else builtin.hints_in(data)
        if hints is None:
            return data
        editor = self._finder.value_edits
        text = f"[{data.decode('utf-8', 'surrogateescape')}]"  # in brackets, since it may be a lone value
        if hints == builtin.ONLY_EMAILS and _NO_EMAIL_IN_A_KEY.match(text):  # usual, and needs no parsing
            edits = [(start, end, escaped(new)) for start, end, new in editor(text, "")]
        else:
            edits = string_edits(text, "", editor, wrapped=True)
        if not edits:
            return data
        return edited(text, edits)[1:-1].encode("utf-8", "surrogateescape")

    def stream(self) -> "RedactingStream":
        """Start redacting a text that arrives in chunks. The output is what `text` gives for the whole.

        Example:
            >>> stream = Redactor().stream()
            >>> stream.feed("Mail jo@exa") + stream.feed("mple.com") + stream.close()
            'Mail [EMAIL]'
        """
        from sayso.sanitize.streams import RedactingStream

        return RedactingStream(self._finder)

    def document(self, chunks: Iterable[str]) -> Iterator[str]:
        """Redact a file of any size. JSON in it stays valid, and a CSV header labels its columns.

        Args:
            chunks: The file's text, cut anywhere. An open text file will do.

        Returns:
            The redacted text, in pieces.

        Raises:
            ConfigError: While iterating, if a JSON string or a CSV row is too long or JSON is too deep.
        """
        from sayso.sanitize.streams import redact_document

        return redact_document(self._finder, labelled_by_header(chunks, self._finder.value_edits))
