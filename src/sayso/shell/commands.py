"""Follow one command whose words are known: find its program, and turn its arguments into effects.

A user's entry for a program adds to the built-in one. It never takes an effect away.
"""

import re
from collections.abc import Callable

from sayso.authority.shell_limits import Program
from sayso.shell import code, git
from sayso.shell.builtins import BUILTINS, follow_alias, script_text
from sayso.shell.containers import ENGINES, follow_container
from sayso.shell.effects import (
    DOWNLOADED,
    ENVIRONMENT,
    SOME_FILES,
    UNKNOWN,
    derived_from,
    fill_unknown,
    is_known,
)
from sayso.shell.knowledge import (
    Arguments,
    built_in,
    by_name,
    can_publish_or_destroy,
    matches,
    usual_name,
    with_subcommands,
)
from sayso.shell.network import reach, reach_addresses_among, remote_url
from sayso.shell.state import Shell
from sayso.shell.utilities import UTILITIES

_HANDLERS = BUILTINS | UTILITIES
_WILDCARD = re.compile(r"[*?]|\[.*\]")
_BUILD_TOOLS = ("make", "just", "npm", "pnpm", "yarn", "bun", "cargo")
_ASSIGNMENT = re.compile(r"\w+=")
# An unknown program that is given one of these may be a wrapper, so the rest is followed as a command.
_OFTEN_WRAPPED = re.compile(
    r"(/[\w/]*/)?(rm|dd|sh|bash|sudo|curl|wget|git|chmod|shred|kubectl|terraform|aws|psql|mysql|"
    r"redis-cli|mongosh|dropdb)"
)
_FRAMEWORK_SETTINGS = ("RAILS_ENV", "MIX_ENV", "DATABASE_URL")
_FORGES = ("github:", "gitlab:", "bitbucket:", "gist:")
_RELEASE_SCRIPT = re.compile(r"(deploy|publish)([-_]prod\w*)?(\.sh)?")
_INSTALLED = re.compile(r"^/(usr|opt)/|^@|node_modules/\.bin/")
_RECENT_COMMANDS = 20
_LINE_FILTERS = ("grep", "sort", "uniq", "head", "tail")


def run_command(shell: Shell, words: list[str], stdin: str) -> str:
    """Record a command's effects, and return what it prints."""
    first = words[0]
    if DOWNLOADED in first:
        shell.add("run_download", "")
    if not is_known(first.rpartition("/")[2]) or _WILDCARD.search(first[-300:].rpartition("/")[2]):
        shell.add("unknown", f"which program is run ({first})")
        return derived_from(*words)
    shell.add("run", first)
    if first in shell.aliases:
        follow_alias(shell, words, stdin)
    if "/" in first:
        first = shell.place(first)
        _run_file(shell, first, words, stdin)
    if first.startswith("/etc/init.d/"):
        return shell.run(["service", *words], stdin)
    name = usual_name(first)
    if name == "cargo" and words[1:] and words[1].startswith("+"):  # a toolchain, before the subcommand
        words = [words[0], *words[2:]]
    _apply_users_entries(shell, name, words[1:], stdin)
    if name in _HANDLERS:
        return _HANDLERS[name](shell, [name, *words[1:]], stdin)
    if name.startswith("git-") and name not in built_in():
        return shell.run(["git", name[4:], *words[1:]], stdin)
    program = built_in().get(name, built_in()["*"])
    if name not in built_in():
        _follow_unlisted(shell, name, words)
    if name in ENGINES:
        follow_container(shell, words, stdin)
        # An option that is not known may have hidden where the container's command starts.
        _follow_wrapped(shell, words, stdin, can_publish_or_destroy)
    elif _may_wrap(program):
        _follow_wrapped(shell, words, stdin, _is_often_wrapped)
        _follow_wrapped(shell, words, stdin, can_publish_or_destroy)
    if stdin and git.undoes_all_changes(shell, [name, *words[1:]]):
        shell.add("discard", " ".join(words))
    if name in with_subcommands():
        return _run_subcommand(shell, name, words[1:], stdin)
    return _apply(shell, name, program, words[1:], stdin)


def _follow_unlisted(shell: Shell, name: str, words: list[str]) -> None:
    """Judge a program that is not listed by the words that such programs have in common.

    One that is run by its path is usually the project's own, which is tried with all sorts of arguments.
    """
    if _RELEASE_SCRIPT.fullmatch(name) and matches("!--help|-h|--dry-run", words):
        shell.add("publish", " ".join(words))
    if "/" not in words[0] or _INSTALLED.search(words[0]):
        _add_kinds(shell, name, built_in()["*installed"], words[1:], "".join(words[1:2]))
        reach_addresses_among(shell, words[1:])


def _apply_users_entries(shell: Shell, name: str, words: list[str], stdin: str) -> None:
    for known_as, program in by_name(shell.programs).items():
        program_name, _, subcommand = known_as.partition(" ")
        if program_name.lower() == name and (not subcommand or subcommand in words):
            rest = words[words.index(subcommand) + 1 :] if subcommand else words
            _apply(shell, known_as, program, rest, stdin)


def _run_file(shell: Shell, path: str, words: list[str], stdin: str) -> None:
    """Follow a program that this same command wrote."""
    shell.note_run(path)
    text = shell.files.get(path, UNKNOWN)
    if text == UNKNOWN:
        return
    interpreter = re.match(r"#!.*\b(python|perl|ruby|node|php)", text[:200])
    if interpreter:
        code.follow_code(shell, text, interpreter[1])
        return
    with shell.subshell():
        shell.arguments = words
        shell.script(text, stdin)


def _note_unpacked(shell: Shell, name: str, arguments: Arguments, printed: str) -> None:
    """Remember the folder that a clone or a downloaded archive fills."""
    folders = arguments.having("write")
    if name == "unzip" and DOWNLOADED in printed:
        shell.note_fetched(folders[0] if folders else ".")
    elif name == "git clone" and arguments.operands and remote_url(arguments.operands[0]):
        repository = arguments.operands[0].rstrip("/").rpartition("/")[2].removesuffix(".git")
        shell.note_fetched(folders[0] if folders else repository)
    elif name == "gh" and arguments.operands[:2] == ["repo", "clone"] and arguments.operands[2:]:
        repository, *folders = arguments.operands[2:]
        shell.note_fetched(folders[0] if folders else repository.rpartition("/")[2])


def _may_wrap(program: Program) -> bool:
    """Whether the program may run its operands as a command, as `doppler run -- rm x` does.

    That is so for a program that is not listed, and for one whose entry has patterns but no roles.
    """
    return program.operands == Program().operands and bool(program.when or program.prints_if)


def _is_often_wrapped(word: str) -> bool:
    return len(word) < 40 and _OFTEN_WRAPPED.fullmatch(word) is not None


def _follow_wrapped(shell: Shell, words: list[str], stdin: str, is_program: Callable[[str], bool]) -> None:
    """Follow the words as a command, from the first argument that names such a program."""
    for start in range(1, len(words) - 1):
        if is_program(words[start]):
            with shell.subshell():
                shell.run(words[start:], stdin)
            return


def _run_subcommand(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    program = built_in()[name]
    leading = Arguments(program, words, up_to_operand=True)
    subcommand = " ".join([name, *leading.rest[:1]])
    with shell.subshell():
        if name == "git":
            git.follow_settings(shell, words, leading)
            if git.only_shows_a_setting(leading.rest):
                return UNKNOWN
        if subcommand == name or subcommand not in built_in():
            if leading.rest and can_publish_or_destroy(leading.rest[0]):  # as in `yarn prisma`
                shell.run(leading.rest, stdin)
            return _apply(shell, name, program, words, stdin)
        _add_kinds(shell, name, program, words, leading.rest[0])
        for role, value in leading.values:
            _apply_value(shell, name, role, value, stdin, sends=False)
        if subcommand in ("git show", "git cat-file"):
            git.read_stored_files(shell, leading.rest)
        if subcommand == "git rev-parse" and "--show-toplevel" in words:
            return git.top_folder(shell)
        return _apply(shell, subcommand, built_in()[subcommand], leading.rest[1:], stdin)


def _apply(shell: Shell, name: str, program: Program, words: list[str], stdin: str) -> str:
    arguments = Arguments(program, words)
    first_operand = "".join((arguments.operands or arguments.rest)[:1])
    _add_kinds(shell, name, program, words, first_operand)
    prints = program.prints if matches(program.prints_if, words) else None
    sends = bool(arguments.having("data", "upload"))
    folder = shell.cwd
    inputs = [
        _apply_value(shell, name, role, value, stdin, sends=sends or not is_known("".join(words)))
        for role, value in sorted(arguments.values, key=lambda pair: pair[0] != "folder")
    ]
    printed = derived_from(stdin, *words, *inputs)
    if prints == "download":
        printed += DOWNLOADED
    if DOWNLOADED in printed:
        for path in arguments.having("write"):
            shell.write(path, printed)
    _note_unpacked(shell, name, arguments, printed)
    if name.partition(" ")[0] in _BUILD_TOOLS:  # they run what the folder's own files say
        shell.note_run("".join(arguments.having("write")[:1]) or ".")
    if any(
        query not in arguments.operands and not fill_unknown(query, "") for query in arguments.having("sql")
    ):
        shell.add("unknown", f"which query {name} runs")
    searched = arguments.having("pattern") if ENVIRONMENT in stdin else []
    if any(map(code.names_secret, searched + words * (prints == "environment"))):
        shell.add("credentials", "secrets in the environment")
    if arguments.rest:
        printed = _run_rest(shell, name, arguments, stdin)
    elif program.stdin and stdin and not arguments.having("code"):
        _apply_value(shell, name, program.stdin, stdin, "", sends=False)
    if arguments.having("folder"):
        shell.cwd = folder
    if prints == "files":
        is_listing = name == "ls" or (name == "git ls-files" and not words)
        folders = arguments.operands if is_listing else arguments.having("read", "tree")
        return "\n".join(f"{path}/{'*' if is_listing else SOME_FILES}" for path in folders or ["."])
    if prints == "name":
        return "_"  # a date or a number, which cannot lead a path elsewhere
    if name in _LINE_FILTERS and "*" in stdin and not arguments.having("read", "tree"):
        return stdin.replace("/*\n", f"/{SOME_FILES}\n") if name == "grep" else stdin
    return printed + ENVIRONMENT if prints == "environment" else printed


def _add_kinds(shell: Shell, name: str, program: Program, words: list[str], first_operand: str) -> None:
    if words in (["--help"], ["--version"], ["-V"]):
        return
    # A framework takes these from a variable or from an argument, so patterns see both alike.
    settings = [f"{key}={shell.variables[key]}" for key in _FRAMEWORK_SETTINGS if key in shell.variables]
    kinds = [program.does] if program.does else []
    for kind, patterns in program.when.items():
        if any(matches(pattern, words + settings, first_operand) for pattern in patterns):
            kinds.append(kind)
    for kind in kinds:
        shell.add(kind, " ".join([name, *words]))
    if "send" in program.when and ENVIRONMENT in "".join(words) and _has_listed_environment(shell):
        shell.add("send", f"the environment, through {name}")
    if "destroy" in program.when and not is_known(first_operand[:1]) and program.operands == "text*":
        shell.add("unknown", f"what {name} is told to do")


def _has_listed_environment(shell: Shell) -> bool:
    """Whether the command has printed every variable, and has not only used one such as `$BRANCH`."""
    return any(list(command) in (["env"], ["printenv"]) for command in shell.commands[-_RECENT_COMMANDS:])


def _run_rest(shell: Shell, name: str, arguments: Arguments, stdin: str) -> str:
    rest = arguments.rest
    if arguments.rest_role == "words":
        with shell.subshell():
            return shell.script(" ".join(rest), stdin)
    if arguments.rest_role == "command":
        if "://" in rest[0] or rest[0].startswith(_FORGES):  # as in `npx URL`
            shell.add("run_download", rest[0])
        while len(rest) > 1 and _ASSIGNMENT.match(rest[0]):
            rest = rest[1:]
        return shell.run(rest, stdin)
    text = script_text(shell, rest[0], stdin)
    if text is not None:
        code.follow_code(shell, text, name)
    if can_publish_or_destroy(rest[0]):  # as in `python manage.py`
        return shell.run([rest[0].rpartition("/")[2], *rest[1:]], stdin)
    for word in rest[1:]:
        shell.touch("read", word)
    return derived_from(stdin)


def _apply_value(shell: Shell, name: str, role: str, value: str, stdin: str, *, sends: bool) -> str:
    """Record what one argument means, and return any text that the program reads through it."""
    match role:
        case "read" | "upload":
            return shell.read(value.removeprefix("@"), stdin)
        case "tree":
            shell.touch("read_tree", value)
        case "write" | "delete":
            shell.touch("write" if role == "write" else "delete", value)
        case "move":
            shell.touch("read_tree", value)
            shell.touch("delete", value)
        case "folder":
            shell.cwd = shell.full_path(value)
        case "data":
            if file := re.match(r"[\w-]*=?[@<]([^;]+)", value):
                shell.touch("read", file[1])
        case "host" | "send":
            reach(shell, value, sends=sends or role == "send")
        case "package" | "remote" | "repository":
            _apply_address(shell, role, value)
        case "shell":
            with shell.subshell():
                return shell.script(value, stdin)
        case "code":
            code.follow_code(shell, value, name)
            if DOWNLOADED in stdin and re.search(r"\b(exec|eval|system)\b", value):
                shell.add("run_download", "")
        case "sql":
            code.follow_query(shell, value, name)
        case "sed":
            code.follow_sed(shell, value)
        case "awk":
            code.follow_awk(shell, value)
    return ""


def _apply_address(shell: Shell, role: str, value: str) -> None:
    """For an argument that may be a URL, or else a name or a local path."""
    url = remote_url(value) if role != "package" or "://" in value else None
    if value.startswith("ext::"):
        shell.script(value[5:].replace("% ", " "))
    elif url is None or value.startswith((":", "+")) or re.fullmatch(r"[\w/-]+:[\w/-]*", value):
        shell.touch("read_tree" if role == "remote" else "read", value)
    elif role == "repository" and is_known(url):
        shell.add("clone", url)
    elif role == "package":
        reach(shell, url[url.rfind("+", 0, url.find("://")) + 1 :], sends=False)
    else:
        reach(shell, url, sends=True)
