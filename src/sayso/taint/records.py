"""The latest results of tools that have `trusted = "fields"`, kept only so that a hold can give advice.

A field that is trusted by its name counts even when prose mentions its value. So if a look-up returned the
doubtful value, naming that tool's fields is the narrowest line that lets the call pass.
"""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from sayso.taint.fields import is_plain_field, structure_of
from sayso.taint.values import is_field_name, is_traceable, key_of

_MOST_RESULTS = 10
_MOST_VALUES = 1000  # of one result that are looked at
_MOST_FIELDS = 20


class LookUp(NamedTuple):
    """A tool, with the paths of the fields in its result that held nothing but plain values."""

    tool: str
    fields: list[str]


class RecentRecords:
    """The results of one conversation. The caller keeps threads apart."""

    def __init__(self) -> None:
        self._results: deque[tuple[str, Any]] = deque(maxlen=_MOST_RESULTS)

    def add(self, tool: str, data: Any) -> None:
        """Remember a result, and forget the oldest."""
        self._results.append((tool, data))

    def look_up_of(self, value: Any) -> LookUp | None:
        """The latest result that has this value as a plain field.

        A tool whose own prose has the value too is left out: it returns strangers' messages.
        """
        if not is_traceable(value):
            return None
        results = [(tool, _values_in(data)) for tool, data in reversed(self._results)]
        mentioning = {
            tool
            for tool, values in results
            if any(str(value) in str(each) for _, each in values if not is_plain_field(each))
        }
        for tool, values in results:
            prose = {path for path, each in values if not is_plain_field(each)}
            plain = [(path, each) for path, each in values if path and path not in prose]
            fields = sorted({path for path, _ in plain})
            has_value = any(key_of(each) == key_of(value) for _, each in plain)
            if has_value and tool not in mentioning and len(fields) <= _MOST_FIELDS:
                return LookUp(tool, fields)
        return None


def _values_in(result: Any) -> list[tuple[str, Any]]:
    data = structure_of(result) if type(result) is str else result
    return list(islice(_fields_of(data), _MOST_VALUES))


def _fields_of(data: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yield each value with its path, as `trusted` spells one. A key that is data is spelled `*`."""
    if type(data) is dict:
        for key, member in data.items():
            yield from _fields_of(member, (*path, key if is_field_name(key) else "*"))
    elif type(data) is list:
        for member in data:
            yield from _fields_of(member, path)
    elif is_traceable(data):
        yield ".".join(path), data
