"""Removes forgotten users' public photos from the tables of a model that was built with them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
lazy from scipy.sparse import csr_array, vstack

from tagspark.csr import build_binary_matrix, compute_indptr, find_in_sorted, take_rows
from tagspark.model.pairs import (
    concatenate_users,
    count_context_pairs,
    count_tag_pairs,
    list_keyed_sets,
    subtract_pairs,
)
from tagspark.model.tables import ContextTable, Cooccurrence, PoolShard, Profile


def get_public_sets(profile: Profile, tag_count: int) -> csr_array:
    """Return the profile's public sets as a binary (set_count, tag_count) matrix of shared tags."""
    return build_binary_matrix(
        *profile.get_shared_sets(profile.public.nonzero()[0], tag_count), tag_count, np.int64
    )


def subtract_tag_pairs(table: Cooccurrence, forgotten_sets: Sequence[csr_array]) -> Cooccurrence:
    owners = np.arange(len(forgotten_sets)).repeat([sets.shape[0] for sets in forgotten_sets])
    pairs, _ = count_tag_pairs(vstack(forgotten_sets, "csr"), owners)
    return subtract_pairs(table, pairs.keys, pairs.counts)


def subtract_context(table: ContextTable, profiles: Sequence[Profile]) -> ContextTable:
    tag_count, key_user_counts, sample = (
        len(table.tag_descriptors),
        table.key_user_counts.copy(),
        table.sample,
    )
    is_kept = ~np.isin(sample.owners, [profile.owner for profile in profiles])[sample.tag_set_indices]
    sample = sample._replace(
        tag_indptr=compute_indptr(is_kept)[sample.tag_indptr],
        tag_set_indices=sample.tag_set_indices[is_kept],
        tag_set_ranks=sample.tag_set_ranks[is_kept],
    )
    users = concatenate_users([list_keyed_sets(profile, tag_count) for profile in profiles])
    for pairs in count_context_pairs(users, tag_count, 1):
        is_stored, rows = find_in_sorted(table.keys, pairs.keys)
        key_user_counts[rows] -= np.diff(pairs.user_indptr)[is_stored]
        table = subtract_pairs(table, rows, pairs.counts[is_stored])
    return replace(table, key_user_counts=key_user_counts, sample=sample)


def remove_pooled_sets(pools: PoolShard, forgotten_sets: Sequence[csr_array], tag_count: int) -> PoolShard:
    """A group's pool names no owners, so every set that equals a forgotten one is removed."""
    tag_hashes = np.random.default_rng(0).integers(2**64, size=tag_count, dtype=np.uint64)

    def hash_sets(indptr: np.ndarray, tag_ids: np.ndarray) -> np.ndarray:
        return np.diff(np.cumulative_sum(tag_hashes[tag_ids], include_initial=True)[indptr])

    forgotten_hashes = np.concatenate([hash_sets(sets.indptr, sets.indices) for sets in forgotten_sets])
    is_kept = ~np.isin(hash_sets(pools.indptr, pools.tag_ids), forgotten_hashes)
    indptr, tag_ids = take_rows(pools.indptr, pools.tag_ids, np.flatnonzero(is_kept))
    return PoolShard(pools.entity_ids, compute_indptr(is_kept)[pools.set_indptr], indptr, tag_ids)
