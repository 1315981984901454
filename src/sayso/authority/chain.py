"""A grant whose signatures have been checked back to a trusted root."""

from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from msgspec import structs

from sayso.authority import jws
from sayso.authority.grant import Grant
from sayso.authority.keys import PublicKey
from sayso.authority.link import Link
from sayso.authority.narrowing import InForce, delegations_left, in_force
from sayso.errors import Denied

# Siblings share their ancestors, so most links have been seen before. Long ones are not kept.
_signed_by = lru_cache(maxsize=1024)(jws.signed_by)


class Chain:
    """The links of a verified grant, root first. Making one is what verifies it."""

    def __init__(self, grant: Grant, roots: Iterable[PublicKey]) -> None:
        root, *rest = grant.links
        # (1) The root is a key that we trust. We call it by our name for it, not by its own.
        human = next((key for key in roots if key == root.issuer), None)
        if human is None:
            raise Denied(
                f"the grant starts from {root.issuer}, which is not a trusted root", code="untrusted_root"
            )
        # (2) Each link is signed by the holder of the one before, which `Link.read` made its issuer.
        for link in grant.links:
            if not (_signed_by if len(link.token) < 20_000 else jws.signed_by)(link.token, link.issuer):
                reason = f"{link.issuer.name} did not sign the link to {link.holder.name}"
                raise Denied(reason, code="invalid_grant")
        # (3) No authority is open-ended.
        if root.limits.tools is None or root.limits.expires is None:
            raise Denied("the root link must name its tools and its expiry", code="invalid_grant")
        limits = root.limits if root.limits.posture else structs.replace(root.limits, posture="cautious")
        self.grant = grant
        self.links = (structs.replace(root, issuer=human, limits=limits), *rest)
        self.id = self.links[-1].id
        self.lineage = self.links[-1].lineage  # like `id`, but the same after a renewal or a change of key
        self.human = human
        self.holder = self.links[-1].holder

    @cached_property
    def limits(self) -> InForce:
        """What the limits of all the links come to."""
        return in_force([link.limits for link in self.links], delegations_left(self.links))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The human's name, then each holder's. Narrowing one's own grant adds no name."""
        return (self.human.name, *(k.holder.name for k in self.links if k.holder != k.issuer or not k.parent))

    @cached_property
    def first_holders(self) -> tuple[PublicKey, ...]:
        """The key by which each agent along the chain is known. Narrowing one's own grant adds no agent.

        The agent that the human named keeps its first key here when the human moves it to another.
        A delegate does not: or any agent could delegate to another's key, move that link to a key of its
        own, and take over the other's approvals.
        """
        root, *rest = self.links
        return (root.first.holder, *(link.holder for link in rest if link.holder != link.issuer))

    @cached_property
    def approvers(self) -> tuple[PublicKey, ...]:
        """Who may answer for the human: the human, and those whom the root link names."""
        return (self.human, *map(PublicKey.parse, self.links[0].limits.approvers))

    def __iter__(self) -> Iterator[Link]:
        return iter(self.links)

    def __len__(self) -> int:
        return len(self.links)

    def __getitem__(self, index: int) -> Link:
        return self.links[index]

    def __repr__(self) -> str:
        return f"<Chain {' > '.join(self.names)}>"
