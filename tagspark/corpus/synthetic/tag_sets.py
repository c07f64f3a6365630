"""Sampling of synthetic tag sets. A user's sets form sessions, each on one of their interests."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from tagspark.corpus.synthetic.population import Population
from tagspark.corpus.synthetic.sampling import (
    Floats,
    Integers,
    Keys,
    build_sampling_table,
    compute_indptr,
    compute_zipf_weights,
    derive_keys,
    expand_rows,
    map_to_laplace,
    map_to_uniform,
)
from tagspark.corpus.synthetic.vocabulary import LOCATION, PERSONAL_TAG_COUNT, TAG_TABLE_BITS

# The scope within which a sampled tag recurs.
USER, INTEREST, SESSION, PHOTO = range(4)

# The reference crawl's histogram of tags in a set, adjusted for duplicate sets and tags.
_SIZE_EDGES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_SIZE_WEIGHTS = (0.054, 0.173, 0.401, 0.293, 0.071, 0.007, 0.0009, 0.0001)

_SETS_PER_SESSION = 8
_PRIVATE_SESSION_FRACTION = 0.04
_GROUPS_PER_SET = 2.35
_GROUP_DISTANCE_SCALE = 0.01  # between an interest and its groups; a topic is about 0.04 wide
_START_TIME, _END_TIME = np.array(["2004-06-01", "2014-06-01"], dtype="datetime64[s]").astype(np.int64)


@dataclass(frozen=True)
class RaggedArray:
    """Concatenated rows of integers."""

    sizes: Integers
    values: Integers


@dataclass(frozen=True)
class TagSets:
    """One row for each tag set of a block, by user and then by time. `user` is relative to the block."""

    user: Integers
    session: Integers
    subtopic: Integers
    seconds: Integers
    """The Unix time at which the set's first photo was taken."""
    public: NDArray[np.bool_]
    tag_ids: RaggedArray
    groups: RaggedArray


@dataclass(frozen=True)
class _Sessions:
    user: Integers
    seconds: Integers
    main_position: Floats
    """The latent position of the user's main interest."""
    position: Floats
    """The latent position of the session's interest."""
    keys: Keys
    """One column for each of the scopes USER, INTEREST and SESSION."""


def sample_tag_sets(population: Population, users: range, rng: np.random.Generator) -> TagSets:
    user, index = expand_rows(population.set_counts[users])
    is_session_start = (index == 0) | (rng.random(len(user)) < 1 / _SETS_PER_SESSION)
    session = np.cumsum(is_session_start) - 1
    sessions = _sample_sessions(user[is_session_start], rng)

    is_non_sharing = population.is_non_sharing[users]
    is_private_user = is_non_sharing & (rng.random(len(users)) < 0.5)
    public = ~is_private_user[sessions.user] & (rng.random(len(sessions.user)) >= _PRIVATE_SESSION_FRACTION)
    # Set size has user, session and set effects, whose sum is standard normal.
    size_latent = 0.6 * rng.normal(size=len(users))[user] + 0.48 * rng.normal(size=len(public))[session]
    sizes = _compute_set_sizes(ndtr(size_latent + 0.64 * rng.normal(size=len(user))))
    is_personal_only = (is_non_sharing & ~is_private_user)[sessions.user]
    tag_ids = _sample_tags(population, sessions, session, sizes, is_personal_only, rng)

    _, index_in_session = expand_rows(np.bincount(session))
    seconds = sessions.seconds[session] + 600 * index_in_session
    groups = _sample_groups(population, sessions, session, public, rng)
    subtopic = population.vocabulary.find_subtopics(sessions.position)[session]
    return TagSets(user, session, subtopic, seconds, public[session], tag_ids, groups)


def _sample_sessions(user: Integers, rng: np.random.Generator) -> _Sessions:
    counts = np.bincount(user)
    progress = (expand_rows(counts)[1] + rng.random(len(user))) / counts[user]
    signup_time = rng.uniform(_START_TIME, (_START_TIME + _END_TIME) / 2, len(counts))[user]
    user_keys = _sample_keys(len(counts), rng)[user]
    # Interest 0 is permanent. The others are temporary, and their count grows with activity.
    drift = np.abs(progress * counts[user] ** 0.55 + rng.normal(size=len(user)))
    interest = np.where(rng.random(len(user)) < 0.3, 0, 1 + drift.astype(np.int64))
    interest_keys = derive_keys(~user_keys, interest)
    main_position = map_to_uniform(user_keys)
    is_nearby = map_to_uniform(derive_keys(~interest_keys, 0)) < 0.3
    temporary_position = np.where(
        is_nearby, main_position + 0.02 * map_to_laplace(interest_keys), map_to_uniform(interest_keys)
    )
    return _Sessions(
        user=user,
        seconds=(signup_time + progress * (_END_TIME - signup_time)).astype(np.int64),
        main_position=main_position,
        position=np.where(interest == 0, main_position, temporary_position),
        keys=np.column_stack((user_keys, interest_keys, _sample_keys(len(user), rng))),
    )


def _compute_set_sizes(quantiles: Floats) -> Integers:
    cdf = np.cumsum((0, *_SIZE_WEIGHTS))
    return np.exp(np.interp(quantiles, cdf / cdf[-1], np.log(_SIZE_EDGES))).astype(np.int64)


@cache
def _build_scope_table() -> tuple[Integers, Integers]:
    """Return the sampling table of (scope, rank among the preferred tags of that scope)."""
    scopes = {
        USER: 0.14 * compute_zipf_weights(12, 1.5),
        INTEREST: 0.5 * compute_zipf_weights(200, 1.6, 2),
        SESSION: 0.28 * compute_zipf_weights(4, 1),
        PHOTO: np.array([0.04]),
    }
    return build_sampling_table(list(scopes.values()), 2**16)


def _sample_tags(
    population: Population,
    sessions: _Sessions,
    session: Integers,
    sizes: Integers,
    is_personal_only: NDArray[np.bool_],
    rng: np.random.Generator,
) -> RaggedArray:
    # Oversample, since duplicates are dropped. From index 48 on, tags no longer come from preferences.
    row, index = expand_rows(2 * sizes + 2)
    scopes, preference_ranks = _build_scope_table()
    table_indices = rng.integers(len(scopes), size=len(row))
    scope = np.where(index < 48, scopes[table_indices], PHOTO)
    is_photo_scope = scope == PHOTO
    entry_session = session[row]
    keys = derive_keys(
        sessions.keys[entry_session, np.minimum(scope, SESSION)], preference_ranks[table_indices]
    )
    keys[is_photo_scope] = _sample_keys(int(is_photo_scope.sum()), rng)

    vocabulary = population.vocabulary
    sources, source_indices = vocabulary.sampling_table
    table_indices = (keys >> np.uint64(64 - TAG_TABLE_BITS)).astype(np.int64)
    # A tag of USER scope comes from the user's main interest, unless it names the location or the date.
    subtopics = map(vocabulary.find_subtopics, (sessions.position, sessions.main_position))
    offsets = np.stack([vocabulary.get_source_offsets(each, sessions.seconds) for each in subtopics])
    offsets[1, :, LOCATION] = offsets[0, :, LOCATION]
    entries = offsets[(scope == USER).astype(np.int64), entry_session, sources[table_indices]]
    tag_ids = vocabulary.entry_tag_ids[entries + source_indices[table_indices]]
    is_personal = is_personal_only[entry_session]
    tag_ids[is_personal] = len(vocabulary.phrases) + table_indices[is_personal] % PERSONAL_TAG_COUNT
    if population.shape.universal_tag:
        tag_ids[index == 0] = len(vocabulary.phrases) - 1
        sizes = sizes + 1
    return _take_first_distinct(row, tag_ids, sizes)


def _sample_groups(
    population: Population,
    sessions: _Sessions,
    session: Integers,
    public: NDArray[np.bool_],
    rng: np.random.Generator,
) -> RaggedArray:
    """Sample groups near each session's interest, at a rate that is exponentially distributed over users."""
    group_activity = -np.log(map_to_uniform(derive_keys(~sessions.keys[:, USER], 2**32)))
    rate = _GROUPS_PER_SET * group_activity * public * (len(population.group_edges) > 0)
    sizes = rng.poisson(rate[session])
    row, _ = expand_rows(sizes)
    memberships = derive_keys(~sessions.keys[session[row], INTEREST], rng.geometric(0.12, len(row)))
    groups = population.find_groups(
        sessions.position[session[row]] + _GROUP_DISTANCE_SCALE * map_to_laplace(memberships)
    )
    return _take_first_distinct(row, groups, sizes)


def _take_first_distinct(row: Integers, values: Integers, max_counts: Integers) -> RaggedArray:
    """Keep the first `max_counts[r]` distinct values of each row r, in order."""
    # Sorting with the position in the low bits is several times faster than a stable argsort.
    value_range, index_bits = values.max(initial=0) + 1, int(np.bincount(row, minlength=1).max()).bit_length()
    indptr = compute_indptr(np.bincount(row, minlength=len(max_counts)))
    packed = np.sort((row * value_range + values) << index_bits | (np.arange(len(row)) - indptr[row]))
    is_first = np.diff(packed >> index_bits, prepend=-1) != 0
    is_kept = np.zeros(len(row), dtype=bool)
    is_kept[(indptr[row] + (packed & ((1 << index_bits) - 1)))[is_first]] = True
    distinct_counts = np.bincount(row[is_kept], minlength=len(max_counts))
    kept_row, index = expand_rows(distinct_counts)
    return RaggedArray(np.minimum(distinct_counts, max_counts), values[is_kept][index < max_counts[kept_row]])


def _sample_keys(count: int, rng: np.random.Generator) -> Keys:
    return rng.integers(2**64, size=count, dtype=np.uint64)
