"""Fits and tunes a model: on a corpus without held-out queries, and on all of it for serving."""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from tagspark import progress
from tagspark.config import Settings
from tagspark.corpus.tag_sets import Corpus
from tagspark.errors import InputError
from tagspark.scoring.registry import System, select_systems
from tagspark.spark.dataframes import open_table_store
from tagspark.spark.model_files import StoredModel
from tagspark.storage.filesystem import absolute, join
from tagspark.training.examples import RankingExample, collect_examples
from tagspark.training.fit import fit_model
from tagspark.training.holdout import LabelledQuery, build_validation_queries, hold_out
from tagspark.training.sampling import SampledSet, sample_validation_sets
from tagspark.training.tuning import Tuned, add_ranker, get_weight_grid, tune_blends

logger = logging.getLogger(__name__)

_MIN_VALIDATION_QUERIES = 50


def build_model(
    corpus: Corpus,
    settings: Settings,
    directory: str,
    tuned: Tuned | None = None,
    holdout_directory: str | None = None,
) -> StoredModel:
    """Fit on the whole corpus into `directory`, without writing the manifest.

    Unless `tuned` has every blend's λ, a first fit without validation queries tunes them.
    `holdout_directory` is as for `fit_model`.
    """
    if not corpus.user_count:
        raise InputError("there is no tagged photo to build a model from")
    systems = select_corpus_systems(settings.build.systems, corpus, settings)
    tuned, blends = tuned or Tuned({}, {}), [system for system in systems if system.is_blend]
    if any(blend.name not in tuned.blend_weights for blend in blends):
        validation = _validate_on_holdout(corpus, settings, blends, join(absolute(directory), "tuning"))
        tuned = replace(tuned, blend_weights=tune_blends(blends, settings, validation).blend_weights)
    model = fit_model(corpus, settings, systems, directory, holdout_directory)
    add_ranker(tuned, model).write_to(model)
    return model


def fit_and_tune(
    corpus: Corpus,
    settings: Settings,
    systems: Sequence[System],
    directory: str,
    validation_queries: Sequence[LabelledQuery] = (),
    test_queries: Sequence[LabelledQuery] = (),
) -> tuple[StoredModel, Tuned, list[RankingExample]]:
    """Also return the examples of `test_queries`, which share the validation pass but decide nothing."""
    model, examples = fit_model(corpus, settings, systems, directory), []
    validation_queries = validation_queries if any(system.is_blend for system in systems) else ()
    if queries := [*validation_queries, *test_queries]:
        with progress.track_stage("Scoring held-out queries"):
            examples = collect_examples(model, queries, systems, get_weight_grid(settings))
    tuned = add_ranker(tune_blends(systems, settings, examples[: len(validation_queries)]), model)
    tuned.write_to(model)
    return model, tuned, examples[len(validation_queries) :]


def select_corpus_systems(
    names: Sequence[str], corpus: Corpus, settings: Settings, with_variants: bool = False
) -> list[System]:
    if not names and not corpus.has_groups:
        logger.warning("no public photo is in a group, so the group systems are left out")
    return select_systems(names, settings, corpus.has_groups, with_variants)


def select_validation_sets(
    corpus: Corpus, settings: Settings, test_sets: Sequence[SampledSet] = ()
) -> list[SampledSet]:
    """Return the validation sets, or none if there are too few to tune on."""
    sets = sample_validation_sets(corpus, settings, test_sets)
    return sets if len(sets) >= _MIN_VALIDATION_QUERIES else []


def _validate_on_holdout(
    corpus: Corpus, settings: Settings, blends: Sequence[System], directory: str
) -> list[RankingExample]:
    if settings.blend.weight is not None or not (sets := select_validation_sets(corpus, settings)):
        return []
    with (
        progress.track_stage("Tuning on held-out photos"),
        open_table_store(corpus.photos.sparkSession, directory) as store,
    ):
        training_corpus = hold_out(store, corpus, sets)
        if not training_corpus.user_count:
            return []
        model = fit_model(training_corpus, settings, blends, join(directory, "model"))
        return collect_examples(
            model, build_validation_queries(corpus, sets, settings), blends, get_weight_grid(settings)
        )
