"""The candidate tags of a query: those with the highest fixed mix of the evidence."""

import math
from typing import NamedTuple

import numpy as np

from tagspark.jit import kernel_helper, scalar_helper
from tagspark.model.photos import KeyKind
from tagspark.model.words import HASH_MASK
from tagspark.scoring.ranked.inputs import GlobalTables, IndexedProfile, Queries
from tagspark.scoring.ranked.own_evidence import VOTE_COUNT, OwnEvidence, Vote
from tagspark.scoring.ranked.phrases import Phrase, Phrases, is_known
from tagspark.scoring.ranked.similar_sets import SIMILAR_COUNT, add_similar_sets
from tagspark.scoring.ranked.slots import (
    KEY_SHARES,
    SHARED_COLUMN_COUNT,
    SIMILAR_SETS,
    Shared,
    Slots,
    get_slot,
)
from tagspark.scoring.ranked.user_photos import VisibleSets

_MAX_OWN_INPUTS, _MAX_SHARED_INPUTS, _PROBE_COUNT = 64, 6, 4


def _list_weights(length: int, weights: dict) -> np.ndarray:
    return np.array([weights.get(column, 0) for column in range(length)], np.float32)


# A fixed mix of the evidence retrieves the candidates.
_RETRIEVAL_VOTES = _list_weights(
    VOTE_COUNT,
    dict.fromkeys(
        (Vote.MATCH, Vote.EACH_INPUT, Vote.RECENCY, Vote.LAST_SETS_MATCH, Vote.BURST, Vote.TOPIC_MATCH), 0.25
    )
    | {Vote.CONTEXT_MATCH: 0.6, Vote.TEXT: 0.25, Vote.LAST_SETS: 0.05},
)
_RETRIEVAL_SHARES = _list_weights(
    SHARED_COLUMN_COUNT,
    {Shared.INPUT_MEAN: 0.9, Shared.TERM_MAX: 0.3, KEY_SHARES + KeyKind.MONTH_OF_YEAR: 0.1}
    | dict.fromkeys(
        (KEY_SHARES + kind for kind in (KeyKind.TITLE, KeyKind.BLOCK, KeyKind.DISTRICT, KeyKind.REGION)), 0.25
    ),
)
_RETRIEVAL_SHARE_COLUMNS = tuple(_RETRIEVAL_SHARES.nonzero()[0].tolist())
_RETRIEVAL_VOTE_COLUMNS = tuple(_RETRIEVAL_VOTES.nonzero()[0].tolist())


class Inputs(NamedTuple):
    """The slots of a query's known input tags, with their weights."""

    own: np.ndarray
    own_weights: np.ndarray
    shared: np.ndarray
    shared_weights: np.ndarray
    known: np.ndarray
    descriptors: np.ndarray
    """Of the unknown ones too."""


@kernel_helper
def resolve_inputs(
    tables: GlobalTables, slots: Slots, sets: VisibleSets, queries: Queries, query: int
) -> Inputs:
    start, stop = queries.input_indptr[query], queries.input_indptr[query + 1]
    known, weights, rarities = (
        np.empty(stop - start, np.int64),
        np.empty(stop - start),
        np.zeros(stop - start, np.float32),
    )
    own, own_weights, known_count, own_count = np.empty_like(known), np.empty_like(weights), 0, 0
    for entry in range(start, stop):
        if queries.input_tag_ids[entry] < 0:
            continue
        slot = get_slot(slots, queries.input_tag_ids[entry])
        if is_known(tables, slots, sets.tag_counts, slot):
            users = slots.evidence[slot, Shared.USERS]
            known[known_count], weights[known_count] = slot, queries.input_weights[entry]
            rarities[known_count], known_count = 1 / users if users else 0, known_count + 1
            if slot < len(sets.tag_counts) and sets.tag_counts[slot] and own_count < _MAX_OWN_INPUTS:
                own[own_count], own_weights[own_count], own_count = (
                    slot,
                    queries.input_weights[entry],
                    own_count + 1,
                )
    shared = select_top(rarities[:known_count], np.arange(known_count), _MAX_SHARED_INPUTS)
    shared_weights, total = np.empty(len(shared)), 0.0
    for index in range(len(shared)):
        total += weights[shared[index]]
    for index in range(len(shared)):
        shared[index], shared_weights[index] = known[shared[index]], weights[shared[index]] / total
    descriptors = queries.input_descriptors[start:stop]
    return Inputs(
        own[:own_count], own_weights[:own_count], shared, shared_weights, known[:known_count], descriptors
    )


@kernel_helper
def compute_retrieval_scores(
    tables: GlobalTables,
    profile: IndexedProfile,
    slots: Slots,
    sets: VisibleSets,
    own: OwnEvidence,
    phrases: Phrases,
    inputs: Inputs,
) -> tuple[np.ndarray, int]:
    """Return each slot's score, or -1 if it cannot be suggested; and how many inputs are in the text."""
    scores, evidence, inputs_in_text = np.empty(slots.size[0], np.float32), slots.evidence, 0
    vote_weights = np.empty(VOTE_COUNT, np.float32)
    for column in range(VOTE_COUNT):
        vote_weights[column] = _RETRIEVAL_VOTES[column] / (own.votes[-1, column] + 1e-20)
    for slot in range(len(scores)):
        is_own = slot < len(sets.tag_counts) and sets.tag_counts[slot] > 0
        score = evidence[slot, Shared.USERS] * 0.1 / tables.user_count
        for column in _RETRIEVAL_SHARE_COLUMNS:
            score += _RETRIEVAL_SHARES[column] * evidence[slot, column]
        if is_own:
            score += 0.03 * sets.tag_counts[slot] / len(sets.set_indices)
            for column in _RETRIEVAL_VOTE_COLUMNS:
                score += vote_weights[column] * own.votes[slot, column]
        scores[slot] = score if is_own or evidence[slot, Shared.USERS] >= tables.min_users else -1
    for row in range(len(phrases.slots)):
        slot, phrase = phrases.slots[row], phrases.evidence[row]
        bonus = (0.3 if phrase[Phrase.IN_TITLE] else 0.1) * (0.3 if phrase[Phrase.IS_NEW] else 1.0)
        scores[slot] = max(scores[slot], 0) + bonus
        for descriptor in inputs.descriptors:
            if descriptor[0] & HASH_MASK == phrases.hashes[row]:
                scores[slot], inputs_in_text = -1, inputs_in_text + (not phrase[Phrase.IS_YEAR])
    for slot in inputs.known:
        scores[slot] = -1
    return scores, inputs_in_text


@kernel_helper
def expand_scores(
    tables: GlobalTables,
    profile: IndexedProfile,
    slots: Slots,
    sets: VisibleSets,
    inputs: Inputs,
    scores: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Add what other users put with the input tags and the likeliest ones.

    Returns:
        The new scores, and the totals of the votes in `Similar`.
    """
    seed_scores, evidence = np.zeros(len(scores), np.float32), slots.evidence
    for slot in range(len(scores)):
        users = evidence[slot, Shared.USERS]
        seed_scores[slot] = scores[slot] / math.sqrt(math.sqrt(users + 3)) if users else 0
    seeds = select_top(seed_scores, slots.tag_ids, _PROBE_COUNT)
    probes = np.concatenate((inputs.shared[: _PROBE_COUNT - 1], seeds))[:_PROBE_COUNT]
    totals = add_similar_sets(
        tables.sample, profile.owner, slots, sets.tag_counts, scores, inputs.known, probes
    )
    weights = np.empty(SIMILAR_COUNT)
    for column in range(SIMILAR_COUNT):
        weights[column] = 1 / (totals[column] + 1e-9)
    expanded = np.empty(slots.size[0], np.float32)
    for slot in range(len(expanded)):
        score = (
            scores[slot] if slot < len(scores) else _score_by_popularity(tables, evidence[slot, Shared.USERS])
        )
        votes = 0.0
        for column in range(SIMILAR_COUNT):
            evidence[slot, SIMILAR_SETS + column] *= weights[column]
            votes += evidence[slot, SIMILAR_SETS + column]
        expanded[slot] = score + 0.1 * votes if score >= 0 else -1
    return expanded, totals


@scalar_helper
def _score_by_popularity(tables: GlobalTables, user_count: float) -> float:
    return user_count * 0.1 / tables.user_count if user_count >= tables.min_users else -1.0


@kernel_helper
def apply_filter(
    tables: GlobalTables, slots: Slots, scores: np.ndarray, queries: Queries, query: int
) -> np.ndarray:
    """No feature depends on the filter, so it changes no probability. The caller filters new phrases."""
    tag_ids = queries.filter_tag_ids[queries.filter_indptr[query] : queries.filter_indptr[query + 1]]
    filtered = np.full(len(scores) + len(tag_ids), -1, np.float32)
    for slot in range(len(scores)):
        filtered[slot] = -1 if queries.has_prefix[query] and slots.tag_ids[slot] >= 0 else scores[slot]
    for tag_id in tag_ids:
        slot = get_slot(slots, tag_id)
        score = (
            scores[slot]
            if slot < len(scores)
            else _score_by_popularity(tables, slots.evidence[slot, Shared.USERS])
        )
        filtered[slot] = score if queries.has_prefix[query] else -1
    return filtered


@kernel_helper
def select_top(scores: np.ndarray, tie_breaks: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` highest positive scores, highest first."""
    top, size, threshold = np.empty(count + 1, np.int64), 0, 1e-30
    for index in range(len(scores)):
        score = scores[index]
        if score >= threshold:
            position = size
            while position > 0:
                other = top[position - 1]
                if scores[other] > score or (
                    scores[other] == score and tie_breaks[other] < tie_breaks[index]
                ):
                    break
                top[position] = other
                position -= 1
            top[position], size = index, min(size + 1, count)
            threshold = scores[top[count - 1]] if size == count else threshold
    return top[:size]
