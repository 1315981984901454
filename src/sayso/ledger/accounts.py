"""How entries move counters. The writer and the verifier both use this, so they cannot disagree."""

from decimal import Decimal

from sayso.authority.amounts import ONE
from sayso.authority.chain import Chain
from sayso.authority.times import parse_rate
from sayso.ledger.entry import Leaf

SPENT = "spent:"
Posting = tuple[str, Decimal, Decimal | None]  # counter, the amount to add, the most it may then be
Tick = tuple[str, int, int]  # window, how many it holds, for how many microseconds


def changes_counter(topic: str) -> str:
    """Counts the changes to the facts of a topic, so that one look tells whether a cache is current."""
    return f"changes:{topic}"


def spend_counter(link: str, unit: str) -> str:
    return f"{SPENT}{link}:{unit}"


def rate_tick(window: str, rate: str) -> Tick:
    count, span = parse_rate(rate)
    return window, count, round(span * 1e6)


class Accounts:
    """Every budget and rate along a chain."""

    def __init__(self, chain: Chain) -> None:
        self.budgets = [
            (spend_counter(link.lineage, unit), unit, total)
            for link in chain
            for unit, total in link.limits.budget.items()
        ]
        self.ticks = [
            rate_tick(f"rate:{link.lineage}", link.limits.rate) for link in chain if link.limits.rate
        ]


def postings(leaf: Leaf, accounts: Accounts | None) -> list[Posting]:
    moves: list[Posting] = []
    if accounts and (charges := leaf.charges):
        # Charge every ancestor, or siblings could each spend it all.
        binding = leaf.decision == "allowed"
        for counter, unit, total in accounts.budgets:
            if unit in charges:
                moves.append((counter, Decimal(charges[unit]), total if binding else None))
    if leaf.marks:
        moves += [(counter, Decimal(amount), None) for counter, amount in leaf.marks.items()]
    if leaf.sets:
        moves += [(changes_counter(topic), ONE, None) for topic in {k.partition(":")[0] for k in leaf.sets}]
    return moves
