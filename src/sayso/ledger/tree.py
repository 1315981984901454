"""The RFC 6962 Merkle tree, kept as tiles of 256 hashes (C2SP tlog-tiles).

Hashes and proofs must stay exactly as those specify, since other people's programs check them.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from hashlib import sha256

WIDTH = 256
EMPTY_ROOT = sha256().digest()
ReadTile = Callable[[int, int], bytes]  # (level, number) to that tile's hashes, end to end


def leaf_hash(leaf: bytes) -> bytes:
    """The hash of one leaf."""
    return leaf_hashes([leaf])


def leaf_hashes(leaves: Iterable[bytes]) -> bytes:
    """The hashes of several leaves, end to end."""
    return b"".join([sha256(b"\0" + leaf).digest() for leaf in leaves])


def node_hash(left: bytes, right: bytes) -> bytes:
    """The hash of the node above two subtrees."""
    return sha256(b"\1" + left + right).digest()


def fold(hashes: bytes) -> bytes:
    """The root above a power of two of hashes."""
    while len(hashes) > 32:
        hashes = b"".join([sha256(b"\1" + hashes[i : i + 64]).digest() for i in range(0, len(hashes), 64)])
    return hashes


def range_hash(read: ReadTile, start: int, stop: int) -> bytes:
    """The hash of the subtree over the leaves from `start` up to `stop`."""
    peaks = []
    while start < stop:
        height = (stop - start).bit_length() - 1
        level, inside = divmod(height, 8)
        number, first = divmod(start >> 8 * level, WIDTH)
        peaks.append(fold(read(level, number)[32 * first : 32 * (first + (1 << inside))]))
        start += 1 << height
    return reduce(lambda right, left: node_hash(left, right), reversed(peaks)) if peaks else EMPTY_ROOT


def _siblings(index: int, size: int) -> list[tuple[int, int]]:
    """The ranges of leaves beside the path from a leaf up to the root."""
    ranges = []
    start = 0
    stop = size
    while stop - start > 1:
        middle = start + (1 << (stop - start - 1).bit_length() - 1)  # the left half is a power of two
        if index < middle:
            ranges.append((middle, stop))
            stop = middle
        else:
            ranges.append((start, middle))
            start = middle
    return ranges[::-1]


def inclusion_proof(read: ReadTile, index: int, size: int) -> list[bytes]:
    """The hashes that lead from one leaf to the root of the tree of `size` leaves."""
    return [range_hash(read, start, stop) for start, stop in _siblings(index, size)]


def consistency_proof(read: ReadTile, old_size: int, size: int) -> list[bytes]:
    """The hashes that show that the tree of `size` leaves extends that of `old_size` (RFC 6962, 2.1.2)."""
    ranges = []
    start = 0
    stop = size
    while 0 < old_size < stop:
        middle = start + (1 << (stop - start - 1).bit_length() - 1)
        if old_size <= middle:
            ranges.append((middle, stop))
            stop = middle
        else:
            ranges.append((start, middle))
            start = middle
    if start > 0:  # otherwise this subtree is the old tree itself, whose root the verifier has
        ranges.append((start, stop))
    return [range_hash(read, *leaves) for leaves in reversed(ranges)]


def includes(root: bytes, size: int, index: int, node: bytes, proof: Sequence[bytes]) -> bool:
    """Whether `proof` leads from the hash of a leaf to `root`."""
    ranges = _siblings(index, size)
    if not 0 <= index < size or len(ranges) != len(proof) or any(len(item) != 32 for item in (node, *proof)):
        return False
    for (start, _), sibling in zip(ranges, proof, strict=True):
        node = node_hash(node, sibling) if index < start else node_hash(sibling, node)
    return node == root


class Edge:
    """The unfinished tile of each level, which is all that it takes to grow a tree and know its root."""

    def __init__(self, size: int = 0, read: ReadTile = lambda level, number: b"") -> None:
        self.size = size
        self._open: dict[int, bytes] = {}
        for level in range((size.bit_length() + 7) // 8):
            number, width = divmod(size >> 8 * level, WIDTH)
            self._open[level] = read(level, number)[: 32 * width] if width else b""

    def extend(self, hashes: bytes) -> dict[tuple[int, int], bytes]:
        """Add leaf hashes, and return each tile that changed, by level and number."""
        changed = {}
        level = 0
        before = self.size
        self.size += len(hashes) // 32
        while hashes:
            row = self._open.get(level, b"") + hashes
            first = before >> 8 * (level + 1)
            tiles = [row[i : i + 32 * WIDTH] for i in range(0, len(row), 32 * WIDTH)]
            changed.update({(level, first + offset): tile for offset, tile in enumerate(tiles)})
            self._open[level] = tiles.pop() if len(row) % (32 * WIDTH) else b""
            hashes = b"".join(map(fold, tiles))
            level += 1
        return changed

    @property
    def root(self) -> bytes:
        """The root of the tree as it is now."""
        return range_hash(lambda level, number: self._open[level], 0, self.size)
