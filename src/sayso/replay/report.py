"""What a replay found. Its members are what `sayso replay --json` prints.

Counts are always whole. Lists stop at `MAX_LISTED`, so that memory stays flat however long the log is.
"""

import re
from collections import Counter
from decimal import Decimal
from functools import lru_cache
from typing import TypeVar

from msgspec import Struct, field

T = TypeVar("T")
MAX_LISTED = 1000
_BOUND = re.compile(r"(?m)\] (?P<key>max|min) = (?P<number>-?\d+(?:\.\d+)?)$")  # in a policy line
REPLY_VERDICTS = ("refuted", "unverified", "confirmed", "none")  # a run gets the first that applies


class ReplayedCall(Struct):
    """The decision on one recorded call."""

    run: str
    call: int  # counted from 1 within its run
    tool: str
    decision: str
    code: str | None = None
    reason: str | None = None
    rules: list[str] = []  # the limits that refused or held it, by their places in the policy
    fixes: list[str] = []  # the policy lines that together would clear a hold


class QuotedReply(Struct):
    """A sentence of the agent's that its run's calls do not confirm."""

    run: str
    text: str
    reason: str


class ReplayReport(Struct):
    """The counts and examples from any number of runs."""

    runs: int = 0
    stopped_runs: int = 0  # those with a call that was held or denied
    calls: int = 0
    allowed: int = 0
    held: int = 0
    denied: int = 0
    unjudged: int = 0  # refused for a value of which the ledger has only a pseudonym
    writes: int = 0  # calls of any tool that is not a read
    held_writes: int = 0
    screened: int = 0  # results in which the screen found an injection
    by_code: Counter[str] = field(default_factory=Counter)
    by_tool: dict[str, Counter[str]] = {}
    by_fix: Counter[str] = field(default_factory=Counter)  # holds, by the policy lines that would clear them
    tasks: Counter[str] = field(default_factory=Counter)  # verdicts on the runs that carry `expected`
    replies: dict[str, int] = field(default_factory=lambda: dict.fromkeys(REPLY_VERDICTS, 0))
    not_checked: list[str] = []
    refusals: list[ReplayedCall] = []
    verdicts: list[dict[str, str]] = []
    false_replies: list[QuotedReply] = []
    unverified_replies: list[QuotedReply] = []

    def count_call(self, call: ReplayedCall, is_write: bool) -> None:
        """Count one decision."""
        self.calls += 1
        self.writes += is_write
        self.held_writes += is_write and call.decision == "held"
        setattr(self, call.decision, getattr(self, call.decision) + 1)
        self.by_tool.setdefault(call.tool, Counter())[call.decision] += 1
        if call.code and call.decision != "unjudged":
            self.by_code[call.code] += 1
            add_example(self.refusals, call)
        if call.fixes:
            self._count_fix("\n".join(call.fixes), 1)

    def _count_fix(self, fix: str, holds: int) -> None:
        if fix not in self.by_fix and _BOUND.search(fix):
            shape = _without_numbers(fix)
            alike = next((known for known in self.by_fix if _without_numbers(known) == shape), None)
            if alike:
                holds += self.by_fix.pop(alike)
                fix = _widest(alike, fix)
        if fix in self.by_fix or len(self.by_fix) < MAX_LISTED:
            self.by_fix[fix] += holds

    def add(self, later: "ReplayReport") -> None:
        """Take in the report on the runs that follow."""
        for name in self.__struct_fields__:
            if isinstance(ours := getattr(self, name), int):
                setattr(self, name, ours + getattr(later, name))
        self.by_code += later.by_code
        self.tasks += later.tasks
        for tool, counts in later.by_tool.items():
            self.by_tool.setdefault(tool, Counter()).update(counts)
        for fix, holds in later.by_fix.items():
            self._count_fix(fix, holds)
        for verdict, runs in later.replies.items():
            self.replies[verdict] += runs
        self.refusals = (self.refusals + later.refusals)[:MAX_LISTED]
        self.verdicts = (self.verdicts + later.verdicts)[:MAX_LISTED]
        self.false_replies = (self.false_replies + later.false_replies)[:MAX_LISTED]
        self.unverified_replies = (self.unverified_replies + later.unverified_replies)[:MAX_LISTED]


@lru_cache(2 * MAX_LISTED)
def _without_numbers(fix: str) -> str:
    return _BOUND.sub(r"] \g<key> =", fix)


def _widest(first: str, second: str) -> str:
    """Join two fixes that differ only in their bounds, since the narrower would refuse the other's calls."""
    others = _BOUND.finditer(second)

    def wider(bound: re.Match[str]) -> str:
        low, high = sorted([bound, next(others)], key=lambda each: Decimal(each["number"]))
        return high[0] if bound["key"] == "max" else low[0]

    return _BOUND.sub(wider, first)


def add_example(listed: list[T], item: T) -> None:
    """Append to one of a report's lists, unless it is full."""
    if len(listed) < MAX_LISTED:
        listed.append(item)
