"""A small client of the sidecar, for a process that should hold neither the ledger nor the policy.

It raises as a local guard does. Once a tool has run, no error looks like a refusal.
"""

import inspect
import json
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from sayso.authority.call import Opaque, leaves, plain
from sayso.authority.keys import Identity
from sayso.errors import ConfigError, Denied, Held, TrustError, Unproven, needs_extra
from sayso.integrations.credentials import GrantLike
from sayso.integrations.httpx import GrantAuth
from sayso.recording.encoding import encode
from sayso.recording.traces import new_trace_id
from sayso.sanitize.payloads import encoding_of

with needs_extra("server"):
    import httpx

_DEFERRING = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
_BY_HAND = "run it yourself, between `authorise` and `report`"


def _kept(own: Any, shown: Any) -> Any:
    """`shown` came through JSON. Wherever the sidecar changed nothing, the caller gets its own value."""
    data = plain(own)
    if shown == json.loads(encode(data)):
        return own
    if isinstance(own, bytes | bytearray) and type(shown) is str:
        text = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda byte: chr(int(byte[1], 16)), shown)  # not UTF-8
        return type(own)(text.encode(*encoding_of(own)))
    parts = own if isinstance(own, dict | list | tuple) else data
    if isinstance(parts, dict) and type(shown) is dict:
        return {key: _kept(parts[key], each) if key in parts else each for key, each in shown.items()}
    if isinstance(parts, list | tuple) and type(shown) is list and len(parts) == len(shown):
        return list(map(_kept, parts, shown))
    return shown


class Client:
    """One agent's work on one task, perhaps for one end user. `token` defaults to SAYSO_TOKEN."""

    def __init__(
        self,
        url: str,
        identity: Identity | None = None,
        grant: GrantLike | None = None,
        *,
        task: str = "",
        trace_id: str | None = None,
        user: str | None = None,
        token: str | None = None,
    ) -> None:
        if grant is None:
            raise ConfigError("Client takes the agent's Identity and its grant, or `grant=GrantFile(...)`")
        self.task = task
        self.trace_id = trace_id or new_trace_id()
        token = (os.environ.get("SAYSO_TOKEN", "") if token is None else token).strip()
        headers = {"content-type": "application/json"} | (
            {"authorization": f"Bearer {token}"} if token else {}
        )
        auth = GrantAuth(identity, grant, trace_id=self.trace_id, user=user)
        self._http = httpx.Client(base_url=url, auth=auth, headers=headers, timeout=90)

    def call(self, tool: str, function: Callable[..., Any], /, **arguments: Any) -> Any:
        """Run `function(**arguments)` if the sidecar admits it, and return what the agent may see."""
        if any(defers(each) for defers in _DEFERRING for each in (function, type(function).__call__)):
            raise ConfigError(f"{tool} is async or a generator, which `call` cannot run: {_BY_HAND}")
        entry = self.authorise(tool, arguments)
        try:
            result = function(**arguments)
        except Exception as error:
            if (shown := self.report(entry, error=str(error))) != str(error):
                raise Unproven(f"{tool} raised {type(error).__name__}: {shown}", code="withheld") from None
            raise
        return self.report(entry, result)

    def authorise(
        self, tool: str, arguments: Mapping[str, Any], cost: Mapping[str, Any] | None = None
    ) -> int:
        """The entry of the decision. Raises `Denied` or `Held` unless the tool may run."""
        data = plain(arguments)
        if unreadable := [leaf for leaf in leaves(data) if type(leaf) is Opaque]:
            raise Denied(f"{tool} cannot be checked: {unreadable[0]} is not data", code="malformed")
        asked = {"tool": tool, "arguments": data, "cost": dict(cost or {}), "task": self.task}
        return int(self._post("/v1/authorise", asked)["entry"])

    def report(
        self,
        entry: int,
        result: Any = None,
        *,
        error: str | None = None,
        cost: Mapping[str, Any] | None = None,
    ) -> Any:
        """Record the outcome. Returns the result, or the error's text, as the agent may see it."""
        if isinstance(result, Awaitable | Iterator | AsyncIterator):
            if inspect.iscoroutine(result):
                result.close()
            reason = f"the tool returned a {type(result).__name__}, whose work is not done"
            self.report(entry, error=reason, cost=cost)
            raise Unproven(f"{reason}: {_BY_HAND}", code="withheld", entry=entry)
        data = plain(result)
        told = {"entry": entry, "result": data, "error": error, "cost": dict(cost or {})}
        try:
            shown = self._post("/v1/outcome", told)["result"]
        except TrustError as trouble:  # the tool has run, so no error may look like a refusal
            raise Unproven(trouble.reason, code=trouble.code, entry=trouble.entry) from None
        if unreadable := [leaf for leaf in leaves(data) if type(leaf) is Opaque]:
            reason = f"the tool ran, but {unreadable[0]} cannot be screened; return the data that it holds"
            raise Unproven(reason, code="withheld", entry=entry)
        return _kept(result, shown)

    def check_reply(self, text: str) -> dict[str, Any]:
        """Check the actions that a reply claims against this trace's calls. Returns a report of claims."""
        return self._post("/v1/reply", {"text": text})

    def verify_claims(self, claims: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
        """Set each claim's `observed` against its `expected`. Returns a report of claims."""
        return self._post("/v1/claims", {"claims": list(claims)})

    def check_injection(self, text: str, channel: str = "tool") -> dict[str, Any]:
        """Screen a text for prompt injection. Read `allow` in the answer."""
        return self._post("/v1/screen", {"text": text, "channel": channel})

    def redact(self, value: Any) -> Any:
        """Remove personal data and secrets from a text or any data."""
        data = plain(value)
        is_data = not any(type(leaf) is Opaque for leaf in leaves(data))
        shown = self._post("/v1/redact", {"value": data})["value"]
        return _kept(value, shown) if is_data else shown

    def _post(self, path: str, body: Mapping[str, Any]) -> dict[str, Any]:
        try:
            response = self._http.post(path, content=encode(body))
            said: dict[str, Any] = response.json()
            if response.status_code == 200:
                return said
            code, reason, entry, hold = (said["error"][key] for key in ("code", "message", "entry", "hold"))
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            raise Denied(
                f"no sidecar answered at {self._http.base_url}: {error!r}", code="unreachable"
            ) from None
        if hold:
            raise _held(said["error"])
        raise (ConfigError if response.status_code == 422 else Denied)(reason, code=code, entry=entry)

    def close(self) -> None:
        """Close the connection to the sidecar."""
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _held(error: Mapping[str, Any]) -> Held:
    """The error that a local guard would have raised. An older sidecar sends only the message and the id."""
    held = Held(
        error["message"],
        id=error["hold"],
        entry=error["entry"],
        rules=error.get("rules", ()),
        fixes=error.get("fixes", ()),
    )
    held.cause = error.get("cause", held.cause)
    return held
