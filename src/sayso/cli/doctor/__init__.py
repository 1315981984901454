"""`sayso doctor`: check a set-up, and say what to fix.

It makes no key, writes no entry and contacts nothing but the ledger. One broken part never hides the
findings about the others. Each command that it suggests must work as it is printed.
"""

import os
from collections.abc import Iterator

import click
from msgspec import to_builtins

from sayso.authority.policy import Policy
from sayso.cli.doctor import extras, grants, hooks, keys, record
from sayso.cli.doctor.diagnosis import Diagnosis, guarded
from sayso.cli.output import coloured, json_option, print_json, say
from sayso.errors import ConfigError, TrustError
from sayso.home import Home


def _diagnose(policy_file: str | None, grant_files: tuple[str, ...]) -> Iterator[Diagnosis]:
    home = Home()
    policy = None
    if policy_file:
        try:
            policy = Policy.load(policy_file)
        except ConfigError as error:
            yield Diagnosis("policy", "problem", str(error))
    yield from guarded("extras", extras.check_extras(policy))
    if not home.path.is_dir():
        fix = "Set SAYSO_HOME to the right folder, or make a new home."
        yield Diagnosis("keys", "problem", f"There is no home at {home.path}.", fix, "sayso init")
        return
    yield from guarded("keys", keys.check_permissions(home))
    yield from guarded("keys", keys.check_keys(home))

    guard = None
    try:
        guard = record.open_guard(home)
    except (TrustError, OSError) as error:
        yield Diagnosis("ledger", "problem", str(error))
    yield from guarded("keys", keys.check_humans_keys(home, guard))
    if guard is None:
        return
    yield from guarded("ledger", record.check_sealing(guard))
    yield from guarded("grants", grants.check_grants(guard, grant_files))
    yield from guarded("backups", record.check_backups(guard))
    yield from guarded("witnesses", record.check_witnesses(guard, policy))
    yield from guarded("hooks", hooks.check_hooks(home))


def _print(found: list[Diagnosis]) -> None:
    indent = " " * 20
    for each in found:
        click.echo(coloured(each.status) + " " * (9 - len(each.status)), nl=False)
        say(f"{each.check:<11}{each.message}")
        if each.fix:
            say(indent + each.fix)
        if each.command:
            say(f"{indent}Run: {each.command}")
    statuses = [each.status for each in found]
    say(f"Problems: {statuses.count('problem')}. Warnings: {statuses.count('warning')}.")


@click.command("doctor")
@click.option("--policy", metavar="FILE", help="Check what this policy needs too. By default, SAYSO_POLICY.")
@click.option(
    "--grant", "grant_files", multiple=True, metavar="FILE", help="Check this grant too. Repeatable."
)
@json_option
def command(policy: str | None, grant_files: tuple[str, ...], as_json: bool) -> None:
    """Check this set-up, and say what to fix. It changes nothing.

    It looks at keys, grants, the ledger, backups, witnesses, extras and coding agents' hooks.
    It exits 1 if it finds a problem. A warning alone does not change the exit status.
    """
    # Several checks can stumble on one damaged file, which is then reported once.
    found = list(dict.fromkeys(_diagnose(policy or os.environ.get("SAYSO_POLICY"), grant_files)))
    if as_json:
        print_json(to_builtins(found))
    else:
        _print(found)
    click.get_current_context().exit(any(each.status == "problem" for each in found))
