"""Counts, rates and latencies of trials.

Latencies are rounded to two digits before they are counted, so memory does not grow with the trials.
"""

import math
from collections import Counter
from typing import Any

from sayso.claims.report import portable

OUTCOMES = ("passed", "false_success", "failed", "unverified")
_Z = 1.959964  # 95% of a normal distribution lies within this many standard deviations


def rate(hits: int, total: int) -> dict[str, float]:
    """A share with its 95% Wilson interval, which stays honest at 0 and at 100%."""
    if not total:
        return {"rate": 0, "low": 0, "high": 1}
    centre = (hits + _Z**2 / 2) / (total + _Z**2)
    margin = _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    shares = {"rate": hits / total, "low": centre - margin, "high": centre + margin}
    return {name: portable(round(share, 4)) for name, share in shares.items()}


class TrialTally:
    """The outcomes and times of a group of trials."""

    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.milliseconds: Counter[float] = Counter()  # to two digits

    def add(self, outcome: str, milliseconds: float | None) -> None:
        """Count one trial. `milliseconds` is None if the node never attempted it."""
        self.outcomes[outcome] += 1
        if milliseconds is not None:
            self.milliseconds[float(f"{milliseconds:.2g}")] += 1

    def summary(self) -> dict[str, Any]:
        """Return the counts, rates and latencies, as a report gives them."""
        records = self.outcomes.total()
        judged = records - self.outcomes["unverified"]
        return {
            "records": records,
            **{outcome: self.outcomes[outcome] for outcome in OUTCOMES},
            "pass_rate": rate(self.outcomes["passed"], records),
            "false_success_rate": rate(self.outcomes["false_success"], judged),
            "latency_ms": {"p50": self._quantile(0.5), "p95": self._quantile(0.95), "max": self._quantile(1)},
        }

    def _quantile(self, share: float) -> Any:
        left = share * self.milliseconds.total()
        for value, count in sorted(self.milliseconds.items()):
            left -= count
            if left <= 0:
                return portable(value)
        return None
