"""What one run knows: its grant, its trace, its taint and the checks of its task. `Run` is its facade.

A run's authority only ever narrows. Runs that share a trace share their taint.
"""

import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from sayso.authority.call import Call, plain
from sayso.authority.chain import Chain
from sayso.authority.grant import Grant
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.limits import POSTURES, Posture, Request
from sayso.authority.link import Origin, current_origin
from sayso.concurrency.blocking import holding
from sayso.concurrency.loops import Loop, now_if_free, soon
from sayso.errors import ConfigError, Denied, Unproven
from sayso.ledger.store import Unavailable
from sayso.pipeline.compiled_grant import CompiledGrant
from sayso.pipeline.conversation import Conversation
from sayso.pipeline.guard_state import GuardState
from sayso.pipeline.lifeline import Lifeline
from sayso.pipeline.proofs import TaskCheck
from sayso.pipeline.protected import Protected
from sayso.pipeline.tool import Tool
from sayso.pipeline.users import NOBODY, EndUser
from sayso.recording.encoding import encode
from sayso.recording.terms import Actor
from sayso.recording.traces import is_made_up, new_trace_id
from sayso.taint.recall import recall
from sayso.taint.state import Taint
from sayso.taint.tracing import CallToTrace
from sayso.verdict import Verdict


class RunSettings(NamedTuple):
    """What a run is started with. `Guard.acting` explains each of these."""

    task: str = ""
    trace_id: str | None = None
    done: TaskCheck | None = None
    wait: float = 0
    from_human: bool = False
    user: str | None = None


class RunState:
    """One agent acting on one grant.

    `identity` is None if the holder's key is with a remote caller. `outer` is the run that this one is
    nested in. `whole` is set if this is only a narrowed block of a run, with which it shares its id.
    """

    def __init__(
        self,
        guard: GuardState,
        grant: CompiledGrant,
        identity: Identity | None,
        settings: RunSettings,
        outer: "RunState | None" = None,
        whole: "RunState | None" = None,
    ) -> None:
        self.guard = guard
        self.identity = identity
        self.outer = outer
        self.whole = whole
        self.id: str = whole.id if whole else os.urandom(8).hex()
        self.wait = settings.wait
        self.verdict: Verdict | None = None
        self.task_checks: list[TaskCheck] = list(outer.task_checks) if outer else []
        if settings.done:
            self.task_checks.append(settings.done)
        around = outer.protected if outer and outer.guard is guard else guard.protected
        self.protected: Protected = around.including(identity.path if identity else None)
        self.floor: Posture = "open"  # the loosest posture that runs nested in this one may have

        self._own_check = settings.done
        self._unrecorded_task: str | None = settings.task
        self._from_human = settings.from_human
        self._recalled_calls = 0
        self._is_closed = False
        self._lifeline: Lifeline | None = None
        self._lock = threading.Lock()
        self._inner: weakref.WeakSet[RunState] = weakref.WeakSet()
        self.end_user: EndUser = guard.users.resolve(
            grant.chain, settings.user, outer.end_user if outer else NOBODY
        )
        self.user, self.user_tag = self.end_user
        self._join_trace(grant.chain, settings.trace_id)
        self._join_conversation(grant.chain)
        self._adopt(grant)
        if outer:
            outer.add_inner(self)

    def _join_trace(self, chain: Chain, trace_id: str | None) -> None:
        """Share taint with the outer run, with runs given the same trace id, and with whoever delegated."""
        outer = self.outer
        redaction = self.guard.recorder.redaction
        origins = [link.origin for link in chain if link.origin]
        is_named_here = bool(trace_id and self.identity)  # a remote caller passes on whatever id it has
        if outer:
            trace_id = trace_id or outer.trace_id
        elif origins:
            trace_id = trace_id or origins[-1].trace
        self._trace_is_shared = bool(trace_id)
        self.trace_id: str = trace_id or new_trace_id()
        self.recorded_trace = redaction.trace(self.trace_id)
        # A remote caller that sends no trace id is given the start of its grant's lineage.
        is_stand_in = is_made_up(self.trace_id) or self.trace_id == chain.lineage[:32]
        # Whether the application chose the trace id. Holds and approvals then belong to that conversation.
        self.names_conversation: bool = (
            is_named_here
            or bool(outer and outer.names_conversation)
            or (self._trace_is_shared and not is_stand_in)
        )

        self.taint: Taint = self._taint_for(chain)
        traces = {self.recorded_trace, *(origin.trace for origin in origins)}
        self.taint_counters = [f"taint:{redaction.digest(encode(trace))}" for trace in traces]
        self.taint.share(self.taint_counters)
        if self.taint.source is None and any(origin.tainted for origin in origins):
            self.taint.elsewhere("a result in the run that delegated this grant")
        self._task_is_clean = self.taint.source is None

    def _taint_for(self, chain: Chain) -> Taint:
        """What is known about values is never shared between end users."""
        outer = self.outer
        if outer and outer.user_tag == self.user_tag:
            return outer.taint
        taint = (
            self.guard.taint_of(chain[0].lineage, self.trace_id, self.user_tag) if self.identity else Taint()
        )
        if outer:
            taint.share(outer.taint.clean)
            if outer.taint.source:
                taint.elsewhere(outer.taint.source)
        if self._trace_is_shared and self.guard.mode != "disabled":
            who = f"{chain.human.id}:{chain.first_holders[-1].id}:{self.user_tag}"
            taint.make_lasting(self.digest_in_trace(who.encode()), self.guard.recorder.redaction.digest)
        return taint

    def _join_conversation(self, chain: Chain) -> None:
        outer = self.outer
        if outer and outer.guard is self.guard and outer.trace_id == self.trace_id:
            self.conversation: Conversation = outer.conversation
            self.is_in_named_trace: bool = outer.is_in_named_trace
            return
        key = self.digest_in_trace(f"{chain.human.id}:{self.user_tag}".encode())
        self.conversation = self.guard.conversation_of(key) if self._trace_is_shared else Conversation(key)
        self.is_in_named_trace = self._trace_is_shared

    def _adopt(self, grant: CompiledGrant) -> None:
        self.is_recorded = False
        # One value, so that a call in another thread never sees the new grant with the old link's id.
        self.grant_and_actor = (
            grant,
            Actor(self.recorded_trace, "grant", self.id, grant.chain.id, grant.names, self.user_tag),
        )

    @property
    def grant(self) -> CompiledGrant:
        """The grant as it now stands."""
        return self.grant_and_actor[0]

    @property
    def actor(self) -> Actor:
        """Whom this run's entries name."""
        return self.grant_and_actor[1]

    def add_inner(self, inner: "RunState") -> None:
        """Keep a nested run at least as tight as this one, now and later."""
        self._inner.add(inner)
        inner.raise_floor(self.floor)

    # The record

    def begin(self) -> None:
        """Record the run now, if that is possible without stalling. Otherwise its first entry does it."""
        if self.guard.mode != "disabled":
            with suppress(Unavailable):  # each call will be refused for it, until the ledger is back
                now_if_free(self.ensure_recorded)

    def ensure_recorded(self) -> None:
        """Put the chain and the start of the run on record, unless they are there."""
        if self.is_recorded:
            return
        if self.whole:
            self.whole.ensure_recorded()
        with holding(self._lock):
            grant = self.grant
            grant.record(self.trace_id)
            if self._unrecorded_task is not None and not self.whole:
                self._record_task(self._unrecorded_task)
            self._unrecorded_task = None
            self.is_recorded = grant is self.grant  # it may have been tightened meanwhile

    def _record_task(self, task: str) -> None:
        recorder = self.guard.recorder
        taint = self.taint
        read_counter = recorder.ledger.store.counter
        if self._trace_is_shared and taint.source is None and any(map(read_counter, taint.clean)):
            taint.elsewhere()
            self._task_is_clean = False

        # A task that was trusted before its trace was tainted is still trusted when the work resumes.
        trusted_before = f"task:{self.digest_in_trace(encode(task))}"
        is_trusted = self._task_is_clean or self._from_human or read_counter(trusted_before) > 0
        marks = taint.marks()
        if task and self._task_is_clean:
            marks[trusted_before] = "1"
        exact = {"posture": self.grant.rules.posture, "mode": self.guard.mode}
        fields = {"task": task, "task_trusted": None if is_trusted else False}
        nesting = {"within": self.outer.id} if self.outer else {}
        turn, facts = self.conversation.announcement(self.id) if self.is_in_named_trace else ({}, None)
        if is_trusted:
            taint.trust_text(task)
        else:
            taint.distrust_text(task, "a task written in a tainted run")
        facts = {**(facts or {}), **self.taint_notes(marks)}
        recorder.record(
            "run", fields, exact=exact | nesting, actor=self.actor, marks=marks | turn, facts=facts
        )
        self.conversation.add_run(self.id, is_announced=self.is_in_named_trace)
        taint.marked(marks, facts)

    def digest_in_trace(self, data: bytes = b"") -> str:
        """A keyed digest of this run's trace followed by `data`, with which to name a counter."""
        # Stored counters are named by these very bytes, so they must not change.
        return self.guard.recorder.redaction.digest(b'"trace":' + encode(self.recorded_trace) + data)

    def record(self, kind: str, fields: Mapping[str, Any] | None = None, **options: Any) -> int:
        """Record something that happened in this run. `options` are those of `Recorder.record`."""
        self.ensure_recorded()
        return self.guard.recorder.record(kind, fields, actor=self.actor, **options)

    def recall_call(self, tool: Tool, arguments: Mapping[str, Any]) -> None:
        """Note a call in a history that the run was given, so that a reply about it is not called false.

        In a named trace the ledger knows the earlier calls. Otherwise nobody can tell how this one ended.
        """
        if not self.is_in_named_trace:
            self._recalled_calls += 1
            self.conversation.note(-self._recalled_calls, tool, encode(arguments), "unknown")

    # Narrowing

    def delegate(self, to: PublicKey | str, request: Request) -> Grant:
        """Sign a link below the grant as it now stands. The link names this run's trace and taint."""
        if self.identity is None:
            raise ConfigError("this run's key is with a remote caller, who alone can delegate or narrow it")
        token = current_origin.set(self.origin)
        try:
            now = self.guard.recorder.clock()
            return self.grant.chain.grant.delegate(self.identity, to=to, now=now, **request)
        finally:
            current_origin.reset(token)

    def narrowed(self, request: Request) -> "RunState":
        """Begin a block of this run, under a narrower link to the agent's own key."""
        grant = self.guard.compile(self.delegate(self.grant.chain.holder, request))
        self.guard.check_limits_apply(grant)
        block = RunState(
            self.guard, grant, self.identity, RunSettings(wait=self.wait), self, self.whole or self
        )
        block.raise_floor(request.get("posture") or "open")
        block.begin()
        return block

    def tighten(self, posture: Posture) -> None:
        """Tighten the posture of the whole run for good. Raises `Denied` if that would loosen it."""
        if posture not in POSTURES:
            raise ConfigError(f"posture: expected one of {', '.join(POSTURES)}, not {posture!r}")
        whole = self.whole or self
        current = whole.grant.rules.posture
        if POSTURES.index(posture) < POSTURES.index(current):
            raise Denied(f"a run cannot loosen its posture from {current} to {posture}", code="wider")
        whole.raise_floor(posture)

    def raise_floor(self, posture: Posture) -> None:
        """Make this run, and every run nested in it, at least as tight as `posture`."""
        self.floor = max(self.floor, posture, key=POSTURES.index)
        if POSTURES.index(posture) > POSTURES.index(self.grant.rules.posture) and not self.has_ended:
            self._adopt(self.guard.compile(self.delegate(self.grant.chain.holder, {"posture": posture})))
        for inner in list(self._inner):
            inner.raise_floor(posture)

    # Taint

    def saw(self, text: str, source: str) -> None:
        """Taint the run with untrusted text, and tell the other processes of its trace."""
        self.taint.add(text, source)
        if self.guard.mode != "disabled":
            soon(partial(self.record_taint, {"source": source}))

    def recall_result(
        self, tool: Tool | None, result: Any, source: str, arguments: Mapping[str, Any] | None = None
    ) -> None:
        """Take in a result from a history as a live call would have. With no `tool`, none of it is trusted.

        Pass the call's `arguments` if they are known, so that what the tool only echoed is not trusted.
        """
        guard = self.guard
        if guard.mode == "disabled":
            return
        self.ensure_recorded()
        store = guard.recorder.ledger.store
        doubtful = []
        if tool and arguments:
            call = Call(tool.name, plain(arguments), tool.effect, tool.content)
            subject = CallToTrace(call, self.grant.rules, tool.defaults, is_described=tool.is_described)
            doubtful = self.taint.doubtful_in(subject, store)
        screen = (
            partial(guard.immunity.check, channel="tool", learn=False) if guard.screening.enabled else None
        )
        name = tool.name if tool else ""
        trusted = tool.trusted if tool else False
        recall(
            self.taint,
            result,
            source,
            tool=name,
            trusted=trusted,
            doubtful=doubtful,
            store=store,
            screen=screen,
        )
        soon(partial(self.record_taint, {"source": source}))

    def taint_notes(self, marks: Iterable[str]) -> dict[str, bytes]:
        """What later turns and other workers must learn from this run, as facts to commit with `marks`."""
        return self.taint.notes(marks, with_prose=self.guard.has_trusted_tools)

    def record_taint(self, fields: Mapping[str, Any] | None = None, of: int | None = None) -> None:
        """Tell the other processes of the trace what this run has read, unless they know it all."""
        self.ensure_recorded()
        marks = self.taint.marks()
        facts = self.taint_notes(marks)
        if marks or facts:
            self.record("taint", fields, of=of, marks=marks, facts=facts)
            self.taint.marked(marks, facts)

    def origin(self) -> Origin:
        """What a link that is signed in this run says about it."""
        self.catch_up_on_taint(self.taint.clean)
        return Origin(self.recorded_trace, self.taint.source is not None, self.user_tag)

    def catch_up_on_taint(self, counters: Iterable[str]) -> bool:
        """Learn whether other processes have tainted these traces. False if asking would stall a loop."""
        if self.taint.source is not None or self.guard.mode == "disabled":
            return True

        def ask_ledger() -> None:
            if any(map(self.guard.recorder.ledger.store.counter, counters)):
                self.taint.elsewhere()

        return now_if_free(ask_ledger)

    def _leave_traces(self) -> None:
        """When a nested run ends, pass its taint to the outer run and stop watching its traces."""
        counters = self.taint_counters
        self.taint_counters = []
        if self.outer is None:
            return
        if self.taint is not self.outer.taint:
            if self.taint.source:
                self.outer.taint.elsewhere(self.taint.source)
            return
        own = [counter for counter in counters if counter not in self.outer.taint_counters]
        with suppress(Unavailable):
            if own and self.catch_up_on_taint(own):
                self.taint.unshare(own)

    # The end

    @property
    def has_ended(self) -> bool:
        """Whether calls are refused, because this block or its whole run is over."""
        if self._is_closed or (self._lifeline is not None and self._lifeline.is_cut):
            return True
        return self.whole is not None and self.whole.has_ended

    @property
    def checks_task(self) -> bool:
        """Whether `end` has yet to check the task, which may take a while."""
        return self._own_check is not None

    def share_with_forks(self) -> None:
        """Call this before a fork, so that the child learns when this run and those around it end."""
        self._lifeline = self._lifeline or Lifeline()
        if self.outer:
            self.outer.share_with_forks()

    def end(self, *, failed: bool = False, loop: Loop | None = None) -> None:
        """Check the task, and refuse further calls. It raises `Unproven` only if not `failed` already."""
        check = self._own_check
        self._own_check = None
        try:
            if check is None or self.guard.mode == "disabled":
                return
            verdict = self._judge_task(check, loop)
        finally:
            self._is_closed = True
            if self._lifeline:
                self._lifeline.cut()
            self._leave_traces()
        self._record_verdict(verdict, raises=not failed)

    def check_task(self, check: TaskCheck, loop: Loop | None = None) -> None:
        """Check a task now, without ending the run. Records the verdict, and raises as `end` does."""
        self._record_verdict(self._judge_task(check, loop), raises=True)

    def _judge_task(self, check: TaskCheck, loop: Loop | None) -> Verdict:
        found = check.verdict(loop)
        self.verdict = Verdict(
            found.status, self.guard.recorder.redaction.about(found.reason, check.arguments)
        )
        return self.verdict

    def _record_verdict(self, verdict: Verdict, *, raises: bool) -> None:
        reason = f"the task is {verdict.status}: {verdict.reason}"
        entry = None
        try:
            entry = self.record("done", {"reason": verdict.reason}, decision=verdict.status)
        except Unavailable as error:
            reason += f", and that could not be recorded: {error}"
        if raises and (entry is None or not verdict.ok):
            status = "refuted" if verdict.status == "refuted" else "unverified"
            raise Unproven(self.guard.recorder.redaction.text(reason), entry=entry, status=status)
