"""What a command means for the rest of a session: tests, commits, pushes, changed files and downloads.

Tests are recognised generously, because missing a test run would call a true reply false.
"""

import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from msgspec import Struct

from sayso.shell.effects import DOWNLOADED, Effect, is_known
from sayso.shell.knowledge import Arguments, built_in, usual_name
from sayso.shell.state import TooComplex
from sayso.shell.statements import follow, parse
from sayso.shell.words import text_of

if TYPE_CHECKING:
    from tree_sitter import Node

_TEST_WORD = re.compile(
    r"(?<![a-z])(?:(?:py|unit|run|nose|doc|vi|c|nex)?tests?|r?spec|tox|nox|jest|mocha|ava|phpunit|bats|check"
    r"|ci|verify)(?![a-z])"
)
# The programs whose arguments say what they run. Any other runs tests only if its own name says so.
_RUNNER = re.compile(
    r"(?:python|pypy|node|ruby|perl|php)[\d.]*|(?:ba|z)?sh|make|just|task|rake|npm|pnpm|yarn|bun|deno|go|cargo"
    r"|mvnw?|gradlew?|sbt|dotnet|mix|swift|bazel|zig|dart|flutter|composer|hatch|pdm|poe|coverage|playwright"
    r"|rails|manage\.py|django-admin|ng|nx|turbo|stack|cabal|meson|ninja|docker|docker-compose|xcodebuild"
)
_NOT_A_TEST_RUN = frozenset({"install", "pip", "add", "--version", "--help", "--collect-only", "--no-run"})
_MAX_SEARCHED = 50  # how many parts of a long list are searched for a hidden exit status


class CommandSummary(Struct, frozen=True):
    """What one command does. `status_hidden` means that its exit status is not that of its tests or git."""

    ran_tests: bool
    committed: bool
    pushed: bool
    status_hidden: bool
    changed: tuple[str, ...]  # the paths that it writes or deletes
    downloads: tuple[str, ...]  # the paths at which it may save a download
    runs_download: bool


def summarise(command: str, cwd: str | None, downloads: Collection[str] = ()) -> CommandSummary:
    """Summarise a command without running it. `downloads` are the files that earlier commands downloaded."""
    shell = follow(command, cwd, downloads=downloads)
    actions = _actions(shell.commands)
    saved = (path for path, text in shell.files.items() if DOWNLOADED in text and is_known(path))
    return CommandSummary(
        ran_tests="test" in actions,
        committed="commit" in actions,
        pushed="push" in actions,
        status_hidden=bool(actions) and _hides_status(command),
        changed=tuple(effect.target for effect in shell.effects if effect.action in ("write", "delete")),
        downloads=tuple(path for path in saved if path not in downloads),
        runs_download=Effect("run_download", "") in shell.effects,
    )


def _actions(commands: list[list[str]]) -> set[str]:
    return {action for words in commands if (action := _action(words))}


def _action(words: list[str]) -> str | None:
    name = usual_name(words[0])
    if name == "git":
        rest = Arguments(built_in()["git"], words[1:], up_to_operand=True).rest
        is_real = bool(rest) and "--dry-run" not in rest
        if is_real and rest[0] in ("commit", "cherry-pick", "revert"):
            return "commit"
        return "push" if is_real and rest[0] == "push" else None
    if words[0] == "test" or not _NOT_A_TEST_RUN.isdisjoint(words):
        return None
    named = ["/".join(words[0].split("/")[-2:])]
    if _RUNNER.fullmatch(name):
        named += [word for word in words[1:] if " " not in word and "\n" not in word]
    return "test" if any(_TEST_WORD.search(word[-200:].lower()) for word in named) else None


def _hides_status(command: str) -> bool:
    try:
        root = parse(command.encode())
    except (TooComplex, UnicodeError):
        return True
    for count, part in enumerate(_ignored_parts(root, "pipefail" in command)):
        if count > _MAX_SEARCHED or _actions(follow(text_of(part), None).commands):
            return True
    return False


def _ignored_parts(root: "Node", has_pipefail: bool) -> Iterator["Node"]:
    """Each part of a command that can fail while the whole succeeds."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        parts = [child for child in node.named_children if child.type != "comment"]
        marks = {child.type for child in node.children}
        if node.type == "command":
            is_nested = any(part.type == "command_substitution" for part in parts)
            if is_nested or re.match(r"(?:ba|z)?sh .*[;|]", text_of(node)):
                yield node
        elif node.type == "redirected_statement":
            if b"<<" in (node.text or b"") and b"|" in (node.text or b""):  # the grammar nests such a pipe
                yield node
            waiting += parts[:1]
        elif "&&" in marks or (node.type == "pipeline" and has_pipefail):
            waiting += parts
        elif node.type in ("program", "subshell", "compound_statement", "list", "pipeline"):
            if "&" in marks:
                yield node
            yield from parts[:-1]
            waiting += parts[-1:]
        else:
            yield node
