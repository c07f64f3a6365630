"""Delivering sources to threads or to Spark's tasks: large files in splits, small ones in bundles."""

import io
import math
import os
import pickle
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from compression import bz2, gzip
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from itertools import groupby, pairwise, starmap
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
lazy from py4j.protocol import Py4JJavaError
lazy from pyspark import TaskContext
lazy from pyspark.errors import PySparkException
lazy from pyspark.sql import DataFrame
lazy from pyspark.sql import functions as F

from tagspark.dumps import limits
from tagspark.dumps.discovery import CATALOG_PREFIX, Source
from tagspark.dumps.fields import FieldMatcher
from tagspark.dumps.profiles import group_values
from tagspark.dumps.readers import formats, tables
from tagspark.dumps.readers.archives import FileSplit, detect_codec, fetch_split, translate_read_errors
from tagspark.errors import InputError
from tagspark.storage.filesystem import Session, files_for, literal_reader, local_path, spark_uri
from tagspark.storage.paths import split_uri

SPLIT_BYTES = 32 * limits.MEGABYTE
MAX_THREADED_BYTES = 1024 * limits.MEGABYTE
"""Up to this much local CSV, JSON Lines or Parquet, or half as much of others, Spark would not pay."""
LARGE_BZ2_BYTES = 256 * limits.MEGABYTE
"""From this size, even a local bz2 file is read through Hadoop, which can split it."""

_FAST_FORMAT = re.compile(r"\.(parquet|[ct]sv|jsonl)$")
_OPEN_COST_BYTES = 16 * 1024
_MIN_BUNDLE_BYTES = 2 * limits.MEGABYTE
THREAD_COUNT = min(8, os.process_cpu_count() or 1)
MAX_BROADCAST_BYTES = 8 * limits.MEGABYTE
"""Up to this total, the driver reads local files, so that they need only be on its own disk."""
MAX_WHOLE_FILE_BYTES = 128 * limits.MEGABYTE
"""Up to this size, a remote file reaches its task in one row."""

_MAX_JVM_ARRAY_BYTES = 2**31 - 1024
_MAX_EXPLICIT_PATHS = 32
_STRICT_OPTIONS: Any = {"ignoreCorruptFiles": False, "ignoreMissingFiles": False}  # over the site's own
_NANOSECONDS_AS_LONG = "spark.sql.legacy.parquet.nanosAsLong"
_BZ2_END_MARKER = 0x177245385090
_FAILED_FILE = re.compile(r"(?:while reading file|read footer for file:?|parsing file) (\S+?)\.?\s")

type Batches = Iterator[pa.RecordBatch]
type SplitRows = tuple[DataFrame, Callable[[Batches], Iterable[FileSplit]]]
"""A DataFrame, and the function that turns one of its partitions into splits."""


def _is_read_in_place(source: Source) -> bool:
    is_large_bz2 = source.path.endswith(".bz2") and source.size >= LARGE_BZ2_BYTES
    return bool(local_path(source.path)) and not (source.table_format or is_large_bz2)


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return list(pool.map(function, items))


def _plan_bundles(sources: Sequence[Source], matcher: FieldMatcher, task_count: int) -> list[list[FileSplit]]:
    """Return bundles of about equal work: a multiple of `task_count`, if there is enough."""
    total = sum(source.size + _OPEN_COST_BYTES for source in sources)
    bundle_count = task_count * max(1, math.ceil(total / (task_count * SPLIT_BYTES)))
    target = min(SPLIT_BYTES, max(_MIN_BUNDLE_BYTES, math.ceil(total / bundle_count)))
    splits = [*_split_source(source, matcher, target) for source in sources]
    sizes = np.array([len(split.span or range(split.source.size)) + _OPEN_COST_BYTES for split in splits])
    return list(group_values(zip((sizes.cumsum() - sizes // 2) // target, splits, strict=True)).values())


def _detect_splittable_format(head: bytes, name: str, matcher: FieldMatcher) -> str:
    """Return parquet, jsonl, yfcc or delimited; "" for a file that must be read from its start."""
    is_lines = matcher.is_utf8 and b"\n" in head and b"\0" not in head[:200]
    is_plain = head.startswith(b"PAR1") or (is_lines and not detect_codec(head))
    found = is_plain and (formats.detect_binary_format(head, name) or formats.detect_text_format(head, name))
    return found if found in ("parquet", "jsonl", "yfcc", "delimited") else ""


def _split_source(source: Source, matcher: FieldMatcher, target: int) -> list[FileSplit]:
    if source.size <= target:
        return [FileSplit(source)]
    with translate_read_errors(source.path), Path(source.path).open("rb") as file:
        head, starts = file.read(formats.HEAD_BYTES).removeprefix(BOM_UTF8), {0, source.size}
        if not (file_format := _detect_splittable_format(head, source.path, matcher)):
            return [FileSplit(source)]
        dialect = tables.detect_dialect(head, matcher) if file_format == "delimited" else None
        for offset in range(0, source.size, math.ceil(source.size / math.ceil(source.size / target)))[1:]:
            file.seek(offset)
            window = file.read(formats.HEAD_BYTES)
            if start := dialect.find_record_start(window) if dialect else window.find(b"\n") + 1:
                starts.add(offset + start)
    spans = pairwise(sorted(starts))
    return [FileSplit(source, index, file_format, range(*span)) for index, span in enumerate(spans)]


@dataclass(frozen=True)
class Scan:
    """Applies a function to the splits of each task. `frame`, a DataFrame or bytes, is the only source."""

    session: Session
    sources: Sequence[Source]
    matcher: FieldMatcher
    frame: Any = None

    def map(self, function: Callable[[Iterable[FileSplit]], Batches], schema: Any) -> DataFrame:
        def apply(rows: DataFrame, to_splits: Callable[[Batches], Iterable[FileSplit]]) -> DataFrame:
            return rows.mapInArrow(lambda batches: function(to_splits(batches)), schema)

        return reduce(DataFrame.unionAll, starmap(apply, self._read_sources()))

    def collect[Result](self, function: Callable[[Iterable[FileSplit]], Result]) -> list[Result]:
        """Return the result of each task. Threads are the tasks, unless the sources need Spark."""

        def encode_result(splits: Iterable[FileSplit]) -> Batches:
            yield pa.record_batch({"result": [pickle.dumps(function(splits))]})

        cost = sum(each.size * (1 if _FAST_FORMAT.search(each.path) else 2) for each in self.sources)
        if cost <= MAX_THREADED_BYTES and all(map(_is_read_in_place, self.sources)):
            return map_in_threads(function, _plan_bundles(self.sources, self.matcher, THREAD_COUNT))
        with translate_task_errors(self.sources):
            return [pickle.loads(row.result) for row in self.map(encode_result, "result binary").collect()]

    def _read_sources(self) -> Iterator[SplitRows]:
        if isinstance(self.frame, DataFrame):
            yield self._read_frame(self.frame, self.sources[0])
            return
        is_small = sum(each.size for each in self.sources if _is_read_in_place(each)) <= MAX_BROADCAST_BYTES
        in_place, on_driver, whole = list[Source](), list[FileSplit](), list[Source]()
        for source in self.sources:
            if isinstance(self.frame, bytes):
                on_driver.append(FileSplit(source, content=self.frame))
            elif source.table_format:
                yield self._read_frame(self._open_table(source), source)
            elif _is_read_in_place(source) and not is_small:
                in_place.append(source)
            elif _is_read_in_place(source) or not source.size or source.path.rpartition("/")[2][0] in "_.":
                on_driver.append(fetch_split(source, self.session))  # Spark would skip the last two
            elif rows := self._read_large_file(source):
                yield rows
            else:
                whole.append(source)
        bundles = _plan_bundles(in_place, self.matcher, self.session().sparkContext.defaultParallelism)
        if bundles := bundles + [on_driver] * bool(on_driver or not self.sources):
            tasks = self.session().range(len(bundles), numPartitions=len(bundles))
            yield tasks, lambda batches: bundles[next(filter(len, batches))[0][0].as_py()]
        # Spark makes several requests and a task for each path that it gets, but lists a directory at once.
        listed = [source for source in whole if not re.search(r"^$|(^|/)[_.]", source.relative_path)]
        roots = {source: source.path.removesuffix(source.relative_path) for source in listed}
        counts = Counter(roots.values())
        roots = {source: root for source, root in roots.items() if counts[root] > _MAX_EXPLICIT_PATHS}
        groups = group_values(((split_uri(each.path)[0], roots.get(each)), each) for each in whole)
        for (_, root), group in groups.items():
            yield self._read_whole_files([root] if root else [source.path for source in group], group)

    def _read_frame(self, frame: DataFrame, source: Source) -> SplitRows:
        # Spark would take a dot in a name for a nested field, so the names travel apart.
        aliases = {f"c{index}": column for index, column in enumerate(frame.dtypes)}
        selected = {key: each[0] for key, each in aliases.items() if self.matcher.is_worth_reading(*each)}
        rows = frame.toDF(*aliases).select(list(selected) or F.lit(0))
        return rows, partial(_split_partition, source, list(selected.values()) or [""])

    def _read_whole_files(self, paths: list[str], sources: list[Source]) -> SplitRows:
        if huge := next((source for source in sources if source.size > _MAX_JVM_ARRAY_BYTES), None):
            raise InputError(f"{huge.path} is over 2 GB, which Spark cannot read in this format; unpack it")
        # Spark returns qualified URIs: `hdfs:///a` comes back as `hdfs://host:port/a`.
        by_path = {split_uri(source.path)[1]: source for source in sources}

        def to_splits(batches: Batches) -> Iterator[FileSplit]:
            for batch in batches:
                for path, content in zip(*batch.columns, strict=True):
                    if source := by_path.get(split_uri(path.as_py())[1]):
                        yield FileSplit(source, content=content.as_py())

        # With several paths, a reader that takes them literally repeats files.
        escaped = [re.sub(r"[][{}*?\\]", r"\\\g<0>", spark_uri(path)) for path in paths]
        files = self.session().read.load(escaped, "binaryFile", recursiveFileLookup=True, **_STRICT_OPTIONS)
        # The sizes prune the listing, so that images beside the metadata are not read.
        sizes = ", ".join({str(source.size) for source in sources})
        return files.where(f"_metadata.file_size IN ({sizes})").select("path", "content"), to_splits

    def _read_large_file(self, source: Source) -> SplitRows | None:
        """Read through Spark's own readers, which split a file; None if it is small or they cannot."""
        if source.size <= MAX_WHOLE_FILE_BYTES // (16 if source.path.endswith(".bz2") else 1):
            return None
        with translate_read_errors(source.path):
            head = files_for(source.path, self.session).read(source.path, limits.MEGABYTE)
            suffix = {None: "", gzip: ".gz", bz2: ".bz2"}.get(codec := detect_codec(head))
            if suffix is None or not source.path.endswith(suffix):
                return None
            if codec:
                head = codec.open(io.BytesIO(head)).read(formats.HEAD_BYTES)
            head = head[: formats.HEAD_BYTES].removeprefix(BOM_UTF8)
            file_format = _detect_splittable_format(head, source.path.removesuffix(suffix), self.matcher)
        reader = literal_reader(self.session()).options(**_STRICT_OPTIONS)
        if file_format == "parquet" and not codec:
            # Spark rejects nanosecond timestamps, unless its schema takes them as integers: epochs.
            previous = self.session().conf.get(_NANOSECONDS_AS_LONG)
            self.session().conf.set(_NANOSECONDS_AS_LONG, True)
            try:
                return self._read_frame(reader.parquet(spark_uri(source.path)), source)
            finally:
                self.session().conf.set(_NANOSECONDS_AS_LONG, str(previous))
        if file_format in ("", "parquet"):
            return None
        if codec is bz2:
            _require_bz2_end(self.session(), source)
        is_splittable = file_format != "delimited"  # a line end may be inside quotes
        lines = reader.text(spark_uri(source.path), lineSep="\n")
        lines = lines.selectExpr("binary(value) AS value", "_metadata.file_block_start AS start")
        if not is_splittable:
            numbered = lines.withColumn("line", F.monotonically_increasing_id())
            lines = numbered.repartition(1).sortWithinPartitions("start", "line").drop("line")

        def to_splits(batches: Batches) -> Iterator[FileSplit]:
            for start, blocks in groupby(_join_lines(batches), key=lambda block: block[0] * is_splittable):
                yield FileSplit(source, start >> 12, file_format, None, head, (each for _, each in blocks))

        return lines, to_splits

    def _open_table(self, source: Source) -> DataFrame:
        try:
            if source.table_format == "table":
                return self.session().table(source.path.removeprefix(CATALOG_PREFIX))
            return self.session().read.load(spark_uri(source.path), source.table_format)
        except (PySparkException, Py4JJavaError) as error:
            reason = str(getattr(error, "java_exception", error)).strip().splitlines()[0][:200]
            if source.table_format == "table":
                raise InputError(f"cannot read {source.path}: {reason}") from None
            raise InputError(
                f"{source.path} is a table in the {source.table_format} format, which Spark cannot read. "
                "As plain Parquet it would bring deleted photos back: add its package with --packages, "
                "or export the table"
            ) from None


@contextmanager
def translate_task_errors(sources: Sequence[Source] = ()) -> Iterator[None]:
    """Turn a task's failure on bad input into an InputError."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        trace = str(error)
        if match := re.search(r"errors\.InputError: (.*)", trace):
            raise InputError(match[1]) from None
        paths = _FAILED_FILE.findall(trace)[:1]
        if not paths and "hadoop.io.compress" in trace:
            paths = [source.path for source in sources if formats.COMPRESSION_SUFFIX.search(source.path)]
        if not paths:
            raise
        subject = paths[0] if len(paths) == 1 else f"one of {len(paths):,} archives, such as {paths[0]},"
        raise InputError(f"{subject} is cut off or damaged, or changed meanwhile; get a whole copy") from None


def _require_bz2_end(spark: Any, source: Source) -> None:
    """Hadoop does not notice a bz2 file that was cut between two blocks."""
    path = spark._jvm.org.apache.hadoop.fs.Path(spark_uri(source.path))  # PySpark has no public way to seek
    file_system = path.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf())
    with closing(file_system.open(path)) as stream:
        stream.seek(source.size - 11)
        tail = int.from_bytes(stream.readNBytes(11))
    # The marker is followed by a 32-bit checksum and up to 7 bits of padding.
    if all(tail >> (32 + padding) & (1 << 48) - 1 != _BZ2_END_MARKER for padding in range(8)):
        raise InputError(f"{source.path} is cut off; get a whole copy")


def _split_partition(source: Source, names: list[str], batches: Batches) -> list[FileSplit]:
    index = context.partitionId() if (context := TaskContext.get()) else 0
    return [FileSplit(source, index, "table", blocks=(batch.rename_columns(names) for batch in batches))]


def _join_lines(batches: Batches) -> Iterator[tuple[int, bytes]]:
    """Yield the start offset of a Spark split, with a block of its lines."""
    for batch in batches:
        for start in batch["start"].unique().to_pylist():
            lines = batch["value"].filter(batch["start"].to_numpy() == start)
            yield start, b"\n".join([*lines.to_pylist(), b""])
