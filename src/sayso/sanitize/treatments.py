"""What stands in place of a value: a placeholder, a pseudonym, or a token that a vault can turn back."""

import hmac
import os
import re
from typing import Any

from sayso.errors import ConfigError
from sayso.sanitize.findings import PLACEHOLDER, SECRETS, Edit, edited, regex
from sayso.sanitize.payloads import copied

# Tags hold no digits, so that no rule takes one for a number.
_AS_LETTERS = str.maketrans("0123456789abcdef", "abcdefghijklmnop")
_JSON_ESCAPE = regex(r"\\u([0-9a-fA-F]{4})")
_UNFINISHED = regex(r"\[(?:[A-Z][A-Z0-9_]{0,40}[a-p]{0,16})?\Z")


def placeholder(type: str, value: str) -> str:
    """`[EMAIL]`"""
    return f"[{type}]"


def _one_spelling(type: str, value: str) -> str:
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
    value = re.sub(r"\(0\)|[\W_]", "", value)
    value = re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), value)
    return re.sub(r"^(?:00)?(?:1(?=\d{10}$))?", "", value) if type == "PHONE" else value


class Pseudonyms:
    """`[EMAIL_kfbhdnapmcejoigl]`: the same for one value under one key, however the value is spelled."""

    def __init__(self, key: bytes) -> None:
        if not isinstance(key, bytes) or len(key) < 16:
            raise ConfigError("a pseudonym key is at least 16 random bytes")
        self._key = key

    def __call__(self, type: str, value: str) -> str:
        message = f"sayso pseudonym v1\0{type}\0{_one_spelling(type, value)}".encode("utf-8", "surrogatepass")
        return f"[{type}_{hmac.digest(self._key, message, 'sha256')[:8].hex().translate(_AS_LETTERS)}]"


class Vault:
    """`[EMAIL_kfbhdnap]`: a random token that `restore` turns back. The values live only in this object."""

    def __init__(self) -> None:
        self._tokens: dict[tuple[str, str], str] = {}
        self._values: dict[str, str] = {}

    def __call__(self, type: str, value: str) -> str:
        while (type, value) not in self._tokens:
            token = f"[{type}_{os.urandom(4).hex().translate(_AS_LETTERS)}]"
            if self._values.setdefault(token, value) == value:
                self._tokens.setdefault((type, value), token)
        return self._tokens[type, value]

    def restore(self, value: Any) -> Any:
        """A copy of a text or payload with this vault's tokens turned back. Other tokens stay as they are."""
        return copied(value, self._edits)

    def stream(self) -> "RestoringStream":
        return RestoringStream(self)

    def _edits(self, text: str, key: str = "") -> list[Edit]:
        tokens = PLACEHOLDER.finditer(text)
        return [(*token.span(), self._values[token[0]]) for token in tokens if token[0] in self._values]


class RestoringStream:
    """Restores text that arrives in chunks. It holds back only what may be the start of a token."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._held = ""

    def feed(self, chunk: str) -> str:
        text = self._held + chunk
        unfinished = _UNFINISHED.search(text)
        cut = unfinished.start() if unfinished else len(text)
        self._held = text[cut:]
        return edited(text, self._vault._edits(text), end=cut)

    def close(self) -> str:
        held, self._held = self._held, ""
        return held
