"""Reading all dumps: parsing them under their settled schemas, and reporting what that found."""

import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import permutations

import msgspec
import polars as pl

from tagspark.dumps.discovery import Listing, Source
from tagspark.dumps.fields import FieldMatcher
from tagspark.dumps.merge import HISTORY_COLUMNS, Precedence
from tagspark.dumps.parse import Schemas, SplitStats
from tagspark.dumps.profiles import EXAMPLE_COUNT, ParseStats, Profile, group_values, sum_by_key, sum_stats
from tagspark.dumps.records import Kind
from tagspark.dumps.schema_inference import Schema, Table, infer_tables, is_part_of
from tagspark.dumps.stores import Records
from tagspark.dumps.values.lists import SEPARATOR_ADVICE, SEPARATORS
from tagspark.errors import InputError

type Parse = Callable[[list[Source], Schemas], tuple[Records, SplitStats]]
"""Replaces the records of some sources. Returns the records of all sources, and the stats of those parsed."""

logger = logging.getLogger(__name__)

SPACE_NOTICE = "split the column {!r} at spaces; if a cell is one tag, give --set ingest.tag_separator=,"

_SAMPLE_SIZE = 20_000
_SEARCH_CAP = 4000
_MAX_PAGE_COUNT = 100_000
_DEFAULT_PAGE_SIZE = 100
_FILE_NOTICES = {
    "bad": "quarantined {}",
    "no tags": "{} lists photos without their tags; ask the API for extras=tags",
    "skipped": "skipped {}",
    "pool": "{} is a page of a group's pool, but its path has no group id such as 12345678@N00",
}
_GAP_NOTICES = {"missing_pages": "{}", "missing_parts": "the account export {}"}
_GAP_NOTICES["capped"] = f"{{}}, but a search returns only the first {_SEARCH_CAP:,}"


class Reading:
    def __init__(self, listing: Listing, matcher: FieldMatcher, stats: dict[int, ParseStats]) -> None:
        """`stats` is by source id. A source in it is parsed again only if its schema has changed."""
        self.listing, self.matcher, self.stats, self.parsed_ids = listing, matcher, stats, set[int]()
        self.tables, self.total, self.counts = list[Table](), ParseStats(), Counter[str]()
        self._profiles: list[tuple[Source, Profile, Table]] = []

    def read_dumps(self, parse: Parse) -> None:
        """Raise InputError, naming the setting, where the data contradicts a schema."""
        with suppress(InputError):
            self._infer_tables()
        records = self._parse(parse, [each for each in self.listing.sources if each.id not in self.stats])
        self._infer_tables()
        stale = {
            source: None
            for source, profile, table in self._profiles
            for used in (msgspec.json.decode(each, type=Schema) for each in profile.schemas)
            if used.restrict_to(profile) != table.schema.restrict_to(profile)
        }
        records = self._parse(parse, list(stale)) if stale else records
        self._check_columns()
        for table in self.tables:
            self._check_single_tags(table, records)
        self.total = sum_stats([ParseStats(), *(self.stats[source.id] for source in self.listing.sources)])
        _count_missing(self.listing.sources, self.total)
        self.counts.update(self.total.counts)
        if not self.counts["read"]:
            raise self.create_no_photos_error()

    def check_bad_share(self, suffix: str = "") -> None:
        bad, read = (self.counts[name] + self.counts["lost"] for name in ("bad", "read"))
        if bad > (max_share := self.matcher.settings.max_bad_share) * read:
            raise InputError(
                f"{bad:,} of {read:,} records are bad{' or on failed pages' * bool(self.counts['lost'])}, "
                f"over ingest.max_bad_share ({max_share:g}); one is {self.total.examples['bad'][0]}{suffix}"
            )

    def create_no_photos_error(self) -> InputError:
        where = ", ".join(self.listing.names[:3]) + ", …" * bool(self.listing.names[3:])
        hint = "name tables with rows under their header, YFCC100M, an account export or API replies"
        hint = "check that the right column holds the tags" if self.counts["read"] else hint
        hint = next(self._list_notices(_FILE_NOTICES), hint)
        return InputError(f"no {'tagged ' * bool(self.counts['read'])}photos in {where}: {hint}")

    def log_notices(self) -> None:
        for notice in self._list_notices(_FILE_NOTICES | _GAP_NOTICES):
            logger.warning(notice)
        for table in self.tables:
            schema, profile, names = table.schema, table.profile, table.names
            if schema.tag_format.separators[:1] == (" ",) and not (table.dialect or self.matcher.separators):
                logger.warning(SPACE_NOTICE.format(names[schema.tag_columns[0]]))
            if user := schema.user_id:
                logger.warning(f"{profile.path} has no owner column: its user is {user!r} (ingest.user_id)")
            for key, kind in schema.flags.items():
                count, name = profile.row_count - profile.get_counts(key)["flag known"], names.get(key, key)
                if count and kind != "audience":
                    logger.warning(f"{count:,} records lack a readable {name!r}, and are private")
        for name, count in self.count_unreadable().items():
            logger.warning(f"left {count:,} unreadable values of {name} empty")

    def count_unreadable(self) -> dict[str, int]:
        names = [name for name in sorted(self.counts) if name.startswith("unreadable ")]
        return {name.removeprefix("unreadable "): self.counts[name] for name in names}

    def get_precedence(self, aliases: dict[str, str]) -> Precedence:
        sources, stated = self.listing.sources, dict[int, set[str]]()
        for source, profile, table in self._profiles:
            schema, names = table.schema, table.names if profile.is_sparse else profile.get_names()
            columns = {role for role, name in schema.columns.items() if name in names}
            columns -= set() if schema.group_separators else {"groups"}  # a row adds one group
            columns |= {"tags", "spellings"} if schema.kind == Kind.PHOTO else set()
            columns |= {"public"} if schema.flags else set()
            # What else a reply of Flickr holds depends on its request, and a pool's page names one group.
            columns &= {"tags", "public"} if table.dialect else set(HISTORY_COLUMNS)
            stated[source.id] = stated.get(source.id, columns) & columns
        rows = [(it.id, it.dump, it.argument_index, " ".join(stated.get(it.id, ()))) for it in sources]
        frame = pl.DataFrame(rows, ["source", "dump", "argument", "stated"], orient="row")
        return Precedence(frame.with_columns(pl.col("dump").rle_id(), file=pl.row_index()), aliases)

    def _list_notices(self, templates: dict[str, str]) -> Iterator[str]:
        for name, template in templates.items():
            yield from map(template.format, self.total.examples.get(name, [])[:EXAMPLE_COUNT])
        for table in self.tables:
            if table.schema.kind == Kind.MEMBERSHIP and not table.dialect:
                yield f"{table.profile.path} was read as group memberships; see ingest.columns.tags"

    def _infer_tables(self) -> None:
        found = [
            (source, (source.argument_index, layout), profile)
            for source in self.listing.sources
            for layout, profile in self.stats.get(source.id, ParseStats()).profiles.items()
        ]
        self.tables = infer_tables(sum_by_key((key, profile) for _, key, profile in found), self.matcher)
        by_key = {key: table for table in self.tables for key in table.keys}
        self._profiles = [(source, profile, by_key[key]) for source, key, profile in found]

    def _parse(self, parse: Parse, sources: list[Source]) -> Records:
        records, split_stats = parse(sources, {key: each.schema for each in self.tables for key in each.keys})
        found = sum_by_key((key[0], split_stats[key]) for key in sorted(split_stats))
        self.stats |= {source.id: found.get(source.id, ParseStats()) for source in sources}
        self.parsed_ids |= found.keys()
        for source in sources:
            if source.id not in found and source.size and not source.table_format:
                raise InputError(f"Spark skipped {source.path}; give it a plainer name")
        return records

    def _check_columns(self) -> None:
        for role, name in self.matcher.configured.items() if self.tables else ():
            if not any(self.matcher.is_configured(key, role) for each in self.tables for key in each.names):
                raise InputError(f"ingest.columns.{role} is {name!r}, but no table has that column")
        for bare, flagged in permutations(self.tables, 2):
            paths = {re.sub(r"[^/.]*(\.[^/]*)?$", r"\1", each.profile.path) for each in (bare, flagged)}
            is_sibling = len(paths) == 1 and is_part_of(bare.keys[0], flagged.keys[0], False, self.matcher)
            lacks_flag = flagged.schema.flags and not bare.schema.flags
            if is_sibling and lacks_flag and bare.schema.kind == flagged.schema.kind:
                raise InputError(
                    f"{bare.profile.path} lacks the privacy column that {flagged.profile.path} has; add it, "
                    "or give --set ingest.columns.public=NAME (or .private): photos without it are private"
                )

    def _check_single_tags(self, table: Table, records: Records) -> None:
        """Raise InputError if most cells gave one tag, and the records suggest that they hold several."""
        schema, counts = table.schema, table.profile.get_counts(*table.schema.tag_columns)
        marks = [name for name, texts in SEPARATORS.items() if texts[0] in schema.tag_format.separators]
        is_single = 2 * sum(counts[name] for name in ("multiple", "hash list", *marks)) < counts["filled"]
        is_configured = table.dialect or self.matcher.separators or "tag" in self.matcher.configured
        if is_configured or len(schema.tag_columns) != 1 or not is_single:
            return
        is_selected = pl.col("source").is_in([each.id for each, _, other in self._profiles if other is table])
        columns = ["user_id", "photo_id", "tags", "file_date", "source"]
        sample = sample_records(records, columns, _SAMPLE_SIZE, is_selected)
        versions = sample.select("user_id", "photo_id", pl.col("tags").list.join(" ")).unique()
        photo_count, version_count = versions.n_unique(["user_id", "photo_id"]), len(versions)
        long_count = versions["tags"].str.extract("^([^ ]{12,})$").drop_nulls().n_unique()
        is_undated = "updated_at" not in schema.columns and sample["file_date"].n_unique() == 1
        is_spaced = schema.kind == Kind.TAG and counts["space"] > 0.75 * table.profile.row_count
        is_repeated = is_undated and not counts["list"] and version_count > 1.4 * photo_count + 1
        if 10 <= version_count < 1.1 * photo_count and long_count >= 0.8 * version_count:
            problem = "nearly every photo gets one long tag of its own"
        elif is_spaced and version_count == photo_count > 2:
            problem = "nearly every photo gets one tag of several words"
        elif is_repeated and schema.kind == Kind.PHOTO:
            problem = "photos repeat with other tags, as if each row held one"
        else:
            return
        raise InputError(f"{table.profile.path}: {problem}; {SEPARATOR_ADVICE}")


def sample_records(records: Records, columns: Sequence[str], limit: int, *filters: pl.Expr) -> pl.DataFrame:
    """Return the tagged rows with the lowest photo ids."""

    def select_lowest(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.filter(pl.col("tags").list.len() > 0, *filters).sort("photo_id", "user_id").head(limit)

    return select_lowest(records.collect(select_lowest, columns).lazy()).collect()


def _count_missing(sources: list[Source], total: ParseStats) -> None:
    """Add to `total` the pages of listings and the parts of exports that the dumps lack."""
    for name, pages in group_values((page.listing, page) for page in total.pages).items():
        last = min(max(page.page_count for page in pages), _MAX_PAGE_COUNT)
        if (count := max(page.total for page in pages)) > _SEARCH_CAP:  # a search has no page past the cap
            last = min(last, max(math.ceil(_SEARCH_CAP / max(page.size, 1)) for page in pages))
            total.add_count("capped", example=f"{name} has {count:,} results")
        if numbers := sorted({*range(1, last + 1)} - {page.number for page in pages}):
            notice = f"{name} lacks {len(numbers):,} of its pages: {_format_numbers(numbers)}"
            total.add_count("missing_pages", len(numbers), notice)
    matches = (re.search(r"([^/]+)_part(\d{1,3})(\.zip$|/)", source.path) for source in sources)
    for name, parts in group_values((each[1], int(each[2])) for each in matches if each).items():
        if numbers := sorted({*range(1, max(parts))} - {*parts}):
            total.add_count("missing_parts", len(numbers), f"{name} lacks part {_format_numbers(numbers)}")
    # The photos on the failed pages, beyond the one bad record that each error reply is.
    failed_count = min(total.counts.get(name, 0) for name in ("failed reply", "missing_pages"))
    page_size = max((page.size for page in total.pages), default=_DEFAULT_PAGE_SIZE)
    total.add_count("lost", failed_count * max(page_size - 1, 0))


def _format_numbers(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers[:8])) + (f", … {numbers[-1]}" if len(numbers) > 8 else "")
