"""Runs `refresh` and `recommend` on a standalone cluster against HDFS and S3, and compares with local mode.

    "$(scripts/setup.sh spark)" scripts/check_cluster.py

All servers run on loopback. The dump is `hdfs:///dumps`. Local mode keeps its work directory on S3 and writes
its output to HDFS; the cluster does the reverse. The cluster's two workers have a Python without tagspark or
its dependencies, and one executor is killed during fitting and another during scoring.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
import venv
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import servers
from harness import SMALL_MODEL, SUBMIT, assert_that, start_process, wait_until, write_dump

from tagspark import Suggester
from tagspark.cli import main as run_job
from tagspark.spark.session import LazySession
from tagspark.storage.filesystem import files_for

# An executor is killed between the ends of these two stages. `refresh` logs a title when its stage ends.
STAGE_TITLES_BY_PHASE = {
    "fitting": ("Finding the shared vocabulary", "Counting pairs of tags"),
    "scoring": ("Training the ranker", "Scoring"),
}
SETTINGS = [
    *SMALL_MODEL,
    "--set=build.systems=ranked,similar-users",
    "--set=evaluate.systems=ranked,similar-users",
    "--set=evaluate.effort_queries=0",
    "--set=evaluate.export_training=false",
]
HDFS, S3 = "hdfs://", f"s3a://{servers.BUCKET}"
DUMPS, QUERIES = f"{HDFS}/dumps", f"{S3}/queries.jsonl"
SMALL_FILE_COUNT = 100


def to_options(properties: dict[str, str]) -> list[str]:
    return [f"--conf={key}={value}" for key, value in properties.items()]


def get_hadoop_file(session: LazySession, uri: str) -> tuple[Any, Any]:
    """Return Hadoop's FileSystem and Path, to inspect storage independently of tagspark."""
    path = session()._jvm.org.apache.hadoop.fs.Path(uri)
    return path.getFileSystem(session()._jsc.hadoopConfiguration()), path


def check_atomic_hdfs_write(session: LazySession) -> None:
    uri = f"{HDFS}/atomic/forget.txt"
    files, (system, path) = files_for(uri, session), get_hadoop_file(session, uri)
    files.write(uri, b"old")
    try:
        files.upload("/proc/self/mem", uri)  # opens, then fails on the first read
    except OSError:
        assert_that(files.read(uri) == b"old", "a failed write on HDFS keeps the old content")
    else:
        raise SystemExit("FAILED: the upload was expected to fail")
    files.write(uri, b"new")
    assert_that(
        len(system.listStatus(path.getParent())) == 1 and files.read(uri) == b"new", "a write replaces it"
    )


def check_small_files(session: LazySession, work: Path) -> None:
    for index in range(SMALL_FILE_COUNT):
        photo = {"photo_id": index, "user_id": "ana", "tags": ["beach"]}
        files_for(S3, session).write(f"{S3}/small/{index}.jsonl", json.dumps(photo).encode())
    statistics = get_hadoop_file(session, S3)[0].getStorageStatistics()
    initial_count = statistics.getLong("object_list_request")
    run_job(["ingest", f"{S3}/small", "--work", str(work)])
    request_count = statistics.getLong("object_list_request") - initial_count
    assert_that(0 < request_count < 20, f"{SMALL_FILE_COUNT} files on S3 take {request_count} LIST requests")


def kill_executor(worker_pid: int, worker_directory: Path, job: subprocess.Popen[bytes]) -> None:
    """Kill the worker's executor during a task, once it has finished others and so holds their output."""

    def count_tasks(event: str) -> int:
        logs = worker_directory.glob("app-*/*/stderr")
        return sum(len(re.findall(rf"Executor: {event} task", log.read_text())) for log in logs)

    minimum = count_tasks("Finished") + 2
    wait_until(lambda: minimum <= count_tasks("Finished") < count_tasks("Running"), "a running task", job)
    os.kill(int(subprocess.check_output(["pgrep", "-P", str(worker_pid), "java"])), signal.SIGKILL)


def run_on_cluster(directory: Path, storage_properties: dict[str, str]) -> None:
    venv.create(directory / "bare", symlinks=True)
    environment = os.environ | {"SPARK_LOCAL_IP": servers.HOST, "XDG_CACHE_HOME": str(directory / "cache")}
    properties = storage_properties | {
        "spark.pyspark.python": str(directory / "bare" / "bin" / "python"),
        "spark.executor.cores": "1",
        "spark.executor.memory": "2g",
        "spark.executor.extraJavaOptions": servers.JAVA_OPTIONS,
        "spark.sql.shuffle.partitions": "2",
        "spark.ui.enabled": "false",
    }
    with ExitStack() as stack:
        url, worker_pids = servers.start_spark_cluster(stack, directory / "spark")
        properties_file = SUBMIT.parent / "conf" / "standalone.conf"
        submit = [SUBMIT, "--pack-dependencies", "--properties-file", properties_file, "--master", url]
        submit += to_options(properties)
        refresh, log = ["refresh", DUMPS, "--work", f"{HDFS}/tags", *SETTINGS], directory / "refresh.log"
        output = stack.enter_context(log.open("wb"))
        stack.callback(lambda: print(log.read_text(), flush=True))
        with start_process(*submit, *refresh, env=environment, stdout=output, stderr=output) as job:
            for index, (phase, (start_title, end_title)) in enumerate(STAGE_TITLES_BY_PHASE.items()):
                wait_until(lambda title=start_title: f"{title} (" in log.read_text(), repr(start_title), job)
                kill_executor(worker_pids[index], directory / "spark" / f"worker-{index}", job)
                assert_that(f"{end_title} (" not in log.read_text(), f"an executor is killed during {phase}")
            assert_that(job.wait() == 0, "refresh succeeds on the cluster")
        assert_that(log.read_text().count("exited with code 137") == 2, "the driver lost both executors")
        for _, end_title in STAGE_TITLES_BY_PHASE.values():
            assert_that(f"{end_title} (" in log.read_text(), f"refresh has the stage {end_title!r}")
        recommend = ["recommend", "--work", f"{HDFS}/tags", "--queries", QUERIES, "--out", f"{S3}/out"]
        subprocess.run([*submit, *recommend], env=environment, check=True)


def are_suggestions_close(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """Allow 1% of the tags to differ: float32 sums in another order swap near-ties at the last rank."""
    by_rank = first.merge(second, on=["query_id", "rank"])
    by_tag = first.merge(second, on=["query_id", "tag"])
    return 0 < len(first) == len(second) == len(by_rank) <= len(by_tag) / 0.99 and all(
        np.allclose(pairs["score_x"], pairs["score_y"], rtol=1e-3, atol=1e-6) for pairs in (by_rank, by_tag)
    )


def compare_results(session: LazySession, directory: Path, queries: list[dict[str, Any]]) -> None:
    local, cluster = (
        json.loads(files_for(root, session).read(f"{root}/tags/results/refresh.json")) for root in (S3, HDFS)
    )
    assert_that(cluster["counts"] == local["counts"], f"the counts equal local mode's: {cluster['counts']}")
    differences = pd.Series(cluster["quality"]["precision"]) - pd.Series(local["quality"]["precision"])
    assert_that((differences.abs() < 0.002).all(), f"P@5 equals local mode's for {list(differences.index)}")
    expected, actual = (session().read.parquet(f"{root}/out").toPandas() for root in (HDFS, S3))
    assert_that(
        are_suggestions_close(actual, expected), f"the {len(expected):,} suggestions equal local mode's"
    )

    for uri in f"{HDFS}/tags", f"{HDFS}/out":
        system, path = get_hadoop_file(session, uri)
        assert_that(system.getFileStatus(path).getPermission().toShort() == 0o700, f"{uri} has mode 0700")
    times = {Path(info.path).name: info.modified for info in files_for(S3, session).walk(f"{S3}/out")}
    assert_that(times["_SUCCESS"] == max(times.values()), "_SUCCESS is the last file to appear on S3")

    run_job(["fetch", str(directory / "serving"), "--work", f"{HDFS}/tags"])
    suggester = Suggester.open(directory / "serving")
    fetched = [
        {"query_id": query["query_id"], "rank": rank, "tag": suggestion.tag, "score": suggestion.score}
        for query in queries
        for rank, suggestion in enumerate(suggester.suggest(query["user_id"], query["tags"], top=20), 1)
    ]
    assert_that(are_suggestions_close(pd.DataFrame(fetched), expected), "the fetched model gives them too")


def check_cluster(stack: ExitStack, directory: Path) -> None:
    properties = servers.start_hdfs(stack, directory / "hdfs") | servers.start_minio(
        stack, directory / "minio"
    )
    properties["spark.driver.extraJavaOptions"] = servers.JAVA_OPTIONS
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ["PYSPARK_SUBMIT_ARGS"] = shlex.join([*to_options(properties), "pyspark-shell"])
    session = stack.enter_context(LazySession("tagspark cluster check"))
    session()  # `run_job` reuses it
    del os.environ["PYSPARK_SUBMIT_ARGS"]

    queries = write_dump(directory / "dump", seed=1)
    for path in (directory / "dump").iterdir():
        files_for(DUMPS, session).upload(path, f"{DUMPS}/{path.name}")
    files_for(QUERIES, session).write(
        QUERIES, "".join(f"{json.dumps(query)}\n" for query in queries).encode()
    )

    check_atomic_hdfs_write(session)
    check_small_files(session, directory / "small")
    run_job(["refresh", DUMPS, "--work", f"{S3}/tags", *SETTINGS])
    run_job(["recommend", "--work", f"{S3}/tags", "--queries", QUERIES, "--out", f"{HDFS}/out"])
    run_on_cluster(directory, properties)
    compare_results(session, directory, queries)


if __name__ == "__main__":
    servers.require_installed()
    with tempfile.TemporaryDirectory(prefix="tagspark-cluster-") as temporary_directory, ExitStack() as stack:
        check_cluster(stack, Path(temporary_directory))
