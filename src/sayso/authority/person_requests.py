"""What a person and `sayso serve` send each other to answer held calls and revoke grants from elsewhere.

A person has no grant, so a request is signed by their key alone. It names one server, one ledger, one path
and one body, is fresh for a minute, and has a nonce that the server uses up.
"""

import os
from collections.abc import Container
from hashlib import sha256
from typing import Annotated, Literal

from msgspec import Meta, Struct

from sayso.authority import jws
from sayso.authority.grant import Grant
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.request import Message, RequestStatement, origin_of
from sayso.errors import Denied

HEADER = "sayso-person"
_KIND = "person-request"
PAGE = 100  # held calls in one answer
Note = Annotated[str, Meta(max_length=10_000)]
HoldId = Annotated[str, Meta(pattern="^[0-9a-f]{1,64}$")]


class Greeting(Struct, frozen=True):
    """What a server says of itself before anything is signed."""

    ledger: str  # its name
    entries: int
    time: float


class PersonRequest(RequestStatement, frozen=True, kw_only=True):
    """What a person signs. `ledger` and `entries` are from the greeting, and `grant` is empty."""

    iss: str
    ledger: str
    entries: int


class ListHolds(Struct, forbid_unknown_fields=True):
    """Asks for one held call, or for a page of those that wait and were held after an entry."""

    id: HoldId | None = None
    after: int = -1


class PrepareAnswer(Struct, forbid_unknown_fields=True):
    """Asks for the statement that an answer must sign. `ttl` is in seconds."""

    id: HoldId
    answer: Literal["approved", "rejected", "reopened", "withdrawn"]
    scope: Literal["call", "conversation", "always"] = "call"
    ttl: Annotated[float, Meta(gt=0, le=3e9)] | None = None


class SubmitAnswer(Struct, forbid_unknown_fields=True):
    """A signed answer."""

    id: HoldId
    token: str
    comment: Note = ""


class FindTarget(Struct, forbid_unknown_fields=True):
    """Asks what to revoke: the start of a recorded link's id, or else the name of an agent."""

    link: str = ""
    agent: str = ""


class SubmitRevocation(Struct, forbid_unknown_fields=True):
    """A signed revocation. `target` is a grant's text or a public key."""

    target: str
    token: str
    reason: Note = ""


class Revoked(Struct):
    """What came of a revocation. `still_active` has the agent's grants that somebody else must revoke."""

    entry: int
    seen_in_use: bool
    still_active: list[str]


def read_target(text: str) -> Grant | PublicKey:
    """What is to be revoked, from its text. A public key has a colon, and a grant has none."""
    return PublicKey.parse(text) if ":" in text else Grant.parse(text)


def sign_person_request(by: Identity, server: str, greeting: Greeting, message: Message, now: float) -> str:
    """The value of the `HEADER` for one request to the server at a URL."""
    said = PersonRequest(
        v=1,
        aud=origin_of(server),
        method=message.method,
        path=message.path,
        body=sha256(message.body).hexdigest(),
        grant="",
        iat=now,
        jti=os.urandom(16).hex(),
        iss=str(by.public),
        ledger=greeting.ledger,
        entries=greeting.entries,
    )
    return jws.sign(by, _KIND, said)


def read_person_request(
    token: str, message: Message, origins: Container[str], ledger: str, now: float
) -> tuple[PublicKey, PersonRequest]:
    """Who signed a request, and what they signed. Whether it was used before is for the ledger to say."""
    if not token:
        raise Denied("the request needs the header Sayso-Person", code="unsigned")
    said = jws.payload(token, _KIND, PersonRequest)
    person = PublicKey.parse(said.iss)
    if not jws.signed_by(token, person):
        raise Denied("the request is not signed by the key that it names", code="bad_signature")
    said.check_fits(message, origins, now)
    if said.ledger != ledger:
        raise Denied("the request was signed for another ledger", code="wrong_server")
    return person, said
