"""A human's signed answer to a held call: what it says, who gave it, and when answers make a quorum.

`read_answer` alone decides who signed a token, both when an answer is submitted and when a log is verified.
A quorum counts people. However many tokens or devices a person has, they count once.
"""

import hashlib
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

from sayso import wire
from sayso.authority import jws
from sayso.authority.chain import Chain
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.people import Enrolment, signer_of, speaks_for
from sayso.errors import Denied

KIND = "approval"
FACTS = f"signed:{KIND}:"  # with a token's id, the fact that keeps the token
USED = "approved:"  # with a held call's entry, the fact that is set by the call that uses its approval up
COVERED = "covered:"  # likewise, by each call that runs on its standing approval
WITHDRAWN = "withdrawn:"  # likewise, the counter that is 1 once its approval has been taken back

Answer = Literal["approved", "rejected", "reopened", "withdrawn"]
Scope = Literal["call", "conversation", "always"]
SCOPES: tuple[Scope, ...] = ("call", "conversation", "always")  # narrowest first


class Statement(Struct, frozen=True, forbid_unknown_fields=True):
    """What an approver signs. It can never be erased, so it holds nothing about the call but digests.

    A version 1 statement has only the members up to `until`.
    """

    v: Literal[1, 2]
    iss: str  # the person who answers
    iat: float
    hold: str
    call: str  # a digest of the call, keyed with the home's secret
    answer: Answer
    until: float
    log: str = ""  # the ledger's name
    nonce: str = ""
    entry: int = -1  # the decision that held the call
    record: str = ""  # the salted hash of that decision's body, as its leaf has it
    shown: str = ""  # the salted hash of the call as the approver saw it
    tool: str = ""  # see `tool_digest`
    caller: str = ""  # see `caller_of`
    user: str = ""  # the end user's tag
    same_trace: bool = False  # whether the held call's run named a conversation
    scope: Scope = "call"
    content: tuple[str, ...] = ()  # the arguments that may differ under a standing approval

    def __post_init__(self) -> None:
        if self.v == 1 and self.scope != "call":
            raise ValueError("a version 1 answer is for one call")

    def reaches(self, scope: Scope) -> bool:
        """Whether it approves at least that much."""
        return self.answer == "approved" and SCOPES.index(self.scope) >= SCOPES.index(scope)


class SignedAnswer(NamedTuple):
    """An answer whose signature has been checked."""

    id: str  # the SHA-256 of the statement's bytes
    person: PublicKey
    statement: Statement
    enrolment: Enrolment | None  # that of the passkey, if one signed it


def caller_of(chain: Chain) -> str:
    """Which agent calls under which root grant. It stays the same after a renewal or a change of key."""
    return f"{chain[0].lineage}:{chain.first_holders[-1].id}"


def tool_digest(hold_id: str, tool: str) -> str:
    """How a statement names a tool."""
    return hashlib.sha256(f"{hold_id}:{tool}".encode(errors="backslashreplace")).hexdigest()


def statement_bytes(statement: Statement) -> bytes:
    """The exact bytes to sign."""
    return jws.unsigned(KIND, statement).encode()


def read_statement(data: bytes) -> Statement:
    """What the bytes say, for a signer to check first. Raises `ConfigError` if they are malformed."""
    return jws.payload(f"{data.decode(errors='replace')}.", KIND, Statement)


def sign_answer(by: Identity, data: bytes) -> str:
    """Sign a statement, and return the token to submit. Anything but a statement is refused."""
    read_statement(data)
    return f"{data.decode()}.{wire.b64url(by.sign(data))}"


def read_answer(token: str) -> SignedAnswer:
    """Find out who signed a token. Raises `Denied` unless it is the person whom it names.

    Whether a passkey's owner is still enrolled is for the caller to check: see `people.is_in_force`.
    """
    statement = jws.payload(token, KIND, Statement)
    person, enrolment = signer_of(token, KIND)
    if enrolment and enrolment.invitation.log != statement.log:
        raise Denied(f"{person.name} was enrolled for another ledger", code="bad_signature")
    return SignedAnswer(jws.token_id(token), person, statement, enrolment)


def with_their_roots(people: Iterable[PublicKey]) -> list[PublicKey]:
    """Whose approval these people give, for a need with no `by`. Such a need takes only one approval."""
    return [key for person in people for key in speaks_for(person)]


def still_needed(people: Collection[PublicKey], keys: Iterable[PublicKey], quorum: int) -> int:
    """How many more of `keys` must approve, besides those among `people`."""
    return max(0, quorum - len(set(keys).intersection(people)))
