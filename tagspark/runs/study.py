"""`study export` and `study score`. Both work from stored files, without Spark."""

import logging
import re
from collections.abc import Mapping, Sequence

import msgspec

from tagspark.errors import InputError, unknown
from tagspark.evaluation import trec
from tagspark.evaluation.results import Scores
from tagspark.evaluation.study.judgements import read_judgements
from tagspark.evaluation.study.pool import Pool, sample_pool
from tagspark.evaluation.study.scores import build_vote_table, compute_study_scores
from tagspark.evaluation.tables import EvaluationTables
from tagspark.report.study import build_score_tables, format_progress, render_judging_files
from tagspark.runs.job import Job, Outcome
from tagspark.storage.filesystem import absolute, files_for, join
from tagspark.storage.forget import read_forgotten_users
from tagspark.storage.outputs import check_replaceable, replace_output
from tagspark.storage.spreadsheet import write_csv
from tagspark.storage.workspace import Artifact

logger = logging.getLogger(__name__)

_JUDGE_NAME = re.compile(r"\w[\w .-]{0,59}(?<![ .])")
_SCORE_FILE_NAMES = {"systems.csv", "agreement.csv", "unjudged.csv"}


def export(job: Job, output_directory: str | None = None) -> Outcome:
    """Pool the last evaluation's suggestions, and write a page and a CSV sheet for each judge."""
    settings, judges = job.settings, job.settings.study.judges
    _check_judge_names(judges)
    evaluation = job.workspace.require("evaluation")
    tables = EvaluationTables.load(evaluation)
    _check_evaluation_is_current(job, evaluation, tables)
    systems = _select_systems(settings.study.systems, msgspec.convert(evaluation.manifest["result"], Scores))
    _check_output_directory(job, output_directory)

    pool = sample_pool(tables, systems, settings.study.queries, settings.seed)
    contents: dict[str, bytes] = {}
    for judge in judges:
        questions = pool.build_questions(judge, settings.seed)
        contents |= render_judging_files(judge, questions)
    artifact = job.workspace.begin("study")
    pool.save(artifact)
    for name, content in contents.items():
        artifact.files.write(artifact.path("judges", name), content)
    directory = (
        _write_output(job, output_directory, contents)
        if output_directory
        else absolute(artifact.path("judges"))
    )
    job.workspace.commit(
        artifact, {"settings": settings.flat(), "evaluation": evaluation.id, "systems": systems}
    )

    if missing_url_count := sum(question.url is None for question in questions):
        logger.warning(
            f"{missing_url_count} of the photos have no URL in the dump; judges see only their input tags"
        )
    page_paths = {judge: join(directory, f"{judge}.html") for judge in judges}
    document = {
        "study": artifact.id,
        "systems": systems,
        "queries": len(pool.queries),
        "items": len(pool.items),
        "withheld": int(pool.suggestions["item"].isna().sum()),
        "folder": directory,
        "pages": page_paths,
        "sheets": {judge: join(directory, f"{judge}.csv") for judge in judges},
    }
    lines = [
        f"Study {artifact.id}: {document['items']:,} tags for {document['queries']:,} photos.",
        f"Pooled from {', '.join(systems)}.",
        "Send each judge their page, or the CSV file of the same name:",
        *(f"  {path}" for path in page_paths.values()),
        f"Then: tagspark study score --work {job.workspace.root} FILE...",
    ]
    return Outcome(document, "\n".join(lines))


def score(
    job: Job, paths: Sequence[str], study_id: str | None = None, output_directory: str | None = None
) -> Outcome:
    """Score the systems of a study, by default the latest, with the judgement files at `paths`."""
    artifact = _find_study(job, study_id) if study_id else job.workspace.require("study")
    _check_output_directory(job, output_directory)
    pool = Pool.load(artifact)
    judgements = read_judgements(paths, job.settings, job.session)
    votes = build_vote_table(pool, judgements)
    if ignored_count := len(judgements) - int(votes.count().sum()):
        logger.warning(
            f"{ignored_count:,} judgements are of items that are not in this study, and are ignored"
        )
    scores = compute_study_scores(pool, votes)
    document, tables = {"study": artifact.id} | msgspec.to_builtins(scores), build_score_tables(scores)

    if output_directory:
        items = pool.items.sort_values(["query_id", "tag"])
        relevance = items["item"].map(votes.mean(axis=1))
        judged = items.assign(relevant=(relevance > 0.5).astype(int))[relevance.notna()]
        contents = {f"{table.name}.csv": table.to_csv() for table in tables} | {
            "unjudged.csv": write_csv(items.loc[relevance.isna(), ["query_id", "item", "tag"]]),
            "qrels.txt": trec.encode_qrels(judged[["query_id", "tag", "relevant"]].itertuples(index=False)),
        }
        document["folder"] = _write_output(job, output_directory, contents)
    return Outcome(document, "\n\n".join([*(table.to_text() for table in tables), format_progress(scores)]))


def _check_evaluation_is_current(job: Job, evaluation: Artifact, tables: EvaluationTables) -> None:
    """A study is sent to others, so it must not show data that has since turned private or been forgotten."""
    if tables.queries["user_id"].isin(read_forgotten_users(job.workspace)).any():
        raise InputError("the last evaluation holds a user who is to be forgotten; ingest and evaluate again")
    photos, fingerprint = job.workspace.require("photos"), evaluation.manifest["fingerprint"]
    has_same_dumps = fingerprint is not None and fingerprint == photos.manifest["fingerprint"]
    if not (has_same_dumps or evaluation.manifest["photos"] == photos.id):
        raise InputError(
            "the photos have changed since the last evaluation, and some may have turned private; "
            f"run `tagspark evaluate --work {job.workspace.root}` again"
        )


def _check_judge_names(names: Sequence[str]) -> None:
    for name in names:
        if not _JUDGE_NAME.fullmatch(name):
            raise InputError(
                f"a judge's name becomes a file name, so use letters, digits and -, not {name!r}"
            )
    if len({name.casefold() for name in names}) < len(names):
        raise InputError("two judges have the same name; make the names in study.judges unique")


def _select_systems(requested_systems: Sequence[str], scores: Scores) -> list[str]:
    for name in requested_systems:
        if name not in scores.systems:
            raise unknown("evaluated system", name, scores.systems)
    default_systems = (scores.verdict.system, "profile", "similar-users")
    return [name for name in dict.fromkeys(requested_systems or default_systems) if name in scores.systems]


def _find_study(job: Job, study_id: str) -> Artifact:
    if artifact := study_id in job.workspace.ids("study") and job.workspace.find("study", study_id):
        return artifact
    raise unknown("study", study_id, job.workspace.ids("study"))


def _check_output_directory(job: Job, directory: str | None) -> None:
    if not directory:
        return
    check_replaceable(directory, job.session)
    other_names = set(files_for(directory, job.session).children(directory)) - _SCORE_FILE_NAMES
    if any(name.endswith(".csv") for name in other_names):
        raise InputError(
            f"{directory} holds judges' files, which they may have filled in; name a new directory"
        )


def _write_output(job: Job, directory: str, contents: Mapping[str, bytes]) -> str:
    with replace_output(directory, job.session) as temporary_directory:
        for name, content in contents.items():
            files_for(directory, job.session).write(join(temporary_directory, name), content)
    return absolute(directory)
