"""A dataclass of arrays as one Arrow row: the content of a model file, or one row of a DataFrame.

| Field                              | Arrow type                                   |
| 1-dimensional `ndarray`            | `list<T>`                                    |
| other `ndarray`                    | `struct<shape: list<int64>, values: list<T>>` |
| `Sequence[str]`, `pa.StringArray`  | `list<string>`                               |
| dataclass, named tuple             | `struct`                                     |

Decoding copies only booleans. It calls neither `pa.array` nor `to_numpy`, since both import pandas, which
would double the start-up time of `tagspark suggest`.
"""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pyarrow as pa


class StringColumn(Sequence[str]):
    """An Arrow string array as a Python sequence, for `bisect` and for slicing without a copy."""

    def __init__(self, array: pa.StringArray) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Any:
        return StringColumn(self.array[index]) if isinstance(index, slice) else self.array[index].as_py()

    def __iter__(self) -> Any:
        return iter(self.array.to_pylist())


def encode_record(record: Any, **scalars: Any) -> pa.RecordBatch:
    """Return one row, with a column for each of `scalars` and then for each field of `record`."""
    columns = {name: pa.array([value]) for name, value in scalars.items()}
    return pa.record_batch(columns | _encode_fields(record))


def decode_record[Record](
    record_type: type[Record], rows: pa.Table | pa.RecordBatch | pa.StructScalar, index: int = 0
) -> Record:
    """Return row `index` of `rows` as a `record_type`. Columns without a field are ignored."""
    values = {}
    for name, field_type in _get_field_types(record_type).items():
        cell = rows[name] if isinstance(rows, pa.StructScalar) else rows[name][index]
        values[name] = _decode_cell(field_type, cell)
    return record_type(**values)


def serialize_record(record: Any) -> pa.Buffer:
    """Return the record as an Arrow IPC stream."""
    batch, sink = encode_record(record), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return sink.getvalue()


def _get_field_types(record_type: Any) -> dict[str, Any]:
    """Return nothing unless `record_type` is a dataclass or a named tuple."""
    if is_dataclass(record_type):
        return {field.name: field.type for field in fields(record_type)}
    return record_type.__annotations__ if hasattr(record_type, "_fields") else {}


def _encode_fields(record: Any) -> dict[str, pa.Array]:
    return {name: _encode_cell(getattr(record, name)) for name in _get_field_types(type(record))}


def _encode_cell(value: Any) -> pa.Array:
    if _get_field_types(type(value)):
        columns = _encode_fields(value)
    elif isinstance(value, np.ndarray) and value.ndim > 1:
        columns = {"shape": _encode_cell(np.array(value.shape)), "values": _encode_cell(value.ravel())}
    else:
        values = value.array if isinstance(value, StringColumn) else value
        values = pa.array(values, None if isinstance(values, np.ndarray) else pa.string())
        return pa.ListArray.from_arrays([0, len(values)], values)
    return pa.StructArray.from_arrays(columns.values(), list(columns))


def _decode_cell(field_type: Any, cell: pa.Scalar) -> Any:
    if _get_field_types(field_type):
        return decode_record(field_type, cell)
    if isinstance(cell, pa.StructScalar):
        return _decode_cell(np.ndarray, cell["values"]).reshape(cell["shape"].as_py())
    values = cell.values
    if pa.types.is_string(values.type):
        return values if field_type is pa.StringArray else StringColumn(values)
    if pa.types.is_boolean(values.type):
        bits = np.unpackbits(np.frombuffer(values.buffers()[1] or b"", np.uint8), bitorder="little")
        return bits[values.offset : values.offset + len(values)].view(bool)
    return np.from_dlpack(values)
