"""A passkey in software, and a person who uses it over HTTP as the console's script does."""

import hashlib
import json
import os

import msgspec
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from webauthn.helpers import encode_cbor

from sayso.authority.passkeys import Assertion, site_of
from sayso.wire import b64url

PRESENT, VERIFIED, ATTESTED = 0x01, 0x04, 0x40


class Device:
    def __init__(self, origin, algorithm="ES256"):
        self.origin = origin
        self.credential = os.urandom(16)
        if algorithm == "ES256":
            self.key = ec.generate_private_key(ec.SECP256R1())
            self.how = [ec.ECDSA(SHA256())]
            point = self.key.public_key().public_numbers()
            self.cose = {1: 2, 3: -7, -1: 1, -2: point.x.to_bytes(32), -3: point.y.to_bytes(32)}
        elif algorithm == "EdDSA":
            self.key = ed25519.Ed25519PrivateKey.generate()
            self.how = []
            self.cose = {1: 1, 3: -8, -1: 6, -2: self.key.public_key().public_bytes_raw()}
        else:
            self.key = rsa.generate_private_key(65537, 2048)
            self.how = [padding.PKCS1v15(), SHA256()]
            numbers = self.key.public_key().public_numbers()
            self.cose = {1: 3, 3: -257, -1: numbers.n.to_bytes(256), -2: numbers.e.to_bytes(3)}

    def _data(self, flags, site=None):
        return hashlib.sha256((site or site_of(self.origin)).encode()).digest() + bytes([flags, 0, 0, 0, 0])

    def _client(self, challenge, **changed):
        said = {"type": "webauthn.get", "challenge": challenge, "origin": self.origin}
        return json.dumps(said | changed).encode()

    def _credential(self, **response):
        known_as = b64url(self.credential)
        response = {name: b64url(value) for name, value in response.items()}
        return {"id": known_as, "rawId": known_as, "type": "public-key", "response": response}

    def create(self, challenge):
        data = self._data(PRESENT | VERIFIED | ATTESTED) + bytes(16) + (16).to_bytes(2) + self.credential
        attestation = encode_cbor({"fmt": "none", "attStmt": {}, "authData": data + encode_cbor(self.cose)})
        client = self._client(challenge, type="webauthn.create")
        return self._credential(clientDataJSON=client, attestationObject=attestation)

    def assertion(self, challenge, flags=PRESENT | VERIFIED, site=None, **changed):
        data = self._data(flags, site)
        client = self._client(challenge, **changed)
        return Assertion(data, client, self.key.sign(data + hashlib.sha256(client).digest(), *self.how))

    def get(self, challenge, **changed):
        made = self.assertion(challenge, **changed)
        return self._credential(
            clientDataJSON=made.client_data,
            authenticatorData=made.authenticator_data,
            signature=made.signature,
        )

    def sign(self, statement, **changed):
        return self.assertion(b64url(hashlib.sha256(statement.encode()).digest()), **changed)


class Phone:
    """`client` is an HTTP client whose base is the console's address."""

    def __init__(self, client, origin, algorithm="ES256"):
        self.client = client
        self.client.headers["Origin"] = origin
        self.device = Device(origin, algorithm)

    def _keep_cookie(self, response):
        if response.status_code == 200:  # by hand, since only a browser sends a secure cookie to localhost
            self.client.headers["Cookie"] = response.headers["set-cookie"].partition(";")[0]
        return response

    def enrol(self, link):
        step = {"link": link.partition("#")[2]}
        begun = self.client.post("/enrol", json=step)
        if begun.status_code != 200:
            return begun
        challenge = begun.json()["options"]["challenge"]
        step |= {"challenge": challenge, "credential": self.device.create(challenge)}
        return self._keep_cookie(self.client.post("/enrol", json=step))

    def sign_in(self, **changed):
        challenge = self.client.post("/signin", json={}).json()["challenge"]
        self.last_sign_in = {"challenge": challenge, "credential": self.device.get(challenge, **changed)}
        return self._keep_cookie(self.client.post("/signin", json=self.last_sign_in))

    def signed_form(self, wanted, **changed):
        prepared = self.client.post("/statement", json=wanted)
        assert prepared.status_code == 200, prepared.text
        statement = prepared.json()["statement"]
        signed = {"statement": statement, "assertion": self.device.sign(statement, **changed)}
        return wanted | {"signed": msgspec.json.encode(signed).decode()}

    def answer(self, held, answer="approved", scope="call", **changed):
        form = self.signed_form({"id": held.id, "answer": answer, "scope": scope}, **changed)
        return self.client.post("/approvals", data=form)
