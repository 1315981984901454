"""The ways into the pipeline: decide a request, preview it, or resume a decision to report its outcome."""

import time
from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import structs

from sayso.concurrency import loops
from sayso.concurrency.blocking import WouldBlock, without_waiting
from sayso.errors import Held
from sayso.ledger.entry import Entry
from sayso.oversight import waiting
from sayso.oversight.release import once_key_of
from sayso.pipeline.admission import Admission
from sayso.pipeline.compiled_grant import CompiledGrant
from sayso.pipeline.guard_state import GuardState
from sayso.pipeline.outcome import AlreadyReported, OpenCall, answered_counter
from sayso.pipeline.plan import Moment
from sayso.pipeline.request import CallRequest, Decision
from sayso.pipeline.run_state import RunState
from sayso.pipeline.tool import Tool

if TYPE_CHECKING:
    from sayso.screen import Channel


def preview(request: CallRequest, *, limits_only: bool = False) -> Decision:
    """Say whether a call would be allowed now, without recording, charging or holding it.

    The answer is advice. It leaves out rates, `once` and the user's own checks, which only `decide` settles.
    With `limits_only` it does not read the ledger, so it also leaves out revocations, budgets and approvals.
    """
    admission = Admission(request)
    return admission.preview_limits() if limits_only else admission.preview()


def decide(request: CallRequest, *, wait: bool = True) -> Decision:
    """Record the decision on a call. Raises `Denied` or `Held` unless its tool may run.

    A held call waits for a human as long as its run allows, unless `wait` is off or a loop would stall.
    """
    admission = Admission(request)
    deadline = None
    while True:
        try:
            decision = admission.decide()
        except Held as held:
            timeout = request.run.wait if request.run and wait and not loops.on_loop() else 0
            deadline = deadline or time.monotonic() + timeout
            left = deadline - time.monotonic()
            # Whatever ends the hold, the call is decided again. A twin may have used the approval first.
            if left <= 0 or waiting.wait(partial(request.guard.approvals.state, held.id), left) == "waiting":
                raise
        else:
            if admission.flush_is_due:
                admission.flush(decision)
            if deadline:
                _refuse_if_changed(decision)
            return decision


def _decide_and_flush(admission: Admission, loop: loops.Loop | None) -> Decision:
    decision = admission.decide(loop)
    return admission.flush(decision) if admission.flush_is_due else decision


async def decide_async(request: CallRequest) -> Decision:
    """Like `decide`, on an event loop, which is never stalled."""
    admission = Admission(request)
    deadline = None
    while True:
        try:
            return await _decide_on_loop(admission)
        except Held as held:
            deadline = deadline or time.monotonic() + (request.run.wait if request.run else 0)
            left = deadline - time.monotonic()
            look = partial(request.guard.approvals.state, held.id)
            if left <= 0 or await waiting.wait_async(look, left) == "waiting":
                raise


async def _decide_on_loop(admission: Admission) -> Decision:
    """Decide on the spot if possible, and leave only the waiting to a thread."""
    try:
        decision = without_waiting(admission.decide)
    except WouldBlock:
        decision = None
    if decision is None:
        in_thread = partial(_decide_and_flush, admission, loops.current_loop())
        decision = await loops.off_loop(in_thread, _withdraw_cancelled)
    elif admission.flush_is_due:
        decision = await loops.off_loop(
            partial(admission.flush, decision), _withdraw_cancelled, in_order=True
        )
    else:
        return decision
    await loops.patiently(partial(_refuse_if_changed, decision))  # other tasks have run meanwhile
    return decision


def _withdraw_cancelled(decision: Decision) -> None:
    OpenCall(decision).withdraw("it was cancelled")


def _refuse_if_changed(decision: Decision) -> None:
    if not decision.request.is_unchanged():
        refusal = decision.request.refusal("changed", "its arguments changed while it waited")
        OpenCall(decision).withdraw(refusal.reason)
        raise refusal.as_error(entry=decision.entry)


def admit(request: CallRequest, *, wait: bool = True) -> OpenCall:
    """Decide a call, and open it so that its outcome can be reported."""
    return OpenCall(decide(request, wait=wait))


async def admit_async(request: CallRequest) -> OpenCall:
    """Like `admit`, on an event loop."""
    return OpenCall(await decide_async(request))


def resume(run: RunState, tool: Tool, admitted: Entry, doubtful: Sequence[Any] = ()) -> OpenCall:
    """Open an earlier decision again from its entry alone, whichever process made it, to report its outcome.

    `run` must act in the same trace. Whatever grant it has now, the outcome goes to the one that admitted
    the call. `doubtful` is `Decision.doubtful`, if the caller has kept it.
    Raises `AlreadyReported`, now or when the outcome is recorded, if the call has been resumed and ended.
    """
    if run.guard.recorder.ledger.store.counter(answered_counter(admitted.index)):
        raise AlreadyReported
    leaf = admitted.leaf
    charged = {unit: Decimal(amount) for unit, amount in (leaf.charges or {}).items()}
    actor = structs.replace(run.actor, run=leaf.run, link=leaf.link, user=leaf.user)
    grant = run.grant
    if leaf.link != grant.chain.id:
        recorder = run.guard.recorder
        grant = CompiledGrant(recorder, recorder.ledger.chain(leaf.link), run.guard.policy)
    decision = Decision(
        request=CallRequest.read(run.guard, run, tool, {}).charging(charged),
        status="waived" if leaf.decision == "waived" else "allowed",
        refusal=None,
        entry=admitted.index,
        moment=Moment(admitted.time, actor, grant),
        once_key=once_key_of(leaf),
        doubtful=doubtful,
    )
    return OpenCall(decision, exclusive=True)


def screen_content(
    guard: GuardState, tool: Tool, value: Any, channel: "Channel", reader: RunState | None = None
) -> tuple[Any, list[dict[str, Any]]]:
    """Screen content that answers no call, as if `tool` had returned it. Returns it with the findings.

    No run is tainted, but later writes of `reader` doubt the values in flagged text that was left in place.
    """
    from sayso.pipeline.intake import Intake  # with it comes the screen, which only text needs

    intake = Intake(guard, None, tool, reader=reader, channel=channel)
    return intake.take(value), intake.findings
