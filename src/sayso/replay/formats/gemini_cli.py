"""Gemini CLI's session logs, `~/.gemini/tmp/PROJECT/chats/session-*.jsonl`. Each file is one run.

A message is written again whenever one of its calls changes status, so its last version counts.
A rewind is ignored, because the calls that it takes out of the conversation did run.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from sayso.replay.events import Called, Event, Returned, called, objects_in, returned
from sayso.replay.formats import gemini
from sayso.replay.formats.rows import LoggedRun, Row, as_object, reading, shell_call

_ROLES = {"user": "user", "gemini": "model"}


def starts_log(row: dict[str, Any]) -> bool:
    """Whether this is the head of a session, or a whole session as older versions wrote it."""
    return row.keys() >= {"sessionId", "projectHash"}


def read_log(rows: Iterable[Row]) -> Iterator[LoggedRun]:
    """Yield the session as one run."""
    latest: dict[str, Row] = {}
    for place, row in rows:
        with reading(place):
            for number, message in enumerate(_messages_in(as_object(row))):
                latest[str(message.get("id", (place, number)))] = (place, message)
    events: list[Event] = []
    answered: set[str | None] = set()
    for place, message in latest.values():
        with reading(place):
            events += _message(message, answered)
    yield LoggedRun(None, events)


def _messages_in(row: dict[str, Any]) -> list[dict[str, Any]]:
    if "type" in row:
        return [row]
    return objects_in(as_object(row.get("$set", row), "`$set`").get("messages"), "messages")


def _parts(content: Any) -> list[Any]:
    parts = content if isinstance(content, list) else [content or ""]
    return [{"text": part} if isinstance(part, str) else part for part in parts]


def _message(message: dict[str, Any], answered: set[str | None]) -> list[Event]:
    role = _ROLES.get(str(message.get("type")))
    calls = objects_in(message.get("toolCalls"), "toolCalls")
    events: list[Event] = []
    if role:
        # The content may repeat the calls and the results that `toolCalls` holds.
        repeated = answered | {str(call.get("id")) for call in calls}
        said = gemini.events_of({"role": role, "parts": _parts(message.get("content"))})
        events = [event for event in said if getattr(event, "id", None) not in repeated]
    for call in calls:
        events += _call(call)
        answered.add(str(call.get("id")))
    return events


def _call(record: dict[str, Any]) -> list[Event]:
    call = called(record.get("id"), record.get("name"), record.get("args"))
    if call.tool == "run_shell_command" and isinstance(call.arguments, dict):
        call = shell_call(call, call.arguments.get("command"), call.arguments.get("dir_path"))
    if not record.get("result"):
        return [call]
    parts = gemini.events_of({"parts": _parts(record["result"])})
    contents = [
        part.content if isinstance(part, Returned) else part.text
        for part in parts
        if not isinstance(part, Called)
    ]
    content = contents[0] if len(contents) == 1 else contents
    return [call, returned(call.id, content, record.get("status") in ("error", "cancelled"))]
