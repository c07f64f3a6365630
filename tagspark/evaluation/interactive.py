"""`stages.evaluate`: an evaluation that can be rerun in one directory, and displays as a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame

from tagspark.config import Settings
from tagspark.corpus.tag_sets import store_corpus
from tagspark.errors import InputError
from tagspark.evaluation.custom_scorers import load_scorers
from tagspark.evaluation.experiment import Experiment, run_experiment
from tagspark.evaluation.metrics import MEASURES, PRIMARY_MEASURE
from tagspark.evaluation.results import SweepPoint
from tagspark.evaluation.run_metrics import compute_query_metrics
from tagspark.evaluation.significance import compare_systems, compute_margin, compute_standard_error
from tagspark.evaluation.sweeps import run_sweeps
from tagspark.evaluation.system_selection import select_baseline
from tagspark.spark.dataframes import open_table_store
from tagspark.storage.filesystem import Files, absolute, files_for, join

_MARKER = "_evaluation"
_DISPLAYED_MEASURES = ("P@1", "P@5", "P@10", "R@20", "nDCG@10")


@dataclass(frozen=True, repr=False)
class Evaluation(Experiment):
    sweep_points: dict[str, list[SweepPoint]]

    @cached_property
    def table(self) -> pd.DataFrame:
        """The main measures by system, best first, with the interval and the paired test of P@5."""
        queries, rows, primary_values = pd.DataFrame(self.query_rows), {}, {}
        for system in self.systems:
            metrics = compute_query_metrics(queries, self.run[self.run["system"] == system])
            values = {name: metrics[metric][:, k - 1] for name, (metric, k) in MEASURES.items()}
            primary_values[system] = values[PRIMARY_MEASURE]
            margin = compute_margin(
                compute_standard_error(primary_values[system], queries["user_id"]), len(queries)
            )
            rows[system] = {name: values[name].mean() for name in _DISPLAYED_MEASURES} | {"P@5 ±": margin}
        baseline = select_baseline(self.systems)
        for system, comparison in compare_systems(primary_values, baseline, queries["user_id"]).items():
            rows[system][f"p vs {baseline}"] = comparison.p_holm
        return pd.DataFrame.from_dict(rows, orient="index").sort_values(PRIMARY_MEASURE, ascending=False)

    @cached_property
    def sweeps(self) -> dict[str, pd.DataFrame]:
        """For each swept setting, P@5 with a row for each value and a column for each system."""
        return {
            key: pd.DataFrame(
                [
                    {name: summary.get_mean(PRIMARY_MEASURE) for name, summary in point.systems.items()}
                    for point in points
                ],
                pd.Index([point.value for point in points], name=key),
            )
            for key, points in self.sweep_points.items()
        }

    def __repr__(self) -> str:
        return "\n\n".join(
            table.round(3).to_string(na_rep="") for table in (self.table, *self.sweeps.values())
        )

    def _repr_html_(self) -> str:
        return "".join(table.round(3).to_html(na_rep="") for table in (self.table, *self.sweeps.values()))


def evaluate_photos(
    photos: DataFrame, directory: str, settings: Settings, scorers: Mapping[str, Any]
) -> Evaluation:
    """Evaluate into `directory`, which must be new, empty, or hold only what an earlier call wrote."""
    spark, directory = photos.sparkSession, absolute(directory)
    files, scorers = (
        files_for(directory, lambda: spark),
        load_scorers(settings.evaluate.import_paths, scorers),
    )
    settings.get_sweeps()
    _clear_directory(files, directory)
    try:
        with open_table_store(spark, join(directory, "corpus")) as store:
            corpus = store_corpus(store, photos)
            experiment = run_experiment(corpus, settings, directory, scorers)
            return Evaluation(**vars(experiment), sweep_points=run_sweeps(corpus, experiment, settings))
    finally:  # also after an interrupt, so that the next call can clear the partial model
        files.write(join(directory, _MARKER), "\n".join(files.children(directory)).encode())


def _clear_directory(files: Files, directory: str) -> None:
    names = set(files.children(directory))
    own_names = files.read(join(directory, _MARKER)).decode().splitlines() if _MARKER in names else []
    if names - {_MARKER, f".{_MARKER}.crc", *own_names}:
        raise InputError(f"{directory} holds files that `evaluate` did not write; give a new directory")
    for name in sorted(names, key=lambda name: name == _MARKER):
        files.delete(join(directory, name))
    files.create_private_directory(directory)
