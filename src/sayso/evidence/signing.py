"""Signed and recorded reports.

Anyone can recompute a hash, so only a signature says whose report it is. An edited report is never signed or
recorded.
"""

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
    """Return a copy of a report with a `signature` over its hash.

    Args:
        report: A report from `verify_claims`, or from a cross-node run.
        signer: The key that signs it.

    Raises:
        Tampered: The report was edited.
    """
    from sayso.authority import jws

    _check_intact(report)
    statement = _Statement(1, report["evidence_sha256"], str(signer.public))
    return {**report, "signature": jws.sign(signer, _KIND, statement)}


def record_report(report: Mapping[str, Any], guard: "Guard") -> int:
    """Put a report's hash and verdict in the ledger, but none of its evidence.

    Args:
        report: A report from `verify_claims`, or from a cross-node run.
        guard: Whose ledger to use. Inside one of its runs, the entry belongs to that run.

    Returns:
        The entry's number.

    Raises:
        Tampered: The report was edited.
    """
    _check_intact(report)
    summary = {name: report[name] for name in ("format", "ok", "status", "counts") if name in report}
    digest = {"evidence_sha256": report["evidence_sha256"]}
    status = report["status"] if report.get("status") in get_args(Status) else ""
    run = guard.current_run()
    record = run.state.record if run else guard.recorder.record
    return record("report", summary, exact=digest, decision=status)


def verify_report(report: Any, key: "PublicKey | str | None" = None) -> dict[str, Any]:
    """Check that a report is unedited and, if `key` is given, that this key signed it.

    Args:
        report: The parsed report.
        key: The public key that you trust. Without it, `ok` does not say who made the report, since a forger
            can hash and sign a new one.

    Returns:
        A mapping with `ok` and a `reason`.

    Example:
        verify_report(sign_report(report, alice), alice.public)["ok"]
    """
    try:
        return {"ok": True, "reason": _check_intact(report, key)}
    except Tampered as error:
        return {"ok": False, "reason": error.reason}


def _check_intact(report: Any, key: "PublicKey | str | None" = None) -> str:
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
