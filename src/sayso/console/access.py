"""Who is looking at the console, and how their answers get signed.

The rest of the console knows a person only as a `Viewer`, and never sees a private key.
"""

import secrets
from collections.abc import Mapping
from typing import Protocol

from sayso.authority.answers import Answer, Scope
from sayso.authority.keys import Identity, PublicKey
from sayso.errors import Denied
from sayso.guard.guard import Guard
from sayso.oversight.holds import HeldCall


class Viewer:
    """The person behind a request. `key` is None if they can only read."""

    def __init__(self, guard: Guard, identity: Identity | None) -> None:
        self._guard = guard
        self._identity = identity
        self.key: PublicKey | None = identity.public if identity else None
        self.signed_in_as = ""  # a name, on the shared console

    def _signer(self) -> Identity:
        if self._identity is None:
            raise Denied("this console has no key to sign with")
        return self._identity

    def may_read(self, call: HeldCall) -> bool:
        """Whether to show them a held call. On this machine, they could read the home itself."""
        return True

    def answers_open(self, hold_id: str) -> tuple[str, ...]:
        """The answers that this person could give to a held call now."""
        return self._guard.state.approvals.answers.open_to(hold_id, self.key) if self.key else ()

    def answer(self, hold_id: str, answer: Answer, scope: Scope, comment: str, signed: str) -> None:
        """Sign and record an answer to a held call. `signed` is for a viewer whose browser signs."""
        self._guard.state.approvals.answers.give(hold_id, self._signer(), answer, comment, scope=scope)

    def revoke(self, link_id: str, reason: str, signed: str) -> None:
        """Sign and record the revocation of a grant."""
        self._guard.revoke(self._guard.ledger.grant(link_id), by=self._signer(), reason=reason)


class ConsoleAccess(Protocol):
    """Decides who may open the pages."""

    folder: str  # every page's path is this, followed by the page's name

    def admit(self, method: str, path: str, headers: Mapping[str, str]) -> Viewer:
        """Who sent a request. Raises `Denied` if it must get no answer."""


class LocalAccess:
    """Lets in whoever has this launch's address on this machine, as one and the same viewer."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        # The token is in the path, since a browser would hand a cookie to every server on this machine.
        self._token = secrets.token_urlsafe(24)
        self.folder = f"/{self._token}/"

    def admit(self, method: str, path: str, headers: Mapping[str, str]) -> Viewer:
        """Who sent a request. Raises `Denied` if it must get no answer."""
        host = headers.get("host", "")
        if host.partition(":")[0] not in ("127.0.0.1", "localhost"):
            raise Denied("The console answers only as 127.0.0.1 or localhost.")
        token = path.removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(token.encode(), self._token.encode()):
            raise Denied("Open the address that `sayso console` printed. It changes at each launch.")
        if method == "POST" and headers.get("origin") != f"http://{host}":
            raise Denied("Only the console's own pages may send this.")
        return self._viewer
