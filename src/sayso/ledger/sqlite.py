"""The ledger in one SQLite file, shared by any number of processes on one machine."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from functools import cache
from io import FileIO
from typing import Any

import apsw

from sayso.authority.amounts import EXACT
from sayso.concurrency.blocking import WouldBlock, may_wait
from sayso.errors import Tampered, TrustError
from sayso.ledger import locks
from sayso.ledger.accounts import Tick
from sayso.ledger.durability import Durability, SharedFlush
from sayso.ledger.store import (
    TABLES,
    Change,
    Conflict,
    Execute,
    Reentered,
    Store,
    Tables,
    Unavailable,
    stored_amount,
)
from sayso.ledger.wal_file import WalFile

_TYPES = {"key": "TEXT", "bytes": "BLOB", "integer": "INTEGER", "amount": "TEXT"}
_CLUSTERED = ("counters", "ticks", "terms")  # small rows: one page to write instead of two
_INSERT_FIRST = "INSERT INTO entries VALUES ((SELECT coalesce(max(idx) + 1, 0) FROM entries), ?, ?, ?)"
_INSERT_NEXT = "INSERT INTO entries VALUES (NULL, ?, ?, ?)"  # the same, and faster, once there is an entry
_FIRST, _NEXT = ((insert, f"BEGIN; {insert}") for insert in (_INSERT_FIRST, _INSERT_NEXT))
_LONG_WAL = 2000  # pages
_MOMENT = 0.001  # seconds: far longer than a commit, and shorter than a thread's turn with the interpreter


def _failure(path: str, error: Exception) -> TrustError:
    unreadable = isinstance(error, apsw.CorruptError | apsw.NotADBError | UnicodeDecodeError)
    # SQLite has no result code for a missing table or column, only its general one. So look at the tables.
    if unreadable or (isinstance(error, apsw.SQLError) and _lacks_a_column(path)):
        return Tampered(f"the ledger {path} is damaged: {error}")
    return Unavailable(f"the ledger {path} cannot be used: {error}")


def _lacks_a_column(path: str) -> bool:
    """Whether the file has lost one of the ledger's tables or columns. False if it cannot be read."""
    names = "SELECT name FROM pragma_table_info(?)"
    with (
        suppress(apsw.Error),
        closing(apsw.Connection(path, flags=apsw.SQLITE_OPEN_READONLY)) as stored,
        closing(apsw.Connection(":memory:")) as model,
    ):
        for table, columns in TABLES.items():
            model.execute(f"CREATE TABLE {table} ({columns.format_map(_TYPES)})")
            if set(model.execute(names, (table,))) - set(stored.execute(names, (table,))):
                return True
    return False


def _connect(path: str) -> apsw.Connection:
    connection = apsw.Connection(path, flags=apsw.SQLITE_OPEN_READWRITE)
    connection.set_busy_timeout(int(locks.PATIENCE * 1000))
    connection.execute("PRAGMA fullfsync = ON")  # for SQLite's own flushes on macOS; ignored elsewhere
    return connection


class _View(Tables):
    JOINED_LEAVES = "CAST(group_concat(leaf, char(10)) AS BLOB)"
    AS_TEXT = "CAST({} AS TEXT)"

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self._connection.execute(sql.replace("{bytes}", "BLOB"), tuple(parameters)).fetchall()


class _Snapshot(_View):
    def __init__(self, path: str) -> None:
        self._pins = locks.pin(path, reading=True)
        super().__init__(_connect(path))
        self._connection.execute("BEGIN; SELECT count(*) FROM meta").fetchall()
        _snapshots.add(self)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with _fork_mutex:  # so that a child finds the connection at rest, and can close it
            return super().query(sql, parameters)

    def close(self) -> None:
        _snapshots.discard(self)
        self._connection.close()
        for file in self._pins:
            file.close()


class _Handles:
    """Everything that one process holds open on the database."""

    def __init__(self, path: str) -> None:
        self.files: list[FileIO] = []
        self.connections: list[apsw.Connection] = []
        self.insert = _FIRST
        # Counters as they were after the entry `last`. They hold for as long as no one else appends.
        self.last = -2
        self.counters = dict[str, Decimal]()
        try:
            self.write_lock = self._keep(locks.open_private(f"{path}-write.lock"))
            self.upkeep_lock = self._keep(locks.open_private(f"{path}-upkeep.lock"))
            locks.acquire(self.write_lock)
            self.database = self._keep(locks.open_private(path))
            self.connections += [_connect(path), _connect(path)]
            self.main, self.upkeep = self.connections
            self.execute = self.main.cursor().execute
            self._prepare()
            self.files += locks.pin(path)
            self.wal = WalFile(path)
            locks.release(self.write_lock)
        except BaseException:
            self.close()
            raise

    def _keep(self, file: FileIO) -> int:
        self.files.append(file)
        return file.fileno()

    def _prepare(self) -> None:
        settings = "page_size = 2048", "journal_mode = WAL", "wal_autocheckpoint = 0", "secure_delete = ON"
        # A commit does not wait for the disk, since it holds the write lock. `flush` waits, without it.
        for setting in (*settings, "synchronous = NORMAL"):
            self.execute(f"PRAGMA {setting}").fetchall()
        if not self.main.table_exists("main", "entries"):
            with self.main:
                for name, columns in TABLES.items():
                    layout = " WITHOUT ROWID" if name in _CLUSTERED else ""
                    self.execute(f"CREATE TABLE {name} ({columns.format_map(_TYPES)}){layout}")
                self.execute("CREATE INDEX facts_by_entry ON facts (entry)")
        self.upkeep.execute("SELECT count(*) FROM meta").fetchall()

    def close(self) -> None:
        for connection in self.connections:
            connection.close()
        for file in self.files:  # the pins go last, so that closing never deletes the write-ahead log
            file.close()


class SqliteStore(Store):
    """A ledger's file. It is opened on first use, and a lock file lets one process write at a time."""

    JOINED_LEAVES = _View.JOINED_LEAVES
    AS_TEXT = _View.AS_TEXT

    def __init__(self, path: str | os.PathLike[str], durability: Durability = "writes") -> None:
        self.location = os.fspath(path)
        self.durability = durability
        self._flushes = SharedFlush()
        self._flush_failed = False
        self._upkeep_mutex = threading.Lock()  # taken before `_mutex`
        # Re-entrant only so that a thread which comes back in finds `_entered` set, and does not hang.
        self._mutex = threading.RLock()
        self._entered = False
        self._holder_is_slow = False
        self._handles: _Handles | None = None
        self._release: Callable[[], object] = lambda: None
        _stores.add(self)
        _watch_forks()

    def _enter(self) -> _Handles:
        """Take the mutex and return the open handles. The caller must call `_leave`."""
        if not self._mutex.acquire(False):
            self._wait_for_mutex()
        if self._entered:
            self._mutex.release()
            raise Reentered(
                "a finalizer or a signal handler cannot use the ledger while its own thread is using it;"
                " make the call from ordinary code"
            )
        self._entered = True
        if self._handles is not None:
            return self._handles
        try:
            if not may_wait.get():
                raise WouldBlock
            self._handles = _Handles(self.location)
            self._release = finalizer = weakref.finalize(self, self._handles.close)
            finalizer.atexit = False
        except BaseException as error:
            self._leave()
            if isinstance(error, apsw.Error | OSError):
                raise _failure(self.location, error) from error
            raise
        return self._handles

    def _wait_for_mutex(self) -> None:
        """Take the mutex from another thread. An event loop waits for a moment, and once for each holder.

        If a loop never waited, its work would go to threads, which would hold the mutex against its next
        work in turn, for as long as the load lasted.
        """
        if may_wait.get():
            if not self._mutex.acquire(timeout=2 * locks.PATIENCE):
                raise Unavailable(f"the ledger {self.location} is busy")
        elif self._holder_is_slow or not self._mutex.acquire(timeout=_MOMENT):
            self._holder_is_slow = True
            raise WouldBlock

    def _leave(self) -> None:
        self._entered = self._holder_is_slow = False
        self._mutex.release()

    def _opened(self) -> _Handles:
        """Return the open handles, without keeping the mutex."""
        with self._open() as handles:
            return handles

    @contextmanager
    def _open(self) -> Iterator[_Handles]:
        handles = self._enter()
        try:
            yield handles
        except (apsw.Error, OSError) as error:
            raise _failure(self.location, error) from error
        finally:
            self._leave()

    @contextmanager
    def _writing(self) -> Iterator[_Handles]:
        with self._open() as handles:
            locks.acquire(handles.write_lock)
            try:
                yield handles
            finally:
                locks.release(handles.write_lock)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Run SQL and return its rows."""
        handles = self._enter()
        try:
            return handles.execute(sql.replace("{bytes}", "BLOB"), tuple(parameters)).fetchall()
        except (apsw.Error, UnicodeDecodeError) as error:
            raise _failure(self.location, error) from error
        finally:
            self._leave()

    def append(self, leaf: bytes, salt: bytes, body: bytes, time: int, change: Change | None) -> int:
        """Commit an entry with its change and return its index, or raise `Conflict`."""
        if self._upkeep_mutex.locked() and not may_wait.get():
            raise WouldBlock  # this commit could be the one that restarts the log; see `tidy`
        handles = self._enter()  # `_writing`, spelled out: its generators would add a tenth to every call
        try:
            locks.acquire(handles.write_lock)
            try:
                handles.execute(handles.insert[change is not None], (leaf, salt, body))
                index = handles.main.last_insert_rowid()
                if index != handles.last + 1:
                    handles.counters.clear()
                if change:
                    _commit(handles, index, time, change)
                handles.last = index
                handles.insert = _NEXT
                self._flushes.committed = index
                return index
            except BaseException:
                handles.counters.clear()
                if handles.main.in_transaction:
                    handles.execute("ROLLBACK")
                raise
            finally:
                locks.release(handles.write_lock)
        except (apsw.Error, OSError) as error:
            raise _failure(self.location, error) from error
        finally:
            self._leave()

    @contextmanager
    def transaction(self) -> Iterator[Execute]:
        """Run statements that commit together, while holding the write lock."""
        with self._writing() as handles, handles.main:
            handles.counters.clear()
            yield _View(handles.main).query

    @contextmanager
    def snapshot(self) -> Iterator[Tables]:
        """The tables as they are now, through a connection of their own."""
        with _fork_mutex, self._open():
            view = _Snapshot(self.location)
        try:
            yield view
        except (apsw.Error, UnicodeDecodeError) as error:
            raise _failure(self.location, error) from error
        finally:
            with _fork_mutex, self._mutex:
                view.close()

    def copy_to(self, path: str) -> None:
        """Write the database as it is now into an empty file, in one pass, while writers carry on."""
        with self.snapshot() as tables:
            tables.query("COMMIT")  # VACUUM takes a snapshot of its own, and needs only this one's pins
            tables.query("PRAGMA secure_delete = ON")  # or the copy keeps stray bodies that no erasure finds
            tables.query("VACUUM INTO ?", (path,))

    def sync(self) -> None:
        """Make all that is committed survive a power cut."""
        if self._flush_failed:
            # The system may have given up on those pages, and a second flush would not say so.
            if not self._empty_wal():
                raise Unavailable(f"the ledger {self.location} is recovering from a disk error; try again")
            self._flush_failed = False
            return
        # An event loop that found the mutex taken by a flush would send its own commits to threads.
        handles = self._handles or self._opened()
        try:
            handles.wal.flush()
        except OSError as error:
            self._flush_failed = True
            raise _failure(self.location, error) from error

    def flush(self, entry: int) -> None:
        """Make the entries up to this one survive a power cut. Concurrent callers share one flush."""
        self._flushes.wait_for(entry, self.sync)

    def pause(self) -> None:
        """Close the connections, and keep every other thread out until `resume`."""
        self._upkeep_mutex.acquire()
        self._mutex.acquire()
        try:
            self._drop()
        except BaseException:
            self.resume()
            raise

    def resume(self) -> None:
        """Let other threads in again, after `pause`."""
        self._mutex.release()
        self._upkeep_mutex.release()

    def is_stale(self) -> bool:
        """Whether the file has been deleted or replaced since it was opened."""
        handles = self._handles
        if handles is None:
            return False
        try:
            return not os.path.samestat(os.fstat(handles.database), os.stat(self.location))
        except OSError:
            return True

    @contextmanager
    def _upkeep(self) -> Iterator[apsw.Connection]:
        with self._upkeep_mutex:
            handles = self._opened()
            locks.acquire(handles.upkeep_lock)
            try:
                yield handles.upkeep
            except apsw.Error as error:
                raise _failure(self.location, error) from error
            finally:
                locks.release(handles.upkeep_lock)

    def tidy(self) -> None:
        """Fold the write-ahead log into the database, mostly while writers carry on."""
        # A checkpoint never waits: one that meets a commit half-way is busy, and leaves it to the next.
        with self._upkeep() as connection, suppress(apsw.BusyError):
            if connection.wal_checkpoint()[0] > _LONG_WAL:
                # The log starts over only if a checkpoint catches up, which takes a moment without writers.
                connection.wal_checkpoint()
                with self._writing():
                    connection.wal_checkpoint()
            # The first commit after a checkpoint flushes the log's new header. Spare an event loop that.
            with self._writing() as handles:
                handles.execute("PRAGMA user_version = 0")

    def scrub(self) -> None:
        """Remove from disk what has been deleted from the tables."""
        deadline = time.monotonic() + locks.PATIENCE
        while not self._empty_wal():
            if time.monotonic() > deadline:
                raise Unavailable(
                    "a long read keeps erased bytes in the write-ahead log; erase again after it"
                )
            time.sleep(0.05)

    def _empty_wal(self) -> bool:
        with self._upkeep() as connection, self._writing():
            connection.set_busy_timeout(0)  # never keep writers waiting for a reader
            try:
                connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
            except apsw.BusyError:
                return False
            finally:
                connection.set_busy_timeout(int(locks.PATIENCE * 1000))
        return True

    def close(self) -> None:
        """Let go of the file. It opens again if it is used again."""
        with self._upkeep_mutex, self._mutex:
            self._drop()

    def _drop(self) -> None:
        self._release()
        self._handles = None
        self._flushes = SharedFlush()  # after a fork, the old one's lock may be held for ever


def _commit(handles: _Handles, index: int, now: int, change: Change) -> None:
    execute = handles.execute
    counters = handles.counters
    updates: list[str] = []
    if len(counters) > 1000:
        counters.clear()
    for key, amount, ceiling in change.postings:
        if (before := counters.get(key)) is None:
            before = stored_amount(key, execute("SELECT value FROM counters WHERE key = ?", (key,)).get or 0)
        counters[key] = after = EXACT.add(before, amount) if amount else before
        if ceiling is not None and after > ceiling:
            raise Conflict(key, before)
        if amount:
            updates += key, str(after)
    for tick in change.ticks:
        _tick(handles, tick, now, change.ticks_bind)
    if change.facts:
        for key, value in change.facts.items():
            execute("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", (key, value, index))
    for stretch in change.erase:
        execute("UPDATE entries SET salt = NULL, body = NULL WHERE idx BETWEEN ? AND ?", stretch)
    if not handles.wal.is_in_place():  # others would no longer see what we spend
        raise OSError("its write-ahead log was deleted while in use")
    execute(_set_counters(len(updates) // 2), updates)


@cache
def _set_counters(count: int) -> str:
    rows = ", ".join(["(?, ?)"] * count)
    upsert = f"INSERT INTO counters VALUES {rows} ON CONFLICT DO UPDATE SET value = excluded.value; "
    return upsert * bool(count) + "COMMIT"


def _tick(handles: _Handles, tick: Tick, now: int, binding: bool) -> None:
    """A window is full while the tick that lies `count` back has not lapsed."""
    (key, count, span) = tick
    execute = handles.execute
    number = execute("SELECT coalesce(max(n), 0) + 1 FROM ticks WHERE key = ?", (key,)).get
    until = execute("DELETE FROM ticks WHERE key = ? AND n = ? RETURNING until", (key, number - count)).get
    if binding and until is not None and until > now:
        raise Conflict(key, stored_amount(key, until))
    execute("INSERT INTO ticks VALUES (?, ?, ?)", (key, number, now + span))


# A connection must not cross a fork, so each one is closed before it and reopened on demand.
_stores: weakref.WeakSet[SqliteStore] = weakref.WeakSet()
_snapshots: set[_Snapshot] = set()
_forking: list[SqliteStore] = []
_fork_mutex = threading.Lock()


def _before_fork() -> None:
    _fork_mutex.acquire()
    for store in list(_stores):
        store.pause()
        _forking.append(store)


def _after_fork() -> None:
    while _forking:
        _forking.pop().resume()
    _fork_mutex.release()


def _in_child() -> None:
    for snapshot in list(_snapshots):
        snapshot.close()
    _after_fork()


@cache
def _watch_forks() -> None:
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
