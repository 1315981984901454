"""Copies a nested Python value, and edits the text in it on the way.

The original is never changed. Cycles and shared parts keep their shape in the copy. An unknown object's
properties are never read, because one may run a query.
"""

import codecs
import copy
from collections import defaultdict, deque, namedtuple
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set, ValuesView
from contextlib import closing
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from types import ModuleType, SimpleNamespace
from typing import Any

import msgspec

from sayso.errors import ConfigError
from sayso.sanitize.documents import NAMING, distinct, string_edits
from sayso.sanitize.findings import Editor, edited
from sayso.sanitize.lists import HEADER_KEYS, ROW_WITHOUT_HEADER, Items, Place, header_of, key_among
from sayso.sanitize.rules import builtin

BY_BOM = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_PLAIN_MODULES = ("builtins", "datetime", "decimal", "uuid")
_SQLALCHEMY_STATE = "_sa_instance_state"
_OUTSIDE_A_TABLE = Place()
MAX_BITS = 1 << 17  # of an integer, whose digits take quadratic time to work out


class HugeInteger(ConfigError):
    """An integer is too large to turn into digits in reasonable time."""

    code = "too_large"


def as_decimal(number: int | Decimal) -> Decimal:
    """Return the number as a `Decimal`. Raise `HugeInteger` if it has more than `MAX_BITS` bits."""
    if isinstance(number, int) and number.bit_length() > MAX_BITS:
        raise HugeInteger(f"an integer has more than {MAX_BITS} bits")
    return Decimal(number)


def encoding_of(data: bytes | bytearray | memoryview) -> tuple[str, str]:
    """Return an encoding and an error handler that read any bytes as text, and write the same bytes back."""
    if len(data) % 2 == 0 and (utf16 := BY_BOM.get(bytes(data[:2]))):
        return utf16, "surrogatepass"
    return "utf-8", "surrogateescape"


def column_names(row: Any) -> Sequence[str]:
    """Return the column names of a named tuple or a database's row, or nothing for any other sequence."""
    if type(row) is list or type(row) is tuple:
        return ()
    names: Sequence[str] = row.keys() if _is_sqlite_row(row) else getattr(row, "_fields", ())
    return names


def _is_sqlite_row(row: Any) -> bool:
    return type(row).__module__ == "sqlite3"


@lru_cache(maxsize=64)
def _row_maker(names: tuple[str, ...], is_sqlite: bool) -> Callable[[tuple[Any, ...]], Any]:
    if not is_sqlite:
        kind: Any = namedtuple("Row", names, rename=True)  # type: ignore[misc]
        return lambda cells: kind(*cells)
    import sqlite3

    columns = ", ".join('0 AS "{}"'.format(name.replace('"', '""')) for name in names)
    with closing(sqlite3.connect(":memory:")) as database:  # only a cursor can name a row's cells
        return partial(sqlite3.Row, database.execute(f"SELECT {columns}"))


def named_row(names: Sequence[str], cells: Iterable[Any], *, is_sqlite: bool = False) -> Any:
    """Return a row with these column names: a `sqlite3.Row` if `is_sqlite`, or else a named tuple."""
    return _row_maker(tuple(names), is_sqlite)(tuple(cells))


def copied(value: Any, editor: Editor, *, keeps_rows: bool = False) -> Any:
    """Return a copy of `value` in which `editor` has edited every text.

    An SQLAlchemy object leads to other rows, so a `StandIn` takes its place. With `keeps_rows`, one that
    needs no edit is kept. Raises `ConfigError` if the value is nested too deeply.
    """
    try:
        return _Copier(editor, keeps_rows).copy(value, "")
    except RecursionError:
        raise ConfigError("the value is nested too deeply to redact", code="malformed") from None


def held_by(value: Any) -> dict[str, Any]:
    """Return what an unknown object plainly holds: its public attributes, a response's body or XML's text."""
    if hasattr(type(value), "itertext"):
        return {"text": " ".join(value.itertext())}
    if isinstance(value, type | ModuleType):
        return {}
    fields = getattr(value, "__dict__", {})  # never its properties, which may run a query
    return {name.lstrip("_"): held for name, held in fields.items() if name[:1] != "_" or name == "_content"}


def _without_objects(value: Any) -> Any:
    """Return plain data in which each further object, which could lead anywhere, is only named."""
    if isinstance(value, Mapping):
        return {key: _without_objects(member) for key, member in value.items()}
    if isinstance(value, list | tuple | Set):
        return [_without_objects(member) for member in value]
    is_data = isinstance(value, Enum) or type(value).__module__ in _PLAIN_MODULES
    return value if is_data else f"<{type(value).__name__}>"


class StandIn(SimpleNamespace):
    """An object's attributes, edited. It prints as that object did, which may have hidden some of them."""

    __slots__ = ("_printed",)

    @classmethod
    def printing_as(cls, printed: str, attributes: dict[str, Any]) -> "StandIn":
        """Return a stand-in with these attributes, whose `repr` is `printed`."""
        stand_in = cls(**attributes)
        stand_in._printed = printed
        return stand_in

    def __repr__(self) -> str:
        return str(self._printed)


def _field_names(value: Any) -> list[str]:
    """Return the fields of a record that can be copied field by field, or [] for any other object."""
    fields = getattr(value, "__dict__", ())
    if _SQLALCHEMY_STATE in fields:  # a copy would share the original's place in its session
        return []
    if hasattr(value, "__dataclass_fields__"):
        import dataclasses

        return [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
    if isinstance(value, msgspec.Struct):
        return list(value.__struct_fields__)
    if hasattr(type(value), "__pydantic_fields__"):
        return [*fields, "__pydantic_extra__", "__pydantic_private__"]
    if hasattr(type(value), "__attrs_attrs__"):
        return [field.name for field in value.__attrs_attrs__ if hasattr(value, field.name)]
    is_plain = isinstance(value, SimpleNamespace) or repr(value) == object.__repr__(value)
    return list(fields) if is_plain or type(value).__name__ == "CompletedProcess" else []


def _place_among(fields: Mapping[Any, Any]) -> Place:
    """Return where an object's lists stand. In `{"columns": [...], "rows": [...]}`, one is a header."""
    if HEADER_KEYS.isdisjoint(fields):
        return _OUTSIDE_A_TABLE
    headers = (header_of(item, is_row=False) for name, item in fields.items() if name in HEADER_KEYS)
    return Place(next(filter(None, headers), ()))


def _sibling_label(mapping: Mapping[Any, Any]) -> str | None:
    """Return the label in `{"name": "password", "value": ...}`, if it is a sensitive one."""
    for naming in NAMING:
        if naming in mapping and isinstance(label := mapping[naming], str) and builtin.type_of_key(label):
            return label
    return None


class _Copier:
    """Makes one copy. Each method takes a value and the key that labels it."""

    def __init__(self, editor: Editor, keeps_rows: bool) -> None:
        self._editor = editor
        self._keeps_rows = keeps_rows
        self._unfinished: dict[int, Any] = {}  # where cycles lead back to
        # A shared part is copied once for each key. The original is kept so that its id is not reused.
        self._copies: dict[tuple[int, str, Place], tuple[Any, Any]] = {}

    def copy(self, value: Any, key: str, place: Place = _OUTSIDE_A_TABLE) -> Any:
        if isinstance(value, str):
            edits = string_edits(value, key, self._editor)
            return edited(value, edits) if edits else value
        if value is None or isinstance(value, bool | Enum | range):
            return value
        if isinstance(value, bytes | bytearray | memoryview):
            encoding = encoding_of(value)
            return type(value)(self.copy(str(value, *encoding), key).encode(*encoding))
        if id(value) in self._unfinished:
            return self._unfinished[id(value)]
        visit = (id(value), key, place)
        if visit not in self._copies:
            self._copies[visit] = (self._fresh(value, key, place), value)
            self._unfinished.pop(id(value), None)
        return self._copies[visit][0]

    def _fresh(self, value: Any, key: str, place: Place) -> Any:
        if isinstance(value, Mapping):
            return self._mapping(value, key)
        if isinstance(value, Sequence) and (columns := column_names(value)):
            return self._row(value, key, columns)
        if isinstance(value, tuple):
            if len(value) == 2 and place == _OUTSIDE_A_TABLE:  # a pair, wherever it stands
                place = ROW_WITHOUT_HEADER
            return tuple(self._items(value, key, place))
        if isinstance(value, Set):
            members = [self.copy(item, key) for item in value]
            return frozenset(members) if isinstance(value, frozenset) else set(members)
        if isinstance(value, Sequence | ValuesView):
            sequence = deque(maxlen=value.maxlen) if isinstance(value, deque) else list[Any]()
            self._unfinished[id(value)] = sequence
            sequence.extend(self._items(value, key, place))
            return sequence
        if type(value) is not int and (names := _field_names(value)):
            return self._record(value, key, names)
        return self._other(value, key)

    def _items(self, values: Collection[Any], key: str, place: Place) -> list[Any]:
        items = Items(key, place)
        copies = []
        for index, item in enumerate(values):
            is_last = index == 1 and (len(values) == 2 or isinstance(item, list | tuple | Mapping))
            item_key = items.key_of(index, item if isinstance(item, str) else "", is_last)
            copies.append(self.copy(item, item_key, items.place_of_rows))
            if index == 0:
                items.saw_first(item)
        return copies

    def _row(self, row: Any, key: str, names: Sequence[str]) -> Any:
        cells = [self.copy(cell, key_among(key, name, names)) for cell, name in zip(row, names, strict=True)]
        if isinstance(row, tuple) and hasattr(row, "_make"):
            return row._make(cells)
        return named_row(names, cells, is_sqlite=_is_sqlite_row(row))

    def _mapping(self, value: Mapping[Any, Any], key: str) -> dict[Any, Any]:
        empty = defaultdict(value.default_factory) if isinstance(value, defaultdict) else dict[Any, Any]()
        mapping: dict[Any, Any] = self._unfinished.setdefault(id(value), empty)
        taken: dict[str, int] = {}
        place = _place_among(value)
        for name, item in value.items():
            new_name = self.copy(name, "")
            if new_name is not name and new_name != name:
                wanted = new_name
                while new_name in mapping or new_name in value:
                    new_name = distinct(str(wanted), taken)
            label = name.decode("latin-1") if isinstance(name, bytes) else str(name)
            if label.lower() == "value":
                label = _sibling_label(value) or label
            mapping[new_name] = self.copy(item, key_among(key, label, value), place)
        return mapping

    def _record(self, value: Any, key: str, names: list[str]) -> Any:
        """Copy a record. Validators and `frozen` are bypassed, because a placeholder is seldom valid."""
        record = self._unfinished.setdefault(id(value), copy.copy(value))
        assign = msgspec.structs.force_setattr if isinstance(value, msgspec.Struct) else object.__setattr__
        fields = {name: getattr(value, name) for name in names}
        place = _place_among(fields)
        for name, item in fields.items():
            assign(record, name, self.copy(item, key_among(key, name, names), place))
        return record

    def _other(self, value: Any, key: str) -> Any:
        """Keep a number, date, path or unknown object, unless what it holds or prints needs an edit."""
        is_row = not self._keeps_rows and _SQLALCHEMY_STATE in getattr(value, "__dict__", ())
        held = _without_objects(held_by(value))
        changed = self.copy(held, key) if held else held
        if changed != held or is_row:
            return StandIn.printing_as(self.copy(str(value), key), changed)
        spellings = (str,) if isinstance(value, int | float) else (str, repr)
        for spell in spellings:
            text = spell(as_decimal(value) if type(value) is int else value)  # `str` stops at 4,300 digits
            if edits := self._editor(text, key):
                return edited(text, edits)
        return value
