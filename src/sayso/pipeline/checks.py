"""Users' own checks: plain functions of the call. Anything but a clear yes, in time, is a refusal."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import copy_context

from sayso.authority.call import Call
from sayso.concurrency.loops import Loop, resolved
from sayso.verdict import Verdict

CheckAnswer = bool | str | Verdict
Check = Callable[[Call], CheckAnswer | Awaitable[CheckAnswer]]


def _verdict(check: Check, call: Call, loop: Loop | None, timeout: float) -> Verdict:
    try:
        answer = resolved(check(call), loop, timeout)
    except BaseException as error:
        return Verdict("unverified", f"raised {type(error).__name__}: {error}")
    if isinstance(answer, Verdict):
        return Verdict(answer.status, f"answered {answer.status}: {answer.reason}")
    if answer is True:
        return Verdict("confirmed")
    if isinstance(answer, bool | str):
        return Verdict("refuted", f"refused it: {answer}" if answer else "refused it")
    return Verdict("unverified", f"returned {type(answer).__name__}, not True, False, a reason or a Verdict")


def objection(checks: Sequence[Check], call: Call, timeout: float, loop: Loop | None) -> str | None:
    """Run the checks in order, and say why the first one that does not pass objects."""
    from sayso.concurrency import deadlines  # most guards have no checks, and need not load its threads

    verdicts: list[Verdict] = []
    deadline = time.monotonic() + timeout

    def run_all() -> None:
        for check in checks:
            verdicts.append(_verdict(check, call, loop, timeout))
            if not verdicts[-1].ok or time.monotonic() > deadline:
                return

    with suppress(deadlines.DeadlinePassed):
        deadlines.result_within(deadlines.start_in_thread(run_all, copy_context()), timeout)
    late = Verdict("unverified", f"gave no answer in {timeout:g} s")
    for check, verdict in zip(checks, [*verdicts, late], strict=False):
        if not verdict.ok:
            return f"the check {getattr(check, '__name__', type(check).__name__)} {verdict.reason}"
    return None
