"""FolkRank, LDA and PITF: each one's model file, and its scoring. See docs/baselines.md.

A file holds only public tag sets of shared tags, or factors that were fitted on those. `parameters` holds the
tuned values of the arguments of `score` that follow `query`.
"""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array, vstack
lazy from scipy.special import softmax

from tagspark.csr import build_binary_matrix
from tagspark.model.tables import find_sorted
from tagspark.scoring.batch import QueryBatch
from tagspark.scoring.sparse import EMPTY_VECTOR, SparseVector, sum_vectors

BASELINE_FILE = "{system}.baseline.arrows"

_FOLKRANK_TOLERANCE = 0.01
_INFERENCE_ROUND_COUNT = 10


type SparseMatrix = csr_array
"""An alias, since a field of this type would import SciPy with every `tagspark suggest`."""


class BaselineQuery(NamedTuple):
    """
    Attributes:
        user_id: None for an anonymous or forgotten user.
        own_sets: the user's whole profile, binary, with a column for each tag id up to the user's highest.
    """

    user_id: str | None
    input_tags: SparseVector
    own_sets: SparseMatrix
    forgotten_users: Set[str] = frozenset()

    @property
    def own_counts(self) -> SparseVector:
        return SparseVector.from_positive(self.own_sets.sum(axis=0))


@dataclass(frozen=True)
class FolkRank:
    """The folksonomy: the tag set in CSR row i belongs to `user_ids[owners[i]]`, and stands for a photo."""

    user_ids: Sequence[str]
    owners: np.ndarray
    indptr: np.ndarray
    tag_ids: np.ndarray
    parameters: np.ndarray

    def score(self, query: BaselineQuery, damping: float, user_weight: float) -> SparseVector:
        """Spread weight over the other users' public sets and the query user's whole profile.

        Spreading is linear, so the difference of the runs with and without the extra preference is one run
        on the difference of the preferences.
        """
        sets, owners = self._build_graph(query)
        transposed, sizes, user_count = sets.T, np.diff(sets.indptr), len(self.user_ids) + 1
        # The nodes are tags, sets and users. A (user, tag, set) triple adds two edges to each of its nodes.
        degrees = 2 * np.concatenate((sets.sum(axis=0), sizes, np.bincount(owners, sizes, user_count)))
        boundaries, is_node = np.cumsum(sets.shape[::-1]), degrees > 0
        preference = np.zeros(len(degrees))
        preference[query.input_tags.tag_ids] = (1 - user_weight) * _normalize(query.input_tags.values)
        preference[-1] = user_weight
        if not preference[is_node].any():
            return EMPTY_VECTOR
        weights = preference = _normalize(preference * is_node) - _normalize(is_node)
        inverse_degrees = damping / np.maximum(degrees, 1)
        for _ in range(math.ceil(math.log(_FOLKRANK_TOLERANCE, damping))):
            from_tags, from_sets, from_users = np.split(weights * inverse_degrees, boundaries)
            tag_sums, from_owners = sets @ from_tags, from_users[owners]
            to_users = np.bincount(owners, tag_sums + sizes * from_sets, user_count)
            spread = transposed @ (from_sets + from_owners), tag_sums + sizes * from_owners, to_users
            weights = preference + np.concatenate(spread)
        # The paper ranks negative differences too, and only positive scores are suggested.
        return SparseVector.from_positive(
            ((1 - damping) * (weights - weights.min()) * is_node)[: sets.shape[1]]
        )

    def _build_graph(self, query: BaselineQuery) -> tuple[csr_array, np.ndarray]:
        """Return the set-by-tag matrix and each row's owner. The query user is the last user."""
        hidden_rows = (
            find_sorted(self.user_ids, user_id) for user_id in {query.user_id or "", *query.forgotten_users}
        )
        is_kept = ~np.isin(self.owners, [row for row in hidden_rows if row is not None])
        own_count, column_count = query.own_sets.shape
        sets = vstack((build_binary_matrix(self.indptr, self.tag_ids, column_count)[is_kept], query.own_sets))
        return sets, np.append(self.owners[is_kept], np.full(own_count, len(self.user_ids)))


@dataclass(frozen=True)
class Lda:
    tag_probabilities: np.ndarray
    """(tag_count, topic_count) float32: P(tag | topic)."""
    topic_probabilities: np.ndarray
    """(topic_count,): P(topic)."""
    parameters: np.ndarray

    def score(self, query: BaselineQuery, prior_weight: float, profile_weight: float) -> SparseVector:
        user_mixture = self._infer_mixture(query.own_counts, self.topic_probabilities)
        mixture = self._infer_mixture(query.input_tags, prior_weight * user_mixture)
        return _mix_with_profile(self.tag_probabilities @ mixture.astype(np.float32), query, profile_weight)

    def _infer_mixture(self, tags: SparseVector, prior: np.ndarray) -> np.ndarray:
        """Return P(topic | tags) by expectation maximisation. `prior` has each topic's pseudo-count."""
        tag_ids, counts = tags.truncate(len(self.tag_probabilities))
        likelihoods, mixture = self.tag_probabilities[tag_ids].astype(np.float64), _normalize(prior)
        for _ in range(_INFERENCE_ROUND_COUNT):
            mixture = _normalize(prior + mixture * (counts / (likelihoods @ mixture) @ likelihoods))
        return mixture


@dataclass(frozen=True)
class Pitf:
    user_ids: Sequence[str]
    user_factors: np.ndarray
    """(user_count, factor_count) float32."""
    input_factors: np.ndarray
    """(tag_count, factor_count): a photo's factors are the mean of those of its input tags."""
    tag_factors: np.ndarray
    """(tag_count, 2 * factor_count): for the user, then for the photo."""
    parameters: np.ndarray

    def score(self, query: BaselineQuery, profile_weight: float) -> SparseVector:
        tag_ids, weights = query.input_tags.truncate(len(self.tag_factors))
        row = None if query.user_id is None else find_sorted(self.user_ids, query.user_id)
        user = self._mean_user_factors if row is None else self.user_factors[row]
        logits = self.tag_factors @ np.append(user, _normalize(weights) @ self.input_factors[tag_ids]).astype(
            np.float32
        )
        return _mix_with_profile(
            softmax(logits.astype(np.float64)) if len(logits) else logits, query, profile_weight
        )

    @cached_property
    def _mean_user_factors(self) -> np.ndarray:
        return self.user_factors.sum(axis=0) / max(len(self.user_factors), 1)


type Baseline = FolkRank | Lda | Pitf
BASELINES: dict[str, type[Baseline]] = {"folkrank": FolkRank, "lda": Lda, "pitf": Pitf}


def score_baseline(name: str, batch: QueryBatch) -> list[SparseVector]:
    model, results = batch.model, []
    baseline = model.load_table(BASELINES[name], BASELINE_FILE.format(system=name))
    for context in batch.contexts:
        profile, user_id = context.history.profile, context.query.user_id
        column_count = model.tag_count + len(profile.unshared_tags)
        own_sets = build_binary_matrix(
            profile.indptr, profile.tag_ids[profile.local_tag_indices], column_count
        )
        user_id = None if user_id in model.forgotten_users else user_id
        query = BaselineQuery(user_id, context.input_tags, own_sets, model.forgotten_users)
        results.append(baseline.score(query, *baseline.parameters))
    return results


def _mix_with_profile(probabilities: np.ndarray, query: BaselineQuery, profile_weight: float) -> SparseVector:
    """Interpolate with P(tag | user). Only that reaches the user's unshared tags, which have no factors."""
    counts = query.own_counts
    own = SparseVector(counts.tag_ids, profile_weight * _normalize(counts.values))
    return sum_vectors(
        [SparseVector.from_positive((1 - profile_weight) * probabilities.astype(np.float64)), own]
    )


def _normalize(weights: np.ndarray) -> np.ndarray:
    return weights / (weights.sum() or 1)
