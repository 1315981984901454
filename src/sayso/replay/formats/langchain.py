"""LangChain's and LangGraph's messages, as `messages_to_dict`, `dumpd` or `model_dump` write them."""

from typing import Any

from sayso.replay import events
from sayso.replay.events import Called, Event, called, objects_in, returned

_ROLES = {"human": "user", "system": "system", "ai": "assistant", "AIMessageChunk": "assistant"}
_READ = ("content", "tool_calls", "invalid_tool_calls", "tool_call_chunks", "artifact")
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call")  # these repeat what `tool_calls` holds


def _fields(message: dict[str, Any]) -> dict[str, Any]:
    """Return the message's own fields, without the wrapper that some ways of saving add."""
    inner = message.get("kwargs") if "lc" in message else message.get("data")
    if isinstance(inner, dict):
        return {"type": message.get("type"), **inner}
    return message


def is_message(value: dict[str, Any]) -> bool:
    """Whether this is a human, system, AI or tool message."""
    return "role" not in value and _fields(value).get("type") in (*_ROLES, "tool")


def unread_fields(message: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that `events_of` does not look at."""
    fields = _fields(message)
    rest = {key: value for key, value in fields.items() if key not in _READ}
    if fields.get("tool_calls"):
        rest.pop("additional_kwargs", None)  # the provider's own form of the same calls
    return rest


def events_of(message: dict[str, Any]) -> list[Event]:
    """Return the events in one message."""
    fields = _fields(message)
    content = fields.get("content")
    if fields["type"] == "tool":
        return [returned(fields.get("tool_call_id"), content, fields.get("status") == "error")]
    calls: list[Event] = [
        called(call.get("id"), call.get("name"), call.get("args"))
        for call in objects_in(fields.get("tool_calls"), "tool_calls")
    ]
    for call in objects_in(fields.get("invalid_tool_calls"), "invalid_tool_calls"):
        calls.append(Called(str(call.get("id")), str(call.get("name")), "LangChain could not parse them"))
    if calls and isinstance(content, list):
        content = [part for part in content if not _is_call_block(part)]
    return events.events_of({"role": _ROLES[fields["type"]], "content": content}) + calls


def _is_call_block(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _CALL_BLOCKS
