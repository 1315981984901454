"""The `done=` check of an agent's turn, which may pause in one process and end in another.

The ledger lists each write of the turn as it is admitted. The list holds only the numbers of entries, so
erasure leaves nothing behind here. A write whose outcome cannot be read leaves the task unverified.
"""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

import msgspec

from sayso.authority.call import Call, leaves, mapped
from sayso.claims import Write
from sayso.concurrency.loops import Loop, soon
from sayso.guard.run import Run
from sayso.ledger.store import Unavailable
from sayso.pipeline import Done, TaskCheck
from sayso.recording.encoding import encode
from sayso.recording.redaction import Redaction
from sayso.verdict import Verdict


class _Start(msgspec.Struct):
    """The start of a turn, as the ledger keeps it."""

    token: str  # names the list of its writes
    since: float | None


class TurnCheck(TaskCheck):
    """With `resumes`, it carries on the latest check that had this trace, user, `name` and expectations."""

    def __init__(self, done: Done, run: Run, name: str, *, resumes: bool) -> None:
        super().__init__(done)
        self._run = run
        self._known: set[int] = set()  # the entries of the writes that have been taken into account
        redaction = run.guard.recorder.redaction
        expected = [[write.tool, write.arguments] for write in self.expected or ()]
        key = "check:" + redaction.digest_of(run.trace_id, run.state.user_tag, name, expected)
        stored = run.guard.ledger.fact(key) if resumes else None
        if stored:
            start = msgspec.json.decode(stored, type=_Start)
            self.since = start.since
        else:
            start = _Start(os.urandom(8).hex(), self.since)
            self._record(key, msgspec.json.encode(start))
        self._prefix = f"checked:{start.token}:"

    def _record(self, key: str, value: bytes) -> None:
        soon(partial(self._run.state.record, "agent", facts={key: value}))

    def began(self, entry: int, tool: str) -> None:
        """Note a write that was admitted, here and in the ledger."""
        super().began(entry, tool)
        self._known.add(entry)
        if self.expected is not None:
            self._record(f"{self._prefix}{entry}", b"")

    def verdict(self, loop: Loop | None = None) -> Verdict:
        """Check the claims and the writes, including those that were made before a pause."""
        try:
            for fact in self._run.guard.ledger.store.facts(self._prefix):
                entry = int(fact.key.removeprefix(self._prefix))
                if entry not in self._known:
                    self._read_write(entry)
        except Unavailable as error:
            return Verdict("unverified", f"the turn's writes could not be read: {error}")
        return super().verdict(loop)

    def _read_write(self, index: int) -> None:
        """Take in a write from its decision and its outcome on record."""
        guard = self._run.guard
        decision = guard.ledger[index]
        outcome = next(guard.ledger.entries(index, of=index, kind="outcome"), None)
        tool = decision.get("tool", "an erased call")
        self._known.add(index)
        super().began(index, tool)
        if not (decision.body and outcome and outcome.body):
            return
        if outcome.leaf.decision in ("ok", "confirmed"):
            originals = _originals(self.expected or (), guard.recorder.redaction)

            def restore(value: Any) -> Any:
                return originals.get(value, value)

            self.wrote(Call(tool, mapped(decision.get("arguments"), restore, restore)))
            self.settled(index)
        elif outcome.leaf.decision == "failed" and not outcome.get("error"):  # it never ran
            self.settled(index)


def _originals(expected: Iterable[Write], redaction: Redaction) -> dict[str, Any]:
    """The expected values that the record would redact, by what it would hold in their place."""
    originals: dict[str, Any] = {}
    for write in expected:
        encoded = encode(write.arguments)
        given = leaves(msgspec.json.decode(encoded))
        recorded = leaves(msgspec.json.decode(redaction.arguments(dict(write.arguments), encoded)))
        if len(given) == len(recorded):
            originals |= {shown: real for shown, real in zip(recorded, given, strict=True) if shown != real}
    return originals
