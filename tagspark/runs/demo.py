"""`demo`: generate a small corpus, and run everything on it."""

import os
import shlex
from concurrent.futures import ThreadPoolExecutor

from pyspark.sql import functions as F

from tagspark import progress
from tagspark.corpus.synthetic import generate, write_parquet
from tagspark.errors import InputError
from tagspark.runs import build, evaluate, harmony, ingest, stats
from tagspark.runs.job import Job, Outcome
from tagspark.runs.suggest import format_suggestions
from tagspark.storage.filesystem import local_path, spark_uri
from tagspark.suggester import Suggester

# Sized for the small corpus, so that the demo finishes quickly.
_DEFAULTS = {
    "svd.rank": 50,
    "svd.rounds": 2,
    "ranker.queries": 5000,
    "evaluate.effort_queries": 30,
    "evaluate.export_training": False,
}
_DUMP_NAME = "synthetic-dump"
_EXAMPLE_TITLE = "Lighthouse at the end of the day"


def run(job: Job) -> Outcome:
    job, dump = job.with_defaults(_DEFAULTS), job.workspace.path(_DUMP_NAME)
    previous_photos = job.workspace.find_newest("photos")
    if previous_photos and previous_photos.manifest["dumps"] != [dump]:
        raise InputError(f"{job.workspace.root} holds a corpus of your own; give the demo another --work")
    with progress.track_stage("Generating a synthetic corpus"):
        _write_dump(job, dump)
    ingested = ingest.run(job, [dump])
    stats.run(job)
    harmony.run(job)
    evaluated = evaluate.run(job)
    # Forced, since a rerun may generate a smaller corpus.
    model_directory = build.run(job, force=True, tuning=job.workspace.require("evaluation")).document["model"]

    counts = ingested.document
    lines = [
        f"A synthetic corpus: {counts['kept']:,} photos of {counts['users']:,} users.",
        "",
        evaluated.text,
    ]
    titled = job.read_photos(job.workspace.require("photos")).where(F.col("title") == _EXAMPLE_TITLE)
    top_user = titled.groupBy("user_id").count().orderBy(F.desc("count"), "user_id").first()
    if local_path(model_directory):
        user = top_user["user_id"] if top_user else "user0"
        suggestions = Suggester.load(model_directory).suggest(user, top=5, explain=True, title=_EXAMPLE_TITLE)
        command = f"tagspark suggest --work {shlex.quote(job.workspace.root)} --user {user} --top 5 --explain"
        lines += ["", f"$ {command} --title {shlex.quote(_EXAMPLE_TITLE)}", format_suggestions(suggestions)]
        # After submit.sh, `tagspark` is not on the PATH, and the server may not be installed yet.
        program = os.environ.get("TAGSPARK_LAUNCHER", "tagspark")
        serve_command = shlex.join([program, "serve", "--work", job.workspace.root])
        lines += ["", f"To tag photos as {user} in a browser, run:", serve_command]
    return Outcome(
        evaluated.document | {"work": job.workspace.root, "model": model_directory}, "\n".join(lines)
    )


def _write_dump(job: Job, dump: str) -> None:
    scale, seed = job.settings.demo.scale, job.settings.seed
    job.workspace.create()
    job.workspace.files.delete(dump)
    if directory := local_path(dump):
        with ThreadPoolExecutor(1) as pool:
            written = pool.submit(write_parquet, directory, scale, seed)
            job.session()  # Spark starts meanwhile.
            written.result()
    else:
        generate(job.spark, scale, seed).write.parquet(spark_uri(dump))
