"""The console's server: it turns a request into a page or an action.

Every request passes `access.admit` first. A GET changes nothing. The status line reads no entry, so the
alarm for a damaged ledger shows even when the damage breaks other pages.
"""

import socket
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlencode

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from sayso.audit.witnessing import alarms
from sayso.authority.keys import Identity
from sayso.console import queue
from sayso.console.access import ConsoleAccess, LocalAccess, Viewer
from sayso.console.pages import PAGES
from sayso.console.query import read_query
from sayso.console.render import asset, render
from sayso.console.trends import sums_of
from sayso.console.verifier import Verification
from sayso.console.word_index import index_of
from sayso.errors import ConfigError, Denied, Tampered, TrustError
from sayso.guard.guard import Guard
from sayso.ledger.accounts import changes_counter

MAX_FORM = 16_384
_REFRESH_SECONDS = 10  # time alone changes a page too, as when an approval lapses
_LIVE_TOPICS = ("hold", "stop", "witness")
ASSETS = {
    "style.css": "text/css",
    "script.js": "text/javascript",
    "gate.js": "text/javascript",
    "passkeys.js": "text/javascript",
}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self';"
    " img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_STATUS = {"no_entry": 404, "config": 400, "ledger_unavailable": 503}
REFUSAL_STATUS = {"signed_out": 401, "rate": 429}  # any other refusal to let someone in is 403
Form = dict[str, list[str]]


def asset_response(name: str) -> Response:
    """One of `ASSETS`."""
    return Response(asset(name), media_type=ASSETS[name])


def refuse_if_too_large(request: Request) -> Response | None:
    """The refusal of a POST that states no size, or one above `MAX_FORM`."""
    size = request.headers.get("content-length", "")
    if size.isdecimal() and int(size) <= MAX_FORM:
        return None
    return PlainTextResponse(f"A form holds at most {MAX_FORM} bytes.", 413)


class Console:
    """The pages of one ledger, for those whom `access` lets in."""

    def __init__(self, guard: Guard, access: ConsoleAccess) -> None:
        self._guard = guard
        self._access = access
        self.verifier = Verification()

    def start(self) -> None:
        """Begin to verify and index the ledger in the background. Raises if it cannot be opened."""
        self._guard.ledger  # noqa: B018 (a ledger that cannot be opened is reported now)
        self.verifier.start()
        index_of(self._guard).keep_current(self._guard)
        sums_of(self._guard).keep_current(self._guard)

    async def handle(self, request: Request) -> Response:
        """Answer any request."""
        response = await self._admitted(request)
        response.headers.update(HEADERS)
        return response

    async def _admitted(self, request: Request) -> Response:
        path = "/" + request.path_params["path"]
        try:
            viewer = await run_in_threadpool(self._access.admit, request.method, path, request.headers)
        except Denied as refusal:
            status = REFUSAL_STATUS.get(refusal.code, 403)
            if refusal.code == "signed_out":
                return HTMLResponse(render("gate"), status)
            return PlainTextResponse(refusal.reason, status)
        except TrustError:
            return PlainTextResponse("The console cannot read its ledger, so it can let nobody in.", 503)
        form = None
        if request.method == "POST":
            if too_large := refuse_if_too_large(request):
                return too_large
            form = parse_qs((await request.body()).decode("latin-1"))
        name = path.removeprefix(self._access.folder)
        return await run_in_threadpool(self._respond, viewer, name, dict(request.query_params), form)

    def _respond(self, viewer: Viewer, name: str, given: dict[str, str], form: Form | None) -> Response:
        if name in ASSETS:
            return asset_response(name)
        if name not in (*PAGES, "approvals", "status"):
            return RedirectResponse(f"{self._access.folder}approvals", 303)
        try:
            if form is None:
                return self._show(viewer, name, given)
            return self._act(viewer, name, form) or RedirectResponse(f"{name}?{urlencode(given)}", 303)
        except msgspec.ValidationError as error:
            return self._failure(viewer, 400, f"This address cannot be read: {error}")
        except TrustError as error:
            if isinstance(error, Tampered):
                self.verifier.note_damage(error)
            status = _STATUS.get(error.code, 409 if isinstance(error, Denied) else 500)
            return self._failure(viewer, status, str(error))

    def _show(self, viewer: Viewer, name: str, given: dict[str, str]) -> Response:
        version = self._version()  # read first, so that what changes meanwhile is fetched again
        if given.get("seen") == version:
            return Response(status_code=204)
        query = read_query(given)
        content: dict[str, Any] = {"objections": alarms(self._guard.ledger)}
        if name in ("approvals", "status"):
            content["waiting"] = queue.count_waiting(self._guard)
        if name == "approvals":
            content |= queue.approvals(self._guard, query, viewer)
        elif name in PAGES:
            content |= PAGES[name](self._guard, query)
        return self._page(
            viewer, name, version=version, query=query, asked=msgspec.to_builtins(query), **content
        )

    def _version(self) -> str:
        """A text that changes whenever the held calls or the status line may have."""
        changes = [self._guard.ledger.store.counter(changes_counter(topic)) for topic in _LIVE_TOPICS]
        verification = (self.verifier.running, self.verifier.result.get("at"))
        return "-".join(map(str, (*changes, self._guard.clock() // _REFRESH_SECONDS, *verification)))

    def _act(self, viewer: Viewer, name: str, form: Form) -> Response | None:
        """Do what a form asks. None means that the page which sent it should be shown again."""
        if name == "ledger":
            self.verifier.start()
            return None
        targets = form.get("id", [])
        if not (targets and all(target.isascii() and target.isalnum() for target in targets)):
            raise ConfigError("the form names no call and no grant")
        if name == "approvals":
            results = queue.answer(self._guard, viewer, form)
            status = 409 if any(result.refusal for result in results) else 200
            return self._page(viewer, "answers", status, results=results)
        if name == "grants":
            viewer.revoke(targets[0], "".join(form.get("comment", ())), "".join(form.get("signed", ())))
            return None
        raise ConfigError("the form asks for nothing that this page does")

    def _failure(self, viewer: Viewer, status: int, notice: str) -> Response:
        return self._page(viewer, "notice", status, notice=notice)

    def _page(self, viewer: Viewer, name: str, status: int = 200, **content: Any) -> Response:
        page = render(
            name,
            page=name,
            signer=viewer.key,
            signed_in_as=viewer.signed_in_as,
            verifier=self.verifier,
            **content,
        )
        return HTMLResponse(page, status)


class Listening(NamedTuple):
    """Where to listen, and from which addresses to believe the header X-Forwarded-For."""

    host: str
    port: int
    proxies: str = ""


def run(
    console: Console,
    handle: Callable[[Request], Awaitable[Response]],
    listening: Listening,
    announce: Callable[[int], None],
) -> None:
    """Give every request to `handle`, until interrupted. `announce` is told the port."""
    app = Starlette(routes=[Route("/{path:path}", handle, methods=["GET", "POST"])])
    family = socket.AF_INET6 if ":" in listening.host else socket.AF_INET
    try:
        listener = socket.create_server((listening.host, listening.port), family=family)
    except OSError as error:
        raise ConfigError(f"--port {listening.port}: {error.strerror}") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        console.start()
        announce(listener.getsockname()[1])
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,  # it would hold the local console's token
            ws="none",
            http="h11",
            forwarded_allow_ips=listening.proxies,
        )
        uvicorn.Server(config).run([listener])


def serve(guard: Guard, signer: Identity | None, port: int, announce: Callable[[str], None]) -> None:
    """Serve the console to this machine until interrupted. `announce` is given its address."""
    access = LocalAccess(Viewer(guard, signer))
    console = Console(guard, access)

    def announce_address(bound: int) -> None:
        announce(f"http://127.0.0.1:{bound}{access.folder}approvals")

    run(console, console.handle, Listening("127.0.0.1", port), announce_address)
