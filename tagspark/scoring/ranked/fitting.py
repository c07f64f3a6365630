"""Fits the ranker's MLP with scikit-learn."""

import warnings
from typing import NamedTuple

import numpy as np
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.neural_network import MLPClassifier

from tagspark.csr import rank_within_runs
from tagspark.model.tables import MLP
from tagspark.scoring.ranked.mlp import transform_features

_HIDDEN_SIZES = (64, 32)
_BATCH_SIZE, _MIN_BATCHES_PER_STEP = 512, 32
"""A small corpus gets smaller batches, or it would have too few updates to learn from."""
_L2_PENALTY_TIMES_ROWS = 50_000
_EPOCH_COUNT, _STEPS_PER_EPOCH = 3, 4
_LEARNING_RATES = np.linspace(3e-3, 1.3e-4, _EPOCH_COUNT * _STEPS_PER_EPOCH)
_OFFSET_SCALE = 1.5
_QUERY_EFFECT_PENALTY = 0.3
_CALIBRATION_STEP_COUNT = 2
"""A query's intercept is unknown when it is asked, so the last steps are fitted without it."""


class TrainingRows(NamedTuple):
    """A row for each sampled candidate, with each query's rows in a run.

    Attributes:
        features: (row_count, len(FEATURE_NAMES)) float32.
        is_first: whether the row is its query's first.
    """

    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    is_first: np.ndarray


def fit_mlp(training: TrainingRows, seed: int) -> MLP:
    """`training.features` is overwritten. Hundreds of queries must have a hit, and hundreds a miss."""
    features, labels, weights, is_first = training
    offsets, maxima, means, deviations = _standardize_features(features)
    rng, queries = np.random.default_rng(seed % 2**64), is_first.cumsum() - 1
    penalty = _L2_PENALTY_TIMES_ROWS / max(len(labels), 100_000)
    classifier = MLPClassifier(
        _HIDDEN_SIZES, max_iter=1, shuffle=False, random_state=seed % 2**32, warm_start=True
    )
    buffer = np.empty_like(features)  # Every step reuses its first pages, and the rest are never touched.
    for step, learning_rate in enumerate(_LEARNING_RATES):
        if step % _STEPS_PER_EPOCH == 0:
            steps = rng.integers(_STEPS_PER_EPOCH, size=queries[-1] + 1)[queries]
        rows = rng.permutation(np.flatnonzero(steps == step % _STEPS_PER_EPOCH))
        step_features, step_weights = features.take(rows, 0, buffer[: len(rows)], "clip"), weights[rows]
        if step:
            predicted = classifier.predict_proba(step_features)[:, 1].astype(np.float64).clip(1e-6, 1 - 1e-6)
            if step < len(_LEARNING_RATES) - _CALIBRATION_STEP_COUNT:
                odds = predicted / (1 - predicted)
                step_weights = _discount_query_effects(odds, labels[rows], step_weights, queries[rows])
            step_weights *= _compute_rank_weights(predicted, queries[rows])
        batch_size = min(_BATCH_SIZE, len(rows) // _MIN_BATCHES_PER_STEP + 1)
        alpha = penalty * batch_size / _BATCH_SIZE  # scikit-learn divides it by the batch's weight.
        classifier.set_params(learning_rate_init=learning_rate, batch_size=batch_size, alpha=alpha)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            classifier.fit(step_features, labels[rows], step_weights)
    (first, second, third), biases = classifier.coefs_, classifier.intercepts_
    first = first / deviations[:, None]
    layers = first, biases[0] - means @ first, second, biases[1], third[:, 0], biases[2]
    return MLP(offsets, maxima, *(layer.astype(np.float32) for layer in layers))


def _standardize_features(features: np.ndarray) -> tuple[np.ndarray, ...]:
    """Transform `features` in place. Return the offsets, maxima, means and deviations that were applied."""
    sample, maxima = features[:: len(features) // 100_000 + 1], features.max(axis=0)
    positive_means = sample.sum(axis=0, dtype=np.float64) / np.maximum(np.count_nonzero(sample, axis=0), 1)
    offsets = np.where(positive_means, _OFFSET_SCALE * positive_means, 1).astype(np.float32)
    transform_features(features, offsets, maxima, features)  # This changes `sample` too.
    means, deviations = sample.mean(axis=0, dtype=np.float64), sample.std(axis=0, dtype=np.float64) + 0.1
    features -= means.astype(np.float32)
    features /= deviations.astype(np.float32)
    return offsets, maxima, means, deviations


def _compute_rank_weights(predicted: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Favour the rows that compete for their query's first ten positions.

    The weights follow from predictions rather than labels, so the probabilities stay calibrated.
    """
    order, ranks = (queries - predicted).argsort(), np.empty(len(queries))
    ranks[order] = rank_within_runs(queries[order])
    return 0.15 + 1 / (1 + ((ranks - 4.5) / 5) ** 2)


def _discount_query_effects(
    odds: np.ndarray, labels: np.ndarray, weights: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """Return the weights that give the gradient of a model with a further intercept for each query.

    That intercept absorbs how many tags a photo happens to get, so the MLP is spent on their order.
    """
    effects, penalty = np.zeros(queries.max() + 1), _QUERY_EFFECT_PENALTY
    for _ in range(3):  # Newton's method
        probabilities = 1 - 1 / (1 + odds * np.exp(effects)[queries])
        gradient = np.bincount(queries, weights * (probabilities - labels)) + penalty * effects
        curvature = np.bincount(queries, weights * probabilities * (1 - probabilities)) + penalty
        effects -= (gradient / curvature).clip(-1.5, 1.5)
    factors = np.exp(effects)[queries]
    return (weights * np.where(labels, 1, factors) * (1 + odds) / (1 + odds * factors)).astype(np.float32)
