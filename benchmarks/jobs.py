"""Whole jobs, start-up included, against their baselines."""

import sys
import time
from functools import partial

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from scipy.sparse import vstack

from benchmarks.constants import SOURCE_SYSTEMS
from benchmarks.timing import Results, measure_command, submit_job
from benchmarks.workload import Workload, check_same_suggestions
from tagspark import schemas, stages
from tagspark.scoring.registry import RANKED
from tagspark.spark.dataframes import open_table_store, pack_lists
from tagspark.spark.model_files import StoredModel
from tagspark.spark.session import LazySession
from tagspark.training.svd import compute_svd

_BASELINE_QUERY_COUNT = 642
_SVD_RANKS = (100, 300)

_run_baseline_job = partial(measure_command, sys.executable, "-m", "benchmarks.baseline_jobs")


def measure_bulk(workload: Workload) -> Results:
    """`ingest`, `build` and `recommend` for similar-users, against DataFrame joins."""
    model = workload.similar_users_model
    table_directory, baseline_output = workload.allocate_path(), workload.allocate_path()
    baseline_seconds = _run_baseline_job("build", workload.dump, table_directory).seconds
    yield {
        "task": "ingest and build",
        "nonzeros": model.build.document["spaces"]["users"]["nonzeros"],
        "ingest_seconds": model.ingest.seconds,
        "build_seconds": model.build.seconds,
        "baseline_seconds": baseline_seconds,
        "speedup": baseline_seconds / (model.ingest.seconds + model.build.seconds),
    }

    query_file = workload.get_query_file(_BASELINE_QUERY_COUNT)
    seconds = _run_baseline_job("recommend", table_directory, query_file, baseline_output).document["seconds"]
    yield {"task": "DataFrame joins", "queries": _BASELINE_QUERY_COUNT, "seconds": seconds}
    is_shared_query = [("query_id", "in", pd.read_parquet(query_file)["query_id"].tolist())]
    for count in (20_000, 100_000):
        run, output_path = workload.run_recommend(model, "similar-users", workload.get_query_file(count))
        check_same_suggestions(
            pd.read_parquet(baseline_output), pd.read_parquet(output_path, filters=is_shared_query)
        )
        speedup = (count / run.seconds) / (_BASELINE_QUERY_COUNT / seconds)
        yield {"task": "recommend", "queries": count, **run.summarize(), "speedup": speedup}


def measure_systems(workload: Workload) -> Results:
    """`recommend` with each system, against similar-users, on 20,000 queries."""
    model, baseline_seconds = workload.full_model, None
    yield {"task": "build, every system", **model.build.summarize(), "spaces": model.build.document["spaces"]}
    for system in dict.fromkeys(("similar-users", RANKED, *SOURCE_SYSTEMS)):
        run, _ = workload.run_recommend(model, system, workload.get_query_file(20_000))
        baseline_seconds = baseline_seconds or run.seconds
        yield {"task": f"recommend, {system}", **run.compare_time(baseline_seconds)}


def measure_evaluation(workload: Workload) -> Results:
    """`evaluate` against `build`, for the source systems."""
    model = workload.build_model({"build.systems": SOURCE_SYSTEMS})
    run = submit_job(
        "evaluate", "--work", model.work_directory, settings={"evaluate.systems": SOURCE_SYSTEMS}
    )
    yield {"task": "evaluate", **run.compare_time(model.build.seconds)}


def measure_harmony(workload: Workload) -> Results:
    """`harmony` against `build` for similar-users."""
    model = workload.similar_users_model
    run = submit_job("harmony", "--work", model.work_directory)
    yield {"task": "harmony", **run.compare_time(model.build.seconds)}


def measure_small_inputs(workload: Workload) -> Results:
    """`demo`, and `evaluate` on a real corpus, against a minimal Spark job."""
    baseline_seconds = min(_run_baseline_job("minimal").seconds for _ in range(2))
    run = submit_job("demo", "--work", workload.allocate_path())
    yield {"task": "demo", **run.compare_time(baseline_seconds)}
    if dump := workload.real_dump:
        work_directory = workload.allocate_path()
        submit_job("ingest", dump, "--work", work_directory)
        run = submit_job("evaluate", "--work", work_directory)
        yield {"task": f"evaluate, {dump.name}", **run.compare_time(baseline_seconds)}


def measure_svd(workload: Workload) -> Results:
    """The two solvers on the users' matrix, in one warm session."""
    work_directory = workload.similar_users_model.work_directory
    with (
        LazySession("SVD benchmark") as session,
        open_table_store(session(), str(workload.allocate_path())) as store,
    ):
        model = stages.published(session(), str(work_directory))
        unit_vectors = store.write("unit_vectors", _read_unit_vectors(model))
        matrix = model.manifest.spaces["users"]

        def run_solver(solver: str, rank: int) -> tuple[float, float]:
            """Return the seconds, and the sum of the squared singular values."""
            settings = model.settings.with_overrides({"svd.solver": solver})
            start = time.perf_counter()
            svd = compute_svd(
                store, unit_vectors, (matrix.entity_count, model.manifest.tag_count), rank, settings
            )
            return time.perf_counter() - start, float((svd.singular_values**2).sum())

        for solver in ("sketch", "exact"):
            run_solver(solver, 2)  # Warms up the JVM and the Python workers.
        for rank in _SVD_RANKS:
            sketch_seconds, sketch_energy = run_solver("sketch", rank)
            exact_seconds, exact_energy = run_solver("exact", rank)
            yield {
                "task": f"SVD, rank {rank}",
                "nonzeros": matrix.nonzero_count,
                "sketch_seconds": sketch_seconds,
                "exact_seconds": exact_seconds,
                "speedup": exact_seconds / sketch_seconds,
                "energy_ratio": sketch_energy / exact_energy,
            }


def _read_unit_vectors(model: StoredModel) -> DataFrame:
    """Return the users' matrix as `schemas.UNIT_VECTORS`, with one partition per core."""
    reader = model.ship().open()
    loaded = (reader.get_vectors("users", "binary", shard) for shard in range(model.manifest.shard_count))
    shards = list(filter(None, loaded))
    matrix = vstack([shard.matrix for shard in shards], format="csr")
    columns = {
        "entity_id": [entity_id for shard in shards for entity_id in shard.entity_ids],
        "tag_ids": pack_lists(matrix.indptr, matrix.indices),
        "weights": pack_lists(matrix.indptr, matrix.data),
    }
    frame = model.spark.createDataFrame(pa.table(columns), schemas.UNIT_VECTORS)
    return frame.repartition(model.spark.sparkContext.defaultParallelism)
