"""The search vectors of a batch: all that the neighbour search needs, and all that Spark broadcasts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tagspark.model.manifest import Space
from tagspark.scoring.context import QueryContext
from tagspark.scoring.sparse import SparseRows, SparseVector, sum_vectors


class NeighbourSpec(NamedTuple):
    """One kind of neighbour search.

    Attributes:
        method: `similar` compares TF-IDF vectors and `concept` their projections.
        rank: the number of concepts; 0 for the other methods.
    """

    method: Literal["similar", "concept"]
    space: Space
    tf: str
    rank: int = 0


@dataclass(frozen=True)
class SearchVectors:
    """A row for each query, over shared tags only."""

    user_ids: Sequence[str]
    """Empty for an anonymous query."""
    input_tags: SparseRows
    search_tags: SparseRows
    profile_vectors: SparseRows
    """The distinct unit vectors u."""
    profile_rows: np.ndarray
    """Each query's row of `profile_vectors`."""
    concept_vectors: np.ndarray
    """Vᵀu * w: (query_count, rank) float32."""


def compute_search_vectors(contexts: Sequence[QueryContext], spec: NeighbourSpec) -> SearchVectors:
    """Return the search vectors of at least one query. Consecutive queries of one user share a u."""
    model = contexts[0].model
    input_tags = [context.input_tags.truncate(model.tag_count) for context in contexts]
    search_tags = [_compute_search_tags(context).truncate(model.tag_count) for context in contexts]
    profile_vectors: list[SparseVector] = []
    profile_rows = np.empty(len(contexts), np.int32)
    for row, (context, tags) in enumerate(zip(contexts, input_tags, strict=True)):
        vector = context.history.get_unit_vector(spec.space, spec.tf)
        if not vector.size:  # A user without a shared tag has u = g × IDF.
            weights = tags.values * model.get_idf(spec.space)[tags.tag_ids]
            vector = SparseVector.from_positive(weights, tags.tag_ids).normalize_l2()
        if not profile_vectors or vector is not profile_vectors[-1]:
            profile_vectors.append(vector)
        profile_rows[row] = len(profile_vectors) - 1

    concept_vectors = np.zeros((len(contexts), 0), np.float32)
    if spec.method == "concept":
        components = model.get_components(spec.space, spec.tf)[:, : spec.rank]
        # Normalised, so that no weight of an input tag can overflow single precision.
        concept_weights = _project([tags.normalize_l2() for tags in search_tags], components)
        if model.settings.concept.weight == "magnitude":
            concept_weights = np.abs(concept_weights)
        concept_vectors = _project(profile_vectors, components)[profile_rows] * concept_weights
        profile_vectors = []
    return SearchVectors(
        [context.query.user_id or "" for context in contexts],
        SparseRows.stack(input_tags),
        SparseRows.stack(search_tags),
        SparseRows.stack(profile_vectors),
        profile_rows,
        concept_vectors,
    )


def _compute_search_tags(context: QueryContext) -> SparseVector:
    """Return s = g + expand(P, g), with the input tags divided by the expansion weight."""
    tag_ids, values = sum_vectors([context.input_tags, context.expansion])
    values = values.copy()
    input_indices = tag_ids.searchsorted(context.input_tags.tag_ids)
    values[input_indices] /= context.model.settings.neighbours.expansion_weight
    return SparseVector(tag_ids, values)


def _project(vectors: Sequence[SparseVector], components: np.ndarray) -> np.ndarray:
    return np.array([vector.values.astype(np.float32) @ components[vector.tag_ids] for vector in vectors])
