"""Scores an experiment again under other values of numeric settings, refitting only what a value changes."""

import logging
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import pandas as pd

from tagspark import progress
from tagspark.config import Settings
from tagspark.corpus.tag_sets import Corpus
from tagspark.evaluation.experiment import Experiment, answer_queries, run_experiment
from tagspark.evaluation.protocols import LabelledRow, build_test_queries
from tagspark.evaluation.results import MetricSummary, SweepPoint, summarize_precision
from tagspark.scoring.registry import RANKED, System, get_registry
from tagspark.spark.dataframes import open_table_store
from tagspark.storage.filesystem import join

logger = logging.getLogger(__name__)

_QUERY_TIME_PREFIXES = ("neighbours.", "blend.", "evaluate.given")


def run_sweeps(corpus: Corpus, experiment: Experiment, settings: Settings) -> dict[str, list[SweepPoint]]:
    """Return the points of each setting in `evaluate.sweep` by value, the experiment's own included."""
    registry, sweeps = get_registry(settings), {}
    built_in = [registry[name] for name in experiment.systems if name in registry]
    for key, values in settings.get_sweeps().items():
        names = [system.name for system in built_in if not system.variant_of and _depends_on(system, key)]
        points = _sweep_setting(corpus, experiment, settings, key, values, names) if names else ()
        sweeps[key] = sorted(
            points, key=lambda point: point.value if isinstance(point.value, int | float) else -math.inf
        )
        if not names:
            logger.warning(f"{key} is not swept: none of evaluate.systems depends on it")
    return sweeps


def _depends_on(system: System, key: str) -> bool:
    match key.partition(".")[0]:
        case "neighbours" | "vectors":
            return system.neighbours is not None
        case "svd":
            return system.neighbours is not None and system.neighbours.method == "concept"
        case "blend":
            return system.is_blend
        case "ranker":
            return system.name == RANKED
        case section:
            return section in ("seed", "evaluate", "vocabulary", system.name)


def _sweep_setting(
    corpus: Corpus,
    experiment: Experiment,
    settings: Settings,
    key: str,
    values: Sequence[float],
    names: list[str],
) -> Iterator[SweepPoint]:
    scorers = experiment.scorers if key in ("seed", "evaluate.given") else {}
    all_names = [*names, *scorers]
    yield _summarize_point(settings.flat()[key], experiment.query_rows, experiment.run, all_names)
    for value in values:
        changed = settings.with_overrides({key: value, "evaluate.systems": names, "evaluate.sweep": []})
        with progress.track_stage(f"Sweeping {key} = {value}"):
            if key.startswith(_QUERY_TIME_PREFIXES):
                queries = build_test_queries(
                    experiment.sample, changed.evaluate.given, changed.evaluate.context
                )
                run = answer_queries(
                    replace(experiment.model, settings=changed), queries, names, scorers
                ).to_pandas()
            else:
                sample = None if key == "seed" else experiment.sample
                directory = join(experiment.model.directory, f"{key}-{value}")
                with open_table_store(experiment.model.spark, directory):  # deletes the refitted model
                    refitted = run_experiment(corpus, changed, directory, scorers, sample)
                queries, run = refitted.query_rows, refitted.run
        yield _summarize_point(value, queries, run, all_names)


def _summarize_point(
    value: float, queries: Sequence[LabelledRow], run: pd.DataFrame, names: Collection[str]
) -> SweepPoint:
    table = pd.DataFrame(queries)
    return SweepPoint(
        value,
        {name: MetricSummary(**summarize_precision(table, run[run["system"] == name])) for name in names},
    )
