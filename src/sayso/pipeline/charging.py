"""Step 7 and part of step 13: charging a call to every budget and rate along its chain, and settling it."""

from collections.abc import Iterable, Mapping
from decimal import Decimal

from sayso.authority.amounts import spell
from sayso.authority.refusals import Refusal
from sayso.ledger.accounts import Payer
from sayso.ledger.store import Conflict
from sayso.pipeline.compiled_grant import Budget
from sayso.pipeline.plan import Moment, Plan
from sayso.pipeline.request import CallRequest
from sayso.recording.terms import Terms

_ONE_CALL = {"calls": "1"}


def charge(plan: Plan, request: CallRequest, moment: Moment) -> None:
    """Add an admitted call's charges to its plan. Only an allowed call is bound by the totals."""
    terms = plan.terms
    grant = moment.grant
    charges = _ONE_CALL
    if cost := request.call.cost:
        charges = {**_ONE_CALL, **{unit: spell(amount) for unit, amount in cost.items()}}
    terms.charges = charges
    if grant:
        terms.accounts = grant.accounts
        terms.ticks = grant.cap_ticks
        if grant.caps or grant.varies:
            payer = grant.payer(moment.actor, moment.now)
            terms.trace = payer.trace
            terms.add(marks=grant.cap_marks(charges, payer))
            if plan.status == "allowed":
                terms.add(ceilings=_totals(grant.caps, charges, payer))


def settle(terms: Terms, charges: dict[str, str], decided: Moment, *, must_fit: bool) -> None:
    """Add the difference between a call's reservation and its real cost to its outcome's terms.

    It goes to the period in which the call was decided, even if another has begun since.
    """
    terms.charges = charges
    if grant := decided.grant:
        payer = grant.payer(decided.actor, decided.now)
        terms.accounts = grant.accounts
        if grant.varies:
            terms.trace = payer.trace
            terms.reserved = payer.second
        terms.add(marks=grant.cap_marks(charges, payer))
        if must_fit:
            terms.add(ceilings=_totals(grant.budgets, charges, payer))


def _totals(budgets: Iterable[Budget], charges: Mapping[str, str], payer: Payer) -> dict[str, Decimal]:
    """The ceilings that keep these charges within these budgets."""
    return {budget.account.counter(payer): budget.total for budget in budgets if budget.unit in charges}


def affordable(request: CallRequest, moment: Moment) -> dict[str, Decimal]:
    """Ceilings that check that each budget can afford the call, without spending anything."""
    if moment.grant is None:
        return {}
    return moment.grant.can_afford(request.call.cost, moment.grant.payer(moment.actor, moment.now))


def shortfall(conflict: Conflict, tool: str, cost: Mapping[str, Decimal], moment: Moment) -> Refusal | None:
    """The refusal for a conflict, if the conflict is about a budget or a rate."""
    if moment.grant is None:
        return None
    return moment.grant.shortfall(conflict, tool, cost, moment.grant.payer(moment.actor, moment.now))


def lacking_budget(request: CallRequest, moment: Moment) -> Refusal | None:
    """The refusal for the first budget that cannot afford the call right now."""
    for counter, most in affordable(request, moment).items():
        spent = request.guard.recorder.ledger.store.counter(counter)
        if spent > most:
            return shortfall(Conflict(counter, spent), request.tool.name, request.call.cost, moment)
    return None
