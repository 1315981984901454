"""OpenTelemetry spans, by the gen_ai conventions. Nothing is done until the program has set a provider."""

import sys
from contextlib import nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any

from sayso.authority.limits import MODEL
from sayso.errors import TrustError

if TYPE_CHECKING:
    from sayso.guard.attempt import Attempt

_GOOD = ("ok", "confirmed", "allowed", "waived")  # a remote call's span ends at its decision


@cache
def _tracing() -> tuple[Any, Any]:
    from opentelemetry import trace

    return trace, trace.get_tracer("sayso")


def start(attempt: "Attempt") -> Any:
    """A span in the caller's trace, or None if no one is tracing."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    api, tracer = _tracing()
    # Many libraries import the API and set no provider. Asking it the public way costs ten times as much.
    if getattr(api, "_TRACER_PROVIDER", True) is None:
        return None
    text, run, operation = attempt.guard.scribe.text, attempt.run, attempt.tool.operation
    is_tool = operation == "execute_tool"
    name = text(attempt.tool.name if is_tool else attempt.tool.name.removeprefix(MODEL))
    # Samplers see only what a span starts with.
    called = "gen_ai.tool.name" if is_tool else "gen_ai.request.model"
    known = {"gen_ai.operation.name": operation, called: name}
    kind = api.SpanKind.INTERNAL if is_tool else api.SpanKind.CLIENT
    span = tracer.start_span(f"{operation} {name}", kind=kind, attributes=known)
    if run and span.is_recording():
        chain = run._mandate.chain
        agent = {"gen_ai.agent.id": chain.holder.id, "gen_ai.agent.name": text(chain.holder.name)}
        human = {"sayso.human.id": chain.human.id, "sayso.human": text(chain.human.name)}
        ids = {"sayso.grant": chain.id, "sayso.run": run.id, "sayso.trace_id": text(run.trace_id)}
        span.set_attributes(agent | human | ids)
    return span  # even if it was not sampled, so that what the tool traces is left out with it


def inside(attempt: "Attempt") -> Any:
    """Make the call's span the parent of whatever the tool traces."""
    if attempt.span is None:
        return nullcontext()
    # An exception's text is not redacted, so the span gets only the status that the ledger gets.
    return _tracing()[0].use_span(attempt.span, record_exception=False, set_status_on_exception=False)


def end(attempt: "Attempt", status: str, error: TrustError | None = None) -> None:
    span, attempt.span = attempt.span, None
    if span is None or not span.is_recording():
        return
    scribe, refused = attempt.guard.scribe, status in ("denied", "held")
    entry = error.entry if error and refused else attempt.entry
    for name, value in attempt.attributes.items():
        if value is not None:  # redacted just as in the ledger, which keeps digests and signatures whole
            is_exact = value in attempt.exact.values()
            span.set_attribute(name, value if is_exact else scribe.redactor.payload(value))
    span.set_attributes({"sayso.decision": status if refused else attempt.decision, "sayso.verdict": status})
    if entry is not None:
        span.set_attribute("sayso.entry", entry)
    if status not in _GOOD:
        span.set_attribute("error.type", error.code if error else status)
        span.set_status(_tracing()[0].StatusCode.ERROR, scribe.text(error.reason) if error else status)
    span.end()
