"""What every reader yields, and its conversion to flat columns of strings, string lists or timestamps."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tagspark.dumps.fields import FieldMatcher, normalize_name
from tagspark.dumps.values.text import Columns, get_item_text, map_where, match_regex, parse_literal

type Record = dict[str, Any]
type NamedColumns = Iterator[tuple[str, pl.Series]]

_TEXT_LIST, _DICTIONARY = pa.list_(pa.string()), pa.dictionary(pa.int32(), pa.string())
_MAX_UNKNOWN_KEYS = 500
"""An object with more distinct keys is a map, and only its known keys become columns."""
_LIST_WRAPPER_KEYS = {"tag", "keyword", "url", "pool", "group", "item", "data", "count"}
_REPR_START = r"""^([\[({]|b['"]|array\(|n(um)?py?\.)"""
_NUMPY_SCALAR = r"""(?:np|numpy)\.[a-z]+[\d_]*\(('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^()]*)\)"""


class RawBatch(NamedTuple):
    """Records with the file's own field names, before any role is assigned."""

    data: pa.Table | Sequence[Record] = ()
    names: tuple[str, ...] = ()
    """All field names in the header or in the first records, which every batch of a file shares."""
    positions: Any = ()
    """A sequence or array: the line or number of each record within its split, from 1."""
    errors: Sequence[tuple[int, str, list[str]]] = ()
    """For each malformed record: its position, the reason, and the photo ids that it may mark as private."""
    line_count: int = 0
    """The lines or rows read so far."""
    dialect: str = ""
    """flickr, yfcc or empty."""
    notice: str = ""
    links: Sequence[Record] = ()
    """Each has a `user_id`, and its URL alias as `note`."""
    page: Any = None
    """The `flickr.Page` of a photo list."""


def list_field_names(records: Iterable[Record], matcher: FieldMatcher, prefix: str = "") -> tuple[str, ...]:
    """Return the column names that `to_columns` gives one record of each shape."""
    names: list[str] = []
    for record in {tuple(record): record for record in records}.values():
        for key, value in record.items():
            if type(value) is dict is type(_unwrap_value(value)) and not matcher.is_tags(prefix + key):
                names += list_field_names([value], matcher, f"{prefix}{key}.")
            else:
                names.append(prefix + key)
    return tuple(dict.fromkeys(names))


def to_columns(data: pa.Table | Sequence[Record], matcher: FieldMatcher) -> tuple[Columns, Columns]:
    """Return the columns by name as written, and by normalised name. Nested ones are like `owner.nsid`."""
    flatten = _flatten_table if isinstance(data, pa.Table) else _flatten_records
    pairs, columns = list(flatten("", data, matcher)), dict[str, pl.Series]()
    for name, column in sorted(pairs, key=lambda pair: (len(pair[0]), pair[0])):
        if (key := normalize_name(name)) in columns:  # the shorter spelling takes precedence
            values = zip(columns[key].to_list(), column.to_list(), strict=True)
            column = _convert_values([second if first is None else first for first, second in values])
        columns[key] = column
    return dict(pairs), columns


def _flatten_table(prefix: str, table: pa.Table, matcher: FieldMatcher) -> NamedColumns:
    for name, array in zip((prefix + name for name in table.column_names), table.columns, strict=True):
        if pa.types.is_struct(array.type) and not matcher.has_role(name, "tags", "tag", "groups"):
            yield from _flatten_table(f"{name}.", pa.table(array.flatten(), array.type.names), matcher)
        elif pa.types.is_float64(array.type) and matcher.has_role(name, "latitude", "longitude"):
            yield name, pl.Series(array).fill_nan(None)
        elif matcher.has_role(name, "history") or (column := _convert_array(array)) is None:
            yield from _flatten_values(name, array.to_pylist(), matcher)
        elif column.dtype == pl.String and column.str.contains(_REPR_START).any():
            yield from _expand_reprs(name, column, matcher)
        else:
            yield name, column


def _convert_array(array: pa.ChunkedArray) -> pl.Series | None:
    """Return None for an array that needs conversion by value: of objects, or of invalid UTF-8."""
    with suppress(pa.ArrowException):
        if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
            return pl.Series(array.cast(pa.timestamp("us", "UTC"), safe=False))
        if pa.types.is_list(array.type) and array.type.value_type == _DICTIONARY:  # an Enum keeps its codes
            (lists := array.combine_chunks()).values.dictionary.validate(full=True)
            codes = pa.ListArray.from_arrays(lists.offsets, lists.values.indices, mask=lists.is_null())
            enum = pl.Enum(pl.Series(lists.values.dictionary))
            return pl.Series(codes).list.eval(pl.element().cat.to(enum))
        array = pc.if_else(pc.is_nan(array), None, array) if pa.types.is_floating(array.type) else array
        if not pa.types.is_boolean(array.type):
            array = array.cast(_TEXT_LIST if "list" in str(array.type) else pa.string())
        array.validate(full=True)
        return pl.Series(array)
    return None


def _expand_reprs(name: str, texts: pl.Series, matcher: FieldMatcher) -> NamedColumns:
    """Parse cells that hold a printed object, a list of objects, a bytes literal or a NumPy scalar."""
    is_scalar = match_regex(texts, f"""^({_NUMPY_SCALAR}|b'.*'|b".*")$""")
    texts = texts.str.replace(r"(?s)^array\((\[.*\])(,\s*dtype=[^()]*)?\)$", "$1")
    texts = texts.str.replace_all(_NUMPY_SCALAR, "$1")
    is_scalar &= match_regex(texts, r"""^(b?['"]|[\d.]+$)""")
    texts = map_where(texts, is_scalar, lambda text: get_item_text(parse_literal(text)))
    rows = match_regex(texts, r"""(?s)^(\[\s*)?\{\s*u?("[^"]*"|'[^']*')\s*:.*[\]}]$""").arg_true()
    values = texts.to_list() if len(rows) else []
    for row in rows:
        values[row] = parsed if isinstance(parsed := parse_literal(values[row]), dict | list) else values[row]
    yield from _flatten_values(name, values, matcher) if values else [(name, texts)]


def _flatten_records(prefix: str, records: Sequence[Record], matcher: FieldMatcher) -> NamedColumns:
    keys = dict.fromkeys(chain.from_iterable(records))
    for key in keys:
        if len(keys) <= _MAX_UNKNOWN_KEYS or matcher.get_roles(f"{prefix}{key}"):
            yield from _flatten_values(f"{prefix}{key}", list(map(dict.get, records, repeat(key))), matcher)


def _flatten_values(name: str, values: list[Any], matcher: FieldMatcher) -> NamedColumns:
    if matcher.has_role(name, "history"):  # its entries are records, so it stays JSON
        values = [each if type(each) is str else json.dumps(each or [], default=str) for each in values]
    if re.search("(?i)perm|acl|access|setting", name):  # a list of one object is that object
        values = [value[0] if type(value) is list and len(value) == 1 else value for value in values]
    values = list(map(_unwrap_value, values)) if dict in map(type, values) else values
    if dict in map(type, values) and not matcher.is_tags(name):
        objects = [value if type(value) is dict else {} for value in values]
        yield from _flatten_records(f"{name}.", objects, matcher)
        values = [None if type(value) is dict else value for value in values]
        if values.count(None) == len(values):
            return
    yield name, _convert_values(values, matcher.has_role(name, "groups"))


def _unwrap_value(value: Any) -> Any:
    """Return the text of `{"_content": text}`, the list of `{"tag": [...]}`, and None for `{}`."""
    if type(value) is not dict or len(value) > 2:
        return value
    lists = [item for item in value.values() if type(item) is list and value.keys() <= _LIST_WRAPPER_KEYS]
    return lists[0] if len(lists) == 1 else value["_content"] if [*value] == ["_content"] else value or None


def _convert_values(values: list[Any], is_group: bool = False) -> pl.Series:
    """Return JSON values as text, or as lists of text. Lists beside scalars become printed lists."""

    def convert_value(value: Any) -> Any:
        if type(value) is not list:
            return get_item_text(value, is_group)
        texts = [get_item_text(item, is_group) or "" for item in value]
        return texts if types == {list} else json.dumps(texts, ensure_ascii=False)

    types = set(map(type, values)) - {type(None)}
    arrow_type = _TEXT_LIST if types == {list} else pa.string()
    with suppress(pa.ArrowException, UnicodeError, OverflowError):
        if types in ({str}, {int}, {bool}, {list}):
            return pl.Series(pa.array(values, arrow_type if types <= {str, list} else None).cast(arrow_type))
    return pl.Series(pa.array(map(convert_value, values), arrow_type))
