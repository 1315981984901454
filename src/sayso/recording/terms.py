"""Who an entry is about, and what its transaction must check and change."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

from msgspec import Raw, Struct

from sayso.authority.amounts import EXACT
from sayso.ledger.accounts import Accounts, Tick
from sayso.ledger.entry import Authority


class Actor(Struct, frozen=True, gc=False):
    """On whose behalf something happened, as it goes on record. `Recorder.actor` makes one."""

    trace: str
    authority: Authority = "home"
    run: str = ""
    link: str = ""  # the id of the last link of the grant
    chain: Raw | None = None  # the names along the grant, redacted
    user: str = ""  # the tag of the end user's pseudonym


class Terms(Struct, gc=False):
    """The conditions and changes that commit together with an entry, or not at all."""

    ceilings: Mapping[str, Decimal] | None = None  # the most that each counter may end at
    charges: dict[str, str] | None = None  # amounts by unit, for every budget in `accounts`
    accounts: Accounts | None = None
    marks: dict[str, str] | None = None  # amounts to add to other counters
    facts: Mapping[str, bytes | None] | None = None  # None as a value removes the fact
    ticks: Sequence[Tick] = ()  # rates to count toward, besides those in `accounts`
    erased: list[tuple[int, int]] | None = None  # the first and last entry of each stretch to erase
    trace: str = ""  # the conversation whose budgets the charges go to
    reserved: int | None = None  # the second whose period they go to, if that is not now

    def add(
        self,
        *,
        ceilings: Mapping[str, Decimal] | None = None,
        marks: Mapping[str, str] | None = None,
        facts: Mapping[str, bytes | None] | None = None,
    ) -> None:
        """Add more conditions and changes. The mappings that it already has are copied, never changed."""
        if ceilings:
            self.ceilings = {**(self.ceilings or {}), **ceilings}
        if marks:
            self.marks = {**(self.marks or {}), **marks}
        if facts:
            self.facts = {**(self.facts or {}), **facts}

    def ceilings_before_marks(self) -> dict[str, Decimal]:
        """Ceilings that check that these terms would hold, for an entry that does not apply their marks."""
        marks = self.marks or {}
        ceilings = (self.ceilings or {}).items()
        return {counter: EXACT.subtract(most, Decimal(marks.get(counter, 0))) for counter, most in ceilings}

    def include(self, other: "Terms") -> None:
        """Add the ceilings, marks and facts of other terms."""
        self.add(ceilings=other.ceilings, marks=other.marks, facts=other.facts)
