"""`sayso sign`: approve a specification, check or withdraw its approval, and name the board."""

import json
import os
import time
from pathlib import Path
from typing import Any

import click

from sayso import wire
from sayso.authority import board
from sayso.authority.times import seconds, spell_time
from sayso.cli.inputs import existing_guard, private_key, signer_option
from sayso.cli.output import json_option, print_json, say
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.home import Home
from sayso.specifications import boards
from sayso.specifications.anchor import Anchor

MAX_BYTES = 16 << 20


def _read(name: str) -> bytes:
    with click.open_file(name, "rb") as file:
        data: bytes = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{name}: larger than {MAX_BYTES >> 20} MiB")
    return data


def _text(name: str) -> str:
    data = _read(name)
    return data.decode(json.detect_encoding(data), "replace")


def _digest(name: str) -> str:
    specification = wire.loads(_read(name), name)
    try:
        return boards.digest_of(specification)
    except ConfigError as error:
        raise ConfigError(f"{name}: {error}") from None


def _signatures(name: str) -> tuple[str, ...]:
    try:
        return boards.signatures_in(_text(name))
    except ValueError as error:
        raise ConfigError(f"{name}: {error}") from None


def _members(reference: str) -> list[str]:
    if os.path.isfile(reference) and "-----BEGIN" in (text := _text(reference)):
        return board.pem_members(text, reference)
    return [str(Home().public_key(reference))]


def _appoint(keys: tuple[str, ...], need: int) -> tuple[dict[str, Any], str]:
    with Guard() as guard:
        appointed = boards.appoint(guard, [member for key in keys for member in _members(key)], need)
    names = list(map(board.name_of, appointed.members))
    return {"members": names, "need": need}, f"The board is {', '.join(names)}; {need} of them must sign."


def _sign(spec: str, target: str, signer: str | None, ttl: str | None) -> tuple[dict[str, Any], str]:
    by = private_key(signer)
    now = time.time()
    signature = board.sign(by, spec, now, None if ttl is None else now + seconds(ttl, "--ttl"))
    result = {"specification": spec, "signer": by.name, "signature": signature}
    if target == "-":
        return result, signature
    earlier = _signatures(target) if os.path.exists(target) else ()
    try:
        kept = [other for other in earlier if board.issuer(other) != by.public]
    except ConfigError:
        raise ConfigError(f"{target} holds something other than signatures, and was left as it is") from None
    scratch = Path(f"{target}.{os.urandom(6).hex()}")
    scratch.write_text("".join(f"{line}\n" for line in (*kept, signature)))
    scratch.replace(target)
    return result, f"{by.name} approved {spec[:16]}; the signature is in {target}."


def _check(spec: str, source: str) -> tuple[dict[str, Any], str]:
    approval = board.BoardApproval(board.Evidence(boards.board_of(Home()), spec, _signatures(source)))
    with Guard() as guard:
        anchor = Anchor(guard, spec, approval)
        if os.environ.get("SAYSO_LEDGER") or (guard.home.path / "ledger.db").exists():
            anchor.refresh()
    now = time.time()
    withdrawn = anchor.withdrawals[1]
    signers = [
        {
            "name": board.name_of(signer.member),
            "signed": signer.signed and spell_time(signer.signed),
            "expires": signer.expires and spell_time(signer.expires),
        }
        for signer in approval.signers
        if not approval.lapse(signer, now, withdrawn)
    ]
    result = {"approved": True, "specification": spec, "signers": signers}
    if objection := approval.objection(now, withdrawn):
        code, reason = objection
        return {**result, "approved": False, "code": code, "reason": reason}, f"Not approved: {reason}."
    lines = [f"{who['name']} at {who['signed']}" if who["signed"] else str(who["name"]) for who in signers]
    return result, f"Approved by {', '.join(lines)}."


@click.command()
@click.argument("specification", metavar="SPEC.json", required=False)
@click.option("--check", is_flag=True, help="Check the signatures against the board.")
@click.option("--withdraw", is_flag=True, help="Void every signature made so far.")
@click.option("--signature", metavar="FILE", help="The file of signatures. By default, SPEC.json.sig.")
@click.option("--ttl", metavar="DURATION", help="How long the approval lasts, such as 90d.")
@click.option("--reason", default="", help="Why the approval is withdrawn.")
@click.option(
    "--board", "keys", metavar="KEY", multiple=True, help="Replace the board: a name, key or PEM file."
)
@click.option("--need", type=click.IntRange(1), help="With --board, how many must sign. By default, 1.")
@signer_option
@json_option
def command(
    specification: str | None,
    check: bool,
    withdraw: bool,
    signature: str | None,
    ttl: str | None,
    reason: str,
    keys: tuple[str, ...],
    need: int | None,
    signer: str | None,
    as_json: bool,
) -> None:
    """Sign a specification for a review board, or check one."""
    if check + withdraw + bool(keys) > 1 or bool(keys) == bool(specification):
        raise click.UsageError("Give a specification to sign, --check or --withdraw; or give --board alone.")
    if (need and not keys) or (ttl and (check or withdraw or keys)) or (reason and not withdraw):
        raise click.UsageError("--need goes with --board, --ttl with signing, and --reason with --withdraw.")
    if check and specification == "-" and signature in (None, "-"):
        raise click.UsageError("With the specification on standard input, name a --signature file.")
    file = signature or ("-" if specification == "-" else f"{specification}.sig")
    if not specification:
        result, line = _appoint(keys, need or 1)
    elif check:
        result, line = _check(_digest(specification), file)
    elif withdraw:
        spec = _digest(specification)
        entry = boards.withdraw(existing_guard(), spec, private_key(signer), reason)
        result = {"specification": spec, "entry": entry}
        line = f"Withdrew {spec[:16]} (entry {entry})."
    else:
        result, line = _sign(_digest(specification), file, signer, ttl)
    if as_json:
        print_json(result)
    else:
        say(line)
    if result.get("approved") is False:
        raise SystemExit(1)
