"""Readers for the logs of agent frameworks, tracers and coding agents. Each file reads one format.

A format of messages is recognised message by message. A format of logs is recognised by a file's first row.
A reader raises `ValueError` for what it does not understand, and hands back the fields that it did not
look at, so that they can be searched for calls.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sayso.replay import events
from sayso.replay.events import Event
from sayso.replay.formats import (
    claude_code,
    codex,
    gemini,
    gemini_cli,
    langchain,
    openai_agents,
    opentelemetry,
    pydantic_ai,
)
from sayso.replay.formats.rows import LoggedRun, Row

LogReader = Callable[[Iterable[Row]], Iterator[LoggedRun]]
_MESSAGE_FORMATS = (pydantic_ai, opentelemetry, gemini, langchain)
_LOG_FORMATS = (claude_code, codex, gemini_cli, opentelemetry, openai_agents)


def is_message(value: Any) -> bool:
    """Whether a value is one message, in any format."""
    if not isinstance(value, dict):
        return False
    return events.is_message(value) or any(each.is_message(value) for each in _MESSAGE_FORMATS)


def read_message(message: Any) -> tuple[list[Event], dict[str, Any]]:
    """Return the events in one message of any format, and the fields that were not read."""
    if isinstance(message, dict) and ("parts" in message or "role" not in message):
        for each in _MESSAGE_FORMATS:
            if each.is_message(message):
                return each.events_of(message), each.unread_fields(message)
    return events.events_of(message), events.unread_fields(message)


def log_reader(first_row: Any) -> LogReader | None:
    """Return the reader for a file that starts with this row, if it is a trace or a coding agent's log."""
    if not isinstance(first_row, dict):
        return None
    return next((each.read_log for each in _LOG_FORMATS if each.starts_log(first_row)), None)
