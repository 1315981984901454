"""Patches that let the host program's telemetry out.

An exporter sends to an address that the operator chose, on behalf of the whole process. It may do so from
inside a run, or from a thread that a run started, but that run's limits are not about it.
"""

from typing import Any

from sayso.instrumentation.patching import Patch
from sayso.outbound import own_requests


def _export(wrapped: Any, _exporter: Any, args: Any, kwargs: Any) -> Any:
    with own_requests():
        return wrapped(*args, **kwargs)


async def _export_async(wrapped: Any, _exporter: Any, args: Any, kwargs: Any) -> Any:
    with own_requests():
        return await wrapped(*args, **kwargs)


_OTEL = "opentelemetry.sdk"

PATCHES = (
    Patch(f"{_OTEL}._shared_internal", "BatchProcessor._export", _export),
    Patch(f"{_OTEL}.trace.export", "SimpleSpanProcessor.on_end", _export),
    Patch(f"{_OTEL}._logs._internal.export", "SimpleLogRecordProcessor.on_emit", _export),
    Patch(f"{_OTEL}.metrics._internal.export", "PeriodicExportingMetricReader._receive_metrics", _export),
    Patch("sentry_sdk.transport", "BaseHttpTransport._send_request", _export),
    Patch("sentry_sdk.transport", "AsyncHttpTransport._send_request", _export_async),
    Patch("agents.tracing.processors", "BackendSpanExporter._export_with_deadline", _export),
)
