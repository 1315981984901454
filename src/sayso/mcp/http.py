"""Speaking to a server on streamable HTTP. The bridge and the listener share this.

No message is read far past `MAX_BYTES`, and no cookie is kept, so one client's state cannot reach another.
"""

from collections.abc import AsyncIterator, Mapping
from typing import Any

from sayso.errors import needs_extra
from sayso.mcp.messages import MAX_BYTES, RpcMessage

with needs_extra("mcp"):
    import aiohttp
    from mcp.shared import inbound

SESSION = "Mcp-Session-Id"
STREAM = "text/event-stream"
NAMED_BY = {
    **inbound.NAME_BEARING_METHODS,
    **{f"tasks/{verb}": "taskId" for verb in ("get", "update", "cancel")},
}
BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError, ValueError)


def connect(headers: Mapping[str, str]) -> aiohttp.ClientSession:
    """Return an HTTP session that sends these headers. It has no limit of time, since streams stay open."""
    return aiohttp.ClientSession(
        headers=headers,
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=30),
        read_bufsize=MAX_BYTES // 2,  # aiohttp refuses a line of twice this
    )


async def events(response: aiohttp.ClientResponse) -> AsyncIterator[tuple[dict[bytes, bytes], bytes]]:
    """Yield each server-sent event, as its other fields and its data. Any other body is one event."""
    fields: dict[bytes, bytes] = {}
    data = bytearray()
    if response.content_type != STREAM:
        while len(data) <= MAX_BYTES and (chunk := await response.content.readany()):
            data += chunk
        yield fields, bytes(data).strip()
        return
    async for chunk in response.content:
        for line in chunk.splitlines():
            name, _, value = line.partition(b":")
            if not line:
                yield fields, bytes(data).strip()
                fields = {}
                data = bytearray()
            elif name == b"data":
                if len(data) <= MAX_BYTES:
                    data += value + b"\n"
            elif name in (b"id", b"event", b"retry", b""):
                fields[name] = value.removeprefix(b" ")


def request_id(message: RpcMessage | None) -> Any:
    """Return the id of a request. Returns None for a notification, a response or no message."""
    return message.fields.get("id") if message and "method" in message.fields else None
