"""Programs whose arguments are a small language of their own, which programs.toml cannot describe."""

import posixpath
import re

from sayso.authority.shell_limits import Program
from sayso.shell.builtins import Handler
from sayso.shell.effects import DOWNLOADED, SOME_FILES, UNKNOWN, derived_from, is_known
from sayso.shell.files import effects_of_patch
from sayso.shell.knowledge import Arguments, matches
from sayso.shell.network import reach, remote_url
from sayso.shell.state import Shell

_FIND_NARROWS = re.compile(
    r"-(i?path|i?regex|i?wholename|empty|newer\w*|size|[amc](time|min)|xtype|samefile)"
)
_XARGS = Program("command", options={"text": "-n -P -L -d -s -E --max-args --max-procs", "pattern": "-I -J"})
_PLAIN_PARALLEL = re.compile(r"parallel(?: -j ?\d+| -k)*+ (?P<command>\w.*?)(?: ::: (?P<values>.*))?")
_COPY = Program(
    "text*",
    options={
        "write": "-t --target-directory",
        "text": "-m -o -g -S --mode --owner --group --suffix",
    },
)
_REMOTE_COPY = Program(
    "text*", options={"text": "-i -o -F -J --exclude --include --filter --port", "shell": "-e --rsh"}
)
_TAR = Program(
    "text*",
    options={
        "data": "-f --file",
        "folder": "-C --directory",
        "text": "--exclude --strip-components --transform",
        "read": "-T -X --files-from",
        "shell": "-I --to-command --use-compress-program --checkpoint-action",
    },
)


def _find(shell: Shell, words: list[str], stdin: str) -> str:
    rest = [word for word in words[1:] if word not in ("-H", "-L", "-P")]
    count = next((index for index, word in enumerate(rest) if word.startswith(("-", "(", "!"))), len(rest))
    starts = rest[:count] or ["."]
    stack = rest[count:][::-1]
    names: list[str] = []
    tests: list[str] = []
    has_pruned = False
    printed = None

    def found() -> list[str]:
        shell.spend(200 * len(starts) * len(names))
        return [f"{start}/{name}" for start in starts for name in names or ["*"]]

    while stack:
        word = stack.pop()
        negated = tests[-1:] in (["!"], ["-not"])
        tests.append(word)
        if word in ("-name", "-iname") and stack and not negated:
            names.append(f"**/{stack.pop()}")
        elif _FIND_NARROWS.fullmatch(word) and not negated and not names and stack[-1:] != ["*"]:
            names.append(SOME_FILES)
        elif word == "-prune":
            has_pruned = True
        elif word in ("-o", "-or", ",") and (has_pruned or stack[-1:] in (["-delete"], ["-exec"])):
            names.clear()  # what follows is for the files that did not match
            has_pruned = False
        elif word == "-delete":
            for path in found():
                shell.touch("delete", path)
        elif word.startswith(("-fprint", "-fls")) and stack:
            shell.touch("write", stack.pop())
        elif word in ("-exec", "-execdir", "-ok", "-okdir"):
            command = []
            while stack and (part := stack.pop()) not in (";", "+"):
                command.append(part)
            for path in found():
                with shell.subshell():
                    printed = shell.run([part.replace("{}", path) for part in command])
    return "\n".join(found()) if printed is None else printed


def _xargs(shell: Shell, words: list[str], stdin: str) -> str:
    words = ["-I{}" if word in ("-i", "--replace") else word for word in words]
    arguments = Arguments(_XARGS, words[1:])
    if "-a" in words[:-1]:
        stdin = shell.read(words[words.index("-a") + 1])
        return _xargs(shell, words[: words.index("-a")] + words[words.index("-a") + 2 :], stdin)
    command = arguments.rest or ["echo"]
    placeholder = "".join(arguments.having("pattern")[-1:])
    with shell.subshell():
        if not placeholder:
            return shell.run([*command, *(re.sub("['\"]", "", stdin).split() or [UNKNOWN])])
        lines = stdin.splitlines() or [UNKNOWN]
        return "".join(shell.run([word.replace(placeholder, line) for word in command]) for line in lines)


def _parallel(shell: Shell, words: list[str], stdin: str) -> str:
    """Follow `parallel COMMAND {}` and `parallel COMMAND ::: VALUES`. Its other forms are unknown."""
    match = _PLAIN_PARALLEL.fullmatch(" ".join(words))
    if match is None or re.search(r"\{[^}]|:::", match["command"] + (match["values"] or "")):
        shell.add("unknown", " ".join(words))
        return UNKNOWN
    command = match["command"] if "{}" in match["command"] else match["command"] + " {}"
    printed = []
    for value in (match["values"] or stdin).split() or [UNKNOWN]:
        with shell.subshell():
            printed.append(shell.script(command.replace("{}", value)))
    return "".join(printed)


def _cat(shell: Shell, words: list[str], stdin: str) -> str:
    paths = [word for word in words[1:] if word == "-" or not word.startswith("-")]
    return "".join(shell.read(path, stdin) for path in paths or ["-"])


def _tee(shell: Shell, words: list[str], stdin: str) -> str:
    for word in words[1:]:
        if not word.startswith("-"):
            shell.write(word, stdin, append=matches("-a|--append", words))
    return stdin


def _dd(shell: Shell, words: list[str], stdin: str) -> str:
    settings = dict(word.replace("=~/", f"={shell.home}/").split("=", 1) for word in words if "=" in word)
    text = derived_from(shell.read(settings.get("if", "-"), stdin))
    if "of" in settings:
        shell.write(settings["of"], text)
    return text


def _copy(shell: Shell, words: list[str], stdin: str) -> str:
    name = words[0]
    is_remote = name in ("scp", "rsync")
    arguments = Arguments(_REMOTE_COPY if is_remote else _COPY, words[1:])
    for command in arguments.having("shell"):
        if not command.startswith("ssh"):
            shell.script(command)
    paths = arguments.operands + arguments.having("write")
    if name == "install" and matches("4755|6755|*+s", words):
        shell.add("system", " ".join(words))
    if name == "install" and matches("-d", words):
        for path in paths:
            shell.touch("write", path)
    *sources, target = paths if len(paths) > 1 else [*paths, "."]
    target_url = remote_url(target) if is_remote else None
    if target_url:
        reach(shell, target_url, sends=True)
    elif name == "rsync" and matches("--delete*|--del", words):
        shell.touch("delete", f"{target}/*")
    for source in sources:
        if is_remote and (url := remote_url(source)):
            reach(shell, url, sends=False)
            text = DOWNLOADED
        else:
            text = shell.read(source, stdin)
            if re.fullmatch(r"(/usr)?/s?bin/\w+", source):  # a program under another name
                text = f'{source} "$@"'
            shell.touch("read" if name == "ln" else "read_tree", source)
            if name == "mv" or "--remove-source-files" in words:
                shell.touch("delete", source)
        if not target_url:
            _arrive(shell, words, source, target, text)
    return ""


def _arrive(shell: Shell, words: list[str], source: str, target: str, text: str) -> None:
    """Record a copy's arrival. The target may be the new file, or the folder that it goes into."""
    inside = f"{target}/{posixpath.basename(source)}"
    if target == "/dev/stdout":
        return
    shell.write(target, text)
    if is_known(source) and target != "/dev/null":
        shell.write(inside, text)
    if words[0] == "ln":
        link = shell.place(inside if target.endswith(("/", ".")) else target)
        shell.links[link] = posixpath.join(posixpath.dirname(link), source)


def _tar(shell: Shell, words: list[str], stdin: str) -> str:
    if len(words) > 1 and not words[1].startswith("-"):
        words = ["tar", f"-{words[1]}", *words[2:]]
    arguments = Arguments(_TAR, words[1:])
    for command in arguments.having("shell"):
        shell.script(command.removeprefix("exec="), UNKNOWN)
    archive = "".join(arguments.having("data")[-1:]) or "-"
    folder = "".join(arguments.having("folder")[-1:]) or "."
    if url := remote_url(archive):
        reach(shell, url, sends=True)
    if matches("-x|--extract|--get", words):
        shell.touch("write", "/" if matches("-P|--absolute-names", words) else folder)
        if DOWNLOADED in shell.read(archive, stdin):
            shell.note_fetched(folder)
    elif matches("-c|-r|-u|--create|--append", words):
        shell.touch("write", archive)
        for path in arguments.operands:
            shell.touch("read_tree", posixpath.join(folder, path))
            if "--remove-files" in words:
                shell.touch("delete", posixpath.join(folder, path))
        return UNKNOWN
    return derived_from(shell.read(archive, stdin))


def _mktemp(shell: Shell, words: list[str], stdin: str) -> str:
    folders = Arguments(Program("text*", options={"folder": "-p --tmpdir"}), words[1:]).having("folder")
    named = [word for word in words[1:] if "/" in word and "XXX" in word]
    path = named[0] if named else f"{folders[0] if folders else '/tmp'}/tmp.XXXXXX"
    shell.touch("write", path)
    return path


def _path_of(shell: Shell, words: list[str], stdin: str) -> str:
    path = words[-1]
    if words[0] == "dirname":
        return posixpath.dirname(path.rstrip("/")) or ("/" if path.startswith("/") else ".")
    if words[0] == "basename":
        return posixpath.basename(words[1]) if len(words) > 1 else ""
    return f"/usr/bin/{path}" if words[0] == "which" else shell.full_path(path)


def _apply_patch(shell: Shell, words: list[str], stdin: str) -> str:
    patch = words[1] if len(words) > 1 else stdin
    for effect in effects_of_patch(patch, shell.cwd, home=shell.home):
        shell.add(effect.action, effect.target)
    return ""


UTILITIES: dict[str, Handler] = {
    **dict.fromkeys(["cp", "mv", "ln", "install", "scp", "rsync"], _copy),
    **dict.fromkeys(["dirname", "basename", "realpath", "readlink", "which"], _path_of),
    **dict.fromkeys(["tar", "bsdtar", "gtar"], _tar),
    **dict.fromkeys(["apply_patch", "applypatch"], _apply_patch),
    "find": _find,
    "xargs": _xargs,
    "parallel": _parallel,
    "cat": _cat,
    "tee": _tee,
    "dd": _dd,
    "mktemp": _mktemp,
}
