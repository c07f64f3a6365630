"""The report's tables of `ranked`: by what a query has, by minimum score, and its calibration."""

from typing import Any

from tagspark.evaluation.results import ConditionResult, EvaluationResult
from tagspark.report.evaluation_tables import get_precision_cells
from tagspark.report.table import Table


def format_condition(condition: ConditionResult) -> str:
    count = condition.input_count
    return (
        f"{count or 'no'} input tag{'s' * (count != 1)}, {'with' if condition.with_context else 'no'} context"
    )


def build_condition_table(result: EvaluationResult) -> Table:
    rows = [
        {
            "query": format_condition(condition),
            **get_precision_cells(condition),
            "calibration error": condition.calibration_error,
        }
        for condition in result.conditions
    ]
    note = (
        "Every row has the same photos and model. Context is the title, description, times and location. "
        "The calibration error is the mean distance of score from hit rate, over the top 10 in 10 bins."
    )
    return Table("conditions", "ranked by what a query has", rows, note, {"95%": "± {:.3f}".format})


def select_threshold_conditions(result: EvaluationResult) -> dict[str, ConditionResult]:
    """Return the conditions with the test queries' context, by the state of the photo."""
    return {
        "partly tagged" if condition.input_count else "untagged": condition
        for condition in reversed(result.conditions)
        if condition.with_context == result.conditions[0].with_context
    }


def build_threshold_table(result: EvaluationResult) -> Table:
    rows: dict[float, dict[str, Any]] = {}
    for name, condition in select_threshold_conditions(result).items():
        for threshold in condition.thresholds:
            row = rows.setdefault(threshold.min_score, {"--min-score": f"{threshold.min_score:g}"})
            row |= {f"{name}: precision": threshold.precision, f"{name}: recall": threshold.recall}
    note = (
        "What recommend --min-score would keep of each photo's top 20, pooled over the test photos. "
        "A suggestion counts as right only if the owner chose it. An empty cell has no suggestion."
    )
    return Table("thresholds", "ranked by minimum score", list(rows.values()), note)


def build_calibration_table(result: EvaluationResult) -> Table:
    bin_rows = [
        {"query": format_condition(condition)} | row
        for condition in result.conditions
        for row in condition.calibration
    ]
    return Table("calibration", "the calibration", bin_rows)
