"""`python -m tagspark.cli.warm_up`: build a tiny model, so that later jobs start sooner.

That compiles the kernels, and archives the classes that local Spark loads. The archive is stored in the
Python environment, and later jobs map it instead of reading hundreds of jars.
"""

import os
import shlex
import tempfile
from importlib import metadata

from pyspark import SparkContext
from pyspark.sql import SparkSession

from tagspark import stages
from tagspark.corpus.synthetic import generate
from tagspark.spark.gateway import start_jvm
from tagspark.spark.java import require_java
from tagspark.spark.properties import CLASS_ARCHIVE

_SCALE = 0.0002


def archive_classes() -> None:
    versions_file = CLASS_ARCHIVE.with_suffix(".txt")
    versions = f"{metadata.version('pyspark')} {require_java()}"
    if CLASS_ARCHIVE.exists() and versions_file.exists() and versions_file.read_text() == versions:
        return
    CLASS_ARCHIVE.unlink(missing_ok=True)
    partial = CLASS_ARCHIVE.with_suffix(f".{os.getpid()}.partial")
    option = shlex.quote(f"-XX:ArchiveClassesAtExit={partial}")
    os.environ["PYSPARK_SUBMIT_ARGS"] = shlex.join(
        ["--conf", f"spark.driver.defaultJavaOptions={option}", "pyspark-shell"]
    )
    gateway = start_jvm("tagspark warm-up")
    with SparkSession(SparkContext(gateway=gateway)) as spark, tempfile.TemporaryDirectory() as directory:
        generate(spark, _SCALE).write.parquet(f"{directory}/photos")
        photos = spark.read.parquet(f"{directory}/photos")
        settings = {"svd.rank": 5, "ranker.queries": 100, "evaluate.per_bucket": 2, "evaluate.min_tags": 3}
        stages.evaluate(photos, f"{directory}/model", settings)
    gateway.proc.stdin.close()  # the JVM exits, and writes the archive as it does
    gateway.proc.wait()
    partial.replace(CLASS_ARCHIVE)
    versions_file.write_text(versions)


if __name__ == "__main__":
    archive_classes()
