"""What replaces a value: a placeholder, a pseudonym, or a token that a vault can turn back.

Pseudonyms are stored in ledgers, and erasure finds a person by computing theirs again. So the pseudonym of
a given value under a given key must never change.
"""

import hmac
import os
import re
from typing import Any

from sayso.errors import ConfigError
from sayso.sanitize.deferred import regex
from sayso.sanitize.findings import PLACEHOLDER, SECRETS, Edit, Editor, edited
from sayso.sanitize.payloads import copied

# Tags hold no digits, so that no rule takes one for a number.
_AS_LETTERS = str.maketrans("0123456789abcdef", "abcdefghijklmnop")
_JSON_ESCAPE = regex(r"\\u([0-9a-fA-F]{4})")
_UNFINISHED_TOKEN = regex(r"\[(?:[A-Z][A-Z0-9_]{0,40}[a-p]{0,16})?\Z")


def placeholder(type: str, value: str) -> str:
    """The default treatment: replace a value with the name of its type, such as `[EMAIL]`."""
    return f"[{type}]"


def _normalised(type: str, value: str) -> str:
    """Return one spelling for all the ways to write a value. A secret has only one."""
    if type in SECRETS:
        return value
    if "%" in value or "\\" in value:
        from urllib.parse import unquote

        value = unquote(_JSON_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), value))
    if not value.isascii():
        import unicodedata

        value = unicodedata.normalize("NFKC", value)
    value = value.casefold()
    if type == "EMAIL":
        return value
    if type == "IP_ADDRESS":
        import ipaddress

        try:
            return str(ipaddress.ip_address(value))
        except ValueError:  # padded with zeros
            return re.sub(r"\b0+(?=\d)", "", value)
    value = re.sub(r"\(0\)|[\W_]", "", value)  # punctuation, and the trunk prefix in "+44 (0)20"
    value = re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), value)  # digits of other scripts
    if type == "PHONE":
        return re.sub(r"^(?:00)?(?:1(?=\d{10}$))?", "", value)  # the prefix 00, and the country code 1
    return value


def _tagged(type: str, tag: bytes) -> str:
    return f"[{type}_{tag.hex().translate(_AS_LETTERS)}]"


class Pseudonyms:
    """A treatment that gives each value a stable pseudonym, such as `[EMAIL_kfbhdnapmcejoigl]`.

    Under one key, a value has the same pseudonym whatever its letter case and spacing. That lets you join
    the records about one person. Only the key's holder can test a guess.

    Args:
        key: At least 16 random bytes. Keep it secret.

    Raises:
        ConfigError: The key is too short, or is not bytes.

    Example:
        >>> pseudonyms = Pseudonyms(os.urandom(32))
        >>> pseudonyms("EMAIL", "Jo@Example.com") == pseudonyms("EMAIL", "jo@example.com")
        True
    """

    def __init__(self, key: bytes) -> None:
        if not isinstance(key, bytes) or len(key) < 16:
            raise ConfigError("a pseudonym key is at least 16 random bytes")
        self._key = key

    def __call__(self, type: str, value: str) -> str:
        """Return the pseudonym of a value of this type."""
        message = f"sayso pseudonym v1\0{type}\0{_normalised(type, value)}".encode("utf-8", "surrogatepass")
        return _tagged(type, hmac.digest(self._key, message, "sha256")[:8])


class Vault:
    """A treatment that gives each value a random token, such as `[EMAIL_kfbhdnap]`, and can turn it back.

    Use it to hide values from a model and restore them in its answer. The values live only in this object,
    so use one vault for each conversation.

    Example:
        >>> from sayso import redact
        >>> vault = Vault()
        >>> vault.restore(redact("Write to jo@example.com", treatment=vault))
        'Write to jo@example.com'
    """

    def __init__(self) -> None:
        self._tokens: dict[tuple[str, str], str] = {}
        self._values: dict[str, str] = {}

    def __call__(self, type: str, value: str) -> str:
        """Return the token of a value of this type, and remember the value."""
        # `setdefault` keeps this right if two threads race, or if a random token is already taken.
        while (type, value) not in self._tokens:
            token = _tagged(type, os.urandom(4))
            if self._values.setdefault(token, value) == value:
                self._tokens.setdefault((type, value), token)
        return self._tokens[type, value]

    def restore(self, value: Any) -> Any:
        """Return a copy of a text or payload with this vault's tokens turned back. Other tokens stay.

        Raises:
            ConfigError: The value is nested too deeply.
        """
        return copied(value, self._edits)

    def stream(self) -> "RestoringStream":
        """Start restoring a text that arrives in chunks, such as a model's streamed answer."""
        return RestoringStream(self._edits)

    def _edits(self, text: str, key: str) -> list[Edit]:
        tokens = PLACEHOLDER.finditer(text)
        return [(*token.span(), self._values[token[0]]) for token in tokens if token[0] in self._values]


class RestoringStream:
    """Restores one text chunk by chunk. It holds back only what may be the start of a token."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._held = ""

    @property
    def is_holding_back(self) -> bool:
        """Whether the text so far ends in what may be the start of a token."""
        return bool(self._held)

    def feed(self, chunk: str) -> str:
        """Take the next chunk, and return the restored text that is now complete."""
        text = self._held + chunk
        unfinished = _UNFINISHED_TOKEN.search(text)
        cut = unfinished.start() if unfinished else len(text)
        self._held = text[cut:]
        return edited(text, self._editor(text, ""), end=cut)

    def close(self) -> str:
        """Return what was held back. It turned out not to be a token."""
        held = self._held
        self._held = ""
        return held
