"""Stores of records: a local directory, which Polars uses in place, or whatever Spark reads."""

import base64
import io
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from polars import col
lazy from pyspark.accumulators import AddingAccumulatorParam
lazy from pyspark.sql import DataFrame
lazy from pyspark.sql import functions as F

from tagspark.config import Settings
from tagspark.dumps.merge import Precedence, merge_records
from tagspark.dumps.parse import Parser, Schemas, SplitStats
from tagspark.dumps.records import RECORD_TYPES, RECORDS, Kind, conform_frame, parse_ddl, to_batches
from tagspark.dumps.scans import FieldMatcher, FileSplit, Scan, Source, map_in_threads, translate_task_errors
from tagspark.schemas import PHOTOS
from tagspark.storage.filesystem import Session, absolute, files_for, join
lazy from tagspark.spark.dataframes import map_partitions
lazy from tagspark.spark.row_groups import read_table

MAX_MERGED_IN_MEMORY = 2_000_000
"""With more records to merge than this, Spark shuffles them."""
_RECORDS_PER_TASK = 400_000
_PARQUET_OPTIONS: Any = {"compression": "snappy", "statistics": False, "data_page_size": 1 << 24}

type Records = LocalRecords | SparkRecords
type Query = Callable[[pl.LazyFrame], pl.LazyFrame]


@dataclass(frozen=True)
class LocalRecords:
    """Most photos occur once, so a file of records is usually one of photos already, and is only linked."""

    directory: str
    session: Session

    def parse_sources(self, sources: Sequence[Source], settings: Settings, schemas: Schemas) -> SplitStats:
        """Add the sources' records. Threads or Spark's tasks each write their own files."""
        prefix = join(self.directory, f"part-{secrets.token_hex(4)}")

        def parse_splits(splits: Iterable[FileSplit]) -> SplitStats:
            parser = Parser(settings, schemas)
            for index, frame in enumerate(filter(len, parser.parse(splits))):
                # The name depends on the input, so that a task that runs twice replaces its own files.
                source_id, split_number = next(iter(parser.stats))
                write_frame(frame, f"{prefix}-{source_id:016x}-{split_number}-{index}.parquet")
            return parser.stats

        results = Scan(self.session, sources, FieldMatcher(settings.ingest)).collect(parse_splits)
        return {**result for result in results}

    def collect(self, query: Query, columns: Sequence[str], key: str | None = None) -> pl.DataFrame:
        """Return the result of `query` on `columns`. See `SparkRecords.collect` for `key`."""
        return query(_scan_parts(self._list_parts()).select(columns)).collect()

    def copy(self, target: str, column: str, excluded: Collection[object]) -> None:
        """Copy the records, without those that have one of the `excluded` values in `column`."""
        self._copy_parts(target, col(column).is_in(list(excluded)).fill_null(False) if excluded else None)

    def write_photos(self, target: str, precedence: Precedence) -> Records:
        """Write the photos table, and return it."""
        records, key = _scan_parts(self._list_parts()), col("photo_id").hash()
        keys = records.select(key).collect().to_series().sort()
        needs_merge = key.is_in(keys.filter(keys == keys.shift()).implode()) | (col("kind") != Kind.PHOTO)
        needs_merge |= col("user_id").is_in(list(precedence.aliases)) if precedence.aliases else False
        if (count := records.select(needs_merge.sum()).collect().item()) > MAX_MERGED_IN_MEMORY:
            return SparkRecords(self.directory, self.session).write_photos(target, precedence)
        self._copy_parts(target, needs_merge if count else None)
        if count:
            merged = merge_records(records.filter(needs_merge).collect(), precedence)
            write_frame(merged, join(target, f"part-merged-{secrets.token_hex(4)}.parquet"))
        return LocalRecords(target, self.session)

    def _copy_parts(self, target: str, is_excluded: pl.Expr | None) -> None:
        def copy_part(part: Path) -> None:
            if is_excluded is not None and _scan_parts([part]).select(is_excluded.any()).collect().item():
                return write_frame(
                    _scan_parts([part]).filter(~is_excluded).collect(), join(target, part.name)
                )
            try:
                return (directory / part.name).hardlink_to(part)
            except OSError:  # not every file system has hard links
                part.copy_into(directory)

        (directory := Path(absolute(target))).mkdir(parents=True, exist_ok=True)
        map_in_threads(copy_part, self._list_parts())

    def _list_parts(self) -> list[Path]:
        return sorted(Path(absolute(self.directory)).glob("part-*.parquet"))


@dataclass(frozen=True)
class SparkRecords:
    """The methods are those of `LocalRecords`."""

    directory: str
    session: Session
    frame: Any = None
    """A DataFrame of the records, if they are not those in `directory`."""

    def parse_sources(self, sources: Sequence[Source], settings: Settings, schemas: Schemas) -> SplitStats:
        scan = Scan(self.session, sources, FieldMatcher(settings.ingest))
        return scan_records(scan, settings, schemas, partial(_append, directory=self.directory))

    def collect(self, query: Query, columns: Sequence[str], key: str | None = None) -> pl.DataFrame:
        """Return the concatenated results of `query` on disjoint subsets. Equal `key`s share a subset."""

        def encode_result(frame: pl.DataFrame) -> pl.DataFrame:
            content = (
                query(frame.lazy().select(columns)).collect().write_ipc(None, compression="zstd").getvalue()
            )
            return pl.DataFrame({"result": [content]})

        rows = _map_frames(self._read().select(*columns), encode_result, "result binary", key).collect()
        empty = query(_scan_parts([]).select(columns)).collect()
        return pl.concat([empty, *(pl.read_ipc(bytes(row.result)) for row in rows)])

    def copy(self, target: str, column: str, excluded: Collection[object]) -> None:
        keys = pa.table({column: pa.array(excluded, parse_ddl(RECORDS).field(column).type)})
        kept = self._read().join(F.broadcast(self.session().createDataFrame(keys)), column, "left_anti")
        _append(kept.select(*RECORD_TYPES), target)

    def write_photos(self, target: str, precedence: Precedence) -> SparkRecords:
        photos, pending_ids = self.merge_photos(precedence)
        with translate_task_errors():
            _append(photos, target)
        pending_ids.unpersist()
        stored = read_table(self.session(), target, PHOTOS).withColumn("tag_count", F.size("tags"))
        return SparkRecords(target, self.session, stored)

    def merge_photos(self, precedence: Precedence) -> tuple[DataFrame, DataFrame]:
        """Return the photos table, and the cached ids of the records that are shuffled and merged."""
        records, columns = self._read().dropna(subset="photo_id"), parse_ddl(PHOTOS).names
        is_special = (F.col("kind") != int(Kind.PHOTO)) | F.col("user_id").isin(list(precedence.aliases))
        needs_merge = ((F.count("*") > 1) | F.bool_or(is_special)).alias("needs_merge")
        pending_ids = records.groupBy("photo_id").agg(needs_merge).where("needs_merge").persist()
        pending_ids.count()  # with its size known, Spark broadcasts it if it is small
        unique, pending = (records.join(pending_ids, "photo_id", how) for how in ("left_anti", "left_semi"))
        merged = _map_frames(pending, partial(merge_records, precedence=precedence), RECORDS, "photo_id")
        return unique.select(columns).unionAll(merged.select(columns)), pending_ids

    def _read(self) -> DataFrame:
        return self.frame or read_table(self.session(), self.directory, RECORDS)


def write_frame(frame: pl.DataFrame, path: str, ddl: str = RECORDS, session: Session | None = None) -> None:
    # With Polars' own Arrow schema, PyArrow would return large_string and large_list.
    metadata, file = {"ARROW:schema": base64.b64encode(parse_ddl(ddl).serialize()).decode()}, io.BytesIO()
    if len(frame):
        frame.write_parquet(file, metadata=metadata, **_PARQUET_OPTIONS)
        files_for(path, session).write(path, file.getvalue())


def _scan_parts(parts: list[Path]) -> pl.LazyFrame:
    """Return RECORDS. Spark's files have fewer columns, and timestamps in nanoseconds without a zone."""
    scans = (conform_frame(pl.scan_parquet(part, glob=False, hive_partitioning=False)) for part in parts)
    return pl.concat([pl.LazyFrame(schema=RECORD_TYPES), *scans])


def scan_records(scan: Scan, settings: Settings, schemas: Schemas, store: Callable[..., Any]) -> SplitStats:
    """Return the stats of a scan, after `store` has computed its DataFrame of RECORDS."""
    stats: Any = scan.session().sparkContext.accumulator((), AddingAccumulatorParam(()))  # type: ignore[type-var]

    def parse_splits(splits: Iterable[FileSplit]) -> Iterator[pa.RecordBatch]:
        parser = Parser(settings, schemas)
        yield from to_batches(parser.parse(splits), parse_ddl(RECORDS))
        stats.add(tuple(parser.stats.items()))

    with translate_task_errors(scan.sources):
        store(scan.map(parse_splits, RECORDS))
    return dict(stats.value)


def _map_frames(rows: DataFrame, function: Callable[..., Any], ddl: str, key: str | None) -> DataFrame:
    """Apply `function` to each batch as a Polars frame; with `key`, to each partition by that column."""

    def apply(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
        frames: Any = (conform_frame(pl.DataFrame(batch)) for batch in batches)
        frames = [pl.concat(frames)] if key and (frames := list(frames)) else frames
        return (function(frame).to_arrow() for frame in frames)

    if key:
        row_count, core_count = rows.count(), rows.sparkSession.sparkContext.defaultParallelism
        task_count = max(1 + row_count // _RECORDS_PER_TASK, min(core_count, row_count // 20_000))
        rows = rows.repartition(task_count, key)
    return map_partitions(rows, apply, ddl)


def _append(frame: DataFrame, directory: str) -> None:
    frame.write.mode("append").option("maxRecordsPerFile", _RECORDS_PER_TASK).parquet(directory)
