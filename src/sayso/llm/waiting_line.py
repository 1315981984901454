"""The order among this process's model calls that compete for a budget.

A call that is about to reserve first claims its cost here, so that two calls do not count on the same money.
A call that does not fit waits in line, and has then sent nothing and reserved nothing. Claims and lines are
only advice: the ledger admits each call.
"""

import os
import threading
import time
from itertools import takewhile

from sayso.concurrency.blocking import must_wait
from sayso.llm.budgets import Amounts, added_up

STALL_SECONDS = 60  # how long a line may stand still, since its calls may wait for streams that nobody reads
_PAUSE = 0.02  # seconds between the first call's looks at the ledger
_LONGEST_PAUSE = 1
_CLAIM_SECONDS = 1  # how long another call's admission may take before this one stands in line instead

_claims: dict["Place", Amounts] = {}  # in the order in which they were made
_lines: dict[frozenset[str], list["Place"]] = {}  # by the counters of the budgets that its calls spend
_lock = threading.Condition()  # notified when a claim ends


def _forget_the_parents_calls() -> None:
    global _lock  # a thread that the child does not have may hold the old one
    _lock = threading.Condition()
    _claims.clear()
    _lines.clear()


os.register_at_fork(after_in_child=_forget_the_parents_calls)


class Place:
    """One call's place among the others. It waits at most `patience` seconds, and must `leave` in the end.

    After `leave` it can no longer claim or join, because the thread of a cancelled call may still try to.
    """

    def __init__(self, patience: float) -> None:
        self.needs: Amounts = {}  # what it waits for
        self._line: list[Place] = []  # empty until it joins one
        self._counters: frozenset[str] = frozenset()
        self.moved_at = time.monotonic()
        self._deadline = self.moved_at + patience
        self._has_left = False

    def claim(self, amounts: Amounts) -> None:
        """Tell later calls that this one is about to reserve these amounts."""
        with _lock:
            if not self._has_left:
                _claims[self] = amounts

    def claimed_ahead(self) -> Amounts:
        """What other calls claimed before this one did."""
        with _lock:
            return added_up(_claims[place] for place in takewhile(lambda place: place is not self, _claims))

    def wait_for_claims_ahead(self) -> None:
        """Wait a moment, until the ledger has reserved or refused each claim that competes with this one."""

        def are_decided() -> bool:
            return self.claimed_ahead().keys().isdisjoint(_claims.get(self, ()))

        with _lock:
            if not are_decided():
                must_wait()
                _lock.wait_for(are_decided, _CLAIM_SECONDS)

    def wait_for(self, amounts: Amounts) -> None:
        """Give up any claim and join the line, or keep the place in it."""
        with _lock:
            self._drop_claim()
            self.needs = amounts
            if not (self._line or self._has_left):
                self._counters = frozenset(amounts)
                self._line = _lines.setdefault(self._counters, [])
                self._line.append(self)

    def has_given_up(self) -> bool:
        """Whether the call has waited as long as it may."""
        return time.monotonic() >= min(self._deadline, self.moved_at + STALL_SECONDS)

    def is_next(self) -> bool:
        """Whether it may try. It passes only calls that need more, which may be waiting for it to end."""
        return all(
            any(amount > self.needs[counter] for counter, amount in place.needs.items())
            for place in self._ahead()
        )

    def pause(self) -> float:
        """The seconds to sleep before asking again. They are longer far back in the line."""
        return min(_LONGEST_PAUSE, _PAUSE * (1 + len(self._ahead())))

    def leave(self, *, is_admitted: bool) -> None:
        """Let the next call come forward."""
        with _lock:
            self._has_left = True
            self._drop_claim()
            if self not in _lines.get(self._counters, ()):
                return
            self._line.remove(self)
            if not self._line:
                del _lines[self._counters]
            if is_admitted:
                self._note_that_the_budget_moves()

    def _drop_claim(self) -> None:
        if _claims.pop(self, None):
            _lock.notify_all()

    def _note_that_the_budget_moves(self) -> None:
        """Sub-agents with grants of their own stand in different lines for the budget that they share."""
        now = time.monotonic()
        for counters, line in _lines.items():
            if counters & self._counters:
                for place in line:
                    place.moved_at = now

    def _ahead(self) -> list["Place"]:
        with _lock:
            return self._line[: self._line.index(self)] if self in self._line else []
