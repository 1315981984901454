"""The values that the `format` constraint allows: real dates and times in ISO 8601, and nothing besides."""

import re
from datetime import date, datetime, time
from typing import Any, Literal

Format = Literal["date", "datetime", "time"]

_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME = r"[0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?(?:Z|[+-][0-9]{2}:?[0-9]{2})?"
# Python's own parsers also take digits alone, such as an account number, so the shape is checked first.
_FORMATS: dict[Format, tuple[str, type[date] | type[time]]] = {
    "date": (_DATE, date),
    "datetime": (f"{_DATE}[T ]{_TIME}", datetime),
    "time": (_TIME, time),
}


def format_of(value: Any) -> Format | None:
    """The format that a value is written in, if it has one."""
    if type(value) is not str:
        return None
    for name, (shape, kind) in _FORMATS.items():
        if re.fullmatch(shape, value):
            try:
                kind.fromisoformat(value)
            except ValueError:
                return None
            return name
    return None
