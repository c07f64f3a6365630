"""The content of each model file. Field names are the stored column names: see `migrations` to change one.

A shared tag's `tag_id` is its index in the vocabulary. Times are epoch seconds, or -inf where unknown.
"""

import zlib
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest
lazy from scipy.sparse import csc_array

from tagspark.csr import compute_indptr, take_rows
from tagspark.jit import Int16Array, Int32Array, Int64Array
from tagspark.model.photos import Photos

MAX_PAIRED_SET_SIZE = 64
"""A tag set with more shared tags says little about any two of them, and its pairs would dominate."""
FIXED_POINT_ONE = 1024
MAX_SETS_PER_TAG = 2000
_MAX_COUNTED_PHOTOS, _MAX_COUNTED_PHOTOS_PER_USER = 500_000, 1_000


def get_shard(entity_id: str, shard_count: int) -> int:
    """Return the shard of a user or group. Spark's `crc32` gives the same."""
    return zlib.crc32(entity_id.encode(errors="replace")) % shard_count


def hash_user_id(user_id: str) -> int:
    return xxh3_64_intdigest(user_id.encode(errors="replace")) >> 1


def get_photo_quota(user_id: str, user_count: int) -> int:
    """Return how many of a user's photos the `ContextTable` counts at most, in a corpus of `user_count`."""
    return int(
        min(_MAX_COUNTED_PHOTOS / user_count, _MAX_COUNTED_PHOTOS_PER_USER) + hash_user_id(user_id) / 2**63
    )


def find_sorted(sorted_items: Any, item: str | int) -> int | None:
    index = bisect_left(sorted_items, item)
    return index if index < len(sorted_items) and sorted_items[index] == item else None


def to_fixed_point(numerator: np.ndarray, denominator: np.ndarray | np.integer | int) -> np.ndarray:
    """Return the ratio in units of 1 / `FIXED_POINT_ONE`, rounded up. Integer sums can be undone exactly."""
    return -(-numerator * FIXED_POINT_ONE // denominator)


def count_repetitions(use_counts: np.ndarray, set_counts: np.ndarray | int) -> np.ndarray:
    """Return (n, 3) integers: whether a user could have reused a tag, whether they did, and how often."""
    reuses = np.maximum(use_counts.astype(np.int64) - 1, 0)
    rate = to_fixed_point(reuses, np.maximum(set_counts - 1, 1))
    return np.column_stack(((use_counts > 0) & (set_counts > 1), reuses > 0, rate))


@dataclass(frozen=True)
class Vocabulary:
    """The shared tags, in code point order."""

    tags: Sequence[str]
    labels: Sequence[str]
    user_counts: np.ndarray

    def __len__(self) -> int:
        return len(self.user_counts)

    @cached_property
    def tag_list(self) -> list[str]:
        return list(self.tags)


@dataclass(frozen=True)
class Idf:
    idf: np.ndarray
    """(tag_count,) float64; 0 where no entity of the space has the tag."""


@dataclass(frozen=True)
class Concepts:
    components: np.ndarray
    """V: (tag_count, rank) float32."""


@dataclass(frozen=True)
class PairCounts:
    """A CSR row for each key, of the shared tags that users have put on a public photo with that key."""

    indptr: np.ndarray
    tag_ids: np.ndarray
    user_counts: np.ndarray
    share_sums: np.ndarray
    """Summed over those users: the fixed-point share of their sets with the key that have the tag."""
    thresholds: np.ndarray
    """By row. A row holds exactly the user counts above its threshold."""


@dataclass(frozen=True)
class Cooccurrence(PairCounts):
    """The keys are the shared tags."""

    repetitions: np.ndarray
    """(tag_count, 3): `count_repetitions`, summed over users."""


class SetSample(NamedTuple):
    """The tag sets of the counted photos, with shared tags only.

    Attributes:
        owners: by set, `hash_user_id`; ascending.
        tag_indptr, tag_set_indices: for each tag, up to `MAX_SETS_PER_TAG` sets with it, in order of owner.
        tag_set_ranks: for each of those, how many sets of its owner precede it.
    """

    indptr: Int32Array
    tag_ids: Int32Array
    owners: Int64Array
    tag_indptr: Int32Array
    tag_set_indices: Int32Array
    tag_set_ranks: Int16Array


@dataclass(frozen=True)
class ContextTable(PairCounts):
    """The keys are those of `photos.list_keys`. A key, and each entry, has `vocabulary.min_users` users."""

    keys: np.ndarray
    key_user_counts: np.ndarray
    tag_descriptors: np.ndarray
    """`words.describe_tags` of the vocabulary."""
    sample: SetSample


@dataclass(frozen=True)
class MLP:
    """Reads `log(min(x, maxima) + offsets)` for the manifest's `feature_names`, through two ReLU layers."""

    offsets: np.ndarray
    maxima: np.ndarray
    first_weights: np.ndarray
    first_biases: np.ndarray
    second_weights: np.ndarray
    second_biases: np.ndarray
    output_weights: np.ndarray
    output_biases: np.ndarray


@dataclass(frozen=True)
class Profile:
    """One user's tag sets, private ones included, in order of last use."""

    tag_ids: np.ndarray
    """By local tag index, ascending. Unshared tags have the ids from the vocabulary's size up."""
    unshared_tags: Sequence[str]
    spellings: Sequence[str]
    """By local tag index; empty where the user writes the clean tag."""
    indptr: np.ndarray
    local_tag_indices: np.ndarray
    public: np.ndarray
    first_used: np.ndarray
    last_used: np.ndarray
    photos: Photos
    """Oldest first."""
    owner: int = -1
    """`hash_user_id`."""

    def get_shared_sets(self, set_indices: np.ndarray, tag_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indptr and the tag ids of these sets, without their unshared tags."""
        indptr, local_indices = take_rows(self.indptr, self.local_tag_indices, set_indices)
        is_shared = self.tag_ids[local_indices] < tag_count
        return compute_indptr(is_shared)[indptr], self.tag_ids[local_indices[is_shared]]


def derive_photos(public: np.ndarray, last_used: np.ndarray, quota: int) -> Photos:
    """Return one photo for each tag set, for a model that stores no photos."""
    numbers = np.full((4, len(public)), np.nan)
    numbers[1] = np.where(last_used > -np.inf, last_used, np.nan)
    no_words = np.zeros(len(public) + 1, np.int32), np.zeros(0, np.int64)
    photos = Photos.from_context(np.zeros(len(public), np.int64), numbers, *no_words)
    return photos._replace(
        set_indices=np.arange(len(public), dtype=np.int32),
        public=public,
        is_counted=public & (public[::-1].cumsum()[::-1] <= quota),
    )


_NO_INDICES, _NO_FLAGS, _NO_TIMES = np.zeros(0, np.int32), np.zeros(0, bool), np.zeros(0)
EMPTY_PROFILE = Profile(
    _NO_INDICES,
    (),
    (),
    np.zeros(1, np.int32),
    _NO_INDICES,
    _NO_FLAGS,
    _NO_TIMES,
    _NO_TIMES,
    derive_photos(_NO_FLAGS, _NO_TIMES, 0),
)


@dataclass(frozen=True)
class PhotoShard:
    """The photos of the users of a `ProfileShard`."""

    photo_indptr: np.ndarray
    photos: Photos


@dataclass(frozen=True)
class ProfileShard:
    """The concatenated `Profile`s of a shard's users, in order of id."""

    user_ids: Sequence[str]
    tag_indptr: np.ndarray
    unshared_indptr: np.ndarray
    set_indptr: np.ndarray
    tag_ids: np.ndarray
    unshared_tags: Sequence[str]
    spellings: Sequence[str]
    indptr: np.ndarray
    local_tag_indices: np.ndarray
    public: np.ndarray
    first_used: np.ndarray
    last_used: np.ndarray

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {user_id: row for row, user_id in enumerate(self.user_ids)}

    def get_profile(self, user_id: str, photo_shard: PhotoShard | None, user_count: int) -> Profile:
        row = self._rows.get(user_id)
        if row is None:
            return EMPTY_PROFILE
        tags, unshared, sets = (
            slice(*indptr[row : row + 2].tolist())
            for indptr in (self.tag_indptr, self.unshared_indptr, self.set_indptr)
        )
        indptr = self.indptr[sets.start : sets.stop + 1]
        return Profile(
            tag_ids=self.tag_ids[tags],
            unshared_tags=self.unshared_tags[unshared],
            spellings=self.spellings[tags],
            indptr=indptr - indptr[0],
            local_tag_indices=self.local_tag_indices[indptr[0] : indptr[-1]],
            public=self.public[sets],
            first_used=self.first_used[sets],
            last_used=self.last_used[sets],
            photos=photo_shard.photos.slice(*photo_shard.photo_indptr[row : row + 2].tolist())
            if photo_shard
            else derive_photos(self.public[sets], self.last_used[sets], get_photo_quota(user_id, user_count)),
            owner=hash_user_id(user_id),
        )


@dataclass(frozen=True)
class PoolShard:
    """The public tag sets of some users or groups, with shared tags only."""

    entity_ids: Sequence[str]
    set_indptr: np.ndarray
    """Each entity's range of tag sets."""
    indptr: np.ndarray
    tag_ids: np.ndarray


@dataclass(frozen=True)
class VectorShard:
    """The unit vectors A of a shard's entities, as CSC arrays. Rows are those of its `PoolShard`."""

    entity_ids: Sequence[str]
    indptr: np.ndarray
    rows: np.ndarray
    weights: np.ndarray
    projections: np.ndarray
    """A V: (entity_count, rank) float32. The rank is 0 in a model without concept systems."""
    projection_norms: np.ndarray

    @cached_property
    def matrix(self) -> csc_array:
        shape = len(self.entity_ids), len(self.indptr) - 1
        return csc_array((self.weights, self.rows, self.indptr), shape=shape)
