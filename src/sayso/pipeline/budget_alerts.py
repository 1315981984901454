"""Telling the program when a budget is nearly spent.

A call only notes which budgets it has moved. A background thread reads them, so no call waits or fails.
Each alert is an entry that can be written only once, so one process alone tells its listeners.
"""

import contextvars
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

from sayso.authority.amounts import ONE, number, spell
from sayso.authority.budgets import Scope
from sayso.authority.times import spell_time
from sayso.concurrency.loops import resolved
from sayso.errors import ConfigError, TrustError
from sayso.ledger.store import Conflict
from sayso.pipeline.compiled_grant import Budget, CompiledGrant
from sayso.recording.recorder import Recorder
from sayso.recording.terms import Actor

KIND = "budget_alert"
_GATHER_SECONDS = 0.05  # so that a burst of calls is looked at once
_LISTENER_SECONDS = 60  # how long an async listener may take
_log = logging.getLogger("sayso")


class BudgetAlert(NamedTuple):
    """A budget has reached the share that `budget_alert` names. `user` and `trace_id` are the call's."""

    budget: str  # in words, such as "200 usd per day (UTC) for each user"
    scope: Scope
    unit: str
    spent: Decimal
    total: Decimal
    resets: float | None
    user: str | None
    trace_id: str
    link: str  # the id of the link that sets the budget, or "" if the guard's policy does
    entry: int


class _Charged(NamedTuple):
    """A budget that a call has moved, and whose call that was."""

    budget: Budget
    actor: Actor
    now: float
    user: str | None
    trace_id: str


class BudgetAlerts:
    """The alerts of one guard. Nothing is watched or recorded until `watch` is called."""

    def __init__(self, recorder: Recorder) -> None:
        self.is_on = False
        self._recorder = recorder
        self._share = Decimal("0.8")
        self._listeners: list[Callable[[BudgetAlert], object]] = []
        self._pending: dict[str, _Charged] = {}  # by counter
        self._lock = threading.RLock()  # a finalizer may settle a call at any moment
        self._thread: threading.Thread | None = None

    def set_share(self, share: object) -> None:
        """Set the part of a budget at which to alert. Raises `ConfigError` unless it is in (0, 1]."""
        exact = number(share)
        if exact is None or not 0 < exact <= 1:
            raise ConfigError(
                f"budget_alert: expected a share above 0 and up to 1, such as 0.8, not {share!r}"
            )
        self._share = exact

    def watch(self, listener: Callable[[BudgetAlert], object] | None = None) -> None:
        """Record alerts from now on, and pass each to `listener`."""
        if listener is not None:
            if not callable(listener):
                raise ConfigError("on_budget: expected a function that takes the alert")
            self._listeners.append(listener)
        self.is_on = True

    def note(self, grant: CompiledGrant, actor: Actor, now: float, user: str | None, trace_id: str) -> None:
        """Have the budgets of a call that was admitted at `now` looked at soon."""
        if not grant.budgets:
            return
        payer = grant.payer(actor, now)
        with self._lock:
            for budget in grant.budgets_to_watch:
                self._pending[budget.account.counter(payer)] = _Charged(budget, actor, now, user, trace_id)
            if self._thread is None or not self._thread.is_alive():  # a fork has no threads
                self._thread = threading.Thread(target=self._work, name="sayso-budget-alerts", daemon=False)
                with suppress(RuntimeError):  # the process is out of threads, or is ending
                    contextvars.Context().run(self._thread.start)  # listeners are no part of the agent's run

    def wait(self) -> None:
        """Return once the calls so far have been looked at, and their listeners called."""
        thread = self._thread
        if thread and thread.is_alive() and thread is not threading.current_thread():
            thread.join()

    def _work(self) -> None:
        while True:
            time.sleep(_GATHER_SECONDS)
            with self._lock:
                batch = self._pending
                self._pending = {}
                if not batch:
                    self._thread = None
                    return
            for counter, charged in batch.items():
                # Another process has sent it, or the ledger is away and the next call will try again.
                with suppress(Conflict, TrustError):
                    if alert := self._record_if_due(counter, charged):
                        self._tell(alert)

    def _record_if_due(self, counter: str, charged: _Charged) -> BudgetAlert | None:
        budget = charged.budget
        store = self._recorder.ledger.store
        spent = store.counter(counter)
        alerted = f"alerted:{spell(self._share)}:{counter}"
        if not spent or spent / self._share < budget.total or store.counter(alerted):
            return None
        allowance = budget.account.allowance
        resets = budget.resets(charged.now)
        figures = {
            "budget": str(allowance),
            "scope": allowance.scope,
            "unit": budget.unit,
            "spent": spell(spent),
            "total": spell(budget.total),
            "resets": resets and spell_time(resets),
            "rule": budget.layer.link,
        }
        entry = self._recorder.record(
            KIND, exact=figures, actor=charged.actor, marks={alerted: "1"}, ceilings={alerted: ONE}
        )
        return BudgetAlert(
            budget=str(allowance),
            scope=allowance.scope,
            unit=budget.unit,
            spent=spent,
            total=budget.total,
            resets=resets,
            user=charged.user,
            trace_id=charged.trace_id,
            link=budget.layer.link,
            entry=entry,
        )

    def _tell(self, alert: BudgetAlert) -> None:
        for listener in self._listeners:
            try:
                resolved(listener(alert), None, _LISTENER_SECONDS)
            except Exception:
                _log.exception("on_budget raised for the alert in entry %d", alert.entry)
