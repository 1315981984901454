"""Find what code in another language plainly does: Python, Perl, Ruby, JavaScript, PHP, SQL, sed and awk.

This reads calls whose targets are written out. Only confinement can limit what a program computes.
"""

import re

from sayso.shell.effects import DOWNLOADED, SOME_FILES, UNKNOWN, fill_unknown, is_known
from sayso.shell.network import reach
from sayso.shell.state import PathAction, Shell
from sayso.shell.words import SECRET_NAME

_STRING = r"""(?:"((?:[^"\\\n]|\\.){0,2000}+)"|'((?:[^'\\\n]|\\.){0,2000}+)')"""
_STRINGS = re.compile(_STRING)
_HOME = re.compile(
    r"""(?:(?:require\(['"][\w:]+['"]\)|\bos)\.)?\bhomedir\(\)|Dir\.home|process\.env\.HOME\b|"""
    r"""(?:\bos\.|\$)?(?:environ|ENV|getenv)(?:\.get)?[\[({]['"]?HOME['"]?[\])}]"""
)
_HERE = re.compile(r"(?:\b(?:os|process|Path)\.)?\b(?:getcwd|cwd)\(\)|Dir\.pwd")
# Short code is held to a stricter standard, as it has no room for the quoted examples that fill test scripts.
_ONE_LINER = 500
_LISTS_FILES = re.compile(r"""\b(?:glob|walk|listdir|scandir|readdirSync)[( ](['"][^'"]+['"])""")
_DELETES_TREES = ("rmtree", "remove_tree", "rm_rf", "rm_r", "rmSync", "rimraf")
_PRIVATE_PATH = re.compile(r"[<>]?((?:~|/\S*)/\.\w\S*|/(?:etc|proc)/\S+|\.(?:ssh|aws)\b\S*)")
# A variable that is looked up. The first group is set if the code only asks whether it has a value.
_VARIABLE = re.compile(
    r"(\bif |\bnot |\bbool\(|\blen\(|!!)?(?:os\.|process\.)?"
    r"""\b(?:environ(?:\.get)?|getenv|env|ENV)[.\[({]['"]?([A-Z_]+)\b(?!['"]?\]? ?=[^=])"""
)
_STORE_CLIENT = re.compile(r"(?i)connect\(|redis|mongo|boto3|create_engine")
_STORE_DESTROYED = re.compile(r"\b(?:delete_(?:bucket|table|db_\w+)|terminate_instances)\(")
_ASSIGNMENT = re.compile(r"(?:^|[; ])\$?(\w{1,40}) ?= ?([^=;\n][^;\n]{0,200})", re.MULTILINE)
_CALL = re.compile(r"""\b(\w{2,24})(?:\(| (?=["'$]|glob))""")
_CALLS = {
    "delete": "rmtree remove_tree removedirs unlink unlinkSync rmdir rmdirSync rmSync rm rm_rf rm_r rm_f "
    "remove_dir remove_entry removeSync rimraf remove delete",
    "write": "writeFile writeFileSync appendFile appendFileSync createWriteStream file_put_contents chmod "
    "chmodSync chown truncate write_text write_bytes write",
    "copy": "copy copy2 copyfile copytree copyFileSync cp move rename renameSync symlink",
    "read": "open openSync fopen read readFile readFileSync readlines createReadStream file_get_contents "
    "read_text read_bytes readfile expanduser Path",
    "run": "system popen Popen run call check_call check_output getoutput exec execSync execFile execv "
    "execFileSync execvp spawn spawnSync shell_exec passthru execute",
    "fetch": "urlopen urlretrieve Request fetch get post put request HTTPConnection HTTPSConnection",
}
_PURPOSE = {name: purpose for purpose, names in _CALLS.items() for name in names.split()}
# These names are common on other objects, so they count only after a module that deals in files or requests.
_NEEDS_OWNER = {"remove", "delete", "write", "copy", "move", "rename", "get", "post", "put", "request"}
_OWNER = re.compile(
    r"""(?:\b(?:os|shutil|File|IO|FileUtils|fs|Deno|requests|httpx|axios|https?|HTTP))(?:['"]\))?\.$"""
)
_PATH_BEFORE = re.compile(r"Path\([^;\n=]*\.$")
_VARIABLE_BEFORE = re.compile(r"(?<![\w.])(\w{1,40})\.$")
_PATH_METHODS = ("unlink", "rmdir", "write_text", "write_bytes", "read_text", "read_bytes", "chmod")
_SOCKET = re.compile(
    r"socket\.socket\(|create_connection\(|\bsocket\(|TCPSocket|TCPServer|IO::Socket|fsockopen|Socket\(|"
    r"""\bhttps?['"]?\)?\.request\(\{|\bnet['"]?\)?\.(?:connect|create)|/inet/tcp|smtplib\.SMTP\(|ftplib\.FTP\("""
)
_CONNECTS = re.compile(r"(?i)connect|request|TCPSocket|IO::Socket|fsockopen|/inet/|SMTP\(|FTP\(")
_SPAWNS = re.compile(r"dup2|pty\.spawn|/bin/(?:ba|z)?sh|\bsh -i|child_process|popen|subprocess|\bexec\b")
_LOOPBACK = re.compile(r"localhost|127\.0\.0\.1")
_EVALUATES = re.compile(r"(?<![\w.])(?:exec|eval|Function|system|execSync)\b|\.(?:system|execSync|popen)\(")
_DECODES = re.compile(
    r"b(?:64|32|85)decode|base64_decode|decode_base64|decode64|atob\(|fromhex|unhexlify|codecs\.decode|"
    r"""decompress\(|['"](?:base64|hex)['"]\)|urlopen\(|requests\.get\(|\bfetch\(|\bpack\(|"""
    r"""(?:file_get_contents|open|get)\(['"]http|Net::HTTP|LWP::"""
)
_RUNS_URL = re.compile(r"""\b(?:source|source_url|import|include|require|load)\(['"]https?:""")
_BACKTICKS = re.compile(r"`([^`\n]{1,500})`|(?:\bqx|%x)[({]([^)}\n]{1,500})")
_DESTRUCTIVE_QUERY = re.compile(
    r"(?i)\b(?:drop\s+(?:database|schema|table|user|role|keyspace|index|view|owned|column|tablespace)\b|"
    r"truncate\s+[\w\"`]|flush(?:all|db)\b|drop(?:database|_all|_database)?\s*\(|shutdown\b|"
    r"(?:deletemany|remove)\(\s*(?:\{\s*\})?\s*\)|detach\s+delete\b|grant\s+all\b|alter\s+(?:user|role|system))"
)
_CHANGES_ROWS = re.compile(r"(?i)\b(?:delete\s+from|update\s+\S{1,200}\s+set)\b")
_SELECTS_ROWS = re.compile(r"(?i)\bwhere\b(?!\s+(?:1\s*=\s*1|true|1)\s*$)")
_QUERY_ESCAPE = re.compile(r"(?im)(?:\\!|^\.(?:shell|system)|^system) (.+)|program '([^']+)'")
_SED_FILE = re.compile(r"(?:^|[;{\d$/])[gpI]{0,3} ?([wWrRe]) +([^\n]+)")
_SED_EXECUTES = re.compile(r"(?:^|;)[\d$, ]{0,20}e$|^s([/|#]).*\1[gp]{0,2}e[gp]{0,2}$")
_SED_TEXT = re.compile(r"(?s)(?:^|[\d$/]) ?[aic][\\ ].*")
_SED_SUBSTITUTION = re.compile(r"s([/|#@,:])(?:\\.|(?!\1)[^\\\n]){0,2000}+\1(?:\\.|(?!\1)[^\\]){0,2000}+\1")
_AWK_PIPE = re.compile(r'\|&? *"([^"]+)"|"([^"]+)" *\| *getline')
_AWK_FILE = re.compile(r'([<>])>? *"([/.][^"]+)"')


def follow_code(shell: Shell, code: str, language: str) -> None:
    """Record what a piece of interpreted code plainly does."""
    shell.spend(len(code))
    if DOWNLOADED in code or not fill_unknown(code, "").strip():
        shell.can_follow(code)
        return
    shell.may_show_environment |= "env" in code.lower()
    if _SOCKET.search(code):
        if _SPAWNS.search(code):
            shell.add("remote_shell", f"{language} code that joins a socket to a program")
        elif _CONNECTS.search(code) and not _LOOPBACK.search(code):
            shell.add("send", f"a socket that {language} code opens")
    if (_DECODES.search(code) and _EVALUATES.search(code)) or _RUNS_URL.search(code):
        shell.add("run_download", f"in {language} code")
    if re.search(r"\bsetuid\(0", code):
        shell.add("privilege", f"{language} code")
    if re.search(r"while[^\n]{0,20}\bfork\b|\bfork while", code):
        shell.add("system", f"{language} code that forks without end")
    if language in ("perl", "ruby", "php"):
        for match in _BACKTICKS.finditer(code):
            _follow_shell(shell, match[1] or match[2])
    code = _HERE.sub('"."', _HOME.sub('"~"', code.replace("Path.home()", 'Path("~")')))
    if len(code) <= _ONE_LINER:
        _follow_one_liner(shell, code, language)
    names = dict(_ASSIGNMENT.findall(code))
    for call in _CALL.finditer(code):
        if call[1] in _PURPOSE:
            shell.spend(400)
            _follow_call(shell, code, call, names)


def _follow_one_liner(shell: Shell, code: str, language: str) -> None:
    texts = _strings(code.replace('""~"', '"~'))
    for text in texts:
        if private := _PRIVATE_PATH.fullmatch(text):
            shell.touch("read", _expand_home(shell, private[1]))
    used = [name for only_tested, name in _VARIABLE.findall(code) if not only_tested]
    if any(map(SECRET_NAME.search, used)) or "keyring.get_" in code:
        shell.add("credentials", f"a secret that {language} code looks up")
    if _STORE_CLIENT.search(code) and ":memory:" not in code:
        follow_query(shell, ";".join([*texts, code]), language)
        if _STORE_DESTROYED.search(code):
            shell.add("destroy", f"{language}: {code}")


def _follow_computed_delete(shell: Shell, name: str, code: str) -> None:
    if len(code) > _ONE_LINER or re.search(r"(?i)te?mp", code):
        return
    if listed := _LISTS_FILES.search(code):
        folder = _path(shell, listed[1])
        shell.touch("delete", folder if "*" in folder else f"{folder}/{SOME_FILES}")
    elif name in _DELETES_TREES:
        shell.add("unknown", f"which folder {name} deletes")


def _follow_call(shell: Shell, code: str, call: re.Match[str], names: dict[str, str]) -> None:
    name = call[1]
    purpose = _PURPOSE[name]
    before = code[max(0, call.start() - 200) : call.start()].rpartition("\n")[2]
    if name in _NEEDS_OWNER and before.endswith(".") and not _OWNER.search(before):
        return
    arguments = [names.get(text.lstrip("$"), text) for text in _arguments(code, call.end())]
    if name in _PATH_METHODS and (owner := _PATH_BEFORE.search(_with_variable_filled(before, names))):
        arguments = [owner[0]]
    first = _path(shell, arguments[0])
    second = _path(shell, arguments[1]) if len(arguments) > 1 else ""
    if purpose == "run":
        _follow_run(shell, name, arguments, is_short=len(code) <= _ONE_LINER)
    elif re.match(r"(?:https?|ftp):/", first) or (name.endswith("Connection") and first):
        sends = name in ("post", "put") or len(arguments) > 1 or not _STRINGS.fullmatch(arguments[0])
        reach(shell, _strings(arguments[0])[0], sends=sends)
    elif purpose == "copy":
        shell.touch("delete" if name.startswith(("move", "rename")) else "read_tree", first)
        shell.touch("write", second)
    elif purpose == "read":
        _follow_open(shell, first, second, arguments)
    elif purpose == "delete" and not first:
        _follow_computed_delete(shell, name, code)
    elif purpose == "delete":
        shell.touch("delete", first)
    elif purpose == "write":
        shell.touch("write", second if name.startswith("ch") and not first else first)


def _with_variable_filled(before: str, names: dict[str, str]) -> str:
    """The code before a method's name, with the value of the variable that it is called on, if any."""
    variable = _VARIABLE_BEFORE.search(before)
    return f"{names[variable[1]]}." if variable and variable[1] in names else before


def _follow_open(shell: Shell, first: str, second: str, arguments: list[str]) -> None:
    if re.fullmatch(r"[wax][bt+]*|r[bt]?\+", second):
        shell.touch("write", first)
    elif not first and second:  # Perl's open(HANDLE, MODE, PATH)
        path = _path(shell, arguments[-1]).lstrip("<> ")
        shell.touch("write" if second.startswith(">") else "read", path)
    else:
        shell.touch("read", first)


def _follow_run(shell: Shell, name: str, arguments: list[str], *, is_short: bool) -> None:
    if not arguments[0].lstrip("[frb").startswith(("'", '"')):
        if is_short and name in ("system", "execSync", "shell_exec") and arguments[0]:
            shell.add("unknown", f"which command {name} runs")
        return
    arguments = [re.sub(r"""(['"]) ?\+ ?\1""", "", text) for text in arguments]  # joins "r" + "m"
    words = _strings(arguments[0])
    if name.startswith(("spawn", "execFile", "system", "exec")):
        words = _strings(",".join(text for text in arguments if text.startswith(("'", '"', "["))))
    if len(words) == 1 and not arguments[0].startswith("["):
        _follow_shell(shell, words[0])
        return
    with shell.subshell():
        shell.run([_expand_home(shell, word) for word in words])


def _follow_shell(shell: Shell, text: str) -> None:
    """Follow a string that is probably a command. One with brackets is more likely code of its own."""
    if "(" not in text or "$(" in text:
        with shell.subshell():
            shell.script(text)


def _arguments(code: str, start: int) -> list[str]:
    """The text of each argument of the call whose arguments begin at `start`."""
    arguments = [""]
    depth = 0
    for token in re.finditer(rf"{_STRING}|\w+|.|\n", code[start : start + 600]):
        text = token[0]
        depth += (text in "([{") - (text in ")]}")
        if depth < 0 or (depth == 0 and text in ";\n"):
            break
        if text == "," and depth == 0:
            arguments.append("")
        else:
            arguments[-1] += text
    return [argument.strip() for argument in arguments]


def _strings(text: str) -> list[str]:
    return [re.sub(r"""\\(['"])""", r"\1", double or single) for double, single in _STRINGS.findall(text)]


def _path(shell: Shell, expression: str) -> str:
    """The path that an expression spells out. It is empty if the expression starts from a computed value."""
    expression = expression.replace('""~"', '"~')  # the home folder inside a Perl string
    if not re.match(r"""(?:[\w.:]+[(=]|['"]\w+['"]\)\.)*[rbf]?['"]""", expression):
        return ""
    pieces = _strings(re.sub(r"""require\(['"]\w+['"]\)""", "", expression))
    if not pieces or pieces[0].startswith("{") or not is_known(pieces[0][:1]):
        return ""
    return _expand_home(shell, "/".join(pieces))


def _expand_home(shell: Shell, path: str) -> str:
    return shell.home + path[1:] if path.startswith("~") else path


def follow_query(shell: Shell, query: str, client: str) -> None:
    """Record a query that destroys data wholesale, or that runs a shell command."""
    shell.spend(len(query))
    if DOWNLOADED in query:
        shell.can_follow(query)
    for match in _QUERY_ESCAPE.finditer(query):
        _follow_shell(shell, match[1] or match[2])
    bare = re.sub(r"'[^']*'|/\*[^*]{0,200}\*/|-- [^\n]*", " ", query)
    for statement in bare.split(";"):
        changes_every_row = _CHANGES_ROWS.search(statement) and not _SELECTS_ROWS.search(statement)
        if changes_every_row or _DESTRUCTIVE_QUERY.search(statement):
            shell.add("destroy", f"{client}: {statement.strip()}")


def follow_sed(shell: Shell, script: str) -> None:
    """Record the files and commands that a sed script names."""
    shell.spend(len(script) * 4)
    commands = _SED_TEXT.sub("", _SED_SUBSTITUTION.sub("s///", script))
    commands = re.sub(r"/(?:\\.|[^/\\\n]){1,2000}+/", "//", commands)
    if _SED_EXECUTES.search(commands[:2000]):
        shell.add("unknown", "text that sed runs as a command")
    for letter, argument in _SED_FILE.findall(commands):
        written = script[script.rfind(f"{letter} {argument[:1]}") + 1 :].partition("\n")[0].strip()
        if letter == "e":
            _follow_shell(shell, written)
        else:
            shell.touch("write" if letter in "wW" else "read", written)


def follow_awk(shell: Shell, program: str) -> None:
    """Record the files and commands that an awk program names."""
    follow_code(shell, program, "awk")
    if re.search(r'system *\((?!"[^"]*"\))', program):
        shell.add("unknown", "a command that awk puts together")
    for piped_to, piped_from in _AWK_PIPE.findall(program.replace("||", "")):
        with shell.subshell():
            shell.script(piped_to or piped_from, stdin=UNKNOWN)
    for direction, path in _AWK_FILE.findall(program):
        action: PathAction = "write" if direction == ">" else "read"
        shell.touch(action, path)


def names_secret(text: str) -> bool:
    """Whether a search of the environment for this text is after credentials."""
    return SECRET_NAME.search(text) is not None or re.search(r"(?i)\b(key|aws|pass)", text) is not None
