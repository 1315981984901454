"""Signed and recorded reports. Anyone can recompute a hash; a signature says whose report it is."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, get_args

import msgspec

from sayso.claims.report import matches_hash
from sayso.errors import ConfigError, Tampered
from sayso.verdict import Status

if TYPE_CHECKING:
    from sayso.authority.keys import Identity, PublicKey
    from sayso.guard.guard import Guard

_KIND = "report"


class _Statement(msgspec.Struct, forbid_unknown_fields=True):
    v: Literal[1]
    evidence_sha256: str
    signer: str


def sign_report(report: Mapping[str, Any], signer: "Identity") -> dict[str, Any]:
    """A copy of `report` with a `signature` over its hash."""
    from sayso.authority import jws

    _vouch(report)
    statement = _Statement(1, report["evidence_sha256"], str(signer.public))
    return {**report, "signature": jws.sign(signer, _KIND, statement)}


def record_report(report: Mapping[str, Any], guard: "Guard") -> int:
    """Put a report's hash and verdict in the ledger, but none of its evidence. Gives the entry's number."""
    _vouch(report)
    summary = {name: report[name] for name in ("format", "ok", "status", "counts") if name in report}
    digest = {"evidence_sha256": report["evidence_sha256"]}
    status = report["status"] if report.get("status") in get_args(Status) else ""
    run = guard.current_run()
    record = run.state.record if run else guard.recorder.record
    return record("report", summary, exact=digest, decision=status)


def verify_report(report: Any, key: "PublicKey | str | None" = None) -> dict[str, Any]:
    """Whether a report is unedited and, if `key` is given, signed by that key.

    Without `key`, `ok` does not say who made the report: a forger can hash and sign a new one.
    """
    try:
        return {"ok": True, "reason": _vouch(report, key)}
    except Tampered as error:
        return {"ok": False, "reason": error.reason}


def _vouch(report: Any, key: "PublicKey | str | None" = None) -> str:
    """What is known of a report, in words. Raises `Tampered` unless it is intact."""
    if not isinstance(report, Mapping) or "evidence_sha256" not in report:
        raise Tampered("this is not a report: it has no evidence_sha256")
    if not matches_hash(report):
        raise Tampered("the report was edited")
    if "signature" not in report:
        if key is None:
            return "the report matches its hash"
        raise Tampered("the report is not signed")
    from sayso.authority import jws
    from sayso.authority.keys import PublicKey

    token = str(report["signature"])
    try:
        statement = jws.payload(token, _KIND, _Statement)
        signer = PublicKey.parse(statement.signer)
    except ConfigError as error:
        raise Tampered(f"the signature is damaged: {error}") from None
    if statement.evidence_sha256 != report["evidence_sha256"] or not jws.signed_by(token, signer):
        raise Tampered("the signature does not match the report")
    if key is None:
        return "the report matches its hash; who signed it was not checked"
    if (trusted := PublicKey.parse(key)) != signer:
        raise Tampered(f"the report is signed by another key than {trusted}")
    return f"the report is unedited, and signed by {trusted}"
