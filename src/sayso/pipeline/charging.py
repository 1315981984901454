"""Step 7 and part of step 13: charging a call to every budget and rate along its chain, and settling it."""

from collections.abc import Mapping
from decimal import Decimal

from sayso.authority.amounts import spell
from sayso.authority.refusals import Refusal
from sayso.ledger.store import Conflict
from sayso.pipeline.plan import Moment, Plan
from sayso.pipeline.request import CallRequest
from sayso.recording.terms import Terms

_ONE_CALL = {"calls": "1"}


def charge(plan: Plan, request: CallRequest, moment: Moment) -> None:
    """Add an admitted call's charges to its plan. Only an allowed call is bound by the totals."""
    terms, grant = plan.terms, moment.grant
    charges = _ONE_CALL
    if cost := request.call.cost:
        charges = {**_ONE_CALL, **{unit: spell(amount) for unit, amount in cost.items()}}
    terms.charges = charges
    if grant:
        terms.accounts = grant.accounts
        terms.ticks = grant.cap_ticks
        if grant.caps:
            terms.add(marks=grant.cap_marks(charges))
            if plan.status == "allowed":
                terms.add(ceilings=grant.cap_ceilings(charges))


def settle(terms: Terms, charges: dict[str, str], decided: Moment, *, must_fit: bool) -> None:
    """Add the difference between a call's reservation and its real cost to its outcome's terms."""
    terms.charges = charges
    if grant := decided.grant:
        terms.accounts = grant.accounts
        terms.add(marks=grant.cap_marks(charges))
        if must_fit:
            terms.add(ceilings={each.counter: each.total for each in grant.budgets if each.unit in charges})


def affordable(request: CallRequest, moment: Moment) -> dict[str, Decimal]:
    """Ceilings that check that each budget can afford the call, without spending anything."""
    return moment.grant.can_afford(request.call.cost) if moment.grant else {}


def shortfall(conflict: Conflict, tool: str, cost: Mapping[str, Decimal], moment: Moment) -> Refusal | None:
    """The refusal for a conflict, if the conflict is about a budget or a rate."""
    return moment.grant.shortfall(conflict, tool, cost) if moment.grant else None


def lacking_budget(request: CallRequest, moment: Moment) -> Refusal | None:
    """The refusal for the first budget that cannot afford the call right now."""
    for counter, most in affordable(request, moment).items():
        spent = request.guard.recorder.ledger.store.counter(counter)
        if spent > most:
            return shortfall(Conflict(counter, spent), request.tool.name, request.call.cost, moment)
    return None
