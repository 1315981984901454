"""One link of a grant: a signed statement that a key may act within some limits.

A link with a member that this version does not know is invalid, so no limit is ever ignored.
"""

import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Literal

from msgspec import Struct

from sayso import wire
from sayso.authority import jws
from sayso.authority.exposure import refuse_secrets
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.limits import Instant, Limits
from sayso.errors import ConfigError, Denied


class Origin(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The run in which a link was signed. It is how taint follows a delegation into another process."""

    trace: str
    tainted: bool = False
    user: str = ""  # the pseudonym of the end user whom that run served


# The guard sets this for the length of a run.
current_origin: ContextVar[Callable[[], Origin | None] | None] = ContextVar("sayso_origin", default=None)


class _Jwk(Struct, frozen=True, forbid_unknown_fields=True):
    kty: Literal["OKP"]
    crv: Literal["Ed25519"]
    x: str


class _Confirmation(Struct, frozen=True, forbid_unknown_fields=True):
    jwk: _Jwk


class _Payload(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    v: Literal[1]
    jti: str
    iat: Instant
    sub: str
    cnf: _Confirmation
    limits: Limits
    iss: str = ""  # only in a root: any other link's issuer is its parent's holder
    parent: str = ""
    origin: Origin | None = None


class Link(Struct, frozen=True):
    """One step of a chain, as its token reads. Only a `Chain` vouches for the signature."""

    id: str
    token: str
    parent: str
    issuer: PublicKey
    holder: PublicKey
    issued: float
    limits: Limits
    origin: Origin | None

    @classmethod
    def read(cls, token: str, parent: "Link | None") -> "Link":
        try:
            said = jws.payload(token, "link", _Payload)
            if said.parent != (parent.id if parent else "") or bool(said.iss) == bool(parent):
                raise ValueError("its parent is not the link before it")
            issuer = parent.holder if parent else PublicKey.parse(said.iss)
            holder = PublicKey(wire.unb64url(said.cnf.jwk.x), said.sub)
        except (ConfigError, ValueError) as error:
            raise Denied(f"the grant has an invalid link: {error}", code="invalid_grant") from None
        return cls(
            jws.token_id(token), token, said.parent, issuer, holder, said.iat, said.limits, said.origin
        )


def parent_id(token: str) -> str:
    return jws.payload(token, "link", _Payload).parent


def sign_link(issuer: Identity, holder: PublicKey, limits: Limits, parent: Link | None, now: float) -> Link:
    origin = (asked := current_origin.get()) and asked()
    above, name = (parent.id, "") if parent else ("", str(issuer.public))
    key = _Confirmation(_Jwk("OKP", "Ed25519", holder.id))
    said = _Payload(1, os.urandom(12).hex(), now, holder.name, key, limits, name, above, origin)
    try:
        refuse_secrets(limits)
        token = jws.sign(issuer, "link", said)
    except UnicodeError as error:
        raise ConfigError(f"a limit is not Unicode text: {error}") from None
    signer = parent.holder if parent else issuer.public
    return Link(jws.token_id(token), token, above, signer, holder, now, limits, origin)
