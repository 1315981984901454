"""What entries add up to. The console and the report count with these, so their numbers agree.

Counts and amounts come from leaves, so erasing a body changes none of them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal

from sayso.audit.views import user_label
from sayso.authority.amounts import EXACT, spell
from sayso.console.reading import taints
from sayso.guard.guard import Guard
from sayso.ledger.entry import Entry

REPLY = "reply"  # the kind of entry that checks what an agent said it had done


class Totals:
    """The decisions, verdicts and cost of some entries."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.words: Counter[str] = Counter()  # by decision, without the verdicts on replies
        self.replies: Counter[str] = Counter()  # by verdict
        self.tainted = False
        self.withheld = 0  # results from which an injection was cut. Only a body says so.
        self.task = ""  # the verdict on the whole task
        self.amounts: defaultdict[str, Decimal] = defaultdict(Decimal)
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        """Count one more entry."""
        leaf = entry.leaf
        counts = self.replies if leaf.kind == REPLY else self.words
        counts[leaf.decision] += 1
        self.tainted |= taints(entry)
        self.withheld += any(found["withheld"] for found in entry.get("screened", ()))
        if leaf.kind == "done":
            self.task = leaf.decision
        for unit, amount in (leaf.charges or {}).items():
            self.amounts[unit] = EXACT.add(self.amounts[unit], Decimal(amount))

    def absorb(self, other: "Totals") -> None:
        """Count what other totals have counted."""
        self.words.update(other.words)
        self.replies.update(other.replies)
        self.tainted |= other.tainted
        self.withheld += other.withheld
        self.task = other.task or self.task
        for unit, amount in other.amounts.items():
            self.amounts[unit] = EXACT.add(self.amounts[unit], amount)

    @property
    def cost(self) -> dict[str, str]:
        """The amount of each unit."""
        return {unit: spell(amount) for unit, amount in self.amounts.items()}

    @property
    def spent(self) -> list[tuple[str, Decimal]]:
        """Each unit but `calls` of which something was spent, with money first."""
        amounts = [(unit, amount) for unit, amount in self.amounts.items() if amount and unit != "calls"]
        return sorted(amounts, key=lambda each: (each[0] != "usd", each[0]))


class Breakdown:
    """Totals for each agent and for each end user. The name "" stands for none."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._holders = {"": ""}
        self.agents: defaultdict[str, Totals] = defaultdict(Totals)
        self.users: defaultdict[str, Totals] = defaultdict(Totals)

    def add(self, entry: Entry, call: Entry | None = None) -> None:
        """Count an entry. One that settles or corrects a `call` counts for that call's agent and user."""
        leaf = (call or entry).leaf
        self.agents[self._holder(leaf.link)].add(entry)
        self.users[user_label(leaf.user) if leaf.user else ""].add(entry)

    def absorb(self, other: "Breakdown") -> None:
        """Count what another breakdown has counted."""
        for name, totals in other.agents.items():
            self.agents[name].absorb(totals)
        for name, totals in other.users.items():
            self.users[name].absorb(totals)

    def forget_links(self) -> None:
        """Free the memory of who holds each link, which only saves time while entries are being added."""
        self._holders = {"": ""}

    def _holder(self, link: str) -> str:
        if link not in self._holders:
            name = self._guard.ledger.grant(link).links[-1].holder.name
            self._holders[link] = self._guard.recorder.redaction.text(name)
        return self._holders[link]

    @property
    def spend_by_agent(self) -> list[tuple[str, Totals]]:
        """The agents that spent anything, most first."""
        return _by_spend(self.agents)

    @property
    def spend_by_user(self) -> list[tuple[str, Totals]]:
        """The end users for whom anything was spent, most first."""
        return _by_spend(self.users)

    @property
    def replies_by_agent(self) -> list[tuple[str, Counter[str]]]:
        """The verdicts on each agent's replies. The agent with the most false ones comes first."""
        checked = [(name, totals.replies) for name, totals in self.agents.items() if totals.replies]
        return sorted(checked, key=lambda row: -row[1]["refuted"])


def _by_spend(groups: dict[str, Totals]) -> list[tuple[str, Totals]]:
    def most_first(row: tuple[str, Totals]) -> tuple[bool, str, Decimal]:
        unit, amount = row[1].spent[0]
        return unit != "usd", unit, -amount

    return sorted((row for row in groups.items() if row[1].spent), key=most_first)
