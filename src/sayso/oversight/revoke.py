"""Revoking a link, or everything that a key holds. Only a key at or above a link may revoke it.

Revoking a link stops its whole line: the links that it renewed, and every renewal of it.
"""

from typing import Any

from sayso.authority import jws
from sayso.authority.chain import Chain
from sayso.authority.grant import Grant
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.revocation import may_revoke, sign_revocation
from sayso.errors import Denied
from sayso.recording.chains import record_chain
from sayso.recording.recorder import Recorder
from sayso.recording.revocations import REVOKED


def revoke(recorder: Recorder, target: Grant | str | PublicKey, by: Identity, reason: str) -> int:
    """Record a revocation and return its entry. As text, `target` is a public key, a grant or a link's id."""
    if isinstance(target, PublicKey) or (isinstance(target, str) and "ed25519" in target[:120]):
        return _revoke_holder(recorder, PublicKey.parse(target), by, reason)
    if isinstance(target, str) and "." not in target:
        return _revoke_link(recorder, recorder.ledger.grant(target), by, reason)
    return _revoke_link(recorder, Grant.parse(target), by, reason)


def _revoke_link(recorder: Recorder, grant: Grant, by: Identity, reason: str) -> int:
    chain = Chain(grant, [*recorder.roots, *recorder.ledger.roots()])
    if not may_revoke(by.public, chain.links):
        refusal = f"{by.name} may not revoke the grant to {chain.holder.name}: only a key at or above it may"
        raise recorder.refused("revocation", Denied(refusal, code="not_revoker"), by)
    record_chain(recorder, chain)
    return _record(recorder, by, chain.lineage, {"chain": chain.names, "reason": reason}, link=chain.id)


def _revoke_holder(recorder: Recorder, holder: PublicKey, by: Identity, reason: str) -> int:
    """This also stops the links that no guard has seen yet, since delegation happens offline."""
    is_above_one = any(may_revoke(by.public, grant.links) for grant in recorder.ledger.held_by(holder))
    if by.public not in (holder, *recorder.roots) and not is_above_one:
        refusal = f"{by.name} may not stop {holder.name}: it is above none of the grants that this key holds"
        raise recorder.refused("revocation", Denied(refusal, code="not_revoker"), by)
    return _record(recorder, by, holder.id, {"holder": holder.name, "reason": reason})


def _record(recorder: Recorder, by: Identity, target: str, fields: dict[str, Any], link: str = "") -> int:
    token = sign_revocation(by, target, recorder.clock())
    return recorder.record(
        "revocation",
        {"by": by.name, **fields},
        exact={"target": target},
        actor=recorder.actor(link=link),
        facts={REVOKED + jws.token_id(token): token.encode()},
    )
