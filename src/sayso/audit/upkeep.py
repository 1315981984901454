"""Work on a ledger that is done every so often, in a thread that no call waits for.

The guards on one ledger share that thread, and it keeps none of them alive.
"""

import logging
import os
import threading
import weakref
from collections.abc import Callable, Hashable

from sayso.ledger.entry import Entry
from sayso.ledger.ledger import Ledger

# Entries about the log itself. If they counted as news, each timestamp or cosignature would call for another.
_BOOKKEEPING = frozenset({"timestamp", "cosignature", "witness"})


def first_news(ledger: Ledger, covered: int) -> Entry | None:
    """The first thing that happened after the first `covered` entries, if anything has."""
    return next((entry for entry in ledger.entries(covered) if entry.leaf.kind not in _BOOKKEEPING), None)


def has_news(ledger: Ledger, covered: int) -> bool:
    """Whether anything has happened after the first `covered` entries."""
    return first_news(ledger, covered) is not None


class Upkeep:
    """One guard's share in a thread that does `work` every `every` seconds.

    Guards that give the same `key` share the thread. `what` names the work in the log, as in "timestamped".
    """

    def __init__(
        self, key: Hashable, work: Callable[[], object], what: str, every: float, patience: float
    ) -> None:
        self._patience = patience
        worker = _workers.get((os.getpid(), key))
        if worker is None or not worker.join(self):
            worker = _workers[os.getpid(), key] = _Worker(work, what, every, self)
        self._worker = worker

    def close(self) -> None:
        """Do the work once more. If that takes too long, it is given up on."""
        self._worker.leave(self).join(self._patience)


class _Worker:
    def __init__(self, work: Callable[[], object], what: str, every: float, first: Upkeep) -> None:
        self._work = work
        self._what = what
        self._every = every
        self._members = weakref.WeakSet([first])
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = self._start(self._repeat)

    def _start(self, target: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=target, name="sayso-upkeep", daemon=True)
        thread.start()
        return thread

    def join(self, member: Upkeep) -> bool:
        """Add a member, unless the thread is already stopping."""
        with self._lock:
            self._members.add(member)
            return not self._closing.is_set()

    def leave(self, member: Upkeep) -> threading.Thread:
        """Remove a member, and return the thread that does the work once more for it."""
        with self._lock:
            self._members.discard(member)
            if self._members:
                return self._start(self._try)
            self._closing.set()
            return self._thread

    def _repeat(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closing.wait(self._every)
            self._try()

    def _try(self) -> None:
        try:
            self._work()
        except Exception as error:  # the next turn tries again, and verification reports the gap
            logging.getLogger("sayso").error("the ledger could not be %s: %s", self._what, error)


_workers: weakref.WeakValueDictionary[tuple[int, Hashable], _Worker] = weakref.WeakValueDictionary()
