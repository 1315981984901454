"""Part of step 6: whether untrusted content may be steering a call, so that a human should look at it."""

from typing import NamedTuple

from sayso.authority.refusals import Need
from sayso.authority.rules import Rules
from sayso.pipeline.plan import Plan
from sayso.pipeline.request import CallRequest
from sayso.pipeline.run_state import RunState
from sayso.taint.state import WAYS_FORWARD

_MAX_DOUBTS_SHOWN = 100


class Steering(NamedTuple):
    """What tracing a call's arguments found."""

    need: Need | None = None
    doubtful: list[object] | tuple[()] = ()  # the values that untrusted content may have chosen
    assumes_clean: bool = False  # whether it rests on no process of the trace being tainted


_CLEAN = Steering(assumes_clean=True)
_UNTRACED = Steering()


def trace_steering(request: CallRequest, run: RunState, rules: Rules) -> Steering:
    """Trace the call's arguments to their sources. Those that `owner=` has vouched for count as traced."""
    if run.taint.source is None:
        return _CLEAN
    must_trace = request.tool.is_write and rules.posture == "cautious"
    # A read is traced too, so that a trusted tool cannot hand its doubtful arguments back as trusted.
    if not (must_trace or request.guard.has_trusted_tools):
        return _UNTRACED
    tracing = run.taint.trace(request.call, request.tool.defaults, rules, request.tool.owner_arguments)
    if not must_trace or (tracing.traced and not tracing.untraced):
        return Steering(None, tracing.doubtful)
    need = Need(
        run.taint.explain(tracing),
        rules.approvers,
        rule="posture",
        doubts=run.taint.doubts(tracing, _MAX_DOUBTS_SHOWN),
        advice=WAYS_FORWARD,
    )
    return Steering(need, tracing.doubtful)


def add_taint_terms(plan: Plan, request: CallRequest, run: RunState, steering: Steering) -> None:
    """Add what other processes of the trace must agree with, and what they must learn."""
    if steering.assumes_clean and (request.tool.is_write or request.tool.trusted):
        plan.terms.add(ceilings=run.taint.clean)
    if steering.doubtful and request.tool.is_write:
        plan.terms.add(marks=run.taint.planting())


def note_admitted(plan: Plan, request: CallRequest, run: RunState, steering: Steering) -> None:
    """Update the run's taint once the plan is on record."""
    if steering.doubtful and request.guard.has_trusted_tools:
        run.taint.plant(steering.doubtful)
    if plan.terms.marks:
        run.taint.marked(plan.terms.marks)
