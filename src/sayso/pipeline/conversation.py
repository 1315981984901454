"""The calls of one conversation, against which an agent's replies are checked.

A call is noted in memory as it happens, which is cheap, and indexed only when a reply is checked. Memory is
bounded. What it lacks, such as the calls of another worker or from before a restart, is read from the ledger.
"""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from sayso.authority.limits import MODEL
from sayso.ledger.entry import ADMITTED, Entry
from sayso.pipeline.tool import Tool
from sayso.recording.recorder import Recorder

if TYPE_CHECKING:
    from sayso.replies import CallHistory, CallStatus, RecordedCall

_MAX_NOTED_BYTES = 512_000  # of calls that wait to be indexed
_MAX_VALUE_BYTES = 100_000  # of one call's arguments or its result
_BYTES_OF_A_NOTE = 200
_MAX_RUNS = 1000  # the latest runs of a conversation, whose calls can be read back from the ledger
_FOLLOWED_RUNS = 32  # the latest runs in other processes, which may still be making calls
_STATUS_OF_OUTCOME: "dict[str, CallStatus]" = {
    "ok": "ok",
    "confirmed": "confirmed",
    "failed": "failed",
    "refuted": "unproven",
}


class _Note(msgspec.Struct, gc=False):
    entry: int
    tool: Tool
    arguments: bytes
    status: "CallStatus"
    result: bytes
    size: int


def status_of(outcome: str) -> "CallStatus":
    """A call's status for replies, from the status of its outcome."""
    return _STATUS_OF_OUTCOME.get(outcome, "unknown")


class Conversation:
    """Shared by the runs of one trace and user in this process. `key` names its counter and its facts."""

    def __init__(self, key: str = "") -> None:
        self.key = key
        self.lock = threading.Lock()  # held while the history is built or read
        self._notes: deque[_Note] = deque()
        self._noted_bytes = 0
        self._history: CallHistory | None = None
        self._own_runs: dict[str, None] = {}
        self._announced = 0  # how many of the runs that the ledger counts are known here
        self._other_runs: dict[str, int] = {}  # each with the entry from which to read on
        self._open_entries: set[int] = set()  # calls whose outcomes are unknown here
        self._lost: tuple[int, int] | None = None  # the first and last entry of writes that did not fit
        self._has_lost_results = False

    # As calls happen

    def add_run(self, run_id: str, *, is_announced: bool) -> None:
        """Note a run of this process. `is_announced` says that its entry had the `announcement`."""
        self._own_runs[run_id] = None
        self._announced += is_announced
        if len(self._own_runs) > _MAX_RUNS:
            del self._own_runs[next(iter(self._own_runs))]

    def announcement(self, run_id: str) -> tuple[dict[str, str], dict[str, bytes]]:
        """The marks and facts by which other processes find a run of this conversation."""
        return {f"turns:{self.key}": "1"}, {f"turn:{self.key}:{run_id}": b""}

    def note(
        self, entry: int, tool: Tool, arguments: bytes, status: "CallStatus", result: bytes = b""
    ) -> None:
        """Note a call, or its new status. `arguments` and `result` are JSON."""
        if tool.name.startswith(MODEL):
            return
        if len(result) > _MAX_VALUE_BYTES:
            result = b""
        size = min(len(arguments), _MAX_VALUE_BYTES) + len(result) + _BYTES_OF_A_NOTE
        self._notes.append(_Note(entry, tool, arguments, status, result, size))
        self._noted_bytes += size
        if self._noted_bytes > _MAX_NOTED_BYTES or len(arguments) > _MAX_NOTED_BYTES:
            self._forget_older_half()

    def _forget_older_half(self) -> None:
        self._has_lost_results = True
        kept_bytes = 0
        notes = self._take_notes()
        while notes and kept_bytes + len(notes[-1].arguments) < _MAX_NOTED_BYTES // 2:
            kept_bytes += notes[-1].size
            self._notes.appendleft(notes.pop())
        self._noted_bytes += kept_bytes
        if writes := [note.entry for note in notes if note.tool.is_write and note.entry >= 0]:
            writes += self._lost or ()
            self._lost = min(writes), max(writes)

    def _take_notes(self) -> list[_Note]:
        """Other threads may add or take notes meanwhile, so they are taken one at a time."""
        self._noted_bytes = 0
        notes = []
        try:
            while True:
                notes.append(self._notes.popleft())
        except IndexError:
            return notes

    # When a reply is checked. The caller holds the lock.

    def history(self, recorder: Recorder, tools: Iterable[Tool], *, looks_again: bool) -> "CallHistory":
        """The indexed calls. With `looks_again`, the ledger is asked about calls that may have moved on."""
        from sayso.replies import CallHistory

        if self._history is None:
            self._history = CallHistory(pseudonymise=recorder.redaction.text)
        history = self._history
        for tool in tools:
            _introduce(history, tool)
        # The ledger is read first, since that may raise and the notes must then be kept.
        calls = {call.entry: call for call in self._from_ledger(recorder, looks_again)}
        for note in self._take_notes():
            _introduce(history, note.tool)
            calls[note.entry] = _noted_call(note)
        for entry in sorted(calls):
            history.add(calls[entry])
            if calls[entry].status == "unknown" and entry >= 0:
                self._open_entries.add(entry)
            else:
                self._open_entries.discard(entry)
        if self._has_lost_results:
            history.has_every_result = False
        return history

    @property
    def may_be_behind(self) -> bool:
        """Whether the ledger may know of calls or outcomes that are not in the history."""
        return bool(self._other_runs or self._open_entries)

    def _from_ledger(self, recorder: Recorder, looks_again: bool) -> list["RecordedCall"]:
        ledger = recorder.ledger
        size = len(ledger)
        starts = dict(self._other_runs) if looks_again else {}
        announced = int(ledger.store.counter(f"turns:{self.key}"))
        if announced != self._announced:
            for key, _, entry in ledger.store.facts(f"turn:{self.key}:")[-_MAX_RUNS:]:
                run_id = key.rpartition(":")[2]
                if run_id not in self._own_runs:
                    starts[run_id] = self._other_runs.get(run_id, entry)

        entries = [
            entry for run_id, start in starts.items() for entry in ledger.entries(start, size, run=run_id)
        ]
        if self._lost:
            first, last = self._lost
            decisions = ledger.entries(first, last + 1, kind="decision")
            entries += [entry for entry in decisions if entry.leaf.run in self._own_runs]
            outcomes = ledger.entries(first, size, kind="outcome")
            entries += [entry for entry in outcomes if entry.leaf.run in self._own_runs]
        for index in list(self._open_entries) if looks_again else []:
            if outcomes_found := list(ledger.entries(index, of=index, kind="outcome")):
                entries += [ledger[index], *outcomes_found]

        calls = list(_recorded_calls(entries))
        self._announced = announced
        self._lost = None
        self._own_runs.update(dict.fromkeys(list(starts)[:-_FOLLOWED_RUNS]))  # these are never read again
        followed = self._other_runs | dict.fromkeys(starts, size)
        self._other_runs = dict(list(followed.items())[-_FOLLOWED_RUNS:])
        return calls


def _introduce(history: "CallHistory", tool: Tool) -> None:
    from sayso.replies import KnownTool

    if tool.name not in history.tools:
        words = tuple(sorted(tool.traits.words or ()))
        history.add_tool(KnownTool(tool.name, tool.description, words, tool.is_write))


def _noted_call(note: _Note) -> "RecordedCall":
    from sayso.replies import RecordedCall

    result: Any = msgspec.json.decode(note.result) if note.result else msgspec.UNSET
    return RecordedCall(note.entry, note.tool.name, msgspec.json.decode(note.arguments), note.status, result)


def _recorded_calls(entries: list[Entry]) -> Iterator["RecordedCall"]:
    """The calls among some entries. The ledger keeps no results, and its arguments are redacted."""
    from sayso.replies import RecordedCall

    outcomes = {entry.leaf.of: entry.leaf.decision for entry in entries if entry.leaf.kind == "outcome"}
    for entry in entries:
        name = entry.get("tool", "(erased)")
        if entry.leaf.kind != "decision" or name.startswith(MODEL):
            continue
        status: CallStatus = "held" if entry.leaf.decision == "held" else "denied"
        if entry.leaf.decision in ADMITTED:
            status = status_of(outcomes.get(entry.index, "") if entry.body else "")
        yield RecordedCall(entry.index, name, entry.get("arguments", {}), status)
