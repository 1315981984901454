"""Signed statements that change what one call was charged.

Only the root of the call's own grant may sign one, since the budgets that it moves are that human's.
The statement names the exact change, so an entry cannot reuse its signature for another amount or call.
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from sayso.authority import jws
from sayso.authority.chain import Chain
from sayso.authority.keys import Identity
from sayso.authority.limits import Instant
from sayso.errors import Tampered

KIND = "correction"
FACTS = f"signed:{KIND}:"


class Correction(Struct, frozen=True, forbid_unknown_fields=True):
    """`changes` is added to the charge of entry `of`, a call under the grant that ends in `link`."""

    v: Literal[1]
    iss: str
    iat: Instant
    of: int
    link: str
    changes: dict[str, str]
    number: int  # 1 for the call's first correction, so that no two statements are the same


def sign_correction(
    by: Identity, now: float, of: int, link: str, changes: dict[str, str], number: int
) -> str:
    """Return the token that goes on record with a correction."""
    return jws.sign(by, KIND, Correction(1, str(by.public), now, of, link, changes, number))


class Corrections:
    """Checks the corrections of one log, in order."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}

    def check(
        self, tokens: list[bytes], chain: Chain | None, of: int | None, changes: Mapping[str, str] | None
    ) -> None:
        """Raise `Tampered` unless the chain's root signed this very change, and it is used only once."""
        if chain is None or len(tokens) != 1 or not jws.signed_by(tokens[0].decode(), chain.human):
            raise Tampered("it corrects a charge without the signature of the grant's root")
        signed = jws.payload(tokens[0].decode(), KIND, Correction)
        if (signed.of, signed.link, signed.changes) != (of, chain.id, changes):
            raise Tampered("it is not the correction that the root signed")
        if signed.number != self._counts.get(signed.of, 0) + 1:
            raise Tampered("it repeats a correction, or skips one")
        self._counts[signed.of] = signed.number
