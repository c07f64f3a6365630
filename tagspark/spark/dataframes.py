"""Arrow functions over DataFrames, and the Parquet tables between stages.

The JVM converts between Arrow and its own rows one value at a time. So tasks read and write a table under a
`file:` URI themselves, wherever an Arrow function is the next or the previous step.
"""

import gc
import itertools
import math
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark import Broadcast, TaskContext
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import ArrayType, StructType

from tagspark import schemas
from tagspark.csr import compute_indptr
from tagspark.model.tables import get_shard
from tagspark.spark.row_groups import (
    BATCH_BYTES,
    assign_row_groups,
    collect_table,
    list_row_groups,
    read_row_group,
    read_table,
    write_parquet,
)
from tagspark.storage.filesystem import files_for, join, local_path, spark_uri

type Batches = Iterator[pa.RecordBatch]
type ArrowRows = pa.RecordBatch | pa.Table
type Sink = Callable[[int, Iterable[pa.Table]], Iterable[pa.Table]]
"""Receives the output of one partition or group, with its id, and returns the rows to give to Spark."""
type Runner = Callable[[Sink, Path | None], DataFrame]
"""Its second argument is a temporary directory that all tasks can reach, if there is one."""

_MIN_TASK_BYTES = 8 << 20
_ROW_GROUP_BYTES = 20 << 20

_runners: WeakKeyDictionary[DataFrame, Runner] = WeakKeyDictionary()
"""For the result of an Arrow function, how to run that function with another sink."""


class _MappedArray(NamedTuple):
    """It has the interface of a `Broadcast`."""

    path: Path

    @property
    def value(self) -> np.ndarray:
        return np.asarray(np.load(self.path, mmap_mode="r"))

    def destroy(self) -> None:
        self.path.unlink()


type SharedArray = Broadcast | _MappedArray


@dataclass(frozen=True)
class TableStore:
    """A directory for the tables between stages."""

    spark: SparkSession
    directory: str

    def write(self, name: str, frame: DataFrame) -> DataFrame:
        """Compute `frame` into Parquet files, and return the stored table."""
        uri = spark_uri(join(self.directory, name))
        if (directory := local_path(uri)) and frame in _runners:
            directory.mkdir(parents=True)
            with tempfile.TemporaryDirectory(
                prefix="_", dir=directory, ignore_cleanup_errors=True
            ) as scratch:
                Path(scratch).chmod(directory.stat().st_mode)  # executors may run as another user
                _runners[frame](partial(write_parquet, directory), Path(scratch)).collect()
        else:
            options: Any = {"parquet.enable.dictionary": False, "parquet.block.size": _ROW_GROUP_BYTES}
            frame.write.options(**options).parquet(uri)
        return read_table(self.spark, uri, frame.schema)

    def share(self, array: np.ndarray) -> SharedArray:
        """Make `array` available to tasks: in a local store as a file that they map, else as a broadcast."""
        if not (directory := local_path(self.directory)):
            return self.spark.sparkContext.broadcast(array)
        directory.mkdir(parents=True, exist_ok=True)
        np.save(path := directory / f"{uuid.uuid4().hex}.npy", array)
        return _MappedArray(path)

    def collect(self, frame: DataFrame) -> pa.Table:
        """Compute the result of an Arrow function. In a local store it reaches the driver past the JVM."""
        if not (directory := local_path(self.directory)):
            return frame.toArrow()
        table = collect_table(self.write(name := uuid.uuid4().hex, frame))
        shutil.rmtree(directory / name)
        return table


@contextmanager
def open_table_store(spark: SparkSession, directory: str) -> Iterator[TableStore]:
    """Yield a store in the new `directory`, which is deleted on exit."""
    files = files_for(directory, lambda: spark)
    try:
        yield TableStore(spark, directory)
    finally:
        with suppress(Exception):  # The JVM may be gone, and the error that stopped it matters more.
            files.delete(directory)


def create_dataframe(spark: SparkSession, rows: Sequence[dict[str, Any]], schema: str) -> DataFrame:
    """Return `rows` as a DataFrame. Going through Arrow, it needs no Python worker to be read."""
    return spark.createDataFrame(pa.Table.from_pylist(rows, _to_arrow_schema(schema)))


def fill_null_arrays(frame: DataFrame) -> DataFrame:
    """Replace null arrays by empty ones: Spark's Arrow writer takes quadratic time over a run of nulls."""
    names = [field.name for field in frame.schema if isinstance(field.dataType, ArrayType)]
    return frame.withColumns({name: F.coalesce(name, F.array()) for name in names})


def map_partitions(
    frame: DataFrame,
    function: Callable[[Batches], Iterable[ArrowRows]],
    schema: str,
    columns: Sequence[str] | None = None,
    dictionary_columns: Sequence[str] = (),
) -> DataFrame:
    """Apply `function` to the non-empty Arrow batches of each partition, like `mapInArrow`.

    Args:
        columns: those to read, by default all. One that the table's files lack is left out.
        dictionary_columns: Parquet columns that `function` also accepts dictionary-encoded.
    """
    spark, row_groups = frame.sparkSession, list_row_groups(frame)
    names = [name for name in columns or frame.columns if name in frame.columns]
    if row_groups:
        max_task_count = math.ceil(sum(group.byte_count for group in row_groups) / _MIN_TASK_BYTES)
        task_count = min(spark.sparkContext.defaultParallelism, len(row_groups), max_task_count)
        assignments = assign_row_groups(row_groups, task_count)

        def apply_in_place(task: int) -> Iterable[ArrowRows]:
            readers = (read_row_group(group, names, dictionary_columns) for group in assignments[task])
            return function(itertools.chain.from_iterable(readers))

        return map_tasks(spark, task_count, apply_in_place, schema)
    return _map_in_arrow(fill_null_arrays(frame.select(names)), function, schema)


def map_batches(
    frame: DataFrame,
    function: Callable[[pa.RecordBatch], ArrowRows],
    schema: str,
    columns: Sequence[str] | None = None,
) -> DataFrame:
    """Apply `function` to each Arrow batch."""
    return map_partitions(frame, lambda batches: map(function, batches), schema, columns)


def map_tasks(
    spark: SparkSession, task_count: int, function: Callable[[int], Iterable[ArrowRows]], schema: str
) -> DataFrame:
    """Return the rows of `function(0)` to `function(task_count - 1)`, each computed in a task of its own."""
    tasks = spark.range(task_count, numPartitions=task_count)

    def apply(batches: Batches) -> Iterator[ArrowRows]:
        return (rows for batch in batches for task in batch["id"].to_pylist() for rows in function(task))

    return _map_in_arrow(tasks, apply, schema)


def map_groups(
    frame: DataFrame,
    key: Column,
    partition_count: int,
    function: Callable[[int, pa.Table], ArrowRows],
    schema: str,
    other: DataFrame | None = None,
) -> DataFrame:
    """Apply `function(key, rows)` to each group, as a grouped map.

    Group k runs in partition k modulo `partition_count`: with few groups, hashing would leave cores idle.

    Args:
        key: a non-negative integer expression.
        other: to be cogrouped by the same key. Its rows are then a third argument of `function`.
    """
    arrow_schema = _to_arrow_schema(schema)

    def group(rows: DataFrame) -> Any:
        keyed = rows.withColumns({"_key": key, "_partition": F.pmod(key, F.lit(partition_count)).cast("int")})
        return keyed.repartitionById(partition_count, "_partition").groupBy("_partition", "_key")

    def run(sink: Sink, _: Path | None) -> DataFrame:
        def apply(keys: tuple[pa.Scalar, ...], *tables: pa.Table) -> pa.Table:
            _freeze_objects(len(sys.modules))
            rows = pa.table(function(keys[1].as_py(), *tables)).cast(arrow_schema)
            return pa.concat_tables([arrow_schema.empty_table(), *sink(keys[1].as_py(), [rows])])

        if other is None:
            return group(frame).applyInArrow(lambda keys, rows: apply(keys, rows), schema)
        cogrouped = group(frame).cogroup(group(other))
        return cogrouped.applyInArrow(lambda keys, rows, other_rows: apply(keys, rows, other_rows), schema)

    return _register_runner(run)


def shuffle_blocks(
    frame: DataFrame,
    split: Callable[[Batches], Iterable[tuple[int, pa.Buffer]]],
    partition_count: int,
    merge: Callable[[list[pa.Buffer]], ArrowRows],
    schema: str,
    *columns: Sequence[str],
) -> DataFrame:
    """Apply `merge` to the blocks of each key, which `split` yields for a partition of `frame`.

    On the way to a table under a `file:` URI, the blocks are files, and Spark shuffles only their names.

    Args:
        columns: the last arguments of `map_partitions`.
    """

    def run(sink: Sink, scratch: Path | None) -> DataFrame:
        def encode(batches: Batches) -> Iterator[pa.RecordBatch]:
            for key, block in split(batches):
                if scratch:
                    (scratch / (name := uuid.uuid4().hex)).write_bytes(block)
                yield pa.record_batch(
                    {"key": [key], "block": [name.encode() if scratch else block.to_pybytes()]}
                )

        def decode(_: int, rows: pa.Table) -> ArrowRows:
            if scratch:
                return merge(
                    [
                        pa.py_buffer((scratch / name.decode()).read_bytes())
                        for name in rows["block"].to_pylist()
                    ]
                )
            return merge([cell.as_buffer() for cell in rows["block"]])

        blocks = map_partitions(frame, encode, schemas.BLOCKS, *columns)
        merged = map_groups(blocks, F.col("key"), partition_count, decode, schema)
        return _runners[merged](sink, None)

    return _register_runner(run)


def shuffle_tables(
    frame: DataFrame,
    split: Callable[[Batches], Iterable[tuple[pa.Table, np.ndarray]]],
    partition_count: int,
    merge: Callable[[pa.Table], ArrowRows],
    schema: str,
    *columns: Sequence[str],
) -> DataFrame:
    """Like `shuffle_blocks`, where `split` yields tables with an integer key for each row."""

    def encode(batches: Batches) -> Iterator[tuple[int, pa.Buffer]]:
        for table, keys in split(batches):
            for key in np.unique(keys).tolist():
                with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
                    stream.write_table(table.filter(keys == key))
                yield key, sink.getvalue()

    def decode(blocks: list[pa.Buffer]) -> ArrowRows:
        return merge(pa.concat_tables(pa.ipc.open_stream(block).read_all() for block in blocks))

    return shuffle_blocks(frame, encode, partition_count, decode, schema, *columns)


def prefilter_rows(
    frame: DataFrame, columns: Sequence[str], predicate: Callable[[pa.RecordBatch], np.ndarray]
) -> DataFrame:
    """Return `columns` of at least the rows that meet `predicate`. It applies to large local tables."""
    selected = frame.select(*columns)
    if sum(group.byte_count for group in list_row_groups(frame)) < BATCH_BYTES:
        return selected

    def filter_batch(rows: pa.RecordBatch) -> pa.Table:
        rows = rows.filter(predicate(rows))
        return pa.table(
            {name: rows[name] if name in rows.schema.names else pa.nulls(len(rows)) for name in columns}
        )

    return map_batches(frame, filter_batch, selected.schema.toDDL(), columns)


def map_shards(
    frame: DataFrame,
    id_column: str,
    shard_count: int,
    function: Callable[[int, pa.Table], ArrowRows],
    schema: str,
    columns: Sequence[str] | None = None,
) -> DataFrame:
    """Apply `function(shard, rows)` to each non-empty shard, as `model.tables.get_shard` assigns them."""
    row_groups = list_row_groups(frame)
    if not row_groups:
        return map_groups(
            frame.select(*columns or frame.columns),
            compute_shard(id_column, shard_count),
            shard_count,
            function,
            schema,
        )

    def apply_in_place(shard: int) -> list[ArrowRows]:
        tables = []
        for path, row_group, _, _ in row_groups:
            with pq.ParquetFile(path) as file:
                ids = file.read_row_group(row_group, [id_column])[id_column].to_pylist()
                is_selected = [get_shard(entity_id, shard_count) == shard for entity_id in ids]
                if any(is_selected):
                    rows = file.read_row_group(row_group, columns, use_threads=False)
                    tables.append(rows if all(is_selected) else rows.filter(is_selected))
        return [function(shard, pa.concat_tables(tables))] if tables else []

    return map_tasks(frame.sparkSession, shard_count, apply_in_place, schema)


def compute_shard(id_column: str, shard_count: int) -> Column:
    """The expression for `model.tables.get_shard`."""
    return F.crc32(F.col(id_column).cast("binary")) % shard_count


def count_shards(size: int, max_shard_size: int) -> int:
    """Return a power of two, so that any two shardings nest and `map_shards` can skip most row groups."""
    return 1 << max(math.ceil(size / max_shard_size) - 1, 0).bit_length()


def unpack_lists(lists: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Return the indptr and the values of a list column. A null list is empty."""
    array = lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists
    return compute_indptr(pc.list_value_length(array).fill_null(0).to_numpy()), array.flatten()


def pack_lists(indptr: np.ndarray, values: pa.Array | np.ndarray) -> pa.ListArray:
    return pa.ListArray.from_arrays(pa.array(indptr, pa.int32()), values)


@cache
def _to_arrow_schema(schema: str) -> pa.Schema:
    return to_arrow_schema(StructType.fromDDL(schema), timezone="UTC")  # type: ignore[arg-type]


def _map_in_arrow(
    frame: DataFrame, function: Callable[[Batches], Iterable[ArrowRows]], schema: str
) -> DataFrame:
    arrow_schema = _to_arrow_schema(schema)

    def run(sink: Sink, _: Path | None) -> DataFrame:
        def apply(batches: Batches) -> Batches:
            _freeze_objects(len(sys.modules))
            tables = (pa.table(rows).cast(arrow_schema) for rows in function(filter(len, batches)))
            for table in sink(TaskContext.get().partitionId(), tables):  # type: ignore[union-attr]
                yield from table.to_batches()

        return frame.mapInArrow(apply, schema)

    return _register_runner(run)


@cache
def _freeze_objects(module_count: int) -> None:
    """A worker collects garbage after each task. Spare it the libraries' objects, again after an import."""
    gc.freeze()


def _register_runner(run: Runner) -> DataFrame:
    frame = run(lambda _, tables: tables, None)
    _runners[frame] = run
    return frame
