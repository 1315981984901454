"""What a database must do for the ledger. Every query that both databases can run is written here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct

from sayso.authority.amounts import could_be_a_total
from sayso.errors import Denied, Tampered
from sayso.ledger.accounts import Posting, Tick
from sayso.ledger.durability import Durability

FORMAT = b"2"
READABLE_FORMATS = (b"1", FORMAT)
SCHEMES = ("postgresql://", "postgres://")
TABLES = {
    "meta": "key {key} PRIMARY KEY, value {bytes} NOT NULL",
    "entries": "idx {integer} PRIMARY KEY, leaf {bytes} NOT NULL, salt {bytes}, body {bytes}",
    "counters": "key {key} PRIMARY KEY, value {amount} NOT NULL",
    "facts": "key {key} PRIMARY KEY, value {bytes}, entry {integer} NOT NULL",
    "ticks": "key {key}, n {integer}, until {integer} NOT NULL, PRIMARY KEY (key, n)",
    "tiles": "level {integer}, n {integer}, hashes {bytes} NOT NULL, PRIMARY KEY (level, n)",
    "terms": "term {key}, block {integer}, PRIMARY KEY (term, block)",
}
_ROWS = (
    "SELECT idx, CAST(leaf AS {bytes}), CAST(salt AS {bytes}), CAST(body AS {bytes})"
    " FROM entries WHERE idx >= ? AND idx < ?"
)
_FACTS = "SELECT key, CAST(value AS {bytes}), entry FROM facts"
Execute = Callable[[str, Sequence[Any]], list[Any]]
Progress = Callable[[int], None] | None  # told how many more entries are done
Row = tuple[int, bytes, bytes | None, bytes | None]  # index, leaf, salt, body


class Unavailable(Denied):
    """The ledger cannot be used now, so the action did not run."""

    code = "ledger_unavailable"


class Reentered(Unavailable):
    """A finalizer or a signal handler used the ledger while its own thread was in the middle of using it."""


class Conflict(Exception):
    """Nothing was written, because a counter (then at `value`) or a window was full."""

    def __init__(self, key: str, value: Decimal) -> None:
        self.key = key
        self.value = value


class Change(Struct, gc=False):
    """What must hold and what changes in an entry's transaction. Postings name each counter once."""

    postings: Sequence[Posting] = ()
    ticks: Sequence[Tick] = ()
    ticks_bind: bool = True
    facts: Mapping[str, bytes | None] | None = None
    erase: Sequence[tuple[int, int]] = ()


class Fact(NamedTuple):
    """A named value, with the entry that last set it. The value is None if that entry removed it."""

    key: str
    value: bytes | None
    entry: int


class Tables(ABC):
    """The queries that read a ledger. They run on a store, or on a snapshot of one."""

    JOINED_LEAVES: ClassVar[str]  # the leaves in order with a newline between them, as one aggregate
    AS_TEXT: ClassVar[str]  # the column `{}` as text in which LIKE finds a lower-case pattern in any case

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Run SQL and return its rows. A parameter is written `?`, and the type of bytes `{bytes}`."""

    def _value(self, sql: str, *parameters: Any) -> Any:
        rows = self.query(sql, parameters)
        return rows[0][0] if rows else None

    def size(self) -> int:
        """How many entries there are, sealed or not."""
        return int(self._value("SELECT coalesce(max(idx) + 1, 0) FROM entries"))

    def meta(self, key: str) -> bytes | None:
        """One of the ledger's own settings, such as `format` or `key`."""
        value: bytes | None = self._value("SELECT CAST(value AS {bytes}) FROM meta WHERE key = ?", key)
        return value

    def checkpoint(self) -> str:
        """The latest signed checkpoint, as text. Its signature is not checked."""
        return (self.meta("checkpoint") or b"").decode(errors="replace")

    def rows(self, start: int, stop: int) -> list[Row]:
        """The entries from `start` up to `stop`, in order."""
        return self.query(f"{_ROWS} ORDER BY idx", (start, stop))

    def rows_like(self, start: int, stop: int, patterns: Sequence[str], otherwise: str) -> list[Row]:
        """Rows with a body like all ASCII `patterns` (any, if it answers an entry), or like `otherwise`."""
        body, leaf = (f"{self.AS_TEXT.format(column)} LIKE ? ESCAPE '!'" for column in ("body", "leaf"))
        some, every = (joint.join([body] * len(patterns)) for joint in (" OR ", " AND "))
        sql = f"{_ROWS} AND (({some}) AND ({every} OR {leaf}) OR {body}) ORDER BY idx"
        return self.query(sql, (start, stop, *patterns, *patterns, '%"of":%', otherwise))

    def leaves(self, start: int, stop: int) -> list[bytes]:
        """The leaves of the entries from `start` up to `stop`, in order."""
        # One row, not thousands: each row hands the interpreter lock back and forth with the callers.
        ordered = "SELECT idx, leaf FROM entries WHERE idx >= ? AND idx < ? ORDER BY idx"
        joined = self._value(f"SELECT {self.JOINED_LEAVES} FROM ({ordered}) AS ordered", start, stop)
        return joined.split(b"\n") if joined else []

    def tile(self, level: int, number: int) -> bytes:
        """The hashes in one tile of the tree, end to end. It is empty if there is no such tile."""
        return (
            self._value("SELECT CAST(hashes AS {bytes}) FROM tiles WHERE level = ? AND n = ?", level, number)
            or b""
        )

    def counter(self, key: str) -> Decimal:
        """The value of a counter, which is 0 until something is added to it."""
        return stored_amount(key, self._value("SELECT value FROM counters WHERE key = ?", key) or 0)

    def fact(self, key: str) -> Fact | None:
        """The latest state of a fact, or None if it was never set."""
        rows = self.query(f"{_FACTS} WHERE key = ?", (key,))
        return stored_fact(rows[0]) if rows else None

    def facts(self, prefix: str, after: int = -1) -> list[Fact]:
        """The facts under a prefix that were set or removed after an entry, oldest first."""
        # An expression hides a column from its index: a first load goes by key, and catching up by entry.
        key, entry = ("key", "+entry") if after < 0 else ("key || ''", "entry")
        where = f"{key} >= ? AND {key} < ? AND {entry} > ?"
        rows = self.query(f"{_FACTS} WHERE {where}", (prefix, prefix + "\x7f", after))
        # SQLite would copy every value in order to sort them.
        return sorted(map(stored_fact, rows), key=attrgetter("entry"))

    def blocks(self, term: str) -> list[int]:
        """The sealed blocks of 256 entries in which a term, such as `kind:run`, occurs."""
        return [
            block for (block,) in self.query("SELECT block FROM terms WHERE term = ? ORDER BY block", (term,))
        ]

    def scan(self, table: str, key: str, others: str = "") -> Iterator[Any]:
        """Every row of a table, a page at a time. `key` lists the columns of its primary key."""
        select = f"SELECT {key}{others and ', '}{others} FROM {table}"
        width = key.count(",") + 1
        rows = self.query(f"{select} ORDER BY {key} LIMIT 2000")
        while rows:
            yield from rows
            after = f"WHERE ({key}) > ({', '.join('?' * width)})"
            rows = self.query(f"{select} {after} ORDER BY {key} LIMIT 2000", rows[-1][:width])


class Store(Tables):
    """Writes. A failure of the database is `Unavailable`, and leaves nothing half done."""

    location: str  # for messages, so never with a password in it
    durability: Durability = "process"  # which entries need `flush`; none, if commits wait for the disk

    @abstractmethod
    def append(self, leaf: bytes, salt: bytes, body: bytes, time: int, change: Change | None) -> int:
        """Commit an entry with its change and return its index, or raise `Conflict`."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[Execute]:
        """Run statements that commit together, while no other such transaction runs."""

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[Tables]:
        """The tables as they are now, however long the reading takes."""

    @abstractmethod
    def sync(self) -> None:
        """Make all that is committed survive a power cut."""

    def flush(self, entry: int) -> None:
        """Make the entries up to this one survive a power cut."""
        self.sync()

    def confirm_durable(self, index: int, leaf: bytes) -> None:
        """Wait until the entries up to this one cannot be lost while a later checkpoint survives.

        Raises `Unavailable` if that entry is no longer the one that was read. A single file needs nothing.
        """

    def is_stale(self) -> bool:
        """Whether `location` now names another database than the one that this store has open."""
        return False

    @abstractmethod
    def tidy(self) -> None:
        """Do routine upkeep. Called off the call path."""

    @abstractmethod
    def scrub(self) -> None:
        """Remove from disk what has been deleted from the tables."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the database. It opens again if it is used again."""


def check_whole(rows: list[Row], start: int, stop: int) -> None:
    """Raise `Tampered` if any entry from `start` up to `stop` is missing from these rows."""
    if len(rows) != stop - start:
        raise Tampered("an entry was deleted", entry=min(set(range(start, stop)) - {row[0] for row in rows}))


def stored_fact(row: Sequence[Any]) -> Fact:
    """Read a row of the table of facts. Raises `Tampered` if it names no entry, which SQLite permits."""
    fact = Fact._make(row)
    if type(fact.entry) is not int:
        raise Tampered(f"the fact {fact.key} has {fact.entry!r} in place of the number of its entry")
    return fact


def stored_amount(key: str, value: Any) -> Decimal:
    """Read a counter's stored value. Raises `Tampered` if no entries could add up to it."""
    try:
        if could_be_a_total(amount := Decimal(value)):
            return amount
    except (ArithmeticError, TypeError):
        pass
    raise Tampered(f"the counter {key} holds {value!r}, which is no sum of amounts")
