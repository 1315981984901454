"""The console's server: it turns a request into a page or an action.

Every request passes `access.admit` first. A GET signs nothing. The status line reads no entry, so the
alarm for a damaged ledger shows even when the damage breaks other pages.
"""

import socket
from collections.abc import Callable
from typing import Any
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
from sayso.console.access import LocalAccess, Viewer
from sayso.console.pages import PAGES
from sayso.console.query import read_query
from sayso.console.render import asset, render
from sayso.console.verifier import Verification
from sayso.console.word_index import keep_indexed
from sayso.errors import ConfigError, Denied, Tampered, TrustError
from sayso.guard.guard import Guard
from sayso.ledger.accounts import changes_counter

MAX_FORM = 16_384
_REFRESH_SECONDS = 10  # time alone changes a page too, as when an approval lapses
_LIVE_TOPICS = ("hold", "stop", "witness")
_ASSETS = {"style.css": "text/css", "script.js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self';"
    " img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_STATUS = {"no_entry": 404, "config": 400, "ledger_unavailable": 503}
Form = dict[str, list[str]]


class Console:
    """The pages of one ledger, for those whom `access` lets in."""

    def __init__(self, guard: Guard, access: LocalAccess) -> None:
        self._guard = guard
        self._access = access
        self.verifier = Verification()

    async def handle(self, request: Request) -> Response:
        """Answer any request."""
        response = await self._admitted(request)
        response.headers.update(_HEADERS)
        return response

    async def _admitted(self, request: Request) -> Response:
        path = "/" + request.path_params["path"]
        try:
            viewer = self._access.admit(request.method, path, request.headers)
        except Denied as refusal:
            return PlainTextResponse(refusal.reason, 403)
        form = None
        if request.method == "POST":
            size = request.headers.get("content-length", "")
            if not (size.isdigit() and int(size) <= MAX_FORM):
                return PlainTextResponse(f"A form holds at most {MAX_FORM} bytes.", 413)
            form = parse_qs((await request.body()).decode("latin-1"))
        name = path.removeprefix(self._access.folder)
        return await run_in_threadpool(self._respond, viewer, name, dict(request.query_params), form)

    def _respond(self, viewer: Viewer, name: str, given: dict[str, str], form: Form | None) -> Response:
        if name in _ASSETS:
            return Response(asset(name), media_type=_ASSETS[name])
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
            viewer.revoke(targets[0], "".join(form.get("comment", ())))
            return None
        raise ConfigError("the form asks for nothing that this page does")

    def _failure(self, viewer: Viewer, status: int, notice: str) -> Response:
        return self._page(viewer, "notice", status, notice=notice)

    def _page(self, viewer: Viewer, name: str, status: int = 200, **content: Any) -> Response:
        page = render(name, page=name, signer=viewer.key, verifier=self.verifier, **content)
        return HTMLResponse(page, status)


def serve(guard: Guard, signer: Identity | None, port: int, announce: Callable[[str], None]) -> None:
    """Serve the console to this machine until interrupted. `announce` is given its address."""
    access = LocalAccess(Viewer(guard, signer))
    console = Console(guard, access)
    app = Starlette(routes=[Route("/{path:path}", console.handle, methods=["GET", "POST"])])
    guard.ledger  # noqa: B018 (a ledger that cannot be opened is reported now)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ConfigError(f"--port {port}: {error.strerror}") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        console.verifier.start()
        keep_indexed(guard.ledger)
        announce(f"http://127.0.0.1:{listener.getsockname()[1]}{access.folder}approvals")
        # The access log would hold the token.
        config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", http="h11")
        uvicorn.Server(config).run([listener])
