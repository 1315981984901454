"""Calls that rest on a review board's approval: a governed function, and the model calls inside it.

The approval is checked again for each call, in the transaction that records the call. So once a withdrawal is
on record, no later call is admitted.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal

from sayso.authority import board
from sayso.authority.amounts import ZERO
from sayso.authority.refusals import Refusal
from sayso.errors import Denied, Tampered
from sayso.guard.guard import Guard
from sayso.guard.run import active, is_detached, membership
from sayso.outbound import assigned
from sayso.pipeline import CallRequest


class AssetTamperedError(Tampered, Denied):
    """The board has not approved this specification, so nothing ran."""

    code = "bad_signature"


def withdrawals_counter(spec: str) -> str:
    """Return the name of the ledger's counter of withdrawals for a specification's digest."""
    return f"withdrawn:{spec}"


def disapproval(request: CallRequest, code: str, because: str) -> Refusal:
    """The refusal of a call whose specification the board has not approved."""
    refusal = request.refusal(code, f"the specification is not approved: {because}")
    return refusal._replace(raises=AssetTamperedError)


class Anchor:
    """A specification as one guard knows it. `approval` is None for an unsigned draft."""

    def __init__(self, guard: Guard, spec: str, approval: board.BoardApproval | None) -> None:
        self.guard = guard
        self.spec = spec
        self.approval = approval
        self._counter = withdrawals_counter(spec)
        self.withdrawals: tuple[Decimal, float | None] = (ZERO, None)  # how many are known, and the last

    def refresh(self) -> None:
        """Read the withdrawals from the ledger again."""
        store = self.guard.ledger.store
        count = store.counter(self._counter)
        tokens = [fact.value for fact in store.facts(f"{board.WITHDRAWN}{self.spec}:")]
        self.withdrawals = count, board.last_withdrawal(tokens)

    def backing(self, request: CallRequest) -> CallRequest:
        """The same request, to be admitted only while the approval stands. No mode waives that."""
        status = "signed" if self.approval else "draft"
        exact = {**(request.exact or {}), "specification": self.spec, "status": status}
        if self.approval is None:
            return request.changed(exact=exact, backing="home")
        return request.changed(exact=exact, backing="board", evidence=self.approval.fact, precondition=self)

    def check(self, request: CallRequest, now: float, conflict: str | None) -> Refusal | dict[str, Decimal]:
        """Refuse a call whose approval has lapsed or was withdrawn. This is the request's precondition."""
        is_foreign = request.guard is not self.guard.state  # so its transaction may not see our ledger
        if is_foreign or conflict == self._counter:
            self.refresh()
        count, withdrawn = self.withdrawals
        if self.approval and (objection := self.approval.objection(now, withdrawn)):
            return disapproval(request, *objection)
        # The transaction fails if there is a withdrawal that we have not seen.
        return {} if is_foreign else {self._counter: count}


anchored: ContextVar[Anchor | None] = ContextVar("sayso_anchor", default=None)
# Holds the anchor until the function returns. A thread that the function started sees it emptied then.
still_running: ContextVar[list[Anchor] | None] = ContextVar("sayso_anchor_running", default=None)


@contextmanager
def inside(anchor: Anchor) -> Iterator[None]:
    """Rest the model calls in a block on this anchor."""
    holder = [anchor]
    try:
        with assigned(anchored, anchor), assigned(still_running, holder):
            if is_detached():  # a background task calls the function as if outside any run
                with assigned(active, None), assigned(membership, None):
                    yield
            else:
                yield
    finally:
        holder.clear()


def is_anchor_active() -> bool:
    """Whether this code runs inside a `governed_execution` function, where sampling is pinned."""
    return anchored.get() is not None
