"""Finds personal data and secrets, and keeps them out of texts, payloads, streams and logs.

Redacting twice changes nothing more. If redaction fails, it raises an error and returns no text.

To read the code, start with `redactor`, the public class, and `finder`, which applies its options. Then:
- `scan` runs the rules in `credentials`, `network`, `national_ids`, `numbers`, `ibans` and `labels`.
- `payloads`, `documents`, `tables` and `streams` walk Python values, JSON, CSV and chunks of text.
- `treatments` decides what replaces a value.
"""

from typing import Any, overload

from sayso.sanitize.detectors import NameDetector, PresidioDetector
from sayso.sanitize.findings import PLACEHOLDER, PSEUDONYM, TYPES, Detector, Finding, Treatment
from sayso.sanitize.redactor import Redactor
from sayso.sanitize.treatments import Pseudonyms, Vault, placeholder

__all__ = [
    "PLACEHOLDER",
    "PSEUDONYM",
    "TYPES",
    "Detector",
    "Finding",
    "NameDetector",
    "PresidioDetector",
    "Pseudonyms",
    "Redactor",
    "Treatment",
    "Vault",
    "find_sensitive",
    "placeholder",
    "redact",
]

_DEFAULT = Redactor()


def find_sensitive(text: str, **options: Any) -> list[Finding]:
    """Find the personal data and secrets in a text.

    Args:
        text: The text to search.
        **options: The options of `Redactor`. To use the same options often, build one and reuse it.

    Returns:
        The findings, in order and not overlapping.

    Raises:
        ConfigError: `text` is not a string, an option is wrong, or a detector failed.

    Example:
        >>> find_sensitive("Call +44 20 7946 0958")
        [Finding(start=5, end=21, type='PHONE')]
    """
    redactor = Redactor(**options) if options else _DEFAULT
    return redactor.find(text)


@overload
def redact(value: str, **options: Any) -> str: ...
@overload
def redact(value: Any, **options: Any) -> Any: ...
def redact(value: Any, **options: Any) -> Any:
    """Return a copy of a text or a nested value, with its personal data and secrets replaced.

    Args:
        value: A string, or any nesting of collections, records and objects. It is not changed.
        **options: The options of `Redactor`. To use the same options often, build one and reuse it.

    Raises:
        ConfigError: An option is wrong, a detector failed, or the value is nested too deeply.

    Example:
        >>> redact({"to": "jo@example.com", "password": "two words"})
        {'to': '[EMAIL]', 'password': '[PASSWORD]'}
    """
    redactor = Redactor(**options) if options else _DEFAULT
    return redactor.payload(value)
