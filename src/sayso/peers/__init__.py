"""Agents that find and vet each other. Importing this needs neither the A2A SDK nor Pydantic AI.

`finding` introduces the two sides: `peer` calls, and `provider` is called. Each vets the other (`vetting`)
by its `trust`, which may be a policy in `english`, and by its `lists` and the other's `standing`. Between
processes, `a2a_client` and `a2a_server` carry what they say, and `directory` lists their `cards`.
"""

from sayso.peers.agent import Agent
from sayso.peers.finding import need, need_async, share
from sayso.peers.peer import Peer
from sayso.peers.trust import (
    check_local_network,
    check_reputation,
    check_whitelist,
    measure_response_time,
    set_default_trust,
    test_capability,
)

__all__ = [
    "Agent", "Peer", "check_local_network", "check_reputation", "check_whitelist", "measure_response_time",
    "need", "need_async", "set_default_trust", "share", "test_capability",
]  # fmt: skip
