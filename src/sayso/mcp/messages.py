"""JSON-RPC messages, read so that the program behind us cannot read them another way.

A message that is ambiguous is refused. That includes a repeated key, a batch, and a name such as `Method`
that a lenient reader would take for another.
"""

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
INVALID_REQUEST = -32600
INTERNAL_ERROR = -32603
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


class RpcMessage(NamedTuple):
    """One request, notification or response, both parsed and as bytes."""

    fields: Json
    line: bytes  # what is sent on: the sender's own bytes, unless we changed something

    @classmethod
    def of(cls, fields: Json) -> "RpcMessage":
        """Make a message from its fields."""
        return cls(fields, encode(fields))

    @property
    def params(self) -> Json:
        """Its parameters, or an empty mapping."""
        return part(self.fields, "params")

    @property
    def call(self) -> str:
        """A text that is equal for two requests that ask for the same thing."""
        name, uri, arguments = map(self.params.get, ("name", "uri", "arguments"))
        return identity_of([self.fields["method"], name, uri, arguments or {}])

    @property
    def is_modern(self) -> bool:
        """Whether it states its own version, as requests do from revision 2026-07-28, with no handshake."""
        return VERSION in part(self.params, "_meta")


def part(holder: Json, key: str) -> Json:
    """Return a member if it is an object, or else an empty one."""
    value = holder.get(key)
    return value if type(value) is dict else {}


def is_id(value: Any) -> bool:
    """Whether a value can be a request's id."""
    return type(value) in (int, str)


def read(data: bytes, sender: str) -> RpcMessage:
    """Raises `ConfigError` unless `data` is one request, notification or response."""
    try:
        if len(data) > MAX_BYTES:
            raise ValueError(f"a message has at most {MAX_BYTES} bytes")
        fields = wire.loads(data.decode(), sender, parse_float=Decimal)
        _check_shape(fields)
    except (ValueError, ArithmeticError) as problem:
        raise ConfigError(f"{sender}: {problem}", code="malformed") from None
    # To JSON these are spaces, but a reader of lines would see a second message after one.
    return RpcMessage(fields, data.replace(b"\r", b"").replace(b"\n", b""))


def _check_shape(fields: Any) -> None:
    if type(fields) is not dict:
        raise ValueError("expected one JSON-RPC object; batches are not relayed")
    method = fields.get("method")
    params = fields.get("params")
    if "method" not in fields:
        if ("result" in fields) == ("error" in fields):
            raise ValueError("expected a method, a result or an error")
    elif type(method) is not str or not (method.isascii() and method.isprintable()):
        raise ValueError("a method is printable ASCII")
    elif "result" in fields or "error" in fields or not (params is None or type(params) is dict):
        raise ValueError("a request has only a method, an id and named params")
    elif not _has_fitting_id(fields, method):
        raise ValueError(f"{method} needs an id, which is a string or an integer")
    for word in (*fields, *part(fields, "params"), method or "id"):
        if word not in _USUAL and (meant := _DECISIVE.get(folded(word), word)) != word:
            raise ValueError(f"{word!r} could be read as {meant!r}")


def _has_fitting_id(fields: Json, method: str) -> bool:
    """Only a notification may go without an id."""
    return is_id(fields["id"]) if "id" in fields else method.startswith("notifications/")


def folded(word: str) -> str:
    """Return a name as the most lenient reader would take it: cut at a NUL, trimmed and in lower case."""
    return word.partition("\0")[0].strip().casefold()


def id_in(data: bytes, *, asking: bool) -> Any:
    """Find the id of a message that could not be read, so that nobody waits for its answer for ever.

    `asking` says whether to look for a request or for a response.
    """
    if len(data) > MAX_BYTES:  # the SDKs put the id first or last
        found = re.match(rb"\{[^{\[]*" + _ID, data[:200]) or re.search(_ID + rb"\}\s*\Z", data[-200:])
        return found and json.loads(found[1])
    with suppress(ValueError, RecursionError):
        fields = json.loads(data.decode(errors="replace"))
        if type(fields) is dict and ("method" in fields) == asking and is_id(fields.get("id")):
            return fields["id"]
    return None


def result(request: RpcMessage, value: Json) -> RpcMessage:
    """Make the successful response to a request."""
    value = {"resultType": "complete", **value} if request.is_modern else value
    return RpcMessage.of({"jsonrpc": "2.0", "id": request.fields["id"], "result": value})


def error(id: Any, code: int, text: str) -> RpcMessage:
    """Make an error response that says it comes from sayso."""
    return RpcMessage.of({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": f"sayso: {text}"}})


def tool_error(text: str) -> Json:
    """Make the result of a tool call that failed."""
    return {"content": [{"type": "text", "text": text}], "isError": True}


def log(text: object) -> None:
    """Write a line to standard error, which clients keep in their log."""
    print(f"sayso: {wire.printable(text)}", file=sys.stderr, flush=True)
