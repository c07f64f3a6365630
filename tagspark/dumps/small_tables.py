"""Tables in which one bad row is an error: query files, judgements and external runs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

lazy import pandas as pd

from tagspark.config import Settings
from tagspark.dumps import limits
from tagspark.dumps.discovery import list_sources
from tagspark.dumps.fields import FieldMatcher, flatten_name, normalize_name
from tagspark.dumps.readers import archives, formats, read_split
from tagspark.dumps.readers.batch import to_columns
from tagspark.dumps.values.text import Columns, to_text
from tagspark.errors import InputError
from tagspark.storage.filesystem import Session
from tagspark.storage.spreadsheet import unescape_formulas


class StrictBatch(NamedTuple):
    split: archives.FileSplit
    lines: list[int]
    names: list[str]
    columns: Columns
    file_format: str

    def create_error(self, line: int, reason: str) -> InputError:
        part = f" of its part {self.split.number + 1}" if self.split.number else ""
        return InputError(f"line {line}{part}: {reason}")


def read_strictly(split: archives.FileSplit, matcher: FieldMatcher) -> Iterator[StrictBatch]:
    with archives.translate_read_errors(split.source.path):
        for content, batches in read_split(split, matcher):
            if content.file_format == "unsupported":
                raise InputError(formats.UNSUPPORTED_FORMATS[formats.get_suffix(content.name)])
            for raw in batches:
                written, columns = to_columns(raw.data, matcher)
                names, lines = list(dict.fromkeys([*raw.names, *written])), list(map(int, raw.positions))
                batch = StrictBatch(split, lines, names, columns, content.file_format)
                for line, reason, _ in raw.errors:
                    raise batch.create_error(line, reason)
                yield batch


def read_table(
    path: str,
    columns: Mapping[str, Sequence[str]],
    optional: Collection[str] = (),
    settings: Settings | None = None,
    session: Session | None = None,
) -> pd.DataFrame:
    """Return these columns of one file as text, None where empty, indexed by line.

    `columns` gives each one's other names. In CSV, the apostrophes of `escape_formula` are removed.
    """
    role_names = {role: " ".join(map(flatten_name, (role, *others))) for role, others in columns.items()}
    matcher = FieldMatcher((settings or Settings()).ingest, role_names)
    sources = list_sources([path], session).sources
    if len(sources) != 1 or sources[0].relative_path or sources[0].size > limits.DOCUMENT_BYTES:
        raise InputError(f"{path} is not one file of at most {limits.DOCUMENT_BYTES >> 20} MB")

    def read_cells(batch: StrictBatch, role: str) -> list[str | None]:
        if not (name := matcher.choose_column(batch.names, role)) and role not in optional:
            raise matcher.create_missing_error(role, batch.names)
        if not name or (column := batch.columns.get(normalize_name(name))) is None:
            return [None] * len(batch.lines)
        texts, is_escaped = to_text(column), batch.file_format in ("delimited", "workbook")
        texts = unescape_formulas(texts.str.strip_chars()) if is_escaped else texts
        return texts.replace("", None).to_list()

    batches = list(read_strictly(archives.fetch_split(sources[0], session), matcher))
    with archives.translate_read_errors(sources[0].path):
        if not batches:
            raise InputError("it is empty")
        cells = {role: [cell for batch in batches for cell in read_cells(batch, role)] for role in columns}
    lines = [line for batch in batches for line in batch.lines]
    return pd.DataFrame(cells, lines, dtype=object).sort_index(kind="stable")
