"""The SVG plots of the evaluation report. Each is one panel, narrow enough to be legible on a phone."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tagspark.evaluation.metrics import PRIMARY_MEASURE
from tagspark.evaluation.results import BlendResult, EvaluationResult, MetricSummary, SweepPoint, SystemResult
from tagspark.report import evaluation_tables as tables
from tagspark.report import ranked_tables, sweep_tables
from tagspark.report.style import DARK_GREY, LIGHT_GREY, MEDIUM_GREY, PALETTE, create_figure, render_svg
from tagspark.schemas import DEPTH

_WIDTH, _HEIGHT = 4.2, 3.5
_RANKS = range(1, DEPTH + 1)
# For series that are not systems. None of these is in PALETTE, which identifies systems throughout.
_OTHER_STYLES: list[dict[str, Any]] = [
    {"color": colour, "marker": marker, "markersize": 4}
    for colour, marker in zip(("#8e5bd9", "#8c8c1e", "#a9745b", "#808080"), "os^D", strict=True)
]

type Colours = Mapping[str, str]
type SeriesFunction = Callable[[SystemResult], tuple[Iterable[float], Iterable[float]]]
"""Maps a system's result to the x and y values of its line."""


def select_highlighted_systems(result: EvaluationResult) -> list[str]:
    """Return the systems that get a colour of their own, starting with the selected system."""
    ranking = [name for name in tables.sort_systems(result) if not tables.is_sweep_variant(name)]
    external = [name for name in ranking if result.systems[name].is_external]
    best_blend = [name for name in ranking if name in result.blends][:1]
    is_replay = result.settings["evaluate.protocol"] == "replay"
    baselines = [
        name for name in ("previous" if is_replay else "frequency", "similar-users") if name in ranking
    ]
    names = [result.verdict.system, result.baseline, *external, *best_blend, *baselines, *ranking[:2]]
    return list(dict.fromkeys(names))[: len(PALETTE)]


def plot_evaluation(result: EvaluationResult) -> dict[str, str]:
    """Return each plot by name, omitting those without data."""
    colours = dict(zip(select_highlighted_systems(result), PALETTE, strict=False))
    names = [
        name for name in tables.sort_systems(result) if name in colours or not tables.is_sweep_variant(name)
    ]
    systems = {name: result.systems[name] for name in names}
    draw_curves = partial(_draw_curves, systems, colours)
    k_axis: dict[str, Any] = {"xlabel": "k", "xticks": [1, 5, 10, 15, 20]}
    plots = {
        "systems": _render_plot(partial(_draw_bars, systems, colours), height=0.8 + 0.25 * len(names)),
        "precision": _render_plot(
            partial(draw_curves, lambda system: (_RANKS, system.precision)), title="Precision at k", **k_axis
        ),
        "recall": _render_plot(
            partial(draw_curves, lambda system: (_RANKS, system.recall)), title="Recall at k", **k_axis
        ),
        "precision-recall": _render_plot(
            partial(draw_curves, lambda system: (system.recall, system.precision)),
            title="Precision against recall, k = 1 to 20",
            xlabel="recall",
            ylabel="precision",
        ),
        "buckets": _render_plot(
            partial(_draw_buckets, systems, colours), height=4.2, xlabel="the user's tag sets"
        ),
    }
    for name, blend in result.blends.items():
        if not tables.is_sweep_variant(name):
            plots[f"blend-{name}"] = _render_plot(
                partial(_draw_blend, blend), height=3, title=name, xlabel="λ"
            )
    for key, points in sweep_tables.list_sweeps(result).items():
        plots[f"sweep-{key}"] = _render_plot(
            partial(_draw_sweep, points, colours), xlabel=sweep_tables.get_sweep_label(key)
        )
    if result.conditions:
        plots["calibration"] = _render_plot(
            partial(_draw_calibration, result),
            4.4,
            1,
            title="Reliability of the top 10",
            xlabel="score",
            ylabel="hit rate",
        )
        plots["thresholds"] = _render_plot(
            partial(_draw_thresholds, result),
            4.4,
            1,
            title="Precision and recall by minimum score",
            xlabel="--min-score",
        )
    return plots


def _render_plot(
    draw: Callable[[Axes], None], height: float = _HEIGHT, legend_columns: int = 2, **properties: Any
) -> str:
    """`properties` are those of `Axes.set`. `height` is in inches."""
    with create_figure(_WIDTH, height) as figure:
        figure.set_layout_engine("constrained")
        axes = figure.subplots()
        draw(axes)
        axes.set(**properties)
        if axes.get_legend_handles_labels()[0]:
            axes.set_ylim(bottom=0)
            figure.legend(loc="outside lower left", ncols=legend_columns, columnspacing=1, handlelength=1.5)
        return render_svg(figure)


def _draw_bars(systems: Mapping[str, SystemResult], colours: Colours, axes: Axes) -> None:
    means, margins = _get_estimates(systems.values())
    bars = axes.barh(
        list(systems),
        means,
        height=0.68,
        color=[colours.get(name, LIGHT_GREY) for name in systems],
        xerr=margins,
        error_kw={"ecolor": DARK_GREY, "elinewidth": 1},
    )
    axes.bar_label(bars, [f"{mean:.3f}" for mean in means], padding=3, fontsize=9)
    axes.set(xlim=(0, 1.25 * max(0.05, *(means + margins))), ylim=(len(systems) - 0.4, -0.6))
    axes.set_title(f"{PRIMARY_MEASURE}, with 95% intervals")
    axes.tick_params(axis="y", length=0, labelcolor=DARK_GREY, labelsize=9)
    axes.grid(visible=False, axis="y")


def _draw_curves(
    systems: Mapping[str, SystemResult], colours: Colours, get_series: SeriesFunction, axes: Axes
) -> None:
    for name, colour in colours.items():
        axes.plot(*map(list, get_series(systems[name])), color=colour, label=name)
    for index, name in enumerate(name for name in systems if name not in colours):
        label = None if index else "the other systems"
        axes.plot(*map(list, get_series(systems[name])), color=LIGHT_GREY, linewidth=1, zorder=1, label=label)


def _draw_buckets(systems: Mapping[str, SystemResult], colours: Colours, axes: Axes) -> None:
    labels = [tables.format_bucket(summary.bucket) for summary in next(iter(systems.values())).buckets]
    _draw_intervals({name: systems[name].buckets for name in colours}, colours, labels, axes)
    axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right", rotation_mode="anchor", fontsize=9)


def _draw_sweep(points: Sequence[SweepPoint], colours: Colours, axes: Axes) -> None:
    series = {name: [point.systems[name] for point in points] for name in points[0].systems}
    _draw_intervals(series, colours, list(map(sweep_tables.format_sweep_value, points)), axes)


def _draw_intervals(
    series: Mapping[str, Sequence[MetricSummary]], colours: Colours, labels: list[str], axes: Axes
) -> None:
    """Draw each system's P@5 over the categories `labels`, offset so that the intervals do not coincide."""
    other_styles = itertools.cycle(_OTHER_STYLES)
    for index, (name, summaries) in enumerate(series.items()):
        means, margins = _get_estimates(summaries)
        errors = np.minimum(margins, [means, 1 - means])
        positions = np.arange(len(labels)) + 0.3 * ((index + 0.5) / len(series) - 0.5)
        style: dict[str, Any] = (
            {"color": colours[name], "marker": "."} if name in colours else next(other_styles)
        )
        if name in colours or len(series) <= len(PALETTE):
            axes.errorbar(positions, means, errors, label=name, linewidth=1.4, elinewidth=0.8, **style)
        else:
            axes.plot(positions, means, color=LIGHT_GREY, linewidth=1, zorder=1)
    axes.set_xticks(range(len(labels)), labels)
    axes.set_title(f"{PRIMARY_MEASURE}, with 95% intervals")


def _draw_blend(blend: BlendResult, axes: Axes) -> None:
    for k, style in zip((1, 5, 10, 20), _OTHER_STYLES, strict=True):
        axes.plot(blend.test.weights, [row[k - 1] for row in blend.test.precision], label=f"P@{k}", **style)
        if curve := blend.validation:
            axes.plot(
                curve.weights,
                [row[k - 1] for row in curve.precision],
                ":",
                color=style["color"],
                linewidth=1.2,
            )
    axes.axvline(blend.weight, color=MEDIUM_GREY, linewidth=1, label="λ in use")


def _draw_calibration(result: EvaluationResult, axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color=LIGHT_GREY)
    for condition, style in zip(result.conditions, _OTHER_STYLES, strict=False):
        if condition.calibration:
            label = f"{ranked_tables.format_condition(condition)}: error {condition.calibration_error:.3f}"
            predicted, observed = (
                [row[key] for row in condition.calibration] for key in ("predicted", "observed")
            )
            axes.plot(predicted, observed, label=label, **style)


def _draw_thresholds(result: EvaluationResult, axes: Axes) -> None:
    conditions = ranked_tables.select_threshold_conditions(result)
    for name, condition in conditions.items():
        style = _OTHER_STYLES[result.conditions.index(condition)]
        min_scores = [threshold.min_score for threshold in condition.thresholds]
        for metric, line_style in (("precision", "-"), ("recall", ":")):
            values = np.array([getattr(threshold, metric) for threshold in condition.thresholds], float)
            axes.plot(min_scores, values, linestyle=line_style, label=f"{name}: {metric}", **style)


def _get_estimates(summaries: Iterable[MetricSummary]) -> np.ndarray:
    """Return two rows: the means of P@5, and their margins."""
    return np.array(
        [
            (summary.get_mean(PRIMARY_MEASURE), summary.get_margin(PRIMARY_MEASURE) or 0)
            for summary in summaries
        ]
    ).T
