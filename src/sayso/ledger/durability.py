"""Which entries must be on disk before the program goes on, and how concurrent calls share a flush.

A flush covers every entry that was committed before it began. So after a power cut the ledger is always a
prefix of what it was, and that prefix holds every entry for which a flush was awaited.
"""

import os
import threading
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Literal, get_args

from sayso.errors import ConfigError
from sayso.ledger.entry import Leaf

Durability = Literal["process", "writes", "power"]

# What humans decide. A rejection is an entry of the kind `approval`.
_HUMAN_KINDS = frozenset(
    {"approval", "board", "correction", "erasure", "list", "mcp", "release", "revocation", "withdrawal"}
)
_LASTING_FACTS = ("stop:", "signed:")


def read_durability(given: str | None) -> Durability:
    """Return the given setting, or else `SAYSO_DURABILITY`, or else the default."""
    name = (given or os.environ.get("SAYSO_DURABILITY") or "writes").strip().lower()
    choices: tuple[Durability, ...] = get_args(Durability)
    for choice in choices:
        if choice == name:
            return choice
    raise ConfigError(f'durability: expected "writes", "power" or "process", not {name!r}')


def needs_flush(durability: Durability, leaf: Leaf) -> bool:
    """Whether this entry must be on disk before its writer goes on. An admitted call has its own rule."""
    if durability != "writes":
        return durability == "power"
    if leaf.sets and any(key.startswith(_LASTING_FACTS) for key in leaf.sets):
        return True
    return leaf.kind in _HUMAN_KINDS and leaf.decision != "denied"


def call_needs_flush(durability: Durability, charges: Mapping[str, str], *, changes_state: bool) -> bool:
    """Whether the decision that admits a call must be on disk before its tool runs."""
    if durability != "writes":
        return durability == "power"
    if changes_state:
        return True
    # Every call counts itself in `calls`, so only the other units are spending.
    return len(charges) > 1 and any(Decimal(amount) for unit, amount in charges.items() if unit != "calls")


class SharedFlush:
    """Runs one flush at a time. Entries committed during a flush all share the next one."""

    def __init__(self) -> None:
        self.committed = -1  # the newest entry that this process has committed
        self._flushed = -1
        self._lock = threading.RLock()  # a finalizer may flush in the middle of a flush

    def wait_for(self, entry: int, flush: Callable[[], None]) -> None:
        """Return once `entry` is on disk. Calls `flush` unless another thread's flush has covered it."""
        if entry <= self._flushed:
            return
        with self._lock:
            if entry > self._flushed:
                covered = max(entry, self.committed)
                flush()
                self._flushed = covered
