"""The application: every list of endpoints, behind one gate."""

import os
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import AsyncExitStack, asynccontextmanager

from msgspec import structs
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.responses import Response
from starlette.routing import Router

from sayso.authority.sections import RedactionSettings, section
from sayso.concurrency.loops import off_loop
from sayso.errors import ConfigError, TrustError, needs_extra
from sayso.guard.guard import Guard
from sayso.integrations.asgi import MAX_BODY, App
from sayso.integrations.prometheus import GrantExpiry
from sayso.integrations.remote_callers import Callers
from sayso.peers import directory
from sayso.sanitize import Redactor
from sayso.server import assertions, oversight, sidecar
from sayso.server.endpoint import Access, Incoming, Operation, answer, openapi
from sayso.server.gate import Gate, log
from sayso.server.gateway import Gateway


async def health(_: Incoming) -> App:
    """The process is alive."""
    return answer({"status": "ok"})


async def ready(incoming: Incoming) -> App:
    """The ledger answers, so calls can be decided."""
    try:
        await off_loop(lambda: len(incoming.guard.ledger))
    except TrustError as error:
        log.warning("not ready: %s", error)
        return answer({"status": error.code}, 503)
    return answer({"status": "ready"})


def start_export(stack: AsyncExitStack) -> None:
    """Send the pipeline's spans to the collector that the environment names, if it names one."""
    if not (
        os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    ):
        return
    with needs_extra("otel"):
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    name = os.environ.get("OTEL_SERVICE_NAME", "sayso")
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    stack.callback(provider.shutdown)


def create_app(
    guard: Guard,
    origins: Collection[str],
    *,
    token: str = "",
    max_body: int = MAX_BODY,
    endpoints: Iterable[Operation] = (),
) -> App:
    """`origins` are the names by which callers know the server. More `endpoints` join its own."""
    if guard.mode == "disabled":
        raise ConfigError("a disabled guard checks nothing, so it cannot serve")
    callers = Callers(guard, origins)
    gateway = Gateway(guard, callers, max_body)

    async def measurements(_: Incoming) -> App:
        """Prometheus metrics, for all workers."""
        return Response(await off_loop(gate.metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def document(_: Incoming) -> App:
        """This document."""
        return described

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.callback(guard.close)
            start_export(stack)
            await stack.enter_async_context(gateway.connected())
            yield

    redactor = Redactor(**structs.asdict(section(guard.policy, "redaction", RedactionSettings)))
    every = [
        *gateway.endpoints,
        *sidecar.endpoints(redactor),
        *assertions.endpoints(guard.policy),
        *oversight.ENDPOINTS,
        *endpoints,
        Operation("/health", health, access="open"),
        Operation("/ready", ready, gives={503: dict[str, str]}, access="open"),
        Operation("/metrics", measurements, gives={200: str}),
        Operation("/openapi.json", document),
    ]
    described = answer(openapi(every))
    own = [endpoint.route(callers, max_body) for endpoint in every]
    routes = [*own, *directory.routes(guard)]
    access: dict[str, Access] = {route.path: "token" for route in routes}
    access |= {each.path: each.access for each in every}
    gate = Gate(Router(routes, redirect_slashes=False, lifespan=lifespan), guard, origins, token, access)
    gate.measure(GrantExpiry(callers))
    return gate
