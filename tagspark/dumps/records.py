"""Records: what one row of one file says about one photo. `normalize` makes them; `merge` makes photos."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cache
from typing import Any

import polars as pl
import pyarrow as pa

from tagspark.schemas import PHOTOS


class Kind(IntEnum):
    PHOTO = 0
    ALIASED = 1
    """A photo whose owner is known only by the alias in its URL."""
    TAG = 2
    """One of a photo's tags."""
    MEMBERSHIP = 3
    """A photo's groups. This and all later kinds, without a user, apply to every photo with that id."""
    LINK = 4
    """`note` is the user's URL alias."""
    BAD = 5
    """`note` is its file, a tab, and the reason."""
    PRIVATE = 6
    """A photo id that a malformed row may mark as private."""
    DELETED = 7


PHOTO_KINDS = (Kind.PHOTO, Kind.ALIASED, Kind.TAG)
RECORDS = f"{PHOTOS}, kind int, tag_count int, source long, position long, file_date long, note string"
"""`tag_count` is null if the record says nothing about tags. `position` is the split's index in the high 32
bits and the line in the low 32. `file_date` is the date in the file's path as YYYYMMDDHHMMSS, or 0."""

_SPARK_TYPES = {"array<string>": pa.list_(pa.string()), "timestamp": pa.timestamp("us", "UTC")}
_SPARK_TYPES |= {"array<double>": pa.list_(pa.float64()), "int": pa.int32(), "long": pa.int64()}


@cache
def parse_ddl(ddl: str) -> pa.Schema:
    return pa.schema({name: _SPARK_TYPES.get(kind, kind) for name, kind in map(str.split, ddl.split(","))})


RECORD_TYPES = pl.Schema(parse_ddl(RECORDS))


def conform_frame(frame: Any, schema: pa.Schema | None = None) -> Any:
    """Return an eager or lazy frame with `schema`, by default RECORDS. A column that it lacks is null."""
    names, types = frame.collect_schema(), pl.Schema(schema or RECORD_TYPES)
    return frame.select(**{name: pl.col(name) if name in names else None for name in types}).cast(types)


def to_batches(frames: Iterable[pl.DataFrame], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for frame in frames:
        yield from conform_frame(frame, schema).to_arrow().cast(schema).to_batches(1 << 16)
