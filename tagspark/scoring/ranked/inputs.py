"""What the kernels read: the global tables, one user's profile, and some queries of that user."""

from typing import NamedTuple

import numpy as np

from tagspark.jit import (
    BoolArray,
    Float64Array,
    Int32Array,
    Int64Array,
    conform_arrays,
    kernel,
    scalar_helper,
)
from tagspark.model.photos import Photos, list_counted_keys
from tagspark.model.reader import Model
from tagspark.model.tables import FIXED_POINT_ONE, MAX_PAIRED_SET_SIZE, PairCounts, Profile, SetSample
from tagspark.model.words import HASH_MASK, describe_tags

_POPULAR_TAG_COUNT = 120
_SECONDS_PER_DAY = 86_400.0


class PairRows(NamedTuple):
    """The arrays of a `model.tables.PairCounts`."""

    indptr: Int64Array
    tag_ids: Int32Array
    user_counts: Int32Array
    share_sums: Int64Array
    thresholds: Int32Array

    @classmethod
    def from_table(cls, table: PairCounts) -> PairRows:
        return conform_arrays(cls(*(getattr(table, name) for name in cls._fields)))


class TagIndex(NamedTuple):
    """Finds a tag by the hash of its text."""

    hashes: Int64Array
    """Ascending."""
    tag_ids: Int32Array

    @classmethod
    def build(cls, descriptors: np.ndarray, first_tag_id: int = 0) -> TagIndex:
        hashes = descriptors[:, 0] & HASH_MASK
        order = hashes.argsort()
        return conform_arrays(cls(hashes[order], order + first_tag_id))


class GlobalTables(NamedTuple):
    user_count: int
    min_users: int
    tag_user_counts: Int32Array
    popular_tag_ids: Int32Array
    descriptors: Int64Array
    """`describe_tags` of the vocabulary."""
    tag_index: TagIndex
    repetitions: Int64Array
    cooccurrence: PairRows
    keys: Int64Array
    key_user_counts: Int32Array
    context: PairRows
    sample: SetSample


class IndexedProfile(NamedTuple):
    """A `Profile`, with what its user added to the global tables. The kernels subtract that.

    Attributes:
        photos: those that a query may see, oldest first.
        tag_indptr, tag_set_indices: for each local tag, the sets that have it.
        is_paired: by set, whether it is counted in `GlobalTables.cooccurrence`.
        contributions: (local_tag_count, 4): the user's part of `tag_user_counts` and of `repetitions`.
        keys, key_set_indices: what the user added to `GlobalTables.context`.
    """

    tag_ids: Int32Array
    descriptors: Int64Array
    unshared_index: TagIndex
    indptr: Int32Array
    local_tag_indices: Int32Array
    photos: Photos
    tag_indptr: Int32Array
    tag_set_indices: Int32Array
    is_paired: BoolArray
    contributions: Int64Array
    keys: Int64Array
    key_set_indices: Int32Array
    owner: int


class Timeline(NamedTuple):
    """Where each query stands among its user's photos, and which of them it sees.

    Attributes:
        starts, stops: the range of visible photos.
        hidden_photos, hidden_sets: a photo and a set to skip in that range, or -1.
        positions: the index of the first photo after the query.
        times: what the ages of the photos are measured from.
    """

    starts: Int64Array
    stops: Int64Array
    hidden_photos: Int64Array
    hidden_sets: Int64Array
    positions: Int64Array
    times: Float64Array


class Queries(NamedTuple):
    """
    Attributes:
        photos: each query's context.
        input_tag_ids: -1 for a tag that is neither shared nor the user's own.
        input_weights: in (0, 1].
        filter_tag_ids: for a query that `has_prefix`, the only tags that it allows; else those it excludes.
    """

    photos: Photos
    timeline: Timeline
    input_indptr: Int64Array
    input_tag_ids: Int64Array
    input_weights: Float64Array
    input_descriptors: Int64Array
    has_prefix: BoolArray
    filter_indptr: Int64Array
    filter_tag_ids: Int64Array


def load_global_tables(model: Model) -> GlobalTables:
    context, cooccurrence, user_counts = model.context_table, model.cooccurrence, model.tag_user_counts
    tables = GlobalTables(
        user_count=max(model.manifest.spaces["users"].entity_count, 1),
        min_users=model.settings.vocabulary.min_users,
        tag_user_counts=user_counts,
        popular_tag_ids=(-user_counts).argsort(kind="stable")[:_POPULAR_TAG_COUNT],
        descriptors=context.tag_descriptors,
        tag_index=TagIndex.build(context.tag_descriptors),
        repetitions=cooccurrence.repetitions,
        cooccurrence=PairRows.from_table(cooccurrence),
        keys=context.keys,
        key_user_counts=context.key_user_counts,
        context=PairRows.from_table(context),
        sample=conform_arrays(context.sample),
    )
    return conform_arrays(tables)


def index_profile(tables: GlobalTables, profile: Profile, visible_rows: np.ndarray | None) -> IndexedProfile:
    """`visible_rows` are the indices of the photos that queries may see; None stands for all."""
    tag_count, photos = len(tables.descriptors), conform_arrays(profile.photos)
    unshared = describe_tags(list(profile.unshared_tags))
    shared = tables.descriptors[profile.tag_ids[: len(profile.tag_ids) - len(unshared)]]
    sets = conform_arrays(_Sets(profile.indptr, profile.local_tag_indices, profile.public))
    indexed = IndexedProfile(
        profile.tag_ids,
        np.concatenate((shared, unshared)),
        TagIndex.build(unshared, tag_count),
        sets.indptr,
        sets.local_tag_indices,
        photos if visible_rows is None else conform_arrays(photos.take(visible_rows)),
        *_index_sets(sets, len(profile.tag_ids), len(shared)),
        *list_counted_keys(photos),
        profile.owner,
    )
    return conform_arrays(indexed)


def locate_queries(
    photos: Photos, times: np.ndarray, queries: Photos, stops: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `Timeline.positions` and `Timeline.times`. A query without a time follows all photos.

    `taken_at` does not locate a query among photos that are ordered by `posted_at`.

    Args:
        times: `photos.times`.
    """
    if not len(photos.posted_at):
        return stops, np.zeros(len(stops))
    query_times = np.where(np.isnan(photos.posted_at[stops - 1]), queries.times, queries.posted_at)
    has_time = query_times > -np.inf
    positions = np.minimum(times.searchsorted(np.where(has_time, query_times, np.inf), "right"), stops)
    return positions, np.where(has_time, query_times, times[stops - 1] + _SECONDS_PER_DAY)


@scalar_helper
def count_below(sorted_keys: np.ndarray, key: int) -> int:
    low, high = 0, len(sorted_keys)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if sorted_keys[middle] < key else (low, middle)
    return low


@scalar_helper
def search_sorted(sorted_keys: np.ndarray, key: int) -> int:
    """Return the index of `key`, or -1."""
    index = count_below(sorted_keys, key)
    return index if index < len(sorted_keys) and sorted_keys[index] == key else -1


class _Sets(NamedTuple):
    indptr: Int32Array
    local_tag_indices: Int32Array
    public: BoolArray


@kernel
def _index_sets(
    sets: _Sets, tag_count: int, shared_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `IndexedProfile` from `tag_indptr` to `contributions`."""
    indptr, tags, public = sets
    tag_indptr, is_paired = np.zeros(tag_count + 2, np.int32), np.zeros(len(public), np.bool_)
    contributions, paired_set_count = np.zeros((tag_count, 4), np.int64), 0
    for set_index in range(len(public)):
        size = 0
        for entry in range(indptr[set_index], indptr[set_index + 1]):
            tag_indptr[tags[entry] + 2] += 1
            size += tags[entry] < shared_count
        is_paired[set_index] = public[set_index] and 0 < size <= MAX_PAIRED_SET_SIZE
        paired_set_count += is_paired[set_index]
    for tag in range(tag_count):
        tag_indptr[tag + 2] += tag_indptr[tag + 1]
    tag_set_indices, use_counts = np.empty(len(tags), np.int32), np.zeros(tag_count, np.int64)
    for set_index in range(len(public)):
        for entry in range(indptr[set_index], indptr[set_index + 1]):
            tag = tags[entry]
            tag_set_indices[tag_indptr[tag + 1]] = set_index
            tag_indptr[tag + 1] += 1
            contributions[tag, 0] |= public[set_index] and tag < shared_count
            use_counts[tag] += is_paired[set_index]
    for tag in range(shared_count):  # as `model.tables.count_repetitions`
        reuses = max(use_counts[tag] - 1, 0)
        contributions[tag, 1], contributions[tag, 2] = (
            use_counts[tag] > 0 and paired_set_count > 1,
            reuses > 0,
        )
        contributions[tag, 3] = -(-reuses * FIXED_POINT_ONE // max(paired_set_count - 1, 1))
    return tag_indptr[:-1], tag_set_indices, is_paired, contributions
