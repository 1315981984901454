"""Carrying an exchange over httpx or httpx2, which the providers' own clients use."""

import sys
from collections.abc import AsyncIterator, Iterator
from functools import cache
from typing import Any

from sayso.errors import TrustError
from sayso.llm.egress import route
from sayso.llm.endpoints import METERED
from sayso.llm.exchange import Exchange
from sayso.llm.tapes import Player, Recorder, playing, request_key

_ENDPOINT = "sayso.endpoint"
_SDK_ERRORS = {"Anthropic": ("anthropic", "AnthropicError"), "OpenAI": ("openai", "OpenAIError")}


@cache
def _also(kind: type, base: type) -> Any:
    def reduce(error: TrustError) -> tuple[Any, ...]:
        return kind, error.args, vars(error)

    return type(kind.__name__, (kind, base), {"__module__": kind.__module__, "__reduce__": reduce})


def _unretried(error: TrustError, request: Any) -> TrustError:
    """An SDK passes its own errors on at once. Any other it may retry, and report as a lost connection."""
    for word, (module, name) in _SDK_ERRORS.items():
        if module in sys.modules and word in request.headers.get("user-agent", ""):
            kind: type = type(error)
            twin: TrustError = _also(kind, getattr(sys.modules[module], name))(error.reason)
            vars(twin).update(vars(error))
            return twin
    return error


class _Passage:
    """One model request, and then the body of its response."""

    def __init__(self, exchange: Exchange, request: Any) -> None:
        self.exchange, self._request = exchange, request
        self.library: Any = sys.modules[type(request).__module__.partition(".")[0]]
        self.replayed: Any = None  # the response, where it comes from a recording
        self._tape, self._seen = playing.get(), bytearray()
        request.extensions[_ENDPOINT] = exchange.endpoint  # a redirect takes these along
        if self._tape:
            self._key = request_key(exchange.endpoint.path, exchange.given)
        if isinstance(self._tape, Player):
            exchange.replayed = True
            if answer := self._tape.take(self._key):
                headers, stream = {"content-type": answer.content_type}, self.library.ByteStream(answer.body)
                self.replayed = self.library.Response(answer.status, headers=headers, stream=stream)
            else:
                exchange.barred = "not_recorded", "the recording has no answer to it"

    def request(self, body: bytes) -> Any:
        """A copy with the body to send. A redirect starts again from the original."""
        given, library = self._request, self.library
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

    def was_sent(self, error: BaseException) -> bool:
        library = self.library
        return not isinstance(error, library.ConnectError | library.ConnectTimeout | library.PoolTimeout)

    def attach(self, response: Any) -> Any:
        headers, self._source, self._packed = response.headers, response.stream, None
        named = {name.lower(): value for name, value in headers.raw}
        self._type = named.get(b"content-type", b"").decode("latin-1")
        if b"content-encoding" in named:
            self._packed = self.library.Response(200, headers=headers, stream=self._source)
            del headers["content-encoding"]
        if b"content-length" in named and (self._packed is not None or self.exchange.edits_answer):
            del headers["content-length"]
        self.exchange.respond(response.status_code, self._type)
        response.stream = self
        return response

    def _passed(self, data: bytes) -> bytes:
        if self._tape:
            self._seen += data
        return data

    def _keep(self) -> None:
        tape, self._tape = self._tape, None
        if isinstance(tape, Recorder):
            tape.keep(self._key, self.exchange.status, self._type, bytes(self._seen))

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._source if self._packed is None else self._packed.iter_bytes():
                if passed := self.exchange.feed(chunk):
                    yield self._passed(passed)
            if rest := self.exchange.end():
                yield self._passed(rest)
        except Exception as error:
            self._tape = None
            self.exchange.settle(error)
            raise

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._source if self._packed is None else self._packed.aiter_bytes():
                if passed := self.exchange.feed(chunk):
                    yield self._passed(passed)
            if rest := self.exchange.end():
                yield self._passed(rest)
        except Exception as error:
            self._tape = None
            await self.exchange.settle_async(error)
            raise

    def close(self) -> None:
        try:
            self._keep()
            self.exchange.settle()
        except TrustError as error:  # a retry would pay for the answer again
            raise _unretried(error, self._request) from None
        finally:
            self._source.close()

    async def aclose(self) -> None:
        try:
            self._keep()
            await self.exchange.settle_async()
        except TrustError as error:
            raise _unretried(error, self._request) from None
        finally:
            await self._source.aclose()


@cache
def _passage_type(request: type) -> Any:
    library = sys.modules[request.__module__.partition(".")[0]]
    return type("Passage", (_Passage, library.SyncByteStream, library.AsyncByteStream), {})


def _route(request: Any) -> Exchange | None:
    stream = request.stream
    body = b"".join(stream) if type(stream).__name__ == "ByteStream" else None
    return route(request.method, str(request.url), body, request.extensions.get(_ENDPOINT))


def _is_unread(exchange: Exchange) -> bool:
    """A body that comes from an iterator. An upload to any other API may be huge, and is left alone."""
    return not exchange.given and exchange.endpoint.api in METERED


def carry(send: Any, transport: Any, request: Any) -> Any:
    try:
        if exchange := _route(request):
            if _is_unread(exchange):
                exchange.given = request.read()
            passage = _passage_type(request.__class__)(exchange, request)
            body = exchange.admit()
    except TrustError as error:
        raise _unretried(error, request) from None
    if exchange is None:
        return send(transport, request)
    try:
        response = passage.replayed or send(transport, passage.request(body))
    except BaseException as error:
        exchange.settle(error, sent=passage.was_sent(error))
        raise
    return passage.attach(response)


async def carry_async(send: Any, transport: Any, request: Any) -> Any:
    try:
        if exchange := _route(request):
            if _is_unread(exchange):
                exchange.given = await request.aread()
            passage = _passage_type(request.__class__)(exchange, request)
            body = await exchange.admit_async()
    except TrustError as error:
        raise _unretried(error, request) from None
    if exchange is None:
        return await send(transport, request)
    try:
        response = passage.replayed or await send(transport, passage.request(body))
    except BaseException as error:
        await exchange.settle_async(error, sent=passage.was_sent(error))
        raise
    return passage.attach(response)
