"""Reads the files of model formats 1 and 2, in memory, so that a read-only directory opens too.

There each column is an array's raw bytes, with its dtype and shape in the schema's metadata. A string
column is a pair of arrays or, for ids, fixed-width bytes. Their rankers are not read: `scoring.ranked`
trains a new one from the profiles.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa

from tagspark.model import tables
from tagspark.model.records import StringColumn

_STORED_COLUMNS: dict[type, dict[str, str]] = {
    tables.Vocabulary: {"user_counts": "users"},
    tables.Concepts: {"components": "directions"},
    tables.Cooccurrence: {
        "indptr": "starts",
        "tag_ids": "tags",
        "user_counts": "users",
        "share_sums": "shares",
        "thresholds": "floor",
        "repetitions": "repeats",
    },
    tables.ProfileShard: {
        "user_ids": "users",
        "tag_indptr": "tag_starts",
        "unshared_indptr": "unshared_starts",
        "set_indptr": "set_starts",
        "tag_ids": "tags",
        "unshared_tags": "unshared",
        "indptr": "starts",
        "local_tag_indices": "slots",
    },
    tables.PoolShard: {
        "entity_ids": "entities",
        "set_indptr": "set_starts",
        "indptr": "starts",
        "tag_ids": "tags",
    },
    tables.VectorShard: {
        "entity_ids": "entities",
        "indptr": "starts",
        "projections": "projected",
        "projection_norms": "projected_norms",
    },
}
"""By field, the stored column where its name differs."""


def migrate_manifest(document: dict[str, Any]) -> dict[str, Any]:
    """Drop `owner`, the only user of a corpus, and give profiles the one shard count that there was."""
    migrated = {"profile_shards": document["shards"]} | {
        key: value for key, value in document.items() if key != "owner"
    }
    return migrated | {"ranked": {}}


def decode_format_2[Record](record_type: type[Record], batch: pa.RecordBatch) -> Record:
    columns = _STORED_COLUMNS.get(record_type, {})
    names = [field.name for field in fields(record_type)]  # type: ignore[arg-type]
    return record_type(**{name: _decode_column(batch, columns.get(name, name)) for name in names})


def _decode_column(batch: pa.RecordBatch, name: str) -> np.ndarray | Sequence[str]:
    if name not in batch.schema.names:
        offsets, utf8 = (_decode_column(batch, f"{name}.{part}") for part in ("starts", "utf8"))
        array = pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(utf8))
        return StringColumn(array)
    dtype, shape = json.loads(batch.schema.metadata[name.encode()])
    values = np.frombuffer(batch[name].buffers()[2] or b"", dtype, math.prod(shape)).reshape(shape)
    return [value.decode() for value in values.tolist()] if values.dtype.kind == "S" else values
