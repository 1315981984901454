"""Look programs up in programs.toml, and use what it says to sort a command's arguments into roles."""

import re
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from itertools import takewhile
from pathlib import Path

import msgspec

from sayso.authority.shell_limits import Program
from sayso.shell.effects import fill_unknown

# Once one of these operands is reached, the words after it belong to what it runs.
_ENDS_OPTIONS = ("command", "words", "script")
# An option with one of these roles stands in for the first operand, as in `grep -e` and `python -c`.
_REPLACES = {"pattern": "pattern", "sed": "sed", "awk": "awk", "code": "script"}
_PLAIN_WORD = re.compile(r"[a-z][a-z0-9:-]*")
_MAX_SUBCOMMANDS = 4
_VERSION = re.compile(r"(?<=[a-z])-?\d[\d.]{0,9}$|\.exe$|@[\w.^~-]{1,40}$")


@cache
def built_in() -> dict[str, Program]:
    """The programs that sayso knows, by name. A subcommand's name is like `git push`."""
    table = tomllib.loads(Path(__file__).with_name("programs.toml").read_text(encoding="utf-8"))
    return by_name(msgspec.convert(table, dict[str, Program]))


@cache
def with_subcommands() -> frozenset[str]:
    """The built-in programs that have entries for subcommands."""
    return frozenset(name.partition(" ")[0] for name in built_in() if " " in name)


def by_name(table: Mapping[str, Program]) -> dict[str, Program]:
    """Spread keys such as `rm, unlink` into one key for each name."""
    return {name.strip(): program for names, program in table.items() for name in names.split(",")}


def usual_name(word: str) -> str:
    """The name that a program is known by: `python` for `/usr/bin/python3.12`, `vite` for `vite@5`."""
    name = word.rpartition("/")[2].lower()
    for candidate in (name, _VERSION.sub("", name), name.partition(".")[0] if "/" not in word else name):
        if candidate in built_in():
            return candidate
    return name


def can_publish_or_destroy(word: str) -> bool:
    """Whether the word names a built-in program that some arguments make publish or destroy something."""
    program = None if "://" in word else built_in().get(word.rpartition("/")[2])
    return program is not None and not {"publish", "destroy"}.isdisjoint([program.does, *program.when])


def matches(pattern: str, arguments: list[str], first_operand: str = "") -> bool:
    """Whether the arguments fit every term of a pattern such as `^push -f|--force !--dry-run`."""
    if "…" in pattern:
        arguments = [fill_unknown(argument) for argument in arguments]
        first_operand = fill_unknown(first_operand)
    for term in pattern.split():
        wanted = not term.startswith("!")
        term = term.removeprefix("!")
        if term.startswith("^^"):
            among = _leading_words(arguments)
        else:
            among = [first_operand] if term.startswith("^") else arguments
        fits = _term(term.lstrip("^"))
        if any(fits.fullmatch(argument) for argument in among if len(argument) < 4096) != wanted:
            return False
    return True


def _leading_words(arguments: list[str]) -> list[str]:
    """The plain words that the arguments begin with, which are likely to be subcommands."""
    return list(takewhile(_PLAIN_WORD.fullmatch, arguments[:_MAX_SUBCOMMANDS]))


@lru_cache(maxsize=2048)
def _term(term: str) -> re.Pattern[str]:
    return re.compile("|".join(map(_choice, term.split("|"))), re.DOTALL)


def _choice(choice: str) -> str:
    if "[*]" in choice:
        return re.escape(choice.replace("[*]", "*"))
    if re.fullmatch(r"-[a-zA-Z]", choice):  # also inside a cluster, such as -rf
        return rf"-[a-zA-Z0-9]{{0,5}}{choice[1]}[a-zA-Z0-9]{{0,5}}"
    if choice.startswith("--") and "*" not in choice and "=" not in choice:  # also cut short, or with a value
        shortest = min(len(choice), max(5, len(choice) - 3))
        spellings = [re.escape(choice[:length]) for length in range(shortest, len(choice) + 1)]
        return f"(?:{'|'.join(spellings)})(?:=.*)?"
    first, *rest = map(re.escape, choice.split("*"))
    middle = "".join(f"(?>.*?{piece})" for piece in rest[:-1])  # never backtracks, whoever wrote the pattern
    return first + middle + (f".*{rest[-1]}" if rest else "")


def could_be(wildcard: str, name: str) -> bool:
    """Whether the shell could expand `wildcard` to the file `name`."""
    if wildcard == name:
        return True
    hidden = name.startswith(".") and not wildcard.startswith(".")
    return not hidden and fnmatchcase(name, wildcard.replace("[^", "[!"))


class Arguments:
    """A command's arguments, each with its role. `rest` is the command or script that it goes on to run."""

    def __init__(self, program: Program, words: list[str], *, up_to_operand: bool = False) -> None:
        self.values: list[tuple[str, str]] = []
        self.operands: list[str] = []
        self.rest: list[str] = []
        self.rest_role = ""
        self._options = {flag: role for role, flags in program.options.items() for flag in flags.split()}
        chosen = (roles for pattern, roles in program.operands_if.items() if matches(pattern, words))
        self._roles = ["words"] if up_to_operand else next(chosen, program.operands).split()
        self._sort(words[::-1])
        self.values += zip(self._operand_roles(), self.operands, strict=False)

    def having(self, *roles: str) -> list[str]:
        """The values that have one of the roles."""
        return [value for role, value in self.values if role in roles]

    def _sort(self, stack: list[str]) -> None:
        options_ended = False
        while stack and not self.rest_role:
            word = stack.pop()
            position = len(self.operands)
            if word == "--" and not options_ended:
                options_ended = True
            elif word.startswith("-") and word != "-" and not options_ended:
                self._option(word, stack)
            elif position < len(self._roles) and self._roles[position] in _ENDS_OPTIONS:
                self.rest_role = self._roles[position]
                stack.append(word)
            else:
                self.operands.append(word)
        self.rest = stack[::-1]

    def _option(self, word: str, stack: list[str]) -> None:
        flag, equals, value = word.partition("=")
        if flag not in self._options and not word.startswith("--"):
            for index, letter in enumerate(takewhile(str.isalnum, word[1:12]), start=2):
                if f"-{letter}" in self._options:
                    flag = f"-{letter}"
                    value = word[index:]
                    equals = ""
                    break
        role = self._options.get(flag)
        if role is None:
            if "/" in value:
                self.values.append(("read", value))
            return
        if role == "command":
            self.rest_role = role
            stack += [value] if value else []
            return
        if not value and not equals and stack:
            value = stack.pop()
        self.values.append((role, value))
        if self._roles and self._roles[0] == _REPLACES.get(role):
            self._roles = self._roles[1:]

    def _operand_roles(self) -> list[str]:
        roles = []
        for role in self._roles:
            spare = len(self.operands) - len(self._roles) + 1
            roles += [role[:-1]] * spare if role.endswith("*") else [role]
        return roles
