"""Callers on the other side of a network: proving each request once, and taking their word on outcomes.

Two users never share a trace, even if their requests give the same trace id.
Every method may be started again after it raises `WouldBlock`.
"""

import threading
import time
from collections.abc import Container, Mapping
from contextlib import suppress
from contextvars import Context
from decimal import Decimal
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

from msgspec import structs

from sayso import pipeline
from sayso.authority.amounts import ONE, ZERO
from sayso.authority.chain import Chain
from sayso.authority.grant import Grant
from sayso.authority.refusals import Refusal
from sayso.authority.request import Message, RequestStatement, grant_of_key, read_request
from sayso.concurrency.blocking import must_wait
from sayso.errors import Denied
from sayso.guard.guard import Guard
from sayso.guard.run import Run
from sayso.integrations.handed_over import doubts_of, record_doubts
from sayso.ledger.entry import ADMITTED, Entry
from sayso.ledger.store import Conflict, Unavailable
from sayso.pipeline import AlreadyReported, CallRequest, OpenCall
from sayso.recording.traces import is_made_up, made_up_from
from sayso.taint.provenance import MAX_TEXT

MAX_CALLERS = 1024
MAX_REMEMBERED = 64_000_000  # bytes of their requests, from which runs keep text to trace values
_ROOTS_STAND = 1.0  # seconds until a chain's root is looked up again
_REMOTE = {"via": "sidecar"}


class ReportedError(Exception):
    """What a remote tool says went wrong."""


class _UserTrace(NamedTuple):
    """Where a request belongs: a trace, and the end user if it has one."""

    trace: str
    user: str | None


class Caller:
    """One holder's run in one trace. It may be forgotten, since the ledger has its taint and its values."""

    def __init__(self, run: Run, task: str) -> None:
        self.run = run
        self.task = task
        self.size = len(task)
        self.used = time.monotonic()

    def use_up(self, said: RequestStatement, *, live: bool) -> None:
        """Record a request with its nonce. With `live`, a grant that has ended is refused here."""
        run = self.run
        guard = run.guard
        nonce = f"nonce:{guard.recorder.redaction.digest_of(run.chain.holder.id, said.jti)}"
        if said.tainted and not run.tainted:
            run.state.taint.add("", "a result in the caller's own run")
        taint = run.state.taint
        # A worker that took the trace for clean would not notice what a trusted tool only echoes.
        if (
            guard.state.has_trusted_tools
            and not run.tainted
            and any(map(guard.ledger.store.counter, taint.clean))
        ):
            taint.elsewhere()
        marks = taint.marks()
        notes = run.state.taint_notes(marks) if marks else {}
        while True:
            ceilings = guard.recorder.stops.ceilings if live else {}
            ended = self._ended(f"{said.method} {said.path}", ceilings) if live else None
            expiries = None
            if (
                ended
                and ended.code == "expired"
                and (expiries := run.state.grant.new_expiries(guard.clock()))
            ):
                ceilings = {}  # this entry itself moves the counter of stops, and it is a refusal either way
            try:
                entry = run.state.record(
                    "request",
                    {"method": said.method, "path": said.path, "reason": ended and ended.reason},
                    decision="denied" if ended else "",
                    marks={**marks, nonce: "1"},
                    ceilings={**ceilings, nonce: ONE},
                    facts={**notes, **(expiries or {})},
                )
                break
            except Conflict as conflict:
                if conflict.key == nonce:
                    raise self.refused(Denied("this request was used before", code="replayed")) from None
                guard.recorder.stops.refresh()
        taint.marked(marks, notes)
        if ended:
            raise Denied(guard.recorder.redaction.text(ended.reason), code=ended.code, entry=entry)

    def _ended(self, doing: str, version: object) -> Refusal | None:
        grant = self.run.state.grant
        revoked = grant.revocation(doing, version)
        return revoked or (grant.out_of_time(doing) if self.run.guard.enforcing else None)

    def refused(self, error: Denied) -> Denied:
        """Record a refusal of this caller's request, and return the error to raise."""
        return self.run.guard.recorder.refused("request", error, self.run.chain.holder, self.run.trace_id)

    def request(
        self, tool: str, arguments: Mapping[str, Any], cost: Mapping[str, Any], *, stated: str
    ) -> CallRequest:
        """A call that the caller will run itself. Once it is admitted, pass it to `hand_over`."""
        guard = self.run.guard
        described = guard.state.describe(tool, register=False)
        return guard.request(self.run, described, arguments, cost, exact=_REMOTE, stated=stated)

    def hand_over(self, admitted: OpenCall) -> None:
        """Leave a call to the caller. Another worker may be the one to hear how it went."""
        record_doubts(self.run.state, admitted)
        admitted.hand_over()

    def report(self, entry: int, result: Any, error: str | None, cost: Mapping[str, Decimal]) -> Any:
        """Record the caller's word on a call, once. Returns the result or error as its agent may see it."""
        running = self._resume(entry)
        note = {"self_reported": True}
        charged = running.request.call.cost
        priced = running.request.tool.prices
        # The caller may settle what it reserved itself, but cannot talk down a price that the policy set.
        cost = {unit: max(n, charged.get(unit, ZERO)) if unit in priced else n for unit, n in cost.items()}
        try:
            if error is None:
                result = running.finish(result, cost=cost, note=note)
            else:
                running.fail(failure := ReportedError(error), cost=cost, note=note)
                result = str(failure)
        except AlreadyReported:
            raise self._answered(entry) from None
        if not running.ended:
            raise Denied(f"the outcome of entry {entry} could not be recorded", code="ledger_unavailable")
        return result

    def _answered(self, entry: int) -> Denied:
        return self.refused(Denied(f"entry {entry} has its outcome already", code="already_reported"))

    def _admitted_for_us(self, entry: Entry) -> bool:
        """Whether the sidecar admitted this call for our trace, our user and our grant or a renewal of it."""
        run = self.run
        leaf = entry.leaf
        if leaf.kind != "decision" or leaf.decision not in ADMITTED or leaf.user != run.state.user_tag:
            return False
        if entry.get("via") != _REMOTE["via"] or entry.get("trace") != run.state.recorded_trace:
            return False
        return leaf.link == run.chain.id or run.guard.ledger.chain(leaf.link).lineage == run.chain.lineage

    def _resume(self, index: int) -> OpenCall:
        """Take up an admitted call from the ledger alone, whichever worker admitted it."""
        guard = self.run.guard
        entry = guard.ledger[index] if 0 <= index < len(guard.ledger) else None
        if not (entry and self._admitted_for_us(entry)):
            reason = f"entry {index} is not a call that the sidecar admitted for this grant and trace"
            raise self.refused(Denied(reason, code="not_yours"))
        tool = guard.state.describe(entry.get("tool"), register=False)
        doubtful = doubts_of(self.run.state, index) if tool.trusted else []
        try:
            return pipeline.resume(self.run.state, tool, entry, doubtful)
        except AlreadyReported:
            raise self._answered(index) from None


def _expiry_of(chain: Chain) -> float:
    return chain.limits.expires or inf


class Callers:
    """Everyone who calls one server. `origins` are the names by which they may know it.

    What a stranger sends is refused without a record, so that strangers cannot fill the ledger.
    """

    def __init__(self, guard: Guard, origins: Container[str]) -> None:
        self.guard = guard
        self.origins = origins
        self._chains: dict[str, tuple[Chain, float]] = {}
        self._callers: dict[tuple[str, _UserTrace], Caller] = {}
        self._starting = threading.Lock()
        self._grant_of_key = lru_cache(MAX_CALLERS)(grant_of_key)

    def verify(self, grant: str, token: str, message: Message) -> tuple[Chain, RequestStatement]:
        """The chain and the proof of its key, short of using up the request."""
        if not (grant and token):
            raise Denied("the request needs the headers Sayso-Grant and Sayso-Request", code="unsigned")
        now = self.guard.clock()
        chain = self._chain(grant, now)
        said = read_request(token, grant, chain.holder)
        try:
            said.check_fits(message, self.origins, now)
        except Denied as error:
            raise self.guard.recorder.refused("request", error, chain.holder, said.trace) from None
        return chain, said

    def prove(
        self,
        grant: str,
        token: str,
        message: Message,
        *,
        task: str = "",
        live: bool = False,
        signed_in: str | None = None,
    ) -> Caller:
        """Use up a signed request. Without `live`, expiry and revocation are left to the call.

        `signed_in` is the user by the server's own sign-in, or "" for nobody. The request may name no other.
        """
        chain, said = self.verify(grant, token, message)
        if signed_in is not None:
            if said.user not in ("", signed_in):
                refusal = Denied("the request names another user than the one signed in", code="wrong_user")
                raise self.guard.recorder.refused("request", refusal, chain.holder, said.trace)
            said = structs.replace(said, user=signed_in, own_trace=said.own_trace and bool(said.user))
        if said.own_trace and said.trace:
            conversation = _UserTrace(said.trace, said.user or None)
        else:
            conversation = self._conversation(chain, said.trace, said.user)
        if task and said.tainted:
            must_wait()  # two steps follow, and the first cannot be taken twice
            self._caller(chain, conversation, "").use_up(said, live=live)
            return self._caller(chain, conversation, task)  # which now finds its trace tainted
        caller = self._caller(chain, conversation, task)
        caller.use_up(said, live=live)
        caller.size += len(message.body)
        return caller

    def bearer(self, key: str, trace: str, user: str = "") -> Caller:
        """The caller for whom a gateway key stands."""
        chain = self._chain(self._grant_of_key(key), self.guard.clock())
        return self._caller(chain, self._conversation(chain, trace, user), "")

    def _conversation(self, chain: Chain, trace: str, user: str) -> _UserTrace:
        # With no trace id, all of a grant's requests share one trace, so that leaving it out sheds no taint.
        trace = trace or chain.lineage[:32]
        if not user:
            return _UserTrace(trace, None)
        own = self.guard.recorder.redaction.digest_of("user's trace", user, trace)
        return _UserTrace(made_up_from(own) if is_made_up(trace) else own, user)

    def seconds_left(self) -> dict[str, float]:
        """By agent, how long until the last of the grants that it has shown to this worker expires."""
        now = self.guard.clock()
        left: dict[str, float] = {}
        for chain in self._chains_to_renew():
            name = self.guard.recorder.redaction.text(chain.holder.name)
            left[name] = max(left.get(name, -inf), _expiry_of(chain) - now)
        return left

    def _chains_to_renew(self) -> list[Chain]:
        """The latest of each line of grants, without those that a human has ended on purpose."""
        if not self._chains:
            return []
        recorder = self.guard.recorder
        with suppress(Unavailable):  # the metrics must outlast the ledger, so use what is known
            recorder.stops.refresh()
        roots = recorder.roots
        shown = [chain for chain, _checked in list(self._chains.values())]
        latest = {}
        for chain in sorted(shown, key=_expiry_of):
            if chain.human in roots and not recorder.stops.revocations.stopping(chain):
                latest[chain.lineage] = chain
        return list(latest.values())

    def _chain(self, grant: str, now: float) -> Chain:
        chain, checked = self._chains.get(grant, (None, 0.0))
        if chain is None or abs(now - checked) > _ROOTS_STAND:
            chain = self.guard.state.compile(chain.grant if chain else Grant.parse(grant)).chain
            if len(self._chains) >= MAX_CALLERS:
                self._chains.clear()
            self._chains[grant] = chain, now
        return chain

    def _caller(self, chain: Chain, conversation: _UserTrace, task: str) -> Caller:
        key = chain.id, conversation
        caller = self._callers.get(key)
        if caller is None or task not in ("", caller.task):
            must_wait()
            with self._starting:
                caller = self._callers.get(key)
                if caller is None or task not in ("", caller.task):
                    # In an empty context, or it would nest in whatever run this thread happens to be in.
                    run = Context().run(
                        self.guard.start,
                        chain.holder,
                        chain.grant,
                        task=task,
                        trace_id=conversation.trace,
                        user=conversation.user,
                    )
                    self._make_room()
                    caller = self._callers[key] = Caller(run, task)
        caller.used = time.monotonic()
        return caller

    def _make_room(self) -> None:
        """Forget the callers that have been idle longest."""
        newest_first = sorted(self._callers.items(), key=lambda item: -item[1].used)
        size = 0
        for number, (key, caller) in enumerate(newest_first, 1):
            size += min(caller.size, 2 * MAX_TEXT)
            if number >= MAX_CALLERS or size > MAX_REMEMBERED:
                del self._callers[key]
