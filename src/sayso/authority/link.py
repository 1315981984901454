"""One link of a grant: a signed statement that a key may act within some limits.

A link with a member that this version does not know is invalid, so no limit is ever ignored.

A link and its renewals form a line, which is named by the id of its first link: the lineage.
Nobody can claim another's lineage. A renewal carries the first link, whose digest is the lineage, and is
valid only in that link's place: from the same root key, or directly below the same line.
"""

import os
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Literal

import msgspec
from msgspec import Raw, Struct, structs

from sayso import wire
from sayso.authority import jws
from sayso.authority.constraints import Constraint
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
    below: str = ""  # the parent's lineage, if the parent is a renewal
    renews: str = ""  # the token of the first link of this line, if this link is a renewal


class _UnreadLimits(Struct):
    tools: Raw = Raw()


class _UnreadPayload(Struct):
    limits: _UnreadLimits


_LONG_TABLE = 4096  # bytes of a table of tools, from which it pays to read it only once


@lru_cache(maxsize=16)
def _shared_tools(table: bytes) -> dict[str, dict[str, Constraint]] | None:
    return jws.read_strictly(b'{"tools":%b}' % table, Limits).tools


def _read_sharing_tools(signed: bytes, shape: type[_Payload]) -> _Payload:
    """Read a link. Those that were issued under one large policy share one copy of its table of tools."""
    if len(signed) > _LONG_TABLE:
        table = bytes(msgspec.json.decode(signed, type=_UnreadPayload).limits.tools)
        # Its text must be there only once, so that it is the table itself that is cut out.
        if len(table) > _LONG_TABLE and signed.find(table, signed.find(table) + 1) < 0:
            said = jws.read_strictly(signed.replace(table, b"{}"), shape)
            return structs.replace(said, limits=structs.replace(said.limits, tools=_shared_tools(table)))
    return jws.read_strictly(signed, shape)


def _said_in(token: str) -> _Payload:
    return jws.payload(token, "link", _Payload, _read_sharing_tools)


class FirstLink(Struct, frozen=True):
    """What a line of renewals remembers of the link that began it."""

    token: str
    holder: PublicKey
    issued: float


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
    lineage: str  # the id of the first link of its line of renewals, which is `id` unless it is a renewal
    first: FirstLink

    @classmethod
    def read(cls, token: str, parent: "Link | None") -> "Link":
        """Read the link that follows `parent`. Raises `Denied` if it is malformed or out of place."""
        try:
            said = _said_in(token)
            if said.parent != (parent.id if parent else "") or bool(said.iss) == bool(parent):
                raise ValueError("its parent is not the link before it")
            if said.below != _renewed_lineage(parent):
                raise ValueError("it misnames the line of renewals that its parent belongs to")
            return _link(token, said, parent)
        except (ConfigError, ValueError) as error:
            raise Denied(f"the grant has an invalid link: {error}", code="invalid_grant") from None


def _renewed_lineage(link: Link | None) -> str:
    return link.lineage if link and link.lineage != link.id else ""


def _holder(said: _Payload) -> PublicKey:
    return PublicKey(wire.unb64url(said.cnf.jwk.x), said.sub)


def _place(said: _Payload) -> PublicKey | str:
    """What a link hangs from: a root key, or its parent's line."""
    if said.parent:
        return said.below or said.parent
    return PublicKey.parse(said.iss)


def _link(token: str, said: _Payload, parent: Link | None) -> Link:
    link_id = jws.token_id(token)
    holder = _holder(said)
    lineage = link_id
    first = FirstLink(token, holder, said.iat)
    if said.renews:
        original = _said_in(said.renews)
        if original.renews or _place(original) != _place(said):
            raise ValueError("it claims to renew a link that its issuer did not issue")
        lineage = jws.token_id(said.renews)
        first = FirstLink(said.renews, _holder(original), min(original.iat, said.iat))
    issuer = parent.holder if parent else PublicKey.parse(said.iss)
    return Link(
        link_id, token, said.parent, issuer, holder, said.iat, said.limits, said.origin, lineage, first
    )


def parent_id(token: str) -> str:
    """The id of the link above this one, or "" for a root link."""
    return _said_in(token).parent


def _origin(renews: Link | None) -> Origin | None:
    """The origin for a new link. A renewal keeps its trace and its user, and never loses taint."""
    ask = current_origin.get()
    here = ask() if ask else None
    if renews is None or renews.origin is None:
        return here
    if here and here.tainted:
        return structs.replace(renews.origin, tainted=True)
    return renews.origin


def sign_link(
    issuer: Identity,
    holder: PublicKey,
    limits: Limits,
    parent: Link | None,
    now: float,
    renews: Link | None = None,
) -> Link:
    """Sign a link below `parent`, or a root link. With `renews`, it continues that link's line."""
    said = _Payload(
        v=1,
        jti=os.urandom(12).hex(),
        iat=now,
        sub=holder.name,
        cnf=_Confirmation(_Jwk("OKP", "Ed25519", holder.id)),
        limits=limits,
        iss="" if parent else str(issuer.public),
        parent=parent.id if parent else "",
        origin=_origin(renews),
        below=_renewed_lineage(parent),
        renews=renews.first.token if renews else "",
    )
    try:
        refuse_secrets(limits)
        token = jws.sign(issuer, "link", said)
    except UnicodeError as error:
        raise ConfigError(f"a limit is not Unicode text: {error}") from None
    return _link(token, said, parent)
