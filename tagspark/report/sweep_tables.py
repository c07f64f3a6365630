"""The report's tables of swept settings."""

import itertools
import re
from collections.abc import Iterator, Sequence

from tagspark.evaluation import published
from tagspark.evaluation.metrics import PRIMARY_MEASURE
from tagspark.evaluation.results import EvaluationResult, SweepPoint
from tagspark.report.evaluation_tables import format_published
from tagspark.report.table import Table


def list_sweeps(result: EvaluationResult) -> dict[str, list[SweepPoint]]:
    """Return the points of every swept setting. A name without "tf" or "rank" has its first value."""
    systems = {_split_system_name(name): system for name, system in result.systems.items()}
    sweeps = {}
    for key, (first_value, *other_values) in result.sweeps.items():
        points = [SweepPoint(value, {}) for value in (first_value, *other_values)]
        for name, system in result.systems.items():
            variants = [_split_system_name(name) | {f"{key}={value}"} for value in other_values]
            if variants and f"{key}=" not in name and systems.keys() >= set(variants):
                for point, summary in zip(points, [system, *map(systems.__getitem__, variants)], strict=True):
                    point.systems[name] = summary
        sweeps[key] = points
    return {
        key: points for key, points in (sweeps | result.sweep_points).items() if points and points[0].systems
    }


def get_sweep_label(key: str) -> str:
    return {"tf": "term-frequency weight", "rank": "SVD rank"}.get(key, key)


def format_sweep_value(point: SweepPoint) -> str:
    return "tuned" if point.value is None else str(point.value)


def build_sweep_tables(
    result: EvaluationResult, measures: Sequence[str] = ("P@1", PRIMARY_MEASURE)
) -> Iterator[Table]:
    """Yield a system × value table for each swept setting and measure."""
    for (key, points), measure in itertools.product(list_sweeps(result).items(), measures):
        rows = [
            {"system": name}
            | {format_sweep_value(point): point.systems[name].get_mean(measure) for point in points}
            | (
                {"published, with TF": published.RESULTS_WITH_TF.get(name, {}).get(measure)}
                if key == "tf"
                else {}
            )
            for name in points[0].systems
        ]
        table_name = f"sweep-{key}-{measure.replace('@', '').lower()}"
        yield Table(
            table_name,
            f"{measure} by {get_sweep_label(key)}",
            rows,
            formatters={"published, with TF": format_published},
        )


def _split_system_name(system: str) -> frozenset[str]:
    """Split `concept-users[tf=log,rank=50]` into its base name and its two assignments."""
    return frozenset(re.findall(r"[^\[\],]+", system))
