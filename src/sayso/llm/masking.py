"""Keeping personal data and secrets from the provider, and putting them back into its answer."""

import json
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from sayso.guard.waiting import lazy
from sayso.outbound import assigned
from sayso.sanitize import Pseudonyms, Redactor, Vault
from sayso.sanitize.treatments import RestoringStream

if TYPE_CHECKING:
    from sayso.guard.guard import Guard

# Names, schemas, handles and encoded media. A change to any of them would break the request.
_STRUCTURE = frozenset({
    "model", "type", "role", "id", "call_id", "tool_call_id", "tool_use_id", "file_id", "container",
    "conversation", "previous_response_id", "tools", "functions", "tool_choice", "mcp_servers",
    "response_format", "format", "signature", "encrypted_content", "encrypted_index", "file_data",
    "image_url", "file_url", "input_audio", "images", "inlineData", "inline_data", "thoughtSignature",
})  # fmt: skip
# Media, and reasoning that the provider signs and refuses if it comes back changed.
_UNTOUCHED = ("base64", "url", "thinking", "redacted_thinking", "reasoning")
# Where an object's keys are the user's own.
_FREE_FORM = ("input", "metadata", "variables", "arguments", "args", "functionResponse")
_found: ContextVar[dict[str, str]] = ContextVar("sayso_masked")
_REDACTORS: WeakKeyDictionary["Guard", Redactor] = WeakKeyDictionary()


def _redactor(guard: "Guard") -> Redactor:
    pseudonyms = Pseudonyms(guard.home.secret("model tokens"))

    def token_for(type: str, value: str) -> str:
        _found.get().setdefault(token := pseudonyms(type, value), value)
        return token

    return _REDACTORS.setdefault(guard, Redactor(**guard.scribe._options, treatment=token_for))


class Mask(Vault):
    """One request's tokens. They are keyed, not random, so that pinning and prompt caches still work."""

    def __init__(self, guard: "Guard") -> None:
        super().__init__()
        self._redactor = _REDACTORS.get(guard) or _redactor(guard)

    def __len__(self) -> int:
        return len(self._values)

    def hide(self, value: Any) -> Any:
        with assigned(_found, self._values):
            return _mapped(value, self._redactor.payload)

    def show(self, value: Any) -> Any:
        return _mapped(value, lambda part: self.restore(part) if "[" in str(part) else part)

    @lazy
    def _escaped(self) -> Vault:
        vault = Vault()
        vault._values = {
            key: json.dumps(text, ensure_ascii=False)[1:-1] for key, text in self._values.items()
        }
        return vault

    def pieces(self, *, of_json: bool) -> RestoringStream:
        return (self._escaped if of_json else self).stream()


def _mapped(value: Any, change: Any) -> Any:
    """A copy with `change` applied to each text and each free-form object that is not structure."""
    if type(value) is list:
        return [_mapped(member, change) for member in value]
    if type(value) is not dict:
        return change(value) if type(value) is str else value
    if value.get("type") in _UNTOUCHED:
        return value
    copy = value.copy()
    for key, member in value.items():
        if key not in _STRUCTURE:
            copy[key] = (
                change(member) if type(member) is dict and key in _FREE_FORM else _mapped(member, change)
            )
    return copy
