"""The words and values that a conversation's recent reads held.

Reads return most of the text, and few claims turn on them. So the latest are indexed only if a check asks.
"""

from typing import Any

from sayso.replies.values import Contents, contents_of

_MAX_WAITING = 20_000  # characters, so that no check has much to catch up on
_COST_OF_A_READ = 100  # in characters, so that empty results are bounded too
MAX_DEFERRED = 1_000_000  # characters of a log's calls that may wait
_COST_OF_DEFERRING = 1000  # in characters


def size_when_deferred(arguments: Any, result: Any) -> int:
    """Return what a call that waits to be indexed counts against `MAX_DEFERRED`."""
    return _COST_OF_DEFERRING + len(str(arguments)) + len(str(result))


class Reads:
    """What recent reads held, in their arguments or their results. At most `max_keys` are kept."""

    def __init__(self, max_keys: int) -> None:
        self._generation_size = max_keys // 2  # the older of two generations is forgotten at once
        self._keys: set[str] = set()
        self._older_keys: set[str] = set()
        self._are_whole = True
        self._waiting: list[tuple[Any, Any]] = []  # each read's arguments, and its result
        self._waiting_size = 0

    def add(self, arguments: Any, result: Any) -> None:
        """Note one read."""
        given = contents_of(arguments)
        self._waiting.append((given, result))
        is_text = isinstance(result, str)  # anything else cannot wait, since its owner may change it
        if is_text:
            self._waiting_size += len(result) + len(given.keys) + _COST_OF_A_READ
        if not is_text or self._waiting_size > _MAX_WAITING:
            self._catch_up()

    def defer(self, arguments: Any, result: Any) -> None:
        """Note a read from a log. Its data does not change, and a check may take longer, so more can wait."""
        self._waiting.append((arguments, result))
        self._waiting_size += size_when_deferred(arguments, result)
        if self._waiting_size > MAX_DEFERRED:
            self._catch_up()

    def held(self, key: str) -> bool:
        """Return whether a recent read held this word or value."""
        self._catch_up()
        return key in self._keys or key in self._older_keys

    def are_whole(self) -> bool:
        """Return whether nothing was too long to read, and nothing has been forgotten."""
        self._catch_up()
        return self._are_whole

    def _catch_up(self) -> None:
        waiting = self._waiting
        self._waiting = []
        self._waiting_size = 0
        for arguments, result in waiting:
            given = arguments if isinstance(arguments, Contents) else contents_of(arguments)
            returned = contents_of(result)
            self._are_whole &= not given.partial and not returned.partial
            self._remember(given.keys | returned.keys)

    def _remember(self, keys: set[str]) -> None:
        if len(self._keys) + len(keys) > self._generation_size:
            self._are_whole &= not self._older_keys
            self._older_keys = self._keys
            self._keys = set()
        self._keys |= keys
