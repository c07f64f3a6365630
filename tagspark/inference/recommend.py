"""Suggestions in bulk."""

from collections.abc import Generator, Sequence
from datetime import datetime
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from tagspark import schemas
from tagspark.inference.batches import map_query_batches
from tagspark.scoring.batch import QueryBatch
from tagspark.scoring.query import CONTEXT_FIELDS, match_query_columns
from tagspark.scoring.registry import System, resolve_system
from tagspark.scoring.top_k import build_suggestion_table, check_top
from tagspark.spark.model_files import StoredModel


def recommend(
    model: StoredModel,
    queries: DataFrame,
    system_names: Sequence[str | None],
    top: int,
    explain: bool = False,
    min_score: float = 0,
    schema: str = schemas.SUGGESTIONS,
) -> Generator[DataFrame]:
    """Yield the suggestions as at least one lazy DataFrame. Consume each before requesting the next.

    Args:
        queries: query_id and tags, with any other columns of `schemas.QUERIES`.
        system_names: None stands for the model's default.
        schema: any columns of `schemas.SUGGESTIONS` and `schemas.PHOTO_SUGGESTIONS`.
    """
    check_top(top)
    systems = [resolve_system(name, model.manifest, model.settings) for name in system_names]
    names, types = match_query_columns(queries.columns), dict(queries.dtypes)
    columns = [] if "user_id" in names else [F.lit(None).cast("string").alias("user_id")]
    for field in StructType.fromDDL(schemas.QUERIES):  # type: ignore[attr-defined]
        if name := names.get(field.name):
            column = queries[name]
            if field.name.endswith("_id") and types[name] in ("float", "double"):
                column = F.nanvl(column, F.lit(None)).cast("long")  # as `scoring.query.format_id` does
            # An entry of `history` has several forms, which `parse_query` tells apart.
            columns.append(
                (column if field.name == "history" else column.cast(field.dataType)).alias(field.name)
            )
    suggest = partial(_suggest, systems, top, explain, min_score, StructType.fromDDL(schema).names)  # type: ignore[attr-defined]
    return map_query_batches(model, queries.select(*columns), systems, suggest, schema)


def convert_photos_to_queries(photos: DataFrame, since: datetime | None = None) -> DataFrame:
    """Return a query for each photo, with the id `user_id/photo_id`.

    Args:
        since: keep only the photos that were posted or updated then or later; failing both times, taken.
    """
    if since:
        photos = photos.where(F.coalesce(F.greatest("posted_at", "updated_at"), "taken_at") >= since)
    query_id = F.concat_ws("/", "user_id", "photo_id").alias("query_id")
    return photos.select(query_id, "user_id", "photo_id", "tags", *CONTEXT_FIELDS)


def _suggest(
    systems: Sequence[System],
    top: int,
    explain: bool,
    min_score: float,
    columns: Sequence[str],
    batch: QueryBatch,
) -> pa.Table:
    tables = (build_suggestion_table(batch, system, top, explain, min_score) for system in systems)
    return pa.concat_tables(table.select(columns) for table in tables)
