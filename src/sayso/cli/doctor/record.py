"""Checks of the ledger: that it can be reached, and is sealed, backed up and witnessed.

They read only the newest state, so they are quick on any ledger. `sayso ledger verify` reads every entry.
"""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from sayso.audit.upkeep import first_news
from sayso.audit.witnessing import alarms, cosigned_size, witness_settings
from sayso.authority.policy import Policy
from sayso.authority.times import seconds, spell_time
from sayso.cli.doctor.diagnosis import Diagnosis, command_line
from sayso.cli.inputs import existing_guard
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.home import Home
from sayso.ledger.backup import last_backup
from sayso.ledger.cosignatures import WitnessKey
from sayso.ledger.sqlite import SqliteStore
from sayso.ledger.tree import range_hash

_SEALING_SECONDS = 60  # a running guard seals twice a second
_BACKUP_SECONDS = 7 * 86_400


def open_guard(home: Home) -> Guard:
    """A guard whose ledger is open. Raises `TrustError`, with the cause, if the ledger cannot be used."""
    guard = existing_guard(timestamps=False)
    if not os.environ.get("SAYSO_SECRET") and not (home.path / "secret").exists():
        # Opening the ledger would make a new secret, which could never be the right one.
        raise ConfigError(
            f"{home.path} has no `secret` file, and the ledger cannot be used without it: restore that file"
            " from a copy, or put its content in SAYSO_SECRET"
        )
    if moved := guard.ledger.store.meta("moved"):
        raise ConfigError(
            f"the ledger was moved to {moved.decode(errors='replace')}: name that in SAYSO_LEDGER"
        )
    return guard


def check_sealing(guard: Guard) -> Iterator[Diagnosis]:
    """The signed checkpoint matches the stored tree, and covers all but the very newest entries."""
    ledger = guard.ledger
    with ledger.store.snapshot() as tables:
        size = tables.size()
        sealed = ledger.key.checkpoint(tables.checkpoint())
        is_intact = sealed.size <= size and range_hash(tables.tile, 0, sealed.size) == sealed.root
    if not is_intact:
        message = "The ledger does not match its signed checkpoint."
        restore = "sayso ledger restore" if isinstance(ledger.store, SqliteStore) else "pg_restore"
        fix = f"`sayso ledger verify` names the first bad entry. `{restore}` goes back to a backup."
        yield Diagnosis("ledger", "problem", message, fix)
    elif sealed.size < size and guard.clock() - ledger[sealed.size].time > _SEALING_SECONDS:
        message = (
            f"The newest {size - sealed.size} entries are not sealed, as happens when a process is killed."
        )
        yield Diagnosis("ledger", "warning", message, command="sayso ledger checkpoint")
    else:
        yield Diagnosis("ledger", "ok", f"{ledger.store.location} is sealed, and has {size} entries.")


def check_backups(guard: Guard) -> Iterator[Diagnosis]:
    """There is a backup, and no entry has gone without one for over a week."""
    ledger = guard.ledger
    if not isinstance(ledger.store, SqliteStore):
        fix = "Back up the schema `sayso` with pg_dump, and keep the home's secret too."
        yield Diagnosis("backups", "note", "sayso cannot see the backups of a PostgreSQL ledger.", fix)
        return
    if len(ledger) == 0:
        yield Diagnosis("backups", "ok", "The ledger has no entries to back up yet.")
        return
    last = last_backup(guard.home, ledger)
    if last is None:
        message = "There is no note of any backup of this ledger."
    else:
        message = f"The last backup was made at {spell_time(last.time)}, as {last.file}."
        if len(ledger) <= last.entries or guard.clock() - ledger[last.entries].time < _BACKUP_SECONDS:
            yield Diagnosis("backups", "ok", message)
            return
    file = Path.home() / time.strftime("sayso-backup-%Y%m%d-%H%M%S.db", time.gmtime())
    fix = "Make one, and keep it on another machine with the home's `secret` file."
    yield Diagnosis("backups", "warning", message, fix, command_line("sayso", "ledger", "backup", file))


def check_witnesses(guard: Guard, policy: Policy | None) -> Iterator[Diagnosis]:
    """No witness objects to the ledger, and each one that the policy names is keeping up."""
    objections = alarms(guard.ledger)
    for objection in objections:
        fix = (
            "Once you have found and removed the cause, `sayso ledger witness --policy FILE` clears this."
            " If you restored a backup, replace the witness and run `sayso ledger witness --retire KEY`."
        )
        yield Diagnosis("witnesses", "problem", objection, fix)
    if objections:
        return
    settings = witness_settings(policy)
    if policy is None or policy.path is None or not settings.servers:
        message = "No witness was named. Without one, whoever has this home's secret can rewrite the ledger."
        fix = "Add a [witness] table to your policy, and give that policy here with --policy."
        yield Diagnosis("witnesses", "note", message, fix)
        return
    patience = 2 * seconds(settings.every, "witness.every")
    for server in settings.servers:
        name = WitnessKey(server.key).name
        covered = cosigned_size(server, guard.ledger)
        news = first_news(guard.ledger, covered)
        if news is None or (covered and guard.clock() - news.time < patience):
            yield Diagnosis("witnesses", "ok", f"{name} has cosigned the first {covered} entries.")
        else:
            message = f"{name} has not cosigned the entries since {spell_time(news.time)}."
            cosign = command_line("sayso", "ledger", "witness", "--policy", policy.path.absolute())
            yield Diagnosis("witnesses", "warning", message, command=cosign)
