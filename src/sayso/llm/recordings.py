"""Recording models' answers, and giving them back byte for byte.

A replay sends nothing to a provider: a request that is not in the recording is refused.
"""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from hashlib import sha256
from pathlib import Path
from typing import Literal

import msgspec

from sayso.authority.keys import write_private
from sayso.errors import ConfigError
from sayso.outbound import assigned, install_patches

_RETRIED = (408, 409, 429)


class RecordedAnswer(msgspec.Struct, forbid_unknown_fields=True):
    """One line of a recording. `request` is the `request_key` of what was asked."""

    format: Literal["sayso-answer/1"]
    request: str
    status: int
    content_type: str
    body: bytes


def request_key(path: str, body: bytes) -> str:
    """Return a digest of a request that ignores the order of its keys and the provider's host."""
    with suppress(ValueError, RecursionError):
        body = msgspec.json.encode(msgspec.json.decode(body), order="deterministic")
    return sha256(path.encode() + b"\0" + body).hexdigest()


class AnswerRecorder:
    """Appends answers to a file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()

    def keep(self, key: str, status: int, content_type: str, body: bytes) -> None:
        """Append an answer, unless it is an error that a client would retry."""
        if status < 300 or (400 <= status < 500 and status not in _RETRIED):
            line = msgspec.json.encode(RecordedAnswer("sayso-answer/1", key, status, content_type, body))
            with self._lock, open(self._path, "ab") as file:
                file.write(line + b"\n")


class AnswerPlayer:
    """Gives out the answers in a file, each once."""

    def __init__(self, path: Path) -> None:
        self._answers: defaultdict[str, deque[RecordedAnswer]] = defaultdict(deque)
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    try:
                        answer = msgspec.json.decode(line, type=RecordedAnswer)
                    except ValueError as error:
                        raise ConfigError(f"{path}:{number}: not a recorded answer: {error}") from None
                    self._answers[answer.request].append(answer)

    def take(self, key: str) -> RecordedAnswer | None:
        """Return the next answer to a request, or None. Equal requests get theirs in the recorded order."""
        with suppress(IndexError):
            return self._answers[key].popleft()
        return None


playing: ContextVar[AnswerRecorder | AnswerPlayer | None] = ContextVar("sayso_recording", default=None)


@contextmanager
def _using(kind: type[AnswerRecorder | AnswerPlayer], path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        file = Path(path).absolute()
        if kind is AnswerRecorder:
            write_private(file, b"")
        recording = kind(file)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    install_patches()
    with assigned(playing, recording):
        yield


def record_answers(path: str | os.PathLike[str]) -> AbstractContextManager[None]:
    """Keep every model's answer in a `with` block, as the client received it.

    Args:
        path: A new file. Only its owner can read it, since answers are kept unredacted.

    Raises:
        ConfigError: The file cannot be created, or a model is called outside a run or a governed function.

    Example:
        with guard.acting(bot, grant), record_answers("answers.jsonl"):
            agent.run(task)
    """
    return _using(AnswerRecorder, path)


def replay_answers(path: str | os.PathLike[str]) -> AbstractContextManager[None]:
    """Answer every model request in a `with` block from a recording, and send nothing.

    Args:
        path: A file that `record_answers` wrote.

    Raises:
        ConfigError: The file cannot be read, or a model is called outside a run or a governed function.
        Denied: From a request that is not in the recording.

    Example:
        with guard.acting(bot, grant), replay_answers("answers.jsonl"):
            agent.run(task)
    """
    return _using(AnswerPlayer, path)
