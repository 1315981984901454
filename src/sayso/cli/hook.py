"""`sayso hook`: put a coding agent's client under a grant, see how it stands, or take it out again."""

import getpass
import shlex
from pathlib import Path
from typing import Any

import click

from sayso.authority.keys import Identity
from sayso.authority.times import spell_time
from sayso.cli.inputs import private_key, signer_option
from sayso.cli.output import json_option, print_json, say
from sayso.errors import ConfigError, TrustError
from sayso.home import Home
from sayso.hooks import installation
from sayso.hooks.clients import CLIENTS, CodingClient
from sayso.hooks.projects import GovernedProject
from sayso.hooks.resident import control
from sayso.shell import effects_of

_client_argument = click.argument("name", type=click.Choice(list(CLIENTS), case_sensitive=False))


@click.group("hook")
def command() -> None:
    """Govern Claude Code, Codex or Gemini CLI through its hooks."""


@command.command()
@_client_argument
@click.option(
    "--project",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The project's folder. By default, the project that you are in, or else this folder.",
)
@signer_option
@json_option
def install(name: str, folder: Path | None, signer: str | None, as_json: bool) -> None:
    """Set up a project's policy and grant, and add the hooks to the client's settings.

    Run it again in each further project, after you edit the policy, and to renew the grant.
    """
    client = CLIENTS[name]
    home = Home()
    effects_of("true", "/")  # if the parser is not installed, say so before anything is changed
    around = None if folder else GovernedProject.around(home, Path.cwd())
    project = around or GovernedProject(home, folder or Path.cwd())
    if settings := installation.file_that_turns_hooks_off(client, project.folder):
        raise ConfigError(f"{settings} turns hooks off, so nothing would be checked: turn them on first")
    is_new = project.write_policy()
    if not home.roots():
        owner = Identity.generate(getpass.getuser())
        home.add_key(owner)
        home.trust(owner.public)
    grant = project.sign(name, private_key(signer))
    has_changed = installation.add_hooks(client, home)
    control(home, "stop")  # it may be running an older version of sayso

    harmless = shlex.join(["cat", str(home.path / "roots.txt")])
    refusal = installation.try_hook(client, home, str(project.folder), harmless)
    expires = spell_time(grant.links[0].limits.expires or 0)
    if as_json:
        places = {"project": project.folder, "policy": project.policy_path, "settings": client.settings}
        print_json({**places, "grant": grant.id, "expires": expires, "refusal": refusal})
        return
    say(f"Project  {project.folder}")
    say(f"Policy   {project.policy_path} ({'new' if is_new else 'kept as it was'})")
    say(f"Grant    {grant.id[:12]}, until {expires}")
    say(f"Hooks    {client.settings}")
    if has_changed:
        say(f"Restart {client.title} if it is running.")
    if client.caveat:
        say(client.caveat)
    say()
    say(f"As a check, the hook was asked about: {harmless}")
    say(f"Refused: {refusal}")


@command.command()
@_client_argument
def uninstall(name: str) -> None:
    """Remove sayso's hooks from the client's settings. Policies, grants and the ledger are kept."""
    client = CLIENTS[name]
    if installation.remove_hooks(client, Home()):
        control(Home(), "stop")
        say(f"Removed the hooks from {client.settings}. Restart {client.title} if it is running.")
    else:
        say(f"{client.settings} has no hooks of sayso's.")


@command.command()
@json_option
def status(as_json: bool) -> None:
    """Show which clients are governed in this folder. Exits with 1 if none is, or one needs mending."""
    home = Home()
    project = GovernedProject.around(home, Path.cwd())
    clients = {name: client_status(client, home, project) for name, client in CLIENTS.items()}
    try:
        process = control(home, "ping")
        guard = f"running as process {process}" if process else "not running; it starts when it is needed"
    except OSError as error:
        guard = f"does not answer ({error}); end the process that runs sayso.hooks.resident"
    if as_json:
        policy = project and project.policy_path
        print_json(
            {"project": project and project.folder, "policy": policy, "guard": guard, "clients": clients}
        )
    else:
        say(f"Project  {project.folder if project else 'none is set up here'}")
        if project:
            say(f"Policy   {project.policy_path}")
        say(f"Guard    {guard}")
        for name, each in clients.items():
            say(f"{name:8} {each['summary']}")
    in_use = [each for each in clients.values() if each["hooks"] != "absent"]
    if not (in_use and all(each["ok"] for each in in_use)):
        raise click.exceptions.Exit(1)


def client_status(client: CodingClient, home: Home, project: GovernedProject | None) -> dict[str, Any]:
    """Whether a client is governed in a project. The `summary` says what to do if it is not."""
    hooks = "unknown"
    try:
        hooks = installation.hooks_state(client, home)
        if hooks == "absent":
            return {"hooks": hooks, "ok": False, "summary": "not installed"}
        if settings := installation.file_that_turns_hooks_off(client, project.folder if project else None):
            return {"hooks": hooks, "ok": False, "summary": f"not checked: {settings} turns hooks off"}
        if project is None or not project.grant_path(client.name).exists():
            problem = "it has no grant here, so its calls are refused"
        elif hooks == "outdated":
            problem = "its hooks were changed, name another Python or home, or are not saved as plain UTF-8"
        elif (standing := project.status(client.name)["status"]) != "active":
            problem = f"its grant is {standing}"
        elif not project.is_signed(client.name):
            problem = "the policy has changed since it was signed"
        else:
            expires = spell_time(project.grant(client.name).links[0].limits.expires or 0)
            summary = f"governed until {expires}. {client.caveat}".strip()
            return {"hooks": hooks, "ok": True, "summary": summary}
    except TrustError as error:
        return {"hooks": hooks, "ok": False, "summary": str(error)}
    return {"hooks": hooks, "ok": False, "summary": f"{problem}: run `sayso hook install {client.name}`"}
