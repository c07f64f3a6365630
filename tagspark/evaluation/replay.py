"""The replay protocol: cut the corpus in time, and sample later photos with their owners' histories."""

import math
from itertools import groupby
from operator import itemgetter
from typing import Any

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from tagspark.config import Settings
from tagspark.corpus.tag_sets import Corpus
from tagspark.scoring.query import CONTEXT_FIELDS
from tagspark.training.sampling import hash_to_unit_interval

_EARLIER_FRACTION = 0.75
_PHOTOS_PER_USER = 5
_SINGLE_USER_PHOTO_COUNT = 200
_MAX_HISTORY_LENGTH = 200
_SECONDS_PER_DAY = 86_400


def split_by_time(corpus: Corpus) -> tuple[DataFrame, DataFrame]:
    """Return the earlier three quarters of the tagged photos with a time, and the rest with its `time`.

    The earlier part also has the photos without a time, and all those with the cutoff's time.
    """
    missing_columns = {name: F.lit(None) for name in CONTEXT_FIELDS if name not in corpus.photos.columns}
    seconds = F.unix_micros(F.coalesce("posted_at", "taken_at").cast("timestamp")) / 1e6
    photos = corpus.photos.where(F.size("tags") > 0).withColumns(missing_columns)
    photos = photos.withColumn("time", seconds)
    is_later = F.coalesce(F.col("time") > _find_cutoff(photos.dropna(subset="time")), F.lit(False))
    return photos.where(~is_later).select(corpus.photos.columns), photos.where(is_later)


def sample_later_photos(corpus: Corpus, later_photos: DataFrame, settings: Settings) -> list[dict[str, Any]]:
    """Return `protocols.HeldOutPhoto`s, by user and time. Equal times are ordered by photo id."""
    options, seed = settings.evaluate, F.lit(settings.seed)
    is_eligible = F.size("tags") >= max(options.min_tags, options.given + 1)
    buckets = corpus.tag_sets.select("user_id", (F.length(F.bin(F.size("tag_sets"))) - 1).alias("bucket"))
    users = (
        buckets.join(later_photos.where(is_eligible), "user_id", "left_semi")
        .orderBy(F.xxhash64(seed, "user_id"), "user_id")
        .limit(options.replay_users)
    )
    by_user = Window.partitionBy("user_id")
    random_rank = F.row_number().over(by_user.orderBy(~is_eligible, F.xxhash64(seed, "user_id", "photo_id")))
    quota = _SINGLE_USER_PHOTO_COUNT if corpus.is_single_user else _PHOTOS_PER_USER
    successors = by_user.orderBy("time", "photo_id").rowsBetween(0, _MAX_HISTORY_LENGTH)
    table = (
        later_photos.join(F.broadcast(users), "user_id", "inner")
        .withColumn("is_query", is_eligible & (random_rank <= quota))
        .withColumns({"is_needed": F.max("is_query").over(successors), "public": F.expr("public <=> true")})
        .where("is_needed")
        .select("user_id", "photo_id", "url", "public", "bucket", "tags", *CONTEXT_FIELDS, "time", "is_query")
        .toArrow()
        .sort_by([(name, "ascending") for name in ("user_id", "time", "photo_id")])
    )
    photos = []
    for _, rows in groupby(table.drop_columns("time").to_pylist(), itemgetter("user_id")):
        history: list[dict[str, Any]] = []
        for row in rows:
            if row.pop("is_query"):
                tags = row["tags"] if options.pick == "first" else _shuffle_tags(row, settings.seed)
                photos.append(row | {"tags": tags, "history": history[-_MAX_HISTORY_LENGTH:]})
            history.append({name: row[name] for name in ("tags", *CONTEXT_FIELDS, "photo_id")})
    return photos


def _find_cutoff(photos: DataFrame) -> float:
    """Return the exact quantile of `time`. Finding its day first keeps both histograms small."""
    position = 0
    for key in (F.rint(F.col("time") / _SECONDS_PER_DAY), F.col("time")):
        histogram = photos.groupBy(key.alias("key")).count().toArrow().sort_by("key")
        if not len(histogram):
            return math.inf
        totals = histogram["count"].to_numpy().cumsum()
        position = position or math.ceil(_EARLIER_FRACTION * totals[-1])
        index = int(totals.searchsorted(position))
        value, position = histogram["key"][index].as_py(), position - (totals[index - 1] if index else 0)
        photos = photos.where(key == value)
    return value


def _shuffle_tags(photo: dict[str, Any], seed: int) -> list[str]:
    ids = photo["user_id"], photo["photo_id"]
    return sorted(photo["tags"], key=lambda tag: hash_to_unit_interval(seed, *ids, tag))
