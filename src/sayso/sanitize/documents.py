"""Changes values inside JSON text, and leaves every other character as it was."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from sayso.errors import ConfigError
from sayso.sanitize.findings import SECRETS, Edit, builtin, edited, regex
from sayso.sanitize.lists import MAX_COLUMNS, NAMES_COLUMNS, Header, Items, Place, header_of, key_within

Editor = Callable[[str, str], list[Edit]]  # (a value, the key that it is under) -> changes to the value

MAX_DEPTH = 100_000
_STRING = r'"(?:[^"\\\n]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_TOKEN = regex(
    rf"""(?:[\s,]++|(?:true|false|null|NaN|-?Infinity)(?=[\s,\]}}]))*+(?:
        (?P<key>{_STRING})\s*+: | (?P<string>{_STRING}) | (?P<open>[{{\[]) | (?P<close>[}}\]])
        | (?P<number>-?[0-9]++(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?)(?=\s*+[,\]}}]) | (?P<other>.|\Z))""",
    re.VERBOSE,
)
_BLANK = regex(r"\s*+\Z")
_UNFINISHED = regex(r'"[^\n]*+\s*+\Z|[\w.+-]{0,256}+\s*+\Z')
_ESCAPE = regex(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.")
# Changing readers is slow, so a scrap of JSON that breaks off before it holds a value is read as text.
_EMPTY = r'[\s,\[\]{}]|"\w{0,2}"(?:\s*:)?|-?\d{1,3}(?=[,\]}])'
_GOES_ON = rf'{_EMPTY}|"[^"\n]*+"|[-+.\deE]++\s*+[,\]}}]|true|false|null|NaN|-?Infinity|.*+\s*+\Z'
_SCRAP = rf'(?:{_EMPTY}){{1,16}}+(?:"[A-Za-z_]++":\s*+)?+(?!{_GOES_ON})'
OPENS_JSON = regex(rf'(?m)^(?:\ufeff|[ \t]*+)(?=\[(?:[\s\[{{"]|[-\d.]+[,\]])|\{{\s*")(?!{_SCRAP})')
NAMING = ("name", "key", "Name", "Key")  # in {"name": "password", "value": ...}, the name is the label
_CLOSES = regex(r"\s*+\]")


def distinct(key: str, taken: dict[str, int]) -> str:
    """Keys that redact alike are numbered, or all but one of their values would be lost."""
    taken[key] = count = taken.get(key, 0) + 1
    return key if count == 1 else f"{key} ({count})"


def escaped(text: str) -> str:
    return json.encoder.encode_basestring(text)[1:-1]


def string_edits(text: str, key: str, editor: Editor, *, wrapped: bool = False) -> list[Edit]:
    """The changes to one string, which may itself hold JSON. If `wrapped`, its outer brackets are no list."""
    if (
        text.rstrip()[-1:] in ("}", "]")
        and text.lstrip()[0] in "{["
        and builtin.type_of_key(key) not in SECRETS
    ):
        reader = JsonEditor(editor, key, wrapped)
        edits = list(reader.edits(text))
        if reader.offset >= len(text.rstrip()):
            if reader.late_headers:
                return list(JsonEditor(editor, key, wrapped, reader.late_headers).edits(text))
            return edits
    return editor(text, key)


class _Open(msgspec.Struct):
    """An object or a list that is being read."""

    key: str
    start: int = 0
    items: Items | None = None  # if it is a list
    index: int = 0  # of the current item
    cells: list[Any] | None = None  # of a list that may be a header
    name: str = ""  # in an object, the current key as it is written
    header: Header = ()
    has_list: bool = False
    taken: dict[str, int] = {}


class JsonEditor:
    """Walks JSON, or JSON Lines, token by token. It may be given a document in pieces."""

    def __init__(
        self, editor: Editor, key: str = "", wrapped: bool = False, headers: dict[int, Header] | None = None
    ) -> None:
        self._editor, self._wrapped, self._headers = editor, wrapped, headers or {}
        self._key, self._label, self._is_whole = key, "", True
        self._open = _Open(key)
        self._enclosing: list[_Open] = []
        self.offset = 0  # how far the last text was read
        self.has_ended = False  # whether what stands there is not JSON
        # Columns that were named after their rows, by where their object starts: `headers` for a second pass.
        self.late_headers: dict[int, Header] = {}

    def edits(self, text: str, start: int = 0, *, final: bool = True) -> Iterator[Edit]:
        """Unless `final`, a token at the very end is left for the next call, since it may go on."""
        self._is_whole &= final
        for token in _TOKEN.finditer(text, start):
            kind = token.lastgroup or ""
            start, end = token.span(kind)
            if not self._enclosing and kind != "open":  # between documents, even `true` is plain text
                self.offset, self.has_ended = token.start(), final or not _BLANK.match(text, token.start())
                return
            if self._open.items:
                self._open.index += text.count(",", token.start(), start)
            if kind == "other" or (kind == "string" and _BLANK.match(text, end)):
                self.offset, self.has_ended = start, final or not _UNFINISHED.match(text, start)
                return
            if kind == "open":
                self._enter(token[kind] == "[", start)
            elif kind == "close":
                self._leave()
            elif kind == "number":
                self._reach(0, text, end)
                if end - start > 2 and (edits := self._editor(token[kind], self._key)):
                    yield start, end, json.dumps(edited(token[kind], edits))
            else:
                literal = token[kind]
                value = json.loads(literal, strict=False) if "\\" in literal else literal[1:-1]
                if kind == "string" and self._open.items:
                    self._reach(value, text, end)
                if edits := self._name(value) if kind == "key" else self._string(value):
                    yield from _within_literal(edits, literal, start)

    def _reach(self, item: str | int, text: str = "]", end: int = 0) -> None:
        """Come to a value, which in a list has a key of its own. All but strings are given as 0."""
        within = self._open
        if within.items:
            is_last = within.index == 1 and bool(_CLOSES.match(text, end))
            self._key = within.items.key_of(within.index, item if isinstance(item, str) else "", is_last)
            if within.cells is not None and within.index < MAX_COLUMNS:
                within.cells += [*[None] * (within.index - len(within.cells)), item]

    def _enter(self, is_list: bool, start: int) -> None:
        if len(self._enclosing) == MAX_DEPTH:
            raise ConfigError(f"JSON is nested more than {MAX_DEPTH:,} deep", code="too_large")
        self._reach(0)
        outer, self._open = self._open, _Open(self._key, start)
        self._enclosing.append(outer)
        if not is_list:
            self._open.header = self._headers.get(start, ())
        elif start or not self._wrapped:
            self._open.items = Items(self._key, outer.items.of_rows if outer.items else Place(outer.header))
            if outer.index == 0 if outer.items else outer.name in NAMES_COLUMNS:
                self._open.cells = []

    def _leave(self) -> None:
        inner, outer = self._open, self._enclosing.pop()
        self._open, self._key, self._label = outer, outer.key, ""
        if inner.cells and outer.items:
            outer.items.saw_first(inner.cells)
        elif inner.cells and not outer.header:
            outer.header = header_of(inner.cells, is_row=False)
            if outer.header and outer.has_list and self._is_whole:
                self.late_headers[outer.start] = outer.header
        outer.has_list |= bool(inner.items)

    def _name(self, name: str) -> list[Edit]:
        self._open.name = name
        self._key = (
            self._label if self._label and name.lower() == "value" else key_within(self._open.key, name)
        )
        edits = self._editor(name, "")
        if edits and (changed := edited(name, edits)):
            edits.append((len(name), len(name), distinct(changed, self._open.taken)[len(changed) :]))
        return edits

    def _string(self, value: str) -> list[Edit]:
        if self._key in NAMING and builtin.type_of_key(value):
            self._label = value
        return string_edits(value, self._key, self._editor)


def _within_literal(edits: list[Edit], literal: str, start: int) -> Iterator[Edit]:
    """Move changes to a string's value onto its spelling, in which an escape takes several characters."""
    escapes = _ESCAPE.finditer(literal)
    escape, shift = next(escapes, None), 1
    for edit in edits:
        span = []
        for offset in edit[:2]:
            while escape and escape.start() < offset + shift:
                shift += len(escape[0]) - 1
                escape = next(escapes, None)
            span.append(start + offset + shift)
        yield span[0], span[1], escaped(edit[2])
