"""The neighbour search: the entities with the highest positive F = S * R, where S = A u and R = A s."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tagspark.csr import compute_indptr, compute_row_indices, rank_within_runs, sort_unique
from tagspark.model.reader import Model
from tagspark.model.tables import VectorShard, find_sorted
from tagspark.scoring.search_vectors import NeighbourSpec, SearchVectors
from tagspark.scoring.sparse import (
    SparseRows,
    SparseVector,
    find_top_k,
    find_top_k_with_ties,
    round_for_tie_break,
)

# A concept similarity below this share of ‖s‖ is rounding noise, which a blend would scale up.
_CONCEPT_NOISE = 1e-6
_FIRST_PASS_SIZE = 64
_MAX_DENSE_CELLS = 1 << 18
# For fewer vectors than this, SciPy's product with a matrix is slower than one product with each.
_MIN_MATRIX_WIDTH = 5


@dataclass(frozen=True)
class Neighbours:
    """CSR arrays with a row for each query, highest weight first."""

    indptr: np.ndarray
    shards: np.ndarray
    rows: np.ndarray
    """Each neighbour's row in its shard."""
    weights: np.ndarray


def search_shard(model: Model, spec: NeighbourSpec, search: SearchVectors, shard: int) -> Neighbours:
    """Return each query's top neighbours in one shard: never the query user, nor a forgotten user."""
    rows, weights = [np.zeros(0, np.int32)], [np.zeros(0)]
    counts = np.zeros(len(search.profile_rows), int)
    if vectors := model.get_vectors(spec.space, spec.tf, shard):
        k, user_ids = model.settings.neighbours.count, list(search.user_ids)
        for queries in _split_by_user(search, len(vectors.entity_ids)):
            excluded_rows = []
            if spec.space == "users":
                own_row = find_sorted(vectors.entity_ids, user_ids[queries[0]])
                excluded_rows = model.get_forgotten_rows(shard) + ([] if own_row is None else [own_row])
            scores = _score_entities(vectors, spec, search, queries, excluded_rows, k)
            for query, query_scores in zip(queries, scores, strict=True):
                top_rows = find_top_k(query_scores, k)
                rows.append(top_rows)
                weights.append(query_scores[top_rows])
                counts[query] = len(top_rows)
    shards = np.full(counts.sum(), shard, np.int32)
    return Neighbours(compute_indptr(counts), shards, np.concatenate(rows), np.concatenate(weights))


def merge_neighbours(model: Model, spec: NeighbourSpec, shard_results: Sequence[Neighbours]) -> Neighbours:
    """Return each query's top neighbours over all shards. Ties go to the lower entity id."""
    if len(shard_results) == 1:
        return shard_results[0]
    queries = np.concatenate([compute_row_indices(result.indptr) for result in shard_results])
    shards, rows, weights = (
        np.concatenate([getattr(result, name) for result in shard_results])
        for name in ("shards", "rows", "weights")
    )
    rounded = round_for_tie_break(weights)
    order = np.lexsort((-rounded, queries))
    # Only tied neighbours need their ids.
    is_tie = (np.diff(rounded[order]) == 0) & (np.diff(queries[order]) == 0)
    tied = order[np.append(is_tie, False) | np.append(False, is_tie)] if len(order) else order
    entity_ids = np.zeros(len(order), np.dtypes.StringDType())
    entity_ids[tied] = [model.get_pools(spec.space, shards[index]).entity_ids[rows[index]] for index in tied]
    order = np.lexsort((entity_ids, -rounded, queries)) if len(tied) else order
    order = order[rank_within_runs(queries[order]) < model.settings.neighbours.count]
    counts = np.bincount(queries[order], minlength=len(shard_results[0].indptr) - 1)
    return Neighbours(compute_indptr(counts), shards[order], rows[order], weights[order])


def _split_by_user(search: SearchVectors, entity_count: int) -> Iterator[tuple[int, ...]]:
    """Yield runs of queries with the same u, and so of one user. A run's dense scores are bounded."""
    for _, run in itertools.groupby(range(len(search.profile_rows)), search.profile_rows.__getitem__):
        yield from itertools.batched(run, _MAX_DENSE_CELLS // entity_count + 1, strict=False)


def _score_entities(
    vectors: VectorShard,
    spec: NeighbourSpec,
    search: SearchVectors,
    queries: Sequence[int],
    excluded_rows: list[int],
    k: int,
) -> np.ndarray:
    """Return F for one user's queries: (len(queries), entity_count) float64."""
    search_tags = [search.search_tags[query] for query in queries]
    if spec.method == "concept":
        scores = _multiply(vectors, search_tags)
        scores[:, excluded_rows] = 0
        for row, query, tags in zip(scores, queries, search_tags, strict=True):
            row[:] = _score_concepts(vectors, search.concept_vectors[query], row, k) * np.linalg.norm(
                tags.values
            )
        return scores
    profile_vector = search.profile_vectors[search.profile_rows[queries[0]]]
    products = _multiply(vectors, [profile_vector, *search_tags])
    similarity, relevance = products[0], products[1:]
    similarity[excluded_rows] = 0
    return relevance * similarity


def _multiply(vectors: VectorShard, factors: Sequence[SparseVector]) -> np.ndarray:
    """Return A times each factor: (len(factors), entity_count). The factors share most columns of A."""
    stacked = SparseRows.stack(factors)
    tag_ids = sort_unique(stacked.tag_ids)
    columns, dense = vectors.matrix[:, tag_ids], np.zeros((len(factors), len(tag_ids)))
    dense[compute_row_indices(stacked.indptr), tag_ids.searchsorted(stacked.tag_ids)] = stacked.values
    if len(factors) < _MIN_MATRIX_WIDTH:
        return np.array([columns @ factor for factor in dense])
    return np.ascontiguousarray((columns @ dense.T).T)


def _score_concepts(
    vectors: VectorShard, concept_vector: np.ndarray, relevance: np.ndarray, k: int
) -> np.ndarray:
    """Return F, with S = (A V) concept_vector, for every entity that can be in the top `k`; else 0.

    S is at most the product of the two norms. The entities with the highest such bound give a threshold,
    and only those whose bound exceeds it need a dense product.
    """
    scores = np.zeros(len(relevance))
    bounds = relevance * vectors.projection_norms

    def score_rows(rows: np.ndarray) -> None:
        # Unlike BLAS, einsum sums each row in the same order wherever it is, so equal entities tie.
        similarity = np.einsum("ec,c->e", vectors.projections[rows, : len(concept_vector)], concept_vector)
        scores[rows] = np.where(similarity < _CONCEPT_NOISE, 0, similarity) * relevance[rows]

    first_rows = find_top_k_with_ties(bounds, max(_FIRST_PASS_SIZE, k))
    score_rows(first_rows)
    bounds[first_rows] = 0
    threshold = np.partition(scores[first_rows], -k)[-k] if len(first_rows) >= k else 0.0
    score_rows((bounds * (float(np.linalg.norm(concept_vector)) * 1.001) > threshold).nonzero()[0])
    return scores
