"""Checking leaves against the tree that a log's key signed, whatever they say."""

from typing import Protocol

from sayso.errors import Tampered
from sayso.ledger.note import Verifier
from sayso.ledger.store import Fact, Row
from sayso.ledger.tree import WIDTH, Edge, leaf_hashes, range_hash


class Record(Protocol):
    """What verification reads: a database or an export."""

    def size(self) -> int:
        """How many entries there are, sealed or not."""

    def checkpoint(self) -> str:
        """The latest signed checkpoint, as text."""

    def rows(self, start: int, stop: int) -> list[Row]:
        """The entries from `start` up to `stop`, in order."""

    def tile(self, level: int, number: int) -> bytes:
        """The hashes in one tile of the tree, end to end."""

    def fact(self, key: str) -> Fact | None:
        """The latest state of a fact, or None if it was never set."""


class SealedTree:
    """Give it each block of leaves in turn, then `finish`. Each step raises `Tampered`."""

    def __init__(self, record: Record, key: Verifier) -> None:
        self.record = record
        self.key = key
        self.checkpoint = key.checkpoint(record.checkpoint())
        self.upper_tiles: dict[tuple[int, int], bytes] = {}
        self._edge = Edge()

    def add(self, start: int, leaves: list[bytes]) -> None:
        """Check a block of leaves, the first of which has the index `start`, against their sealed hashes."""
        if not (hashes := leaf_hashes(leaves[: max(0, self.checkpoint.size - start)])):
            return
        stored = self.record.tile(0, start // WIDTH)
        stop = start + len(leaves)
        is_cut = stop < self.checkpoint.size and stop % WIDTH and stored.startswith(hashes)  # see `finish`
        if stored != hashes and not is_cut:
            edited = (i for i in range(0, len(hashes), 32) if stored[i : i + 32] != hashes[i : i + 32])
            raise Tampered("an entry does not match its sealed hash", entry=start + next(edited, 0) // 32)
        self.upper_tiles |= {place: tile for place, tile in self._edge.extend(hashes).items() if place[0]}

    def finish(self, since: str | None) -> None:
        """The tree is the signed one, and has only grown `since` a checkpoint that was kept elsewhere."""
        left = self._edge.size
        sealed = self.checkpoint
        if left < sealed.size:
            reason = f"truncated: {sealed.size} entries were sealed and {left} are left"
            raise Tampered(reason, code="truncated", entry=left)
        if self._edge.root != sealed.root:
            raise Tampered("the entries were rewritten: their tree does not match the signed checkpoint")
        for (level, number), hashes in self.upper_tiles.items():
            if self.record.tile(level, number) != hashes:
                raise Tampered(f"tile {number} of level {level} was edited")
        earlier = sealed if since is None else self.key.checkpoint(since)
        if earlier.size > sealed.size:
            reason = f"truncated: an earlier checkpoint has {earlier.size} entries, this one {sealed.size}"
            raise Tampered(reason, code="truncated", entry=sealed.size)
        if range_hash(self.record.tile, 0, earlier.size) != earlier.root:
            reason = f"rewritten: the first {earlier.size} entries differ from the earlier checkpoint"
            raise Tampered(reason, code="rewritten")
