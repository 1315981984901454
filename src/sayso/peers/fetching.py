"""HTTP requests to peers and directories.

Every request has a limit of time and size, follows no redirect and uses no proxy. No error quotes the other
side's words.
"""

import atexit
import os
from collections.abc import Coroutine, Mapping
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from sayso.errors import Denied, TrustError, Unproven, needs_extra
from sayso.outbound import own_requests
from sayso.peers.provider import MAX_MESSAGE
from sayso.peers.threads import run_async

with needs_extra("a2a"):
    import aiohttp

T = TypeVar("T")
answered_from: ContextVar[str] = ContextVar("sayso_peer_address", default="")


class UnexpectedStatus(Unproven):
    """The other side answered with another HTTP status than 200."""

    def __init__(self, http_status: int) -> None:
        super().__init__(f"it answered with the HTTP status {http_status}", code="no_answer")
        self.http_status = http_status


class _AddressNotingResponse(aiohttp.ClientResponse):
    """A response that puts the address of its socket in `answered_from`."""

    async def start(self, connection: Any) -> aiohttp.ClientResponse:
        answered_from.set(connection.transport.get_extra_info("peername")[0])
        return await super().start(connection)


@cache
def _session(process: int) -> aiohttp.ClientSession:
    """Return this process's session.

    It uses no proxy, whose address would pass for the peer's. It decompresses nothing, so the limit on size
    holds.
    """
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(),
        response_class=_AddressNotingResponse,
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"accept-encoding": "identity"},
        auto_decompress=False,
    )
    atexit.register(lambda: os.getpid() == process and run_async(session.close(), 5))
    return session


async def fetch(method: str, url: str, headers: Mapping[str, str], body: bytes = b"") -> bytes:
    """Make one request, and return the body of its answer. Await it only in work that `exchange` runs."""
    session = _session(os.getpid())
    received = bytearray()
    async with session.request(
        method, url, headers=headers, data=body or None, allow_redirects=False
    ) as answer:
        if answer.status != 200:
            raise UnexpectedStatus(answer.status)
        async for chunk in answer.content.iter_any():
            received += chunk
            if len(received) > MAX_MESSAGE:
                raise Unproven(f"its reply is over {MAX_MESSAGE} bytes", code="too_large")
    return bytes(received)


def exchange(work: Coroutine[Any, Any, T], timeout: float) -> T:
    """Run async requests from synchronous code.

    Raises `Denied` if the other side cannot be reached, and `Unproven` if it gives no usable answer.
    """
    try:
        with own_requests():
            return run_async(work, timeout)
    except TrustError:
        raise
    except aiohttp.ClientConnectorError:
        raise Denied("it cannot be reached", code="unreachable") from None
    except Exception as error:  # its text may quote the peer, so only its type is reported
        kind = type(error.__cause__ or error).__name__
        raise Unproven(f"it gave no usable answer ({kind})", code="no_answer") from None
