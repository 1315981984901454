"""What browsers send to the shared console, and the tokens that passkeys sign."""

import hashlib
import json
import re
from contextlib import suppress

from cryptography.hazmat.primitives.serialization import load_der_public_key
from webauthn.helpers import encode_cbor, parse_cbor
from webauthn.helpers.exceptions import InvalidCBORData

from benchmarks.fuzz_targets.registry import as_bytes, json_or_none, target, text
from benchmarks.fuzz_targets.samples import (
    ALICE,
    BOT,
    FIXTURES,
    NOW,
)
from sayso import wire
from sayso.authority.passkeys import Assertion, check_assertion
from sayso.authority.people import Enrolment, Invitation, Passkey, is_by_passkey, signer_of
from sayso.console.shared.ceremonies import Ceremonies
from sayso.errors import TrustError
from tests.console.device import Device

ORIGIN = "https://console.example"
DEVICES = [Device(ORIGIN, algorithm) for algorithm in ("ES256", "EdDSA", "RS256")]
INVITATION = Invitation(1, str(ALICE.public), NOW, "log", ORIGIN, "bea", "approver", 0, str(BOT.public), NOW)
_APPROVALS = (path.read_text() for path in (FIXTURES / "v2/export/evidence").glob("signed-approval-*"))
TOKEN = next(filter(is_by_passkey, _APPROVALS))
_BEFORE_ENVELOPE, _, _ENVELOPE = TOKEN.rpartition("~")
SIGNER = signer_of(TOKEN, "approval")[0]
_CLIENT_DATA = {"type": "webauthn.get", "challenge": "CHALLENGE", "origin": ORIGIN, "crossOrigin": False}


@target(TOKEN, wire.unb64url(_ENVELOPE))
def passkey_answers(data):
    """A whole token, or the JSON that stands in place of its signature."""
    token = f"{_BEFORE_ENVELOPE}~{wire.b64url(data)}" if data.startswith(b"{") else text(data)
    assert signer_of(token, "approval")[0] == SIGNER, "another person signed it"
    assert token.rpartition(".")[0] == TOKEN.rpartition(".")[0], "an edited statement passed"


def as_cbor_value(value):
    """JSON stands in for CBOR. A key that is a number, and a text that begins with 0x, are converted."""
    if isinstance(value, dict):
        return {
            int(key) if re.fullmatch("-?[0-9]", key) else key: as_cbor_value(each)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return list(map(as_cbor_value, value))
    if isinstance(value, str) and re.fullmatch("0x([0-9a-f]{2})*", value):
        return bytes.fromhex(value[2:])
    return value


def _attestation_of(device):
    return wire.unb64url(device.create("")["response"]["attestationObject"])


def _parts_of(device):
    key = {name: f"0x{each.hex()}" if isinstance(each, bytes) else each for name, each in device.cose.items()}
    client = _CLIENT_DATA | {"type": "webauthn.create"}
    return {
        "key": key,
        "client": client,
        "attestation": {"fmt": "none", "attStmt": {}},
        "statement": {"alg": -7, "x5c": ["0x3000"], "ver": "2.0"}
        | dict.fromkeys(("sig", "response", "certInfo", "pubArea"), "0x00"),
        "outer": {"type": "public-key", "authenticatorAttachment": "platform"},
    }


_AUTHENTICATOR = parse_cbor(_attestation_of(DEVICES[0]))["authData"].removesuffix(
    encode_cbor(DEVICES[0].cose)
)


def new_credential(data, challenge):
    """What a browser would send. `data` gives its parts as JSON, or else is its attestation as CBOR."""
    credential = DEVICES[0].create(challenge)
    response = credential["response"]
    response["attestationObject"] = wire.b64url(data)
    match json_or_none(data):
        case {"key": key, "client": client, "attestation": dict(attestation), "outer": dict(outer)}:
            with suppress(InvalidCBORData, RecursionError):
                made = {"authData": _AUTHENTICATOR + encode_cbor(as_cbor_value(key))}
                response["attestationObject"] = wire.b64url(encode_cbor(made | as_cbor_value(attestation)))
            response["clientDataJSON"] = wire.b64url(
                json.dumps(client).replace("CHALLENGE", challenge).encode()
            )
            return credential | outer
    return credential


def enrol(data):
    ceremonies = Ceremonies(ORIGIN, lambda: NOW)
    challenge = ceremonies.begin_enrolment(INVITATION, [])["challenge"]
    return ceremonies.finish_enrolment(INVITATION, challenge, new_credential(data, challenge))


_FORMATS = ("packed", "fido-u2f", "tpm", "apple", "android-key", "android-safetynet")


@target(*map(_parts_of, DEVICES), *map(_attestation_of, DEVICES))
def enrolments(data):
    """The console asks for no attestation, but a browser may send one. `statement` is tried in each form."""
    match json_or_none(data):
        case {"statement": statement} as parts:
            for name in _FORMATS:
                with suppress(TrustError):
                    enrol(as_bytes(parts | {"attestation": {"fmt": name, "attStmt": statement}}))
    load_der_public_key(enrol(data).key)


_MADE = enrol(_attestation_of(DEVICES[0]))
ENROLMENT = Enrolment(INVITATION, Passkey(1, str(BOT.public), NOW, "", *_MADE), "", "")


@target({"client": _CLIENT_DATA, "response": {"userHandle": "AA"}, "outer": {"type": "public-key"}})
def sign_ins(data):
    """The device signs whatever client data it is given, so the checks behind the signature are reached."""
    ceremonies = Ceremonies(ORIGIN, lambda: NOW)
    challenge = ceremonies.begin_sign_in()["challenge"]
    device = DEVICES[0]
    credential = device.get(challenge)
    response = credential["response"]
    changes = {}
    match json_or_none(data):
        case {"client": client, "response": dict(changes), "outer": dict(outer)}:
            data = json.dumps(client).encode()
            credential |= outer
    client_data = data.replace(b"CHALLENGE", challenge.encode())
    authenticator = wire.unb64url(response["authenticatorData"])
    signature = device.key.sign(authenticator + hashlib.sha256(client_data).digest(), *device.how)
    response |= {"clientDataJSON": wire.b64url(client_data), "signature": wire.b64url(signature), **changes}
    with suppress(TrustError):  # the same client data, as an approval would carry it
        check_assertion(Assertion(authenticator, client_data, signature), _MADE.key, ORIGIN, b"")
    ceremonies.finish_sign_in(challenge, credential, [ENROLMENT])
