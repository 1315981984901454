"""What approvers see: the calls that wait, the answers that are in force, and what became of each call.

An index in memory says which holds there are. Whatever is shown of one is read from the ledger afresh.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from operator import attrgetter
from typing import Any, TypedDict, Unpack

import msgspec
from msgspec import Struct

from sayso.authority import answers
from sayso.authority.answers import SCOPES, SignedAnswer, read_answer
from sayso.authority.chain import Chain
from sayso.authority.keys import PublicKey
from sayso.authority.people import is_in_force
from sayso.concurrency.blocking import holding
from sayso.errors import ConfigError, Denied, Tampered
from sayso.ledger.entry import Entry
from sayso.ledger.store import Conflict, stored_fact
from sayso.ledger.watch import Watch
from sayso.oversight import holds
from sayso.oversight.holds import HOLDS, HeldCall, Hold, HoldState, Slot, Status, Vote, read_hold
from sayso.oversight.obstacles import Obstacles
from sayso.oversight.sealing import HoldDetails, HoldSealer
from sayso.recording.recorder import Recorder

_SWEEP_SECONDS = 60
_DROPPED_AT_ONCE = 4  # expired holds, by a new hold or by a listing of one page
_LOOKED_AT = 64  # holds, in search of those
_HOLDS_AFTER = (
    "SELECT key, CAST(value AS {bytes}), entry FROM facts"
    " WHERE key > ? AND key < 'hold;' AND value IS NOT NULL ORDER BY key LIMIT ?"
)


class Filters(TypedDict, total=False):
    """Which held calls to list. Each one that is given must match."""

    tool: str | None
    user: str | None  # an end user's tag
    agent: str | None  # any name along the chain
    conversation: str | None  # a trace id


class _Summary(Struct, gc=False):
    """The part of a stored hold that the index keeps."""

    id: str
    link: str
    tool: str
    expires: float
    state: HoldState = "waiting"
    entry: int = -1
    user: str = ""
    trace: str = ""


_decode_summary = msgspec.json.Decoder(_Summary).decode


class Queue:
    """The held calls of one ledger, for reading. The only thing that it changes is to drop expired holds."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.obstacles = Obstacles(recorder)
        self._lock = threading.Lock()
        self._watch: Watch | None = None
        self._index: dict[str, _Summary] = {}
        self._next_sweep = 0.0

    @cached_property
    def sealer(self) -> HoldSealer:
        """Encrypts and decrypts what only approvers may read."""
        return HoldSealer(self._recorder.home)

    # Listing

    def pending(
        self, limit: int | None = None, after: int = -1, **filters: Unpack[Filters]
    ) -> list[HeldCall]:
        """The calls that wait for an answer, oldest first. `after` is the `entry` of the last one seen."""
        if limit is not None and limit < 0:
            raise ConfigError(f"limit: expected a number from 0 up, not {limit}")
        now = self._recorder.clock()
        summaries = self._summaries()
        expired = (each.id for each in summaries if _has_expired(each, now))
        self._drop(islice(expired, None if limit is None else _DROPPED_AT_ONCE), now)
        return list(islice(self._waiting(summaries, after, now, filters), limit))

    def waiting(self, after: int = -1, **filters: Unpack[Filters]) -> Iterator[HeldCall]:
        """Like `pending`, but one call at a time, and it drops no expired hold, so it writes nothing."""
        return self._waiting(self._summaries(), after, self._recorder.clock(), filters)

    def _waiting(
        self, summaries: list[_Summary], after: int, now: float, filters: Filters
    ) -> Iterator[HeldCall]:
        later = (each for each in summaries if each.entry > after)
        for summary in self._matching(later, "waiting", now, filters):
            yield from self._show_all([summary], now)

    def count(self, **filters: Unpack[Filters]) -> int:
        """How many calls wait."""
        return sum(1 for _ in self._matching(self._summaries(), "waiting", self._recorder.clock(), filters))

    def rejections(self) -> list[HeldCall]:
        """The rejected calls that nobody has reopened, newest first."""
        rejected = [each for each in self._summaries() if each.state == "rejected"]
        return self._show_all(reversed(rejected), self._recorder.clock())

    def unused(self) -> list[HeldCall]:
        """The calls that are approved for one use and have not run yet, newest first."""
        now = self._recorder.clock()
        approved = [each for each in self._summaries() if each.state == "approved" and now < each.expires]
        return [held for held in self._show_all(reversed(approved), now) if held.status == "approved"]

    def standing(self) -> list[HeldCall]:
        """The standing approvals that are in force, newest first, each with the call that it began with."""
        now = self._recorder.clock()
        self._recorder.stops.refresh()
        return [
            self.show(hold, now) for hold in reversed(holds.standing_approvals(self._recorder.ledger, now))
        ]

    def _summaries(self) -> list[_Summary]:
        """Every stored hold, oldest first."""
        self._recorder.stops.refresh()
        with holding(self._lock):
            watch = self._watch or Watch(self._recorder.ledger.store, HOLDS.removesuffix(":"))
            self._watch = None  # so that a failure half way makes the next listing start over
            for key, value, entry in watch.changes():
                if value:
                    self._index[key] = _summary(value, entry)
                else:
                    self._index.pop(key, None)
            self._watch = watch
            return sorted(self._index.values(), key=attrgetter("entry"))

    def _matching(
        self, summaries: Iterable[_Summary], state: HoldState, now: float, filters: Filters
    ) -> Iterator[_Summary]:
        tool = filters.get("tool")
        user = filters.get("user")
        agent = filters.get("agent")
        trace = None
        if conversation := filters.get("conversation"):
            trace = self.trace_digest(self._recorder.redaction.trace(conversation))
        is_listed: dict[str, bool] = {}  # by link
        for each in summaries:
            if each.state != state or now >= each.expires:
                continue
            if (
                (tool and each.tool != tool)
                or (user and each.user != user)
                or (trace and not each.trace.startswith(trace))
            ):
                continue
            if each.link not in is_listed:
                chain = self.obstacles.current_chain(each.link, now)
                is_live = self.obstacles.of_chain(chain, now) is None
                is_listed[each.link] = is_live and (not agent or agent in chain.names)
            if is_listed[each.link]:
                yield each

    def _show_all(self, summaries: Iterable[_Summary], now: float) -> list[HeldCall]:
        shown = []
        for summary in summaries:
            hold = self._stored(summary.id)
            if hold and hold.state == summary.state:
                shown.append(self.show(hold, now))
        return shown

    def trace_digest(self, recorded_trace: str, connection: str = "") -> str:
        """How a hold names a trace, or the part of it that one client's connection made."""
        return self._recorder.redaction.digest_of("trace", recorded_trace) + connection

    # One hold

    def state(self, hold_id: str) -> HoldState:
        """Where a hold stands. `closed` means used, expired, taken back, unknown, or its grant ended."""
        hold = self._stored(hold_id)
        now = self._recorder.clock()
        if hold is None or _has_expired(hold, now):
            return "closed"
        if hold.state != "rejected":
            self._recorder.stops.refresh()
            if self.obstacles.of_chain(self.obstacles.current_chain(hold.link, now), now):
                return "closed"
        return hold.state

    def open_hold(self, hold_id: str, now: float) -> Hold | None:
        """The hold with this id, if it waits, or has an answer that is still in force."""
        hold = self._stored(hold_id)
        if hold and _has_expired(hold, now):
            hold = None
        if hold and hold.scope == "call":
            return hold
        standing = holds.standing_approvals(self._recorder.ledger, now)
        return next((each for each in standing if each.id == hold_id), hold)

    def find(self, hold_id: str) -> HeldCall | None:
        """The call with this id, if it waits, or has an answer that is still in force."""
        now = self._recorder.clock()
        self._recorder.stops.refresh()
        hold = self.open_hold(hold_id, now)
        return self.show(hold, now) if hold else None

    def at(self, entry: int) -> HeldCall:
        """The call that was held in this entry, whatever has become of it."""
        held = self._recorder.ledger[entry]
        if held.leaf.decision != "held":
            raise ConfigError(f"entry {entry} is not a held call")
        found = self.find(held.get("hold", ""))
        if found:
            return found
        closed = Hold(
            v=2,
            id=held.get("hold", ""),
            call="",
            spellings=[],
            link=held.leaf.link,
            run=held.leaf.run,
            tool=held.get("tool", ""),
            created=held.time,
            expires=held.time,
            needs=[],
            sealed=b"",
            state="closed",
            entry=entry,
            user=held.leaf.user,
        )
        return self.show(closed, self._recorder.clock())

    def _stored(self, hold_id: str) -> Hold | None:
        if not (hold_id.isascii() and hold_id.isalnum()):
            return None
        hold = read_hold(self._recorder.ledger.store.fact(holds.slot_key(hold_id)))
        return hold if hold and hold.id == hold_id else None

    def show(self, hold: Hold, now: float) -> HeldCall:
        """All that an approver may know about a hold."""
        ledger = self._recorder.ledger
        record = self._record_of(hold)
        if hold.sealed:
            details = self.sealer.open(hold)
        else:
            details = HoldDetails(record.get("arguments", {}), record.get("reason", ""))
        chain = self.obstacles.current_chain(hold.link, now)
        approvers = list(hold.approvals(ledger.fact, now))
        votes = self._votes(hold, now)
        ran = self._latest_use(hold)
        outcomes = [] if ran is None else list(ledger.entries(ran, kind="outcome", of=ran))
        is_live = hold.state in ("waiting", "approved")
        return HeldCall(
            id=hold.id,
            entry=hold.entry,
            tool=hold.tool,
            arguments=details.arguments,
            reason=details.reason,
            chain=chain.names,
            run=hold.run,
            created=hold.created,
            expires=min(hold.expires, chain.limits.expires or now) if hold.sealed else hold.expires,
            needs=_needs_in_words(hold, chain),
            approved_by=[person.name for person in approvers],
            doubts=[(path, why) for path, why in details.doubts],
            sentences=list(details.sentences) or [""] * len(details.doubts),
            advice=list(details.advice),
            link=chain.id,
            user=hold.user,
            user_id=details.user_id,
            conversation=record.get("trace", "") if hold.is_named else "",
            status=_status(hold, votes, ran),
            votes=votes,
            missing=holds.approvals_missing(approvers, hold.needs, hold.open_needs) if is_live else 0,
            scopes=SCOPES if hold.may_stand else SCOPES[:1],
            scope=hold.scope,
            obstacle=self.obstacles.of_hold(hold, now) if is_live else None,
            ran=ran,
            outcome=outcomes[0].leaf.decision if outcomes else "",
            salt=details.salt,
        )

    def _record_of(self, hold: Hold) -> dict[str, Any]:
        """The body of the decision that held the call, which is empty once it is erased."""
        rows = self._recorder.ledger.store.rows(hold.entry, hold.entry + 1)
        return holds.decode_exactly(rows[0][3]) if rows and rows[0][3] else {}

    def _latest_use(self, hold: Hold) -> int | None:
        if hold.state in ("waiting", "rejected"):
            return None
        store = self._recorder.ledger.store
        uses = (store.fact(f"{kind}{hold.entry}") for kind in (answers.USED, answers.COVERED))
        return max((use.entry for use in uses if use), default=None)

    def _votes(self, hold: Hold, now: float) -> list[Vote]:
        if hold.state == "waiting" and not hold.votes:
            return []
        ledger = self._recorder.ledger
        standing = {vote.id for vote in hold.approvals(ledger.fact, now).values()}
        votes = []
        for entry in ledger.entries(hold.entry, kind=answers.KIND, of=hold.entry):
            if when := entry.get("first_recorded"):  # a restore kept this rejection, but not its signature
                name = entry.get("by", "someone")
                votes.append(Vote(name, "rejected", "call", when, when, False, entry.get("comment", "")))
            for given in self._answers_in(entry):
                said = given.statement
                votes.append(
                    Vote(
                        name=given.person.name,
                        answer=said.answer,
                        scope=said.scope,
                        time=entry.time,
                        until=said.until,
                        lapsed=said.answer == "approved"
                        and hold.state == "waiting"
                        and given.id not in standing,
                        comment=entry.get("comment", ""),
                        was_removed=bool(given.enrolment and not is_in_force(given.enrolment, ledger.fact)),
                    )
                )
        return votes

    def _answers_in(self, entry: Entry) -> Iterator[SignedAnswer]:
        fact = self._recorder.ledger.fact
        for key in entry.leaf.sets or ():
            if key.startswith(answers.FACTS):
                with suppress(Denied):  # verification reports an answer that is not validly signed
                    yield read_answer((fact(key) or b"").decode(errors="replace"))

    # Dropping what has expired

    def sweep_near(self, hold: Hold, now: float) -> None:
        """Drop a few expired holds. Each new hold does this, so they go faster than they can come."""
        if now < self._next_sweep:
            return
        query = self._recorder.ledger.store.query
        rows = query(_HOLDS_AFTER, (HOLDS + hold.id, _LOOKED_AT))  # an id is as good as a random place
        if len(rows) < _LOOKED_AT:
            rows += query(_HOLDS_AFTER, (HOLDS, _LOOKED_AT))
        summaries = (_summary(fact.value or b"", fact.entry) for fact in map(stored_fact, rows))
        expired = list(dict.fromkeys(each.id for each in summaries if _has_expired(each, now)))
        self._drop(expired[:_DROPPED_AT_ONCE], now)
        self._next_sweep = now if expired else now + _SWEEP_SECONDS

    def _drop(self, hold_ids: Iterable[str], now: float) -> None:
        recorder = self._recorder
        for hold_id in hold_ids:
            slot = Slot(recorder.ledger, hold_id)
            hold = slot.hold
            if hold and _has_expired(hold, now):
                trace = recorder.ledger[hold.entry].get("trace")
                with suppress(Conflict):  # it was replaced just now
                    holds.record_closed(recorder, hold, slot.becomes(None), trace=trace)


def _summary(value: bytes, entry: int) -> _Summary:
    try:
        summary = _decode_summary(value)
    except ValueError as error:
        raise Tampered(f"a held call is damaged: {error}", entry=entry) from None
    if summary.entry < 0:
        summary.entry = entry
    return summary


def _has_expired(hold: Hold | _Summary, now: float) -> bool:
    return hold.state != "rejected" and now >= hold.expires


def _status(hold: Hold, votes: list[Vote], ran: int | None) -> Status:
    if hold.state == "approved" and hold.scope != "call":
        return "standing"
    if hold.state != "closed":
        return hold.state
    if votes and votes[-1].answer in ("withdrawn", "reopened"):
        return "withdrawn" if votes[-1].answer == "withdrawn" else "reopened"
    return "expired" if ran is None else "ran"


def _needs_in_words(hold: Hold, chain: Chain) -> list[str]:
    """Such as "2 of bea, cy, di", by the names that the chain gives to the keys."""
    in_rules = [key for link in chain for rule in link.limits.approval.values() for key in rule.by]
    known = [*map(PublicKey.parse, in_rules), *(link.issuer for link in chain), *chain.approvers]
    names = {key: key.name for key in known}
    needs = []
    for keys, quorum in hold.needs:
        approvers = [names.get(key, key.name) for key in map(PublicKey.parse, keys)]
        needs.append(f"{quorum} of {', '.join(approvers)}")
    return list(dict.fromkeys(needs))
