"""What happens to a request that a patch has caught, whichever library it came through.

A model request in a run or a governed function becomes an `Exchange`. Any other request in a run is checked
against the grant's `hosts`. A thread that a run started has none of its authority, and cannot escape its
limits.
"""

from contextvars import Context, copy_context
from functools import partial

from sayso.concurrency.loops import soon
from sayso.errors import ConfigError, Denied
from sayso.guard.default import default_guard
from sayso.guard.guard import Guard
from sayso.guard.run import Run, active, is_detached
from sayso.llm import governance
from sayso.llm.endpoints import Endpoint, origin_of, recognise
from sayso.llm.exchange import Exchange
from sayso.llm.recordings import playing
from sayso.llm.settings import settings_of
from sayso.llm.spawner import current_spawner
from sayso.outbound import model_requests
from sayso.pipeline import admit_host
from sayso.recording.recorder import record_if_possible
from sayso.specifications.anchor import Anchor, anchored, still_running


def route(method: str, url: str, body: bytes | None, redirected: Endpoint | None = None) -> Exchange | None:
    """The exchange that must carry a request, or None if it may go as it is. Raises `Denied` if it may not.

    `redirected` is the model endpoint that sent the request here, which makes it a model request still.
    """
    run = active.get()
    anchor = anchored.get()
    is_opted_out = governance.opted_out.get() is not None
    if run and is_detached():
        if not is_opted_out:
            _check_detached(copy_context(), method, url, body)
        run = None
        anchor = None
    elif not (run or anchor or is_opted_out) and (started_by := current_spawner()):
        if started_by.is_job:
            return started_by.context.copy().run(route, method, url, body, redirected)
        _check_detached(started_by.context, method, url, body)
    guard = _guard_of(run, anchor)
    if guard is None or (guard.mode == "disabled" and playing.get()):
        _check_outside_any_run(method, url, body)
        return None
    if guard.mode == "disabled":
        return None
    settings = settings_of(guard)
    if method.upper() == "POST":
        endpoint = recognise(method, url, body, settings.endpoints + governance.named_endpoints())
        endpoint = endpoint or (redirected and redirected._replace(origin=origin_of(url)))
        if endpoint and (endpoint.api != "free" or settings.redact or b'"model"' in (body or b"")):
            if noticed := model_requests.get():
                noticed()
            return Exchange(guard, run, endpoint, body, anchor)
    if run and run.state.grant.rules.limits_hosts:
        admit_host(run.state, origin_of(url))
    return None


def check(method: str, url: str, body: object) -> None:
    """Check and record a request that cannot be rewritten, and whose answer is not read."""
    if exchange := _route_unread(method, url, body):
        exchange.admit()
        exchange.settle()


async def check_async(method: str, url: str, body: object) -> None:
    """As `check`, without stalling the event loop."""
    if exchange := _route_unread(method, url, body):
        await exchange.admit_async()
        await exchange.settle_async()


def _guard_of(run: Run | None, anchor: Anchor | None) -> Guard | None:
    if run:
        return run.guard
    return anchor.guard if anchor else None


def _route_unread(method: str, url: str, body: object) -> Exchange | None:
    if isinstance(body, str):
        body = body.encode(errors="replace")
    exchange = route(method, url, bytes(body) if isinstance(body, bytes | bytearray | memoryview) else None)
    if exchange:
        exchange.rewritable = False
        if playing.get():
            exchange.barred = "not_recorded", "only requests through httpx can be recorded and replayed"
    return exchange


def _check_detached(started_in: Context, method: str, url: str, body: bytes | None) -> None:
    """A thread or background task has none of its run's authority, and is no way around the run's limits.

    Once the run or governed function has ended, it is like any code outside a run.
    """
    run = started_in.get(active)
    while run and run.has_ended:
        run = run.outer
    anchor = started_in.get(anchored) if started_in.get(still_running) else None
    guard = _guard_of(run, anchor)
    if guard is None or not guard.enforcing:
        return
    endpoint = recognise(method, url, body, settings_of(guard).endpoints + governance.named_endpoints())
    if endpoint and endpoint.api != "free":
        error = Denied(
            f"a model request to {endpoint.origin} came from a thread or background task that a run started,"
            " which is in no run; await the task, use a ThreadPoolExecutor, or make the request inside"
            " `with run.resumed():` or `with sayso.ungoverned(reason):`",
            code="no_run",
        )
        record = partial(guard.recorder.record, "ungoverned", {"reason": error.reason}, decision="denied")
        raise record_if_possible(error, partial(record, exact={"code": error.code, "host": endpoint.origin}))
    if run and run.state.grant.rules.limits_hosts:
        admit_host(run.state, origin_of(url))


def _check_outside_any_run(method: str, url: str, body: bytes | None) -> None:
    """Where governance is required, refuse a model request, or record it if its caller opted out."""
    required = governance.is_governance_required()
    if not (required or playing.get()):
        return
    if not (endpoint := recognise(method, url, body, governance.named_endpoints())):
        return
    if playing.get():
        raise ConfigError("answers are recorded and replayed only inside a run or a governed function")
    exact = {"api": endpoint.api, "host": endpoint.origin}
    record = partial(default_guard().recorder.record, "ungoverned")
    if (reason := governance.opted_out.get()) is not None:
        soon(partial(record, exact=exact, of=reason))
        return
    error = governance.UngovernedEgressRefused(
        f"governance is required, and a model request to {endpoint.origin} was made outside any run; make it"
        " inside `guard.acting(...)` or a `governed_execution` function, or `with sayso.ungoverned(reason):`"
    )
    exact["code"] = error.code
    raise record_if_possible(error, partial(record, {"reason": error.reason}, exact=exact, decision="denied"))
