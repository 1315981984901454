"""`sayso ledger verify`: the live ledger, an export, another program's tiled log, or a receipt."""

import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import click
from msgspec import structs, to_builtins

from sayso.authority.board import name_of
from sayso.authority.keys import PublicKey
from sayso.authority.times import spell_time
from sayso.cli import ledger_witness
from sayso.cli.alarms import report_tampering
from sayso.cli.inputs import existing_guard, read_printed, read_verifier, tidy
from sayso.cli.output import json_option, print_json, progress, say
from sayso.errors import ConfigError, Tampered
from sayso.home import Home
from sayso.ledger import offline, receipts, timestamps
from sayso.ledger.approval_audit import CheckedApprovals
from sayso.ledger.audit import Audit
from sayso.ledger.ledger import Ledger
from sayso.ledger.note import Checkpoint, Verifier

Names = tuple[str, ...]


class Found(NamedTuple):
    """What a verification that passed has to report."""

    checkpoint: Checkpoint
    fields: dict[str, Any]  # for --json
    lines: list[str]


@click.command()
@click.argument("target", metavar="[DIR|RECEIPT]", required=False)
@click.option("--key", metavar="KEY", help="What `sayso ledger key` printed, or a file that holds it.")
@click.option("--since", metavar="CHECKPOINT", help="An earlier checkpoint or export that this must extend.")
@click.option("--root", metavar="PUBLIC_KEY", multiple=True, help="Accept only these humans' grants.")
@click.option("--tsa-root", metavar="PEM", multiple=True, help="Trust anchors for timestamps.")
@click.option("--witness", metavar="KEY", multiple=True, help="Require this witness's cosignature.")
@click.option(
    "--quorum", type=int, metavar="N", help="How many of the witnesses must have cosigned. Default: all."
)
@json_option
def verify(
    target: str | None,
    key: str | None,
    since: str | None,
    root: Names,
    tsa_root: Names,
    witness: Names,
    quorum: int | None,
    as_json: bool,
) -> None:
    """Check the tree, every body, and every admitted call's chain back to a human.

    Given an export or a receipt, it needs no home and no network.
    """
    verifier = None if key is None else read_verifier(key)
    witnesses = [ledger_witness.read_key(reference) for reference in witness]
    checks: dict[str, Any] = {
        "since": None if since is None else _checkpoint(since),
        "roots": list(map(Home().public_key, root)) or None,
        "anchors": [anchor for path in tsa_root for anchor in timestamps.read_anchors(path)] or None,
    }
    try:
        if target is None:
            found = _live(verifier, **checks)
        elif verifier is None:
            raise ConfigError("give --key: what `sayso ledger key` prints, from a source that you trust")
        elif not os.path.isdir(target):
            found = _receipt(target, verifier, **checks)
        elif offline.is_ours(verifier):
            found = _export(target, verifier, **checks)
        else:
            found = _tree(target, verifier, **checks)
        if since is not None:
            found.lines.append("extends the earlier checkpoint: nothing that it covers was rewritten")
        if witness or quorum is not None:
            witnessed = ledger_witness.witnessed(target, verifier, found.checkpoint, witnesses, quorum)
            found.fields["witnessed"] = witnessed._asdict()
            found.lines.extend(ledger_witness.lines_about(witnessed, found.checkpoint.size))
    except Tampered as error:
        if target is None:
            report_tampering(error)
        if not as_json:
            raise
        print_json({"status": "tampered", "code": error.code, "entry": error.entry, "reason": error.reason})
        raise SystemExit(1) from None
    checked = found.fields.get("witnessed", {}).get("by", ())
    others = [name for name in found.checkpoint.other_signers if name not in checked]
    if as_json:
        print_json({"status": "verified", **found.fields, "unchecked_signers": others})
        return
    for line in (f"verified: {found.lines[0]}", *found.lines[1:]):
        say(line)
    if others:
        say(f"not checked: other signatures on the checkpoint, in the name of {', '.join(others)}")


def _checkpoint(reference: str) -> str:
    path = f"{reference}/checkpoint" if os.path.isdir(reference) else reference
    note = tidy(reference) if "\n" in reference else read_printed(path, "checkpoint")
    if "\n\n— " not in note or note.startswith(receipts.HEADER):
        raise ConfigError(f"{path} is not a checkpoint, as `sayso ledger checkpoint` prints it")
    return note


def read_ledger() -> Ledger:
    """The home's ledger, with a note if it has been moved elsewhere."""
    ledger = existing_guard().ledger
    if place := ledger.store.meta("moved"):
        say(f"note: this is the old file; the ledger goes on in {place.decode(errors='replace')}", err=True)
    return ledger


def _live(key: Verifier | None, **checks: Any) -> Found:
    ledger = read_ledger()
    if key and str(key) != str(ledger.key):
        raise Tampered(f"this is another ledger: its key is {ledger.key}", code="wrong_key")
    with progress("Verifying", len(ledger)) as advance:
        return _audited(ledger.key, ledger.verify(progress=advance, **checks))


def _export(folder: str, key: Verifier, **checks: Any) -> Found:
    with progress("Verifying") as advance:
        return _audited(key, offline.verify_export(folder, key, progress=advance, **checks))


def _tree(folder: str, key: Verifier, since: str | None, **others: Any) -> Found:
    if any(others.values()):
        raise ConfigError("--root and --tsa-root cannot be checked against another program's log")
    tree = offline.verify_tree(folder, key, since=since)
    line = f"only the tree of {tree.size} entries: {key.name} is not a sayso ledger"
    return Found(tree, {"checked": "tree", "entries": tree.size}, [line])


def _audited(key: Verifier, audit: Audit) -> Found:
    fields = {"checked": "all" if audit.bodies_checked else "leaves", **to_builtins(audit)}
    return Found(key.checkpoint(audit.checkpoint), fields, [*_lines(audit)])


def _lines(audit: Audit) -> Iterator[str]:
    heading = f"{audit.entries} entries" + (f", {audit.erased} of them erased" if audit.erased else "")
    if audit.bodies_checked:
        yield heading
    else:
        yield f"{heading}, without their bodies"
        yield (
            "not checked: whether each call's tool was granted, whether a board signed the specification"
            " that ran, and whether erased bodies are gone. Only an export with bodies shows these"
        )
    for root in audit.roots:
        yield f"root: {root}"
    if audit.board:
        yield f"review board: {', '.join(map(name_of, audit.board))}"
    for authority, calls in audit.admitted.items():
        how = {"grant": "under a grant", "waived": "waived by permissive mode"}
        yield f"calls: {calls} {how.get(authority, f'on the authority of the {authority}, with no grant')}"
    yield from _approval_lines(audit.approvals)
    if audit.without_outcome:
        yield f"calls with no outcome yet: {audit.without_outcome}"
    if audit.unsealed:
        yield f"not sealed yet: the newest {audit.unsealed} entries"
    if (stamps := audit.timestamps).trusted_time:
        yield f"timestamped: the first {stamps.covered} entries existed by {stamps.trusted_time}"
    elif stamps.count:
        yield f"timestamps not checked: give --tsa-root to check {stamps.count} of them"
    if stamps.untrusted:
        yield f"timestamps not trusted: {len(stamps.untrusted)}, the first in entry {stamps.untrusted[0]}"
    if stamps.unstamped:
        yield f"not timestamped: {'the newest' if stamps.count else 'all'} {stamps.unstamped} entries"


def _approval_lines(approvals: CheckedApprovals) -> Iterator[str]:
    if approvals.approved:
        yield f"calls with signed approval: {approvals.approved}, by {', '.join(map(name_of, approvals.by))}"
    if approvals.undecided:
        yield (
            f"approvals not checked: {approvals.undecided} calls, where erasure or redaction hides whether"
            " approval was needed or was for that call, or the grant does not say who could give it"
        )
    if approvals.version_1:
        yield f"approvals not checked: {approvals.version_1} calls that rest on version 1 entries"


def _receipt(path: str, key: Verifier, roots: list[PublicKey] | None, **others: Any) -> Found:
    if any(others.values()):
        raise ConfigError("--since and --tsa-root cannot be checked against a receipt")
    if not (text := read_printed(path, "receipt")).startswith(receipts.HEADER):
        raise ConfigError(
            f"{path} is neither an export's folder nor a receipt from `sayso ledger prove`."
            " If it is an archive of an export, unpack it first"
        )
    receipt = receipts.verify_receipt(text, key, roots)
    entry = receipt.entry
    chain = receipt.chain
    size = receipt.checkpoint.size
    fields = {"checked": "receipt", "entry": entry.index, "entries": size, "leaf": structs.asdict(entry.leaf)}
    fields |= {"body": entry.body, "board": receipt.board, "approvals": to_builtins(receipt.approvals)}
    fields |= {"chain": chain and chain.names, "root": chain and str(chain.human)}
    heading = f"entry {entry.index} of {size}: {entry.leaf.kind} {entry.leaf.decision}".strip()
    body = json.dumps(entry.body, ensure_ascii=False)
    if entry.body is None:
        heading += ", without its body"
        body = "not in this receipt (erased or withheld), so it shows no tool, arguments or reason"
    lines = [
        heading,
        f"time, by the writer's own clock: {spell_time(entry.time)}",
        f"chain: {' > '.join(chain.names)}, from {chain.human}" if chain else "chain: none",
        *(f"approved by: {name_of(member)}" for member in receipt.board),
        *_approval_lines(receipt.approvals),
        f"body: {body}",
    ]
    return Found(receipt.checkpoint, fields, lines)
