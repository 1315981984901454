"""`sayso approve`"""

import json

import click
import msgspec

from sayso.authority.times import spell_time
from sayso.cli.inputs import existing_guard, private_key, signer_option
from sayso.cli.output import json_option, print_json, say
from sayso.errors import ConfigError, Denied
from sayso.oversight.holds import HeldCall


def _show(held: HeldCall) -> None:
    say(f"{held.id}  {held.tool}  (entry {held.entry}, waits until {spell_time(held.expires)})")
    for name, value in held.arguments.items():
        say(f"    {name} = {json.dumps(value, ensure_ascii=False)}")
    say(f"  chain     {' > '.join(held.chain)}")
    say(f"  because   {held.reason}")
    say(f"  needs     {'; and '.join(held.needs)}")
    if held.approved_by:
        say(f"  approved  {', '.join(held.approved_by)}")


@click.command("approve")
@click.argument("id", required=False)
@click.option("--show", is_flag=True, help="Only show the call.")
@click.option("--reject", is_flag=True, help="Refuse this call, and every later try of it.")
@click.option("--reopen", is_flag=True, help="Lift a rejection.")
@click.option(
    "--release",
    type=click.IntRange(0),
    metavar="ENTRY",
    help="Allow a retry of a `once` call whose outcome is unknown.",
)
@click.option("-m", "--comment", default="", help="For the record.")
@click.option(
    "--ttl", default="1h", show_default=True, metavar="TIME", help="How long the approval can be used."
)
@signer_option
@json_option
def command(
    id: str | None,
    show: bool,
    reject: bool,
    reopen: bool,
    release: int | None,
    comment: str,
    ttl: str,
    signer: str | None,
    as_json: bool,
) -> None:
    """List the calls that wait. With an ID, approve that exact call, for one use."""
    if show + reject + reopen > bool(id) or (id and release is not None):
        raise ConfigError("give an ID with at most one of --show, --reject and --reopen; or give --release")
    guard = existing_guard()
    if release is not None:
        entry = guard.release(release, by=private_key(signer), comment=comment)
        return (
            print_json({"released": release, "entry": entry})
            if as_json
            else say(f"Released (entry {entry}).")
        )
    waiting = [held for held in guard.pending() if id in (None, held.id)]
    if show and not waiting:
        raise Denied(f"no call waits as {id}", code="not_held")
    for held in () if as_json else waiting:
        _show(held)
    if id is None or show:
        return (
            print_json(msgspec.to_builtins(waiting)) if as_json else say("" if waiting else "Nothing waits.")
        )
    by = private_key(signer)
    if reject or reopen:
        state = (guard.reject if reject else guard.reopen)(id, by=by, comment=comment)
    else:
        state = guard.approve(id, by=by, comment=comment, ttl=ttl)
    if as_json:
        return print_json({"id": id, "state": state, "by": by.name})
    words = {"waiting": "Approved, and more approvals are needed", "closed": "Reopened"}
    return say(f"{words.get(state, state.capitalize())}: signed by {by.name}.")
