"""The grouped map that computes and aggregates every metric, with one group for each system."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from tagspark.cleaning import Cleaning, clean_tag
from tagspark.evaluation.metrics import MEASURES
from tagspark.evaluation.run_metrics import compute_query_metrics, normalize_run
from tagspark.evaluation.significance import compute_standard_error

_FLOATS = pa.list_(pa.float64())
_SCHEMA = pa.schema(
    {
        "system": pa.string(),
        "bucket": pa.int32(),
        "metric": pa.string(),
        "queries": pa.int32(),
        "answered": pa.int32(),
        "mean": _FLOATS,
        "standard_error": _FLOATS,
        "per_query": pa.map_(pa.string(), _FLOATS),
    }
)


def aggregate_metrics(
    queries: DataFrame, suggestions: DataFrame, systems: Sequence[str], cleaning: Cleaning | None = None
) -> DataFrame:
    """Return one row for each system, metric and activity bucket; a null bucket stands for all queries.

    Args:
        queries: query_id, bucket, tags, hidden, novel; optionally user_id. Each system is scored on all.
        suggestions: system, query_id, rank, tag. Rows of other systems or queries are ignored.
        cleaning: applies `normalize_run` first. None is for suggestions that are already normalised.

    Returns:
        system, bucket, metric, queries, answered; mean and standard_error for k = 1 … DEPTH; and
        per_query, which in the rows with a null bucket maps each of the metric's MEASURES to its values
        in order of query_id.
    """
    system = F.explode(F.lit(list(dict.fromkeys(systems)))).alias("system")
    user_id = F.col("user_id" if "user_id" in queries.columns else "query_id").alias("user_id")
    query_groups = queries.select(system, "query_id", "bucket", "tags", "hidden", "novel", user_id).groupBy(
        "system"
    )
    runs = suggestions.where(F.col("system").isin(*systems)).select("system", "query_id", "rank", "tag")
    return query_groups.cogroup(runs.groupBy("system")).applyInArrow(
        lambda query_group, run: summarize_run(query_group, run, cleaning), from_arrow_schema(_SCHEMA)
    )


def summarize_run(query_table: pa.Table, run_table: pa.Table, cleaning: Cleaning | None = None) -> pa.Table:
    """Compute one system's rows of `aggregate_metrics`. `query_table` has the `system` column."""
    queries = query_table.sort_by("query_id").to_pandas()  # a fixed order makes the sums deterministic
    run = run_table.to_pandas()
    run = run[run["query_id"].isin(queries["query_id"])]
    if cleaning:
        run, _ = normalize_run(queries, run.sort_values(["rank", "tag"]), cleaning)
    is_answered = queries["query_id"].isin(run["query_id"]).to_numpy()
    buckets = {None: np.arange(len(queries))} | queries.groupby("bucket").indices

    rows = []
    for metric, all_values in compute_query_metrics(queries, run).items():
        per_query = {
            measure: all_values[:, k - 1] for measure, (name, k) in MEASURES.items() if name == metric
        }
        for bucket, indices in buckets.items():
            defined = indices[~np.isnan(all_values[indices, 0])]
            values = all_values[defined]
            if len(values):
                rows.append(
                    {
                        "system": queries["system"].iloc[0],
                        "bucket": bucket,
                        "metric": metric,
                        "queries": len(values),
                        "answered": is_answered[indices].sum(),
                        "mean": values.mean(axis=0),
                        "standard_error": compute_standard_error(values, queries["user_id"].iloc[defined]),
                        "per_query": per_query if bucket is None else {},
                    }
                )
    return pa.Table.from_pylist(rows, _SCHEMA)


def infer_cleaning(queries: DataFrame) -> Cleaning:
    """Return the cleaning that `evaluate` noted in the schema; else "plain" if only that gives these tags."""
    if cleaning := queries.schema["hidden"].metadata.get("tags.clean"):
        return cleaning
    tags = queries.select(F.explode(F.concat("tags", "hidden")).alias("tag")).toArrow()["tag"].unique()
    return "flickr" if all(clean_tag(tag, "flickr") == tag for tag in tags.to_pylist()) else "plain"
