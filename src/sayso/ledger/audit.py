"""Verification. The same numbered steps check a live ledger and an export of one.

Nothing that is stored is believed: all state is recomputed from the signed leaves, and then compared.
"""

from collections.abc import Iterable
from decimal import Decimal
from math import ceil
from operator import attrgetter

from msgspec import Struct

from sayso.authority.amounts import ZERO
from sayso.authority.keys import PublicKey
from sayso.errors import Tampered
from sayso.ledger.accounts import SPENT
from sayso.ledger.approval_audit import ApprovalAudit, CheckedApprovals
from sayso.ledger.entry import Leaf, decode_leaf, digest
from sayso.ledger.history import FAULTS, History, failure, read_leaf, weigh
from sayso.ledger.note import Verifier
from sayso.ledger.sealed import Record, SealedTree
from sayso.ledger.sealer import block_terms
from sayso.ledger.store import READABLE_FORMATS, Progress, Row, Tables, check_whole, stored_amount
from sayso.ledger.timestamps import KIND, Anchors, Timestamps, check_timestamps
from sayso.ledger.tree import WIDTH

Roots = Iterable[PublicKey] | None  # the humans to accept, if not all that the log names


class Audit(Struct, frozen=True):
    """What a ledger that verified holds."""

    entries: int
    unsealed: int  # the newest entries, which no signature covers yet
    erased: int
    admitted: dict[str, int]  # calls by authority; "waived" are those that permissive mode let through
    without_outcome: int
    roots: list[str]
    checkpoint: str
    board: list[str]  # the members of review boards whose signatures entries rest on
    timestamps: Timestamps
    approvals: CheckedApprovals
    bodies_checked: bool = True  # False for an export that was made without them


_PRESENT = 0
_MISSING = 1
_ERASED = 2


class Auditor:
    """Verifies one record, from its first entry to its last."""

    expects_bodies = True  # False for an export that was made without them

    def __init__(self, record: Record, key: Verifier, roots: Roots) -> None:
        self.record = record
        self.key = key
        self.tree = SealedTree(record, key)
        self.history = History(self._fact, roots, self._leaf_at)
        self._approvals = ApprovalAudit(key.name, self._fact, self.history.rules_of)
        self._bodies = bytearray()
        self._stamps: list[tuple[int, Leaf]] = []

    def run(self, since: str | None, progress: Progress, anchors: Anchors) -> Audit:
        """Raises `Tampered`, which names the first bad entry, unless all is in order."""
        size = self.record.size()
        history = self.history
        for start in range(0, size, WIDTH):
            # (1) The leaves are the ones that were sealed, with none missing.
            rows = self.record.rows(start, stop := min(size, start + WIDTH))
            check_whole(rows, start, stop)
            self.tree.add(start, [row[1] for row in rows])
            # (2) Each body is the one that its leaf names, each entry had the authority that it claims,
            #     and each call that needed approval had it.
            self.check_block(start, self._replay(rows))
            if progress:
                progress(len(rows))
        # (3) The tree is the one that the log's key signed, and extends the checkpoint that was kept.
        self.tree.finish(since)
        # (4) A body is gone only where an erasure says so.
        if self.expects_bodies and (index := self._bodies.find(_MISSING)) >= 0:
            raise Tampered("its body is gone, and no erasure accounts for it", entry=index)
        return Audit(
            entries=size,
            unsealed=size - self.tree.checkpoint.size,
            erased=self._bodies.count(_ERASED),
            admitted=dict(history.admitted),
            without_outcome=len(history.unanswered),
            roots=sorted(map(str, history.roots)),
            checkpoint=self.tree.checkpoint.note,
            board=sorted(history.board.members),
            # (5) Each timestamp is of this very log.
            timestamps=check_timestamps(self.record, self.key, size, self._stamps, anchors),
            approvals=self._approvals.found,
            bodies_checked=self.expects_bodies,
        )

    def check_block(self, start: int, leaves: list[Leaf]) -> None:
        """For a subclass that has more to compare with each block's leaves."""

    def _fact(self, key: str) -> bytes | None:
        fact = self.record.fact(key)
        return fact.value if fact else None

    def _leaf_at(self, index: int) -> Leaf:
        start = index - index % WIDTH  # an export can only be read by whole blocks
        rows = self.record.rows(start, min(self.record.size(), start + WIDTH))
        return decode_leaf(rows[index - start][1])

    def _replay(self, rows: list[Row]) -> list[Leaf]:
        leaves = []
        for index, encoded, salt, body in rows:
            try:
                leaf = read_leaf(encoded, salt, body)
                self._bodies.append(_MISSING if body is None else _PRESENT)
                self.history.apply(index, leaf, body)
                self._approvals.apply(index, leaf, body)
                if leaf.erased:
                    self._erase(index, leaf.erased)
                if leaf.kind == KIND:
                    self._stamps.append((index, leaf))
            except FAULTS as error:
                raise failure(error, index) from None
            leaves.append(leaf)
        return leaves

    def _erase(self, index: int, stretches: list[tuple[int, int]]) -> None:
        for first, last in stretches:
            if not 0 <= first <= last < index or _PRESENT in self._bodies[first : last + 1]:
                raise Tampered(f"it erased entries {first} to {last}, but they are not gone")
            self._bodies[first : last + 1] = bytes([_ERASED]) * (last + 1 - first)


def _checksum(rows: Iterable[tuple[object, ...]]) -> int:
    return sum(map(hash, map(repr, rows)))  # hashes of text, unlike those of numbers, cannot be foreseen


class _StoreAuditor(Auditor):
    """A database also holds state that is derived from the log. It must be just what the log implies."""

    def __init__(self, tables: Tables, key: Verifier, roots: Roots) -> None:
        super().__init__(tables, key, roots)
        self.tables = tables
        self._facts = self._terms = 0
        self._newest_version = 1
        self._unmatched: dict[str, int] = {}  # facts that differ from the latest entry to set them so far

    def check_block(self, start: int, leaves: list[Leaf]) -> None:
        """Compare the facts that these leaves set, and note what the look-up index must hold."""
        block = start // WIDTH
        self._newest_version = max(self._newest_version, *map(attrgetter("v"), leaves))
        terms = block_terms(block, leaves[: max(0, self.tree.checkpoint.size - start)])
        self._terms += _checksum((term, block) for term in terms)
        for index, leaf in enumerate(leaves, start):
            for key, expected in leaf.sets.items() if leaf.sets else ():
                fact = self.tables.fact(key)
                self._unmatched[key] = index
                if fact and fact.entry == index and digest(fact.value) == expected:
                    self._facts += 1
                    del self._unmatched[key]

    def check_state(self) -> None:
        """Compare the tables with what the replayed log implies."""
        for key, index in self._unmatched.items():
            raise Tampered(f"what an entry recorded as {key[:24]} is missing or edited", entry=index)
        formats = READABLE_FORMATS[self._newest_version - 1 :]
        if self.tables.meta("format") not in formats or self.tables.meta("key") != str(self.key).encode():
            raise Tampered("the ledger's format or key was edited")
        self._check_ticks()
        self._check_counters()
        tiles = ceil(self.tree.checkpoint.size / WIDTH) + len(self.tree.upper_tiles)
        for table, count in (("facts", self._facts), ("tiles", tiles), ("entries", len(self._bodies))):
            if self.tables.query(f"SELECT count(*) FROM {table}")[0][0] != count:
                raise Tampered(f"the table {table} has rows that no entry accounts for")
        if _checksum(self.tables.scan("terms", "term, block")) != self._terms:
            raise Tampered("the look-up index was edited, which would hide entries from searches")

    def _check_counters(self) -> None:
        history = self.history
        expected = dict(history.counters)

        def compare(key: str, value: Decimal) -> int:
            is_spend = str(key).startswith(SPENT)
            total = history.spend.take(key) if is_spend else expected.pop(key, ZERO)
            if value != total and (history.folded is None or is_spend):
                raise Tampered(f"the counter {key} is {value}, but the entries add up to {total}")
            return weigh(key, value) - weigh(key, total)

        try:
            rows = self.tables.scan("counters", "key", "value")
            surplus = sum(compare(key, stored_amount(key, value)) for key, value in rows)
            surplus += sum(compare(key, ZERO) for key in list(expected))
            for key, total in history.spend:
                if total:
                    raise Tampered(f"the counter {key} is 0, but the entries add up to {total}")
        except ArithmeticError:
            raise Tampered("a counter holds a number that no entries could add up to") from None
        if surplus != (history.folded or 0):
            raise Tampered("a counter is not what the entries add up to")

    def _check_ticks(self) -> None:
        windows = self.history.windows.items()
        expected = _checksum((key, n, t) for key, window in windows for n, t in enumerate(window, 1) if t)
        if _checksum(self.tables.scan("ticks", "key, n", "until")) != expected:
            raise Tampered("the record of recent calls was edited, which would change what a rate allows")


def audit_store(
    tables: Tables,
    key: Verifier,
    *,
    since: str | None = None,
    roots: Roots = None,
    anchors: Anchors = None,
    progress: Progress = None,
) -> Audit:
    """Verify a live ledger: its log, and all the state that is derived from it."""
    auditor = _StoreAuditor(tables, key, roots)
    audit = auditor.run(since, progress, anchors)
    auditor.check_state()
    return audit
