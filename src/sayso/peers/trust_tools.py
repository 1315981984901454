"""The ready-made tools of a trust agent, and how any such tool is called.

A trust tool takes any of these arguments by name:
- `agent`: the peer that is being vetted, as a `Candidate`.
- `agent_id`: the fingerprint of its key.
- `agent_ip`: the address of its connection, or "in-process" or "proxied".
- `test_input` and `expected`: one test.
- `timeout_ms`: the longest time that it may take.

The first three always come from what we measured, never from a model or the peer. A judging model reads each
tool's docstring, so those stay short and do not name them.
"""

from collections.abc import Callable
from typing import Any

from sayso.guard.default import default_guard
from sayso.peers.cards import Test
from sayso.peers.lists import TRUSTED, is_local, listed
from sayso.peers.standing import ENOUGH
from sayso.peers.threads import awaited
from sayso.peers.vetting import Candidate, vetting
from sayso.pipeline import by_name
from sayso.verdict import Verdict

ABOUT_PEER = ("agent", "agent_id", "agent_ip")  # a model may not choose these arguments


def check_whitelist(agent_id: str) -> bool:
    """Whether the peer is on the allow list."""
    peer = vetting.get(None)
    if peer and peer.seen.fingerprint == agent_id:
        return peer.is_on(TRUSTED)
    guard = peer.guard if peer else default_guard()
    return agent_id in listed(guard.home.path, TRUSTED).keys


def test_capability(agent: Candidate, test_input: Any, expected: Any) -> bool:
    """Whether the peer gives the expected reply to an input."""
    given = (test for test in agent.tests if (test.input, test.expected) == (test_input, expected))
    return agent.passes(next(given, Test(test_input, expected)))


vars(test_capability)["__test__"] = False  # or pytest would collect it from users' modules


def measure_response_time(agent: Candidate, timeout_ms: float) -> bool:
    """Whether the peer's slowest answer came within so many milliseconds."""
    return agent.seconds() * 1000 <= timeout_ms


def check_local_network(agent_ip: str) -> bool:
    """Whether the peer is in this process, or at a loopback or private address."""
    return agent_ip == "in-process" or is_local(agent_ip)


def check_reputation(agent_id: str) -> bool:
    """Whether the peer that is being vetted has completed ten of our own calls unrefuted."""
    peer = vetting.get(None)
    return peer is not None and peer.seen.fingerprint == agent_id and peer.count("completed") >= ENOUGH


def measure(tool: Callable[..., Any], peer: Candidate, **chosen: Any) -> Any:
    """Call a trust tool about a peer. `chosen` holds its other arguments. A verdict becomes a bool."""
    address = "proxied" if peer.seen.proxied else peer.seen.address or "in-process"
    known = {"agent": peer, "agent_id": peer.seen.fingerprint, "agent_ip": address}
    answer = awaited(by_name(tool, None, "")(chosen | known))
    return answer.ok if isinstance(answer, Verdict) else answer
