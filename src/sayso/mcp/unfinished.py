"""Admitted calls that outlast their request: the server wants more input, or has made a task of one."""

from sayso.errors import TrustError
from sayso.mcp.messages import Json, Message, log, part
from sayso.pipeline import OpenCall

_MOST = 1000


def abandon(running: OpenCall, why: str) -> None:
    """Record that a call's answer will not come. If the ledger is away, the proxy carries on regardless."""
    try:
        running.abandon(why)
    except TrustError as error:
        log(f"the call in entry {running.entry} stays charged, with no outcome on record ({why}): {error}")


class Unfinished:
    """Each is charged once, however many requests it takes."""

    def __init__(self) -> None:
        self._calls: dict[OpenCall, object] = {}  # each with what a later request must match, oldest first

    def keep(self, request: Message, running: OpenCall, result: Json) -> bool:
        """Keep a call if this result is not its last."""
        kind = result.get("resultType")
        task = result if kind == "task" else part(result, "task") if "task" in request.params else {}
        if kind == "input_required" and request.is_modern:
            self._calls[running] = request.call, result.get("requestState")
        elif "taskId" in task:
            self._calls[running] = str(task["taskId"])
        self.trim(_MOST, "too many newer calls were unfinished")
        return running in self._calls

    def find(self, wanted: object, *, take: bool = True) -> OpenCall | None:
        """By a task's id, or by a call and the state that the server gave for it."""
        running = next((running for running, known in self._calls.items() if known == wanted), None)
        if running and take:
            del self._calls[running]
        return running

    def trim(self, most: int = 0, why: str = "the proxy stopped before its result came") -> None:
        while len(self._calls) > most:
            del self._calls[oldest := next(iter(self._calls))]
            abandon(oldest, why)
