"""The tables of the evaluation report."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import asdict

from tagspark.evaluation import published
from tagspark.evaluation.metrics import PRIMARY_MEASURE
from tagspark.evaluation.results import (
    EvaluationResult,
    MetricSummary,
    Scores,
    SystemResult,
)
from tagspark.evaluation.significance import Comparison, format_p_value
from tagspark.report.table import Table, format_percent

format_published = "{:.2f}".format


def is_sweep_variant(system: str) -> bool:
    """Return whether `system` has a non-default value of a swept setting, as `similar-users[tf=log]` does."""
    return "[" in system


def sort_systems(scores: Scores) -> dict[str, SystemResult]:
    return dict(sorted(scores.systems.items(), key=lambda item: -item[1].get_mean(PRIMARY_MEASURE)))


def format_bucket(bucket: int) -> str:
    return "1" if bucket == 0 else f"{2**bucket:,}–{2 ** (bucket + 1) - 1:,}"


def get_precision_cells(summary: MetricSummary) -> dict[str, Any]:
    margin = {"95%": summary.get_margin(PRIMARY_MEASURE)}
    return _get_means(summary, ("P@1", PRIMARY_MEASURE)) | margin | _get_means(summary, ("P@10", "P@20"))


def get_comparison_cells(comparisons: Mapping[str, Comparison], baseline: str) -> dict[str, float | None]:
    comparison = comparisons.get(PRIMARY_MEASURE)
    difference, p_value = (comparison.difference, comparison.p_holm) if comparison else (None, None)
    return {f"{PRIMARY_MEASURE} vs {baseline}": difference, "p": p_value}


def get_comparison_formatters(baseline: str) -> dict[str, Any]:
    return {
        "95%": "± {:.3f}".format,
        f"{PRIMARY_MEASURE} vs {baseline}": "{:+.3f}".format,
        "p": format_p_value,
    }


def build_main_table(scores: Scores) -> Table:
    rows = [
        {"system": name, **get_precision_cells(system)}
        | {"R@20": system.get_mean("R@20"), "answered": system.answered_count}
        | get_comparison_cells(system.versus_baseline, scores.baseline)
        for name, system in sort_systems(scores).items()
    ]
    note = (
        "P@k is the fraction of the top k suggestions that are ground-truth tags; R@k is the fraction of the "
        "ground-truth tags in the top k. p is from a paired t-test, with Holm's correction across systems."
    )
    formatters, measures = get_comparison_formatters(scores.baseline), ("P@1", "P@5", "P@10", "P@20", "R@20")
    return Table("systems", "Precision and recall", rows, note, formatters, measures)


def build_verdict_table(scores: Scores) -> Table:
    selected = scores.verdict.system
    rows = [
        {"system": name}
        | get_comparison_cells({PRIMARY_MEASURE: comparison}, selected)
        | {"95%": comparison.margin}
        for name in sort_systems(scores)
        if (comparison := scores.verdict.comparisons.get(name))
    ]
    note = "The paired tests behind the verdict. Only p has Holm's correction."
    return Table(
        "verdict", f"Each system against {selected}", rows, note, get_comparison_formatters(selected)
    )


def build_metrics_table(scores: Scores) -> Table:
    measures = ("nDCG@10", "MAP@20", "MRR@20", "F1@5", "success@5", "new P@5")
    rows = [
        {"system": name, **_get_means(system, measures)}
        | {"new R@20": system.new_recall and system.new_recall[-1], "coverage": system.coverage[-1]}
        for name, system in sort_systems(scores).items()
    ]
    note = (
        f"“New” counts only hits on tags that the user had never used: {scores.novel_fraction:.0%} of the "
        "ground-truth tags. Coverage is the fraction of the shared vocabulary suggested for any query."
    )
    highlighted_columns = (*measures, "new R@20", "coverage")
    return Table("metrics", "Other metrics", rows, note, {"coverage": format_percent}, highlighted_columns)


def build_effort_table(result: EvaluationResult) -> Table:
    rows = [
        {"system": name, "tags not typed": effort.accepted_fraction}
        | {"95%": effort.margin, "photos": effort.query_count}
        for name, effort in result.effort.items()
    ]
    note = (
        "A simulated user starts from an empty form, accepts a correct suggestion among the top five or "
        "else types a tag, and gets new suggestions after each step."
    )
    formatters = {"tags not typed": format_percent, "95%": "± {:.1%}".format}
    return Table("effort", "Tagging effort", rows, note, formatters, ["tags not typed"])


def build_bucket_table(scores: Scores, systems: list[str]) -> Table:
    rows = [
        {"user's tag sets": format_bucket(buckets[0].bucket), "queries": buckets[0].query_count}
        | {name: bucket.get_mean(PRIMARY_MEASURE) for name, bucket in zip(systems, buckets, strict=True)}
        for buckets in zip(*(scores.systems[name].buckets for name in systems), strict=True)
    ]
    return Table("buckets", f"{PRIMARY_MEASURE} by activity", rows)


def build_blend_table(result: EvaluationResult) -> Table:
    rows = [
        {"blend": name, "λ": blend.weight} | _get_means(result.systems[name], ("P@1", "P@5", "P@10", "P@20"))
        for name, blend in result.blends.items()
    ]
    return Table("blends", "The blends at their λ", rows, formatters={"λ": "{:g}".format})


def build_alpha_table(harmony: Mapping[str, Any]) -> Table:
    """Summarise the result of the `harmony` job, without the tags that it names."""
    quantiles = ("lower_quartile", "median", "upper_quartile")
    rows = [
        {"α of each": name, "with enough data": harmony[key]["enough_data"]}
        | {quantile.replace("_", " "): harmony[key][quantile] for quantile in quantiles}
        for key, name in (("tags", "tag"), ("users", "user"))
    ]
    note = (
        f"Fitted in the {harmony['form']} form, with n = {harmony['tags']['n']} for tags. At α = 0, "
        "repeats of a tag are independent; the higher α is, the less each repeat counts."
    )
    return Table("alpha", "Harmony", rows, note)


def build_published_table(result: EvaluationResult) -> Table:
    min_tags = 4 if result.settings["evaluate.min_tags"] <= 4 else 10
    published_results = published.RESULTS_WITH_4_TAGS if min_tags == 4 else published.RESULTS
    rows = []
    for name in filter(result.systems.__contains__, published_results):
        row: dict[str, Any] = {"system": name}
        for measure, value in published_results[name].items():
            row |= {measure: result.systems[name].get_mean(measure), f"published {measure}": value}
        rows.append(row)
    note = (
        f"Garg and Weber (2008) held out sets of at least {min_tags} tags of 84,547 Flickr users, "
        "with the first two as input. The corpus differs: compare the order of the systems, not the values."
    )
    formatters = {f"published {measure}": format_published for measure in published_results["profile"]}
    return Table("published", "Comparison with the published results", rows, note, formatters)


def build_long_tables(result: EvaluationResult) -> list[Table]:
    """Return all values in long format, for download only."""
    metric_rows, test_rows, blend_rows = [], [], []
    for name, system in result.systems.items():
        for bucket, summary in [("all", system), *((summary.bucket, summary) for summary in system.buckets)]:
            metric_rows += [
                {
                    "system": name,
                    "bucket": bucket,
                    "metric": metric,
                    "k": k,
                    "mean": mean,
                    "standard_error": error,
                }
                for metric, errors in summary.standard_error.items()
                for k, (mean, error) in enumerate(zip(getattr(summary, metric), errors, strict=True), 1)
            ]
        for measure, interval in system.interval.items():
            low, high = interval or (None, None)
            row = {
                "system": name,
                "measure": measure,
                "mean": system.get_mean(measure),
                "low": low,
                "high": high,
            }
            comparison = system.versus_baseline.get(measure)
            test_rows.append(row | (asdict(comparison) if comparison else {}))
    for name, blend in result.blends.items():
        for split, curve in (("validation", blend.validation), ("test", blend.test)):
            blend_rows += [
                {"blend": name, "queries": split, "λ": weight} | {f"P@{k}": p for k, p in enumerate(row, 1)}
                for weight, row in (zip(curve.weights, curve.precision, strict=True) if curve else ())
            ]
    return [
        Table("curves", "every metric at every k", metric_rows),
        Table("tests", "intervals and paired tests", test_rows),
        Table("blend-curves", "P@k at every λ", blend_rows),
    ]


def _get_means(summary: MetricSummary, measures: Iterable[str]) -> dict[str, Any]:
    return {measure: summary.get_mean(measure) for measure in measures}
