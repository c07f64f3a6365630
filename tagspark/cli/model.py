"""Arguments of the jobs that build and query a model."""

from functools import partial
from typing import Any

import click

from tagspark.cli.app import app, job
from tagspark.runs.job import Job, Outcome
lazy from tagspark.runs import build, demo, recommend, suggest

_system_option = click.option("--system", metavar="NAME", help="Which system answers.  [default: ranked]")
_top_option = click.option(
    "--top", type=click.IntRange(min=1), default=20, show_default=True, help="Suggestions per query."
)
_explain_option = click.option("--explain", is_flag=True, help="Give each suggestion a reason.")


@app.command()
@partial(job, default_work="tagspark-demo")
def demo_command(job: Job) -> Outcome:
    """Generate a small corpus, and run everything on it."""
    return demo.run(job)


@app.command()
@click.option("--force", is_flag=True, help="Publish even if the gate refuses.")
@job
def build_command(job: Job, force: bool) -> Outcome:
    """Fit the model on all ingested photos."""
    return build.run(job, force)


@app.command()
@click.option("--queries", metavar="FILE", help="query_id, user_id and tags.  [default: every photo]")
@click.option("--out", metavar="PATH", required=True, help="A Parquet directory, or a .csv or .jsonl file.")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["parquet", "csv", "jsonl", "exiftool"]),
    help="[default: by --out]",
)
@_system_option
@_top_option
@click.option(
    "--min-score", type=click.FloatRange(min=0), default=0, metavar="P", help="Leave out lower scores."
)
@click.option("--since", metavar="TIME", help="Only photos posted or updated since then, in ISO 8601.")
@_explain_option
@job
def recommend_command(job: Job, **options: Any) -> Outcome[recommend.RecommendResult]:
    """Suggest tags in bulk."""
    return recommend.run(job, **options)


@app.command()
@click.argument("tags", nargs=-1, metavar="[TAG]...")
@click.option("--user", metavar="ID", help="The photo's owner.  [default: anonymous]")
@_system_option
@_top_option
@click.option("--prefix", default="", metavar="TEXT", help="Complete what is being typed.")
@click.option("--exclude", multiple=True, metavar="TAG", help="Never suggest this tag; repeatable.")
@click.option(
    "--history",
    multiple=True,
    metavar="TAG,TAG",
    help="A tag set newer than the model; repeatable, oldest first.",
)
@click.option("--title", metavar="TEXT", help="The photo's title.")
@click.option("--description", metavar="TEXT", help="The photo's description.")
@click.option("--taken-at", metavar="TIME", help="When the photo was taken, in ISO 8601.")
@click.option("--posted-at", metavar="TIME", help="When the photo was uploaded, in ISO 8601.")
@click.option("--latitude", type=float, metavar="DEGREES", help="Where the photo was taken.")
@click.option("--longitude", type=float, metavar="DEGREES", help="Where the photo was taken.")
@_explain_option
@job
def suggest_command(job: Job, history: tuple[str, ...], **options: Any) -> Outcome:
    """Suggest tags for one photo, without Spark."""
    return suggest.run(job, history=[tag_set.split(",") for tag_set in history], **options)
