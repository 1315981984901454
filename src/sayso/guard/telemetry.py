"""OpenTelemetry spans, by the gen_ai conventions. Nothing is done until the program has set a provider."""

import re
import sys
from contextlib import nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from sayso.authority.limits import MODEL
from sayso.errors import TrustError

if TYPE_CHECKING:
    from sayso.guard.attempt import Attempt

_GOOD = ("ok", "confirmed", "allowed", "waived")  # a remote call's span ends at its decision
# The names that the conventions give to providers, by their domains.
_PROVIDERS = {
    "openai": r"api\.openai\.com",
    "anthropic": r"api\.anthropic\.com",
    "azure.ai.openai": r"(openai|cognitiveservices)\.azure\.com",
    "azure.ai.inference": r"(services|models|inference)\.ai\.azure\.com",
    "aws.bedrock": r"bedrock[\w-]*\.[\w-]+\.amazonaws\.com",
    "gcp.gemini": r"generativelanguage\.googleapis\.com",
    "gcp.vertex_ai": r"([\w-]+-)?aiplatform\.googleapis\.com",
    "cohere": r"api\.cohere\.(ai|com)",
    "deepseek": r"api\.deepseek\.com",
    "groq": r"api\.groq\.com",
    "mistral_ai": r"api\.mistral\.ai",
    "perplexity": r"api\.perplexity\.ai",
    "x_ai": r"api\.x\.ai",
}
_AUTHORS_OF_APIS = {"messages": "anthropic", "gemini": "gcp.gen_ai", "ollama": "ollama"}


@cache
def _tracing() -> tuple[Any, Any]:
    from opentelemetry import trace

    return trace, trace.get_tracer("sayso")


def provider_name(origin: str, api: str) -> str:
    """Return `gen_ai.provider.name`. A proxy or a local server counts as the provider whose API it speaks."""
    host = urlsplit(origin).hostname or ""
    for name, domain in _PROVIDERS.items():
        if re.search(rf"(\A|\.){domain}\.?\Z", host):
            return name
    return _AUTHORS_OF_APIS.get(api, "openai")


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
    if not is_tool:
        exact = attempt.exact
        known["gen_ai.provider.name"] = provider_name(exact.get("host", ""), exact.get("api", ""))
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
