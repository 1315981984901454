"""Each destination's queue, kept in the `meta` table of the ledger's database.

`notify:DESTINATION` holds its `Progress`, and `notice:DESTINATION:TIME:...` one waiting notice. These rows
are no entries: they are not evidence, and they can be written even when verification has failed.

Progress changes only if it is still as it was read, in one transaction with the queue. So of several
processes exactly one queues an entry's notice, and exactly one takes a message to send.
"""

import hashlib
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct

from sayso.ledger.store import Execute, Store
from sayso.oversight.notifications.notices import Notice, OutgoingMessage

_PROGRESS = "notify:"
_MAX_GROUP = 2000
_ROWS = "SELECT key, CAST(value AS {bytes}) FROM meta WHERE key >= ? AND key < ? ORDER BY key"
_PUT = "INSERT INTO meta VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"


class Progress(Struct, frozen=True):
    """How far one destination has got."""

    events: list[str]  # that it wants
    cursor: int  # the entries before this one have had their notices queued
    sending: OutgoingMessage | None = None  # taken from the queue, and not delivered yet
    tries: int = 0
    next_try: float = 0  # nobody sends before then: a process is trying, or the last try failed
    paced_until: float = 0  # each message moves it on, and when it is far ahead, notices wait to be grouped


class Outbox:
    """The queue of one destination."""

    def __init__(self, store: Store, destination: str) -> None:
        self._store = store
        self._key = _PROGRESS + destination
        self._queue = f"notice:{destination}:"

    def progress(self) -> Progress | None:
        """The destination's progress, or None if it is new to this ledger."""
        return _read_progress(self._store.meta(self._key))

    def due(self, now: float) -> dict[str, Notice]:
        """The oldest notices whose time has come, by the keys of their rows."""
        until = f"{self._queue}{_sortable(now)};"
        rows = self._store.query(f"{_ROWS} LIMIT {_MAX_GROUP}", (self._queue, until))
        return {key: msgspec.json.decode(value, type=Notice) for key, value in rows}

    def advance(
        self, old: Progress | None, new: Progress, *, add: Iterable[Notice] = (), remove: Sequence[str] = ()
    ) -> bool:
        """Go from `old` to `new`, and change the queue. Returns False if another process moved first."""
        with self._store.transaction() as execute:
            rows = execute("SELECT CAST(value AS {bytes}) FROM meta WHERE key = ?", (self._key,))
            if _read_progress(rows[0][0] if rows else None) != old:
                return False
            execute(_PUT, (self._key, msgspec.json.encode(new)))
            for notice in add:
                if notice.event in new.events:
                    self.enqueue(execute, notice)
            if remove:
                execute(f"DELETE FROM meta WHERE key IN ({', '.join('?' * len(remove))})", remove)
        return True

    def enqueue(self, execute: Execute, notice: Notice) -> None:
        """Add a notice, as part of a transaction."""
        value = msgspec.json.encode(notice)
        key = f"{self._queue}{_sortable(notice.time)}:{hashlib.sha256(value).hexdigest()[:16]}"
        execute(_PUT, (key, value))


def queue_everywhere(store: Store, notice: Notice, besides: Sequence[str] = ()) -> None:
    """Queue a notice for each destination that was ever used on this ledger and wants its event."""
    for key, value in store.query(_ROWS, (_PROGRESS, _PROGRESS + "\x7f")):
        destination = key.removeprefix(_PROGRESS)
        progress = _read_progress(value)
        if progress and notice.event in progress.events and destination not in besides:
            with store.transaction() as execute:
                Outbox(store, destination).enqueue(execute, notice)


def _read_progress(value: bytes | None) -> Progress | None:
    return None if value is None else msgspec.json.decode(value, type=Progress)


def _sortable(moment: float) -> str:
    return f"{int(moment):012d}"
