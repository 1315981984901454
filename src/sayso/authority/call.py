"""A call as the rules see it: a tool's name and plain data.

The data is a copy, so that what was checked cannot change afterwards.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence, ValuesView
from collections.abc import Set as AbstractSet
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace
from typing import Any, Literal

from msgspec import Struct, structs

from sayso import wire
from sayso.authority import hosts, paths
from sayso.authority.amounts import number
from sayso.sanitize.payloads import column_names, encoding_of, held_by

Effect = Literal["read", "fetch", "change", "write", "delete"]
MAX_DEPTH = 64
MAX_VALUES = 5_000_000
SCALARS = frozenset({str, int, float, bool, type(None), Decimal})
# A subclass could lie in its comparisons, so its value is copied out.
_EXACT_TYPES: dict[type, Any] = {
    str: str.__str__,
    int: int.__index__,
    float: float.__float__,
    Decimal: Decimal,
}


class Opaque:
    """An object that cannot be read as data. It satisfies no constraint and traces to no source."""

    __slots__ = ("_value", "iterable")

    def __init__(self, value: object) -> None:
        self._value = value
        self.iterable = isinstance(value, Iterable)

    def text(self) -> str:
        """What a model would be shown."""
        try:
            return str(self._value) or repr(self)
        except Exception:
            return repr(self)

    def held(self) -> Any:
        """As plain data, what code could read from it besides."""
        try:
            return plain(held_by(self._value))
        except Exception:
            return None

    def identity(self) -> str:
        """Text that is equal only for this very object."""
        return f"{self!r}@{id(self._value)}"

    def __repr__(self) -> str:
        return f"<{type(self._value).__name__}>"


def _simpler(value: Any) -> Any:
    """One step from an object toward plain data."""
    if isinstance(value, Enum):
        return value.value
    for base, exact in _EXACT_TYPES.items():
        if isinstance(value, base):
            return exact(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return str(value, *encoding_of(value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, AbstractSet):
        return sorted(value, key=repr)
    if isinstance(value, Sequence | ValuesView) and not isinstance(value, range):
        names = column_names(value)
        return (
            dict(zip(names, value, strict=True)) if names and len(set(names)) == len(names) else list(value)
        )
    if isinstance(value, Struct):
        return structs.asdict(value)
    kind = type(value)
    if hasattr(kind, "__pydantic_fields__") and isinstance(value, Iterable):
        return dict(value)  # the fields as they are, with none hidden by a serialiser
    if hasattr(kind, "__dataclass_fields__"):
        import dataclasses

        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(kind, "__attrs_attrs__"):
        return {
            field.name: getattr(value, field.name)
            for field in kind.__attrs_attrs__
            if hasattr(value, field.name)
        }
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if kind.__module__ in ("uuid", "ipaddress") or (
        "url" in kind.__name__.lower() and hosts.is_url(str(value))
    ):
        return str(value)
    return Opaque(value)


def plain(value: Any) -> Any:
    """A copy made of dicts, lists and scalars. Raises `ValueError` past the limits of depth and size."""
    left = MAX_VALUES

    def walk(item: Any, depth: int) -> Any:
        nonlocal left
        while (kind := type(item)) not in SCALARS and kind is not Opaque:
            if kind is dict or kind is list or kind is tuple:
                left -= len(item)
                if depth > MAX_DEPTH or left < 0:
                    raise ValueError(f"more than {MAX_DEPTH} levels of nesting or {MAX_VALUES} values")
                if kind is not dict:
                    return [each if type(each) in SCALARS else walk(each, depth + 1) for each in item]
                copy = {
                    key if type(key) is str else str(walk(key, depth + 1)): (
                        each if type(each) in SCALARS else walk(each, depth + 1)
                    )
                    for key, each in item.items()
                }
                if len(copy) != len(item):
                    raise ValueError("two keys of a mapping read the same")
                return copy
            item = _simpler(item)
        return item

    return walk(value, 0)


def leaves(value: Any, found: list[Any] | None = None) -> list[Any]:
    """Every key and scalar in plain data."""
    found = [] if found is None else found
    if type(value) is dict:
        found += value
        value = list(value.values())
    if type(value) is list:
        for member in value:
            if type(member) in SCALARS:
                found.append(member)
            else:
                leaves(member, found)
    else:
        found.append(value)
    return found


def select(value: Any, path: Sequence[str], *, optional: bool = False) -> list[Any] | None:
    """The values at a path such as `items.*.price`, or None if any is missing.

    With `optional`, what is absent or null is left out. A value of another shape still gives None.
    """
    found = [value]
    for step in path:
        members: list[Any] = []
        for item in found:
            if step == "*" and type(item) in (list, dict):
                members += item.values() if type(item) is dict else item
            elif type(item) is dict and step in item:
                members.append(item[step])
            elif not (optional and (item is None or type(item) is dict)):
                return None
        found = members
    return [item for item in found if item is not None] if optional else found


def mapped(value: Any, change: Callable[[Any], Any], rekey: Callable[[Any], Any] = str) -> Any:
    """A copy of data with each scalar changed."""
    if isinstance(value, dict):
        return {rekey(key): mapped(member, change, rekey) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [mapped(member, change, rekey) for member in value]
    return change(value)


def revealed(value: Any) -> Any:
    """Plain data with each opaque object as the text that it prints."""
    return mapped(value, lambda scalar: scalar.text() if type(scalar) is Opaque else scalar)


def loosely(scalar: Any) -> Any:
    """As a lenient system would read it: many take "Root " for "root"."""
    return wire.folded(scalar) if type(scalar) is str else scalar


def identity_of(value: Any) -> str:
    """Text that is equal for equal data: 40 is 40.0, but not "40", and True is not 1."""
    if type(value) is dict:
        return "{" + ",".join(f"{key!a}:{identity_of(value[key])}" for key in sorted(value)) + "}"
    if type(value) is list:
        return "[" + ",".join(map(identity_of, value)) + "]"
    if type(value) is Opaque:
        return value.identity()
    exact = number(value)
    if exact is None:
        return ascii(value)
    digits, _, exponent = f"{exact:e}".partition("e")
    return f"{digits.rstrip('0').rstrip('.') if '.' in digits else digits}e{exponent}" if exact else "0"


def show(value: Any) -> str:
    """A value for a message. A long one is described, never cut, since half a secret cannot be redacted."""
    text = str(Decimal(value)) if type(value) in (int, Decimal) else repr(value)
    return text if len(text) <= 200 else f"<{len(text)} characters>"


class Call(Struct, gc=False):
    """One attempt to use a tool. Users' own checks receive this."""

    tool: str
    arguments: dict[str, Any]
    effect: Effect = "write"
    content: frozenset[str] = frozenset()
    cost: dict[str, Decimal] = {}
    user: str | None = None  # the end user whom the run serves
    _destinations: dict[str, tuple[str, ...]] = {}

    def copy(self) -> "Call":
        """A copy that a user's check may change without harm."""
        return Call(self.tool, plain(self.arguments), self.effect, self.content, dict(self.cost), self.user)

    def destinations(self, path: str) -> tuple[str, ...]:
        """Where a path leads. Every rule of one call gets the same answer, at the cost of one look."""
        found = self._destinations.get(path)
        if found is None:
            found = self._destinations[path] = paths.destinations(path)
        return found

    def steering(self) -> list[tuple[str, Any]]:
        """Each key and scalar outside the `content` arguments, with the name of its argument."""
        if not self.content and SCALARS.issuperset(map(type, self.arguments.values())):
            return list(self.arguments.items())
        pairs = []
        for name, value in self.arguments.items():
            if name in self.content:
                continue
            if type(value) in SCALARS:
                pairs.append((name, value))
            else:
                pairs += [(name, leaf) for leaf in leaves(value)]
        return pairs
