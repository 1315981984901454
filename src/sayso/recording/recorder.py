"""The recorder: the only code that builds a ledger entry.

It holds the home, the clock, the ledger and redaction. Whatever it is given as `fields` is redacted.
Only `exact` members are stored as they are, so those must be ids, digests or sayso's own words.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from sayso.authority.chain import Chain
from sayso.authority.keys import Identity, PublicKey
from sayso.concurrency.blocking import lazy, must_wait
from sayso.concurrency.loops import soon
from sayso.errors import TrustError
from sayso.home import Home
from sayso.ledger.accounts import Tick
from sayso.ledger.entry import Authority, Leaf
from sayso.ledger.ledger import Ledger
from sayso.ledger.store import Store
from sayso.recording.encoding import encode_body
from sayso.recording.redaction import Redaction
from sayso.recording.revocations import Stops
from sayso.recording.terms import Actor, Terms
from sayso.recording.traces import new_trace_id

E = TypeVar("E", bound=TrustError)


class Recorder:
    """Writes entries for one home. The ledger is opened when it is first needed.

    `roots` are the keys that may sign root grants; None means those that the home lists.
    With `records_refusals` off, as in a disabled guard, `refused` leaves no entry.
    """

    def __init__(
        self,
        home: Home,
        store: Store,
        redaction: Redaction,
        clock: Callable[[], float],
        *,
        roots: Iterable[PublicKey] | None = None,
        records_refusals: bool = True,
    ) -> None:
        self.home = home
        self.store = store
        self.redaction = redaction
        self.clock = clock
        self._roots = None if roots is None else list(roots)
        self._records_refusals = records_refusals

    @property
    def roots(self) -> list[PublicKey]:
        """The humans who are trusted to sign root grants."""
        return self.home.roots() if self._roots is None else self._roots

    @lazy
    def ledger(self) -> Ledger:
        """The ledger, for reading. Write to it through `record`."""
        must_wait()
        return Ledger(self.home, self.store)

    @lazy
    def stops(self) -> Stops:
        """The revocations and rejections that are in force."""
        return Stops(self.ledger.store)

    def actor(
        self,
        trace_id: str | None = None,
        *,
        run: str = "",
        link: str = "",
        user: str = "",
        authority: Authority | None = None,
    ) -> Actor:
        """Whom to name on an entry that no open run makes. With no `link` or `authority`, it is the home."""
        trace = self.redaction.trace(trace_id or new_trace_id())
        return Actor(trace, authority or ("grant" if link else "home"), run, link, user=user)

    def names(self, chain: Chain) -> msgspec.Raw:
        """The names along a chain, redacted, for `Actor.chain`."""
        return self.redaction.members({"chain": chain.names})["chain"]

    def record(
        self,
        kind: str,
        fields: Mapping[str, Any] | None = None,
        *,
        exact: Mapping[str, Any] | None = None,
        actor: Actor | None = None,
        decision: str = "",
        of: int | None = None,
        marks: Mapping[str, str] | None = None,
        ceilings: Mapping[str, Decimal] | None = None,
        facts: Mapping[str, bytes | None] | None = None,
        ticks: Sequence[Tick] = (),
    ) -> int:
        """Record an entry that moves no budget, and return its index. See `commit` and `Terms`."""
        terms = Terms(ceilings, marks=dict(marks or {}), facts=facts, ticks=ticks)
        return self.commit(kind, actor or self.actor(), terms, fields, exact, decision=decision, of=of)

    def commit(
        self,
        kind: str,
        actor: Actor,
        terms: Terms,
        fields: Mapping[str, Any] | None = None,
        exact: Mapping[str, Any] | None = None,
        *,
        decision: str = "",
        of: int | None = None,
        now: float | None = None,
        flush: bool = True,
    ) -> int:
        """Record an entry together with its terms, and return its index.

        `fields` go in the body redacted, and `exact` as they are. `of` is the entry that this one answers.
        With `flush=False` it never waits for the disk, and the caller sees to that.
        Raises `Conflict`, and writes nothing, if a budget, a rate or a ceiling in the terms does not hold.
        """
        leaf = Leaf(
            authority=actor.authority,
            charges=terms.charges,
            decision=decision,
            erased=terms.erased,
            kind=kind,
            link=actor.link,
            marks=terms.marks or None,
            of=of,
            reserved=terms.reserved,
            run=actor.run,
            time=int((self.clock() if now is None else now) * 1e6),
            trace=terms.trace,
            user=actor.user,
        )
        body: dict[str, Any] = {"trace": actor.trace}
        if actor.chain is not None:
            body["chain"] = actor.chain
        if fields:
            body |= self.redaction.members(fields)
        if exact:
            body |= exact
        return self.ledger.append(
            leaf,
            encode_body(body),
            terms.accounts,
            ceilings=terms.ceilings,
            facts=terms.facts,
            ticks=terms.ticks,
            flush=flush,
        )

    def refused(self, kind: str, error: E, by: Identity | PublicKey, trace_id: str | None = None) -> E:
        """Record that something other than a call was refused. Returns the error, redacted, to raise."""
        error.reason = self.redaction.text(error.reason)
        error.args = (error.reason,)
        if self._records_refusals:
            error.entry = self.record(
                kind,
                {"by": by.name, "reason": error.reason},
                exact={"code": error.code},
                actor=self.actor(trace_id),
                decision="denied",
            )
        return error

    def close(self) -> None:
        """Seal the ledger and let go of it, if it was ever opened."""
        if "ledger" in vars(self):
            self.ledger.close()


def record_if_possible(error: E, record: Callable[[], int]) -> E:
    """Record a refusal without stalling an event loop, and return it. It stands even if that fails."""

    def write() -> None:
        with suppress(TrustError):
            error.entry = record()

    soon(write)
    return error
