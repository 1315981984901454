"""Compact JWS with Ed25519. Each kind of statement has its own `typ`, so none can pass for another."""

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec

from sayso import wire
from sayso.authority.keys import Identity, PublicKey
from sayso.errors import ConfigError

T = TypeVar("T")
_encode = msgspec.json.Encoder().encode


@cache
def _header(kind: str) -> str:
    return wire.b64url(_encode({"alg": "Ed25519", "typ": f"sayso-{kind}+jws"}))


def unsigned(kind: str, payload: object) -> str:
    """The text that a signature covers: a token without its last part."""
    return f"{_header(kind)}.{wire.b64url(_encode(payload))}"


def sign(signer: Identity, kind: str, payload: object) -> str:
    """A token in which `signer` says `payload`, as a statement of this kind."""
    signed = unsigned(kind, payload)
    return f"{signed}.{wire.b64url(signer.sign(signed.encode()))}"


def payload(token: str, kind: str, shape: type[T], read: Callable[[bytes, type[T]], T] | None = None) -> T:
    """What a token says, without checking who signed it. Anything unknown or ambiguous is an error.

    `read` stands in for `read_strictly`, and must be as strict.
    """
    try:
        header, body, _ = token.split(".")
        if header != _header(kind):
            raise ValueError(f"its header is not that of a {kind}")
        return (read or read_strictly)(wire.unb64url(body), shape)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"not a {kind} that this version reads: {error}", code="malformed") from None


def read_strictly(signed: bytes, shape: type[T]) -> T:
    """Signed JSON as an instance of `shape`. A repeated key is an error."""
    data: Any = msgspec.json.decode(signed)
    if _encode(data) != signed:  # written differently from ours, so it could hide a repeated key
        data = wire.loads(signed, "a signed statement")
    return msgspec.convert(data, shape)


def signed_by(token: str, key: PublicKey) -> bool:
    """Whether `key` made the token's signature."""
    signed, _, signature = token.rpartition(".")
    try:
        return key.verifies(wire.unb64url(signature), signed.encode())
    except ValueError:
        return False


def token_id(token: str) -> str:
    """The hash of the signed bytes, so that no second spelling of a signature makes a second id."""
    return hashlib.sha256(token.rpartition(".")[0].encode(errors="replace")).hexdigest()
