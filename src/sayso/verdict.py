"""The one answer that every check gives.

A verdict has three values and cannot be used as a bool, so "could not check" never passes for "yes".
"""

from collections.abc import Iterable
from typing import Literal, NoReturn

from msgspec import Struct

Status = Literal["confirmed", "refuted", "unverified"]
_WORST_FIRST: tuple[Status, ...] = ("refuted", "unverified", "confirmed")


class Verdict(Struct, frozen=True, gc=False):
    """The result of a check. Test `verdict.ok`, since `if verdict:` raises `TypeError`.

    Args:
        status: "confirmed" if it holds, "refuted" if it does not, and "unverified" if that could not be told.
        reason: Why, in words.

    Example:
        Verdict("refuted", "the order is still open")
    """

    status: Status
    reason: str = ""

    @property
    def ok(self) -> bool:
        """Whether it is confirmed. Nothing else passes."""
        return self.status == "confirmed"

    def __bool__(self) -> NoReturn:
        raise TypeError("a verdict has three values: test `verdict.ok` or `verdict.status`")


def combine(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the first of the worst verdicts: refuted, then unverified, then confirmed.

    With no verdicts the result is `unverified`, since checking nothing confirms nothing.
    """
    return min(
        verdicts,
        key=lambda verdict: _WORST_FIRST.index(verdict.status),
        default=Verdict("unverified", "there was nothing to check"),
    )
