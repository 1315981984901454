"""Checking a passkey's signature (a WebAuthn assertion), with no network and no optional package.

It follows "Verifying an Authentication Assertion" in the WebAuthn standard. The signature counter is ignored,
since synced passkeys do not keep one. Whoever accepts an assertion must see that it is used only once.
"""

import hashlib
import ipaddress
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from sayso import wire
from sayso.authority.request import origin_of
from sayso.errors import ConfigError, Denied

_PRESENT_AND_VERIFIED = 0b101  # the person touched the device, and unlocked it
_FLAGS_AT = 32  # in the authenticator's data, after the hash of the site's name
_LEAST_AUTHENTICATOR_DATA = 37  # bytes


class Assertion(Struct, frozen=True, forbid_unknown_fields=True):
    """What a browser returns. The bytes are kept as they came, since the signature covers them."""

    authenticator_data: bytes
    client_data: bytes
    signature: bytes


class _ClientData(Struct, rename="camel"):
    type: str
    challenge: str
    origin: str
    cross_origin: bool = False


def console_origin(url: str) -> str:
    """The origin of a shared console. Raises `ConfigError` if browsers would refuse passkeys there."""
    origin = origin_of(url)
    site = site_of(origin)
    if urlsplit(url).path.strip("/"):
        raise ConfigError(f"give the console's address with no path, such as {origin}")
    if not origin.startswith("https://") and site != "localhost":
        raise ConfigError(f"passkeys need an https:// address, or http://localhost for a trial, not {origin}")
    if not site.isascii():
        raise ConfigError(f"write {site} in its xn-- form, as browsers do")
    try:
        ipaddress.ip_address(site)
    except ValueError:
        return origin
    raise ConfigError(f"passkeys need a host name, and {site} is an IP address")


def site_of(origin: str) -> str:
    """The name that passkeys for this origin belong to. WebAuthn calls it the relying party's id."""
    return urlsplit(origin).hostname or ""


def check_assertion(assertion: Assertion, public_key: bytes, origin: str, message: bytes) -> None:
    """Raise `Denied` unless the passkey signed `message` on a page of `origin`, unlocked by its owner.

    `public_key` is in DER. The challenge must have been the SHA-256 of `message`.
    """
    try:
        client = msgspec.json.decode(assertion.client_data, type=_ClientData)
    except (ValueError, RecursionError):
        raise _refusal("its client data cannot be read") from None
    device = assertion.authenticator_data
    if client.type != "webauthn.get" or len(device) < _LEAST_AUTHENTICATOR_DATA:
        raise _refusal("it is not an assertion")
    if client.challenge != wire.b64url(hashlib.sha256(message).digest()):
        raise _refusal("it was made for another statement")
    site_hash = hashlib.sha256(site_of(origin).encode()).digest()
    if client.origin != origin or client.cross_origin or not device.startswith(site_hash):
        raise _refusal(f"it was made on another site than {origin}")
    if device[_FLAGS_AT] & _PRESENT_AND_VERIFIED != _PRESENT_AND_VERIFIED:
        raise _refusal("the device was not unlocked by its owner")
    signed = device + hashlib.sha256(assertion.client_data).digest()
    if not _verifies(public_key, assertion.signature, signed):
        raise _refusal("it was not made by the enrolled passkey")


def _refusal(because: str) -> Denied:
    return Denied(f"the passkey's signature is refused: {because}", code="bad_signature")


def _verifies(public_key: bytes, signature: bytes, signed: bytes) -> bool:
    """The key's type decides between ES256, EdDSA and RS256."""
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.serialization import load_der_public_key

    try:
        key = load_der_public_key(public_key)
        if isinstance(key, ec.EllipticCurvePublicKey):
            key.verify(signature, signed, ec.ECDSA(SHA256()))
        elif isinstance(key, ed25519.Ed25519PublicKey):
            key.verify(signature, signed)
        elif isinstance(key, rsa.RSAPublicKey):
            key.verify(signature, signed, padding.PKCS1v15(), SHA256())
        else:
            return False
    except (InvalidSignature, UnsupportedAlgorithm, ValueError):
        return False
    return True
