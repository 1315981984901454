"""A tool that pauses from its own code, and that its framework runs again from the top on resuming.

That is one call. It keeps its charge and stays open while it is paused, and each pause lets it carry on once.
So it needs no second approval, and a pause that is never resumed gives nothing back.
"""

from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct, structs

from sayso import pipeline
from sayso.authority.amounts import ONE
from sayso.claims import action_start
from sayso.concurrency.loops import Loop, current_loop, off_loop, patiently, resolved
from sayso.errors import TrustError
from sayso.integrations.handed_over import doubts_of, record_doubts
from sayso.ledger.store import Conflict
from sayso.pipeline import CallRequest, Decision, OpenCall, RunState


class ToolPaused(Exception):
    """Stands in for the framework's own signal that the tool has paused, so that nothing screens that."""

    def __init__(self, signal: BaseException) -> None:
        super().__init__("it paused")
        self.signal = signal


class _Pause(Struct):
    """What the ledger keeps of a paused call."""

    call: int | None = None  # the entry that admitted it, if its tool had begun
    hold_answers: int = 0


class PausableCall:
    """One of an agent's calls. `place` tells it from every other, in whichever process it resumes.

    `hold_answers` is how many of the values that it is resumed with were given to its holds, not to its tool.
    """

    def __init__(self, request: CallRequest, place: object, *, may_be_resuming: bool) -> None:
        self.hold_answers = 0
        self.is_resumed = False  # whether its tool has run, and paused, before
        self._request = request
        self._place = place
        self._may_be_resuming = may_be_resuming and request.run is not None

    def admit(self) -> OpenCall:
        """Carry on the call if its tool had paused, and otherwise decide it."""
        paused = self._find() if self._may_be_resuming else None
        decision = self._carry_on(*paused, None) if paused else None
        return _Running(decision or pipeline.decide(self._request), self)

    async def admit_async(self) -> OpenCall:
        """Like `admit`, on an event loop."""
        paused = await patiently(self._find) if self._may_be_resuming else None
        decision = await off_loop(partial(self._carry_on, *paused, current_loop())) if paused else None
        return _Running(decision or await pipeline.decide_async(self._request), self)

    def record_pause(self, call: int | None = None) -> None:
        """Note that the agent has paused here: for a hold, or inside the tool that `call` admitted."""
        if run := self._request.run:
            pause = msgspec.json.encode(_Pause(call, self.hold_answers))
            run.record("pause", of=call, facts={self._key(run): pause})

    def _key(self, run: RunState) -> str:
        request = self._request
        chain = run.grant.chain
        redaction = run.guard.recorder.redaction
        caller = [chain[0].lineage, chain.first_holders[-1].id, run.user_tag]
        call = [str(self._place), request.tool.name, redaction.digest(request.encoded)]
        return f"paused:{redaction.digest_of('call', caller, call)}"

    def _find(self) -> tuple[int, int] | None:
        """If its tool has paused, the entry that admitted it and the entry of the pause."""
        run = self._request.run
        assert run
        fact = run.guard.recorder.ledger.store.fact(self._key(run))
        if not (fact and fact.value):
            return None
        pause = msgspec.json.decode(fact.value, type=_Pause)
        self.hold_answers = pause.hold_answers
        return None if pause.call is None else (pause.call, fact.entry)

    def _carry_on(self, call: int, pause: int, loop: Loop | None) -> Decision | None:
        """The earlier decision, if it still stands. If not, a new one will say why the call is refused."""
        request = self._request
        run = request.run
        assert run
        tool = request.tool
        if run.grant.why_ended(tool.name) or pipeline.preview(request, limits_only=True).status == "denied":
            return None
        try:
            before = self._read_before(loop)
        except Exception:
            return None
        earlier = pipeline.resume(run, tool, run.guard.recorder.ledger[call], doubts_of(run, call)).decision
        used = f"resumed:{pause}"
        try:
            entry = run.record("pause", of=call, decision="resumed", marks={used: "1"}, ceilings={used: ONE})
        except Conflict:  # the same state was resumed before, so this is a call of its own
            return None
        run.guard.recorder.ledger.flush(entry)
        self.is_resumed = True
        if tool.is_write:
            for check in run.task_checks:
                check.began(call, tool.name)
        since = action_start() if request.has_proof else None
        return structs.replace(earlier, request=request, since=since, before=before, loop=loop)

    def _read_before(self, loop: Loop | None) -> Any:
        """The first reading may have been taken in another process, and long ago."""
        request = self._request
        if request.tool.before is None:
            return None
        reading = request.tool.before(request.given, context=request.context)
        return resolved(reading, loop, request.guard.check_timeout)


class _Running(OpenCall):
    """An open call for which a pause is not an outcome."""

    def __init__(self, decision: Decision, pausable: PausableCall) -> None:
        super().__init__(decision)
        self._pausable = pausable

    def fail(self, error: BaseException, **options: Any) -> None:
        """Leave the call open if its tool has only paused."""
        run = self.request.run
        tool = self.request.tool
        # A write may have had its effect before it paused, and `once` promises that no effect repeats.
        if not (run and isinstance(error, ToolPaused)) or (tool.once and tool.is_write):
            super().fail(error, **options)
            return
        with suppress(TrustError):  # with no record of the pause, resuming makes a new call
            if not self._pausable.is_resumed:
                record_doubts(run, self)
            self._pausable.record_pause(self.entry)
        self.hand_over()
