"""Prometheus metrics. No label takes its value from a request.

Counters are summed over the workers through files in PROMETHEUS_MULTIPROC_DIR, which must be set before this
module is imported.
"""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from tagspark.server.service import Service
from tagspark.storage.workspace import parse_id_time

REQUESTS = Counter("tagspark_requests", "HTTP requests.", ["route", "status"])
LATENCY = Histogram(
    "tagspark_request_duration_seconds",
    "The time from a request's headers to the end of its response.",
    ["route"],
    buckets=(0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5),
)
SHOWN_TAGS = Counter("tagspark_shown_tags", "Suggestions that were shown for saved photos.")
ACCEPTED_TAGS = Counter("tagspark_accepted_tags", "Shown suggestions that were accepted.")


class _ModelCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        model_id, has_error = self._service.suggester.model_id, bool(self._service.reload_error)
        age_seconds = time.time() - parse_id_time(model_id)
        yield InfoMetricFamily("tagspark_model", "The model that is served.", {"model": model_id})
        yield GaugeMetricFamily("tagspark_model_age_seconds", "The time since its build began.", age_seconds)
        yield GaugeMetricFamily("tagspark_reload_failed", "1 if the last reload failed.", has_error)


def render_metrics(service: Service) -> bytes:
    """Return the counters of all workers and the model of this one, in Prometheus's text format."""
    registry = CollectorRegistry()
    MultiProcessCollector(registry)
    registry.register(_ModelCollector(service))
    return generate_latest(registry)
