"""`sayso mcp`: govern an MCP server, or serve sayso's own tools over MCP."""

import os
import re
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

import click

from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.cli.inputs import existing_guard, private_key, read_grant, signer_option
from sayso.cli.output import json_option, print_json, say
from sayso.errors import ConfigError, Denied
from sayso.guard.guard import Guard
from sayso.mcp import stdio
from sayso.mcp.asking import Asking
from sayso.mcp.gate import McpGate
from sayso.mcp.messages import Json, log
from sayso.mcp.own_grant import OwnGrant
from sayso.mcp.pins import Pins
from sayso.mcp.relay import Relay

_FILE = click.Path(dir_okay=False)  # never `-`: standard input is the client's
_policy_option = click.option("--policy", type=_FILE, help="The limits, and what each tool is like.")
_grant_option = click.option("--grant", metavar="GRANT", help="A grant's file, text or id.")
_name_option = click.option(
    "--name", default="", help="The agent's name. Each name has its own grant and pins under one policy."
)


@click.group("mcp")
def command() -> None:
    """Govern an MCP server, or serve sayso's own tools over MCP."""


def _guard(policy: str | None, grant: str | None = None, *, instrument: bool = True) -> Guard:
    if "-" in (policy, grant):
        raise ConfigError("standard input carries the client's messages: give the policy or grant as a file")
    return click.get_current_context().with_resource(Guard(policy=policy, instrument=instrument))


def _own_grant(guard: Guard, name: str, owner: Callable[[], Identity]) -> OwnGrant:
    if guard.policy is None:
        raise click.UsageError("give --policy, or --grant")
    return OwnGrant(guard, guard.policy, name, owner)


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not (colon and name.strip() and text.isprintable()):
        raise ConfigError("--header: expected 'Name: value' on one line")
    return name.strip(), os.path.expandvars(value.strip())


@command.command(context_settings={"allow_interspersed_args": False})
@_policy_option
@_grant_option
@click.option("--key", metavar="KEY", help="The private key that holds --grant, if it is not in the home.")
@_name_option
@click.option("--url", help="A server on streamable HTTP, in place of SERVER.")
@click.option("--header", multiple=True, metavar="'NAME: VALUE'", help="For --url. $VARIABLES are expanded.")
@click.option("--listen", type=click.IntRange(0, 65535), metavar="PORT", help="Serve --url on loopback HTTP.")
@click.option(
    "--trace",
    metavar="ID",
    help="The conversation, whose proxies share taint and approvals. Without it, all of a home's proxies"
    " share taint, and each client's approvals are its own.",
)
@click.argument("server", nargs=-1)
def proxy(
    policy: str | None,
    grant: str | None,
    key: str | None,
    name: str,
    url: str | None,
    header: tuple[str, ...],
    listen: int | None,
    trace: str | None,
    server: tuple[str, ...],
) -> None:
    """Stand between an MCP client and the server that the command SERVER starts.

    \b
    sayso mcp proxy --policy files.toml -- npx @modelcontextprotocol/server-filesystem ~/work
    """
    if bool(url) == bool(server) or (server and (header or listen is not None)) or (key and not grant):
        raise click.UsageError(
            "give `-- SERVER...` or --url; --header and --listen need --url, and --key --grant"
        )
    if url and not re.match(r"(?i)https?://(?:\w|\[[0-9a-f:.]+\])", url):
        raise ConfigError("--url: expected http:// or https://, and then a host")
    # The tools run in the server's process, so patching this one would only slow its start.
    guard = _guard(policy, grant, instrument=False)
    owner = cache(guard.home.private_key)
    current: Callable[[], Grant]
    if grant:
        given = read_grant(grant)
        identity = guard.home.private_key(key or given.holder)
        current = partial(Grant.parse, given)
        slot = f"{given.holder.id}:{name}"
    else:
        own = _own_grant(guard, name, owner)
        identity = own.identity
        current = own.current
        slot = own.slot
    named = (os.path.expanduser(word.rpartition("=")[2]) for word in server[1:])
    folders = [os.path.abspath(word) for word in named if os.path.isdir(word)]
    gate = McpGate(guard, identity, current, server=slot, trace=trace, folders=folders)
    try:
        gate.check_standing("any tool")
    except Denied as error:  # carry on, so that the client is told why
        log(f"{error}{'' if grant or error.code != 'revoked' else '; `sayso mcp renew` issues a new grant'}")
    click.get_current_context().call_on_close(gate.unfinished.trim)
    relay = Relay(gate, Asking(guard, owner) if gate.settings.elicit else None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        if url:
            _over_http(relay, url, dict(map(_header, header)), listen)
        elif status := stdio.run(relay, stdio.start_server(server)):
            raise ConfigError(f"{server[0]} ended with status {status}")


def _over_http(relay: Relay, url: str, headers: Json, port: int | None) -> None:
    import asyncio

    from sayso.mcp.bridge import Bridge
    from sayso.mcp.listener import LoopbackListener
    from sayso.outbound import own_requests

    with own_requests():
        if port is None:
            asyncio.run(Bridge(relay, url, headers).run())
        else:  # any local process can connect and claim to be the user, so nobody is asked
            token = os.environ.get("SAYSO_TOKEN", "").strip()
            asyncio.run(LoopbackListener(relay.gate, url, headers, token).run(port))


@command.command()
@click.option("--policy", type=_FILE, required=True)
@_name_option
@signer_option
@json_option
def renew(policy: str, name: str, signer: str | None, as_json: bool) -> None:
    """Issue a proxy a new grant with a full budget, as after a revocation. It is used from its next start."""
    grant = _own_grant(_guard(policy), name, partial(private_key, signer)).current(renew=True)
    if as_json:
        return print_json({"id": grant.id, "holder": grant.holder.name})
    return say(f"Issued {grant.id[:12]} to {grant.holder.name}. Restart the proxy to use it.")


@command.command()
@click.option("--accept", multiple=True, metavar="ID", help="Pin this definition in place of the old one.")
@signer_option
@json_option
def pins(accept: tuple[str, ...], signer: str | None, as_json: bool) -> None:
    """Show the tool definitions that are held because they changed or look like an injection."""
    import difflib
    import json

    known = Pins(existing_guard())
    by = cache(partial(private_key, signer))
    accepted = [known.accept(id, by()).tool for id in accept]
    held = [pin for pin in known.known().values() if pin.offered]
    if as_json:
        fields = ("id", "tool", "why", "pinned", "offered")
        return print_json({"accepted": accepted, "held": [{f: getattr(p, f) for f in fields} for p in held]})
    if accepted:
        return say(f"Accepted {', '.join(accepted)}.")
    for pin in held:
        say(f"{pin.id}  {pin.tool}: {pin.why}")
        before = None if pin.pinned == pin.offered else pin.pinned
        old, new = (
            json.dumps(d, indent=2, ensure_ascii=False).split("\n") if d else []
            for d in (before, pin.offered)
        )
        for line in list(difflib.unified_diff(old, new, lineterm=""))[2:]:
            say(f"  {line}")
    return say("Accept one with `sayso mcp pins --accept ID`." if held else "No definition is held.")


@command.command()
@_policy_option
@_grant_option
@_name_option
def serve(policy: str | None, grant: str | None, name: str) -> None:
    """Serve sayso's own tools on standard streams. The options say which grant `trust_grant` describes."""
    from sayso.mcp.server import build_server

    guard = _guard(policy, grant)
    current: Callable[[], Grant] | None = None
    if grant:
        current = partial(Grant.parse, read_grant(grant))
    elif policy:
        current = _own_grant(guard, name, guard.home.private_key).current
    build_server(guard, current).run()


def serve_main() -> None:
    """The script `sayso-mcp`."""
    from sayso.cli import main

    main(["mcp", "serve", *sys.argv[1:]], "sayso")
