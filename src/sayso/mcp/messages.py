"""JSON-RPC messages, read so that the program behind us cannot read them another way."""

import json
import re
import sys
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from sayso import wire
from sayso.authority.call import identity_of
from sayso.errors import ConfigError
from sayso.recording.encoding import encode

Json = dict[str, Any]
MAX_BYTES = 64 * 2**20
INVALID_REQUEST, INTERNAL_ERROR = -32600, -32603
REFUSED = -31000  # outside the range that JSON-RPC and MCP reserve
VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"

_ID = rb'"id": ?(0|[1-9]\d{0,17}|"[\w-]{1,64}")'
# What a decision rests on. Go reads keys in any letter case, and a dispatcher may trim or fold a name.
_DECISIVE = {
    word.casefold(): word
    for word in (
        *("id", "method", "params", "result", "error", "name", "arguments", "uri", "taskId"),
        *("requestState", "inputResponses", "tools/call", "tools/list", "resources/read", "prompts/get"),
    )
}
_USUAL = frozenset({*_DECISIVE.values(), "jsonrpc", "_meta"})


class Message(NamedTuple):
    fields: Json
    line: bytes  # what is sent on: the sender's own bytes, unless we changed something

    @classmethod
    def of(cls, fields: Json) -> "Message":
        return cls(fields, encode(fields))

    @property
    def params(self) -> Json:
        return part(self.fields, "params")

    @property
    def call(self) -> str:
        """Equal for two requests that ask for the same."""
        name, uri, arguments = map(self.params.get, ("name", "uri", "arguments"))
        return identity_of([self.fields["method"], name, uri, arguments or {}])

    @property
    def is_modern(self) -> bool:
        """From revision 2026-07-28 there is no handshake: each request says its version."""
        return VERSION in part(self.params, "_meta")


def part(holder: Json, key: str) -> Json:
    value = holder.get(key)
    return value if type(value) is dict else {}


def is_id(value: Any) -> bool:
    return type(value) in (int, str)


def read(data: bytes, sender: str) -> Message:
    """Raises `ConfigError` unless `data` is one request, notification or response."""
    try:
        if len(data) > MAX_BYTES:
            raise ValueError(f"a message has at most {MAX_BYTES} bytes")
        fields = wire.loads(data.decode(), sender, parse_float=Decimal)
        _check_shape(fields)
    except (ValueError, ArithmeticError) as problem:
        raise ConfigError(f"{sender}: {problem}", code="malformed") from None
    # To JSON these are spaces, but a reader of lines would see a second message after one.
    return Message(fields, data.replace(b"\r", b"").replace(b"\n", b""))


def _check_shape(fields: Any) -> None:
    if type(fields) is not dict:
        raise ValueError("expected one JSON-RPC object; batches are not relayed")
    method, params = fields.get("method"), fields.get("params")
    if "method" not in fields:
        if ("result" in fields) == ("error" in fields):
            raise ValueError("expected a method, a result or an error")
    elif type(method) is not str or not (method.isascii() and method.isprintable()):
        raise ValueError("a method is printable ASCII")
    elif "result" in fields or "error" in fields or not (params is None or type(params) is dict):
        raise ValueError("a request has only a method, an id and named params")
    elif not (is_id(fields["id"]) if "id" in fields else method.startswith("notifications/")):
        raise ValueError(f"{method} needs an id, which is a string or an integer")
    for word in (*fields, *(params if type(params) is dict else ()), method or "id"):
        if word not in _USUAL and (meant := _DECISIVE.get(folded(word), word)) != word:
            raise ValueError(f"{word!r} could be read as {meant!r}")


def folded(word: str) -> str:
    """The most that a lenient reader might make of a name."""
    return word.partition("\0")[0].strip().casefold()


def id_in(data: bytes, *, asking: bool) -> Any:
    """The id of a request or response that could not be read, so that nobody waits for it for ever."""
    if len(data) > MAX_BYTES:  # the SDKs put the id first or last
        found = re.match(rb"\{[^{\[]*" + _ID, data[:200]) or re.search(_ID + rb"\}\s*\Z", data[-200:])
        return found and json.loads(found[1])
    with suppress(ValueError, RecursionError):
        fields = json.loads(data.decode(errors="replace"))
        if type(fields) is dict and ("method" in fields) == asking and is_id(fields.get("id")):
            return fields["id"]
    return None


def result(request: Message, value: Json) -> Message:
    value = {"resultType": "complete", **value} if request.is_modern else value
    return Message.of({"jsonrpc": "2.0", "id": request.fields["id"], "result": value})


def error(id: Any, code: int, text: str) -> Message:
    return Message.of({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": f"sayso: {text}"}})


def tool_error(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": True}


def log(text: object) -> None:
    """Clients keep a server's standard error in their log."""
    print(f"sayso: {wire.printable(text)}", file=sys.stderr, flush=True)
