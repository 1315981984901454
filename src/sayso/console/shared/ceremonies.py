"""Making a passkey and signing in with one. WebAuthn calls these ceremonies, and its library checks them.

Each challenge is random, works once, and is good for one purpose. The device must verify its owner.
"""

import os
from collections.abc import Callable, Iterable
from typing import Any

import webauthn
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from webauthn import helpers
from webauthn.helpers import structs
from webauthn.helpers.cose import COSEAlgorithmIdentifier
from webauthn.helpers.exceptions import WebAuthnException

from sayso import wire
from sayso.authority.passkeys import site_of
from sayso.authority.people import Enrolment, Invitation
from sayso.console.shared.memory import Expiring
from sayso.errors import Denied
from sayso.oversight.people import NewPasskey

_CHALLENGE_SECONDS = 300
_SIGN_IN = "sign in"
# Those that `passkeys.check_assertion` can check offline.
_ALGORITHMS = [
    COSEAlgorithmIdentifier.ECDSA_SHA_256,
    COSEAlgorithmIdentifier.EDDSA,
    COSEAlgorithmIdentifier.RSASSA_PKCS1_v1_5_SHA_256,
]
_BAD_RESPONSE = (WebAuthnException, ValueError, LookupError, TypeError)
Json = dict[str, Any]


class Ceremonies:
    """The ceremonies of the console at one origin."""

    def __init__(self, origin: str, clock: Callable[[], float]) -> None:
        self._origin = origin
        self._site = site_of(origin)
        self._purposes: Expiring[str] = Expiring(_CHALLENGE_SECONDS, clock)

    def _new_challenge(self, purpose: str) -> bytes:
        challenge = os.urandom(32)
        self._purposes.keep(wire.b64url(challenge), purpose)
        return challenge

    def _use_challenge(self, challenge: str, purpose: str) -> bytes:
        if self._purposes.take(challenge) != purpose:
            raise Denied("that took too long, or was sent before. Try again", code="replayed")
        return wire.unb64url(challenge)

    def begin_enrolment(self, invitation: Invitation, own: Iterable[Enrolment]) -> Json:
        """The options for `navigator.credentials.create`. `own` are the passkeys that the person has."""
        options = webauthn.generate_registration_options(
            rp_id=self._site,
            rp_name="sayso",
            user_name=invitation.name,
            user_id=invitation.person.raw,
            challenge=self._new_challenge(invitation.key),
            authenticator_selection=structs.AuthenticatorSelectionCriteria(
                resident_key=structs.ResidentKeyRequirement.REQUIRED,  # so that signing in needs no name
                user_verification=structs.UserVerificationRequirement.REQUIRED,
            ),
            exclude_credentials=[
                structs.PublicKeyCredentialDescriptor(each.passkey.credential) for each in own
            ],
            supported_pub_key_algs=_ALGORITHMS,
        )
        return helpers.options_to_json_dict(options)

    def finish_enrolment(self, invitation: Invitation, challenge: str, credential: Json) -> NewPasskey:
        """The passkey that a browser made. Raises `Denied` if its response is not in order."""
        try:
            made = webauthn.verify_registration_response(
                credential=credential,
                expected_challenge=self._use_challenge(challenge, invitation.key),
                expected_rp_id=self._site,
                expected_origin=self._origin,
                require_user_verification=True,
                supported_pub_key_algs=_ALGORITHMS,
            )
            cose_key = made.credential_public_key
            key = helpers.decoded_public_key_to_cryptography(helpers.decode_credential_public_key(cose_key))
        except _BAD_RESPONSE as error:
            raise Denied(f"the passkey was not accepted: {error}", code="bad_signature") from None
        in_der = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        return NewPasskey(made.credential_id, in_der, cose_key)

    def begin_sign_in(self) -> Json:
        """The options for `navigator.credentials.get`. They name nobody."""
        options = webauthn.generate_authentication_options(
            rp_id=self._site,
            challenge=self._new_challenge(_SIGN_IN),
            user_verification=structs.UserVerificationRequirement.REQUIRED,
        )
        return helpers.options_to_json_dict(options)

    def finish_sign_in(self, challenge: str, credential: Json, known: Iterable[Enrolment]) -> Enrolment:
        """Which of the known passkeys signed in. Raises `Denied` if none did."""
        expected = self._use_challenge(challenge, _SIGN_IN)
        matching = (each for each in known if wire.b64url(each.passkey.credential) == credential.get("id"))
        enrolment = next(matching, None)
        if enrolment is None:
            raise Denied("this passkey is not enrolled here, or its owner was removed", code="removed")
        try:
            webauthn.verify_authentication_response(
                credential=credential,
                expected_challenge=expected,
                expected_rp_id=self._site,
                expected_origin=self._origin,
                credential_public_key=enrolment.passkey.cose_key,
                credential_current_sign_count=0,  # synced passkeys keep no count
                require_user_verification=True,
            )
        except _BAD_RESPONSE as error:
            raise Denied(f"the passkey was not accepted: {error}", code="bad_signature") from None
        return enrolment
