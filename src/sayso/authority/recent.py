"""Remembering which large values have lately passed a check, so that the check is not made again.

Grants that are issued under one policy all carry the same table of tools. Reading it gives one shared object,
so looking for it here is a comparison of pointers. Forgetting a value only means checking it again.
"""

_MOST = 16


class RecentlyPassed:
    """The last few values that passed one check. They need not be hashable. Safe across threads."""

    def __init__(self) -> None:
        self._values: tuple[object, ...] = ()

    def __contains__(self, value: object) -> bool:
        return value in self._values

    def add(self, value: object) -> None:
        """Remember a value, which must never change afterwards, and forget the oldest."""
        self._values = (value, *self._values[: _MOST - 1])
