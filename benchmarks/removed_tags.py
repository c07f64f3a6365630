"""How well `recommend` restores the tags that were removed from a tenth of a dump's photos."""

import tempfile
from pathlib import Path

import click
import pandas as pd
from tabulate import tabulate

from benchmarks.timing import submit_job

_MIN_SCORES = (0.5, 0.7, 0.9)


@click.command(help=__doc__)
@click.argument("dump", type=click.Path(exists=True, path_type=Path))
@click.option("--seed", default=2031, show_default=True, help="Selects the photos.")
def main(dump: Path, seed: int) -> None:
    photos = pd.read_json(dump, lines=True, dtype=False, convert_dates=False)
    removed = photos.sample(frac=0.1, random_state=seed)[["user_id", "photo_id", "tags"]]
    photos["tags"] = [[] if index in removed.index else tags for index, tags in photos["tags"].items()]
    with tempfile.TemporaryDirectory() as directory:
        photos.to_json(f"{directory}/photos.jsonl", orient="records", lines=True)
        work = "--work", f"{directory}/work"
        submit_job("ingest", f"{directory}/photos.jsonl", *work)
        submit_job("build", *work, settings={"build.systems": ["ranked"]})
        submit_job("recommend", *work, "--out", f"{directory}/out", "--min-score", min(_MIN_SCORES))
        suggestions = pd.read_parquet(f"{directory}/out").merge(removed)
    suggestions["is_hit"] = [
        tag in tags for tag, tags in zip(suggestions["tag"], suggestions["tags"], strict=True)
    ]
    hits = (suggestions["is_hit"][suggestions["score"] >= min_score] for min_score in _MIN_SCORES)
    rows = [
        (min_score, kept.mean(), kept.sum() / removed["tags"].map(len).sum())
        for min_score, kept in zip(_MIN_SCORES, hits, strict=True)
    ]
    click.echo(tabulate(rows, ("--min-score", "Precision", "Recall"), "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
