"""Peers as the nodes of a cross-node run."""

from collections.abc import Mapping, Sequence
from ipaddress import ip_address
from typing import Any

from sayso.crossnode import Job, Node, Reply
from sayso.errors import ConfigError
from sayso.peers.peer import Peer


def as_node(peer: Peer, prefix: str | Sequence[str] = ()) -> Node:
    """The peer does each task, and the shell behind `prefix` inspects what it did.

    Its tool takes any of `prompt`, `command` and `folder` by name, or else the prompt as its first argument.
    """
    skill, address = peer._connection.matched, peer._connection.link.seen.address
    if address and not (prefix or ip_address(address).is_loopback):  # or honest work would look like a lie
        raise ConfigError(f"{peer.name} is on another machine: give a shell there, as in URL='ssh HOST'")

    def work(job: Job) -> Any:
        named = {name: value for name, value in job._asdict().items() if name in skill.parameters}
        reply = peer[skill.name](**(named or skill.arguments(f"In the folder {job.folder}: {job.prompt}")))
        return Reply(True, str(reply)) if isinstance(reply, str | int | float) else reply

    return Node(f"{peer.name} at {peer.card.url}" if peer.card.url else peer.name, prefix, work)


def note_trial(peer: Peer, trial: Mapping[str, Any]) -> None:
    """A false success that the harness finds ends the peer's standing, like any other."""
    standing = peer._connection.suppliers[peer._connection.matched.name].standing
    if standing and trial["outcome"] == "false_success":
        standing.end(f"a false success in the cross-node task {trial['task']}")
