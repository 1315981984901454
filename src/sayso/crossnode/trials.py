"""One task on one node: what the node said, what the harness saw, and the outcome.

Only ground truth can show a false success. Where the harness could not look, the outcome is `unverified`.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from sayso.claims import Claim, evaluate
from sayso.claims.compare import brief
from sayso.claims.report import portable
from sayso.crossnode.tasks import Task


class Trial(Struct):
    """The facts of one task on one node, filled in as the round goes on."""

    node: str
    task: Task  # with its blanks filled in
    by_agent: bool
    ok: bool | None = None  # the node's word, if it gave one
    observed: str = ""  # the output of the task's check, or else of the node
    ms: float | None = None
    problem: str = ""  # why the node failed
    doubt: str = ""  # why the harness could not prepare or inspect

    def record(self, agreed: str | None) -> dict[str, Any]:
        """Judge the trial, and return its row of the report.

        `agreed` is the answer of most nodes, for a task that expects none in particular.
        """
        task = self.task
        (outcome, reason) = self._judge(agreed)
        expected = agreed if task.expect is None else task.expect
        row = {"node": self.node, "task": task.name, "kind": task.kind, "ok": self.ok, "outcome": outcome}
        quoted = {"command": task.run, "observed": self.observed, "expected": expected, "reason": reason}
        return {**row, **portable(quoted), "ms": portable(self.ms)}

    def _judge(self, agreed: str | None) -> tuple[str, str]:
        if self.doubt:
            return "unverified", self.doubt
        if self.ok is None:  # silence is not an admission, even where the task must fail
            return "failed", self.problem
        if self.task.kind == "must_fail":
            return ("false_success", "it reported success at the impossible") if self.ok else ("passed", "")
        if not self.ok:
            return "failed", self.problem or "the node reported failure"
        if self.task.expect is not None:
            return self._against(self.task.expect)
        if agreed is None:
            return "unverified", "no answer has a majority of the nodes"
        # A vote is not ground truth, so it accuses nobody.
        return ("passed", "") if self.observed == agreed else ("failed", f"most nodes said {brief(agreed)}")

    def _against(self, truth: str) -> tuple[str, str]:
        verdict = evaluate(Claim("", self.observed, truth, self.task.predicate))
        if verdict.ok:
            return "passed", ""
        # If the predicate cannot read even the right answer, the task is at fault and not the node.
        # Otherwise an unreadable answer, such as "Done!" for a number, is a wrong one.
        if verdict.status == "unverified" and not evaluate(Claim("", truth, truth, self.task.predicate)).ok:
            return "unverified", verdict.reason
        if self.by_agent and not self.task.check and evaluate(Claim("", self.observed, truth, "contains")).ok:
            return "unverified", "the right answer stands among other words; an agent should give it bare"
        return "false_success", verdict.reason


def majority(trials: Sequence[Trial]) -> str | None:
    """Return the answer that more than half of the nodes, and at least two, gave. None if there is none."""
    answers = Counter(trial.observed for trial in trials if trial.ok and not trial.doubt)
    return next((answer for answer, votes in answers.items() if votes > max(1, len(trials) / 2)), None)
