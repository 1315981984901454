"""A claim, the probe that may fetch its evidence, and its verdict.

Evaluating a claim does not raise: whatever goes wrong makes it `unverified`. Only a `Probe` object is ever
run, so a claim that came from JSON cannot run anything.
"""

import sys
import time
from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec import Struct

from sayso.claims.compare import brief
from sayso.claims.predicates import CONFIRMED, PREDICATES, Predicate, mismatch
from sayso.errors import ConfigError
from sayso.verdict import Verdict

MAX_SECONDS = 3600
LONGEST_TICK = 0.02
_NOT_RUN = Verdict("unverified", "its probe did not run: only `sayso verify --run-probes` runs a written one")
_FILE_CLOCK = 5  # Linux's CLOCK_REALTIME_COARSE, which `time` does not name


class Probe(Struct, frozen=True, kw_only=True):
    """Evidence that sayso fetches itself, so that the claimant cannot make it up.

    For a new kind of evidence, subclass this, declare its fields, and define `observe`.

    Args:
        wait: Look again for up to this many seconds, until the claim holds. At most an hour.

    Raises:
        ConfigError: `wait` is out of range.

    Example:
        class QueueLength(Probe, frozen=True):
            name: str

            def observe(self, since):
                return broker.length(self.name)
    """

    reads_file_times: ClassVar[bool] = False
    wait: float = 0

    def __post_init__(self) -> None:
        if not 0 <= self.wait <= MAX_SECONDS:
            raise ConfigError(f"wait must be from 0 to {MAX_SECONDS} seconds")

    def observe(self, since: float | None) -> Any:
        """Look at the world, and return the evidence. An exception makes the claim `unverified`.

        Args:
            since: The Unix time at which the action began, if it is known.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define observe()")

    def describe(self) -> str:
        """Say what is looked at, for reports. The text must hold no secret."""
        return type(self).__name__


class Claim(Struct, frozen=True):
    """A statement that can be checked, by setting evidence against an expected value.

    Args:
        text: The statement in words, for reasons and reports.
        observed: The evidence: a value, or a `Probe` that fetches one.
        expected: The value that the evidence is compared with.
        predicate: How to compare them: a name such as "eq_num", or a function of `(observed, expected)` that
            returns a bool or a `Verdict`.

    Example:
        Claim("the total is right", observed="40.00", expected=40, predicate="eq_num")
    """

    text: str
    observed: Any = None
    expected: Any = None
    predicate: str | Predicate = ""


def action_start() -> float:
    """Return the time to give as `since`. Call it just before the action begins.

    File times lag the clock by up to a tick, so writes just before and just after now would look alike. Once
    a probe that reads file times has been imported, this waits the few milliseconds for the next tick.

    Example:
        since = action_start()
        build()
        evaluate(Claim("it was built", File("app.zip", "changed"), True, "eq"), since=since)
    """
    now = time.time()
    if any(probe.reads_file_times for probe in Probe.__subclasses__()):
        deadline = time.monotonic() + LONGEST_TICK
        while time.monotonic() < deadline:
            if sys.platform == "linux" and time.clock_gettime(_FILE_CLOCK) > now:
                break
            time.sleep(0.0005)
    return now


def evaluate(claim: Claim | Mapping[str, Any], *, since: float | None = None) -> Verdict:
    """Check one claim. Whatever goes wrong makes it `unverified`.

    Args:
        claim: A `Claim`, or a mapping of its fields.
        since: When the action began, from `action_start`. Probes of changed files need it.

    Returns:
        The verdict. Its reason begins with the claim's text.

    Example:
        evaluate(Claim("it exited cleanly", observed=0, predicate="rc_zero")).ok
    """
    read, verdict, _ = examine(claim, since)
    return Verdict(verdict.status, f"{read.text}: {verdict.reason}" if read.text else verdict.reason)


def examine(item: Any, since: float | None) -> tuple[Claim, Verdict, Any]:
    """Return the claim, its verdict and its evidence. What is not a claim at all is `unverified`."""
    if isinstance(item, Claim):
        return item, *_look(item, since)
    if not isinstance(item, (dict, Mapping)):  # a plain dict is recognised faster
        return Claim(""), Verdict("unverified", f"{brief(item)} is not a Claim"), None
    claim = Claim(item.get("text", ""), item.get("observed"), item.get("expected"), item.get("predicate", ""))
    if "probe" in item:
        return claim, _NOT_RUN, None
    return claim, *_look(claim, since)


def _look(claim: Claim, since: float | None) -> tuple[Verdict, Any]:
    """The verdict on `claim`, and the evidence that it rests on."""
    probe = claim.observed
    predicate = claim.predicate
    if isinstance(predicate, str):
        predicate = PREDICATES.get(predicate) or PREDICATES.get(predicate.strip().lower(), predicate)
    if not callable(predicate):
        reason = f"{brief(predicate)} is not a predicate: use one of {', '.join(PREDICATES)}"
        return Verdict("unverified", reason), None if isinstance(probe, Probe) else probe
    if not isinstance(probe, Probe):
        return _apply(predicate, probe, claim.expected), probe
    deadline = time.monotonic() + probe.wait
    pause = 0.01
    while True:
        try:
            observed = probe.observe(since)
            verdict = _apply(predicate, observed, claim.expected)
        except Exception as error:
            observed = None
            verdict = _unverified(error)
        left = deadline - time.monotonic()
        if verdict.ok or left <= 0:
            return verdict, observed
        time.sleep(min(pause, left))
        pause = min(pause * 2, 1)


def _apply(predicate: Predicate, observed: Any, expected: Any) -> Verdict:
    if observed is None:
        return Verdict("unverified", "nothing was observed")
    try:
        answer = predicate(observed, expected)
        if isinstance(answer, bool):
            return CONFIRMED if answer else mismatch(observed, expected)
        if isinstance(answer, Verdict) and answer.status in ("confirmed", "refuted", "unverified"):
            return answer
        return Verdict("unverified", f"the predicate returned {brief(answer)}, not a bool or a Verdict")
    except Exception as error:
        return _unverified(error)


def _unverified(error: Exception) -> Verdict:
    spelled_out = type(error) in (ValueError, ConfigError)
    return Verdict("unverified", str(error) if spelled_out else f"{type(error).__name__}: {error}")
