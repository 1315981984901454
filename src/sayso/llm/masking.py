"""Keeping personal data and secrets from the provider, and putting them back into its answer.

Only what a model reads as text is changed. Names, ids, schemas, media and signed reasoning stay as they are,
because the provider would reject the request otherwise.
"""

import json
from base64 import b64decode, b64encode
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from sayso.concurrency.blocking import lazy
from sayso.outbound import assigned
from sayso.sanitize import Pseudonyms, Redactor, Vault
from sayso.sanitize.payloads import encoding_of
from sayso.sanitize.treatments import RestoringStream

if TYPE_CHECKING:
    from sayso.guard.guard import Guard

# Names, schemas, handles and encoded media. A change to any of them would break the request.
_STRUCTURE = frozenset({
    "model", "type", "role", "id", "call_id", "tool_call_id", "tool_use_id", "file_id", "container",
    "conversation", "previous_response_id", "tools", "functions", "tool_choice", "mcp_servers",
    "response_format", "format", "signature", "encrypted_content", "encrypted_index",
    "input_audio", "images", "thoughtSignature",
})  # fmt: skip
# Reasoning that the provider signs, and refuses if it comes back changed.
_UNTOUCHED = ("thinking", "redacted_thinking", "reasoning")
_ATTACHMENTS = frozenset({"file_data", "file_url", "image_url", "inlineData", "inline_data"})
_MEDIA = ("image/", "audio/", "video/", "application/pdf")
# Where an object's keys are the user's own.
_FREE_FORM = ("input", "metadata", "variables", "arguments", "args", "functionResponse")
_found: ContextVar[dict[str, str]] = ContextVar("sayso_masked")
_REDACTORS: WeakKeyDictionary["Guard", Redactor] = WeakKeyDictionary()


def _redactor(guard: "Guard") -> Redactor:
    pseudonyms = Pseudonyms(guard.home.secret("model tokens"))

    def token_for(type: str, value: str) -> str:
        # Each spelling must come back as it was, so each has a token of its own, as a secret's does.
        token = pseudonyms("SECRET", value).replace("SECRET", type, 1)
        _found.get()[token] = value
        return token

    return _REDACTORS.setdefault(guard, Redactor(**guard.recorder.redaction.options, treatment=token_for))


class _JsonVault(Vault):
    """Restores tokens inside JSON text, where each value has to be escaped."""

    def __init__(self, values: dict[str, str]) -> None:
        super().__init__()
        self._values = {token: json.dumps(text, ensure_ascii=False)[1:-1] for token, text in values.items()}


class Mask(Vault):
    """The tokens that stand for one request's hidden values.

    They are keyed, not random, so the same request always looks the same. Pinning and prompt caches need
    that.
    """

    def __init__(self, guard: "Guard") -> None:
        super().__init__()
        self._redactor = _REDACTORS.get(guard) or _redactor(guard)

    def __len__(self) -> int:
        return len(self._values)

    def hide(self, value: Any) -> Any:
        """Return a copy of a request, with tokens in place of its sensitive values."""
        with assigned(_found, self._values):
            return _change_texts(value, self._redactor.payload)

    def show(self, value: Any) -> Any:
        """Return a copy of an answer, with the values back in place of their tokens."""
        return _change_texts(value, lambda part: self.restore(part) if "[" in str(part) else part)

    @lazy
    def _escaped(self) -> Vault:
        return _JsonVault(self._values)

    def pieces(self, *, of_json: bool) -> RestoringStream:
        """Start restoring a text that arrives in pieces. `of_json` says that the text is JSON."""
        return (self._escaped if of_json else self).stream()


def _change_texts(value: Any, change: Any) -> Any:
    """Return a copy with `change` applied to each text and free-form object that is not structure."""
    if type(value) is list:
        return [_change_texts(member, change) for member in value]
    if type(value) is not dict:
        return change(value) if type(value) is str else value
    if (kind := value.get("type")) in _UNTOUCHED:
        return value
    if kind in ("base64", "url"):
        return _attached(value, "", change)
    copy = value.copy()
    for key, member in value.items():
        if key in _ATTACHMENTS:
            copy[key] = _attached(member, key, change)
        elif key in _STRUCTURE:
            continue
        elif key in _FREE_FORM and type(member) is dict:
            copy[key] = change(member)
        else:
            copy[key] = _change_texts(member, change)
    return copy


def _attached(value: Any, key: str, change: Any, media_type: str = "") -> Any:
    """An attachment, with `change` applied if it carries text. A link stays as it is."""
    if type(value) is dict:
        named = str(value.get("media_type") or value.get("mimeType") or value.get("mime_type"))
        return {name: _attached(member, name, change, named.lower()) for name, member in value.items()}
    if type(value) is not str:
        return value
    if value[:5].lower() == "data:":
        head, comma, data = value.partition(",")
        if head.lower().endswith(";base64"):
            return head + comma + _recoded(data, head[5:].lower(), change)
        return head + comma + change(data)
    return _recoded(value, media_type, change) if key in ("data", "file_data") else value


def _recoded(data: str, media_type: str, change: Any) -> Any:
    """Apply `change` to base64 data if it holds text.

    Types are often missing or wrong, so the bytes decide.
    """
    if media_type.startswith(_MEDIA):
        return data
    try:
        digits = "".join(data.split())
        raw = b64decode(digits + "=" * (-len(digits) % 4), b"-_", validate=True)
    except ValueError:  # what is not base64 is text
        return change(data)
    codec = encoding_of(raw)[0]
    is_binary = raw.startswith(b"%PDF") or (codec == "utf-8" and b"\0" in raw[:4096])
    if is_binary and not media_type.startswith("text/"):
        return data
    try:
        text = raw.decode(codec)
    except UnicodeError:
        text = raw.decode(codec := "latin-1")
    changed = change(text)
    return data if changed == text else b64encode(changed.encode(codec, "replace")).decode()
