"""What stands before every route: Host, Origin and token checks, metrics, and failing closed."""

import hmac
import logging
import os
import time
import traceback
from collections.abc import Collection, Mapping
from functools import cache

from prometheus_client import CollectorRegistry, Histogram, generate_latest, multiprocess
from prometheus_client.registry import Collector
from starlette.responses import JSONResponse

from sayso.errors import Denied, TrustError, Unproven
from sayso.guard.guard import Guard
from sayso.integrations.asgi import App, Event, Receive, Scope, Send, describe_error, send_error
from sayso.server.endpoint import ACTED, HEADERS, Access, bearer
from sayso.wire import printable

log = logging.getLogger("sayso")
SHARED_METRICS = "PROMETHEUS_MULTIPROC_DIR"
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)
# Errors that providers' SDKs know by their status: each with its type and headers.
_FOR_SDKS = {
    "not_found": (404, "not_found_error", {}),
    "reserved": (429, "rate_limit_error", {"retry-after": "5"}),
    "upstream_failed": (502, "api_error", {}),
}


class Gate:
    """`access` names every path that is served."""

    def __init__(
        self, app: App, guard: Guard, origins: Collection[str], token: str, access: Mapping[str, Access]
    ) -> None:
        self.app = app
        self.guard = guard
        self.access = access
        self.token = token.encode()
        self.origins = {origin.encode() for origin in origins}
        self.hosts = {origin.partition(b"://")[2] for origin in self.origins}
        self._registry = CollectorRegistry()
        meaning = "Requests, by route, status and refusal code."
        labels = ("route", "status", "code")
        times = Histogram("sayso_request_seconds", meaning, labels, registry=self._registry, buckets=_BUCKETS)
        self._times = cache(times.labels)
        if SHARED_METRICS in os.environ:  # whichever worker is asked answers for all
            self._registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]

    def measure(self, collector: Collector) -> None:
        """Add more metrics to those that are served."""
        self._registry.register(collector)

    def metrics(self) -> bytes:
        """All metrics, in Prometheus' text format."""
        return generate_latest(self._registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        began = time.perf_counter()
        status = 0
        code = ""
        access = self.access.get(scope["path"])
        scope[HEADERS] = headers = dict(reversed(scope["headers"]))

        async def watched(event: Event) -> None:
            nonlocal status
            status = status or event["status"]
            await send(event)

        try:
            if access != "open":  # an orchestrator's probes come by any address, and with no token
                self._check(headers, scope["path"], access)
            await self.app(scope, receive, watched)
        except Exception as error:
            refusal = self._refusal(error, scope)
            code = refusal.code
            if not status and code in _FOR_SDKS:
                said = describe_error(refusal)
                number, said["error"]["type"], more = _FOR_SDKS[code]
                await JSONResponse(said, number, more)(scope, receive, watched)
            elif not status:  # else the connection is cut, so that half an answer cannot pass as whole
                await send_error(refusal, watched)
        finally:
            self._times(scope["path"] if access else "other", status, code).observe(
                time.perf_counter() - began
            )

    def _check(self, headers: dict[bytes, bytes], path: str, access: Access | None) -> None:
        if headers.get(b"host", b"").lower().removesuffix(b":80").removesuffix(b":443") not in self.hosts:
            reason = "this server does not go by that Host; name it with `--url`"
            raise Denied(f"{reason}, and have any proxy pass the Host header on", code="wrong_host")
        if (origin := headers.get(b"origin")) and origin not in self.origins:
            raise Denied("pages from other origins may not call this server", code="wrong_origin")
        # An SDK that asks for more of its provider's API has a key, and no token.
        needs_token = access != "key" if access else not path.startswith("/v1/")
        if self.token and needs_token and not hmac.compare_digest(bearer(headers), self.token):
            raise Denied("send the server's SAYSO_TOKEN as `Authorization: Bearer ...`", code="bad_token")
        if access is None:
            served = ", ".join(each for each, needs in self.access.items() if needs == "key")
            reason = f"this path is not served: the gateway has only POST {served}; see /openapi.json"
            raise Denied(reason, code="not_found")

    def _refusal(self, error: Exception, scope: Scope) -> TrustError:
        acted = ACTED in scope
        path = printable(scope["path"][:100])
        if not isinstance(error, TrustError):
            story = self.guard.recorder.redaction.text("".join(traceback.format_exception(error)))
            log.error("%s failed: %s", path, printable(story))
            if acted:
                return Unproven("the server failed, and the action may have run", code="failed_after_action")
            return Denied("the server failed, and nothing ran", code="failed_before_action")
        if error.entry is None:  # the ledger does not tell of it
            cause = printable(self.guard.recorder.redaction.text(str(error.__cause__ or error)[:500]))
            log.warning("%s refused (%s): %s", path, error.code, cause)
        if acted and not isinstance(error, Unproven):
            return Unproven(error.reason, code=error.code, entry=error.entry)
        return error
