"""uvicorn's fast HTTP protocol, with a limit on headers and fewer writes."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD = 256 * 1024


class _Batching:
    """A transport that sends once for each turn of the loop. uvicorn writes a head and its body apart."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._pending = list[bytes]()
        self.is_closing = transport.is_closing
        self._soon = asyncio.get_running_loop().call_soon

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._pending:
            self._soon(self._flush)
        self._pending.append(data)

    def _flush(self) -> None:
        pending = self._pending
        self._pending = []
        if pending and not self.is_closing():
            self._transport.writelines(pending)

    def close(self) -> None:
        self._flush()
        self._transport.close()


class BoundedProtocol(HttpToolsProtocol):
    """httptools keeps headers of any length in memory, before anyone has been authenticated."""

    _unanswered = 0  # bytes that have brought neither the end of a head nor any body

    def connection_made(self, transport: Any) -> None:
        """Start a connection, whose writes are then sent in batches."""
        super().connection_made(cast(asyncio.Transport, _Batching(transport)))

    def data_received(self, data: bytes) -> None:
        """Parse what has arrived, and answer 400 once the headers are too long."""
        while data and not self.transport.is_closing():
            if not (room := MAX_HEAD - self._unanswered):
                self.send_400_response(f"A request's headers have at most {MAX_HEAD} bytes.")
                return
            piece = data[:room]
            data = data[room:]
            self._unanswered += len(piece)
            super().data_received(piece)

    def on_headers_complete(self) -> None:
        """Start counting afresh, since the head has ended."""
        self._unanswered = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """Start counting afresh, since a body has limits of its own."""
        self._unanswered = 0
        super().on_body(body)
