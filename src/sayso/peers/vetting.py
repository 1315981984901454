"""Vetting: measuring the other side, and recording the decision to deal with it. Both sides use this.

The block list and the signature are checked before any trust is asked, so no trust can overrule them. A
vetting that fails or raises is a refusal. Every decision is on record.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from hashlib import sha256
from typing import Any, NamedTuple

from sayso import pipeline
from sayso.authority.grant import Grant
from sayso.authority.keys import PublicKey
from sayso.authority.refusals import Refusal
from sayso.errors import ConfigError, Denied, TrustError
from sayso.guard.guard import Guard
from sayso.guard.run import current_run
from sayso.outbound import assigned
from sayso.peers.cards import Test
from sayso.peers.lists import BLOCKED, TRUSTED, Seen, listed
from sayso.peers.standing import Standing
from sayso.verdict import Verdict

STANDS = 600  # seconds for which a vetting stands, if nothing that it rested on changes
vetting: ContextVar["Candidate"] = ContextVar("sayso_candidate")


class Trust(NamedTuple):
    """A rule for whom to deal with. `judge` gives the verdict on a candidate."""

    name: str
    judge: Callable[["Candidate"], Verdict]
    tests: Sequence[Test] = ()  # the tests that the rule itself sets
    weighs_grants: bool = False

    def roots(self, guard: Guard, asker: PublicKey) -> list[str]:
        """Name the humans whose grants it would weigh, as digests that only `asker` can use."""
        return [_root_token(root, asker) for root in guard.roots] if self.weighs_grants else []


def _root_token(root: PublicKey, asker: PublicKey) -> str:
    return sha256(root.raw + asker.raw).hexdigest()


def shown(grant: Grant | None, roots: Sequence[str], asker: PublicKey | None) -> str:
    """Return the grant's text if `asker` already knows its human's key, or else an empty string.

    Anyone who sees a grant can read its limits, so strangers are not shown it.
    """
    return str(grant) if grant and asker and _root_token(grant.links[0].issuer, asker) in roots else ""


def refused(guard: Guard, reason: str, code: str, peer: PublicKey | None = None) -> Denied:
    """Record a refusal to deal with a peer, and return the error to raise."""
    return guard.recorder.refused("vetting", Denied(reason, code=code), peer or guard.home.identity)


def host_refusal(url: str) -> Refusal | None:
    """Return why the current run's grant forbids dialling a peer at `url`, or None if it does not."""
    run = current_run()
    if not (run and url):
        return None
    return run.state.grant.rules.url_refusal(url, f"a peer at {url}")


class Candidate(ABC):
    """A peer that is being vetted.

    A trust tool gets it as `agent`. It is measured lazily, so a test runs only if the trust asks about it.
    """

    tools = ""  # the digest of its card, if it is a provider

    def __init__(
        self, guard: Guard, seen: Seen, capability: str, tests: Sequence[Test], timeout: float
    ) -> None:
        self.guard = guard
        self.seen = seen
        self.capability = capability
        self.tests = tests
        self.timeout = timeout
        self.key = seen.key
        self.name = seen.key.name if seen.key else seen.host  # a name proves nothing
        self.standing = seen.key and Standing(guard, seen.key, capability)
        self._grant: Grant | None = None
        self._results: dict[str, bool] = {}
        self._accepted: tuple[object, float] = None, 0
        self._slowest = 0.0
        self._era = 0

    @abstractmethod
    def _greet(self, trust: Trust) -> tuple[str, float]:
        """Have it prove its key. Return the grant that it shows, and the seconds that it took."""

    @abstractmethod
    def _try_out(self, test_input: Any, verb: str) -> tuple[Any, float]:
        """Return its reply to a test input, and the seconds that it took."""

    def ask(self, test_input: Any, verb: str = "") -> Any:
        """Return the peer's reply to a test input. A failure to answer counts toward its time too.

        Args:
            test_input: The first argument of its tool, or a mapping of all the arguments.
            verb: A word that picks another of its tools.

        Raises:
            Denied: The tool is a write, or the peer refused.
        """
        began = time.perf_counter()
        try:
            reply, seconds = self._try_out(test_input, verb)
        except Exception as error:
            late = getattr(error, "code", "") == "timeout"
            self._slowest = max(self._slowest, math.inf if late else time.perf_counter() - began)
            raise
        self._slowest = max(self._slowest, seconds)
        return reply

    def passes(self, test: Test, verb: str = "") -> bool:
        """Whether it passes a test, which runs at most once.

        The reply is never shown to anyone, so it can neither taint a run nor persuade a judge.
        """
        if (name := repr((test, verb))) not in self._results:
            try:
                self._results[name] = test.passes(self.ask(test.input, verb))
            except (Denied, ConfigError):  # no test took place
                raise
            except Exception:
                self._results[name] = False
        return self._results[name]

    def failed_test(self) -> Test | None:
        """Run its tests, and return the first that it fails."""
        return next((test for test in self.tests if not self.passes(test)), None)

    def seconds(self) -> float:
        """Run its tests, and return the time of its slowest answer, to the greeting or to a test."""
        self.failed_test()
        return self._slowest

    def is_on(self, name: str) -> bool:
        """Whether it is on the list with this file name."""
        return self.seen.is_on(self.guard.home.path, name)

    def count(self, what: Any) -> int:
        """Return how many of our recent calls with it were "completed", or "confirmed"."""
        return self.standing.count(what) if self.standing else 0

    def marks(self, status: str, *, own_proof: bool = False) -> dict[str, str]:
        """Return the counters of its standing that a call's outcome raises."""
        return self.standing.marks(self._era, status, own_proof=own_proof) if self.standing else {}

    def human(self) -> PublicKey | None:
        """Return the trusted root from whom it holds a grant that is in force, if there is one."""
        if self._grant:
            with suppress(TrustError):
                grant = self.guard.state.compile(self._grant)
                if grant.chain.holder == self.key and not grant.why_ended(""):
                    return grant.chain.human
        return None

    def _grounds(self, trust: Trust) -> object:
        """Return all that a vetting rests on. The vetting stands only while this stays equal."""
        home = self.guard.home.path
        self._era = self.standing.era() if self.standing else 0
        return trust, listed(home, TRUSTED), listed(home, BLOCKED), self._era, self.human()

    def is_accepted(self, trust: Trust) -> bool:
        """Whether an earlier vetting by this trust still stands."""
        grounds, until = self._accepted
        return self.guard.clock() < until and grounds == self._grounds(trust)

    def vet(self, trust: Trust, objection: Refusal | None = None) -> None:
        """Judge it, and record the reason. Raises `Denied` unless it is accepted."""
        guard = self.guard
        about = {"peer": self.name, "capability": self.capability, "trust": trust.name}
        tool = guard.state.describe("peers.vet", effect="read", content=list(about), register=False)
        exact = {"key": self.seen.fingerprint}
        open_call = pipeline.admit(
            guard.request(None, tool, about, backing="home", objection=objection, exact=exact)
        )
        try:
            with assigned(vetting, self):
                grounds, verdict = self._judge(trust)
        except BaseException as error:
            open_call.fail(error)
            raise
        open_call.finish(verdict.ok, note={"accepted": verdict.ok, "reason": verdict.reason})
        if not verdict.ok:
            raise refused(guard, verdict.reason, "untrusted", self.key)
        self._accepted = grounds, guard.clock() + STANDS

    def _judge(self, trust: Trust) -> tuple[object, Verdict]:
        # The block list and the signature come first, so that no form of trust can overrule them.
        if self.is_on(BLOCKED):
            return None, Verdict("refuted", "it is on the block list")
        try:
            grant, self._slowest = self._greet(trust)
            with suppress(ConfigError):  # it shows none, or something that is no grant
                self._grant = Grant.parse(grant)
            if self.standing:
                self.standing.meet(self.tools, self.seen)
            return self._grounds(trust), trust.judge(self)
        except ConfigError:
            raise
        except TrustError as error:
            return None, Verdict("unverified", error.reason)
        except Exception as error:
            # The error's text may quote the peer. It is kept only if a trust tool misspelled an attribute.
            slip = f": {error}" if isinstance(error, AttributeError) and error.obj is self else ""
            return None, Verdict("unverified", f"vetting raised {type(error).__name__}{slip}")
