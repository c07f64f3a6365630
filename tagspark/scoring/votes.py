"""The tags that a query's neighbours vote for, through their public tag sets."""

import numpy as np

from tagspark.csr import build_binary_matrix, compute_indptr
from tagspark.model.reader import Model
from tagspark.scoring.neighbours import Neighbours
from tagspark.scoring.search_vectors import NeighbourSpec, SearchVectors
from tagspark.scoring.sparse import EMPTY_VECTOR, SparseVector

_MAX_DENSE_CELLS = 1 << 17


def compute_votes(
    model: Model, spec: NeighbourSpec, search: SearchVectors, neighbours: Neighbours
) -> list[SparseVector]:
    """Return each query's Σ F[e] · expand(P_e, s)."""
    pools = {shard: model.get_pools(spec.space, shard) for shard in set(neighbours.shards.tolist())}
    # For each neighbour: the offsets of its sets, and their concatenated tag ids. Both are views.
    offsets, tag_ids = [], []
    for shard, row in zip(neighbours.shards.tolist(), neighbours.rows.tolist(), strict=True):
        pool = pools[shard]
        first_set, end_set = pool.set_indptr[row : row + 2].tolist()
        offsets.append(pool.indptr[first_set : end_set + 1])
        tag_ids.append(pool.tag_ids[pool.indptr[first_set] : pool.indptr[end_set]])

    votes: list[SparseVector] = []
    query_count = len(neighbours.indptr) - 1
    block_size = _MAX_DENSE_CELLS // max(model.tag_count, 1) + 1
    for start in range(0, query_count, block_size):
        queries = range(start, min(start + block_size, query_count))
        voter_indptr = neighbours.indptr[start : queries.stop + 1]
        voters = slice(voter_indptr[0], voter_indptr[-1])
        if voters.start == voters.stop:
            votes += [EMPTY_VECTOR] * len(queries)
            continue
        entries, weights = np.concatenate(tag_ids[voters]), neighbours.weights[voters]
        indptr, set_counts = _concatenate_offsets(offsets[voters])
        # Each query has its own range of columns, so two products serve the whole block.
        search_tags = np.zeros((len(queries), model.tag_count))
        entry_indptr = indptr[compute_indptr(set_counts)[voter_indptr - voters.start]].tolist()
        for row, query in enumerate(queries):
            search_tags[row].put(*search.search_tags[query])
            entries[entry_indptr[row] : entry_indptr[row + 1]] += row * model.tag_count
        sets = build_binary_matrix(indptr, entries, search_tags.size)
        totals = sets.T @ (sets @ search_tags.ravel() * weights.repeat(set_counts))
        votes += map(SparseVector.from_positive, totals.reshape(search_tags.shape))
    return votes


def _concatenate_offsets(offsets: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the indptr of all the neighbours' sets, and each neighbour's number of sets."""
    set_counts = np.array(list(map(len, offsets))) - 1
    is_set = np.ones(set_counts.sum() + len(offsets) - 1, bool)
    is_set[(set_counts + 1).cumsum()[:-1] - 1] = False
    return compute_indptr(np.diff(np.concatenate(offsets))[is_set]), set_counts
