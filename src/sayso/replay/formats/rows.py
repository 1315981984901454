"""What the readers of logs share: their input, their output, and how they report a bad row."""

import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sayso.errors import ConfigError
from sayso.replay.events import Called, Event
from sayso.replay.unread import unread_calls

Row = tuple[str, Any]  # a place in a file, and the JSON value there
SHELL_TOOL = "Bash"


class LoggedRun(NamedTuple):
    """One run in a log."""

    id: str | None  # None where the whole file is the run
    events: list[Event]
    tools: Any = None  # the definitions of the tools that the model was offered


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Turn a reader's `ValueError` into an error that names the place."""
    try:
        yield
    except ConfigError:
        raise
    except ValueError as error:
        raise ConfigError(f"{place}: {error}", code="malformed") from None


def as_object(value: Any, what: str = "the row") -> dict[str, Any]:
    """Return a value that must be a JSON object."""
    if not isinstance(value, dict):
        raise ValueError(f"{what} is not an object")
    return value


def calls_in(events: Iterable[Event]) -> set[tuple[str, str]]:
    """Return the id and the tool of each call."""
    return {(event.id, event.tool) for event in events if isinstance(event, Called)}


def refuse_unread_calls(
    place: str, rest: dict[str, Any], calls: set[tuple[str, str]], skipped: Collection[int] = ()
) -> None:
    """Raise if `rest` holds a call. A log may repeat one of the `calls` that were read, under its id."""
    for path, call_id, tool in unread_calls(rest, skipped):
        if (call_id, tool) not in calls:
            raise ConfigError(
                f"{place}: {path[:200]} looks like a call of {tool[:100] or 'a tool'},"
                " in a format that replay does not read; convert the log to OpenAI or Anthropic messages",
                code="malformed",
            )


def shell_call(call: Called, command: Any, folder: Any) -> Called:
    """Return a coding agent's shell call as a call of `Bash`, so that one policy serves every client."""
    if isinstance(command, list):
        command = shlex.join(map(str, command))
    if not isinstance(command, str):
        return call._replace(tool=SHELL_TOOL, arguments="they hold no command")
    if folder:
        command = f"cd {shlex.quote(str(folder))}\n{command}"
    return call._replace(tool=SHELL_TOOL, arguments={"command": command})
