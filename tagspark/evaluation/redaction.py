"""The rule for which suggestions a report or a study may show. A user's suggestions can hold private tags."""

from collections.abc import Set

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from tagspark.csr import compute_row_indices
from tagspark.spark.dataframes import map_batches, unpack_lists


def compute_shareable_mask(
    suggestions: pd.DataFrame, queries: pd.DataFrame, tag_sets: DataFrame, vocabulary: Set[str]
) -> np.ndarray:
    """Return, for each suggestion, whether its query is a public photo and its tag reveals no private one.

    A tag that the query user has used must be on a public photo of theirs. Any other must be in the shared
    `vocabulary`: it may be a word of the title, or come from another user's photo through an external system.
    """
    public_queries = queries[queries["public"]]
    user_by_query = dict(zip(public_queries["query_id"], public_queries["user_id"], strict=True))
    user_ids, tags = (
        pa.array(set(texts), pa.string()) for texts in (user_by_query.values(), suggestions["tag"].unique())
    )

    def list_uses(rows: pa.RecordBatch) -> pa.Table:
        rows = rows.filter(pc.is_in(rows["user_id"], user_ids))
        indptr, uses = unpack_lists(rows["tags"])
        columns = (
            rows["user_id"].take(compute_row_indices(indptr)),
            uses.field("tag"),
            uses.field("public_set_count"),
        )
        return pa.table(list(columns), ["user_id", "tag", "count"]).filter(pc.is_in(uses.field("tag"), tags))

    usage = map_batches(
        tag_sets, list_uses, "user_id string, tag string, count int", ["user_id", "tags"]
    ).toArrow()
    is_public = {(row["user_id"], row["tag"]): row["count"] > 0 for row in usage.to_pylist()}
    mask = [
        query_id in user_by_query and is_public.get((user_by_query[query_id], tag), tag in vocabulary)
        for query_id, tag in zip(suggestions["query_id"].tolist(), suggestions["tag"].tolist(), strict=True)
    ]
    return np.array(mask, dtype=bool)
