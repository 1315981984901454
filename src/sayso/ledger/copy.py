"""Moving a ledger from SQLite to PostgreSQL, with the same key and the same root.

The file stops taking entries before the copy begins, so the one key never signs two histories.
"""

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

from sayso.errors import ConfigError, TrustError
from sayso.ledger.audit import Audit, audit_store
from sayso.ledger.ledger import Ledger
from sayso.ledger.postgres import PostgresStore
from sayso.ledger.sqlite import SqliteStore
from sayso.ledger.store import Progress, Store, Tables
from sayso.ledger.tree import WIDTH

_STATE = {  # table to the columns of its key, and the others
    "meta": ("key", "CAST(value AS {bytes})"),
    "counters": ("key", "value"),
    "facts": ("key", "CAST(value AS {bytes}), entry"),
    "ticks": ("key, n", "until"),
    "tiles": ("level, n", "CAST(hashes AS {bytes})"),
    "terms": ("term, block", ""),
}


def copy_ledger(ledger: Ledger, url: str, progress: Progress = None) -> Audit:
    """Move the ledger into an empty database, and return the audit of the copy.

    The file stays readable and takes no more entries. If the move fails the file stays in use, and if it is
    cut short, running it again finishes it. `progress` hears of each entry three times.
    """
    source = ledger.store
    if not isinstance(source, SqliteStore):
        raise ConfigError(f"{source.location} is in PostgreSQL already: move it with pg_dump")
    with closing(PostgresStore(url)) as target:
        moving = source.meta("moving")
        moved = source.meta("moved")
        if moved or moving not in (None, target.location.encode()):
            place = (moved or moving or b"").decode(errors="replace")
            raise ConfigError(f"the ledger was already {'moved' if moved else 'on its way'} to {place}")
        if moving and target.meta("key") == source.meta("key"):  # only the last step was left
            with target.snapshot() as tables:
                audit = audit_store(tables, ledger.key, since=source.checkpoint(), progress=progress)
        else:
            ledger.verify(progress=progress)
            audit = _move(ledger, target, progress)
        with source.transaction() as execute:
            execute("UPDATE meta SET key = 'moved' WHERE key = 'moving'", ())
        source.sync()
        return audit


def _move(ledger: Ledger, target: PostgresStore, progress: Progress) -> Audit:
    with target.loading() as (copy, load):
        if copy.query("SELECT 1 FROM meta UNION ALL SELECT 1 FROM entries LIMIT 1"):
            raise ConfigError(f"{target.location} holds a ledger already: give an empty database")
        _freeze(ledger.store, target.location)
        try:
            since = ledger.checkpoint().note  # which also puts the freeze safely on disk
            with ledger.store.snapshot() as tables:
                load("entries", _entries(tables, progress))
                for table, columns in _STATE.items():
                    load(table, tables.scan(table, *columns))
            copy.query("DELETE FROM meta WHERE key = 'moving'")
            return audit_store(copy, ledger.key, since=since, progress=progress)
        except BaseException:  # nothing was committed there. A failed commit, which may have been, skips this
            with suppress(TrustError), ledger.store.transaction() as execute:
                execute("DROP TRIGGER frozen; DELETE FROM meta WHERE key = 'moving'", ())
            raise


def _freeze(source: Store, location: str) -> None:
    """Stop every writer, running ones too, or one key would go on to sign two histories."""
    refusal = f"it was moved to {location}; name that in SAYSO_LEDGER".replace("'", "''")
    with source.transaction() as execute:
        execute("INSERT INTO meta VALUES ('moving', ?) ON CONFLICT DO NOTHING", (location.encode(),))
        if not execute("SELECT 1 FROM meta WHERE key = 'moving' AND value = ?", (location.encode(),)) or (
            execute("SELECT 1 FROM meta WHERE key = 'moved'", ())
        ):
            raise ConfigError("another process is moving the ledger")
        trigger = "CREATE TRIGGER IF NOT EXISTS frozen BEFORE INSERT ON entries"
        execute(f"{trigger} BEGIN SELECT RAISE(ABORT, '{refusal}'); END", ())


def _entries(tables: Tables, progress: Progress) -> Iterator[Any]:
    for start in range(0, tables.size(), WIDTH):
        yield from (rows := tables.rows(start, start + WIDTH))
        if progress:
            progress(len(rows))
