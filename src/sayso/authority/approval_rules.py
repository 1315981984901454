"""A limit that holds a call for a human's approval: always, above a threshold, or above a running total.

A value that is missing or is no number never passes a threshold, so that "999" cannot dodge one.
"""

from decimal import Decimal
from typing import Annotated, Any

from msgspec import Meta, Struct

from sayso.authority.amounts import EXACT, ZERO, amount, number
from sayso.authority.call import select
from sayso.authority.keys import PublicKey


class Approval(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Hold a call for `need` of the people in `by`.

    With neither `above` nor `total`, every call is held. `above` holds a call whose argument is above a
    number. `total` holds a call that takes the sum of an argument, over all admitted calls, above a number.
    There is one sum for each value of the argument `per`, and with `per_user`, for each end user.
    """

    above: dict[str, Decimal] = {}
    by: tuple[str, ...] = ()
    need: Annotated[int, Meta(ge=1)] = 1
    total: dict[str, Decimal] = {}
    per: str = ""
    per_user: bool = False

    def __post_init__(self) -> None:
        if not all(threshold.is_finite() for threshold in self.above.values()):
            raise ValueError("a threshold must be a finite number")
        if any(amount(threshold) is None for threshold in self.total.values()):
            raise ValueError("a total must be a number from 0 up")
        if (self.per or self.per_user) and not self.total:
            raise ValueError("`per` and `per_user` say how to add up a `total`, and there is none")
        if self.need > max(1, len(set(map(PublicKey.parse, self.by)))):
            raise ValueError(f"{self.need} approvals are needed, but `by` names fewer keys")

    def applies_to(self, arguments: dict[str, Any], *, numbers_only: bool = False) -> str | None:
        """None if the call passes, totals aside. Otherwise, words that say which threshold it is above.

        With `numbers_only`, a value that is missing or is no number passes, as redaction may hide one.
        """
        if not (self.above or self.total):
            return ""
        for path, threshold in self.above.items():
            if not _is_at_most(arguments, path, threshold, numbers_only):
                return f" when {path} is above {threshold}"
        return None


def _is_at_most(arguments: dict[str, Any], path: str, threshold: Decimal, numbers_only: bool) -> bool:
    values = select(arguments, path.split("."))
    if values is None:
        return numbers_only
    return all(numbers_only if exact is None else exact <= threshold for exact in map(number, values))


def sum_at(arguments: dict[str, Any], path: str) -> Decimal | None:
    """What a call adds to a total. None if a value is missing, negative or no number."""
    values = select(arguments, path.split("."))
    if values is None:
        return None
    total = ZERO
    for exact in map(amount, values):
        if exact is None:
            return None
        total = EXACT.add(total, exact)
    return total
