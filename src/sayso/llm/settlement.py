"""Recording how a model call ended and what it cost, even if the ledger is away at that moment.

The answer has been paid for, so an outage must not lose it. The reservation stays charged, and a thread
records the outcome when the ledger returns. A call never gets two outcomes.
"""

import atexit
import logging
import os
import threading
import time
from collections.abc import Mapping
from contextvars import Context
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from sayso.errors import TrustError
from sayso.ledger.store import Unavailable
from sayso.llm import budgets
from sayso.oversight.corrections import OPEN_SECONDS, was_corrected
from sayso.pipeline import OpenCall

RETRY_SECONDS = 0.5
log = logging.getLogger("sayso")


@dataclass
class Settlement:
    """The outcome of one call. `failure` says why there was no whole answer, and is empty if there was."""

    open_call: OpenCall
    admitted_at: float
    cost: Mapping[str, Decimal] | None  # None leaves the reservation charged
    failure: str = ""
    may_have_run: bool = True
    note: dict[str, Any] = field(default_factory=dict)
    is_done: bool = False
    is_postponed: bool = False

    def record(self) -> None:
        """Record it now, or later if the ledger is away. It may be started again after `WouldBlock`."""
        if self.is_done or self.is_postponed:
            return
        try:
            self._write()
        except TrustError as error:
            if not _is_outage(error):
                self._done()
                raise
            log.warning(
                "the ledger is away, so entry %d will be settled when it returns", self.open_call.entry
            )
            self.is_postponed = True
            _backlog.add(self)
        else:
            self._done()

    def retry(self) -> None:
        """Try again to record a postponed outcome. `is_done` stays false if the ledger is still away."""
        entry = self.open_call.entry
        try:
            # A write whose reply was lost may have committed.
            if not any(self.open_call.request.guard.recorder.ledger.entries(entry, of=entry, kind="outcome")):
                self._write()
        except TrustError as error:
            if _is_outage(error):
                return
            log.error("entry %d cannot be settled, so its reservation stays charged: %s", entry, error)
        self._done()

    def _write(self) -> None:
        cost = None if self._was_corrected() else self.cost
        if self.failure:
            self.open_call.abandon(self.failure, ran=self.may_have_run, cost=cost)
        else:
            self.open_call.finish(None, cost=cost, note=self.note)

    def _was_corrected(self) -> bool:
        """Whether a root has already set the charge of this call, taking it for one whose process died."""
        recorder = self.open_call.request.guard.recorder
        is_old = recorder.clock() - self.admitted_at > OPEN_SECONDS / 2  # hosts' clocks differ
        return is_old and was_corrected(recorder.ledger, self.open_call.entry)

    def _done(self) -> None:
        self.is_done = True
        request = self.open_call.request
        if request.run:
            budgets.count_in_flight(budgets.by_counter(request.run, request.call.cost), -1)


def _is_outage(error: TrustError) -> bool:
    return isinstance(error, Unavailable) or isinstance(error.__cause__, Unavailable)


class _Backlog:
    """The postponed settlements of this process. No call is admitted in an outage, so they are few."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start empty. A forked child does so too, or both processes would record each outcome."""
        self._waiting: list[Settlement] = []
        self._lock = threading.Lock()
        self._retrying = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, settlement: Settlement) -> None:
        with self._lock:
            self._waiting.append(settlement)
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._work, name="sayso-settle", daemon=True)
                Context().run(self._thread.start)  # it serves every run, so it starts in none

    def retry_all(self) -> None:
        with self._retrying:
            away = set()
            for settlement in self._waiting.copy():
                guard = settlement.open_call.request.guard
                if not settlement.is_done and guard not in away:
                    settlement.retry()
                if not settlement.is_done:
                    away.add(guard)

    def _work(self) -> None:
        while True:
            time.sleep(RETRY_SECONDS)
            self.retry_all()
            with self._lock:
                self._waiting = [settlement for settlement in self._waiting if not settlement.is_done]
                if not self._waiting:
                    self._thread = None
                    return


_backlog = _Backlog()
atexit.register(_backlog.retry_all)
os.register_at_fork(after_in_child=_backlog.reset)
