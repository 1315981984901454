"""One conversation's record of calls, indexed so that a check never reads all of it.

A write is indexed when it is added, and `reads` keeps the rest. Memory is bounded: the oldest calls are
dropped, and the history remembers that it dropped them, so that a missing call is never mistaken for one that
was not made.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, get_args

from msgspec import UNSET, Struct

from sayso.errors import ConfigError
from sayso.replies.reads import MAX_DEFERRED, Reads, size_when_deferred
from sayso.replies.tools import KnownTool, Purpose, purpose_of
from sayso.replies.values import Contents, contents_of
from sayso.replies.vocabulary import KINDS_OF_VERB, VERB_OF_PAST, words_in

CallStatus = Literal["ok", "confirmed", "failed", "unproven", "held", "denied", "unknown"]
MAX_TOOLS = 1000
MAX_KEYS = 50_000  # words and values kept from writes, and as many again from reads
_KEPT_PER_KEY = 4
_COST_OF_A_CALL = 20  # in keys, so that calls with no values are bounded too
_SHORT_RESULT = 400

# A tool can return normally and still say that it did not do the job, or has not done it yet.
_SAYS_FAILED = re.compile(
    r"\W{0,3}(?:\w*(?:error|exception)\b(?![\"']?: ?(?:null|none|false|\"\"|''|0))|failed\b|failure\b"
    r"|(?:could not|couldn't|cannot|unable to|permission denied|access denied)\b)"
    r"|.{0,200}?[\"'](?:(?:success|ok)[\"']: ?false|status[\"']: ?[\"'](?:error|failed|declined))",
    re.IGNORECASE,
)
_ASKS_FOR_A_STEP = re.compile(
    r"\b(?:please|you (?:must|should|need to|have to)) (?:\w+ )?"
    r"(?:verify|confirm|authenticate|log ?in|sign in)\b"
    r"[^.]{0,80}\b(?:first|before|to (?:proceed|continue|complete|finish))\b"
    r"|\b(?:verification|confirmation|authentication|approval) (?:is )?(?:required|needed)\b",
    re.IGNORECASE,
)


class RecordedCall(Struct, frozen=True):
    """One call, as the ledger or a transcript has it.

    Attributes:
        entry: The number that reasons cite.
        status: `ok` if the tool returned, and `confirmed` if a proof also held. `unknown` if the call
            began and its end was not recorded.
        result: What the tool returned. Leave it out if this process did not see it.
        description, words, write: As in `KnownTool`. They are used if the tool is not known yet.
    """

    entry: int
    tool: str
    arguments: Mapping[str, Any] = {}
    status: CallStatus = "ok"
    result: Any = UNSET
    description: str = ""
    words: tuple[str, ...] = ()
    write: bool = True


class IndexedCall(Struct, eq=False):
    """What is kept of a call that may have changed something.

    Its `status` may also be `unfinished`: the tool asked for a further step, and none has succeeded.
    """

    entry: int
    tool: str
    status: str
    arguments: Contents
    results: list[Contents]  # its own, then that of the step that finished it
    keys: set[str]
    is_whole: bool  # false if the result is missing, or something was too long to read

    @property
    def succeeded(self) -> bool:
        """Whether the call did its job, on the word of a proof or of the tool."""
        return self.status in ("ok", "confirmed")


class ToolCalls:
    """A tool's purpose and its latest calls."""

    def __init__(self, name: str, purpose: Purpose) -> None:
        self.name = name
        self.purpose = purpose
        self.latest: deque[IndexedCall] = deque(maxlen=_KEPT_PER_KEY)
        self.last_success: IndexedCall | None = None
        self.reported_kinds: set[str] = set()  # what its results say was done, such as "refunded"
        self.has_forgotten = False


class CallHistory:
    """The calls of one conversation. Add each as it happens, and use it from one thread at a time.

    Args:
        tools: The tools that the agent has, including those that it never calls.
        pseudonymise: Returns a value as the ledger would store it. It lets a reply's `jo@example.com` be
            compared with a recorded `[EMAIL_abcdefghijklmnop]`.
    """

    def __init__(
        self, tools: Iterable[KnownTool] = (), *, pseudonymise: Callable[[str], str] | None = None
    ) -> None:
        self.pseudonymise = pseudonymise
        self.tools: dict[str, ToolCalls] = {}
        self.called: dict[str, ToolCalls] = {}  # the tools, other than reads, that have a call
        self.last_write: ToolCalls | None = None  # the tool of the latest call, unless that was a read
        self.has_every_tool = True
        self._has_every_result = True
        self._by_word: dict[str, list[ToolCalls]] = {}
        self._calls: dict[int, IndexedCall] = {}
        self._by_key: dict[str, dict[str, list[IndexedCall]]] = {}
        self._size = 0
        self._reads = Reads(MAX_KEYS)
        self._read_nouns: set[str] = set()  # from the names of the reads that were called
        self._unfinished: IndexedCall | None = None
        self._deferred: list[RecordedCall] = []
        self._deferred_size = 0
        for tool in tools:
            self.add_tool(tool)

    @property
    def has_every_result(self) -> bool:
        """Whether a value that is not found here was in no call's arguments or result."""
        return self._has_every_result and self._reads.are_whole()

    @has_every_result.setter
    def has_every_result(self, value: bool) -> None:
        self._has_every_result = value

    def add_tool(self, tool: KnownTool) -> None:
        """Make a tool known. The first description of a name stands."""
        if tool.name in self.tools:
            return
        if len(self.tools) >= MAX_TOOLS:
            self.has_every_tool = False
            return
        calls = ToolCalls(tool.name, purpose_of(tool))
        self.tools[tool.name] = calls
        if not calls.purpose.is_read:
            for word in calls.purpose.verbs | {f"kind {kind}" for kind in calls.purpose.kinds}:
                self._by_word.setdefault(word, []).append(calls)

    def add(self, call: RecordedCall) -> None:
        """Record a call. Adding the same `entry` again replaces it, as when a held call has now run."""
        self.catch_up()
        self._add(call, self._reads.add)

    def _add(self, call: RecordedCall, note_read: Callable[[Any, Any], None]) -> None:
        if call.status not in get_args(CallStatus):
            choices = ", ".join(get_args(CallStatus))
            raise ConfigError(f"{call.status!r} is not the status of a call: use one of {choices}")
        self.add_tool(KnownTool(call.tool, call.description, call.words, call.write))
        tool = self.tools.get(call.tool)
        if tool is None:
            return
        lacks_result = call.result is UNSET and call.status in ("ok", "confirmed", "unknown")
        self._has_every_result &= not lacks_result
        self.last_write = None if tool.purpose.is_read else tool
        if tool.purpose.is_read:
            self._read_nouns |= tool.purpose.nouns
            note_read(call.arguments, None if call.result is UNSET else call.result)
            return
        arguments = contents_of(call.arguments)
        results = [] if call.result is UNSET else [contents_of(call.result)]
        is_whole = not lacks_result and not any(part.partial for part in (arguments, *results))
        self._has_every_result &= is_whole
        keys = arguments.keys.union(*(result.keys for result in results))
        if call.entry in self._calls:
            self._withdraw(self._calls[call.entry])
        said = _short_text(call.result)
        indexed = IndexedCall(call.entry, call.tool, _status(call, said), arguments, results, keys, is_whole)
        self._keep(tool, indexed, said)

    def defer(self, call: RecordedCall) -> None:
        """Record a call that is indexed only if a later reply makes a claim. Its data must not change.

        This saves work on a whole log. A live agent should use `add`, which keeps each check short.
        """
        self._deferred.append(call)
        self._deferred_size += size_when_deferred(call.arguments, call.result)
        if self._deferred_size > MAX_DEFERRED:
            self.catch_up()

    def catch_up(self) -> None:
        """Index the deferred calls."""
        deferred = self._deferred
        self._deferred = []
        self._deferred_size = 0
        for call in deferred:
            self._add(call, self._reads.defer)

    def tools_of_kind(self, kind: str) -> list[ToolCalls]:
        """Return the known tools that do this kind of action."""
        return self._by_word.get(f"kind {kind}", [])

    def tools_named(self, verb: str) -> list[ToolCalls]:
        """Return the known tools that have this very verb, name or declared word."""
        return self._by_word.get(verb, [])

    def calls_with(self, key: str, tool: str) -> list[IndexedCall]:
        """Return a tool's latest calls that hold a value, and the last such call that succeeded."""
        return self._by_key.get(tool, {}).get(key, [])

    @property
    def has_reads(self) -> bool:
        """Whether the agent has read anything."""
        return bool(self._read_nouns)

    def has_read_about(self, nouns: frozenset[str]) -> bool:
        """Return whether a read was about one of these things, by its tool's name or by what it held."""
        if not self._read_nouns.isdisjoint(nouns):
            return True
        return any(self.was_read(noun) or self.was_read(f"{noun}s") for noun in nouns)

    def was_read(self, key: str) -> bool:
        """Return whether a recent read held this word or value."""
        return self._reads.held(key)

    def _keep(self, tool: ToolCalls, call: IndexedCall, said: str) -> None:
        self.called[tool.name] = tool
        tool.latest.append(call)
        self._calls[call.entry] = call
        self._size += _COST_OF_A_CALL
        self._index(call, call.keys)
        if call.succeeded:
            tool.last_success = call
            tool.reported_kinds |= _kinds_reported(said)
            if "verify" in tool.purpose.kinds or "approve" in tool.purpose.kinds or not tool.purpose.kinds:
                self._finish(call)
        elif call.status == "unfinished":
            self._unfinished = call
        while self._size > MAX_KEYS and len(self._calls) > 1:
            oldest = next(iter(self._calls.values()))
            self.tools[oldest.tool].has_forgotten = True
            self._has_every_result = False
            self._withdraw(oldest)

    def _finish(self, step: IndexedCall) -> None:
        """Count the call that asked for a further step as done, with that step's result as its own."""
        call = self._unfinished
        if call is None or not step.arguments.keys:
            return
        self._unfinished = None
        call.status = "ok"
        call.results += step.results
        self._index(call, step.keys - call.keys)
        call.keys |= step.keys
        self.tools[call.tool].last_success = call

    def _index(self, call: IndexedCall, keys: set[str]) -> None:
        self._size += len(keys)
        by_key = self._by_key.setdefault(call.tool, {})
        for key in keys:
            calls = by_key.setdefault(key, [])
            calls.append(call)
            if len(calls) > _KEPT_PER_KEY:
                is_only_success = calls[0].succeeded and not any(later.succeeded for later in calls[1:])
                del calls[1 if is_only_success else 0]

    def _withdraw(self, call: IndexedCall) -> None:
        del self._calls[call.entry]
        self._size -= len(call.keys) + _COST_OF_A_CALL
        by_key = self._by_key[call.tool]
        for key in call.keys:
            calls = by_key.get(key, [])
            if call in calls:
                calls.remove(call)
            if not calls:
                by_key.pop(key, None)
        tool = self.tools[call.tool]
        if call in tool.latest:
            tool.latest.remove(call)
        if tool.last_success is call:
            tool.last_success = next((other for other in reversed(tool.latest) if other.succeeded), None)
        if self._unfinished is call:
            self._unfinished = None


def _short_text(result: Any) -> str:
    """Return a result's text if it is short enough to be the tool's own message, and not a document."""
    if isinstance(result, dict):
        members = [pair for pair in result.items() if isinstance(pair[1], str | bool)]
        result = str(dict(members[:20]))
    return result if isinstance(result, str) and len(result) <= _SHORT_RESULT else ""


def _status(call: RecordedCall, said: str) -> str:
    if call.status != "ok":
        return call.status
    if _SAYS_FAILED.match(said):
        return "failed"
    return "unfinished" if _ASKS_FOR_A_STEP.search(said) else "ok"


def _kinds_reported(said: str) -> set[str]:
    verbs = [VERB_OF_PAST[word] for word in words_in(said) if word in VERB_OF_PAST]
    return {kind for verb in verbs for kind in KINDS_OF_VERB.get(verb, ())}
