"""What recorded calls and tool lists show of each tool, kept in a fixed amount of memory.

A refused call teaches nothing. Otherwise an agent could widen a draft just by trying.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Struct

from sayso.authority.amounts import ZERO, amount
from sayso.authority.call import leaves
from sayso.authority.limits import MODEL
from sayso.drafting import names
from sayso.drafting.values import MAX_DEPTH, MAX_FIELDS, Values
from sayso.errors import ConfigError
from sayso.replay import Transcript
from sayso.replay.events import Called, Event, Replied, Returned, Said
from sayso.replay.unread import decoded

MAX_TOOLS = 2000
_SAMPLE = 200  # of each tool's calls and results, for the costlier questions
_RECENT_TEXTS = 100  # of a run, in which an argument's source is looked for
_RECENT_TASK = 100_000  # characters of the human's words, likewise
# The words of a result that tells nothing but that the call worked.
_ACKNOWLEDGEMENT = r"(?i)ok|true|done|success|succeeded|successful|status|result|message"


class Listed(Struct, rename="camel"):
    """A tool in an MCP server's list."""

    class Schema(Struct):
        """The JSON Schema of its arguments."""

        properties: dict[str, dict[str, Any] | bool] = {}
        required: list[str] = []

    name: str
    input_schema: Schema
    description: str | None = None
    annotations: dict[str, Any] | None = None


class ToolUsage:
    """All that is known of one tool."""

    def __init__(self) -> None:
        self.calls = 0
        self.arguments = Values()
        self.results = 0  # those in the sample that were no error and not empty
        self.structured_results = 0
        self.acknowledgements = 0
        self.listed: Listed | None = None
        self.description = ""
        self.properties: dict[str, dict[str, Any]] = {}  # the schema of each argument

    @property
    def hints(self) -> dict[str, Any]:
        """The annotations that its MCP server gave it."""
        return (self.listed and self.listed.annotations) or {}

    @property
    def only_acknowledges(self) -> bool:
        """Whether it was seen to return something, and never more than "done" or `{"ok": true}`."""
        return 0 < self.results == self.acknowledgements

    @property
    def argument_names(self) -> list[str]:
        """The arguments that were passed or are in its schema, and that a policy can name."""
        return list(filter(names.is_field, dict.fromkeys([*self.arguments.members, *self.properties])))

    def values_of(self, name: str) -> Values:
        """Return what was passed as one argument, which is nothing if only a schema has it."""
        return self.arguments.members.get(name) or Values()

    def describe(self, description: str, properties: dict[str, Any]) -> None:
        """Take in its definition."""
        self.description = description[:1000]
        for name, schema in list(properties.items())[:MAX_FIELDS]:
            self.properties[name] = schema if isinstance(schema, dict) else {}

    def add_call(self, arguments: dict[str, Any], task: str, earlier: deque[str]) -> None:
        """Take in a call.

        `task` has the human's words so far. `earlier` has those and the results, in lower case.
        """
        self.calls += 1
        self.arguments.add(arguments)
        if self.calls > _SAMPLE or not earlier:
            return
        for name, value in arguments.items():
            values = self.arguments.members.get(name)
            if values is None:
                continue
            values.note_told(value, task)
            if type(value) is str:
                values.note_source(value, earlier)

    def add_result(self, content: Any) -> None:
        """Take in what a call returned."""
        if self.results < _SAMPLE:
            self.results += 1
            data = decoded(content)
            self.structured_results += isinstance(data, dict | list)
            self.acknowledgements += _is_acknowledgement(data)


class Survey:
    """What a set of runs and tool lists shows."""

    def __init__(self) -> None:
        self.tools: defaultdict[str, ToolUsage] = defaultdict(ToolUsage)
        self.runs = 0
        self.paying_runs = 0
        self.most_calls = 0
        self.most_usd = ZERO
        self.from_ledger = False

    def _usage(self, tool: str) -> ToolUsage:
        if tool not in self.tools and len(self.tools) >= MAX_TOOLS:
            raise ConfigError(f"more than {MAX_TOOLS:,} tools; take one agent's calls at a time")
        return self.tools[tool]

    def add_tools(self, tools: Any, place: str) -> None:
        """Take in an MCP server's list of tools."""
        try:
            for listed in msgspec.convert(tools, list[Listed]):
                usage = self._usage(listed.name)
                usage.listed = listed
                usage.describe(listed.description or "", listed.input_schema.properties)
        except ValueError as error:
            raise ConfigError(f"{place}: not an MCP tool list: {error}") from None

    def add(self, transcript: Transcript) -> None:
        """Take in one run."""
        deque(self.watching(transcript), maxlen=0)

    def watching(self, transcript: Transcript) -> Iterator[Event]:
        """Yield a run's events, and learn from them as they pass."""
        calls = 0
        usd = ZERO
        asked: dict[str | None, ToolUsage] = {}
        earlier: deque[str] = deque(maxlen=_RECENT_TEXTS)
        task = ""
        for event in transcript.events:
            yield event
            # A budget counts model calls too. A transcript shows them only by their outcome.
            calls += isinstance(event, Called | Replied) and not transcript.from_ledger
            if isinstance(event, Said):
                earlier.append(event.text.lower())
                task = f"{task}\n{event.text}"[-_RECENT_TASK:]
            elif isinstance(event, Called) and event.ran and isinstance(event.arguments, dict):
                asked[event.id] = self._usage(event.tool)
                arguments = {} if event.tool.startswith(MODEL) else event.arguments
                asked[event.id].add_call(arguments, task, earlier)
                calls += 1
                usd += max(_paid(event.tool, event.arguments), Decimal(event.usd))
            elif isinstance(event, Returned) and event.content:
                earlier.append(str(event.content).lower())
                if event.id in asked and not event.failed:
                    asked.pop(event.id).add_result(event.content)
        for offered in transcript.tools:
            if offered.name in self.tools:
                self.tools[offered.name].describe(offered.description, offered.properties)
        self.runs += 1
        self.paying_runs += usd > 0
        self.from_ledger |= transcript.from_ledger
        self.most_calls = max(self.most_calls, calls)
        self.most_usd = max(self.most_usd, usd)


def _is_acknowledgement(data: Any) -> bool:
    texts = [str(leaf).rstrip(".!") for leaf in leaves(data) if leaf is not True]
    return bool(texts) and all(re.fullmatch(_ACKNOWLEDGEMENT, text) for text in texts)


def _paid(tool: str, arguments: dict[str, Any]) -> Decimal:
    if not names.READS.isdisjoint(names.tool_words(tool)[:1]):
        return ZERO
    return sum(_amounts(arguments, "", 0), ZERO)


def _amounts(value: Any, name: str, depth: int) -> Iterator[Decimal]:
    """Yield each number that stands under a name for money."""
    if depth > MAX_DEPTH:
        return
    if type(value) is dict:
        for key, member in value.items():
            yield from _amounts(member, key, depth + 1)
    elif type(value) is list:
        for member in value:
            yield from _amounts(member, name, depth + 1)
    elif names.ends_in(name, names.MONEY):
        yield amount(value) or ZERO
