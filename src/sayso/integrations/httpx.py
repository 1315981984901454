"""Signing httpx's requests, so that the chain, the trace id and the taint cross to another service."""

import time
from collections.abc import Generator

from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.authority.request import TAINT_HEADER, Message, sign_request
from sayso.errors import ConfigError, Denied, needs_extra
from sayso.guard.run import current_run

with needs_extra("server"):
    import httpx


class GrantAuth(httpx.Auth):
    """Signs as the current run's agent, under its grant as it is now narrowed, or else as `identity`.

    The trace and the taint are the current run's. Outside a run, the trace is `trace_id`.
    """

    requires_request_body = True

    def __init__(
        self, identity: Identity | None = None, grant: Grant | str | None = None, *, trace_id: str = ""
    ) -> None:
        if (identity is None) != (grant is None):
            raise ConfigError("GrantAuth takes an identity and its grant, or neither")
        self._own = None if identity is None or grant is None else (identity, Grant.parse(grant))
        self._trace_id = trace_id

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        run = current_run()
        signer = self._own or (run and run.state.identity and (run.state.identity, run.chain.grant))
        if not signer:
            reason = "no key to sign with: send it inside `guard.acting(...)`, or give GrantAuth an identity"
            raise Denied(reason, code="no_run")
        origin = run.state.origin() if run else None
        request.headers.update(
            sign_request(
                *signer,
                f"{request.url.scheme}://{request.url.netloc.decode()}",
                Message(request.method, request.url.raw_path.decode(), request.content),
                run.guard.clock() if run else time.time(),
                trace=origin.trace if origin else self._trace_id,
                tainted=bool(origin and origin.tainted),
            )
        )
        response = yield request
        if run and TAINT_HEADER in response.headers:
            run.saw("", f"a result at {request.url.host}")
