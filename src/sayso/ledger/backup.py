"""Backing up a SQLite ledger while it takes calls, and putting a backup back.

A backup appears whole or not at all, and is verified first. Restoring deletes nothing: it moves the
replaced files aside, and it says beforehand what the ledger will keep and what it will forget.
"""

import os
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from pathlib import Path

import msgspec
from msgspec import Struct

from sayso.authority.amounts import EXACT, spell
from sayso.errors import ConfigError, Tampered, TrustError
from sayso.home import REPLACED, Home, replace_file
from sayso.ledger import disk, locks
from sayso.ledger.audit import Audit
from sayso.ledger.entry import ADMITTED
from sayso.ledger.ledger import Ledger
from sayso.ledger.sqlite import SqliteStore
from sayso.wire import printable

_NAME = "ledger.db"
_NOTE = "last-backup.json"  # in the home, for `sayso doctor`
_HEADER = b"SQLite format 3\0"


class Forgotten(Struct, frozen=True):
    """What the ledger holds and the backup does not."""

    entries: int
    calls: int  # those that were admitted
    spend: dict[str, str]  # by unit


class Carried(Struct, frozen=True):
    """The statements and rejections that came after the backup, and that still bind once it is restored."""

    kept: dict[str, int]  # how many of each kind
    lost: list[str]  # those that are too damaged to keep


# Takes the home, its ledger, the backup, and the number of entries that the two have in common.
CarryOver = Callable[[Home, Ledger, Ledger, int], Carried]


class Restoration(Struct, frozen=True):
    """`forgotten` and `carried` are each None if the home has no ledger from which that can be read."""

    entries: int
    last_time: float | None  # of the backup's newest entry
    forgotten: Forgotten | None
    carried: Carried | None
    replaced: str | None = None  # the folder to which the old files were moved


class LastBackup(Struct, frozen=True):
    """The home's note of its latest backup. The file may since have been moved to a safer place."""

    ledger: str  # the ledger's key
    file: str
    entries: int
    time: float


def last_backup(home: Home, ledger: Ledger) -> LastBackup | None:
    """The latest backup of this ledger that was made from this home, if the home has a note of one."""
    try:
        note = msgspec.json.decode((home.path / _NOTE).read_bytes(), type=LastBackup)
    except (OSError, msgspec.DecodeError):
        return None
    return note if note.ledger == str(ledger.key) else None


def back_up(home: Home, ledger: Ledger, path: Path) -> Audit:
    """Write a verified copy of the ledger to a new file, and return its audit. Calls carry on meanwhile."""
    store = ledger.store
    if not isinstance(store, SqliteStore):
        raise ConfigError(f"{store.location} is in PostgreSQL: back it up with `pg_dump --schema sayso`")
    if os.path.lexists(path):
        raise ConfigError(f"{path} exists, and a backup never replaces a file: give a new name")
    since = ledger.checkpoint().note
    with _scratch_file(path.parent) as copy:
        store.copy_to(str(copy))
        with _opened(home, copy) as copied:
            audit = copied.verify(since=since)
        _put_in_place(copy, path)
    note = LastBackup(str(ledger.key), printable(path.absolute()), audit.entries, time.time())
    with suppress(ConfigError):  # the backup is good, even if the home's disk is full
        replace_file(home.path / _NOTE, msgspec.json.encode(note).decode())
    return audit


def restore(home: Home, backup: Path, carry_over: CarryOver, *, dry_run: bool) -> Restoration:
    """Verify a backup and make it the home's ledger. With `dry_run`, only say what that would forget."""
    database = home.folder() / _NAME
    with open(backup, "rb") as file:
        if file.read(len(_HEADER)) != _HEADER:
            raise ConfigError(f"{backup} is not a backup: give a file that `sayso ledger backup` wrote")
    if database.exists() and backup.samefile(database):
        raise ConfigError(f"{backup} is this home's own ledger, not a backup of it")
    with _scratch_file(home.path) as copy:
        shutil.copyfile(backup, copy)
        try:
            with _opened(home, copy) as restored:
                entries = restored.verify().entries
                last_time = restored[-1].time if entries else None
                forgotten, carried = _catch_up(home, database, restored, carry_over)
                if len(restored) > entries:
                    restored.verify()
                    restored.store.scrub()  # which moves the new entries out of the write-ahead log
        except TrustError as error:
            reason = str(error).replace(str(copy), backup.name)
            if error.code == "wrong_secret":
                reason = (
                    "it belongs to another home. Restore it in a new home that has that home's `secret` file."
                    " Do not replace the secret of a home that has a ledger, which opens only with it"
                )
            raise type(error)(f"{backup} cannot be restored: {reason}", code=error.code) from None
        replaced = None if dry_run else _replace(database, copy)
    return Restoration(entries, last_time, forgotten, carried, replaced)


@contextmanager
def _scratch_file(folder: Path) -> Iterator[Path]:
    """An empty, private file on the folder's file system. It goes afterwards, with any files beside it."""
    if not folder.is_dir():
        raise ConfigError(f"{folder} is not a folder: create it first")
    with tempfile.TemporaryDirectory(prefix=".sayso-", dir=folder) as scratch:
        path = Path(scratch, _NAME)
        path.touch(mode=0o600)
        yield path


@contextmanager
def _opened(home: Home, path: Path) -> Iterator[Ledger]:
    """Read the ledger in a file."""
    with closing(SqliteStore(path)) as store:
        if store.meta("key") is None:  # opening it as a ledger would start a new one
            raise Tampered(f"{path} holds no ledger")
        yield Ledger(home, store)


def _put_in_place(copy: Path, path: Path) -> None:
    with open(copy, "rb") as file:
        disk.flush(file.fileno())
    copy.rename(path)
    disk.flush_folder(path.parent)


def _catch_up(
    home: Home, database: Path, restored: Ledger, carry_over: CarryOver
) -> tuple[Forgotten | None, Carried | None]:
    """Carry the home's later statements into the backup, and sum up what restoring it forgets.

    Either result is None if the home's ledger is missing, or too damaged to give it.
    """
    forgotten = None
    carried = None
    if database.exists():
        with suppress(Tampered), _opened(home, database) as current:
            common = _common_entries(current, restored)
            carried = carry_over(home, current, restored, common)
            forgotten = _summarise(current, common)
    return forgotten, carried


def _common_entries(current: Ledger, restored: Ledger) -> int:
    """Count the entries before the two part. Each leaf is salted, so they never meet again after that."""
    low = 0
    high = min(len(current), len(restored))
    while low < high:
        middle = (low + high) // 2
        if _leaf_if_readable(current, middle) == restored.store.leaves(middle, middle + 1):
            low = middle + 1
        else:
            high = middle
    return low


def _leaf_if_readable(ledger: Ledger, index: int) -> list[bytes]:
    try:
        return ledger.store.leaves(index, index + 1)
    except Tampered:
        return []


def _summarise(ledger: Ledger, start: int) -> Forgotten:
    counts: Counter[str] = Counter()
    spend: defaultdict[str, Decimal] = defaultdict(Decimal)
    for entry in ledger.entries(start):
        leaf = entry.leaf
        counts["entries"] += 1
        counts["calls"] += leaf.decision in ADMITTED
        for unit, amount in (leaf.charges or {}).items():
            spend[unit] = EXACT.add(spend[unit], Decimal(amount))
    spent = {unit: spell(amount) for unit, amount in spend.items() if amount and unit != "calls"}
    return Forgotten(entries=counts["entries"], calls=counts["calls"], spend=spent)


def _replace(database: Path, copy: Path) -> str | None:
    """Put `copy` in the database's place, and return the folder to which the old files were moved."""
    with locks.open_private(f"{database}-write.lock") as lock:
        locks.acquire(lock.fileno())  # nobody can open the ledger without it
        if database.exists() and locks.is_in_use(str(database)):
            raise ConfigError(f"{database} is in use: stop every process that has a guard on it, and retry")
        old = [path for suffix in ("", "-wal", "-shm") if (path := Path(f"{database}{suffix}")).exists()]
        aside = None
        if old:
            prefix = time.strftime(f"{REPLACED}%Y%m%d-", time.gmtime())
            aside = tempfile.mkdtemp(prefix=prefix, dir=database.parent)
            for path in old:
                path.rename(Path(aside, path.name))
        _put_in_place(copy, database)
    return aside
