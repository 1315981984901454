"""The hook itself: `python -IS relay.py CLIENT FOLDER` passes one event to the resident guard.

It runs before and after every tool call, so it imports only modules that are built into Python.
It prints the guard's whole answer, or says what went wrong and exits with status 2, which refuses a call.
"""

import _socket
import posix
import sys
import time

SOCKET = "guard.sock"
PATIENCE = 15  # seconds
ANSWER = b"+"  # a reply is this and JSON, or else the text of an error; then a line break


def ask(folder: str, request: bytes, *, start: bool = True) -> bytes:
    """Send a request to the guard whose socket is in `folder`, starting it if need be. Raises `OSError`."""
    try:
        connection = _connect(folder)
    except (FileNotFoundError, ConnectionRefusedError):
        if not start:
            raise
        connection = _start_guard(folder)
    try:
        connection.sendall(request)
        connection.shutdown(_socket.SHUT_WR)
        reply = b"".join(iter(lambda: connection.recv(1 << 16), b""))
    finally:
        connection.close()
    if not reply.endswith(b"\n"):
        raise OSError("the guard stopped before it answered")
    if not reply.startswith(ANSWER):
        raise OSError(reply.decode(errors="replace").strip())
    return reply[1:]


def _connect(folder: str) -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX)
    connection.settimeout(PATIENCE)
    before = posix.open(".", posix.O_RDONLY)
    try:
        posix.chdir(folder)  # a socket's full path may be too long to use
        connection.connect(SOCKET)
    except OSError:
        connection.close()
        raise
    finally:
        posix.fchdir(before)
        posix.close(before)
    return connection


def _start_guard(folder: str) -> _socket.socket:
    import os

    hooks = os.path.dirname(folder)
    log = os.path.join(hooks, "guard.log")
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
        (os.POSIX_SPAWN_OPEN, 2, log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600),
    ]
    command = [sys.executable, "-I", "-m", "sayso.hooks.resident", os.path.dirname(hooks)]
    guard = os.posix_spawn(sys.executable, command, os.environ, file_actions=streams, setsid=True)
    deadline = time.monotonic() + PATIENCE
    has_ended = False
    while not has_ended and time.monotonic() < deadline:
        time.sleep(0.02)
        has_ended = os.waitpid(guard, os.WNOHANG)[0] != 0  # another hook may have started one first
        try:
            return _connect(folder)
        except (FileNotFoundError, ConnectionRefusedError):
            continue
    raise OSError(f"the guard did not start; see {log}")


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(ask(sys.argv[2], sys.argv[1].encode() + b"\n" + sys.stdin.buffer.read()))
        sys.stdout.flush()
    except Exception as error:
        print(f"sayso could not check this: {error}. Run `sayso hook status`.", file=sys.stderr)
        sys.exit(2)
