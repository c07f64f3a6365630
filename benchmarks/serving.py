"""`Suggester` against in-memory SciPy and against its own batches; `tagspark suggest` against its imports."""

import itertools
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array, hstack

from benchmarks.timing import EXECUTABLE, Results
from benchmarks.workload import Query, Workload, list_queries
from tagspark import Suggester
from tagspark.csr import build_binary_matrix
from tagspark.model.reader import Model
from tagspark.storage.workspace import Workspace

_QUERY_COUNT = 1000
_TOP = 20
_NEIGHBOUR_COUNT = 10
_EXPANSION_WEIGHT = 0.8
_SYSTEMS = ("similar-users", "ranked", "profile", "concept-users", "similar-groups", "concept-groups")


class SciPyBaseline:
    """similar-users, unsharded and decoded into memory, without cleaning, labels or tie-breaks.

    Args:
        query_user_ids: the users whose profiles are loaded.
    """

    def __init__(self, work_directory: Path, query_user_ids: Sequence[str]) -> None:
        model = Model.open(Workspace.open(str(work_directory)).require("model").directory, {})
        self.tags = model.vocabulary.tag_list
        self.tag_ids = {tag: tag_id for tag_id, tag in enumerate(self.tags)}
        self.idf = np.array(model.get_idf("users"))
        self.rows: dict[str, int] = {}
        self.pools: list[csr_array] = []
        matrices = []
        for shard in range(model.manifest.shard_count):
            if vectors := model.get_vectors("users", "binary", shard):
                matrices.append(vectors.matrix.T)
                self.rows |= {user_id: row for row, user_id in enumerate(vectors.entity_ids, len(self.rows))}
                pools = model.get_pools("users", shard)
                tag_sets = build_binary_matrix(pools.indptr, pools.tag_ids, len(self.tags))
                self.pools += [tag_sets[start:end] for start, end in itertools.pairwise(pools.set_indptr)]
        self.inverted_index = csr_array(hstack(matrices, format="csr"))
        self.profiles: dict[str, tuple[csr_array, np.ndarray, dict[str, int]]] = {}
        for user_id in set(query_user_ids):
            profile = model.get_profile(user_id)
            self.profiles[user_id] = (
                build_binary_matrix(profile.indptr, profile.local_tag_indices, len(profile.tag_ids)).copy(),
                profile.tag_ids.copy(),
                {tag: tag_id for tag_id, tag in enumerate(profile.unshared_tags, len(self.tags))},
            )

    def suggest_tags(self, user_id: str, tags: list[str]) -> list[tuple[str, float]]:
        """Return the tags and scores, highest first. All of `tags` must be in the user's profile."""
        tag_count, (tag_sets, profile_ids, unshared_ids) = len(self.tags), self.profiles[user_id]
        input_ids = [self.tag_ids[tag] for tag in tags if tag in self.tag_ids]
        unshared_input_ids = [unshared_ids[tag] for tag in tags if tag in unshared_ids]
        query = np.zeros(len(profile_ids))
        query[profile_ids.searchsorted(input_ids + unshared_input_ids)] = 1
        shared_ids = profile_ids[: profile_ids.searchsorted(tag_count)]
        search = np.zeros(tag_count)
        search[shared_ids] = (query + tag_sets.T @ (tag_sets @ query))[: len(shared_ids)]
        search[input_ids] /= _EXPANSION_WEIGHT
        unit_vector = self.idf[shared_ids] / (np.linalg.norm(self.idf[shared_ids]) or 1)
        postings = self.inverted_index[shared_ids].T
        weights = (postings @ unit_vector) * (postings @ search[shared_ids])
        if user_id in self.rows:
            weights[self.rows[user_id]] = 0
        votes = np.zeros(tag_count)
        for row in np.argpartition(-weights, _NEIGHBOUR_COUNT)[:_NEIGHBOUR_COUNT]:
            votes += self.pools[row].T @ (self.pools[row] @ search * weights[row])
        votes[input_ids] = 0
        candidates = np.flatnonzero(votes > 0)
        scores = votes[candidates] / self.idf[candidates]
        top = np.argpartition(-scores, _TOP)[:_TOP] if len(scores) > _TOP else np.arange(len(scores))
        return [(self.tags[candidates[index]], scores[index]) for index in top[np.argsort(-scores[top])]]


def measure_serving(workload: Workload) -> Results:
    """`suggest`, `suggest_batch` and a cold `tagspark suggest`, on a model of every system."""
    work_directory, table = workload.full_model.work_directory, workload.sample_queries(_QUERY_COUNT)
    suggester, queries = Suggester.open(work_directory), list_queries(table)
    baseline = SciPyBaseline(work_directory, table["user_id"].tolist())
    for user_id, tags in queries:
        actual = [suggestion.score for suggestion in suggester.suggest(user_id, tags, "similar-users", _TOP)]
        expected = [score for _, score in baseline.suggest_tags(user_id, tags)]
        np.testing.assert_allclose(actual, expected, rtol=1e-6)
    baseline_ms = time_queries(baseline.suggest_tags, queries)["median_ms"]
    yield {"task": "in-memory SciPy", "median_ms": baseline_ms}

    for system in _SYSTEMS:
        # This first pass pages in the model for both measurements.
        suggester.suggest_batch(table, system, _TOP)
        latency = measure_latency(suggester, system, queries)
        yield {"task": f"suggest, {system}", **latency, "time_ratio": latency["median_ms"] / baseline_ms}
        seconds = _time_call(partial(suggester.suggest_batch, table, system, _TOP))
        yield {
            "task": f"suggest_batch, {system}",
            "queries_per_second": len(table) / seconds,
            "speedup": len(table) / seconds / latency["queries_per_second"],
        }

    import_seconds = _time_process(sys.executable, "-c", "import numpy, scipy.sparse, pyarrow")
    user_id, tags = queries[0]
    for system in ("similar-users", "ranked"):
        seconds = _time_process(
            EXECUTABLE, "suggest", "--work", work_directory, "--system", system, "--user", user_id, *tags
        )
        yield {
            "task": f"cold suggest, {system}",
            "seconds": seconds,
            "baseline_seconds": import_seconds,
            "time_ratio": seconds / import_seconds,
        }


def measure_latency(suggester: Suggester, system: str, queries: Sequence[Query]) -> dict[str, float]:
    """Return median_ms, p99_ms and queries_per_second for one query at a time."""
    return time_queries(partial(suggester.suggest, system=system, top=_TOP), queries)


def time_queries(suggest: Callable[[str, list[str]], object], queries: Sequence[Query]) -> dict[str, float]:
    suggest(*queries[0])
    seconds = [_time_call(partial(suggest, *query)) for query in queries]
    median_ms, p99_ms = (np.percentile(seconds, [50, 99]) * 1000).tolist()
    return {"median_ms": median_ms, "p99_ms": p99_ms, "queries_per_second": len(queries) / sum(seconds)}


def _time_process(*command: object) -> float:
    """Return the median seconds of five runs."""
    run_command = partial(subprocess.run, list(map(str, command)), check=True, capture_output=True)
    return float(np.median([_time_call(run_command) for _ in range(5)]))


def _time_call(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start
