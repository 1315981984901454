"""Recording models' answers, and giving them back byte for byte with nothing sent."""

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


class Answer(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal["sayso-answer/1"]
    request: str
    status: int
    content_type: str
    body: bytes


def request_key(path: str, body: bytes) -> str:
    """The same for the same request, in whatever order its keys come and wherever the provider is."""
    with suppress(ValueError, RecursionError):
        body = msgspec.json.encode(msgspec.json.decode(body), order="deterministic")
    return sha256(path.encode() + b"\0" + body).hexdigest()


class Recorder:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()

    def keep(self, key: str, status: int, content_type: str, body: bytes) -> None:
        if status < 300 or (400 <= status < 500 and status not in _RETRIED):
            line = msgspec.json.encode(Answer("sayso-answer/1", key, status, content_type, body))
            with self._lock, open(self._path, "ab") as file:
                file.write(line + b"\n")


class Player:
    def __init__(self, path: Path) -> None:
        self._answers: defaultdict[str, deque[Answer]] = defaultdict(deque)
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    try:
                        answer = msgspec.json.decode(line, type=Answer)
                    except ValueError as error:
                        raise ConfigError(f"{path}:{number}: not a recorded answer: {error}") from None
                    self._answers[answer.request].append(answer)

    def take(self, key: str) -> Answer | None:
        """Equal requests get their answers in the order in which they were recorded."""
        with suppress(IndexError):
            return self._answers[key].popleft()
        return None


playing: ContextVar[Recorder | Player | None] = ContextVar("sayso_tape", default=None)


@contextmanager
def _using(kind: type[Recorder | Player], path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        file = Path(path).absolute()
        if kind is Recorder:
            write_private(file, b"")
        tape = kind(file)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    install_patches()
    with assigned(playing, tape):
        yield


def record_answers(path: str | os.PathLike[str]) -> AbstractContextManager[None]:
    """Keep each model's answer in this block in a new file, as the client received it."""
    return _using(Recorder, path)


def replay_answers(path: str | os.PathLike[str]) -> AbstractContextManager[None]:
    """Answer each model request in this block from a recording. One that is not in it is refused."""
    return _using(Player, path)
