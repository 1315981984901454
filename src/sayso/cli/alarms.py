"""Telling a policy's destinations that a command has found the live ledger changed."""

import os

from sayso.authority.policy import Policy
from sayso.cli.output import say
from sayso.errors import Tampered, TrustError
from sayso.guard.guard import Guard


def report_tampering(found: Tampered) -> None:
    """Send the alarm to those whom SAYSO_POLICY names, or queue it. A failure never hides the finding."""
    from sayso.oversight.notifications import report_failed_verification

    with Guard(tsa="") as guard:
        try:
            path = os.environ.get("SAYSO_POLICY")
            report_failed_verification(guard.recorder, Policy.load(path) if path else None, found.entry)
        except TrustError as error:
            say(f"note: the alarm is only queued, since the policy cannot be used: {error}", err=True)
            report_failed_verification(guard.recorder, None, found.entry)
