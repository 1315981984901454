"""The imagined shell that a command is followed in: its folder, its variables and the effects so far.

Nothing here touches the disk. Every loop over the command spends steps, so that any input ends quickly.
"""

import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal

from sayso.authority.shell_limits import Program
from sayso.shell.effects import (
    DOWNLOADED,
    SOME_FILES,
    UNKNOWN,
    Action,
    Effect,
    derived_from,
    fill_unknown,
    is_known,
)
from sayso.shell.places import holds_development_variables, is_all_of

MAX_BYTES = 256 * 1024
MAX_DEPTH = 40
MAX_STEPS = 20_000
_CHARACTERS_PER_STEP = 200
_MAX_MISSED_FOLDERS = 4

PathAction = Literal["read", "read_tree", "write", "delete"]
STANDARD_INPUT = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
_HARMLESS_DEVICE = re.compile(r"/dev/(null|zero|full|u?random|tty|std(in|out|err)|fd/\d+)")
_SOCKET = re.compile(r"/dev/(tcp|udp)/")
_EVERYTHING = re.compile(r"[./*]+")


class TooComplex(Exception):
    """The command cannot be followed further: it is broken, or past a limit of size or nesting."""


def _only_a_label_is_unknown(path: str) -> bool:
    """Whether the folder, the start of the name and the extension are known, as in `out/run-$N.log`."""
    folder, _, name = path.rpartition("/")
    is_framed = name[:1].isalnum() and re.search(r"\.\w+$", name[-20:]) is not None
    return is_framed and is_known(folder) and DOWNLOADED not in name


def _as_wildcard(path: str) -> str:
    """A path with unknown parts, as a wildcard.

    An unknown start becomes `SOME_FILES`. A star there would match every folder near the root.
    """
    if path.startswith("/"):
        return fill_unknown(path, "*")
    _, slash, rest = path.partition("/")
    return fill_unknown(f"/{SOME_FILES}/{rest}" if slash else f"/{SOME_FILES}{path}", "*")


class Shell(ABC):
    """The state of one command as it is followed. Standard input and output are strings with marks."""

    def __init__(self, cwd: str, home: str, programs: Mapping[str, Program]) -> None:
        self.start = cwd
        self.cwd = cwd
        self.home = home
        self.programs = programs
        self.missed_folders: tuple[str, ...] = ()  # where the shell still is if a `cd` failed
        self.variables = {"HOME": home, "IFS": " ", "TMPDIR": "/tmp", "$": "1", "?": "0", "RANDOM": "1"}
        self.arguments = [UNKNOWN]
        self.aliases: dict[str, str] = {}
        self.files: dict[str, str] = {}  # what this command has written, by path
        self.links: dict[str, str] = {}
        self.fetched_folders: set[str] = set()  # where this command has cloned or unpacked a download
        self.repositories: set[str] = set()  # folders that stand in for the top of a repository
        self.may_show_environment = False  # whether any part of the command could print a variable
        self.effects: dict[Effect, None] = {}
        self.commands: list[list[str]] = []  # the words of each command that is run, wrapped ones too
        self._depth = 0
        self._steps = 0

    @abstractmethod
    def script(self, text: str, stdin: str = "") -> str:
        """Follow shell text, and return what it prints."""

    @abstractmethod
    def run(self, words: list[str], stdin: str = "") -> str:
        """Follow one command whose words are already expanded, and return what it prints."""

    def add(self, action: Action, target: str) -> None:
        """Record an effect."""
        self.effects[Effect(action, fill_unknown(target))] = None

    def spend(self, characters: int = 0) -> None:
        """Count one step of work, and more for long text."""
        self._steps += 1 + characters // _CHARACTERS_PER_STEP
        if self._steps > MAX_STEPS:
            raise TooComplex(f"a command that takes more than {MAX_STEPS:,} steps to follow")

    @contextmanager
    def deeper(self) -> Iterator[None]:
        """Count one level of nesting."""
        self.spend()
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise TooComplex(f"a command that calls itself, or is nested more than {MAX_DEPTH} deep")
        yield
        self._depth -= 1

    @contextmanager
    def subshell(self) -> Iterator[None]:
        """Undo changes of folder and variables at the end."""
        self.spend(len(self.variables) * 4)
        saved = (self.cwd, self.missed_folders, self.variables.copy(), self.arguments)
        yield
        self.cwd, self.missed_folders, self.variables, self.arguments = saved

    @contextmanager
    def perhaps(self) -> Iterator[None]:
        """For code that may not run: what it assigns is unknown afterwards."""
        self.spend(len(self.variables) * 20)
        before = self.variables.copy()
        yield
        for name, value in self.variables.items():
            if before.get(name) != value:
                self.variables[name] = derived_from(value)

    def may_still_be_in(self, folder: str) -> None:
        """Note that the `cd` which left `folder` may have failed."""
        if self.cwd == self.start:
            self.missed_folders = ()
        elif folder != self.cwd and folder not in self.missed_folders:
            self.missed_folders = (*self.missed_folders[-_MAX_MISSED_FOLDERS:], folder)

    def full_path(self, path: str) -> str:
        """The path from the root, through links that this command made. `..` stays, as links affect it."""
        full = path if path.startswith(("/", UNKNOWN)) else f"{self.cwd}/{path}"
        self.spend(len(full) + 20 * len(self.links))
        for link, target in reversed(self.links.items()):
            tidy = posixpath.normpath(full)
            if tidy == link or tidy.startswith(link + "/"):
                full = target + tidy[len(link) :]
        return full

    def place(self, path: str) -> str:
        """One spelling for a path, to remember it by."""
        return posixpath.normpath(self.full_path(path))

    def touch(self, action: PathAction, path: str) -> None:
        """Record that a path is read, written or deleted."""
        if not path or path == "-" or (action != "delete" and _HARMLESS_DEVICE.fullmatch(path)):
            return
        if _SOCKET.match(path):
            self.add("remote_shell", path)
            return
        self._touch_full_path(action, self.full_path(path))
        if action in ("write", "delete") and not path.startswith("/") and ".." not in path:
            for folder in self.missed_folders:
                if folder != self.start or _EVERYTHING.fullmatch(path):
                    self._touch_full_path(action, f"{folder}/{path}")

    def _touch_full_path(self, action: PathAction, path: str) -> None:
        if action == "write" and _only_a_label_is_unknown(path):
            path = fill_unknown(path, "*")
        if is_known(path):
            self.add(action, path)
            if action in ("write", "delete"):
                self._check_repositories(action, path)
        elif action in ("read", "read_tree"):
            self.add("read", _as_wildcard(path))
        else:
            self.add("unknown", f"which path to {action} ({path})")

    def _check_repositories(self, action: PathAction, path: str) -> None:
        """A repository's real top may be above the folder that stands in for it, so judge by the top."""
        tidy = posixpath.normpath(path)
        self.spend(20 * len(self.repositories))
        for top in self.repositories:
            if path.startswith(f"{top}/") and not f"{tidy}/".startswith(f"{top}/"):
                self.add("unknown", f"which path to {action} ({path})")
            elif action == "delete" and is_all_of(tidy, top):
                self.add("wipe", "the whole repository")

    def load_variables(self, path: str) -> bool:
        """Record that a file such as `.env` is put in the environment. Returns False for any other file."""
        place = self.place(path)
        has_text_to_follow = self.files.get(place, UNKNOWN) != UNKNOWN
        if not is_known(place) or has_text_to_follow or not holds_development_variables(path):
            return False
        self.add("load", self.full_path(path))
        return True

    def reveal_loaded_variables(self) -> None:
        """Once the command is followed: if it could print what it loaded, then it has read those files."""
        if self.may_show_environment:
            for effect in [effect for effect in self.effects if effect.action == "load"]:
                self.add("read", effect.target)

    def read(self, path: str, stdin: str = "") -> str:
        """Record a read, and return the file's text as far as it is known."""
        if path in STANDARD_INPUT:
            return stdin
        self.touch("read", path)
        if not self.files:
            return derived_from(path)
        return self.files.get(self.place(path), derived_from(path))

    def write(self, path: str, text: str, *, append: bool = False) -> None:
        """Record a write, and remember the text in case this command goes on to run it."""
        self.touch("write", path)
        if _HARMLESS_DEVICE.fullmatch(path):
            return
        place = self.place(path)
        if append:
            text = self.files.get(place, "") + text
        self.spend(len(text))
        self.files[place] = text

    def note_run(self, path: str) -> None:
        """Record that a file is run, if it came out of a download in this command."""
        if self.fetched_folders and f"{self.place(path)}/".startswith(tuple(self.fetched_folders)):
            self.add("run_download", path)

    def note_fetched(self, folder: str) -> None:
        """Remember that a download was unpacked into a folder."""
        self.fetched_folders.add(self.place(folder) + "/")

    def can_follow(self, code: str) -> bool:
        """Whether code that is about to run is known. If not, that is recorded."""
        if DOWNLOADED in code:
            self.add("run_download", "")
        elif not is_known(code):
            self.add("unknown", "code that is only made when the command runs")
        return is_known(code)
