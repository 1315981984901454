"""Works out what labels a nested value: its key, the option before it, its pair or its column.

The JSON reader and the copier of Python values both ask here, so that they redact alike.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from sayso.sanitize.deferred import regex
from sayso.sanitize.findings import SECRETS
from sayso.sanitize.rules import builtin

Header = tuple[str, ...]  # the name of each sensitive column, and "" for each other column

MAX_COLUMNS = 4096
# The keys under which a list of column names may stand beside its rows.
HEADER_KEYS = frozenset({"columns", "cols", "column_names", "columnNames", "fields", "header", "headers"})
LONE_NAMES = frozenset({"name", "Name", "display_name", "displayName"})  # a person's, or a thing's
_GENERIC_KEYS = frozenset({"number", "no", "value", "values", "home", "work", "primary"})
_HTTP_HEADERS = ("authorization", "proxy-authorization", "cookie", "x-api-key")  # these name no column
_NUMBER_CUE = regex(r"(?i)phone|mobile|cell|\btel|fax|ssn|social|card|iban")
_PROSE = regex(r"(?i)(?:.* )?(?:my|your|the|an?|is|to|and|with) |(?:\S+ ){4}")
_OPTION = regex(r"--[a-z][\w-]*+(?:=|$)|-[A-Za-z]$")
_COLUMN_NAME = regex(r"[A-Za-z_ ]+")


def key_within(outer: str, key: str) -> str:
    """Return the key that describes a nested value. In `{"passport": {"number": 1}}` it is the outer one."""
    if not outer:
        return key
    if key in _GENERIC_KEYS or builtin.type_of_key(outer) in SECRETS:
        return outer
    return builtin.joined_key(outer, key) or key


def key_among(outer: str, key: str, fields: Iterable[Any]) -> str:
    """As `key_within`, for one of a record's `fields`. Beside `email`, a lone `name` is a person's."""
    within = key_within(outer, key)
    if within in LONE_NAMES and builtin.people.is_personal_record(outer, fields):
        return builtin.people.NAME_IN_A_RECORD
    return within


def is_sensitive_name(name: str) -> bool:
    """Return whether a name, such as `password` or `phone`, says that what it names is sensitive."""
    if len(name) > 200:
        return False
    return bool(builtin.type_of_key(name) or _NUMBER_CUE.search(name)) and not _PROSE.match(name)


def header_of(cells: Any, *, is_row: bool) -> Header:
    """Return the header that a list of names makes, or () if it has no sensitive column or is no header.

    `is_row` says that the list is the first of several, so it may instead be data, a pair or a command.
    """
    if not isinstance(cells, list | tuple):
        return ()
    cells = [None if isinstance(cell, bool) else cell for cell in cells[:MAX_COLUMNS]]
    names = [cell for cell in cells if cell is not None]
    if not all(isinstance(name, str) and not name.startswith("--") for name in names):
        return ()
    if is_row and len(names) == 2 and _is_label_and_value(*names):
        return ()
    header = sensitive_columns([name or "" for name in cells])
    return header if any(header) else ()


def sensitive_columns(names: Sequence[str]) -> Header:
    """Return the key that labels each sensitive column, and "" for each other column."""
    keys = {name: key_among("", name, names) for name in set(names)}
    return tuple(keys[name] if is_sensitive_name(keys[name]) else "" for name in names)


def _is_label_and_value(first: str, second: str) -> bool:
    return is_sensitive_name(first) and (first.lower() in _HTTP_HEADERS or not _COLUMN_NAME.fullmatch(second))


class Place(msgspec.Struct, frozen=True, cache_hash=True):
    """Where a list stands. If it is a row, the header labels its cells. If not, it labels its rows' cells."""

    header: Header = ()
    is_row: bool = False


ROW_WITHOUT_HEADER = Place((), is_row=True)


class Items:
    """Follows the items of one list in order, and gives the key of each."""

    def __init__(self, key: str, place: Place) -> None:
        self._key = key
        self._is_row = place.is_row
        self._columns = place.header if place.is_row else ()
        self._previous_text = ""
        self._previous_index = -1
        self.place_of_rows = ROW_WITHOUT_HEADER  # where a list within this one stands
        if place.header and not place.is_row:
            self.place_of_rows = Place(place.header, is_row=True)

    def key_of(self, index: int, text: str, is_last: bool) -> str:
        """Return the key of the next item.

        `text` is the item if that is a string, or else empty. A list or an object counts as the last item.
        """
        previous = self._previous_text if index == self._previous_index + 1 else ""
        self._previous_text = text
        self._previous_index = index
        if index < len(self._columns) and self._columns[index]:
            return key_within(self._key, self._columns[index])
        if not previous:
            return self._key
        if previous[0] == "-":
            is_label = _is_sensitive_option(previous, text)
        else:  # the first of a pair
            is_label = index == 1 and is_last and self._is_row and is_sensitive_name(previous)
        return key_within(self._key, previous) if is_label else self._key

    def saw_first(self, row: Any) -> None:
        """Take the first item as the header of the rows after it, if it is one."""
        if not self.place_of_rows.header and (header := header_of(row, is_row=True)):
            self.place_of_rows = Place(header, is_row=True)


def _is_sensitive_option(option: str, value: str) -> bool:
    """Return whether `value` belongs to an option such as `--password`, or is curl's `-u user:password`."""
    if not _OPTION.fullmatch(option) or option.startswith("--no-") or _OPTION.match(value):
        return False
    return is_sensitive_name(option) or (option.endswith(("-u", "-user")) and ":" in value)
