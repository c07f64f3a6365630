"""Tunes FolkRank, LDA and PITF on validation queries, and writes each one's file. It runs on the driver."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import functions as F
from scipy.sparse import csr_array

from tagspark import progress
from tagspark.config import Settings
from tagspark.corpus.tag_sets import Corpus
from tagspark.csr import build_binary_matrix
from tagspark.errors import InputError
from tagspark.model.records import serialize_record
from tagspark.scoring.literature import BASELINE_FILE, Baseline, BaselineQuery
from tagspark.scoring.sparse import SparseVector, find_top_k
from tagspark.spark.dataframes import unpack_lists
from tagspark.spark.model_files import StoredModel
from tagspark.training.holdout import build_query
from tagspark.training.literature_models import Folksonomy, fit_folkrank, fit_lda, fit_pitf
from tagspark.training.sampling import SampledSet, sample_validation_sets

logger = logging.getLogger(__name__)

type Grid = dict[str, tuple[float, ...]]
"""The values to try, by the name of the setting. The first is the default."""

_MAX_ASSIGNMENT_COUNT = 20_000_000
_MIN_VALIDATION_QUERIES = 50
_TUNING_DEPTH = 10
_PROFILE_WEIGHTS = (0.7, 0, 0.2, 0.5, 0.85, 0.95)


class Trainer(NamedTuple):
    fit: Callable[..., Baseline]
    fit_grid: Grid
    """For the arguments of `fit` after the settings."""
    score_grid: Grid
    """For the arguments of `Baseline.score` after the query."""


TRAINERS = {
    "folkrank": Trainer(
        fit_folkrank, {}, {"damping": (0.7, 0.3, 0.5, 0.85), "user_weight": (0.5, 0.1, 0.3, 0.7, 0.9)}
    ),
    "lda": Trainer(
        fit_lda,
        {"topics": (256, 16, 64, 1024)},
        {"prior_weight": (2, 0.2, 0.7, 8), "profile_weight": _PROFILE_WEIGHTS},
    ),
    "pitf": Trainer(fit_pitf, {"regularization": (0.00005, 0.003)}, {"profile_weight": _PROFILE_WEIGHTS}),
}


class PublicSets(NamedTuple):
    """
    Attributes:
        keys: user_id, digest and first_used of each row of `sets`, by user.
        tags: the tag of each column of `sets`: the `shared_count` shared tags, and then the others.
    """

    keys: pd.DataFrame
    sets: csr_array
    tags: pd.Index
    shared_count: int

    def to_folksonomy(self) -> Folksonomy:
        shared_sets = self.sets[:, : self.shared_count]
        has_tags = np.diff(shared_sets.indptr) > 0
        owners, user_ids = pd.factorize(self.keys["user_id"][has_tags])
        return Folksonomy(list(user_ids), owners.astype(np.int32), shared_sets[has_tags])


class Validation(NamedTuple):
    folksonomy: Folksonomy
    queries: list[tuple[BaselineQuery, np.ndarray]]
    """Each with its ground-truth tag ids."""


def fit_baselines(model: StoredModel, corpus: Corpus, shared_tags: Sequence[str]) -> None:
    """Write the file of each baseline among the model's systems."""
    if not (names := [name for name in model.manifest.systems if name in TRAINERS]):
        return
    settings, public_sets = model.settings, _collect_public_sets(corpus, shared_tags, names)
    validation = hold_out_sets(public_sets, sample_validation_sets(corpus, settings, ()), settings)
    for name in names:
        with progress.track_stage(f"Tuning and fitting {name}"):
            baseline = fit_baseline(name, public_sets.to_folksonomy(), validation, settings)
        model.write_file(BASELINE_FILE.format(system=name), serialize_record(baseline))


def fit_baseline(name: str, folksonomy: Folksonomy, validation: Validation, settings: Settings) -> Baseline:
    """Fit with the values that are best on `validation`, but for those that `settings` has."""
    trainer, fixed = TRAINERS[name], settings.flat()
    fit_grid, score_grid = (
        [
            values if fixed[f"{name}.{key}"] is None else (fixed[f"{name}.{key}"],)
            for key, values in grid.items()
        ]
        for grid in (trainer.fit_grid, trainer.score_grid)
    )
    if len(validation.queries) < _MIN_VALIDATION_QUERIES:
        logger.warning(f"the corpus is too small to tune {name} on, so it uses its defaults")
        fit_grid, score_grid = ([values[:1] for values in grid] for grid in (fit_grid, score_grid))

    @cache
    def tune_scoring(*fit_values: float) -> tuple[float, tuple[float, ...]]:
        baseline = trainer.fit(validation.folksonomy, settings, *fit_values)
        measure = cache(partial(_measure_precision, baseline, validation))
        best_values = _maximize(measure, score_grid)
        return measure(*best_values), best_values

    fit_values = _maximize(lambda *values: tune_scoring(*values)[0], fit_grid)
    score_values = (
        tune_scoring(*fit_values)[1]
        if any(values[1:] for values in score_grid)
        else [values[0] for values in score_grid]
    )
    chosen = zip(trainer.fit_grid | trainer.score_grid, [*fit_values, *score_values], strict=True)
    logger.info(", ".join(f"{name}.{key} = {value:g}" for key, value in chosen))
    return replace(trainer.fit(folksonomy, settings, *fit_values), parameters=np.array(score_values, float))


def hold_out_sets(
    public_sets: PublicSets, sampled_sets: Sequence[SampledSet], settings: Settings
) -> Validation:
    """Remove `sampled_sets`; unless the protocol is random, also their owners' sets from then on."""
    keys, tags = public_sets.keys, public_sets.tags
    is_removed = np.isin(
        keys["digest"].to_numpy().view(np.uint64), np.array([one.digest for one in sampled_sets], np.uint64)
    )
    if settings.evaluate.protocol != "random":
        cutoffs = keys[is_removed & (keys["first_used"] > -math.inf)].groupby("user_id")["first_used"].min()
        is_removed |= (keys["first_used"] >= keys["user_id"].map(cutoffs).astype(float)).to_numpy()
    training = public_sets._replace(keys=keys[~is_removed], sets=public_sets.sets[~is_removed])
    rows_by_user = training.keys.groupby("user_id").indices

    def list_queries() -> Iterator[tuple[BaselineQuery, np.ndarray]]:
        for sampled in sampled_sets:
            query = build_query(sampled, "", settings.seed)
            input_ids, ground_truth = (
                np.setdiff1d(tags.get_indexer(query[key]), -1) for key in ("tags", "ground_truth_tags")
            )
            own_sets = training.sets[rows_by_user.get(sampled.user_id, np.zeros(0, int))]
            yield (
                BaselineQuery(sampled.user_id, SparseVector(input_ids, np.ones(len(input_ids))), own_sets),
                ground_truth,
            )

    return Validation(training.to_folksonomy(), list(list_queries()))


def _collect_public_sets(corpus: Corpus, shared_tags: Sequence[str], names: Sequence[str]) -> PublicSets:
    rows = corpus.tag_sets.select(
        "user_id", F.col("tags.tag").alias("user_tags"), F.explode("tag_sets").alias("set")
    )
    tags = F.transform("set.tag_indices", lambda index: F.col("user_tags")[index]).alias("tags")
    rows = rows.where("set.public").select("user_id", "set.digest", "set.first_used", tags)
    if (count := rows.agg(F.sum(F.size("tags"))).collect()[0][0] or 0) > _MAX_ASSIGNMENT_COUNT:
        raise InputError(
            f"{', '.join(names)} can be fitted on up to {_MAX_ASSIGNMENT_COUNT:,} tags of public tag sets, "
            f"and the corpus has {count:,}; use a sample of its users"
        )
    return index_public_sets(rows.toArrow(), shared_tags)


def index_public_sets(table: pa.Table, shared_tags: Sequence[str]) -> PublicSets:
    """`table` has user_id, digest, first_used and tags."""
    table = table.sort_by([("user_id", "ascending"), ("digest", "ascending")])
    indptr, values = unpack_lists(table["tags"])
    all_tags = pd.Index(shared_tags, "str").append(
        pd.Index(values.unique().to_pandas()).difference(shared_tags)
    )
    sets = build_binary_matrix(
        indptr, all_tags.get_indexer(values.to_pandas()).astype(np.int32), len(all_tags)
    )
    return PublicSets(table.drop_columns("tags").to_pandas(), sets, all_tags, len(shared_tags))


def _measure_precision(baseline: Baseline, validation: Validation, *parameters: float) -> float:
    """Return a multiple of the mean of P@1 to P@10, which also selects a blend's λ."""
    rank_weights = (1 / np.arange(_TUNING_DEPTH, 0, -1)).cumsum()[::-1]
    total = 0.0
    for query, ground_truth in validation.queries:
        tag_ids, values = baseline.score(query, *parameters).remove(query.input_tags.tag_ids)
        hits = np.isin(tag_ids[find_top_k(values, _TUNING_DEPTH)], ground_truth)
        total += float(hits @ rank_weights[: len(hits)])
    return total


def _maximize(measure: Callable[..., float], grid: Sequence[Sequence[float]]) -> tuple[float, ...]:
    """Return the best arguments after one pass of coordinate ascent, the last coordinate first."""
    best = tuple(values[0] for values in grid)
    for index, values in reversed(list(enumerate(grid))):
        if len(values) > 1:
            best = max(
                ((*best[:index], value, *best[index + 1 :]) for value in values),
                key=lambda point: measure(*point),
            )
    return best
