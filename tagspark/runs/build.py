"""`build`: fit the model on the current photos table, and publish it if it passes the gate."""

from typing import Any

from tagspark.errors import InputError
from tagspark.model.manifest import FORMAT_VERSION
from tagspark.runs.job import Job, Outcome
from tagspark.runs.pipeline import Pipeline, select_model_settings
from tagspark.runs.record import Run
from tagspark.storage.forget import FORGET_FILE
from tagspark.storage.workspace import Artifact
lazy from tagspark.scoring.registry import select_systems
lazy from tagspark.training import build as training
lazy from tagspark.training.tuning import Tuned

_REPORTED_KEYS = ("systems", "users", "vocabulary", "shards", "spaces", "blend_weights", "ranked", "alpha")


def run(job: Job, force: bool = False, tuning: Artifact | None = None) -> Outcome:
    """`tuning` is an evaluation whose λ and ranker the model reuses; by default, one of these photos."""
    pipeline = Pipeline(job, Run(job="build"), force)
    with pipeline.record_failure():
        photos = job.workspace.require("photos")
        if job.get_users_to_filter(photos):  # publishing purges forgotten users, but keeps the run's table
            raise InputError(
                f"{FORGET_FILE} has grown since the photos were ingested; run `tagspark ingest` again"
            )
        pipeline.check_photos(photos)
        evaluation = _find_evaluation(job, photos)
        if not (evaluation or force) and any(run.quality for run in pipeline.baseline_runs):
            evaluation = pipeline.evaluate()
        pipeline.check_quality(evaluation)
        model = pipeline.run_stage("model", "build", lambda: build_model(job, photos, tuning or evaluation))
        pipeline.publish()
    document = {"model": model.directory} | {key: model.manifest[key] for key in _REPORTED_KEYS}
    return Outcome(document, _format_summary(document))


def build_model(job: Job, photos: Artifact, tuning: Artifact | None) -> Artifact:
    """Return a complete model that is not yet published. `tuning` is as for `run`."""
    settings = job.settings_after(photos, "tags")
    select_systems(settings.build.systems, settings, photos.manifest["has_groups"])  # before Spark starts
    corpus, artifact = job.read_corpus(photos), job.workspace.begin("model")
    tuned, holdout_directory = (Tuned.load(tuning), tuning.path("model")) if tuning else (None, None)
    model = training.build_model(corpus, settings, artifact.directory, tuned, holdout_directory)
    model.manifest.photos_id = photos.id
    return job.workspace.write_manifest(artifact, model.manifest.to_document())


def _find_evaluation(job: Job, photos: Artifact) -> Artifact | None:
    """Return the current evaluation if it measured this table, these settings and this model format."""
    if (evaluation := job.workspace.latest("evaluation")) is None:
        return None
    manifest = evaluation.manifest
    ignored = ("evaluate.", "build.shards", "build.systems", "ingest.", "tags.")
    is_match = (
        (manifest["photos"], manifest.get("model_format")) == (photos.id, FORMAT_VERSION)
        and select_model_settings(manifest["settings"], *ignored)
        == select_model_settings(job.settings.flat(), *ignored)
        and set(job.settings.build.systems) <= set(manifest["result"]["systems"])
    )
    return evaluation if is_match else None


def _format_summary(model: dict[str, Any]) -> str:
    lines = [f"Built {', '.join(model['systems'])}."]
    lines.append(f"{model['users']:,} users share {model['vocabulary']:,} tags.")
    for space, shape in model["spaces"].items():
        lines.append(
            f"Matrix of {space}: {shape['entities']:,} × {shape['tags']:,}, {shape['nonzeros']:,} non-zeros."
        )
    if weights := model["blend_weights"]:
        lines.append("λ: " + ", ".join(f"{weight:g} for {name}" for name, weight in weights.items()) + ".")
    return "\n".join([*lines, *model["ranked"].get("notes", ()), f"Model: {model['model']}"])
