"""Signed statements that stop a link, or everything that a key holds."""

from typing import Literal

from msgspec import Struct

from sayso.authority import jws
from sayso.authority.chain import Chain
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.limits import Instant
from sayso.authority.link import Link
from sayso.authority.people import signer_of, speaks_for
from sayso.errors import Denied, Tampered


class Revocation(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`target` is a link's lineage, or a key's id to stop its links whose lines began by `iat`."""

    v: Literal[1]
    iss: str
    iat: Instant
    target: str
    nonce: str = ""  # where a passkey signs, so that its challenge cannot be foreseen


def sign_revocation(by: Identity, target: str, now: float) -> str:
    """Sign a statement that stops `target`, which is a link's lineage or a key's id."""
    return jws.sign(by, "revocation", Revocation(1, str(by.public), now, target))


def may_revoke(key: PublicKey, links: tuple[Link, ...]) -> bool:
    """Whether `key` is at or above the last of `links`, or is an approver whom such a key enrolled."""
    above = {links[-1].holder, *(link.issuer for link in links)}
    return not above.isdisjoint(speaks_for(key))


class Revocations:
    """Authority is judged against each chain, so a statement by a stranger or a descendant stops nothing."""

    def __init__(self) -> None:
        self._by_target: dict[str, list[tuple[PublicKey, float]]] = {}

    def add(self, token: str) -> None:
        """Take in a signed revocation. Raises `Tampered` if its signature is wrong."""
        statement = jws.payload(token, "revocation", Revocation)
        try:
            signer, _ = signer_of(token, "revocation")
        except Denied:
            named = PublicKey.parse(statement.iss).name
            raise Tampered(f"{named} did not sign the revocation of {statement.target}") from None
        self._by_target.setdefault(statement.target, []).append((signer, statement.iat))

    def __bool__(self) -> bool:
        return bool(self._by_target)

    def stopping(self, chain: Chain) -> tuple[Link, PublicKey] | None:
        """The first revoked link of the chain and who revoked it, or None."""
        for depth, link in enumerate(chain.links, 1) if self._by_target else ():
            signers = [signer for signer, _ in self._by_target.get(link.id, ())]
            # No renewal escapes: a line is stopped as a whole, and is as old as its first link.
            signers += [signer for signer, _ in self._by_target.get(link.lineage, ())]
            of_key = self._by_target.get(link.holder.id, ())
            signers += [signer for signer, at in of_key if link.first.issued <= at]
            for signer in signers:
                if may_revoke(signer, chain.links[:depth]):
                    return link, signer
        return None
