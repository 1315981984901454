"""Revoking a link, or everything that a key holds. Only a key at or above a link may revoke it.

Revoking a link stops its whole line: the links that it renewed, and every renewal of it.
"""

from sayso.authority import jws
from sayso.authority.amounts import ONE
from sayso.authority.chain import Chain
from sayso.authority.grant import Grant
from sayso.authority.keys import Identity, PublicKey
from sayso.authority.people import signer_of
from sayso.authority.request import FRESH
from sayso.authority.revocation import Revocation, may_revoke, sign_revocation
from sayso.errors import Denied
from sayso.ledger.store import Conflict
from sayso.oversight.people import while_enrolled
from sayso.recording.chains import record_chain
from sayso.recording.recorder import Recorder
from sayso.recording.revocations import REVOKED
from sayso.recording.terms import Terms


def revoke(recorder: Recorder, target: Grant | str | PublicKey, by: Identity, reason: str) -> int:
    """Record a revocation and return its entry. As text, `target` is a public key, a grant or a link's id."""
    stopped: Grant | PublicKey
    if isinstance(target, PublicKey) or (isinstance(target, str) and "ed25519" in target[:120]):
        stopped = PublicKey.parse(target)
    elif isinstance(target, str) and "." not in target:
        stopped = recorder.ledger.grant(target)
    else:
        stopped = Grant.parse(target)
    token = sign_revocation(by, revocation_id(stopped), recorder.clock())
    return _record(recorder, stopped, by.public, token, reason, Terms())


def revoke_signed(recorder: Recorder, target: Grant | PublicKey, token: str, reason: str) -> int:
    """Like `revoke`, with a statement that was signed elsewhere within the last minute."""
    statement = jws.payload(token, "revocation", Revocation)
    by, enrolment = signer_of(token, "revocation")
    if statement.target != revocation_id(target):
        raise Denied("the revocation was signed for another grant or key", code="altered")
    # Revoking a key stops the links that were issued until this time, so it must be true.
    if abs(statement.iat - recorder.clock()) > FRESH:
        raise Denied(f"the revocation's time is over {FRESH} s from this server's", code="stale")
    terms = while_enrolled(recorder, enrolment)
    if enrolment:  # a passkey can sign one statement in many ways, and evidence must never change
        once = REVOKED + jws.token_id(token)
        terms.add(marks={once: "1"}, ceilings={once: ONE})
    try:
        return _record(recorder, target, by, token, reason, terms)
    except Conflict:
        raise Denied(
            "this revocation was submitted before, or its signer was removed", code="replayed"
        ) from None


def revocation_id(target: Grant | PublicKey) -> str:
    """What a revocation's statement names: a line of links, or a key."""
    return target.links[-1].lineage if isinstance(target, Grant) else target.id


def _record(
    recorder: Recorder, target: Grant | PublicKey, by: PublicKey, token: str, reason: str, terms: Terms
) -> int:
    fields: dict[str, object] = {"by": by.name}
    link = ""
    if isinstance(target, Grant):
        chain = _revocable_chain(recorder, target, by)
        record_chain(recorder, chain)
        fields["chain"] = chain.names
        link = chain.id
    else:
        _check_may_stop(recorder, target, by)
        fields["holder"] = target.name
    fields["reason"] = reason
    terms.add(facts={REVOKED + jws.token_id(token): token.encode()})
    return recorder.commit(
        "revocation", recorder.actor(link=link), terms, fields, {"target": revocation_id(target)}
    )


def _revocable_chain(recorder: Recorder, grant: Grant, by: PublicKey) -> Chain:
    chain = Chain(grant, [*recorder.roots, *recorder.ledger.roots()])
    if not may_revoke(by, chain.links):
        refusal = f"{by.name} may not revoke the grant to {chain.holder.name}: only a key at or above it may"
        raise recorder.refused("revocation", Denied(refusal, code="not_revoker"), by)
    return chain


def _check_may_stop(recorder: Recorder, holder: PublicKey, by: PublicKey) -> None:
    """Stopping a key also stops the links that no guard has seen yet, since delegation happens offline."""
    is_above_one = any(may_revoke(by, grant.links) for grant in recorder.ledger.held_by(holder))
    if by not in (holder, *recorder.roots) and not is_above_one:
        refusal = f"{by.name} may not stop {holder.name}: it is above none of the grants that this key holds"
        raise recorder.refused("revocation", Denied(refusal, code="not_revoker"), by)
