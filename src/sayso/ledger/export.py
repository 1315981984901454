"""Writing an export: a C2SP tlog-tiles folder, with bodies, evidence and timestamps beside the tiles.

It holds nothing that is not sealed, and none of the private state, such as held calls.
"""

import errno
import os
import shutil
import time
from pathlib import Path
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct

from sayso.authority.exposure import personal_data
from sayso.errors import ConfigError, TrustError
from sayso.ledger import timestamps
from sayso.ledger.entry import Entry
from sayso.ledger.history import EVIDENCE
from sayso.ledger.ledger import Ledger
from sayso.ledger.links import stored_grant
from sayso.ledger.note import Checkpoint
from sayso.ledger.store import Progress, Row, Tables, check_whole
from sayso.ledger.tree import WIDTH

VERSION = b"sayso-export/1\n"
VERSION_WITHOUT_BODIES = b"sayso-export/1 without-bodies\n"
NULL = Raw(b"null")
_STAMPS = f"{timestamps.KIND}:"
_PATIENCE = 10  # seconds


class BodyLine(Struct, gc=False):
    """One line of a file under `bodies/`. Salt and body are null once they are erased."""

    entry: int
    salt: bytes | None
    body: Raw


class Exported(Struct, frozen=True):
    """What an export holds."""

    entries: int
    checkpoint: str
    personal_data: dict[str, list[str]]  # a link's id, to the types of personal data in it


encode_bodies = msgspec.json.Encoder().encode_lines


def tile_width(level: int, number: int, size: int) -> int:
    """How many hashes a tile holds, in a tree of `size` leaves."""
    return max(0, min(WIDTH, (size >> 8 * level) - number * WIDTH))


def tile_path(folder: str, number: int, width: int) -> str:
    """Tile 1234067 is `x001/x234/067`, followed by `.p/WIDTH` unless it is full."""
    *upper, last = f"{number:,}".split(",")
    path = "/".join([folder, *(f"x{group:0>3}" for group in upper), f"{last:0>3}"])
    return path if width == WIDTH else f"{path}.p/{width}"


def fact_path(key: str) -> str:
    """Where in an export a fact is kept."""
    folder = "timestamps" if key.startswith(_STAMPS) else "evidence"
    return f"{folder}/{quote(key.removeprefix(_STAMPS).replace(':', '-'), safe='')}"


def export(
    ledger: Ledger, folder: str | os.PathLike[str], progress: Progress = None, *, bodies: bool = True
) -> Exported:
    """Write all that is sealed to a new or empty folder, which appears whole or not at all.

    With `bodies=False`, the export holds no task, tool call, argument or reason. It holds no salt either,
    so nobody can test a guess about a body against its digest.
    """
    target = Path(os.path.realpath(folder))
    taken = ConfigError(f"{folder} exists and is not an empty folder; an export overwrites nothing")
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise taken
    if target == Path.cwd():  # the shell would be left in the empty folder that the export replaced
        raise ConfigError("an export cannot replace the current folder: name a new one")
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.name}.{os.urandom(4).hex()}.partial")
    try:
        scratch.mkdir(mode=0o700)
        exported = _write_sealed(ledger, scratch, progress, bodies)
        scratch.rename(target)  # which fails, rather than replace a folder that now holds something
    except OSError as error:
        if error.errno == errno.ENOTEMPTY:
            raise taken from None
        raise ConfigError(f"{folder}: the export cannot be written: {error.strerror}") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return exported


def _write_sealed(ledger: Ledger, folder: Path, progress: Progress, bodies: bool) -> Exported:
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        ledger.checkpoint()
        with ledger.store.snapshot() as tables:
            checkpoint = ledger.key.checkpoint(tables.checkpoint())
            # An erasure that is not sealed yet would leave bodies missing, with nothing to account for them.
            if not any(b'"erased":' in leaf for leaf in tables.leaves(checkpoint.size, tables.size())):
                ledger.store.sync()  # this checkpoint may be newer than the one above
                return _Writer(tables, folder, bodies).write(checkpoint, progress)
    raise TrustError("entries are being erased; export again when that is over", code="busy")


class _Writer:
    def __init__(self, tables: Tables, folder: Path, bodies: bool) -> None:
        self.tables = tables
        self.folder = folder
        self.bodies = bodies
        self.personal: dict[str, list[str]] = {}

    def put(self, name: str, data: bytes) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    def write(self, checkpoint: Checkpoint, progress: Progress) -> Exported:
        size = checkpoint.size
        self.put("version", VERSION if self.bodies else VERSION_WITHOUT_BODIES)
        self.put("checkpoint", checkpoint.note.encode())
        for level in range((size.bit_length() + 7) // 8):
            for number in range(((size >> 8 * level) + WIDTH - 1) // WIDTH):
                width = tile_width(level, number, size)
                self.put(tile_path(f"tile/{level}", number, width), self.tables.tile(level, number))
        for start in range(0, size, WIDTH):
            rows = self.tables.rows(start, stop := min(size, start + WIDTH))
            check_whole(rows, start, stop)
            self._block(start // WIDTH, rows)
            if progress:
                progress(len(rows))
        return Exported(size, checkpoint.note, self.personal)

    def _block(self, number: int, rows: list[Row]) -> None:
        bundle = b"".join([len(row[1]).to_bytes(2) + row[1] for row in rows])
        self.put(tile_path("tile/entries", number, len(rows)), bundle)
        if self.bodies:
            lines = [BodyLine(i, salt, NULL if body is None else Raw(body)) for i, _, salt, body in rows]
            self.put(tile_path("bodies", number, len(rows)), encode_bodies(lines))
        for index, leaf, _, _ in rows:
            if b'"sets":' not in leaf:  # most leaves, which then need no decoding
                continue
            for key in Entry.read(index, leaf, None).leaf.sets or ():
                if key.startswith(EVIDENCE) and not (self.folder / fact_path(key)).exists():
                    self._fact(key)

    def _fact(self, key: str) -> None:
        self.put(fact_path(key), self._value(key))
        if key.startswith("link:"):
            link = stored_grant(key.removeprefix("link:"), self._value).links[-1]
            if found := personal_data(link.limits, link.issuer.name, link.holder.name):
                self.personal[link.id] = sorted(found)

    def _value(self, key: str) -> bytes:
        fact = self.tables.fact(key)
        return fact.value if fact and fact.value else b""
