"""A held call as the ledger keeps it, and as an approver is shown it.

A hold is the fact `hold:SLOT`, versioned by a counter of the same name. A change to it commits only if the
counter is as it was read, so two answers never overwrite each other.
"""

import hashlib
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, Literal

import msgspec
from msgspec import Struct

from sayso.authority.amounts import ONE
from sayso.authority.answers import Answer, Scope, SignedAnswer, read_answer, still_needed, with_their_roots
from sayso.authority.call import identity_of
from sayso.authority.keys import PublicKey
from sayso.authority.people import ReadFact, is_in_force
from sayso.authority.refusals import Need
from sayso.errors import ConfigError, Denied, Tampered
from sayso.ledger.ledger import Ledger
from sayso.ledger.store import Fact
from sayso.recording.encoding import encode
from sayso.recording.recorder import Recorder
from sayso.recording.terms import Terms

HOLDS = "hold:"
STANDING = "standing:"  # with a hold's `similar` and its id, the fact that keeps a standing approval
APPROVED_SIMILAR = "similar:"  # with a hold's `similar`, the id of the latest such call that was approved
SLOT = 12  # characters of a hold's id that say which call it is; the rest tells one hold of it from the next

HoldState = Literal["waiting", "approved", "rejected", "closed"]
Status = Literal["waiting", "approved", "standing", "rejected", "ran", "withdrawn", "reopened", "expired"]
Quorums = list[tuple[list[str], int]]  # for each need: the keys that may approve, and how many must


class Hold(Struct):
    """A held call, as it is stored. Nothing in it is personal, except what is sealed."""

    v: Literal[1, 2]
    id: str
    call: str  # the digest of the caller, the user, the conversation, the tool and its arguments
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

    # Since version 2
    user: str = ""  # the end user's tag
    trace: str = ""  # the digest of its run's trace id, and then its client's connection if it has one
    is_named: bool = False  # whether the application chose that id, which makes it a conversation
    tool_digest: str = ""
    similar: str = ""  # the digest of the caller, the user, the tool and its steering arguments
    content: tuple[str, ...] = ()  # the arguments that do not steer
    may_stand: bool = False  # whether a standing approval can meet its needs
    scope: Scope = "call"  # how far its approval reaches
    affordable: dict[str, Decimal] = {}  # the most that each budget's counter may be, for the call to run
    open_needs: Quorums = []  # those of `needs` that an approver whom one of their keys enrolled can meet

    @property
    def approvers(self) -> list[PublicKey]:
        """Everyone whose approval counts toward one of its needs."""
        return [PublicKey.parse(key) for keys, _ in self.needs for key in keys]

    def approvals(self, fact: ReadFact, now: float, scope: Scope = "call") -> dict[PublicKey, SignedAnswer]:
        """Each person's approval that still stands, and that reaches at least as far as `scope`."""
        found = {}
        for token in self.votes:
            try:
                vote = read_answer(token)
            except Denied:
                continue
            if vote.enrolment and not is_in_force(vote.enrolment, fact):
                continue
            said = vote.statement
            if (said.hold, said.call) == (self.id, self.call) and said.reaches(scope) and now < said.until:
                found[vote.person] = vote
        return found


def approvals_missing(people: Sequence[PublicKey], needs: Quorums, open_needs: Quorums) -> int:
    """How many more approvals the furthest of these needs takes. 0 means that all of them are met."""
    missing = 0
    for keys, quorum in needs:
        counted = with_their_roots(people) if (keys, quorum) in open_needs else people
        missing = max(missing, still_needed(counted, map(PublicKey.parse, keys), quorum))
    return missing


def quorums_of(needs: Sequence[Need]) -> Quorums:
    """Needs as a hold stores them: keys without their names, since a hold's fact is never erased."""
    quorums: Quorums = []
    for need in needs:
        quorum = (list(dict.fromkeys(f"ed25519:{key.id}" for key in need.keys)), need.quorum)
        if quorum not in quorums:
            quorums.append(quorum)
    return quorums


def open_quorums_of(needs: Sequence[Need]) -> Quorums:
    """Those of `quorums_of(needs)` that no rule asks for by name."""
    by_name = quorums_of([need for need in needs if need.by_name])
    return [quorum for quorum in quorums_of(needs) if quorum not in by_name]


def read_hold(fact: Fact | None) -> Hold | None:
    """The hold in a fact, or None if there is none. Raises `Tampered` if it cannot be read."""
    if not (fact and fact.value):
        return None
    try:
        hold = msgspec.json.decode(fact.value, type=Hold)
    except (ValueError, ConfigError) as error:
        raise Tampered(f"a held call is damaged: {error}", entry=fact.entry) from None
    if hold.entry < 0:
        hold.entry = fact.entry
    return hold


def slot_key(hold_id: str) -> str:
    """The name of the fact that keeps this hold, and of the counter that versions it."""
    return HOLDS + hold_id[:SLOT]


class Slot:
    """The place of one call's hold, as it was read. `hold` is None if the place is empty."""

    def __init__(self, ledger: Ledger, hold_id: str) -> None:
        self._key = slot_key(hold_id)
        self._version = ledger.store.counter(self._key)
        self.hold = read_hold(ledger.store.fact(self._key))

    def becomes(self, hold: Hold | None) -> Terms:
        """The terms that put `hold` in this place, or empty it, unless someone else has changed it since."""
        return Terms(
            ceilings={self._key: self._version + ONE},
            marks={self._key: "1"},
            facts={self._key: None if hold is None else msgspec.json.encode(hold)},
        )


def record_closed(
    recorder: Recorder, hold: Hold, terms: Terms, *, trace: str | None = None, reason: str = ""
) -> None:
    """Record that a hold has ended with no further answer, and commit the `terms` that remove it."""
    actor = recorder.actor(trace, run=hold.run, link=hold.link, user=hold.user)
    fields = {"reason": reason} if reason else None
    recorder.commit("expiry", actor, terms, fields, {"hold": hold.id, "tool": hold.tool}, of=hold.entry)


def stored_holds(ledger: Ledger) -> Iterator[tuple[Slot, Hold]]:
    """Every hold that is waiting, approved or rejected, with its place."""
    for fact in ledger.store.facts(HOLDS):
        if fact.value:
            slot = Slot(ledger, fact.key.removeprefix(HOLDS))
            if slot.hold:
                yield slot, slot.hold


def standing_key(hold: Hold) -> str:
    """The fact that keeps a copy of this hold for as long as its approval stands."""
    return f"{STANDING}{hold.similar}:{hold.id}"


def standing_approvals(ledger: Ledger, now: float, similar: str = "") -> list[Hold]:
    """The standing approvals that have not expired, oldest first: all of them, or those of similar calls."""
    holds = map(read_hold, ledger.store.facts(STANDING + similar))
    return [hold for hold in holds if hold and now < hold.expires]


class Vote(Struct, frozen=True):
    """One answer to a held call. An approval has `lapsed` once its time has run out or it was taken back."""

    name: str
    answer: Answer
    scope: Scope
    time: float
    until: float
    lapsed: bool
    comment: str
    was_removed: bool = False  # whether a root has since removed the enrolled person who gave it


class Obstacle(Struct, frozen=True):
    """Why a held call could not run now, even with its approval."""

    code: Literal["revoked", "expired", "rejected", "budget"]
    reason: str


class HeldCall(Struct, frozen=True):
    """What an approver is shown of a held call.

    While it waits, the arguments are the real ones, except for secrets. Afterwards they are the record's.
    """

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
    sentences: list[str] = []  # for each doubt, the untrusted text around the value
    advice: list[str] = []  # how such a call could pass without approval
    link: str = ""
    user: str = ""  # the end user's tag
    user_id: str = ""  # the end user's own id, while the call waits
    conversation: str = ""  # the trace id as it is on record, if the run named one
    status: Status = "waiting"
    votes: list[Vote] = []
    missing: int = 0  # how many more approvals it needs
    scopes: tuple[Scope, ...] = ("call",)  # those that an approver may choose
    scope: Scope = "call"  # that of its approval
    obstacle: Obstacle | None = None
    ran: int | None = None  # the latest decision that used its approval
    outcome: str = ""  # what became of that call
    salt: str = ""

    def shown(self) -> str:
        """The salted hash of the call as it is shown here, which an answer signs."""
        call = [self.tool, self.arguments, list(self.chain), self.user, self.user_id, self.conversation]
        return hashlib.sha256((self.salt + identity_of(call)).encode()).hexdigest()


def _exact_number(text: str) -> float | Decimal:
    rounded = float(text)
    return rounded if Decimal(repr(rounded)) == Decimal(text) else Decimal(text)


# Reads JSON without rounding: a number that a float cannot hold becomes a `Decimal`.
decode_exactly = msgspec.json.Decoder(float_hook=_exact_number).decode
_decode_held = msgspec.json.Decoder(list[HeldCall], float_hook=_exact_number).decode


def encode_held(calls: HeldCall | Sequence[HeldCall]) -> bytes:
    """Held calls as a JSON list, with every number exact."""
    return encode([calls] if isinstance(calls, HeldCall) else list(calls))


def decode_held(data: bytes) -> list[HeldCall]:
    """Read what `encode_held` wrote."""
    return _decode_held(data)
