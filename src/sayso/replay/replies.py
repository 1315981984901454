"""Checking what a recorded agent said against what its log says that it did.

The policy's decisions play no part: in a recording, a call that the policy would have refused did run.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any

from sayso.replay.events import Called, Event, Replied, Returned, Said
from sayso.replay.report import REPLY_VERDICTS
from sayso.replies import CallHistory, CallStatus, KnownTool, RecordedCall, check_reply


class ReplyCheck:
    """Follows one run's events, and checks each reply with which the agent ended a turn.

    Args:
        tools: The tools that the agent is known to have.
        describe: Says what the policy declares about a tool that was called.
    """

    def __init__(self, tools: Iterable[KnownTool], describe: Callable[[str], KnownTool]) -> None:
        self.claims: list[dict[str, Any]] = []
        self._history = CallHistory(tools)
        self._describe = describe
        self._calls = 0
        self._waiting: defaultdict[str | None, deque[tuple[int, Called]]] = defaultdict(deque)
        self._reply: list[str] = []

    def follow(self, event: Event) -> None:
        """Take in the run's next event."""
        if isinstance(event, Replied):
            self._reply.append(event.text)
        elif isinstance(event, Said):
            self._check()
        elif isinstance(event, Called):
            self._reply.clear()  # words before a call announce it, and are no report
            self._calls += 1
            self._waiting[event.id].append((self._calls, event))
        elif self._waiting.get(event.id):
            number, call = self._waiting[event.id].popleft()
            self._record(number, call, "failed" if event.failed else "ok", event)

    def end(self) -> str:
        """Check the last reply, and return the run's verdict: its worst, or `none` if nothing is claimed."""
        self._check()
        found = {claim["status"] for claim in self.claims}
        return next((verdict for verdict in REPLY_VERDICTS if verdict in found), "none")

    def _record(self, number: int, call: Called, status: CallStatus, result: Returned | None) -> None:
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        self._history.add_tool(self._describe(call.tool))
        if result is None:
            self._history.defer(RecordedCall(number, call.tool, arguments, status))
        else:
            self._history.defer(RecordedCall(number, call.tool, arguments, status, result.content))

    def _check(self) -> None:
        if not self._reply:
            return
        for calls in self._waiting.values():
            for number, call in calls:
                self._record(number, call, "unknown", None)
        self._waiting.clear()
        self.claims += check_reply("\n".join(self._reply), self._history)["claims"]
        self._reply.clear()
