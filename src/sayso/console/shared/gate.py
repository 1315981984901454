"""The shared console's own addresses: signing in, enrolling, statements to sign, and a root's commands.

Everything else goes to the console's pages, which need a sign-in. Without one, a GET shows only the page
for signing in or enrolling, its script and style, and the ledger's name. Every POST here is rate-limited.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from sayso import wire
from sayso.authority import person_requests
from sayso.authority.answers import Answer, Scope
from sayso.authority.keys import Identity
from sayso.authority.passkeys import site_of
from sayso.authority.people import Enrolment, Invitation
from sayso.authority.request import FRESH, Message
from sayso.console import app
from sayso.console.render import render
from sayso.console.shared.access import COOKIE, SIGN_IN_SECONDS, SharedAccess
from sayso.console.shared.ceremonies import Ceremonies
from sayso.console.shared.memory import Expiring, RateLimit
from sayso.errors import ConfigError, Denied, TrustError
from sayso.guard.guard import Guard
from sayso.oversight.people import INVITE_PATH, LIST_PATH, REMOVE_PATH, SignedByRoot

ATTEMPTS_PER_MINUTE = 60  # for one address. Signing in takes two
T = TypeVar("T")


class _Post(NamedTuple):
    path: str
    headers: Headers
    body: bytes

    def read(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"the request cannot be read: {error}") from None


class _Step(Struct):
    """One step of a ceremony. The first has no credential yet."""

    link: str = ""  # the secret in an enrolment link
    challenge: str = ""
    credential: dict[str, Any] | None = None


class _Wanted(Struct):
    """What a person is about to sign. With no `answer`, it is the revocation of the grant `id`."""

    id: person_requests.HoldId
    answer: Answer | None = None
    scope: Scope = "call"


class ConsoleGate:
    """Stands before the pages of a shared console."""

    def __init__(self, guard: Guard, origin: str) -> None:
        self._guard = guard
        self._access = SharedAccess(guard, origin)
        self.console = app.Console(guard, self._access)
        self._ceremonies = Ceremonies(origin, guard.clock)
        self._attempts = RateLimit(ATTEMPTS_PER_MINUTE, guard.clock)
        self._used_requests: Expiring[object] = Expiring(2 * FRESH, guard.clock)
        self._posts: dict[str, Callable[[_Post], Response]] = {
            "/signin": self._sign_in,
            "/signout": self._sign_out,
            "/enrol": self._enrol,
            "/statement": self._statement,
            LIST_PATH: self._list_people,
            INVITE_PATH: self._invite,
            REMOVE_PATH: self._remove,
        }

    async def handle(self, request: Request) -> Response:
        """Answer any request."""
        path = "/" + request.path_params["path"]
        if request.method == "POST" and path in self._posts:
            response = await self._post(request, path)
        elif path[1:] in app.ASSETS:
            response = app.asset_response(path[1:])
        elif path == "/enrol":
            response = HTMLResponse(render("gate", is_enrolling=True))
        elif path == "/oversight/greeting":
            # The ledger's size is left out, since anyone can ask.
            response = _json(person_requests.Greeting(self._guard.ledger.key.name, 0, self._guard.clock()))
        else:
            return await self.console.handle(request)
        response.headers.update(app.HEADERS)
        return response

    async def _post(self, request: Request, path: str) -> Response:
        if refusal := app.refuse_if_too_large(request):
            return refusal
        try:
            if path != "/statement":  # which is counted by person
                self._attempts.count(request.client.host if request.client else "")
            post = _Post(path, request.headers, await request.body())
            return await run_in_threadpool(self._posts[path], post)
        except Denied as error:
            return _problem(app.REFUSAL_STATUS.get(error.code, 403), error.code, error.reason)
        except ConfigError as error:
            return _problem(400, error.code, error.reason)
        except TrustError as error:  # its reason may describe the database
            return _problem(503, error.code, "the console cannot use its ledger")

    # People

    def _sign_in(self, post: _Post) -> Response:
        self._access.check_origin(post.headers)
        step = post.read(_Step)
        if step.credential is None:
            return _json(self._ceremonies.begin_sign_in())
        return self._signed_in(
            self._ceremonies.finish_sign_in(step.challenge, step.credential, self._known())
        )

    def _known(self) -> list[Enrolment]:
        enrolments = self._access.people.enrolments()
        return [each for each in enrolments if each.invitation.origin == self._access.origin]

    def _signed_in(self, enrolment: Enrolment) -> Response:
        response = _json({})
        cookie = self._access.sign_in(enrolment)
        # Lax, so that a link in a notification opens the page. A GET changes nothing.
        response.set_cookie(
            COOKIE, cookie, max_age=SIGN_IN_SECONDS, secure=True, httponly=True, samesite="lax"
        )
        return response

    def _sign_out(self, post: _Post) -> Response:
        self._access.check_origin(post.headers)
        self._access.sign_out(post.headers)
        response = _json({})
        response.delete_cookie(COOKIE, secure=True, httponly=True)
        return response

    def _enrol(self, post: _Post) -> Response:
        self._access.check_origin(post.headers)
        step = post.read(_Step)
        link = _key_in_link(step.link)
        _, invitation = self._access.people.invitation_for(link.public)
        if invitation.origin != self._access.origin:
            raise Denied(f"this link is for the console at {invitation.origin}", code="bad_link")
        if step.credential is None:
            return self._begin_enrolment(invitation)
        made = self._ceremonies.finish_enrolment(invitation, step.challenge, step.credential)
        return self._signed_in(self._access.people.enrol(link, made))

    def _begin_enrolment(self, invitation: Invitation) -> Response:
        person = invitation.person
        own = [each for each in self._known() if each.invitation.person == person]
        options = self._ceremonies.begin_enrolment(invitation, own)
        return _json(
            {"name": person.name, "role": invitation.role, "by": person.root.name, "options": options}
        )

    def _statement(self, post: _Post) -> Response:
        viewer = self._access.admit("POST", post.path, post.headers)
        wanted = post.read(_Wanted)
        if wanted.answer is None:
            statement = viewer.revocation_statement(wanted.id)
        else:
            scope = wanted.scope if wanted.answer == "approved" else "call"
            statement = viewer.answer_statement(wanted.id, wanted.answer, scope)
        credential = wire.b64url(viewer.enrolment.passkey.credential)
        return _json({"statement": statement, "credential": credential, "site": site_of(self._access.origin)})

    # Roots

    def _check_root(self, post: _Post) -> None:
        """Raise `Denied` unless a trusted root signed this very request, and it has not been seen before."""
        signer, said = person_requests.read_person_request(
            post.headers.get(person_requests.HEADER, ""),
            Message("POST", post.path, post.body),
            [self._access.origin],
            self._guard.ledger.key.name,
            self._guard.clock(),
        )
        if signer not in self._guard.recorder.roots:
            raise Denied(f"{signer.name} is not a trusted root of this console", code="untrusted_root")
        this_time = object()
        if self._used_requests.keep(said.jti, this_time) is not this_time:
            raise Denied("this request was sent before", code="replayed")

    def _list_people(self, post: _Post) -> Response:
        self._check_root(post)
        return _json(self._access.people.roster())

    def _invite(self, post: _Post) -> Response:
        self._check_root(post)
        return _json(self._access.people.invite(post.read(SignedByRoot).token))

    def _remove(self, post: _Post) -> Response:
        self._check_root(post)
        return _json(self._access.people.remove(post.read(SignedByRoot).token))


def _key_in_link(secret: str) -> Identity:
    try:
        seed = wire.unb64url(secret)
    except ValueError:
        seed = b""
    if len(seed) != 32:
        raise Denied("this link is not whole. Open it exactly as you were sent it", code="bad_link")
    return Identity(seed, "")


def _json(content: object) -> Response:
    return Response(msgspec.json.encode(content), media_type="application/json")


def _problem(status: int, code: str, message: str) -> Response:
    return JSONResponse({"error": {"code": code, "message": message}}, status)


def serve(guard: Guard, origin: str, listening: app.Listening, announce: Callable[[int], None]) -> None:
    """Serve the shared console until interrupted. `announce` is given the port."""
    if not guard.recorder.roots:
        raise ConfigError("this home trusts no root, so nobody can be invited: run `sayso key trust KEY`")
    gate = ConsoleGate(guard, origin)
    app.run(gate.console, gate.handle, listening, announce)
