"""The stages as functions of DataFrames, on the caller's own Spark session. See docs/python.md.

The `compute_*` functions are the very ones that `build` calls, with the schemas in `tagspark.schemas`. The
others take the photos table and settings by dotted key, and return cached results with tags as text.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from tagspark.config import Settings
from tagspark.corpus.tag_sets import compute_tag_sets, store_corpus
from tagspark.corpus.vocabulary import compute_public_tag_sets, compute_vocabulary
from tagspark.dumps.frames import Dump, get_session, photos_from
from tagspark.errors import InputError
from tagspark.evaluation.aggregation import aggregate_metrics, infer_cleaning
from tagspark.evaluation.custom_scorers import CustomScorer
from tagspark.evaluation.interactive import Evaluation, evaluate_photos
from tagspark.inference import recommend as inference
from tagspark.model.manifest import Space
from tagspark.model.reader import Restrictions
from tagspark.spark.dataframes import open_table_store
from tagspark.spark.model_files import StoredModel
from tagspark.spark.session import prepare
from tagspark.storage.filesystem import absolute, files_for, join
from tagspark.storage.workspace import Workspace
from tagspark.training.alpha import resolve_alpha
from tagspark.training.build import build_model
from tagspark.training.vectors import compute_idf, compute_tag_counts, compute_unit_vectors

type Overrides = Mapping[str, Any] | None
"""Settings by dotted key, as after `--set`."""


def photos(dump: Dump, settings: Overrides = None) -> DataFrame:
    """Return the photos table of a DataFrame, a pandas frame or a path, read as `ingest` reads it."""
    prepare(get_session(dump))
    return photos_from(dump, Settings().with_overrides(settings or {}))


def tag_sets(photos: DataFrame) -> DataFrame:
    """Return user_id, tags (sorted), public, photos and groups."""
    _prepare(photos, None)
    sets = compute_tag_sets(photos).select("user_id", F.col("tags.tag").alias("user_tags"), "tag_sets")
    tags = F.transform("tag_indices", lambda index: F.col("user_tags")[index]).alias("tags")
    photo_count = F.col("photo_count").cast("long").alias("photos")
    rows = sets.select("user_id", "user_tags", F.inline("tag_sets"))
    return _materialize(rows.select("user_id", tags, "public", photo_count, "groups"))


def vocabulary(photos: DataFrame, settings: Overrides = None) -> DataFrame:
    """Return tag, label and users."""
    resolved = _prepare(photos, settings)
    return _materialize(compute_vocabulary(compute_tag_sets(photos), resolved).drop("tag_id"))


def idf(photos: DataFrame, space: Space = "users", settings: Overrides = None) -> DataFrame:
    """Return tag, df and idf."""
    with _open_space(photos, space, _prepare(photos, settings)) as (_, _, idf_table):
        return _materialize(idf_table.where("df > 0").select("tag", "df", "idf"))


def vectors(photos: DataFrame, space: Space = "users", settings: Overrides = None) -> DataFrame:
    """Return entity_id, tags and weights: a unit vector for each user or group that has a shared tag."""
    resolved = _prepare(photos, settings)
    with _open_space(photos, space, resolved) as (sets, tag_counts, idf_table):
        tf, alpha = resolved.vectors.tfs[0], resolve_alpha(sets, resolved)
        shared_tags = idf_table.select(F.sort_array(F.collect_list("tag"))).scalar()
        tags = F.transform("tag_ids", lambda tag_id: F.col("shared_tags")[tag_id]).alias("tags")
        rows = compute_unit_vectors(tag_counts, idf_table, tf, alpha, resolved)
        return _materialize(rows.withColumn("shared_tags", shared_tags).select("entity_id", tags, "weights"))


def build(photos: DataFrame, folder: str, settings: Overrides = None) -> StoredModel:
    """Fit a model into the new directory `folder`. `Suggester.load` opens it too."""
    spark, resolved, directory = photos.sparkSession, _prepare(photos, settings), absolute(folder)
    files = files_for(directory, lambda: spark)
    if files.children(directory):
        raise InputError(f"{directory} is not empty; give a new directory for the model")
    files.create_private_directory(directory)
    with open_table_store(spark, join(directory, "corpus")) as store:
        model = build_model(store_corpus(store, photos), resolved, directory)
    model.write_manifest()
    return model


def published(spark: SparkSession, work: str, settings: Overrides = None) -> StoredModel:
    """Return the published model of a work directory, without its forgotten users."""
    workspace = Workspace.open(work, lambda: spark)
    directory = workspace.require("model").directory
    return StoredModel.open(spark, directory, settings, Restrictions.read(workspace))


def recommend(model: StoredModel, queries: DataFrame, system: str | None = None, top: int = 20) -> DataFrame:
    """Return query_id, rank, tag, label and score.

    Args:
        queries: query_id and tags; optionally user_id, weights, exclude and prefix.
    """
    _prepare(queries, None)
    rounds = inference.recommend(model, queries, [system], top)
    parts = [_materialize(part.drop("system", "novel", "reason")) for part in rounds]
    if len(parts) == 1:
        return parts[0]
    result = _materialize(reduce(DataFrame.union, parts))
    for part in parts:
        part.unpersist()
    return result


def evaluate(
    photos: DataFrame,
    folder: str,
    settings: Overrides = None,
    scorers: Mapping[str, CustomScorer] | None = None,
) -> Evaluation:
    """Hold queries out, fit on the rest into `folder`, and answer with every system and each of `scorers`.

    The model of an earlier evaluation in `folder` is replaced.
    """
    return evaluate_photos(photos, folder, _prepare(photos, settings), scorers or {})


def metrics(
    queries: DataFrame, suggestions: DataFrame, systems: Sequence[str], settings: Overrides = None
) -> DataFrame:
    """Return each metric by system, overall (a null bucket) and by bucket, for the `queries` of `evaluate`.

    `suggestions` (system, query_id, rank, tag) are normalised as those of `evaluate --run` are. Without
    `tags.clean` in `settings`, the cleaning is that of `queries`.
    """
    cleaning = _prepare(queries, settings).tags.clean
    if "tags.clean" not in (settings or {}):
        cleaning = infer_cleaning(queries)
    return aggregate_metrics(queries, suggestions, systems, cleaning).drop("per_query")


def _prepare(frame: DataFrame, overrides: Overrides) -> Settings:
    prepare(frame.sparkSession)
    return Settings().with_overrides(overrides or {})


def _materialize(frame: DataFrame) -> DataFrame:
    """Compute and cache `frame`. Unlike a local checkpoint, it survives the loss of an executor."""
    frame.persist().count()
    return frame


@contextmanager
def _open_space(
    photos: DataFrame, space: Space, settings: Settings
) -> Iterator[tuple[DataFrame, DataFrame, DataFrame]]:
    """Yield the tag sets, the tag counts and the IDF, cached until the block ends."""
    with ExitStack() as caches:

        def cache(frame: DataFrame) -> DataFrame:
            caches.callback(frame.unpersist)
            return frame.persist()

        sets = cache(compute_tag_sets(photos))
        shared = cache(compute_vocabulary(sets, settings))
        tag_counts = cache(compute_tag_counts(compute_public_tag_sets(sets, shared, space)))
        yield sets, tag_counts, cache(compute_idf(tag_counts, shared))
