"""Evidence from the query user's own tag sets. Each set gets several weights, and passes them to its tags."""

import math
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from tagspark.jit import kernel_helper
from tagspark.scoring.ranked.inputs import GlobalTables, IndexedProfile
from tagspark.scoring.ranked.slots import Shared, Slots
from tagspark.scoring.ranked.user_photos import Proximity, VisibleSets, share_limit

# Beyond the sets nearest to the query, only those that resemble it are weighted.
_NEAREST_SET_COUNT = 400
_MAX_WEIGHTED_SETS = 1500


class Vote(IntEnum):
    """A tag gets the weighted share of the sets that have it. `MATCH` is by the input tags' own IDF."""

    PHOTOS = 0
    OVERLAP = auto()
    EACH_INPUT = auto()
    RAREST_INPUT = auto()
    MAX_OVERLAP = auto()
    MATCH = auto()
    SMALL_MATCH = auto()
    LARGE_MATCH = auto()
    RARE_MATCH = auto()
    TOPIC = auto()
    TOPIC_MATCH = auto()
    RECENCY = auto()
    LAST_SETS = auto()
    NEXT_SETS = auto()
    RECENCY_MATCH = auto()
    LAST_SETS_MATCH = auto()
    BURST = auto()
    TEXT = auto()
    TAKEN = auto()
    POSTED = auto()
    LOCATION = auto()
    AREA = auto()
    CONTEXT = auto()
    CONTEXT_MATCH = auto()
    RARE_TAGS = auto()
    """By the set's tags that few other sets have, as when its owner turned to a new subject."""
    RARE_TAGS_MATCH = auto()
    SESSIONS = auto()
    """By the time between the set and the next farther one, so that a burst of sets counts about once."""


class Best(IntEnum):
    """A tag gets the maximum over the sets that have it. Each is in [0, 1]."""

    STEP = 0
    AGE = auto()
    OVERLAP = auto()
    TEXT = auto()
    TAKEN = auto()
    POSTED = auto()
    LOCATION = auto()
    CONTEXT = auto()
    OLDEST = auto()


VOTE_COUNT, BEST_COUNT = len(Vote), len(Best)


class OwnEvidence(NamedTuple):
    """
    Attributes:
        votes: (local_tag_count + 1, VOTE_COUNT) sums of weights. The last row is over all sets.
        best: (local_tag_count + 1, BEST_COUNT), likewise.
    """

    votes: np.ndarray
    best: np.ndarray


@kernel_helper
def compute_own_evidence(
    tables: GlobalTables,
    profile: IndexedProfile,
    slots: Slots,
    sets: VisibleSets,
    proximity: Proximity,
    inputs: np.ndarray,
    input_weights: np.ndarray,
    input_count: int,
) -> OwnEvidence:
    """`inputs` are the local indices of the input tags that the user has used, of `input_count` in all."""
    set_count, tag_count = len(sets.set_indices), len(profile.tag_ids)
    indptr, tags = profile.indptr, profile.local_tag_indices
    matches = _match_inputs(tables, profile, slots, sets, inputs, input_weights)
    topics, rarities = np.empty(tag_count, np.float32), np.empty(tag_count, np.float32)
    for tag in range(tag_count):
        rarities[tag] = 1 / max(sets.tag_counts[tag], 1)
        topics[tag] = slots.evidence[tag, Shared.INPUT_MEAN] / math.sqrt(
            slots.evidence[tag, Shared.USERS] + 2
        )
    max_overlap = max_local = max_global = max_joint = 0.0
    for row in range(set_count):
        max_overlap, max_local = max(max_overlap, matches[row, 0]), max(max_local, matches[row, 3])
        max_global, max_joint = max(max_global, matches[row, 4]), max(max_joint, proximity.joint[row])
    no_match, no_rare_match = math.exp(-min(max_local, 30.0)), math.exp(-min(max_global, 30.0))
    match, bursts, carry = np.full(set_count, no_match), np.zeros(set_count), 0.0
    for row in range(set_count):
        match[row] = math.exp(max(matches[row, 3] - max_local, -30.0)) if matches[row, 0] else no_match
        bursts[row], carry = carry, 0.6 * (carry + (match[row] if matches[row, 0] else 0.0)) + 1e-12
    carry = 0.0
    for row in range(set_count - 1, -1, -1):
        bursts[row], carry = (
            bursts[row] + carry,
            0.6 * (carry + (match[row] if matches[row, 0] else 0.0)) + 1e-12,
        )

    votes, best = (
        np.zeros((tag_count + 1, VOTE_COUNT), np.float32),
        np.zeros((tag_count + 1, BEST_COUNT), np.float32),
    )
    vote, maximum, weighted_count = np.empty(VOTE_COUNT, np.float32), np.empty(BEST_COUNT, np.float32), 0
    for row in range(set_count):
        overlap, step, text, distance = (
            matches[row, 0],
            sets.steps[row],
            proximity.text[row],
            proximity.distances[row],
        )
        joint = proximity.joint[row] / max_joint if max_joint else 0.0
        is_similar = match[row] > max(no_match, 0.01) or text > 0.2 or distance < 500 or joint > 0.3
        is_earlier = row < sets.earlier_set_count
        other_count = set_count - sets.earlier_set_count if is_earlier else sets.earlier_set_count
        if step >= share_limit(_NEAREST_SET_COUNT, other_count) and not (
            is_similar and weighted_count < _MAX_WEIGHTED_SETS
        ):
            continue
        weighted_count += 1
        start, stop = indptr[sets.set_indices[row]], indptr[sets.set_indices[row] + 1]
        topic = rarity = 0.0
        for entry in range(start, stop):
            topic, rarity = topic + topics[tags[entry]], rarity + rarities[tags[entry]]
        size, weight = stop - start, match[row]
        topic, recency = topic * topic * topic / (size * math.sqrt(size)), 1 / math.sqrt(sets.ages[row] + 0.1)
        nearness = 0.6**step if step < 30 else 0.0
        taken, posted, location = (
            60 / (60 + proximity.taken_gaps[row]),
            60 / (60 + proximity.posted_gaps[row]),
            30 / (30 + distance),
        )
        vote[Vote.PHOTOS] = sets.photo_counts[row]
        vote[Vote.OVERLAP], vote[Vote.EACH_INPUT], vote[Vote.RAREST_INPUT] = (
            overlap,
            matches[row, 1],
            matches[row, 2],
        )
        vote[Vote.MAX_OVERLAP] = overlap == max_overlap and overlap > 0
        vote[Vote.MATCH], vote[Vote.LARGE_MATCH] = weight, weight * size
        vote[Vote.SMALL_MATCH] = weight / size if overlap else 0.0
        vote[Vote.RARE_MATCH] = (
            math.exp(max(matches[row, 4] - max_global, -30.0)) if overlap else no_rare_match
        )
        vote[Vote.TOPIC], vote[Vote.TOPIC_MATCH] = topic, weight * (topic + 1e-7)
        vote[Vote.RECENCY], vote[Vote.RECENCY_MATCH] = recency, weight * recency
        vote[Vote.LAST_SETS], vote[Vote.NEXT_SETS] = (
            nearness if is_earlier else 0.0,
            0.0 if is_earlier else nearness,
        )
        vote[Vote.LAST_SETS_MATCH], vote[Vote.BURST] = (
            weight / (step + 1),
            bursts[row] if max_overlap else 0.0,
        )
        vote[Vote.TEXT] = text * text
        vote[Vote.TAKEN], vote[Vote.POSTED] = taken / (1 + 9 * taken), posted / (1 + 9 * posted)
        vote[Vote.LOCATION], vote[Vote.AREA] = location, (5000 / (5000 + distance)) ** 2
        vote[Vote.CONTEXT], vote[Vote.CONTEXT_MATCH] = joint * joint, joint * joint * weight
        pause = abs(sets.ages[row + 1] - sets.ages[row]) if row + 1 < set_count else 1e4
        rarity, step_decay = rarity / size, 1 / math.sqrt(step + 5)
        vote[Vote.RARE_TAGS], vote[Vote.RARE_TAGS_MATCH] = rarity * step_decay, rarity * weight
        vote[Vote.SESSIONS] = (pause + 0.01) / (pause + 1) * step_decay
        maximum[Best.OLDEST] = sets.ages[row] / (sets.ages[row] + 300)
        maximum[Best.STEP], maximum[Best.AGE] = 1 / (step + 1), recency * 0.3
        maximum[Best.OVERLAP], maximum[Best.TEXT] = overlap / max(input_count, 1), text
        maximum[Best.TAKEN], maximum[Best.POSTED] = taken, posted
        maximum[Best.LOCATION], maximum[Best.CONTEXT] = location, proximity.joint[row]
        for entry in range(start, stop + 1):
            tag = tags[entry] if entry < stop else tag_count
            for column in range(VOTE_COUNT):
                votes[tag, column] += vote[column]
            for column in range(BEST_COUNT):
                best[tag, column] = max(best[tag, column], maximum[column])
    return OwnEvidence(votes, best)


@kernel_helper
def _match_inputs(
    tables: GlobalTables,
    profile: IndexedProfile,
    slots: Slots,
    sets: VisibleSets,
    inputs: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Return (set_count, 5) sums over a set's input tags: of 1, of 1 / set count, of whether it is the
    user's rarest, of its IDF among the user's sets, and of its IDF among other users."""
    matches, rarest = np.zeros((len(sets.set_indices), 5)), 0
    for index in range(len(inputs)):
        rarest = index if sets.tag_counts[inputs[index]] < sets.tag_counts[inputs[rarest]] else rarest
    for index in range(len(inputs)):
        tag, weight = inputs[index], weights[index]
        local_idf = math.log((len(matches) + 1) / (sets.tag_counts[tag] + 0.5))
        global_idf = 1 + 0.6 * math.log(tables.user_count / (slots.evidence[tag, Shared.USERS] + 1))
        for entry in range(profile.tag_indptr[tag], profile.tag_indptr[tag + 1]):
            row = sets.rows[profile.tag_set_indices[entry]]
            if row >= 0:
                matches[row, 0] += 1
                matches[row, 1] += weight / sets.tag_counts[tag]
                matches[row, 2] += index == rarest
                matches[row, 3] += weight * local_idf
                matches[row, 4] += weight * global_idf
    return matches
