"""Which photos an evaluation holds out, and the test queries that they become."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import xxhash
from pyspark.sql import DataFrame

from tagspark import progress, schemas
from tagspark.config import Settings
from tagspark.corpus.tag_sets import Corpus
from tagspark.errors import TooSmallError
from tagspark.evaluation.replay import sample_later_photos, split_by_time
from tagspark.scoring.query import CONTEXT_FIELDS
from tagspark.training.holdout import build_query, find_example_photos
from tagspark.training.sampling import SampledSet, sample_test_sets

type HeldOutPhoto = dict[str, Any]
"""user_id, photo_id, url, public, bucket, tags (input tags first), the context fields; in replay, history."""
type LabelledRow = dict[str, Any]
"""A `HeldOutPhoto` with a query_id, whose `tags` are the input and `hidden` the ground truth."""


class Sample(NamedTuple):
    """
    Attributes:
        tag_sets: what to remove from the corpus, except in replay.
        earlier_photos: in replay, what to fit on.
    """

    photos: list[HeldOutPhoto]
    query_set_id: str
    tag_sets: Sequence[SampledSet] = ()
    earlier_photos: DataFrame | None = None


def sample_test_photos(corpus: Corpus, settings: Settings) -> Sample:
    options, tag_sets, earlier_photos = settings.evaluate, [], None
    with progress.track_stage("Sampling queries"):
        if options.protocol == "replay":
            earlier_photos, later_photos = split_by_time(corpus)
            photos = sample_later_photos(corpus, later_photos, settings)
        else:
            tag_sets, photos = sample_test_sets(corpus, settings), []
            for sampled, photo in zip(tag_sets, find_example_photos(corpus.photos, tag_sets), strict=True):
                # With every tag as input, `build_query` only orders them.
                whole_set = sampled._replace(input_count=len(photo.tags))
                query = build_query(
                    whole_set, "", settings.seed, photo.tags if options.pick == "first" else None
                )
                fields = {"user_id": sampled.user_id, "bucket": sampled.bucket, "tags": query["tags"]}
                photos.append(photo._asdict() | fields)
    if not photos:
        condition = {"temporal": " and a time", "replay": " and a time in the last quarter"}.get(
            options.protocol
        )
        raise TooSmallError(
            f"no photo has {max(options.min_tags, options.given + 1)} tags{condition or ''}; "
            "lower evaluate.min_tags, as in --set evaluate.min_tags=3"
            + (', or use evaluate.protocol = "random"' if condition else "")
        )
    query_set_id = compute_query_set_id(((photo["user_id"], photo["tags"]) for photo in photos), settings)
    return Sample(photos, query_set_id, tag_sets, earlier_photos)


def compute_query_set_id(tag_sets: Iterable[tuple[str, Iterable[str]]], settings: Settings) -> str:
    """Hash the held-out (user_id, tags) pairs. The digest prefixes every query id, binding a run to them."""
    options = settings.evaluate
    held_out_sets = sorted((user_id, sorted(tags)) for user_id, tags in tag_sets)
    content = [settings.seed, options.protocol, options.given, options.pick, held_out_sets]
    return "d" + xxhash.xxh32_hexdigest(json.dumps(content + ([] if options.context else [False])).encode())


def build_test_queries(sample: Sample, input_count: int, with_context: bool) -> list[LabelledRow]:
    return [
        (photo if with_context else remove_context(photo))
        | {
            "query_id": f"{sample.query_set_id}-q{index:05}",
            "tags": photo["tags"][:input_count],
            "hidden": sorted(photo["tags"][input_count:]),
        }
        for index, photo in enumerate(sample.photos)
    ]


def remove_context(photo: dict[str, Any]) -> dict[str, Any]:
    """Return `photo` with null context fields, in its history too."""
    history = {"history": list(map(remove_context, photo["history"]))} if photo.get("history") else {}
    return photo | dict.fromkeys(CONTEXT_FIELDS) | history


def has_context(query: dict[str, Any]) -> bool:
    return any(query.get(name) is not None for name in CONTEXT_FIELDS)


def remove_labels(query: LabelledRow) -> dict[str, Any]:
    """Return what a system may read: columns of `schemas.QUERIES`."""
    return {
        name: query[name]
        for name in ("query_id", "user_id", "tags", *CONTEXT_FIELDS, "history")
        if name in query
    }


def get_query_schema(columns: str, queries: Sequence[LabelledRow]) -> str:
    """Return the DDL of `columns`, the context fields and, if `queries` have it, history."""
    return f"{columns}, {schemas.CONTEXT}" + (
        f", history {schemas.HISTORY}" if "history" in queries[0] else ""
    )
