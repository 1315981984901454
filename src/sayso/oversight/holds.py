"""A held call as the ledger keeps it: the fact `hold:SLOT`, versioned by a counter of the same name.

A change to a hold commits only if the counter is as it was read, so two answers never overwrite each other.
"""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from sayso.authority import jws
from sayso.authority.amounts import ONE
from sayso.authority.keys import PublicKey
from sayso.authority.refusals import Need
from sayso.errors import ConfigError, Tampered
from sayso.ledger.ledger import Ledger
from sayso.recording.terms import Terms

SLOT = 12  # characters of a hold's id that say which call it is; the rest tells one hold of it from the next
HoldState = Literal["waiting", "approved", "rejected", "closed"]
Quorums = list[tuple[list[str], int]]  # for each need: the keys that may approve, and how many must


class Vote(Struct):
    """What an approver signs."""

    iss: str
    hold: str
    call: str
    answer: str
    until: float


class Hold(Struct):
    """A held call, as it is stored."""

    v: Literal[1]
    id: str
    call: str  # the digest of the root link, the caller, the tool and its arguments
    spellings: list[str]  # the digests by which a rejection knows the call again
    link: str
    run: str
    tool: str
    created: float
    expires: float
    needs: Quorums
    sealed: bytes  # the real arguments and the reason, encrypted, until there is an answer
    state: HoldState = "waiting"
    votes: list[str] = []
    rejected_by: str = ""
    entry: int = -1  # the decision that held it; known once the fact has been written

    @property
    def approvers(self) -> list[PublicKey]:
        """Everyone whose approval counts toward one of its needs."""
        return [PublicKey.parse(key) for keys, _ in self.needs for key in keys]

    def approved_by(self, now: float) -> dict[PublicKey, float]:
        """Whose approvals stand, and until when."""
        signers = {}
        for token in self.votes:
            vote = jws.payload(token, "approval", Vote)
            key = PublicKey.parse(vote.iss)
            approves_this = (vote.hold, vote.call, vote.answer) == (self.id, self.call, "approved")
            if approves_this and now < vote.until and jws.signed_by(token, key):
                signers[key] = vote.until
        return signers

    def satisfies(self, needs: Quorums, now: float) -> bool:
        """Whether enough of the right people have approved it for every need."""
        signers = self.approved_by(now).keys()
        return all(len(signers & set(map(PublicKey.parse, keys))) >= quorum for keys, quorum in needs)


def quorums_of(needs: list[Need]) -> Quorums:
    """Needs as a hold stores them: keys without their names, since a hold's fact is never erased."""
    return [(list(dict.fromkeys(f"ed25519:{key.id}" for key in need.keys)), need.quorum) for need in needs]


class Slot:
    """The place of one call's hold, as it was read. `hold` is None if the place is empty."""

    def __init__(self, ledger: Ledger, hold_id: str) -> None:
        self._key = f"hold:{hold_id[:SLOT]}"
        self._version = ledger.store.counter(self._key)
        self.hold: Hold | None = None
        fact = ledger.store.fact(self._key)
        if fact and fact.value:
            try:
                self.hold = msgspec.json.decode(fact.value, type=Hold)
            except (ValueError, ConfigError) as error:
                raise Tampered(f"a held call is damaged: {error}", entry=fact.entry) from None
            if self.hold.entry < 0:
                self.hold.entry = fact.entry

    def becomes(self, hold: Hold | None) -> Terms:
        """The terms that put `hold` in this place, or empty it, unless someone else has changed it since."""
        return Terms(
            ceilings={self._key: self._version + ONE},
            marks={self._key: "1"},
            facts={self._key: None if hold is None else msgspec.json.encode(hold)},
        )


def stored_holds(ledger: Ledger) -> Iterator[tuple[Slot, Hold]]:
    """Every hold that is waiting, approved or rejected, with its place."""
    for fact in ledger.store.facts("hold:"):
        if fact.value:
            slot = Slot(ledger, fact.key.removeprefix("hold:"))
            if slot.hold:
                yield slot, slot.hold


class HeldCall(Struct, frozen=True):
    """What an approver is shown of a held call. The arguments are the real ones, except for secrets."""

    id: str
    entry: int
    tool: str
    arguments: dict[str, Any]
    reason: str
    chain: tuple[str, ...]
    run: str
    created: float
    expires: float
    needs: list[str]
    approved_by: list[str]
    doubts: list[tuple[str, str]]  # the path of each untraced value, with where it came from
