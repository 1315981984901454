"""How entries move counters. The writer and the verifier both use this, so they cannot disagree."""

from decimal import Decimal
from typing import NamedTuple

from sayso.authority.amounts import ONE
from sayso.authority.budgets import Allowance
from sayso.authority.chain import Chain
from sayso.authority.times import parse_rate
from sayso.ledger.entry import Leaf

_SPENT = "spent:"  # a link's budget that has one counter
_SPENT_PART = "spent-part:"  # one period's, user's or conversation's part of a link's budget
_CAPPED = "capped:"  # the same two, for the budgets of a guard's policy
_CAP_PART = "capped-part:"
SPENT = (_SPENT, _SPENT_PART)
Posting = tuple[str, Decimal, Decimal | None]  # counter, the amount to add, the most it may then be
Tick = tuple[str, int, int]  # window, how many it holds, for how many microseconds


def changes_counter(topic: str) -> str:
    """Counts the changes to the facts of a topic, so that one look tells whether a cache is current."""
    return f"changes:{topic}"


def rate_tick(window: str, rate: str) -> Tick:
    """What one call adds to the window of a rate such as "10/m"."""
    count, span = parse_rate(rate)
    return window, count, round(span * 1e6)


class Payer(NamedTuple):
    """What picks the counters that a call is charged to. Its settlement and corrections have the same."""

    user: str
    trace: str
    second: int  # when the call was admitted

    @classmethod
    def of(cls, leaf: Leaf) -> "Payer":
        """The payer of an entry's charges."""
        return cls(leaf.user, leaf.trace, leaf.time // 1_000_000 if leaf.reserved is None else leaf.reserved)


class Account:
    """One budget of one line of links. It has a counter for each period, and for each user or conversation.

    With `is_cap`, the budget is one that a guard's policy sets for the root link of that line.
    """

    __slots__ = ("_stem", "allowance", "only_counter", "total", "unit")

    def __init__(self, lineage: str, allowance: Allowance, *, is_cap: bool = False) -> None:
        self.allowance = allowance
        self.unit = allowance.unit
        self.total = allowance.total
        self._stem = f"{_CAP_PART if is_cap else _SPENT_PART}{lineage}:{allowance.scope}"
        self.only_counter = ""  # set if everyone shares the budget, and it never resets
        if allowance.scope == "budget" and not allowance.recurring:
            self.only_counter = f"{_CAPPED if is_cap else _SPENT}{lineage}:{allowance.unit}"

    def counter(self, payer: Payer) -> str:
        """The counter that this payer's charges go to."""
        if self.only_counter:
            return self.only_counter
        scope, unit, _, recurring = self.allowance
        whose = ""
        if scope == "per_user":
            whose = payer.user
        elif scope == "per_trace":
            whose = payer.trace
        period = recurring.period(payer.second).name if recurring else ""
        return f"{self._stem}:{period}:{whose}:{unit}"


def capped_unit(counter: str) -> str | None:
    """The unit that a counter is in, if it counts toward a budget of a guard's policy."""
    if counter.startswith(_CAPPED):
        return counter.split(":", 2)[-1]
    if counter.startswith(_CAP_PART):
        return counter.split(":", 5)[-1]
    return None


class Accounts:
    """Every budget and rate along a chain. They are named by lineage, so a renewal resets none of them."""

    def __init__(self, chain: Chain) -> None:
        self.budgets = [Account(link.lineage, each) for link in chain for each in link.limits.allowances()]
        self.needs_user = any(link.limits.per_user for link in chain)
        self.needs_trace = any(link.limits.per_trace for link in chain)
        self.varies = not all(account.only_counter for account in self.budgets)  # from payer to payer
        self.ticks = [
            rate_tick(f"rate:{link.lineage}", link.limits.rate) for link in chain if link.limits.rate
        ]


def postings(leaf: Leaf, accounts: Accounts | None) -> list[Posting]:
    """Every move of a counter that an entry makes."""
    moves: list[Posting] = []
    if accounts and (charges := leaf.charges):
        # Charge every ancestor, or siblings could each spend it all.
        binding = leaf.decision == "allowed"
        for account in accounts.budgets:
            if account.unit in charges:
                counter = account.only_counter or account.counter(Payer.of(leaf))
                moves.append((counter, Decimal(charges[account.unit]), account.total if binding else None))
    if leaf.marks:
        moves += [(counter, Decimal(amount), None) for counter, amount in leaf.marks.items()]
    if leaf.sets:
        moves += [(changes_counter(topic), ONE, None) for topic in {k.partition(":")[0] for k in leaf.sets}]
    return moves
