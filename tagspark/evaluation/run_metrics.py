"""Metrics of a run: one system's suggestions, as a pandas table with query_id, rank and tag.

`queries` has query_id and three list columns: `tags` (the input tags), `hidden` (the ground-truth tags) and
`novel` (the ground-truth tags that the user's training photos lack).
"""

from collections.abc import Set

import numpy as np
import pandas as pd

from tagspark.cleaning import Cleaning, clean_tag
from tagspark.evaluation.metrics import METRICS, Hits, Values, compute_precision, compute_recall
from tagspark.schemas import DEPTH

_CALIBRATION_DEPTH = _CALIBRATION_BIN_COUNT = 10


def match_tags(queries: pd.DataFrame, run: pd.DataFrame, column: str = "hidden") -> Hits:
    """Return, for each row of `run`, whether its tag is in `column` of its query."""
    tags_by_query = dict(zip(queries["query_id"], map(set, queries[column]), strict=True))
    rows = zip(run["query_id"].tolist(), run["tag"].tolist(), strict=True)
    return np.array([tag in tags_by_query[query_id] for query_id, tag in rows], dtype=bool)


def normalize_run(queries: pd.DataFrame, run: pd.DataFrame, cleaning: Cleaning) -> tuple[pd.DataFrame, int]:
    """Clean the tags of `run`, drop input tags and duplicates, and rank the rest in row order up to DEPTH.

    A tag that cleaning drops leaves its rank empty, so it counts as a miss.

    Returns:
        The normalised run, and the number of input tags and duplicates that were dropped.
    """
    tags = run["tag"].fillna("")
    rows = run.assign(tag=tags.map({tag: clean_tag(tag, cleaning) for tag in tags.unique()}))
    is_duplicate = rows.duplicated(["query_id", "tag"]) & (rows["tag"] != "")
    rows = rows[~(is_duplicate | match_tags(queries, rows, "tags"))]
    rows = rows.assign(rank=rows.groupby("query_id").cumcount() + 1)
    return rows[(rows["rank"] <= DEPTH) & (rows["tag"] != "")], len(run) - len(rows)


def build_rank_matrix(queries: pd.DataFrame, run: pd.DataFrame, values: np.ndarray) -> np.ndarray:
    """Scatter one value for each row of `run` into a (query_count, DEPTH) matrix. Empty ranks are 0."""
    matrix = np.zeros((len(queries), DEPTH), values.dtype)
    matrix[pd.Index(queries["query_id"]).get_indexer(run["query_id"]), run["rank"].to_numpy(int) - 1] = values
    return matrix


def compute_query_metrics(queries: pd.DataFrame, run: pd.DataFrame) -> dict[str, Values]:
    """Return every metric as a (query_count, DEPTH) matrix. A query without suggestions scores 0.

    `new_precision` and `new_recall` count only `novel` tags; `new_recall` is NaN for a query that has none.
    """
    columns = ("hidden", "novel")
    hits, novel_hits = (build_rank_matrix(queries, run, match_tags(queries, run, name)) for name in columns)
    label_counts, novel_counts = (queries[name].map(len).to_numpy(int) for name in columns)
    return {name: compute_metric(hits, label_counts) for name, compute_metric in METRICS.items()} | {
        "new_precision": compute_precision(novel_hits),
        "new_recall": compute_recall(novel_hits, np.where(novel_counts > 0, novel_counts, np.nan)),
    }


def compute_coverage(run: pd.DataFrame, vocabulary: Set[str]) -> list[float]:
    """Return, for k = 1 … DEPTH, the fraction of `vocabulary` that is in the top k of some query."""
    best_ranks = [rank for tag, rank in run.groupby("tag")["rank"].min().items() if tag in vocabulary]
    covered_counts = np.bincount(np.array(best_ranks, int), minlength=DEPTH + 1)[1:].cumsum()
    return (covered_counts / max(1, len(vocabulary))).tolist()


def compute_calibration(queries: pd.DataFrame, run: pd.DataFrame) -> list[dict[str, float]]:
    """Return the mean `score` and the hit rate of each query's top 10, in each non-empty bin of [0, 1]."""
    run, bin_count = run[run["rank"] <= _CALIBRATION_DEPTH], _CALIBRATION_BIN_COUNT
    outcomes = pd.DataFrame({"score": run["score"].to_numpy(float), "hit": match_tags(queries, run)})
    bins = outcomes.groupby((outcomes["score"] * bin_count).astype(int).clip(upper=bin_count - 1))
    summary = bins.agg(predicted=("score", "mean"), observed=("hit", "mean"), count=("hit", "size"))
    return summary.to_dict("records")
