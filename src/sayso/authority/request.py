"""Proving over a network that one holds a grant: signed requests, and keys for clients that cannot sign.

A signature covers the server, the method, the path, the body, the grant, the time, the trace and the user.
"""

import os
from collections.abc import Container
from functools import lru_cache
from hashlib import sha256
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from sayso.authority import jws
from sayso.authority.grant import Grant
from sayso.authority.keys import Identity, PublicKey
from sayso.errors import ConfigError, Denied

GRANT_HEADER = "sayso-grant"
SIGNATURE_HEADER = "sayso-request"
TAINT_HEADER = "sayso-tainted"
FRESH = 60  # seconds by which a request's time may differ from the server's
_KEY_PREFIX = "sayso-key-"
_DEFAULT_PORTS = {"http": 80, "https": 443}


class Message(Struct, frozen=True, gc=False):
    """What a signature covers of an HTTP request. `path` is as it is sent, with its query."""

    method: str
    path: str
    body: bytes = b""


class RequestStatement(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """What the holder signs. `body` and `grant` are SHA-256 digests, in hex."""

    v: Literal[1]
    aud: str
    method: str
    path: str
    body: str
    grant: str
    iat: float
    jti: Annotated[str, Meta(min_length=16, max_length=128)]
    trace: Annotated[str, Meta(max_length=200)] = ""
    tainted: bool = False
    user: Annotated[str, Meta(max_length=200)] = ""  # the id of the end user whom the request serves
    own_trace: bool = False  # whether `trace` is that of a run for this user, and so already the user's own

    def check_fits(self, message: Message, origins: Container[str], now: float) -> None:
        """Raise `Denied` unless this was signed for `message` just now. The ledger detects a repeat."""
        if self.aud not in origins:
            raise Denied(
                f"the request was signed for {self.aud!r:.100}, not this server", code="wrong_server"
            )
        if (self.method, self.path.removesuffix("?")) != (message.method, message.path):
            raise Denied("the request was signed for another method or path", code="altered")
        if self.body != sha256(message.body).hexdigest():
            raise Denied("the request was signed with another body", code="altered")
        if not now - FRESH <= self.iat <= now + FRESH:
            raise Denied(f"the request's time is over {FRESH} s from this server's", code="stale")


class _KeyStatement(Struct, frozen=True, forbid_unknown_fields=True):
    v: Literal[1]
    grant: str


def origin_of(url: str) -> str:
    """The scheme, host and port of a URL, spelled as a browser spells an origin."""
    try:
        parts = urlsplit(url)
        host = parts.hostname
        port = parts.port
        default = _DEFAULT_PORTS[parts.scheme]
    except (ValueError, KeyError):
        host = None
    if not host:
        raise ConfigError(f"expected a URL such as https://example.com:8000, not {url!r:.100}")
    host = f"[{host}]" if ":" in host else host
    return f"{parts.scheme}://{host}" + ("" if port in (None, default) else f":{port}")


@lru_cache(maxsize=256)
def _digest(grant: str) -> str:
    return sha256(grant.encode(errors="replace")).hexdigest()


def sign_request(
    holder: Identity,
    grant: Grant,
    server: str,
    message: Message,
    now: float,
    *,
    trace: str = "",
    tainted: bool = False,
    user: str = "",
    own_trace: bool = False,
) -> dict[str, str]:
    """The headers for one request to the server at a URL."""
    grant.check_held_by(holder.public)
    text = str(grant)
    said = RequestStatement(
        v=1,
        aud=origin_of(server),
        method=message.method,
        path=message.path,
        body=sha256(message.body).hexdigest(),
        grant=_digest(text),
        iat=now,
        jti=os.urandom(16).hex(),
        trace=trace,
        tainted=tainted,
        user=user,
        own_trace=own_trace,
    )
    return {GRANT_HEADER: text, SIGNATURE_HEADER: jws.sign(holder, "request", said)}


def read_request(token: str, grant: str, holder: PublicKey) -> RequestStatement:
    """What the holder of a grant signed. `check_fits` then sets it against the request that came."""
    if not jws.signed_by(token, holder):
        raise Denied(f"the request is not signed by {holder.name}, who holds the grant", code="bad_signature")
    said = jws.payload(token, "request", RequestStatement)
    if said.grant != _digest(grant):
        raise Denied("the request was signed for another grant", code="altered")
    return said


def mint_key(holder: Identity, grant: Grant) -> str:
    """A secret that stands for the holder at a gateway. It carries its grant, so minting needs no server."""
    grant.check_held_by(holder.public)
    return f"{_KEY_PREFIX}{jws.sign(holder, 'key', _KeyStatement(1, _digest(str(grant))))}~{grant}"


def grant_of_key(key: str) -> str:
    """The text of the grant whose holder minted a key. Its chain is still to be verified."""
    token, _, grant = key.removeprefix(_KEY_PREFIX).partition("~")
    try:
        minted = jws.payload(token, "key", _KeyStatement).grant == _digest(grant)
    except ConfigError:
        minted = False
    if not (minted and jws.signed_by(token, Grant.parse(grant).holder)):
        raise Denied("the API key is not one that `sayso grant key` made, or it is cut short", code="bad_key")
    return grant
