"""From splits of any dump to records, in one pass. It needs no Spark.

A schema depends on all of a table's rows. So a parser that is given none infers one from its first batch and
profiles every row. `Reading` then infers from the summed profiles, and parses a source again if its
provisional schema was different.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from tagspark.config import Settings
from tagspark.csr import find_run_starts
from tagspark.dumps.fields import FieldMatcher, flatten_name
from tagspark.dumps.normalize import Normalizer
from tagspark.dumps.profiles import ParseStats, Profile, extract_features, sum_stats
from tagspark.dumps.readers import formats, read_split
from tagspark.dumps.readers.archives import Content, FileSplit, translate_read_errors
from tagspark.dumps.readers.batch import RawBatch, Record, to_columns
from tagspark.dumps.records import PHOTO_KINDS, RECORD_TYPES, Kind, conform_frame
from tagspark.dumps.schema_inference import Schema, Table, TableKey
from tagspark.dumps.values.text import Columns, to_ids, to_valid_text
from tagspark.errors import InputError

PENDING_ROWS = 1 << 16
"""Small files wait until this many rows can be normalised together."""

type Schemas = Mapping[TableKey, Schema]
type Frames = Iterator[pl.DataFrame]
type SplitStats = dict[tuple[int, int], ParseStats]
"""By source id and split number. A task that runs twice replaces its own entries."""

_SPARSE_FORMATS = ("json", "jsonl", "xml")
_DATA_SUFFIXES = {*formats.TABLE_SUFFIXES, *formats.UNSUPPORTED_FORMATS} - {"xmp"}
_PATH_DATE = re.compile(
    r"(?<!\d)((?:19|20)\d\d)([-_./]?)(?:month=)?(0[1-9]|1[0-2])\2(?:day=)?(0[1-9]|[12]\d|3[01])"
    r"(?:(?:[T _-]|/hour=)?([0-2]\d)(?:[-:.]?([0-5]\d)[-:.]?([0-5]\d)?)?)?(?![\d@])"
)


class _Part(NamedTuple):
    """A batch, and where it is from."""

    batch: RawBatch
    stats: ParseStats
    path: str
    is_sparse: bool
    origin: Record
    """The columns that its records share. `position` lacks the line."""


class Parser:
    def __init__(self, settings: Settings, schemas: Schemas) -> None:
        self.stats: SplitStats = {}
        self._cleaning, self._schemas = settings.tags.clean, dict(schemas)
        self._matcher, self._pending_rows = FieldMatcher(settings.ingest), 0
        self._pending: dict[tuple[TableKey, pa.Schema | None], list[_Part]] = {}
        self._annotations: list[Record] = []  # BAD, PRIVATE and LINK records

    def parse(self, splits: Iterable[FileSplit]) -> Frames:
        """Yield frames of RECORDS."""
        for split in splits:
            stats = self.stats[split.source.id, split.number] = ParseStats()
            suffix = f" (counting from byte {split.span.start:,})" if split.span and split.number else ""
            with translate_read_errors(to_valid_text(split.source.path + suffix)):
                for content, batches in read_split(split, self._matcher):
                    yield from self._parse_table(content, batches, stats)
        yield self._flush()

    def _parse_table(self, content: Content, batches: Iterable[RawBatch], stats: ParseStats) -> Frames:
        split, member = content.split, to_valid_text(content.member)
        is_named, suffix = not (split.source.relative_path or member), formats.get_suffix(content.name)
        path, is_sparse = to_valid_text(split.source.path) + member, content.file_format in _SPARSE_FORMATS
        dates = _PATH_DATE.findall(split.source.name + member)
        file_date = int("".join((dates[-1][0], *dates[-1][2:])).ljust(14, "0")) if dates else 0
        origin = {"source": split.source.id, "position": split.number << 32, "file_date": file_date}
        reasons = {"": "", "empty": "it is empty", "unsupported": formats.UNSUPPORTED_FORMATS.get(suffix)}
        reason = reasons.get(content.file_format)
        with translate_read_errors(member[2:]) if member else nullcontext():
            for batch in batches:
                if (reason := self._find_skip_reason(batch, content, is_named)) is not None:
                    break
                self._add_part(_Part(batch, stats, path, is_sparse, origin), split)
                if self._pending_rows >= PENDING_ROWS:
                    yield self._flush()
        is_table = content.file_format == "table" or suffix in _DATA_SUFFIXES
        if reason and content.file_format != "empty" and is_named and is_table:
            raise InputError(reason)
        if reason is not None:
            stats.add_count("skipped", example=reason and f"{path}: {reason}")

    def _find_skip_reason(self, batch: RawBatch, content: Content, is_named: bool) -> str | None:
        """Return why a file is not a table of photos, "" if that needs no notice, or None if it is one."""
        if batch.dialect or content.lists_deletions or (content.file_format == "jsonl" and not batch.names):
            return None
        roles = {role for name in batch.names for role in self._matcher.get_roles(name)}
        has_tags = any(map(self._matcher.is_tags, batch.names))
        if batch.notice != "lone object":
            mentions_tags = re.search("tag|keyword|group|pool", " ".join(map(flatten_name, batch.names)))
            if has_tags or mentions_tags or ("photo_id" in roles and roles & {"user_id", "deleted"}):
                return None
        elif has_tags and len(batch.positions):
            has_owner = roles & {"user_id", "url"} or "SourceFile" in batch.names
            return None if is_named or (has_owner and "photo_id" in roles) else "it has no photo id and owner"
        elif not is_named:
            return ""  # such as an export's albums and contacts
        return str(self._matcher.create_missing_error("tags", batch.names))

    def _add_part(self, part: _Part, split: FileSplit) -> None:
        batch, stats = part.batch, part.stats
        stats.pages += [batch.page] if batch.page else []
        if split.file_format and batch.line_count:
            stats.line_counts[split.number] = batch.line_count
        if batch.dialect and batch.notice:
            stats.add_count(batch.notice, example=part.path)
        for line, reason, private_ids in batch.errors:
            stats.add_count("read")
            self._add_error(part, line, reason)
            private = part.origin | {"kind": Kind.PRIVATE, "public": False}
            self._annotations += [private | {"photo_id": each} for each in private_ids]
        self._annotations += [part.origin | {"kind": Kind.LINK} | link for link in batch.links]
        self._pending_rows += len(batch.positions) + len(batch.errors)
        if len(batch.positions):
            layout = self._matcher.get_layout(batch.dialect, batch.names)
            key = split.source.argument_index, layout
            self._pending.setdefault((key, getattr(batch.data, "schema", None)), []).append(part)
            profile = stats.profiles.setdefault(layout, Profile(part.path, part.is_sparse))
            profile.row_count += len(batch.positions)
            profile.names.update(batch.names)

    def _add_error(self, part: _Part, line: int, reason: str, **columns: object) -> None:
        location = part.path if part.origin["position"] else f"{part.path}:{line}"
        part.stats.add_count("bad", example=f"{location}: {reason}")
        columns |= {"position": part.origin["position"] + line, "note": f"{part.path}\t{reason}"}
        self._annotations.append(part.origin | columns | {"kind": Kind.BAD})

    def _flush(self) -> pl.DataFrame:
        frames = [*self._parse_parts(key, parts) for (key, _), parts in self._pending.items()]
        annotations = pl.DataFrame(self._annotations, RECORD_TYPES)
        ids = {role: to_ids(annotations[role])[0] for role in ("photo_id", "user_id")}
        self._pending, self._annotations, self._pending_rows = {}, [], 0
        return pl.concat([*map(conform_frame, frames), annotations.with_columns(**ids)])

    def _parse_parts(self, key: TableKey, parts: list[_Part]) -> Frames:
        """Profile the parts, which have one layout, and normalise them together."""
        data, (dialect, *layout) = [part.batch.data for part in parts], key[1].split("\t")
        table = pa.concat_tables(data) if isinstance(data[0], pa.Table) else list(chain(*data))
        written, columns = to_columns(table, self._matcher)
        indices = np.repeat(np.arange(len(parts)), [len(part.batch.positions) for part in parts])
        starts = find_run_starts(np.array([id(part.stats) for part in parts])[indices])  # one for each split
        stats = [parts[index].stats for index in indices[starts]]
        profiles = [each.profiles[key[1]] for each in stats]
        for index, name, _ in _sum_ranges({name: written[name].is_not_null() for name in written}, starts):
            profiles[index].names.add(name)  # a record may have fields that the first ones lack
        roles = {role for name in layout for role in self._matcher.get_roles(name)}
        for name in columns if dialect != "yfcc" else ():  # its format is fixed
            features = extract_features(name, columns[name], roles, self._matcher)
            for index, feature, count in _sum_ranges(features, starts):
                counts = profiles[index].counts.setdefault(name, {})
                counts[feature] = counts.get(feature, 0) + count
        if key not in self._schemas:
            with suppress(InputError):  # `Reading` reports it, if the other rows do not resolve it
                self._schemas[key] = Table([key], sum_stats(profiles), self._matcher).infer_schema()
        for profile in profiles:
            profile.schemas.add(msgspec.json.encode(self._schemas.get(key, Schema())))
        if key not in self._schemas:
            return
        lines = np.concatenate([part.batch.positions for part in parts])
        result = Normalizer(columns, len(lines), self._schemas[key])
        result.parse_records(self._cleaning)
        origins, is_bad = pl.DataFrame([part.origin for part in parts])[indices], result.errors.is_not_null()
        records = origins.with_columns(pl.col("position") + lines, **result.values)
        result.counts["read"] = records["kind"].is_in(PHOTO_KINDS) | is_bad
        for index, name, count in _sum_ranges(result.counts, starts):
            stats[index].add_count(name, count)
        # A bad record keeps its ids and its flag, since it still makes that photo private.
        bad = records.select("photo_id", "user_id", "public", reason=result.errors).filter(is_bad)
        for row, values in zip(is_bad.arg_true(), bad.to_dicts(), strict=True):
            self._add_error(parts[indices[row]], int(lines[row]), **values)
        links = records.select("user_id", "source", note="alias").filter(pl.col("user_id") != pl.col("note"))
        yield from (records.filter(~is_bad), links.unique().with_columns(kind=Kind.LINK))


def _sum_ranges(counts: Columns, starts: np.ndarray) -> Iterator[tuple[int, str, int]]:
    """Yield the range's index, the name and the sum, for each sum above 0. Null counts as 0."""
    for name, column in counts.items():
        sums = np.array([column.sum()])
        if sums[0] and len(starts) > 1:
            sums = np.add.reduceat(column.fill_null(False).to_numpy(), starts, dtype=int)
        yield from ((index, name, int(sums[index])) for index in np.flatnonzero(sums).tolist())
