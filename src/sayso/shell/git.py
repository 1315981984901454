"""What programs.toml cannot say about git: its settings, where a repository begins, and reversed diffs."""

import posixpath
import re

from sayso.shell.effects import is_known
from sayso.shell.knowledge import Arguments, matches
from sayso.shell.state import Shell

_HOLDS_COMMAND = re.compile(
    r"(?i)alias\.|core\.(pager|editor|sshcommand|fsmonitor)|.*\.(external|helper|textconv)"
)
_WHOLE_DIFF = re.compile(r"git( --no-pager)? diff( HEAD| -[\w-]+| \.)*")
_SHOWS_SETTING = re.compile(r"config( --(global|system|local|show-origin))* \w+\.[\w.]+")


def follow_settings(shell: Shell, words: list[str], leading: Arguments) -> None:
    """Follow the settings given with `-c`, some of which are commands that git will run."""
    for setting in leading.having("text"):
        key, _, value = setting.partition("=")
        if key.lower() == "core.hookspath":
            shell.add("startup", f"git -c {setting}")
        elif _HOLDS_COMMAND.match(key[:200]):
            is_git_alias = key.startswith("alias.") and not value.startswith("!")
            shell.script(f"git {value}" if is_git_alias else value.removeprefix("!"))
    if leading.rest and not is_known(leading.rest[0]):
        shell.add("unknown", f"which git command is run ({' '.join(words)})")


def only_shows_a_setting(words: list[str]) -> bool:
    """Whether a subcommand is `config` with a name and no value."""
    return _SHOWS_SETTING.fullmatch(" ".join(words)) is not None


def read_stored_files(shell: Shell, words: list[str]) -> None:
    """Count `REVISION:PATH` as a read of that path, since an old `.env` is as secret as today's."""
    for word in words:
        if not word.startswith("-") and ":" in word:
            shell.touch("read", word.partition(":")[2])


def top_folder(shell: Shell) -> str:
    """A stand-in for what `git rev-parse --show-toplevel` prints: the highest folder known to be inside."""
    here = shell.place(".")
    start = posixpath.normpath(shell.start)
    top = start if here.startswith(f"{start}/") else here
    shell.repositories.add(top)
    return top


def undoes_all_changes(shell: Shell, words: list[str]) -> bool:
    """Whether a command applies, in reverse, what a `git diff` of the whole tree has just printed."""
    applies_patch = words[0] == "patch" or (words[0] == "git" and "apply" in words)
    if not applies_patch or not matches("-R|--reverse !--check|--dry-run|--cached", words):
        return False
    previous = shell.commands[-2:-1]
    return any(_WHOLE_DIFF.fullmatch(" ".join(command)) for command in previous)
