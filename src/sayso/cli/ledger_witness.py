"""`sayso ledger witness`, and what `sayso ledger verify` does with `--witness`."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

import click

from sayso.authority.times import spell_time
from sayso.cli.inputs import existing_guard, read_printed
from sayso.cli.output import json_option, print_json, say
from sayso.errors import ConfigError
from sayso.ledger import cosignatures
from sayso.ledger.cosignatures import Witnessed, WitnessKey
from sayso.ledger.export import fact_path
from sayso.ledger.note import Checkpoint, Verifier
from sayso.ledger.offline import Export


@click.command()
@click.option("--policy", metavar="FILE", help="The policy whose [witness] table names them.")
@click.option("--retire", metavar="KEY", help="Instead, end the alarm of a witness that you no longer use.")
@json_option
def witness(policy: str | None, retire: str | None, as_json: bool) -> None:
    """Have the policy's witnesses cosign the ledger now. Exits 1 unless all of them do."""
    from sayso.audit.witnessing import cosign, logger, witness_settings
    from sayso.authority.policy import Policy

    if retire is not None and policy is None:
        _retire(read_key(retire), as_json)
        return
    if retire is not None or policy is None:
        raise ConfigError("give either --policy FILE, to ask its witnesses, or --retire KEY")
    logger.addHandler(logging.NullHandler())  # each answer is printed below, so the log need not repeat it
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


def _retire(key: WitnessKey, as_json: bool) -> None:
    from sayso.audit.witnessing import retire

    retire(existing_guard().recorder, key)
    if as_json:
        print_json({"retired": key.name})
    else:
        say(f"{key.name} is retired. Take it out of your policy, or its alarm will come back.")


def read_key(reference: str) -> WitnessKey:
    """A witness's public key, given in full or in a file."""
    if "+" in reference and not os.path.isfile(reference):
        return WitnessKey(reference)
    try:
        return WitnessKey(read_printed(reference, "key"))
    except ConfigError:  # the file could be the witness's private key, so it is not quoted
        raise ConfigError(
            f"{reference} does not hold a witness's key: expected one public key, in the form NAME+ID+KEY."
            " For several witnesses, repeat the option"
        ) from None


def witnessed(
    target: str | None,
    log: Verifier | None,
    sealed: Checkpoint,
    witnesses: list[WitnessKey],
    quorum: int | None,
) -> Witnessed:
    """How far the witnesses vouch for the live ledger, an export or a receipt, which has already verified."""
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
