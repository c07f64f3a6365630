"""The tables of pairs: of two shared tags on a public photo, and of a photo's context and its tags."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from scipy.sparse import csr_array

from tagspark import schemas
from tagspark.csr import build_binary_matrix, compute_row_indices, split_by_size
from tagspark.model.manifest import VOCABULARY_FILE
from tagspark.model.pairs import KeyedSets, build_context_table, count_tag_pairs, prune_pairs, unpack_pairs
from tagspark.model.tables import ContextTable, Cooccurrence, count_repetitions
from tagspark.spark.dataframes import (
    Batches,
    TableStore,
    count_shards,
    map_tasks,
    pack_lists,
    shuffle_tables,
    unpack_lists,
)
from tagspark.spark.model_files import ModelFiles, StoredModel
from tagspark.training.vectors import decode_public_tag_sets

MAX_ROW_LENGTH = 500
_ENTRIES_PER_BLOCK = 2_000_000
_BLOCKS_PER_PARTIAL_SUM = 4
_NONZEROS_PER_PARTITION = 1_000_000


def compute_cooccurrence(public_tag_sets: DataFrame, tag_count: int, nonzero_count: int) -> DataFrame:
    """Return `schemas.COOCCURRENCE` for the users' `schemas.PUBLIC_TAG_SETS`.

    Args:
        nonzero_count: that of the users' matrix, which sizes the partitions.
    """
    partition_count = count_shards(nonzero_count, _NONZEROS_PER_PARTITION)

    def split_by_tag(batches: Batches) -> Iterator[tuple[pa.Table, np.ndarray]]:
        for partial_sums in _count_partition(tag_count, batches):
            yield partial_sums, partial_sums["tag_id"].to_numpy() % partition_count

    merge = partial(_merge_partial_sums, tag_count)
    return shuffle_tables(public_tag_sets, split_by_tag, partition_count, merge, schemas.COOCCURRENCE)


def decode_cooccurrence(rows: pa.Table, tag_count: int) -> Cooccurrence:
    """Return the model's table for all rows of `schemas.COOCCURRENCE`."""
    pairs, repetitions = _sum_rows(rows, tag_count)
    thresholds = np.zeros(tag_count, np.int32)
    thresholds[rows["tag_id"].to_numpy()] = rows["threshold"].to_numpy()
    return Cooccurrence(*unpack_pairs(pairs), thresholds, repetitions)


def fit_context_table(model: StoredModel, store: TableStore) -> ContextTable:
    """Count the pairs of the photos that the stored profiles mark. Their number is bounded."""
    files = model.ship([VOCABULARY_FILE, "profiles.*", "photos.*"])
    list_sets = partial(_list_keyed_sets, files)
    keyed_sets = map_tasks(model.spark, model.manifest.profile_shard_count, list_sets, schemas.KEYED_SETS)
    rows = store.collect(keyed_sets)
    columns = (
        np.split(values.to_numpy(), indptr[1:-1]) for indptr, values in map(unpack_lists, rows.columns)
    )
    users = list(map(KeyedSets, *columns, strict=True)) if len(rows) else []
    return build_context_table(users, files.open().vocabulary.tag_list, model.settings.vocabulary.min_users)


def _list_keyed_sets(files: ModelFiles, shard: int) -> list[pa.Table]:
    users = files.open().list_keyed_sets(shard)
    return [pa.table(list(map(pa.array, zip(*users, strict=True))), KeyedSets._fields)] if users else []


def _count_partition(tag_count: int, batches: Batches) -> Iterator[pa.Table]:
    blocks = (
        rows[users] for rows in batches for users in split_by_size(_count_entries(rows), _ENTRIES_PER_BLOCK)
    )
    for group in itertools.batched(blocks, _BLOCKS_PER_PARTIAL_SUM, strict=False):
        counts, repetitions = (
            csr_array((tag_count, tag_count), dtype=np.int64),
            np.zeros((tag_count, 3), np.int64),
        )
        for pools in map(decode_public_tag_sets, group):
            sets = build_binary_matrix(pools.indptr, pools.tag_ids, tag_count, np.int64)
            pairs, set_counts = count_tag_pairs(sets, compute_row_indices(pools.set_indptr))
            indptr = pairs.counts.indptr[pairs.keys.searchsorted(np.arange(tag_count + 1))]
            counts += csr_array((pairs.counts.data, pairs.counts.indices, indptr), shape=counts.shape)
            sum_by_tag = _build_sum_matrix(pairs.keys.repeat(np.diff(pairs.user_indptr)), tag_count)
            repetitions += sum_by_tag @ count_repetitions(pairs.use_counts, set_counts[pairs.users])
        yield _encode_rows(counts, repetitions, np.zeros(tag_count, np.int32))


def _count_entries(rows: pa.RecordBatch) -> np.ndarray:
    pools = decode_public_tag_sets(rows)
    return np.diff(pools.indptr[pools.set_indptr])


def _merge_partial_sums(tag_count: int, rows: pa.Table) -> pa.Table:
    pairs, repetitions = _sum_rows(rows, tag_count)
    pairs.data[pairs.indices == compute_row_indices(pairs.indptr)] = 0
    thresholds = prune_pairs(pairs, MAX_ROW_LENGTH)
    return _encode_rows(pairs, repetitions, thresholds)


def _sum_rows(rows: pa.Table, tag_count: int) -> tuple[csr_array, np.ndarray]:
    """Return the (tag_count, tag_count) packed counts and the (tag_count, 3) repetitions, summed by tag."""
    (indptr, tag_ids), (_, counts) = unpack_lists(rows["tag_ids"]), unpack_lists(rows["packed_counts"])
    pairs = csr_array((counts.to_numpy(), tag_ids.to_numpy(), indptr), shape=(len(rows), tag_count))
    sum_by_tag = _build_sum_matrix(rows["tag_id"].to_numpy(), tag_count)
    return sum_by_tag @ pairs, sum_by_tag @ unpack_lists(rows["repetitions"])[1].to_numpy().reshape(-1, 3)


def _build_sum_matrix(tag_ids: np.ndarray, tag_count: int) -> csr_array:
    indptr = np.arange(len(tag_ids) + 1, dtype=np.int32)
    return build_binary_matrix(indptr, tag_ids, tag_count, np.int64).T.tocsr()


def _encode_rows(pairs: csr_array, repetitions: np.ndarray, thresholds: np.ndarray) -> pa.Table:
    table = pa.table(
        {
            "tag_id": np.arange(len(thresholds)),
            "tag_ids": pack_lists(pairs.indptr, pairs.indices),
            "packed_counts": pack_lists(pairs.indptr, pairs.data),
            "repetitions": pack_lists(np.arange(len(thresholds) + 1) * 3, repetitions.ravel()),
            "threshold": thresholds,
        }
    )
    return table.filter((np.diff(pairs.indptr) > 0) | repetitions.any(axis=1) | (thresholds > 0))
