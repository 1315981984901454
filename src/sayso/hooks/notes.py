"""What the guard remembers of a session between events, kept in a file so that it outlasts the guard.

The notes grant nothing. Each list in them is bounded.
"""

import hashlib
import time
from pathlib import Path

import msgspec
from msgspec import Struct

from sayso.home import Home
from sayso.replies import CodingHistory, CodingStep

_MAX_ITEMS = 200
_KEPT_SECONDS = 60 * 24 * 3600


class AwaitedCall(Struct):
    """A call whose result has not come yet."""

    id: str
    entry: int
    since: float
    was_held: bool  # it was left to the client's own prompt
    step: CodingStep
    downloads: tuple[str, ...]


class SessionNotes(Struct):
    """The notes on one session."""

    project: str  # where it began, so that a `cd` cannot choose another project's policy
    awaited: list[AwaitedCall] = []
    steps: list[CodingStep] = []
    downloads: list[str] = []
    sent_back: str = ""  # what the agent was last told about a false claim
    refuted_reply: str = ""  # the reply that made that claim

    def history(self) -> CodingHistory:
        """The steps against which a reply's claims are checked."""
        history = CodingHistory()
        for step in self.steps:
            history.add(step)
        return history

    def add_step(self, step: CodingStep) -> None:
        """Add a step, or replace the one with its entry. Steps that no claim can rest on are dropped."""
        self.steps = [*(each for each in self.steps if each.entry != step.entry), step]
        history = self.history()
        needed = {*history.last.values(), *history.last_success.values()}
        needed.update(filter(None, (history.change_since_tests, history.commit_since_push)))
        self.steps = [each for each in self.steps if each in needed]


def load_notes(home: Home, session: str) -> SessionNotes | None:
    """A session's notes, if it has any that can be read."""
    try:
        return msgspec.json.decode(_path(home, session).read_bytes(), type=SessionNotes)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def save_notes(home: Home, session: str, notes: SessionNotes) -> None:
    """Save a session's notes. They are not flushed to disk, as that would slow every call."""
    del notes.awaited[:-_MAX_ITEMS]
    del notes.downloads[:-_MAX_ITEMS]
    path = _path(home, session)
    path.parent.mkdir(exist_ok=True)
    scratch = path.with_suffix(".new")
    scratch.write_bytes(msgspec.json.encode(notes))
    scratch.replace(path)


def drop_old_notes(home: Home) -> None:
    """Forget the sessions that nobody has used for two months."""
    for path in home.path.glob("hooks/sessions/*"):
        if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
            path.unlink()


def _path(home: Home, session: str) -> Path:
    return home.path / "hooks" / "sessions" / f"{hashlib.sha256(session.encode()).hexdigest()[:32]}.json"
