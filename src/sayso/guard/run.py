"""A run: one agent acting on one grant, for one task."""

import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Unpack

from sayso.authority.chain import Chain
from sayso.authority.grant import Grant, Origin, current_origin
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.limits import POSTURES, Posture, Request
from sayso.authority.narrowing import InForce
from sayso.errors import ConfigError, Denied, Unproven, expect
from sayso.guard.context import Acting, current_run, stated_reason
from sayso.guard.forks import Lifeline
from sayso.guard.mandate import Mandate
from sayso.guard.proofs import TaskCheck
from sayso.guard.protected import Protected
from sayso.guard.scribe import encode
from sayso.guard.taint import Taint
from sayso.guard.waiting import holding, now_if_free, soon
from sayso.ledger.store import Unavailable
from sayso.verdict import Verdict

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from sayso.guard.guard import Guard, Mode


class Run:
    """Read-only. Its underscored state belongs to the pipeline in this package."""

    __slots__ = (
        "__weakref__", "_closed", "_counters",
        "_done", "_floor", "_from_human",
        "_guard", "_heading", "_id", "_identity", "_inner",
        "_joined", "_lifeline", "_lock",
        "_mandate", "_outer", "_protected", "_rules", "_started", "_taint", "_task",
        "_task_checks", "_task_is_clean", "_trace", "_trace_id", "_verdict", "_wait", "_whole",
    )  # fmt: skip

    def __init__(
        self,
        guard: "Guard",
        mandate: Mandate,
        identity: Identity | None,
        outer: "Run | None",
        *,
        task: str = "",
        trace_id: str | None = None,
        done: TaskCheck | None = None,
        wait: float = 0,
        from_human: bool = False,
        whole: "Run | None" = None,  # the run of which this is only a narrowed block
    ) -> None:
        self._guard, self._identity, self._outer, self._whole = guard, identity, outer, whole
        self._id: str = whole._id if whole else os.urandom(8).hex()
        self._task: str | None = task  # None once it is on record
        self._done, self._wait = done, wait
        self._task_checks: list[TaskCheck] = [*(outer._task_checks if outer else ()), *filter(None, [done])]
        self._verdict: Verdict | None = None
        self._closed = False
        self._lifeline: Lifeline | None = None
        self._lock = threading.Lock()
        self._inner: weakref.WeakSet[Run] = weakref.WeakSet()
        around = outer._protected if outer and outer._guard is guard else guard.protected
        self._protected: Protected = (
            Protected([identity.path], around) if identity and identity.path else around
        )
        self._join_trace(mandate.chain, trace_id)
        self._from_human = from_human
        self._adopt(mandate)
        self._floor: Posture = "open"
        if outer:
            outer._inner.add(self)
            self._tighten(outer._floor)

    def _join_trace(self, chain: Chain, trace_id: str | None) -> None:
        """Runs that share a trace share taint: nested ones, those given its id, and delegates from it."""
        outer, scribe = self._outer, self._guard.scribe
        origins = [link.origin for link in chain if link.origin]
        inherited = outer._trace_id if outer else origins[-1].trace if origins else None
        self._joined = bool(trace_id or inherited)
        self._trace_id: str = trace_id or inherited or os.urandom(16).hex()
        if outer:
            self._taint: Taint = outer._taint
        elif self._identity:  # a later turn of one trace still knows which values were trusted
            self._taint = self._guard.taint_of(chain[0].id, self._trace_id)
        else:
            self._taint = Taint()
        shown = scribe.trace(self._trace_id)
        self._trace = b'"trace":%s' % encode(shown)
        traces = {shown, *(origin.trace for origin in origins)}
        self._counters = [f"taint:{scribe.digest(encode(trace))}" for trace in traces]
        with self._taint.lock:
            for counter in self._counters:
                self._taint.share(counter)
        if self._taint.source is None and any(origin.tainted for origin in origins):
            self._taint.elsewhere("a result in the run that delegated this grant")
        self._task_is_clean = self._taint.source is None

    def _adopt(self, mandate: Mandate) -> None:
        self._started = False
        self._mandate, self._rules, self._heading = (
            mandate,
            mandate.rules,
            self._trace + b"," + mandate.heading,
        )

    def _start(self) -> None:
        """Record the chain and the run. On a busy event loop this is left to the first call."""
        if self._whole and not self._whole._started:
            self._whole._start()
        with holding(self._lock):
            mandate = self._mandate
            mandate.record(self._trace_id)
            if self._task is not None and not self._whole:
                self._record_task(self._task)
            self._task, self._started = None, mandate is self._mandate

    def _record_task(self, task: str) -> None:
        guard, taint, store = self._guard, self._taint, self._guard.ledger.store
        if self._joined and taint.source is None and any(map(store.counter, taint.clean)):
            taint.elsewhere()
            self._task_is_clean = False
        # A task that was trusted before its trace was tainted is still trusted when the work resumes.
        counter = f"task:{guard.scribe.digest(self._trace + encode(task))}"
        trusted = self._task_is_clean or self._from_human or store.counter(counter) > 0
        marks = taint.marks() | ({counter: "1"} if task and self._task_is_clean else {})
        fields = {"task": task, "task_trusted": None if trusted else False}
        exact = {"posture": self._rules.posture, "mode": guard.mode} | (
            {"within": self._outer._id} if self._outer else {}
        )
        guard.record("run", fields, exact=exact, run=self, marks=marks)
        taint.marked(marks)
        with taint.lock:
            taint.sources.trust_text(task) if trusted else taint.sources.distrust(
                task, "a task written in a tainted run"
            )

    @property
    def _ended(self) -> bool:
        if self._closed or (self._lifeline is not None and self._lifeline.is_cut):
            return True
        return self._whole is not None and self._whole._ended

    @property
    def has_ended(self) -> bool:
        """Whether the whole run is over, and not only a block that narrowed it."""
        return (self._whole or self)._ended

    def is_within(self, other: "Run") -> bool:
        """Whether this is the other run, a narrowed block of it, or a run nested in it."""
        return self._id == other._id or (self._outer is not None and self._outer.is_within(other))

    @property
    def _block(self) -> "Run":
        """This run as the caller's context has narrowed it."""
        inner = current_run()
        while inner is not None and inner._id != self._id:
            inner = inner._outer
        block = inner
        while block is not None and block is not self:
            block = block._outer
        return inner if inner and block else self

    @property
    def id(self) -> str:
        return self._id

    @property
    def trace_id(self) -> str:
        return self._trace_id

    @property
    def guard(self) -> "Guard":
        return self._guard

    @property
    def mode(self) -> "Mode":
        return self._guard.mode

    @property
    def chain(self) -> Chain:
        return self._block._mandate.chain

    @property
    def human(self) -> PublicKey:
        return self.chain.human

    @property
    def posture(self) -> Posture:
        return self._block._rules.posture

    @property
    def limits(self) -> InForce:
        return self._block._mandate.limits

    @property
    def tainted(self) -> bool:
        """As far as this process knows. A write also asks the ledger."""
        return self._taint.source is not None

    @property
    def verdict(self) -> Verdict | None:
        """What `done=` found, once the run has ended."""
        return self._verdict

    def delegate(self, *, to: PublicKey | str, **request: Unpack[Request]) -> Grant:
        """Pass on the grant as it now stands. The delegate shares this run's trace and taint."""
        return self._block._delegate(to, request)

    def _delegate(self, to: PublicKey | str, request: Request) -> Grant:
        if self._identity is None:
            raise ConfigError("this run's key is with a remote caller, who alone can delegate or narrow it")
        token = current_origin.set(self._origin)
        try:
            return self._mandate.chain.grant.delegate(
                self._identity, to=to, now=self._guard.clock(), **request
            )
        finally:
            current_origin.reset(token)

    def narrow(self, **request: Unpack[Request]) -> Acting:
        """Tighten the limits for a block. The narrower grant is a link to the agent's own key."""

        def open_block() -> Run:
            outer = self._block
            mandate = self._guard.mandate(outer._delegate(outer._mandate.chain.holder, request))
            mandate.check_fits_tools()
            block = Run(
                self._guard, mandate, outer._identity, outer, wait=outer._wait, whole=outer._whole or outer
            )
            block._tighten(request.get("posture") or "open")  # so that runs nested in it inherit the posture
            return block.begin()

        return Acting(open_block)

    def tighten(self, posture: Posture) -> None:
        """Tighten the posture for the rest of the run, and of the runs nested in it."""
        if posture not in POSTURES:
            raise ConfigError(f"posture: expected one of {', '.join(POSTURES)}, not {posture!r}")
        whole = self._whole or self
        if POSTURES.index(posture) < POSTURES.index(whole._rules.posture):
            raise Denied(
                f"a run cannot loosen its posture from {whole._rules.posture} to {posture}", code="wider"
            )
        whole._tighten(posture)

    def _tighten(self, posture: Posture) -> None:
        self._floor = max(self._floor, posture, key=POSTURES.index)
        if POSTURES.index(posture) > POSTURES.index(self._rules.posture) and not self._ended:
            self._adopt(self._guard.mandate(self._delegate(self._mandate.chain.holder, {"posture": posture})))
        for inner in list(self._inner):
            inner._tighten(posture)

    def told(self, text: str) -> None:
        """Trust more words from the human, such as a later turn of a conversation. Never pass a model's."""
        with self._taint.lock:
            self._taint.sources.trust_text(expect(text, str, "told"))

    def saw(self, content: object, source: str = "the history") -> None:
        """Taint the run with untrusted content that reached the agent by no guarded tool."""
        self._taint.add(str(content), source)
        if (marks := self._taint.marks()) and self._guard.mode != "disabled":
            self._taint.marked(marks)
            soon(partial(self._guard.record, "taint", {"source": source}, run=self, marks=marks))

    @staticmethod
    @contextmanager
    def because(reason: str) -> Iterator[None]:
        """Record the agent's stated reason with the calls in a block. It is never trusted."""
        token = stated_reason.set(reason)
        try:
            yield
        finally:
            stated_reason.reset(token)

    def _origin(self) -> Origin:
        self._ask_ledger(self._taint.clean)
        return Origin(self._guard.scribe.trace(self._trace_id), self.tainted)

    def _ask_ledger(self, counters: Iterable[str]) -> bool:
        """Learn of taint from other processes. False if that has to be left for later."""

        def ask() -> None:
            if any(map(self._guard.ledger.store.counter, counters)):
                self._taint.elsewhere()

        return self.tainted or self._guard.mode == "disabled" or now_if_free(ask)

    def _leave_traces(self) -> None:
        """What a nested run's own traces have read so far comes back with it; then they are let go."""
        outer, counters, self._counters = self._outer, self._counters, []
        own = [counter for counter in counters if outer and counter not in outer._counters]
        with suppress(Unavailable):
            if own and self._ask_ledger(own):
                with self._taint.lock:
                    for counter in own:
                        self._taint.unshare(counter)

    def begin(self) -> "Run":
        if self._guard.mode != "disabled":
            with suppress(Unavailable):  # each call will be refused for it, until the ledger is back
                now_if_free(self._start)
        return self

    def resumed(self) -> Acting:
        """Make this the current run for a block, such as in another thread, without ending it after."""
        block = self._block
        return Acting(lambda: block, ends=False)

    def end(self, *, failed: bool = False, loop: "AbstractEventLoop | None" = None) -> None:
        """Refuse further calls and check the task. Raises `Unproven`, unless the work has `failed` anyway."""
        done, self._done, guard = self._done, None, self._guard
        try:
            if done is None or guard.mode == "disabled":
                return
            found = done.verdict(loop)
            self._verdict = verdict = Verdict(found.status, guard.scribe.about(found.reason, done.arguments))
        finally:
            self._closed = True
            if self._lifeline:
                self._lifeline.cut()
            self._leave_traces()
        reason = f"the task is {verdict.status}: {verdict.reason}"
        try:
            entry = guard.record("done", {"reason": verdict.reason}, run=self, decision=verdict.status)
        except Unavailable as error:
            entry, reason = None, f"{reason}, and that could not be recorded: {error}"
        if not failed and (entry is None or not verdict.ok):
            unproven = Unproven(guard.scribe.text(reason), entry=entry)
            unproven.status = "refuted" if verdict.status == "refuted" else "unverified"
            raise unproven

    def __repr__(self) -> str:
        return f"<Run {self._id} {' > '.join(self.chain.names)}>"
