"""Compact JWS with Ed25519. Each kind of statement has its own `typ`, so none can pass for another."""

import hashlib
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


def payload(token: str, kind: str, shape: type[T]) -> T:
    """What a token says, without checking who signed it. Anything unknown or ambiguous is an error."""
    try:
        header, body, _ = token.split(".")
        if header != _header(kind):
            raise ValueError(f"its header is not that of a {kind}")
        signed = wire.unb64url(body)
        data: Any = msgspec.json.decode(signed)
        if _encode(data) != signed:  # written differently from ours, so it could hide a repeated key
            data = wire.loads(signed, f"a {kind}")
        return msgspec.convert(data, shape)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"not a {kind} that this version reads: {error}", code="malformed") from None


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
