"""The end of an agent's turn: its final reply is checked against the record, and then its task.

By default the verdict on a reply is only recorded. Nothing here ever edits a reply.
A turn that pauses for a human has not ended, so nothing is checked yet.
"""

import logging
from functools import partial
from typing import Any, Literal

from sayso.authority.call import leaves, plain
from sayso.concurrency.loops import current_loop, off_loop, patiently
from sayso.errors import Unproven
from sayso.guard.run import Run
from sayso.ledger.store import Unavailable
from sayso.pipeline import TaskCheck

Replies = Literal["record", "retry", "raise", "off"]
log = logging.getLogger("sayso")

# The reasons quote the model's own words. The element tells a gateway that the user did not write them.
_FEEDBACK = """The record of your tool calls contradicts your last reply, so the user has not been given it.
<document>
{reasons}
</document>
Reply again, and say only what really happened. Do not repeat a call that has already succeeded."""


def reply_text(output: object) -> str:
    """The words in an agent's output. Of structured output, that is each text in it."""
    if isinstance(output, str):
        return output
    try:
        return "\n".join(leaf for leaf in leaves(plain(output)) if isinstance(leaf, str))
    except ValueError:  # it is too large or too deep to be a reply
        return ""


class Ending:
    """The checks that are due when one turn ends. With no `run` there is no record, and so no check."""

    def __init__(self, run: Run | None, replies: Replies = "off", task: TaskCheck | None = None) -> None:
        self._run = run
        self._replies = replies if run else "off"
        self.task = task if run else None
        self.may_send_back = self._replies == "retry"
        self._passed: str | None = None  # the reply that `objection` has just let through
        if run and task:
            run.state.task_checks.append(task)

    def objection(self, reply: str) -> str | None:
        """What to tell the model, if this reply is to go back to it. That happens once in a turn at most."""
        if not self.may_send_back:
            return None
        reasons = self._refutations(reply)
        if not reasons:
            self._passed = reply
            return None
        self.may_send_back = False
        return _FEEDBACK.format(reasons="\n".join(reasons))

    async def objection_async(self, reply: str) -> str | None:
        """Like `objection`, on an event loop."""
        return await patiently(partial(self.objection, reply))

    def finish(self, reply: str) -> None:
        """Check the final reply and the task. Raises `Unproven` if the options say so."""
        try:
            self._check_reply(reply)
        finally:
            if self._run and (task := self.release_task()):
                self._run.state.check_task(task)

    async def finish_async(self, reply: str) -> None:
        """Like `finish`, on an event loop."""
        try:
            await patiently(partial(self._check_reply, reply))
        finally:
            if self._run and (task := self.release_task()):
                await off_loop(partial(self._run.state.check_task, task, current_loop()))

    def release_task(self) -> TaskCheck | None:
        """Stop telling the task's check of this run's writes. Returns the check, if it was still due."""
        task = self.task
        self.task = None
        if self._run and task:
            self._run.state.task_checks.remove(task)
        return task

    def _check_reply(self, reply: str) -> None:
        if self._replies == "off" or reply == self._passed:
            return
        reasons = self._refutations(reply)
        if reasons and self._replies == "raise":
            assert self._run
            reason = self._run.guard.recorder.redaction.text(f"the reply is refuted: {'; '.join(reasons)}")
            raise Unproven(reason, status="refuted")

    def _refutations(self, reply: str) -> list[str]:
        """Check a reply, and say why each of its false claims is false."""
        assert self._run
        if not reply:
            return []
        try:
            claims: list[dict[str, Any]] = self._run.check_reply(reply)["claims"]
        except Unavailable as error:
            if self._replies == "raise":
                raise Unproven(f"the reply could not be checked: {error}") from None
            log.warning("a reply could not be checked: %s", error)
            return []
        return [f'"{claim["text"]}": {claim["reason"]}' for claim in claims if claim["status"] == "refuted"]
