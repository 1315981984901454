"""Carrying an exchange over httpx or httpx2, which the providers' own clients use.

Each admitted request is settled once, however its response ends. The caller's own request object keeps its
body, so that a retry or a redirect starts from the original.
"""

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from functools import cache, partial
from itertools import chain
from typing import Any

from sayso.concurrency.loops import patiently
from sayso.errors import TrustError
from sayso.llm.egress import route
from sayso.llm.endpoints import METERED
from sayso.llm.exchange import Exchange
from sayso.llm.recordings import AnswerPlayer, AnswerRecorder, playing, request_key
from sayso.llm.signed import has_signed_body
from sayso.llm.unclosed import Watch

_ENDPOINT = "sayso.endpoint"
_NEVER_SENT = ("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol")
_SDK_ERRORS = {"Anthropic": ("anthropic", "AnthropicError"), "OpenAI": ("openai", "OpenAIError")}


@cache
def _subclass_of_both(kind: type, base: type) -> Any:
    def reduce(error: TrustError) -> tuple[Any, ...]:
        return kind, error.args, vars(error)

    return type(kind.__name__, (kind, base), {"__module__": kind.__module__, "__reduce__": reduce})


def _unretried(error: TrustError, request: Any) -> TrustError:
    """Return the error as one that is also the SDK's own.

    An SDK passes its own errors on at once. It may retry any other, and report it as a lost connection.
    """
    for word, (module, name) in _SDK_ERRORS.items():
        if module in sys.modules and word in request.headers.get("user-agent", ""):
            kind: type = type(error)
            twin: TrustError = _subclass_of_both(kind, getattr(sys.modules[module], name))(error.reason)
            vars(twin).update(vars(error))
            return twin
    return error


def _is_unsent(error: BaseException, library: Any) -> bool:
    """Whether the error shows that no connection was made, so that nothing can have been charged."""
    cause = error.__cause__
    aiohttp = sys.modules.get("aiohttp")
    if aiohttp and isinstance(cause, aiohttp.ClientConnectionError):
        # Its transport reports a connection that was lost as one that was never made.
        return isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
    return isinstance(error, tuple(getattr(library, name) for name in _NEVER_SENT))


class _Departure:
    """Notes whether a request has left, because a task may be cancelled while it waits for a connection."""

    def __init__(self) -> None:
        self.has_begun = False

    async def send(self, send: Any, transport: Any, request: Any) -> Any:
        extensions = request.extensions
        self._callers_trace = extensions.get("trace")
        request.extensions = {**extensions, "trace": self._trace}
        try:
            return await send(transport, request)
        finally:
            request.extensions = extensions

    async def _trace(self, event: str, details: Any) -> None:
        self.has_begun |= event.endswith("send_request_headers.started")
        if self._callers_trace:
            await self._callers_trace(event, details)


class _Passage:
    """One model request, and then the body of its response."""

    def __init__(self, exchange: Exchange, request: Any) -> None:
        self.exchange = exchange
        self._request = request
        self.library: Any = sys.modules[type(request).__module__.partition(".")[0]]
        self._replayed: Any = None  # the response, where it comes from a recording
        self._recording = playing.get()
        self._seen = bytearray()
        self._departure: _Departure | None = None
        request.extensions[_ENDPOINT] = exchange.endpoint  # a redirect takes these along
        exchange.is_signed = has_signed_body(request.headers.raw)
        if (timeout := request.extensions.get("timeout", {}).get("pool")) is not None:
            exchange.patience = timeout  # how long this client waits for its turn to send
        if self._recording:
            self._key = request_key(exchange.endpoint.path, exchange.given)
        if isinstance(self._recording, AnswerPlayer):
            exchange.replayed = True
            if answer := self._recording.take(self._key):
                headers = {"content-type": answer.content_type}
                stream = self.library.ByteStream(answer.body)
                self._replayed = self.library.Response(answer.status, headers=headers, stream=stream)
            else:
                exchange.barred = "not_recorded", "the recording has no answer to it"

    def _copy(self, body: bytes) -> Any:
        """A copy with the body to send. A redirect starts again from the original."""
        given = self._request
        library = self.library
        if body == self.exchange.given:
            return given
        details = {
            "headers": given.headers,
            "stream": library.ByteStream(body),
            "extensions": given.extensions,
        }
        copy = library.Request(given.method, given.url, **details)
        copy.headers["Content-Length"] = str(len(body))
        if (b"Transfer-Encoding", b"chunked") in given.headers.raw:  # as the library frames an iterator
            del copy.headers["transfer-encoding"]
        return copy

    def _attach(self, response: Any) -> Any:
        """Make this object the response's stream, so that the body passes through the exchange."""
        headers = response.headers
        self._source = response.stream
        self._compressed = None
        named = {name.lower(): value for name, value in headers.raw}
        self._type = named.get(b"content-type", b"").decode("latin-1")
        if b"content-encoding" in named:
            self._compressed = self.library.Response(200, headers=headers, stream=self._source)
            del headers["content-encoding"]
        if b"content-length" in named and (self._compressed is not None or self.exchange.edits_answer):
            del headers["content-length"]
        self.exchange.respond(response.status_code, self._type)
        response.stream = self
        return response

    def _passed(self, chunk: bytes | None) -> bytes:
        """Return what the client may have of a chunk. None marks the end, and returns what was held back."""
        passed = self.exchange.end() if chunk is None else self.exchange.feed(chunk)
        if self._recording:
            self._seen += passed
        return passed

    def _end(self, error: BaseException | None = None) -> None:
        """Settle, and keep the answer if it is being recorded. It may be started again after `WouldBlock`."""
        recording = self._recording
        self._recording = None
        if isinstance(recording, AnswerRecorder) and not error:
            recording.keep(self._key, self.exchange.answer.status, self._type, bytes(self._seen))
        self._settle(error, sent=not (error and self._was_never_sent(error)))

    def _was_never_sent(self, error: BaseException) -> bool:
        is_cancelled = not isinstance(error, Exception)
        if is_cancelled and self._departure:
            return not self._departure.has_begun
        return _is_unsent(error, self.library)

    def _settle(self, error: BaseException | None = None, *, sent: bool = True) -> None:
        if self._watch.is_over:  # the collector may be closing a dropped stream, with any lock held
            return
        try:
            self.exchange.settle(error, sent=sent)
        except TrustError as trouble:  # a retry would pay for the answer again
            self._watch.stop()
            raise _unretried(trouble, self._request) from None
        self._watch.stop()

    def send(self, send: Any, transport: Any, body: bytes) -> Any:
        self._watch = Watch(self, self.exchange)
        try:
            return self._attach(self._replayed or send(transport, self._copy(body)))
        except BaseException as error:
            self._end(error)
            raise

    async def asend(self, send: Any, transport: Any, body: bytes) -> Any:
        self._watch = Watch(self, self.exchange)
        try:
            if type(transport) is self.library.AsyncHTTPTransport:  # no other is known to report its progress
                self._departure = _Departure()
                send = partial(self._departure.send, send)
            return self._attach(self._replayed or await send(transport, self._copy(body)))
        except BaseException as error:
            await patiently(partial(self._end, error))
            raise

    def __iter__(self) -> Iterator[bytes]:
        try:
            chunks = self._source if self._compressed is None else self._compressed.iter_bytes()
            for passed in filter(None, map(self._passed, chain(chunks, [None]))):
                if self.exchange.is_complete:  # a loop that breaks here may never close its stream
                    self._settle()
                yield passed
        except Exception as error:
            self._end(error)
            raise

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            chunks = self._source if self._compressed is None else self._compressed.aiter_bytes()
            async for chunk in chunks:
                if passed := self._passed(chunk):
                    if self.exchange.is_complete:
                        await patiently(self._settle)
                    yield passed
            if rest := self._passed(None):
                yield rest
        except Exception as error:
            await patiently(partial(self._end, error))
            raise

    def close(self) -> None:
        with closing(self._source):
            self._end()

    async def aclose(self) -> None:
        async with aclosing(self._source):
            await patiently(self._end)


@cache
def _passage_type(request: type) -> Any:
    library = sys.modules[request.__module__.partition(".")[0]]
    return type("Passage", (_Passage, library.SyncByteStream, library.AsyncByteStream), {})


def _route(request: Any) -> Exchange | None:
    stream = request.stream
    body = b"".join(stream) if type(stream).__name__ == "ByteStream" else None
    return route(request.method, str(request.url), body, request.extensions.get(_ENDPOINT))


def _is_unread(exchange: Exchange) -> bool:
    """Whether a body has to be read from its iterator. An upload to an unmetered API is left alone."""
    return not exchange.given and exchange.endpoint.api in METERED


def carry(send: Any, transport: Any, request: Any) -> Any:
    """Send a request with `send`. If it is for a model, admit it first and meter its response."""
    try:
        if (exchange := _route(request)) is None:
            return send(transport, request)
        if _is_unread(exchange):
            exchange.given = request.read()
        passage = _passage_type(request.__class__)(exchange, request)
        body = exchange.admit()
    except TrustError as error:
        raise _unretried(error, request) from None
    return passage.send(send, transport, body)


async def carry_async(send: Any, transport: Any, request: Any) -> Any:
    """As `carry`, for an async transport."""
    try:
        if (exchange := _route(request)) is None:
            return await send(transport, request)
        if _is_unread(exchange):
            exchange.given = await request.aread()
        passage = _passage_type(request.__class__)(exchange, request)
        body = await exchange.admit_async()
    except TrustError as error:
        raise _unretried(error, request) from None
    return await passage.asend(send, transport, body)
