"""What every endpoint shares: reading its request, writing its answer, and describing itself."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from importlib.metadata import version
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sayso import wire
from sayso.authority.call import MAX_DEPTH, plain
from sayso.concurrency.blocking import SLOW
from sayso.concurrency.loops import off_loop, patiently
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.integrations.asgi import Scope, read_body
from sayso.integrations.remote_callers import Callers
from sayso.llm.exchange import LARGE
from sayso.recording.encoding import encode

T = TypeVar("T")
Access = Literal["open", "token", "signed", "key"]
ACTED = "sayso.acted"  # set in a request's scope from the moment when its action may have run
HEADERS = "sayso.headers"  # a request's headers by name, which the gate puts in its scope


class Problem(Struct):
    """What went wrong, and whether the action may have run."""

    type: str
    code: str
    message: str
    may_have_run: bool
    entry: int | None
    hold: str | None

    # Only for a held call, as on `Held`
    cause: str = ""
    rules: list[str] = []
    fixes: list[str] = []


class Refused(Struct):
    """The body of every error."""

    type: Literal["error"]
    error: Problem


class Incoming(Struct):
    """A request whose body has been read. `data` is the body in the endpoint's shape."""

    callers: Callers
    scope: Scope
    body: bytes = b""
    data: Any = None

    @property
    def guard(self) -> Guard:
        """The server's guard."""
        return self.callers.guard

    async def work(self, work: Callable[[], T]) -> T:
        """Do something that takes time in proportion to the body, or that may wait for the ledger."""
        return await (off_loop if len(self.body) > LARGE else patiently)(work)


class Operation(Struct, frozen=True):
    """One that `takes` a body is a POST, and any other a GET. Its handler's docstring describes it.

    A handler turns an `Incoming` into a response. The gateway's, which takes a key, is an ASGI app instead.
    """

    path: str
    handler: Callable[..., Awaitable[Any]]
    takes: Any = None
    gives: Mapping[int, Any] = {}
    access: Access = "token"

    def route(self, callers: Callers, max_body: int) -> Route:
        """The route that reads this endpoint's body and calls its handler."""

        async def respond(request: Request) -> Any:
            incoming = Incoming(callers, request.scope)
            if self.takes:
                incoming.body = await read_body(request.scope, request.receive, max_body)
                incoming.data = await incoming.work(partial(_parse, incoming.body, self.takes))
            return await self.handler(incoming)

        app = self.handler if self.access == "key" else respond
        return Route(self.path, app, methods=["POST" if self.takes else "GET"])


def bearer(headers: Mapping[bytes, bytes]) -> bytes:
    """The bearer token in a request's headers, or nothing."""
    scheme, _, credential = headers.get(b"authorization", b"").partition(b" ")
    return credential.strip() if scheme.lower() == b"bearer" else b""


def _parse(body: bytes, shape: type[T]) -> T:
    data = wire.loads(body, "the body")
    try:
        if len(body) > SLOW or body.count(b"[") + body.count(b"{") > MAX_DEPTH:
            plain(data)  # for its limits of depth and size
        return msgspec.convert(data, shape)
    except ValueError as error:
        raise ConfigError(f"the body: {error}", code="malformed") from None


def answer(value: object, status: int = 200) -> Response:
    """A response with `value` as its JSON body."""
    return Response(encode(msgspec.to_builtins(value)), status, media_type="application/json")


_SCHEMES = {
    "token": {"type": "http", "scheme": "bearer", "description": "SAYSO_TOKEN, if the server has one."},
    "key": {"type": "http", "scheme": "bearer", "description": "From `sayso grant key`; or in x-api-key."},
    "grant": {"type": "apiKey", "in": "header", "name": "Sayso-Grant"},
    "signature": {"type": "apiKey", "in": "header", "name": "Sayso-Request"},
}
_NEEDS = {"open": [], "token": ["token"], "signed": ["token", "grant", "signature"], "key": ["key"]}
_MEANINGS = {
    200: "Done.",
    401: "The token or key is missing or wrong.",
    403: "Refused.",
    413: "The body is too large.",
    422: "The request has the wrong shape.",
    429: "Calls in flight have reserved the budget.",
    503: "Not ready.",
}


def openapi(endpoints: Iterable[Operation]) -> dict[str, Any]:
    """The OpenAPI document that describes these endpoints."""
    paths: dict[str, Any] = {}
    schemas: dict[str, Any] = {}

    def content(shape: Any) -> dict[str, Any]:
        (schema,), named = msgspec.json.schema_components([shape], ref_template="#/components/schemas/{name}")
        schemas.update(named)
        return {"text/plain" if shape is str else "application/json": {"schema": schema}}

    for endpoint in endpoints:
        refusals = dict.fromkeys((401, 403, 413, 422) if endpoint.takes else (401, 403), Refused)
        responses: dict[str, Any] = {
            str(status): {"description": _MEANINGS[status], "content": content(shape)}
            for status, shape in {200: dict[str, Any], **refusals, **endpoint.gives}.items()
        }
        if 403 in endpoint.gives:  # beside the endpoint's own, there is still the refusal of any request
            media = responses["403"]["content"]["application/json"]
            media["schema"] = {"anyOf": [media["schema"], content(Refused)["application/json"]["schema"]]}
        operation: dict[str, Any] = {
            "description": inspect.getdoc(endpoint.handler),
            "security": [{scheme: [] for scheme in _NEEDS[endpoint.access]}],
            "responses": responses,
        }
        if endpoint.takes:
            operation["requestBody"] = {"required": True, "content": content(endpoint.takes)}
        paths[endpoint.path] = {"post" if endpoint.takes else "get": operation}
    return {
        "openapi": "3.1.0",
        "info": {"title": "sayso", "version": version("sayso")},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": _SCHEMES},
    }
