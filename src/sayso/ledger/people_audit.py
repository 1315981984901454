"""Verifying enrolments and removals, and that each passkey signed only between the two.

It goes by the order of the log, not by the times in statements. So what a person signed before their removal
stays valid, and nothing that they sign after it is.
"""

from collections.abc import Callable

from sayso.authority import jws, people
from sayso.authority.keys import PublicKey
from sayso.authority.people import INVITATION, PASSKEY, REMOVAL, Invitation, Passkey, Removal
from sayso.errors import Tampered

KINDS = (INVITATION, PASSKEY, REMOVAL)


class PeopleAudit:
    """Follows who is enrolled. `require` raises for a root whom the auditor does not accept."""

    def __init__(self, require: Callable[[PublicKey], None]) -> None:
        self._require = require
        self._known: dict[str, bytes] = {}  # the facts about people, as far as the log has been read

    def learn(self, kind: str, key: str, token: str) -> None:
        """Take in the fact `key`, which holds a statement of one of `KINDS`."""
        if kind == INVITATION:
            expected = self._check_invitation(token)
        elif kind == PASSKEY:
            expected = self._check_passkey(token)
        else:
            removal = people.read_signed(token, REMOVAL, Removal)
            expected = people.removal_fact(PublicKey.parse(removal.person), removal.generation)
        if key != expected or key in self._known:
            raise Tampered(f"its {kind} is filed under another name, or was on record already")
        self._known[key] = token.encode()

    def _check_invitation(self, token: str) -> str:
        invitation = people.read_signed(token, INVITATION, Invitation)
        self._require(invitation.person.root)
        self._check_not_removed(invitation)
        return people.invitation_fact(invitation.link_key)

    def _check_passkey(self, token: str) -> str:
        link_key = PublicKey.parse(jws.payload(token, PASSKEY, Passkey).iss)
        invited = self._known.get(people.invitation_fact(link_key))
        if invited is None:
            raise Tampered("it enrols a passkey that no root invited")
        self._check_not_removed(people.read_enrolment(invited.decode(), token).invitation)
        return people.passkey_fact(link_key)

    def _check_not_removed(self, invitation: Invitation) -> None:
        if invitation.generation != people.generation_of(invitation.person, self._known.get):
            raise Tampered(f"it rests on an invitation of {invitation.name} that a removal has ended")

    def check_signer(self, token: str, kind: str) -> None:
        """Raise a `TrustError` if a passkey signed the token, and was not enrolled at this point."""
        if not people.is_by_passkey(token):
            return
        person, enrolment = people.signer_of(token, kind)
        if not (enrolment and people.is_in_force(enrolment, self._known.get)):
            raise Tampered(f"{person.name} signed its {kind} after being removed, or without being enrolled")
