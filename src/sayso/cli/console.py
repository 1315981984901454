"""`sayso console`: serve the web pages over the ledger, to one person on this machine or to a team."""

from contextlib import suppress

import click

from sayso.authority.passkeys import console_origin
from sayso.cli.inputs import existing_guard, private_key, signer_option
from sayso.cli.output import say
from sayso.errors import ConfigError, needs_extra

_SHARED_PORT = 8001
_LOOPBACK = "127.0.0.1"


@click.command("console")
@click.option(
    "--port", type=click.IntRange(0, 65535), help=f"By default, a free one, or {_SHARED_PORT} with --shared."
)
@click.option("--read-only", is_flag=True, help="Load no key, so that nothing can be approved or revoked.")
@signer_option
@click.option("--shared", is_flag=True, help="Serve a team, who sign in with passkeys. No key is loaded.")
@click.option("--url", help="With --shared: the https:// address at which your proxy serves the console.")
@click.option("--host", help=f"With --shared: the address to listen on. By default, {_LOOPBACK}.")
@click.option(
    "--proxy",
    metavar="ADDRESSES",
    help=f"With --shared: addresses or networks whose X-Forwarded-For counts. By default, {_LOOPBACK}.",
)
def command(
    port: int | None,
    read_only: bool,
    signer: str | None,
    shared: bool,
    url: str | None,
    host: str | None,
    proxy: str | None,
) -> None:
    """Serve web pages over the ledger. Without --shared, only this machine can open the address it prints."""
    if shared and (read_only or signer):
        raise ConfigError("--shared loads no key, so it takes neither --as nor --read-only")
    if not shared and (url or host or proxy):
        raise ConfigError("--url, --host and --proxy go with --shared")
    with suppress(KeyboardInterrupt):
        if shared:
            _serve_team(url, host or _LOOPBACK, _SHARED_PORT if port is None else port, proxy or _LOOPBACK)
        else:
            _serve_locally(port or 0, read_only, signer)


def _serve_locally(port: int, read_only: bool, signer: str | None) -> None:
    with needs_extra("console"):
        from sayso.console.app import serve

    guard = existing_guard()
    try:
        key = None if read_only else private_key(signer)
    except ConfigError as error:
        raise ConfigError(f"{error}; give --as KEY, or --read-only", code=error.code) from None

    def announce(url: str) -> None:
        say(url)
        power = f"sign as {key.name}" if key else "read the ledger"
        say(f"Whoever has this address can {power} until you press Ctrl-C.", err=True)

    serve(guard, key, port, announce)


def _serve_team(url: str | None, host: str, port: int, proxy: str) -> None:
    if not url:
        raise ConfigError("--shared needs --url: the https:// address that people will open")
    origin = console_origin(url)
    with needs_extra("console"):
        from sayso.console.app import Listening
        from sayso.console.shared.gate import serve

    def announce(bound: int) -> None:
        say(f"serving {origin} on {host} port {bound}")
        say(f"To let someone in: sayso people invite NAME --role approver --console {origin}", err=True)

    serve(existing_guard(), origin, Listening(host, port, proxy), announce)
