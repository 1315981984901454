"""The one pipeline through which every call goes. Other packages use only the names below.

A surface makes a `CallRequest`, and then uses one of these:

- `decide` answers with a `Decision`, or raises.
- `admit` also opens the call, so that the surface can report its outcome.
- `call` does all of that around a function.
- `preview` says what would be decided.
- `resume` opens a call again from its entry.

The numbered steps are in `admission` (1 to 9), `drivers` (10) and `outcome` (11 to 13).
"""

from sayso.pipeline.budget_alerts import BudgetAlert
from sayso.pipeline.checks import Check
from sayso.pipeline.compiled_grant import Budget, CompiledGrant
from sayso.pipeline.drivers import (
    async_stream_function,
    call,
    call_async,
    complete,
    complete_async,
    running_call,
    stream,
)
from sayso.pipeline.entry_points import (
    admit,
    admit_async,
    decide,
    decide_async,
    preview,
    resume,
    screen_content,
)
from sayso.pipeline.guard_state import GuardState, Mode
from sayso.pipeline.network import admit_host
from sayso.pipeline.outcome import AlreadyReported, OpenCall, OverBudget
from sayso.pipeline.proofs import Done, TaskCheck, as_write
from sayso.pipeline.protected import Protected
from sayso.pipeline.replies import check_reply, record_reply
from sayso.pipeline.request import CallOptions, CallRequest, Decision, Precondition, stated_reason
from sayso.pipeline.run_state import RunSettings, RunState
from sayso.pipeline.telemetry import is_tracing
from sayso.pipeline.tool import MAX_NAME, Description, Parameters, Tool, by_name, chargeable
from sayso.pipeline.users import MAX_USER_ID

__all__ = [
    "MAX_NAME",
    "MAX_USER_ID",
    "AlreadyReported",
    "Budget",
    "BudgetAlert",
    "CallOptions",
    "CallRequest",
    "Check",
    "CompiledGrant",
    "Decision",
    "Description",
    "Done",
    "GuardState",
    "Mode",
    "OpenCall",
    "OverBudget",
    "Parameters",
    "Precondition",
    "Protected",
    "RunSettings",
    "RunState",
    "TaskCheck",
    "Tool",
    "admit",
    "admit_async",
    "admit_host",
    "as_write",
    "async_stream_function",
    "by_name",
    "call",
    "call_async",
    "chargeable",
    "check_reply",
    "complete",
    "complete_async",
    "decide",
    "decide_async",
    "is_tracing",
    "preview",
    "record_reply",
    "resume",
    "running_call",
    "screen_content",
    "stated_reason",
    "stream",
]
