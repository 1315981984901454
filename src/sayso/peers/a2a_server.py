"""Serving a shared agent over A2A: a signed card, signed requests from peers, and plain ones from others.

A caller is known by its signature and its socket, never by what it says of itself. A signed request works
once. No reply quotes our files or the text of a tool's exception.
"""

import inspect
import logging
import socket
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Annotated, Any, NoReturn

import msgspec
from msgspec import Meta

from sayso import wire
from sayso.authority import jws
from sayso.authority.amounts import ONE
from sayso.authority.call import plain
from sayso.authority.grant import Grant
from sayso.authority.request import GRANT_HEADER, SIGNATURE_HEADER, Message, origin_of, read_request
from sayso.errors import ConfigError, Denied, TrustError, Unproven, needs_extra
from sayso.integrations.asgi import read_body, send_error
from sayso.ledger.store import Conflict
from sayso.peers.lists import TRUSTED, Seen
from sayso.peers.provider import EXTENSION, MAX_MESSAGE, Ask, Provider, SignedReply
from sayso.peers.threads import in_thread

with needs_extra("a2a"):
    import uvicorn
    from a2a import types
    from a2a.helpers import proto_helpers as parts
    from a2a.server.routes import create_agent_card_routes
    from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
    from a2a.utils.errors import UnsupportedOperationError
    from a2a.utils.signing import create_agent_card_signer
    from google.protobuf.json_format import MessageToDict, ParseDict
    from jwt import PyJWK
    from pydantic import PydanticUserError, TypeAdapter
    from starlette.requests import Request
    from starlette.routing import Route, Router

    from sayso.integrations.uvicorn import BoundedProtocol

MAX_CONNECTIONS = 512
# Requests a minute from one address that is not on the allow list. All of them together get ten times that.
PER_MINUTE = {"unvetted": 600, "accepted": 6000}
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-proto", "x-real-ip", "via")
_Headers = dict[str, Annotated[str, Meta(max_length=4000)]]
_holder = lru_cache(maxsize=1024)(lambda passport: Grant.parse(passport).holder)
_connection: ContextVar[Seen] = ContextVar("sayso_peer_connection")


def signed_card(provider: Provider, url: str) -> types.AgentCard:
    """Return the provider's A2A card, signed with its key."""
    card = msgspec.structs.replace(provider.card, url=url)
    identity = provider.agent.identity
    modes = ["text/plain", "application/json"]
    described = {
        "name": card.name,
        "description": f"Offers {', '.join(skill.name for skill in card.skills)}.",
        "version": provider.digest,
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        # A signature does not cover fields that A2A does not know, so ours go in an extension.
        "capabilities": {
            "extensions": [{"uri": EXTENSION, "params": {"card": msgspec.json.encode(card).decode()}}]
        },
        "defaultInputModes": modes,
        "defaultOutputModes": modes,
        "skills": [
            {"id": s.name, "name": s.name, "description": s.description or s.name, "tags": [s.name]}
            for s in card.skills
        ],
    }
    key = PyJWK({"kty": "OKP", "crv": "Ed25519", "x": card.key, "d": wire.b64url(identity.seed)})
    header: Any = {"kid": card.key, "alg": "EdDSA", "typ": "JOSE"}
    return create_agent_card_signer(key, header)(ParseDict(described, types.AgentCard()))


def _reason_for_caller(error: Exception) -> str:
    """Return what a caller is told. A fault in our own set-up may quote our files, so it is only logged."""
    if isinstance(error, ConfigError) and error.code == "config":
        logging.getLogger("sayso").warning("a peer was refused: %s", wire.printable(error))
        return "the request or the agent's set-up is faulty"
    return str(error)


class _Handler:
    """Handles the SDK's requests. Each is answered at once, so there are no tasks to look up or cancel."""

    def __init__(self, provider: Provider, url: str) -> None:
        self.provider = provider
        self.guard = provider.guard
        self.origin = origin_of(url)
        self._minute = 0
        self._lock = threading.Lock()
        self._requests: Counter[tuple[str, str]] = Counter()

    def __getattr__(self, name: str) -> NoReturn:
        raise UnsupportedOperationError

    async def on_message_send(self, request: types.SendMessageRequest, context: Any) -> Any:
        message = request.message
        seen = _connection.get()
        # A2A requires a context id on all that a server sends: the client's own, or else a new one.
        context_id = message.context_id or str(uuid.uuid4())
        if EXTENSION in message.metadata:
            reply = await in_thread(partial(self._signed, message, seen))
            return parts.new_text_message(reply, context_id=context_id)
        try:
            result = await in_thread(partial(self._plain, message, seen))
        except (TrustError, ValueError) as error:
            state = "TASK_STATE_FAILED" if isinstance(error, Unproven) else "TASK_STATE_REJECTED"
            task_id = str(uuid.uuid4())
            why = parts.new_text_message(_reason_for_caller(error), context_id=context_id, task_id=task_id)
            status = types.TaskStatus(state=state, message=why)
            return types.Task(id=task_id, context_id=context_id, status=status)
        if type(result) is str:
            return parts.new_text_message(result, context_id=context_id)
        return parts.new_data_message(result, context_id=context_id)

    def _count(self, caller: Seen) -> None:
        """Apply the rate limit. It protects the ledger, so a request that is over it is not recorded."""
        if caller.is_on(self.guard.home.path, TRUSTED):
            return
        kind = "accepted" if caller in self.provider.callers else "unvetted"
        limits = {(kind, caller.address): PER_MINUTE[kind], (kind, "all"): 10 * PER_MINUTE[kind]}
        with self._lock:
            if (minute := int(self.guard.clock() // 60)) != self._minute:
                self._minute = minute
                self._requests = Counter()
            if any(self._requests[key] >= limit for key, limit in limits.items()):
                raise Denied("too many requests from outside its allow list", code="rate_limited")
            self._requests.update(limits.keys())

    def _plain(self, message: types.Message, caller: Seen) -> Any:
        """Text is the first argument, and data is all of them. `skill` in the metadata picks the tool."""
        self._count(caller)
        content = next(iter(parts.get_data_parts(message.parts)), parts.get_message_text(message))
        named = MessageToDict(message.metadata).get("skill")
        fitting = [skill for skill in self.provider.card.skills if named in (None, skill.name)]
        if len(fitting) != 1:
            raise Denied('name one of the skills in the metadata, as {"skill": ID}', code="tool")
        try:
            self.provider.accepted(caller)
        except Denied:
            self.provider.enter(caller, Ask("enter"))
        return self._answer(caller, Ask("call", fitting[0].name, fitting[0].arguments(content)))

    def _signed(self, message: types.Message, seen: Seen) -> str:
        """Check a peer's signed request, answer it, and return our signed reply."""
        token = ""
        try:
            headers = msgspec.convert(MessageToDict(message.metadata)[EXTENSION], _Headers)
            passport = headers.get(GRANT_HEADER, "")
            token = headers.get(SIGNATURE_HEADER, "")
            body = parts.get_message_text(message).encode()
            key = _holder(passport)
            said = read_request(token, passport, key)
            said.check_fits(Message("A2A", self.provider.card.key, body), [self.origin], self.guard.clock())
            caller = seen._replace(key=key)
            self._count(caller)
            # The ceiling lets this counter reach one, so a second use of the request conflicts.
            nonce = f"nonce:{self.guard.recorder.redaction.digest_of(key.id, said.jti)}"
            who = {"caller": key.fingerprint}
            self.guard.recorder.record("request", exact=who, marks={nonce: "1"}, ceilings={nonce: ONE})
            result = self._answer(caller, msgspec.convert(wire.loads(body, "the request"), Ask))
            reply = SignedReply(1, jws.token_id(token), result)
        except (TrustError, ValueError, Conflict) as error:
            code = "replayed" if isinstance(error, Conflict) else getattr(error, "code", "malformed")
            reply = SignedReply(
                1, jws.token_id(token), None, code, _reason_for_caller(error), isinstance(error, Unproven)
            )
        return jws.sign(self.provider.agent.identity, "reply", reply)

    def _answer(self, caller: Seen, ask: Ask) -> Any:
        offer = self.provider.agent.offers.get(ask.tool)
        for name in ask.arguments:
            if offer and (adapter := _adapter(offer.function, name)):
                ask.arguments[name] = adapter.validate_python(ask.arguments[name])
        result = self.provider.answer(caller, ask)
        try:
            return msgspec.json.decode(msgspec.json.encode(plain(result)))
        except (TypeError, ValueError):
            raise Unproven(f"{ask.tool} ran, but its result is not JSON", code="peer_failed") from None


@lru_cache(maxsize=1024)
def _adapter(function: Callable[..., Any], name: str) -> TypeAdapter[Any] | None:
    """Return what converts an argument to its annotated type. JSON has no dates, and A2A no integers."""
    try:
        taken = inspect.signature(function, eval_str=True).parameters.get(name)
    except NameError:  # an annotation that only a type checker can resolve
        return None
    if taken is None or taken.annotation is taken.empty:
        return None
    try:
        return TypeAdapter(taken.annotation)
    except PydanticUserError:
        raise ValueError(f"{name} takes a type that JSON cannot give") from None


def application(provider: Provider, url: str) -> Router:
    """Return the ASGI application that serves a provider at `url`."""
    handler: Any = _Handler(provider, url)
    dispatcher = JsonRpcDispatcher(handler)
    (scheme, _, host) = handler.origin.partition("://")
    is_tls = scheme == "https"  # we never serve TLS ourselves, so a proxy is in front

    async def call(request: Request) -> Any:
        try:
            # A web page can point a name of its own at a private address.
            if request.headers.get("host", "").lower() != host:
                fix = "name it with url=, and have any proxy pass the Host header on"
                raise Denied(f"this agent does not go by that Host; {fix}", code="wrong_host")
            body = await read_body(request.scope, request.receive, MAX_MESSAGE)
            # Starlette has no public way to put back a body that was read.
            request._body = body  # noqa: SLF001, RUF100
        except Denied as error:
            refusal = error
            return lambda scope, receive, send: send_error(refusal, send)
        proxied = is_tls or any(name in request.headers for name in _PROXY_HEADERS)
        _connection.set(Seen(address=request.client.host if request.client else "unknown", proxied=proxied))
        return await dispatcher.handle_requests(request)

    return Router([Route("/", call, methods=["POST"]), *create_agent_card_routes(signed_card(provider, url))])


@contextmanager
def serving(provider: Provider, listen: str, url: str) -> Iterator[str]:
    """Serve a provider in a thread, on `listen` ("HOST:PORT"), for a `with` block. Yields its URL."""
    host, _, port = listen.rpartition(":")
    if not url and host in ("0.0.0.0", "[::]"):
        raise ConfigError(f"listen: {host} is not an address that others can dial, so give url= too")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]") or "127.0.0.1", int(port)), family=family)
    except (OSError, ValueError, OverflowError) as error:
        raise ConfigError(f"listen: cannot use {listen!r} as HOST:PORT: {error}") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = url or f"http://{host or '127.0.0.1'}:{listener.getsockname()[1]}"
        # Forwarding headers are what a caller says of itself, so they must not become its address.
        config = uvicorn.Config(
            application(provider, url), proxy_headers=False, log_config=None, access_log=False, ws="none",
            http=BoundedProtocol, limit_concurrency=MAX_CONNECTIONS, timeout_graceful_shutdown=1,
            timeout_keep_alive=30,
        )  # fmt: skip
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
