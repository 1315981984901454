"""`sayso init`: set up a person's home with their own key, or a server's with public keys only."""

import getpass

import click

from sayso.authority.keys import Identity
from sayso.cli.key import described, import_key, new_passphrase, passphrase_option
from sayso.cli.output import json_option, print_json, say
from sayso.errors import ConfigError
from sayso.guard.guard import Guard


@click.command("init")
@click.option("--name", help="The owner's name. By default, your login name.")
@click.option(
    "--key",
    "source",
    metavar="KEY",
    help="Use this as the owner's key: an OpenSSH Ed25519 or sayso key file, or ssh-agent:COMMENT.",
)
@click.option(
    "--root",
    "roots",
    multiple=True,
    metavar="PUBLIC_KEY",
    help="For a server: trust this person, and make no owner key. Repeatable.",
)
@passphrase_option
@json_option
def command(
    name: str | None, source: str | None, roots: tuple[str, ...], locked: bool, as_json: bool
) -> None:
    """Set up the home: an owner key, trusted as a root, and a ledger. Running it again changes nothing."""
    if roots and (name or source or locked):
        raise ConfigError("--root makes no owner key, so it does not go with --name, --key or --passphrase")
    with Guard() as guard:
        if roots:
            _set_up_server(guard, roots, as_json)
        else:
            _set_up_owner(guard, name, source, locked, as_json)


def _set_up_owner(guard: Guard, name: str | None, source: str | None, locked: bool, as_json: bool) -> None:
    home = guard.home
    is_new = not set(home.roots()) & set(home.keys())
    if is_new:
        if source:
            identity = import_key(home, source, name or getpass.getuser(), locked)
        else:
            identity = Identity.generate(name or getpass.getuser())
            home.add_key(identity, new_passphrase(locked))
        home.trust(identity.public)
    owner = home.owner()
    if not is_new and (source or locked or name not in (None, owner.name)):
        raise ConfigError(f"{home.path} already belongs to {owner.name}; add others with `sayso key`")
    summary = _summary(guard, is_new)
    if as_json:
        print_json({**summary, "owner": described(owner)})
        return
    say(f"{'Set up' if is_new else 'Already set up:'} {home.path}")
    say(f"Owner: {owner}")
    say("Next: `sayso key new bot`, then `sayso grant issue --to bot --ttl 1h --tool NAME`.")


def _set_up_server(guard: Guard, references: tuple[str, ...], as_json: bool) -> None:
    home = guard.home
    keys = [home.public_key(reference) for reference in references]
    is_new = not home.roots()
    for key in keys:
        home.trust(key)
    summary = _summary(guard, is_new)
    if as_json:
        print_json({**summary, "roots": [described(root) for root in home.roots()]})
        return
    say(f"{'Set up' if is_new else 'Already set up:'} {home.path}")
    for root in home.roots():
        say(f"Trusted root: {root}")
    say("Next: `sayso serve`. People then answer from their own machines: `sayso approve --server URL`.")


def _summary(guard: Guard, is_new: bool) -> dict[str, object]:
    """What `--json` says of any home. Asking for the ledger's key creates the ledger."""
    return {"home": str(guard.home.path), "created": is_new, "ledger": str(guard.ledger.key)}
