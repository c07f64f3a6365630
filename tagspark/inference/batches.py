"""Groups a DataFrame of queries into `QueryBatch`es on the executors.

    without neighbours    queries -> grouped map
    with neighbours       queries -> search vectors -> broadcast -> top k of each shard -> grouped map

Only the search vectors reach the driver. Every step is deterministic, so Spark can recompute what a lost
executor held.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark import Broadcast
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from tagspark import progress, schemas
from tagspark.csr import split_by_size
from tagspark.model import manifest as file_names
from tagspark.model.records import decode_record, encode_record
from tagspark.scoring.batch import BATCH_SIZE, QueryBatch, SearchResult
from tagspark.scoring.literature import BASELINE_FILE
from tagspark.scoring.neighbours import Neighbours, search_shard
from tagspark.scoring.query import parse_query
from tagspark.scoring.registry import RANKED, System, get_neighbour_specs, uses_cooccurrence
from tagspark.scoring.search_vectors import NeighbourSpec, SearchVectors, compute_search_vectors
from tagspark.spark.dataframes import compute_shard, fill_null_arrays, map_groups, map_tasks
from tagspark.spark.model_files import ModelFiles, StoredModel

type BatchFunction = Callable[[QueryBatch], pa.Table]

# One user's queries stay in one batch, where they share work, up to this many.
_MAX_QUERIES_PER_USER = 128
_MIN_QUERIES_PER_CORE = 50
_QUERIES_PER_SORT = 50_000
_MAX_BROADCAST_BYTES = 256 << 20


def map_query_batches(
    model: StoredModel, queries: DataFrame, systems: Sequence[System], function: BatchFunction, schema: str
) -> Generator[DataFrame]:
    """Yield the rows that `function` returns for all batches, as at least one lazy DataFrame.

    Each DataFrame must be consumed before the next one is requested.

    Args:
        queries: `schemas.QUERIES` or `schemas.LABELLED_QUERIES`.
        systems: those that `function` scores.
    """
    files, specs = model.ship(list(_list_file_patterns(systems))), get_neighbour_specs(systems)
    query_count, core_count = queries.count(), model.spark.sparkContext.defaultParallelism
    queries, batch_count = _assign_batches(
        queries, query_count, core_count, model.manifest.profile_shard_count
    )
    batch_id, round_count = F.col("batch_id"), math.ceil(query_count / model.settings.recommend.batch)
    if not (specs and query_count):
        partition_count = max(min(core_count, batch_count), round_count)
        with progress.track_stage(f"Scoring {query_count:,} queries"):
            yield map_groups(
                queries, batch_id, partition_count, lambda _, rows: function(_load_batch(files, rows)), schema
            )
        return

    queries = queries.sortWithinPartitions("batch_id").persist()  # Sorted, so that a round skips the rest.
    try:
        rounds = np.array_split(np.arange(batch_count), min(round_count, batch_count))
        for index, batch_ids in enumerate(rounds, 1):
            selected = queries.where(batch_id.between(int(batch_ids[0]), int(batch_ids[-1])))
            task_count = min(core_count, len(batch_ids))
            with progress.track_stage(f"Scoring {query_count:,} queries, round {index:,} of {len(rounds):,}"):
                yield from _run_round(model, files, specs, selected, task_count, function, schema)
    finally:
        queries.unpersist()


def _assign_batches(
    queries: DataFrame, query_count: int, core_count: int, shard_count: int
) -> tuple[DataFrame, int]:
    """Add `batch_id`, and `position` among the user's queries. Consecutive batches read one profile shard."""
    min_batch_count = max(
        1, math.ceil(query_count / BATCH_SIZE), min(core_count, query_count // _MIN_QUERIES_PER_CORE)
    )
    batches_per_shard = math.ceil(min_batch_count / shard_count)
    position = F.row_number().over(Window.partitionBy("user_id").orderBy(*queries.columns))
    part = F.floor(F.col("position") / _MAX_QUERIES_PER_USER)
    shard = (F.coalesce(compute_shard("user_id", shard_count), F.lit(0)) + part) % shard_count
    batch_id = shard * batches_per_shard + F.pmod(F.xxhash64("user_id", part), F.lit(batches_per_shard))
    # The window keeps these partitions, so the memory of its sort does not grow with `query_count`.
    by_user = fill_null_arrays(queries).repartition(query_count // _QUERIES_PER_SORT + 1, "user_id")
    numbered = by_user.withColumn("position", position)
    return numbered.withColumn("batch_id", batch_id), shard_count * batches_per_shard


def _run_round(
    model: StoredModel,
    files: ModelFiles,
    specs: list[NeighbourSpec],
    queries: DataFrame,
    task_count: int,
    function: BatchFunction,
    schema: str,
) -> Iterator[DataFrame]:
    """Yield one DataFrame for each broadcast that the search vectors of `queries` fill."""
    spark, shard_count, batch_id = model.spark, model.manifest.shard_count, F.col("batch_id")
    encode = partial(_encode_search_vectors, files, specs)
    search_vectors = map_groups(queries, batch_id, task_count, encode, schemas.SEARCH_VECTORS).persist()
    try:
        sizes = np.array(sorted(search_vectors.select("batch_id", "byte_count").collect()), int).reshape(
            -1, 2
        )
        batch_ids, byte_counts = sizes[:: len(specs), 0], sizes[:, 1].reshape(-1, len(specs)).sum(axis=1)
        for part in split_by_size(byte_counts, _MAX_BROADCAST_BYTES):
            is_selected = batch_id.between(int(batch_ids[part][0]), int(batch_ids[part][-1]))
            table = (
                search_vectors.where(is_selected)
                .toArrow()
                .sort_by([("batch_id", "ascending"), ("spec_index", "ascending")])
            )
            broadcast = spark.sparkContext.broadcast(table)
            # With more cores than shards, several tasks search each shard and divide the queries.
            replica_count = math.ceil(task_count / shard_count)
            search = partial(_search_shard, files, specs, broadcast, replica_count)
            neighbours = map_tasks(spark, shard_count * replica_count, search, schemas.NEIGHBOURS)
            finish = partial(_finish_batch, files, specs, broadcast, function)
            yield map_groups(
                queries.where(is_selected), batch_id, task_count, finish, schema, other=neighbours
            )
            broadcast.unpersist()  # The driver's copy stays, since a cached result may need recomputing.
    finally:
        search_vectors.unpersist()


def _load_batch(
    files: ModelFiles, rows: pa.Table, search_results: dict[NeighbourSpec, SearchResult] | None = None
) -> QueryBatch:
    rows = rows.sort_by([("user_id", "ascending"), ("position", "ascending")])
    queries = [parse_query(files.settings.tags.clean, row) for row in rows.to_pylist()]
    return QueryBatch(files.open(), queries, search_results)


def _encode_search_vectors(
    files: ModelFiles, specs: list[NeighbourSpec], batch_id: int, rows: pa.Table
) -> pa.Table:
    contexts, encoded_rows = _load_batch(files, rows).contexts, []
    for index, spec in enumerate(specs):
        row = encode_record(compute_search_vectors(contexts, spec), batch_id=batch_id, spec_index=index)
        encoded_rows.append(row.add_column(2, "byte_count", pa.array([row.nbytes])))
    return pa.Table.from_batches(encoded_rows)


def _search_shard(
    files: ModelFiles, specs: list[NeighbourSpec], broadcast: Broadcast, replica_count: int, task: int
) -> Iterator[pa.RecordBatch]:
    table, (shard, replica) = broadcast.value, divmod(task, replica_count)
    for row, keys in enumerate(table.select(["batch_id", "spec_index"]).to_pylist()):
        if row // len(specs) % replica_count == replica:
            search = decode_record(SearchVectors, table, row)
            yield encode_record(search_shard(files.open(), specs[keys["spec_index"]], search, shard), **keys)


def _finish_batch(
    files: ModelFiles,
    specs: list[NeighbourSpec],
    broadcast: Broadcast,
    function: BatchFunction,
    batch_id: int,
    rows: pa.Table,
    neighbours: pa.Table,
) -> pa.Table:
    first_row, spec_indices = (
        broadcast.value["batch_id"].index(batch_id).as_py(),
        neighbours["spec_index"].to_numpy(),
    )
    search_results = {
        spec: SearchResult(
            decode_record(SearchVectors, broadcast.value, first_row + index),
            [
                decode_record(Neighbours, neighbours, row)
                for row in np.flatnonzero(spec_indices == index).tolist()
            ],
        )
        for index, spec in enumerate(specs)
    }
    return function(_load_batch(files, rows, search_results))


def _list_file_patterns(systems: Sequence[System]) -> Iterator[str]:
    """Yield glob patterns for the model files that these systems read."""
    yield from (file_names.VOCABULARY_FILE, "profiles.*", "photos.*")
    if any(system.name == RANKED for system in systems):
        yield from (file_names.CONTEXT_FILE, file_names.RANKER_FILE)
    yield from (BASELINE_FILE.format(system=system.name) for system in systems)
    if uses_cooccurrence(systems):
        yield file_names.COOCCURRENCE_FILE
    for method, space, tf, _ in get_neighbour_specs(systems):
        yield from (file_names.IDF_FILE.format(space=space), f"{space}.pools.*", f"{space}.{tf}.vectors.*")
        if method == "concept":
            yield file_names.CONCEPTS_FILE.format(space=space, tf=tf)
