"""ASGI middleware: each request carries a grant and a fresh signature, and is handled inside that run.

A request that cannot be proved never reaches the app.
"""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from functools import partial
from typing import Any
from urllib.parse import quote

from sayso.authority.request import GRANT_HEADER, SIGNATURE_HEADER, TAINT_HEADER, Message, origin_of
from sayso.concurrency.loops import patiently
from sayso.errors import ConfigError, Denied, Held, TrustError, Unproven
from sayso.guard.guard import Guard
from sayso.guard.run import Run
from sayso.integrations.credentials import UserId, user_id
from sayso.integrations.remote_callers import Caller, Callers
from sayso.recording.encoding import encode

Scope = MutableMapping[str, Any]
Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

MAX_BODY = 32 * 2**20
_STATUS = {"bad_token": 401, "bad_key": 401, "too_large": 413, "malformed": 422}
_PASSING = ("upstream_unreachable",)  # nothing ran, so providers' SDKs are told to try again


def header(scope: Scope, name: str) -> str:
    """The first value of a request's header, or "". `name` is in lower case."""
    wanted = name.encode()
    for key, value in scope["headers"]:
        if key == wanted:
            return str(value, "latin-1")
    return ""


async def read_body(scope: Scope, receive: Receive, limit: int) -> bytes:
    """Read a request's whole body. Raises `Denied` as soon as it is known to be over `limit` bytes."""
    declared = header(scope, "content-length")
    chunks = []
    size = 0
    while size <= limit and not (declared.isdecimal() and float(declared) > limit):
        event = await receive()
        if event["type"] == "http.disconnect":
            raise Denied("the client left before its request was whole", code="incomplete")
        chunks.append(event.get("body", b""))
        size += len(chunks[-1])
        if size <= limit and not event.get("more_body"):
            return b"".join(chunks)
    raise Denied(f"a request's body has at most {limit} bytes", code="too_large")


async def prove(
    callers: Callers,
    scope: Scope,
    body: bytes,
    *,
    task: str = "",
    live: bool = False,
    signed_in: str | None = None,
) -> Caller:
    """Check a request's grant and signature, and use it up. The options are those of `Callers.prove`."""
    path = scope.get("raw_path") or quote(scope["path"]).encode()
    if scope["query_string"]:
        path += b"?" + scope["query_string"]
    message = Message(scope.get("method", "GET"), str(path, "latin-1"), body)
    grant = header(scope, GRANT_HEADER)
    token = header(scope, SIGNATURE_HEADER)
    return await patiently(
        partial(callers.prove, grant, token, message, task=task, live=live, signed_in=signed_in)
    )


def describe_error(error: TrustError) -> dict[str, Any]:
    """An error in the shape that OpenAI's and Anthropic's clients both read."""
    details: dict[str, Any] = {
        "type": "permission_error",
        "code": error.code,
        "message": error.reason,
        "may_have_run": isinstance(error, Unproven),
        "entry": error.entry,
        "hold": error.id if isinstance(error, Held) else None,
    }
    if isinstance(error, Held):
        details |= {"cause": error.cause, "rules": error.rules, "fixes": error.fixes}
    return {"type": "error", "error": details}


async def send_error(error: TrustError, send: Send) -> None:
    """Answer a request with an error."""
    body = encode(describe_error(error))
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    headers += [(b"x-should-retry", b"true")] if error.code in _PASSING else []
    await send({"type": "http.response.start", "status": _STATUS.get(error.code, 403), "headers": headers})
    await send({"type": "http.response.body", "body": body})


class GrantMiddleware:
    """Handles each request inside the run of the caller who signed it.

    Args:
        url: Where callers reach the app, or a list of such URLs.
        public: The exact paths that need no grant.
        user: A function of the ASGI scope that returns the id of the signed-in user, or None. Without it, the
            user is the one that the caller signed.
        max_body: The most bytes that a request's body may have.
    """

    def __init__(
        self,
        app: App,
        guard: Guard,
        url: str | Iterable[str],
        *,
        public: Iterable[str] = (),
        user: Callable[[Scope], UserId | None] | None = None,
        max_body: int = MAX_BODY,
    ) -> None:
        origins = set(map(origin_of, [url] if isinstance(url, str) else url))
        if not origins:
            raise ConfigError("url: name where callers reach this app, since they sign for that server")
        self.app = app
        self.guard = guard
        self.max_body = max_body
        self._find_user = user
        self.public = {public} if isinstance(public, str) else set(public)
        self.callers = Callers(guard, origins)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in self.public or self._waives(scope):
            return await self.app(scope, receive, send)
        is_http = scope["type"] == "http"
        try:
            # With no signature there is nothing to check a body against, so a stranger's is never read.
            has_body = is_http and header(scope, SIGNATURE_HEADER)
            body = await read_body(scope, receive, self.max_body) if has_body else b""
            caller = await prove(self.callers, scope, body, live=True, signed_in=self._signed_in(scope))
        except TrustError as error:
            return await (send_error(error, send) if is_http else send({"type": "websocket.close"}))
        with caller.run.resumed() as run:
            if not is_http:
                return await self.app(scope, receive, send)
            return await self._handle(run, scope, body, receive, send)

    def _signed_in(self, scope: Scope) -> str | None:
        if self._find_user is None:
            return None
        return user_id(self._find_user(scope)) or ""

    def _waives(self, scope: Scope) -> bool:
        mode = self.guard.mode
        return mode == "disabled" or (mode == "permissive" and not header(scope, SIGNATURE_HEADER))

    async def _handle(self, run: Run, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        unread = [{"type": "http.request", "body": body}]
        started = False

        async def replay() -> Event:
            return unread.pop() if unread else await receive()

        async def answer(event: Event) -> None:
            nonlocal started
            if event["type"] == "http.response.start":
                started = True
                if run.tainted:  # taint goes back with the result, even to a caller with another ledger
                    event = {**event, "headers": [*event.get("headers", ()), (TAINT_HEADER.encode(), b"1")]}
            await send(event)

        try:
            await self.app(scope, replay, answer)
        except (Denied, Unproven) as error:
            if started:
                raise
            await send_error(error, answer)
