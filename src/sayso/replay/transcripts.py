"""Reading runs from JSON or JSON Lines, one at a time."""

import io
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import IO, Any, NamedTuple

from sayso import wire
from sayso.authority.call import plain
from sayso.claims import Write
from sayso.errors import ConfigError
from sayso.pipeline import as_write
from sayso.replay.events import Called, Event, Said, events_of, is_message, text_of, unread_fields
from sayso.replay.unread import decoded, unread_calls

MAX_DOCUMENT = 256_000_000  # characters of one line, or of a file that is one JSON document
_HOLD_NO_CALLS = ("system", "instructions", "expected")  # the prompt, and the writes that ought to be made


class Transcript(NamedTuple):
    id: str
    events: Iterable[Event]  # to be read once
    expected: list[Write] | None = None
    from_ledger: bool = False  # so it has pseudonyms for personal data, and no results


def _values(file: IO[bytes], name: str) -> Iterator[tuple[str, Any]]:
    """Each JSON value of the file, with its place."""
    buffered = io.BufferedReader(file)  # type: ignore[type-var]
    text = io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)))
    is_first = True
    try:
        for number, line in enumerate(iter(lambda: text.readline(MAX_DOCUMENT), ""), 1):
            if not line.strip():
                continue
            place = f"{name}:{number}"
            try:
                value = wire.loads(line.rstrip(), place)
            except ConfigError:
                if not is_first and len(line) < MAX_DOCUMENT:
                    raise
                # A first line that is no whole value opens one document.
                line = "\n" * (number - 1) + line + text.read(MAX_DOCUMENT + 1 - len(line))
                if len(line) > MAX_DOCUMENT:
                    problem = f"over {MAX_DOCUMENT} characters; put one run on each line"
                    raise ConfigError(f"{place}: {problem}") from None
                place, value = name, wire.loads(line, name)
            is_first = False
            yield place, value
    except UnicodeError as error:
        raise ConfigError(f"{name}: not Unicode text: {error}") from None
    finally:
        text.detach().detach()  # the file is the caller's to close


def _malformed(place: str, problem: object) -> ConfigError:
    return ConfigError(f"{place}: {problem}", code="malformed")


def _events(messages: list[tuple[str, Any]]) -> list[Event]:
    events: list[Event] = []
    for place, message in messages:
        try:
            events += events_of(message)
        except ValueError as error:
            raise _malformed(place, error) from None
    calls = _calls_in(events)
    for place, message in messages:
        if rest := unread_fields(message):
            _refuse_unread_calls(place, rest, calls)
    return events


def _calls_in(events: list[Event]) -> set[tuple[str, str]]:
    return {(event.id, event.tool) for event in events if isinstance(event, Called)}


def _refuse_unread_calls(
    place: str, rest: dict[str, Any], calls: set[tuple[str, str]], skipped: Collection[int] = ()
) -> None:
    """Raise if `rest` holds a call. A log may repeat one of the `calls` that were read, under its id."""
    for path, call_id, tool in unread_calls(rest, skipped):
        if (call_id, tool) not in calls:
            raise _malformed(
                place,
                f"{path[:200]} looks like a call of {tool[:100] or 'a tool'},"
                " in a format that replay does not read; convert the log to OpenAI or Anthropic messages",
            )


def _answers(response: Any) -> list[Any]:
    """The messages in a model's response, or none if it is in no format that we know."""
    match response:
        case {"choices": list(choices)} if all(isinstance(choice, dict) for choice in choices):
            return [choice.get("message") for choice in choices]
        case {"message": {"role": _} as message}:  # Ollama
            return [message]
        case {"output": list(items)} if all(map(is_message, items)):
            return items
        case {"role": "assistant"}:
            return [response]
        case {"content": list(parts)} if all(isinstance(part, dict) and "type" in part for part in parts):
            return [{"role": "assistant", "content": parts}]  # Anthropic
    return []


def _messages(run: dict[str, Any], place: str) -> tuple[list[Any], dict[str, Any]]:
    """Return a run's messages, with any answer that is logged beside them, and the rest of the run."""
    rest = {key: value for key, value in run.items() if key not in _HOLD_NO_CALLS}
    messages = rest.pop("messages", None)
    if messages is None and run.keys() & {"input", "output"}:  # a request and response of the Responses API
        given = rest.pop("input", None) or []
        output = rest.pop("output", None) or []
        if isinstance(given, str):
            given = [{"role": "user", "content": given}]
        if isinstance(given, list) and isinstance(output, list):
            messages = given + output
    if not isinstance(messages, list):
        raise _malformed(place, "expected a list of messages, or an object with `messages`")
    for key in ("response", "completion"):
        rest[key] = decoded(rest.get(key))
    if "messages" not in run and run.get("output"):
        return messages, rest
    beside = {key: value for key, value in rest.items() if key != "role"}
    answers = _answers(rest["response"]) or _answers(rest["completion"]) or _answers(beside)
    return [*messages, *answers], rest


def _transcript(value: Any, place: str) -> Transcript:
    run = value if isinstance(value, dict) else {"messages": value}
    messages, rest = _messages(run, place)
    events = _events([(f"{place}: message {n}", message) for n, message in enumerate(messages, 1)])
    read = {id(part) for message in messages for part in (message, message.get("content")) if part}
    _refuse_unread_calls(place, rest, _calls_in(events), read)
    if isinstance(system := text_of(run.get("system") or run.get("instructions")), str):
        events.insert(0, Said(system))
    try:
        if not isinstance(expected := run.get("expected"), list | None):
            raise ConfigError("expected a list of writes")
        writes = None if expected is None else list(map(as_write, expected))
        for write in writes or ():
            plain(write.arguments)  # refuses what nests too deep
    except (ConfigError, ValueError) as error:
        raise ConfigError(f"{place}: `expected`: {error}") from None
    return Transcript(str(run.get("id", place)), events, writes)


def _tool_list(value: Any) -> Any:
    """The tools of an MCP `tools/list` result, or of the response around one."""
    if not isinstance(value, dict) or value.keys() & {"messages", "input", "output", "role"}:
        return None
    return _tool_list(value["result"]) if "jsonrpc" in value and "result" in value else value.get("tools")


def read_transcripts(
    file: IO[bytes], name: str, on_tools: Callable[[Any, str], None] | None = None
) -> Iterator[Transcript]:
    """A run is a list of messages or an object with `messages`. Lines of single messages make one run.

    With `on_tools`, the file may also hold MCP tool lists. It is given each, and its place.
    """
    loose: list[tuple[str, Any]] = []
    count = 0
    for place, value in _values(file, name):
        if on_tools and (tools := _tool_list(value)) is not None:
            count += 1
            on_tools(tools, place)
        elif is_message(value):
            loose.append((place, value))
        elif isinstance(value, list) and not any(map(is_message, value)):
            for number, run in enumerate(value, 1):
                count += 1
                yield _transcript(run, f"{place}: run {number}")
        else:
            count += 1
            yield _transcript(value, place)
    if loose and count:
        raise _malformed(loose[0][0], "a single message among whole runs")
    if loose:
        yield Transcript(name, _events(loose))
    elif not count:
        raise ConfigError(f"{name} holds no transcript", code="malformed")
