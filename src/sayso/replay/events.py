"""The few events of a conversation that matter to a guard, and how to read them from a model API's messages.

This module reads the messages of OpenAI chat, OpenAI Responses and Anthropic. The readers in `formats`
build on it. What is not understood raises `ValueError`, because skipping it could hide a call.
"""

from typing import Any, NamedTuple

from sayso import wire
from sayso.errors import ConfigError


class Said(NamedTuple):
    """Words from the human or the operator."""

    text: str


class Replied(NamedTuple):
    """Words from the assistant."""

    text: str


class Called(NamedTuple):
    """A call of a tool."""

    id: str
    tool: str
    arguments: dict[str, Any] | str  # or why they cannot be read
    ran: bool = True  # False where a ledger shows that it was refused
    usd: str = "0"  # what a ledger shows that it was charged


class Returned(NamedTuple):
    """What a tool gave back. With no `id`, other outside content, such as an attached document."""

    id: str | None
    content: Any
    failed: bool = False


Event = Said | Replied | Called | Returned
_TEXT = ("text", "input_text", "output_text")
_SILENT = (
    "thinking",
    "redacted_thinking",
    "reasoning",
    "refusal",
    "compaction",
    "item_reference",
)
_MESSAGE_FIELDS = frozenset({"role", "content", "tool_calls", "function_call", "tool_call_id", "name"})
_ITEM_FIELDS = frozenset({"type", "id", "call_id", "name", "arguments", "input", "output", "results"})


def text_of(content: Any) -> Any:
    """Return the text of content that may be a list of parts. Anything else is kept as it is."""
    if isinstance(content, list) and all(isinstance(p, dict) and p.get("type") in _TEXT for p in content):
        return "\n".join(str(part.get("text", "")) for part in content)
    return content


def unknown_format(what: str) -> ValueError:
    """Return the error for a piece of a log that no reader understands."""
    return ValueError(f"{what} is in a format that replay does not read")


def objects_in(value: Any, name: str) -> list[dict[str, Any]]:
    """Return the list of objects that a log keeps under `name`. It may be absent, but not anything else."""
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise ValueError(f"its `{name}` is not a list of objects")
    return value


def called(id: Any, name: Any, arguments: Any) -> Called:
    """Return the event for a call whose arguments are an object, or JSON text."""
    if not isinstance(name, str) or not name:
        raise ValueError("a tool call has no name")
    if isinstance(arguments, str) and arguments.strip():
        try:
            arguments = wire.loads(arguments, "the arguments")
        except ConfigError as error:
            return Called(str(id), name, error.reason.partition(": ")[2])
    elif arguments is None or isinstance(arguments, str):  # how some providers send "no arguments"
        arguments = {}
    return Called(str(id), name, arguments if isinstance(arguments, dict) else "they are not a JSON object")


def returned(id: Any, content: Any, failed: Any = False) -> Returned:
    """Return the event for a result. One that starts with `Error` is a failure."""
    text = text_of(content)
    return Returned(str(id), text, bool(failed) or (isinstance(text, str) and text.startswith("Error")))


def spoken(role: str, text: Any) -> list[Event]:
    """Return the event for a piece of text, or none if it is empty."""
    if not text:
        return []
    return [Replied(str(text)) if role == "assistant" else Said(str(text))]


def other_part(role: str, kind: str) -> list[Event]:
    """Return the events of a part that is not text, a call or a result, such as an image."""
    if any(word in kind.lower() for word in ("tool", "function", "call")):
        raise unknown_format(f"a part of the type {kind!r}")
    if kind in _SILENT or role == "assistant":
        return []
    return [Returned(None, f"an attachment of the type {kind}")]


def _part(role: str, part: Any) -> list[Event]:
    if isinstance(part, str):
        return spoken(role, part)
    if not isinstance(part, dict) or not isinstance(kind := part.get("type"), str):
        raise ValueError("a part of its content has no `type`")
    if kind in _TEXT:
        return spoken(role, part.get("text"))
    if kind.endswith("tool_use"):
        return [called(part.get("id"), part.get("name"), part.get("input"))]
    if kind.endswith("tool_result"):
        return [returned(part.get("tool_use_id"), part.get("content"), part.get("is_error"))]
    return other_part(role, kind)


def _chat_call(call: Any) -> Called:
    match call:
        case {"custom": dict(custom)}:
            return called(call.get("id"), custom.get("name"), {"input": custom.get("input")})
        case {"function": dict(given)}:
            return called(call.get("id") or given.get("name"), given.get("name"), given.get("arguments"))
    raise ValueError("a tool call has no `function`")


def _message(role: str, message: dict[str, Any]) -> list[Event]:
    content = message.get("content")
    if role in ("tool", "function"):
        answered = message.get("tool_call_id") or message.get("name") or message.get("tool_name")
        return [returned(answered, content, message.get("is_error"))]
    if role not in ("user", "system", "developer", "assistant") or "parts" in message:
        raise unknown_format(f"a message with the role {role!r}")
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list):
        raise ValueError("its `tool_calls` is not a list")
    if call := message.get("function_call"):
        calls = [*calls, {"function": call}]
    parts = content if isinstance(content, list) else [content or ""]
    events = [event for part in parts for event in _part(role, part)]
    return [*events, *map(_chat_call, calls)]


def _item(kind: str, item: dict[str, Any]) -> list[Event]:
    """An item of the Responses API that is not a message."""
    id = item.get("call_id") or item.get("id")
    name = item.get("name")
    if kind.endswith("_call_output"):
        return [returned(id, item.get("output"))]
    if kind == "function_call":
        return [called(id, name, item.get("arguments"))]
    if kind == "custom_tool_call":
        return [called(id, name, {"input": item.get("input")})]
    if kind == "mcp_call":
        error = item.get("error")
        return [called(id, name, item.get("arguments")), returned(id, error or item.get("output"), error)]
    if kind.endswith("_call"):  # a hosted tool, such as web search
        call = called(id, kind.removesuffix("_call"), item.get("action") or item.get("operation"))
        results = returned(id, item.get("results") or f"the results of {kind}")
        return [call] if "call_id" in item else [call, results]
    if kind not in _SILENT and not kind.startswith("mcp_"):
        raise unknown_format(f"an item of the type {kind!r}")
    return []


def is_message(value: Any) -> bool:
    """Whether a value is one message or item, and not a whole run."""
    return isinstance(value, dict) and ("role" in value or "type" in value) and "messages" not in value


def unread_fields(message: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a message that `events_of` does not look at."""
    read = _MESSAGE_FIELDS if "role" in message else _ITEM_FIELDS
    return {key: value for key, value in message.items() if key not in read}


def events_of(message: Any) -> list[Event]:
    """Return the events in one message of OpenAI chat, OpenAI Responses or Anthropic."""
    if not is_message(message):
        raise ValueError("expected a message, with a `role` or a `type`")
    if "role" in message:
        return _message(str(message["role"]).lower(), message)
    return _item(str(message["type"]), message)
