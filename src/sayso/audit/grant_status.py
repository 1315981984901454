"""Where a grant stands: its chain, the limits in force, and what is left of each budget."""

from decimal import Decimal
from typing import Any

from sayso.authority.amounts import EXACT, ZERO, spell
from sayso.authority.chain import Chain
from sayso.authority.times import spell_time
from sayso.pipeline import CompiledGrant, GuardState


def grant_status(guard: GuardState, chain: Chain) -> dict[str, Any]:
    """JSON-ready. `status` is `active`, or the code with which any call would now be refused."""
    grant = CompiledGrant(guard.recorder, chain, guard.policy)
    ledger = guard.recorder.ledger
    refusal = grant.why_ended("a tool")
    spent = [{unit: ledger.spent(link, unit) for unit in link.limits.budget} for link in chain]
    left: dict[str, Decimal] = {}
    for budget in grant.budgets:
        remainder = max(ZERO, EXACT.subtract(budget.total, ledger.store.counter(budget.counter)))
        left[budget.unit] = min(remainder, left.get(budget.unit, remainder))
    limits = grant.limits
    return {
        "id": chain.id,
        "status": refusal.code if refusal else "active",
        "reason": refusal and refusal.reason,
        "human": str(chain.human),
        "holder": str(chain.holder),
        "chain": [
            {
                "id": link.id,
                "issuer": link.issuer.name,
                "holder": link.holder.name,
                "issued": spell_time(link.issued),
                "budget": {unit: spell(total) for unit, total in link.limits.budget.items()},
                "spent": {unit: spell(amount) for unit, amount in used.items()},
            }
            for link, used in zip(chain, spent, strict=True)
        ],
        "limits": {
            "not_before": limits.not_before and spell_time(limits.not_before),
            "expires": limits.expires and spell_time(limits.expires),
            "windows": [" or ".join(map(str, group)) or "never" for group in limits.windows],
            "posture": limits.posture,
            "tools": {
                name: {path: " and ".join(map(str, rules)) for path, rules in arguments.items()}
                for name, arguments in limits.tools.items()
            },
            "budget": {unit: spell(total) for unit, total in limits.budget.items()},
            "rates": limits.rates,
            "depth": limits.depth,
            "hosts": limits.hosts,
            "models": limits.models,
            "pinned": limits.pinned,
            "approval": limits.approval,
            "traits": {name: given for link in chain for name, given in link.limits.traits.items()},
        },
        "left": {unit: spell(left[unit]) for unit in limits.budget},
    }
