"""The endpoints through which people answer held calls and revoke grants from their own machines.

The server holds no person's key: it only checks what they signed. A held call is shown to nobody but those
who may answer it. A request that shows or changes anything is used up in the ledger first. A stranger's
leaves no entry, so that strangers cannot fill the ledger.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import wraps
from itertools import islice
from typing import Any

from starlette.responses import Response

from sayso.audit.grant_status import grant_status
from sayso.authority import jws
from sayso.authority import person_requests as shapes
from sayso.authority.amounts import ONE
from sayso.authority.chain import Chain
from sayso.authority.grant import Grant
from sayso.authority.keys import PublicKey
from sayso.authority.request import Message
from sayso.authority.revocation import may_revoke
from sayso.concurrency.loops import off_loop
from sayso.errors import ConfigError, Denied
from sayso.guard.guard import Guard
from sayso.integrations.asgi import App, header
from sayso.ledger.store import Conflict
from sayso.oversight.holds import HeldCall, encode_held
from sayso.oversight.revoke import revoke_signed
from sayso.server.endpoint import Incoming, Operation, answer


class Visit:
    """One request whose signature has been checked. It is not used up until `use_up` is called."""

    def __init__(self, incoming: Incoming) -> None:
        self.guard = incoming.guard
        self.data = incoming.data
        self.person, self.said = shapes.read_person_request(
            header(incoming.scope, shapes.HEADER),
            Message("POST", incoming.scope["path"], incoming.body),
            incoming.callers.origins,
            self.guard.ledger.key.name,
            self.guard.clock(),
        )

    def use_up(self) -> None:
        """Put the request on record with its nonce, or raise `Denied` if it was used before."""
        recorder = self.guard.recorder
        nonce = f"nonce:{recorder.redaction.digest_of(self.person.id, self.said.jti)}"
        try:
            recorder.record(
                "request",
                {"by": self.person.name, "method": self.said.method, "path": self.said.path},
                exact={"key": self.person.id},
                marks={nonce: "1"},
                ceilings={nonce: ONE},
            )
        except Conflict:
            raise Denied("this request was used before", code="replayed") from None

    def may_read(self, held: HeldCall) -> bool:
        """Whether this request may be shown a held call."""
        # A request that found nothing was not used up, so it must never find a later call.
        was_there = held.entry < self.said.entries
        return was_there and self.guard.state.approvals.answers.may_read(held.id, self.person)

    def held_call(self, hold_id: str) -> HeldCall:
        """A held call that is open to this person. To anyone else it looks like one that does not exist."""
        held = self.guard.state.approvals.queue.find(hold_id)
        if held is None or not self.may_read(held):
            reason = f"no call that {self.person.name} may answer is held as {hold_id}"
            raise Denied(reason, code="not_held")
        return held

    def may_stop(self, target: Grant | PublicKey) -> bool:
        """Whether this person is at or above a grant, or a trusted root or above a grant of an agent."""
        ledger = self.guard.ledger
        if isinstance(target, Grant):
            return may_revoke(self.person, Chain(target, [*self.guard.roots, *ledger.roots()]).links)
        is_above_one = any(may_revoke(self.person, grant.links) for grant in ledger.held_by(target))
        return is_above_one or self.person in self.guard.roots


def _signed(handler: Callable[[Visit], App]) -> Callable[[Incoming], Awaitable[App]]:
    @wraps(handler)
    async def handle(incoming: Incoming) -> App:
        return await off_loop(lambda: handler(Visit(incoming)))

    return handle


async def greeting(incoming: Incoming) -> App:
    """The ledger's name and size, and the server's time. A person's signed request repeats the first two."""
    guard = incoming.guard
    return answer(
        await off_loop(lambda: shapes.Greeting(guard.ledger.key.name, len(guard.ledger), guard.clock()))
    )


@_signed
def holds(visit: Visit) -> App:
    """The held calls that the signer may answer, oldest first. It needs the header Sayso-Person."""
    if visit.data.id:
        found = [visit.held_call(visit.data.id)]
    else:
        waiting = _waiting(visit.guard, visit.data.after)
        found = list(islice(filter(visit.may_read, waiting), shapes.PAGE))
    if found:
        visit.use_up()
    return Response(encode_held(found), media_type="application/json")


@_signed
def statement(visit: Visit) -> App:
    """The statement to sign in answer to a held call. It needs the header Sayso-Person."""
    asked = visit.data
    visit.held_call(asked.id)
    visit.use_up()
    answers = visit.guard.state.approvals.answers
    prepared = answers.prepare(asked.id, visit.person, asked.answer, scope=asked.scope, ttl=asked.ttl)
    return Response(prepared, media_type="application/json")


@_signed
def submit(visit: Visit) -> App:
    """Record a signed answer, and give the hold's new state. It needs the header Sayso-Person."""
    visit.held_call(visit.data.id)
    _check_own(visit, visit.data.token)
    visit.use_up()
    return answer({"state": visit.guard.state.approvals.answers.submit(visit.data.token, visit.data.comment)})


@_signed
def target(visit: Visit) -> App:
    """The grant or key with this id or name, if the signer may revoke it. It needs Sayso-Person."""
    ledger = visit.guard.ledger
    found: list[Grant | PublicKey] = []
    if visit.data.link:
        with suppress(ConfigError):
            found.append(ledger.grant(visit.data.link))
    else:
        links = (entry.leaf.link for entry in ledger.entries(kind="delegation") if entry.leaf.link)
        holders = (ledger.grant(link).holder for link in links)
        found.extend({key for key in holders if key.name == visit.data.agent})
    found = list(filter(visit.may_stop, found))
    if not found:
        raise _not_revoker(visit)
    visit.use_up()
    if len(found) > 1:
        some = ", ".join(map(str, found[:5]))
        raise ConfigError(f"{len(found)} keys have that name; give one in full: {some}")
    return answer({"target": str(found[0])})


@_signed
def revocation(visit: Visit) -> App:
    """Record a signed revocation of a grant, or of all that a key holds. It needs the header Sayso-Person."""
    guard = visit.guard
    stopped = shapes.read_target(visit.data.target)
    if not visit.may_stop(stopped):
        raise _not_revoker(visit)
    _check_own(visit, visit.data.token)
    visit.use_up()
    entry = revoke_signed(guard.recorder, stopped, visit.data.token, visit.data.reason)
    grants = [stopped] if isinstance(stopped, Grant) else list(guard.ledger.held_by(stopped))
    statuses = [grant_status(guard.state, guard.ledger.chain(grant.id)) for grant in grants]
    still_active = [status["id"] for status in statuses if status["status"] == "active"]
    seen_in_use = any(guard.ledger.has_seen_in_use(grant.id) for grant in grants)
    return answer(shapes.Revoked(entry, seen_in_use, still_active))


def _waiting(guard: Guard, after: int) -> Iterator[HeldCall]:
    """The calls that wait, opened a page at a time."""
    while page := guard.state.approvals.queue.pending(limit=shapes.PAGE, after=after):
        yield from page
        after = page[-1].entry


def _check_own(visit: Visit, token: str) -> None:
    """The comment or reason that comes with a statement goes on record in its signer's name."""
    if not jws.signed_by(token, visit.person):
        raise Denied("the statement and the request are signed by different keys", code="bad_signature")


def _not_revoker(visit: Visit) -> Denied:
    reason = f"this server knows no such grant or agent that {visit.person.name} may revoke"
    return Denied(reason, code="not_revoker")


ENDPOINTS = [
    Operation("/oversight/greeting", greeting, gives={200: shapes.Greeting}),
    Operation("/oversight/holds", holds, shapes.ListHolds, {200: list[dict[str, Any]]}),
    Operation("/oversight/statement", statement, shapes.PrepareAnswer),
    Operation("/oversight/answer", submit, shapes.SubmitAnswer),
    Operation("/oversight/target", target, shapes.FindTarget),
    Operation("/oversight/revocation", revocation, shapes.SubmitRevocation, {200: shapes.Revoked}),
]
