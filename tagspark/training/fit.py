"""Runs the stages that a model's systems need, and writes the model's files."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession

from tagspark import progress
from tagspark.config import Settings
from tagspark.corpus.tag_set_batch import SET_COLUMNS
from tagspark.corpus.tag_sets import Corpus
from tagspark.corpus.vocabulary import broadcast_tags, compute_public_tag_sets, compute_vocabulary
from tagspark.errors import InputError
from tagspark.model import manifest as names
from tagspark.model.manifest import Manifest, MatrixShape, RankerSummary, Space
from tagspark.model.records import serialize_record
from tagspark.model.tables import Concepts, Idf, Vocabulary
from tagspark.scoring.registry import RANKED, System, get_neighbour_specs, uses_cooccurrence
from tagspark.spark.dataframes import SharedArray, TableStore, count_shards, open_table_store
from tagspark.spark.model_files import StoredModel
from tagspark.spark.row_groups import collect_table
from tagspark.storage.filesystem import absolute, join
from tagspark.training import shards
from tagspark.training.alpha import resolve_alpha
from tagspark.training.cooccurrence import compute_cooccurrence, decode_cooccurrence, fit_context_table
from tagspark.training.literature import fit_baselines
from tagspark.training.svd import check_svd_size, compute_svd
from tagspark.training.vectors import (
    compute_idf,
    compute_tag_counts,
    compute_unit_vectors,
    decode_public_tag_sets,
    measure_matrix,
)

PROFILE_SHARD_BYTES = 128 << 20
ENTITY_SHARD_BYTES = 256 << 20
"""Larger, since a query searches every shard of vectors but reads only one of profiles."""


class SpaceTables(NamedTuple):
    public_tag_sets: DataFrame
    shape: MatrixShape
    vectors: dict[str, tuple[DataFrame, np.ndarray]]
    """By term-frequency weight: the unit vectors, and the components V."""

    @property
    def byte_count(self) -> int:
        """The approximate size of the largest kind of file, over all its shards."""
        rank = max((components.shape[1] for _, components in self.vectors.values()), default=0)
        pool_bytes = 5 * self.shape.entity_count * self.shape.mean_length
        return int(max(pool_bytes, 12 * self.shape.nonzero_count + 4 * rank * self.shape.entity_count))


def fit_model(
    corpus: Corpus,
    settings: Settings,
    systems: Sequence[System],
    directory: str,
    holdout_directory: str | None = None,
) -> StoredModel:
    """Write a model's tables into `directory`. It is whole once it is tuned and has its manifest.

    Args:
        holdout_directory: has a model of `corpus` less some photos. Each SVD starts from its result.
    """
    spark, specs = corpus.tag_sets.sparkSession, get_neighbour_specs(systems)
    with open_table_store(spark, join(absolute(directory), "tables")) as store:
        with progress.track_stage("Finding the shared vocabulary"):
            vocabulary = store.write("vocabulary", compute_vocabulary(corpus.tag_sets, settings))
            table = collect_table(vocabulary).sort_by("tag_id")
        check_svd_size(len(table), max((spec.rank for spec in specs), default=0))
        manifest = Manifest(
            format=names.FORMAT_VERSION,
            settings=settings.flat(),
            systems=[system.name for system in systems],
            shard_count=1,
            profile_shard_count=settings.build.shards or count_shards(corpus.byte_count, PROFILE_SHARD_BYTES),
            user_count=corpus.user_count,
            tag_count=len(table),
            alpha=resolve_alpha(corpus.tag_sets, settings),
            spaces={},
            blend_weights={},
            ranker=RankerSummary(),
            files={},
        )
        model = StoredModel(spark, absolute(directory), manifest, settings)
        tags, labels, user_counts = (
            table["tag"].to_pylist(),
            table["label"].to_pylist(),
            table["users"].to_numpy(),
        )
        model.write_file(names.VOCABULARY_FILE, serialize_record(Vocabulary(tags, labels, user_counts)))

        ranks: dict[Space, dict[str, int]] = {"users": {}} if uses_cooccurrence(systems) else {}
        for spec in sorted(specs, key=lambda spec: spec.rank):
            ranks.setdefault(spec.space, {})[spec.tf] = spec.rank
        spaces = {
            space: _fit_space(model, store, corpus, vocabulary, space, ranks[space], holdout_directory)
            for space in sorted(ranks, reverse=True)
        }
        with progress.track_stage("Writing the shards"):
            _write_shards(model, store, corpus, vocabulary, spaces)
        if uses_cooccurrence(systems):
            public_tag_sets, shape, _ = spaces["users"]
            with progress.track_stage("Counting pairs of tags"):
                pairs = compute_cooccurrence(public_tag_sets, len(table), shape.nonzero_count)
                model.write_file(
                    names.COOCCURRENCE_FILE,
                    serialize_record(decode_cooccurrence(store.collect(pairs), len(table))),
                )
        if RANKED in manifest.systems:
            with progress.track_stage("Counting words and locations"):
                model.write_file(names.CONTEXT_FILE, serialize_record(fit_context_table(model, store)))
    fit_baselines(model, corpus, tags)
    return model


def _fit_space(
    model: StoredModel,
    store: TableStore,
    corpus: Corpus,
    vocabulary: DataFrame,
    space: Space,
    ranks: dict[str, int],
    holdout_directory: str | None,
) -> SpaceTables:
    """`ranks` has each term-frequency weight to fit, with the rank of its SVD or 0 for none."""
    manifest, vectors = model.manifest, {}
    with progress.track_stage(f"Computing the IDF of {space}"):
        partition_count = count_shards(corpus.byte_count, ENTITY_SHARD_BYTES)
        public_tag_sets = compute_public_tag_sets(corpus.tag_sets, vocabulary, space, partition_count)
        public_tag_sets = store.write(f"{space}.public_tag_sets", public_tag_sets)
        tag_counts = store.write(f"{space}.tag_counts", compute_tag_counts(public_tag_sets))
        idf = store.write(f"{space}.idf", compute_idf(tag_counts, vocabulary))
        table = collect_table(idf).sort_by("tag_id")
        manifest.spaces[space] = shape = measure_matrix(table)
        model.write_file(names.IDF_FILE.format(space=space), serialize_record(Idf(table["idf"].to_numpy())))
    for tf, rank in ranks.items():
        with progress.track_stage(f"Computing the vectors of {space}"):
            unit_vectors = compute_unit_vectors(tag_counts, idf, tf, manifest.alpha, model.settings)
            unit_vectors = store.write(f"{space}.{tf}.unit_vectors", unit_vectors)
        components = np.zeros((manifest.tag_count, 0), np.float32)
        if rank:
            with progress.track_stage(f"Decomposing the matrix of {space}"):
                name = names.CONCEPTS_FILE.format(space=space, tf=tf)
                start = _read_components(model.spark, holdout_directory, name, table["tag"])
                matrix_shape = shape.entity_count, manifest.tag_count
                components, _ = compute_svd(store, unit_vectors, matrix_shape, rank, model.settings, start)
                model.write_file(name, serialize_record(Concepts(components)))
        vectors[tf] = unit_vectors, components
    return SpaceTables(public_tag_sets, shape, vectors)


def _read_components(
    spark: SparkSession, directory: str | None, name: str, tags: pa.ChunkedArray
) -> np.ndarray | None:
    """Return a model's components, with a row for each of `tags` and zeros for a new one; else None."""
    if directory is None:
        return None
    try:
        reader = StoredModel.open(spark, directory).ship([names.VOCABULARY_FILE, name]).open()
        concepts, earlier_tags = reader.load_table(Concepts, name), reader.vocabulary.tag_list
    except InputError, FileNotFoundError:  # It is damaged or deleted.
        return None
    rows = pc.index_in(tags, pa.array(earlier_tags, pa.string())).fill_null(-1).to_numpy()
    return concepts.components[rows] * (rows >= 0)[:, None] if concepts else None


def _write_shards(
    model: StoredModel,
    store: TableStore,
    corpus: Corpus,
    vocabulary: DataFrame,
    spaces: dict[Space, SpaceTables],
) -> None:
    manifest = model.manifest
    byte_count = max((tables.byte_count for tables in spaces.values()), default=0)
    manifest.shard_count = shard_count = model.settings.build.shards or count_shards(
        byte_count, ENTITY_SHARD_BYTES
    )
    shared_tags = broadcast_tags(vocabulary)
    broadcasts: list[SharedArray] = [shared_tags]
    encode_users = partial(model.encode_shards, corpus.tag_sets, "user_id", manifest.profile_shard_count)
    files = [
        encode_users(
            names.PROFILES_FILE.format, partial(shards.build_profile_shard, shared_tags), SET_COLUMNS
        ),
        encode_users(names.PHOTOS_FILE.format, partial(shards.build_photo_shard, corpus.user_count)),
    ]
    for space, tables in spaces.items():
        if tables.vectors:
            get_name = partial(names.POOLS_FILE.format, space=space)
            files.append(
                model.encode_shards(
                    tables.public_tag_sets, "entity_id", shard_count, get_name, decode_public_tag_sets
                )
            )
        for tf, (unit_vectors, components) in tables.vectors.items():
            broadcasts.append(store.share(components))
            get_name = partial(names.VECTORS_FILE.format, space=space, tf=tf)
            build_vectors = partial(shards.build_vector_shard, broadcasts[-1])
            files.append(model.encode_shards(unit_vectors, "entity_id", shard_count, get_name, build_vectors))
    model.write_shards(files)
    for broadcast in broadcasts:
        broadcast.destroy()
