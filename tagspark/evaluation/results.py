"""The typed results of an evaluation. Their serialised form is the `--json` document and the stored result.

A list of floats holds a metric at k = 1 … DEPTH. No result contains a tag or a user id.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence, Set
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec import Struct, field

from tagspark.evaluation.effort import Effort
from tagspark.evaluation.metrics import MEASURES, PRIMARY_MEASURE, compute_precision
from tagspark.evaluation.run_metrics import build_rank_matrix, compute_coverage, match_tags
from tagspark.evaluation.significance import (
    Comparison,
    compare_systems,
    compute_interval,
    compute_margin,
    compute_standard_error,
)
from tagspark.evaluation.system_selection import Verdict, select_baseline, select_system
from tagspark.evaluation.tables import EvaluationTables
from tagspark.model.manifest import BlendCurve


class MetricSummary(Struct, kw_only=True):
    """Means over `query_count` queries. Subclasses add a field for each further metric."""

    precision: list[float]
    query_count: int = field(name="queries")
    standard_error: dict[str, list[float]]

    def get_mean(self, measure: str) -> float:
        metric, k = MEASURES[measure]
        return getattr(self, metric)[k - 1]

    def get_margin(self, measure: str) -> float | None:
        metric, k = MEASURES[measure]
        return compute_margin(self.standard_error[metric][k - 1], self.query_count)


class BucketResult(MetricSummary, kw_only=True):
    bucket: int
    recall: list[float]
    answered_count: int = field(name="answered")


class SystemResult(MetricSummary, kw_only=True):
    recall: list[float]
    f1: list[float]
    success: list[float]
    ndcg: list[float]
    map: list[float]
    mrr: list[float]
    new_precision: list[float]
    new_recall: list[float] | None = None
    answered_count: int = field(name="answered")
    coverage: list[float]
    interval: dict[str, tuple[float, float] | None] = {}
    versus_baseline: dict[str, Comparison]
    buckets: list[BucketResult]
    is_external: bool = field(name="outside")


class Scores(Struct, kw_only=True):
    """The part of the result that the test queries and the suggestions determine."""

    query_count: int = field(name="queries")
    user_count: int = field(name="users")
    tags_per_query: float
    novel_fraction: float = field(name="new_share")
    baseline: str
    verdict: Verdict
    systems: dict[str, SystemResult]


class BlendResult(Struct):
    weight: float
    validation: BlendCurve | None
    test: BlendCurve


class ThresholdResult(Struct):
    """Of all suggestions that score at least `min_score`, pooled. `precision` is None without any."""

    min_score: float
    precision: float | None
    recall: float
    suggestion_count: int = field(name="suggestions")


class ConditionResult(MetricSummary, kw_only=True):
    """`ranked` on the test photos, with this number of input tags and with or without their context."""

    input_count: int = field(name="given")
    with_context: bool = field(name="context")
    calibration: list[dict[str, float]]
    calibration_error: float | None
    """The mean of |predicted - observed| over the bins of `calibration`, weighted by their counts."""
    thresholds: list[ThresholdResult]


class SweepPoint(Struct):
    value: int | float | str | None
    systems: dict[str, MetricSummary]


class EvaluationResult(Scores, kw_only=True):
    query_set_id: str = field(name="draw")
    blends: dict[str, BlendResult] = {}
    ranked: dict[str, Any] | None = None
    """The training summary of `ranked`, with "test_calibration" and "calibration_error"."""
    conditions: list[ConditionResult] = []
    effort: dict[str, Effort] = {}
    alpha: float | str | None = None
    caveats: list[str] = []
    version: str
    fingerprint: str | None = None
    """Of the dump files; None for a catalogue table."""
    dump_names: list[str] = field(name="dumps", default_factory=list)
    withheld_settings: list[str] = []
    """The keys that were set, but are not in `settings` since they name a user."""
    blocklist_size: int = field(name="blocklist", default=0)
    settings: dict[str, Any]
    sweeps: dict[str, list[Any]] = {}
    """The values of "tf" and "rank", whose variants are among `systems`."""
    sweep_points: dict[str, list[SweepPoint]] = {}
    """By the dotted key of every other swept setting."""
    report_path: str = field(name="report")
    directory: str = field(name="folder")
    query_file: str
    training_path: str | None = field(name="training", default=None)


def summarize_precision(queries: pd.DataFrame, run: pd.DataFrame) -> dict[str, Any]:
    """Return the constructor arguments of a `MetricSummary` of one system's `run`."""
    values = compute_precision(build_rank_matrix(queries, run, match_tags(queries, run)))
    return {
        "precision": values.mean(axis=0).tolist(),
        "query_count": len(queries),
        "standard_error": {"precision": compute_standard_error(values, queries["user_id"]).tolist()},
    }


def build_scores(
    tables: EvaluationTables,
    summary: pa.Table,
    systems: Sequence[str],
    vocabulary: Set[str],
    external_systems: Collection[str] = (),
) -> tuple[Scores, pd.DataFrame]:
    """Add significance tests and coverage to `summary`, the output of `aggregate_metrics`.

    Returns:
        The scores, and a table of system, query_id, user_id, photo_id, bucket and each of MEASURES.
    """
    rows_by_group: dict[str, dict[Any, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    values: dict[str, dict[str, np.ndarray]] = {measure: {} for measure in MEASURES}
    for row in sorted(summary.to_pylist(), key=lambda row: systems.index(row["system"])):
        rows_by_group[row["system"]][row["bucket"]].append(row)
        for measure, query_values in row["per_query"]:
            values[measure][row["system"]] = np.array(query_values)

    queries, baseline = tables.queries, select_baseline(systems)
    comparisons = {
        measure: compare_systems(values[measure], baseline, queries["user_id"]) for measure in MEASURES
    }
    results = {}
    for system, groups in rows_by_group.items():
        results[system] = result = SystemResult(
            **_get_summary_fields(groups.pop(None)),
            coverage=compute_coverage(tables.get_run(system), vocabulary),
            versus_baseline={name: tests[system] for name, tests in comparisons.items() if system in tests},
            buckets=[
                BucketResult(**_get_summary_fields(rows, ("precision", "recall")), bucket=bucket)
                for bucket, rows in sorted(groups.items())
            ],
            is_external=system in external_systems,
        )
        result.interval = {
            name: compute_interval(result.get_mean(name), result.get_margin(name)) for name in MEASURES
        }

    label_counts = queries["hidden"].map(len)
    scores = Scores(
        query_count=len(queries),
        user_count=queries["user_id"].nunique(),
        tags_per_query=float((queries["tags"].map(len) + label_counts).mean()),
        novel_fraction=float(queries["novel"].map(len).sum() / label_counts.sum()),
        baseline=baseline,
        verdict=select_system(values[PRIMARY_MEASURE], external_systems, queries["user_id"]),
        systems=results,
    )
    keys = queries[["query_id", "user_id", "photo_id", "bucket"]]
    per_query = {
        system: keys.assign(**{name: values[name][system] for name in MEASURES}) for system in systems
    }
    return scores, pd.concat(per_query, names=["system"]).reset_index("system")


def _get_summary_fields(rows: list[dict[str, Any]], metrics: Collection[str] = ()) -> dict[str, Any]:
    """Pivot one system's and bucket's summary rows into constructor arguments. No `metrics` means all."""
    by_metric = {row["metric"]: row for row in rows if not metrics or row["metric"] in metrics}
    return {metric: row["mean"] for metric, row in by_metric.items()} | {
        "query_count": by_metric["precision"]["queries"],
        "answered_count": by_metric["precision"]["answered"],
        "standard_error": {metric: row["standard_error"] for metric, row in by_metric.items()},
    }
