"""Whole jobs of this checkout against those of an installed earlier release."""

import os
import shlex
import shutil
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from benchmarks.timing import (
    CHECKOUT,
    EXECUTABLE,
    Measurement,
    Results,
    format_settings,
    format_spark_options,
    measure_command,
)
from benchmarks.workload import Workload, check_same_suggestions, list_queries
from tagspark.spark.properties import CLASS_ARCHIVE

_QUERY_COUNT = 100_000
_RANKED_QUERY_COUNTS, _RELEASE_QUERY_COUNT = {False: 400_000, True: 100_000}, 8100
"""The former are without and with context."""
_RUN_COUNT, _RUN_LENGTH = 80, 100
_LATENCY_SCRIPT = """
import statistics, sys, time
import pyarrow.parquet
from tagspark import Suggester
suggester, seconds = Suggester.open(sys.argv[1]), []
for query in pyarrow.parquet.read_table(sys.argv[2]).drop_columns("query_id").to_pylist():
    start = time.perf_counter()
    suggester.suggest(query.pop("user_id"), **query)
    seconds.append(time.perf_counter() - start)
print(statistics.median(seconds))
"""
# With this property, release 0.1 runs in local mode the code that it runs on a cluster.
_CLUSTER_PATH_OPTIONS = format_spark_options({"spark.tagspark.sharedDisk": "false"})


def measure_release(workload: Workload) -> Results:
    """`ingest`, `build` and `recommend` for similar-users. A `speedup` above 1 favours this checkout."""
    assert workload.baseline_executable
    executable = workload.baseline_executable.absolute()
    _check_class_archives(executable)
    current, current_output = _run_jobs(workload, EXECUTABLE, {})
    for job, measurement in current.items():
        yield {"task": job, "version": "checkout", **measurement.summarize()}
    for version, options in {"release, local": [], "release, cluster path": _CLUSTER_PATH_OPTIONS}.items():
        variables = {"PYSPARK_SUBMIT_ARGS": shlex.join([*options, "pyspark-shell"])} if options else {}
        baseline, baseline_output = _run_jobs(workload, executable, variables)
        share = check_same_suggestions(pd.read_parquet(baseline_output), pd.read_parquet(current_output))
        for job, measurement in baseline.items():
            yield {
                "task": job,
                "version": version,
                **measurement.summarize(),
                "speedup": measurement.seconds / current[job].seconds,
                "memory_ratio": current[job].get_peak_memory() / measurement.get_peak_memory(),
            }
        yield {"task": "compare suggestions", "version": version, "equal_tag_share": share}


def measure_ranked(workload: Workload) -> Results:
    """`ranked` in bulk, one query at a time, and from a cold start, against the release."""
    release, checkout = _open_installations(workload)
    release_rate = release.measure_rate(workload.get_query_file(_RELEASE_QUERY_COUNT), workload)
    release_seconds = release.measure_latency(workload.get_query_file(2000))
    yield {"task": "release", "queries_per_second": release_rate, "median_ms": 1000 * release_seconds}
    for with_context, count in _RANKED_QUERY_COUNTS.items():
        run = checkout.run_recommend(workload, "--queries", workload.get_query_file(count, with_context))
        yield {"task": "recommend", "context": with_context} | _compare_rate(run, release_rate)
        seconds = checkout.measure_latency(workload.get_query_file(2000, with_context))
        yield {
            "task": "suggest",
            "context": with_context,
            "median_ms": 1000 * seconds,
            "speedup": release_seconds / seconds,
        }
    user_id, tags = list_queries(workload.sample_queries(1))[0]
    release_seconds, seconds = (
        statistics.median(side.run_job("suggest", "--user", user_id, *tags).seconds for _ in range(5))
        for side in (release, checkout)
    )
    yield {"task": "cold suggest", "seconds": seconds, "speedup": release_seconds / seconds}


def measure_collection(workload: Workload) -> Results:
    """`recommend` for the newest photos and for all, against the release on a sample of runs of photos."""
    release, checkout = _open_installations(workload)
    photos = pq.read_table(workload.dump, columns=["user_id", "tags", "posted_at"])
    # Consecutive photos share their owner, as they do in the release's batches for a whole collection.
    starts = np.random.default_rng(workload.seed).integers(len(photos) - _RUN_LENGTH, size=_RUN_COUNT)
    sample = photos.take((starts[:, None] + np.arange(_RUN_LENGTH)).ravel()).to_pandas()
    sample.reset_index(names="query_id")[["query_id", "user_id", "tags"]].to_parquet(
        path := workload.allocate_path().with_suffix(".parquet")
    )
    since = photos["posted_at"].to_pandas().quantile(0.95).isoformat()
    release_rate = release.measure_rate(path, workload)
    yield {"task": "release", "queries_per_second": release_rate}
    for task, arguments in {"the newest twentieth": ("--since", since), "all photos": ()}.items():
        yield {"task": task} | _compare_rate(checkout.run_recommend(workload, *arguments), release_rate)


def measure_small_jobs(workload: Workload) -> Results:
    """`demo`, and `evaluate` and then `build` on `--corpus`, against the release."""
    yield from _compare_jobs(workload, "demo", [("demo",)])
    if dump := workload.real_dump:
        yield from _compare_jobs(
            workload, "evaluate, then build", [("evaluate",), ("build",)], dump.absolute()
        )


def measure_refresh_against_release(workload: Workload) -> Results:
    yield from _compare_jobs(workload, f"refresh at scale {workload.scale:g}", [("refresh", workload.dump)])


def _compare_jobs(
    workload: Workload, task: str, jobs: Sequence[Sequence[object]], dump: Path | None = None
) -> Results:
    """Run `jobs` in a new work directory on each side, after an untimed `ingest` of `dump`."""
    assert workload.baseline_executable
    _check_class_archives(release := workload.baseline_executable.absolute())
    release_seconds = 0.0
    for version, executable in {"release": release, "checkout": EXECUTABLE}.items():
        side = _Installation(executable, workload.allocate_path())
        if dump:
            side.run_job("ingest", dump)
        runs = [side.run_job(*arguments) for arguments in jobs]
        shutil.rmtree(side.work_directory)
        seconds, memory = sum(run.seconds for run in runs), max(run.get_peak_memory() for run in runs)
        release_seconds = release_seconds or seconds
        yield {
            "task": task,
            "version": version,
            "seconds": seconds,
            "speedup": release_seconds / seconds,
            "peak_memory_gb": memory,
        }


class _Installation(NamedTuple):
    executable: Path
    work_directory: Path

    def run_job(self, *arguments: object) -> Measurement:
        return _run_isolated(
            self.executable, self.executable, *arguments, "--work", self.work_directory, "--json"
        )

    def build_ranked_model(self, dump: Path) -> None:
        self.run_job("ingest", dump)
        self.run_job("build", *format_settings({"build.systems": ["ranked"]}))

    def run_recommend(self, workload: Workload, *arguments: object) -> Measurement:
        return self.run_job("recommend", *arguments, "--out", workload.allocate_path())

    def measure_rate(self, query_file: Path, workload: Workload) -> float:
        """Return the queries a second of `recommend`, without its start-up time."""
        large, small = (
            self.run_recommend(workload, "--queries", path)
            for path in (query_file, workload.get_query_file(100))
        )
        return (large.document["queries"] - small.document["queries"]) / (large.seconds - small.seconds)

    def measure_latency(self, query_file: Path) -> float:
        """Return the median seconds of `Suggester.suggest`."""
        command = self.executable.with_name("python"), "-c", _LATENCY_SCRIPT, self.work_directory, query_file
        return float(_run_isolated(self.executable, *command).stdout)


def _open_installations(workload: Workload) -> tuple[_Installation, _Installation]:
    """Return the release and the checkout, each with a `ranked` model. The release's is cached."""
    assert workload.baseline_executable
    release = workload.baseline_executable.absolute()
    _check_class_archives(release)
    directory = workload.create_once(
        "-release", lambda path: _Installation(release, path).build_ranked_model(workload.dump)
    )
    checkout = _Installation(EXECUTABLE, workload.temporary_directory / "ranked")
    if not checkout.work_directory.exists():
        checkout.build_ranked_model(workload.dump)
    return _Installation(release, directory), checkout


def _compare_rate(run: Measurement, release_rate: float) -> dict[str, float]:
    rate = run.document["queries"] / run.seconds
    return {
        "queries": run.document["queries"],
        "queries_per_second": rate,
        "speedup": rate / release_rate,
    } | run.summarize()


def _run_isolated(
    executable: Path, *command: object, variables: Mapping[str, str] | None = None
) -> Measurement:
    """Run `command` without the variables that select another Python or tagspark than `executable`'s."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if "PYTHON" not in name and name != "PYSPARK_SUBMIT_ARGS"
    }
    environment |= {"PYTHONPATH": str(CHECKOUT)} if executable == EXECUTABLE else {}
    # Spark's Python workers import from the working directory, so it must not be the checkout.
    return measure_command(
        *command,
        environment=environment | dict(variables or {}),
        working_directory=Path(tempfile.gettempdir()),
    )


def _check_class_archives(executable: Path) -> None:
    """A class archive shortens the JVM's start, so both environments must have one, or neither."""
    archives = CLASS_ARCHIVE, executable.resolve().parents[1] / CLASS_ARCHIVE.name
    missing = [archive for archive in archives if not archive.exists()]
    if len(missing) == 1:
        raise click.UsageError(
            f"only one side has a JVM class archive; create {missing[0]} with that environment's "
            "`python -m tagspark.cli.warm_up` (tagspark.launch.warm_up in release 0.1)"
        )


def _run_jobs(
    workload: Workload, executable: Path, variables: dict[str, str]
) -> tuple[dict[str, Measurement], Path]:
    """Return each job's measurement, and the path of the suggestions. `variables` join the environment."""
    work_directory, output_path = workload.allocate_path(), workload.allocate_path()
    query_file = workload.get_query_file(_QUERY_COUNT)
    arguments_by_job: dict[str, list[object]] = {
        "ingest": [workload.dump],
        "build": [*format_settings({"build.systems": ["similar-users"]})],
        "recommend": ["--queries", query_file, "--out", output_path, "--system", "similar-users"],
    }
    measurements = {
        job: _run_isolated(
            executable, executable, job, *arguments, "--work", work_directory, "--json", variables=variables
        )
        for job, arguments in arguments_by_job.items()
    }
    return measurements, output_path
