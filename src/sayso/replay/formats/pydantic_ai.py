"""Pydantic AI's messages, as `result.all_messages_json()` writes them."""

from typing import Any

from sayso.replay.events import Event, Returned, Said, called, objects_in, other_part, returned, spoken

_OUTPUT_TOOL = "final_result"  # how a model hands over a structured answer; no tool runs
_PROMPTS = ("system-prompt", "user-prompt", "instruction")


def is_message(value: dict[str, Any]) -> bool:
    """Whether this is a `ModelRequest` or a `ModelResponse`."""
    return "parts" in value and value.get("kind") in ("request", "response")


def unread_fields(message: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that `events_of` does not look at."""
    return {key: value for key, value in message.items() if key not in ("parts", "instructions")}


def events_of(message: dict[str, Any]) -> list[Event]:
    """Return the events in one message."""
    parts = objects_in(message["parts"], "parts")
    events = [event for part in parts for event in _part(part)]
    # The instructions are repeated with every result, and count once for each turn.
    if any(isinstance(event, Said) for event in events):
        return spoken("system", message.get("instructions")) + events
    return events


def _part(part: dict[str, Any]) -> list[Event]:
    kind = part.get("part_kind")
    content = part.get("content")
    tool = part.get("tool_name")
    if not isinstance(kind, str):
        raise ValueError("a part has no `part_kind`")
    if tool == _OUTPUT_TOOL or kind.endswith("-delta"):
        return []
    if kind.endswith("tool-call"):
        return [called(part.get("tool_call_id"), tool, part.get("args"))]
    if kind.endswith("tool-return"):
        return [returned(part.get("tool_call_id"), content, part.get("outcome", "success") != "success")]
    if kind == "retry-prompt" and tool:
        return [returned(part.get("tool_call_id"), content, failed=True)]
    if kind in _PROMPTS:
        return _prompt(content)
    if kind == "text":
        return spoken("assistant", content)
    return other_part("assistant", kind)


def _prompt(content: Any) -> list[Event]:
    events: list[Event] = []
    for item in content if isinstance(content, list) else [content]:
        if isinstance(item, dict) and item.get("kind") == "text-content":
            events += spoken("user", item.get("content"))
        elif isinstance(item, dict):
            events.append(Returned(None, f"an attachment of the type {item.get('kind')}"))
        else:
            events += spoken("user", item)
    return events
