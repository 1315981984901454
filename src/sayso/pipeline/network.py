"""The `hosts` limit for a request that a run's code sends by itself. Only refusals are recorded."""

from functools import partial

from sayso.concurrency.loops import soon
from sayso.pipeline.run_state import RunState
from sayso.recording.recorder import record_if_possible


def admit_host(run: RunState, origin: str) -> None:
    """Raise `Denied` unless the run may reach this origin. A permissive guard only records the refusal."""
    refusal = run.grant.rules.url_refusal(origin, origin)
    if refusal is None:
        return
    record = partial(run.record, "request", {"reason": refusal.reason})
    exact = {"code": refusal.code, "host": origin}
    if not run.guard.enforcing:
        soon(partial(record, exact={**exact, "waived": True}))
        return
    error = refusal.as_error(run.guard.recorder.redaction.text(refusal.reason))
    raise record_if_possible(error, partial(record, exact=exact, decision="denied"))
