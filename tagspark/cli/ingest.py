"""Arguments of `ingest`."""

import gc
import secrets
import tempfile

import click

from tagspark.cli.app import app, job
from tagspark.runs.job import Job, Outcome
lazy from tagspark.runs.ingest import preview, run


def _make_work_optional(context: click.Context, _: click.Parameter, dry_run: bool) -> bool:
    if dry_run:
        context.default_map = {"work": f"{tempfile.gettempdir()}/tagspark-unused-{secrets.token_hex(8)}"}
    return dry_run


@app.command()
@click.argument("dumps", metavar="DUMP...", nargs=-1, required=True)
@click.option(
    "--dry-run",
    is_flag=True,
    is_eager=True,
    callback=_make_work_optional,
    help="Print the schema and five photos, and store nothing. --work is then optional.",
)
@job
def ingest(job: Job, dumps: tuple[str, ...], dry_run: bool) -> Outcome:
    """Read dumps into the photos table.

    A DUMP is a file, a directory, a glob, a URI or table:NAME: YFCC100M, Flickr exports and API replies, CSV,
    TSV, xlsx, JSON, XML or Parquet, plain or compressed. The dumps named are the whole corpus.
    """
    gc.set_threshold(100_000)  # Parsed JSON and XML hold many containers, and no cycles to collect.
    return (preview if dry_run else run)(job, dumps)
