"""OpenTelemetry spans, by the gen_ai conventions. Nothing is done until the program has set a provider.

A span holds nothing that the ledger would have redacted.
"""

import re
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from sayso.authority.limits import MODEL
from sayso.errors import TrustError
from sayso.pipeline.run_state import RunState
from sayso.pipeline.tool import EXECUTE_TOOL, Tool
from sayso.recording.redaction import Redaction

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


def is_tracing() -> bool:
    """Whether the program has set a tracer provider."""
    if "opentelemetry.trace" not in sys.modules:
        return False
    # Many libraries import the API and set no provider. Asking it the public way costs ten times as much.
    return getattr(_tracing()[0], "_TRACER_PROVIDER", True) is not None


def provider_name(origin: str, api: str) -> str:
    """Return `gen_ai.provider.name`. A proxy or a local server counts as the provider whose API it speaks."""
    host = urlsplit(origin).hostname or ""
    for name, domain in _PROVIDERS.items():
        if re.search(rf"(\A|\.){domain}\.?\Z", host):
            return name
    return _AUTHORS_OF_APIS.get(api, "openai")


class CallSpan:
    """One call's span, in the caller's trace.

    `attributes` are added at its end. Those whose values are in `exact` are digests, and are not redacted.
    """

    def __init__(
        self,
        redaction: Redaction,
        run: RunState | None,
        tool: Tool,
        attributes: Mapping[str, Any],
        exact: Mapping[str, Any],
    ) -> None:
        self._redaction = redaction
        self._attributes = attributes
        self._exact = exact
        # It is kept even if it was not sampled, so that what the tool traces is left out with it.
        self._span = self._start(tool)
        if run and self._span.is_recording():
            self._span.set_attributes(self._about(run))

    def _start(self, tool: Tool) -> Any:
        api, tracer = _tracing()
        # Samplers see only what a span starts with.
        known = {"gen_ai.operation.name": tool.operation}
        if tool.operation == EXECUTE_TOOL:
            kind = api.SpanKind.INTERNAL
            name = known["gen_ai.tool.name"] = self._redaction.text(tool.name)
        else:
            kind = api.SpanKind.CLIENT
            name = known["gen_ai.request.model"] = self._redaction.text(tool.name.removeprefix(MODEL))
            known["gen_ai.provider.name"] = provider_name(
                self._exact.get("host", ""), self._exact.get("api", "")
            )
        return tracer.start_span(f"{tool.operation} {name}", kind=kind, attributes=known)

    def _about(self, run: RunState) -> dict[str, str]:
        chain = run.grant.chain
        return {
            "gen_ai.agent.id": chain.holder.id,
            "gen_ai.agent.name": self._redaction.text(chain.holder.name),
            "sayso.human.id": chain.human.id,
            "sayso.human": self._redaction.text(chain.human.name),
            "sayso.grant": chain.id,
            "sayso.run": run.id,
            "sayso.trace_id": self._redaction.text(run.trace_id),
        }

    def set_attributes(self, attributes: Mapping[str, int]) -> None:
        """Add counts, such as of tokens, which need no redaction."""
        if self._span is not None:
            self._span.set_attributes(attributes)

    def inside(self) -> AbstractContextManager[object]:
        """Make this span the parent of whatever the tool traces, for a block."""
        if self._span is None:
            return nullcontext()
        # An exception's text is not redacted, so the span gets only the status that the ledger gets.
        block: AbstractContextManager[object] = _tracing()[0].use_span(
            self._span, record_exception=False, set_status_on_exception=False
        )
        return block

    def end(self, decision: str, verdict: str, entry: int | None, error: TrustError | None = None) -> None:
        """End the span. Only the first call of this counts."""
        span = self._span
        self._span = None
        if span is None or not span.is_recording():
            return
        for name, value in self._attributes.items():
            if value is not None:
                is_exact = value in self._exact.values()
                span.set_attribute(name, value if is_exact else self._redaction.redactor.payload(value))
        span.set_attributes({"sayso.decision": decision, "sayso.verdict": verdict})
        if entry is not None:
            span.set_attribute("sayso.entry", entry)
        if verdict not in _GOOD:
            span.set_attribute("error.type", error.code if error else verdict)
            description = self._redaction.text(error.reason) if error else verdict
            span.set_status(_tracing()[0].StatusCode.ERROR, description)
        span.end()
