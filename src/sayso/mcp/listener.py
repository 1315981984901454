"""Relaying between clients on a loopback port and a server on streamable HTTP.

It serves only loopback hosts and origins, so a web page cannot use it. If it holds the server's credentials,
its clients must show a token.
"""

import asyncio
import hmac
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sayso.errors import ConfigError, needs_extra
from sayso.mcp import messages
from sayso.mcp.gate import McpGate
from sayso.mcp.http import BROKEN, NAMED_BY, SESSION, STREAM, connect, events, request_id
from sayso.mcp.messages import MAX_BYTES, RpcMessage, log, part
from sayso.mcp.relay import Relay

with needs_extra("mcp"):
    import aiohttp
    from aiohttp import web
    from mcp.shared import inbound

_LOOPBACK = re.compile(r"(?:https?://)?(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?", re.IGNORECASE)
_PER_HOP = frozenset(
    {"host", "connection", "keep-alive", "content-length", "transfer-encoding", "upgrade", "te", "expect"}
    | {"content-encoding", "accept-encoding", "origin", "location"}  # a redirect would lead around us
)
_IDENTIFYING_HEADERS = ("Authorization", "User-Agent")
_MOST_SESSIONS = 1000
_HEADER_MISMATCH = -32020


class LoopbackListener:
    """Passes each request on with its headers, and each answer back with its own."""

    def __init__(self, gate: McpGate, url: str, headers: Mapping[str, str], token: str) -> None:
        if (headers or "@" in url or "?" in url) and len(token) < 16:
            raise ConfigError("--listen would lend credentials to anyone: set SAYSO_TOKEN (16+ characters)")
        self._gate = gate
        self._url = url
        self._given = headers
        self._token = token
        self._replaced = [*headers, "Authorization"] if token else [*headers]
        self._sessions: dict[str, Relay] = {}

    async def run(self, port: int) -> None:
        """Serve `/mcp` on a port of 127.0.0.1 until the task is cancelled."""
        app = web.Application(client_max_size=MAX_BYTES)
        app.add_routes(web.route(method, "/mcp", self._handle) for method in ("GET", "POST", "DELETE"))
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=2)
        async with connect(self._given) as self._http:
            await runner.setup()
            try:
                await web.TCPSite(runner, "127.0.0.1", port).start()
                log(f"listening on http://127.0.0.1:{runner.addresses[0][1]}/mcp")
                await asyncio.Event().wait()
            finally:
                await runner.cleanup()
                for relay in self._sessions.values():
                    relay.close("the proxy stopped before the answer")

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        places = [*request.headers.getall("Host", [""]), *request.headers.getall("Origin", [])]
        if not all(map(_LOOPBACK.fullmatch, places)):
            return _refusal("Host and Origin must be loopback", 403)
        shown = request.headers.get("Authorization", "").partition(" ")[2].encode(errors="replace")
        if self._token and not hmac.compare_digest(shown, self._token.encode()):
            return _refusal("send the proxy's SAYSO_TOKEN as `Authorization: Bearer ...`", 401)
        relay = self._sessions.get(request.headers.get(SESSION, "")) or self._relay_without_session(request)
        message = None
        if request.method == "POST":
            data = await request.read()
            try:
                given = messages.read(data, "the client's message")
                self._check_headers(request.headers, given)
            except ConfigError as error:
                code = _HEADER_MISMATCH if error.code == "header" else messages.INVALID_REQUEST
                return _json(relay.unreadable(data, error, code), 400)
            message, refusal = await relay.take_async(given)
            if message is None:
                return _json(refusal) if refusal else web.Response(status=202)
        try:
            return await self._forward(request, relay, message)
        except BROKEN as error:
            why = f"the connection to the server failed ({type(error).__name__})"
            lost = relay.lost(request_id(message), why)
            return _json(lost or messages.error(None, messages.INTERNAL_ERROR, why), 502)
        finally:
            if relay not in self._sessions.values():
                relay.close("the request ended with no answer")

    def _relay_without_session(self, request: web.Request) -> Relay:
        """A relay for one request, since clients that have no session may all use the same request id."""
        client = [request.headers.get(name, "") for name in _IDENTIFYING_HEADERS]
        relay = Relay(self._gate)
        relay.connection = self._gate.connection_of("\n".join([request.query_string, *client]))
        return relay

    def _check_headers(self, headers: Any, message: RpcMessage) -> None:
        """Something between us and the server may route by these, so they must say what we checked."""
        method = message.fields.get("method")
        params = message.params
        name = params.get(NAMED_BY.get(method or "", ""))
        for header, value in ((inbound.MCP_METHOD_HEADER, method), (inbound.MCP_NAME_HEADER, name)):
            if value is None:
                continue
            for given in headers.getall(header, ()):
                if inbound.decode_header_value(given.strip()) != value:
                    raise ConfigError(f"the header {header} does not match the body", code="header")
        schema = self._gate.schema(name) if method == "tools/call" and message.is_modern else {}
        if wrong := inbound.validate_mcp_param_headers(schema, part(params, "arguments"), headers):
            raise ConfigError(wrong.message, code="header")

    async def _forward(
        self, request: web.Request, relay: Relay, message: RpcMessage | None
    ) -> web.StreamResponse:
        headers = _passed_on(request.headers, *self._replaced)
        async with self._http.request(
            request.method, self._url, data=message and message.line, headers=headers, allow_redirects=False
        ) as upstream:
            self._follow_session(request, upstream, relay)
            response = web.StreamResponse(status=upstream.status, headers=_passed_on(upstream.headers))
            is_stream = upstream.content_type == STREAM
            await response.prepare(request)
            with suppress(*BROKEN, ConnectionError):  # the status has gone out, so the stream just ends
                async for fields, data in events(upstream):
                    if upstream.status >= 400 and b'"jsonrpc"' not in data:
                        said = {"text": data.decode(errors="replace")}
                        changed = self._gate.other("an error", said, taints=False)
                        line = said["text"].encode() if changed else data
                    else:
                        line = answer.line if data and (answer := relay.from_server(data)) else b""
                    if is_stream:
                        if line or b"id" in fields:
                            fields[b"data"] = line
                        line = b"".join(b"%s: %s\n" % field for field in fields.items()) + b"\n"
                    await response.write(line)
            if not is_stream:
                relay.forget(request_id(message), f"the server sent HTTP {upstream.status} and no answer")
            return response

    def _follow_session(self, request: web.Request, upstream: aiohttp.ClientResponse, relay: Relay) -> None:
        """Keep a relay for each session, since an answer may come on a later stream than its request."""
        ended = request.method == "DELETE" and upstream.ok
        if ended or upstream.status == 404:
            self._sessions.pop(request.headers.get(SESSION, ""), None)
        elif (session := upstream.headers.get(SESSION)) and session not in self._sessions:
            relay.connection = self._gate.new_connection()
            self._sessions[session] = relay
            if len(self._sessions) > _MOST_SESSIONS:
                self._sessions.pop(next(iter(self._sessions))).close("its session was forgotten")


def _passed_on(headers: Mapping[str, str], *replaced: str) -> list[tuple[str, str]]:
    dropped = _PER_HOP | {name.lower() for name in replaced}
    return [(name, value) for name, value in headers.items() if name.lower() not in dropped]


def _refusal(why: str, status: int) -> web.Response:
    return _json(messages.error(None, messages.INVALID_REQUEST, why), status)


def _json(message: RpcMessage, status: int = 200) -> web.Response:
    return web.Response(body=message.line, status=status, content_type="application/json")
