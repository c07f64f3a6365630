"""`ranked` on the test photos with and without input tags and context: quality, calibration, thresholds."""

import itertools

import numpy as np
import pandas as pd

from tagspark.config import Settings
from tagspark.evaluation.experiment import Experiment, answer_queries
from tagspark.evaluation.protocols import build_test_queries, has_context
from tagspark.evaluation.results import ConditionResult, ThresholdResult, summarize_precision
from tagspark.evaluation.run_metrics import compute_calibration, match_tags
from tagspark.scoring.registry import RANKED

_MIN_SCORES = [step / 10 for step in range(1, 10)]


def measure_conditions(experiment: Experiment, settings: Settings) -> list[ConditionResult]:
    """Return a result for each condition, starting with that of the test queries."""
    if RANKED not in experiment.systems:
        return []
    context_options = (True, False) if any(map(has_context, experiment.query_rows)) else (False,)
    conditions = list(itertools.product(dict.fromkeys((settings.evaluate.given, 0)), context_options))
    query_lists = [experiment.query_rows] + [
        [
            row | {"query_id": f"{index}-{row['query_id']}"}
            for row in build_test_queries(experiment.sample, *condition)
        ]
        for index, condition in enumerate(conditions[1:])
    ]
    run = experiment.run[experiment.run["system"] == RANKED]
    if other_queries := list(itertools.chain(*query_lists[1:])):
        run = pd.concat([run, answer_queries(experiment.model, other_queries, [RANKED], {}).to_pandas()])
    return [
        summarize_condition(queries, run[run["query_id"].isin(queries["query_id"])], *condition)
        for queries, condition in zip(map(pd.DataFrame, query_lists), conditions, strict=True)
    ]


def summarize_condition(
    queries: pd.DataFrame, run: pd.DataFrame, input_count: int, with_context: bool
) -> ConditionResult:
    hits, label_count = match_tags(queries, run), int(queries["hidden"].map(len).sum())
    kept_hits = {min_score: hits[run["score"].to_numpy() >= min_score] for min_score in _MIN_SCORES}
    bins = compute_calibration(queries, run)
    errors, counts = [abs(row["predicted"] - row["observed"]) for row in bins], [row["count"] for row in bins]
    return ConditionResult(
        **summarize_precision(queries, run),
        input_count=input_count,
        with_context=with_context,
        calibration=bins,
        calibration_error=float(np.average(errors, weights=counts)) if bins else None,
        thresholds=[
            ThresholdResult(
                min_score,
                precision=float(kept.mean()) if len(kept) else None,
                recall=int(kept.sum()) / label_count,
                suggestion_count=len(kept),
            )
            for min_score, kept in kept_hits.items()
        ],
    )
