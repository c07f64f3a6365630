"""JSON, JSON Lines and XML: finding the records, however they are nested, keyed or oriented."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import msgspec
import pyarrow as pa
import pyarrow.json

from tagspark.dumps import limits
from tagspark.dumps.fields import FieldMatcher
from tagspark.dumps.readers import flickr, formats
from tagspark.dumps.readers.archives import Content
from tagspark.dumps.readers.batch import RawBatch, Record, list_field_names
from tagspark.errors import InputError

# Floats stay as written, so that no id is rounded.
_DECODER = msgspec.json.Decoder(float_hook=str)
_LENIENT_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda name: None)
_SCALAR_MEMBER = re.compile(r'"([^"\\]*)"\s*:\s*"?([^",{}\[\]]*)')
_LIST_ELEMENTS = ("photo", "tag", "keyword", "pool", "group", "item")
_HEAD_LINES = 200
_ID_ROLES = ("photo_id", "query_id")
_COLLECTION_KEYS = ("photos", "photo", "images", "items")


def read_json(content: Content) -> Iterator[RawBatch]:
    try:
        values = _decode_json(content.read_whole())
    except json.JSONDecodeError as error:
        raise InputError(f"it is cut off or not valid JSON ({error}); mend it or remove it") from None
    yield from _RecordCollector(content).read_document(values[0] if len(values) == 1 else values)


def read_xml(content: Content) -> Iterator[RawBatch]:
    text = content.read_whole().lstrip()
    if re.search(rb"(?i)<(!DOCTYPE\s+)?(html|svg|plist)\b", text[:500]):
        if formats.get_suffix(content.name) in ("json", *formats.TABLE_SUFFIXES):
            raise InputError("it holds a web page, as a failed download does; get it again")
        text = b"<empty/>"
    if re.match(rb"(?s)(?:\s+|<\?.*?\?>|<!--.*?-->)*+<!DOCTYPE", text):
        raise InputError("it has a DOCTYPE; remove that, since entities are never expanded")
    parser, builder = expat.ParserCreate(), TreeBuilder()  # XMLParser would drop prefixes such as `dc:`
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler, document = builder.data, builder.start("", {})
    try:
        parser.Parse(text, True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise InputError(f"it is cut off or not valid XML ({error}); mend it or remove it") from None
    yield from _RecordCollector(content).read_document(_convert_element(document))


def _convert_element(element: Element, depth: int = 0) -> Record | str:
    """Return the attributes and children by name, with any text as `_content`; or else the text alone."""
    if depth > limits.DOCUMENT_DEPTH:
        raise InputError(f"its XML is nested deeper than the limit of {limits.DOCUMENT_DEPTH}")
    fields: Record = element.attrib
    children: Record = {}
    for child in element:
        values = children.setdefault(child.tag, [fields[child.tag]] if child.tag in fields else [])
        values.append(_convert_element(child, depth + 1))
    fields |= {tag: each if each[1:] or tag in _LIST_ELEMENTS else each[0] for tag, each in children.items()}
    text = "".join([element.text or "", *(child.tail or "" for child in element)]).strip()
    return fields | {"_content": text} if fields and text else fields or text


def read_json_lines(content: Content) -> Iterator[RawBatch]:
    head, line_count = _RecordCollector(content), 0
    head.add_lines(content.head.split(b"\n", _HEAD_LINES)[:_HEAD_LINES], 1)
    names = list_field_names(head.records, content.matcher)
    for block in content.read_line_blocks():
        lines = range(line_count + 1, (line_count := line_count + formats.count_lines(block)) + 1)
        table = _parse_uniform_lines(block, content.matcher) if names and len(lines) > _HEAD_LINES else ()
        if len(table) == len(lines):
            yield RawBatch(table, names, lines, (), line_count)
            continue
        found = _RecordCollector(content)
        found.add_lines(block.split(b"\n")[:-1], lines.start)
        names = names or list_field_names(found.records[:_HEAD_LINES], content.matcher)
        yield from found.flickr_batches
        yield RawBatch(found.records, names, found.positions, found.errors, line_count)


def _parse_uniform_lines(block: bytes, matcher: FieldMatcher) -> pa.Table:
    """Return no rows unless every line is one record, with the fields and types of the first lines."""
    with suppress(ValueError, TypeError, OverflowError, InputError, pa.ArrowException):
        lines = block[: formats.HEAD_BYTES].split(b"\n", _HEAD_LINES)[:-1]
        fields = pa.array([json.loads(line) for line in lines if not formats.is_too_deep(line)]).type
        if _is_plain_record(tuple(field.name for field in fields), matcher):
            typed = [each.with_type(pa.string()) if each.type == pa.null() else each for each in fields]
            options = pyarrow.json.ParseOptions(pa.schema(typed), unexpected_field_behavior="error")
            read = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
            return pyarrow.json.read_json(pa.py_buffer(block), read, options)
    return pa.table({})


def _decode_json(text: bytes) -> list[Any]:
    """Return the values in `text`. `json` reads what msgspec rejects: NaN, and several values."""
    if formats.is_too_deep(text):
        raise InputError(f"its JSON is nested deeper than the limit of {limits.DOCUMENT_DEPTH}")
    with suppress(ValueError):
        return [_DECODER.decode(text)]
    rest, values, index = formats.remove_jsonp(text).decode("utf-8-sig"), [], 0
    while start := re.compile(r"\S").search(rest, index):
        value, index = _LENIENT_DECODER.raw_decode(rest, start.start())
        values.append(value)
    return values


class _RecordCollector:
    def __init__(self, content: Content) -> None:
        self.content, self.matcher = content, content.matcher
        self.records: list[Record] = []
        self.positions: list[int] = []
        self.errors: list[Any] = []
        self.flickr_batches: list[RawBatch] = []

    def read_document(self, document: Any) -> Iterator[RawBatch]:
        self.add_value(document, None, {}, is_row=isinstance(document, list))
        yield from self.flickr_batches
        if self.records or self.errors or not self.flickr_batches:
            names = list_field_names(self.records or [document] * isinstance(document, dict), self.matcher)
            is_lone = isinstance(document, dict) and len(self.records) <= 1
            yield RawBatch(self.records, names, self.positions, self.errors, notice="lone object" * is_lone)

    def add_lines(self, lines: list[bytes], first_line: int) -> None:
        for number, line in enumerate(lines, first_line):
            try:
                for value in _decode_json(line):
                    self.add_value(value, number, {}, is_row=True)
            except (InputError, ValueError) as error:
                cause = "another encoding; see ingest.encoding" if isinstance(error, UnicodeError) else error
                reason = f"not valid JSON ({cause})".replace("line 1 ", "")
                members = dict(_SCALAR_MEMBER.findall(line[: limits.MEGABYTE].decode(errors="replace"))[::-1])
                private_ids = [members[key] for key in self.matcher.list_private_id_columns(members)]
                self.errors.append((number, reason, private_ids))

    def add_value(self, value: Any, line: int | None, inherited: Record, is_row: bool = False) -> None:
        """Collect the records in `value`. With `is_row` it is a line or an item, and must hold one."""
        position = line or len(self.records) + len(self.errors) + 1
        if self.content.lists_deletions and type(value) in (str, int):
            value = {self.matcher.configured.get("photo_id", "photo_id"): value}
        if line and not inherited and type(value) is dict and _is_plain_record(tuple(value), self.matcher):
            self.records.append(value)
            self.positions.append(position)
        elif type(value) is list:
            has_header = is_row and value[1:] and set(map(type, value)) == {list}
            for item in _zip_rows(value[0], value[1:]) if has_header and self._is_header(value[0]) else value:
                self.add_value(item, line, inherited, is_row)
        elif type(value) is not dict:
            self.errors += [(position, "not a JSON object", [])] * is_row
        elif batch := flickr.read_document(value, self.content, line):
            self.flickr_batches.append(batch)
        elif (rows := self._transpose(value)) is not None:
            self.add_value(rows, line, inherited, is_row=True)
        elif keys := [key for key in value if self._is_collection(value, key, is_row)]:
            inherited = inherited | self._get_inherited_fields(value)
            for key in keys:
                is_list = type(value[key]) is list
                names = {"record_key": key} if not is_list else {"parent_key": key} if keys[1:] else {}
                self.add_value(value[key], line, inherited | names, is_row=is_list)
        elif is_row or self.content.lists_deletions or self._has_tags(value):
            self.records.append(inherited | value)
            self.positions.append(position)

    def _is_header(self, row: list[Any]) -> bool:
        return all(type(name) is str for name in row) and any(map(self.matcher.is_tags, row))

    def _list_scalars(self, value: Record, *roles: str) -> list[Any]:
        cells = [cell for key, cell in value.items() if self.matcher.has_role(key, *roles)]
        return [cell for cell in cells if type(cell) not in (dict, list)]

    def _has_tags(self, value: Any) -> bool:
        """Return whether `value` has a field of tags or a Flickr document at any depth."""
        if type(value) is dict:
            has_tags = "stat" in value or any(map(self.matcher.is_tags, value))
            return has_tags or any(map(self._has_tags, value.values()))
        return type(value) is list and any(map(self._has_tags, value))

    def _is_collection(self, parent: Record, key: str, is_row: bool) -> bool:
        """Return whether `parent[key]` holds records, rather than fields of the record `parent`."""
        child, matcher = parent[key], self.matcher
        if type(child) not in (dict, list) or matcher.is_tags(key) or matcher.has_role(key, "history"):
            return False
        has_id = self._list_scalars(parent, *_ID_ROLES, "url")
        if has_id and any(map(matcher.is_tags, parent)) and key not in _COLLECTION_KEYS:
            return False
        if type(child) is list or "stat" in child:
            return self._has_tags(child) or (self.content.lists_deletions and not has_id)
        is_record = any(map(matcher.is_tags, child))
        if is_record and matcher.has_role(f"{key}.id", *_ID_ROLES) and len(parent) > 1:
            return False  # as in {"photo": {...}, "is_private": true}
        is_field = has_id and (is_record or is_row) and not self._list_scalars(child, *_ID_ROLES)
        return not is_field and self._has_tags(child)

    def _get_inherited_fields(self, parent: Record) -> Record:
        """Return the id, the owner and the privacy flags of an enclosing object, such as an album."""
        keys = [*filter(self.matcher.is_privacy, parent), *self.matcher.list_candidates(parent, "user_id")]
        fields = {f"parent.{key}": parent[key] for key in keys if not self._has_tags(parent[key])}
        return fields | dict(zip(["parent_key"], self._list_scalars(parent, "photo_id"), strict=False))

    def _transpose(self, value: Record) -> list[Any] | None:
        """Return the rows of the `split`, `columns` and `list` orientations of pandas; else None."""
        if type(names := value.get("columns")) is type(value.get("data")) is list and self._is_header(names):
            return _zip_rows(value["columns"], value["data"])
        columns = list(value.values())
        is_table = set(map(type, columns)) in ({list}, {dict}) and len(set(map(len, columns))) == 1
        if not (is_table and _has_id_and_tags(value, self.matcher)):
            return None
        if type(columns[0]) is list:
            return _zip_rows(list(value), map(list, zip(*columns, strict=True)))
        return [{name: cells.get(index) for name, cells in value.items()} for index in columns[0]]


def _has_id_and_tags(keys: Iterable[str], matcher: FieldMatcher) -> bool:
    return any(matcher.has_role(key, *_ID_ROLES) for key in keys) and any(map(matcher.is_tags, keys))


@lru_cache(maxsize=1024)
def _is_plain_record(keys: tuple[str, ...], matcher: FieldMatcher) -> bool:
    """Return whether the keys alone show that a line is one record."""
    return _has_id_and_tags(keys, matcher) and {*_COLLECTION_KEYS, *flickr.DOCUMENT_KEYS}.isdisjoint(keys)


def _zip_rows(names: list[str], rows: Iterable[Any]) -> list[Any]:
    checked = (row if type(row) is list and len(row) == len(names) else None for row in rows)
    return [row and dict(zip(names, row, strict=True)) for row in checked]
