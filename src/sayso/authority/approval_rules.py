"""A limit that holds a call for a human's approval: always, or above a threshold."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated

from msgspec import Meta, Struct

from sayso.authority.amounts import number
from sayso.authority.call import Call, select
from sayso.authority.keys import PublicKey


class Approval(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Hold a call for `need` of the people in `by`: always, or when an argument is `above` a number."""

    above: dict[str, Decimal] = {}
    by: tuple[str, ...] = ()
    need: Annotated[int, Meta(ge=1)] = 1

    def __post_init__(self) -> None:
        if not all(threshold.is_finite() for threshold in self.above.values()):
            raise ValueError("a threshold must be a finite number")
        if self.need > max(1, len(set(map(PublicKey.parse, self.by)))):
            raise ValueError(f"{self.need} approvals are needed, but `by` names fewer keys")

    def applies_to(self, call: Call) -> str | None:
        """None if the rule lets this call pass. Otherwise, the words that say which threshold it is above."""
        if not self.above:
            return ""
        for path, threshold in self.above.items():
            if not _at_most(call, path, threshold):
                return f" with {path} above {threshold}"
        return None


def _at_most(call: Call, path: str, threshold: Decimal) -> bool:
    """False also for what is missing or no number: a threshold is not dodged by "999"."""
    values: Sequence[object] | None = select(call.arguments, path.split("."))
    return values is not None and all((n := number(v)) is not None and n <= threshold for v in values)
