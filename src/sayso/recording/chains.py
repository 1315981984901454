"""Putting a grant on record: its root key and each of its links, the first time that a ledger sees them."""

from contextlib import suppress

from sayso.authority.amounts import ONE
from sayso.authority.chain import Chain
from sayso.authority.exposure import refuse_secrets
from sayso.ledger.store import Conflict
from sayso.recording.recorder import Recorder


def record_chain(recorder: Recorder, chain: Chain, trace_id: str | None = None) -> None:
    """Record whatever part of a verified chain the ledger has not seen.

    Raises `ConfigError`, and records nothing, if a new link holds a secret: a link can never be erased.
    """
    ledger = recorder.ledger
    known = len(chain)
    while known and ledger.fact(f"link:{chain[known - 1].id}") is None:
        known -= 1
    for link in chain.links[known:]:
        refuse_secrets(link.limits)

    root = f"root:{chain.human.id}"
    if not known and ledger.fact(root) is None:
        facts = {root: str(chain.human).encode()}
        recorder.record("root", {"chain": [chain.human.name]}, actor=recorder.actor(trace_id), facts=facts)

    for depth, link in enumerate(chain.links[known:], known + 1):
        key = f"link:{link.id}"
        facts = {key: link.token.encode(), f"holds:{link.holder.id}:{link.id}": b""}
        if link.lineage != link.id:  # so that a waiting call can find the link that has replaced its own
            facts[f"renewed:{link.lineage}:{link.id}"] = b""
        with suppress(Conflict):  # another process recorded it at the same moment
            recorder.record(
                "delegation",
                {"chain": [chain.human.name, *(each.holder.name for each in chain.links[:depth])]},
                actor=recorder.actor(trace_id, link=link.id),
                marks={key: "1"},
                ceilings={key: ONE},
                facts=facts,
            )
