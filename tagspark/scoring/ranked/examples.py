"""The ranker's examples: photos of a model's own profiles, each hidden and then asked as a query."""

import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from tagspark.csr import compute_indptr, compute_row_indices, rank_within_runs, take_rows
from tagspark.jit import conform_arrays
from tagspark.model.photos import Photos
from tagspark.model.reader import Model
from tagspark.model.words import HASH_MASK, IN_DESCRIPTION
from tagspark.scoring.ranked.candidates import compute_candidates
from tagspark.scoring.ranked.features import CANDIDATE_COUNT, Candidates
from tagspark.scoring.ranked.inputs import (
    IndexedProfile,
    Queries,
    Timeline,
    index_profile,
    load_global_tables,
    locate_queries,
)

_MAX_EXAMPLES_PER_PHOTO = 5
_MAX_USER_SHARE = 0.01
_MAX_ACTIVITY = 400
_BLOCK_SIZE = 256
_THREAD_COUNT = 2
_MIN_USERS_TO_HOLD_OUT = 200
"""With fewer users, validation holds out tag sets instead."""
_INPUT_COUNT_SHARES = (0.18, 0.15, 0.39, 0.12, 0.08, 0.04, 0.02, 0.02)
_SHORT_HISTORY_SIZES = (0, 0, 0, 0, 1, 1, 2, 3, 5, 8)
_SIZE_WEIGHTS = np.array([0, 0.03, 0.08, 0.25, 0.9, 1])
"""By the number of a photo's tags. People who ask for suggestions want more than one or two."""
_NO_CONTEXT_SHARE = 0.15
_FIELD_DROP_RATES = (0.08, 0.15, 0.08, 0.15, 0.08)
"""Of the title, description, taken_at, posted_at and location."""


class Scenario(IntEnum):
    """Which of its owner's other photos an example sees."""

    NEXT_PHOTO = 0
    NEXT_NEW_SET = auto()
    """The earlier photos, for the first photo with its tag set."""
    SHORT_HISTORY = auto()
    """The last few of the earlier photos, or none, as for a cold-start user."""
    ALL_BUT_PHOTO = auto()
    ALL_BUT_SET = auto()


_SCENARIO_SHARES = (0.37, 0.24, 0.06, 0.05, 0.28)


class Examples(NamedTuple):
    """
    Attributes:
        labels: (query_count, CANDIDATE_COUNT): whether the photo has the tag.
        groups: (query_count,): uniform in [0, 1), and equal for examples that could reveal each other.
    """

    candidates: Candidates
    labels: np.ndarray
    groups: np.ndarray


class _Block(NamedTuple):
    """Some queries of one user. `label_keys` are their photos' tags as ascending `query << 48 | hash`."""

    profile: IndexedProfile
    queries: Queries
    label_keys: np.ndarray
    groups: np.ndarray


def generate_examples(model: Model, example_count: int, seed: int) -> Iterator[Examples]:
    """Yield about `example_count` examples, in blocks. Unless the corpus has one user, only public photos."""
    tables, is_single_user = model.derive(load_global_tables), model.manifest.user_count == 1
    photo_counts = {}
    for shard in model.manifest.list_sampled_files():
        for user_id in model.list_users(shard):
            stored = model.get_profile(user_id)
            sizes = np.diff(stored.indptr)[stored.photos.set_indices[stored.photos.public | is_single_user]]
            if len(sizes):
                photo_counts[user_id] = _SIZE_WEIGHTS.take(sizes, mode="clip").sum()
    user_ids = sorted(photo_counts)
    quotas = allocate_quotas(np.array([photo_counts[user_id] for user_id in user_ids]), example_count)

    def sample_blocks() -> Iterator[_Block]:
        for user_id, quota in zip(user_ids, quotas.tolist(), strict=True):
            rng = np.random.default_rng([seed % 2**64, zlib.crc32(user_id.encode())])
            if count := int(quota + rng.random()):
                stored = model.get_profile(user_id)
                profile = index_profile(tables, stored, np.flatnonzero(stored.photos.public | is_single_user))
                groups = rng.random(
                    len(profile.photos.public) if len(user_ids) < _MIN_USERS_TO_HOLD_OUT else 1
                )
                for start in range(0, count, _BLOCK_SIZE):
                    yield _sample_block(profile, min(_BLOCK_SIZE, count - start), groups, rng)

    def add_candidates(block: _Block) -> tuple[_Block, Candidates]:
        return block, compute_candidates(tables, block.profile, block.queries)

    # Only the kernel runs in the pool. Threads that make many NumPy calls would contend for the GIL.
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        for block, candidates in pool.map(add_candidates, sample_blocks(), buffersize=32):
            keys = candidates.hashes | np.arange(len(block.groups))[:, None] << 48
            labels = block.label_keys.take(block.label_keys.searchsorted(keys), mode="clip") == keys
            labels &= np.arange(CANDIDATE_COUNT) < candidates.counts[:, None]
            yield Examples(candidates, labels, block.groups)


def allocate_quotas(photo_counts: np.ndarray, example_count: int) -> np.ndarray:
    """Return each user's expected number of examples: by the root of their activity, up to a small share."""
    user_limit = example_count * max(_MAX_USER_SHARE, 2 / max(len(photo_counts), 1))
    limits = np.minimum(photo_counts * _MAX_EXAMPLES_PER_PHOTO, user_limit)
    weights, low, high = np.sqrt(np.minimum(photo_counts, _MAX_ACTIVITY)), 0.0, float(example_count)
    for _ in range(50):
        scale = (low + high) / 2
        low, high = (
            (scale, high) if np.minimum(weights * scale, limits).sum() < example_count else (low, scale)
        )
    return np.minimum(weights * high, limits)


def _sample_block(
    profile: IndexedProfile, count: int, groups: np.ndarray, rng: np.random.Generator
) -> _Block:
    """`groups` has a value for each photo or one for all. A query takes that of its set's first photo."""
    photos, photo_count = profile.photos, len(profile.photos.public)
    _, first_rows, set_numbers, repeats = np.unique(
        photos.set_indices, return_index=True, return_inverse=True, return_counts=True
    )
    sizes = np.diff(profile.indptr)[photos.set_indices]
    rows = _sample_indices(repeats[set_numbers] ** -0.5 * _SIZE_WEIGHTS.take(sizes, mode="clip"), count, rng)
    scenarios, first_rows = _sample_indices(_SCENARIO_SHARES, count, rng), first_rows[set_numbers[rows]]
    rows = np.where(scenarios == Scenario.NEXT_NEW_SET, first_rows, rows)
    set_indices, stops = (
        photos.set_indices[rows],
        np.where(scenarios >= Scenario.ALL_BUT_PHOTO, photo_count, rows),
    )
    starts = np.where(
        scenarios == Scenario.SHORT_HISTORY, np.maximum(rows - rng.choice(_SHORT_HISTORY_SIZES, count), 0), 0
    )
    context = _drop_fields(photos.take(rows), rng)
    hidden_sets = np.where(scenarios == Scenario.ALL_BUT_SET, set_indices, -1)
    timeline = Timeline(
        starts, stops, rows, hidden_sets, *locate_queries(photos, photos.times, context, stops)
    )

    indptr, tags = take_rows(profile.indptr, profile.local_tag_indices, set_indices)
    owners, cumulative_shares = compute_row_indices(indptr).astype(np.int64), np.cumsum(_INPUT_COUNT_SHARES)
    tags = tags[(owners + rng.random(len(tags))).argsort()]
    # At least one tag is left to predict.
    input_counts = cumulative_shares.searchsorted(
        rng.random(count) * cumulative_shares.take(np.diff(indptr) - 1, mode="clip")
    )
    inputs = tags[rank_within_runs(owners) < input_counts[owners]]
    no_filter = np.zeros(count, bool), np.zeros(count + 1), np.zeros(0)
    input_tags = (
        compute_indptr(input_counts),
        profile.tag_ids[inputs],
        np.ones(len(inputs)),
        profile.descriptors[inputs],
    )
    queries = Queries(conform_arrays(context), conform_arrays(timeline), *input_tags, *no_filter)
    label_keys = np.sort(owners << 48 | profile.descriptors[tags, 0] & HASH_MASK)
    return _Block(profile, conform_arrays(queries), label_keys, groups[first_rows % len(groups)])


def _sample_indices(
    weights: np.ndarray | tuple[float, ...], count: int, rng: np.random.Generator
) -> np.ndarray:
    cumulative = np.cumsum(weights)
    return cumulative.searchsorted(rng.random(count) * cumulative[-1])


def _drop_fields(photos: Photos, rng: np.random.Generator) -> Photos:
    count = len(photos.public)
    is_kept = (rng.random((count, 5)) > _FIELD_DROP_RATES).T & (rng.random(count) > _NO_CONTEXT_SHARE)
    is_word_kept = is_kept[
        (photos.words & IN_DESCRIPTION != 0).astype(int), compute_row_indices(photos.word_indptr)
    ]
    numbers = photos.taken_at, photos.posted_at, photos.latitudes, photos.longitudes
    words = compute_indptr(is_word_kept)[photos.word_indptr], photos.words[is_word_kept]
    return Photos.from_context(photos.id_hashes, np.where(is_kept[[2, 3, 4, 4]], numbers, np.nan), *words)
