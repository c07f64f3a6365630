"""The Spark session: reused where there is one, and otherwise started on first use."""

import logging
import os
import signal
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

lazy from pyspark import SparkContext
lazy from pyspark.errors import PySparkRuntimeError
lazy from pyspark.sql import SparkSession

from tagspark import progress
from tagspark.errors import InputError
from tagspark.spark.gateway import start_jvm
from tagspark.spark.properties import NO_CONNECT, reject_connect
from tagspark.spark.shipping import ship_package
from tagspark.spark.site import require_spark_version
from tagspark.storage.paths import literal_reader, spark_uri


class LazySession:
    """Call it to get the session. On leaving its `with` block, it stops only a session that it started.

    Args:
        app_name: the application's name, unless the user has set one.
        check: called once with the session, before its first use.
    """

    def __init__(self, app_name: str, check: Callable[[SparkSession], None] | None = None) -> None:
        self._app_name = app_name
        self._check = check
        self._spark: SparkSession | None = None
        self._owns_session = False

    @property
    def started(self) -> bool:
        return self._spark is not None

    def __call__(self) -> SparkSession:
        if self._spark is None:
            reject_connect({})
            self._spark = _get_existing_session() or self._start_session()
            prepare(self._spark)
            progress.watch(self._spark)
            if self._owns_session:
                threading.Thread(target=_start_workers, args=(self._spark,), daemon=True).start()
            if self._check:
                self._check(self._spark)
        return self._spark

    def _start_session(self) -> SparkSession:
        # PySpark has no public way to ask whether this process has a JVM or a context without a session.
        if context := SparkContext._active_spark_context:
            return SparkSession(context)
        has_jvm = SparkContext._gateway or "PYSPARK_GATEWAY_PORT" in os.environ
        with progress.track_stage("Starting Spark"):
            spark = SparkSession(SparkContext(gateway=None if has_jvm else start_jvm(self._app_name)))
        self._owns_session = True
        _silence_duplicate_logs()
        if threading.current_thread() is threading.main_thread():
            # PySpark's own handler calls into the JVM in the middle of the call that it interrupts.
            signal.signal(signal.SIGINT, signal.default_int_handler)
        return spark

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._spark is not None:
            progress.watch(None)
            if self._owns_session:
                with suppress(Exception):  # the JVM may have died
                    self._spark.stop()


def prepare(spark: SparkSession) -> None:
    """Reject Spark Connect and old versions of Spark, and ship tagspark to the executors."""
    if not isinstance(spark, SparkSession):
        raise InputError(NO_CONNECT)
    require_spark_version(spark.version, "this session")
    ship_package(spark)


def require_shared(spark: SparkSession, directory: Path) -> None:
    """Reject a local `directory` that the executors cannot read: each would write to its own disk."""
    ancestor = next(path for path in (directory, *directory.parents) if path.is_dir())
    if not os.access(ancestor, os.W_OK):
        return
    task_count = spark.sparkContext.defaultParallelism
    with tempfile.TemporaryDirectory(prefix=".tagspark-probe-", dir=ancestor) as probe_directory:
        Path(probe_directory).chmod(0o755)  # executors may run as another user
        for index in range(task_count):
            Path(probe_directory, str(index)).write_text("probe\n")
        lines = literal_reader(spark).option("ignoreMissingFiles", True).text(spark_uri(probe_directory))
        if len(lines.collect()) < task_count:
            raise InputError(
                f"the executors cannot see {directory}; give --work a URI (hdfs://, s3a://) or a shared mount"
            )


def _start_workers(spark: SparkSession) -> None:
    """Run an empty task, so that Python workers start while the driver imports and plans."""
    with suppress(Exception):  # the job's own tasks report any failure
        spark.range(1, numPartitions=1).mapInArrow(lambda batches: batches, "id long").collect()


def _get_existing_session() -> SparkSession | None:
    # On Databricks the JVM's session is the platform's, even before Python has attached to it.
    if "DATABRICKS_RUNTIME_VERSION" in os.environ:
        return SparkSession.builder.getOrCreate()
    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return None


def _silence_duplicate_logs() -> None:
    """PySpark and Py4J log the exceptions that they then raise, including KeyboardInterrupt."""
    for name in "DataFrameQueryContextLogger", "SQLQueryContextLogger":
        logging.getLogger(name).disabled = True
    logging.getLogger().addHandler(logging.NullHandler())
