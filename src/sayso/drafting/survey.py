"""What recorded calls and tool lists show of each tool, kept in a fixed amount of memory."""

import posixpath
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from sayso.authority.amounts import ZERO, amount, number
from sayso.authority.hosts import WEB_SCHEMES, is_url
from sayso.authority.limits import MODEL
from sayso.drafting import names
from sayso.errors import ConfigError
from sayso.replay import Transcript
from sayso.replay.events import Called, Event, Returned

MAX_TOOLS, MAX_FIELDS, MAX_DEPTH = 2000, 200, 4
MAX_CHOICES = 12  # more values or hosts than this are no list
_RESULTS_READ = 1000  # of each tool


def _hosts_entry(url: str) -> str:
    """The entry of `hosts` that would allow a URL."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    return host if parts.scheme in WEB_SCHEMES else f"{parts.scheme}://{host}"


class Values:
    """All that was passed at one place in a tool's arguments."""

    def __init__(self) -> None:
        self.kinds: Counter[str] = Counter()
        self.choices: Counter[Any] = Counter()  # words, booleans, or the hosts of URLs
        self.low, self.high = Decimal("inf"), Decimal("-inf")
        self.folder: str | None = None  # what all the words have in common, if they are paths
        self.members: dict[str, Values] = {}

    def add(self, value: Any, depth: int = 0) -> None:
        kind = type(value).__name__
        choice: str | bool | None = value if type(value) is bool else None
        if type(value) is str:
            kind = "url" if is_url(value) else "prose" if " " in value or "\n" in value else "word"
            choice = value[:300] if kind == "word" else ""
            with suppress(ValueError):
                choice = _hosts_entry(value)[:300] if kind == "url" else choice
            if self.folder != "":
                self.folder = _common_folder(self.folder or value, value)
        elif (exact := number(value)) is not None and amount(exact.copy_abs()) is not None:
            kind, self.low, self.high = "number", min(self.low, exact), max(self.high, exact)
        elif type(value) in (dict, list) and depth < MAX_DEPTH:
            # A nested field that the first value lacks can have no rule, so it is not followed.
            is_open = depth == 0 or type(value) is list or not self.kinds
            for key, member in value.items() if type(value) is dict else (("*", each) for each in value):
                if is_open and key not in self.members and len(self.members) < MAX_FIELDS:
                    self.members[key] = Values()
                if key in self.members:
                    self.members[key].add(member, depth + 1)
        self.kinds[kind] += 1
        if choice is not None and len(self.choices) <= MAX_CHOICES:
            self.choices[choice] += 1

    def places(self, path: str = "", always: bool = True) -> Iterator[tuple[str, "Values", bool]]:
        """Each place below this one that a rule can name, and whether every call has it."""
        for key, inner in self.members.items():
            in_list = key == "*" and "dict" not in self.kinds
            if in_list or names.is_field(key):
                whole = always and len(self.kinds) == 1
                whole &= in_list or inner.kinds.total() == self.kinds.total()
                yield path + key, inner, whole
                yield from inner.places(f"{path}{key}.", whole)


def _common_folder(one: str, other: str) -> str:
    try:
        return posixpath.commonpath([posixpath.normpath(path) for path in (one, other)])[:4096]
    except ValueError:  # one is absolute and one is not
        return ""


class Listed(Struct, rename="camel"):
    """A tool in an MCP server's list."""

    class Schema(Struct):
        properties: dict[str, dict[str, Any] | bool] = {}
        required: list[str] = []

    name: str
    input_schema: Schema
    annotations: dict[str, Any] | None = None


class Usage:
    def __init__(self) -> None:
        self.calls = self.results = 0
        self.arguments = Values()
        self.listed: Listed | None = None
        self.is_token: dict[str, bool] = {}  # by result field: whether it always held one word or number
        self.passed_on: set[str] = set()  # the result fields whose value a write then took

    @property
    def hints(self) -> dict[str, Any]:
        return (self.listed and self.listed.annotations) or {}

    @property
    def properties(self) -> dict[str, dict[str, Any]]:
        given = self.listed.input_schema.properties if self.listed else {}
        return {name: each if isinstance(each, dict) else {} for name, each in given.items()}


def _fields(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each field of a result or of arguments, with its path as `trusted` spells it."""
    if type(value) is list and depth < 2 * MAX_DEPTH:
        for member in value:
            yield from _fields(member, path, depth + 1)
        return
    yield path[1:], value
    if type(value) is dict and depth < 2 * MAX_DEPTH:
        is_index = all(type(member) is dict for member in value.values())
        for key, member in value.items():
            yield from _fields(
                member, f"{path}.{key if names.is_field(key) and not is_index else '*'}", depth + 1
            )


class Survey:
    def __init__(self) -> None:
        self.tools: defaultdict[str, Usage] = defaultdict(Usage)
        self.runs = self.most_calls = 0
        self.most_usd = ZERO
        self.from_ledger = False

    def _usage(self, tool: str) -> Usage:
        if tool not in self.tools and len(self.tools) >= MAX_TOOLS:
            raise ConfigError(f"more than {MAX_TOOLS:,} tools; take one agent's calls at a time")
        return self.tools[tool]

    def add_tools(self, tools: Any, place: str) -> None:
        try:
            for listed in msgspec.convert(tools, list[Listed]):
                self._usage(listed.name).listed = listed
        except ValueError as error:
            raise ConfigError(f"{place}: not an MCP tool list: {error}") from None

    def add(self, transcript: Transcript) -> None:
        deque(self.watching(transcript), maxlen=0)

    def watching(self, transcript: Transcript) -> Iterator[Event]:
        """Learn from events as they pass. A refused call teaches nothing, or trying would widen a draft."""
        calls, usd = 0, ZERO
        asked: dict[str | None, Usage] = {}
        origins: defaultdict[Any, set[tuple[Usage, str]]] = defaultdict(set)
        for event in transcript.events:
            yield event
            if isinstance(event, Called) and event.ran and isinstance(event.arguments, dict):
                usage = asked[event.id] = self._usage(event.tool)
                usage.calls, calls, paid = usage.calls + 1, calls + 1, ZERO
                usage.arguments.add({} if event.tool.startswith(MODEL) else event.arguments)
                for path, value in () if names.sounds_like_a_read(event.tool) else _fields(event.arguments):
                    paid += (amount(value) or ZERO) if names.ends_in(path, names.MONEY) else ZERO
                    for source, name in origins.get(value, ()) if type(value) in (str, int) else ():
                        source.passed_on.add(name)
                usd += max(paid, Decimal(event.usd))
            elif isinstance(event, Returned) and event.content and (answered := asked.pop(event.id, None)):
                for value, name in _tokens(answered, event.content):
                    origins[value].add((answered, name))
        self.runs += 1
        self.from_ledger |= transcript.from_ledger
        self.most_calls, self.most_usd = max(self.most_calls, calls), max(self.most_usd, usd)


def _tokens(usage: Usage, result: Any) -> Iterator[tuple[Any, str]]:
    """The values in a result that could be passed on as they are, each with its field."""
    usage.results += 1
    if usage.results > _RESULTS_READ:
        return
    with suppress(ValueError, RecursionError):
        for path, value in _fields(msgspec.json.decode(result) if isinstance(result, str) else result):
            if value is not None and (path in usage.is_token or len(usage.is_token) < MAX_FIELDS):
                is_token = type(value) is int or (type(value) is str and len(value.split()) == 1)
                usage.is_token[path] = is_token and usage.is_token.get(path, True)
                # Small numbers are equal by chance.
                yield from [(value, path)] if is_token and (type(value) is str or value > 999) else []
