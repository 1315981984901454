"""What an approver is shown of a held call is stored encrypted, since the ledger has only pseudonyms.

Secrets are masked before it is stored, so that not even an approver sees them.
"""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from sayso.authority.call import Call, revealed
from sayso.authority.refusals import Need
from sayso.errors import Tampered
from sayso.home import Home
from sayso.oversight.holds import Hold, decode_exactly
from sayso.recording.encoding import encode
from sayso.recording.redaction import scrubbed
from sayso.sanitize import Redactor

_SHELL_SYNTAX = ("`", "$(", "${", ";", "|", "&&")


class HoldDetails(NamedTuple):
    """The part of a hold that only an approver may read. Version 1 stored the first three."""

    arguments: dict[str, Any]
    reason: str
    doubts: Sequence[Sequence[str]] = ()  # each one's path and explanation
    sentences: Sequence[str] = ()
    advice: Sequence[str] = ()
    user_id: str = ""
    salt: str = ""


def reason_for(needs: Sequence[Need]) -> str:
    """Why a call is held, in one sentence."""
    return "; and ".join(dict.fromkeys(need.reason for need in needs))


def _masked(type: str, value: str) -> str:
    """Describe a secret by its length, and by any sign that it is a command posing as a password."""
    description = f"{type}: {len(value)} characters"
    if signs := [sign for sign in _SHELL_SYNTAX if sign in value]:
        description += f", in which a shell would act on {' '.join(signs)}"
    return f"[{description}]"


class HoldSealer:
    """Encrypts and decrypts the details of holds, with a key that comes from the home's secret."""

    def __init__(self, home: Home) -> None:
        self._box = SecretBox(home.secret("holds"))

    def seal(self, call: Call, needs: Sequence[Need]) -> bytes:
        """Mask the secrets in what an approver will see of a call, and encrypt it."""
        masker = Redactor(types=["SECRET"], treatment=_masked)
        arguments = revealed(call.arguments)

        def masked(text: str) -> str:
            return text and masker.text(scrubbed(text, arguments, _masked, types=["SECRET"]))

        doubts = [doubt for need in needs for doubt in need.doubts]
        details = [
            msgspec.Raw(masker.json(encode(arguments))),
            masked(reason_for(needs)),
            [(masker.text(doubt.path), masked(doubt.explanation)) for doubt in doubts],
            [masked(doubt.sentence) for doubt in doubts],
            [masked(need.advice) for need in needs if need.advice],
            call.user or "",
            os.urandom(16).hex(),
        ]
        return bytes(self._box.encrypt(encode(details)))

    def open(self, hold: Hold) -> HoldDetails:
        """Decrypt a waiting hold's details. Raises `Tampered` if they were edited."""
        try:
            return HoldDetails(*decode_exactly(self._box.decrypt(hold.sealed)))
        except CryptoError:
            raise Tampered("the arguments of a held call were edited", entry=hold.entry) from None
