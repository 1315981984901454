"""The resident guard: `python -m sayso.hooks.resident HOME` answers hooks on a Unix socket until it is idle.

An agent may be able to reach the socket. So the guard never loads the owner's key, and it takes only hook
events, "ping" and "stop". Nothing that is sent here can approve a call or sign a grant.
"""

import contextlib
import fcntl
import json
import os
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import NamedTuple

from sayso.errors import ConfigError, TrustError
from sayso.guard.guard import Guard
from sayso.home import Home
from sayso.hooks import relay
from sayso.hooks.clients import CLIENTS
from sayso.hooks.notes import SessionNotes, drop_old_notes, load_notes, save_notes
from sayso.hooks.projects import GovernedProject, not_set_up
from sayso.hooks.protocol import NO_OBJECTION, HookAnswer, HookEvent
from sayso.hooks.session import CodingSession
from sayso.wire import printable

IDLE_SECONDS = 30 * 60
MAX_EVENT_BYTES = 16 << 20
_READ_SECONDS = 5
_MAX_SESSIONS = 64


def socket_folder(home: Home) -> Path:
    """The folder that holds the socket and nothing else. It is all that a confined agent sees of the home."""
    return home.path / "hooks" / "socket"


def control(home: Home, request: str, *, start: bool = False) -> int | None:
    """Send "ping" or "stop". Returns the guard's process id, or None if none is running."""
    try:
        return int(relay.ask(str(socket_folder(home)), f"{request}\n".encode(), start=start))
    except (FileNotFoundError, ConnectionError):
        if start:
            raise
        return None


class _Loaded(NamedTuple):
    version: tuple[bytes, ...]
    guard: Guard


class ResidentGuard:
    """Answers the events of every session of one home, one at a time."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._guards: dict[tuple[Path, str], _Loaded] = {}
        self._sessions: dict[str, CodingSession] = {}

    def answer(self, event: HookEvent) -> HookAnswer:
        """Answer an event. A call that cannot be decided, as in a folder with no grant, is refused."""
        try:
            session = self._session(event)
        except TrustError as error:
            return event.refusing(str(error)) if event.stage == "call" else NO_OBJECTION
        try:
            return session.answer(event)
        finally:
            save_notes(self._home, event.session, session.notes)

    def _session(self, event: HookEvent) -> CodingSession:
        session = self._sessions.pop(event.session, None)
        notes = session.notes if session else load_notes(self._home, event.session)
        project = GovernedProject.around(self._home, notes.project if notes else event.cwd)
        if project is None:
            raise not_set_up(event.client.name, event.cwd)
        guard = self._guard(project, event.client.name)
        if session is None or session.guard is not guard:
            session = CodingSession(guard, project, notes or SessionNotes(str(project.folder)), event)
        self._sessions[event.session] = session
        if len(self._sessions) > _MAX_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        return session

    def _guard(self, project: GovernedProject, client: str) -> Guard:
        """The guard for a project and a client. A new one is made when the policy or the grant changes."""
        try:
            version = (project.policy_path.read_bytes(), project.grant_path(client).read_bytes())
        except FileNotFoundError:
            raise not_set_up(client, project.folder) from None
        old = self._guards.get((project.folder, client))
        if old and old.version == version:
            return old.guard
        guard = Guard(self._home.path, policy=project.policy_path, instrument=False)
        self._guards[project.folder, client] = _Loaded(version, guard)
        if old:
            old.guard.close()
        return guard

    def close(self) -> None:
        """Seal the ledger."""
        for loaded in self._guards.values():
            loaded.guard.close()


def serve(home: Home, idle_seconds: float = IDLE_SECONDS) -> None:
    """Serve until stopped or idle. Returns at once if another guard serves this home."""
    with open(home.folder("hooks") / "guard.lock", "w") as lock:
        if not _take_over(home, lock.fileno()):
            return
        path = socket_folder(home) / relay.SOCKET
        drop_old_notes(home)
        with socket.socket(socket.AF_UNIX) as listener, contextlib.closing(ResidentGuard(home)) as guard:
            path.unlink(missing_ok=True)
            with contextlib.chdir(path.parent):
                listener.bind(relay.SOCKET)
            listener.listen(128)
            listener.settimeout(idle_seconds)
            _answer_all(listener, guard)
            path.unlink(missing_ok=True)
            listener.settimeout(0.01)  # for the hooks that connected just now
            _answer_all(listener, guard)


def _take_over(home: Home, lock: int) -> bool:
    """Get the lock, waiting for a guard that is on its way in or out."""
    deadline = time.monotonic() + relay.PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if control(home, "ping"):
            break
        time.sleep(0.05)
    return False


def _answer_all(listener: socket.socket, guard: ResidentGuard) -> None:
    subject = ""
    while subject != "stop":
        try:
            connection, _ = listener.accept()
        except TimeoutError:
            return
        connection.settimeout(_READ_SECONDS)
        with (
            connection,
            connection.makefile("rb") as stream,
            contextlib.suppress(OSError),  # the hook has gone
        ):
            subject = stream.readline(20).decode(errors="replace").strip()
            connection.sendall(_reply(guard, subject, stream.read(MAX_EVENT_BYTES + 1)) + b"\n")


def _reply(guard: ResidentGuard, subject: str, data: bytes) -> bytes:
    if subject in ("ping", "stop"):
        return relay.ANSWER + str(os.getpid()).encode()
    try:
        if subject not in CLIENTS:
            raise ConfigError(f"{subject!r} is not one of the clients {', '.join(CLIENTS)}")
        if len(data) > MAX_EVENT_BYTES:
            raise ConfigError(f"an event may have at most {MAX_EVENT_BYTES >> 20} MB")
        return relay.ANSWER + json.dumps(guard.answer(HookEvent(CLIENTS[subject], data))).encode()
    except TrustError as error:
        problem = str(error)
    except Exception as error:  # the hook refuses, and the guard carries on
        traceback.print_exc()
        problem = f"the guard raised {type(error).__name__}"
    return b" " + printable(problem).encode(errors="replace")


if __name__ == "__main__":
    os.closerange(3, 1024)  # a client may wait for the end of any pipe that it gave the hook
    os.chdir("/")
    serve(Home(sys.argv[1]))
