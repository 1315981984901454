"""Putting the spans of a trace together as one conversation.

Each span of a model call repeats the conversation so far, and each span of a tool repeats a call that the
model asked for. Every event must come out once, and no call may be lost.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from sayso.replay.events import Called, Event, Returned, called, returned
from sayso.replay.formats.rows import LoggedRun, reading


class ToolSpan(NamedTuple):
    """One run of a tool. Its `call_id` and `arguments` are None if the tracer left them out."""

    call_id: Any
    tool: Any
    arguments: Any
    result: Any
    failed: bool


class Span(NamedTuple):
    """A span of a tool, or of a model call with the events in its input and output."""

    place: str
    trace: str
    start: str  # sorts in order of time
    content: ToolSpan | list[Event]
    tools: Any = None


class _Conversation:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self._counts: Counter[object] = Counter()
        self._unanswered: defaultdict[str, list[Called]] = defaultdict(list)

    def add_model_call(self, events: list[Event]) -> None:
        counts: Counter[object] = Counter()
        for event in events:
            key = _identity(event)
            counts[key] += 1
            if counts[key] > self._counts[key]:
                self._append(event)

    def add_tool(self, span: ToolSpan) -> None:
        call = called(span.call_id or f"span {len(self.events)}", span.tool, span.arguments)
        waiting = self._unanswered[call.tool]
        asked = next((each for each in waiting if _is_same_call(each, call, span)), None)
        if asked is None and span.arguments is None:
            raise ValueError(
                f"the span of {call.tool[:100]} has no arguments: turn on the tracer's recording of content"
            )
        if asked is None:
            asked = call
            self._append(call)
        waiting.remove(asked)
        self._append(returned(asked.id, span.result, span.failed))

    def _append(self, event: Event) -> None:
        self.events.append(event)
        self._counts[_identity(event)] += 1
        if isinstance(event, Called):
            self._unanswered[event.tool].append(event)


def _identity(event: Event) -> object:
    if isinstance(event, Called):
        return "call", event.id, event.tool
    if isinstance(event, Returned):
        return "result", event.id
    return type(event), event.text


def _is_same_call(asked: Called, ran: Called, span: ToolSpan) -> bool:
    if span.call_id:
        return asked.id == ran.id
    return span.arguments is None or asked.arguments == ran.arguments


def runs_of(spans: list[Span]) -> Iterator[LoggedRun]:
    """Yield one run for each trace."""
    traces: defaultdict[str, list[Span]] = defaultdict(list)
    for span in sorted(spans, key=lambda span: span.start):
        traces[span.trace].append(span)
    for trace, its_spans in traces.items():
        conversation = _Conversation()
        for span in its_spans:
            if isinstance(span.content, ToolSpan):
                with reading(span.place):
                    conversation.add_tool(span.content)
            else:
                conversation.add_model_call(span.content)
        tools = next((span.tools for span in its_spans if span.tools), None)
        yield LoggedRun(trace, conversation.events, tools)
