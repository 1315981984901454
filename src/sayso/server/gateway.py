"""The model gateway: it carries an exchange's bytes between a stock SDK and the provider.

No request goes upstream before it is admitted, and the provider's key never reaches a client.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Annotated, Any

import aiohttp
import msgspec
from msgspec import Meta, Struct
from yarl import URL

from sayso.authority.sections import section
from sayso.concurrency.loops import off_loop, patiently
from sayso.errors import ConfigError, Denied, TrustError, Unproven
from sayso.guard.guard import Guard
from sayso.integrations.asgi import Receive, Scope, Send, describe_error, read_body
from sayso.integrations.credentials import user_id
from sayso.integrations.remote_callers import Callers
from sayso.llm import endpoints
from sayso.llm.exchange import Exchange
from sayso.llm.settings import settings_of
from sayso.llm.settlement import RETRY_SECONDS
from sayso.outbound import own_requests
from sayso.pipeline import MAX_USER_ID
from sayso.recording.encoding import encode
from sayso.server.endpoint import ACTED, HEADERS, Operation, Refused, bearer
from sayso.server.proposals import admit_proposals
from sayso.server.upstreams import GatewaySettings, Upstream

_APIS: dict[str, endpoints.Api] = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
    "/v1/embeddings": "embeddings",
    "/v1/messages": "messages",
}
# All other headers stop here: they could carry a credential, or choose another account or address.
_TO_PROVIDER = frozenset({b"anthropic-version", b"anthropic-beta", b"openai-beta"})
_TO_CLIENT = (
    b"content-type", b"cache-control", b"retry-after", b"x-should-retry", b"request-id", b"x-request-id",
    b"x-ratelimit-", b"anthropic-ratelimit-",
)  # fmt: skip
LEDGER_PATIENCE = 30  # seconds for which an answer with unchecked tool calls waits out an outage
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


class ModelRequest(Struct):
    """The rest is the provider's own format."""

    model: Annotated[str, Meta(min_length=1, max_length=200)]


_decode = msgspec.json.Decoder(ModelRequest).decode


class _Target:
    """One API of one upstream."""

    def __init__(self, upstream: Upstream, path: str) -> None:
        self.serves = upstream.serves
        self.url = URL(upstream.address(path))
        self.key = upstream.key()
        self.endpoint = endpoints.Endpoint(_APIS[path], str(self.url.origin()), self.url.path)
        name, scheme = ("authorization", "Bearer ") if upstream.api == "openai" else ("x-api-key", "")
        self._headers = {"content-type": "application/json"} | ({name: scheme + self.key} if self.key else {})

    def headers(self, scope: Scope) -> dict[str, str]:
        return self._headers | {
            name.decode(): str(b",".join(value for key, value in scope["headers"] if key == name), "latin-1")
            for name in _TO_PROVIDER.intersection(scope[HEADERS])
        }


class _Answer:
    """The provider's answer on its way out. Its head waits for the first bytes that may pass."""

    started = False

    def __init__(self, response: aiohttp.ClientResponse, send: Send) -> None:
        self._response = response
        self._send = send

    async def write(self, data: bytes, *, last: bool = False) -> None:
        if not self.started:
            self.started = True
            response = self._response
            headers = [pair for pair in response.raw_headers if pair[0].lower().startswith(_TO_CLIENT)]
            if last:
                headers.append((b"content-length", b"%d" % len(data)))
            await self._send({"type": "http.response.start", "status": response.status, "headers": headers})
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def pump(self, exchange: Exchange, receive: Receive, key: str) -> bytes | None:
        """Pass on a stream as it comes. Returns what is still to be sent, or None if the client has left."""
        response = self._response
        exchange.respond(response.status, kind := response.headers.get("content-type", ""))
        if response.status >= 300:
            said = exchange.feed(await response.read())
            return said.replace(key.encode(), b"[the gateway's key]") if len(key) > 8 else said
        # An answer that comes whole is awaited even if its client leaves, for the sake of its usage.
        leaving = asyncio.ensure_future(receive()) if "event-stream" in kind else None
        if leaving:
            leaving.add_done_callback(self._hang_up)
        try:
            while chunk := await response.content.readany():
                if passed := exchange.feed(chunk):
                    await self.write(passed)
        except aiohttp.ClientError:
            if leaving and leaving.done():
                return None
            raise
        finally:
            if leaving:
                leaving.cancel()
        return exchange.end()

    def _hang_up(self, leaving: "asyncio.Future[Any]") -> None:
        if not leaving.cancelled():
            self._response.close()  # which tells the provider to stop writing


def _user_in(scope: Scope) -> str:
    """The end user that the `Sayso-User` header names, or "". The body's own `user` field is not read."""
    named = [value for name, value in scope["headers"] if name == b"sayso-user"]
    if not named:
        return ""
    try:
        (user,) = named
        return user_id(user.decode()) or ""
    except (ValueError, ConfigError):
        reason = f"Sayso-User: expected one id in UTF-8, of 1 to {MAX_USER_ID} characters"
        raise ConfigError(reason, code="malformed") from None


async def _pause_while_connected(receive: Receive, seconds: float) -> None:
    """Sleep while a call waits for its budget. A call whose client has left must not be sent and paid for."""
    with suppress(TimeoutError):
        await asyncio.wait_for(receive(), seconds)
        raise Denied("the client left while its call waited for the budget", code="incomplete")


async def _wait_for_ledger(exchange: Exchange) -> None:
    """Tool calls cannot be checked without the ledger, and refusing them would waste a paid answer."""
    deadline = time.monotonic() + LEDGER_PATIENCE
    while exchange.settlement and not exchange.settlement.is_done and time.monotonic() < deadline:
        await asyncio.sleep(RETRY_SECONDS)


class Gateway:
    """The provider's own API, metered against the key's grant. The provider's errors pass as they are."""

    _session: aiohttp.ClientSession

    def __init__(self, guard: Guard, callers: Callers, max_body: int) -> None:
        self.guard = guard
        self._callers = callers
        self._max_body = max_body
        self.settings = section(guard.policy, "gateway", GatewaySettings)
        settings_of(guard)  # report a wrong `[llm]` table now
        self.endpoints = [Operation(path, self, ModelRequest, {429: Refused}, "key") for path in _APIS]
        self._targets = {
            path: [
                _Target(upstream, path)
                for upstream in self.settings.upstreams
                if (upstream.api == "anthropic") == (api == "messages")
            ]
            for path, api in _APIS.items()
        }

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Keep connections to the upstreams open for a block."""
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),  # one caller's cookie must not go out for another
            timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=self.settings.timeout),
        ) as self._session:
            yield

    def _target(self, path: str, body: bytes) -> _Target:
        try:
            model = _decode(body).model
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"the body: {error}", code="malformed") from None
        for target in self._targets[path]:
            if target.serves(model):
                return target
        reason = f"no upstream in the policy's [gateway] serves {model} at {path}"
        raise Denied(self.guard.recorder.redaction.text(reason), code="no_upstream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = scope[HEADERS]
        key = str(headers.get(b"x-api-key") or bearer(headers), "latin-1")
        trace = str(headers.get(b"sayso-trace", b""), "latin-1")
        # The key comes before the body, so that a stranger's is never read.
        caller = await patiently(partial(self._callers.bearer, key, trace, _user_in(scope)))
        body = await read_body(scope, receive, self._max_body)
        target = self._target(scope["path"], body)
        exchange = Exchange(self.guard, caller.run, target.endpoint, body)
        exchange.checks_host = False
        exchange.holds_calls = self.settings.check_tool_calls
        exchange.can_retrieve = False
        exchange.patience = self.settings.timeout
        body = await exchange.admit_async(partial(_pause_while_connected, receive))
        answer = None
        scope[ACTED] = True
        try:
            try:
                with own_requests():
                    response = await self._session.post(
                        target.url,
                        data=aiohttp.BytesPayload(body),
                        headers=target.headers(scope),
                        allow_redirects=False,
                    )
                async with response:
                    answer = _Answer(response, send)
                    rest = await answer.pump(exchange, receive, target.key)
            except BaseException as error:
                await exchange.settle_async(error, sent=not isinstance(error, _NEVER_SENT))
                if isinstance(error, _NEVER_SENT):
                    del scope[ACTED]
                    raise Denied("the upstream cannot be reached", code="upstream_unreachable") from error
                if isinstance(error, aiohttp.ClientError):
                    raise Unproven("the upstream's answer broke off", code="upstream_failed") from error
                raise
            await exchange.settle_async()
            if rest is not None and exchange.holds_calls and exchange.tool_calls:
                await _wait_for_ledger(exchange)
                del scope[ACTED]  # from here on, a refusal is about the tool
                await off_loop(partial(admit_proposals, exchange, shares_trace=bool(trace)))
        except TrustError as error:
            if answer and answer.started:  # too late for a status, but every SDK raises on this event
                await answer.write(b"event: error\ndata: %s\n\n" % encode(describe_error(error)), last=True)
            raise
        await answer.write(rest or b"", last=True)
