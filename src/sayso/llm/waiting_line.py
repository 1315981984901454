"""Model calls that wait for a budget which other calls have only reserved.

Most of a reservation comes back when its call ends, so a call that does not fit yet waits instead of failing.
A waiting call has sent nothing and reserved nothing. The line is only advice: the ledger admits each call.
"""

import os
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from sayso.llm import budgets
from sayso.pipeline import RunState

STALL_SECONDS = 60  # how long a line may stand still, since its calls may wait for streams that nobody reads
_PAUSE = 0.02  # seconds between the first call's looks at the ledger
_LONGEST_PAUSE = 1


@dataclass
class _Line:
    places: list["Place"] = field(default_factory=list)
    moved_at: float = 0


_lines: dict[tuple[str, ...], _Line] = {}  # by the counters of the budgets that its calls spend
_lock = threading.Lock()
os.register_at_fork(after_in_child=_lines.clear)


class Place:
    """One call's place in the line. It waits for at most `patience` seconds, and must `leave` in the end."""

    def __init__(self, run: RunState, patience: float) -> None:
        self.cost: Mapping[str, Decimal] = {}  # what must be free before the call tries again
        self._run = run
        self._joined_at = time.monotonic()
        self._deadline = self._joined_at + patience
        self._key = budgets.counters_in_flight(run)
        with _lock:
            self._line = _lines.setdefault(self._key, _Line())
            self._line.places.append(self)

    def has_given_up(self) -> bool:
        """Whether the call has waited as long as it may."""
        stalled_at = max(self._joined_at, self._line.moved_at) + STALL_SECONDS
        return time.monotonic() >= min(self._deadline, stalled_at)

    def is_first(self) -> bool:
        """Whether no other call is ahead of this one."""
        return self._ahead() == 0

    def must_wait(self) -> bool:
        """Whether it is too early to try again. Only the first in line reads the ledger."""
        if self.has_given_up():
            return False
        return not self.is_first() or budgets.is_held_up(self._run, self.cost)

    def pause(self) -> float:
        """The seconds to sleep before asking again. They are longer far back in the line."""
        return min(_LONGEST_PAUSE, _PAUSE * (1 + self._ahead()))

    def leave(self, *, is_admitted: bool) -> None:
        """Let the next call come forward."""
        with _lock:
            self._line.places.remove(self)
            if is_admitted:
                self._line.moved_at = time.monotonic()
            if not self._line.places:
                _lines.pop(self._key, None)

    def _ahead(self) -> int:
        return self._line.places.index(self)
