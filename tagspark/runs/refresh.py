"""`refresh`: ingest, evaluate, build and publish, skipping the stages that are already done."""

import hashlib
import json
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from tagspark.dumps.cache import compute_fingerprint, is_table_intact
from tagspark.dumps.discovery import Listing, list_sources
from tagspark.errors import InputError, RefusedError
from tagspark.model.manifest import FORMAT_VERSION
from tagspark.progress import format_duration
from tagspark.runs import build, ingest
from tagspark.runs.integrity import verify_model
from tagspark.runs.job import Job, Outcome
from tagspark.runs.metrics import RefreshMetrics
from tagspark.runs.pipeline import Pipeline, select_model_settings
from tagspark.runs.record import Counts, History, Quality, Run
from tagspark.runs.retention import get_forget_warning
from tagspark.runs.rollback import find_changed_input
from tagspark.storage.forget import expand_user_ids, read_forget_list
from tagspark.storage.workspace import Artifact

logger = logging.getLogger(__name__)


class RefreshResult(Struct, omit_defaults=True):
    status: Literal["published", "unchanged"]
    run: str
    model: str
    counts: Counts | None
    quality: Quality | None
    seconds: dict[str, float]
    overridden: list[str]
    evaluation: str | None = None


def run(job: Job, dumps: Sequence[str], force: bool = False) -> Outcome[RefreshResult]:
    job = job.with_defaults({"ingest.max_bad_share": 1.0})  # the gate applies gate.max_bad
    pipeline, metrics = Pipeline(job, Run(job="refresh"), force), RefreshMetrics()
    try:
        outcome = _run_stages(job, pipeline, dumps, metrics)
        metrics.status = outcome.document.status
        return outcome
    except RefusedError:
        metrics.status = "refused"
        raise
    finally:
        with suppress(Exception):  # a full disk or a stopped JVM must not hide the run's own result
            metrics.write(job.workspace, pipeline.record)


def _run_stages(
    job: Job, pipeline: Pipeline, dumps: Sequence[str], metrics: RefreshMetrics
) -> Outcome[RefreshResult]:
    workspace, history = job.workspace, pipeline.history
    published, rolled_back, resumable = history.published_run, history.rolled_back_run, history.resumable_run
    with pipeline.record_failure():
        forgotten_ids = expand_user_ids(read_forget_list(workspace))
        listing = list_sources(dumps, job.session, workspace.root)
        metrics.dump_time = max((source.modified for source in listing.sources), default=0)
        pipeline.check_dump_age(metrics.dump_time)
        dump_fingerprint = compute_fingerprint(listing, job.settings, forgotten_ids)
        key = pipeline.record.key = _compute_key(job, dump_fingerprint)
        is_published = bool(key and published and published.key == key)
        is_unchanged = is_published and _is_published_model_intact(job)
        if key and resumable and resumable.key == key and not is_unchanged:
            pipeline.record, resumable.status = resumable, "started"
        if not (is_unchanged or rolled_back):
            pipeline.save_record()

        start_time = time.monotonic()
        photos = _ingest_if_changed(pipeline.job, listing, dump_fingerprint)
        pipeline.record.seconds.setdefault("ingest", round(time.monotonic() - start_time, 1))
        if published and is_unchanged:
            workspace.set_current(photos)  # a manual `ingest` may have replaced the table
            return _report(job, published, "unchanged")
        if rolled_back and not is_published:
            if not (changed_input := find_changed_input(job, rolled_back, photos)):
                verify_model(workspace.require("model"))
                workspace.set_current(photos)
                return _report(job, rolled_back, "unchanged")
            logger.warning(
                f"the {changed_input} changed since run {rolled_back.id}: a publish ends its rollback"
            )

        pipeline.check_photos(photos)
        evaluation = pipeline.evaluate()
        pipeline.check_quality(evaluation)
        pipeline.run_stage("model", "build", lambda: build.build_model(job, photos, evaluation))
        pipeline.publish()
    return _report(job, pipeline.record, "published")


def _ingest_if_changed(job: Job, listing: Listing, dump_fingerprint: str | None) -> Artifact:
    """Return the dumps' photos table, which becomes current for `job`."""
    # The newest table, refused or not, has the parse cache.
    for photos in job.workspace.latest("photos"), job.workspace.find_newest("photos"):
        if photos:
            job.workspace.set_current(photos)
            if (
                dump_fingerprint
                and photos.manifest["fingerprint"] == dump_fingerprint
                and is_table_intact(photos)
            ):
                return photos
    ingest.run(job, listing)
    return job.workspace.require("photos")


def _compute_key(job: Job, dump_fingerprint: str | None) -> str | None:
    if dump_fingerprint is None:  # a catalog table has no fingerprint
        return None
    inputs = [dump_fingerprint, select_model_settings(job.settings.flat()), FORMAT_VERSION]
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


def _is_published_model_intact(job: Job) -> bool:
    try:
        verify_model(job.workspace.require("model"))
    except InputError as error:
        logger.warning(f"{error}. Building it again")
        return False
    return True


def _report(job: Job, record: Run, status: Literal["published", "unchanged"]) -> Outcome[RefreshResult]:
    history = History.read(job.workspace)
    if warning := get_forget_warning(job.workspace, history):
        logger.warning(warning)
    model = job.workspace.path("model", history.model_ids[-1])
    result = RefreshResult(
        status, record.id, model, record.counts, record.quality, record.seconds, record.reasons
    )
    if status == "unchanged":
        text = f"Nothing to do: the dumps and settings are unchanged since run {record.id}."
        is_rolled_back = record.model_id != history.model_ids[-1]
        return Outcome(result, text + (" It was rolled back, and stays so." if is_rolled_back else ""))
    lines = [f"Published run {record.id}."]
    if counts := record.counts:
        lines.append(f"{counts.kept:,} photos of {counts.users:,} users; {counts.quarantined:,} bad records.")
    if quality := record.quality:
        precision, error = quality.precision[quality.system], quality.standard_error[quality.system]
        result.evaluation = job.workspace.path("evaluation", record.artifact_ids["evaluation"])
        lines += [
            f"P@5 of {quality.system}: {precision:.3f} ± {error:.3f} on {quality.queries:,} queries.",
            f"Evaluation: {result.evaluation}",
        ]
    lines.append(", ".join(f"{title} {format_duration(value)}" for title, value in record.seconds.items()))
    return Outcome(result, "\n".join([*lines, f"Model: {model}"]))
