"""How commands find the keys, grants and policies that their arguments name."""

import json
import os
import sys
from pathlib import Path

import click

from sayso import wire
from sayso.authority.grant import MAX_LENGTH, Grant
from sayso.authority.keys import AGENT_PREFIX, Identity, PublicKey
from sayso.authority.policy import MAX_BYTES, Policy
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.home import Home
from sayso.ledger.note import Verifier

MAX_TEXT = 1 << 24

signer_option = click.option(
    "--as",
    "signer",
    metavar="KEY",
    help="Who signs: a key's name or file, or ssh-agent:COMMENT. By default, the home's owner.",
)
server_option = click.option(
    "--server", metavar="URL", help="Do it through `sayso serve` at this address. Your key stays here."
)


def passphrase() -> str:
    """SAYSO_PASSPHRASE, or what the user types at the terminal."""
    given = os.environ.get("SAYSO_PASSPHRASE", "")
    if given or not sys.stdin.isatty():
        return given
    return str(click.prompt("Passphrase", hide_input=True, err=True))


def private_key(reference: str | PublicKey | None) -> Identity:
    """The key that `--as` names. By default, the home's owner's."""
    if isinstance(reference, str) and reference.startswith(AGENT_PREFIX):
        return Identity.load(reference)
    return Home().private_key(reference, passphrase)


def existing_guard(*, timestamps: bool = True) -> Guard:
    """For commands that read the record: a mistyped home must not pass as an empty one.

    Without `timestamps`, the guard ignores SAYSO_TSA.
    """
    guard = click.get_current_context().with_resource(Guard(tsa=None if timestamps else ""))
    store = guard.recorder.store
    if not (os.environ.get("SAYSO_LEDGER") or os.path.exists(store.location)) or not (
        store.meta("key") or store.size()
    ):
        raise ConfigError(
            f"{store.location} has no ledger: set SAYSO_HOME or SAYSO_LEDGER, or run `sayso init`"
            " (on a server, with --root PUBLIC_KEY)"
        )
    return guard


def read_printed(path: str, field: str) -> str:
    """What a command printed, however it was saved. With `--json`, it is in this field."""
    with click.open_file(path, "rb") as file:
        data = file.read(MAX_TEXT + 1)
    if len(data) > MAX_TEXT:
        raise ConfigError(f"{path}: expected at most {MAX_TEXT >> 20} MB")
    text = data.decode(json.detect_encoding(data), "replace")
    return tidy(str(wire.loads(text, path).get(field)) if text.startswith("{") else text)


def read_verifier(reference: str) -> Verifier:
    """A ledger's public key, from its text or from a file."""
    if "+" in reference and not os.path.isfile(reference):
        return Verifier.parse(reference)
    try:
        return Verifier.parse(read_printed(reference, "key"))
    except ConfigError:  # it could be a secret, so it is not quoted
        raise ConfigError(f"{reference} is not a verifier key, as `sayso ledger key` prints it") from None


def tidy(text: str) -> str:
    """The text without the spaces and line ends that an editor or an e-mail adds."""
    return "".join(f"{line.strip()}\n" for line in text.strip().splitlines())


def is_link_id(reference: str) -> bool:
    """Whether a GRANT argument is the id of a recorded link, or the start of one."""
    return set(reference) <= set("0123456789abcdef") and not Path(reference).exists()


def read_grant(reference: str, guard: Guard | None = None) -> Grant:
    """A grant from a file, `-`, its own text, or the id of a link in the ledger: by default, the home's."""
    if reference.startswith("eyJ") and reference.count(".") > 1:
        return Grant.parse(reference)
    if is_link_id(reference):
        return (guard or existing_guard()).ledger.grant(reference)
    with click.open_file(reference, "rb") as file:
        data = file.read(2 * MAX_LENGTH)
    try:
        return Grant.parse(data.decode(json.detect_encoding(data), "replace"))
    except ConfigError as error:
        raise ConfigError(f"{reference}: {error}") from None


def read_policy(reference: str) -> Policy:
    """A policy from a file, or from standard input for `-`."""
    return Policy.parse(sys.stdin.buffer.read(MAX_BYTES + 1)) if reference == "-" else Policy.load(reference)
