"""Getting one model call admitted, when other calls' reservations may be in its way.

Most of a reservation comes back when its call ends, so a call that does not fit yet need not fail:
1. If it fits beside the calls in flight, it goes to the pipeline at once.
2. If sayso chose its limits, it is sized again with the smallest that are still useful.
3. If it would fit once other calls have ended, it waits in the `waiting_line` and then starts again.
4. Otherwise it goes to the pipeline, which refuses it on the record.

Only the pipeline reserves, so no mistake here can overspend a budget.
"""

import gc
import time
import weakref
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from sayso import pipeline
from sayso.authority.amounts import ONE
from sayso.concurrency.blocking import must_wait
from sayso.concurrency.loops import on_loop, patiently
from sayso.errors import Denied
from sayso.llm import budgets
from sayso.llm.waiting_line import Place
from sayso.pipeline import CallRequest, OpenCall, RunState

_MOST_REFUSALS = 8  # each is recorded, so a call that keeps losing its turn to others gives up
# The recent calls of this thread or task, and of the one that started it.
_own_calls: ContextVar[tuple["weakref.ref[Admission]", ...]] = ContextVar("sayso_own_model_calls", default=())


class SizedCall(NamedTuple):
    """A call whose limits suit what the budgets had free a moment ago."""

    request: CallRequest
    cost: Mapping[str, Decimal] | None  # None if it is not metered
    could_shrink: bool  # whether a frugal sizing would reserve less
    advice: str  # added to its refusal, if the budget cannot bear it


Sizer = Callable[[bool], SizedCall]  # takes whether to be frugal
Pause = Callable[[float], Awaitable[None]]


class Admission:
    """Admits one call, which waits for at most `patience` seconds. Tell it when the call has `ended`."""

    def __init__(self, run: RunState | None, patience: float) -> None:
        self.is_being_admitted = True
        self.reserved: budgets.Amounts = {}  # until its caller has done with the answer
        self._run = run
        self._is_frugal = False
        self._is_admitted = False
        self._has_collected = False
        self._refusals = 0
        self._awaited: Mapping[str, Decimal] | None = None  # the cost for which it stands in line
        self._own = [call for ref in _own_calls.get() if (call := ref()) and call.is_under_way]
        _own_calls.set(tuple(map(weakref.ref, [*self._own, self])))
        if any(call.is_being_admitted for call in self._own):  # that call's check is asking a model
            patience = 0
        self._place = Place(patience)

    @property
    def is_under_way(self) -> bool:
        """Whether the call is being admitted, or has a reservation that its caller has yet to end."""
        return self.is_being_admitted or bool(self.reserved)

    def admit(self, size: Sizer) -> OpenCall:
        """Reserve the call's worst case, or raise `Denied`. What `size` returned last is admitted."""
        if on_loop():  # sleeping would stop the very calls that it waits for
            self._place = Place(0)
        try:
            while True:
                call = self._call_unless_waiting(size)
                if call is None:
                    time.sleep(self._place.pause())
                    continue
                try:
                    with budgets.admitting():
                        return self._admitted(pipeline.admit(call.request))
                except Denied as refusal:
                    self._reconsider(call, refusal)
        finally:
            self._leave()

    async def admit_async(self, size: Sizer, pause: Pause) -> OpenCall:
        """As `admit`, without stalling the event loop. `pause` sleeps while it waits, and may raise."""
        try:
            while True:
                call = await patiently(partial(self._call_unless_waiting, size))
                if call is None:
                    await pause(self._place.pause())
                    continue
                try:
                    with budgets.admitting():
                        return self._admitted(await pipeline.admit_async(call.request))
                except Denied as refusal:
                    await patiently(partial(self._reconsider, call, refusal))
        finally:
            self._leave()

    def ended(self) -> None:
        """Note that the reservation will come back without more help from the caller."""
        self.reserved = {}

    def _call_unless_waiting(self, size: Sizer) -> SizedCall | None:
        """Return the call, sized for what is free now, or None if it must wait."""
        run = self._run
        if run is None or not self._may_wait(run):
            return size(self._is_frugal)
        if self._awaited and not self._is_worth_trying(run, self._awaited):
            self._wait_for(run, self._awaited)
            return None
        call = size(self._is_frugal)
        cost = call.cost
        if cost is None or call.request.barred or call.request.objection:
            return call
        if not (self._awaited or budgets.is_large(run, cost) or budgets.is_crowded(run)):
            return call  # the usual case, for which the ledger is not read
        self._place.claim(budgets.by_counter(run, cost))
        if self._fits(run, cost):
            return call
        if call.could_shrink:
            self._is_frugal = True
            return self._call_unless_waiting(size)
        if not self._could_fit_later(run, cost):
            return call
        self._wait_for(run, cost)
        return None

    def _may_wait(self, run: RunState) -> bool:
        return run.guard.enforcing and not self._place.has_given_up()

    def _is_worth_trying(self, run: RunState, cost: Mapping[str, Decimal]) -> bool:
        """Whether a waiting call's turn has come, to be either admitted or refused."""
        return self._place.is_next() and (self._fits(run, cost) or not self._could_fit_later(run, cost))

    def _fits(self, run: RunState, cost: Mapping[str, Decimal]) -> bool:
        if budgets.fits_now(run, cost, self._place.claimed_ahead()):
            return True
        self._place.wait_for_claims_ahead()  # until then, one may count twice: as a claim and in the ledger
        return budgets.fits_now(run, cost, self._place.claimed_ahead())

    def _could_fit_later(self, run: RunState, cost: Mapping[str, Decimal]) -> bool:
        """Whether waiting can help. The caller's own open streams cannot end while it waits."""
        if not budgets.lacking_units(run, cost, self._own_reservations()):
            return True
        if self._has_collected or not self._own_reservations() or budgets.lacking_units(run, cost, {}):
            return False
        must_wait()
        self._has_collected = True
        gc.collect()  # a stream that the caller has dropped may live on in a cycle of references
        return not budgets.lacking_units(run, cost, self._own_reservations())

    def _own_reservations(self) -> budgets.Amounts:
        return budgets.added_up(call.reserved for call in self._own)

    def _wait_for(self, run: RunState, cost: Mapping[str, Decimal]) -> None:
        self._awaited = cost
        self._place.wait_for(budgets.by_counter(run, cost))

    def _admitted(self, open_call: OpenCall) -> OpenCall:
        self._is_admitted = True
        if self._run:
            self.reserved = budgets.by_counter(self._run, open_call.request.call.cost)
            budgets.count_in_flight(self.reserved, 1)
        return open_call

    def _leave(self) -> None:
        self.is_being_admitted = False
        self._own = []
        self._place.leave(is_admitted=self._is_admitted)

    def _reconsider(self, call: SizedCall, refusal: Denied) -> None:
        """Raise a refusal, unless smaller limits or a wait may help: others reserve while a call is sized."""
        run = self._run
        if refusal.code != "budget" or run is None or call.cost is None:
            raise refusal
        lacking = budgets.lacking_units(run, {"calls": ONE, **call.cost}, {})
        if call.could_shrink and "calls" not in lacking:
            self._is_frugal = True
        elif lacking and call.advice:
            raise Denied(f"{refusal.reason}. {call.advice}", code="budget", entry=refusal.entry) from None
        elif lacking:
            raise refusal
        elif (
            self._refusals < _MOST_REFUSALS and self._may_wait(run) and self._could_fit_later(run, call.cost)
        ):
            self._refusals += 1
            self._wait_for(run, call.cost)
        else:
            advice = "More is only reserved by calls in flight: try again, or ask for fewer output tokens"
            raise Denied(f"{refusal.reason}. {advice}", code="reserved", entry=refusal.entry) from None
