"""From the dumps named to a photos artifact. Importing this module loads no pyspark."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl
from polars import col

from tagspark import progress
from tagspark.config import Settings
from tagspark.dumps import cache, merge
from tagspark.dumps.cache import RECORDS_DIRECTORY
from tagspark.dumps.discovery import CATALOG_PREFIX, Listing, Source
from tagspark.dumps.fields import FieldMatcher
from tagspark.dumps.parse import Schemas, SplitStats
from tagspark.dumps.profiles import ParseStats
from tagspark.dumps.reading import Reading, sample_records
from tagspark.dumps.records import PHOTO_KINDS, Kind, parse_ddl
from tagspark.dumps.stores import LocalRecords, Records, SparkRecords, write_frame
from tagspark.errors import InputError
from tagspark.schemas import PHOTOS
from tagspark.storage.filesystem import Session, absolute, local_path
from tagspark.storage.workspace import Artifact

_SCRATCH_DIRECTORY = "unfiltered"


@dataclass
class Ingestion:
    listing: Listing
    settings: Settings
    stage: Artifact
    session: Session

    def run(self, previous: Artifact | None, forget: Collection[str]) -> dict[str, Any]:
        """Fill `stage` with photos, parse cache and quarantine, and return its manifest, uncommitted."""
        try:
            return self._fill_artifact(previous, forget)
        except BaseException:
            for directory in (RECORDS_DIRECTORY, _SCRATCH_DIRECTORY, "photos"):
                self.stage.files.delete(self.stage.path(directory))
            raise

    def _fill_artifact(self, previous: Artifact | None, forget: Collection[str]) -> dict[str, Any]:
        listing, settings, stage = self.listing, self.settings, self.stage
        index, records = cache.load_index(previous, settings, forget), _open_records(stage, self.session)
        ids = index.stats.keys() & {each.id for each in listing.sources if each.table_format != "table"}
        reading = Reading(listing, FieldMatcher(settings.ingest), {key: index.stats[key] for key in ids})

        def parse(sources: list[Source], schemas: Schemas) -> tuple[Records, SplitStats]:
            self._remove_records("source", [source.id for source in sources if source.id in reading.stats])
            return records, records.parse_sources(sources, settings, schemas) if sources else {}

        with progress.track_stage(
            f"Reading {len(listing.sources):,} file{'s' * (len(listing.sources) != 1)}"
        ):
            if previous and ids:
                cached = _open_records(previous, self.session)
                cached.copy(records.directory, "source", index.stats.keys() - ids)
            reading.read_dumps(parse)
        aliases = merge.resolve_aliases(records) if forget or reading.counts["aliased"] else {}
        index.stats, index.forget_list = reading.stats, set(forget)
        index.forgotten_ids = merge.expand_aliases({*forget, *index.forgotten_ids}, aliases)
        self._remove_records("user_id", index.forgotten_ids)
        if reading.counts["bad"]:
            self._write_quarantine(records, reading.stats)
        reading.check_bad_share(f". All are listed in {absolute(stage.path('quarantine'))}")
        with progress.track_stage("Merging photos"):
            precedence = reading.get_precedence(aliases if reading.counts["aliased"] else {})
            photos = records.write_photos(stage.path("photos"), precedence)
            counts = _count_photos(records, photos, reading.counts["lost"])
        if not counts["kept"] and counts["read"] < reading.counts["read"]:
            raise InputError("every user is forgotten; to delete their data, delete the work directory")
        if not counts["kept"]:
            raise reading.create_no_photos_error()
        cache.save_index(stage, index)
        reading.log_notices()
        schema = [table.describe_schema() for table in reading.tables]
        counters = ("machine_tags", "empty_tags", "foreign_tags", "deleted", "missing_pages", "missing_parts")
        return counts | {
            **{name: reading.counts[name] for name in counters},
            "unreadable": reading.count_unreadable(),
            "files": len(listing.sources) + listing.auxiliary_count,
            "parsed": len(reading.parsed_ids),
            "skipped": listing.auxiliary_count + reading.counts["skipped"],
            "schema": schema,
            "privacy_columns": sorted({key for each in schema for key in each["columns"].get("privacy", [])}),
            "dumps": [name if name.startswith(CATALOG_PREFIX) else absolute(name) for name in listing.names],
            "fingerprint": cache.compute_fingerprint(listing, settings, forget),
            "forgotten": sorted(index.forgotten_ids),
            "settings": settings.flat(),
        }

    def _remove_records(self, column: str, values: Collection[object]) -> None:
        files, directory = self.stage.files, self.stage.path(RECORDS_DIRECTORY)
        if values and files.exists(directory):
            files.move(directory, self.stage.path(_SCRATCH_DIRECTORY))
            _open_records(self.stage, self.session, _SCRATCH_DIRECTORY).copy(directory, column, values)
            files.delete(self.stage.path(_SCRATCH_DIRECTORY))

    def _write_quarantine(self, records: Records, stats: dict[int, ParseStats]) -> None:
        """Write the BAD records, with each file's lines in place of those of its splits."""
        rows = [(key, *split) for key in stats for split in sorted(({0: 0} | stats[key].line_counts).items())]
        splits = pl.DataFrame(rows, ["source", "split", "lines"], orient="row")
        splits = splits.with_columns(first_line=(col("lines").cum_sum() - col("lines")).over("source"))
        bad = records.collect(lambda rows: rows.filter(kind=Kind.BAD), ["kind", "source", "position", "note"])
        bad = bad.with_columns(split=col("position") // (1 << 32)).join(splits, ["source", "split"])
        quarantine = bad.select(
            file=col("note").str.replace("\t[^\t]*$", ""),
            position=col("first_line") + col("position") % (1 << 32),
            reason=col("note").str.extract("([^\t]*)$"),
        )
        path = self.stage.path("quarantine", "part-0.parquet")
        write_frame(quarantine, path, "file string, position long, reason string", self.session)


def sample_photos(photos: Artifact, session: Session, limit: int) -> list[dict[str, Any]]:
    return sample_records(_open_records(photos, session, "photos"), parse_ddl(PHOTOS).names, limit).to_dicts()


def add_aliases(
    user_ids: Mapping[str, set[str]], photos: Artifact, settings: Settings, session: Session
) -> dict[str, set[str]]:
    """Extend each set of `user_ids` with the ids and aliases that the parse cache of `photos` links to it."""
    records = _open_records(photos, session)
    aliases = merge.resolve_aliases(records) if photos.files.exists(records.directory) else {}
    return {key: merge.expand_aliases(ids, aliases) for key, ids in user_ids.items()}


def _open_records(artifact: Artifact, session: Session, name: str = RECORDS_DIRECTORY) -> Records:
    return (LocalRecords if local_path(artifact.directory) else SparkRecords)(artifact.path(name), session)


def _count_photos(records: Records, photos: Records, lost_count: int) -> dict[str, Any]:
    """Return the manifest's counts. Those from `kept` to `grouped` are of tagged photos."""
    counted = records.collect(lambda rows: rows.group_by("kind").len(), ["kind"])
    kinds = Counter(dict(counted.group_by("kind").sum().rows()))
    is_tagged, is_grouped = col("tag_count").fill_null(0) > 0, col("groups").list.len() > 0
    sums = {"kept": is_tagged, "private": is_tagged & ~col("public"), "grouped": is_tagged & is_grouped}
    sums = {name: mask.sum() for name, mask in sums.items()}
    sums |= {"users": col("user_id").filter(is_tagged).n_unique(), "untagged": (~is_tagged).sum()}
    columns = ["user_id", "tag_count", "public", "groups"]
    counts = photos.collect(lambda rows: rows.select(**sums), columns, "user_id").sum().row(0, named=True)
    post_count, bad_count = sum(kinds[kind] for kind in PHOTO_KINDS), kinds[Kind.BAD] + lost_count
    counts |= {"merged": post_count - counts["kept"] - counts["untagged"], "quarantined": bad_count}
    counts |= {"has_groups": counts["grouped"] > 0, "memberships": kinds[Kind.MEMBERSHIP]}
    return {"read": post_count + bad_count} | counts
