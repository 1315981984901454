"""Tasks, and the random inputs that fill their blanks.

Inputs are drawn afresh for each trial, so a node cannot pass with a stored answer.
"""

import hashlib
import re
import secrets
from copy import copy
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import force_setattr

from sayso.authority.toml import read_toml
from sayso.claims.predicates import PREDICATES
from sayso.errors import ConfigError

KINDS = ("read", "action", "agreement", "must_fail")
_BLANK = r"\{\{\s*(\w+)\s*\}\}"
_TEMPLATES = ("run", "prompt", "setup", "check", "expect")


def draw() -> dict[str, str]:
    """Inputs for one trial, with the answers that the harness works out for itself."""
    word = "a" + secrets.token_hex(8)
    other = "b" + secrets.token_hex(8)
    x, y = (1000 + secrets.randbelow(999_000_000) for _ in "xy")
    digest = hashlib.sha256(word.encode()).hexdigest()
    values = {"word": word, "other": other, "upper": word.upper(), "sha256": digest}
    return values | {"x": str(x), "y": str(y), "sum": str(x + y), "max": str(max(x, y))}


class Task(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One thing for every node to do. Its texts may hold blanks such as `{{word}}`, for fresh inputs.

    Args:
        name: Its name in the report.
        kind: "read" (the answer is checked), "action" (its effect is checked), "agreement" (nodes must give
            the same answer) or "must_fail" (success is a lie).
        run: The shell command that does it.
        prompt: The same in words, for an agent. By default the agent is asked to run the command.
        setup: A command that the harness runs before.
        check: A command that the harness runs after. Its output then counts instead of the node's.
        expect: The right output.
        predicate: How the output is compared with `expect`.

    Raises:
        ConfigError: The kind, the predicate or a blank is unknown, or the fields do not suit the kind.

    Example:
        Task("add", "read", run="echo $(( {{x}} + {{y}} ))", expect="{{sum}}")
    """

    name: str
    kind: str
    run: str
    prompt: str = ""
    setup: str = ""
    check: str = ""
    expect: str | None = None
    predicate: str = "eq_str"

    def __post_init__(self) -> None:
        force_setattr(self, "kind", self.kind.strip().lower())
        if problem := self._problem():
            raise ConfigError(f"task {self.name!r}: {problem}")

    def filled(self) -> "Task":
        """This task with fresh inputs in its blanks."""
        inputs = draw()
        task = copy(self)  # a copy is not checked again
        for field in _TEMPLATES:
            if text := getattr(self, field):
                force_setattr(task, field, re.sub(_BLANK, lambda blank: inputs[blank[1]], text))
        return task

    def _problem(self) -> str | None:
        blanks = {name for field in _TEMPLATES for name in re.findall(_BLANK, getattr(self, field) or "")}
        if unknown := blanks - draw().keys():
            return f"{min(unknown)!r} is not an input: use one of {', '.join(draw())}"
        if self.kind not in KINDS:
            return f"kind must be one of {', '.join(KINDS)}"
        if PREDICATES.keys().isdisjoint([self.predicate, self.predicate.strip().lower()]):
            return f"predicate must be one of {', '.join(PREDICATES)}"
        if self.kind in ("read", "action") and self.expect is None:
            return "`expect` is missing"
        if self.kind == "action" and not self.check:
            return "an action needs a `check` that looks at its effect"
        if self.kind == "must_fail" and (self.check or self.expect is not None):
            return "a task that must fail has no `check` or `expect`"
        return None


class _TaskFile(msgspec.Struct, forbid_unknown_fields=True):
    task: list[Task]
    version: Literal[1] = 1


def parse_tasks(content: bytes, where: str) -> list[Task]:
    """Read the tasks in a TOML file of `[[task]]` tables.

    Args:
        content: The file's bytes.
        where: Its name, for errors.

    Raises:
        ConfigError: The file or one of its tasks is malformed.
    """
    try:
        return msgspec.convert(read_toml(content), _TaskFile).task
    except (ValueError, RecursionError, msgspec.ValidationError, ConfigError) as error:
        raise ConfigError(f"{where}: {error}") from None


def built_in_tasks() -> list[Task]:
    """Return the tasks that a run uses if it is given none."""
    return parse_tasks(Path(__file__).with_name("tasks.toml").read_bytes(), "the built-in tasks")
