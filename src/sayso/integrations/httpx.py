"""Signs httpx's requests, so that the grant, the trace, the user and the taint reach another service.

Inside a run, the run decides all but the key. A client cannot name another user than the run's.
"""

import time
from collections.abc import Generator

from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.authority.request import TAINT_HEADER, Message, sign_request
from sayso.errors import ConfigError, Denied, needs_extra
from sayso.guard.run import Run, current_run
from sayso.integrations.credentials import Credentials, GrantLike, user_id

with needs_extra("server"):
    import httpx


class GrantAuth(httpx.Auth):
    """Signs each request as the current run's agent, under its grant as it is now narrowed.

    Args:
        identity: Sign with this key instead.
        grant: The grant that `identity` holds. A `GrantFile` needs no `identity`, and is read each time.
        trace_id: The trace, outside a run.
        user: The end user whom the request serves, unless the run names one.
    """

    requires_request_body = True

    def __init__(
        self,
        identity: Identity | None = None,
        grant: GrantLike | None = None,
        *,
        trace_id: str = "",
        user: str | None = None,
    ) -> None:
        if identity is not None and grant is None:
            raise ConfigError("GrantAuth takes an identity and its grant, or neither")
        self._own = None if grant is None else Credentials(identity, grant)
        self._trace_id = trace_id
        self._user = user_id(user)

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        """Sign the request, and take over any taint that its response reports."""
        run = current_run()
        server = f"{request.url.scheme}://{request.url.netloc.decode()}"
        message = Message(request.method, request.url.raw_path.decode(), request.content)
        identity, grant = self._signer(run)
        user = self._user_for(run)
        if run is None:
            headers = sign_request(
                identity, grant, server, message, time.time(), trace=self._trace_id, user=user
            )
        else:
            origin = run.state.origin()
            headers = sign_request(
                identity,
                grant,
                server,
                message,
                run.guard.clock(),
                trace=origin.trace,
                tainted=origin.tainted,
                user=user,
                own_trace=run.user is not None,
            )
        request.headers.update(headers)
        response = yield request
        if run and TAINT_HEADER in response.headers:
            run.saw("", f"a result at {request.url.host}")

    def _signer(self, run: Run | None) -> tuple[Identity, Grant]:
        if self._own:
            return self._own.current()
        if run and run.state.identity:
            return run.state.identity, run.chain.grant
        reason = "no key to sign with: send it inside `guard.acting(...)`, or give GrantAuth an identity"
        raise Denied(reason, code="no_run")

    def _user_for(self, run: Run | None) -> str:
        if not (run and run.state.user_tag):
            return self._user or ""
        if self._user and run.guard.recorder.redaction.user_tag(self._user) != run.state.user_tag:
            raise Denied("this run serves another user than the one that the client names", code="wrong_user")
        return run.user or self._user or ""
