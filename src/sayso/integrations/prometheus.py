"""Prometheus metrics that say how long grants have left, so that an alert comes before a service stops."""

from collections.abc import Iterator

from sayso.errors import needs_extra
from sayso.integrations.remote_callers import Callers
from sayso.oversight.grant_file import seconds_left

with needs_extra("server"):
    from prometheus_client.core import GaugeMetricFamily
    from prometheus_client.registry import Collector


class GrantExpiry(Collector):
    """Reports on each `GrantFile` of this process. A server also passes its `callers`.

    Example:
        prometheus_client.REGISTRY.register(GrantExpiry())
    """

    def __init__(self, callers: Callers | None = None) -> None:
        self._callers = callers

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """The gauges as they are now. Each is negative once its grant has expired."""
        yield _gauge("sayso_grant_seconds_left", "Until the grant in a file expires.", "file", seconds_left())
        if self._callers:
            meaning = "Until the last of the grants that an agent has shown to this worker expires."
            yield _gauge("sayso_caller_seconds_left", meaning, "agent", self._callers.seconds_left())


def _gauge(name: str, meaning: str, label: str, values: dict[str, float]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
