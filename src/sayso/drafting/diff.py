"""The recorded calls that two policies would decide differently."""

from collections.abc import Iterable
from itertools import tee

from msgspec import Struct

from sayso.authority.policy import PolicySource
from sayso.replay import Transcript
from sayso.replay.player import playing
from sayso.replay.report import ReplayedCall, add_example


class ChangedDecision(Struct):
    """One call, as each policy decided it."""

    old: ReplayedCall
    new: ReplayedCall


class Difference(Struct):
    """How two policies differ on the same calls."""

    calls: int = 0
    changed: dict[str, int] = {}  # such as "allowed -> denied"
    unjudged: int = 0
    not_checked: list[str] = []
    changes: list[ChangedDecision] = []


def diff(old: PolicySource, new: PolicySource, transcripts: Iterable[Transcript]) -> Difference:
    """Play each run under both policies, and return the calls that they decide differently."""
    found = Difference()
    with playing(old) as before, playing(new) as after:
        for transcript in transcripts:
            one, other = (transcript._replace(events=events) for events in tee(transcript.events))
            for was, now in zip(before.play(one), after.play(other), strict=True):
                found.calls += 1
                if "unjudged" in (was.decision, now.decision):
                    found.unjudged += 1
                elif was.decision != now.decision:
                    kind = f"{was.decision} -> {now.decision}"
                    found.changed[kind] = found.changed.get(kind, 0) + 1
                    add_example(found.changes, ChangedDecision(was, now))
    found.not_checked = list(dict.fromkeys(before.report.not_checked + after.report.not_checked))
    return found
