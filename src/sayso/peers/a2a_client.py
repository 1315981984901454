"""Reaching an A2A agent, ours or not."""

import os
import re
from contextvars import Context
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import msgspec

from sayso.authority import jws
from sayso.authority.call import plain
from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.authority.request import SIGNATURE_HEADER, Message, origin_of, sign_request
from sayso.errors import Denied, TrustError, Unproven, needs_extra
from sayso.guard.guard import Guard
from sayso.peers.cards import Card, Skill
from sayso.peers.fetching import answered_from, exchange, fetch
from sayso.peers.lists import BLOCKED, Seen
from sayso.peers.peer import host_refusal
from sayso.peers.provider import EXTENSION, MAX_MESSAGE, Ask, Greeting, Reply
from sayso.peers.vetting import refused

with needs_extra("a2a"):
    import httpx
    from a2a import types
    from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
    from a2a.helpers import proto_helpers as parts
    from a2a.utils.signing import create_signature_verifier
    from jwt import PyJWK

_CARD_PATH = "/.well-known/agent-card.json"
_HEADERS = {"content-type": "application/json", "a2a-version": "1.0"}


class _Transport(httpx.AsyncBaseTransport):
    """The SDK takes an httpx client, and its requests have the same limits as ours."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        body = await fetch(request.method, str(request.url), request.headers, request.content)
        return httpx.Response(200, content=body)


def check_dialable(guard: Guard, url: str) -> Seen:
    origin = urlsplit(origin_of(url))
    host, port = (origin.hostname or "").rstrip("."), origin.port or (443 if origin.scheme == "https" else 80)
    seen = Seen(None, host, host, str(port))
    if guard.enforcing and (refusal := host_refusal(url)):
        raise refused(guard, refusal.reason, refusal.code)
    if seen.is_on(guard.home.path, BLOCKED):
        raise refused(guard, f"{url} is on the block list", "untrusted")
    return seen


def _read_card(theirs: types.AgentCard, url: str) -> Card:
    if ours := [extension for extension in theirs.capabilities.extensions if extension.uri == EXTENSION]:
        card = msgspec.json.decode(str(ours[0].params["card"]), type=Card)
        key = PyJWK({"kty": "OKP", "crv": "Ed25519", "x": card.key})
        create_signature_verifier(lambda kid, jku: key, ["EdDSA"])(theirs)
        return msgspec.structs.replace(card, url=url)
    skills = [Skill(_name(s.id), f"{s.name} {s.description} {' '.join(s.tags)}") for s in theirs.skills]
    return Card(1, _name(theirs.name), tuple(skills or [Skill("ask", theirs.description)]), "", url)


def _name(text: str) -> str:
    return re.sub(r"\W", "_", text[:64]) or "agent"


@lru_cache(maxsize=64)
def _passport(caller: Identity) -> Grant:
    """A grant of nothing, to oneself: how a bare key signs requests without showing the grant of its run."""
    return Context().run(Grant.issue, caller, to=caller.public, tools=[], ttl=1)


class Remote:
    """Stands for a provider in another process. `key` is the one that a directory gave for it."""

    def __init__(self, guard: Guard, url: str, timeout: float, key: str = "") -> None:
        url = origin_of(url) + urlsplit(url).path.removesuffix(_CARD_PATH)  # dial just what is checked
        self.seen, self._clock = check_dialable(guard, url), guard.clock
        exchange(self._open(url), timeout)
        if key not in ("", self.card.key):
            raise Denied("its card has another key than its entry in the directory", code="bad_signature")
        self.seen, self.digest = self.seen._replace(key=self.card.public_key()), self.card.digest()

    async def _open(self, url: str) -> None:
        client = httpx.AsyncClient(transport=_Transport(), headers={"accept-encoding": "identity"})
        theirs = await A2ACardResolver(client, url).get_agent_card()
        self.seen, interfaces = self.seen._replace(address=answered_from.get()), theirs.supported_interfaces
        by_address = url.replace("//localhost:", f"//{self.seen.address}:", 1)  # the same socket
        if any(each.url.rstrip("/") == by_address.rstrip("/") for each in interfaces):
            url = by_address
        self.card = _read_card(theirs, url)
        # Otherwise a card could send us to a host that no list and no grant has passed.
        if not (here := [each for each in interfaces if f"{each.url}/".startswith(f"{origin_of(url)}/")]):
            raise Denied("its card is for another host: dial it by the URL there", code="wrong_server")
        del interfaces[:]
        interfaces.extend(here)
        bindings = ["JSONRPC", "HTTP+JSON"]
        config = ClientConfig(streaming=False, httpx_client=client, supported_protocol_bindings=bindings)
        self._client, self._endpoint = ClientFactory(config).create(theirs), here[0].url

    async def _send_plain(self, skill: str, arguments: dict[str, Any]) -> Any:
        is_text = arguments.keys() == {"text"} and isinstance(arguments["text"], str)
        part = parts.new_text_part(arguments["text"]) if is_text else parts.new_data_part(arguments)
        message = parts.new_message([part], role=types.Role.ROLE_USER)
        message.metadata["skill"] = skill
        (event,) = [
            each async for each in self._client.send_message(types.SendMessageRequest(message=message))
        ]
        self.seen, task = self.seen._replace(address=answered_from.get()), event.task
        if event.HasField("task") and task.status.state != types.TaskState.TASK_STATE_COMPLETED:
            raise Unproven(f"its task ended as {types.TaskState.Name(task.status.state)}", code="peer_failed")
        said = [part for artifact in task.artifacts for part in artifact.parts]
        said = said or [*event.message.parts, *task.status.message.parts]
        return next(iter(parts.get_data_parts(said)), "\n".join(parts.get_text_parts(said)))

    async def _send_signed(self, text: str, signature: dict[str, str]) -> Any:
        """The message that the SDK would send, without its layers, which would add a third to the call."""
        message = {"messageId": os.urandom(16).hex(), "role": "ROLE_USER", "parts": [{"text": text}]}
        params = {"message": message | {"metadata": {EXTENSION: signature}}}
        request = msgspec.json.encode({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params})
        answer = msgspec.json.decode(await fetch("POST", self._endpoint, _HEADERS, request))
        self.seen = self.seen._replace(address=answered_from.get())
        return answer["result"]["message"]["parts"][0]["text"]

    def ask(self, caller: Identity, ask: Ask, timeout: float) -> Any:
        arguments = plain(ask.arguments)
        try:
            body = msgspec.json.encode(msgspec.structs.replace(ask, arguments=arguments))
            if len(body) > MAX_MESSAGE:
                raise ValueError(f"they are over {MAX_MESSAGE} bytes")
        except (TypeError, ValueError) as error:
            raise Denied(f"the arguments cannot be sent as JSON: {error}", code="malformed") from None
        if not (key := self.seen.key):  # a plain agent neither greets nor vets
            return exchange(self._send_plain(ask.tool, arguments), timeout) if ask.tool else Greeting()
        message = Message("A2A", key.id, body)
        signature = sign_request(caller, _passport(caller), self.card.url, message, self._clock())
        token = exchange(self._send_signed(body.decode(), signature), timeout)
        try:
            reply = jws.payload(token, "reply", Reply)
            if not (jws.signed_by(token, key) and reply.to == jws.token_id(signature[SIGNATURE_HEADER])):
                raise ValueError
            if not reply.code:
                return msgspec.convert(reply.result, Greeting) if ask.op == "knock" else reply.result
        except (TrustError, ValueError, AttributeError):
            raise Unproven("its reply is not signed by its key for this call", code="bad_signature") from None
        # Its words are passed on only with a call, whose errors are screened and taint the run.
        reason = reply.reason if ask.op == "call" else f"it answered `{reply.code}`"
        raise (Unproven if reply.ran else Denied)(reason, code=reply.code)
