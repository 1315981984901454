"""Verifying an export, with no home and no network. The steps are those for a live ledger."""

import os
import stat
from contextlib import suppress

import msgspec

from sayso.errors import ConfigError, Tampered
from sayso.ledger.audit import Audit, Auditor, Roots
from sayso.ledger.entry import decode_leaf
from sayso.ledger.export import (
    NULL,
    VERSION,
    VERSION_WITHOUT_BODIES,
    BodyLine,
    encode_bodies,
    fact_path,
    tile_path,
    tile_width,
)
from sayso.ledger.note import Checkpoint, Verifier
from sayso.ledger.sealed import SealedTree
from sayso.ledger.store import Fact, Progress, Row
from sayso.ledger.timestamps import Anchors
from sayso.ledger.tree import WIDTH

MAX_FILE = 1 << 29  # twice a block of the largest bodies
_decode_bodies = msgspec.json.Decoder(BodyLine).decode_lines


def is_ours(key: Verifier) -> bool:
    """The name is signed and is part of the auditor's key, so no change to a folder can alter the answer."""
    return key.name.startswith("sayso/")


class Export:
    """A folder as a `Record`. Another program's tiled log has only the checkpoint, tiles and leaves."""

    def __init__(self, folder: str | os.PathLike[str], key: Verifier) -> None:
        self.folder = os.fspath(folder)
        self.has_bodies = True
        self._seen: set[str] = set()
        if not any(os.path.lexists(f"{self.folder}/{name}") for name in ("checkpoint", "tile", "version")):
            raise ConfigError(f"{self.folder} is not an export: it has no checkpoint")
        self.sealed = key.checkpoint(self.read("checkpoint").decode(errors="replace"))

    def read(self, name: str, entry: int | None = None) -> bytes:
        """A file's bytes. If it is missing or odd, the error names `entry`."""
        path = f"{self.folder}/{name}"
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(path)
            if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE:
                raise Tampered(f"{name} is not a plain file of at most {MAX_FILE >> 20} MB", entry=entry)
            self._seen.add(name)
            with open(path, "rb", buffering=0) as file:
                return file.readall()
        raise Tampered(f"{name} is missing", entry=entry)

    def size(self) -> int:
        """How many entries the checkpoint covers."""
        return self.sealed.size

    def checkpoint(self) -> str:
        """The signed checkpoint."""
        return self.sealed.note

    def tile(self, level: int, number: int) -> bytes:
        """The hashes in one tile."""
        name = tile_path(f"tile/{level}", number, width := tile_width(level, number, self.size()))
        first = number * WIDTH << 8 * level
        if len(hashes := self.read(name, first)) != 32 * width:
            raise Tampered(f"{name} does not hold {width} hashes", entry=first)
        return hashes

    def leaves(self, start: int, stop: int) -> list[bytes]:
        """The leaves of one whole block."""
        bundle = self.read(tile_path("tile/entries", start // WIDTH, stop - start), start)
        leaves = []
        end = 0
        for _ in range(start, stop):
            begin = end + 2
            end = begin + int.from_bytes(bundle[end:begin])
            leaves.append(bundle[begin:end])
        if end != len(bundle):  # put in what cannot be a leaf, and the hashes show where the damage starts
            leaves[-1] = bytes(65_536)
        return leaves

    def rows(self, start: int, stop: int) -> list[Row]:
        """The entries of one whole block, with their bodies if the export has them."""
        if not self.has_bodies:
            return [(index, leaf, None, None) for index, leaf in enumerate(self.leaves(start, stop), start)]
        data = self.read(tile_path("bodies", start // WIDTH, stop - start), start)
        if not (lines := _body_lines(data, start, stop)):
            texts = zip(range(start, stop), [*data.splitlines(keepends=True), b""], strict=False)
            edited = (index for index, text in texts if not _body_lines(text, index, index + 1))
            raise Tampered("an entry's body was edited", entry=next(edited, stop - 1))
        return [
            (line.entry, leaf, line.salt, None if line.body == NULL else bytes(line.body))
            for leaf, line in zip(self.leaves(start, stop), lines, strict=True)
        ]

    def fact(self, key: str) -> Fact:
        """A piece of evidence."""
        return Fact(key, self.read(fact_path(key)), -1)

    def check_nothing_else(self) -> None:
        """Raise `Tampered` if the folder holds a file that verification has not read."""
        for parent, folders, files in os.walk(self.folder, onerror=_unreadable):
            links = [name for name in folders if os.path.islink(f"{parent}/{name}")]
            prefix = os.path.relpath(parent, self.folder)
            for name in files + links:
                if (path := f"{prefix}/{name}".removeprefix("./")) not in self._seen:
                    raise Tampered(f"{path} is no part of the export: move it out, and verify again")


def _unreadable(error: OSError) -> None:
    raise error


def _body_lines(data: bytes, start: int, stop: int) -> list[BodyLine] | None:
    """None unless `data` is the one spelling of these entries' lines."""
    try:
        lines = _decode_bodies(data)
    except (ValueError, RecursionError):
        return None
    in_order = [line.entry for line in lines] == list(range(start, stop))
    return lines if in_order and encode_bodies(lines) == data else None


def verify_export(
    folder: str | os.PathLike[str],
    key: Verifier,
    *,
    since: str | None = None,
    roots: Roots = None,
    anchors: Anchors = None,
    progress: Progress = None,
) -> Audit:
    """Raises `Tampered`, which names the first bad entry, unless every byte in the folder is vouched for.

    An export that was made without bodies verifies too. The result's `bodies_checked` is then False.
    """
    record = Export(folder, key)
    if (version := record.read("version")) not in (VERSION, VERSION_WITHOUT_BODIES):
        reason = f"the export's version is {version[:40]!r}: it was edited, or is from a newer sayso"
        raise Tampered(reason, code="version")
    record.has_bodies = version == VERSION
    auditor = Auditor(record, key, roots)
    auditor.expects_bodies = record.has_bodies
    audit = auditor.run(since, progress, anchors)
    record.check_nothing_else()
    return audit


def verify_tree(folder: str | os.PathLike[str], key: Verifier, *, since: str | None = None) -> Checkpoint:
    """Check that another program's tiled log is what its key signed. Its entries are not interpreted."""
    if is_ours(key):
        raise ConfigError(f"{key.name} is a sayso ledger, which is only ever verified in full")
    tree = SealedTree(record := Export(folder, key), key)
    for start in range(0, record.size(), WIDTH):
        tree.add(start, leaves := record.leaves(start, min(record.size(), start + WIDTH)))
        for index, leaf in enumerate(leaves, start):
            with suppress(ValueError, RecursionError):
                decode_leaf(leaf)
                raise Tampered("this is sayso's entry, under a key that is not a sayso ledger's", entry=index)
    tree.finish(since)
    return record.sealed
