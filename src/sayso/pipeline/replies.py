"""Checking what an agent says against the calls of its conversation, and recording the verdict."""

from functools import partial
from typing import TYPE_CHECKING, Any

from sayso.concurrency.blocking import holding
from sayso.pipeline.run_state import RunState

if TYPE_CHECKING:
    from sayso.replies import Extractor

_MAX_RECORDED_CLAIMS = 50


def check_reply(run: RunState, text: str, extract: "Extractor | None" = None) -> dict[str, Any]:
    """Return the report on a reply's claims, and record it if there are any.

    It may be started again after it raises `WouldBlock`.
    """
    from sayso import replies  # only here, since it is large

    guard = run.guard
    conversation = run.conversation
    extract = extract or guard.extract_claims or replies.extract_actions
    if guard.mode == "disabled":  # no call is on record, so nothing can be told
        nothing = replies.CallHistory()
        nothing.has_every_tool = False
        return replies.check_reply(text, nothing, extract=extract)

    run.ensure_recorded()
    with holding(conversation.lock):
        history = partial(conversation.history, guard.recorder, list(guard.tools.values()))
        report = replies.check_reply(text, history(looks_again=False), extract=extract)
        if report["claims"] and not report["ok"] and conversation.may_be_behind:
            report = replies.check_reply(text, history(looks_again=True), extract=extract)
    record_reply(run, report)
    return report


def record_reply(run: RunState, report: dict[str, Any]) -> None:
    """Record a report on a reply, redacted. A reply that claims nothing leaves no entry."""
    if not report["claims"]:
        return
    worst_first = sorted(report["claims"], key=lambda claim: claim["status"] != "refuted")
    claims = [
        {"text": claim["text"], "status": claim["status"], "reason": claim["reason"]}
        for claim in worst_first[:_MAX_RECORDED_CLAIMS]
    ]
    run.record("reply", {"claims": claims, "reason": claims[0]["reason"]}, decision=report["status"])
