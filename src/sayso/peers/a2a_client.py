"""Calling an A2A agent in another process, whether or not it uses sayso.

We dial only a host that has passed the block list and the run's grant, and a card cannot send us to another.
A sayso agent's reply counts only if its key signed it for this very request.
"""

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
from sayso.peers.provider import EXTENSION, MAX_MESSAGE, Ask, PeerGreeting, SignedReply
from sayso.peers.vetting import host_refusal, refused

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
    """Sends the SDK's requests through `fetch`, so that they have the same limits as our own."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        body = await fetch(request.method, str(request.url), request.headers, request.content)
        return httpx.Response(200, content=body)


def check_dialable(guard: Guard, url: str) -> Seen:
    """Raise `Denied` if the run's grant or the block list rules out `url`. Returns the host as it is seen."""
    origin = urlsplit(origin_of(url))
    host = (origin.hostname or "").rstrip(".")
    port = origin.port or (443 if origin.scheme == "https" else 80)
    seen = Seen(None, host, host, str(port))
    if guard.enforcing and (refusal := host_refusal(url)):
        raise refused(guard, refusal.reason, refusal.code)
    if seen.is_on(guard.home.path, BLOCKED):
        raise refused(guard, f"{url} is on the block list", "untrusted")
    return seen


def _read_card(theirs: types.AgentCard, url: str) -> Card:
    """Read a sayso agent's signed card, or make a card with no key from a plain A2A agent's."""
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
    """Return a grant of nothing from the caller to itself.

    Requests are signed with it, so that the caller need not show the grant of its run.
    """
    return Context().run(Grant.issue, caller, to=caller.public, tools=[], ttl=1)


class Remote:
    """Stands in for a provider in another process.

    Making one fetches its card. `key` is the key that a directory listed for it, which its card must then
    have.
    """

    def __init__(self, guard: Guard, url: str, timeout: float, key: str = "") -> None:
        url = origin_of(url) + urlsplit(url).path.removesuffix(_CARD_PATH)  # dial just what is checked
        self.seen = check_dialable(guard, url)
        self._clock = guard.clock
        exchange(self._open(url), timeout)
        if key not in ("", self.card.key):
            raise Denied("its card has another key than its entry in the directory", code="bad_signature")
        self.seen = self.seen._replace(key=self.card.public_key())
        self.digest = self.card.digest()

    async def _open(self, url: str) -> None:
        client = httpx.AsyncClient(transport=_Transport(), headers={"accept-encoding": "identity"})
        theirs = await A2ACardResolver(client, url).get_agent_card()
        self.seen = self.seen._replace(address=answered_from.get())
        interfaces = theirs.supported_interfaces
        by_address = url.replace(
            "//localhost:", f"//{self.seen.address}:", 1
        )  # another name for the same socket
        if any(each.url.rstrip("/") == by_address.rstrip("/") for each in interfaces):
            url = by_address
        self.card = _read_card(theirs, url)
        # Keep only this host's interfaces, or a card could send us to a host that nothing has checked.
        if not (here := [each for each in interfaces if f"{each.url}/".startswith(f"{origin_of(url)}/")]):
            raise Denied("its card is for another host: dial it by the URL there", code="wrong_server")
        del interfaces[:]
        interfaces.extend(here)
        bindings = ["JSONRPC", "HTTP+JSON"]
        config = ClientConfig(streaming=False, httpx_client=client, supported_protocol_bindings=bindings)
        self._client = ClientFactory(config).create(theirs)
        self._endpoint = here[0].url

    async def _send_plain(self, skill: str, arguments: dict[str, Any]) -> Any:
        is_text = arguments.keys() == {"text"} and isinstance(arguments["text"], str)
        part = parts.new_text_part(arguments["text"]) if is_text else parts.new_data_part(arguments)
        message = parts.new_message([part], role=types.Role.ROLE_USER)
        message.metadata["skill"] = skill
        request = types.SendMessageRequest(message=message)
        (event,) = [each async for each in self._client.send_message(request)]
        self.seen = self.seen._replace(address=answered_from.get())
        task = event.task
        if event.HasField("task") and task.status.state != types.TaskState.TASK_STATE_COMPLETED:
            raise Unproven(f"its task ended as {types.TaskState.Name(task.status.state)}", code="peer_failed")
        said = [part for artifact in task.artifacts for part in artifact.parts]
        said = said or [*event.message.parts, *task.status.message.parts]
        return next(iter(parts.get_data_parts(said)), "\n".join(parts.get_text_parts(said)))

    async def _send_signed(self, text: str, signature: dict[str, str]) -> Any:
        """Send the message that the SDK would.

        Its layers are skipped, as they add a third to the call's time.
        """
        message = {"messageId": os.urandom(16).hex(), "role": "ROLE_USER", "parts": [{"text": text}]}
        params = {"message": message | {"metadata": {EXTENSION: signature}}}
        request = msgspec.json.encode({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params})
        answer = msgspec.json.decode(await fetch("POST", self._endpoint, _HEADERS, request))
        self.seen = self.seen._replace(address=answered_from.get())
        return answer["result"]["message"]["parts"][0]["text"]

    def ask(self, caller: Identity, ask: Ask, timeout: float) -> Any:
        """Send a request as `caller`, and return its result.

        Raises `Denied` if the tool did not run, and `Unproven` if it may have.
        """
        arguments = plain(ask.arguments)
        try:
            body = msgspec.json.encode(msgspec.structs.replace(ask, arguments=arguments))
            if len(body) > MAX_MESSAGE:
                raise ValueError(f"they are over {MAX_MESSAGE} bytes")
        except (TypeError, ValueError) as error:
            raise Denied(f"the arguments cannot be sent as JSON: {error}", code="malformed") from None
        if not (key := self.seen.key):  # a plain A2A agent neither greets nor vets
            if not ask.tool:
                return PeerGreeting()
            return exchange(self._send_plain(ask.tool, arguments), timeout)
        message = Message("A2A", key.id, body)
        signature = sign_request(caller, _passport(caller), self.card.url, message, self._clock())
        token = exchange(self._send_signed(body.decode(), signature), timeout)
        try:
            reply = jws.payload(token, "reply", SignedReply)
            if not (jws.signed_by(token, key) and reply.to == jws.token_id(signature[SIGNATURE_HEADER])):
                raise ValueError
            if not reply.code:
                return msgspec.convert(reply.result, PeerGreeting) if ask.op == "knock" else reply.result
        except (TrustError, ValueError, AttributeError):
            raise Unproven("its reply is not signed by its key for this call", code="bad_signature") from None
        # The peer's own words are passed on only for a call, whose errors are screened and taint the run.
        reason = reply.reason if ask.op == "call" else f"it answered `{reply.code}`"
        if reply.ran:
            raise Unproven(reason, code=reply.code)
        raise Denied(reason, code=reply.code)
