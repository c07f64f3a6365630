"""The options, locking, output and exit codes that all jobs share."""

import functools
import json
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import msgspec
lazy from pyspark.sql import SparkSession

from tagspark.cli.console import escape_control_characters, log_to_console, print_text
from tagspark.cli.failures import explain_failure
from tagspark.config import Settings, read_overrides
from tagspark.errors import InputError, RefusedError, TagsparkError
from tagspark.runs.job import Job, Outcome
from tagspark.spark.properties import is_local
from tagspark.spark.session import LazySession, require_shared
from tagspark.spark.site import prefer_site_pyspark
from tagspark.storage.filesystem import local_path
from tagspark.storage.locks import lock_workspace
from tagspark.storage.workspace import Workspace
lazy from tagspark.runs.retention import apply_retention, delete_incomplete_artifacts
lazy from tagspark.runs.study_purge import purge_studies
lazy from tagspark.storage.recent import purge_recent_photos

logger = logging.getLogger(__name__)

type Workflow = Callable[..., Outcome[Any]]

_JOBS_WITHOUT_SPARK = {"suggest", "serve"}  # even to read a remote work directory
_JOBS_WITH_RETENTION = {"ingest", "evaluate", "build", "refresh", "demo"}
_JOBS_WITH_LOCK = _JOBS_WITH_RETENTION | {"stats", "harmony", "forget", "study export"}
_JOBS_WITH_RESULT_FILE = _JOBS_WITH_RETENTION | {"stats", "harmony", "recommend"}


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with log_to_console():
                return super().invoke(ctx)
        except click.UsageError as error:  # it may quote an argument
            if (message := escape_control_characters(error.format_message())) == error.format_message():
                raise
            raise click.UsageError(message, error.ctx) from None


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tagspark")
def app() -> None:
    """Suggest tags for photos: read dumps, build models, measure them and publish them."""


def job(workflow: Workflow, default_work: str | None = None) -> Callable[..., None]:
    """Turn `workflow(job, **options)` into a click callback with the shared options."""
    work_options: dict[str, Any] = (
        {"default": default_work, "show_default": True} if default_work else {"required": True}
    )

    @click.option(
        "--work", metavar="DIR", help="The work directory: a path, or a URI that Spark reads.", **work_options
    )
    @click.option("--config", type=Path, metavar="FILE", help="Settings, as TOML.")
    @click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One setting; repeatable.")
    @click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON document.")
    @functools.wraps(workflow)
    def callback(
        work: str, config: Path | None, assignments: Sequence[str], as_json: bool, **options: Any
    ) -> None:
        name = " ".join(click.get_current_context().command_path.split()[1:])
        try:
            outcome = _run_job(name, functools.partial(workflow, **options), work, config, assignments)
        except (Exception, KeyboardInterrupt) as error:
            if (failure := explain_failure(error)) is None:
                raise
            logger.error(str(failure), exc_info=bool(os.environ.get("TAGSPARK_LOG")))
            if as_json:
                print_text(_to_json(failure))
            sys.exit(failure.exit_code)
        print_outcome(outcome)

    return callback


def print_outcome(outcome: Outcome[Any]) -> None:
    as_json = click.get_current_context().params["as_json"]
    print_text(_to_json(outcome.document) if as_json else outcome.text)


def _run_job(
    name: str, workflow: Workflow, work: str, config: Path | None, assignments: Sequence[str]
) -> Outcome[Any]:
    prefer_site_pyspark()
    directory = local_path(work)

    def check_session(spark: SparkSession) -> None:
        if directory and not is_local({"spark.master": str(spark.sparkContext.master)}):
            require_shared(spark, directory)

    with LazySession(f"tagspark {name}", check_session) as session:
        workspace = Workspace.open(work, None if name in _JOBS_WITHOUT_SPARK else session)

        def write_result(result: object) -> None:
            """Replace results/JOB.json. On a full disk, delete it, so that no stale result remains."""
            if click.get_current_context().params.get("dry_run"):
                return
            with suppress(Exception):  # a full disk or a stopped JVM must not hide the job's own result
                if (name in _JOBS_WITH_RESULT_FILE or session.started) and workspace.exists():
                    path = workspace.path("results", f"{name.replace(' ', '-')}.json")
                    try:
                        workspace.files.write(path, f"{_to_json(result, indent=1)}\n".encode())
                    except OSError:
                        workspace.files.delete(path)

        write_result(TagsparkError(f"{name} has not finished: it is running, or it was killed"))
        try:
            overrides = read_overrides(config, assignments)
            Settings().with_overrides(overrides)
            job = Job(workspace, overrides, session)
            outcome = _run_locked(name, workflow, job) if name in _JOBS_WITH_LOCK else workflow(job)
        except (Exception, KeyboardInterrupt) as error:
            failure = explain_failure(error)  # before the JVM stops, since it has the exception's text
            write_result(failure or TagsparkError(f"{type(error).__name__}: {error}"))
            if failure is None or failure is error:
                raise
            raise failure from error
        write_result(outcome.document)
        return outcome


def _run_locked(name: str, workflow: Workflow, job: Job) -> Outcome[Any]:
    settings = job.settings.refresh
    with lock_workspace(job.workspace, name, settings.lease_seconds) as workspace:
        delete_incomplete_artifacts(workspace)
        # The forget list may have been edited by hand.
        purge_studies(workspace)
        try:
            purge_recent_photos(workspace)
        except TagsparkError as error:  # the server's store must not block a publish
            logger.warning(f"forgotten users' saved photos are not erased: {error}")
        try:
            with job.resources:
                outcome = workflow(replace(job, workspace=workspace))
        except InputError:
            raise  # its message may name a quarantine in the incomplete artifact
        except RefusedError:
            apply_retention(workspace, settings.keep)  # or nightly refusals would fill the disk
            raise
        except BaseException:
            with suppress(Exception):
                delete_incomplete_artifacts(workspace)
            raise
        if name in _JOBS_WITH_RETENTION:
            apply_retention(workspace, settings.keep)
        return outcome


def _to_json(result: object, indent: int | None = None) -> str:
    if isinstance(result, TagsparkError):
        result = {"error": str(result), "exit": result.exit_code}
    return json.dumps(result, allow_nan=False, default=msgspec.to_builtins, indent=indent)


def main(arguments: Sequence[str] | None = None) -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # handle a scheduler's stop as Ctrl-C
    try:
        app(arguments, prog_name="tagspark")
    except SystemExit as exit_request:
        if exit_request.code:  # some platforms treat any SystemExit as a failure
            raise
    except Exception:
        print_text(traceback.format_exc().rstrip(), stderr=True)
        sys.exit(1)
