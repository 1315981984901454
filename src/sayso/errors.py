"""Errors, sorted by what the caller does next. Each has a stable `code`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


class TrustError(Exception):
    """The base of every error that sayso raises.

    Attributes:
        code: A stable name for the cause. Branch on this, and never on the wording.
        reason: What happened, in words.
        entry: The index of the ledger entry concerned, or None.
    """

    code = "trust_error"

    def __init__(self, reason: str, *, code: str | None = None, entry: int | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.entry = entry
        if code:
            self.code = code

    def __str__(self) -> str:
        return self.reason if self.entry is None else f"{self.reason} (entry {self.entry})"


class Denied(TrustError):
    """The action did not run.

    Attributes:
        rule: The limit that decided, by its place in a policy, such as "tools.refund.args.amount".
        argument: The path of the argument whose value was refused.
        missing: The path of an argument that a rule needs and the call left out.

    Each of those is "" where it does not apply.
    """

    code = "denied"
    rule = ""
    argument = ""
    missing = ""

    @property
    def rules(self) -> tuple[str, ...]:
        """Every limit that decided. Only a held call can have more than one."""
        return (self.rule,) if self.rule else ()


class Held(Denied):
    """The action did not run, and a human can approve it. After that, make the same call again.

    Attributes:
        id: What to give to `guard.approve` or `sayso approve`.
        cause: Why it was held, without the advice that `reason` adds.
        fixes: The policy lines that together would let this very call pass.
    """

    code = "held"

    def __init__(
        self,
        reason: str,
        *,
        id: str = "",
        entry: int | None = None,
        advice: str = "",
        rules: Sequence[str] = (),
        fixes: Sequence[str] = (),
    ) -> None:
        super().__init__(f"{reason}. {advice}" if advice else reason, entry=entry)
        self.id = id
        self.cause = reason
        self.rule = rules[0] if rules else ""
        self._rules = tuple(rules)
        self.fixes = tuple(fixes)

    @property
    def rules(self) -> tuple[str, ...]:
        """Every limit that asks for approval of this call."""
        return self._rules


class Unproven(TrustError):
    """The action ran, but its outcome is not confirmed. Find out what happened before you retry it.

    Attributes:
        status: "refuted" if evidence contradicts it, and "unverified" if nobody knows.
    """

    code = "unproven"

    def __init__(
        self, reason: str, *, code: str | None = None, entry: int | None = None, status: str = "unverified"
    ) -> None:
        super().__init__(reason, code=code, entry=entry)
        self.status = status


class Tampered(TrustError):
    """Stored or signed data is not what was written. `entry` is the first bad entry, if that is known."""

    code = "tampered"


class ConfigError(TrustError):
    """The set-up or the input is wrong. Trying again will not help until it is changed."""

    code = "config"


def expect(value: T, kind: Any, place: str) -> T:
    """For the likely slips in a call, such as a public key where an identity must sign."""
    if not isinstance(value, kind):
        raise ConfigError(f"{place}: expected {kind.__name__}, not {type(value).__name__}")
    return value


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional feature, so that a missing one says what to install."""
    try:
        yield
    except ImportError as error:
        raise ConfigError(
            f'{error.name or error} is missing: run `pip install ".[{extra}]"` in your clone of sayso',
            code="missing_extra",
        ) from error
