"""People whom a root has enrolled to sign with passkeys, and how their signatures trace to that root.

A root signs an invitation, which names a person, a role and a key that is used once. The enrolment link
holds that key, and it signs the person's new passkey. A token that the passkey signs carries both statements,
so `signer_of` needs nothing else. Only the ledger can tell whether the person was removed: see `is_in_force`.

A person is known by their root and their name, never by a device, so they count once in a quorum.
"""

import hashlib
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct

from sayso import wire
from sayso.authority import jws
from sayso.authority.keys import PublicKey
from sayso.authority.passkeys import Assertion, check_assertion
from sayso.errors import ConfigError, Denied

INVITATION = "invitation"
PASSKEY = "passkey"
REMOVAL = "removal"
_PASSKEY_MARK = "passkey~"  # starts a token's last part, where an Ed25519 signature would be

Role = Literal["viewer", "approver"]
Generation = Annotated[int, Meta(ge=0)]  # how many times the person had been removed before
ReadFact = Callable[[str], bytes | None]


class Person(PublicKey):
    """An enrolled person, in the form of a public key, so that an approval rule can name them.

    The bytes are a hash of the root and the name. Nobody has a private key for them.
    """

    __slots__ = ("root",)

    def __init__(self, root: PublicKey, name: str) -> None:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
        if not plain:
            raise ConfigError("a person needs a name")
        digest = hashlib.sha256(b"sayso person\n" + root.raw + plain.encode(errors="replace")).digest()
        super().__init__(digest, name.strip())
        self.root = root


def speaks_for(signer: PublicKey) -> tuple[PublicKey, ...]:
    """The signer, and the root who enrolled them if there is one."""
    return (signer, signer.root) if isinstance(signer, Person) else (signer,)


class Invitation(Struct, frozen=True, forbid_unknown_fields=True):
    """A root's leave for one passkey of one person, on one console."""

    v: Literal[1]
    iss: str  # the root
    iat: float
    log: str  # the ledger's name
    origin: str  # the console's
    name: str
    role: Role
    generation: Generation
    key: str  # the public half of the key in the link
    until: float  # when the link stops working

    @property
    def person(self) -> Person:
        """Who is invited."""
        return Person(PublicKey.parse(self.iss), self.name)

    @property
    def link_key(self) -> PublicKey:
        """The key that may sign the passkey."""
        return PublicKey.parse(self.key)


class Passkey(Struct, frozen=True, forbid_unknown_fields=True):
    """A passkey's public key, signed by the key in an enrolment link."""

    v: Literal[1]
    iss: str  # the key in the link
    iat: float
    invitation: str  # the id of the invitation's token
    credential: bytes  # the id by which a browser knows the passkey
    key: bytes  # in DER
    cose_key: bytes  # the same key, as the device gave it


class Removal(Struct, frozen=True, forbid_unknown_fields=True):
    """A root's end to all the passkeys and links that a person has so far."""

    v: Literal[1]
    iss: str
    iat: float
    log: str
    person: str
    generation: Generation


class Enrolment(NamedTuple):
    """One passkey of one person, with the two tokens that vouch for it. Their signatures are checked."""

    invitation: Invitation
    passkey: Passkey
    invitation_token: str
    passkey_token: str


class _Envelope(Struct, forbid_unknown_fields=True):
    invitation: str
    passkey: str
    assertion: Assertion


class _HasIssuer(Struct):
    iss: str


# What the ledger keeps


def invitation_fact(link_key: PublicKey) -> str:
    """The fact that keeps the invitation with this key."""
    return f"signed:{INVITATION}:{link_key.raw.hex()}"


def passkey_fact(link_key: PublicKey) -> str:
    """The fact that keeps the passkey which this key signed. A counter of that name lets it be set once."""
    return f"signed:{PASSKEY}:{link_key.raw.hex()}"


def removal_fact(person: PublicKey, generation: int) -> str:
    """The fact that keeps a removal. A counter of that name is 1 from then on."""
    return f"signed:{REMOVAL}:{person.raw.hex()}:{generation}"


def generation_of(person: PublicKey, fact: ReadFact) -> int:
    """How many times a person has been removed."""
    generation = 0
    while fact(removal_fact(person, generation)):
        generation += 1
    return generation


def is_in_force(enrolment: Enrolment, fact: ReadFact) -> bool:
    """Whether the passkey is on record, and its owner has not been removed since."""
    invitation = enrolment.invitation
    if fact(passkey_fact(invitation.link_key)) != enrolment.passkey_token.encode():
        return False
    return not fact(removal_fact(invitation.person, invitation.generation))


# Reading tokens

S = TypeVar("S", Invitation, Passkey, Removal)


def read_signed(token: str, kind: str, shape: type[S]) -> S:
    """What a token says. Raises `Denied` unless the key that it names signed it."""
    said = jws.payload(token, kind, shape)
    if not jws.signed_by(token, PublicKey.parse(said.iss)):
        raise Denied(f"the {kind} is not signed by the key that it names", code="bad_signature")
    return said


@lru_cache(maxsize=1024)
def read_enrolment(invitation_token: str, passkey_token: str) -> Enrolment:
    """Raises `Denied` unless the passkey was signed with this invitation's link, while that worked."""
    invitation = read_signed(invitation_token, INVITATION, Invitation)
    passkey = read_signed(passkey_token, PASSKEY, Passkey)
    is_its_key = PublicKey.parse(passkey.iss) == invitation.link_key
    if not is_its_key or passkey.invitation != jws.token_id(invitation_token):
        raise Denied("the passkey was not enrolled with this invitation", code="bad_signature")
    if passkey.iat > invitation.until:
        raise Denied("the passkey was enrolled after its invitation expired", code="expired")
    return Enrolment(invitation, passkey, invitation_token, passkey_token)


def passkey_token(statement: str, enrolment: Enrolment, assertion: Assertion) -> str:
    """Join a statement, as `jws.unsigned` writes it, to a passkey's signature of it."""
    envelope = _Envelope(enrolment.invitation_token, enrolment.passkey_token, assertion)
    return f"{statement}.{_PASSKEY_MARK}{wire.b64url(msgspec.json.encode(envelope))}"


def is_by_passkey(token: str) -> bool:
    """Whether a token claims a passkey's signature."""
    return token.rpartition(".")[2].startswith(_PASSKEY_MARK)


def signer_of(token: str, kind: str) -> tuple[PublicKey, Enrolment | None]:
    """Who signed a token, with the enrolment of their passkey if they used one.

    Raises `Denied` unless it is the one whom the token names. A viewer's passkey signs nothing.
    """
    named = PublicKey.parse(jws.payload(token, kind, _HasIssuer).iss)
    if not is_by_passkey(token):
        if not jws.signed_by(token, named):
            raise Denied(f"the {kind} is not signed by the key that it names", code="bad_signature")
        return named, None

    statement, _, signature = token.rpartition(".")
    try:
        envelope = msgspec.json.decode(wire.unb64url(signature.removeprefix(_PASSKEY_MARK)), type=_Envelope)
    except (ValueError, RecursionError):
        raise Denied(f"the passkey's signature of the {kind} is damaged", code="bad_signature") from None
    enrolment = read_enrolment(envelope.invitation, envelope.passkey)
    invitation = enrolment.invitation
    check_assertion(envelope.assertion, enrolment.passkey.key, invitation.origin, statement.encode())
    person = invitation.person
    if person != named:
        raise Denied(f"the {kind} is not signed by the person whom it names", code="bad_signature")
    if invitation.role != "approver":
        raise Denied(f"{person.name} is a viewer, and can only read", code="not_approver")
    return person, enrolment
