"""The table of docs/results.md: every system and baseline on each corpus, as Markdown.

A corpus with titles gets the protocols temporal and replay; any other, random and temporal.
"""

import json
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from pyspark.sql import DataFrame
from tabulate import tabulate

from benchmarks.constants import BLENDS, PROTOCOLS
from benchmarks.external_baselines import BASELINES, TEXT_BASELINE, TunedScorer
from tagspark import stages
from tagspark.cli.console import log_to_console
from tagspark.config import Settings
from tagspark.evaluation.conditions import measure_conditions
from tagspark.scoring.registry import RANKED, get_registry
from tagspark.spark.session import LazySession

type Column = dict[str, Any]
"""The query count under "queries", under each of _MEASURES its value by system, and under "conditions" the
P@5 and calibration error of `ranked` by the kind of query."""

_MEASURES = ("P@5", "P@1")
_PROTOCOLS = PROTOCOLS | {"replay": {"evaluate.protocol": "replay"}}


def measure_column(photos: DataFrame, overrides: Mapping[str, Any], baseline_names: Sequence[str]) -> Column:
    settings = Settings().with_overrides(overrides)
    has_groups = not photos.where("public and size(groups) > 0").isEmpty()
    systems = [
        name for name, system in get_registry(settings).items() if has_groups or not system.uses_groups
    ]
    scorers = {name: TunedScorer(name, settings) for name in baseline_names}
    with tempfile.TemporaryDirectory() as directory:
        result = stages.evaluate(photos, directory, {**overrides, "evaluate.systems": systems}, scorers)
        conditions = {
            f"{row.input_count} tags, {'with' if row.with_context else 'no'} context": (
                row.precision[4],
                row.calibration_error,
            )
            for row in measure_conditions(result, settings)
        }
    measures = result.table.loc[result.systems, list(_MEASURES)].to_dict()
    return {"queries": len(result.query_rows), "conditions": conditions} | measures


def format_tables(columns: Mapping[str, Column]) -> str:
    """Return a table for each measure, with each column's best value in bold, and one of the conditions."""
    names = list(dict.fromkeys(name for column in columns.values() for name in column["P@5"]))
    order = [*get_registry(Settings()), *BASELINES]
    rivals = {"blend": BLENDS, "other system": [name for name in names if name != RANKED]}
    sections = []
    for measure in _MEASURES:
        values = [column[measure] for column in columns.values()]
        rows = [["queries", *(f"{column['queries']:,}" for column in columns.values())]]
        rows += [
            [f"`{name}`", *(_format_cell(value, name) for value in values)]
            for name in sorted(names, key=order.index)
        ]
        means = []
        for label, others in rivals.items():
            ratios = [value[RANKED] / max(value.get(name, 0) for name in others) for value in values]
            rows.append([f"`ranked` ÷ best {label}", *(f"{ratio:.3f}" for ratio in ratios)])
            means.append(f"{statistics.geometric_mean(ratios):.3f} times the best {label}")
        sections += [
            tabulate(rows, [measure, *columns], "github", disable_numparse=True),
            f"Geometric means: {'; '.join(means)}.",
        ]
    conditions = [column["conditions"] for column in columns.values()]
    rows = [
        [name, *(_format_condition(*values[name]) if name in values else "" for values in conditions)]
        for name in dict.fromkeys(name for values in conditions for name in values)
    ]
    sections.append(tabulate(rows, ["`ranked`: P@5 (calibration error)", *columns], "github"))
    return "\n\n".join(sections)


def _format_condition(precision: float, calibration_error: float) -> str:
    return f"{precision:.3f} ({calibration_error:.2f})".replace("0.", ".")


def _format_cell(values: Mapping[str, float], name: str) -> str:
    if name not in values:
        return ""
    text = f"{values[name]:.3f}".removeprefix("0")
    return f"**{text}**" if values[name] == max(values.values()) else text


@click.command(help=__doc__)
@click.argument("corpora", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--work", type=Path, required=True, help="Keeps each finished column, so that a second run resumes."
)
@click.option("--seed", default=2028, show_default=True, help="The seed for sampling queries.")
@click.option(
    "--rivals/--no-rivals", "with_implicit", default=True, help="Run the baselines that need implicit."
)
def main(corpora: Sequence[Path], work: Path, seed: int, with_implicit: bool) -> None:
    work.mkdir(parents=True, exist_ok=True)
    columns = {}
    with log_to_console(), LazySession("accuracy benchmark") as session:
        session()
        for corpus in corpora:
            photos, corpus_name = stages.photos(str(corpus)), corpus.name.partition(".")[0]
            has_titles = not photos.dropna(subset="title").isEmpty()
            names = [name for name in BASELINES if (has_titles if name == TEXT_BASELINE else with_implicit)]
            for protocol in ("temporal", "replay") if has_titles else ("random", "temporal"):
                path = work / f"{corpus_name}-{protocol}-{seed}{'' if with_implicit else '-no-rivals'}.json"
                if not path.exists():
                    path.write_text(
                        json.dumps(measure_column(photos, _PROTOCOLS[protocol] | {"seed": seed}, names))
                    )
                columns[f"{corpus_name}, {protocol}"] = json.loads(path.read_text())
            photos.unpersist()
    click.echo(format_tables(columns))


if __name__ == "__main__":
    main()
