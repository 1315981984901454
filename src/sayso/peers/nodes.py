"""Using peers as the nodes of a cross-node run.

The peer does the work, but it never inspects its own work: a shell that we control does that.
"""

from collections.abc import Mapping, Sequence
from ipaddress import ip_address
from typing import Any

from sayso.crossnode import Job, Node, Reply
from sayso.errors import ConfigError
from sayso.peers.peer import Peer, connection_of


def as_node(peer: Peer, prefix: str | Sequence[str] = ()) -> Node:
    """Make a cross-node `Node` whose tasks a peer does.

    Args:
        peer: What `need` returned. Its tool takes any of `prompt`, `command` and `folder` by name, or else
            the prompt as its first argument.
        prefix: The command that reaches a shell on the peer's machine, such as "ssh HOST". That shell
            inspects what the peer did.

    Raises:
        ConfigError: The peer is on another machine, and there is no `prefix`.
    """
    connection = connection_of(peer)
    skill = connection.matched
    address = connection.link.seen.address
    # If we inspected the wrong machine, honest work would look like a lie.
    if address and not (prefix or ip_address(address).is_loopback):
        raise ConfigError(f"{peer.name} is on another machine: give a shell there, as in URL='ssh HOST'")

    def work(job: Job) -> Any:
        named = {name: value for name, value in job._asdict().items() if name in skill.parameters}
        reply = peer[skill.name](**(named or skill.arguments(f"In the folder {job.folder}: {job.prompt}")))
        return Reply(True, str(reply)) if isinstance(reply, str | int | float) else reply

    return Node(f"{peer.name} at {peer.card.url}" if peer.card.url else peer.name, prefix, work)


def note_trial(peer: Peer, trial: Mapping[str, Any]) -> None:
    """End the peer's standing if the trial found that it claimed a false success."""
    connection = connection_of(peer)
    standing = connection.suppliers[connection.matched.name].standing
    if standing and trial["outcome"] == "false_success":
        standing.end(f"a false success in the cross-node task {trial['task']}")
