"""Readers only yield records, with the file's own field names. `read_split` selects one by format."""

import re
from collections.abc import Iterator
from contextlib import closing
from urllib.parse import unquote

import pyarrow as pa

from tagspark.dumps.fields import FieldMatcher
from tagspark.dumps.readers import documents, tables
from tagspark.dumps.readers.archives import Content, FileSplit, open_contents
from tagspark.dumps.readers.batch import RawBatch

_PARTITION = re.compile("/([^/=]*)=([^/]*)(?=/)")
_READERS = {
    "table": tables.read_arrow,
    "parquet": tables.read_arrow,
    "delimited": tables.read_delimited,
    "yfcc": tables.read_yfcc,
    "jsonl": documents.read_json_lines,
    "json": documents.read_json,
    "xml": documents.read_xml,
}


def read_split(split: FileSplit, matcher: FieldMatcher) -> Iterator[tuple[Content, Iterator[RawBatch]]]:
    """Yield each file, archive member or sheet, with its batches. Use those before requesting the next."""
    with closing(open_contents(split, matcher)) as contents:
        for file in contents:
            whole = [(file, _READERS[file.file_format](file) if file.file_format in _READERS else ())]
            for content, batches in tables.read_sheets(file) if file.file_format == "workbook" else whole:
                yield content, (_add_path_columns(batch, content) for batch in batches)


def _add_path_columns(batch: RawBatch, content: Content) -> RawBatch:
    """Add directories such as `public=false/` as columns, for privacy and for roles that the file lacks."""
    pairs = [(unquote(name), unquote(value)) for name, value in _PARTITION.findall(content.name)]
    for name, value in dict(pairs + [("deleted", "true")] * content.lists_deletions).items():
        matcher, data, value = content.matcher, batch.data, value.replace("__HIVE_DEFAULT_PARTITION__", "")
        roles = [role for role in matcher.get_roles(name) if not matcher.is_configured(name, role)]
        roles += ["tags", "tag", "numbered_tag"] * matcher.is_tags(name)
        is_outranked = any(matcher.has_role(each, *roles) for each in batch.names)
        if batch.names and name not in batch.names and (matcher.is_privacy(name) or not is_outranked):
            if isinstance(data, pa.Table):
                data = data.append_column(name, pa.repeat(value, len(batch.positions)))
            else:
                data = [record | {name: value} for record in data]
            batch = batch._replace(data=data, names=(*batch.names, name))
    return batch
