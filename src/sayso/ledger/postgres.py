"""The ledger in PostgreSQL, shared by any number of hosts. It lives in the schema `sayso`."""

import os
import queue
import re
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from copy import copy
from typing import Any

from sayso.concurrency.blocking import WouldBlock, may_wait
from sayso.errors import ConfigError, Tampered, TrustError, needs_extra
from sayso.ledger import postgres_schema
from sayso.ledger.postgres_appends import Append, AppendQueue, leaf_once_durable, send
from sayso.ledger.postgres_connection import PATIENCE, Connection
from sayso.ledger.postgres_schema import TRANSACTION_LOCK
from sayso.ledger.store import SCHEMES, Change, Execute, Store, Tables, Unavailable

with needs_extra("postgres"):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

CONNECTIONS = 4  # of one process
_DEFAULTS = {"connect_timeout": 5, "application_name": "sayso", "keepalives_idle": 30}
# A pooler keeps each client's encoding apart, but not its prepared statements.
_REQUIRED = {"client_encoding": "UTF8", "autocommit": True, "prepare_threshold": None}
# The server reports a table in a schema that the role may not use as one that does not exist.
_NOT_THERE = (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn)

# Transactions that may still see what was deleted before a given one. The one that asks is among them.
_OLDER = """
SELECT 1 FROM pg_stat_activity
    WHERE coalesce(datname, current_database()) = current_database() AND age(backend_xmin) >= age(%s::xid)
"""
_LOCK = f"SELECT pg_advisory_xact_lock({TRANSACTION_LOCK})"


class _View(Tables):
    JOINED_LEAVES = r"string_agg(leaf, '\x0a'::bytea ORDER BY idx)"
    AS_TEXT = "lower(encode({}, 'escape') COLLATE \"C\")"

    def __init__(self, run: Execute) -> None:
        self._run = run

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self._run(sql, parameters)


class _Pool:
    """One process's connections. Its queue is safe to use from a finalizer, which a semaphore is not."""

    def __init__(self) -> None:
        self.idle: list[Connection] = []
        self.appends = AppendQueue()
        self.slots: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(CONNECTIONS):
            self.slots.put(None)

    def take_idle(self) -> Connection | None:
        with suppress(IndexError):
            while (connection := self.idle.pop()).dropped():
                connection.close()
            return connection
        return None


def _close_idle(pools: dict[int, _Pool]) -> None:
    pool = pools.get(os.getpid())
    with suppress(IndexError):
        while pool:
            pool.idle.pop().close()


def _parse(url: str) -> dict[str, Any]:
    """The parser's own messages quote the URL, and a misplaced `@` or `/` makes a password part of a name."""
    try:
        parts: dict[str, Any] = conninfo_to_dict(url)
        names = parts.get("host", "") + parts.get("dbname", "")
        if url.startswith(SCHEMES) and "@" not in names and re.fullmatch("[0-9,]*", parts.get("port", "")):
            return parts
    except (psycopg.Error, ValueError):
        pass
    raise ConfigError(
        "ledger: expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with only libpq's own options,"
        " and with any @ / ? or % in the password percent-encoded"
    )


class PostgresStore(Store):
    """A `Store` in one database. Nothing is sent twice, since a write whose answer was lost may stand."""

    JOINED_LEAVES = _View.JOINED_LEAVES
    AS_TEXT = _View.AS_TEXT

    def __init__(self, url: str, *, waits_for_outcomes: bool = False) -> None:
        self._url = url
        self._waits_for_outcomes = waits_for_outcomes
        self._options = parts = {**_DEFAULTS, **_parse(url), **_REQUIRED}
        port = f":{parts['port']}" if "port" in parts else ""
        self.location = f"postgresql://{parts.get('host', '')}{port}/{parts.get('dbname', '')}"
        self._pools: dict[int, _Pool] = {}
        weakref.finalize(self, _close_idle, self._pools).atexit = False

    def _pool(self) -> _Pool:
        """A forked child has its own, and never touches its parent's connections."""
        pid = os.getpid()
        return self._pools.get(pid) or self._pools.setdefault(pid, _Pool())

    def _connect(self) -> Connection:
        connection = Connection.connect(**self._options)
        try:
            if not postgres_schema.exists(_View(connection.run_alone)):
                connection.begin()
                postgres_schema.create(_View(connection.run))
                connection.commit()
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def _turn(self) -> Iterator[_Pool]:
        """Wait until this thread may use one of the process's connections."""
        if not may_wait.get():
            raise WouldBlock
        pool = self._pool()
        try:
            pool.slots.get(timeout=PATIENCE)
        except queue.Empty:
            raise Unavailable(f"the ledger {self.location} is busy") from None
        try:
            yield pool
        finally:
            pool.slots.put(None)

    @contextmanager
    def _connection(self, pool: _Pool) -> Iterator[Connection]:
        """Nothing is ever tried twice: a write whose answer was lost may have committed."""
        connection = None
        try:
            connection = pool.take_idle() or self._connect()
            yield connection
            pool.idle.append(connection)
        except BaseException as error:
            if connection:
                connection.close()
            if isinstance(error, psycopg.Error):
                raise self._failure(error) from None
            raise

    @contextmanager
    def _open(self) -> Iterator[Connection]:
        with self._turn() as pool, self._connection(pool) as connection:
            yield connection

    def _failure(self, error: psycopg.Error) -> TrustError:
        cause = _cause(error)
        if isinstance(error, (*_NOT_THERE, psycopg.errors.InsufficientPrivilege)):
            try:
                with closing(Connection.connect(**self._options)) as connection:
                    grants = postgres_schema.missing_grants(_View(connection.run_alone))
            except psycopg.Error:
                return Unavailable(f"the ledger {self.location} cannot be used: {cause}")
            if grants:
                cause = f"its role lacks a privilege. Have an administrator run: {'; '.join(grants)}"
            elif isinstance(error, _NOT_THERE):
                return Tampered(f"the ledger {self.location} is damaged: {cause}")
        return Unavailable(f"the ledger {self.location} cannot be used: {cause}")

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Run one statement in a transaction of its own."""
        with self._open() as connection:
            return connection.run_alone(sql, parameters)

    def append(self, leaf: bytes, salt: bytes, body: bytes, time: int, change: Change | None) -> int:
        """Entries that wait go together, sent by whichever of their threads gets a turn first."""
        if not may_wait.get():
            raise WouldBlock
        append = Append(leaf, salt, body, time, change, waits_for_outcomes=self._waits_for_outcomes)
        if not self._pool().appends.deliver(append, self._send):
            raise Unavailable(f"the ledger {self.location} is busy")
        return append.index()

    def _send(self, batch: list[Append]) -> None:
        """Answer every entry of the batch, whatever happens."""
        failure: TrustError = Unavailable(
            f"the ledger {self.location} gave no answer: its caller was interrupted"
        )
        try:
            with self._open() as connection:
                send(connection, batch)
        except TrustError as error:
            failure = error
        finally:
            for append in batch:
                if not append.is_answered:
                    append.answer(copy(failure))  # each thread raises an error of its own

    def confirm_durable(self, index: int, leaf: bytes) -> None:
        """Wait for the disk and the standby, and check that the entry is still this one."""
        with self._open() as connection:
            found = leaf_once_durable(connection, index)
        if found != leaf:
            raise Unavailable(f"the ledger {self.location} failed over while it was being sealed")

    @contextmanager
    def transaction(self) -> Iterator[Execute]:
        """Run statements that commit together, under a lock that all hosts share."""
        with self._open() as connection:
            connection.begin(then=_LOCK)
            yield connection.run
            connection.commit()

    @contextmanager
    def snapshot(self) -> Iterator[Tables]:
        """The tables as they are now, in a read-only transaction."""
        reader = PostgresStore(self._url)  # a connection of its own, so that long reads never starve calls
        with closing(reader), reader._open() as connection:
            connection.begin(snapshot=True, long=True, then="SELECT count(*) FROM meta")
            yield _View(connection.run)
            connection.commit()  # or a pooler would have to discard the session

    @contextmanager
    def loading(self) -> Iterator[tuple[Tables, Callable[[str, Iterable[Any]], None]]]:
        """One transaction that fills tables in bulk: what it sees, and a function that adds rows."""
        with self._open() as connection:

            def load(table: str, rows: Iterable[Any]) -> None:
                with connection.cursor().copy(f"COPY {table} FROM STDIN") as writer:
                    for row in rows:
                        writer.write_row(row)

            connection.begin(long=True, then=_LOCK)
            yield _View(connection.run), load
            connection.commit()

    def sync(self) -> None:
        """Nothing is left to do: sealing has waited for every entry that it covers."""

    def tidy(self) -> None:
        """The server does its own."""

    def scrub(self) -> None:
        """Write the tables to new files: a plain VACUUM only marks the old rows' space as free."""
        try:
            # Not one of the pool's, whose time limits a large table would outlast.
            with psycopg.connect(**self._options) as connection:
                _outlast_readers(connection)
                for table in ("entries", "facts"):
                    _rewrite(connection, table)
        except psycopg.Error as error:
            reason = f"erased bytes are still in the server's files: {_cause(error)}; erase again"
            raise Unavailable(reason) from None

    def close(self) -> None:
        """Close this process's idle connections. New ones are opened on demand."""
        _close_idle(self._pools)


def _cause(error: psycopg.Error) -> str:
    return " ".join((error.diag.message_primary or str(error)).split())


def _outlast_readers(connection: psycopg.Connection[Any]) -> None:
    """A rewrite keeps every row that an open transaction could still see."""
    [mark] = connection.execute("SELECT pg_current_xact_id()::xid::text").fetchall()
    deadline = time.monotonic() + PATIENCE
    while connection.execute(_OLDER, mark).fetchall():
        if time.monotonic() > deadline:
            raise psycopg.Error("a long transaction is open")
        time.sleep(0.05)


def _rewrite(connection: psycopg.Connection[Any], table: str) -> None:
    """CLUSTER rewrites a table as VACUUM FULL does, but in a transaction, where settings can be local."""
    try:
        with connection.transaction():
            connection.execute("SET LOCAL statement_timeout = 0")
            connection.execute("SET LOCAL lock_timeout = '2s'")  # calls queue behind this wait
            connection.execute(f"CLUSTER sayso.{table} USING {table}_pkey")
    except psycopg.errors.InsufficientPrivilege:
        raise psycopg.Error(f"only the owner of sayso.{table} may rewrite it") from None
