"""The grant that a proxy issues to itself from a policy.

The grant is kept in the ledger, so restarting the proxy resets no budget and undoes no revocation.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import msgspec

from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.authority.policy import Policy
from sayso.errors import ConfigError
from sayso.guard.guard import Guard
from sayso.ledger.store import Conflict


class _Stored(msgspec.Struct):
    v: Literal[1]
    grant: str
    limits: str  # a digest of the limits, not of the file, so editing a comment resets no budget


class OwnGrant:
    """The key and the grant for one policy file and one client's name."""

    def __init__(self, guard: Guard, policy: Policy, name: str, owner: Callable[[], Identity]) -> None:
        self._guard = guard
        self._policy = policy
        self._owner = owner
        guard.home.owner()  # before anything is made in a home that was never set up
        self.slot = guard.recorder.redaction.digest_of(
            "mcp", policy.path and str(policy.path.resolve()), name
        )
        self.identity = Identity(guard.home.secret(f"mcp:{self.slot}"), name or "mcp-client")
        self._limits = guard.recorder.redaction.digest(msgspec.json.encode(policy.limits(0), order="sorted"))

    def current(self, *, renew: bool = False) -> Grant:
        """Return the stored grant, or issue a new one if it has expired or the limits have changed.

        A revoked grant is replaced only with `renew`.
        """
        guard = self._guard
        key = f"mcp-grant:{self.slot}"
        while True:
            version = guard.ledger.store.counter(key)
            fact = guard.ledger.fact(key)
            if fact and not renew and (grant := self._still_in_place(fact)):
                return grant
            grant = Grant.issue(
                self._owner(), to=self.identity.public, policy=self._policy, now=guard.clock()
            )
            guard.state.check_limits_apply(guard.state.compile(grant))
            stored = msgspec.json.encode(_Stored(1, str(grant), self._limits))
            with suppress(Conflict):  # another proxy started at the same moment: share its grant
                guard.recorder.record(
                    "mcp",
                    {"reason": f"a grant was issued to {self.identity.name} from the policy"},
                    exact={"action": "granted", "grant": grant.id},
                    facts={key: stored},
                    marks={key: "1"},
                    ceilings={key: version + 1},
                )
                return grant

    def _still_in_place(self, fact: bytes) -> Grant | None:
        guard = self._guard
        try:
            stored = msgspec.json.decode(fact, type=_Stored)
        except ValueError as error:
            raise ConfigError(f"the proxy's stored grant cannot be read: {error}") from None
        grant = Grant.parse(stored.grant)
        if guard.state.compile(grant).is_revoked():
            return grant
        in_date = guard.clock() < (grant.links[0].limits.expires or 0)
        return grant if in_date and stored.limits == self._limits else None
