"""The ledger in PostgreSQL, shared by any number of hosts. It lives in the schema `sayso`."""

import os
import re
import select
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import msgspec

from sayso.errors import ConfigError, Tampered, needs_extra
from sayso.ledger.store import (
    SCHEMES,
    TABLES,
    Change,
    Conflict,
    Execute,
    Store,
    Tables,
    Unavailable,
    WouldBlock,
    may_wait,
    stored_amount,
)

with needs_extra("postgres"):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

PATIENCE = 30.0  # seconds for one statement, its wait for other hosts included
CONNECTIONS = 4  # of one process
_DEFAULTS = {"connect_timeout": 5, "application_name": "sayso", "keepalives_idle": 30}
_TYPES = {"key": 'TEXT COLLATE "C"', "bytes": "BYTEA", "integer": "BIGINT", "amount": "NUMERIC"}
_APPENDS, _TRANSACTIONS = 0x736179736F01, 0x736179736F02  # advisory locks: "sayso" and a number

# Whatever the server's own defaults are. A host that hangs in a transaction must not hold up the others.
_SESSION = """
SET search_path = sayso; SET client_encoding = 'UTF8'; SET jit = off; SET enable_seqscan = off;
SET default_transaction_isolation = 'read committed'; SET idle_in_transaction_session_timeout = '20s';
SET statement_timeout = {milliseconds};
SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') <> 'remote_apply'
"""

# Applies a `Change`. All checks come before any write, so a conflict has nothing to undo.
_APPEND = f"""
CREATE FUNCTION append_1(
    new_leaf bytea, new_salt bytea, new_body bytea, moment bigint, change jsonb,
    OUT place bigint, OUT full_key text, OUT full_at numeric
) LANGUAGE plpgsql AS $$
DECLARE item jsonb; newest bigint;
BEGIN
    PERFORM pg_advisory_xact_lock({_APPENDS});  -- held until the commit: a sequence would leave gaps
    IF change IS NOT NULL THEN
        FOR item IN SELECT jsonb_array_elements(change->'postings') LOOP
            CONTINUE WHEN item->>2 IS NULL;
            full_key := item->>0;
            full_at := coalesce((SELECT value FROM counters WHERE key = full_key), 0);
            IF full_at + (item->>1)::numeric > (item->>2)::numeric THEN RETURN; END IF;
        END LOOP;
        FOR item IN SELECT jsonb_array_elements(change->'ticks') WHERE (change->'ticks_bind')::boolean LOOP
            full_key := item->>0;
            newest := (SELECT max(n) FROM ticks WHERE key = full_key);
            full_at := (SELECT until FROM ticks WHERE key = full_key AND n = newest + 1 - (item->>1)::bigint);
            IF full_at > moment THEN RETURN; END IF;
        END LOOP;
    END IF;
    INSERT INTO entries SELECT coalesce(max(idx) + 1, 0), new_leaf, new_salt, new_body FROM entries
        RETURNING idx INTO place;
    IF change IS NULL THEN RETURN; END IF;
    INSERT INTO counters SELECT posting->>0, (posting->>1)::numeric
        FROM jsonb_array_elements(change->'postings') AS posting WHERE (posting->>1)::numeric <> 0
        ON CONFLICT (key) DO UPDATE SET value = counters.value + excluded.value;
    FOR item IN SELECT jsonb_array_elements(change->'ticks') LOOP
        newest := (SELECT coalesce(max(n), 0) + 1 FROM ticks WHERE key = item->>0);
        DELETE FROM ticks WHERE key = item->>0 AND n = newest - (item->>1)::bigint;
        INSERT INTO ticks VALUES (item->>0, newest, moment + (item->>2)::bigint);
    END LOOP;
    IF change->>'facts' IS NOT NULL THEN
        INSERT INTO facts SELECT key, decode(value, 'base64'), place FROM jsonb_each_text(change->'facts')
            ON CONFLICT (key) DO UPDATE SET value = excluded.value, entry = excluded.entry;
    END IF;
    FOR item IN SELECT jsonb_array_elements(change->'erase') LOOP
        UPDATE entries SET salt = NULL, body = NULL
            WHERE idx BETWEEN (item->>0)::bigint AND (item->>1)::bigint;
    END LOOP;
END $$
"""
# Transactions that may still see what was deleted before a given one. The one that asks is among them.
_OLDER = """
SELECT 1 FROM pg_stat_activity
    WHERE coalesce(datname, current_database()) = current_database() AND age(backend_xmin) >= age(%s::xid)
"""
_CALL = "SELECT * FROM append_1(%b, %b, %b, %b::bigint, %t::jsonb)"


class _Connection(psycopg.Connection[Any]):
    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        # The server's own time limit is no help when the server hangs, or the network to it.
        return super().wait(gen, interval, timeout or 1.1 * PATIENCE)

    def dropped(self) -> bool:
        """An idle connection has something to read only when the server has hung up."""
        poll = select.poll()
        poll.register(self, select.POLLIN)
        return bool(poll.poll(0))


class _View(Tables):
    JOINED_LEAVES = r"string_agg(leaf, '\x0a'::bytea ORDER BY idx)"
    AS_TEXT = "lower(encode({}, 'escape') COLLATE \"C\")"

    def __init__(self, connection: _Connection) -> None:
        self.connection = connection

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        sql = sql.replace("{bytes}", "BYTEA").replace("%", "%%").replace("?", "%s")
        cursor = self.connection.execute(sql, tuple(parameters), binary=True)
        return [] if cursor.rownumber is None else cursor.fetchall()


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
    JOINED_LEAVES, AS_TEXT = _View.JOINED_LEAVES, _View.AS_TEXT

    def __init__(self, url: str) -> None:
        self._url = url
        self._options = parts = {**_DEFAULTS, **_parse(url)}
        port = f":{parts['port']}" if "port" in parts else ""
        self.location = f"postgresql://{parts.get('host', '')}{port}/{parts.get('dbname', '')}"
        self._pools: dict[int, tuple[threading.Semaphore, list[_Connection]]] = {}

    def _pool(self) -> tuple[threading.Semaphore, list[_Connection]]:
        """A forked child has its own, and never touches its parent's connections."""
        pid = os.getpid()
        return self._pools.get(pid) or self._pools.setdefault(pid, (threading.Semaphore(CONNECTIONS), []))

    def _connect(self) -> _Connection:
        connection = _Connection.connect(autocommit=True, **self._options)
        try:
            connection.execute(_SESSION.format(milliseconds=int(1000 * PATIENCE)))
            view, exists = _View(connection), "SELECT 1 FROM pg_tables WHERE schemaname = 'sayso'"
            if not view.query(exists):
                with connection.transaction():
                    view.query("SELECT pg_advisory_xact_lock(?)", [_TRANSACTIONS])
                    if not view.query(exists):  # another host may have got there first
                        _create(view)
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def _open(self) -> Iterator[_Connection]:
        """Nothing is ever tried twice: a write whose answer was lost may have committed."""
        if not may_wait.get():
            raise WouldBlock
        (slots, idle), connection = self._pool(), None
        if not slots.acquire(timeout=PATIENCE):
            raise Unavailable(f"the ledger {self.location} is busy")
        try:
            try:
                while (connection := idle.pop()).dropped():
                    connection.close()
            except IndexError:
                connection = None
            connection = connection or self._connect()
            yield connection
            idle.append(connection)
        except BaseException as error:
            if connection:
                connection.close()
            if isinstance(error, psycopg.errors.UndefinedTable | psycopg.errors.UndefinedColumn):
                raise Tampered(f"the ledger {self.location} is damaged: {_cause(error)}") from None
            if isinstance(error, psycopg.Error):
                raise Unavailable(f"the ledger {self.location} cannot be used: {_cause(error)}") from None
            raise
        finally:
            slots.release()

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._open() as connection:
            return _View(connection).query(sql, parameters)

    def append(self, leaf: bytes, salt: bytes, body: bytes, time: int, change: Change | None) -> int:
        arguments = leaf, salt, body, time, change and msgspec.json.encode(change).decode()
        with self._open() as connection:
            [(index, key, value)] = connection.execute(_CALL, arguments, prepare=True).fetchall()
        if index is None:
            raise Conflict(key, stored_amount(key, value))
        return int(index)

    @contextmanager
    def transaction(self) -> Iterator[Execute]:
        with self._open() as connection:
            connection.execute(f"BEGIN; SELECT pg_advisory_xact_lock({_TRANSACTIONS})")
            yield _View(connection).query
            connection.commit()

    @contextmanager
    def snapshot(self) -> Iterator[Tables]:
        reader = PostgresStore(self._url)  # a connection of its own, so that long reads never starve calls
        with closing(reader), reader._open() as connection:
            connection.execute(
                "SET idle_in_transaction_session_timeout = 0;"
                " BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT count(*) FROM meta"
            )
            yield _View(connection)

    @contextmanager
    def loading(self) -> Iterator[tuple[Tables, Callable[[str, Iterable[Any]], None]]]:
        """One transaction that fills tables in bulk: what it sees, and a function that adds rows."""
        with self._open() as connection:

            def load(table: str, rows: Iterable[Any]) -> None:
                with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row(row)

            connection.execute(
                "BEGIN; SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0;"
                f" SELECT pg_advisory_xact_lock({_TRANSACTIONS})"
            )
            yield _View(connection), load
            connection.commit()

    def sync(self) -> None:
        """Every commit has already waited for the server's disk."""

    def tidy(self) -> None:
        """The server does its own."""

    def scrub(self) -> None:
        """Write the tables to new files: a plain VACUUM only marks the old rows' space as free."""
        try:
            # Not one of the pool's, whose time limits a large table would outlast.
            with psycopg.connect(autocommit=True, **self._options) as connection:
                connection.execute("SET statement_timeout = 0; SET lock_timeout = '2s'")  # calls queue behind
                _outlast_readers(connection)
                for table in ("sayso.entries", "sayso.facts"):
                    file = f"SELECT pg_relation_filenode('{table}')"
                    old = connection.execute(file).fetchall()
                    connection.execute(f"VACUUM FULL {table}")
                    if connection.execute(file).fetchall() == old:  # the server only warns
                        raise psycopg.Error(f"only the owner of {table} may rewrite it")
        except psycopg.Error as error:
            reason = f"erased bytes are still in the server's files: {_cause(error)}; erase again"
            raise Unavailable(reason) from None

    def close(self) -> None:
        idle = self._pool()[1]
        with suppress(IndexError):
            while True:
                idle.pop().close()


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


def _create(view: _View) -> None:
    if not view.query("SELECT 1 FROM pg_namespace WHERE nspname = 'sayso'"):  # an administrator may make it
        view.query("CREATE SCHEMA sayso")
    for name, columns in TABLES.items():
        view.query(f"CREATE TABLE sayso.{name} ({columns.format_map(_TYPES)})")
    view.query("CREATE INDEX facts_by_entry ON facts (entry)")
    for table, column in (("entries", "salt"), ("entries", "body"), ("facts", "value")):
        view.query(f"ALTER TABLE {table} ALTER {column} SET STATISTICS 0")  # samples would outlive erasure
    view.query(_APPEND)
