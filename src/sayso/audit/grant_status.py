"""Where a grant stands: its chain, the limits in force, and what is left of each budget. It only reads."""

from decimal import Decimal
from typing import Any

from sayso.authority.amounts import EXACT, ZERO, spell
from sayso.authority.approval_rules import Approval
from sayso.authority.chain import Chain
from sayso.authority.narrowing import InForce
from sayso.authority.revocation import Revocations
from sayso.authority.times import spell_time
from sayso.ledger.accounts import Payer
from sayso.pipeline import Budget, CompiledGrant, GuardState
from sayso.recording.recorder import Recorder
from sayso.recording.revocations import REVOKED


def grant_status(
    guard: GuardState, chain: Chain, *, user: str | None = None, trace_id: str | None = None
) -> dict[str, Any]:
    """JSON-ready. `status` is `active`, or the code with which any call would now be refused.

    Budgets for each user or conversation show what is left for `user` and `trace_id`, if those are given.
    """
    recorder = guard.recorder
    grant = CompiledGrant(recorder, chain, guard.policy)
    refusal = grant.why_ended("a tool")
    now = recorder.clock()
    actor = recorder.actor(trace_id, user="" if user is None else recorder.redaction.user_tag(user))
    payer = grant.payer(actor, now)
    is_known = {"budget": True, "per_user": user is not None, "per_trace": trace_id is not None}
    budgets = [
        _budget_status(recorder, chain, budget, payer, is_known[budget.account.allowance.scope])
        for budget in grant.budgets
    ]
    return {
        "id": chain.id,
        "lineage": chain.lineage,
        "status": refusal.code if refusal else "active",
        "reason": refusal and refusal.reason,
        "revoked": _revocation(recorder, chain) if refusal and refusal.code == "revoked" else None,
        "human": str(chain.human),
        "holder": str(chain.holder),
        "chain": [
            {
                "id": link.id,
                "lineage": link.lineage,
                "issuer": link.issuer.name,
                "holder": link.holder.name,
                "issued": spell_time(link.issued),
                "budget": _shared(budgets, link.id, "total"),
                "spent": _shared(budgets, link.id, "spent"),
            }
            for link in chain
        ],
        "limits": _limits(chain, grant.limits),
        "budgets": budgets,
        "left": _least_left(budgets),
    }


def _budget_status(
    recorder: Recorder, chain: Chain, budget: Budget, payer: Payer, is_known: bool
) -> dict[str, Any]:
    allowance = budget.account.allowance
    recurring = allowance.recurring
    resets = budget.resets(payer.second)
    link = next((link for link in chain if link.id == budget.layer.link), chain[0])
    status = {
        "text": str(allowance),
        "scope": allowance.scope,
        "unit": budget.unit,
        "total": spell(budget.total),
        "every": recurring and recurring.every,
        "zone": recurring and recurring.zone,
        "resets": resets and spell_time(resets),
        "link": budget.layer.link,
        "set_by": budget.layer.who,
        "shared_with": f"{link.holder.name} and its delegates",
        "spent": None,
        "left": None,
    }
    if is_known:
        spent = recorder.ledger.store.counter(budget.account.counter(payer))
        status["spent"] = spell(spent)
        status["left"] = spell(max(ZERO, EXACT.subtract(budget.total, spent)))
    return status


def _shared(budgets: list[dict[str, Any]], link: str, figure: str) -> dict[str, str]:
    return {
        each["unit"]: each[figure] for each in budgets if (each["link"], each["scope"]) == (link, "budget")
    }


def _least_left(budgets: list[dict[str, Any]]) -> dict[str, str]:
    """The most that one call could cost now, in each unit. An unnamed user is one who has spent nothing."""
    least: dict[str, str] = {}
    for each in budgets:
        left = each["left"] or each["total"]
        least[each["unit"]] = min(left, least.get(each["unit"], left), key=Decimal)
    return least


def _revocation(recorder: Recorder, chain: Chain) -> dict[str, Any] | None:
    """The first revocation that stopped the chain. Its `reason` is None once it has been erased."""
    for fact in sorted(recorder.ledger.store.facts(REVOKED), key=lambda fact: fact.entry):
        alone = Revocations()
        alone.add((fact.value or b"").decode())
        if found := alone.stopping(chain):
            link, signer = found
            entry = recorder.ledger[fact.entry]
            when = spell_time(entry.time)
            reason = entry.get("reason")
            return {"by": signer.name, "at": when, "reason": reason, "link": link.id, "entry": fact.entry}
    return None


def _limits(chain: Chain, limits: InForce) -> dict[str, Any]:
    return {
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
        "approval_rules": _approval_rules(chain),
        "traits": {name: given for link in chain for name, given in link.limits.traits.items()},
    }


def _approval_rules(chain: Chain) -> list[str]:
    """Each link's approval rules in words, without repeats."""
    rules = (item for link in chain for item in link.limits.approval.items())
    return list(dict.fromkeys(f"{tool}  {_when_held(rule)}" for tool, rule in rules))


def _when_held(rule: Approval) -> str:
    groups = [name for name in (rule.per, "user" if rule.per_user else "") if name]
    for_each = f" for one {' and '.join(groups)}" if groups else ""
    conditions = [f"{path} is above {threshold}" for path, threshold in rule.above.items()]
    conditions += [f"the total of {path}{for_each} is above {total}" for path, total in rule.total.items()]
    return f"when {' or '.join(conditions)}" if conditions else "always"
