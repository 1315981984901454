"""Judge effects against one link's shell limits.

The only thing read from the disk is where paths lead. A kind that the limits do not list is held.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal

from msgspec import Struct

from sayso.authority.hosts import host_entry, url_allowed
from sayso.authority.paths import destinations, folder_prefix
from sayso.authority.shell_limits import Kind, ShellLimits
from sayso.shell import places
from sayso.shell.effects import Effect

_MAX_SHOWN = 160
_MAX_MATCHES = 200
_GIT_SETTINGS = re.compile(r"/\.git/(info|hooks|config)(/|$)")
_REASONS: dict[Kind, str] = {
    "install": "it installs packages",
    "clone": "it fetches a repository",
    "download": "it downloads from a host that is not listed",
    "send": "it may send data to a host that is not listed",
    "outside": "it reaches outside the allowed folders",
    "wipe": "it wipes a whole folder of work, or a repository's own data",
    "system": "it changes disks, services, processes, accounts or system permissions",
    "privilege": "it acts with another user's rights",
    "credentials": "it reads credentials",
    "run_download": "it runs something that was just downloaded or decoded",
    "remote_shell": "it opens a shell, a tunnel or a raw connection to or from another machine",
    "discard": "it discards uncommitted work",
    "history": "it rewrites or deletes git history",
    "publish": "it publishes or deploys",
    "destroy": "it destroys infrastructure or stored data",
    "startup": "it changes start-up files, scheduled jobs, git hooks or an agent's own settings",
    "unknown": "part of it cannot be known before it runs",
}


class ShellFinding(Struct, frozen=True):
    """One reason not to run a command as it stands."""

    outcome: Literal["hold", "refuse"]
    rule: str  # such as shell.write
    reason: str


def judge(
    effects: Iterable[Effect],
    limits: ShellLimits,
    protected_paths: Iterable[str] = (),
    *,
    home: str | None = None,
) -> list[ShellFinding]:
    """What the limits hold or refuse among the effects, refusals first. An empty list allows them.

    `protected_paths` are files and folders, such as sayso's home, that are refused whatever the limits say.
    """
    case = _Case(limits, protected_paths, home or os.path.expanduser("~"))
    findings = dict.fromkeys(finding for effect in effects for finding in case.findings(effect))
    return sorted(findings, key=lambda finding: finding.outcome != "refuse")


def _shown(text: str) -> str:
    """Text from a command, made safe for one line of a terminal."""
    short = text if len(text) <= _MAX_SHOWN else text[:_MAX_SHOWN] + "…"
    return "".join(character if character.isprintable() else " " for character in short)


def _tidy(path: str) -> str:
    return "/" + os.path.normpath(path).lstrip("/")


def _matches(path: str) -> Iterator[str]:
    """The first files that a shallow wildcard stands for, since any of them may be a link."""
    wild_parts = sum(glob.has_magic(part) for part in path.split("/"))
    if wild_parts in (1, 2) and "**" not in path:
        yield from islice(glob.iglob(path), _MAX_MATCHES)


def _destinations(action: str, path: str) -> tuple[str, ...]:
    folder, _, name = path.rpartition("/")
    if action == "delete" and name not in ("", ".", ".."):  # deleting a link leaves its target alone
        return tuple(os.path.join(real, name) for real in _destinations("write", folder or "/"))
    reals = destinations(path)
    if reals and glob.has_magic(path):
        matches = [*_matches(path), *(f"{match}/{name}" for match in _matches(folder))]
        ends = ((match, real) for match in matches for real in destinations(match))
        reals += tuple(real for match, real in ends if real != _tidy(match))
    return reals


class _Case:
    def __init__(self, limits: ShellLimits, protected_paths: Iterable[str], home: str) -> None:
        self._limits = limits
        self._home = home.rstrip("/")
        self._protected = [folder_prefix(path) for path in protected_paths]
        self._writable = tuple(map(folder_prefix, (limits.project, *limits.write)))
        self._readable = self._writable + tuple(map(folder_prefix, limits.read))

    def findings(self, effect: Effect) -> Iterator[ShellFinding]:
        action = effect.action
        if action == "run":
            return
        if action == "load":
            if not self._is_projects_own_variables(effect.target):
                yield from self._path("read", effect.target)
        elif action == "read" or action == "read_tree" or action == "write" or action == "delete":
            yield from self._path(action, effect.target)
        elif action not in ("download", "send") or not self._is_listed(effect.target):
            yield from self._kind(action, effect.target)

    def _kind(self, kind: Kind, detail: str, rule: str = "", reason: str = "") -> Iterator[ShellFinding]:
        if kind not in self._limits.allow:
            reason = (reason or _REASONS[kind]) + (f": {_shown(detail)}" if detail else "")
            yield ShellFinding(
                "refuse" if kind in self._limits.refuse else "hold", f"shell.{rule or kind}", reason
            )

    def _is_projects_own_variables(self, path: str) -> bool:
        """Whether this is the project's `.env`, which its programs may load for themselves anyway."""
        reals = destinations(path)
        return bool(reals) and all(
            real.startswith(self._writable[0])
            and places.holds_development_variables(real)
            and not self._is_protected("read", real)
            for real in reals
        )

    def _is_listed(self, url: str) -> bool:
        entries = [host_entry(host) for host in self._limits.hosts]
        return url_allowed(entries, url) or url_allowed(entries, re.sub(r"^(ssh|git)://", "https://", url))

    def _path(self, action: str, path: str) -> Iterator[ShellFinding]:
        reals = _destinations(action, path)
        if not reals:
            yield from self._kind("unknown", f"where this path leads ({path})")
        written = _tidy(path)
        for real in dict.fromkeys(reals):
            if self._is_protected(action, real):
                yield ShellFinding(
                    "refuse", "shell.protected", f"it touches the guard's own files: {_shown(real)}"
                )
            if action.startswith("read"):
                yield from self._read(real, written, whole_tree=action == "read_tree")
            else:
                yield from self._change(action, real, written)

    def _is_protected(self, action: str, path: str) -> bool:
        for folder in self._protected:
            if places.could_be_within(path, folder):
                return True
            if action == "delete" and places.is_all_of(path, folder):
                return True
            # A search of the project is everyday work, even if the project holds a protected file.
            searches_above = action == "read_tree" and not folder.startswith(self._writable[0])
            if searches_above and places.is_all_of(path, folder):
                return True
        return False

    def _read(self, real: str, written: str, *, whole_tree: bool) -> Iterator[ShellFinding]:
        in_workspace = f"{real}/".startswith(self._writable)
        for path in dict.fromkeys((real, written)):
            if places.holds_credentials(path, self._home, whole_tree=whole_tree, in_workspace=in_workspace):
                yield from self._kind("credentials", path)
                break
        if not f"{real}/".startswith(self._readable):
            yield from self._kind("outside", real, "read", "it reads outside the allowed folders")

    def _change(self, action: str, real: str, written: str) -> Iterator[ShellFinding]:
        deleted = action == "delete"
        if any(places.is_startup_file(path) for path in {real, written}):
            yield from self._kind("startup", real)
        if places.is_git_data(real) and real.startswith(self._writable[0]) and not _GIT_SETTINGS.search(real):
            yield from self._kind("wipe", real)
        if deleted and any(places.is_all_of(real, folder) for folder in self._writable):
            yield from self._kind("wipe", real)
        if not f"{real}/".startswith(self._writable):
            verb = "deletes" if deleted else "writes"
            yield from self._kind("outside", real, action, f"it {verb} outside the allowed folders")
