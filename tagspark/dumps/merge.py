"""From all the records of some photos to one row a photo. The result does not depend on their order."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import polars as pl
from polars import col

from tagspark.dumps import limits
from tagspark.dumps.profiles import group_values
from tagspark.dumps.records import PHOTO_KINDS, Kind, conform_frame
from tagspark.dumps.values.text import NSID
from tagspark.errors import InputError

_CONTEXT_COLUMNS = ("url", "title", "description", "taken_at", "latitude", "longitude")
HISTORY_COLUMNS = ("tags", "spellings", "groups", "public", "posted_at", "updated_at", *_CONTEXT_COLUMNS)

_KEY = ("user_id", "photo_id")
_IS_POST, _IS_DELETED = col("kind").is_in(PHOTO_KINDS), col("kind") == Kind.DELETED


class Precedence(NamedTuple):
    """What merging needs to know of the whole corpus."""

    sources: pl.DataFrame
    """`source`; the indices of its `file`, `dump` and `argument`; and its `stated` HISTORY_COLUMNS."""
    aliases: dict[str, str]


def resolve_aliases(records: Any) -> dict[str, str]:
    """Return the aliases that stand for exactly one of Flickr's ids: as stated, or by a shared photo."""

    def list_links(rows: pl.LazyFrame) -> pl.LazyFrame:
        shared = rows.filter(kind=Kind.ALIASED).select("photo_id", alias="user_id").join(rows, "photo_id")
        stated = rows.filter(kind=Kind.LINK).select("user_id", alias="note")
        return pl.concat([shared.select("user_id", "alias"), stated]).unique().drop_nulls()

    links = records.collect(list_links, ["photo_id", "user_id", "kind", "note"], "photo_id").unique().rows()
    pairs = ((name, key) for key, name in links if re.fullmatch(NSID, key) and not re.fullmatch(NSID, name))
    return {alias: ids[0] for alias, ids in group_values(pairs).items() if len(ids) == 1}


def expand_aliases(user_ids: Collection[str], aliases: Mapping[str, str]) -> set[str]:
    ids = {*user_ids, *(aliases.get(user_id, user_id) for user_id in user_ids)}
    return ids | {alias for alias, user_id in aliases.items() if user_id in ids}


def merge_records(records: pl.DataFrame, precedence: Precedence) -> pl.DataFrame:
    """Return one PHOTO record per photo. `records` must hold every record of each photo id in it.

    Groups are united, and one private record makes a photo private. Tags come from the highest-ranked record;
    rows of single tags count as one record for each dump. Other fields come from the highest that has them.
    """
    records = records.join(precedence.sources, "source")
    spellings = pl.when(col("spellings").list.len() > 0).then("spellings")  # Spark delivers [] for null
    records = records.with_columns(col("user_id").replace(precedence.aliases), spellings)
    keys = records.filter(_IS_POST).select(_KEY).unique().drop_nulls().with_row_index("photo")
    anonymous = records.filter(col("user_id").is_null()).drop("user_id").join(keys, "photo_id")
    records = pl.concat([records.join(keys, _KEY), anonymous], how="diagonal")
    if (records["file_date"] > 0).any():
        records = _clear_superseded(records)
    posts = _sort_by_rank(records.filter(_IS_POST | _IS_DELETED))
    is_single = (col("kind") == Kind.TAG) & col("tag_count").is_not_null()
    is_beside_winner = is_single & (is_single.last() & (col("dump") == col("dump").last())).over("photo")
    posts = posts.with_columns(is_chosen=col("photo").is_last_distinct() | is_beside_winner)
    photos = posts.group_by("photo").agg(
        col(*_KEY, "kind", "source", "position").last(),
        col(*_CONTEXT_COLUMNS).drop_nulls().last(),
        col("updated_at").max(),
        pl.coalesce(col("posted_at").filter("is_chosen").min(), col("posted_at").min()),
    )
    groups = col("groups").explode().drop_nulls().unique().sort()
    annotations = records.group_by("photo").agg(col("public").all(), groups)
    photos = photos.filter(~_IS_DELETED).join(annotations, "photo").join(_unite_tags(posts), "photo", "left")
    photos = photos.with_columns(col("tags").fill_null([]), kind=Kind.PHOTO)
    photos = photos.with_columns(tag_count=col("tags").list.len())
    if len(oversized := photos.filter(col("tag_count") > limits.TAG_COUNT)):
        raise InputError(f"the photo {oversized['photo_id'][0]!r} has over {limits.TAG_COUNT:,} tags")
    return conform_frame(photos.sort("source", "position"))


def _clear_superseded(records: pl.DataFrame) -> pl.DataFrame:
    """Null each value that a file of the same dump argument with a later date states anew.

    A later `updated_at` outranks the date. An undated file is the oldest, but its private flags and its
    deletions hold, since it may be a standing list.
    """
    history, is_dated = ("photo", "argument"), col("file_date") > 0
    has_tags = col("tag_count").is_not_null()
    conditions = {"tags": has_tags, "spellings": has_tags}
    for name in HISTORY_COLUMNS:
        is_stated = _IS_POST & col("stated").str.contains(name) & conditions.get(name, True)
        date = pl.when(is_stated | _IS_DELETED & (name == "tags")).then("file_date")
        records = records.with_columns(latest_date=date.max().over(history))
        latest_update = pl.when(date == col("latest_date")).then("updated_at").max().over(history)
        is_newer_update = (col("updated_at") > latest_update).fill_null(False)
        is_older = (col("file_date") < col("latest_date")) & ~is_newer_update
        is_replaceable = is_dated | _IS_POST & (name != "public") if name != "groups" else _IS_POST
        records = records.with_columns((is_older & is_replaceable).fill_null(False).alias(f"old {name}"))
    current = [pl.when(~col(f"old {name}")).then(name) for name in HISTORY_COLUMNS]
    records = records.with_columns(*current, pl.when(~col("old tags")).then("tag_count"))
    return records.filter(~(_IS_DELETED & col("old tags")))


def _sort_by_rank(posts: pl.DataFrame) -> pl.DataFrame:
    """Sort by photo and then ascending rank. Content breaks ties, never row order."""
    return posts.sort(
        "photo",
        col("tag_count").is_not_null() | _IS_DELETED,
        col("updated_at").cast(pl.Int64).fill_null(pl.when(_IS_DELETED).then(2**63 - 1)),
        *("dump", "file_date", _IS_DELETED, "tag_count"),
        *(col(name).list.join("\0") for name in ("spellings", "tags")),
        *("posted_at", *_CONTEXT_COLUMNS, "kind"),
    )


def _unite_tags(posts: pl.DataFrame) -> pl.DataFrame:
    """Return each photo's distinct `tags` from its chosen rows, and their `spellings` where any differs.

    A photo list has only clean tags, so a row without spellings takes them from the photo's other records.
    """
    rows = posts.with_columns(label=pl.coalesce("spellings", "tags"), is_spelt=col("spellings").is_not_null())
    rows = rows.select("photo", "file", "position", "is_chosen", "tags", "label", "is_spelt").drop_nulls()
    chosen = rows.filter("is_chosen").sort("photo", "file", "position").explode("tags", "label")
    donors = rows.filter("is_spelt", ~col("is_chosen")).explode("tags", "label")
    donors = donors.unique(["photo", "tags"], keep="last").select("photo", "tags", donated="label")
    items = chosen.unique(["photo", "tags"], keep="first", maintain_order=True)
    items = items.join(donors, ["photo", "tags"], "left", maintain_order="left")
    labels = pl.coalesce(pl.when(~col("is_spelt")).then("donated"), "label").alias("label")
    lists = items.with_columns(labels).group_by("photo").agg("tags", "label")
    return lists.select("photo", "tags", spellings=pl.when(col("label") != col("tags")).then("label"))
