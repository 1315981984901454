"""Checks what an agent says that it did against the record of what really ran.

Nothing here touches a file, a network or a model. An extractor only finds claims: every verdict comes from
the record, and what the record cannot tell is `unverified`.

To read the code, start with `check`. Then:
- `sentences` and `english` find the claims in a reply, and `actions` defines them.
- `history` indexes the recorded calls, and `tools` works out what each tool does from its name.
- `matching` finds the calls that a claim is about, and `agreement` compares their values with the claim's.
  `meaning` restates the claim for that, `side_effects` asks whether another call may have done it, and
  `missing_call` decides when none fits.
- `coding` does the same job for a coding agent's tests, commits and pushes.
- `vocabulary` and `values` hold the words and the shapes of values that both sides share.
"""

from sayso.replies.actions import ClaimedAction, Extractor, NamedValue
from sayso.replies.check import check_reply
from sayso.replies.coding import CodingHistory, CodingStep, check_coding_reply
from sayso.replies.english import extract_actions
from sayso.replies.history import CallHistory, CallStatus, RecordedCall
from sayso.replies.tools import KnownTool

__all__ = [
    "CallHistory",
    "CallStatus",
    "ClaimedAction",
    "CodingHistory",
    "CodingStep",
    "Extractor",
    "KnownTool",
    "NamedValue",
    "RecordedCall",
    "check_coding_reply",
    "check_reply",
    "extract_actions",
]
