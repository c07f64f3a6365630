"""Applies the ranker's MLP, with three matrix products."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tagspark.model.tables import MLP
from tagspark.scoring.ranked.features import CANDIDATE_FEATURE_COUNT, FEATURE_NAMES


def align_features(mlp: MLP, feature_names: Sequence[str]) -> MLP:
    """Return an MLP that reads `FEATURE_NAMES`, for one that was fitted on some of them, in any order."""
    columns = np.array([feature_names.index(name) if name in feature_names else -1 for name in FEATURE_NAMES])
    first_weights = mlp.first_weights[columns] * (columns >= 0)[:, None]
    return replace(mlp, offsets=mlp.offsets[columns], maxima=mlp.maxima[columns], first_weights=first_weights)


def predict_logits(mlp: MLP, features: np.ndarray, query_features: np.ndarray) -> np.ndarray:
    """Return (query_count, CANDIDATE_COUNT) logits for the arrays of `Candidates`.

    NumPy multiplies each query's matrix separately, so a query's result does not depend on its batch.
    """
    own, shared = slice(CANDIDATE_FEATURE_COUNT), slice(CANDIDATE_FEATURE_COUNT, None)
    features = transform_features(features, mlp.offsets[own], mlp.maxima[own])
    query_features = transform_features(query_features[:, None], mlp.offsets[shared], mlp.maxima[shared])
    hidden = features @ mlp.first_weights[own]
    hidden += query_features @ mlp.first_weights[shared] + mlp.first_biases
    hidden = np.maximum(hidden, 0, out=hidden) @ mlp.second_weights
    hidden += mlp.second_biases
    return np.maximum(hidden, 0, out=hidden) @ mlp.output_weights + mlp.output_biases


def transform_features(
    features: np.ndarray, offsets: np.ndarray, maxima: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """Clip to the range seen in training and compress long tails."""
    features = np.minimum(features, maxima, out=out)
    features += offsets
    return np.log(features, out=features)
