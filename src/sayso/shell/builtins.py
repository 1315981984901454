"""The shell's own commands, which change its state or run more shell text.

Each handler takes the shell, the command's words and its standard input, and returns what it prints.
"""

import re
import shlex
from collections.abc import Callable
from itertools import dropwhile

from sayso.authority.shell_limits import Program
from sayso.shell.effects import DOWNLOADED, ENVIRONMENT, UNKNOWN, derived_from, is_known
from sayso.shell.knowledge import Arguments, matches
from sayso.shell.network import reach
from sayso.shell.state import Shell
from sayso.shell.words import unescape

Handler = Callable[[Shell, list[str], str], str]

_HOLDS_COMMAND = re.compile(
    r"(GIT_|MAN)?(PAGER|EDITOR)|VISUAL|PROMPT_COMMAND|LESSOPEN|"
    r"GIT_(SSH|SSH_COMMAND|EXTERNAL_DIFF|SEQUENCE_EDITOR|ASKPASS)"
)
_LOADS_CODE = re.compile(
    r"LD_PRELOAD|LD_AUDIT|DYLD_INSERT_LIBRARIES|BASH_ENV|GIT_CONFIG_(KEY_\d+|PARAMETERS)"
)
_NAMES_HOST = re.compile(
    r"(?i)(https?|all)_proxy|(pip|uv)_(extra_)?index_url|npm_config_registry|DOCKER_HOST"
)
_READ = Program("text*", options={"text": "-d"})
_PLACEHOLDER = re.compile(r"%[-\d.]*[a-zA-Z]")


def assign(shell: Shell, name: str, value: str) -> None:
    """Set a variable. Some variables make later programs run a command or reach a host."""
    shell.spend(len(value))
    shell.variables[name] = value
    if not value:
        return
    if _HOLDS_COMMAND.fullmatch(name):
        with shell.subshell():
            shell.script(value.lstrip("|"))
    elif _LOADS_CODE.fullmatch(name) or name == "CDPATH":
        shell.add("unknown", f"what {name} makes other programs do")
    elif _NAMES_HOST.fullmatch(name):
        reach(shell, value, sends=True)


def _operands(words: list[str]) -> list[str]:
    return [word for word in words[1:] if not word.startswith("-")]


def _cd(shell: Shell, words: list[str], stdin: str) -> str:
    previous = shell.cwd
    if words[0] == "popd" or words[-1] == "-":
        shell.cwd = shell.variables.get("OLDPWD", UNKNOWN)
    else:
        shell.cwd = shell.full_path(next(iter(_operands(words)), shell.variables["HOME"]))
    shell.variables["OLDPWD"] = UNKNOWN if words[0] == "popd" else previous
    shell.variables.pop("PWD", None)
    return ""


def _pwd(shell: Shell, words: list[str], stdin: str) -> str:
    return shell.cwd


def _echo(shell: Shell, words: list[str], stdin: str) -> str:
    start = 1
    while start < len(words) and re.fullmatch(r"-[neE]+", words[start]):
        start += 1
    flags = "".join(words[1:start])
    text = " ".join(words[start:])
    return (unescape(text) if "e" in flags else text) + ("" if "n" in flags else "\n")


def _printf(shell: Shell, words: list[str], stdin: str) -> str:
    if words[1:2] == ["-v"] and len(words) > 2:
        assign(shell, words[2], derived_from(*words))
        return ""
    layout, *values = [word for word in words[1:] if word != "--"] or [""]
    if any(placeholder not in ("%s", "%b") for placeholder in _PLACEHOLDER.findall(layout)):
        return derived_from(*words)
    remaining = [unescape(value) if "%b" in layout else value for value in reversed(values)]
    printed = []
    while True:
        shell.spend(len(layout))
        printed.append(_PLACEHOLDER.sub(lambda _: remaining.pop() if remaining else "", unescape(layout)))
        if not remaining or not _PLACEHOLDER.search(layout):
            return "".join(printed)


def _read(shell: Shell, words: list[str], stdin: str) -> str:
    names = Arguments(_READ, words[1:]).operands or ["REPLY", "MAPFILE"]
    one_value = len(names) == 1 and len(stdin.split()) == 1
    for name in names:
        assign(shell, name, stdin.strip() if one_value else derived_from(stdin))
    return ""


def _declare(shell: Shell, words: list[str], stdin: str) -> str:
    if "-n" in words and words[0] != "export":
        shell.add("unknown", "a variable that stands for another")
    for word in _operands(words):
        name, equals, value = word.partition("=")
        if equals:
            assign(shell, name, value)
        elif words[0] == "unset":
            shell.variables[name] = " " if name == "IFS" else ""
    return derived_from(ENVIRONMENT)


def _traces(words: list[str]) -> bool:
    """Whether these options make a shell print each line that it runs."""
    return matches("-x|-v|xtrace|verbose|--verbose", words)


def _set(shell: Shell, words: list[str], stdin: str) -> str:
    shell.may_show_environment |= _traces(words)
    if "--" in words:
        shell.arguments = ["sh", *words[words.index("--") + 1 :]]
    elif words[0] == "shift" or _operands(words[:2]):
        shell.arguments = [UNKNOWN]
    return derived_from(ENVIRONMENT) if words == ["set"] else ""


def _eval(shell: Shell, words: list[str], stdin: str) -> str:
    return shell.script(" ".join(words[1:]), stdin)


def _trap(shell: Shell, words: list[str], stdin: str) -> str:
    with shell.subshell():
        return shell.script("".join(_operands(words)[:1]))


def _alias(shell: Shell, words: list[str], stdin: str) -> str:
    for word in _operands(words):
        name, _, value = word.partition("=")
        shell.aliases[name] = value
        with shell.subshell():
            shell.script(value)
    return ""


def follow_alias(shell: Shell, words: list[str], stdin: str) -> None:
    """Follow a command whose first word is an alias."""
    value = shell.aliases.pop(words[0])  # an alias is not expanded inside itself
    shell.script(f"{value} {shlex.join(words[1:])}", stdin)
    shell.aliases[words[0]] = value


def script_text(shell: Shell, path: str, stdin: str) -> str | None:
    """The text of a script that is about to run, if this command supplies it. Other scripts are opaque."""
    name = path.rpartition("/")[2]
    if not is_known(path) and (shell.files or stdin or DOWNLOADED in path or not is_known(name)):
        return derived_from(path)
    if not is_known(path):  # a named script in some folder, and none that this command wrote
        shell.touch("read", path)
        return None
    shell.note_run(path)
    text = shell.read(path, stdin)
    return text if text != UNKNOWN or path.startswith(("-", "/dev/", "/proc/")) else None


def _source(shell: Shell, words: list[str], stdin: str) -> str:
    if len(words) == 2 and shell.load_variables(words[1]):
        return ""
    return _follow_script(shell, words, stdin)


def _follow_script(shell: Shell, words: list[str], stdin: str) -> str:
    text = script_text(shell, words[1], stdin) if len(words) > 1 else None
    return UNKNOWN if text is None else shell.script(text)


def _shell(shell: Shell, words: list[str], stdin: str) -> str:
    position = 1
    flags = ""
    while position < len(words) and words[position].startswith(("-", "+")):
        word = words[position]
        if word == "--command" or not word.startswith("--"):
            flags += "c" if word == "--command" else word
        takes_value = word in ("--rcfile", "--init-file") or re.fullmatch(r"[-+][a-z]*[oO]", word)
        position += 2 if takes_value else 1
    operands = words[position:]
    shell.may_show_environment |= _traces(words[:position])
    with shell.subshell():
        if "c" in flags:
            shell.arguments = operands[1:] or [UNKNOWN]
            return shell.script(operands[0] if operands else stdin, stdin)
        if "n" in flags:
            return ""
        if "s" in flags or not operands:
            return shell.script(stdin)
        shell.arguments = operands
        return _follow_script(shell, [words[0], *operands], stdin)


def _env(shell: Shell, words: list[str], stdin: str) -> str:
    rest = words[:0:-1]
    with shell.subshell():
        while rest and (rest[-1].startswith("-") or "=" in rest[-1]):
            word = rest.pop()
            if split := re.fullmatch(r"(?s)(?:-[iv]*S|--split-string=?)(.*)", word):
                return shell.script(" ".join([split[1], *reversed(rest)]), stdin)
            if folder := re.fullmatch(r"(?:-C|--chdir=?)(.*)", word):
                shell.cwd = shell.full_path(folder[1] or (rest.pop() if rest else "."))
            elif word in ("-u", "--unset"):
                del rest[-1:]
            elif not word.startswith("-"):
                name, _, value = word.partition("=")
                assign(shell, name, value)
        return shell.run(rest[::-1], stdin) if rest else derived_from(ENVIRONMENT)


def _command(shell: Shell, words: list[str], stdin: str) -> str:
    rest = list(dropwhile(lambda word: word in ("-p", "--"), words[1:]))
    if rest[:1] in (["-v"], ["-V"]):
        return f"/usr/bin/{rest[-1]}"
    return shell.run(rest, stdin)


BUILTINS: dict[str, Handler] = {
    **dict.fromkeys(["cd", "pushd", "popd"], _cd),
    **dict.fromkeys(["read", "mapfile", "readarray"], _read),
    **dict.fromkeys(["export", "declare", "typeset", "local", "readonly", "unset"], _declare),
    **dict.fromkeys(["set", "shift"], _set),
    **dict.fromkeys(["source", "."], _source),
    **dict.fromkeys(["sh", "bash", "zsh", "dash", "ksh", "ash", "csh", "tcsh", "fish", "rbash"], _shell),
    "pwd": _pwd,
    "echo": _echo,
    "printf": _printf,
    "eval": _eval,
    "trap": _trap,
    "alias": _alias,
    "env": _env,
    "command": _command,
}
