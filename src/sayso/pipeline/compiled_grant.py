"""A verified chain together with the guard's policy, compiled once and shared by every run under it.

The policy acts as one more link. Its budgets and its rate hold for each root grant, as if the root's signer
had written them. They are called caps here, and have counters of their own.
"""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from msgspec import Raw

from sayso.authority.amounts import EXACT, ONE, ZERO, spell
from sayso.authority.chain import Chain
from sayso.authority.limits import Limits
from sayso.authority.narrowing import InForce, in_force
from sayso.authority.policy import Policy
from sayso.authority.refusals import Refusal, refusal_of
from sayso.authority.rules import Layer, Rules
from sayso.authority.times import spell_time
from sayso.ledger.accounts import Account, Accounts, Payer, rate_tick
from sayso.ledger.store import Conflict
from sayso.recording.chains import record_chain
from sayso.recording.encoding import encode
from sayso.recording.recorder import Recorder
from sayso.recording.revocations import EXPIRED
from sayso.recording.terms import Actor


class Budget(NamedTuple):
    """One budget of one link, or one cap of the policy."""

    account: Account
    layer: Layer
    unit: str
    total: Decimal

    def resets(self, now: float) -> float | None:
        """When the period that `now` is in ends, or None if the budget does not recur."""
        recurring = self.account.allowance.recurring
        return recurring.period(now).end if recurring else None


class CompiledGrant:
    """The rules, budgets and rates of one chain under one guard."""

    def __init__(self, recorder: Recorder, chain: Chain, policy: Policy | None) -> None:
        self.chain = chain
        self._recorder = recorder
        ceiling = _ceiling_for(chain, policy)
        self.rules = Rules(chain, ceiling)
        self.accounts = Accounts(chain)
        self._cap_window = f"capped:{chain[0].lineage}"
        self._lineages = {link.id: link.lineage for link in chain}
        self.budgets = list(self._all_budgets())
        self.caps = [budget for budget in self.budgets if not budget.layer.link]
        self.varies = not all(budget.account.only_counter for budget in self.budgets)  # from payer to payer
        self._needs_trace = any(layer.limits.per_trace for layer in self.rules.layers)
        self.per_user = next(
            (each for each in self.budgets if each.account.allowance.scope == "per_user"), None
        )
        self.cap_ticks = [rate_tick(self._cap_window, ceiling.rate)] if ceiling and ceiling.rate else []
        self._is_recorded = False
        self._unrevoked_under: object = None  # the view of the revocations in which the chain was last clear
        self.tools_checked = -1  # how many tools the guard had when the limits were checked against them

    def _all_budgets(self) -> Iterator[Budget]:
        for layer in self.rules.layers:
            lineage = self._lineages.get(layer.link, self.chain[0].lineage)
            for allowance in layer.limits.allowances():
                account = Account(lineage, allowance, is_cap=not layer.link)
                yield Budget(account, layer, allowance.unit, allowance.total)

    @cached_property
    def budgets_to_watch(self) -> list[Budget]:
        """The budgets that raise alerts: all but the policy's caps that repeat the root link's."""
        repeated = list(self.chain[0].limits.allowances())
        return [each for each in self.budgets if each.layer.link or each.account.allowance not in repeated]

    @cached_property
    def limits(self) -> InForce:
        """What all the links and the policy come to."""
        return in_force([layer.limits for layer in self.rules.layers], self.rules.depth_left)

    @cached_property
    def names(self) -> Raw:
        """The names along the chain, as they go on record."""
        return self._recorder.names(self.chain)

    def record(self, trace_id: str | None) -> None:
        """Put on record whatever part of the chain the ledger has not seen."""
        if not self._is_recorded:
            record_chain(self._recorder, self.chain, trace_id)
            self._is_recorded = True

    # Whether it still stands

    def revocation(self, doing: str, view: object) -> Refusal | None:
        """Why the chain is revoked, if it is. `view` is the `Stops.ceilings` that the caller will commit."""
        if self._unrevoked_under is view:
            return None
        if found := self._recorder.stops.revocations.stopping(self.chain):
            link, signer = found
            because = f"{signer.name} revoked the grant to {link.holder.name}"
            return refusal_of(self.rules.agent, doing, "revoked", because)._replace(link=link.id)
        self._unrevoked_under = view
        return None

    def is_revoked(self) -> bool:
        """Whether the chain is revoked, on a fresh look."""
        stops = self._recorder.stops
        stops.refresh()
        return stops.revocations.stopping(self.chain) is not None

    def why_ended(self, doing: str) -> Refusal | None:
        """Why the chain allows nothing now, on a fresh look: it is revoked, expired or out of hours."""
        stops = self._recorder.stops
        stops.refresh()
        return self.revocation(doing, stops.ceilings) or self.out_of_time(doing)

    def out_of_time(self, doing: str) -> Refusal | None:
        """Why the chain's own limits allow nothing at this moment, if they do not."""
        return self.still_expired(doing) or self.rules.standing(doing, self._recorder.clock())

    @cached_property
    def _expiries(self) -> dict[str, float]:
        """When each layer expires, by the name of the fact that records a refusal for that reason."""
        return {
            f"{EXPIRED}{layer.link or self.chain[0].id}:{layer.limits.expires}": layer.limits.expires
            for layer in self.rules.layers
            if layer.limits.expires is not None
        }

    def new_expiries(self, now: float) -> dict[str, bytes]:
        """The facts that keep this chain expired if the clock steps back, unless they are on record."""
        known = self._recorder.stops.expired
        return {fact: b"" for fact, end in self._expiries.items() if end <= now and fact not in known}

    def still_expired(self, doing: str) -> Refusal | None:
        """Refuse a chain with a link that was once refused as expired, whatever the clock says now."""
        for fact, end in self._expiries.items():
            if fact in self._recorder.stops.expired:
                return self.rules.standing(doing, end)
        return None

    # Budgets and rates

    def payer(self, actor: Actor, now: float) -> Payer:
        """What picks the counters for a call that this actor makes now."""
        trace = ""
        if self._needs_trace:
            trace = self._recorder.redaction.digest(b"conversation:" + encode(actor.trace))
        return Payer(actor.user, trace, int(now * 1e6) // 1_000_000)  # rounded as a leaf's time is

    def refusal_without_user(self, tool: str, per_user: Budget) -> Refusal:
        """Why a run that serves no user may not make calls under a budget for each user."""
        allowance = per_user.account.allowance
        because = (
            f"allowed {allowance}, and this run has no user. Name one with `guard.acting(..., user=...)`,"
            " or with `user=` on a framework's adapter"
        )
        return self.rules.refusal("no_user", tool, per_user.layer, because, rule=allowance.rule)

    def cap_marks(self, charges: Mapping[str, str], payer: Payer) -> dict[str, str]:
        """The marks that count these charges against the policy's budgets."""
        return {cap.account.counter(payer): charges[cap.unit] for cap in self.caps if cap.unit in charges}

    def can_afford(self, cost: Mapping[str, Decimal], payer: Payer) -> dict[str, Decimal]:
        """Ceilings that check that each budget can afford one call at `cost`, without spending it."""
        cost = {"calls": ONE, **cost}
        return {
            budget.account.counter(payer): EXACT.subtract(budget.total, cost[budget.unit])
            for budget in self.budgets
            if budget.unit in cost
        }

    def shortfall(
        self, conflict: Conflict, tool: str, cost: Mapping[str, Decimal], payer: Payer
    ) -> Refusal | None:
        """The refusal for a conflict, if the conflict is about one of these budgets or rates."""
        for budget in self.budgets:
            account, layer, unit, total = budget
            if conflict.key == account.counter(payer):
                left = max(ZERO, EXACT.subtract(total, conflict.value))
                doing = tool if unit == "calls" else f"{tool} for {spell(cost[unit])} {unit}"
                because = f"allowed {account.allowance}, and {spell(left)} are left"
                if resets := budget.resets(payer.second):
                    because += f" until {spell_time(resets)}"
                return self.rules.refusal("budget", doing, layer, because, rule=account.allowance.rule)
        for layer in self.rules.layers:
            if conflict.key == (f"rate:{self._lineages[layer.link]}" if layer.link else self._cap_window):
                doing = f"{tool} before {spell_time(float(conflict.value) / 1e6 + 1)}"
                return self.rules.refusal("rate", doing, layer, f"allowed {layer.limits.rate}", rule="rate")
        return None


def _ceiling_for(chain: Chain, policy: Policy | None) -> Limits | None:
    """The policy's limits. Its `ttl` counts from when the root link was signed."""
    if policy is None:
        return None
    if policy.ttl is None:
        return policy.ceiling
    root = chain[0]
    return policy.ceiling.lasting(policy.ttl, max(root.issued, root.limits.not_before or 0))
