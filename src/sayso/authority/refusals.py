"""Why a call may not run, or must wait for a human, as data.

`reason` is for people. Code must go by the other fields, so that the wording can change freely.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sayso.authority.keys import PublicKey
from sayso.errors import Denied, TrustError


class Refusal(NamedTuple):
    """Why a call may not run."""

    code: str  # the error's code, such as "argument" or "budget"
    reason: str
    link: str = ""  # the id of the link whose limit decided, if one did
    raises: type[TrustError] = Denied
    rule: str = ""  # the limit that decided, by its place in a policy, such as "tools.refund.args.amount"
    argument: str = ""  # the path of the argument whose value was refused
    missing: str = ""  # the path of an argument that a rule needs, and the call does not have

    def as_error(self, reason: str | None = None, entry: int | None = None) -> TrustError:
        """The error to raise. `reason` replaces the refusal's own, such as with a redacted copy."""
        error = self.raises(self.reason if reason is None else reason, code=self.code, entry=entry)
        if isinstance(error, Denied):
            error.rule = self.rule
            error.argument = self.argument
            error.missing = self.missing
        return error


class Doubt(NamedTuple):
    """A value in a call that untrusted content may have chosen."""

    path: str
    value: Any
    explanation: str  # names the value, and where it came from
    sentence: str = ""  # the untrusted text around the value, which only an approver may see


class Need(NamedTuple):
    """A reason to hold a call, and whose approval lifts it."""

    reason: str
    keys: tuple[PublicKey, ...]
    quorum: int = 1
    rule: str = ""  # the limit that asks for it, such as "tools.refund.approval" or "posture"
    doubts: Sequence[Doubt] = ()
    advice: str = ""  # how such a call could pass without approval
    fixes: tuple[str, ...] = ()  # the policy lines that together would let this very call pass
    by_name: bool = False  # whether a rule's `by` gives the keys, so that nobody can stand in for them


def refusal_of(agent: str, tool: str, code: str, because: str) -> Refusal:
    """A refusal in the usual words: "AGENT may not call TOOL: BECAUSE"."""
    return Refusal(code, f"{agent} may not call {tool}: {because}")
