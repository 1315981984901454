"""What one check of `sayso doctor` found."""

import shlex
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from sayso.errors import TrustError


class Diagnosis(Struct, frozen=True):
    """One finding. A problem is broken or unsafe now, a warning is a risk, and a note only informs."""

    check: str
    status: Literal["ok", "note", "warning", "problem"]
    message: str
    fix: str = ""  # what to do, in words
    command: str = ""  # a shell command that does it


def command_line(*words: object) -> str:
    """A shell command in which each word stays one argument, whatever characters it has."""
    return shlex.join(map(str, words))


def guarded(check: str, found: Iterator[Diagnosis]) -> Iterator[Diagnosis]:
    """A check's findings. If it fails part of the way, that failure is its last finding."""
    try:
        yield from found
    except (TrustError, OSError) as error:
        yield Diagnosis(check, "problem", str(error))
