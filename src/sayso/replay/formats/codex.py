"""Codex's session logs, `~/.codex/sessions/Y/M/D/rollout-*.jsonl`. Each file is one run."""

from collections.abc import Iterable, Iterator
from typing import Any

from sayso.replay.events import Called, Event, events_of
from sayso.replay.formats.rows import LoggedRun, Row, as_object, reading, shell_call

_SHELLS = ("exec_command", "shell", "shell_command", "local_shell")
_BOOKKEEPING = ("additional_tools", "ghost_snapshot", "tool_search_call", "tool_search_output")


def starts_log(row: dict[str, Any]) -> bool:
    """Whether this is a row of a rollout."""
    return "payload" in row and row.get("type") in ("session_meta", "response_item")


def read_log(rows: Iterable[Row]) -> Iterator[LoggedRun]:
    """Yield the session as one run. Rows other than `response_item` repeat those, or count tokens."""
    events: list[Event] = []
    for place, row in rows:
        with reading(place):
            if as_object(row).get("type") != "response_item":
                continue
            item = as_object(row.get("payload"), "`payload`")
            if item.get("type") not in _BOOKKEEPING:
                events += map(_as_its_hook_sees_it, events_of(item))
    yield LoggedRun(None, events)


def _as_its_hook_sees_it(event: Event) -> Event:
    if not isinstance(event, Called) or not isinstance(arguments := event.arguments, dict):
        return event
    if event.tool in _SHELLS:
        folder = arguments.get("workdir") or arguments.get("working_directory")
        return shell_call(event, arguments.get("cmd", arguments.get("command")), folder)
    if event.tool == "apply_patch" and "input" in arguments:
        return event._replace(arguments={"command": arguments["input"]})
    return event
