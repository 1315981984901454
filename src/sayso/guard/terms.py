"""What goes into a decision's transaction, as the steps of the pipeline gather it."""

from collections.abc import Mapping
from decimal import Decimal

from msgspec import Struct


class Terms(Struct, gc=False):
    time: float
    ceilings: Mapping[str, Decimal] | None = None  # the most that each counter may end at
    charges: dict[str, str] | None = None  # only an admitted call has any
    marks: dict[str, str] | None = None
    facts: Mapping[str, bytes | None] | None = None
    members: bytes = b""  # more for the body, each with a comma before it

    def add(
        self,
        *,
        ceilings: Mapping[str, Decimal] | None = None,
        marks: Mapping[str, str] | None = None,
        facts: Mapping[str, bytes | None] | None = None,
    ) -> None:
        if ceilings:
            self.ceilings = {**(self.ceilings or {}), **ceilings}
        if marks:
            self.marks = {**(self.marks or {}), **marks}
        if facts:
            self.facts = {**(self.facts or {}), **facts}
