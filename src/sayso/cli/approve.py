"""`sayso approve`: list the calls that wait for a human, and answer them.

Whatever an agent wrote is printed as text, and every number is printed exactly.
"""

import json
import re
from collections.abc import Sequence
from functools import partial

import click
import msgspec

from sayso.authority.answers import SCOPES, Answer, Scope
from sayso.authority.person_requests import PrepareAnswer
from sayso.authority.times import seconds, spell_time
from sayso.cli.inputs import existing_guard, private_key, server_option, signer_option
from sayso.cli.output import json_option, print_json, say
from sayso.errors import ConfigError, Denied
from sayso.oversight.holds import HeldCall, HoldState, encode_held
from sayso.recording.encoding import encode

_UNTIL = {"waiting": "waits until", "approved": "approved until", "standing": "stands until"}


def show(held: HeldCall, *, err: bool = False) -> None:
    """Print one held call for an approver."""
    line = partial(say, err=err)
    status = held.status
    when = f"{_UNTIL[status]} {spell_time(held.expires)}" if status in _UNTIL else status
    line(f"{held.id}  {held.tool}  (entry {held.entry}, {when})")
    for name, value in held.arguments.items():
        line(f"    {name} = {encode(value).decode()}")
    line(f"  chain     {' > '.join(held.chain)}")
    if held.user:
        line("  user      " + (held.user_id or f"[USER_{held.user}]"))
    if held.conversation:
        line(f"  trace     {held.conversation}")
    line(f"  because   {held.reason}")
    for sentence in dict.fromkeys(filter(None, held.sentences)):
        line(f'  found in  "{sentence}"')
    for advice in held.advice:
        line(f"  advice    {advice}")
    line(f"  needs     {'; and '.join(held.needs)}")
    if held.approved_by:
        line(f"  approved  {', '.join(held.approved_by)}")
    if held.scope != "call":
        line(f"  scope     {held.scope}")
    if held.obstacle:
        line(f"  blocked   {held.obstacle.reason}")


def show_all(calls: Sequence[HeldCall], as_json: bool, if_none: str = "Nothing waits.") -> None:
    """Print a list of held calls."""
    if as_json:
        text = msgspec.json.format(encode_held(calls)).decode()
        # As `print_json` does, so that no character in an argument can act on a terminal.
        click.echo(re.sub(r"[^\0-~]+", lambda found: json.dumps(found[0])[1:-1], text))
        return
    for held in calls:
        show(held)
    say("" if calls else if_none)


def report(hold_id: str, answer: Answer, state: HoldState, by: str, as_json: bool) -> None:
    """Say what an answer did."""
    if as_json:
        print_json({"id": hold_id, "state": state, "by": by})
    elif answer == "approved" and state == "waiting":
        say(f"Approved, and more approvals are needed: signed by {by}.")
    else:
        say(f"{answer.capitalize()}: signed by {by}.")


@click.command("approve")
@click.argument("id", required=False)
@click.option("--show", "only_show", is_flag=True, help="Only show the call.")
@click.option("--reject", is_flag=True, help="Refuse this call, and later tries of it.")
@click.option("--reopen", is_flag=True, help="Lift a rejection.")
@click.option("--withdraw", is_flag=True, help="Take back an unused or a standing approval.")
@click.option(
    "--scope",
    type=click.Choice(SCOPES),
    default="call",
    show_default=True,
    help="Also approve calls with the same steering values: in this conversation, or always.",
)
@click.option("--answered", is_flag=True, help="List the approvals and rejections that are in force.")
@click.option(
    "--release",
    type=click.IntRange(0),
    metavar="ENTRY",
    help="Allow a retry of a `once` call whose outcome is unknown.",
)
@click.option("-m", "--comment", default="", help="For the record. The agent sees a rejection's comment.")
@click.option("--ttl", metavar="TIME", help="How long the approval lasts: by its scope 1h, 1d or 30d.")
@server_option
@signer_option
@json_option
def command(
    id: str | None,
    only_show: bool,
    reject: bool,
    reopen: bool,
    withdraw: bool,
    scope: Scope,
    answered: bool,
    release: int | None,
    comment: str,
    ttl: str | None,
    server: str | None,
    signer: str | None,
    as_json: bool,
) -> None:
    """List the calls that wait. With an ID, approve that exact call, for one use."""
    actions = only_show + reject + reopen + withdraw + (scope != "call")
    if actions > bool(id) or bool(id) + answered + (release is not None) > 1:
        raise ConfigError(
            "give an ID with at most one of --show, --reject, --reopen, --withdraw and --scope;"
            " or give --answered, or --release"
        )
    chosen: dict[Answer, bool] = {"rejected": reject, "reopened": reopen, "withdrawn": withdraw}
    answer: Answer = next((name for name, is_chosen in chosen.items() if is_chosen), "approved")
    lasts = None if ttl is None else seconds(ttl, "ttl")
    if server is not None:
        if answered or release is not None:
            raise ConfigError("--answered and --release do not work with --server")
        asked = None if id is None or only_show else PrepareAnswer(id, answer, scope, lasts)
        _through_server(server, signer, id, asked, comment, as_json)
        return
    guard = existing_guard()
    if release is not None:
        entry = guard.release(release, by=private_key(signer), comment=comment)
        if as_json:
            print_json({"released": release, "entry": entry})
        else:
            say(f"Released (entry {entry}).")
        return
    queue = guard.state.approvals.queue
    if answered:
        show_all([*queue.standing(), *queue.unused(), *queue.rejections()], as_json, "No answer is in force.")
        return
    if id is None:
        show_all(queue.pending(), as_json)
        return

    held = queue.find(id)
    if only_show:
        if held is None:
            raise Denied(f"no call waits as {id}", code="not_held")
        show_all([held], as_json)
        return
    if held and not as_json:
        show(held)
    by = private_key(signer)
    state = guard.state.approvals.answers.give(id, by, answer, comment, scope, lasts)
    report(id, answer, state, by.name, as_json)
    if scope != "call" and state != "waiting" and not as_json:
        where = "in this conversation" if scope == "conversation" else "in any conversation"
        say(f"It also covers such calls {where}. To end that, run `sayso approve {id} --withdraw`.")


def _through_server(
    url: str, signer: str | None, id: str | None, asked: PrepareAnswer | None, comment: str, as_json: bool
) -> None:
    from sayso.cli import remote, server_link

    server = server_link.ServerLink(url, private_key(signer))
    calls = remote.waiting(server) if id is None else [remote.find(server, id)]
    if asked is None:
        show_all(calls, as_json, f"Nothing waits for {server.person.name}.")
        return
    (held,) = calls
    show(held, err=as_json)  # always, since it is what gets signed
    report(held.id, asked.answer, remote.answer(server, held, asked, comment), server.person.name, as_json)
