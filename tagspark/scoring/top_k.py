"""From a system's scores to suggestions: filter, order, cut, label and explain."""

import itertools
from numbers import Integral

import numpy as np
import pyarrow as pa

from tagspark.csr import compute_indptr, compute_row_indices, rank_within_runs, take_rows
from tagspark.errors import InputError
from tagspark.scoring.batch import QueryBatch, Ranking
from tagspark.scoring.context import QueryContext
from tagspark.scoring.explanations import explain_tags
from tagspark.scoring.query import Query
from tagspark.scoring.ranked.scorer import rank_queries
from tagspark.scoring.registry import RANKED, System
from tagspark.scoring.sparse import SparseVector, find_top_k, round_for_tie_break


def check_top(top: int) -> None:
    if not isinstance(top, Integral) or top < 1:
        raise InputError(f"top must be a whole number, at least 1, not {top!r}")


def rank_batch(batch: QueryBatch, system: System, top: int, explain: bool = False) -> list[Ranking]:
    if system.scorer is None:
        return list(rank_queries(batch, top, explain))
    rankings = []
    for index, (context, scores) in enumerate(zip(batch.contexts, system.scorer(batch), strict=True)):
        tag_ids, values = select_top_k(context, scores, top)
        tags = context.history.get_tags(tag_ids)
        is_own, local_indices = context.find_local_indices(tag_ids)
        spellings, shared_labels = context.history.profile.spellings, batch.model.vocabulary.labels
        own_labels = (spellings[local_index] for local_index in local_indices.tolist())
        labels = [
            (next(own_labels) if own else shared_labels[tag_id]) or tag
            for tag, tag_id, own in zip(tags, tag_ids.tolist(), is_own.tolist(), strict=True)
        ]
        rounded_scores = [float(f"{value:.10g}") for value in values.tolist()]
        reasons: list = _explain_ranking(batch, index, system, tag_ids) if explain else [None] * len(tags)
        rankings.append(Ranking(tags, labels, rounded_scores, reasons, (~is_own).tolist()))
    return rankings


def build_suggestion_table(
    batch: QueryBatch, system: System, top: int, explain: bool = False, min_score: float = 0
) -> pa.Table:
    """Return the batch's rows of `schemas.SUGGESTIONS`, with each query's `user_id` and `photo_id`."""
    distinct, distinct_rows = _deduplicate_queries(batch, system, explain)
    rankings = rank_batch(distinct, system, top, explain) if batch.queries else []
    types = pa.string(), pa.string(), pa.float64(), pa.string(), pa.bool_()
    columns = {
        name: pa.array(
            list(itertools.chain.from_iterable(ranking[index] for ranking in rankings)), types[index]
        )
        for index, name in enumerate(("tag", "label", "score", "reason", "novel"))
    }
    indptr = compute_indptr(np.array([len(ranking.tags) for ranking in rankings], int))
    indptr, rows = take_rows(indptr, np.arange(indptr[-1]), distinct_rows)
    query_rows = compute_row_indices(indptr)
    ids = {
        "query_id": [query.query_id for query in batch.queries],
        "user_id": [query.user_id for query in batch.queries],
        "photo_id": [query.context.photo_id for query in batch.queries],
    }
    table = pa.table(
        {
            "system": pa.repeat(system.name, len(rows)),
            "rank": (rank_within_runs(query_rows) + 1).astype(np.int32),
        }
        | {name: pa.array(values, pa.string()).take(query_rows) for name, values in ids.items()}
        | {name: column.take(rows) for name, column in columns.items()}
    )
    return table.filter(table["score"].to_numpy() >= min_score) if min_score else table


def _deduplicate_queries(batch: QueryBatch, system: System, explain: bool) -> tuple[QueryBatch, np.ndarray]:
    """Return a batch of the distinct queries, and each query's index in it.

    `ranked` gives one answer for a burst of photos, though not with the same reasons.
    """
    if system.neighbours:  # Spark has searched for each query of this batch.
        return batch, np.arange(len(batch.queries))
    indices: dict[tuple, int] = {}
    queries: list[Query] = []
    rows = []
    for query, history in zip(batch.queries, batch.histories, strict=True):
        if system.name == RANKED and not explain:
            hidden, context = history.find_burst(query.context)
        else:
            hidden, context = history.find_photo(query.context.photo_id), query.context
        inputs = frozenset(query.input_tags.items())
        key = history, hidden, inputs, query.excluded_tags, query.prefix, query.mask, context[:-1]
        rows.append(indices.setdefault(key, len(indices)))
        if len(indices) > len(queries):
            queries.append(query)
    return batch if len(queries) == len(rows) else QueryBatch(batch.model, queries), np.array(rows, int)


def _explain_ranking(batch: QueryBatch, index: int, system: System, tag_ids: np.ndarray) -> list[str]:
    reasons = {}
    if spec := system.neighbours:
        voters = "people who tag like you" if spec.space == "users" else "groups like your photos"
        reasons = dict.fromkeys(
            tag_ids[batch.get_votes(spec)[index].contains(tag_ids)].tolist(), f"used by {voters}"
        )
    return explain_tags(batch.contexts[index], system.evidence, tag_ids, reasons)


def select_top_k(context: QueryContext, scores: SparseVector, k: int) -> SparseVector:
    """Return the `k` highest positive scores that the query allows, highest first. Ties go by code point."""
    tag_ids, values = context.filter_candidates(scores.remove(context.excluded_tag_ids))
    shared_count = int(tag_ids.searchsorted(context.model.tag_count))
    indices = find_top_k(values[:shared_count], k)
    if shared_count < len(tag_ids):
        # Ids follow code point order among shared tags and among unshared ones, but not across the two.
        indices = np.concatenate((indices, shared_count + find_top_k(values[shared_count:], k)))
        negated_scores = (-round_for_tie_break(values[indices])).tolist()
        keys = zip(negated_scores, context.history.get_tags(tag_ids[indices]), indices.tolist(), strict=True)
        indices = np.array([index for _, _, index in sorted(keys)[:k]], int)
    return SparseVector(tag_ids[indices], round_for_tie_break(values[indices]))
