"""Parts of steps 4 and 6: a human's earlier rejection, and using up an approval or holding the call.

A call that a human has rejected never runs without a new answer, unless it is for another end user.
"""

from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw

from sayso.authority.amounts import EXACT, spell
from sayso.authority.approval_rules import sum_at
from sayso.authority.call import Opaque, leaves, loosely, mapped, select
from sayso.authority.needs import RunningTotal, approval_needs, running_totals
from sayso.authority.refusals import Need, Refusal
from sayso.concurrency.blocking import must_wait
from sayso.errors import Held
from sayso.pipeline import charging
from sayso.pipeline.once import one_spelling
from sayso.pipeline.plan import Moment, Plan
from sayso.pipeline.request import CallRequest
from sayso.recording.encoding import encode
from sayso.recording.revocations import Rejection
from sayso.recording.terms import Terms

if TYPE_CHECKING:
    from sayso.oversight.approvals import Approved


def rejection(request: CallRequest, moment: Moment) -> Refusal | None:
    """The refusal of a call that a human has rejected, for this user or in this conversation."""
    rejections = _rejections(request, moment)
    if not rejections:
        return None
    audience = request.guard.approvals.audience(
        moment.actor, _names_conversation(request), request.connection
    )
    can_ask_again = moment.grant is not None and request.guard.enforcing
    for found in rejections:
        if found.refuses(audience) or not can_ask_again:
            because = f"a human rejected this call in entry {found.entry}"
            if found.refuses(audience) and (
                comment := request.guard.recorder.ledger[found.entry].get("comment")
            ):
                because += f', and said: "{comment}"'
            return request.refusal("rejected", because)
    return None


def rejection_needs(request: CallRequest, moment: Moment) -> list[Need]:
    """A new answer, for a call that was rejected in a conversation which may be another customer's."""
    assert moment.grant
    if not _rejections(request, moment):
        return []
    reason = "a human rejected the same call in another conversation"
    return [Need(reason, moment.grant.rules.approvers, rule="rejected")]


def _rejections(request: CallRequest, moment: Moment) -> list[Rejection]:
    found = request.guard.approvals.rejections_of(request.call, request.tool.defaults)
    return [each for each in found if each.may_concern(moment.actor.user)]


def _names_conversation(request: CallRequest) -> bool:
    return request.run is not None and request.run.names_conversation


def rule_needs(request: CallRequest, moment: Moment, terms: Terms) -> list[Need]:
    """The approvals that the links' own rules ask for. Adds the call to their running totals in `terms`."""
    assert moment.grant
    rules = moment.grant.rules
    needs = approval_needs(rules, request.call.tool, request.call.arguments)
    for total in running_totals(rules, request.call.tool):
        if not _add_to_total(total, request, moment, terms):
            needs.append(total.need)
    return needs


def _add_to_total(total: RunningTotal, request: CallRequest, moment: Moment, terms: Terms) -> bool:
    """Whether the total stays within its threshold. If so, the terms hold only while that is true."""
    arguments = request.call.arguments
    recorder = request.guard.recorder
    added = sum_at(arguments, total.path)
    group = select(arguments, total.rule.per.split(".")) if total.rule.per else [""]
    if added is None or group is None or len(group) != 1:
        return False
    if any(leaf is None or type(leaf) is Opaque for leaf in leaves(group)):
        return False
    user = moment.actor.user if total.rule.per_user else ""
    # "A-17" and "a-17 " may well be one order.
    spelled = mapped(group, lambda value: one_spelling(loosely(value)))
    counter = f"{total.counters}{user}:{recorder.redaction.digest_of('total', spelled)}"
    terms.add(marks={counter: spell(added)})
    if EXACT.add(recorder.ledger.store.counter(counter), added) > total.threshold:
        return False
    terms.add(ceilings={counter: total.threshold})
    return True


def with_approval(plan: Plan, request: CallRequest, moment: Moment, needs: list[Need]) -> Plan:
    """The plan for a call with these needs: use up its approval if it has one, and otherwise hold it."""
    from sayso.oversight.approvals import Approved, CallToApprove, Reworded

    assert moment.grant
    needs = _with_honest_advice(needs)
    terms = plan.terms
    chain = moment.grant.chain
    if not request.guard.enforcing:
        held = request.refusal("held", needs[0].reason)._replace(rule=needs[0].rule)
        return Plan("waived", plan.refusal or held, terms)
    must_wait()
    affordable = charging.affordable(request, moment)
    asked = CallToApprove(
        request.call,
        request.tool.defaults,
        chain,
        moment.actor,
        _names_conversation(request),
        needs,
        affordable,
        request.connection,
    )
    answer = request.guard.approvals.ask(asked, moment.now)
    if isinstance(answer, Refusal):
        return Plan("denied", answer, Terms())
    if isinstance(answer, Reworded):
        return Plan("denied", answer.refusal, answer.terms)
    if isinstance(answer, Approved):
        terms.include(answer.terms)
        exact = {**(plan.exact or {}), **_evidence(request, answer)}
        return Plan(plan.status, plan.refusal, terms, {"approved_by": answer.by}, exact)

    # Nobody should be asked about a call that would be refused anyway, such as for a spent budget.
    # So the hold commits only if the call's own terms would hold too, though it applies none of them.
    held_terms = Terms(terms.ceilings_before_marks())
    held_terms.add(ceilings=affordable)
    held_terms.include(answer.terms)
    reason = f"{chain.holder.name} needs approval to call {request.tool.name}: {answer.reason}"
    refusal = Refusal("held", reason, rule=needs[0].rule)
    return Plan("held", refusal, held_terms, None, {"hold": answer.hold.id}, answer.hold, needs)


def _with_honest_advice(needs: list[Need]) -> list[Need]:
    """Offer no fix as enough while another rule, which no fix clears, would still hold the call."""
    remaining = ", ".join(dict.fromkeys(need.rule for need in needs if need.rule and not need.fixes))
    if not remaining:
        return needs
    caveat = f"It would then still need approval, under {remaining}"
    return [
        need._replace(advice=f"{need.advice}. {caveat}", fixes=()) if need.fixes else need for need in needs
    ]


def _evidence(request: CallRequest, approved: "Approved") -> dict[str, Any]:
    """What an approved call's entry says about its approval.

    The approved arguments are equal to the held call's, so they go on record in that entry's very spelling.
    Verification can then compare the two, however this process orders, writes or redacts them.
    """
    exact: dict[str, Any] = {"hold": approved.hold}
    arguments = approved.recorded
    if approved.scope != "call":
        exact["scope"] = approved.scope
    if arguments is None:
        return exact
    if approved.scope != "call":
        call = request.call
        given = request.recorded or call.arguments
        redacted = request.guard.recorder.redaction.arguments(given, encode(given))
        own = msgspec.json.decode(redacted, type=dict[str, Raw])
        arguments = {name: value for name, value in arguments.items() if name not in call.content}
        arguments |= {name: value for name, value in own.items() if name in call.content}
    return {**exact, "arguments": arguments}


def note_exemption(plan: Plan, request: CallRequest) -> None:
    """Say on record why `restricted` does not hold a call. Verification takes any other for a write."""
    if not request.tool.is_write:
        plan.exact = {**(plan.exact or {}), "effect": "read"}
    elif request.within_write:
        plan.exact = {**(plan.exact or {}), "within_write": True}


def announce(plan: Plan, request: CallRequest, moment: Moment, entry: int) -> Held:
    """Follow up on a hold that is now on record, and return the error to raise."""
    assert plan.hold
    assert plan.refusal
    if plan.hold.entry < 0:
        request.guard.approvals.announce(plan.hold, entry, moment.now)
    advice = [f"A human can run `sayso approve {plan.hold.id}`; then repeat the very same call"]
    advice += [need.advice for need in plan.needs if need.advice]
    lines = [fix for need in plan.needs for fix in need.fixes]
    fixes = [request.redacted(line) for line in lines]
    if fixes != lines:
        advice.append(
            f"A value in that advice is redacted, so copy it from `sayso approve {plan.hold.id} --show`"
        )
    return Held(
        request.redacted(plan.refusal.reason),
        id=plan.hold.id,
        entry=entry,
        advice=request.redacted(". ".join(advice)),
        rules=[need.rule for need in plan.needs if need.rule],
        fixes=fixes,
    )
