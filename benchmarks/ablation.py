"""The precision that each feature group of the ranker accounts for, for docs/results.md."""

import tempfile
from pathlib import Path

import click
import numpy as np
from tabulate import tabulate

from tagspark import stages
from tagspark.model.manifest import RankerSummary
from tagspark.model.reader import Model
from tagspark.scoring.ranked.examples import generate_examples
from tagspark.scoring.ranked.features import FEATURE_NAMES, Candidates
from tagspark.scoring.ranked.fitting import TrainingRows, fit_mlp
from tagspark.scoring.ranked.training import Ranker, sample_rows
from tagspark.spark.session import LazySession

FEATURE_GROUPS = sorted({name.split(".")[0] for name in FEATURE_NAMES})
_HELD_OUT_SHARE = 0.35
_ANOTHER_SEED = "nothing, with another seed"


def measure_changes(model: Model, query_count: int) -> dict[str, np.ndarray]:
    """Return the relative changes in precision and log loss on held-out users, by the missing group."""
    rng, blocks = np.random.default_rng(0), list(generate_examples(model, query_count, 0))
    rows = (sample_rows(block, block.groups >= _HELD_OUT_SHARE, rng) for block in blocks)
    training = TrainingRows(*map(np.concatenate, zip(*rows, strict=True)))
    held_out = (
        [array[groups < _HELD_OUT_SHARE] for array in (*candidates, labels)]
        for candidates, labels, groups in blocks
    )
    *arrays, labels = map(np.concatenate, zip(*held_out, strict=True))

    def measure_ranker(group: str, seed: int) -> np.ndarray:
        is_kept = np.array([name.split(".")[0] != group for name in FEATURE_NAMES])
        mlp = fit_mlp(training._replace(features=training.features * is_kept), seed)
        logits = Ranker(mlp, RankerSummary()).compute_logits(Candidates(*arrays))
        hits = np.take_along_axis(labels, (-logits).argsort()[:, :10], 1)
        precision = (hits.cumsum(axis=1) / np.arange(1, 11)).mean()
        return np.array([precision, np.logaddexp(0, np.where(labels, -logits, logits)).sum()])

    whole = measure_ranker("", 0)
    seeds = dict.fromkeys(FEATURE_GROUPS, 0) | {_ANOTHER_SEED: 1}
    return {group: measure_ranker(group, seed) / whole - 1 for group, seed in seeds.items()}


@click.command()
@click.argument("corpora", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--queries", "query_count", default=45_000, help="Training and held-out queries together.")
def main(corpora: tuple[Path, ...], query_count: int) -> None:
    """Train a ranker without each feature group, and compare it with the whole one on the same queries."""
    columns = {}
    with LazySession("tagspark ablation") as session:
        session()
        for corpus in corpora:
            with tempfile.TemporaryDirectory() as directory:
                settings = {"build.systems": ["ranked"], "ranker.queries": 1}
                stages.build(stages.photos(str(corpus)), f"{directory}/model", settings)
                columns[corpus.name.split(".")[0]] = measure_changes(
                    Model.open(f"{directory}/model", {}), query_count
                )
    rows = [
        [group, *("{:+.2%} / {:+.2%}".format(*changes[group]) for changes in columns.values())]
        for group in (*FEATURE_GROUPS, _ANOTHER_SEED)
    ]
    click.echo(tabulate(rows, ["Precision / log loss without", *columns], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
