"""A decision's entry, and the terms of its transaction as the steps of the pipeline gather them."""

from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING

from msgspec import Struct

from sayso.authority.rules import Refusal
from sayso.guard.scribe import encode
from sayso.ledger.entry import Leaf

if TYPE_CHECKING:
    from sayso.guard.attempt import Attempt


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


def record(attempt: "Attempt", decision: str, why: Refusal | None, terms: Terms) -> int:
    """Commit the entry and return its index, or raise `Conflict`."""
    guard, run, charges = attempt.guard, attempt.run, terms.charges
    mandate = attempt.mandate = run._mandate if run else None
    attempt.decision, attempt.authority = decision, "grant" if mandate else attempt.backing or "home"
    leaf = Leaf(
        authority=attempt.authority,
        charges=charges,
        decision=decision,
        kind="decision",
        link=mandate.chain.id if mandate else "",
        marks=terms.marks,
        run=run._id if run else "",
        time=int(terms.time * 1e6),
    )
    # Only an admitted call is charged and counts toward a rate.
    accounts, ticks = (mandate.accounts, mandate.cap_ticks) if mandate and charges else (None, ())
    body = _body(attempt, why, terms)
    is_write = attempt.tool.effect == "write" or bool(attempt.once_key)
    index = guard.ledger.append(
        leaf,
        body,
        accounts,
        ceilings=terms.ceilings,
        facts=terms.facts,
        ticks=ticks,
        is_write=is_write,
        flush=not (attempt.caller_flushes and charges),
    )
    if attempt.caller_flushes:
        attempt.unflushed = guard.ledger.needs_flush(leaf, is_write=is_write)
    if attempt.doubtful and charges and run and guard.has_trusted_tools:
        with run._taint.lock:
            run._taint.sources.plant(attempt.doubtful)
    if terms.marks and run:
        run._taint.marked(terms.marks)
    return index


def _body(attempt: "Attempt", why: Refusal | None, terms: Terms) -> bytes:
    scribe, tool, shown, more = attempt.guard.scribe, attempt.tool, attempt.recorded, terms.members
    # A refused tool's name is whatever the model made up, so it is redacted like any other text.
    name = tool.quoted if terms.charges else encode(scribe.text(tool.name))
    arguments = scribe.arguments(shown or attempt.call.arguments, encode(shown) if shown else attempt.encoded)
    if why or attempt.stated or attempt.note or attempt.exact:
        said = {"stated": attempt.stated and attempt.redacted(attempt.stated), **attempt.note}
        exact = attempt.exact
        if why:
            said = {"reason": attempt.redacted(why.reason), **said}
            exact = {"code": why.code, **({"rule": why.link} if why.link else {}), **exact}
        if members := scribe.fields(said, exact):
            more += b"," + members
    heading = attempt.run._heading if attempt.run else attempt.trace
    return b'{%s,"tool":%s,"arguments":%s%s}' % (heading, name, arguments, more)
