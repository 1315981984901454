"""What shell commands and file tools may do: the `[shell]` table of a policy, signed into a link.

This is data only. `sayso.shell` reads commands and judges them. Each link is judged alone, so nothing merges.
"""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct

from sayso.authority.hosts import host_entry

Kind = Literal[
    "install", "clone", "download", "send", "outside", "wipe", "system", "privilege", "credentials",
    "run_download", "remote_shell", "discard", "history", "publish", "destroy", "startup", "unknown",
]  # fmt: skip
KINDS: tuple[Kind, ...] = get_args(Kind)

# What an argument is to its program. The head of sayso/shell/programs.toml explains each.
Role = Literal[
    "text", "pattern", "read", "tree", "write", "delete", "move", "folder", "host", "send", "data", "upload",
    "package", "repository", "remote", "command", "words", "shell", "script", "code", "sql", "sed", "awk",
]  # fmt: skip
ROLES: tuple[Role, ...] = get_args(Role)


class Program(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What is known of one program or subcommand."""

    operands: str = "read*"
    operands_if: dict[str, str] = {}
    options: dict[Role, str] = {}
    does: Kind | None = None
    when: dict[Kind, tuple[str, ...]] = {}
    stdin: Literal["code", "sql", "shell"] | None = None
    prints: Literal["download", "environment", "files", "name"] | None = None
    prints_if: str = ""

    def __post_init__(self) -> None:
        for operands in (self.operands, *self.operands_if.values()):
            if operands.count("*") > 1:
                raise ValueError(f"only one role in {operands!r} may end in *")
            for role in operands.split():
                if role.removesuffix("*") not in ROLES:
                    raise ValueError(f"{role!r} is not a role: use one of {', '.join(ROLES)}")


class ShellLimits(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Where commands may act, and which kinds of risky action are allowed. An unlisted kind is held."""

    project: str
    write: tuple[str, ...] = ()  # besides the project
    read: tuple[str, ...] = ()  # besides what may be written
    hosts: tuple[str, ...] = ()
    allow: tuple[Kind, ...] = ()
    hold: tuple[Kind, ...] = ()
    refuse: tuple[Kind, ...] = ()
    programs: dict[str, Program] = {}

    def __post_init__(self) -> None:
        _check_folders((self.project, *self.write, *self.read))
        for host in self.hosts:
            host_entry(host)
        listed = [*set(self.allow), *set(self.hold), *set(self.refuse)]
        for kind in listed:
            if listed.count(kind) > 1:
                raise ValueError(f"{kind!r} is in more than one of allow, hold and refuse: keep it in one")


def _check_folders(folders: Iterable[str]) -> None:
    for folder in folders:
        if not folder.startswith("/") or not folder.isprintable():
            raise ValueError(f"{folder!r} is not a full path: write it from the root, such as /home/me/app")
