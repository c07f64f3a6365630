"""Times `build` and `recommend` on a standalone cluster with one and with two single-core workers.

    "$(scripts/setup.sh spark)" scripts/measure_cluster.py DUMP QUERIES

The cluster runs on loopback, and the work directory is local, as it would be on a shared mount.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import servers
from harness import SUBMIT, submit_job


def measure_cluster(stack: ExitStack, directory: Path, dump: str, queries: str) -> None:
    work = "--work", directory / "work"
    submit_job("ingest", dump, *work)
    url, _ = servers.start_spark_cluster(stack, directory / "spark")
    jobs = {
        "build": ["--set=build.systems=ranked"],
        "recommend": ["--queries", queries, "--out", str(directory / "suggestions")],
    }
    for worker_count in (1, 2):
        properties = {
            "spark.pyspark.python": sys.executable,
            "spark.cores.max": worker_count,
            "spark.default.parallelism": worker_count,
            "spark.executor.cores": 1,
            "spark.executor.memory": "2g",
            "spark.ui.enabled": "false",
        }
        submit = [SUBMIT, "--master", url, *(f"--conf={key}={value}" for key, value in properties.items())]
        for job, arguments in jobs.items():
            start_time = time.perf_counter()
            subprocess.run(
                [*submit, job, *arguments, *work],
                env=os.environ | {"SPARK_LOCAL_IP": servers.HOST},
                check=True,
            )
            seconds = round(time.perf_counter() - start_time, 1)
            print(json.dumps({"job": job, "workers": worker_count, "seconds": seconds}), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory(prefix="tagspark-cluster-") as temporary_directory, ExitStack() as stack:
        measure_cluster(stack, Path(temporary_directory), *sys.argv[1:])
