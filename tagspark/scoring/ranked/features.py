"""The features of a query and of its candidates. Every one is finite and not negative."""

import math
from typing import NamedTuple

import numpy as np

from tagspark.jit import scalar_helper
from tagspark.model.photos import KeyKind, Photos
from tagspark.model.words import HASH_MASK, NUMBER, get_length
from tagspark.scoring.ranked.habits import HABIT_COUNT, TAG_HABIT_COUNT, Habit, Habits, TagHabit
from tagspark.scoring.ranked.inputs import GlobalTables, IndexedProfile
from tagspark.scoring.ranked.own_evidence import BEST_COUNT, VOTE_COUNT, Best, OwnEvidence, Vote
from tagspark.scoring.ranked.phrases import PHRASE_COLUMN_COUNT, Phrase, Phrases
from tagspark.scoring.ranked.retrieval import Inputs
from tagspark.scoring.ranked.shared_evidence import get_repetition
from tagspark.scoring.ranked.similar_sets import SIMILAR_COUNT
from tagspark.scoring.ranked.slots import SHARED_COLUMN_COUNT, Shared, Similar, Slots
from tagspark.scoring.ranked.user_photos import VisibleSets

CANDIDATE_COUNT = 100


class CandidateFeatures(NamedTuple):
    retrieval_score: float
    profile_count: float
    profile_frequency: float
    profile_reverse: float
    profile_lift: float
    repetition_rate: float
    repetition_probability: float
    repetition_times_match: float
    spelling_length: float
    spelling_is_number: float
    spelling_within_input: float
    spelling_contains_input: float
    spelling_same_stem: float


class QueryFeatures(NamedTuple):
    profile_set_count: float
    profile_photos_per_set: float
    profile_previous_photos: float
    profile_later_photos: float
    profile_set_size: float
    profile_match_size: float
    profile_variety: float
    profile_used_once: float
    profile_input_count: float
    profile_unused_inputs: float
    profile_sets_with_max_overlap: float
    profile_sets_with_rarest_input: float
    profile_match_recency: float
    profile_input_recency: float
    profile_topic: float
    shared_rarest_input: float
    repetition_new_input: float
    repetition_known_input: float
    spelling_input_length: float
    spelling_own_length: float
    context_title_terms: float
    context_description_terms: float
    context_inputs_in_text: float
    context_expected_phrases: float
    context_has_taken_at: float
    context_has_posted_at: float
    context_has_location: float
    context_block_users: float
    context_region_users: float


FEATURE_NAMES = tuple(
    name.lower()
    for names in (
        (f"shared.{column.name}" for column in Shared),
        (f"shared.{kind.name}{suffix}" for suffix in ("", "_reverse") for kind in KeyKind),
        (f"similar.{column.name}" for column in Similar),
        (f"vote.{column.name}" for column in Vote),
        (f"best.{column.name}" for column in Best),
        (f"phrase.{column.name}" for column in Phrase),
        (f"habit.{column.name}" for column in TagHabit),
        (name.replace("_", ".", 1) for name in CandidateFeatures._fields),
        (f"best.{column.name}_of_all" for column in Best),
        (f"habit.{column.name}" for column in Habit),
        (f"similar.total_{column.name}" for column in Similar),
        (name.replace("_", ".", 1) for name in QueryFeatures._fields),
    )
    for name in names
)
_VOTES = SHARED_COLUMN_COUNT
_BEST = _VOTES + VOTE_COUNT
_PHRASE = _BEST + BEST_COUNT
_HABIT = _PHRASE + PHRASE_COLUMN_COUNT
_CANDIDATE = _HABIT + TAG_HABIT_COUNT
CANDIDATE_FEATURE_COUNT = _CANDIDATE + len(CandidateFeatures._fields)
"""The other features are the same for all candidates of a query."""


class Candidates(NamedTuple):
    """A row for each query, highest retrieval score first.

    Attributes:
        counts: (query_count,). A row's further entries are unset.
        tag_ids: (query_count, CANDIDATE_COUNT); negative for a phrase that is no known tag.
        hashes: likewise, of the tags' text.
        features: (query_count, CANDIDATE_COUNT, CANDIDATE_FEATURE_COUNT) float32.
        query_features: (query_count, the number of other features) float32.
    """

    counts: np.ndarray
    tag_ids: np.ndarray
    hashes: np.ndarray
    features: np.ndarray
    query_features: np.ndarray


class Evidence(NamedTuple):
    """All that was gathered for one query.

    Attributes:
        scores: by slot, the retrieval score.
        key_counts, key_user_counts: by `KeyKind`, the query's keys and the sum of their other users.
    """

    slots: Slots
    sets: VisibleSets
    inputs: Inputs
    own: OwnEvidence
    phrases: Phrases
    scores: np.ndarray
    key_counts: np.ndarray
    key_user_counts: np.ndarray
    habits: Habits
    similar_totals: np.ndarray
    inputs_in_text: int


@scalar_helper
def write_query_features(
    tables: GlobalTables,
    profile: IndexedProfile,
    evidence: Evidence,
    queries: Photos,
    query: int,
    output: np.ndarray,
) -> None:
    slots, sets, inputs, own = evidence[:4]
    set_count, totals = len(sets.set_indices), own.votes[-1]
    match_total, entry_count, used_count, used_once_count = totals[Vote.MATCH] + 1e-20, 1, 0, 0
    for count in sets.tag_counts:
        entry_count += count
        used_count, used_once_count = used_count + (count > 0), used_once_count + (count == 1)
    new_rate = known_rate = input_recency = 1.0
    for slot in inputs.known:
        rate = get_repetition(tables, profile, slots, slot)[0]
        if slot < len(sets.tag_counts) and sets.tag_counts[slot]:
            known_rate, input_recency = (min(known_rate, rate), min(input_recency, own.best[slot, Best.STEP]))
        else:
            new_rate = min(new_rate, rate)
    input_length = own_length = expected_phrases = 0.0
    for index in range(len(inputs.descriptors)):
        input_length += get_length(inputs.descriptors[index, 0])
    for tag in range(len(sets.tag_counts)):
        own_length += sets.tag_counts[tag] * get_length(profile.descriptors[tag, 0])
    for row in range(len(evidence.phrases.slots)):
        expected_phrases += slots.evidence[evidence.phrases.slots[row], Shared.TERM_SELF]
    previous_photos = sets.photo_counts[0] if set_count else 0
    rarest_users = slots.evidence[inputs.shared[0], Shared.USERS] if len(inputs.shared) else 0
    features = QueryFeatures(
        profile_set_count=np.float64(set_count),
        profile_photos_per_set=(totals[Vote.PHOTOS] + 1.0) / (min(set_count, 400) + 1),
        profile_previous_photos=np.float64(previous_photos),
        profile_later_photos=np.float64(len(sets.compared_photos) > sets.earlier_photo_count),
        profile_set_size=entry_count / max(set_count, 1),
        profile_match_size=totals[Vote.LARGE_MATCH] / match_total,
        profile_variety=used_count / entry_count,
        profile_used_once=used_once_count / entry_count,
        profile_input_count=np.float64(len(inputs.descriptors)),
        profile_unused_inputs=np.float64(len(inputs.descriptors) - len(inputs.own)),
        profile_sets_with_max_overlap=np.float64(totals[Vote.MAX_OVERLAP]),
        profile_sets_with_rarest_input=np.float64(totals[Vote.RAREST_INPUT]),
        profile_match_recency=totals[Vote.LAST_SETS_MATCH] / match_total,
        profile_input_recency=input_recency,
        profile_topic=(totals[Vote.TOPIC] / max(set_count, 1)) ** (1 / 3),
        shared_rarest_input=np.float64(rarest_users),
        repetition_new_input=new_rate,
        repetition_known_input=known_rate,
        context_title_terms=evidence.key_counts[KeyKind.TITLE],
        context_description_terms=evidence.key_counts[KeyKind.DESCRIPTION],
        context_inputs_in_text=evidence.inputs_in_text / max(len(inputs.descriptors), 1),
        context_has_taken_at=np.float64(not math.isnan(queries.taken_at[query])),
        context_has_posted_at=np.float64(not math.isnan(queries.posted_at[query])),
        context_has_location=evidence.key_counts[KeyKind.BLOCK],
        context_block_users=evidence.key_user_counts[KeyKind.BLOCK],
        spelling_input_length=input_length / max(len(inputs.descriptors), 1),
        spelling_own_length=own_length / entry_count,
        context_expected_phrases=expected_phrases,
        context_region_users=evidence.key_user_counts[KeyKind.REGION],
    )
    for column in range(BEST_COUNT):
        output[column] = math.sqrt(own.best[-1, column])
    for column in range(HABIT_COUNT):
        output[BEST_COUNT + column] = evidence.habits.shares[column]
    for column in range(SIMILAR_COUNT):
        output[BEST_COUNT + HABIT_COUNT + column] = math.sqrt(evidence.similar_totals[column])
    for column in range(len(features)):
        output[BEST_COUNT + HABIT_COUNT + SIMILAR_COUNT + column] = features[column]


@scalar_helper
def write_candidates(
    tables: GlobalTables,
    profile: IndexedProfile,
    evidence: Evidence,
    top_slots: np.ndarray,
    output: Candidates,
    query: int,
) -> None:
    slots, sets, inputs, own, phrases, scores = evidence[:6]
    output.counts[query] = len(top_slots)
    set_count, rows, shared = len(sets.set_indices), output.features[query], slots.evidence
    for rank in range(len(top_slots)):
        slot, count, word, trigrams, stem = top_slots[rank], 0.0, 0, 0, 0
        tag_id = output.tag_ids[query, rank] = slots.tag_ids[slot]
        for column in range(SHARED_COLUMN_COUNT):
            rows[rank, column] = shared[slot, column]
        rows[rank, Shared.INPUT_LIFT] = (1 + shared[slot, Shared.INPUT_LIFT]) ** (
            1 / max(len(inputs.shared), 1)
        ) - 1
        if slot < len(sets.tag_counts):
            count = np.float64(sets.tag_counts[slot])
            word, trigrams, stem = (
                profile.descriptors[slot, 0],
                profile.descriptors[slot, 1],
                profile.descriptors[slot, 2],
            )
            for column in range(VOTE_COUNT):
                rows[rank, _VOTES + column] = own.votes[slot, column] / (
                    own.votes[-1, column] + np.float32(1e-8)
                )
            for column in range(TAG_HABIT_COUNT):
                rows[rank, _HABIT + column] = evidence.habits.by_tag[slot, column]
            for column in range(BEST_COUNT):
                rows[rank, _BEST + column] = math.sqrt(own.best[slot, column])
        elif tag_id >= 0:
            word, trigrams, stem = (
                tables.descriptors[tag_id, 0],
                tables.descriptors[tag_id, 1],
                tables.descriptors[tag_id, 2],
            )
        output.hashes[query, rank] = word & HASH_MASK
        for row in range(len(phrases.slots)):
            if phrases.slots[row] == slot:
                output.hashes[query, rank] = phrases.hashes[row]
                for column in range(PHRASE_COLUMN_COUNT):
                    rows[rank, _PHRASE + column] = phrases.evidence[row, column]
        within_input = contains_input = same_stem = False
        for index in range(min(len(inputs.descriptors), 8) if trigrams else 0):
            input_trigrams = inputs.descriptors[index, 1]
            within_input |= trigrams & ~input_trigrams == 0
            contains_input |= input_trigrams != 0 and input_trigrams & ~trigrams == 0
            same_stem |= stem == inputs.descriptors[index, 2]
        rate, probability = get_repetition(tables, profile, slots, slot)
        frequency, match = count / max(set_count, 1), np.float64(rows[rank, _VOTES + Vote.MATCH.value])
        features = CandidateFeatures(
            retrieval_score=np.float64(scores[slot]),
            profile_count=count,
            profile_frequency=frequency,
            profile_reverse=rows[rank, _VOTES + Vote.OVERLAP.value]
            * own.votes[-1, Vote.OVERLAP]
            / (count + 0.5),
            profile_lift=match / (frequency + 1e-3),
            repetition_rate=rate,
            repetition_probability=probability,
            repetition_times_match=match * rate,
            spelling_length=np.float64(get_length(word)),
            spelling_is_number=np.float64(word & NUMBER != 0),
            spelling_within_input=np.float64(within_input),
            spelling_contains_input=np.float64(contains_input),
            spelling_same_stem=np.float64(same_stem),
        )
        for column in range(len(features)):
            rows[rank, _CANDIDATE + column] = features[column]
