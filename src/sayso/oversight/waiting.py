"""Waiting for a human's answer to a held call. It may come from any process, so the ledger is polled."""

import threading
import time
from collections.abc import Callable, Iterator

from sayso.concurrency import loops
from sayso.oversight.holds import HoldState

_FIRST_PAUSE = 0.01  # seconds
_LONGEST_PAUSE = 0.25
Look = Callable[[], HoldState]


def _pauses(timeout: float) -> Iterator[float]:
    deadline = time.monotonic() + timeout
    pause = _FIRST_PAUSE
    while (left := deadline - time.monotonic()) > 0:
        yield min(pause, left)
        pause = min(pause * 1.5, _LONGEST_PAUSE)


def wait(look: Look, timeout: float) -> HoldState:
    """Return a hold's state once it no longer waits, or after `timeout` seconds."""
    for pause in _pauses(timeout):
        if (state := look()) != "waiting":
            return state
        time.sleep(pause)
    return look()


async def wait_async(look: Look, timeout: float) -> HoldState:
    """Like `wait`, on an event loop."""
    for pause in _pauses(timeout):
        if (state := await loops.patiently(look)) != "waiting":
            return state
        await loops.sleep(pause)
    return await loops.patiently(look)


def notify(look: Look, timeout: float, callback: Callable[[HoldState], object]) -> None:
    """Wait in a thread, and call back with the state."""
    threading.Thread(target=lambda: callback(wait(look, timeout)), name="sayso-answer", daemon=True).start()
