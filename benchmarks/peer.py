"""`ranked` against the fastest outside recommender, `implicit`'s ALS. It needs the `rivals` extra."""

import time

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix, vstack
from threadpoolctl import threadpool_limits
lazy from implicit.cpu.als import AlternatingLeastSquares

from benchmarks.serving import measure_latency, time_queries
from benchmarks.timing import Results
from benchmarks.workload import Workload, list_queries
from tagspark import Suggester
from tagspark.model.reader import Model
from tagspark.storage.workspace import Workspace

_RANK, _TOP = 64, 20
_BULK_QUERY_COUNT, _SINGLE_QUERY_COUNT = 100_000, 2000
_BATCH_SIZE = 1000


def measure_peer(workload: Workload) -> Results:
    """ALS has the easier task: it answers in memory from stored user factors, and ignores the input tags."""
    built = workload.build_model({"build.systems": ["ranked"]})
    query_file = workload.get_query_file(_BULK_QUERY_COUNT)
    queries = pd.read_parquet(query_file)
    model = Model.open(Workspace.open(str(built.work_directory)).require("model").directory, {})
    rows, user_ids = pd.factorize(queries["user_id"])
    counts = csr_matrix(vstack([_count_shared_tags(model, user_id) for user_id in user_ids]))
    single_queries = list_queries(queries[:_SINGLE_QUERY_COUNT])
    with threadpool_limits(1, "blas"):  # `implicit` runs a thread on each core.
        als = AlternatingLeastSquares(_RANK, iterations=3, random_state=workload.seed)
        als.fit(counts, show_progress=False)

        def recommend_tags(users: object) -> object:
            return als.recommend(users, None, _TOP, filter_already_liked_items=False)

        start = time.perf_counter()
        for batch in np.array_split(rows, len(rows) // _BATCH_SIZE):
            recommend_tags(batch)
        als_rate = len(rows) / (time.perf_counter() - start)
        als_latency = time_queries(
            lambda user_id, _: recommend_tags(user_ids.get_loc(user_id)), single_queries
        )
    yield {"task": "ALS", "queries_per_second": als_rate, "median_ms": als_latency["median_ms"]}

    rate = len(rows) / workload.run_recommend(built, "ranked", query_file)[0].seconds
    yield {"task": "recommend", "queries_per_second": rate, "speedup": rate / als_rate}
    median_ms = measure_latency(Suggester.open(built.work_directory), "ranked", single_queries)["median_ms"]
    yield {"task": "suggest", "median_ms": median_ms, "speedup": als_latency["median_ms"] / median_ms}


def _count_shared_tags(model: Model, user_id: str) -> csr_matrix:
    """Return (1, tag_count): the number of the user's tag sets that have each shared tag."""
    profile, tag_count = model.get_profile(user_id), model.manifest.tag_count
    counts = np.bincount(profile.tag_ids[profile.local_tag_indices], minlength=tag_count)
    return csr_matrix(counts[:tag_count].astype(np.float32))
