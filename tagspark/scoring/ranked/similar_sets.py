"""Votes of other users' tag sets that have an input tag or a likely one, from the model's bounded sample."""

import math
from enum import IntEnum, auto

import numpy as np

from tagspark.jit import kernel_helper, scalar_helper
from tagspark.model.tables import SetSample
from tagspark.scoring.ranked.inputs import count_below
from tagspark.scoring.ranked.slots import SIMILAR_SETS, Shared, Similar, Slots, get_slot

SIMILAR_COUNT = len(Similar)
_SAMPLE_SIZE = 100
"""For each probe, about this many sets with another probe vote, and this many others."""


class _Trait(IntEnum):
    """Of a tag, and summed over a set."""

    IS_INPUT = 0
    FAMILIARITY = auto()
    """Whether the query user has the tag, weighted by its rarity."""
    RELEVANCE = auto()
    """The retrieval score so far, weighted likewise."""


_TRAIT_COUNT = len(_Trait)


@kernel_helper
def add_similar_sets(
    sample: SetSample,
    owner: int,
    slots: Slots,
    tag_counts: np.ndarray,
    scores: np.ndarray,
    inputs: np.ndarray,
    probes: np.ndarray,
) -> np.ndarray:
    """Add the votes of the sets that have a tag in the slots `probes`, and return each kind's total."""
    traits, totals = np.zeros((len(scores), _TRAIT_COUNT), np.float32), np.zeros(SIMILAR_COUNT)
    evidence = slots.evidence
    for slot in range(len(scores)):
        rarity = 1 / math.sqrt(math.sqrt(evidence[slot, Shared.USERS] + 1))
        traits[slot, _Trait.FAMILIARITY] = rarity if slot < len(tag_counts) and tag_counts[slot] else 0
        traits[slot, _Trait.RELEVANCE] = rarity * max(scores[slot], 0)
    for slot in inputs:
        traits[slot, _Trait.IS_INPUT] = 1
        traits[slot, _Trait.RELEVANCE] = 1.5 / math.sqrt(math.sqrt(evidence[slot, Shared.USERS] + 1))
    sums, votes = np.empty((2 * _SAMPLE_SIZE, _TRAIT_COUNT)), np.empty(SIMILAR_COUNT, np.float32)
    probe_counts, selected = np.zeros(len(sample.owners), np.int8), np.empty(2 * _SAMPLE_SIZE, np.int32)
    for index in range(len(probes)):
        tag_id = slots.tag_ids[probes[index]]
        for entry in range(sample.tag_indptr[tag_id], sample.tag_indptr[tag_id + 1]):
            probe_counts[sample.tag_set_indices[entry]] += 2 if traits[probes[index], _Trait.IS_INPUT] else 1
    for slot in probes:
        count = _select_sets(
            sample,
            owner,
            slots.tag_ids[slot],
            probe_counts,
            4 if len(inputs) > 1 else 2 + len(inputs),
            selected,
        )
        _add_votes(sample, selected[:count], slots, slot, min(len(inputs), 2), traits, sums, votes, totals)
    return totals


@scalar_helper
def _select_sets(
    sample: SetSample, owner: int, tag_id: int, probe_counts: np.ndarray, min_count: int, selected: np.ndarray
) -> int:
    """Select the tag's sets that have enough probes, and equally many others of each user but `owner`."""
    sets, ranks = sample.tag_set_indices, sample.tag_set_ranks
    own_start, own_stop = count_below(sample.owners, owner), count_below(sample.owners, owner + 1)
    user_count = match_count = count = user_number = matches = 0
    for entry in range(sample.tag_indptr[tag_id], sample.tag_indptr[tag_id + 1]):
        if not own_start <= sets[entry] < own_stop:
            user_count += ranks[entry] == 0
            match_count += probe_counts[sets[entry]] >= min_count
    quota = max(_SAMPLE_SIZE // max(user_count, 1), 1)
    match_quota = _SAMPLE_SIZE if match_count <= _SAMPLE_SIZE else 2 * quota
    for entry in range(sample.tag_indptr[tag_id], sample.tag_indptr[tag_id + 1]):
        if count < 2 * _SAMPLE_SIZE and not own_start <= sets[entry] < own_stop:
            is_first, is_match = ranks[entry] == 0, probe_counts[sets[entry]] >= min_count
            user_number, matches = user_number + is_first, (0 if is_first else matches) + is_match
            if (is_match and matches <= match_quota) or (
                ranks[entry] < quota and user_number <= _SAMPLE_SIZE
            ):
                selected[count], count = sets[entry], count + 1
    return count


@scalar_helper
def _add_votes(
    sample: SetSample,
    sets: np.ndarray,
    slots: Slots,
    probe: int,
    full_overlap: int,
    traits: np.ndarray,
    sums: np.ndarray,
    votes: np.ndarray,
    totals: np.ndarray,
) -> None:
    """One user's sets share a vote, or the root of their number, so that activity alone decides nothing."""
    indptr, tag_ids, by_tag_id, evidence = sample.indptr, sample.tag_ids, slots.by_tag_id, slots.evidence
    is_input, start = traits[probe, _Trait.IS_INPUT], 0
    for index in range(len(sets)):  # Independent loads, whose cache misses overlap.
        sums[index, 0] = tag_ids[indptr[sets[index]]] + sample.owners[sets[index]]
    for stop in range(1, len(sets) + 1):
        if stop < len(sets) and sample.owners[sets[stop]] == sample.owners[sets[start]]:
            continue
        first, start = start, stop
        match_sum = max_match = full_count = user_familiarity = 0.0
        for index in range(first, stop):
            overlap = familiarity = relevance = 0.0
            for entry in range(indptr[sets[index]], indptr[sets[index] + 1]):
                slot = by_tag_id[tag_ids[entry]]
                if 0 <= slot < len(traits):
                    overlap += traits[slot, _Trait.IS_INPUT]
                    familiarity += traits[slot, _Trait.FAMILIARITY]
                    relevance += traits[slot, _Trait.RELEVANCE]
            size, match = indptr[sets[index] + 1] - indptr[sets[index]], 1 << 2 * min(int(overlap), 6)
            sums[index, 0], sums[index, 1], sums[index, 2] = (
                match,
                familiarity * familiarity / size,
                relevance * relevance / size,
            )
            match_sum, max_match = match_sum + match, max(max_match, match)
            full_count, user_familiarity = (
                full_count + (overlap >= full_overlap),
                user_familiarity + sums[index, 1],
            )
        damping = 1 / math.sqrt(stop - first)
        for index in range(first, stop):
            match, familiarity, relevance = sums[index, 0], sums[index, 1], sums[index, 2]
            size, vote = (
                indptr[sets[index] + 1] - indptr[sets[index]],
                is_input * match / match_sum * max_match,
            )
            votes[Similar.MATCH] = vote
            votes[Similar.FULL_MATCH] = is_input / full_count if match >= 1 << 2 * full_overlap else 0.0
            votes[Similar.FAMILIAR_USER] = vote * user_familiarity * damping
            votes[Similar.LARGE] = is_input * match * damping * min(size, 10) ** 2 / 100
            votes[Similar.RELEVANT] = is_input * relevance * relevance * damping
            votes[Similar.FAMILIAR_SET] = is_input * match * familiarity * damping
            votes[Similar.LIKELY] = (1 - is_input) * relevance * relevance * damping
            votes[Similar.LIKELY_MATCH] = (1 - is_input) * (match - 0.9) * relevance * damping
            for column in range(SIMILAR_COUNT):
                totals[column] += votes[column]
            for entry in range(indptr[sets[index]], indptr[sets[index] + 1]):
                slot = by_tag_id[tag_ids[entry]]
                slot = slot if slot >= 0 else get_slot(slots, np.int64(tag_ids[entry]))
                for column in range(SIMILAR_COUNT):
                    evidence[slot, SIMILAR_SETS + column] += votes[column]
