"""Query files as checked queries, by the rules of the dumps."""

import logging
import math
from collections.abc import Iterable, Iterator
from itertools import chain

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from tagspark.config import Settings
from tagspark.dumps.discovery import list_sources
from tagspark.dumps.fields import PHOTO_ROLES, FieldMatcher
from tagspark.dumps.normalize import Normalizer
from tagspark.dumps.profiles import Profile, extract_features, sum_by_key, sum_stats
from tagspark.dumps.readers.archives import FileSplit, fetch_split, translate_read_errors
from tagspark.dumps.readers.batch import Record, to_columns
from tagspark.dumps.reading import SPACE_NOTICE
from tagspark.dumps.records import conform_frame, parse_ddl, to_batches
from tagspark.dumps.scans import MAX_BROADCAST_BYTES, Scan, translate_task_errors
from tagspark.dumps.schema_inference import Schema, Table
from tagspark.dumps.small_tables import StrictBatch, read_strictly
from tagspark.dumps.values import lists, text
from tagspark.dumps.values.lists import infer_tag_format
from tagspark.errors import InputError
from tagspark.schemas import CONTEXT, QUERIES
from tagspark.scoring.query import MAX_WEIGHT, MIN_WEIGHT

logger = logging.getLogger(__name__)

_REQUIRED = parse_ddl(QUERIES.partition(f", {CONTEXT}")[0])
_HISTORY_ENTRY = parse_ddl(f"tags array<string>, {CONTEXT}, photo_id string")
_OPTIONAL = [*list(_HISTORY_ENTRY)[1:], pa.field("history", pa.list_(pa.struct(_HISTORY_ENTRY)))]
_OTHER_ROLES = ("tag", "alias", "spellings", "groups", "updated_at", "url", "deleted", "machine_tags")
QUERY_ROLES = {role: names for role, names in PHOTO_ROLES.items() if role not in _OTHER_ROLES} | {
    "query_id": "queryid qid id",
    "photo_id": "photoid",
    "tags": f"{PHOTO_ROLES['tags']} giventags|given tag",
    "weights": "weights tagweights weight",
    "exclude": "exclude excluded|excludetags",
    "prefix": "prefix",
    "history": "history",
}


def read_queries(spark: SparkSession, path: str, settings: Settings) -> DataFrame:
    """Return the checked queries of a file, a directory, a glob or `table:NAME`.

    Returns:
        `schemas.QUERIES`: its columns up to `prefix`, and those of the others that the files have.
        `user_id` is null if anonymous, and tags are as spelt.
    """
    sources, matcher = list_sources([path], lambda: spark).sources, FieldMatcher(settings.ingest, QUERY_ROLES)
    scan, reader = Scan(lambda: spark, sources, matcher), QueryReader(matcher)
    # Small files are checked on the driver, which saves three Spark jobs.
    is_small = sum(math.inf if each.table_format else each.size for each in sources) <= MAX_BROADCAST_BYTES
    splits = [fetch_split(source, lambda: spark) for source in sources if is_small]
    reader.infer_schemas(reader.profile(splits) if is_small else chain(*scan.collect(reader.profile)))
    if not reader.schemas:
        raise InputError(f"{path} holds no queries; it needs rows of query_id, user_id and tags")
    schema = from_arrow_schema(reader.arrow_schema)
    if is_small:
        batches = list(reader.parse(splits))
        queries = spark.range(1, numPartitions=1).mapInArrow(lambda _: iter(batches), schema)
        query_id, count = pl.Series(pa.Table.from_batches(batches)[0]).value_counts(sort=True).row(0)
    else:
        queries = scan.map(reader.parse, schema)
        with translate_task_errors(sources):
            query_id, count = queries.groupBy("query_id").count().sort("count", ascending=False).take(1)[0]
    if count > 1:
        raise InputError(f"{path}: the query_id {query_id!r} occurs more than once; give each query its own")
    return queries


class QueryReader:
    """Reads the splits twice: to `profile` them for `infer_schemas`, and to `parse` them."""

    def __init__(self, matcher: FieldMatcher) -> None:
        self.matcher, self.schemas, self.arrow_schema = matcher, dict[str, Schema](), _REQUIRED

    def profile(self, splits: Iterable[FileSplit]) -> list[tuple[str, Profile]]:
        return [(each.split.source.path, _profile_batch(each, self.matcher)) for each in self._read(splits)]

    def infer_schemas(self, profiles: Iterable[tuple[str, Profile]]) -> None:
        """Set `schemas`, by path, and `arrow_schema`. A column has one format in all files."""
        sums = sum_by_key(profiles)
        counts = sum_stats([Profile(), *sums.values()]).counts
        for path, profile in sums.items():
            with translate_read_errors(path):
                self.schemas[path] = _infer_schema(profile.__replace__(counts=counts), self.matcher)
        is_spaced = any(schema.tag_format.separators[0] == " " for schema in self.schemas.values())
        if is_spaced and not self.matcher.separators:
            logger.warning(SPACE_NOTICE.format("tags"))
        roles = {role for schema in self.schemas.values() for role in schema.columns}
        self.arrow_schema = pa.schema([*_REQUIRED, *(field for field in _OPTIONAL if field.name in roles)])

    def parse(self, splits: Iterable[FileSplit]) -> Iterator[pa.RecordBatch]:
        """One bad query is an error, since its answer would be missing."""
        for batch in self._read(splits):
            with translate_read_errors(path := batch.split.source.path):
                queries = _parse_rows(batch, self.schemas[path], self.matcher)
            yield from to_batches([queries], self.arrow_schema)

    def _read(self, splits: Iterable[FileSplit]) -> Iterator[StrictBatch]:
        return (batch for split in splits for batch in read_strictly(split, self.matcher) if batch.lines)


def _profile_batch(batch: StrictBatch, matcher: FieldMatcher) -> Profile:
    counts = {}
    for name, column in batch.columns.items():
        features = extract_features(name, column, {"tags"}, matcher)
        counts[name] = {feature: int(mask.sum()) for feature, mask in features.items()}
    return Profile(row_count=len(batch.lines), names=set(batch.names), counts=counts)


def _infer_schema(profile: Profile, matcher: FieldMatcher) -> Schema:
    """A missing user or tags column is an error if another column may be it, under an unknown name."""
    table = Table([(0, "")], profile, matcher)
    table.choose_columns(QUERY_ROLES)
    if "photo_id" in (columns := table.schema.columns):
        columns.setdefault("query_id", columns["photo_id"])
    for role in [role for role in ("query_id", "user_id", "tags") if role not in columns]:
        error = matcher.create_missing_error(role, table.names.values())
        if role == "query_id" or role in matcher.configured or len(table.names) == 1:
            raise error
        if any(table.unread):
            raise InputError(f"{error}, or add an empty one")
    table.infer_time_formats()
    counts = profile.get_counts(*(columns[role] for role in columns.keys() & {"tags", "exclude"}))
    return table.schema.__replace__(tag_format=infer_tag_format(counts, matcher.separators))


def _parse_rows(batch: StrictBatch, schema: Schema, matcher: FieldMatcher) -> pl.DataFrame:
    """Parse queries, or the entries of their histories."""
    result = Normalizer(batch.columns, row_count := len(batch.lines), schema)
    values, cells = result.values, dict.fromkeys(QUERY_ROLES, result.nulls) | result.cells
    values |= {role: result.parse_ids(role) for role in ("query_id", "user_id", "photo_id")}
    result.add_errors({"no query_id": values["query_id"].is_null()})
    for role in ("tags", "exclude"):
        items, texts = result.split_tags([cells[role]])
        values[role] = lists.to_lists(items, row_count, texts)
    result.parse_context()
    for name, mask in result.counts.items():
        if mask.any():
            logger.warning(f"{batch.split.source.path}: left {mask.sum():,} {name} values empty")
    # NumPy prints no commas.
    words = lists.split_cells(cells["weights"], ",;|").list.join(" ").str.extract_all(r"\S+")
    weights, counts = words.cast(pl.List(pl.Float64), strict=False), words.list.len()
    valid_counts = weights.list.eval(pl.element().is_between(MIN_WEIGHT, MAX_WEIGHT)).list.sum()
    range_error = f"weights must be numbers above 0 ({MIN_WEIGHT} to {MAX_WEIGHT}), written as 0.5"
    is_mismatched = (counts > 0) & (counts != values["tags"].list.len())
    result.add_errors({range_error: valid_counts < counts})
    result.add_errors({"there must be as many weights as tags": is_mismatched})
    for row in result.errors.is_not_null().arg_true():
        raise batch.create_error(batch.lines[row], result.errors[row])
    prefixes = text.to_text(cells["prefix"])
    prefixes = prefixes.str.strip_chars() if batch.file_format == "delimited" else prefixes
    values["weights"] = text.replace_where(weights, counts == 0, None)
    values["prefix"] = prefixes.replace("", None)
    if "history" in result.cells:
        values["history"] = _parse_histories(batch, cells["history"], matcher)
    return pl.DataFrame(values)


def _parse_histories(batch: StrictBatch, texts: pl.Series, matcher: FieldMatcher) -> pl.Series:
    """Parse the entries of all the histories, which are JSON, as queries whose id is their query's row."""
    records: list[Record] = []
    for row, entries in enumerate(text.parse_literal(each or "[]") for each in texts):
        if type(entries) is not list or not set(map(type, entries)) <= {list, dict}:
            raise batch.create_error(batch.lines[row], "history must be a list of tag lists or of mappings")
        mappings = (entry if type(entry) is dict else {"tags": entry} for entry in entries)
        records += [entry | {"query_id": row, "user_id": None} for entry in mappings]
    if not records:
        return pl.Series([[]] * len(texts))
    written, columns = to_columns(records, matcher)
    lines = [batch.lines[record["query_id"]] for record in records]
    entries = StrictBatch(batch.split, lines, list(written), columns, "")
    photos = _parse_rows(entries, _infer_schema(_profile_batch(entries, matcher), matcher), matcher)
    items = photos.select(row=pl.col("query_id").cast(int), text=pl.row_index())
    return lists.to_lists(items, len(texts), conform_frame(photos, _HISTORY_ENTRY).to_struct())
