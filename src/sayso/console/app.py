"""The console's server: who may ask, and what a click does."""

import secrets
import socket
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlencode

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from sayso.authority.keys import Identity
from sayso.console.pages import PAGES, Query
from sayso.console.render import asset, render
from sayso.console.verifier import Verifier
from sayso.errors import ConfigError, Denied, TrustError
from sayso.guard.guard import Guard
from sayso.ledger.accounts import changes_counter

MAX_FORM = 16_384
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


class Console:
    def __init__(self, guard: Guard, signer: Identity | None) -> None:
        self.guard, self.signer, self.verifier = guard, signer, Verifier()
        # In the path, since a browser would hand a cookie to every other server on this machine.
        self.token = secrets.token_urlsafe(24)

    def _refusal(self, request: Request) -> str | None:
        host, token = request.headers.get("host", ""), request.path_params["path"].partition("/")[0]
        if host.partition(":")[0] not in ("127.0.0.1", "localhost"):
            return "The console answers only as 127.0.0.1 or localhost."
        if not secrets.compare_digest(token.encode(), self.token.encode()):
            return "Open the address that `sayso console` printed. It changes at each launch."
        if request.method == "POST" and request.headers.get("origin") != f"http://{host}":
            return "Only the console's own pages may send this."
        return None

    async def handle(self, request: Request) -> Response:
        response: Response
        posted, size = request.method == "POST", request.headers.get("content-length", "")
        if refusal := self._refusal(request):
            response = PlainTextResponse(refusal, 403)
        elif posted and not (size.isdigit() and int(size) <= MAX_FORM):
            response = PlainTextResponse(f"A form holds at most {MAX_FORM} bytes.", 413)
        else:
            form = dict(parse_qsl((await request.body()).decode("latin-1"))) if posted else None
            name = request.path_params["path"].partition("/")[2]
            response = await run_in_threadpool(self._respond, name, dict(request.query_params), form)
        response.headers.update(_HEADERS)
        return response

    def _respond(self, name: str, given: dict[str, str], form: dict[str, str] | None) -> Response:
        if name in _ASSETS:
            return Response(asset(name), media_type=_ASSETS[name])
        if name not in PAGES:
            return RedirectResponse(f"/{self.token}/approvals", 303)
        try:
            if form is not None:
                return self._act(name, form) or RedirectResponse(f"{name}?{urlencode(given)}", 303)
            # Read before the content, so that what changes meanwhile is fetched again.
            changes = self.guard.ledger.store.counter(changes_counter("hold"))
            verified = self.verifier.running, self.verifier.result.get("at")
            version = f"{changes}-{self.guard.clock() // 60}-{verified}"
            if given.get("seen") == version:
                return Response(status_code=204)
            query = msgspec.convert({k: v.strip() for k, v in given.items() if v}, Query, strict=False)
            content = PAGES[name](self.guard, query)
            return self._page(name, version=version, query=query, asked=msgspec.to_builtins(query), **content)
        except msgspec.ValidationError as error:
            return self._page("notice", 400, word="error", notice=f"This address cannot be read: {error}")
        except TrustError as error:
            status = _STATUS.get(error.code, 409 if isinstance(error, Denied) else 500)
            return self._page("notice", status, word="error", notice=str(error))

    def _page(self, name: str, status: int = 200, **content: Any) -> Response:
        shared = {"page": name, "signer": self.signer and self.signer.public, "verifier": self.verifier}
        return HTMLResponse(render(name, **shared, **content), status)

    def _act(self, name: str, form: dict[str, str]) -> Response | None:
        guard, target, comment = self.guard, form.get("id", ""), form.get("comment", "")
        ways: dict[str, Any] = {"approved": guard.approve, "rejected": guard.reject, "reopened": guard.reopen}
        if name == "ledger":
            self.verifier.start()
        elif self.signer is None:
            raise Denied("this console has no key to sign with")
        elif not (target.isascii() and target.isalnum()):
            raise ConfigError("the form names no call and no grant")
        elif name == "grants":
            guard.revoke(guard.ledger.grant(target), by=self.signer, reason=comment)
        elif name == "approvals" and (answer := form.get("answer", "")) in ways:
            state = ways[answer](target, by=self.signer, comment=comment)
            more = " It needs more approvals before it can run." if state == "waiting" else ""
            return self._page("notice", word=answer, notice=f"Signed by {self.signer.name}.{more}")
        else:
            raise ConfigError("the form asks for nothing that this page does")
        return None


def serve(guard: Guard, signer: Identity | None, port: int, announce: Callable[[str], None]) -> None:
    console = Console(guard, signer)
    app = Starlette(routes=[Route("/{path:path}", console.handle, methods=["GET", "POST"])])
    guard.ledger  # noqa: B018 (a ledger that cannot be opened is reported now)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ConfigError(f"--port {port}: {error.strerror}") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        console.verifier.start()
        announce(f"http://127.0.0.1:{listener.getsockname()[1]}/{console.token}/approvals")
        # The access log would hold the token.
        config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", http="h11")
        uvicorn.Server(config).run([listener])
