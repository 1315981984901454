"""Gemini's contents, in the REST API's spelling (`functionCall`) or the Python SDK's (`function_call`)."""

from typing import Any

from sayso.replay.events import Event, Returned, called, objects_in, other_part, returned, spoken
from sayso.replay.formats.rows import as_object

# Fields of a part that say something about it, and are not its content.
_REMARKS = ("thought", "thoughtsignature", "videometadata", "mediaresolution", "partmetadata")


def is_message(value: dict[str, Any]) -> bool:
    """Whether this is a `Content`."""
    return "parts" in value and value.get("role") in (None, "user", "model", "tool", "function")


def unread_fields(message: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that `events_of` does not look at."""
    return {key: value for key, value in message.items() if key != "parts"}


def events_of(message: dict[str, Any]) -> list[Event]:
    """Return the events in one content."""
    role = "assistant" if message.get("role") == "model" else "user"
    events: list[Event] = []
    for part in objects_in(message["parts"], "parts"):
        for key, value in part.items():
            kind = key.replace("_", "").lower()
            is_thought = kind == "text" and part.get("thought")
            if value is not None and kind not in _REMARKS and not is_thought:
                events += _field(role, kind, value)
    return events


def _field(role: str, kind: str, value: Any) -> list[Event]:
    if kind == "text":
        return spoken(role, value)
    if kind == "functioncall":
        call = as_object(value, "a function call")
        return [called(call.get("id") or call.get("name"), call.get("name"), call.get("args"))]
    if kind == "functionresponse":
        return [_response(as_object(value, "a function response"))]
    if kind == "executablecode":
        return [called("code_execution", "code_execution", value)]
    if kind == "codeexecutionresult":
        return [returned("code_execution", value)]
    return other_part(role, kind)


def _response(given: dict[str, Any]) -> Returned:
    """The SDK wraps what a function returned in `result` or `output`, and what it raised in `error`."""
    call_id = given.get("id") or given.get("name")
    response = given.get("response")
    if isinstance(response, dict) and len(response) == 1:
        [(key, inner)] = response.items()
        if key in ("result", "output", "error"):
            return returned(call_id, inner, failed=key == "error")
    return returned(call_id, response)
