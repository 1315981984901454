"""Reports: the verdicts on a batch of claims, under one hash."""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

import msgspec

from sayso.claims.claim import Claim, Probe, examine
from sayso.claims.compare import brief
from sayso.errors import ConfigError
from sayso.verdict import Verdict, combine

FORMAT = "sayso.claims/1"
_LONGEST, _WIDEST, _DEEPEST = 1000, 100, 6

# Far faster than a general RFC 8785 encoder, and the same bytes for the values that `plain` lets through.
encode = msgspec.json.Encoder(order="sorted").encode


def plain(value: Any, depth: int = 0) -> Any:
    """A small copy of `value` that survives any JSON tool unchanged. The rest is described in text."""
    kind = type(value)
    if kind is str and len(value) <= _LONGEST:
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if value is None or kind is bool or (kind is int and abs(value) < 2**53):
        return value
    if kind is float and (value == 0 or 1e-4 <= abs(value) < 2**53):
        return int(value) if value.is_integer() else value
    if isinstance(value, str | bytes):
        data = value if isinstance(value, bytes) else value.encode(errors="backslashreplace")
        return f"<{len(data)} bytes, sha256:{sha256(data).hexdigest()}>"
    if kind in (list, tuple, dict) and depth < _DEEPEST and len(value) <= _WIDEST:
        if kind is not dict:
            return [plain(item, depth + 1) for item in value]
        if all(type(key) is str and key.isascii() for key in value):
            return {key: plain(item, depth + 1) for key, item in value.items()}
    try:
        return plain(brief(value)[:_LONGEST])
    except ValueError:  # an integer with more digits than Python will print
        return f"<{kind.__name__}>"


def verify_claims(
    claims: Iterable[Claim | Mapping[str, Any]], *, since: float | None = None
) -> dict[str, Any]:
    """Check claims and return a JSON-ready report. Only a `Probe` object runs; no JSON value is one."""
    if isinstance(claims, str | bytes | Mapping) or not isinstance(claims, Iterable):
        raise ConfigError(f"claims must be a list, not {brief(claims)}")
    rows = []
    counts = {"confirmed": 0, "refuted": 0, "unverified": 0}
    first: dict[str, Verdict] = {}
    for item in claims:
        claim, verdict, observed = examine(item, since)
        name = claim.predicate
        row = {
            "text": plain(claim.text),
            "predicate": plain(getattr(name, "__name__", "custom") if callable(name) else name),
            "observed": plain(observed),
            "expected": plain(claim.expected),
            "evidence": "none" if observed is None else "handed",
            "status": verdict.status,
            "reason": plain(str(verdict.reason)[:_LONGEST]),
        }
        if isinstance(claim.observed, Probe):
            row["evidence"] = "none" if observed is None else "observed"
            row["probe"] = plain(claim.observed.describe()[:_LONGEST])
        rows.append(row)
        counts[verdict.status] += 1
        first.setdefault(verdict.status, verdict)
    worst = combine(first.values())
    report = {"format": FORMAT, "ok": worst.ok, "status": worst.status, "counts": counts, "claims": rows}
    return report | {"evidence_sha256": sha256(encode(report)).hexdigest()}


def matches_hash(report: Mapping[str, Any]) -> bool:
    body = {key: value for key, value in report.items() if key not in ("evidence_sha256", "signature")}
    try:
        data = encode(body)
        # Reading it back catches an edit that encodes as the original did, such as NaN for null.
        return (sha256(data).hexdigest(), msgspec.json.decode(data)) == (report["evidence_sha256"], body)
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        return False
