"""The steps that `refresh` and `build` share: record the run, evaluate, enforce the gate and publish."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from tagspark.errors import RefusedError, TooSmallError
from tagspark.runs import gate
from tagspark.runs.job import Job
from tagspark.runs.record import History, PhotosManifest, Quality, Run, hash_user_id
from tagspark.runs.retention import get_forget_warning
from tagspark.storage.workspace import Artifact
lazy from tagspark.runs import evaluate

logger = logging.getLogger(__name__)

_OPERATIONAL_PREFIXES = ("gate.", "refresh.", "recommend.", "study.", "demo.", "ingest.max_bad_share")
# The gate needs neither of these.
_EVALUATION_DEFAULTS = {"evaluate.export_training": False, "evaluate.effort_queries": 0}


def select_model_settings(settings: Mapping[str, Any], *ignored_prefixes: str) -> dict[str, Any]:
    """Return the flat settings that can change a model or its evaluation."""
    prefixes = _OPERATIONAL_PREFIXES + ignored_prefixes
    return {key: value for key, value in settings.items() if not key.startswith(prefixes)}


def run_evaluation(job: Job) -> Artifact:
    """Evaluate every system that the model will have, so that the build can reuse their tuning."""
    built, scored = job.settings.build.systems, job.settings.evaluate.systems
    overrides = {**job.overrides, "evaluate.systems": list(dict.fromkeys([*built, *scored])) if built else []}
    evaluate.run(replace(job, overrides=overrides).with_defaults(_EVALUATION_DEFAULTS))
    return job.workspace.require("evaluation")


class Pipeline:
    """One attempt to publish a model.

    Stages run with `job`, whose pointers are uncommitted: no other job sees the photos or the evaluation
    before `publish`.
    """

    def __init__(self, job: Job, record: Run, force: bool) -> None:
        self.job = replace(job, workspace=replace(job.workspace, uncommitted_pointers={}))
        self.record = record
        self.history = History.read(job.workspace)
        self.baseline_runs = self.history.get_baseline_runs(job.settings.gate.recent_runs)
        self._workspace, self._force = job.workspace, force

    @contextmanager
    def record_failure(self) -> Iterator[None]:
        """Save `record` as refused or failed if the block raises."""
        try:
            yield
        except RefusedError:
            self.record.status = "refused"
            raise
        except BaseException as error:
            self.record.status, self.record.reasons = "failed", []
            with suppress(Exception):  # a Java exception has no text once the JVM has stopped
                self.record.reasons = [f"{type(error).__name__}: {error}".splitlines()[0][:300].rstrip(": ")]
            raise
        finally:
            with suppress(Exception):  # a full disk must not hide the error
                if self.record.status in ("refused", "failed"):
                    self.save_record()

    def save_record(self) -> None:
        if self._workspace.exists():  # a mistyped dump creates no work directory
            self.record.save(self._workspace)

    def check_dump_age(self, dump_time: float) -> None:
        """Enforce `refresh.max_age` on the Unix time of the newest dump file, which is 0 if there is none."""
        max_age, age = self.job.settings.refresh.max_age, (time.time() - dump_time) / 3600
        if max_age and not dump_time:
            logger.warning("refresh.max_age is not checked: the dumps have no file with a modification time")
        elif max_age and age > max_age:
            reason = f"the newest file of the dumps is {age:,.1f} hours old (refresh.max_age is {max_age:g})"
            if self._force:
                logger.warning(f"continuing by force, although {reason}")
            else:
                self._enforce_gate([reason])

    def check_photos(self, photos: Artifact) -> None:
        """Record the run's input, and enforce the gate's data checks on it."""
        record, published_run = self.record, self.history.published_run
        manifest, settings = PhotosManifest.from_artifact(photos), self.job.settings.flat()
        record.artifact_ids["photos"], record.counts = photos.id, manifest.counts
        record.overrides = select_model_settings({key: settings[key] for key in self.job.overrides})
        record.forgotten_hashes = sorted(map(hash_user_id, manifest.forgotten))
        if set(record.forgotten_hashes) - set(published_run.forgotten_hashes if published_run else ()):
            record.clean_since = min(record.artifact_ids.values())
        else:
            record.clean_since = published_run.clean_since if published_run else ""
        record.reasons = []
        self._enforce_gate(gate.get_data_failures(self.job, photos, self.baseline_runs))

    def evaluate(self) -> Artifact | None:
        """Return the photos' evaluation, or None if they have no tag set to hold out."""
        try:
            return self.run_stage("evaluation", "evaluate", lambda: run_evaluation(self.job))
        except TooSmallError as error:
            logger.warning(f"P@5 is not measured, since {error}")
            return None

    def check_quality(self, evaluation: Artifact | None) -> None:
        record, settings = self.record, self.job.settings
        if evaluation:
            record.artifact_ids["evaluation"] = evaluation.id
            record.quality = Quality.from_evaluation(evaluation, settings.build.systems)
        self._enforce_gate(gate.get_quality_failures(record.quality, self.baseline_runs, settings.gate))

    def run_stage(self, name: str, title: str, create_artifact: Callable[[], Artifact]) -> Artifact:
        """Return the artifact `name` that an earlier attempt of this run completed, or else create it."""
        if artifact := self.record.find_artifact(self._workspace, name):
            logger.warning(f"resuming run {self.record.id}: {title} is done")
            return artifact
        start_time = time.monotonic()
        artifact = create_artifact()
        self.record.artifact_ids[name] = artifact.id
        self.record.seconds[title] = round(time.monotonic() - start_time, 1)
        self.save_record()
        return artifact

    def publish(self) -> None:
        """Make the run's artifacts current, the model last."""
        self.record.status = "forced" if self.record.reasons else "passed"
        for reason in self.record.reasons:
            logger.warning(f"publishing by force, although {reason}")
        self.save_record()
        for name in "photos", "evaluation", "model":
            if artifact := self.record.find_artifact(self._workspace, name):
                self._workspace.set_current(artifact)

    def _enforce_gate(self, failures: list[str]) -> None:
        self.record.reasons += failures
        self.save_record()
        if failures and not self._force:
            state = "The published model stays" if self.history.model_ids else "Nothing is published"
            warning = get_forget_warning(self._workspace, self.history)
            raise RefusedError(
                f"the gate refused: {'; '.join(failures)}. {state}; add --force to publish anyway"
                + (f". Warning: {warning}" if warning else "")
            )
