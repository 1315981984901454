"""Patches of HTTP libraries. Each sits where one request is sent, so it sees every redirect and no mock.

A request is checked once: the patches of the libraries underneath let it through. These patches are applied
during other libraries' imports, so the code that governs a request is imported only when one is made.
"""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

from sayso.instrumentation.patching import Patch
from sayso.outbound import own_requests, unhooked


@cache
def llm_module(name: str) -> Any:
    """Import a module of `sayso.llm` on first use."""
    return import_module(f"sayso.llm.{name}")


def _send(wrapped: Any, *args: Any, **kwargs: Any) -> Any:
    with own_requests():
        return wrapped(*args, **kwargs)


async def _send_async(wrapped: Any, *args: Any, **kwargs: Any) -> Any:
    with own_requests():
        return await wrapped(*args, **kwargs)


def _httpx(wrapped: Any, transport: Any, args: Any, kwargs: Any) -> Any:
    if unhooked.get():
        return wrapped(*args, **kwargs)
    request = args[0] if args else kwargs["request"]
    return llm_module("httpx_transport").carry(lambda _, sent: _send(wrapped, sent), transport, request)


async def _httpx_async(wrapped: Any, transport: Any, args: Any, kwargs: Any) -> Any:
    if unhooked.get():
        return await wrapped(*args, **kwargs)
    request = args[0] if args else kwargs["request"]
    carry = llm_module("httpx_transport").carry_async
    return await carry(lambda _, sent: _send_async(wrapped, sent), transport, request)


def _url(scheme: str, host: str, port: int | None, target: str) -> str:
    if target.lower().startswith(("http://", "https://")):  # as it is put to a proxy
        return target
    if ":" in host and not host.startswith("["):
        host = f"[{host}]"
    authority = f"{host}:{port}" if port else host
    return f"{scheme}://{authority}/{target.removeprefix('/')}"


def _pool_url(pool: Any, target: str) -> str:
    return _url(pool.scheme, pool.host, pool.port, target)


def _connection_url(connection: Any, target: str) -> str:
    scheme = "https" if connection.default_port == 443 else "http"
    if connection._tunnel_host:
        return _url(scheme, connection._tunnel_host, connection._tunnel_port, target)
    return _url(scheme, connection.host, connection.port, target)


def _with_body(method: str, url: str, body: Any = None, *_: Any, **__: Any) -> tuple[str, str, Any]:
    return method, url, body


def _without_body(method: str, url: str, *_: Any, **__: Any) -> tuple[str, str, Any]:
    return method, url, None


def _checked(
    full_url: Callable[[Any, str], str],
    read_arguments: Callable[..., tuple[str, str, Any]],
    wrapped: Any,
    sender: Any,
    args: Any,
    kwargs: Any,
) -> Any:
    if unhooked.get():
        return wrapped(*args, **kwargs)
    method, target, body = read_arguments(*args, **kwargs)
    llm_module("egress").check(method, full_url(sender, target), body)
    return _send(wrapped, *args, **kwargs)


async def _aiohttp(wrapped: Any, _connector: Any, args: Any, kwargs: Any) -> Any:
    if unhooked.get():
        return await wrapped(*args, **kwargs)
    request = args[0] if args else kwargs["req"]
    egress = llm_module("egress")
    if request.headers.get("upgrade", "").lower() == "websocket":
        # Its messages are not seen, so the connection counts as a request whose body cannot be read.
        await egress.check_async("POST", str(request.url), None)
    else:
        await egress.check_async(request.method, str(request.url), getattr(request.body, "_value", None))
    return await _send_async(wrapped, *args, **kwargs)


_AIOHTTP_TRANSPORT = "AiohttpTransport.handle_async_request"

PATCHES = (
    Patch("httpx", "HTTPTransport.handle_request", _httpx),
    Patch("httpx", "AsyncHTTPTransport.handle_async_request", _httpx_async),
    Patch("httpx2", "HTTPTransport.handle_request", _httpx),
    Patch("httpx2", "AsyncHTTPTransport.handle_async_request", _httpx_async),
    Patch("httpx_aiohttp.transport", _AIOHTTP_TRANSPORT, _httpx_async),
    Patch("openai._vendor.httpx_aiohttp.transport", _AIOHTTP_TRANSPORT, _httpx_async),
    Patch("anthropic._vendor.httpx_aiohttp.transport", _AIOHTTP_TRANSPORT, _httpx_async),
    Patch("aiohttp.connector", "BaseConnector.connect", _aiohttp),
    Patch("urllib3.connectionpool", "HTTPConnectionPool.urlopen", partial(_checked, _pool_url, _with_body)),
    Patch("http.client", "HTTPConnection.request", partial(_checked, _connection_url, _with_body)),
    Patch("http.client", "HTTPConnection.putrequest", partial(_checked, _connection_url, _without_body)),
)
