"""Counts how users pair keys with tags. A key is a tag, a word, a map cell or a month.

Each user counts once per pair. All sums are of integers, so a user's part can be subtracted exactly.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from tagspark.csr import (
    build_binary_matrix,
    compute_indptr,
    compute_row_indices,
    find_run_starts,
    rank_within_runs,
    sort_unique,
    split_by_size,
    take_rows,
)
from tagspark.jit import conform_arrays
from tagspark.model.photos import list_counted_keys
from tagspark.model.tables import (
    MAX_PAIRED_SET_SIZE,
    MAX_SETS_PER_TAG,
    ContextTable,
    PairCounts,
    Profile,
    SetSample,
    to_fixed_point,
)
from tagspark.model.words import describe_tags

_MAX_CONTEXT_ROW_LENGTH = 150
_KEY_USES_PER_BLOCK = 1_000_000
# One integer has a pair's user count in its high bits, and the sum of their shares in the low ones.
_SHARE_BITS = 37


class KeyedSets(NamedTuple):
    """One user's tag sets, as CSR arrays of shared tags, and the keys that each has."""

    keys: np.ndarray
    key_set_indices: np.ndarray
    indptr: np.ndarray
    tag_ids: np.ndarray
    owners: np.ndarray
    """By set; all equal."""


class Pairs(NamedTuple):
    """
    Attributes:
        keys: distinct and ascending.
        counts: (len(keys), tag_count) packed counts.
        use_counts, users: for each (key, user) in that order: the number of sets, and the user.
        user_indptr: each key's range in those two.
    """

    keys: np.ndarray
    counts: csr_array
    use_counts: np.ndarray
    users: np.ndarray
    user_indptr: np.ndarray


def count_pairs(keys: np.ndarray, set_rows: np.ndarray, owners: np.ndarray, sets: csr_array) -> Pairs:
    """With a row for each (key, user), one product counts every user's pairs separately.

    Args:
        keys, set_rows: each use of a key by a set, in order of key and then of the set's owner.
        sets: (set_count, tag_count), binary int64.
    """
    users = owners[set_rows]
    starts = sort_unique(np.concatenate((find_run_starts(keys), find_run_starts(users))))
    use_counts = np.diff(starts, append=len(keys))
    counts = build_binary_matrix(compute_indptr(use_counts), set_rows, sets.shape[0], np.int64) @ sets
    counts.data = to_fixed_point(counts.data, use_counts.repeat(np.diff(counts.indptr))) + (1 << _SHARE_BITS)
    user_indptr = np.append(find_run_starts(keys[starts]), len(starts))
    sum_by_key = build_binary_matrix(user_indptr, np.arange(len(starts)), len(starts), np.int64)
    return Pairs(keys[starts[user_indptr[:-1]]], sum_by_key @ counts, use_counts, users[starts], user_indptr)


def count_tag_pairs(sets: csr_array, owners: np.ndarray) -> tuple[Pairs, np.ndarray]:
    """Return the pairs whose key is a tag, and each user's number of paired sets. `owners` ascend."""
    is_paired = (np.diff(sets.indptr) > 0) & (np.diff(sets.indptr) <= MAX_PAIRED_SET_SIZE)
    sets, owners = sets[is_paired], owners[is_paired]
    by_tag = sets.tocsc()
    return count_pairs(compute_row_indices(by_tag.indptr), by_tag.indices, owners, sets), np.bincount(owners)


def prune_pairs(counts: csr_array, max_row_length: int, min_threshold: int = 0) -> np.ndarray:
    """Keep each row's user counts above its threshold, the lowest that leaves at most `max_row_length`."""
    user_counts, thresholds = counts.data >> _SHARE_BITS, np.full(counts.shape[0], min_threshold, np.int32)
    for row in np.flatnonzero(np.diff(counts.indptr) > max_row_length):
        row_counts = user_counts[counts.indptr[row] : counts.indptr[row + 1]]
        thresholds[row] = max(
            np.partition(row_counts, -max_row_length - 1)[-max_row_length - 1], min_threshold
        )
    counts.data[user_counts <= thresholds.repeat(np.diff(counts.indptr))] = 0
    counts.eliminate_zeros()
    return thresholds


def unpack_pairs(counts: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the first four fields of a `PairCounts`."""
    counts.sort_indices()
    user_counts, share_sums = counts.data >> _SHARE_BITS, counts.data & (1 << _SHARE_BITS) - 1
    return counts.indptr, counts.indices.astype(np.int32), user_counts.astype(np.int32), share_sums


def subtract_pairs[Table: PairCounts](table: Table, rows: np.ndarray, counts: csr_array) -> Table:
    """Return `table` less the packed `counts` of its `rows`."""
    indptr, entries = take_rows(table.indptr, np.arange(len(table.tag_ids)), rows)
    user_counts, share_sums = table.user_counts.copy(), table.share_sums.copy()
    if len(entries):
        packed = counts[compute_row_indices(indptr), table.tag_ids[entries]]
        user_counts[entries] -= packed >> _SHARE_BITS
        share_sums[entries] -= packed & (1 << _SHARE_BITS) - 1
    is_kept = user_counts > table.thresholds.repeat(np.diff(table.indptr))
    kept = {
        "tag_ids": table.tag_ids[is_kept],
        "user_counts": user_counts[is_kept],
        "share_sums": share_sums[is_kept],
    }
    return replace(table, indptr=compute_indptr(is_kept)[table.indptr], **kept)


def list_keyed_sets(profile: Profile, tag_count: int) -> KeyedSets:
    """Return the sets and the keys of a user's counted photos, which are all public."""
    keys, set_indices = list_counted_keys(conform_arrays(profile.photos))
    counted = np.sort(profile.photos.set_indices[profile.photos.is_counted])
    sets = profile.get_shared_sets(counted, tag_count)
    return KeyedSets(keys, counted.searchsorted(set_indices), *sets, np.full(len(counted), profile.owner))


def concatenate_users(users: Sequence[KeyedSets]) -> KeyedSets:
    users = [KeyedSets(*(np.zeros(length, np.int64) for length in (0, 0, 1, 0, 0))), *users]
    set_offsets = compute_indptr(np.array([len(user.owners) for user in users]))[:-1]
    return KeyedSets(*map(np.concatenate, zip(*users, strict=True)))._replace(
        key_set_indices=np.concatenate(
            [user.key_set_indices + offset for user, offset in zip(users, set_offsets, strict=True)]
        ),
        indptr=compute_indptr(np.concatenate([np.diff(user.indptr) for user in users])),
    )


def index_sets(indptr: np.ndarray, tag_ids: np.ndarray, owners: np.ndarray, tag_count: int) -> SetSample:
    """Keep for each tag a set of each of its users, then a second one, and so on, as far as there is room."""
    sizes = np.diff(indptr)
    rows = np.flatnonzero((sizes > 1) & (sizes <= MAX_PAIRED_SET_SIZE))
    # The order of a profile's sets depends on its private photos, and this order does not.
    checksums = np.diff(
        np.cumulative_sum(tag_ids.astype(np.int64) ** 2 * 2_654_435_761 % 1_000_003, include_initial=True)[
            indptr
        ]
    )
    rows = rows[np.lexsort((checksums[rows], checksums[rows] % 1009, owners[rows]))]
    (indptr, tag_ids), owners = take_rows(indptr, tag_ids, rows), owners[rows]
    by_tag = build_binary_matrix(indptr, tag_ids, tag_count, np.int8).tocsc()
    tags = compute_row_indices(by_tag.indptr).astype(np.int64)
    ranks = rank_within_runs(owners[by_tag.indices] ^ tags)
    kept = np.sort((tags << 32 | ranks).argsort(kind="stable")[rank_within_runs(tags) < MAX_SETS_PER_TAG])
    tag_indptr = compute_indptr(np.bincount(tags[kept], minlength=tag_count))
    return conform_arrays(SetSample(indptr, tag_ids, owners, tag_indptr, by_tag.indices[kept], ranks[kept]))


def count_context_pairs(users: KeyedSets, tag_count: int, min_users: int) -> list[Pairs]:
    """Return the pairs of the keys that have `min_users` uses, in blocks of ascending keys."""
    keys, set_rows, sets = (
        users.keys,
        users.key_set_indices,
        build_binary_matrix(users.indptr, users.tag_ids, tag_count, np.int64),
    )
    order = keys.argsort(kind="stable")
    key_indptr = np.append(find_run_starts(keys[order]), len(keys))
    key_indptr, order = take_rows(key_indptr, order, np.flatnonzero(np.diff(key_indptr) >= min_users))
    blocks = [
        order[key_indptr[rows.start] : key_indptr[rows.stop]]
        for rows in split_by_size(np.diff(key_indptr), _KEY_USES_PER_BLOCK)
    ]
    return [count_pairs(keys[block], set_rows[block], users.owners, sets) for block in blocks or [order]]


def build_context_table(users: Sequence[KeyedSets], tags: Sequence[str], min_users: int) -> ContextTable:
    parts, merged = [], concatenate_users(users)
    for pairs in count_context_pairs(merged, len(tags), min_users):
        key_user_counts = np.diff(pairs.user_indptr).astype(np.int32)
        is_shared = key_user_counts >= min_users
        counts = pairs.counts[is_shared]
        thresholds = prune_pairs(counts, _MAX_CONTEXT_ROW_LENGTH, min_users - 1)
        indptr, *entries = unpack_pairs(counts)
        parts.append(
            (np.diff(indptr), *entries, thresholds, pairs.keys[is_shared], key_user_counts[is_shared])
        )
    lengths, *columns = map(np.concatenate, zip(*parts, strict=True))
    descriptors, sample = describe_tags(tags), index_sets(*merged[2:], len(tags))
    return ContextTable(compute_indptr(lengths), *columns, descriptors, sample)  # type: ignore[call-arg, arg-type]
