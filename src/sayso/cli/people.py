"""`sayso people`: a root invites, lists and removes the people of a shared console.

The root's key signs on this machine. What it signs goes to the console, or else into this home's ledger.
"""

import time

import click
import msgspec
from msgspec import Struct

from sayso.authority.keys import Identity, PublicKey
from sayso.authority.passkeys import console_origin
from sayso.authority.people import Person, Role
from sayso.authority.times import seconds, spell_time
from sayso.cli.inputs import existing_guard, private_key, signer_option
from sayso.cli.output import json_option, print_json, print_table, say
from sayso.cli.server_link import ServerLink
from sayso.errors import ConfigError
from sayso.oversight import people
from sayso.oversight.people import Member, People, Roster, SignedByRoot

_console_option = click.option(
    "--console", metavar="URL", help="The shared console's address. By default, this home's ledger is used."
)


class _Nothing(Struct):
    pass


class _RemotePeople:
    """What `People` does for a root, through a shared console."""

    def __init__(self, url: str, root: Identity) -> None:
        self._link = ServerLink(console_origin(url), root, is_console=True)

    def roster(self) -> Roster:
        return self._link.read(self._link.post(people.LIST_PATH, _Nothing()), Roster)

    def invite(self, token: str) -> int:
        return self._link.read(self._link.post(people.INVITE_PATH, SignedByRoot(token)), int)

    def remove(self, token: str) -> int:
        return self._link.read(self._link.post(people.REMOVE_PATH, SignedByRoot(token)), int)


@click.group("people")
def command() -> None:
    """Invite, list and remove the people who sign in to `sayso console --shared`."""


@command.command("invite")
@click.argument("name")
@click.option("--role", required=True, type=click.Choice(["viewer", "approver"]), help="A viewer only reads.")
@click.option("--console", required=True, metavar="URL", help="The shared console's address.")
@click.option("--ttl", default="1d", show_default=True, help="How long the link works.")
@signer_option
def invite(name: str, role: Role, console: str, ttl: str, signer: str | None) -> None:
    """Print a link with which NAME can set up one passkey. Invite them again for another device."""
    lifetime = seconds(ttl, "--ttl")
    root = private_key(signer)
    team = _RemotePeople(console, root)
    now = time.time()
    token, link = people.sign_invitation(
        root, team.roster(), name, role, console_origin(console), now, lifetime
    )
    team.invite(token)
    say(link)
    say(f"It works once, until {spell_time(now + lifetime)}. Whoever opens it becomes {name}.", err=True)
    say(f"An approval rule names them as {Person(root.public, name)}", err=True)


@command.command("list")
@_console_option
@signer_option
@json_option
def list_people(console: str | None, signer: str | None, as_json: bool) -> None:
    """Show everyone who was invited, with the key by which an approval rule names them."""
    team = _RemotePeople(console, private_key(signer)) if console else People(existing_guard().recorder)
    members = team.roster().members
    if as_json:
        print_json(msgspec.to_builtins(members))
        return
    if not members:
        say(f"Nobody was invited{_where(console)}.")
        return
    rows = [
        (
            each.name,
            each.role or "no access",
            each.passkeys,
            each.open_links,
            PublicKey.parse(each.root).name,
            each.key,
        )
        for each in members
    ]
    print_table(["name", "role", "passkeys", "open links", "invited by", "key"], rows)


@command.command("remove")
@click.argument("name")
@_console_option
@signer_option
def remove(name: str, console: str | None, signer: str | None) -> None:
    """End all of a person's passkeys, links and sign-ins. NAME can also be their key."""
    root = private_key(signer)
    team = _RemotePeople(console, root) if console else People(existing_guard().recorder)
    roster = team.roster()
    member = _named(roster, name, _where(console))
    entry = team.remove(people.sign_removal(root, roster, member, time.time()))
    say(f"Removed {member.name} (entry {entry}). Their approvals that have not been used no longer count.")


def _where(console: str | None) -> str:
    """A root's own machine has a ledger too, so forgetting --console must not look like an empty team."""
    return f" at {console}" if console else " in this home's ledger. For a console elsewhere, give --console"


def _named(roster: Roster, name: str, where: str) -> Member:
    def is_meant(member: Member) -> bool:
        key = PublicKey.parse(member.key)
        if "ed25519:" in name:
            return key == PublicKey.parse(name)
        return key == Person(PublicKey.parse(member.root), name)

    found = list(filter(is_meant, roster.members))
    if not found:
        raise ConfigError(f"nobody was invited as {name}{where}. `sayso people list` shows who was")
    if len(found) > 1:
        keys = ", ".join(member.key for member in found)
        raise ConfigError(f"several roots invited someone as {name}. Give one of these keys: {keys}")
    return found[0]
