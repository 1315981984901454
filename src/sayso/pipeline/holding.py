"""Parts of steps 4 and 6: a human's earlier rejection, and using up an approval or holding the call."""

from sayso.authority.needs import approval_needs
from sayso.authority.refusals import Need, Refusal
from sayso.concurrency.blocking import must_wait
from sayso.errors import Held
from sayso.pipeline import charging
from sayso.pipeline.plan import Moment, Plan
from sayso.pipeline.request import CallRequest
from sayso.recording.terms import Terms


def rejection(request: CallRequest, moment: Moment) -> Refusal | None:
    """The refusal of a call that a human has rejected, if that rejection still stands."""
    entry = request.guard.approvals.rejection_of(request.call, request.tool.defaults)
    if entry is None:
        return None
    return request.refusal("rejected", f"a human rejected this very call in entry {entry}")


def rule_needs(request: CallRequest, moment: Moment, terms: Terms) -> list[Need]:
    """The approvals that the links' own rules ask for."""
    assert moment.grant
    return approval_needs(moment.grant.rules, request.call)


def with_approval(plan: Plan, request: CallRequest, moment: Moment, needs: list[Need]) -> Plan:
    """The plan for a call with these needs: use up its approval if it has one, and otherwise hold it."""
    from sayso.oversight.approvals import Approved, CallToApprove

    assert moment.grant
    terms, chain = plan.terms, moment.grant.chain
    if not request.guard.enforcing:
        held = request.refusal("held", needs[0].reason)._replace(rule=needs[0].rule)
        return Plan("waived", plan.refusal or held, terms)
    must_wait()
    asked = CallToApprove(request.call, request.tool.defaults, chain, moment.actor.run, needs)
    answer = request.guard.approvals.ask(asked, moment.now)
    if isinstance(answer, Refusal):
        return Plan("denied", answer, Terms())
    if isinstance(answer, Approved):
        terms.include(answer.terms)
        return Plan(plan.status, plan.refusal, terms, {"approved_by": answer.by}, {"hold": answer.hold})

    # Nobody should be asked about a call that would be refused anyway, such as for a spent budget.
    # So the hold commits only if the call's own terms would hold too, though it applies none of them.
    held_terms = Terms(terms.ceilings_before_marks())
    held_terms.add(ceilings=charging.affordable(request, moment))
    held_terms.include(answer.terms)
    reason = f"{chain.holder.name} needs approval to call {request.tool.name}: {answer.reason}"
    refusal = Refusal("held", reason, rule=needs[0].rule)
    return Plan("held", refusal, held_terms, None, {"hold": answer.hold.id}, answer.hold, needs)


def announce(plan: Plan, request: CallRequest, moment: Moment, entry: int) -> Held:
    """Follow up on a hold that is now on record, and return the error to raise."""
    assert plan.hold
    assert plan.refusal
    if plan.hold.entry < 0:
        request.guard.approvals.announce(plan.hold, entry, moment.now)
    advice = [f"A human can run `sayso approve {plan.hold.id}`; then repeat the very same call"]
    advice += [need.advice for need in plan.needs if need.advice]
    return Held(
        request.redacted(plan.refusal.reason),
        id=plan.hold.id,
        entry=entry,
        advice=request.redacted(". ".join(advice)),
        rules=[need.rule for need in plan.needs if need.rule],
    )
