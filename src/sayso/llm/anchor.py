"""Calls that rest on a review board's approval: a governed function, and the model calls inside it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from typing import TYPE_CHECKING

from sayso.authority import board
from sayso.authority.amounts import ZERO
from sayso.authority.rules import Refusal
from sayso.errors import Denied, Tampered
from sayso.guard.context import active, is_detached, membership
from sayso.ledger.store import Conflict
from sayso.outbound import assigned

if TYPE_CHECKING:
    from sayso.guard.attempt import Attempt
    from sayso.guard.guard import Guard


class AssetTamperedError(Tampered, Denied):
    """The board has not approved this specification, so nothing ran."""

    code = "bad_signature"


def withdrawals_counter(spec: str) -> str:
    return f"withdrawn:{spec}"


def disapproval(attempt: "Attempt", code: str, because: str) -> Refusal:
    refusal = attempt.refusal(code, f"the specification is not approved: {because}")
    return refusal._replace(raises=AssetTamperedError)


class Anchor:
    """A specification as one guard knows it. `approval` is None for an unsigned draft."""

    def __init__(self, guard: "Guard", spec: str, approval: board.Approval | None) -> None:
        self.guard, self.spec, self.approval = guard, spec, approval
        self._counter = withdrawals_counter(spec)
        self.withdrawals: tuple[Decimal, float | None] = (ZERO, None)  # how many are known, and the last

    def refresh(self) -> None:
        store = self.guard.ledger.store
        count = store.counter(self._counter)
        tokens = [fact.value for fact in store.facts(f"{board.WITHDRAWN}{self.spec}:")]
        self.withdrawals = count, board.last_withdrawal(tokens)

    def hold(self, attempt: "Attempt") -> None:
        """Have an attempt admitted only while the approval stands. No mode waives that."""
        status = "signed" if self.approval else "draft"
        attempt.exact = {**attempt.exact, "specification": self.spec, "status": status}
        attempt.backing = "board" if self.approval else "home"
        if self.approval:
            attempt.evidence, attempt.condition = self.approval.fact, self._stands

    def _stands(self, attempt: "Attempt", now: float, conflict: Conflict | None) -> dict[str, Decimal]:
        is_foreign = attempt.guard is not self.guard  # so its transaction may not see our ledger
        if is_foreign or (conflict and conflict.key == self._counter):
            self.refresh()
        count, withdrawn = self.withdrawals
        if self.approval and (objection := self.approval.objection(now, withdrawn)):
            attempt.refuse(disapproval(attempt, *objection))
        # The transaction fails if there is a withdrawal that we have not seen.
        return {} if is_foreign else {self._counter: count}


anchored: ContextVar[Anchor | None] = ContextVar("sayso_anchor", default=None)
# Holds the anchor until the function returns. A thread that the function started sees it emptied then.
still_running: ContextVar[list[Anchor] | None] = ContextVar("sayso_anchor_running", default=None)


@contextmanager
def inside(anchor: Anchor) -> Iterator[None]:
    """Rest the model calls in a block on this anchor."""
    running = [anchor]
    try:
        with assigned(anchored, anchor), assigned(still_running, running):
            if is_detached():  # a background task calls the function as if outside any run
                with assigned(active, None), assigned(membership, None):
                    yield
            else:
                yield
    finally:
        running.clear()


def is_anchor_active() -> bool:
    """Whether this code runs inside a governed function, where sampling is pinned."""
    return anchored.get() is not None
