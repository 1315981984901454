"""`sayso ledger backup` and `sayso ledger restore`, for a ledger in SQLite."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec import to_builtins

from sayso.authority.times import spell_time
from sayso.cli.inputs import existing_guard
from sayso.cli.output import json_option, print_json, say
from sayso.errors import ConfigError
from sayso.home import Home

if TYPE_CHECKING:
    from sayso.ledger.backup import Carried, Forgotten, Restoration


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@json_option
def backup(file: Path, as_json: bool) -> None:
    """Write a verified copy of the ledger to a new file, while calls carry on."""
    from sayso.ledger.backup import back_up

    guard = existing_guard()
    audit = back_up(guard.home, guard.ledger, file)
    if as_json:
        print_json({"file": str(file), "entries": audit.entries, "checkpoint": audit.checkpoint})
        return
    say(f"Backed up and verified {audit.entries} entries in {file}.")
    say("Keep the home's `secret` too: the backup cannot be restored without it.")
    say("Restoring it forgets later spend, and if the ledger is lost, revocations, rejections and erasures.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--yes", is_flag=True, help="Restore it. Without this, only say what would be forgotten.")
@json_option
def restore(file: Path, yes: bool, as_json: bool) -> None:
    """Say what going back to a backup forgets, and with --yes make it this home's ledger."""
    from sayso.audit.restoring import carry_over
    from sayso.ledger.backup import restore

    if os.environ.get("SAYSO_LEDGER"):
        raise ConfigError("SAYSO_LEDGER names a PostgreSQL ledger: restore that with pg_restore, or unset it")
    result = restore(Home(), file, carry_over, dry_run=not yes)
    if as_json:
        print_json({**to_builtins(result), "restored": yes})
    else:
        for line in _describe(result):
            say(line)
        say("Restored." if yes else "Nothing was changed. Stop every guard, then run this again with --yes.")
    click.get_current_context().exit(0 if yes else 1)


def _describe(result: "Restoration") -> Iterator[str]:
    until = f", up to {spell_time(result.last_time)}" if result.last_time else ""
    yield f"The backup verifies, and holds {result.entries} entries{until}."
    forgotten = result.forgotten
    if forgotten is None:
        yield "This home has no readable ledger to compare it with. Restoring forgets the later entries:"
        yield "- Later spend is available again, and `once` calls can run again."
    elif forgotten.entries:
        yield from _describe_forgotten(forgotten)
    else:
        yield "The ledger has no later entries, so restoring forgets nothing."
    yield from _describe_carried(result.carried)
    if forgotten is None or forgotten.entries:
        yield "Checkpoints that were signed after the backup will no longer verify with --since."
    if result.replaced:
        yield f"The old files are in {result.replaced}. Delete them soon: until then, no erasure is complete."


def _describe_forgotten(forgotten: "Forgotten") -> Iterator[str]:
    yield f"Restoring forgets {forgotten.entries} later entries."
    if forgotten.calls:
        yield f"- Calls: {forgotten.calls}. Their `once` keys can be used again."
    for unit, amount in forgotten.spend.items():
        yield f"- Spend: {amount} {unit}, which can be spent again."


def _describe_carried(carried: "Carried | None") -> Iterator[str]:
    if carried is None:
        yield "- Later revocations, removals and erasures are undone. Repeat them."
        yield "- Calls that were rejected later are decided afresh, and can run if nothing holds them."
        yield "- Approvals that were used or withdrawn later work again. See `sayso approve --answered`."
        return
    for statement in carried.lost:
        yield f"- It cannot keep {statement}, which is damaged. Repeat that."
    if carried.kept:
        counts = ", ".join(f"{kind}s: {count}" for kind, count in carried.kept.items())
        yield f"What people decided after the backup stays in force ({counts})."
