"""Follow a command's syntax tree: lists, pipes, redirections, loops, functions and assignments.

Every branch is followed, whether or not it would run. A tree with a syntax error is `unknown`.
"""

import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

from sayso.authority.shell_limits import Program
from sayso.errors import needs_extra
from sayso.shell.builtins import assign
from sayso.shell.commands import run_command
from sayso.shell.effects import DOWNLOADED, ENVIRONMENT, UNKNOWN, Effect, derived_from
from sayso.shell.state import MAX_BYTES, Shell, TooComplex
from sayso.shell.words import Expander, text_of

if TYPE_CHECKING:
    from tree_sitter import Language, Node, Parser

MAX_PIPES = 2_000
MAX_HEREDOCS = 100
MAX_PARSE_SECONDS = 0.5
_CHUNK = 2048
_MAX_LOOP_VALUES = 32
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_SEQUENCES = ("program", "compound_statement", "do_group", "negated_command", "variable_assignments")
_BRANCHES = ("if_statement", "elif_clause", "else_clause", "case_statement", "case_item")
_LOOPS = ("while_statement", "c_style_for_statement")
_WORDS = (
    "word", "string", "raw_string", "ansi_c_string", "concatenation", "number", "simple_expansion",
    "expansion", "command_substitution", "process_substitution", "arithmetic_expansion", "regex",
)  # fmt: skip
# This shows nothing of the variable's value, so it may name a secret.
_TESTS_IF_SET = re.compile(r'\[\[? -[nz] "?\$(\w+|\{\w+(:-)?\})"? \]\]?')
_LINES_OF_FILE = re.compile(
    r"""\$\((cat|xargs <|grep -v ['"]\^?#['"]) (?P<path>[\w./-]+)( \| grep -v ['"]\^?#['"])?( \| xargs)?\)"""
)
# Bash takes these as part of a word, and the grammar as a blank, so the two would see different comments.
_AMBIGUOUS = re.compile(r"\x00|(?:[\r\v\f]|\\[ \t]|\S\\\n)#")
# The grammar's C code reads out of bounds, and can crash, on a wide character where {1..9} has a digit.
_WIDE_AFTER_BRACE = re.compile(r"(\{[0-9.]*+)[^\x00-\xff]")


def effects_of(
    command: str, cwd: str | None, *, programs: Mapping[str, Program] | None = None, home: str | None = None
) -> tuple[Effect, ...]:
    """What a bash command would do if it started in the folder `cwd`. Nothing is run or opened.

    `cwd` is a full path, or None if it is not known. `programs` adds to the built-in knowledge of programs.
    `home` is what `~` means, by default this user's home folder.
    """
    return tuple(follow(command, cwd, programs=programs, home=home).effects)


def follow(
    command: str,
    cwd: str | None,
    *,
    programs: Mapping[str, Program] | None = None,
    home: str | None = None,
    downloads: Iterable[str] = (),
) -> Shell:
    """The imagined shell after a command. `downloads` are the files that earlier commands downloaded."""
    start = cwd if cwd and cwd.startswith("/") else UNKNOWN
    walker = _Walker(start, home or os.path.expanduser("~"), programs or {})
    walker.files.update(dict.fromkeys(downloads, DOWNLOADED))
    try:
        command.encode()
        walker.script(command)
        walker.follow_uncalled_functions()
    except UnicodeError:
        walker.add("unknown", "a command that is not valid Unicode")
    except TooComplex as limit:
        walker.add("unknown", str(limit))
    except RecursionError:
        walker.add("unknown", "a command that is nested too deeply")
    walker.reveal_loaded_variables()
    return walker


@cache
def _bash() -> "Language":
    with needs_extra("shell"):
        import tree_sitter
        import tree_sitter_bash
    return tree_sitter.Language(tree_sitter_bash.language())


def parse(source: bytes) -> "Node":
    """The syntax tree of a command. Raises `TooComplex` past the limits of size and time."""
    if len(source) > MAX_BYTES:
        raise TooComplex(f"a command of more than {MAX_BYTES // 1024} KB")
    # The grammar's cost for a long chain comes at the end of the parse, where no deadline can stop it.
    if source.count(b"|") > MAX_PIPES or source.count(b"<<") > MAX_HEREDOCS:
        raise TooComplex(f"a command with more than {MAX_PIPES:,} of | or {MAX_HEREDOCS} of <<")
    language = _bash()
    from tree_sitter import Parser

    parser = Parser(language)  # a parser cannot be shared between threads
    if len(source) > _CHUNK:
        _try_in_time(parser, source)
    return parser.parse(source).root_node


def _try_in_time(parser: "Parser", source: bytes) -> None:
    """The grammar takes minutes on some long inputs. So feed it in chunks, and stop feeding at a deadline."""
    deadline = time.thread_time() + MAX_PARSE_SECONDS

    def read(offset: int, _: object) -> bytes:
        return source[offset : offset + _CHUNK] if time.thread_time() < deadline else b""

    parser.parse(read)
    if time.thread_time() >= deadline:
        raise TooComplex(f"a command that takes more than {MAX_PARSE_SECONDS} seconds to parse")


class _Walker(Shell):
    def __init__(self, cwd: str, home: str, programs: Mapping[str, Program]) -> None:
        super().__init__(cwd, home, programs)
        self._expand = Expander(self, self._substitution)
        self._source = b""
        self._stdin = ""  # what a substitution inside the current command would read
        self._functions: list[tuple[str, Node, bytes]] = []
        self._called: set[str] = set()

    def script(self, text: str, stdin: str = "") -> str:
        if not self.can_follow(text):
            return derived_from(text)
        self.spend(len(text))
        source = _WIDE_AFTER_BRACE.sub(r"\1?", text).encode()
        root = parse(source)
        if root.has_error or _AMBIGUOUS.search(text):
            self.add("unknown", "a command that could not be parsed")
        try:
            return self._in_source(root, source, stdin)
        except (IndexError, ValueError) as error:
            if not root.has_error:
                raise
            raise TooComplex("a command that could not be parsed") from error  # its tree lacks parts

    def run(self, words: list[str], stdin: str = "") -> str:
        if not words:
            return ""
        self.commands.append(words)
        self.spend(20 * (len(words) + len(self._functions)))
        printed = ""
        for name, body, source in tuple(self._functions):
            if name == words[0]:
                self._called.add(name)
                outer = self.arguments
                self.arguments = words
                printed += self._in_source(body, source, stdin)
                self.arguments = outer
        # A function may have been defined in a branch that did not run, so the program counts too.
        with self.deeper():
            printed += run_command(self, words, stdin)
        self.may_show_environment |= ENVIRONMENT in printed
        return printed

    def follow_uncalled_functions(self) -> None:
        """A shell may outlive the command, and call its functions later."""
        for name, body, source in self._functions:
            if name not in self._called and not body.has_error:
                self._in_source(body, source, "")

    def _in_source(self, node: "Node", source: bytes, stdin: str) -> str:
        outer = self._source
        self._source = source
        printed = self._statement(node, stdin)
        self._source = outer
        return printed

    def _substitution(self, node: "Node") -> str:
        writes_to_it = node.children[0].type == ">("
        with self.subshell():
            return self._sequence(node, UNKNOWN if writes_to_it else self._stdin)

    def _statement(self, node: "Node", stdin: str, redirects: Sequence["Node"] = ()) -> str:
        with self.deeper():
            kind = node.type
            if kind == "redirected_statement":
                parts = node.named_children
                if parts[0].type in _REDIRECTS:
                    return self._redirected(None, stdin, [*parts, *redirects])
                return self._statement(parts[0], stdin, [*parts[1:], *redirects])
            # The grammar hangs the last command's redirections on the whole list or pipeline.
            if kind == "list":
                return self._list(node, stdin, redirects)
            if kind == "pipeline":
                return self._pipeline(node, stdin, redirects)
            if redirects or kind == "command":
                return self._redirected(node, stdin, redirects)
            return self._compound(node, stdin)

    def _compound(self, node: "Node", stdin: str) -> str:
        kind = node.type
        if kind in _SEQUENCES:
            return self._sequence(node, stdin)
        if kind == "subshell":
            with self.subshell():
                return self._sequence(node, stdin)
        if kind in _BRANCHES or kind in _LOOPS:
            with self.perhaps():
                printed = self._sequence(node, stdin)
            if kind in _LOOPS:  # the second time round sees what the first one changed
                with self.perhaps():
                    self._sequence(node, stdin)
            return derived_from(printed)
        if kind == "for_statement":
            return self._for(node, stdin)
        if kind in _REDIRECTS:  # as in $(< file)
            return self._redirected(None, stdin, [node])
        if kind == "function_definition":
            name, *rest = node.named_children
            self._functions += [(text_of(name), part, self._source) for part in rest]
        elif kind == "variable_assignment":
            self._assignment(node)
        elif kind in ("declaration_command", "unset_command"):
            return self._declaration(node)
        elif kind in _WORDS:
            self._expand.one(node)
        elif kind != "comment" and not _TESTS_IF_SET.fullmatch(text_of(node)):
            self._sequence(node, stdin)
        return ""

    def _sequence(self, node: "Node", stdin: str) -> str:
        printed = []
        for child in node.named_children:
            folder = self.cwd
            if child.next_sibling is not None and child.next_sibling.type == "&":
                with self.subshell():
                    printed.append(self._statement(child, stdin))
            else:
                printed.append(self._statement(child, stdin))
            if folder != self.cwd and self._cd_may_have_failed(child, folder):
                self.may_still_be_in(folder)
        return "".join(printed)

    def _cd_may_have_failed(self, statement: "Node", left: str) -> bool:
        """A plain `cd` is doubted only where failing would leave the shell in the project."""
        if statement.type == "command":
            return self.start in (left, self.cwd)
        return re.search(r"\|\| *(exit|return)\b", text_of(statement)) is None

    def _list(self, node: "Node", stdin: str, redirects: Sequence["Node"]) -> str:
        later = []
        while node.type == "list":
            later.append((node.children[1].type, node.named_children[-1]))
            node = node.named_children[0]
        folder = self.cwd
        printed = [self._statement(node, stdin)]
        with self.perhaps():
            while later:
                operator, part = later.pop()
                own = () if later else redirects
                if operator == "&&":
                    printed.append(self._statement(part, stdin, own))
                    continue
                missed = self.missed_folders
                self.may_still_be_in(folder)
                with self.perhaps():
                    if alternative := self._statement(part, stdin, own):
                        printed.append(derived_from(alternative))
                if text_of(part).startswith(("exit", "return")):
                    self.missed_folders = missed
        return "".join(printed)

    def _pipeline(self, node: "Node", stdin: str, redirects: Sequence["Node"]) -> str:
        parts = [part for part in node.named_children if part.type != "comment"]
        for part in parts:
            with self.subshell():
                stdin = self._statement(part, stdin, redirects if part is parts[-1] else ())
        return stdin

    def _for(self, node: "Node", stdin: str) -> str:
        name, *_, body = node.named_children
        values = self._expand.words(node.children_by_field_name("value"), self._source) or [UNKNOWN]
        if len(values) > _MAX_LOOP_VALUES:
            values = [*values[:_MAX_LOOP_VALUES], derived_from(*values)]
        printed = []
        with self.perhaps():
            for value in values:
                self.variables[text_of(name)] = value
                printed.append(self._statement(body, stdin))
        return "".join(printed)

    def _assignment(self, node: "Node") -> None:
        target = node.children[0]
        given = node.child_by_field_name("value")
        value = self._expand.one(given) if given else ""
        name = text_of(target)
        if target.type == "subscript":
            name = name.partition("[")[0]
            value = derived_from(value, self._expand.one(target))
        elif node.children[1].type == "+=":
            value = self.variables.get(name, UNKNOWN) + value
        assign(self, name, value)

    def _declaration(self, node: "Node") -> str:
        others = []
        for part in node.named_children:
            if part.type == "variable_assignment":
                self._assignment(part)
            elif not self._exports_file(node, part):
                others.append(self._expand.one(part))
        if node.named_children and not others:
            return ""
        return self.run([node.children[0].type, *others])

    def _exports_file(self, declaration: "Node", part: "Node") -> bool:
        """Follow `export $(cat .env | xargs)` as `source .env`. Returns False for anything else."""
        match = _LINES_OF_FILE.fullmatch(text_of(part))
        is_export = declaration.children[0].type == "export"
        return is_export and match is not None and self.load_variables(match["path"])

    def _redirected(self, node: "Node | None", stdin: str, redirects: Sequence["Node"]) -> str:
        self._stdin = stdin
        parts = node.named_children if node is not None and node.type == "command" else []
        pending = [part for part in parts if part.type in _REDIRECTS] + list(redirects)
        outputs: list[tuple[str, bool]] = []
        extra_words: list[str] = []
        continuations: list[Node] = []
        for redirect in pending:
            if redirect.type == "heredoc_redirect":
                stdin = self._heredoc(redirect, pending, extra_words, continuations)
            elif redirect.type == "herestring_redirect":
                stdin = self._expand.one(redirect.named_children[-1]) + "\n"
            elif redirect.type == "file_redirect":
                stdin = self._file_redirect(redirect, stdin, outputs, extra_words)
            else:
                continuations.append(redirect)
        if node is None:
            printed = stdin
        elif node.type == "command":
            printed = self._command(parts, extra_words, stdin)
        else:
            printed = self._compound(node, stdin)
        for path, append in outputs:
            self.write(path, printed, append=append)
        for continuation in continuations:
            printed = self._statement(continuation, printed)
        return printed

    def _file_redirect(
        self, node: "Node", stdin: str, outputs: list[tuple[str, bool]], extra_words: list[str]
    ) -> str:
        operator = next((child.type for child in node.children if not child.is_named), ">")
        words = self._expand.words(node.children_by_field_name("destination"), self._source)
        if operator.endswith("-") or not words:
            extra_words += words
            return stdin
        path, *rest = words
        extra_words += rest  # the grammar takes the words after a redirection for more destinations
        if operator.endswith("&") and (path.isdigit() or path == "-"):
            return stdin
        if operator.startswith("<"):
            return self.read(path, stdin)
        outputs.append((path, ">>" in operator))
        return stdin

    def _heredoc(
        self, node: "Node", redirects: list["Node"], extra_words: list[str], continuations: list["Node"]
    ) -> str:
        """The heredoc's text. The grammar puts the rest of its first line inside it, too."""
        text = ""
        delimiter = ""
        for part in node.named_children:
            if part.type == "heredoc_start":
                delimiter = text_of(part)
            elif part.type == "heredoc_body":
                text = text_of(part)
                ending = re.sub(r"""['"\\]""", "", delimiter)
                if "{" in ending or ending in text.split("\n"):
                    self.add("unknown", "a heredoc whose end could not be found")
                if ending == delimiter:
                    text = self._expand.heredoc(part)
            elif part.type == "heredoc_end":
                before = self._source[self._source.rfind(b"\n", 0, part.start_byte) + 1 : part.start_byte]
                after = self._source[part.end_byte : part.end_byte + 1]
                if any(child.type == "<<-" for child in node.children):
                    before = before.lstrip(b"\t")
                if before or after not in b"\n)":  # the grammar ends a heredoc where bash would not
                    self.add("unknown", "a heredoc whose end could not be found")
            elif part.type in _REDIRECTS:
                redirects.append(part)
            elif part.type in _WORDS:
                extra_words += self._expand.words([part], self._source)
            elif part.type != "file_descriptor":
                continuations.append(part)
        return text

    def _command(self, parts: list["Node"], extra_words: list[str], stdin: str) -> str:
        assignments = [part for part in parts if part.type == "variable_assignment"]
        nodes = []
        for part in parts[len(assignments) :]:
            if part.type == "subshell":  # as in `time (make)`
                self._statement(part, stdin)
            elif part.type not in _REDIRECTS:
                nodes.append(part)
        words = self._expand.words(nodes, self._source) + extra_words
        if not assignments:
            return self.run(words, stdin)
        with self.subshell():
            for assignment in assignments:
                self._assignment(assignment)
            printed = self.run(words, stdin)
            folder = self.cwd
            changed = self.variables if words[:1] in (["read"], ["eval"]) else {}
        self.cwd = folder
        self.variables.update({name: value for name, value in changed.items() if name != "IFS"})
        return printed
