"""Relaying between a client on our standard streams and a server that we start.

One thread follows each direction. Neither writes while it holds the relay's lock, so a full pipe cannot stop
the other. The server is stopped when the relay ends.
"""

import os
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, cast

from sayso.mcp.messages import MAX_BYTES, RpcMessage
from sayso.mcp.relay import Relay

LAST_ANSWERS = 30  # seconds; a script may close its end and then read what it asked for
_GRACE = 2  # seconds that a server gets to end by itself, and again once it is told to


def start_server(command: Sequence[str]) -> "subprocess.Popen[bytes]":
    """Start the server. It gets no `SAYSO_` variable but `SAYSO_HOME`, since they may hold secrets."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SAYSO_") or k == "SAYSO_HOME"}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


def stop_server(server: "subprocess.Popen[bytes]") -> None:
    """Wait a little for the server to end, then terminate it, and then kill it."""
    for insist in (server.terminate, server.kill):
        try:
            server.wait(_GRACE)
        except subprocess.TimeoutExpired:
            insist()


def lines(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the lines that are not blank.

    A line that is too long is cut to just over the limit, plus its end, where its id may be.
    """
    while line := stream.readline(MAX_BYTES + 1):
        rest = line
        while len(rest) > MAX_BYTES and not rest.endswith(b"\n"):
            rest = stream.readline(MAX_BYTES + 1)
        if not line.isspace():
            yield line if rest is line else line + rest[-200:]


def client_lines() -> Iterator[bytes]:
    """Yield the lines of our standard input."""
    # Not sys.stdin, whose lock a thread that is still reading would hold while Python exits.
    return lines(open(0, "rb", 2**16, closefd=False))


class Outlet:
    """Writes whole lines to a pipe, from any thread.

    A broken pipe is ignored, because the thread that reads from that side notices when it has gone.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lock = threading.Lock()

    def send(self, message: RpcMessage | None) -> None:
        """Write a message, if there is one."""
        if message:
            data = memoryview(message.line + b"\n")
            with self._lock, suppress(BrokenPipeError):
                while data:
                    data = data[os.write(self._descriptor, data) :]


def _load_screen() -> None:
    """Load the injection screen while the server starts, so that its first answer does not wait."""
    from sayso.screen import screen

    screen("Read a file.")


def run(relay: Relay, server: "subprocess.Popen[bytes]") -> int:
    """Relay until the server ends, and return its exit status; 0 if the client left first."""
    server_input = cast(IO[bytes], server.stdin)
    server_output = cast(IO[bytes], server.stdout)
    to_client = Outlet(1)
    to_server = Outlet(server_input.fileno())
    lock = threading.Lock()  # never held while writing, or a full pipe would stop both directions
    client_left = threading.Event()
    relay_failed = threading.Event()

    def follow_client() -> None:
        try:
            for line in client_lines():
                with lock:
                    step = relay.from_client(line)
                to_server.send(step.to_server)
                to_client.send(step.to_client)
            client_left.set()
        except BaseException:
            relay_failed.set()
            raise
        finally:
            server_input.close()
            with suppress(subprocess.TimeoutExpired):
                server.wait(LAST_ANSWERS if relay.pending else 0)
            stop_server(server)

    threading.Thread(target=follow_client, name="sayso-client", daemon=True).start()
    try:
        _load_screen()
        for line in lines(server_output):
            with lock:
                message = relay.from_server(line)
            to_client.send(message)
    except BaseException:
        server.terminate()
        raise
    finally:
        lock.acquire()  # never released, so that nothing more is admitted
        for message in relay.close("the server ended before it answered"):
            to_client.send(message)
        stop_server(server)
    if relay_failed.is_set():  # the server ended only because we closed its input
        return 1
    return 0 if client_left.is_set() else server.wait()
