"""`sayso peers`: whom this home knows, allows and blocks, and how a trust policy reads."""

from collections.abc import Sequence
from typing import Any

import click

from sayso.authority.keys import PublicKey
from sayso.cli.inputs import existing_guard
from sayso.cli.output import json_option, print_json, print_table, say
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.home import replace_file
from sayso.peers.english import EnglishPolicy
from sayso.peers.lists import BLOCKED, TRUSTED, decoded, listed, read_entry, text_of
from sayso.peers.standing import COLUMNS, Standing, describe_peers


@click.group("peers")
def command() -> None:
    """List, allow, block and forget peers, and explain a trust policy."""


def _named(guard: Guard, peer: str) -> list[dict[str, Any]]:
    return [row for row in describe_peers(guard) if peer in (row["name"], row["fingerprint"], row["key"])]


def _print(columns: Sequence[str], rows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(rows)
    else:
        print_table(columns, ([row[c] for c in columns] for row in rows))


@command.command("list")
@json_option
def list_peers(as_json: bool) -> None:
    """Every key that this ledger has vetted, with its standing."""
    _print(COLUMNS, describe_peers(existing_guard()), as_json)


@command.command()
@click.argument("peer")
@json_option
def show(peer: str, as_json: bool) -> None:
    """The standing of a peer, by fingerprint or name. Several keys may go by one name."""
    if not (rows := _named(existing_guard(), peer)):
        raise ConfigError(f"no known peer has the name or fingerprint {peer!r}; see `sayso peers list`")
    _print(COLUMNS, rows, as_json)


def _edit(guard: Guard, entry: str, only_on: str = "") -> bool:
    """Put an entry on the list `only_on`, and take it off the others. Returns whether a list changed."""
    if (meant := read_entry(entry)) is None or not entry.isprintable():
        raise ConfigError("expected a fingerprint, host name, address or range, on one line")
    changed = False
    for name in (TRUSTED, BLOCKED):
        listed(guard.home.path, name)  # report a bad line with its place
        path = guard.home.folder() / name
        lines = text_of(path).splitlines()
        others = [line for line in lines if read_entry(line) != meant]
        is_listed = others != lines
        adding = name == only_on
        if adding != is_listed:
            kept = [*others, entry] if adding else others
            replace_file(path, "".join(f"{line}\n" for line in kept))  # a running agent may be reading it
            guard.recorder.record("list", exact={"list": name, "added" if adding else "removed": str(meant)})
            say(f"{meant}: {'added to' if adding else 'removed from'} {path}")
            changed = True
    return changed


def _put(entry: str, on: str) -> None:
    with Guard() as guard:
        keys = sorted({row["fingerprint"] for row in describe_peers(guard) if row["name"] == entry})
        if keys and "." not in entry:  # a peer that is named like a host must not keep it from being blocked
            raise ConfigError(f"anyone can take the name {entry!r}, so give its key: {' or '.join(keys)}")
        _edit(guard, entry, on)


@command.command()
@click.argument("entry")
def allow(entry: str) -> None:
    """Put a fingerprint, host, address or range on the allow list, and take it off the block list."""
    _put(entry, TRUSTED)


@command.command()
@click.argument("entry")
def block(entry: str) -> None:
    """Put a fingerprint, host, address or range on the block list, and take it off the allow list."""
    _put(entry, BLOCKED)


@command.command()
@click.argument("peer")
def forget(peer: str) -> None:
    """End a peer's standing, and take it off both lists."""
    guard = existing_guard()
    keys = {row["fingerprint"]: row["key"] for row in _named(guard, peer)}
    if len(keys) > 1:
        raise ConfigError(f"several keys go by {peer!r}: give one of {', '.join(keys)}")
    if not _edit(guard, next(iter(keys), peer)) and not keys:
        raise ConfigError(f"{peer!r} is no known peer, and is on neither list")
    for fingerprint, key in keys.items():
        Standing(guard, PublicKey.parse(key)).end("it was forgotten", forget=True)
        say(f"{fingerprint}: its standing is ended")


@command.command()
@click.argument("file", type=click.Path(allow_dash=True))
@json_option
def explain(file: str, as_json: bool) -> None:
    """Show how each line of a trust policy is understood."""
    with click.open_file(file, "rb") as opened:
        columns = ("line", "text", "meaning")
        policy = EnglishPolicy(decoded(opened.read()), file)
    _print(columns, [dict(zip(columns, row, strict=True)) for row in policy.explained()], as_json)
