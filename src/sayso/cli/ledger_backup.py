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
    from sayso.ledger.backup import Restoration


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
    say("Restoring it forgets all later spend, revocations, rejections and erasures.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--yes", is_flag=True, help="Restore it. Without this, only say what would be forgotten.")
@json_option
def restore(file: Path, yes: bool, as_json: bool) -> None:
    """Say what going back to a backup forgets, and with --yes make it this home's ledger."""
    from sayso.ledger.backup import restore

    if os.environ.get("SAYSO_LEDGER"):
        raise ConfigError("SAYSO_LEDGER names a PostgreSQL ledger: restore that with pg_restore, or unset it")
    result = restore(Home(), file, dry_run=not yes)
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
    lost = result.forgotten
    if lost is None:
        yield "This home has no readable ledger to compare it with. Restoring forgets all that came later:"
        yield "- Later spend is available again, and `once` calls and used approvals can run again."
        yield "- Later revocations, rejections and erasures are undone. Repeat them."
    elif lost.entries:
        yield f"Restoring forgets {lost.entries} later entries."
        if lost.calls:
            yield f"- Calls: {lost.calls}. Their `once` keys and approvals can be used again."
        for unit, amount in lost.spend.items():
            yield f"- Spend: {amount} {unit}, which can be spent again."
        for target in lost.revocations:
            yield f"- The revocation of {target}. Revoke it again."
        if lost.rejections:
            yield f"- Rejections: {lost.rejections}. Those calls can ask for approval again."
        if lost.erasures:
            yield f"- Erasures: {lost.erasures}. What they erased is back, so erase it again."
    else:
        yield "The ledger has no later entries, so restoring forgets nothing."
    if lost is None or lost.entries:
        yield "Checkpoints that were signed after the backup will no longer verify with --since."
    if result.replaced:
        yield f"The old files are in {result.replaced}. Delete them soon: until then, no erasure is complete."
