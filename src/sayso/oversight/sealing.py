"""What an approver is shown of a held call is stored encrypted, since the ledger has only pseudonyms.

Secrets are masked before it is stored, so that not even an approver sees them.
"""

from typing import Any, NamedTuple

import msgspec
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from sayso.errors import Tampered
from sayso.home import Home
from sayso.oversight.holds import Hold
from sayso.recording.encoding import encode
from sayso.recording.redaction import scrubbed
from sayso.sanitize import Redactor

_SHELL_SYNTAX = ("`", "$(", "${", ";", "|", "&&")


class HoldDetails(NamedTuple):
    """The part of a hold that only an approver may read."""

    arguments: dict[str, Any]
    reason: str
    doubts: list[tuple[str, str]]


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

    def seal(self, details: HoldDetails) -> bytes:
        """Mask the secrets in the details, and encrypt them."""
        masker = Redactor(types=["SECRET"], treatment=_masked)

        def masked(text: str) -> str:
            return masker.text(scrubbed(text, details.arguments, _masked, types=["SECRET"]))

        arguments = msgspec.Raw(masker.json(encode(details.arguments)))
        doubts = [(masker.text(path), masked(why)) for path, why in details.doubts]
        return bytes(self._box.encrypt(encode([arguments, masked(details.reason), doubts])))

    def open(self, hold: Hold) -> HoldDetails:
        """Decrypt a waiting hold's details. Raises `Tampered` if they were edited."""
        try:
            return msgspec.json.decode(self._box.decrypt(hold.sealed), type=HoldDetails)
        except CryptoError:
            raise Tampered("the arguments of a held call were edited", entry=hold.entry) from None
