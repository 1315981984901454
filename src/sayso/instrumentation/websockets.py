"""Patches of the `websockets` client, which OpenAI's SDKs use.

`hosts` is checked before a connection opens. A connection can outlive a run and serve the next, so each
message is checked too, as a request that can be let through or stopped but not metered or rewritten.
"""

from typing import Any

from sayso.instrumentation.http import llm_module
from sayso.instrumentation.patching import Patch
from sayso.outbound import unhooked


def _url(uri: Any) -> str:
    """Return the HTTP address of the handshake, which is what hosts and model endpoints are matched with."""
    scheme = "https" if uri.secure else "http"
    host = f"[{uri.host}]" if ":" in uri.host else uri.host
    return f"{scheme}://{host}:{uri.port}{uri.path or '/'}"


def _connect(wrapped: Any, connector: Any, args: Any, kwargs: Any) -> Any:
    if not unhooked.get():
        llm_module("egress").check("GET", _url(connector.ws_uri), None)
    return wrapped(*args, **kwargs)


def _as_request(connection: Any, args: Any, kwargs: Any) -> tuple[str, str, Any] | None:
    uri = getattr(connection.protocol, "uri", None)  # a server's side of a connection has none
    if uri is None or unhooked.get():
        return None
    return "POST", _url(uri), args[0] if args else kwargs.get("message")


def _send(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    if request := _as_request(connection, args, kwargs):
        llm_module("egress").check(*request)
    return wrapped(*args, **kwargs)


async def _send_async(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    if request := _as_request(connection, args, kwargs):
        await llm_module("egress").check_async(*request)
    return await wrapped(*args, **kwargs)


PATCHES = (
    Patch("websockets.sync.client", "reconnect.open_connection", _connect),
    Patch("websockets.sync.connection", "Connection.send", _send),
    Patch("websockets.asyncio.client", "connect.open_tcp_connection", _connect),
    Patch("websockets.asyncio.connection", "Connection.send", _send_async),
)
