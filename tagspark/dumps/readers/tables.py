"""Tables: CSV and TSV in the usual dialects, YFCC100M, workbooks, Parquet and Arrow batches."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
lazy import python_calamine as calamine

from tagspark.dumps import limits
from tagspark.dumps.fields import FieldMatcher, normalize_name
from tagspark.dumps.readers.archives import Content
from tagspark.dumps.readers.batch import RawBatch, to_columns
from tagspark.dumps.readers.formats import TABLE_SUFFIXES, count_lines, get_suffix, get_yfcc_width
from tagspark.dumps.values.text import INVALID, MISSING_MARKERS
from tagspark.errors import InputError

_MAX_HEADER_LINE = 20
_YFCC_FIELDS = (
    "user_nsid user_nickname date_taken date_uploaded capture_device title description user_tags "
    "yfcc_machine_tags longitude latitude accuracy page_url download_url license_name license_url server "
    "farm secret original_secret extension marker"
)
_BATCH_ROWS = 1 << 18


class Dialect(NamedTuple):
    names: tuple[str, ...]
    delimiter: str
    header_line: int = 0
    is_padded: bool = False
    """Whether spaces follow the delimiter."""
    quote: str | None = '"'
    escape: str | None = None

    @property
    def quoted_pattern(self) -> bytes:
        return rb'"(?:[^"\\]++|\\[\s\S]|"")*+"' if self.escape else rb'"[^"]*+(?:""[^"]*+)*+"'

    @property
    def stray_quote_marker(self) -> str:
        """Arrow accepts any quoting, so this follows a stray quote and makes its row too wide."""
        return f"\0{self.delimiter * len(self.names)}\0"

    def parse_sample(self, lines: list[str]) -> list[list[str]]:
        """Return the rows of `lines`; if they are malformed, an empty row for each."""
        options: Any = {"delimiter": self.delimiter, "quotechar": self.quote, "escapechar": self.escape}
        reader, rows = csv.reader(lines, strict=True, skipinitialspace=self.is_padded, **options), list[Any]()
        try:
            rows.extend(filter(None, reader))
        except csv.Error as error:  # the sample may end inside a quoted field
            rows += [] if "end of data" in str(error) and len(lines) >= 50 else [[]] * len(lines)
        return rows

    def find_record_start(self, window: bytes) -> int:
        """Return the offset of the first line in `window` that starts three well-formed records, or 0."""
        delimiter = re.escape(self.delimiter.encode())
        field = rb'(?: *%s|[^"\n%s]*+)' % (self.quoted_pattern, delimiter) if self.quote else rb"[^\t\n]*+"
        record = rb"%s(?:%s%s){%d}\r?\n" % (field, delimiter, field, len(self.names) - 1)
        return match.end() if (match := re.search(rb"\n(?=(?:%s){3})" % record, window)) else 0


def read_delimited(content: Content) -> Iterator[RawBatch]:
    if get_suffix(content.name) not in TABLE_SUFFIXES and b"\0" in content.head[:200]:
        yield RawBatch()  # an unknown binary file
        return
    if b"\0" in content.head[:4]:
        raise UnicodeError
    dialect = detect_dialect(content.head, matcher := content.matcher)
    if content.lists_deletions and not any(map(matcher.get_roles, dialect.names)):
        dialect = Dialect((matcher.configured.get("photo_id", "photo_id"),), ",")  # one id a line, no header
    dialect = dialect._replace(names=deduplicate_names(dialect.names, matcher))
    batch = RawBatch(names=dialect.names, line_count=0 if content.split.number else dialect.header_line)
    yield batch  # lets the caller skip an unrelated table without parsing it
    for _ in range(batch.line_count):
        content.stream.readline(limits.LINE_BYTES).decode()
    for block in _read_record_blocks(content.read_line_blocks(), dialect, batch.line_count):
        block.decode()
        yield (batch := _parse_block(block, dialect, batch.line_count, matcher))


def read_yfcc(content: Content) -> Iterator[RawBatch]:
    is_wide = get_yfcc_width(content.head.lstrip()) == 25
    names = tuple(f"{'line_number photo_id photo_hash' if is_wide else 'photo_id'} {_YFCC_FIELDS}".split())
    batch = RawBatch()
    for block in content.read_line_blocks():
        if not block.isascii():  # invalid bytes cost only their own record
            block = block.decode(errors="replace").replace("\N{REPLACEMENT CHARACTER}", INVALID).encode()
        batch = _parse_block(block, Dialect(names, "\t", quote=None), batch.line_count, content.matcher)
        yield batch._replace(dialect="yfcc")


def choose_header(rows: Sequence[Sequence[str]], matcher: FieldMatcher) -> int:
    """Return the index of the first row with two known names, since a title may precede it; else the best."""
    counts, indices = [sum(bool(matcher.get_roles(name)) for name in row) for row in rows], range(len(rows))
    best = max(indices, key=lambda index: (counts[index], len(rows[index]) > 1))
    early = [index for index in indices[:2] if counts[index] >= 3]
    wide = [index for index in indices if counts[index] >= 2 and len(rows[index]) >= len(rows[best])]
    return min(early or wide or [best])


def deduplicate_names(names: Sequence[str], matcher: FieldMatcher) -> tuple[str, ...]:
    """Number repeated names: `tag, tag` is one column per tag. Raise InputError if another role repeats."""
    unique, keys = list(map(str.strip, names)), list(map(normalize_name, names))
    for index, name in enumerate(unique):
        if (first := keys.index(keys[index])) < index:
            if not matcher.is_tags(name) and (roles := matcher.get_roles(name)):
                raise InputError(f"both {unique[first]!r} and {name!r} could be {min(roles)}; rename one")
            unique[index] = f"{name} {index + 1}"
    return tuple(unique)


def detect_dialect(head: bytes, matcher: FieldMatcher) -> Dialect:
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
    lines = list(islice(io.StringIO(head.decode(errors="replace"), newline="\n"), 500))
    candidates = [
        Dialect(tuple(names), delimiter, number, delimiter != " " and f"{delimiter} " in line)
        for number, line in enumerate(lines[:_MAX_HEADER_LINE], 1)
        for delimiter in ",\t;| "
        if delimiter == "," or (delimiter in line and (delimiter != " " or line.startswith('"')))
        for names in csv.reader([line.replace("\r", "")], delimiter=delimiter, skipinitialspace=True)
    ]
    dialect = candidates[choose_header([candidate.names for candidate in candidates], matcher)]
    header, body, width = lines[dialect.header_line - 1], lines[dialect.header_line :], len(dialect.names)
    # Standard quoting, unless it fails on the sample where Spark's escapes or unquoted TSV succeed.
    options = [dialect] + [dialect._replace(escape="\\")] * any('\\"' in line for line in body)
    options += [dialect._replace(quote=None)] * (dialect.delimiter == "\t" and '"' not in header)
    error_counts = [sum(len(row) != width for row in each.parse_sample(body)) for each in options]
    dialect = options[error_counts.index(min(error_counts))]
    rows = dialect.parse_sample(body[:50])
    if rows and all(len(row) == width + 1 for row in rows):  # R's write.table has no header for its row names
        is_numbered = dialect.delimiter != "," and all(row[0] == str(at) for at, row in enumerate(rows, 1))
        if is_numbered or (header[0] == body[0][0] == '"' and any(row[-1] for row in rows)):
            return dialect._replace(names=("", *dialect.names))
    return dialect


def _read_record_blocks(blocks: Iterator[bytes], dialect: Dialect, line_count: int) -> Iterator[bytes]:
    """Yield blocks of whole records, without padding, and with each stray quote marked."""
    delimiter, quoted = re.escape(dialect.delimiter.encode()), re.compile(dialect.quoted_pattern)
    pattern = rb'(?:[^"]++|(?<![^D\n])%s(?=[D\r\n])|(?<=[^D\n])")*+'.replace(b"D", delimiter)
    well_formed: Any = re.compile(pattern % quoted.pattern)
    if dialect.is_padded:
        padding = re.compile(rb"((?:^|%s)) *(%s)?" % (delimiter, quoted.pattern), re.MULTILINE)
        blocks = (padding.sub(rb"\1\2", block) for block in blocks)
    for block in blocks:
        parts, start, index = [], 0, 0
        while dialect.quote and (index := well_formed.match(block, index).end()) < len(block):
            closed = quoted.match(block, index)
            if not closed and len(block) - index < limits.LINE_BYTES and (following := next(blocks, None)):
                block += following
                continue
            end = closed.end() if closed else len(block) - 1
            if b"\n" in block[index:end]:  # the number of records that it encloses is unknown
                line = line_count + block.count(b"\n", 0, index) + 1
                raise InputError(f"the quote opened on line {line} is not closed properly; mend it")
            parts += [block[start:end], b"" if closed else b'"', dialect.stray_quote_marker.encode()]
            start = index = end
        line_count += count_lines(block)
        yield b"".join([*parts, block[start:]])


def _parse_block(block: bytes, dialect: Dialect, first_line: int, matcher: FieldMatcher) -> RawBatch:
    invalid_rows: Any = []
    names, types = dialect.names, dict.fromkeys(dialect.names, pa.string())
    selected = names if dialect.header_line else list(filter(matcher.get_roles, names))
    read = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names)
    parse = pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, quote_char=dialect.quote or False)
    parse.escape_char = dialect.escape or False
    parse.newlines_in_values, parse.ignore_empty_lines = True, False
    parse.invalid_row_handler = lambda row: invalid_rows.append(row) or "skip"
    convert = pyarrow.csv.ConvertOptions(column_types=types, include_columns=selected, check_utf8=False)
    convert.null_values, convert.strings_can_be_null = MISSING_MARKERS, True
    table = pyarrow.csv.read_csv(pa.py_buffer(block), read, parse, convert)
    table, line_count = pa.table([each.fill_null("") for each in table.columns], selected), count_lines(block)
    is_valid = np.ones(len(table) + len(invalid_rows), bool)
    is_valid[[row.number - 1 for row in invalid_rows]] = False
    heights = np.ones(len(is_valid), np.int64)
    if len(is_valid) != line_count:
        heights[is_valid] += sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
        heights[~is_valid] += np.array([row.text.count("\n") for row in invalid_rows], np.int64)
    lines, errors, padded_rows = first_line + 1 + np.cumsum(heights) - heights, [], {}
    for row, line in zip(invalid_rows, lines[~is_valid].tolist(), strict=True):
        text = row.text.replace(dialect.stray_quote_marker, "")
        fields = next(iter(dialect.parse_sample([text])), None) or text.split(dialect.delimiter)
        if text == row.text and len(fields) > len(names) and not any(fields[len(names) :]):
            cells = ["" if field in MISSING_MARKERS else field for field in fields]
            padded_rows[line] = dict(zip(names, cells, strict=False))  # it only has trailing delimiters
        elif "".join(fields).strip():
            reason = f"{len(fields)} fields, where {len(names)} are expected"
            reason = reason if text == row.text else "a stray or unclosed quote"
            # The photo id is at its index from the start or from the end.
            indices = [names.index(name) for name in matcher.list_private_id_columns(names)]
            indices += [index + len(fields) - len(names) for index in indices if index]
            errors.append((line, reason, [fields[index] for index in indices if 0 <= index < len(fields)]))
    table = pa.concat_tables([table, pa.Table.from_pylist(list(padded_rows.values()), table.schema)])
    positions = np.concatenate([lines[is_valid], np.fromiter(padded_rows, int)])
    rows = np.arange(len(table))  # will be the blank rows, and the headers that concatenated files repeat
    for name in filter(None, selected):
        cells = pc.utf8_trim(table[name].take(rows), " \t\ufeff")
        rows = rows[pc.is_in(cells, pa.array(["", name])).to_numpy()]
    if len(rows):
        table, positions = table.take(np.delete(np.arange(len(table)), rows)), np.delete(positions, rows)
    return RawBatch(table, names, positions, errors, first_line + line_count)


def read_arrow(content: Content) -> Iterator[RawBatch]:
    matcher, split, row_count = content.matcher, content.split, 0
    for batch in split.blocks or _read_parquet(content):
        table = pa.Table.from_batches([batch])
        deduplicate_names(table.column_names, matcher)
        names = tuple(to_columns(table.slice(0, 0), matcher)[0])
        positions, row_count = np.arange(len(batch)) + row_count + 1, row_count + len(batch)
        yield RawBatch(table, names, positions, line_count=row_count)


def _read_parquet(content: Content) -> Iterator[pa.RecordBatch]:
    lists = [leaf.path for leaf in pq.read_metadata(content.stream).schema if leaf.max_repetition_level]
    options: Any = {"coerce_int96_timestamp_unit": "us", "page_checksum_verification": True}
    file, matcher = pq.ParquetFile(content.stream, read_dictionary=lists, **options), content.matcher
    names = [field.name for field in file.schema_arrow if matcher.is_worth_reading(field.name, field.type)]
    span, size = content.split.span, content.split.source.size
    for group in range(file.num_row_groups):
        if span is None or group * size // file.num_row_groups in span:
            yield from file.iter_batches(_BATCH_ROWS, [group], names, use_threads=False)


def read_sheets(content: Content) -> Iterator[tuple[Content, Any]]:
    """Yield each visible sheet that is not empty, with a list of its one batch."""
    try:
        content.stream.seek(0)
        workbook, visible = calamine.load_workbook(content.stream), calamine.SheetVisibleEnum.Visible
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == visible]
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except calamine.CalamineError as error:
        raise InputError(f"the workbook cannot be opened ({error}); save it without a password") from None
    for sheet in sheets:
        cells = enumerate(sheet.to_python(), sheet.start[0] + 1) if sheet.start else ()
        if rows := {line: texts for line, row in cells if any(texts := [*map(_format_cell, row)])}:
            first = list(rows)[choose_header(list(rows.values())[:_MAX_HEADER_LINE], content.matcher)]
            header = deduplicate_names(rows[first], content.matcher)
            lines = [line for line in rows if line > first and rows[line] != rows[first]]
            table = pa.table([[rows[line][index] for line in lines] for index in range(len(header))], header)
            yield replace(content, member=f"{content.member}!/{sheet.name}"), [RawBatch(table, header, lines)]


def _format_cell(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) < 1e15 else f"{value:.14e}"  # a spreadsheet keeps 15 digits
    return "" if value in MISSING_MARKERS else str(value).strip()
