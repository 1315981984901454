"""`sayso console`: serve the web pages over the ledger."""

from contextlib import suppress

import click

from sayso.cli.inputs import existing_guard, private_key, signer_option
from sayso.cli.output import say
from sayso.errors import ConfigError, needs_extra


@click.command("console")
@click.option("--port", default=0, type=click.IntRange(0, 65535), help="By default, a free one.")
@click.option("--read-only", is_flag=True, help="Load no key, so that nothing can be approved or revoked.")
@signer_option
def command(port: int, read_only: bool, signer: str | None) -> None:
    """Serve a web page over the ledger, to this machine only. Open the address that it prints."""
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

    with suppress(KeyboardInterrupt):
        serve(guard, key, port, announce)
