"""A model's directory as Spark sees it: tasks write its shards, and memory-map its files.

Tasks open a `file:` directory in place. Any other is reachable only through the JVM's connectors, so its
shards are written by Spark's text writer, and its files are shipped to each executor once per session.
"""

import json
import tempfile
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cached_property, lru_cache, reduce
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark import SparkFiles
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from tagspark import schemas
from tagspark.config import Settings
from tagspark.errors import InputError
from tagspark.model.manifest import (
    MANIFEST_FILE,
    FileChecksum,
    Manifest,
    compute_checksum,
    parse_manifest,
    read_manifest,
)
from tagspark.model.reader import NO_RESTRICTIONS, Model, Restrictions
from tagspark.model.records import serialize_record
from tagspark.spark.dataframes import map_shards
from tagspark.storage.filesystem import Files, absolute, files_for, join, local_path, spark_uri

MAX_ROW_BYTES = 1 << 30
"""Half of what a Spark row or an Arrow buffer can hold."""


@dataclass(frozen=True)
class ModelFiles:
    """What a task needs to open a model. Equal instances share one `Model` in each Python worker."""

    directory: str
    manifest_json: bytes
    settings: Settings
    restrictions: Restrictions
    shipped_names: tuple[tuple[str, str], ...]
    """For a remote model: each shipped file's name in the manifest, and in `SparkFiles`."""

    def open(self) -> Model:
        return _open_model(self)


@lru_cache(1)
def _open_model(files: ModelFiles) -> Model:
    manifest = parse_manifest(files.manifest_json, files.directory)
    if directory := local_path(files.directory):
        paths = {name: directory / name for name in manifest.files}
    else:
        paths = {name: Path(SparkFiles.get(alias)) for name, alias in files.shipped_names}
    return Model(manifest, files.settings, paths, files.directory, files.restrictions)


@dataclass
class StoredModel:
    """The driver's handle on a model directory, whole or still being written."""

    spark: SparkSession
    directory: str
    manifest: Manifest
    settings: Settings
    restrictions: Restrictions = NO_RESTRICTIONS
    _shipped_names: dict[str, str] = field(default_factory=dict)

    @classmethod
    def open(
        cls,
        spark: SparkSession,
        directory: str,
        overrides: Mapping[str, Any] | None = None,
        restrictions: Restrictions = NO_RESTRICTIONS,
    ) -> StoredModel:
        """`overrides` are settings for the queries, such as `blend.weight`."""
        directory = absolute(directory)
        manifest = read_manifest(files_for(directory, lambda: spark), directory)
        return cls(spark, directory, manifest, manifest.get_settings(overrides or {}), restrictions)

    @cached_property
    def files(self) -> Files:
        return files_for(self.directory, lambda: self.spark)

    def ship(self, patterns: Iterable[str] = ("*",)) -> ModelFiles:
        """Make the files whose names match these glob patterns readable on the driver and every executor."""
        for name in [] if local_path(self.directory) else self.manifest.files.keys() - self._shipped_names:
            if any(fnmatch(name, pattern) for pattern in patterns):
                # Spark identifies an added file by its base name, for as long as the session lives.
                copy = Path(tempfile.mkdtemp(dir=SparkFiles.getRootDirectory()), f"{uuid.uuid4().hex}-{name}")
                self.files.download(join(self.directory, name), copy)
                self.spark.sparkContext.addFile(copy.as_uri())
                self._shipped_names[name] = copy.name
        manifest_json, shipped_names = self._serialize_manifest(), tuple(self._shipped_names.items())
        return ModelFiles(self.directory, manifest_json, self.settings, self.restrictions, shipped_names)

    def write_manifest(self) -> None:
        self.files.write(join(self.directory, MANIFEST_FILE), self._serialize_manifest())

    def write_file(self, name: str, content: bytes | pa.Buffer) -> None:
        self.files.write(join(self.directory, name), bytes(content))
        self.manifest.files[name] = compute_checksum(content)

    def encode_shards(
        self,
        frame: DataFrame,
        id_column: str,
        shard_count: int,
        get_name: Callable[..., str],
        build_record: Callable[[pa.Table], Any],
        columns: Sequence[str] | None = None,
    ) -> DataFrame:
        """Return a lazy row of `schemas.MODEL_FILES` for each shard, for `write_shards`.

        Args:
            get_name: called with the keyword `shard`.
            build_record: given a shard's rows in order of `id_column`, returns the content of its file.
        """
        directory = local_path(self.directory)

        def encode(shard: int, rows: pa.Table) -> pa.Table:
            name, content = get_name(shard=shard), serialize_record(build_record(rows.sort_by(id_column)))
            if directory:
                files_for(directory).write(str(directory / name), memoryview(content))  # type: ignore[arg-type]
                checksum, content = compute_checksum(content), None
            elif len(content) > MAX_ROW_BYTES:
                raise InputError(f"{name} would have {len(content):,} bytes; raise build.shards")
            else:
                content = content.to_pybytes()
                # The text writer ends each row with a line feed, which a reader of Arrow streams ignores.
                checksum = compute_checksum(content + b"\n")
            row = {"name": name, "byte_count": checksum.byte_count, "xxh3": checksum.xxh3, "content": content}
            return pa.Table.from_pylist([row])

        return map_shards(frame, id_column, shard_count, encode, schemas.MODEL_FILES, columns)

    def write_shards(self, frames: Iterable[DataFrame]) -> None:
        """Write the files from `encode_shards`, all in one Spark job."""
        shards = reduce(DataFrame.union, frames)
        rows = shards.collect() if local_path(self.directory) else self._write_through_spark(shards)
        for row in sorted(rows):
            self.manifest.files[row.name] = FileChecksum(row.byte_count, row.xxh3)

    def _write_through_spark(self, shards: DataFrame) -> list[Any]:
        staging_directory = join(self.directory, "staging")
        try:
            rows = shards.persist().drop("content").collect()
            # Text is the one format that Spark writes with nothing around it, and it never decodes the bytes.
            writer = shards.select("name", F.col("content").cast("string")).write.partitionBy("name")
            writer.option("compression", "none").text(spark_uri(staging_directory))
        finally:
            shards.unpersist()
        for row in rows:
            partition = join(staging_directory, f"name={row.name}")
            (part,) = (name for name in self.files.children(partition) if name.startswith("part-"))
            self.files.move(join(partition, part), join(self.directory, row.name))
        self.files.delete(staging_directory)
        return rows

    def _serialize_manifest(self) -> bytes:
        return json.dumps(self.manifest.to_document(), indent=1).encode()
