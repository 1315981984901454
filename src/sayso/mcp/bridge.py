"""Relaying between a client on our standard streams and a server on streamable HTTP.

A request is sent a second time only if the server had forgotten its session, and so cannot have acted on it.
A request whose answer is lost gets an error, so the client never waits for ever.
"""

import asyncio
import threading
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress

from sayso.errors import ConfigError, needs_extra
from sayso.mcp import messages
from sayso.mcp.asking import OURS
from sayso.mcp.http import BROKEN, NAMED_BY, SESSION, STREAM, connect, events, request_id
from sayso.mcp.messages import VERSION, Json, RpcMessage, log, part
from sayso.mcp.relay import Relay
from sayso.mcp.stdio import LAST_ANSWERS, Outlet, client_lines

with needs_extra("mcp"):
    import aiohttp
    from mcp.shared import inbound

_HANDSHAKE_SECONDS = 30
_INITIALIZED = RpcMessage.of({"jsonrpc": "2.0", "method": "notifications/initialized"})


class Bridge:
    """The server's HTTP client, on behalf of a client that is on our standard streams."""

    def __init__(self, relay: Relay, url: str, headers: Mapping[str, str]) -> None:
        self._relay = relay
        self._url = url
        self._given = headers
        self._session: dict[str, str] = {}  # the headers that a handshake has settled
        self._opening: RpcMessage | None = None  # the client's `initialize`, with which a session is renewed
        self._renewing = asyncio.Lock()
        self._client = Outlet(1)
        self._tasks: dict[asyncio.Task[None], RpcMessage | None] = {}

    async def run(self) -> None:
        """Relay until the client closes its input, and then end the session."""
        loop = asyncio.get_running_loop()
        inbox = asyncio.Queue[bytes]()

        def follow_client() -> None:
            for line in client_lines():
                loop.call_soon_threadsafe(inbox.put_nowait, line)
            loop.call_soon_threadsafe(inbox.put_nowait, b"")

        threading.Thread(target=follow_client, name="sayso-client", daemon=True).start()
        async with connect({**self._given, "Accept": f"application/json, {STREAM}"}) as self._http:
            try:
                while line := await inbox.get():
                    step = await self._relay.from_client_async(line)
                    self._client.send(step.to_client)
                    if step.to_server:
                        await self._send(step.to_server)
                if calls := [task for task, sent in self._tasks.items() if sent and not _listens(sent)]:
                    await asyncio.wait(calls, timeout=LAST_ANSWERS)
            finally:
                for task in self._tasks:
                    task.cancel()
                self._relay.close("the client left before the answer")
            with suppress(*BROKEN):
                if SESSION in self._session:
                    await asyncio.wait_for(self._http.delete(self._url, headers=self._session), 2)

    async def _send(self, message: RpcMessage) -> None:
        method = message.fields.get("method")
        if method == "notifications/cancelled":
            for task, request in self._tasks.items():
                if request and request.is_modern and request_id(request) == message.params.get("requestId"):
                    task.cancel()  # with no session, closing the request is what cancels it
            if not self._session:
                return
        if method == "initialize":
            self._opening = message
            self._session = {}
        task = self._spawn(message)
        if method in ("initialize", "notifications/initialized"):  # nothing may overtake the handshake
            await task
        if method == "notifications/initialized":
            self._spawn(None)

    def _spawn(self, message: RpcMessage | None) -> "asyncio.Task[None]":
        task = asyncio.create_task(self._exchange(message))
        self._tasks[task] = message
        task.add_done_callback(self._tasks.pop)
        return task

    async def _exchange(self, message: RpcMessage | None) -> None:
        """Post a message and relay its answers.

        With None, open the server's own stream instead. A stream that breaks off is resumed, if the server
        has numbered its events.
        """
        id = request_id(message)
        seen = dict[bytes, bytes]()
        body = message
        may_renew = id is not None
        while True:
            headers = self._headers(body)
            resume = {"Last-Event-ID": seen[b"id"].decode("latin-1")} if b"id" in seen else {}
            try:
                async with self._http.request(
                    "POST" if body else "GET",
                    self._url,
                    data=body and body.line,
                    headers={**headers, **resume},
                    allow_redirects=False,
                ) as response:
                    why = f"the server sent HTTP {response.status} and no answer"
                    # A server that has forgotten the session did not act on the request, so it can go again.
                    expired = may_renew and bool(body) and response.status == 404 and SESSION in headers
                    if not expired:
                        await self._read(response, message, seen)
            except BROKEN as error:
                why = f"the connection to the server failed ({type(error).__name__})"
                break
            if expired:
                may_renew = False
                if await self._renew(headers[SESSION]) and id in self._relay.pending:
                    continue
                why = "the server ended the session, and a new one could not be started"
                break
            resumable = message is None or (id in self._relay.pending and b"id" in seen)
            if not (resumable and response.status == 200 and response.content_type == STREAM):
                break
            retry = seen.get(b"retry", b"")
            body = None
            await asyncio.sleep(min(int(retry[:9]) / 1000, 60) if retry.isdigit() else 1)
        self._client.send(self._relay.lost(id, why))

    async def _renew(self, expired: str) -> bool:
        """Start a new session in place of one that the server has ended. Return whether there is one now."""
        async with self._renewing:
            if self._session.get(SESSION) != expired:  # another request has just renewed it
                return True
            try:
                async with asyncio.timeout(_HANDSHAKE_SECONDS):
                    self._session, capabilities = await self._handshake()
            except (*BROKEN, ConfigError) as error:
                log(f"the server ended the session, and starting a new one failed ({type(error).__name__})")
                return False
        log("the server ended the session, so a new one was started")
        for task, sent in self._tasks.items():
            if sent is None:  # the old session's stream
                task.cancel()
        self._spawn(None)
        for kind in ("tools", "prompts", "resources"):  # a server that restarted may offer other things
            if part(capabilities, kind).get("listChanged"):
                changed = {"jsonrpc": "2.0", "method": f"notifications/{kind}/list_changed"}
                self._client.send(RpcMessage.of(changed))
        return True

    async def _handshake(self) -> tuple[dict[str, str], Json]:
        """Repeat the client's handshake. Return the new session's headers and the server's capabilities."""
        assert self._opening is not None  # there is no session without one
        opening = RpcMessage.of({**self._opening.fields, "id": OURS})
        session = {name: value for name, value in self._session.items() if name != SESSION}
        result: Json = {}
        async with self._post(opening, {}) as response:
            if SESSION in response.headers:
                session[SESSION] = response.headers[SESSION]
            async for _, data in events(response):
                fields = messages.read(data, "the server's message").fields if data else {}
                if fields.get("id") == OURS:
                    result = part(fields, "result")
                    break
        version = session.get(inbound.MCP_PROTOCOL_VERSION_HEADER)
        if not result or result.get("protocolVersion") != version:
            raise ValueError("the server no longer accepts the revision that the client speaks")
        async with self._post(_INITIALIZED, session):
            return session, part(result, "capabilities")

    def _post(
        self, message: RpcMessage, session: Mapping[str, str]
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        headers = {"Content-Type": "application/json", **session}
        return self._http.post(
            self._url, data=message.line, headers=headers, allow_redirects=False, raise_for_status=True
        )

    async def _read(
        self, response: aiohttp.ClientResponse, sent: RpcMessage | None, seen: dict[bytes, bytes]
    ) -> None:
        id = request_id(sent)
        opening = sent and sent.fields.get("method") == "initialize"
        if opening and SESSION in response.headers:
            self._session[SESSION] = response.headers[SESSION]
        async for fields, data in events(response):
            seen |= fields
            if response.status >= 400 and (id is None or messages.id_in(data, asking=False) != id):
                return
            answer = self._relay.from_server(data) if data else None
            if opening and answer and (version := part(answer.fields, "result").get("protocolVersion")):
                self._session[inbound.MCP_PROTOCOL_VERSION_HEADER] = str(version)
            self._client.send(answer)
            if id is not None and id not in self._relay.pending:
                return

    def _headers(self, message: RpcMessage | None) -> dict[str, str]:
        headers = {"Content-Type": "application/json"} if message else {}
        if not (message and message.is_modern):
            return headers | self._session
        method = message.fields["method"]
        params = message.params
        headers[inbound.MCP_PROTOCOL_VERSION_HEADER] = str(params["_meta"][VERSION])
        headers[inbound.MCP_METHOD_HEADER] = method
        if name := params.get(NAMED_BY.get(method, "")):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(str(name))
        mirrored = inbound.x_mcp_header_map(self._relay.gate.schema(name)) if method == "tools/call" else {}
        return headers | inbound.mcp_param_headers(mirrored, part(params, "arguments"))


def _listens(request: RpcMessage) -> bool:
    return request.fields.get("method") == "subscriptions/listen"
