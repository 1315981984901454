"""Claude Code's session logs, `~/.claude/projects/PROJECT/ID.jsonl`. Each file is one run."""

from collections.abc import Iterable, Iterator
from typing import Any

from sayso.replay.events import Event, Returned, Said, events_of
from sayso.replay.formats.rows import LoggedRun, Row, as_object, calls_in, reading, refuse_unread_calls

# Rows that the client wrote in the user's name. Their text is not the human's.
_NOT_TYPED = ("isMeta", "isCompactSummary", "isSidechain")
# `progress` repeats the calls of a sub-agent, which has a log of its own.
_KNOWN_ROWS = ("user", "assistant", "attachment", "progress")


def starts_log(row: dict[str, Any]) -> bool:
    """Whether this is a row of a session, or one of the notes that may come before them."""
    is_note = row.get("type") in ("summary", "file-history-snapshot")
    return is_note or ("sessionId" in row and "type" in row and not row.keys() & {"role", "messages"})


def read_log(rows: Iterable[Row]) -> Iterator[LoggedRun]:
    """Yield the session as one run."""
    events: list[Event] = []
    seen = set()
    skipped: list[Row] = []
    for place, row in rows:
        with reading(place):
            row_id = str(as_object(row).get("uuid", place))
            if row_id not in seen:
                seen.add(row_id)
                events += _row(row)
            if row.get("type") not in _KNOWN_ROWS:
                skipped.append((place, row))
    calls = calls_in(events)
    for place, row in skipped:
        refuse_unread_calls(place, {"row": row}, calls)
    yield LoggedRun(None, events)


def _row(row: dict[str, Any]) -> list[Event]:
    match row:
        case {"type": "attachment", "attachment": {"type": "file" | "directory", "content": content}}:
            return [Returned(None, content)]
        case {"type": "user" | "assistant"}:
            events = events_of(row.get("message"))
            if any(row.get(key) for key in _NOT_TYPED):
                return [Returned(None, each.text) if isinstance(each, Said) else each for each in events]
            return events
    return []
