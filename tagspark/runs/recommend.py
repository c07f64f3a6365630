"""`recommend`: suggestions in bulk."""

from contextlib import ExitStack, closing
from datetime import UTC, datetime

from msgspec import Struct

from tagspark import schemas
from tagspark.dumps.queries import read_queries
from tagspark.errors import InputError
from tagspark.inference.output import get_output_format, write_suggestions
from tagspark.inference.recommend import convert_photos_to_queries, recommend
from tagspark.model.manifest import read_manifest
from tagspark.model.reader import Restrictions
from tagspark.runs.job import Job, Outcome
from tagspark.scoring.query import parse_time
from tagspark.scoring.registry import resolve_system, warn_about_fallback
from tagspark.spark.model_files import StoredModel
from tagspark.storage.filesystem import absolute, files_for
from tagspark.storage.outputs import check_replaceable
from tagspark.storage.readers import lease_current


class RecommendResult(Struct):
    system: str
    queries: int
    suggestions: int
    out: str
    model: str


def run(
    job: Job,
    queries: str | None,
    out: str,
    system: str | None,
    top: int,
    file_format: str | None = None,
    explain: bool = False,
    min_score: float = 0,
    since: str | None = None,
) -> Outcome[RecommendResult]:
    """`queries` is the path of a query file, or None to query with every ingested photo."""
    if since and queries:
        raise InputError("--since selects ingested photos, so it cannot be combined with --queries")
    start_time = datetime.fromtimestamp(parse_time({"--since": since}, "--since"), UTC) if since else None
    lease_seconds = job.settings.refresh.lease_seconds
    with ExitStack() as leases:
        artifact = leases.enter_context(lease_current(job.workspace, "model", lease_seconds))
        manifest = read_manifest(artifact.files, artifact.directory)
        settings = manifest.get_settings(job.overrides)
        system = resolve_system(system, manifest, settings).name
        warn_about_fallback(system, manifest)
        get_output_format(out, file_format)
        check_replaceable(out, job.session)
        if queries is None:
            photos = leases.enter_context(lease_current(job.workspace, "photos", lease_seconds))
            query_table = convert_photos_to_queries(job.read_photos(photos), start_time)
        elif files_for(queries, job.session).glob(queries):
            query_table = read_queries(job.spark, queries, settings)
        else:
            raise InputError(
                f"there is no {absolute(queries)}; give --queries a file of query_id, user_id and tags"
            )

        model = StoredModel(
            job.spark, artifact.directory, manifest, settings, Restrictions.read(job.workspace)
        )
        query_count = query_table.count()
        schema = (
            schemas.QUERY_SUGGESTIONS if queries else schemas.PHOTO_SUGGESTIONS
        ) + ", reason string" * explain
        batches = recommend(model, query_table, [system], top, explain, min_score, schema)
        with closing(batches):  # After an interrupt, this ends the progress report before Python exits.
            row_count = write_suggestions(batches, out, file_format, job.session)
    return Outcome(
        RecommendResult(system, query_count, row_count, absolute(out), artifact.directory),
        f"Wrote {row_count:,} suggestions by {system} for {query_count:,} queries to {absolute(out)}",
    )
