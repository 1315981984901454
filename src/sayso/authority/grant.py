"""Grants: signed chains from a human's key to an agent's key.

Issuing, delegating and renewing need no server. Nothing here is trusted until a `Chain` has verified it.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from msgspec import structs

from sayso.authority import jws, times
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.limits import Limits, Request, build_limits
from sayso.authority.link import Link, sign_link
from sayso.authority.narrowing import refuse_wider
from sayso.errors import ConfigError, Denied, expect

if TYPE_CHECKING:
    from sayso.authority.policy import PolicySource

MAX_LINKS = 64
MAX_LENGTH = 1_000_000
_BASE64URL = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"


def _is_token(text: str) -> bool:
    """Whether a text is three runs of base64url with dots between them. The last may be empty."""
    has_two_dots_alone = text.encode(errors="replace").translate(None, _BASE64URL) == b".."
    return has_two_dots_alone and text[0] != "." and text.rfind(".") > text.find(".") + 1


def _requested(request: Request, policy: "PolicySource | None", now: float) -> Limits:
    if policy is None:
        return build_limits(request, now)
    from sayso.authority.policy import Policy

    return Policy.load(policy).limits(now, request)


class GrantSource(ABC):
    """Something that can stand in for a grant which changes, such as a `GrantFile`."""

    @abstractmethod
    def current(self) -> "Grant":
        """The grant as it is now."""

    @abstractmethod
    def held_by(self, identity: Identity) -> tuple[Identity, "Grant"]:
        """The key and the grant with which this agent acts now, following any move to a new key."""


class Grant:
    """What an agent may do: a chain of signed links from a human's key to the agent's.

    `str(grant)` is its portable form. It is no secret, since only the holder's key can act on it.
    A guard verifies the signatures when a run starts.

    Example:
        grant = Grant.issue(alice, to=bot.public, ttl="8h", tools={"refund": {"amount": {"max": 50}}})
        smaller = grant.delegate(bot, to=helper.public, ttl="10m", budget={"calls": 5})
    """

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
        """Sign a new grant, as a human whom the guard trusts.

        Args:
            issuer: The human's key.
            to: The public key of the agent.
            policy: A policy, or its file, to take the limits from.
            now: The Unix time at which it is signed, for tests.
            **request: Limits, such as `ttl`, `tools` and `budget`. A grant needs a `ttl`, and `tools` or
                `models`, here or in the policy.

        Raises:
            ConfigError: A limit is missing or wrong, is given both here and in the policy, or names a secret.
        """
        now = time.time() if now is None else now
        limits = _requested(request, policy, now)
        if limits.tools is None and limits.models:  # a grant for models alone
            limits = structs.replace(limits, tools={})
        if limits.tools is None or limits.expires is None:
            raise ConfigError(f"a root grant needs `{'ttl' if limits.expires is None else 'tools'}`")
        limits = structs.replace(limits, posture=limits.posture or "cautious")
        link = sign_link(expect(issuer, Identity, "the issuer"), PublicKey.parse(to), limits, None, now)
        return cls(link.token, (link,))

    def check_held_by(self, key: PublicKey) -> None:
        """Raise `Denied` unless the grant's last link names this key."""
        if key != self.holder:
            raise Denied(f"{key.name} does not hold this grant: {self.holder.name} does", code="not_holder")

    def delegate(
        self,
        holder: Identity,
        *,
        to: PublicKey | str,
        policy: "PolicySource | None" = None,
        now: float | None = None,
        **request: Unpack[Request],
    ) -> "Grant":
        """Pass on all or part of this grant. It needs no server.

        Args:
            holder: The key that holds this grant.
            to: The public key of the delegate.
            policy: A policy, or its file, to take further limits from.
            now: The Unix time at which it is signed, for tests.
            **request: Further limits. All of this grant's limits still apply.

        Raises:
            Denied: `holder` does not hold the grant (`not_holder`), the grant allows no further delegation
                (`depth`), or the limits plainly ask for more than it allows (`wider`).
            ConfigError: A limit is wrong.
        """
        now = time.time() if now is None else now
        links = self.links
        delegate = PublicKey.parse(to)
        self.check_held_by(expect(holder, Identity, "the holder").public)
        limits = _requested(request, policy, now)
        refuse_wider(links, limits, delegate, now)
        link = sign_link(holder, delegate, limits, links[-1], now)
        return Grant(f"{self._text}~{link.token}", (*links, link))

    def renew(
        self,
        issuer: Identity,
        *,
        ttl: times.Duration | None = None,
        to: PublicKey | str | None = None,
        under: "Grant | GrantSource | str | None" = None,
        now: float | None = None,
    ) -> "Grant":
        """Sign a successor of the last link, which keeps its limits, its spend and its approvals.

        Args:
            issuer: The key that signed the last link.
            ttl: How long the successor lasts from now. By default, as long as the link did.
            to: A new public key to move the agent to.
            under: The issuer's own grant, if that has been renewed.
            now: The Unix time at which it is signed, for tests.

        Raises:
            Denied: `issuer` did not issue the link (`not_issuer`), or may not give this `ttl` (`wider`).
            ConfigError: `under` is not a renewal of the grant from which this one was delegated.
        """
        now = time.time() if now is None else now
        *above, old = self.links
        if under is not None:
            renewed_above = Grant.parse(under).links
            if not above or renewed_above[-1].lineage != above[-1].lineage:
                raise ConfigError("under: expected a renewal of the grant from which this one was delegated")
            above = list(renewed_above)
        parent = above[-1] if above else None
        rightful = parent.holder if parent else old.issuer
        if expect(issuer, Identity, "the issuer").public != rightful:
            reason = f"{issuer.name} may not renew this grant: only its issuer, {rightful.name}, may"
            raise Denied(reason, code="not_issuer")

        limits = old.limits
        if ttl is not None:
            limits = limits.lasting(ttl, now)
        elif limits.expires is not None:
            limits = limits.lasting(limits.expires - max(old.issued, limits.not_before or 0), now)
        holder = old.holder if to is None else PublicKey.parse(to)
        if above:
            refuse_wider(above, limits, holder, now)
        links = (*above, sign_link(issuer, holder, limits, parent, now, renews=old))
        return Grant("~".join(link.token for link in links), links)

    @classmethod
    def parse(cls, text: "str | Grant | GrantSource") -> "Grant":
        """Read a grant. This does not verify it.

        Args:
            text: What `str(grant)` gave, with or without line breaks. A `GrantFile` gives its current grant.

        Raises:
            ConfigError: The text is not a grant, or is too long.
        """
        if isinstance(text, Grant):
            return text
        if isinstance(text, GrantSource):
            return text.current()
        if not isinstance(text, str):
            raise ConfigError(f"expected a grant, not {type(text).__name__}")
        grant = cls("".join(text.removeprefix("\ufeff").split()))  # mail and editors wrap long lines
        if not all(map(_is_token, grant.tokens)):
            raise ConfigError("this text is not a grant, or part of it is missing", code="malformed")
        return grant

    @property
    def tokens(self) -> list[str]:
        """The signed text of each link, root first."""
        return self._text.split("~")

    @property
    def links(self) -> tuple[Link, ...]:
        """The links, root first. Their signatures are not checked."""
        if not self._links:
            links: list[Link] = []
            for token in self.tokens:
                links.append(Link.read(token, links[-1] if links else None))
            self._links = tuple(links)
        return self._links

    @property
    def id(self) -> str:
        """The id of the last link."""
        return jws.token_id(self.tokens[-1])

    @property
    def holder(self) -> PublicKey:
        """The key that may act on the grant."""
        return self.links[-1].holder

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grant) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<Grant {self.id[:12]}>"
