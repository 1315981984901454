"""What `sayso approve` and `sayso grant revoke` do with `--server`.

The server is not trusted to say what gets signed. An answer is signed only if its statement is for the call
that was shown, and says what was asked for. A revocation's statement is made here.
"""

import sys
import time
from contextlib import suppress

import click
from msgspec import Struct, to_builtins

from sayso.authority import person_requests as shapes
from sayso.authority.answers import Statement, read_statement, sign_answer, tool_digest
from sayso.authority.grant import Grant
from sayso.authority.keys import PublicKey
from sayso.authority.request import FRESH
from sayso.authority.revocation import sign_revocation
from sayso.cli.inputs import is_link_id, private_key, read_grant
from sayso.cli.output import print_json, say
from sayso.cli.server_link import ServerLink
from sayso.errors import ConfigError, Tampered
from sayso.home import Home
from sayso.oversight.answering import DEFAULT_TTL
from sayso.oversight.holds import HeldCall, HoldState, decode_held
from sayso.oversight.revoke import revocation_id


class _Answered(Struct):
    state: HoldState


class _Found(Struct):
    target: str


def waiting(server: ServerLink) -> list[HeldCall]:
    """The calls that wait on the server and that this person may answer, oldest first."""
    found: list[HeldCall] = []
    after = -1
    while True:
        page = _holds(server, shapes.ListHolds(after=after))
        found += page
        if len(page) < shapes.PAGE or page[-1].entry <= after:
            return found
        after = page[-1].entry


def find(server: ServerLink, hold_id: str) -> HeldCall:
    """One held call. Raises `Denied` if there is none that this person may answer."""
    found = _holds(server, shapes.ListHolds(id=hold_id))
    if [held.id for held in found] != [hold_id]:
        raise Tampered(f"the server was asked for the call {hold_id}, and sent another", code="altered")
    return found[0]


def _holds(server: ServerLink, asked: shapes.ListHolds) -> list[HeldCall]:
    body = server.post("/oversight/holds", asked)
    try:
        return decode_held(body)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"this version of sayso cannot read the server's held calls: {error}") from None


def answer(server: ServerLink, held: HeldCall, asked: shapes.PrepareAnswer, comment: str) -> HoldState:
    """Sign an answer to the call that was shown as `held`, and return the hold's new state."""
    prepared = server.post("/oversight/statement", asked)
    said = read_statement(prepared)
    _check_statement(said, server, held, asked)
    if said.scope != "call" and said.content:
        say(f"Later calls may differ in these arguments: {', '.join(said.content)}.", err=True)
    if sys.stdin.isatty():  # the call that was just shown need not be the one that was listed earlier
        click.confirm(f"Sign this call as {said.answer}?", abort=True, err=True)
    signed = shapes.SubmitAnswer(held.id, sign_answer(server.person, prepared), comment)
    return server.read(server.post("/oversight/answer", signed), _Answered).state


def _check_statement(
    said: Statement, server: ServerLink, held: HeldCall, asked: shapes.PrepareAnswer
) -> None:
    lifetime = asked.ttl or DEFAULT_TTL[asked.scope]
    checks = {
        "call": (said.hold, said.entry, said.shown) == (held.id, held.entry, held.shown()),
        "tool": said.tool == tool_digest(held.id, held.tool),
        "user": said.user == held.user,
        "ledger": said.log == server.greeting.ledger,
        "signer": PublicKey.parse(said.iss) == server.person.public,
        "answer": (said.answer, said.scope) == (asked.answer, asked.scope),
        "time": said.until <= time.time() + lifetime + FRESH,
    }
    for what, fits in checks.items():
        if not fits:
            reason = f"the server's statement is for another {what} than you chose, so nothing was signed"
            raise Tampered(reason, code="altered")


def revoke(url: str, signer: str | None, grant: str | None, agent: str, reason: str, as_json: bool) -> None:
    """Revoke a grant, or else all that an agent holds. Exits with 1 if one of its grants is still active."""
    server = ServerLink(url, private_key(signer))
    target = _grant(server, grant) if grant else _agent(server, agent)
    # By the later clock, so that no link which the server has already seen escapes.
    now = max(time.time(), server.greeting.time)
    signed = shapes.SubmitRevocation(
        str(target), sign_revocation(server.person, revocation_id(target), now), reason
    )
    done = server.read(server.post("/oversight/revocation", signed), shapes.Revoked)
    if as_json:
        print_json({"revoked": target.id, "ledger": server.origin, **to_builtins(done)})
    else:
        if isinstance(target, Grant):
            what = f"the grant {target.id[:12]} to {target.holder.name}"
        else:
            what = f"all that {target} holds under your key"
        say(f"Revoked {what} on {server.origin} (entry {done.entry}).")
        if not done.seen_in_use:
            say("That server's ledger has never seen it in use, and an agent on another ledger carries on.")
        for link in done.still_active:
            say(f"Still active: {link[:12]}, which somebody else issued and must revoke.")
    click.get_current_context().exit(bool(done.still_active))


def _grant(server: ServerLink, reference: str) -> Grant:
    if not is_link_id(reference):
        return read_grant(reference)
    grant = Grant.parse(_look_up(server, shapes.FindTarget(link=reference)))
    if not grant.id.startswith(reference):
        raise Tampered(f"the server was asked for the grant {reference}, and sent another", code="altered")
    return grant


def _agent(server: ServerLink, reference: str) -> PublicKey:
    with suppress(ConfigError):  # agents often make their own keys, which only the server has seen
        return Home().public_key(reference)
    return PublicKey.parse(_look_up(server, shapes.FindTarget(agent=reference)))


def _look_up(server: ServerLink, asked: shapes.FindTarget) -> str:
    return server.read(server.post("/oversight/target", asked), _Found).target
