"""The scorers that need no neighbours."""

from collections.abc import Iterator

import numpy as np

from tagspark.model.tables import Cooccurrence
from tagspark.scoring.batch import QueryBatch
from tagspark.scoring.context import QueryContext
from tagspark.scoring.sparse import SparseVector, find_top_k, sum_vectors

# Sigurbjörnsson and van Zwol's parameters of Vote+: m, ks, kd and kr.
_VOTES_PER_TAG, _STABILITY, _DESCRIPTIVENESS, _RANK_DAMPING = 25, 9, 11, 4


def score_frequency(batch: QueryBatch) -> list[SparseVector]:
    """Score a tag by the number of the user's tag sets that have it."""
    histories = (context.history for context in batch.contexts)
    return [SparseVector.from_positive(history.set_counts, history.profile.tag_ids) for history in histories]


def score_profile(batch: QueryBatch) -> list[SparseVector]:
    return [context.expansion for context in batch.contexts]


def score_recency(batch: QueryBatch) -> list[SparseVector]:
    """Kowald and Lex's base-level learning: Σ age^-0.5 over the user's tag sets that have the tag."""
    return [
        SparseVector.from_positive(history.transposed @ history.ages**-0.5, history.profile.tag_ids)
        for history in (context.history for context in batch.contexts)
    ]


def score_previous(batch: QueryBatch) -> list[SparseVector]:
    """Score the tags of the user's previous photo by the number of their photos that have each."""
    return [
        SparseVector(context.history.profile.tag_ids, context.history.photo_counts).select(
            context.previous_tag_indices
        )
        for context in batch.contexts
    ]


def score_popularity(batch: QueryBatch) -> list[SparseVector]:
    """Score a tag by the number of users who have it."""
    user_counts = batch.model.vocabulary.user_counts.astype(np.float64)
    return [SparseVector(np.arange(len(user_counts), dtype=np.int32), user_counts)] * len(batch.contexts)


def score_cooccurrence(batch: QueryBatch) -> list[SparseVector]:
    """Score a tag by Σ weight · P(tag | input tag), counting users."""
    return [
        sum_vectors([row.scale(weight / user_count) for row, weight, user_count in _get_input_rows(context)])
        for context in batch.contexts
    ]


def score_vote_plus(batch: QueryBatch) -> list[SparseVector]:
    """Vote+: each input tag votes for its top co-occurring tags, promoted by rank and by both tags' use."""

    def cast_votes(row: SparseVector, weight: float, user_count: int) -> SparseVector:
        tag_ids = row.tag_ids[find_top_k(row.values.astype(np.float64), _VOTES_PER_TAG)]
        rank_promotion = _RANK_DAMPING / (_RANK_DAMPING + np.arange(len(tag_ids)))
        stability = _compute_promotion(user_count, _STABILITY)
        descriptiveness = _compute_promotion(batch.model.vocabulary.user_counts[tag_ids], _DESCRIPTIVENESS)
        votes = weight * rank_promotion * stability * descriptiveness
        return SparseVector(tag_ids, votes).select(tag_ids.argsort())

    return [sum_vectors([cast_votes(*row) for row in _get_input_rows(context)]) for context in batch.contexts]


def get_cooccurring_tags(table: Cooccurrence, tag_id: int) -> SparseVector:
    """Return, for each tag, the number of users who have put it on a public photo with `tag_id`."""
    entries = slice(table.indptr[tag_id], table.indptr[tag_id + 1])
    return SparseVector(table.tag_ids[entries], table.user_counts[entries])


def _compute_promotion(user_counts: np.ndarray | int, optimum: int) -> np.ndarray | np.floating:
    return optimum / (optimum + np.abs(optimum - np.log(user_counts)))


def _get_input_rows(context: QueryContext) -> Iterator[tuple[SparseVector, float, int]]:
    """Yield each shared input tag's co-occurring tags, weight and user count."""
    model = context.model
    for tag_id, weight in zip(*context.input_tags.truncate(model.tag_count), strict=True):
        yield get_cooccurring_tags(model.cooccurrence, tag_id), weight, model.vocabulary.user_counts[tag_id]
