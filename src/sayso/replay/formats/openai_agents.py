"""Traces of the OpenAI Agents SDK: what `export()` returns for each trace and span."""

from collections.abc import Iterable, Iterator
from typing import Any

from sayso.replay.events import Event, events_of, objects_in
from sayso.replay.formats.rows import LoggedRun, Row, as_object, reading
from sayso.replay.formats.spans import Span, ToolSpan, runs_of


def starts_log(row: dict[str, Any]) -> bool:
    """Whether this is a trace, a span, or a batch of them as the SDK's exporter posts it."""
    match row:
        case {"object": "trace" | "trace.span"} | {"data": [{"object": "trace" | "trace.span"}, *_]}:
            return True
    return False


def read_log(rows: Iterable[Row]) -> Iterator[LoggedRun]:
    """Yield one run for each trace."""
    spans: list[Span] = []
    for place, row in rows:
        with reading(place):
            for item in objects_in(as_object(row).get("data", [row]), "data"):
                if item.get("object") != "trace" and (content := _content(item)):
                    spans.append(Span(place, str(item.get("trace_id")), str(item.get("started_at")), content))
    return runs_of(spans)


def _content(span: dict[str, Any]) -> ToolSpan | list[Event]:
    data = as_object(span.get("span_data"), "`span_data`")
    if data.get("type") == "function":
        return ToolSpan(
            None, data.get("name"), data.get("input"), data.get("output"), bool(span.get("error"))
        )
    if data.get("type") != "generation":
        return []
    messages = list(objects_in(data.get("input"), "input"))
    for answer in objects_in(data.get("output"), "output"):
        # A streamed answer is recorded as a whole response of the Responses API.
        messages += objects_in(answer.get("output", [answer]), "output")
    return [event for message in messages for event in events_of(message)]
