"""Admitted calls that outlast their request: the server wants more input, or has made a task of one.

Such a call is charged once, however many requests it takes. One that is given up gets an outcome that says
so.
"""

from sayso.errors import TrustError
from sayso.mcp.messages import Json, RpcMessage, log, part
from sayso.pipeline import OpenCall

_MOST = 1000


def abandon(open_call: OpenCall, why: str) -> None:
    """Record that a call's answer will not come. If the ledger is away, the proxy carries on regardless."""
    try:
        open_call.abandon(why)
    except TrustError as error:
        log(f"the call in entry {open_call.entry} stays charged, with no outcome on record ({why}): {error}")


class Unfinished:
    """The calls that wait for a later request."""

    def __init__(self) -> None:
        self._calls: dict[OpenCall, object] = {}  # each with what a later request must match, oldest first

    def keep(self, request: RpcMessage, open_call: OpenCall, result: Json) -> bool:
        """Keep a call if this result is not its last, and return whether it is kept."""
        kind = result.get("resultType")
        task: Json = {}
        if kind == "task":
            task = result
        elif "task" in request.params:
            task = part(result, "task")
        if kind == "input_required" and request.is_modern:
            self._calls[open_call] = request.call, result.get("requestState")
        elif "taskId" in task:
            self._calls[open_call] = str(task["taskId"])
        self.trim(_MOST, "too many newer calls were unfinished")
        return open_call in self._calls

    def find(self, wanted: object, *, take: bool = True) -> OpenCall | None:
        """Find a call by its task's id, or by its request and the server's state. `take` also removes it."""
        open_call = next((open_call for open_call, known in self._calls.items() if known == wanted), None)
        if open_call and take:
            del self._calls[open_call]
        return open_call

    def trim(self, most: int = 0, why: str = "the proxy stopped before its result came") -> None:
        """Abandon the oldest calls until only `most` are left."""
        while len(self._calls) > most:
            del self._calls[oldest := next(iter(self._calls))]
            abandon(oldest, why)
