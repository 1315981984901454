"""Enrolling and removing the people of a shared console.

A root signs on their own machine, and `People` records what was signed. Counters make a link work once, and
keep anything that a person signs from being committed after their removal.
"""

import os
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from sayso import wire
from sayso.authority import jws, people
from sayso.authority.amounts import ONE, ZERO
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.people import (
    INVITATION,
    PASSKEY,
    REMOVAL,
    Enrolment,
    Invitation,
    Passkey,
    Person,
    Removal,
    Role,
)
from sayso.errors import Denied
from sayso.ledger.store import Conflict
from sayso.recording.recorder import Recorder
from sayso.recording.terms import Terms

# The paths at which a shared console takes a root's requests.
LIST_PATH = "/oversight/people"
INVITE_PATH = "/oversight/invitation"
REMOVE_PATH = "/oversight/removal"


class Member(Struct):
    """Where one person stands. One who was removed has no role, no passkey and no link."""

    name: str
    key: str  # how an approval rule names them
    root: str
    generation: int
    role: Role | None = None
    passkeys: int = 0
    open_links: int = 0


class Roster(Struct):
    """Everyone who was ever invited to a ledger. A root reads this before signing."""

    log: str
    members: list[Member]

    def find(self, person: PublicKey) -> Member | None:
        """This person's row, if they have one."""
        return next((each for each in self.members if PublicKey.parse(each.key) == person), None)


class SignedByRoot(Struct, forbid_unknown_fields=True):
    """An invitation or a removal, on its way to a console."""

    token: str


class NewPasskey(NamedTuple):
    """What a browser has made. See `people.Passkey`."""

    credential: bytes
    key: bytes
    cose_key: bytes


def sign_invitation(
    root: Identity, roster: Roster, name: str, role: Role, origin: str, now: float, ttl: float
) -> tuple[str, str]:
    """The invitation's token, and its link. The link's secret is after the `#`, which no proxy logs."""
    person = Person(root.public, name)
    member = roster.find(person)
    link_key = Identity(os.urandom(32), "")
    invitation = Invitation(
        v=1,
        iss=str(root.public),
        iat=now,
        log=roster.log,
        origin=origin,
        name=member.name if member else person.name,
        role=role,
        generation=member.generation if member else 0,
        key=str(link_key.public),
        until=now + ttl,
    )
    return jws.sign(root, INVITATION, invitation), f"{origin}/enrol#{wire.b64url(link_key.seed)}"


def sign_removal(root: Identity, roster: Roster, member: Member, now: float) -> str:
    """The token that ends all of a person's passkeys and links."""
    return jws.sign(
        root, REMOVAL, Removal(1, str(root.public), now, roster.log, member.key, member.generation)
    )


def while_enrolled(recorder: Recorder, enrolment: Enrolment | None) -> Terms:
    """The terms on which to commit what a passkey signed. Raises `Denied` if its owner has been removed."""
    if enrolment is None:
        return Terms()
    if not people.is_in_force(enrolment, recorder.ledger.fact):
        raise Denied(f"{enrolment.invitation.name} was removed, or is not enrolled here", code="removed")
    return _unless_removed(enrolment.invitation)


def _unless_removed(invitation: Invitation) -> Terms:
    return Terms(ceilings={people.removal_fact(invitation.person, invitation.generation): ZERO})


def _set_once(fact: str, token: str) -> Terms:
    return Terms(ceilings={fact: ONE}, marks={fact: "1"}, facts={fact: token.encode()})


class People:
    """The enrolled people of one ledger."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def roster(self) -> Roster:
        """Everyone who was ever invited, in the order of their names."""
        ledger = self._recorder.ledger
        members: dict[Person, Member] = {}
        for _, invitation in self._invitations():
            person = invitation.person
            if person not in members:
                generation = people.generation_of(person, ledger.fact)
                members[person] = Member(person.name, str(person), str(person.root), generation)
            member = members[person]
            if invitation.generation != member.generation:
                continue
            if ledger.fact(people.passkey_fact(invitation.link_key)):
                member.passkeys += 1
                member.role = invitation.role
            elif self._recorder.clock() <= invitation.until:
                member.open_links += 1
                member.role = invitation.role
        return Roster(ledger.key.name, sorted(members.values(), key=lambda member: member.name))

    def enrolments(self) -> Iterator[Enrolment]:
        """Every passkey that can sign in now."""
        for token, invitation in self._invitations():
            if passkey := self._recorder.ledger.fact(people.passkey_fact(invitation.link_key)):
                enrolment = people.read_enrolment(token, passkey.decode(errors="replace"))
                if self.may_sign_in(enrolment):
                    yield enrolment

    def may_sign_in(self, enrolment: Enrolment) -> bool:
        """False once the person is removed, or their root is no longer trusted."""
        is_trusted = enrolment.invitation.person.root in self._recorder.roots
        return is_trusted and people.is_in_force(enrolment, self._recorder.ledger.fact)

    def _invitations(self) -> Iterator[tuple[str, Invitation]]:
        for fact in self._recorder.ledger.store.facts(f"signed:{INVITATION}:"):
            token = (fact.value or b"").decode(errors="replace")
            yield token, jws.payload(token, INVITATION, Invitation)

    def invite(self, token: str) -> int:
        """Record a root's invitation, and return its entry."""
        invitation = people.read_signed(token, INVITATION, Invitation)
        person = invitation.person
        root = self._check_statement(invitation, person)
        member = self.roster().find(person)
        if member and member.role not in (None, invitation.role):
            reason = f"{member.name} has the role {member.role}. To change it, remove them first"
            raise Denied(reason, code="role")
        terms = _set_once(people.invitation_fact(invitation.link_key), token)
        terms.include(_unless_removed(invitation))
        return self._commit(INVITATION, terms, person, root, invitation.role)

    def remove(self, token: str) -> int:
        """Record a root's removal of a person, and return its entry. Any root may remove anyone."""
        removal = people.read_signed(token, REMOVAL, Removal)
        person = PublicKey.parse(removal.person)
        root = self._check_statement(removal, person)
        terms = _set_once(people.removal_fact(person, removal.generation), token)
        return self._commit(REMOVAL, terms, person, root)

    def _check_statement(self, said: Invitation | Removal, person: PublicKey) -> PublicKey:
        """The root who signed. Raises `Denied` unless the statement fits this ledger as it is now."""
        ledger = self._recorder.ledger
        root = PublicKey.parse(said.iss)
        if root not in self._recorder.roots:
            raise Denied(f"{root.name} is not a trusted root here", code="untrusted_root")
        if said.log != ledger.key.name:
            raise Denied("this was signed for another ledger", code="wrong_server")
        if said.generation != people.generation_of(person, ledger.fact):
            raise Denied(f"{person.name} was removed after this was signed", code="stale")
        return root

    def invitation_for(self, link_key: PublicKey) -> tuple[str, Invitation]:
        """The token and the invitation of a link. Raises `Denied` unless the link still works."""
        fact = self._recorder.ledger.fact
        token = (fact(people.invitation_fact(link_key)) or b"").decode(errors="replace")
        if token and not fact(people.passkey_fact(link_key)):
            invitation = people.read_signed(token, INVITATION, Invitation)
            if self._recorder.clock() <= invitation.until:
                self._check_statement(invitation, invitation.person)
                return token, invitation
        raise Denied("this link was used already, or has expired. Ask for a new one", code="bad_link")

    def enrol(self, link: Identity, made: NewPasskey) -> Enrolment:
        """Use up a link, by signing a new passkey with its key."""
        now = self._recorder.clock()
        invited, invitation = self.invitation_for(link.public)
        if any(each.passkey.credential == made.credential for each in self.enrolments()):
            raise Denied("this passkey is enrolled already", code="replayed")
        token = jws.sign(link, PASSKEY, Passkey(1, str(link.public), now, jws.token_id(invited), *made))
        enrolment = people.read_enrolment(invited, token)
        terms = _set_once(people.passkey_fact(link.public), token)
        terms.include(_unless_removed(invitation))
        self._commit(PASSKEY, terms, invitation.person, invitation.person.root, invitation.role)
        return enrolment

    def _commit(self, kind: str, terms: Terms, person: PublicKey, root: PublicKey, role: str = "") -> int:
        recorder = self._recorder
        fields = {"person": person.name, "by": root.name}
        try:
            return recorder.commit(kind, recorder.actor(), terms, fields, {"role": role} if role else None)
        except Conflict:
            reason = f"this {kind} is on record already, or {person.name} has just been removed"
            raise Denied(reason, code="replayed") from None
