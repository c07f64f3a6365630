"""The photos table of a DataFrame, a pandas frame or a path, as a DataFrame."""

import os
from typing import Any

from pyspark.sql import DataFrame, SparkSession
lazy import pandas as pd

from tagspark.config import Settings
from tagspark.dumps.discovery import Listing, Source, list_sources
from tagspark.dumps.merge import resolve_aliases
from tagspark.dumps.reading import FieldMatcher, Reading, Schemas, SplitStats
from tagspark.dumps.stores import Scan, SparkRecords, scan_records

type Dump = DataFrame | pd.DataFrame | str | os.PathLike[str]


def get_session(dump: Dump) -> SparkSession:
    return dump.sparkSession if isinstance(dump, DataFrame) else SparkSession.builder.getOrCreate()


def photos_from(dataframe: Dump, settings: Settings | None = None) -> DataFrame:
    """Return the photos table of a dump, read as `ingest` reads it.

    A path or a pandas frame uses the active Spark session.
    The rows are parsed and checked at once, and stay cached. Bad ones are left out with a notice.
    """
    settings, spark, passes = settings or Settings(), get_session(dataframe), list[DataFrame]()
    listing, frame = Listing([Source("the DataFrame")], 0, ["the DataFrame"]), dataframe
    if isinstance(frame, str | os.PathLike):
        listing = list_sources([str(frame)], lambda: spark)
    elif not isinstance(frame, DataFrame):  # JSON carries mixed types in a column, which Arrow would reject
        options: Any = {"orient": "records", "date_format": "iso", "date_unit": "us", "double_precision": 15}
        frame = frame.reset_index(drop=not any(frame.index.names)).to_json(lines=True, **options).encode()
    reading = Reading(listing, FieldMatcher(settings.ingest), {})
    scan = Scan(lambda: spark, listing.sources, reading.matcher, frame)

    def cache_records(records: DataFrame) -> None:
        passes.append(records.persist())
        records.count()

    def parse(_: list[Source], schemas: Schemas) -> tuple[SparkRecords, SplitStats]:
        stats = scan_records(scan, settings, schemas, cache_records)
        return SparkRecords("", lambda: spark, passes[-1]), stats

    try:
        reading.read_dumps(parse)
        reading.check_bad_share()
        records = SparkRecords("", lambda: spark, passes.pop())
    finally:
        for unused in passes:
            unused.unpersist()
    reading.log_notices()
    aliases = resolve_aliases(records) if reading.counts["aliased"] else {}
    return records.merge_photos(reading.get_precedence(aliases))[0]
