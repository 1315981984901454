"""Agents that find and vet each other. Importing this needs neither the A2A SDK nor Pydantic AI.

Where things are:
- `finding` has `share` and `need`, which introduce the two sides.
- `peer` is the side that calls, and `provider` is the side that is called.
- `vetting` is how each side decides to deal with the other. It asks a `trust`, which may be a policy in
  `english` or an agent with `trust_tools`. It also reads the allow and block `lists` and the peer's
  `standing`.
- `a2a_client` and `a2a_server` carry messages between processes, and `directory` lists agents' `cards`.
"""

from sayso.peers.agent import Agent
from sayso.peers.finding import need, need_async, share
from sayso.peers.peer import Peer
from sayso.peers.trust import set_default_trust
from sayso.peers.trust_tools import (
    check_local_network,
    check_reputation,
    check_whitelist,
    measure_response_time,
    test_capability,
)

__all__ = [
    "Agent", "Peer", "check_local_network", "check_reputation", "check_whitelist", "measure_response_time",
    "need", "need_async", "set_default_trust", "share", "test_capability",
]  # fmt: skip
