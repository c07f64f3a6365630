"""Builders of small synthetic evaluations, for the tests that need no Spark."""

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from tagspark.config import Settings
from tagspark.evaluation.aggregation import summarize_run
from tagspark.evaluation.conditions import summarize_condition
from tagspark.evaluation.results import EvaluationResult, build_scores
from tagspark.evaluation.tables import EvaluationTables, write_parquet
from tagspark.storage.workspace import Workspace

SPECIAL_TAGS = [
    "<script>window.hacked=1</script>",
    "<img src=x onerror=window.hacked=1>",
    "=cmd()",
    "\"double\", 'single'",
    "שלום",
    "東京",
    "$x^2$",
    "100% cotton",
    "007",
]
SHARED_TAGS = [f"tag{index}" for index in range(40)]


def build_tables(ground_truth, runs, **query_columns):
    """`ground_truth` has a list of tags for each query, and `runs` has such lists for each system."""
    query_ids = [f"d1-q{index}" for index in range(len(ground_truth))]
    default_columns = {
        "query_id": query_ids,
        "user_id": [f"user{index}" for index in range(len(query_ids))],
        "photo_id": query_ids,
        "url": None,
        "public": True,
        "bucket": 0,
        "has_context": False,
        "tags": [["input"]] * len(query_ids),
        "hidden": ground_truth,
        "novel": [tags[:1] for tags in ground_truth],
    }
    rows = [
        (system, query_id, rank, tag, f"Label of {tag}", 1 / rank, not tag.startswith("secret"))
        for system, run in runs.items()
        for query_id, tags in zip(query_ids, run, strict=True)
        for rank, tag in enumerate(tags, 1)
    ]
    return EvaluationTables(
        pd.DataFrame(default_columns | query_columns).sort_values("query_id", ignore_index=True),
        pd.DataFrame(rows, columns=["system", "query_id", "rank", "tag", "label", "score", "shareable"]),
    )


def build_random_tables(seed, query_count=30, systems=("profile", "ranked", "similar-users")):
    rng = np.random.default_rng(seed)

    def sample_tag_lists(min_size, max_size):
        sizes = rng.integers(min_size, max_size + 1, query_count)
        return [rng.permutation(SPECIAL_TAGS + SHARED_TAGS)[:size].tolist() for size in sizes]

    runs = {system: sample_tag_lists(0, 20) for system in systems}
    return build_tables(sample_tag_lists(1, 25), runs, bucket=rng.integers(0, 4, query_count))


def score_tables(tables, systems=None, external_systems=()):
    """Return the results of `build_scores` for `systems`, by default those with any suggestion."""
    systems = systems or list(tables.suggestions["system"].unique())
    summary = pa.concat_tables(
        summarize_run(pa.table(tables.queries.assign(system=name)), pa.table(tables.get_run(name)))
        for name in systems
    )
    return build_scores(tables, summary, systems, set(SHARED_TAGS), external_systems)


def build_result(tables, systems=None, external_systems=(), **fields):
    scores, _ = score_tables(tables, systems, external_systems)
    fields |= dict.fromkeys(("version", "query_set_id", "report_path", "directory", "query_file"), "test")
    return EvaluationResult(**msgspec.structs.asdict(scores), settings=Settings().flat(), **fields)


def build_ranked_fields(tables):
    """Return the fields of a result that describe `ranked`."""
    conditions = [
        summarize_condition(tables.queries, tables.get_run("ranked"), count, True) for count in (2, 0)
    ]
    return {
        "ranked": {"serves": "retrieval", "notes": ["ranked serves its retrieval score"]},
        "conditions": conditions,
    }


def create_evaluated_workspace(directory, tables):
    """Create a work directory with the artifacts that `evaluate` would write."""
    workspace = Workspace.open(directory)
    photos = workspace.commit(workspace.begin("photos"), {"fingerprint": "test"})
    artifact = workspace.begin("evaluation")
    write_parquet(artifact, "queries", tables.queries)
    write_parquet(artifact, "suggestions", tables.suggestions)
    result = msgspec.to_builtins(build_result(tables))
    workspace.commit(artifact, {"photos": photos.id, "fingerprint": "test", "result": result})
    return workspace
