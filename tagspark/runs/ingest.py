"""`tagspark ingest`: dumps to the photos table."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import msgspec

from tagspark.dumps.cache import RECORDS_DIRECTORY, compute_checksums
from tagspark.dumps.discovery import Listing, list_sources
from tagspark.dumps.ingest import Ingestion, sample_photos
from tagspark.runs.job import Job, Outcome
from tagspark.storage.filesystem import absolute, local_path
from tagspark.storage.forget import expand_user_ids, read_forget_list
from tagspark.storage.workspace import Artifact, Workspace

logger = logging.getLogger(__name__)

_SAMPLE_SIZE = 5
_MAX_PRINTED_TABLES = 10
_OPTIONAL_LINES = {
    "machine_tags": "Machine tags dropped: {:,}.",
    "empty_tags": "Tags without a letter or digit dropped: {:,}.",
    "foreign_tags": "Tags that somebody else added, dropped: {:,}.",
    "deleted": "Records marked as deleted: {:,}.",
    "skipped": "Files skipped, as they hold no photo records: {:,}.",
    "photos": "Photos: {}",
    "quarantine": "Quarantine: {}",
}


def run(job: Job, dumps: Sequence[str] | Listing) -> Outcome:
    workspace, previous = job.workspace, job.workspace.latest("photos")
    # Listing comes first, so that a mistyped dump creates no work directory.
    listing = dumps if isinstance(dumps, Listing) else list_sources(dumps, job.session, workspace.root)
    stage = workspace.begin("photos")
    manifest = _fill_artifact(job, listing, stage, previous)
    checksums = compute_checksums(stage, "photos") if local_path(stage.directory) else None
    stage = workspace.commit(stage, manifest | {"checksums": checksums})
    if previous:
        previous.files.delete(previous.path(RECORDS_DIRECTORY))
        _warn_about_omitted_dumps(previous, stage)
    document = _create_document(stage.manifest)
    document["photos"] = absolute(stage.path("photos"))
    document["quarantine"] = absolute(stage.path("quarantine")) if document["quarantined"] else None
    return Outcome(document, "\n".join(_format_summary(document)))


def preview(job: Job, dumps: Sequence[str]) -> Outcome:
    """Read the dumps as `run` does, report the schemas and some photos, and keep nothing."""
    workspace, listing = job.workspace, list_sources(dumps, job.session, job.workspace.root)
    with ExitStack() as stack:
        if local_path(workspace.root) and not workspace.exists():
            workspace = Workspace.open(stack.enter_context(tempfile.TemporaryDirectory()))
        stage = workspace.begin("photos")
        stack.callback(stage.files.delete, stage.directory)
        document = _create_document(_fill_artifact(job, listing, stage, workspace.latest("photos")))
        sample = msgspec.to_builtins(sample_photos(stage, job.session, _SAMPLE_SIZE))
    lines = [*_format_summary(document), "Sample photos:"]
    for photo in sample:
        fields = (f"{name}={value!r:.200}" for name, value in photo.items() if value not in (None, []))
        lines.append(f"  {' '.join(fields)}")
    return Outcome(
        document | {"dry_run": True, "sample": sample}, "\n".join([*lines, "Dry run: nothing was stored."])
    )


def _fill_artifact(job: Job, listing: Listing, stage: Artifact, previous: Artifact | None) -> dict[str, Any]:
    forgotten_ids = expand_user_ids(read_forget_list(job.workspace))
    return Ingestion(listing, job.settings, stage, job.session).run(previous, forgotten_ids)


def _create_document(manifest: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in manifest.items() if key not in ("settings", "forgotten", "checksums")
    }


def _warn_about_omitted_dumps(previous: Artifact, current: Artifact) -> None:
    prefixes = tuple(f"{dump}/" for dump in current.manifest["dumps"])
    omitted = [dump for dump in previous.manifest.get("dumps", []) if not f"{dump}/".startswith(prefixes)]
    if omitted:
        more = f" and {len(omitted) - 5:,} more" if len(omitted) > 5 else ""
        logger.warning(
            f"the dumps named are the whole corpus, so this leaves out {', '.join(omitted[:5])}{more}"
        )


def _format_summary(document: dict[str, Any]) -> Iterator[str]:
    for table in document["schema"][:_MAX_PRINTED_TABLES]:
        yield from _format_schema(table)
    if (count := len(document["schema"]) - _MAX_PRINTED_TABLES) > 0:
        yield f"… and {count:,} more schemas, which --json prints."
    yield (
        "Read {read:,} records: {kept:,} photos kept, {merged:,} merged into others, "
        "{untagged:,} untagged, {quarantined:,} quarantined.\n"
        "Users: {users:,}. Private photos: {private:,}. Photos in groups: {grouped:,}."
    ).format(**document)
    yield from (
        template.format(document[key]) for key, template in _OPTIONAL_LINES.items() if document.get(key)
    )


def _format_schema(table: dict[str, Any]) -> Iterator[str]:
    details = dict(table["dates"])
    details["tags"] = details["tag"] = ", ".join(
        [f"separated by {table['tag_separator']!r}"] * bool(table["tag_separator"])
        + ["URL-encoded"] * table["url_encoded"]
    )
    yield f"Schema of {table['records']:,} records, from {table['path']}:"
    for role, names in table["columns"].items():
        yield f"  {role:<12} {', '.join(map(repr, names))}" + (
            f" ({details[role]})" if details.get(role) else ""
        )
    if table["user_id"]:
        yield f"  {'user_id':<12} always {table['user_id']!r}"
    if unread := table["unread"]:
        yield f"  {'unread':<12} {', '.join(map(repr, unread[:20]))}" + (
            f" and {len(unread) - 20} more" if unread[20:] else ""
        )
