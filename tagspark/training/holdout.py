"""Sampled tag sets as labelled queries, and the corpus without them."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from tagspark import schemas
from tagspark.config import Settings
from tagspark.corpus.tag_set_batch import TagSetBatch
from tagspark.corpus.tag_sets import Corpus, compute_tag_sets, store_corpus
from tagspark.scoring.query import CONTEXT_FIELDS, Mask
from tagspark.spark.dataframes import TableStore, create_dataframe, map_batches, prefilter_rows, unpack_lists
from tagspark.training.sampling import SampledSet, hash_to_unit_interval

type LabelledQuery = dict[str, Any]
"""A row of `schemas.LABELLED_QUERIES`."""


class ExamplePhoto(NamedTuple):
    """The photo that represents a tag set: the earliest, and a public one if there is any."""

    photo_id: str
    url: str | None
    public: bool
    tags: list[str]
    title: str | None
    description: str | None
    taken_at: datetime | None
    posted_at: datetime | None
    latitude: float | None
    longitude: float | None


def find_example_photos(photos: DataFrame, sets: Sequence[SampledSet]) -> list[ExamplePhoto]:
    rows = [{"index": index, "user_id": one.user_id, "tag_set": one.tags} for index, one in enumerate(sets)]
    sampled = create_dataframe(photos.sparkSession, rows, "index int, user_id string, tag_set array<string>")
    user_ids = pa.array([one.user_id for one in sets], pa.string())

    def encode_keys(owners: pa.Array, sizes: np.ndarray) -> np.ndarray:
        return pc.index_in(owners, user_ids).fill_null(-1).to_numpy().astype(np.int64) << 32 | sizes

    keys = encode_keys(user_ids, np.array([len(one.tags) for one in sets], int))
    photos = prefilter_rows(
        photos,
        [name for name in ("user_id", *ExamplePhoto._fields) if name in photos.columns],
        lambda batch: np.isin(encode_keys(batch["user_id"], np.diff(unpack_lists(batch["tags"])[0])), keys),
    )
    public = F.coalesce("public", F.lit(False)).alias("public")
    context = (name if name in photos.columns else F.lit(None).alias(name) for name in CONTEXT_FIELDS)
    photo = F.struct("photo_id", "url", public, "tags", *context)
    first = F.min_by(photo, F.struct(~public, _get_seconds(photos), "photo_id")).alias("photo")
    examples = (
        photos.join(F.broadcast(sampled), "user_id", "inner")
        .where((F.size("tags") == F.size("tag_set")) & (F.sort_array("tags") == F.col("tag_set")))
        .groupBy("index")
        .agg(first)
        .select("index", "photo.*")
    )
    return [
        ExamplePhoto(**row) for row in examples.toArrow().sort_by("index").drop_columns("index").to_pylist()
    ]


def hold_out(
    store: TableStore, corpus: Corpus, sets: Sequence[SampledSet], cutoff_sets: Sequence[SampledSet] = ()
) -> Corpus:
    """Return the corpus without the photos of `sets`, nor their owners' photos since one of `cutoff_sets`."""
    photos = remove_photos(corpus.photos, sets, cutoff_sets)
    digests = np.array([one.digest for one in sets], np.uint64)

    def remove_sets(rows: pa.RecordBatch) -> pa.RecordBatch:
        batch = TagSetBatch.from_rows(rows)
        return batch.filter_sets(~np.isin(batch.digests, digests)).to_rows()

    tag_sets = map_batches(corpus.tag_sets, remove_sets, schemas.TAG_SETS)
    if cutoff_sets:
        # A cutoff can split the photos of one tag set, so only these users' sets are derived again.
        is_cut = F.col("user_id").isin(list({one.user_id for one in cutoff_sets}))
        tag_sets = tag_sets.where(~is_cut).union(compute_tag_sets(photos.where(is_cut)))
    return store_corpus(store, photos, tag_sets)


def remove_photos(
    photos: DataFrame, sets: Sequence[SampledSet], cutoff_sets: Sequence[SampledSet]
) -> DataFrame:
    rows: dict[str, dict[str, Any]] = {
        one.user_id: {"user_id": one.user_id, "_tag_sets": [], "_cutoff": math.inf}
        for one in (*sets, *cutoff_sets)
    }
    for one in sets:
        rows[one.user_id]["_tag_sets"].append(one.tags)
    for one in cutoff_sets:
        rows[one.user_id]["_cutoff"] = min(one.first_used, rows[one.user_id]["_cutoff"])
    schema = "user_id string, _tag_sets array<array<string>>, _cutoff double"
    held_out = create_dataframe(photos.sparkSession, list(rows.values()), schema)
    is_held_out = (_get_seconds(photos) >= F.col("_cutoff")) | F.array_contains(
        "_tag_sets", F.sort_array("tags")
    )
    return (
        photos.join(F.broadcast(held_out), "user_id", "left")
        .where((F.size("tags") > 0) & (F.col("_cutoff").isNull() | ~is_held_out))
        .select(photos.columns)
    )


def build_query(
    sampled: SampledSet,
    query_id: str,
    seed: int,
    ordered_tags: Sequence[str] | None = None,
    mask: Mask | None = None,
) -> LabelledQuery:
    """The first `input_count` tags, by default after a shuffle, are the input; the rest are ground truth."""
    tags = ordered_tags or sorted(
        sampled.tags, key=lambda tag: hash_to_unit_interval(seed, sampled.digest, sampled.priority, tag)
    )
    return {
        "query_id": query_id,
        "user_id": sampled.user_id,
        "tags": tags[: sampled.input_count],
        "ground_truth_tags": sorted(tags[sampled.input_count :]),
        "mask": mask and asdict(mask),
    }


def build_validation_queries(
    corpus: Corpus, sets: Sequence[SampledSet], settings: Settings
) -> list[LabelledQuery]:
    """Only the sets themselves leave the corpus. Under the temporal protocol, a mask hides the later ones."""
    options, queries = settings.evaluate, []
    photos = find_example_photos(corpus.photos, sets) if options.pick == "first" else None
    for index, one in enumerate(sets):
        mask = Mask(
            one.first_used if options.protocol == "temporal" else math.inf, private=not corpus.is_single_user
        )
        queries.append(
            build_query(one, f"v{index}", settings.seed, photos[index].tags if photos else None, mask)
        )
    return queries


def _get_seconds(photos: DataFrame) -> Column:
    """The expression for `Photos.times`."""
    timestamp = F.coalesce(*(name for name in ("posted_at", "taken_at") if name in photos.columns))
    return F.coalesce(F.unix_micros(timestamp) / 1e6, F.lit(-math.inf))
