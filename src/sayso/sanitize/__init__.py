"""Finds personal data and secrets, and keeps them out of texts, payloads, streams and logs."""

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
    """The personal data and secrets in `text`, in order. The options are those of `Redactor`."""
    return (Redactor(**options) if options else _DEFAULT).find(text)


@overload
def redact(value: str, **options: Any) -> str: ...
@overload
def redact(value: Any, **options: Any) -> Any: ...
def redact(value: Any, **options: Any) -> Any:
    """A redacted copy of a text or any nested value. The options are those of `Redactor`."""
    return (Redactor(**options) if options else _DEFAULT).payload(value)
