"""Humans' answers: who may give one, and the signed statement that goes on record."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sayso.authority import jws
from sayso.authority.chain import Chain
from sayso.authority.keys import Identity, PublicKey
from sayso.ledger.ledger import Ledger


class SignedStatement(NamedTuple):
    """A token, and the fact that keeps it where verification checks its signature."""

    token: str
    facts: dict[str, bytes | None]


def sign_statement(by: Identity, kind: str, now: float, **said: Any) -> SignedStatement:
    """Sign a statement of one of the kinds in docs/formats.md."""
    token = jws.sign(by, kind, {"v": 1, "iss": str(by.public), "iat": now, **said})
    return SignedStatement(token, {f"signed:{kind}:{jws.token_id(token)}": token.encode()})


def may_answer(ledger: Ledger, chain: Chain, key: PublicKey, named: Iterable[PublicKey]) -> bool:
    """Whether `key` is named, and is neither the caller nor anyone to whom the caller has delegated."""
    caller = chain.holder
    if key not in named or key == caller:
        return False
    if key == chain.human:
        return True
    return not any(link.issuer == caller for grant in ledger.held_by(key) for link in grant.links)
