"""What labels an item of a list: the option before it, the first of its pair, or its column's name.

The JSON reader and the copier of Python values both ask here, so that they redact alike.
"""

from typing import Any

import msgspec

from sayso.sanitize.findings import SECRETS, builtin, regex

Header = tuple[str, ...]  # for each column its name if that tells, or else ""

MAX_COLUMNS = 4096
NAMES_COLUMNS = frozenset({"columns", "cols", "column_names", "columnNames", "fields", "header", "headers"})
_SAYS_NOTHING = frozenset({"number", "no", "value", "values", "home", "work", "primary"})
_HTTP = ("authorization", "proxy-authorization", "cookie", "x-api-key")  # these head no column
_CUE = regex(r"(?i)phone|mobile|cell|\btel|fax|ssn|social|card|iban")
_PROSE = regex(r"(?i)(?:.* )?(?:my|your|the|an?|is|to|and|with) |(?:\S+ ){4}")
_OPTION = regex(r"--[a-z][\w-]*+(?:=|$)|-[A-Za-z]$")
_NAME = regex(r"[A-Za-z_ ]+")


def key_within(outer: str, key: str) -> str:
    """The key that describes a value: in `{"passport": {"number": ...}}` it is the outer one."""
    if not outer:
        return key
    if key in _SAYS_NOTHING or builtin.type_of_key(outer) in SECRETS:
        return outer
    return builtin.joined_key(outer, key) or key


def tells(name: str) -> bool:
    """Whether a name, such as `password` or `phone`, says that what it names is sensitive."""
    return (
        len(name) <= 200 and bool(builtin.type_of_key(name) or _CUE.search(name)) and not _PROSE.match(name)
    )


def header_of(cells: Any, *, is_row: bool) -> Header:
    """The header that a list of names makes. A first row may instead be data, a pair or a command."""
    if not isinstance(cells, list | tuple):
        return ()
    cells = [None if isinstance(cell, bool) else cell for cell in cells[:MAX_COLUMNS]]
    names = [cell for cell in cells if cell is not None]
    if not all(isinstance(name, str) and name[:2] != "--" for name in names):
        return ()
    if (
        is_row
        and len(names) == 2
        and tells(names[0])
        and (names[0].lower() in _HTTP or not _NAME.fullmatch(names[1]))
    ):
        return ()
    header = tuple(name if name and tells(name) else "" for name in cells)
    return header if any(header) else ()


class Place(msgspec.Struct, frozen=True, cache_hash=True):
    """Where a list stands. The header labels its cells if it is a row of another list, or else its rows'."""

    header: Header = ()
    is_row: bool = False


_A_ROW = Place((), True)


class Items:
    """Follows the items of one list, and gives the key of each."""

    def __init__(self, key: str, place: Place) -> None:
        self._key, self._is_row = key, place.is_row
        self._columns = place.header if place.is_row else ()
        self._before, self._index = "", -1
        self.of_rows = Place(place.header, True) if place.header and not place.is_row else _A_ROW

    def key_of(self, index: int, text: str, is_last: bool) -> str:
        """`text` is empty unless the item is a string. A list or an object counts as the last item."""
        before = self._before if index == self._index + 1 else ""
        self._before, self._index = text, index
        if index < len(self._columns) and self._columns[index]:
            return key_within(self._key, self._columns[index])
        if not before:
            return self._key
        if before[0] == "-":
            is_value = _OPTION.fullmatch(before) and not (before.startswith("--no-") or _OPTION.match(text))
            is_label = is_value and (tells(before) or (before.endswith(("-u", "-user")) and ":" in text))
        else:
            is_label = index == 1 and is_last and self._is_row and tells(before)
        return key_within(self._key, before) if is_label else self._key

    def saw_first(self, row: Any) -> None:
        if not self.of_rows.header and (header := header_of(row, is_row=True)):
            self.of_rows = Place(header, True)
