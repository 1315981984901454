"""Reading runs from JSON or JSON Lines, one at a time.

This module finds the runs and their messages in a file. `formats` turns the messages into events.
A file that may hold a call which was not read is an error, never a run with fewer calls.
"""

import io
import json
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import IO, Any, NamedTuple

from sayso import wire
from sayso.authority.call import plain
from sayso.claims import Write
from sayso.errors import ConfigError
from sayso.pipeline import as_write
from sayso.replay.events import Event, Said, text_of
from sayso.replay.formats import LogReader, is_message, log_reader, read_message
from sayso.replay.formats.rows import Row, calls_in, reading, refuse_unread_calls
from sayso.replay.offered import OfferedTool, offered_tools
from sayso.replay.unread import decoded

MAX_DOCUMENT = 256_000_000  # characters of one line, or of a file that is one JSON document
_PROMPTS = ("system", "instructions", "systemInstruction", "system_instruction")
_HOLD_NO_CALLS = (*_PROMPTS, "expected")  # `expected` holds the writes that ought to be made
_BETWEEN_DOCUMENTS = r"(?m)(?<=^\})\s+(?=^\{)"  # as OpenTelemetry's console exporter prints them


class Transcript(NamedTuple):
    """One recorded run."""

    id: str
    events: Iterable[Event]  # to be read once
    expected: list[Write] | None = None
    from_ledger: bool = False  # so it has pseudonyms for personal data, and no results
    tools: tuple[OfferedTool, ...] = ()  # those that the model was offered, if the log says


def _values(file: IO[bytes], name: str) -> Generator[Row, None, None]:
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
                yield from _documents(line, name)
                return
            is_first = False
            yield place, value
    except UnicodeError as error:
        raise ConfigError(f"{name}: not Unicode text: {error}") from None
    finally:
        text.detach().detach()  # the file is the caller's to close


def _documents(text: str, name: str) -> Iterator[Row]:
    documents = re.split(_BETWEEN_DOCUMENTS, text)
    for number, document in enumerate(documents, 1):
        place = f"{name}: document {number}" if documents[1:] else name
        try:
            value = wire.loads(document, place)
        except ConfigError as error:
            advice = "Save each run's messages as JSON, in a file or on a line of their own"
            raise ConfigError(f"{error}. {advice}", code=error.code) from None
        yield place, value


def _malformed(place: str, problem: object) -> ConfigError:
    return ConfigError(f"{place}: {problem}", code="malformed")


def _events(messages: list[Row]) -> list[Event]:
    events: list[Event] = []
    unread = []
    for place, message in messages:
        try:
            its_events, rest = read_message(message)
        except ValueError as error:
            raise _malformed(place, error) from None
        events += its_events
        if rest:
            unread.append((place, rest))
    calls = calls_in(events)
    for place, rest in unread:
        refuse_unread_calls(place, rest, calls)
    return events


def _answers(response: Any) -> list[Any]:
    """The messages in a model's response, or none if it is in no format that we know."""
    match response:
        case {"choices": list(choices)} if all(isinstance(choice, dict) for choice in choices):
            return [choice.get("message") for choice in choices]
        case {"candidates": [{"content": dict(content)}, *_]}:  # Gemini
            return [content]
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
    messages = rest.pop("contents" if "contents" in run else "messages", None)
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


def _system_prompt(run: dict[str, Any], place: str) -> list[Event]:
    prompt = text_of(next((run[key] for key in _PROMPTS if run.get(key)), None))
    if isinstance(prompt, str):
        return [Said(prompt)]
    if is_message(prompt):
        with reading(place):
            return read_message(prompt)[0]
    return []


def _transcript(value: Any, place: str) -> Transcript:
    run = value if isinstance(value, dict) else {"messages": value}
    messages, rest = _messages(run, place)
    events = _events([(f"{place}: message {n}", message) for n, message in enumerate(messages, 1)])
    read = {id(part) for message in messages for part in (message, message.get("content")) if part}
    refuse_unread_calls(place, rest, calls_in(events), read)
    events = _system_prompt(run, place) + events
    try:
        if not isinstance(expected := run.get("expected"), list | None):
            raise ConfigError("expected a list of writes")
        writes = None if expected is None else list(map(as_write, expected))
        for write in writes or ():
            plain(write.arguments)  # refuses what nests too deep
    except (ConfigError, ValueError) as error:
        raise ConfigError(f"{place}: `expected`: {error}") from None
    return Transcript(str(run.get("id", place)), events, writes, tools=offered_tools(run.get("tools")))


def _tool_list(value: Any) -> Any:
    """The tools of an MCP `tools/list` result, or of the response around one."""
    if not isinstance(value, dict) or value.keys() & {"messages", "contents", "input", "output", "role"}:
        return None
    return _tool_list(value["result"]) if "jsonrpc" in value and "result" in value else value.get("tools")


def _logged(reader: LogReader, rows: Iterable[Row], name: str) -> Iterator[Transcript]:
    """Yield the runs of a trace or of a coding agent's log. Its rows may also stand in a list."""
    count = 0
    for run in reader((place, row) for place, value in rows for row in _as_list(value)):
        count += 1
        yield Transcript(run.id or name, run.events, tools=offered_tools(run.tools))
    if not count:
        raise _malformed(name, "no span holds a message or a call: turn on the tracer's recording of content")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def read_transcripts(
    file: IO[bytes], name: str, on_tools: Callable[[Any, str], None] | None = None
) -> Iterator[Transcript]:
    """Yield the runs in a file of transcripts, a trace, or a coding agent's log.

    A run is a list of messages or an object with `messages`. Lines of single messages make one run.
    With `on_tools`, the file may also hold MCP tool lists. It is given each, and its place.
    """
    # Closed here, so that after an error the reader lets go of the file before the caller closes it.
    with closing(_values(file, name)) as values:
        yield from _transcripts(values, name, on_tools)


def _transcripts(
    rest: Iterator[Row], name: str, on_tools: Callable[[Any, str], None] | None
) -> Iterator[Transcript]:
    first = next(rest, None)
    if first is None:
        raise ConfigError(f"{name} holds no transcript", code="malformed")
    rows = chain([first], rest)
    if reader := log_reader(next(iter(_as_list(first[1])), None)):
        yield from _logged(reader, rows, name)
        return
    loose: list[Row] = []
    count = 0
    for place, value in rows:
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
