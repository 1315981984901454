"""Changes values inside JSON text without parsing it into objects.

Every character outside a changed value stays as it was, and valid JSON stays valid. The text may come in
pieces, and may stop being JSON at any point.
"""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec

from sayso.errors import ConfigError
from sayso.sanitize.deferred import regex
from sayso.sanitize.findings import SECRETS, Edit, Editor, edited
from sayso.sanitize.lists import (
    HEADER_KEYS,
    LONE_NAMES,
    MAX_COLUMNS,
    Header,
    Items,
    Place,
    header_of,
    key_among,
    key_within,
)
from sayso.sanitize.rules import builtin

MAX_DEPTH = 100_000
_STRING = r'"(?:[^"\\\n]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
# The next token that matters. Spaces, commas and constants before it are skipped.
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
_FIELDS_NEARBY = 16  # how many earlier fields of an object can show that its `name` is a person's
_FIELDS_AHEAD = 256  # and how many characters of later fields
_PLAIN_FIELD = regex(rf'\s*+,\s*+"(?P<name>[^"\\]*+)"\s*+:(?:\s*+(?:{_STRING}|[\w.+-]++))?')
_ENDS_PLAIN_FIELDS = regex(rf'(?:{_STRING}|[^"{{}}\[])*+[{{}}\[]')


def distinct(key: str, taken: dict[str, int]) -> str:
    """Number the keys that redact alike, as in `[EMAIL] (2)`, so that none of their values is lost."""
    count = taken.get(key, 0) + 1
    taken[key] = count
    return key if count == 1 else f"{key} ({count})"


def escaped(text: str) -> str:
    """Return `text` as it is written inside a JSON string."""
    return json.encoder.encode_basestring(text)[1:-1]


def string_edits(text: str, key: str, editor: Editor, *, wrapped: bool = False) -> list[Edit]:
    """Return the edits to one string, which may itself hold JSON.

    `wrapped` says that the caller added the outer brackets, so that they make no list.
    """
    may_be_json = text.rstrip()[-1:] in ("}", "]") and text.lstrip()[0] in "{["
    if not may_be_json or builtin.type_of_key(key) in SECRETS:
        return editor(text, key)
    reader = JsonEditor(editor, key, wrapped)
    edits = list(reader.edits(text))
    if reader.offset < len(text.rstrip()):  # it was not JSON after all
        return editor(text, key)
    if reader.late_headers:
        return list(JsonEditor(editor, key, wrapped, reader.late_headers).edits(text))
    return edits


class _Container(msgspec.Struct):
    """An object or a list that is being read."""

    key: str  # the key that the container itself is under
    start: int = 0
    # For a list:
    items: Items | None = None
    index: int = 0  # of the current item
    cells: list[Any] | None = None  # its items so far, if it may be a header
    # For an object:
    name: str = ""  # the current key, as it is written
    names: tuple[str, ...] = ()  # the latest keys
    header: Header = ()  # from a member such as `columns`
    has_list: bool = False
    taken: dict[str, int] = {}  # for `distinct`


class JsonEditor:
    """Walks JSON, or JSON Lines, token by token. It may be given a document in pieces.

    Attributes:
        offset: How far the last text was read.
        has_ended: Whether what stands at `offset` is not JSON.
        late_headers: Columns that were named after their rows, by where their object starts. Pass them as
            `headers` to a new editor for a second pass.
    """

    def __init__(
        self, editor: Editor, key: str = "", wrapped: bool = False, headers: dict[int, Header] | None = None
    ) -> None:
        self._editor = editor
        self._wrapped = wrapped
        self._headers = headers or {}
        self._key = key  # of the current value
        self._sibling_label = ""  # the `name` that labels a coming `value`
        self._is_whole = True  # whether the document came in one piece
        self._current = _Container(key)
        self._enclosing: list[_Container] = []
        self.offset = 0
        self.has_ended = False
        self.late_headers: dict[int, Header] = {}

    def edits(self, text: str, start: int = 0, *, final: bool = True) -> Iterator[Edit]:
        """Yield the edits from `start` on. Unless `final`, a token at the end waits for the next call."""
        self._is_whole &= final
        for token in _TOKEN.finditer(text, start):
            kind = token.lastgroup or ""
            start, end = token.span(kind)
            if not self._enclosing and kind != "open":  # between documents, even `true` is plain text
                self.offset = token.start()
                self.has_ended = final or not _BLANK.match(text, token.start())
                return
            if self._current.items:
                self._current.index += text.count(",", token.start(), start)
            if kind == "string" and not final and self._awaits_later_fields(text, end):
                self.offset = start
                return
            if kind == "other" or (kind == "string" and _BLANK.match(text, end)):
                self.offset = start
                self.has_ended = final or not _UNFINISHED.match(text, start)
                return

            literal = token[kind]
            if kind == "open":
                self._enter(literal == "[", start)
            elif kind == "close":
                self._leave()
            elif kind == "number":
                self._begin_value(0, text, end)
                if len(literal) > 2 and (edits := self._editor(literal, self._key)):
                    yield start, end, json.dumps(edited(literal, edits))
            else:
                value = json.loads(literal, strict=False) if "\\" in literal else literal[1:-1]
                edits = self._key_edits(value) if kind == "key" else self._string_edits(value, text, end)
                if edits:
                    yield from _within_literal(edits, literal, start)

    def _awaits_later_fields(self, text: str, end: int) -> bool:
        """Return whether the string before `end` is a lone name whose later fields are yet to come."""
        if self._key not in LONE_NAMES or self._current.items or len(text) - end >= _FIELDS_AHEAD:
            return False
        return not _ENDS_PLAIN_FIELDS.match(text, end)

    def _begin_value(self, item: str | int, text: str = "]", end: int = 0) -> None:
        """In a list, work out the key of the item that ends at `end`. Any item but a string is given as 0."""
        current = self._current
        if not current.items:
            return
        is_last = current.index == 1 and bool(_CLOSES.match(text, end))
        self._key = current.items.key_of(current.index, item if isinstance(item, str) else "", is_last)
        if current.cells is not None and current.index < MAX_COLUMNS:
            current.cells += [None] * (current.index - len(current.cells))  # constants that were skipped
            current.cells.append(item)

    def _enter(self, is_list: bool, start: int) -> None:
        if len(self._enclosing) == MAX_DEPTH:
            raise ConfigError(f"JSON is nested more than {MAX_DEPTH:,} deep", code="too_large")
        self._begin_value(0)
        outer = self._current
        inner = _Container(self._key, start)
        self._enclosing.append(outer)
        self._current = inner
        if not is_list:
            inner.header = self._headers.get(start, ())
            return
        if self._wrapped and start == 0:
            return
        if outer.items:
            inner.items = Items(self._key, outer.items.place_of_rows)
            may_be_header = outer.index == 0
        else:
            inner.items = Items(self._key, Place(outer.header))
            may_be_header = outer.name in HEADER_KEYS
        if may_be_header:
            inner.cells = []

    def _leave(self) -> None:
        inner = self._current
        outer = self._enclosing.pop()
        self._current = outer
        self._key = outer.key
        self._sibling_label = ""
        if inner.cells and outer.items:
            outer.items.saw_first(inner.cells)
        elif inner.cells and not outer.header:
            outer.header = header_of(inner.cells, is_row=False)
            if outer.header and outer.has_list and self._is_whole:
                self.late_headers[outer.start] = outer.header
        outer.has_list |= bool(inner.items)

    def _key_edits(self, name: str) -> list[Edit]:
        self._current.name = name
        self._current.names = (*self._current.names[-_FIELDS_NEARBY:], name)
        if self._sibling_label and name.lower() == "value":
            self._key = self._sibling_label
        else:
            self._key = key_within(self._current.key, name)
        edits = self._editor(name, "")
        if edits and (changed := edited(name, edits)):
            number = distinct(changed, self._current.taken).removeprefix(changed)
            edits.append((len(name), len(name), number))
        return edits

    def _string_edits(self, value: str, text: str, end: int) -> list[Edit]:
        if self._current.items:
            self._begin_value(value, text, end)
        if self._key in NAMING and builtin.type_of_key(value):
            self._sibling_label = value
        key = self._key
        if key in LONE_NAMES and not self._current.items:
            key = key_among(self._current.key, key, chain(self._current.names, _fields_after(text, end)))
        return string_edits(value, key, self._editor)


def _fields_after(text: str, end: int) -> Iterator[str]:
    """Yield the keys that soon follow a value in its object, up to the first that holds a container."""
    limit = end + _FIELDS_AHEAD
    while field := _PLAIN_FIELD.match(text, end, limit):
        yield field["name"]
        end = field.end()


def _within_literal(edits: list[Edit], literal: str, start: int) -> Iterator[Edit]:
    """Move edits from a string's value onto its spelling, in which an escape takes several characters."""
    escapes = _ESCAPE.finditer(literal)
    escape = next(escapes, None)
    shift = 1  # the opening quote
    for edit_start, edit_end, replacement in edits:
        span = []
        for offset in (edit_start, edit_end):
            while escape and escape.start() < offset + shift:
                shift += len(escape[0]) - 1
                escape = next(escapes, None)
            span.append(start + offset + shift)
        yield span[0], span[1], escaped(replacement)
