"""A space's term frequencies, IDF and unit vectors."""

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from scipy.sparse import csr_array

from tagspark import schemas
from tagspark.config import Settings
from tagspark.csr import build_binary_matrix
from tagspark.harmony.weights import term_frequency
from tagspark.model.manifest import MatrixShape
from tagspark.model.tables import PoolShard
from tagspark.spark.dataframes import ArrowRows, map_batches, pack_lists, unpack_lists
from tagspark.spark.row_groups import collect_table


def compute_tag_counts(public_tag_sets: DataFrame) -> DataFrame:
    """Return `schemas.TAG_COUNTS` for `schemas.PUBLIC_TAG_SETS`."""
    return map_batches(public_tag_sets, _count_tags, schemas.TAG_COUNTS)


def compute_idf(tag_counts: DataFrame, vocabulary: DataFrame) -> DataFrame:
    """Return `schemas.IDF`: ln(N / min(df, N - 0.5)), for the N entities of `tag_counts`."""
    frequencies = (
        tag_counts.select(F.inline(F.arrays_zip(F.col("tag_ids").alias("tag_id"), "set_counts")))
        .groupBy("tag_id")
        .agg(
            F.count("*").alias("df"),
            F.sum("set_counts").alias("occurrences"),
            F.max("set_counts").alias("max_set_count"),
        )
    )
    entity_count = F.col("entity_count")
    idf = F.when(F.col("df") > 0, F.log(entity_count / F.least("df", entity_count - 0.5))).otherwise(0.0)
    return (
        vocabulary.join(F.broadcast(frequencies), "tag_id", "left")
        .fillna(0)
        .withColumn("entity_count", tag_counts.select(F.count("*")).scalar())
        .select("tag_id", "tag", "df", idf.alias("idf"), "occurrences", "max_set_count", "entity_count")
    )


def compute_unit_vectors(
    tag_counts: DataFrame, idf: DataFrame, tf: str, alpha: float | str, settings: Settings
) -> DataFrame:
    """Return `schemas.UNIT_VECTORS`: one L2-normalised TF-IDF vector per entity.

    Args:
        tf: the name of the term-frequency weight.
        alpha: the α of "harmony".
    """
    table, options = collect_table(idf).sort_by("tag_id"), settings.vectors
    set_counts = np.arange(table["max_set_count"].to_numpy().max(initial=0) + 1)
    lookups = {"idf": table["idf"].to_numpy(), "tf": term_frequency(set_counts, tf, alpha)}
    lookup_frame = idf.sparkSession.createDataFrame(
        pa.table({name: [values] for name, values in lookups.items()})
    )
    mean_length = measure_matrix(table).mean_length

    # A row's sum reaches its elements through `finish`. Spark would compute a column again for each element.
    def compute_weights(length: Column) -> Column:
        saturation = options.k1 * (1 - options.b + options.b * length / mean_length)

        def weigh_tag(tag_id: Column, count: Column) -> Column:
            return (count / (count + saturation) if tf == "bm25" else F.col("tf")[count]) * F.col("idf")[
                tag_id
            ]

        return F.zip_with("tag_ids", "set_counts", weigh_tag)

    def normalize(squared_norm: Column) -> Column:
        return F.transform("weights", lambda weight: weight / F.sqrt(squared_norm))

    weights = F.aggregate("set_counts", F.lit(0.0), lambda total, count: total + count, compute_weights)
    unit_weights = F.aggregate(
        "weights", F.lit(0.0), lambda total, weight: total + weight * weight, normalize
    )
    return (
        tag_counts.withColumns({name: lookup_frame.select(name).scalar() for name in lookups})
        .select("entity_id", "tag_ids", weights.alias("weights"))
        .select("entity_id", "tag_ids", unit_weights.alias("weights"))
    )


def measure_matrix(idf: pa.Table) -> MatrixShape:
    """Return the shape of A from the collected `schemas.IDF`."""
    df, entity_count = idf["df"].to_numpy(), int(idf["entity_count"].to_numpy().max(initial=0))
    mean_length = int(idf["occurrences"].to_numpy().sum()) / entity_count if entity_count else 1.0
    return MatrixShape(entity_count, int(np.count_nonzero(df)), int(df.sum()), mean_length)


def decode_public_tag_sets(rows: ArrowRows) -> PoolShard:
    set_indptr, tag_sets = unpack_lists(rows["tag_sets"])
    indptr, tag_ids = unpack_lists(tag_sets)
    return PoolShard(rows["entity_id"].to_pylist(), set_indptr, indptr, tag_ids.to_numpy())


def decode_unit_vectors(rows: ArrowRows, tag_count: int) -> csr_array:
    """Return rows of `schemas.UNIT_VECTORS` as a (row_count, tag_count) float64 matrix."""
    (indptr, tag_ids), (_, weights) = unpack_lists(rows["tag_ids"]), unpack_lists(rows["weights"])
    return csr_array((weights.to_numpy(), tag_ids.to_numpy(), indptr), shape=(len(rows), tag_count))


def _count_tags(rows: pa.RecordBatch) -> pa.Table:
    pools = decode_public_tag_sets(rows)
    entries = build_binary_matrix(
        pools.indptr[pools.set_indptr], pools.tag_ids, pools.tag_ids.max() + 1, np.int32
    )
    # In CSC order an entity's duplicate entries are adjacent, so they are summed without a sort.
    by_tag = entries.tocsc()
    by_tag.has_sorted_indices = True
    by_tag.sum_duplicates()
    counts = by_tag.tocsr()
    return pa.table(
        {
            "entity_id": rows["entity_id"],
            "tag_ids": pack_lists(counts.indptr, counts.indices),
            "set_counts": pack_lists(counts.indptr, counts.data),
        }
    )
