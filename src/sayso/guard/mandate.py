"""A verified chain, compiled for one guard and shared by every run under it."""

from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import structs

from sayso.authority.amounts import EXACT, spell
from sayso.authority.chain import Chain
from sayso.authority.exposure import refuse_secrets
from sayso.authority.limits import expiry
from sayso.authority.narrowing import InForce, in_force
from sayso.authority.rules import Refusal, Rules
from sayso.authority.times import spell_time
from sayso.guard.fit import check_fit
from sayso.guard.stops import EXPIRED, Stops
from sayso.ledger.accounts import Accounts, rate_tick, spend_counter
from sayso.ledger.store import Conflict

if TYPE_CHECKING:
    from sayso.guard.guard import Guard


class Mandate:
    def __init__(self, guard: "Guard", chain: Chain) -> None:
        self.guard = guard
        self.chain = chain
        root, ceiling = chain[0], guard.policy.ceiling if guard.policy else None
        if ceiling and guard.policy and guard.policy.ttl is not None:
            expires = expiry(guard.policy.ttl, root.issued, root.limits.not_before)
            ceiling = structs.replace(ceiling, expires=expires)
        self.rules = Rules(chain, ceiling)
        self.accounts = Accounts(chain)
        # The policy's budget and rate hold per root grant, as if its signer had written them.
        self.caps = {u: (f"capped:{root.id}:{u}", n) for u, n in ceiling.budget.items()} if ceiling else {}
        self.cap_ticks = [rate_tick(f"capped:{root.id}", ceiling.rate)] if ceiling and ceiling.rate else []
        self.recorded = False
        self._unrevoked_at: object = None
        self._fits = -1

    @cached_property
    def limits(self) -> InForce:
        return in_force([layer.limits for layer in self.rules.layers], self.rules.depth_left)

    @cached_property
    def heading(self) -> bytes:
        """Who acts and under whom, as members of a body."""
        return self.guard.scribe.fields({"chain": self.chain.names})

    @cached_property
    def _expiries(self) -> dict[str, float]:
        """When each layer expires, by the name of the fact that records a refusal for that reason."""
        return {
            f"{EXPIRED}{layer.link or self.chain[0].id}:{layer.limits.expires}": layer.limits.expires
            for layer in self.rules.layers
            if layer.limits.expires is not None
        }

    def new_expiries(self, now: float) -> dict[str, bytes]:
        """Return the facts that keep this chain expired if the clock steps back, unless they are recorded."""
        known = self.guard.stops.expired
        return {fact: b"" for fact, end in self._expiries.items() if end <= now and fact not in known}

    def still_expired(self, tool: str) -> Refusal | None:
        """Refuse a chain with a link that was once refused as expired, whatever the clock says now."""
        for fact, end in self._expiries.items():
            if fact in self.guard.stops.expired:
                return self.rules.standing(tool, end)
        return None

    def record(self, trace: str | None) -> None:
        """Put on record whatever part of the chain the ledger has not seen."""
        if self.recorded:
            return
        guard, chain = self.guard, self.chain
        known = len(chain)
        while known and guard.ledger.fact(f"link:{chain[known - 1].id}") is None:
            known -= 1
        for link in chain.links[known:]:
            refuse_secrets(link.limits)
        if not known and guard.ledger.fact(root := f"root:{chain.human.id}") is None:
            guard.record(
                "root", {"chain": [chain.human.name]}, facts={root: str(chain.human).encode()}, trace=trace
            )
        for depth, link in enumerate(chain.links[known:], known + 1):
            key = f"link:{link.id}"
            with suppress(Conflict):  # another process saw it at the same moment
                guard.record(
                    "delegation",
                    {"chain": [chain.human.name, *(k.holder.name for k in chain.links[:depth])]},
                    link=link.id,
                    trace=trace,
                    marks={key: "1"},
                    ceilings={key: Decimal(1)},
                    facts={key: link.token.encode(), f"holds:{link.holder.id}:{link.id}": b""},
                )
        self.recorded = True

    def revocation(self, stops: Stops, version: object, tool: str) -> Refusal | None:
        if self._unrevoked_at is not version:
            if found := stops.revocations.stopping(self.chain):
                link, signer = found
                because = f"{signer.name} revoked the grant to {link.holder.name}"
                return Refusal("revoked", f"{self.rules.agent} may not call {tool}: {because}", link.id)
            self._unrevoked_at = version
        return None

    def ended(self, doing: str, *, limits_bind: bool = True) -> Refusal | None:
        """Why the chain allows nothing now, on a fresh look: revoked, expired or out of hours."""
        stops = self.guard.stops
        stops.refresh()
        revoked = self.revocation(stops, stops.ceilings, doing)
        if revoked or not limits_bind:
            return revoked
        return self.still_expired(doing) or self.rules.standing(doing, self.guard.clock())

    def capped(self, charges: dict[str, str]) -> dict[str, str]:
        """The marks that count these charges against the policy's budgets."""
        return {self.caps[unit][0]: amount for unit, amount in charges.items() if unit in self.caps}

    def cap_totals(self, charges: dict[str, str]) -> dict[str, Decimal]:
        return dict(self.caps[unit] for unit in charges if unit in self.caps)

    def room_for(self, cost: dict[str, Decimal]) -> dict[str, Decimal]:
        """Ceilings that hold, with nothing charged, only while every budget could bear this cost."""
        cost = {"calls": Decimal(1), **cost}
        budgets = [*self.accounts.budgets, *((key, unit, total) for unit, (key, total) in self.caps.items())]
        return {key: EXACT.subtract(total, cost[unit]) for key, unit, total in budgets if unit in cost}

    def shortfall(self, conflict: Conflict, tool: str, cost: dict[str, Decimal]) -> Refusal | None:
        """The budget or rate that a conflict is about, as a refusal."""
        opening = f"{self.rules.agent} may not call {tool}"
        for layer in self.rules.layers:
            for unit, total in layer.limits.budget.items():
                if conflict.key == (spend_counter(layer.link, unit) if layer.link else self.caps[unit][0]):
                    left = spell(max(Decimal(0), EXACT.subtract(total, conflict.value)))
                    price = "" if unit == "calls" else f" for {spell(cost[unit])} {unit}"
                    reason = (
                        f"{opening}{price}: {layer.who} allowed {spell(total)} {unit}, and {left} are left"
                    )
                    return Refusal("budget", reason, layer.link)
            if conflict.key == (f"rate:{layer.link}" if layer.link else f"capped:{self.chain[0].id}"):
                again = spell_time(float(conflict.value) / 1e6 + 1)
                return Refusal(
                    "rate", f"{opening} before {again}: {layer.who} allowed {layer.limits.rate}", layer.link
                )
        return None

    def check_fits_tools(self) -> None:
        if self._fits != len(tools := self.guard.tools) and self.guard.mode != "disabled":
            check_fit(self.rules.layers, tools, self.guard.policy)
            self._fits = len(tools)
