"""pytest fixtures for testing your own policy. Put `pytest_plugins = ["sayso.testing"]` in conftest.py.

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
    """Stands still until it is moved."""

    def __init__(self) -> None:
        self._now = time.time()

    def __call__(self) -> float:
        return self._now

    def advance(self, by: Duration) -> None:
        self._now += seconds(by, "advance")

    def set(self, to: str | float | datetime) -> None:
        self._now = instant(to, "set")


class Sandbox:
    """A throwaway guard that trusts `human`, with two agents and a clock."""

    def __init__(self, home: Any, policy: PolicySource | None = None, **options: Any) -> None:
        self.human, self.agent, self.helper = map(Identity.generate, ("human", "agent", "helper"))
        self.clock = Clock()
        self.guard = Guard(home, roots=[self.human.public], policy=policy, clock=self.clock, **options)

    def grant(self, **limits: Unpack[Request]) -> Grant:
        """From the human to the agent: the policy's limits and these. It lasts an hour unless they say."""
        policy = self.guard.policy
        limits.setdefault("ttl", (policy and policy.ttl) or "1h")
        return Grant.issue(self.human, to=self.agent.public, policy=policy, now=self.clock(), **limits)

    def acting(self, grant: Grant | None = None, *, task: str = "") -> Acting:
        """A run of whichever of the two agents holds the grant."""
        grant = grant or self.grant()
        holder = self.helper if grant.holder == self.helper.public else self.agent
        return self.guard.acting(holder, grant, task=task)

    def tool(self, name: str, returns: Any = None) -> Callable[..., Any]:
        """A stand-in for a tool, as the policy describes it. It takes any arguments by name."""
        guard = self.guard
        tool = guard.state.tools.get(name) or guard.state.describe(name)

        def stand_in(**given: Any) -> Any:
            return pipeline.call(guard.request(guard.current_run(), tool, given), lambda: returns)

        return stand_in


@contextmanager
def refused(code: str) -> Iterator[pytest.ExceptionInfo[Denied]]:
    """Fail the test unless the block is refused, and for this cause."""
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
    """It never reaches your real home, ledger or timestamp authority."""
    home = tmp_path_factory.mktemp("sayso")
    monkeypatch.setenv("SAYSO_HOME", str(home))
    for name in ("SAYSO_LEDGER", "SAYSO_TSA"):
        monkeypatch.delenv(name, raising=False)
    made = Sandbox(home, sayso_policy)
    with made.guard:
        yield made
