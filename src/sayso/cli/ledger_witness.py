"""`sayso ledger witness`, and what `sayso ledger verify` does with `--witness`."""

import os
from collections.abc import Iterator
from pathlib import Path

import click

from sayso.authority.times import spell_time
from sayso.cli.inputs import existing_guard
from sayso.cli.output import json_option, print_json, say
from sayso.errors import ConfigError
from sayso.ledger import cosignatures
from sayso.ledger.cosignatures import Witnessed, WitnessKey
from sayso.ledger.export import fact_path
from sayso.ledger.note import Checkpoint, Verifier
from sayso.ledger.offline import Export


@click.command()
@click.option("--policy", metavar="FILE", required=True, help="The policy whose [witness] table names them.")
@json_option
def witness(policy: str, as_json: bool) -> None:
    """Have the policy's witnesses cosign the ledger now. Exits 1 unless all of them do."""
    from sayso.audit.witnessing import cosign, witness_settings
    from sayso.authority.policy import Policy

    servers = witness_settings(Policy.load(policy)).servers
    if not servers:
        raise ConfigError(f"{policy} names no witness: add a [[witness.servers]] table with its url and key")
    with existing_guard() as guard:
        answers = cosign(guard.recorder, servers)
    if as_json:
        print_json([answer._asdict() for answer in answers])
    else:
        for name, status, detail in answers:
            say(f"{name}: cosigned" if status == "cosigned" else f"{name}: {status}: {detail}")
    click.get_current_context().exit(any(answer.status != "cosigned" for answer in answers))


def witnessed(
    target: str | None, log: Verifier | None, sealed: Checkpoint, keys: tuple[str, ...], quorum: int | None
) -> Witnessed:
    """How far the witnesses vouch for the live ledger, an export or a receipt, which has already verified."""
    witnesses = [WitnessKey(Path(key).read_text("utf-8-sig") if os.path.isfile(key) else key) for key in keys]
    if target is None or log is None:
        ledger = existing_guard().ledger
        notes = cosignatures.stored_notes(ledger.store)
        size = ledger.checkpoint().size
        return cosignatures.require_witnesses(
            notes, ledger.key, witnesses, quorum, read_tile=ledger.store.tile, size=size
        )
    if not os.path.isdir(target):
        return cosignatures.require_witnesses([sealed.note], log, witnesses, quorum)
    export = Export(target, log)
    files = sorted(Path(target).glob(fact_path(cosignatures.FACTS) + "*"), reverse=True)
    notes = [sealed.note, *(file.read_text("utf-8") for file in files[:1000])]
    return cosignatures.require_witnesses(
        notes, log, witnesses, quorum, read_tile=export.tile, size=sealed.size
    )


def lines_about(found: Witnessed, size: int) -> Iterator[str]:
    """What `verify` prints about the witnesses."""
    yield f"witnessed: the first {found.entries} entries, by {spell_time(found.time)}"
    for name, entries in found.by.items():
        yield f"witness {name}: has seen {entries} entries"
    if size > found.entries:
        yield f"not witnessed: the newest {size - found.entries} entries"
