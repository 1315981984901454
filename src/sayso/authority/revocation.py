"""Signed statements that stop a link, or everything that a key holds."""

from typing import Literal

from msgspec import Struct

from sayso.authority import jws
from sayso.authority.chain import Chain
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.limits import Instant
from sayso.authority.link import Link
from sayso.errors import Tampered


class Revocation(Struct, frozen=True, forbid_unknown_fields=True):
    """`target` is a link's lineage, or a key's id to stop its links whose lines began by `iat`."""

    v: Literal[1]
    iss: str
    iat: Instant
    target: str


def sign_revocation(by: Identity, target: str, now: float) -> str:
    """Sign a statement that stops `target`, which is a link's lineage or a key's id."""
    return jws.sign(by, "revocation", Revocation(1, str(by.public), now, target))


def may_revoke(key: PublicKey, links: tuple[Link, ...]) -> bool:
    """Whether `key` is at or above the last of `links`."""
    return key == links[-1].holder or any(key == link.issuer for link in links)


class Revocations:
    """Authority is judged against each chain, so a statement by a stranger or a descendant stops nothing."""

    def __init__(self) -> None:
        self._by_target: dict[str, list[tuple[PublicKey, float]]] = {}

    def add(self, token: str) -> None:
        """Take in a signed revocation. Raises `Tampered` if its signature is wrong."""
        statement = jws.payload(token, "revocation", Revocation)
        signer = PublicKey.parse(statement.iss)
        if not jws.signed_by(token, signer):
            raise Tampered(f"{signer.name} did not sign the revocation of {statement.target}")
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
