"""Grants: signed chains from a human's key to an agent's key."""

import os
import re
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal, Unpack

from msgspec import Struct, structs

from sayso import wire
from sayso.authority import jws
from sayso.authority.exposure import refuse_secrets
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.limits import Instant, Limits, Request, build_limits
from sayso.authority.narrowing import refuse_wider
from sayso.errors import ConfigError, Denied, expect

if TYPE_CHECKING:
    from sayso.authority.policy import PolicySource

MAX_LINKS = 64
MAX_LENGTH = 1_000_000


class Origin(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The run in which a link was signed. It is how taint follows a delegation into another process."""

    trace: str
    tainted: bool = False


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


def _sign_link(issuer: Identity, holder: PublicKey, limits: Limits, parent: Link | None, now: float) -> Link:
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


def _requested(request: Request, policy: "PolicySource | None", now: float) -> Limits:
    if policy is None:
        return build_limits(request, now)
    from sayso.authority.policy import Policy

    return Policy.load(policy).limits(now, request)


class Grant:
    """A chain of links that nobody has verified yet. `str(grant)` is its portable form."""

    __slots__ = ("_links", "_text")

    def __init__(self, text: str, links: Sequence[Link] = ()) -> None:
        if len(text) > MAX_LENGTH or text.count("~") >= MAX_LINKS:
            raise ConfigError(f"a grant has at most {MAX_LINKS} links and {MAX_LENGTH} characters")
        self._text = text
        self._links = tuple(links)

    @classmethod
    def issue(
        cls,
        issuer: Identity,
        *,
        to: PublicKey | str,
        policy: "PolicySource | None" = None,
        now: float | None = None,
        **request: Unpack[Request],
    ) -> "Grant":
        """Sign a root link. `tools` and `ttl` are required, here or in the policy."""
        now = time.time() if now is None else now
        limits = _requested(request, policy, now)
        if limits.tools is None and limits.models:  # a grant for models alone
            limits = structs.replace(limits, tools={})
        if limits.tools is None or limits.expires is None:
            raise ConfigError(f"a root grant needs `{'ttl' if limits.expires is None else 'tools'}`")
        limits = structs.replace(limits, posture=limits.posture or "cautious")
        link = _sign_link(expect(issuer, Identity, "the issuer"), PublicKey.parse(to), limits, None, now)
        return cls(link.token, (link,))

    def delegate(
        self,
        holder: Identity,
        *,
        to: PublicKey | str,
        policy: "PolicySource | None" = None,
        now: float | None = None,
        **request: Unpack[Request],
    ) -> "Grant":
        """Pass on all or part of this grant, offline. A plainly wider request is `Denied`."""
        now = time.time() if now is None else now
        links, delegate = self.links, PublicKey.parse(to)
        if expect(holder, Identity, "the holder").public != links[-1].holder:
            raise Denied(
                f"{holder.name} does not hold this grant: {self.holder.name} does", code="not_holder"
            )
        limits = _requested(request, policy, now)
        refuse_wider(links, limits, delegate, now)
        link = _sign_link(holder, delegate, limits, links[-1], now)
        return Grant(f"{self._text}~{link.token}", (*links, link))

    @classmethod
    def parse(cls, text: "str | Grant") -> "Grant":
        if isinstance(text, Grant):
            return text
        if not isinstance(text, str):
            raise ConfigError(f"expected a grant, not {type(text).__name__}")
        grant = cls("".join(text.removeprefix("\ufeff").split()))  # mail and editors wrap long lines
        if not all(re.fullmatch(r"[\w-]+\.[\w-]+\.[\w-]*", token, re.ASCII) for token in grant.tokens):
            raise ConfigError("this text is not a grant, or part of it is missing", code="malformed")
        return grant

    @property
    def tokens(self) -> list[str]:
        return self._text.split("~")

    @property
    def links(self) -> tuple[Link, ...]:
        if not self._links:
            links: list[Link] = []
            for token in self.tokens:
                links.append(Link.read(token, links[-1] if links else None))
            self._links = tuple(links)
        return self._links

    @property
    def id(self) -> str:
        return jws.token_id(self.tokens[-1])

    @property
    def holder(self) -> PublicKey:
        return self.links[-1].holder

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grant) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<Grant {self.id[:12]}>"
