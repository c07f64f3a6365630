"""`evaluate`: hold out test queries, train on the rest, score the systems and write the report."""

import logging
import textwrap
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import PurePosixPath
from typing import Any

import msgspec
from pyspark.sql import DataFrame

from tagspark import progress
from tagspark.config import Settings
from tagspark.config.evaluation import SWEEPABLE_PREFIXES
from tagspark.errors import InputError
from tagspark.evaluation import evaluator, trec
from tagspark.evaluation.conditions import measure_conditions
from tagspark.evaluation.custom_scorers import load_scorers
from tagspark.evaluation.experiment import Experiment, run_experiment
from tagspark.evaluation.external_runs import encode_query_file, read_runs
from tagspark.evaluation.protocols import sample_test_photos
from tagspark.evaluation.results import EvaluationResult, Scores
from tagspark.evaluation.sweeps import run_sweeps
from tagspark.evaluation.tables import EvaluationTables, write_parquet
from tagspark.model.manifest import FORMAT_VERSION
from tagspark.report.evaluation import PAGE_NAME, render_report
from tagspark.report.evaluation_tables import build_main_table
from tagspark.report.ranked_tables import build_condition_table, build_threshold_table
from tagspark.report.sweep_tables import build_sweep_tables
from tagspark.runs.job import Job, Outcome
from tagspark.scoring.registry import select_systems
from tagspark.storage.filesystem import absolute
from tagspark.storage.workspace import Artifact

logger = logging.getLogger(__name__)

_MAX_EXPORTED_PHOTO_COUNT = 2_000_000
_REPORTED_PREFIXES = (*SWEEPABLE_PREFIXES, "tags.", "ingest.", "concept.", "evaluate.")
_WITHHELD_KEYS = ("ingest.user_id",)


def run(job: Job, runs: Sequence[str] = ()) -> Outcome:
    """Evaluate the current photos. `runs` are the `NAME=FILE` arguments of `--run`."""
    photos_artifact = job.workspace.require("photos")
    settings, photos_manifest = job.settings_after(photos_artifact, "tags"), photos_artifact.manifest
    _check_settings(settings, photos_manifest["has_groups"])
    scorers = load_scorers(settings.evaluate.import_paths, {})
    external_runs = read_runs(runs, settings, job.session, scorers)
    corpus = job.read_corpus(photos_artifact)
    sample = sample_test_photos(corpus, settings)
    for external_run in external_runs:
        external_run.check_query_set(sample.query_set_id)

    artifact = job.workspace.begin("evaluation")
    experiment = run_experiment(corpus, settings, absolute(artifact.path("model")), scorers, sample)
    with progress.track_stage("Scoring"):
        tables, scores, per_query = evaluator.score_experiment(
            experiment, corpus.tag_sets, settings, external_runs
        )
        conditions = measure_conditions(experiment, settings)
    effort = {}
    if settings.evaluate.effort_queries:
        systems = settings.evaluate.effort_systems or (scores.verdict.system, scores.baseline)
        with progress.track_stage("Simulating tagging"):
            effort = evaluator.measure_effort(experiment, [*systems, *scorers], settings)

    reported = _select_reported_settings(settings, photos_manifest["settings"])
    result = EvaluationResult(
        **msgspec.structs.asdict(scores),
        query_set_id=sample.query_set_id,
        blends=evaluator.summarize_blends(experiment),
        ranked=evaluator.summarize_ranker(experiment, conditions),
        conditions=conditions,
        effort=effort,
        alpha=experiment.model.manifest.alpha,
        caveats=_list_caveats(scores, settings),
        version=version("tagspark"),
        fingerprint=photos_manifest["fingerprint"],
        # Only the last component: a directory or a URI can name a user or a host.
        dump_names=[PurePosixPath(dump).name for dump in photos_manifest.get("dumps", ())],
        withheld_settings=[key for key in _WITHHELD_KEYS if reported.pop(key, None)],
        blocklist_size=len(reported.pop("vocabulary.blocklist")),
        settings=reported,
        sweeps={
            "tf": list(dict.fromkeys(settings.vectors.tfs)),
            "rank": list(dict.fromkeys(settings.svd.ranks)),
        },
        sweep_points=run_sweeps(corpus, experiment, settings),
        report_path=absolute(artifact.path("report", PAGE_NAME)),
        directory=artifact.directory,
        query_file=absolute(artifact.path("queries.jsonl")),
        training_path=_export_training_split(
            experiment.training, artifact, photos_manifest["kept"], settings
        ),
    )
    with progress.track_stage("Writing the report"):
        experiment.tuned.save(artifact)
        write_parquet(artifact, "per-query", per_query)
        _export_tables(experiment, tables, list(scores.systems), artifact)
        statistics, harmony = (_find_result(job, name, photos_artifact.id) for name in ("stats", "harmony"))
        for name, content in render_report(result, tables, statistics, harmony).items():
            artifact.files.write(artifact.path("report", name), content)
    document = msgspec.to_builtins(result)
    manifest = {"settings": settings.flat(), "photos": photos_artifact.id, "fingerprint": result.fingerprint}
    job.workspace.commit(artifact, manifest | {"model_format": FORMAT_VERSION, "result": document})
    return Outcome(document, _format_result(result))


def _check_settings(settings: Settings, has_groups: bool) -> None:
    """Validate the system names and the sweeps before Spark starts."""
    settings.get_sweeps()
    names = [
        system.name for system in select_systems(settings.evaluate.built_in_systems, settings, has_groups)
    ]
    for system in select_systems(settings.evaluate.effort_systems or names, settings, has_groups):
        if (name := system.name) not in names:
            raise InputError(f"evaluate.effort_systems names {name}; add it to evaluate.systems too")


def _select_reported_settings(settings: Settings, ingest_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that affect the results, with `ingest.*` as the photos were ingested."""
    return {
        key: ingest_settings.get(key, value) if key.startswith("ingest.") else value
        for key, value in settings.flat().items()
        if key.startswith(_REPORTED_PREFIXES)
    }


def _list_caveats(scores: Scores, settings: Settings) -> list[str]:
    caveats = []
    if scores.user_count == 1:
        caveats.append("All queries are one user's, so the results apply only to that user.")
    if settings.evaluate.protocol == "random":
        caveats.append(
            "The training data includes each user's later photos. "
            'For a test on their next photos, set evaluate.protocol = "replay".'
        )
    return caveats


def _export_training_split(
    training: DataFrame, artifact: Artifact, photo_count: int, settings: Settings
) -> str | None:
    if settings.evaluate.export_training is None and photo_count > _MAX_EXPORTED_PHOTO_COUNT:
        logger.warning(
            "the training split is large and is not exported; set evaluate.export_training=true for it"
        )
        return None
    if settings.evaluate.export_training is False:
        return None
    with progress.track_stage("Exporting the training split"):
        training.write.parquet(artifact.path("training"))
    return absolute(artifact.path("training"))


def _export_tables(
    experiment: Experiment, tables: EvaluationTables, systems: Sequence[str], artifact: Artifact
) -> None:
    write_parquet(artifact, "queries", experiment.queries.toArrow().sort_by("query_id"))
    write_parquet(artifact, "suggestions", tables.suggestions)
    artifact.files.write(artifact.path("queries.jsonl"), encode_query_file(experiment.query_rows))
    for name, column in (("qrels.txt", "hidden"), ("qrels-new.txt", "novel")):
        labels = zip(tables.queries["query_id"], tables.queries[column], strict=True)
        qrels = trec.encode_qrels((query_id, tag, 1) for query_id, tags in labels for tag in tags)
        artifact.files.write(artifact.path("trec", name), qrels)
    for system in systems:
        content = trec.encode_run(system, tables.get_run(system))
        artifact.files.write(artifact.path("trec", trec.get_run_file_name(system)), content)


def _find_result(job: Job, job_name: str, photos_id: str) -> dict[str, Any] | None:
    """Return the latest result of another job, if it read the same photos."""
    artifact = job.workspace.latest(job_name)
    return (
        artifact.manifest["result"] if artifact and artifact.manifest["photos"].endswith(photos_id) else None
    )


def _format_result(result: EvaluationResult) -> str:
    verdict = " ".join([f"{result.verdict.headline}.", *result.verdict.reasons])
    lines = [
        f"Queries: {result.query_count:,}. Protocol: {result.settings['evaluate.protocol']}.",
        build_main_table(result).to_text(),
    ]
    for table in (
        build_condition_table(result),
        build_threshold_table(result),
        *build_sweep_tables(result, ["P@5"]),
    ):
        lines += ["", f"{table.title}:", table.to_text()] if table.rows else []
    lines += ["", textwrap.fill(verdict, 100, break_on_hyphens=False)]
    if efforts := [f"{effort.accepted_fraction:.0%} with {name}" for name, effort in result.effort.items()]:
        lines.append(f"Tags that need not be typed: {', '.join(efforts)}.")
    return "\n".join([*lines, "", f"Queries and runs: {result.directory}", f"Report: {result.report_path}"])
