"""`sayso key`: make, import, lock, list and trust keys. It never prints a private key."""

import os
from functools import cache
from pathlib import Path

import click

from sayso.authority.keys import Identity, PublicKey
from sayso.cli.inputs import passphrase
from sayso.cli.output import json_option, print_json, print_table, say
from sayso.home import Home

passphrase_option = click.option(
    "--passphrase",
    "locked",
    is_flag=True,
    help="Encrypt the key with SAYSO_PASSPHRASE, or with one that you type.",
)


def new_passphrase(locked: bool) -> str | None:
    """The passphrase for a new key, or None if it is to have none."""
    return _choose_passphrase() if locked else None


def _choose_passphrase() -> str:
    return os.environ.get("SAYSO_PASSPHRASE") or str(
        click.prompt("New passphrase", hide_input=True, confirmation_prompt=True, err=True)
    )


def import_key(home: Home, source: str, name: str | None, locked: bool) -> Identity:
    """Copy a key into the home. One that had a passphrase keeps it, unless a new one is asked for."""
    ask = cache(passphrase)
    identity = Identity.load(source, ask, name=name or "")
    home.add_key(identity, new_passphrase(locked) or (ask() if ask.cache_info().currsize else None))
    return identity


def described(key: PublicKey) -> dict[str, str]:
    """A public key as `--json` prints it."""
    return {"name": key.name, "public": str(key), "fingerprint": key.fingerprint}


def _print_key(key: PublicKey, as_json: bool) -> None:
    if as_json:
        print_json(described(key))
    else:
        say(key)


@click.group("key")
def command() -> None:
    """Make, list and trust keys. A KEY is a name in this home, a file, or a public key in full."""


@command.command()
@click.argument("name")
@click.option("--out", type=click.Path(path_type=Path), help="Write the key here instead of into the home.")
@passphrase_option
@json_option
def new(name: str, out: Path | None, locked: bool, as_json: bool) -> None:
    """Make a key, and print its public half."""
    identity = Identity.generate(name)
    if out:
        identity.save(out, new_passphrase(locked))
    else:
        Home().add_key(identity, new_passphrase(locked))
    _print_key(identity.public, as_json)


@command.command("import")
@click.argument("file")
@click.option("--name", help="What to call it. By default, the name that the file gives.")
@passphrase_option
@json_option
def import_(file: str, name: str | None, locked: bool, as_json: bool) -> None:
    """Copy an OpenSSH Ed25519 or sayso key into the home."""
    _print_key(import_key(Home(), file, name, locked).public, as_json)


@command.command()
@click.argument("name")
def lock(name: str) -> None:
    """Encrypt a key of this home with SAYSO_PASSPHRASE, or with a passphrase that you type."""
    home = Home()
    identity = home.private_key(name, passphrase)
    home.lock_key(identity, _choose_passphrase())
    say(f"{identity.name}'s key now needs its passphrase. Older copies of the file do not, so delete them.")


@command.command()
@click.argument("key", required=False)
@json_option
def show(key: str | None, as_json: bool) -> None:
    """Print a public key; by default, the owner's."""
    _print_key(Home().public_key(key) if key else Home().owner(), as_json)


@command.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the home's keys and its trusted roots."""
    home = Home()
    own = home.keys()
    roots = home.roots()
    rows = [
        {**described(key), "private": key in own, "root": key in roots} for key in dict.fromkeys(own + roots)
    ]
    if as_json:
        return print_json(rows)
    if not rows:
        return say("No keys yet: run `sayso init`, or on a server `sayso init --root PUBLIC_KEY`.")
    yes = {True: "yes", False: ""}
    return print_table(
        ["name", "root", "private key here", "public key"],
        [(row["name"], yes[bool(row["root"])], yes[bool(row["private"])], row["public"]) for row in rows],
    )


@command.command()
@click.argument("key")
@json_option
def trust(key: str, as_json: bool) -> None:
    """Accept root grants that this key signs. To undo it, delete its line in the home's roots.txt."""
    home = Home()
    home.trust(public := home.public_key(key))
    if as_json:
        print_json(described(public))
    else:
        say(f"{public.name} ({public.fingerprint}) is a trusted root.")


@command.command()
@click.argument("old")
@click.argument("new")
@json_option
def replace(old: str, new: str, as_json: bool) -> None:
    """Trust the root key NEW in the place of OLD. What OLD signed for on the record still verifies."""
    home = Home()
    retired = home.public_key(old)
    successor = home.public_key(new)
    home.replace_root(retired, successor)
    if as_json:
        print_json({"old": described(retired), "new": described(successor)})
        return
    say(f"{successor.name} ({successor.fingerprint}) is a trusted root in the place of {retired.name}.")
    say("No new run can start on a grant from the old key, so issue those grants again with the new one.")
    say("To stop a run that is still open, revoke its grant with the old key.")
