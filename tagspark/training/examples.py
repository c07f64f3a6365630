"""Labelled queries run through a model: each blend's hits at each λ."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tagspark import schemas
from tagspark.inference.batches import map_query_batches
from tagspark.schemas import DEPTH
from tagspark.scoring.batch import QueryBatch
from tagspark.scoring.blends import blend_scores, compute_blend_inputs
from tagspark.scoring.context import QueryContext
from tagspark.scoring.registry import System
from tagspark.scoring.sparse import SparseVector, find_top_k_with_ties
from tagspark.scoring.top_k import select_top_k
from tagspark.spark.dataframes import create_dataframe
from tagspark.spark.model_files import StoredModel
from tagspark.training.holdout import LabelledQuery


class RankingExample(NamedTuple):
    """
    Attributes:
        novel_tags: the ground-truth tags that the user has never used.
        blend_hits: by blend, (len(neighbour_weights), DEPTH): whether the suggestion is in the ground truth.
    """

    novel_tags: list[str]
    blend_hits: dict[str, np.ndarray]


def collect_examples(
    model: StoredModel,
    queries: Sequence[LabelledQuery],
    systems: Sequence[System],
    neighbour_weights: Sequence[float],
) -> list[RankingExample]:
    """Return an example for each query, in order. One pass serves every blend in `systems`."""
    if not queries:
        return []
    systems = [system for system in systems if system.is_blend]
    frame = create_dataframe(model.spark, queries, schemas.LABELLED_QUERIES)
    build = partial(_build_examples, systems, neighbour_weights)
    parts = map_query_batches(model, frame, systems, build, schemas.RANKING_EXAMPLES)
    examples = {}
    for row in (row for part in parts for row in part.toArrow().to_pylist()):
        hits = np.array(row["blend_hits"], bool).reshape(len(systems), len(neighbour_weights), DEPTH)
        hits_by_blend = {system.name: values for system, values in zip(systems, hits, strict=True)}
        examples[row["query_id"]] = RankingExample(row["novel_tags"], hits_by_blend)
    return [examples[query["query_id"]] for query in queries]


def _build_examples(
    systems: Sequence[System], neighbour_weights: Sequence[float], batch: QueryBatch
) -> pa.Table:
    blend_inputs = [compute_blend_inputs(system.neighbours, batch) for system in systems if system.neighbours]
    rows = []
    for index, context in enumerate(batch.contexts):
        ground_truth = context.history.find_tag_ids(context.query.ground_truth_tags)
        used_tags = context.history.get_tags(ground_truth[context.find_local_indices(ground_truth)[0]])
        top_ids = np.full((len(blend_inputs), len(neighbour_weights), DEPTH), -1)
        for blend, inputs in enumerate(blend_inputs):
            for row, (tag_ids, _) in enumerate(_rank_blend(context, inputs[index], neighbour_weights)):
                top_ids[blend, row, : len(tag_ids)] = tag_ids
        rows.append(
            {
                "query_id": context.query.query_id,
                "novel_tags": sorted(context.query.ground_truth_tags.difference(used_tags)),
                "blend_hits": (top_ids.reshape(-1, 1) == ground_truth).any(axis=1),
            }
        )
    return pa.Table.from_pylist(rows)


def _rank_blend(
    context: QueryContext, inputs: SparseVector, neighbour_weights: Sequence[float]
) -> list[SparseVector]:
    blends = (blend_scores(inputs, weight) for weight in neighbour_weights)
    return [
        select_top_k(context, scores.select(find_top_k_with_ties(scores.values, DEPTH)), DEPTH)
        for scores in blends
    ]
