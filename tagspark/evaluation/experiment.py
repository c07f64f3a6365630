"""Holds queries out, fits on the rest, and answers the queries with every system."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from tagspark import progress, schemas
from tagspark.config import Settings
from tagspark.corpus.tag_sets import Corpus, store_corpus
from tagspark.errors import TooSmallError
from tagspark.evaluation import protocols
from tagspark.evaluation.custom_scorers import CustomScorer, run_scorer
from tagspark.evaluation.protocols import LabelledRow, Sample
from tagspark.inference.recommend import recommend
from tagspark.model.manifest import BlendCurve
from tagspark.scoring.registry import System
from tagspark.spark.dataframes import TableStore, create_dataframe, open_table_store
from tagspark.spark.model_files import StoredModel
from tagspark.storage.filesystem import absolute, join
from tagspark.training.build import fit_and_tune, select_corpus_systems, select_validation_sets
from tagspark.training.examples import collect_examples
from tagspark.training.fit import fit_model
from tagspark.training.holdout import LabelledQuery, build_validation_queries, hold_out
from tagspark.training.tuning import Tuned, add_ranker, compute_blend_curves, get_weight_grid

SUGGESTION_SCHEMA = pa.schema(
    {
        "system": pa.string(),
        "query_id": pa.string(),
        "rank": pa.int32(),
        "tag": pa.string(),
        "label": pa.string(),
        "score": pa.float64(),
    }
)


@dataclass(frozen=True, repr=False)
class Experiment:
    """
    Attributes:
        training: the photos that the model was fitted on.
        queries: `schemas.TEST_QUERIES`, the context fields and, in replay, history.
        suggestions: `schemas.SUGGESTIONS`, without `reason`.
        systems: the built-in systems, then those of `scorers`.
        query_rows: the rows of `queries`, in order of query_id.
        run: the rows of `suggestions`.
    """

    training: DataFrame
    queries: DataFrame
    suggestions: DataFrame
    systems: list[str]
    model: StoredModel
    tuned: Tuned
    test_curves: dict[str, BlendCurve]
    scorers: Mapping[str, CustomScorer]
    sample: Sample
    query_rows: list[LabelledRow]
    run: pd.DataFrame


def run_experiment(
    corpus: Corpus,
    settings: Settings,
    directory: str,
    scorers: Mapping[str, CustomScorer] | None = None,
    sample: Sample | None = None,
) -> Experiment:
    """Fit into `directory` without the test queries, tune on validation queries, and answer the former.

    Args:
        sample: the result of `sample_test_photos`, if the caller has it already.
    """
    options, spark, scorers = settings.evaluate, corpus.photos.sparkSession, scorers or {}
    systems = select_corpus_systems(options.built_in_systems, corpus, settings, with_variants=True)
    sample = sample or protocols.sample_test_photos(corpus, settings)
    rows = protocols.build_test_queries(sample, options.given, options.context)
    test_queries = [protocols.remove_labels(row) | {"ground_truth_tags": row["hidden"]} for row in rows]
    with open_table_store(spark, join(absolute(directory), "holdout")) as store:
        if sample.earlier_photos is None:
            training, validation_queries = _hold_out_validation_sets(store, corpus, settings, sample)
            model, tuned, examples = fit_and_tune(
                training, settings, systems, directory, validation_queries, test_queries
            )
        else:
            training = store_corpus(store, sample.earlier_photos)
            model, tuned = _build_at_cutoff(store, training, settings, systems, directory, sample)
            blends = [system for system in systems if system.is_blend]
            examples = collect_examples(model, test_queries, blends, get_weight_grid(settings))
    model.write_manifest()
    for name, scorer in scorers.items():
        with progress.track_stage(f"Fitting {name}"):
            scorer.fit(training.photos)

    rows = [row | {"novel": example.novel_tags} for row, example in zip(rows, examples, strict=True)]
    queries = create_dataframe(spark, rows, protocols.get_query_schema(schemas.TEST_QUERIES, rows))
    names = [system.name for system in systems]
    suggestions = answer_queries(model, rows, names, scorers)
    curves = compute_blend_curves(examples, get_weight_grid(settings))
    return Experiment(
        training=training.photos,
        queries=queries.withMetadata("hidden", {"tags.clean": settings.tags.clean}),
        suggestions=spark.createDataFrame(suggestions),
        systems=[*names, *scorers],
        model=model,
        tuned=tuned,
        test_curves={name: curve for name, curve in curves.items() if name in names},
        scorers=scorers,
        sample=sample,
        query_rows=rows,
        run=suggestions.to_pandas(),
    )


def answer_queries(
    model: StoredModel,
    queries: Sequence[LabelledRow],
    names: Sequence[str],
    scorers: Mapping[str, CustomScorer],
) -> pa.Table:
    """Return the `schemas.SUGGESTIONS` of the built-in systems `names`, and of `scorers`."""
    schema = protocols.get_query_schema("query_id string, user_id string, tags array<string>", queries)
    parts = recommend(model, create_dataframe(model.spark, queries, schema), names, schemas.DEPTH)
    tables = [part.drop("reason").toArrow() for part in parts]
    for name, scorer in scorers.items():
        run = run_scorer(name, scorer, queries, model.settings.tags.clean)
        tables.append(pa.Table.from_pandas(run, SUGGESTION_SCHEMA, preserve_index=False))
    return pa.concat_tables(tables, promote_options="default")


def _hold_out_validation_sets(
    store: TableStore, corpus: Corpus, settings: Settings, sample: Sample
) -> tuple[Corpus, list[LabelledQuery]]:
    """Return `corpus` without the validation sets and those of `sample`, and the validation queries."""
    validation_sets = select_validation_sets(corpus, settings, sample.tag_sets)
    queries = build_validation_queries(corpus, validation_sets, settings)
    cutoff_sets = sample.tag_sets if settings.evaluate.protocol == "temporal" else ()
    training = hold_out(store, corpus, [*sample.tag_sets, *validation_sets], cutoff_sets)
    if not training.user_count:
        raise TooSmallError(
            "no photo is left to learn from once the queries are held out; ingest more photos"
        )
    return training, queries if settings.evaluate.context else list(map(protocols.remove_context, queries))


def _build_at_cutoff(
    store: TableStore,
    corpus: Corpus,
    settings: Settings,
    systems: Sequence[System],
    directory: str,
    sample: Sample,
) -> tuple[StoredModel, Tuned]:
    """As `build` does, tune λ on a holdout of `corpus` and then fit on all of it. No later photo is read."""
    tuned = Tuned({}, {})
    if blends := [system for system in systems if system.is_blend]:
        tuning_store = TableStore(store.spark, join(store.directory, "tuning"))
        temporal_settings = settings.with_overrides({"evaluate.protocol": "temporal"})
        tuning_corpus, queries = _hold_out_validation_sets(tuning_store, corpus, temporal_settings, sample)
        tuned = fit_and_tune(tuning_corpus, settings, blends, join(store.directory, "model"), queries)[1]
    model = fit_model(corpus, settings, systems, directory)
    tuned = add_ranker(tuned, model)
    tuned.write_to(model)
    return model, tuned
