"""Part of step 6: whether untrusted content may be steering a call, so that a human should look at it."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from sayso.authority.refusals import Need
from sayso.authority.rules import Rules
from sayso.pipeline.plan import Plan
from sayso.pipeline.request import CallRequest
from sayso.pipeline.run_state import RunState
from sayso.pipeline.system_effects import judged_arguments
from sayso.taint.tracing import CallToTrace

MAX_CHOICE = 100  # the bits that a conversation may signal by its choice among a stranger's links


class Steering(NamedTuple):
    """What tracing a call's arguments found."""

    need: Need | None = None
    doubtful: Sequence[object] = ()  # the values that untrusted content may have chosen
    assumes_clean: bool = False  # whether it rests on no process of the trace being tainted
    choice: int = 0  # the bits to count toward `MAX_CHOICE`


_CLEAN = Steering(assumes_clean=True)
_UNTRACED = Steering()


def trace_steering(request: CallRequest, run: RunState, rules: Rules) -> Steering:
    """Trace the call's arguments to their sources. Those that `owner=` has vouched for count as traced."""
    if run.taint.source is None:
        return _CLEAN
    tool = request.tool
    has_trusted_tools = request.guard.has_trusted_tools
    must_trace = tool.is_write and rules.posture == "cautious"
    # A read is traced too, so that a trusted tool cannot hand its doubtful arguments back as trusted.
    if not (must_trace or has_trusted_tools):
        return _UNTRACED
    store = request.guard.recorder.ledger.store
    choice_left = MAX_CHOICE - int(store.counter(_choice_counter(run))) if tool.effect == "fetch" else 0
    subject = CallToTrace(
        request.call,
        rules,
        tool.defaults,
        owned=tool.owner_arguments,
        any_links=tool.traits.any_links or frozenset(),
        usual=tool.traits.usual or {},
        judged=judged_arguments(request, rules),
        is_described=tool.is_described,
        choice_left=choice_left,
    )
    tracing = run.taint.trace(subject, store, has_trusted_tools=has_trusted_tools)
    if not must_trace:
        return Steering(None, tracing.doubtful)
    if tracing.passes:
        return Steering(None, tracing.doubtful, choice=tracing.choice)
    why = run.taint.explain(tracing)
    need = Need(
        why.reason, rules.approvers, rule="posture", doubts=why.doubts, advice=why.advice, fixes=why.fixes
    )
    return Steering(need, tracing.doubtful)


def _choice_counter(run: RunState) -> str:
    return f"choice:{run.digest_in_trace(run.user_tag.encode())}"


def add_taint_terms(plan: Plan, request: CallRequest, run: RunState, steering: Steering) -> None:
    """Add what other processes of the trace must agree with, and what they must learn."""
    if steering.assumes_clean and (request.tool.is_write or request.tool.trusted):
        plan.terms.add(ceilings=run.taint.clean)
    if steering.doubtful and request.tool.is_write:
        marks = run.taint.planting()
        notes = run.taint.notes(marks, with_prose=request.guard.has_trusted_tools, planting=steering.doubtful)
        plan.terms.add(marks=marks, facts=notes)
    if steering.choice:
        counter = _choice_counter(run)
        plan.terms.add(marks={counter: str(steering.choice)}, ceilings={counter: Decimal(MAX_CHOICE)})


def note_admitted(plan: Plan, request: CallRequest, run: RunState, steering: Steering) -> None:
    """Update the run's taint once the plan is on record."""
    if steering.doubtful and request.guard.has_trusted_tools:
        run.taint.plant(steering.doubtful)
    run.taint.note_fetched(request.call)
    if plan.terms.marks or plan.terms.facts:
        run.taint.marked(plan.terms.marks or (), plan.terms.facts)
