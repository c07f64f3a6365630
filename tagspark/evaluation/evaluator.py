"""Scoring of an experiment: all the computation that follows training."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from tagspark.config import Settings
from tagspark.evaluation.aggregation import aggregate_metrics
from tagspark.evaluation.custom_scorers import run_scorer
from tagspark.evaluation.effort import VISIBLE_SUGGESTION_COUNT, Effort, simulate_effort
from tagspark.evaluation.experiment import SUGGESTION_SCHEMA, Experiment
from tagspark.evaluation.external_runs import ExternalRun
from tagspark.evaluation.protocols import has_context
from tagspark.evaluation.redaction import compute_shareable_mask
from tagspark.evaluation.results import BlendResult, ConditionResult, Scores, build_scores
from tagspark.evaluation.tables import EvaluationTables
from tagspark.model.manifest import VOCABULARY_FILE
from tagspark.scoring.query import CONTEXT_FIELDS
from tagspark.suggester import Suggester


def score_experiment(
    experiment: Experiment, tag_sets: DataFrame, settings: Settings, external_runs: Sequence[ExternalRun]
) -> tuple[EvaluationTables, Scores, pd.DataFrame]:
    """Score the experiment's systems and `external_runs` on the same queries.

    Returns:
        The collected tables, and the two results of `build_scores`.
    """
    queries = pd.DataFrame(experiment.query_rows).assign(
        has_context=list(map(has_context, experiment.query_rows))
    )
    runs = [experiment.run, *(run.to_suggestions(queries, settings.tags.clean) for run in external_runs)]
    suggestions = pd.concat(run[SUGGESTION_SCHEMA.names] for run in runs)
    suggestions = suggestions.sort_values(["query_id", "system", "rank"], ignore_index=True)
    table = pa.Table.from_pandas(suggestions, SUGGESTION_SCHEMA)
    run_names = [run.name for run in external_runs]
    systems = experiment.systems + run_names
    summary = aggregate_metrics(experiment.queries, tag_sets.sparkSession.createDataFrame(table), systems)

    vocabulary = set(experiment.model.ship([VOCABULARY_FILE]).open().vocabulary.tags)
    shareable = compute_shareable_mask(suggestions, queries, tag_sets, vocabulary)
    tables = EvaluationTables(queries, table.to_pandas().assign(shareable=shareable))
    return tables, *build_scores(
        tables, summary.toArrow(), systems, vocabulary, [*experiment.scorers, *run_names]
    )


def measure_effort(experiment: Experiment, systems: Sequence[str], settings: Settings) -> dict[str, Effort]:
    """Simulate tagging with each system: a built-in one through the `Suggester` that a form would use."""
    suggester, query_count = Suggester(experiment.model.ship().open()), settings.evaluate.effort_queries
    rows = {row["query_id"]: row for row in experiment.query_rows}

    def suggest_tags(system: str, query_id: str, tags: list[str]) -> list[str]:
        row = rows[query_id]
        if scorer := experiment.scorers.get(system):
            return list(
                run_scorer(system, scorer, [row | {"tags": tags}], settings.tags.clean)["tag"][
                    :VISIBLE_SUGGESTION_COUNT
                ]
            )
        context = {name: row[name] for name in (*CONTEXT_FIELDS, "history") if name in row}
        return [
            item.tag
            for item in suggester.suggest(row["user_id"], tags, system, VISIBLE_SUGGESTION_COUNT, **context)
        ]

    queries = pd.DataFrame(experiment.query_rows)
    return {
        system: simulate_effort(queries, partial(suggest_tags, system), query_count, settings.seed)
        for system in dict.fromkeys(systems)
    }


def summarize_blends(experiment: Experiment) -> dict[str, BlendResult]:
    tuned = experiment.tuned
    return {
        name: BlendResult(tuned.blend_weights[name], tuned.validation_curves.get(name), test_curve)
        for name, test_curve in experiment.test_curves.items()
    }


def summarize_ranker(experiment: Experiment, conditions: Sequence[ConditionResult]) -> dict[str, Any] | None:
    if not conditions:
        return None
    calibration = {
        "test_calibration": conditions[0].calibration,
        "calibration_error": conditions[0].calibration_error,
    }
    return msgspec.to_builtins(experiment.tuned.summary) | calibration
