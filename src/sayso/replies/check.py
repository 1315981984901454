"""Checks a reply against a conversation's calls, and returns the usual report of claims.

Whatever goes wrong in an extractor makes the reply unverified. It never reaches the agent's program.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from sayso.claims import Claim, Probe, verify_claims
from sayso.errors import ConfigError
from sayso.replies.actions import ClaimedAction, Extractor
from sayso.replies.agreement import ClaimFinding, Wording
from sayso.replies.english import extract_actions
from sayso.replies.history import CallHistory
from sayso.replies.matching import judge
from sayso.replies.sentences import MAX_REPLY
from sayso.verdict import Verdict

_MAX_QUOTED = 500  # characters of a sentence in the report


class _Record(Probe, frozen=True):
    """The entries that a verdict rests on. They are sayso's own evidence, so they count as observed."""

    finding: ClaimFinding

    def observe(self, since: float | None) -> dict[str, Any]:
        return {"entries": list(self.finding.entries), "backed_by": self.finding.backed_by}

    def describe(self) -> str:
        return "the conversation's record"

    def on_record(self, observed: Any, expected: Any) -> Verdict:
        return Verdict(self.finding.status, self.finding.reason)


def report_of(findings: Iterable[tuple[str, str, ClaimFinding]]) -> dict[str, Any]:
    """Return the report on some claims, each given as its sentence, its action and the finding."""
    claims = []
    for sentence, action, finding in findings:
        record = _Record(finding)
        claims.append(Claim(sentence[:_MAX_QUOTED], record, action, record.on_record))
    return verify_claims(claims)


def report_if_unreadable(text: str) -> dict[str, Any] | None:
    """Return an unverified report for a reply that is too long to check. Raise if it is not text."""
    if not isinstance(text, str):
        raise ConfigError(f"a reply must be text, not {type(text).__name__}: pass the message's content")
    if len(text) <= MAX_REPLY:
        return None
    reason = f"the reply is longer than {MAX_REPLY} characters, so it was not checked"
    return report_of([("the whole reply", "", ClaimFinding("unverified", reason))])


def check_reply(text: str, history: CallHistory, *, extract: Extractor = extract_actions) -> dict[str, Any]:
    """Check each action that a reply claims to have completed against the conversation's record.

    Args:
        text: The reply.
        history: The calls made so far.
        extract: Finds the claims. It returns `ClaimedAction` objects, or mappings of their fields.

    Returns:
        A report, as from `verify_claims`. Its `claims` are empty if the reply claims nothing. Each claim's
        `observed` has the `entries` that were used, and `backed_by`: `proof`, `tool` or None.
    """
    if report := report_if_unreadable(text):
        return report
    try:
        actions = list(extract(text))
        if extract is not extract_actions:
            actions = msgspec.convert(msgspec.to_builtins(actions), list[ClaimedAction])
    except Exception as error:
        reason = f"the function that extracts claims failed with {type(error).__name__}: {error}"
        return report_of([("the whole reply", "", ClaimFinding("unverified", reason))])
    if actions:
        history.catch_up()
    wording = Wording(text)
    findings = [(action.text, action.verb, judge(action, history, wording)) for action in actions]
    return report_of((sentence, verb, finding) for sentence, verb, finding in findings if finding)
