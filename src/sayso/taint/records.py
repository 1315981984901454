"""The latest results of tools that have `trusted = "fields"`, kept only so that a hold can give advice.

A field that is trusted by its name counts even when prose mentions its value. So if a look-up returned the
doubtful value, naming that field is the narrowest line that lets the call pass. A tool is not proposed if
its own prose mentions the value, since it probably returns strangers' messages.
"""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from sayso.taint.fields import is_plain_field, mentions_in, structure_of, ways_to_mention
from sayso.taint.headers import is_header_key
from sayso.taint.values import is_field_name, is_traceable, key_of

_MOST_RESULTS = 10
_MOST_VALUES = 1000  # of one result that are looked at
_MOST_FIELDS = 20

Field = tuple[tuple[str, ...], Any]  # a path and the value at it


class LookUp(NamedTuple):
    """A tool, with the paths of the fields that held a call's values."""

    tool: str
    fields: list[str]


class RecentRecords:
    """The results of one conversation. The caller keeps threads apart."""

    def __init__(self) -> None:
        self._results: deque[tuple[str, Any]] = deque(maxlen=_MOST_RESULTS)

    def add(self, tool: str, data: Any) -> None:
        """Remember a result, and forget the oldest."""
        self._results.append((tool, data))

    def look_up_of(self, value: Any, arguments: list[Any]) -> LookUp | None:
        """The latest tool that returned this value as a plain field, if its fields can be named safely.

        `arguments` are all of the call's values. Those that the tool returned must stay trusted too.
        """
        if not is_traceable(value):
            return None
        by_tool: dict[str, list[Field]] = {}
        for tool, data in reversed(self._results):
            by_tool.setdefault(tool, []).extend(_fields_in(data))
        wanted = {key_of(each) for each in arguments if is_traceable(each)}
        for tool, fields in by_tool.items():
            if all(key_of(each) != key_of(value) for _, each in fields) or _mentions(fields, value):
                continue
            paths = {path for path, each in fields if key_of(each) in wanted}
            holds_prose = any(path in paths and not is_plain_field(each) for path, each in fields)
            if len(paths) <= _MOST_FIELDS and not holds_prose and all(map(_can_be_named, paths)):
                return LookUp(tool, sorted(map(".".join, paths)))
        return None


def _mentions(fields: list[Field], value: Any) -> bool:
    mentioned = set(mentions_in(each for _, each in fields if type(each) is str))
    return any(mentioned.issuperset(keys) for keys in ways_to_mention(value, ()))


def _can_be_named(path: tuple[str, ...]) -> bool:
    """Whether advice may propose trusting this path.

    One that ends in `*` would also trust every field beside it. A mail's header is written by a stranger.
    """
    return bool(path) and path[-1] != "*" and not any(map(is_header_key, path))


def _fields_in(result: Any) -> list[Field]:
    data = structure_of(result) if type(result) is str else result
    return list(islice(_fields_of(data), _MOST_VALUES))


def _fields_of(data: Any, path: tuple[str, ...] = ()) -> Iterator[Field]:
    """Yield each value with its path, as `trusted` spells one. A key that is data is spelled `*`."""
    if type(data) is dict:
        for key, member in data.items():
            yield from _fields_of(member, (*path, key if is_field_name(key) else "*"))
    elif type(data) is list:
        for member in data:
            yield from _fields_of(member, path)
    elif is_traceable(data):
        yield path, data
