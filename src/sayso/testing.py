"""pytest fixtures for testing your own policy. Put `pytest_plugins = ["sayso.testing"]` in conftest.py.

The sandbox never reaches your real home, ledger or timestamp authority.

PYTEST_DONT_REWRITE, or pytest warns those who also import this module.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Unpack

import pytest

from sayso import pipeline
from sayso.authority.grant import Grant
from sayso.authority.keys import Identity
from sayso.authority.limits import Request
from sayso.authority.policy import PolicySource
from sayso.authority.times import Duration, instant, seconds
from sayso.errors import Denied
from sayso.guard.guard import Guard
from sayso.guard.run import Acting


class Clock:
    """A sandbox's clock. It stands still until it is moved."""

    def __init__(self) -> None:
        self._now = time.time()

    def __call__(self) -> float:
        return self._now

    def advance(self, by: Duration) -> None:
        """Move the time forward.

        Args:
            by: Seconds, or a duration such as "2h".
        """
        self._now += seconds(by, "advance")

    def set(self, to: str | float | datetime) -> None:
        """Move the time to an instant.

        Args:
            to: A Unix time, a datetime, or its ISO 8601 text. The last two must name their offset.
        """
        self._now = instant(to, "set")


class Sandbox:
    """A throwaway guard, with a human, two agents and a clock. The `sandbox` fixture makes one.

    Args:
        home: An empty folder for its keys and ledger.
        policy: The policy under test.
        **options: More arguments for `Guard`.

    Attributes:
        guard: The guard. It trusts only `human`.
        human: The key that signs grants.
        agent: The key that holds them.
        helper: A second agent, to delegate to.
        clock: The guard's time.

    Example:
        def test_large_refunds_are_refused(sandbox):
            with sandbox.acting(), refused("argument"):
                sandbox.tool("refund")(amount=5000)
    """

    def __init__(self, home: Any, policy: PolicySource | None = None, **options: Any) -> None:
        self.human, self.agent, self.helper = map(Identity.generate, ("human", "agent", "helper"))
        self.clock = Clock()
        options.setdefault("notify", False)  # a test must not page anyone
        self.guard = Guard(home, roots=[self.human.public], policy=policy, clock=self.clock, **options)

    def grant(self, **limits: Unpack[Request]) -> Grant:
        """Issue a grant from the human to the agent, with the policy's limits.

        Args:
            **limits: More limits, as `Grant.issue` takes them. `ttl` is by default the policy's, or else an
                hour.
        """
        policy = self.guard.policy
        limits.setdefault("ttl", (policy and policy.ttl) or "1h")
        return Grant.issue(self.human, to=self.agent.public, policy=policy, now=self.clock(), **limits)

    def acting(self, grant: Grant | None = None, *, task: str = "") -> Acting:
        """Start a run for a `with` block, as whichever of the two agents holds the grant.

        Args:
            grant: By default, a new one with the policy's limits.
            task: The task, as `Guard.acting` takes it.
        """
        grant = grant or self.grant()
        holder = self.helper if grant.holder == self.helper.public else self.agent
        return self.guard.acting(holder, grant, task=task)

    def tool(self, name: str, returns: Any = None) -> Callable[..., Any]:
        """Return a stand-in for a tool, as the policy describes it. It takes any arguments by name.

        Args:
            name: The tool's name.
            returns: What each call that is allowed returns.
        """
        guard = self.guard
        tool = guard.state.tools.get(name) or guard.state.describe(name)

        def stand_in(**given: Any) -> Any:
            return pipeline.call(guard.request(guard.current_run(), tool, given), lambda: returns)

        return stand_in


@contextmanager
def refused(code: str) -> Iterator[pytest.ExceptionInfo[Denied]]:
    """Fail the test unless the `with` block is refused, and for this cause.

    Args:
        code: The `code` that the `Denied` must have, such as "budget" or "held".

    Yields:
        What `pytest.raises` does, so that the test can look at the error.
    """
    __tracebackhide__ = True
    with pytest.raises(Denied) as caught:
        yield caught
    if caught.value.code != code:
        pytest.fail(f"refused as {caught.value.code!r}, not {code!r}: {caught.value}")


@pytest.fixture
def sayso_policy() -> PolicySource | None:
    """Override this fixture to give the sandbox your policy."""
    return None


@pytest.fixture
def sandbox(
    sayso_policy: PolicySource | None,
    tmp_path_factory: pytest.TempPathFactory,
    monkeypatch: pytest.MonkeyPatch,
) -> Iterator[Sandbox]:
    """A `Sandbox` with the policy from the `sayso_policy` fixture, in a temporary home."""
    home = tmp_path_factory.mktemp("sayso")
    monkeypatch.setenv("SAYSO_HOME", str(home))
    for name in ("SAYSO_LEDGER", "SAYSO_TSA"):
        monkeypatch.delenv(name, raising=False)
    made = Sandbox(home, sayso_policy)
    with made.guard:
        yield made
