"""What programs.toml cannot say about git: its settings, and where a repository begins."""

import re

from sayso.shell.effects import is_known
from sayso.shell.knowledge import Arguments
from sayso.shell.state import Shell

_HOLDS_COMMAND = re.compile(
    r"(?i)alias\.|core\.(pager|editor|sshcommand|fsmonitor)|.*\.(external|helper|textconv)"
)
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


def top_folder(shell: Shell) -> str:
    """What `git rev-parse --show-toplevel` prints. A `cd` into a subfolder does not change it."""
    return shell.start if shell.place(".").startswith(f"{shell.start}/") else shell.cwd
