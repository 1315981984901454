"""Copies a nested Python value, changing the text in it on the way."""

import copy
from collections import deque
from collections.abc import Mapping, Sequence, Set
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace
from typing import Any

import msgspec

from sayso.errors import ConfigError
from sayso.sanitize.documents import NAMING, Editor, distinct, key_within, string_edits
from sayso.sanitize.findings import builtin, edited

MAX_BITS = 1 << 17  # of an integer, whose digits take quadratic time to work out


class HugeInteger(ConfigError):
    code = "too_large"


def as_decimal(number: int | Decimal) -> Decimal:
    if isinstance(number, int) and number.bit_length() > MAX_BITS:
        raise HugeInteger(f"an integer has more than {MAX_BITS} bits")
    return Decimal(number)


def copied(value: Any, editor: Editor) -> Any:
    try:
        return _Copier(editor).copy(value, "")
    except RecursionError:
        raise ConfigError("the value is nested too deeply to redact", code="malformed") from None


def _field_names(value: Any) -> list[str]:
    if hasattr(value, "__dataclass_fields__"):
        import dataclasses

        return [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
    if isinstance(value, msgspec.Struct):
        return list(value.__struct_fields__)
    if hasattr(type(value), "__pydantic_fields__"):
        return [*vars(value), "__pydantic_extra__", "__pydantic_private__"]
    if hasattr(type(value), "__attrs_attrs__"):
        return [field.name for field in value.__attrs_attrs__]
    is_plain = isinstance(value, SimpleNamespace) or repr(value) == object.__repr__(value)
    return list(getattr(value, "__dict__", ())) if is_plain else []


class _Copier:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._unfinished: dict[int, Any] = {}  # where cycles lead back to
        # A shared part is copied once for each key. The original is kept so that its id is not reused.
        self._copies: dict[tuple[int, str], tuple[Any, Any]] = {}

    def copy(self, value: Any, key: str) -> Any:
        if isinstance(value, str):
            edits = string_edits(value, key, self._editor)
            return edited(value, edits) if edits else value
        if value is None or isinstance(value, bool | Enum | range):
            return value
        if isinstance(value, bytes | bytearray | memoryview):
            text = self.copy(str(value, "utf-8", "surrogateescape"), key)
            return type(value)(text.encode("utf-8", "surrogateescape"))
        if id(value) in self._unfinished:
            return self._unfinished[id(value)]
        if (id(value), key) not in self._copies:
            self._copies[id(value), key] = self._fresh(value, key), value
            self._unfinished.pop(id(value), None)
        return self._copies[id(value), key][0]

    def _fresh(self, value: Any, key: str) -> Any:
        if isinstance(value, Mapping):
            return self._mapping(value, key)
        if isinstance(value, tuple | Set):
            items = [self.copy(item, name) for item, name in self._named(value, key)]
            if isinstance(value, tuple):
                return getattr(value, "_make", tuple)(items)
            return frozenset(items) if isinstance(value, frozenset) else set(items)
        if isinstance(value, Sequence):
            sequence = deque(maxlen=value.maxlen) if isinstance(value, deque) else list[Any]()
            self._unfinished[id(value)] = sequence
            sequence.extend([self.copy(item, key) for item in value])
            return sequence
        if type(value) is not int and (names := _field_names(value)):
            return self._record(value, key, names)
        return self._other(value, key)

    def _named(self, items: Any, key: str) -> list[tuple[Any, str]]:
        if hasattr(items, "_fields"):
            return [(item, key_within(key, name)) for item, name in zip(items, items._fields, strict=True)]
        if isinstance(items, tuple) and len(items) == 2 and isinstance(items[0], str):  # a header, say
            return [(items[0], key), (items[1], key_within(key, items[0]))]
        return [(item, key) for item in items]

    def _mapping(self, value: Mapping[Any, Any], key: str) -> dict[Any, Any]:
        mapping: dict[Any, Any] = self._unfinished.setdefault(id(value), {})
        taken: dict[str, int] = {}
        for name, item in value.items():
            new_name = self.copy(name, "")
            if new_name is not name and new_name != name:
                wanted = new_name
                while new_name in mapping or new_name in value:
                    new_name = distinct(str(wanted), taken)
            label = name.decode("latin-1") if isinstance(name, bytes) else str(name)
            if label.lower() == "value":
                siblings = (value[each] for each in NAMING if each in value)
                label = next(
                    (text for text in siblings if isinstance(text, str) and builtin.type_of_key(text)), label
                )
            mapping[new_name] = self.copy(item, key_within(key, label))
        return mapping

    def _record(self, value: Any, key: str, names: list[str]) -> Any:
        """Fields are set past validators and `frozen`: a placeholder is seldom a valid value."""
        record = self._unfinished.setdefault(id(value), copy.copy(value))
        assign = msgspec.structs.force_setattr if isinstance(value, msgspec.Struct) else object.__setattr__
        for name in names:
            assign(record, name, self.copy(getattr(value, name), key_within(key, name)))
        return record

    def _other(self, value: Any, key: str) -> Any:
        """A number, date, path or unknown object is kept, unless the way it prints needs changing."""
        for spell in (str,) if isinstance(value, int | float) else (str, repr):
            text = spell(as_decimal(value) if type(value) is int else value)  # `str` stops at 4,300 digits
            if edits := self._editor(text, key):
                return edited(text, edits)
        return value
