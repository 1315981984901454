"""What a worker must know to take in the result of a call that another worker admitted.

A trusted tool never makes its own doubtful arguments trusted by returning them. So the worker that admits a
call records them before the caller may run it, and only as keyed digests.
"""

from collections.abc import Iterable

import msgspec

from sayso.pipeline import OpenCall, RunState
from sayso.taint.memory import DIGEST_SIZE
from sayso.taint.provenance import EchoKeys, echo_keys


class _Digests:
    """A set of keys of which only the digests are kept. They are unrelated to those of any other call."""

    def __init__(self, run: RunState, entry: int, digests: Iterable[bytes] = ()) -> None:
        self._digest = run.guard.recorder.redaction.digest
        self._salt = _fact_key(entry)
        self.members = set(digests)

    def of(self, key: str) -> bytes:
        return bytes.fromhex(self._digest(f"{self._salt}:{key}".encode()))[:DIGEST_SIZE]

    def __contains__(self, key: object) -> bool:
        return self.of(str(key)) in self.members


def _fact_key(entry: int) -> str:
    return f"echoes:{entry}"


def record_doubts(run: RunState, admitted: OpenCall) -> None:
    """Tell other workers which of a call's arguments are doubtful. It may be restarted after `WouldBlock`."""
    tool = admitted.request.tool
    doubtful = admitted.decision.doubtful
    if not (doubtful and run.guard.has_trusted_tools):
        return
    # A write's decision has said all this already, but a read's has not.
    marks = run.taint.planting()
    facts = run.taint_notes(marks)
    if tool.trusted:
        digest = _Digests(run, admitted.entry).of
        key_sets = echo_keys(doubtful, as_fields=tool.trusted == "fields")
        facts[_fact_key(admitted.entry)] = msgspec.msgpack.encode(
            [sorted(map(digest, keys)) for keys in key_sets]
        )
    if marks or facts:
        run.record("taint", of=admitted.entry, marks=marks, facts=facts)
        run.taint.marked(marks, facts)


def doubts_of(run: RunState, entry: int) -> list[EchoKeys]:
    """What stands for the doubtful arguments of the call that `entry` admitted, if it had any."""
    stored = run.guard.recorder.ledger.fact(_fact_key(entry))
    if stored is None:
        return []
    wholes, parts = msgspec.msgpack.decode(stored, type=tuple[list[bytes], list[bytes]])
    return [EchoKeys(_Digests(run, entry, wholes), _Digests(run, entry, parts))]
