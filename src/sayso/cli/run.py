"""`sayso run`: start an agent inside a boundary that the operating system enforces."""

from pathlib import Path

import click

from sayso.errors import ConfigError
from sayso.home import Home
from sayso.hooks.clients import CLIENTS
from sayso.hooks.confinement import run_confined
from sayso.hooks.projects import GovernedProject, not_set_up


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option(
    "--client",
    type=click.Choice(list(CLIENTS), case_sensitive=False),
    help="Whose grant and state to use. By default, the client in COMMAND, or the project's only one.",
)
@click.option(
    "--keep-env", "kept", multiple=True, metavar="NAME", help="Pass on this secret variable. Repeatable."
)
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(client: str | None, kept: tuple[str, ...], words: tuple[str, ...]) -> None:
    """Run COMMAND so that it can write only in this project's granted folders, and cannot read your keys.

    It needs Linux, bubblewrap, and a project that `sayso hook install` has set up.
    """
    if client is None and Path(words[0]).name in CLIENTS:
        client = Path(words[0]).name
    project = GovernedProject.around(Home(), Path.cwd())
    if project is None:
        raise not_set_up(client or "claude", Path.cwd())
    granted = [client] if client else [name for name in CLIENTS if project.grant_path(name).exists()]
    if len(granted) != 1:
        raise ConfigError("say whose grant to use, with --client")
    raise click.exceptions.Exit(run_confined(project, granted[0], words, kept))
