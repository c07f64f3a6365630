"""The shared vocabulary and the public tag sets: all that passes from one user to another."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Broadcast
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from tagspark import schemas
from tagspark.cleaning import clean_tags
from tagspark.config import Settings
from tagspark.corpus.tag_set_batch import SET_COLUMNS, TagSetBatch, hash_strings
from tagspark.csr import compute_indptr, compute_row_indices, find_run_starts, take_rows
from tagspark.model.manifest import Space
from tagspark.model.tables import get_shard
from tagspark.spark.dataframes import Batches, map_batches, pack_lists, shuffle_tables, unpack_lists
from tagspark.spark.row_groups import collect_table

_BATCHES_PER_PARTIAL_COUNT = 12


def compute_vocabulary(tag_sets: DataFrame, settings: Settings) -> DataFrame:
    """Return `schemas.VOCABULARY` for `schemas.TAG_SETS`. Only public photos count, and each user once.

    The label is the spelling with the most users, if it has enough. Ties go by code point order.
    """
    options = settings.vocabulary
    blocked_tags = list(clean_tags(options.blocklist, settings.tags.clean))
    schema = "tag string, spelling string, tag_users long, spelling_users long"

    def sum_counts(counts: pa.Table) -> pa.Table:
        sums = counts.group_by(["tag", "spelling"], use_threads=False).aggregate(
            [("tag_users", "sum"), ("spelling_users", "sum")]
        )
        is_frequent = pc.greater_equal(pc.max_element_wise(*sums.columns[2:]), options.min_users)
        return sums.filter(is_frequent).rename_columns(counts.column_names)

    partition_count = tag_sets.sparkSession.sparkContext.defaultParallelism
    count = partial(_count_public_spellings, partition_count)
    spellings = shuffle_tables(tag_sets, count, partition_count, sum_counts, schema, ["tags"])
    spelling = F.when(F.col("spelling") == "", F.col("tag")).otherwise(F.col("spelling")).alias("label")
    label_order = F.when(
        F.col("spelling_users") >= options.min_users, F.struct(-F.col("spelling_users"), spelling)
    )
    return (
        spellings.groupBy("tag")
        .agg(F.sum("tag_users").alias("users"), F.min(label_order)["label"].alias("label"))
        .where((F.col("users") >= options.min_users) & ~F.col("tag").isin(blocked_tags))
        .orderBy(F.desc("users"), "tag")
        .limit(options.max_tags)
        .select(
            (F.row_number().over(Window.orderBy("tag")) - 1).alias("tag_id"),
            "tag",
            F.coalesce("label", "tag").alias("label"),
            "users",
        )
    )


def compute_public_tag_sets(
    tag_sets: DataFrame, vocabulary: DataFrame, space: Space, partition_count: int | None = None
) -> DataFrame:
    """Return `schemas.PUBLIC_TAG_SETS` for the users or the groups.

    Sets without a shared tag are left out, and so are entities that are left without a set.

    Args:
        partition_count: for the groups, whose sets are shuffled; by default the number of cores.
    """
    select = partial(_select_public_sets, broadcast_tags(vocabulary), space)
    if space == "users":
        return map_batches(tag_sets, select, schemas.PUBLIC_TAG_SETS, SET_COLUMNS)
    partition_count = partition_count or tag_sets.sparkSession.sparkContext.defaultParallelism

    def split_by_shard(batches: Batches) -> Iterator[tuple[pa.Table, np.ndarray]]:
        for rows in map(select, batches):
            shards = [get_shard(group_id, partition_count) for group_id in rows["entity_id"].to_pylist()]
            yield rows, np.array(shards)

    return shuffle_tables(
        tag_sets, split_by_shard, partition_count, _merge_entities, schemas.PUBLIC_TAG_SETS, SET_COLUMNS
    )


def broadcast_tags(vocabulary: DataFrame) -> Broadcast:
    """Broadcast the shared tags as an Arrow array, in order of `tag_id`."""
    tags = collect_table(vocabulary).sort_by("tag_id")["tag"].combine_chunks()
    return vocabulary.sparkSession.sparkContext.broadcast(tags)


def find_tag_ids(batch: TagSetBatch, shared_tags: pa.StringArray) -> np.ndarray:
    """Return the int32 id of each of `batch.tags`, or -1 for an unshared tag."""
    return pc.index_in(batch.tags["tag"], shared_tags).fill_null(-1).to_numpy()


def _count_public_spellings(partition_count: int, batches: Batches) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """Yield partial user counts by tag and spelling. All of a tag's `tag_users` are on its clean spelling."""
    for group in itertools.batched(batches, _BATCHES_PER_PARTIAL_COUNT, strict=False):
        tags = unpack_lists(pa.chunked_array([batch["tags"] for batch in group]))[1]
        tags = tags.filter(pc.greater(tags.field("public_set_count"), 0))
        indptr, spellings = unpack_lists(tags.field("public_spellings"))
        uses = pa.table({"tag": tags.field("tag").take(compute_row_indices(indptr)), "spelling": spellings})
        by_spelling = uses.group_by(["tag", "spelling"], use_threads=False).aggregate([([], "count_all")])
        by_tag = pc.value_counts(tags.field("tag"))
        clean = pa.table(
            {"tag": by_tag.field(0), "spelling": pa.repeat("", len(by_tag)), "tag_users": by_tag.field(1)}
        )
        counts = clean.join(by_spelling, ["tag", "spelling"], join_type="full outer", use_threads=False)
        partitions = hash_strings(counts["tag"].combine_chunks()) % partition_count
        yield counts.rename_columns({"count_all": "spelling_users"}), partitions


def _merge_entities(rows: pa.Table) -> pa.Table:
    rows = rows.sort_by("entity_id")
    entity_ids, (indptr, tag_sets) = (
        rows["entity_id"].combine_chunks().dictionary_encode(),
        unpack_lists(rows["tag_sets"]),
    )
    indptr = indptr[np.append(find_run_starts(entity_ids.indices.to_numpy()), len(rows))]
    return pa.table({"entity_id": entity_ids.dictionary, "tag_sets": pack_lists(indptr, tag_sets)})


def _select_public_sets(shared_tags: Broadcast, space: Space, rows: pa.RecordBatch) -> pa.Table:
    batch = TagSetBatch.from_rows(rows)
    tag_ids = find_tag_ids(batch, shared_tags.value)[batch.tag_rows]
    indptr, tag_ids = compute_indptr(tag_ids >= 0)[batch.indptr], tag_ids[tag_ids >= 0]
    if space == "users":
        entity_ids, sets = batch.user_ids, np.flatnonzero(batch.get_set_field("public"))
        entities = batch.owners[sets]
    else:
        group_indptr, group_ids = unpack_lists(batch.sets["groups"])
        encoded, sets = group_ids.dictionary_encode(), compute_row_indices(group_indptr)
        entity_ids, entities = encoded.dictionary, encoded.indices.to_numpy()
    # By digest, since the order of last use depends on private photos.
    order = np.lexsort((batch.digests[sets], entities))
    order = order[np.diff(indptr)[sets[order]] > 0]
    set_counts = np.bincount(entities[order], minlength=len(entity_ids))
    tag_sets = pack_lists(compute_indptr(set_counts), pack_lists(*take_rows(indptr, tag_ids, sets[order])))
    return pa.table({"entity_id": entity_ids, "tag_sets": tag_sets}).filter(set_counts > 0)
