"""Expand a word of the syntax tree as bash would: quotes, escapes, variables, braces, `~` and splitting.

Wildcards stay as they are. What cannot be worked out becomes a mark, never a guess.
"""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from sayso.shell.effects import ENVIRONMENT, UNKNOWN, derived_from, is_known
from sayso.shell.state import Shell

if TYPE_CHECKING:
    from tree_sitter import Node

_BREAK = "\ud803"  # where an unquoted value splits into words
_BLANKS = re.compile(r"[ \t\n]+")
_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}|\{(\w)\.\.(\w)\}|\{(\d+)\.\.\d+\}")
_ESCAPE = re.compile(r"\\\n|\\(.)")
_QUOTED_ESCAPE = re.compile(r'\\\n|\\([$`"\\])')
_C_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}|0?[0-7]{1,3}|.)")
_C_LETTERS = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
_BACKTICKS = re.compile(r"\\.|`((?:[^`\\]|\\.)*+)`", re.DOTALL)
_IN_HEREDOC = re.compile(r"\\([$`\\])|\\\n|\$(\w+)|\$\{(\w+)\}|(`|\$[({])")
_PARAMETER = re.compile(r"\$\{?(\w+|[@*$?#!])(?:\[[@*]\])?(?:(:?[-=?])(.*))?\}?", re.DOTALL)
_TRIMMED = re.compile(r"\$\{(\w+)(%\.\w[\w.]*|%\.\*|##\*/)\}")
_REPLACED = re.compile(r"\$\{(?P<name>\w+)/(?P<all>/?)(?P<old>[\w. -]+)/(?P<new>\.?[\w-]+)\}")
_IF_SET = re.compile(r"\$\{\w+:?\+\w*\}")
_TOOL_WITH_DEFAULT = re.compile(r"\$\{(?P<variable>\w+):?-(?P<program>(?P<name>[a-z+]+)[\d.]*)\}")
_PORT = re.compile(r"\$\{?((?:[A-Z]+_)*PORT)(?::?-\d+)?\}?")
_SOME_PORT = "1"  # no list of hosts names it, so only a host that is listed with every port passes
# The grammar sometimes takes a line break, or a substitution, for part of a plain word.
_MISREAD = re.compile(r"\A\n|(?<!\\)\$\(")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
SECRET_NAME = re.compile(
    r"(?i)secret|passw(or)?d|credential|(?<![a-z])token(?![a-z])|(api|private|access)_?key"
)


def text_of(node: "Node") -> str:
    """The node's source text."""
    return (node.text or b"").decode()


def unescape(text: str) -> str:
    """Resolve the escapes of `$'...'`, `printf` and `echo -e`."""
    return _C_ESCAPE.sub(_escaped_character, text)


def _escaped_character(match: re.Match[str]) -> str:
    code = match[1]
    if code[0] in "xuU" and len(code) > 1:
        number = int(code[1:], 16)
    elif code[0] in "01234567":
        number = int(code, 8) % 256
    else:
        return UNKNOWN if code == "c" else _C_LETTERS.get(code, match[0])
    return chr(number) if 0 < number < 0xD800 else UNKNOWN


class Expander:
    """Expands words in a shell. `follow` follows the statements inside a substitution."""

    def __init__(self, shell: Shell, follow: Callable[["Node"], str]) -> None:
        self._shell = shell
        self._follow = follow

    def words(self, nodes: list["Node"], source: bytes) -> list[str]:
        """The words that a command's nodes expand to."""
        values: list[str] = []
        end = -1
        for node in nodes:
            value = self._value(node, quoted=False)
            # The grammar splits some words that bash does not, such as at a continued line.
            gap = source[end : node.start_byte]
            if values and not gap.replace(b"\\\n", b""):
                values[-1] += value
            else:
                values.append(self._at_home(value, source[node.start_byte : node.start_byte + 1]))
            end = node.end_byte
            if node.type in ("concatenation", "brace_expression", "command_name") and "{" in value:
                values[-1] = _BREAK.join(self._braces(values[-1], node))
        words = []
        for value in values:
            words += [word for word in value.split(_BREAK) if word] if _BREAK in value else [value]
        return words

    def one(self, node: "Node") -> str:
        """A value that is not split, such as that of an assignment."""
        value = self._value(node, quoted=True).replace(_BREAK, " ")
        return self._at_home(value, (node.text or b"")[:1])

    def heredoc(self, body: "Node") -> str:
        """The text of a heredoc whose delimiter is not quoted, so that substitutions in it run."""
        text = text_of(body)
        printed = [self._value(part, True) for part in body.named_children if part.type != "heredoc_content"]
        printed += self._backticks(text)
        if text.count("$(") - text.count("\\$(") > sum(text_of(p).count("$(") for p in _expansions(body)):
            self._shell.add("unknown", "a substitution in a heredoc")
        computed = derived_from(*printed)

        def replace(match: re.Match[str]) -> str:
            if match[2] or match[3]:
                return self._variable(match[2] or match[3])
            return computed if match[4] else match[1] or ""

        return _IN_HEREDOC.sub(replace, text)

    def _backticks(self, text: str) -> list[str]:
        """Follow backticks from the text, as the grammar misses them in heredocs and when nested."""
        printed = []
        for match in _BACKTICKS.finditer(text):
            if match[1]:
                with self._shell.subshell():
                    printed.append(self._shell.script(re.sub(r"\\([$`\\])", r"\1", match[1])))
        return printed

    def _at_home(self, value: str, first: bytes) -> str:
        if first != b"~":
            return value
        user, slash, rest = value[1:].partition("/")
        homes = {"": self._shell.variables["HOME"], "+": self._shell.cwd, "-": UNKNOWN, "root": "/root"}
        return homes.get(user, f"/home/{user}") + slash + rest

    def _braces(self, value: str, node: "Node") -> list[str]:
        if not any(part.type in ("word", "{") and b"{" in (part.text or b"") for part in _leaves(node)):
            return [value]
        finished = []
        pending = [value]
        while pending:
            word = pending.pop()
            self._shell.spend(len(word))
            match = _BRACES.search(word)
            if match is None:
                finished.append(self._at_home(word, word[:1].encode(errors="ignore")))
                continue
            if match[2]:
                first, last = sorted((ord(match[2]), ord(match[3])))
                choices = [chr(code) for code in range(first, min(last, first + 127) + 1)]
            else:
                choices = (match[1] or match[4]).split(",")
            self._shell.spend(len(word) * len(choices))
            pending += [word[: match.start()] + choice + word[match.end() :] for choice in reversed(choices)]
        return finished

    def _value(self, node: "Node", quoted: bool) -> str:
        kind = node.type
        text = text_of(node)
        self._shell.spend(len(text))
        if kind == "raw_string":
            return text[1:-1]
        if kind == "ansi_c_string":
            return unescape(text[2:-1])
        if not node.named_child_count and kind not in ("string", "expansion", *_SUBSTITUTIONS):
            if _MISREAD.search(text):
                self._shell.add("unknown", "a command that could not be parsed")
            if "`" in text and self._backticks(text):
                return UNKNOWN
            return _ESCAPE.sub(r"\1", text) if "\\" in text else text
        if kind == "command_name":
            return self._default_tool(text) or self._value(node.children[0], quoted)
        with self._shell.deeper():
            value = self._compound(node, text, quoted)
        self._shell.spend(len(value))
        return value

    def _default_tool(self, text: str) -> str | None:
        """The program in `${CC:-gcc}` or `${PYTHON:-python3}`: such a variable only picks its version."""
        match = _TOOL_WITH_DEFAULT.fullmatch(text.strip('"'))
        if match is None or match["variable"] in self._shell.variables:
            return None
        is_named_after_it = match["variable"].removesuffix("_BIN") == match["name"].upper()
        return match["program"] if is_named_after_it or match["variable"] in ("CC", "CXX", "FC") else None

    def _is_port(self, node: "Node", text: str) -> bool:
        """Whether this is the environment's `$PORT` in an address such as `localhost:$PORT`."""
        match = _PORT.fullmatch(text)
        if match is None or match[1] in self._shell.variables or node.prev_sibling is None:
            return False
        return text_of(node.prev_sibling).endswith(":")

    def _compound(self, node: "Node", text: str, quoted: bool) -> str:
        kind = node.type
        if kind == "string":
            return self._string(node)
        if kind == "translated_string":
            return self._string(node.named_children[0])
        if kind in ("concatenation", "brace_expression"):
            return "".join(self._value(part, quoted) for part in node.children)
        if kind == "array":
            return " ".join(self.one(part) for part in node.named_children)
        if kind == "process_substitution":
            path = f"/dev/fd/{len(self._shell.files) + 63}"
            self._shell.files[path] = self._follow(node)
            return path
        if kind == "command_substitution":
            printed = "".join(self._backticks(text)) if text.lstrip()[:1] == "`" else self._follow(node)
            value = printed.rstrip("\n")
        elif kind in ("simple_expansion", "expansion"):
            value = self._parameter(node, text.strip())
            quoted = quoted and "@" not in text
        else:
            inner = derived_from(*(self._value(part, True) for part in node.named_children))
            return "1" if kind == "arithmetic_expansion" else inner
        if quoted:
            return value
        if self._shell.variables["IFS"].strip():
            return derived_from(value)
        return _BLANKS.sub(_BREAK, value)

    def _string(self, node: "Node") -> str:
        source = node.text or b""
        start = node.start_byte
        position = source.index(b'"') + 1
        pieces = []
        for part in _expansions(node):
            written = part.text or b""
            begins = part.end_byte - start - len(written.lstrip())  # a node may take in the blanks before it
            pieces.append(_QUOTED_ESCAPE.sub(r"\1", source[position:begins].decode()))
            pieces.append(self._value(part, quoted=True))
            position = part.end_byte - start
        pieces.append(_QUOTED_ESCAPE.sub(r"\1", source[position:-1].decode()))
        return "".join(pieces)

    def _parameter(self, node: "Node", text: str) -> str:
        if self._is_port(node, text):
            return _SOME_PORT
        if trimmed := _TRIMMED.fullmatch(text):
            return _trim(self._variable(trimmed[1]), trimmed[2])
        if replaced := _REPLACED.fullmatch(text):
            count = -1 if replaced["all"] else 1
            return self._variable(replaced["name"]).replace(replaced["old"], replaced["new"], count)
        if _IF_SET.fullmatch(text):  # it shows nothing of the value
            return UNKNOWN
        inner = [self.one(part) for part in node.named_children]
        match = _PARAMETER.fullmatch(text)
        if "@P" in text:
            self._shell.add("unknown", "a variable that is expanded as a prompt")
        if match is None:
            self._shell.may_show_environment |= text.startswith("${!")
            return derived_from(*inner, *(self._variable(name) for name in inner[:1]))
        value = self._variable(match[1])
        if match[2] and "=" in match[2] and not (value and is_known(value)):
            self._shell.variables[match[1]] = UNKNOWN
        if match[2] and not value:
            return derived_from(*inner)
        return value

    def _variable(self, name: str) -> str:
        shell = self._shell
        if name in shell.variables:
            return shell.variables[name]
        if name == "PWD":
            return shell.cwd
        if name in ("@", "*"):
            return " ".join(shell.arguments[1:]) if shell.arguments != [UNKNOWN] else UNKNOWN
        if len(name) == 1 and name in "0123456789" and int(name) < len(shell.arguments):
            return shell.arguments[int(name)]
        if name == "SAYSO_HOME" or (name.isupper() and SECRET_NAME.search(name)):
            shell.add("credentials", f"${name}")
        shell.may_show_environment = True
        return UNKNOWN + ENVIRONMENT


def _trim(path: str, operation: str) -> str:
    """A path without its folder (`##*/`), or without its extension (`%.*` or such as `%.js`)."""
    name = path.rpartition("/")[2]
    if not is_known(path):
        return derived_from(path)
    if operation == "##*/":
        return name
    if operation == "%.*":
        return path.rpartition(".")[0] if "." in name[1:] else UNKNOWN
    return path.removesuffix(operation[1:])


def _expansions(node: "Node") -> list["Node"]:
    return [part for part in node.named_children if part.type not in ("string_content", "heredoc_content")]


def _leaves(node: "Node") -> list["Node"]:
    return node.children[0].children if node.type == "command_name" else node.children
