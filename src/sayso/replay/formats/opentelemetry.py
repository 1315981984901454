"""OpenTelemetry's GenAI spans, as OTLP JSON or as the Python SDK's `span.to_json()`."""

from collections.abc import Iterable, Iterator
from typing import Any

from sayso.replay.events import Event, called, objects_in, other_part, returned, spoken
from sayso.replay.formats.rows import LoggedRun, Row, as_object, reading, refuse_unread_calls
from sayso.replay.formats.spans import Span, ToolSpan, runs_of
from sayso.replay.unread import decoded

_FAILED = ("ERROR", "STATUS_CODE_ERROR", 2)
# An agent's span starts first but holds the last answer, which its model calls also hold.
_WHOLE_AGENT = ("invoke_agent", "invoke_workflow")


def is_message(value: dict[str, Any]) -> bool:
    """Whether this is a message as `gen_ai.input.messages` holds them: its parts have a `type`."""
    match value:
        case {"role": str(), "parts": [{"type": str()}, *_]}:
            return True
    return False


def unread_fields(message: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that `events_of` does not look at."""
    return {key: value for key, value in message.items() if key != "parts"}


def events_of(message: dict[str, Any]) -> list[Event]:
    """Return the events in one message."""
    role = str(message.get("role"))
    events: list[Event] = []
    for part in objects_in(message.get("parts"), "parts"):
        kind = str(part.get("type"))
        call_id = part.get("id") or part.get("name")
        if kind == "text" and "content" not in part:
            raise ValueError("its text was left out: turn on the tracer's recording of content")
        if kind == "text" and role == "tool":
            events.append(returned(call_id, part.get("content")))
        elif kind == "text":
            events += spoken(role, part.get("content"))
        elif kind == "tool_call":
            events.append(called(call_id, part.get("name"), part.get("arguments")))
        elif kind == "tool_call_response":
            events.append(returned(call_id, part.get("response", part.get("result"))))
        else:
            events += other_part(role, kind)
    return events


def starts_log(row: dict[str, Any]) -> bool:
    """Whether this is a span, or an OTLP export of spans."""
    return "resourceSpans" in row or row.keys() >= {"context", "attributes", "start_time"}


def read_log(rows: Iterable[Row]) -> Iterator[LoggedRun]:
    """Yield one run for each trace that holds a model call or a tool call."""
    spans: list[Span] = []
    for place, row in rows:
        with reading(place):
            for span in _spans_in(as_object(row)):
                spans += _read_span(place, span)
    return runs_of(spans)


def _spans_in(row: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield each span in the shape that the Python SDK prints."""
    if "resourceSpans" not in row:
        yield row
    for resource in objects_in(row.get("resourceSpans"), "resourceSpans"):
        for scope in objects_in(resource.get("scopeSpans"), "scopeSpans"):
            for span in objects_in(scope.get("spans"), "spans"):
                yield {
                    "context": {"trace_id": span.get("traceId")},
                    "start_time": str(span.get("startTimeUnixNano")).zfill(20),
                    "status": {"status_code": as_object(span.get("status", {}), "`status`").get("code")},
                    "attributes": _pairs(span.get("attributes")),
                }


def _pairs(listed: Any) -> dict[str, Any]:
    return {str(pair.get("key")): _value(pair.get("value")) for pair in objects_in(listed, "attributes")}


def _value(wrapped: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    match wrapped:
        case {"kvlistValue": dict(inner)}:
            return _pairs(inner.get("values"))
        case {"arrayValue": dict(inner)}:
            return [_value(each) for each in objects_in(inner.get("values"), "values")]
        case {"intValue": str(digits)}:
            return int(digits)
    return next(iter(as_object(wrapped or {}, "an attribute's value").values()), None)


def _read_span(place: str, span: dict[str, Any]) -> list[Span]:
    attributes = as_object(span.get("attributes") or {}, "`attributes`")
    trace = str(as_object(span.get("context"), "`context`").get("trace_id"))
    start = str(span.get("start_time"))
    operation = attributes.get("gen_ai.operation.name")
    if operation == "execute_tool":
        status = as_object(span.get("status", {}), "`status`").get("status_code")
        tool = ToolSpan(
            call_id=attributes.get("gen_ai.tool.call.id"),
            tool=attributes.get("gen_ai.tool.name"),
            arguments=attributes.get("gen_ai.tool.call.arguments"),
            result=attributes.get("gen_ai.tool.call.result"),
            failed=status in _FAILED,
        )
        return [Span(place, trace, start, tool)]
    events = _model_events(attributes)
    if operation in _WHOLE_AGENT:
        last = Span(place, trace, "~", events)  # sorts after every time
        return [last] if events else []
    if not events:
        refuse_unread_calls(place, attributes, set())
        return []
    return [Span(place, trace, start, events, decoded(attributes.get("gen_ai.tool.definitions")))]


def _model_events(attributes: dict[str, Any]) -> list[Event]:
    instructions = decoded(attributes.get("gen_ai.system_instructions"))
    if isinstance(instructions, str):
        instructions = [{"type": "text", "content": instructions}]
    events = events_of({"role": "system", "parts": instructions})
    for key in ("gen_ai.input.messages", "gen_ai.output.messages"):
        for message in objects_in(decoded(attributes.get(key)), key):
            if "parts" not in message:
                raise ValueError(f"a message in `{key}` has no `parts`")
            events += events_of(message)
    return events
