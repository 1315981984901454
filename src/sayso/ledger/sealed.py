"""Checking leaves against the tree that a log's key signed, whatever they say."""

from typing import Protocol

from sayso.errors import Tampered
from sayso.ledger.note import Verifier
from sayso.ledger.store import Fact, Row
from sayso.ledger.tree import WIDTH, Edge, leaf_hashes, range_hash


class Record(Protocol):
    """What verification reads: a database or an export."""

    def size(self) -> int: ...
    def checkpoint(self) -> str: ...
    def rows(self, start: int, stop: int) -> list[Row]: ...
    def tile(self, level: int, number: int) -> bytes: ...
    def fact(self, key: str) -> Fact | None: ...


class SealedTree:
    """Give it each block of leaves in turn, then `finish`. Each step raises `Tampered`."""

    def __init__(self, record: Record, key: Verifier) -> None:
        self.record, self.key = record, key
        self.checkpoint = key.checkpoint(record.checkpoint())
        self.upper_tiles: dict[tuple[int, int], bytes] = {}
        self._edge = Edge()

    def add(self, start: int, leaves: list[bytes]) -> None:
        if not (hashes := leaf_hashes(leaves[: max(0, self.checkpoint.size - start)])):
            return
        stored, stop = self.record.tile(0, start // WIDTH), start + len(leaves)
        is_cut = stop < self.checkpoint.size and stop % WIDTH and stored.startswith(hashes)  # see `finish`
        if stored != hashes and not is_cut:
            edited = (i for i in range(0, len(hashes), 32) if stored[i : i + 32] != hashes[i : i + 32])
            raise Tampered("an entry does not match its sealed hash", entry=start + next(edited, 0) // 32)
        self.upper_tiles |= {place: tile for place, tile in self._edge.extend(hashes).items() if place[0]}

    def finish(self, since: str | None) -> None:
        """The tree is the signed one, and has only grown `since` a checkpoint that was kept elsewhere."""
        left, sealed = self._edge.size, self.checkpoint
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
