"""The ledger: record entries together with the state that they explain, and read both back.

An entry and its changes to counters and facts are committed together or not at all.
No leaf is ever rewritten.
"""

import os
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING

from sayso.authority.amounts import ZERO
from sayso.authority.budgets import Allowance
from sayso.authority.chain import Chain
from sayso.authority.grant import Grant
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.link import Link
from sayso.concurrency.blocking import WouldBlock, may_wait, must_wait
from sayso.errors import ConfigError, Tampered, TrustError
from sayso.home import Home
from sayso.ledger.accounts import Account, Accounts, Payer, Posting, Tick, postings
from sayso.ledger.durability import needs_flush, read_durability
from sayso.ledger.entry import ADMITTED, MAX_LEAF, SALT_BYTES, VERSION, Entry, Leaf, digest, encode_leaf
from sayso.ledger.links import stored_grant
from sayso.ledger.note import Checkpoint, Verifier, sign_checkpoint
from sayso.ledger.sealer import sealer_for
from sayso.ledger.store import FORMAT, READABLE_FORMATS, SCHEMES, Change, Reentered, Store
from sayso.ledger.tree import EMPTY_ROOT, WIDTH

if TYPE_CHECKING:
    from sayso.ledger.audit import Audit
    from sayso.ledger.timestamps import Anchors

_MANY_ENTRIES = 10_000_000
_open_stores: weakref.WeakValueDictionary[tuple[str, str], Store] = weakref.WeakValueDictionary()


def open_store(home: Home, location: str | None = None, durability: str | None = None) -> Store:
    """Return the home's SQLite file, or the PostgreSQL database that `location` or `SAYSO_LEDGER` names.

    The guards of a process share one store for each ledger, so a guard for each request costs no more
    descriptors or connections than one guard does. The store is released when its last guard is dropped.
    """
    if sys.platform == "win32":
        raise ConfigError("sayso runs on Linux and macOS; on Windows, run it under WSL 2", code="platform")
    if location is None:
        location = os.environ.get("SAYSO_LEDGER")
    setting = read_durability(durability)
    if location and not str(location).startswith(SCHEMES):
        raise ConfigError("ledger: expected a postgresql:// URL, or nothing for the file in the home")
    key = (location or str(home.path), setting)
    store = _open_stores.get(key)
    if store is not None and not store.is_stale():
        return store
    if location:
        from sayso.ledger.postgres import PostgresStore

        store = PostgresStore(location)
    else:
        from sayso.ledger.sqlite import SqliteStore

        store = SqliteStore(home.path / "ledger.db", setting)
    _open_stores[key] = store
    return store


def _flush_home(home: Home) -> None:
    """A new ledger is useless without the home's secret, so the secret must survive whatever it does."""
    from sayso.ledger.disk import flush_folder

    home.secret("ledger")  # creates the file if this home is new
    flush_folder(home.path)
    flush_folder(home.path.parent)


def _signer(home: Home, store: Store) -> Identity:
    """The log's key. Each ledger has its own, so that no key ever signs two histories."""

    def derive(name: str) -> Identity:
        return Identity(home.secret(f"ledger:{name}"), name)

    if store.meta("key") is None:
        _flush_home(home)
        with store.transaction() as execute:
            if not execute("SELECT 1 FROM meta UNION ALL SELECT 1 FROM entries LIMIT 1", ()):
                signer = derive(f"sayso/{os.urandom(8).hex()}")
                key = Verifier(signer.name, signer.public)
                note = sign_checkpoint(signer, 0, EMPTY_ROOT)
                rows = "('format', ?), ('key', ?), ('checkpoint', ?)"
                execute(f"INSERT INTO meta VALUES {rows}", (FORMAT, str(key).encode(), note.encode()))
    version = store.meta("format")
    stored = (store.meta("key") or b"").decode(errors="replace")
    if not (version and version.isdigit() and "+" in stored):
        raise Tampered(f"the ledger {store.location} has lost its format or its key")
    if version not in READABLE_FORMATS:
        raise ConfigError(
            f"the ledger {store.location} has format {version.decode()}: upgrade sayso to read it"
        )
    signer = derive(stored.partition("+")[0])
    if str(Verifier(signer.name, signer.public)) == stored:
        return signer
    try:
        note = store.checkpoint()
        signer = derive(note.partition("\n")[0])
        Verifier(signer.name, signer.public).open(note)
    except TrustError:
        raise ConfigError(
            f"the ledger {store.location} belongs to another home. Hosts that share a ledger share one"
            " secret: copy that home's `secret` file into this one, or put its content in SAYSO_SECRET",
            code="wrong_secret",
        ) from None
    raise Tampered(f"the key on record in the ledger {store.location} was edited")


def _add_ceilings(moves: list[Posting], ceilings: Mapping[str, Decimal]) -> None:
    """Give each posting its ceiling. A counter that is only checked gets a posting of zero."""
    for counter, most in ceilings.items():
        for place, (posted, amount, own) in enumerate(moves):
            if posted == counter:
                moves[place] = (counter, amount, most if own is None else min(most, own))
                break
        else:
            moves.insert(0, (counter, ZERO, most))  # first: a stale view makes any other refusal moot


class Ledger:
    """The record of all that a home's guards have done. A guard's is `guard.ledger`.

    It is a sequence of entries: `len(ledger)`, `ledger[-1]` and `for entry in ledger` all work.

    Attributes:
        key: The public key that verifies this ledger, and its exports and receipts.

    Example:
        refusals = list(guard.ledger.entries(decision="denied"))
        guard.ledger.verify()
    """

    def __init__(self, home: Home, store: Store) -> None:
        home.folder()
        self.store = store
        self._sealer = sealer_for(store, _signer(home, store))
        self.key = self._sealer.verifier
        self._has_old_format = store.meta("format") != FORMAT
        self._has_written = False  # the sealer is shared, and a reader leaves other guards' entries to it
        self._flushed_note = ""  # the latest checkpoint that is known to be on disk

    def append(
        self,
        leaf: Leaf,
        body: bytes,
        accounts: Accounts | None = None,
        *,
        ceilings: Mapping[str, Decimal] | None = None,
        facts: Mapping[str, bytes | None] | None = None,
        ticks: Sequence[Tick] = (),
        flush: bool = True,
    ) -> int:
        """Commit an entry with its charges, marks and facts, and return its index.

        Raises `Conflict`, and writes nothing, if a budget or rate is spent or a counter would end above its
        entry in `ceilings`. A fact's key is `topic:name`, in ASCII.

        If the durability setting asks for it, the entry is on disk when this returns. With `flush=False`
        the caller decides that instead, and calls `flush`.
        """
        if self._sealer.damage:
            raise self._sealer.damage
        if self._has_old_format:
            self._upgrade()
        salt = os.urandom(SALT_BYTES)
        leaf.v = VERSION
        leaf.body = sha256(salt + body).hexdigest()
        if facts:
            leaf.sets = {key: digest(value) for key, value in facts.items()}
        if ticks:
            leaf.ticks = list(ticks)
        encoded = encode_leaf(leaf)
        if len(encoded) > MAX_LEAF or not encoded.isascii():
            raise ConfigError(f"a leaf must be ASCII and at most {MAX_LEAF} bytes")
        change = None
        if leaf.charges or leaf.marks or ceilings or facts or ticks or leaf.erased:
            moves = postings(leaf, accounts)
            if ceilings:
                _add_ceilings(moves, ceilings)
            if accounts and accounts.ticks and leaf.decision in ADMITTED:
                ticks = (*ticks, *accounts.ticks)
            change = Change(moves, ticks, leaf.decision != "waived", facts, leaf.erased or ())
        flush = flush and needs_flush(self.store.durability, leaf)
        if flush and not may_wait.get():
            raise WouldBlock
        self._has_written = True
        try:
            index = self.store.append(encoded, salt, body, leaf.time, change)
        except Reentered:
            # The garbage collector has closed a half-read stream in the middle of another commit.
            if leaf.kind != "outcome" or leaf.of is None or ceilings:
                raise
            self._sealer.append_later(partial(self.store.append, encoded, salt, body, leaf.time, change))
            return leaf.of
        self._sealer.appended()
        if flush:
            self.store.flush(index)
        return index

    def _upgrade(self) -> None:
        """Mark an old ledger as holding new entries, so that a version which cannot enforce them refuses it.

        No entry is rewritten, and reading alone never does this.
        """
        must_wait()
        with self.store.transaction() as execute:
            execute("UPDATE meta SET value = ? WHERE key = 'format'", (FORMAT,))
        self._has_old_format = False

    def flush(self, entry: int) -> None:
        """Wait until this entry is on disk. Concurrent callers share one flush."""
        self.store.flush(entry)

    def __len__(self) -> int:
        size = self.store.size()
        # A reader steps over missing entries, but the gap below a wild number would keep it busy for ever.
        if size > _MANY_ENTRIES and not self.store.rows(size - 2, size - 1):
            raise Tampered(f"the entry before number {size - 1} is missing; run `sayso ledger verify`")
        return size

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Entry]:
        return self.entries()

    def __getitem__(self, index: int) -> Entry:
        index += len(self) if index < 0 else 0
        for _, leaf, _, body in self.store.rows(index, index + 1) if 0 <= index < 2**62 else ():
            return Entry.read(index, leaf, body)
        raise ConfigError(f"there is no entry {index}: the ledger has {len(self)}", code="no_entry")

    def entries(
        self,
        start: int = 0,
        stop: int | None = None,
        *,
        newest_first: bool = False,
        containing: bytes = b"",
        **equal: str | int | None,
    ) -> Iterator[Entry]:
        """Yield the entries that meet every condition, oldest first.

        Args:
            start: The index of the first entry to look at.
            stop: The index at which to stop. By default, the end.
            newest_first: Whether to go backwards.
            containing: Bytes that the entry's body must contain.
            **equal: What its leaf must have as `run`, `user`, `kind`, `decision`, `of` or `link`.
        """
        wanted = {field: value for field, value in equal.items() if value is not None}
        stop = len(self) if stop is None else stop
        needles = [b'"%s":%s' % (field.encode(), encode_leaf(value)) for field, value in wanted.items()]
        for block in sorted(self._blocks(wanted, start, stop), reverse=newest_first):
            rows = self.store.rows(max(start, block * WIDTH), min(stop, (block + 1) * WIDTH))
            for needle in needles:
                rows = [row for row in rows if needle in row[1]]
            for index, leaf, _, body in reversed(rows) if newest_first else rows:
                if containing in (body or b""):
                    entry = Entry.read(index, leaf, body)
                    if all(getattr(entry.leaf, field) == value for field, value in wanted.items()):
                        yield entry

    def _blocks(self, wanted: Mapping[str, str | int], start: int, stop: int) -> set[int]:
        blocks = set(range(start // WIDTH, (stop + WIDTH - 1) // WIDTH))
        indexed = {
            field: wanted[field] for field in ("of", "run", "user", "decision", "kind") if field in wanted
        }
        if indexed and len(blocks) > 1:
            unsealed = range(self.key.checkpoint(self.store.checkpoint()).size // WIDTH, stop // WIDTH + 1)
            for field, value in indexed.items():
                own = [int(value) // WIDTH] if field == "of" else []
                if len(blocks) > 4:
                    blocks &= {*self.store.blocks(f"{field}:{value}"), *own, *unsealed}
        return blocks

    def fact(self, key: str) -> bytes | None:
        """The latest value of a fact, or None if it has none."""
        found = self.store.fact(key)
        return found and found.value

    def spent(self, link: Link, unit: str, *, now: float | None = None) -> Decimal:
        """Return what is spent of a link's shared budget.

        Args:
            link: One of `grant.links`.
            unit: The budget's unit, such as "usd".
            now: A Unix time in the period to look at, if the budget recurs. By default, the present.
        """
        account = Account(link.lineage, Allowance.of("budget", unit, link.limits.budget.get(unit, ZERO)))
        return self.store.counter(account.counter(Payer("", "", int(time.time() if now is None else now))))

    def grant(self, link_id: str) -> Grant:
        """Return the grant that ends in a recorded link.

        Args:
            link_id: The link's id, or at least its first six characters.

        Raises:
            ConfigError: No recorded link has such an id, or several do.
        """
        keys = [fact.key for fact in self.store.facts(f"link:{link_id}")] if len(link_id) >= 6 else []
        if len(keys) != 1:
            raise ConfigError(f"{len(keys) or 'no'} recorded links have an id that starts with {link_id!r}")
        return stored_grant(keys[0].removeprefix("link:"), self.fact)

    def held_by(self, holder: PublicKey) -> Iterator[Grant]:
        """Every recorded grant whose last link names this key."""
        for fact in self.store.facts(f"holds:{holder.id}:"):
            yield stored_grant(fact.key.rpartition(":")[2], self.fact)

    def has_seen_in_use(self, link_id: str) -> bool:
        """Whether a run or a call on this link's line, or on one delegated from it, is on record."""
        if self.store.fact(f"link:{link_id}") is None:
            return False
        lineage = stored_grant(link_id, self.fact).links[-1].lineage
        first = self.store.fact(f"link:{lineage}")
        unrelated = {""}
        for entry in self.entries(first.entry if first else 0):
            link = entry.leaf.link
            if entry.leaf.kind in ("run", "decision") and link not in unrelated:
                if any(each.lineage == lineage for each in stored_grant(link, self.fact).links):
                    return True
                unrelated.add(link)
        return False

    def roots(self) -> list[PublicKey]:
        """The humans from whom a guard on this ledger has accepted a grant."""
        return [
            PublicKey.parse((fact.value or b"").decode(errors="replace"))
            for fact in self.store.facts("root:")
        ]

    def chain(self, link_id: str) -> Chain:
        """The recorded chain that ends in this link, verified against the recorded roots."""
        return Chain(self.grant(link_id), self.roots())

    def checkpoint(self) -> Checkpoint:
        """Seal every entry so far, and return the signed checkpoint.

        Keep its `note` on another machine. `verify(since=note)` then shows that the ledger has only grown.
        """
        checkpoint = self._sealer.seal()
        if checkpoint.note != self._flushed_note:
            self.store.sync()  # or a power cut could make the log sign a second history
            self._flushed_note = checkpoint.note
        return checkpoint

    def verify(
        self,
        *,
        since: str | None = None,
        roots: Iterable[PublicKey] | None = None,
        anchors: "Anchors" = None,
        progress: Callable[[int], None] | None = None,
    ) -> "Audit":
        """Check every entry, and recompute all spend from them.

        Args:
            since: The note of an earlier checkpoint, which this ledger must extend.
            roots: The humans from whom every grant must start. By default, any that the ledger has recorded.
            anchors: The root certificates of the timestamp authorities that you trust.
            progress: Called with the number of further entries that have been checked.

        Returns:
            A summary of what the ledger holds.

        Raises:
            Tampered: Something is not as it was written. Its `entry` is the first bad one, if that is known.
        """
        from sayso.ledger.audit import audit_store

        if self._has_written and self._sealer.busy:
            with suppress(Tampered):  # the audit says more exactly what is wrong
                self._sealer.seal()
        with self.store.snapshot() as tables:
            return audit_store(tables, self.key, since=since, roots=roots, progress=progress, anchors=anchors)

    def close(self) -> None:
        """Seal and let go of the database. It opens again if it is used again."""
        try:
            if self._has_written:
                self._sealer.finish()
        finally:
            self.store.close()
