"""Who is signed in to the shared console, and how their passkey's signatures reach the ledger.

A sign-in lets a person read. It signs nothing: each answer and each revocation needs the passkey again.
Every request asks the ledger whether the person is still enrolled.
"""

import os
import secrets
from collections.abc import Mapping

import msgspec
from msgspec import Struct
from starlette.requests import cookie_parser

from sayso.authority import jws
from sayso.authority.answers import Answer, Scope, read_statement
from sayso.authority.passkeys import Assertion
from sayso.authority.people import Enrolment, passkey_token
from sayso.authority.revocation import Revocation
from sayso.console.access import Viewer
from sayso.console.shared.memory import Expiring, RateLimit
from sayso.errors import Denied
from sayso.guard.guard import Guard
from sayso.oversight.holds import HeldCall
from sayso.oversight.people import People
from sayso.oversight.revoke import revocation_id, revoke_signed

COOKIE = "__Host-sayso"  # the prefix keeps other hosts of the domain from setting it
SIGN_IN_SECONDS = 8 * 3600
POSTS_PER_MINUTE = 240  # for one person. An answer takes two


class _Signed(Struct):
    """What the page's script adds to a form."""

    statement: str
    assertion: Assertion


class PasskeyViewer(Viewer):
    """Someone who signed in with a passkey. `key` is None for the role `viewer`."""

    def __init__(self, guard: Guard, enrolment: Enrolment) -> None:
        super().__init__(guard, None)
        self.enrolment = enrolment
        self.person = enrolment.invitation.person
        self.signed_in_as = self.person.name
        if enrolment.invitation.role == "approver":
            self.key = self.person

    def may_read(self, call: HeldCall) -> bool:
        """Only those who may answer a waiting call see it, since its arguments are not redacted."""
        if call.status != "waiting":
            return True
        return self.key is not None and self._guard.state.approvals.answers.may_read(call.id, self.key)

    def answer_statement(self, hold_id: str, answer: Answer, scope: Scope) -> str:
        """What the passkey must sign to give this answer."""
        self._check_role()
        return self._guard.state.approvals.answers.prepare(hold_id, self.person, answer, scope).decode()

    def revocation_statement(self, link_id: str) -> str:
        """What the passkey must sign to revoke this grant."""
        self._check_role()
        target = revocation_id(self._guard.ledger.grant(link_id))
        said = Revocation(1, str(self.person), self._guard.clock(), target, nonce=os.urandom(16).hex())
        return jws.unsigned("revocation", said)

    def answer(self, hold_id: str, answer: Answer, scope: Scope, comment: str, signed: str) -> None:
        """Record an answer that the passkey has signed."""
        token = self._token(signed)
        said = read_statement(token.rpartition(".")[0].encode())
        if (said.hold, said.answer, said.scope) != (hold_id, answer, scope):
            raise Denied("the passkey signed for another call, or another answer", code="altered")
        self._guard.state.approvals.answers.submit(token, comment)

    def revoke(self, link_id: str, reason: str, signed: str) -> None:
        """Record a revocation that the passkey has signed."""
        revoke_signed(self._guard.recorder, self._guard.ledger.grant(link_id), self._token(signed), reason)

    def _check_role(self) -> None:
        if self.key is None:
            raise Denied(f"{self.person.name} is a viewer, and can only read", code="not_approver")

    def _token(self, signed: str) -> str:
        try:
            sent = msgspec.json.decode(signed, type=_Signed)
        except (ValueError, RecursionError):
            raise Denied(
                "this needs your passkey's signature, and the page sent none", code="unsigned"
            ) from None
        return passkey_token(sent.statement, self.enrolment, sent.assertion)


class SharedAccess:
    """Lets in those who have signed in, for as long as they stay enrolled."""

    folder = "/"

    def __init__(self, guard: Guard, origin: str) -> None:
        self._guard = guard
        self.origin = origin
        self.people = People(guard.recorder)
        self._signed_in: Expiring[Enrolment] = Expiring(SIGN_IN_SECONDS, guard.clock)
        self._posts = RateLimit(POSTS_PER_MINUTE, guard.clock)

    def sign_in(self, enrolment: Enrolment) -> str:
        """Begin a sign-in, and return the value of its cookie."""
        cookie = secrets.token_urlsafe(32)
        self._signed_in.keep(cookie, enrolment)
        return cookie

    def sign_out(self, headers: Mapping[str, str]) -> None:
        """End the sign-in that a request has, if it has one."""
        self._signed_in.take(_cookie_in(headers))

    def check_origin(self, headers: Mapping[str, str]) -> None:
        """Raise `Denied` unless one of the console's own pages sent the request."""
        if headers.get("origin") != self.origin:
            raise Denied(f"Only the pages at {self.origin} may send this.", code="origin")

    def admit(self, method: str, path: str, headers: Mapping[str, str]) -> PasskeyViewer:
        """Who sent a request. Raises `Denied` if it must get no answer."""
        enrolment = self._signed_in.get(_cookie_in(headers))
        if enrolment is None or not self.people.may_sign_in(enrolment):
            raise Denied("You are not signed in.", code="signed_out")
        viewer = PasskeyViewer(self._guard, enrolment)
        if method == "POST":
            self.check_origin(headers)
            self._posts.count(viewer.person.id)
        return viewer


def _cookie_in(headers: Mapping[str, str]) -> str:
    return cookie_parser(headers.get("cookie", "")).get(COOKIE, "")
