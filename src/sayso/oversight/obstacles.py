"""Why a held call could not run even if it were approved.

This only informs approvers. The pipeline checks every limit again when an approval is used.
"""

from functools import lru_cache

from sayso.authority.chain import Chain
from sayso.oversight.holds import Hold, Obstacle
from sayso.recording.recorder import Recorder
from sayso.recording.revocations import Audience, rejection_facts


class Obstacles:
    """Judges the holds of one ledger. Refresh the recorder's `stops` first."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.chain = lru_cache(maxsize=1024)(lambda link: recorder.ledger.chain(link))

    def current_chain(self, link: str, now: float) -> Chain:
        """The chain that ends in this link, or if that no longer works, its latest renewal that does."""
        chain: Chain = self.chain(link)
        if self.of_chain(chain, now) is None:
            return chain
        for fact in reversed(self._recorder.ledger.store.facts(f"renewed:{chain.lineage}:")):
            renewal: Chain = self.chain(fact.key.rpartition(":")[2])
            if self.of_chain(renewal, now) is None:
                return renewal
        return chain

    def of_chain(self, chain: Chain, now: float) -> Obstacle | None:
        """Why no call can run under this chain."""
        if stopped := self._recorder.stops.revocations.stopping(chain):
            link, by = stopped
            return Obstacle("revoked", f"{by.name} revoked the grant to {link.holder.name}")
        if now >= (chain.limits.expires or now):
            return Obstacle("expired", "its grant has expired")
        return None

    def may_move_to_new_key(self, hold: Hold) -> bool:
        """Whether only the agent's key is revoked. Its grant may have a renewal that is not on record yet."""
        chain: Chain = self.chain(hold.link)
        revoked = self._recorder.stops.revoked_ids
        named = {id for link in chain for id in (link.id, link.lineage, link.holder.id) if id in revoked}
        return named == {chain[0].holder.id}

    def of_hold(self, hold: Hold, now: float) -> Obstacle | None:
        """Why this call could not run now."""
        if obstacle := self.of_chain(self.current_chain(hold.link, now), now):
            if obstacle.code == "revoked" and self.may_move_to_new_key(hold):
                condition = "so it needs a grant that was renewed to another key"
                return Obstacle("revoked", f"the agent's key is revoked, {condition}")
            return obstacle
        audience = audience_of(hold)
        for rejection in self._recorder.stops.rejections(hold.spellings):
            if rejection.hold != hold.id and rejection.refuses(audience):
                return Obstacle("rejected", f"the same call was rejected as {rejection.hold}")
        counter = self._recorder.ledger.store.counter
        if any(counter(name) > most for name, most in hold.affordable.items()):
            return Obstacle("budget", "the budget that it was held under can no longer pay for it")
        return None


def audience_of(hold: Hold) -> Audience:
    """The user and the conversation that a hold belongs to."""
    return Audience(hold.user, hold.trace if hold.is_named else "")


def facts_of_rejection(hold: Hold) -> dict[str, bytes]:
    """The facts that put the rejection of this held call in force."""
    audience = audience_of(hold) if hold.v > 1 else None  # everyone who made the call shared a version 1 hold
    return rejection_facts(hold.id, hold.spellings, audience)
