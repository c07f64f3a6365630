"""Parquet tables under a `file:` URI, which the driver and the tasks read and write without the JVM."""

import math
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from tagspark.storage.filesystem import literal_reader, local_path, spark_uri

# Of encoded Parquet data in one Arrow batch. Decoded, it is several times as large.
BATCH_BYTES = 48 << 20

_local_directories: WeakKeyDictionary[DataFrame, Path] = WeakKeyDictionary()
"""For a DataFrame from `read_table`, its directory."""


class RowGroup(NamedTuple):
    path: Path
    row_group: int
    row_count: int
    byte_count: int


def read_table(spark: SparkSession, uri: str, schema: StructType | str) -> DataFrame:
    """Read a flat directory of Parquet files. Under a `file:` URI, `map_partitions` reads it in place."""
    frame = literal_reader(spark).schema(schema).parquet(spark_uri(uri))
    if directory := local_path(uri):
        _local_directories[frame] = directory
    return frame


def count_rows(frame: DataFrame) -> int:
    return sum(group.row_count for group in list_row_groups(frame)) or frame.count()


def collect_table(frame: DataFrame) -> pa.Table:
    if paths := sorted({group.path for group in list_row_groups(frame)}):
        return pa.concat_tables(pq.ParquetFile(path).read() for path in paths)
    return frame.toArrow()


def write_parquet(directory: Path, part: int, tables: Iterable[pa.Table]) -> list[pa.Table]:
    """A retried or speculative task replaces the files of an earlier attempt with equal ones."""
    for index, table in enumerate(filter(len, tables)):
        temporary_path = directory / f"_{uuid.uuid4().hex}"
        pq.write_table(
            table, temporary_path, use_dictionary=False, write_statistics=False, compression="none"
        )
        temporary_path.replace(directory / f"part-{part:05}-{index:05}.parquet")
    return []


def list_row_groups(frame: DataFrame) -> list[RowGroup]:
    """Return the non-empty row groups of a local table from `read_table`; none for any other DataFrame."""
    directory = _local_directories.get(frame)
    footers = {path: pq.read_metadata(path) for path in sorted(directory.glob("[!._]*"))} if directory else {}
    return [
        RowGroup(path, index, group.num_rows, group.total_byte_size)
        for path, footer in footers.items()
        for index, group in enumerate(map(footer.row_group, range(footer.num_row_groups)))
        if group.num_rows
    ]


def assign_row_groups(row_groups: list[RowGroup], task_count: int) -> list[list[RowGroup]]:
    """Give each row group, largest first, to the task with the fewest bytes."""
    assignments, byte_counts = [list[RowGroup]() for _ in range(task_count)], np.zeros(task_count)
    for group in sorted(row_groups, key=lambda group: -group.byte_count):
        assignments[task := byte_counts.argmin()].append(group)
        byte_counts[task] += group.byte_count
    return assignments


def read_row_group(
    group: RowGroup, columns: Sequence[str], dictionary_columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    batch_size = math.ceil(group.row_count / math.ceil(group.byte_count / BATCH_BYTES))
    with pq.ParquetFile(
        group.path, read_dictionary=dictionary_columns, coerce_int96_timestamp_unit="us"
    ) as file:
        yield from file.iter_batches(batch_size, [group.row_group], columns, use_threads=False)
