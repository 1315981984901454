"""`sayso ledger`: verify, export, back up, timestamp and erase the record."""

import os
import re
from collections.abc import Mapping
from typing import Any

import click
from msgspec import to_builtins

from sayso.cli.inputs import existing_guard, private_key, signer_option
from sayso.cli.ledger_backup import backup, restore
from sayso.cli.ledger_verify import read_ledger, verify
from sayso.cli.ledger_witness import witness
from sayso.cli.moments import moment
from sayso.cli.output import json_option, print_json, progress, say
from sayso.errors import ConfigError


@click.group("ledger", commands=[backup, restore, verify, witness])
def command() -> None:
    """Verify, export, back up, timestamp and erase the record."""


def _result(as_json: bool, fields: Mapping[str, object], line: str) -> None:
    if as_json:
        print_json(fields)
    else:
        say(line)


@command.command()
@json_option
def key(as_json: bool) -> None:
    """Print the public key that verifies this ledger."""
    text = str(existing_guard().ledger.key)
    _result(as_json, {"key": text}, text)


@command.command()
@json_option
def checkpoint(as_json: bool) -> None:
    """Print a signed checkpoint to keep elsewhere, for `verify --since`."""
    sealed = read_ledger().checkpoint()
    if as_json:
        print_json({"entries": sealed.size, "root": sealed.root.hex(), "checkpoint": sealed.note})
    else:
        click.echo(sealed.note.encode(), nl=False)


@command.command()
@click.argument("folder", metavar="DIR")
@click.option("--no-bodies", is_flag=True, help="Leave out tasks, calls, arguments and reasons.")
@json_option
def export(folder: str, no_bodies: bool, as_json: bool) -> None:
    """Write the record to a new folder, for an auditor. It holds no private key."""
    from sayso.ledger.export import export

    ledger = read_ledger()
    with progress("Exporting", len(ledger)) as advance:
        exported = export(ledger, folder, advance, bodies=not no_bodies)
    for link, types in exported.personal_data.items():
        say(f"note: the signed link {link[:12]} holds personal data ({', '.join(types)})", err=True)
    _result(as_json, to_builtins(exported), f"exported {exported.entries} entries to {folder}")


@command.command()
@click.argument("entry", type=click.IntRange(0))
@json_option
def prove(entry: int, as_json: bool) -> None:
    """Print a receipt for one entry, with its body and chain, that verifies alone."""
    from sayso.ledger.receipts import prove

    receipt = prove(existing_guard().ledger, entry)
    if as_json:
        print_json({"entry": entry, "receipt": receipt})
    else:
        click.echo(receipt.encode(), nl=False)


@command.command()
@click.option("--tsa", metavar="URL", required=True, envvar="SAYSO_TSA", help="An RFC 3161 authority.")
@json_option
def timestamp(tsa: str, as_json: bool) -> None:
    """Have an outside authority vouch that the record exists now. It is sent only a hash."""
    from sayso.audit.timestamping import timestamp

    guard = existing_guard()
    entry = guard.ledger[timestamp(guard.recorder, tsa)]
    fields = {"entry": entry.index, "entries": entry.get("entries"), "tsa": entry.get("tsa")}
    _result(as_json, fields, "{tsa} timestamped the first {entries} entries (entry {entry})".format(**fields))


@command.command()
@click.argument("entries", metavar="[ENTRY]...", nargs=-1, type=click.IntRange(0))
@click.option("--run", metavar="ID", help="The entries of this run.")
@click.option("--user", metavar="ID", help="Those made for this end user.")
@click.option("--before", metavar="TIME|AGE", help="Those before 2030-01-31T00:00:00Z, or older than 90d.")
@click.option("--subject", metavar="VALUE", help="Those that name this email address, name or other value.")
@click.option("--reason", required=True, help="Why. It goes on record.")
@click.option("--dry-run", is_flag=True, help="Only count what would be erased.")
@signer_option
@json_option
def erase(before: str | None, dry_run: bool, signer: str | None, as_json: bool, **which: Any) -> None:
    """Remove bodies from disk for good. The log still verifies, and spend and refusals stand.

    It takes the entries that meet every condition given, and those that answer them.
    """
    if before and re.fullmatch(r"(?i)\s*[\d.]+\s*ms?\s*", before):  # this cannot be undone
        raise ConfigError(f"--before {before} could mean minutes or months: write it as 90min or 90d")
    guard = existing_guard()
    until = None if before is None else moment(before, "--before")
    done = guard.erase(by=private_key(signer), before=until, dry_run=dry_run, **which)
    for link in done.links:
        say(f"note: the signed link {link[:12]} names the subject, and cannot be erased", err=True)
    where = f" (entry {done.records[0]})" if done.records else ""
    line = f"{'would erase' if dry_run else 'erased'} {done.erased} entries{where}"
    _result(as_json, {**to_builtins(done), "dry_run": dry_run}, line)


@command.command()
@click.argument("url")
@json_option
def copy(url: str, as_json: bool) -> None:
    """Copy the ledger to an empty PostgreSQL database, with the same root."""
    from sayso.ledger.copy import copy_ledger

    if os.environ.get("SAYSO_LEDGER") == url:  # set too soon: opening it would start a new ledger there
        del os.environ["SAYSO_LEDGER"]
    ledger = existing_guard().ledger
    with progress("Copying", 3 * len(ledger)) as advance:  # it verifies, copies, and verifies the copy
        audit = copy_ledger(ledger, url, advance)
    line = f"copied and verified {audit.entries} entries; now set SAYSO_LEDGER to that URL"
    _result(as_json, to_builtins(audit), line)
    say(f"note: erasure no longer reaches {ledger.store.location}; delete it when you can", err=True)
