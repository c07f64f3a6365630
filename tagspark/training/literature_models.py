"""Fits FolkRank, LDA and PITF to a folksonomy in memory. `parameters` are left for tuning."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from tagspark.config import Settings
from tagspark.jit import kernel
from tagspark.scoring.literature import FolkRank, Lda, Pitf

_UNTUNED = np.zeros(0)
_LDA_SWEEP_COUNT, _LDA_TOPIC_PRIOR_SUM, _LDA_TAG_PRIOR = 60, 2.5, 0.01
_PITF_EPOCH_COUNT, _PITF_LEARNING_RATE, _PITF_INITIAL_DEVIATION = 200, 0.05, 0.1
_PITF_MAX_INPUT_COUNT = 3


class Folksonomy(NamedTuple):
    """Public tag sets of shared tags: row i of the binary matrix `sets` belongs to `user_ids[owners[i]]`."""

    user_ids: Sequence[str]
    owners: np.ndarray
    sets: csr_array


def fit_folkrank(folksonomy: Folksonomy, _: Settings) -> FolkRank:
    user_ids, owners, sets = folksonomy
    return FolkRank(user_ids, owners, sets.indptr, sets.indices, _UNTUNED)


def fit_lda(folksonomy: Folksonomy, settings: Settings, topic_count: int) -> Lda:
    """A tag set is a document. On such short ones, Gibbs sampling is more accurate than variational Bayes."""
    rng, sets = np.random.default_rng(settings.seed), folksonomy.sets
    topics, counts = (
        rng.integers(topic_count, size=sets.nnz),
        np.full((sets.shape[1], topic_count), _LDA_TAG_PRIOR, np.float32),
    )
    tag_ids, indptr = sets.indices.astype(np.int64), sets.indptr.astype(np.int64)
    np.add.at(counts, (tag_ids, topics), 1)
    for _ in range(_LDA_SWEEP_COUNT if sets.nnz else 0):
        _run_gibbs_sweep(indptr, tag_ids, rng.random(sets.nnz), topics, counts, counts.sum(axis=0))
    totals = counts.sum(axis=0) + np.finfo(np.float32).tiny
    return Lda(counts / totals, (totals / totals.sum()).astype(np.float64), _UNTUNED)


def fit_pitf(folksonomy: Folksonomy, settings: Settings, regularization: float) -> Pitf:
    user_ids, owners, sets = folksonomy
    rng, factor_count, tag_count = np.random.default_rng(settings.seed), settings.pitf.factors, sets.shape[1]
    user_factors, input_factors, tag_factors = (
        _PITF_INITIAL_DEVIATION * rng.standard_normal(shape, np.float32)
        for shape in ((len(user_ids), factor_count), (tag_count, factor_count), (tag_count, 2 * factor_count))
    )
    factors = user_factors, input_factors, tag_factors
    rows = sets.tocoo().row
    for _ in range(_PITF_EPOCH_COUNT if sets.nnz else 0):
        positives = rng.permutation(sets.nnz)
        starts, sizes = sets.indptr[rows[positives]], np.diff(sets.indptr)[rows[positives]]
        # Each positive gets up to 3 of its set's other tags as input, and a random tag as its negative.
        offsets = rng.integers(1, np.maximum(sizes, 2), (_PITF_MAX_INPUT_COUNT, sets.nnz))
        input_tags = sets.indices[starts + (positives - starts + offsets) % sizes].T.copy()
        input_counts = np.minimum(rng.integers(0, _PITF_MAX_INPUT_COUNT + 1, sets.nnz), sizes - 1)
        negatives = rng.integers(tag_count, size=sets.nnz)
        samples = np.column_stack((owners[rows[positives]], sets.indices[positives], negatives, input_counts))
        is_valid = sets[rows[positives], negatives] == 0
        _run_bpr_epoch(
            samples[is_valid], input_tags[is_valid].astype(np.int64), *factors, np.float32(regularization)
        )
    return Pitf(user_ids, *factors, _UNTUNED)


@kernel
def _run_gibbs_sweep(
    indptr: np.ndarray,
    tag_ids: np.ndarray,
    uniforms: np.ndarray,
    topics: np.ndarray,
    counts: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Resample `topics`, which is parallel to `tag_ids`, in place, by collapsed Gibbs sampling.

    Args:
        uniforms: a random number in [0, 1) for each entry.
        counts: (tag_count, topic_count): the assignments, plus the prior. `totals` has its column sums.
    """
    topic_count = len(totals)
    set_counts, weights = np.zeros(topic_count, np.float32), np.zeros(topic_count, np.float32)
    ones = np.ones(topic_count, np.float32)
    for row in range(len(indptr) - 1):
        set_counts[:] = _LDA_TOPIC_PRIOR_SUM / topic_count
        for entry in range(indptr[row], indptr[row + 1]):
            set_counts[topics[entry]] += 1
        for entry in range(indptr[row], indptr[row + 1]):
            tag_counts, topic = counts[tag_ids[entry]], topics[entry]
            for vector in (tag_counts, set_counts, totals):
                vector[topic] -= 1
            for k in range(topic_count):
                weights[k] = set_counts[k] * tag_counts[k] / totals[k]
            remainder, topic = uniforms[entry] * np.dot(weights, ones), 0
            while remainder >= weights[topic] and topic < topic_count - 1:
                remainder, topic = remainder - weights[topic], topic + 1
            topics[entry] = topic
            for vector in (tag_counts, set_counts, totals):
                vector[topic] += 1


@kernel
def _run_bpr_epoch(
    samples: np.ndarray,
    input_tags: np.ndarray,
    user_factors: np.ndarray,
    input_factors: np.ndarray,
    tag_factors: np.ndarray,
    regularization: np.float32,
) -> None:
    """Update the factors of `Pitf` in place, by one gradient step on ln σ(positive - negative) per sample.

    Args:
        samples: (sample_count, 4): the user, the positive tag, the negative tag, and the input tag count.
        input_tags: (sample_count, _PITF_MAX_INPUT_COUNT).
    """
    size, rate = user_factors.shape[1], np.float32(_PITF_LEARNING_RATE)
    decay = np.float32(1 - rate * regularization)
    query, difference = np.zeros(2 * size, np.float32), np.zeros(2 * size, np.float32)
    for index in range(len(samples)):
        user, positive, negative, input_count = samples[index]
        share = np.float32(1 / max(input_count, 1))
        for k in range(size):
            query[k], query[size + k] = user_factors[user, k], 0
        for tag in input_tags[index, :input_count]:
            for k in range(size):
                query[size + k] += share * input_factors[tag, k]
        for k in range(2 * size):
            difference[k] = tag_factors[positive, k] - tag_factors[negative, k]
        step = np.float32(rate / (1 + np.exp(np.dot(query, difference))))
        for k in range(2 * size):
            tag_factors[positive, k] = decay * tag_factors[positive, k] + step * query[k]
            tag_factors[negative, k] = decay * tag_factors[negative, k] - step * query[k]
        for k in range(size):
            user_factors[user, k] = decay * user_factors[user, k] + step * difference[k]
        for tag in input_tags[index, :input_count]:
            for k in range(size):
                input_factors[tag, k] = decay * input_factors[tag, k] + step * share * difference[size + k]
