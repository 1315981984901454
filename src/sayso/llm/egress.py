"""What happens to a request that a hook has caught, whichever library it came through."""

from contextlib import suppress
from contextvars import Context
from functools import partial

from sayso.errors import ConfigError, Denied, TrustError
from sayso.guard.context import active
from sayso.guard.guard import default_guard
from sayso.guard.run import Run
from sayso.guard.waiting import soon
from sayso.llm import governance
from sayso.llm.anchor import anchored
from sayso.llm.endpoints import Endpoint, origin_of, recognise
from sayso.llm.exchange import Exchange
from sayso.llm.settings import settings_of
from sayso.llm.spawning import spawner
from sayso.llm.tapes import playing
from sayso.outbound import model_requests


def route(method: str, url: str, body: bytes | None, redirected: Endpoint | None = None) -> Exchange | None:
    """The exchange that must carry a request, or None if it may go as it is. Raises `Denied` if it may not.

    `redirected` is the model endpoint that sent the request here, which makes it a model request still.
    """
    run, anchor = active.get(), anchored.get()
    if not (run or anchor) and (tag := spawner.get()) and governance.opted_out.get() is None:
        if tag.is_job:
            return tag.context.copy().run(route, method, url, body, redirected)
        _check_stray(tag.context, method, url, body)
    guard = run._guard if run else anchor.guard if anchor else None
    if guard is None or (guard.mode == "disabled" and playing.get()):
        _outside(method, url, body)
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
    if run and run._rules._networks:
        _check_host(run, origin_of(url))
    return None


def _check_stray(started_in: Context, method: str, url: str, body: bytes | None) -> None:
    """A thread that a run started gets none of its authority, and is no way around its limits either."""
    run, anchor = started_in.get(active), started_in.get(anchored)
    guard = run._guard if run else anchor.guard if anchor else None
    if guard is None or not guard.enforcing:
        return
    endpoint = recognise(method, url, body, settings_of(guard).endpoints + governance.named_endpoints())
    if endpoint and endpoint.api != "free":
        error = Denied(
            f"a model request to {endpoint.origin} came from a thread that a run started, which is in no"
            " run; use a ThreadPoolExecutor, `with run.resumed():` or `with sayso.ungoverned(reason):`",
            code="no_run",
        )
        record = partial(guard.record, "ungoverned", {"reason": error.reason}, decision="denied")
        raise _recorded(error, partial(record, exact={"code": error.code, "host": endpoint.origin}))
    if run and not (run._whole or run)._ended and run._rules._networks:
        _check_host(run, origin_of(url))


def _check_host(run: Run, origin: str) -> None:
    guard = run._guard
    if refusal := run._rules.url_refusal(origin, origin):
        record = partial(guard.record, "request", {"reason": refusal.reason}, run=run)
        exact = {"code": refusal.code, "host": origin}
        if guard.enforcing:
            error = Denied(guard.scribe.text(refusal.reason), code=refusal.code)
            raise _recorded(error, partial(record, exact=exact, decision="denied"))
        soon(partial(record, exact={**exact, "waived": True}))


def _outside(method: str, url: str, body: bytes | None) -> None:
    required = governance.is_governance_required()
    if not (required or playing.get()):
        return
    if not (endpoint := recognise(method, url, body, governance.named_endpoints())):
        return
    if playing.get():
        raise ConfigError("answers are recorded and replayed only inside a run or a governed function")
    exact = {"api": endpoint.api, "host": endpoint.origin}
    record = partial(default_guard().record, "ungoverned")
    if (reason := governance.opted_out.get()) is not None:
        soon(partial(record, exact=exact, of=reason))
        return
    error = governance.UngovernedEgressRefused(
        f"governance is required, and a model request to {endpoint.origin} was made outside any run; make it"
        " inside `guard.acting(...)` or a `governed_execution` function, or `with sayso.ungoverned(reason):`"
    )
    exact["code"] = error.code
    raise _recorded(error, partial(record, {"reason": error.reason}, exact=exact, decision="denied"))


def _recorded(error: Denied, record: "partial[int]") -> Denied:
    """A refusal stands even where it cannot be recorded."""

    def write() -> None:
        with suppress(TrustError):
            error.entry = record()

    soon(write)
    return error
