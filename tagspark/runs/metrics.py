"""The metrics of the last `refresh`, as a file for the textfile collector of Prometheus' node exporter."""

import time
from dataclasses import dataclass, field

import msgspec
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from tagspark.runs.record import History, Run
from tagspark.storage.workspace import Workspace

_STATUSES = ("published", "unchanged", "refused", "failed")


@dataclass
class RefreshMetrics:
    status: str = "failed"
    dump_time: float = 0
    """The Unix time of the newest file of the dumps; 0 if unknown."""
    start_time: float = field(default_factory=time.time)

    def write(self, workspace: Workspace, record: Run) -> None:
        """Replace results/refresh.prom. An unchanged run reports the published run's counts and quality."""
        if not workspace.exists():
            return
        measured = (History.read(workspace).published_run if self.status == "unchanged" else None) or record
        counts, quality = msgspec.to_builtins(measured.counts), measured.quality
        registry, end_time = CollectorRegistry(), time.time()

        def add_gauge(name: str, description: str, label: str, values: dict | None) -> None:
            gauge = Gauge(f"tagspark_refresh_{name}", description, ["work", label], registry=registry)
            for key, value in (values or {}).items():
                gauge.labels(workspace.root, key).set(value)

        statuses = {status: status == self.status for status in _STATUSES}
        times = {"start": self.start_time, "end": end_time} | (
            {"dump": self.dump_time} if self.dump_time else {}
        )
        add_gauge("status", "1 for the outcome of the last run.", "status", statuses)
        add_gauge("timestamp_seconds", "When it started and ended, and its dumps changed.", "event", times)
        add_gauge("duration_seconds", "The duration of each stage.", "stage", record.seconds)
        add_gauge("items", "Records read and quarantined; tagged photos kept; users.", "item", counts)
        if quality:
            add_gauge("precision_at_5", "P@5 on held-out queries.", "system", quality.precision)
            add_gauge("precision_at_5_error", "The standard error of P@5.", "system", quality.standard_error)
        workspace.files.write(workspace.path("results", "refresh.prom"), generate_latest(registry))
