"""What a command does, and the marks that stand for text which is not known before it runs."""

import re
from typing import Literal

from msgspec import Struct

from sayso.authority.shell_limits import Kind

# A mark is a lone surrogate. No valid command holds one, so marks travel safely inside ordinary strings.
UNKNOWN = "\ud800"
DOWNLOADED = "\ud801"  # or decoded
ENVIRONMENT = "\ud802"
_MARKS = re.compile("[\ud800-\ud802]+")

SOME_FILES = "**/…"  # files at any depth, chosen by a test that only running the command would settle

Action = Literal["read", "read_tree", "load", "write", "delete", "run"] | Kind


class Effect(Struct, frozen=True):
    """One thing that a command does.

    The target of `read`, `read_tree`, `load`, `write` and `delete` is a full path, which may hold wildcards.
    To `load` a file is to put its variables in the environment without showing them, as `source .env` does.
    That of `download` and `send` is a URL, and that of `run` is a program. Any other is a few words.
    """

    action: Action
    target: str


def is_known(text: str) -> bool:
    """Whether all of the text is known before the command runs."""
    return text.isascii() or _MARKS.search(text) is None


def derived_from(*texts: str) -> str:
    """Unknown text that remembers whether its sources were downloaded or came from the environment."""
    joined = "".join(texts)
    return UNKNOWN + "".join(mark for mark in (DOWNLOADED, ENVIRONMENT) if mark in joined)


def fill_unknown(text: str, filler: str = "…") -> str:
    """The text with `filler` in each place that is not known."""
    return text if text.isascii() else _MARKS.sub(filler, text)
