"""Reports: the verdicts on a batch of claims, under one hash.

A report holds only values that every JSON tool writes back the same, so its hash survives being passed
around.
"""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

import msgspec

from sayso.claims.claim import Claim, Probe, examine
from sayso.claims.compare import brief
from sayso.errors import ConfigError
from sayso.verdict import Verdict, combine

FORMAT = "sayso.claims/1"
_LONGEST = 1000
_WIDEST = 100
_DEEPEST = 6

# Far faster than a general RFC 8785 encoder, and the same bytes for the values that `portable` lets through.
encode = msgspec.json.Encoder(order="sorted").encode


def portable(value: Any, depth: int = 0) -> Any:
    """Return a small copy of a value that survives any JSON tool unchanged.

    What is too large, or has no safe JSON form, is described in text instead.
    """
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
            return [portable(item, depth + 1) for item in value]
        if all(type(key) is str and key.isascii() for key in value):
            return {key: portable(item, depth + 1) for key, item in value.items()}
    try:
        return portable(brief(value)[:_LONGEST])
    except ValueError:  # an integer with more digits than Python will print
        return f"<{kind.__name__}>"


def verify_claims(
    claims: Iterable[Claim | Mapping[str, Any]], *, since: float | None = None
) -> dict[str, Any]:
    """Check a batch of claims, and return a report that can be saved as JSON.

    Args:
        claims: `Claim` objects, or mappings of their fields. Only a `Probe` object is run, and no JSON value
            is one.
        since: When the action began, from `action_start`. Probes of changed files need it.

    Returns:
        A mapping with `ok`, the worst `status`, `counts` by status, a row for each of the `claims`, and
            `evidence_sha256`, a hash of all that. An empty batch is `unverified`.

    Raises:
        ConfigError: `claims` is not a list or another iterable of claims, or a claim's text is not a string.

    Example:
        report = verify_claims([{"text": "it passed", "observed": 0, "predicate": "rc_zero"}])
        assert report["ok"]
    """
    if isinstance(claims, str | bytes | Mapping) or not isinstance(claims, Iterable):
        raise ConfigError(f"claims must be a list, not {brief(claims)}")
    rows = []
    counts = {"confirmed": 0, "refuted": 0, "unverified": 0}
    first: dict[str, Verdict] = {}
    for number, item in enumerate(claims, 1):
        claim, verdict, observed = examine(item, since)
        if not isinstance(claim.text, str):
            raise ConfigError(f'claim {number}: "text" must be a string, not {brief(claim.text)}')
        name = claim.predicate
        row = {
            "text": portable(claim.text),
            "predicate": portable(getattr(name, "__name__", "custom") if callable(name) else name),
            "observed": portable(observed),
            "expected": portable(claim.expected),
            "evidence": "none" if observed is None else "handed",
            "status": verdict.status,
            "reason": portable(str(verdict.reason)[:_LONGEST]),
        }
        if isinstance(claim.observed, Probe):
            row["evidence"] = "none" if observed is None else "observed"
            row["probe"] = portable(claim.observed.describe()[:_LONGEST])
        rows.append(row)
        counts[verdict.status] += 1
        first.setdefault(verdict.status, verdict)
    worst = combine(first.values())
    report = {"format": FORMAT, "ok": worst.ok, "status": worst.status, "counts": counts, "claims": rows}
    return report | {"evidence_sha256": sha256(encode(report)).hexdigest()}


def matches_hash(report: Mapping[str, Any]) -> bool:
    """Whether a report's contents still have the hash that it states."""
    body = {key: value for key, value in report.items() if key not in ("evidence_sha256", "signature")}
    try:
        data = encode(body)
        # Reading it back catches an edit that encodes as the original did, such as NaN for null.
        return (sha256(data).hexdigest(), msgspec.json.decode(data)) == (report["evidence_sha256"], body)
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        return False
