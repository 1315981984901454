"""How entries are committed to PostgreSQL, so that a slow disk or standby does not hold up the whole fleet.

Appends take one lock, which keeps the log gapless. Waiting for durability under that lock would let only one
entry through for each wait. So most entries commit without waiting, which frees the lock, and a second, tiny
transaction then waits for everything before it. Both go in one round trip, so no failover can come between.

Other hosts can see such an entry a moment before it is durable. That is safe for a call's decision: whatever
is decided on the strength of it waits for it too. It is not safe for what hosts remember, such as a
revocation, an approval or a link. Those entries wait under the lock, and so are durable before they are seen.
"""

import queue
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import IntEnum

import msgspec

from sayso.ledger.entry import decode_leaf
from sayso.ledger.postgres_connection import PATIENCE, Connection, Statement
from sayso.ledger.store import Change, Conflict, stored_amount

_SENDERS = 2  # with only one, a finalizer that records in the middle of a send would wait for itself
_BATCH_ENTRIES = 64
_BATCH_BYTES = 200_000  # the lock is held while a batch is sent, so a large entry ends its batch
_APPEND = "SELECT * FROM sayso.append_1(?, ?, ?, ?::bigint, ?::jsonb)"
# A commit waits only if its transaction has written something. No other transaction ever sees this row.
_WRITE_SOMETHING = (
    "INSERT INTO sayso.ticks VALUES ('', pg_backend_pid(), 0)",
    "DELETE FROM sayso.ticks WHERE key = '' AND n = pg_backend_pid()",
)
_KINDS_THAT_NO_HOST_REMEMBERS = frozenset({"outcome", "reply", "request", "run", "taint"})
_FACTS_OF_ONE_CALL = ("once:", "alike:")


class Wait(IntEnum):
    """When an entry must be durable. A batch waits as its strictest entry does."""

    NOT_AT_ALL = 0
    BEFORE_RETURNING = 1
    BEFORE_IT_IS_SEEN = 2


def _wait_for(encoded: bytes, change: Change | None, *, waits_for_outcomes: bool) -> Wait:
    try:
        leaf = decode_leaf(encoded)
    except ValueError:  # what cannot be told gets the strictest wait
        return Wait.BEFORE_IT_IS_SEEN
    facts = leaf.sets or ()
    if leaf.kind == "outcome" and change is None and not waits_for_outcomes:
        return Wait.NOT_AT_ALL  # if it is lost, the call reads as unverified, and no state is forgotten
    if leaf.kind == "decision" and all(key.startswith(_FACTS_OF_ONE_CALL) for key in facts):
        return Wait.BEFORE_RETURNING
    if leaf.kind in _KINDS_THAT_NO_HOST_REMEMBERS and not any(key.startswith("stop:") for key in facts):
        return Wait.BEFORE_RETURNING
    return Wait.BEFORE_IT_IS_SEEN


class Append:
    """One entry on its way to the server. Any thread may send it, and its own thread waits for the answer."""

    def __init__(
        self,
        leaf: bytes,
        salt: bytes,
        body: bytes,
        time: int,
        change: Change | None,
        *,
        waits_for_outcomes: bool,
    ) -> None:
        encoded_change = msgspec.json.encode(change).decode() if change else None
        self.statement: Statement = (_APPEND, (leaf, salt, body, time, encoded_change))
        self.wait = _wait_for(leaf, change, waits_for_outcomes=waits_for_outcomes)
        self.size = len(body)
        self.is_taken = False  # by a thread that will send it
        self._answer: int | Exception | None = None
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()

    @property
    def is_answered(self) -> bool:
        """Whether `answer` has been called."""
        return self._answer is not None

    def answer(self, answer: int | Exception) -> None:
        """Give its thread the entry's index, or an error."""
        self._answer = answer
        self.wake()

    def wake(self) -> None:
        """End its thread's `sleep`, now or as soon as that begins."""
        self._wake_ups.put(None)

    def sleep(self, seconds: float) -> bool:
        """Wait until it has its answer, or its thread may send it. False if that took too long."""
        try:
            self._wake_ups.get(timeout=seconds)
        except queue.Empty:
            return False
        return True

    def index(self) -> int:
        """Once it is answered, return the entry's index or raise the error."""
        if isinstance(self._answer, Exception):
            raise self._answer
        assert self._answer is not None
        return self._answer


class AppendQueue:
    """One process's entries that wait to be sent. It takes no lock, so a finalizer may use it.

    Only a few threads send at a time. What gathers meanwhile goes as one batch, and shares the cost of a
    round trip and a commit, which is several times that of an entry.
    """

    def __init__(self) -> None:
        self._unsent: deque[Append] = deque()
        self._turns = [None] * _SENDERS

    def deliver(self, append: Append, send: Callable[[list[Append]], None]) -> bool:
        """Return True once the entry is answered, or False if it waited too long and was never sent.

        `send` must answer every entry of its batch, whatever happens.
        """
        self._unsent.append(append)
        try:
            while not append.is_answered:
                if not append.is_taken and self._take_turn():
                    self._send_batch(send)
                elif not append.sleep(PATIENCE) and self._withdraw(append):
                    return False
        except BaseException:
            self._withdraw(append)
            raise
        return True

    def _take_turn(self) -> bool:
        try:
            self._turns.pop()
        except IndexError:
            return False
        return True

    def _send_batch(self, send: Callable[[list[Append]], None]) -> None:
        """Send the oldest entries, and then pass this thread's turn on."""
        try:
            if batch := self._take_batch():
                send(batch)
        finally:
            self._turns.append(None)
            self._wake_oldest()

    def _take_batch(self) -> list[Append]:
        batch: list[Append] = []
        size = 0
        with suppress(IndexError):
            while len(batch) < _BATCH_ENTRIES and size < _BATCH_BYTES:
                batch.append(self._unsent.popleft())
                batch[-1].is_taken = True
                size += batch[-1].size
        return batch

    def _withdraw(self, append: Append) -> bool:
        """False if another thread has taken the entry, and so will answer it."""
        try:
            self._unsent.remove(append)
        except ValueError:
            return False
        self._wake_oldest()  # in case a turn was being passed to this one
        return True

    def _wake_oldest(self) -> None:
        with suppress(IndexError):
            self._unsent[0].wake()


def send(connection: Connection, batch: Sequence[Append]) -> None:
    """Commit entries in one transaction and one round trip, and answer each. Each may conflict alone."""
    statements = [append.statement for append in batch]
    wait = max(append.wait for append in batch)
    if wait == Wait.BEFORE_IT_IS_SEEN:
        results = connection.run_together(statements)
    else:
        results = connection.run_together(
            statements, waits=False, then=_WRITE_SOMETHING if wait == Wait.BEFORE_RETURNING else ()
        )
    for append, [(index, key, value)] in zip(batch, results, strict=True):
        append.answer(Conflict(key, stored_amount(key, value)) if index is None else int(index))


def leaf_once_durable(connection: Connection, index: int) -> bytes | None:
    """Return an entry's leaf, if it exists, once it and every entry before it are durable."""
    look: Statement = ("SELECT leaf FROM entries WHERE idx = ?", (index,))
    rows = connection.run_together([look], then=_WRITE_SOMETHING)[0]
    return bytes(rows[0][0]) if rows else None
