"""The output of the `harmony` job: a page, its plots and tables as files, and a terminal summary."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from msgspec import Struct, field

from tagspark.report import harmony_plots
from tagspark.report.page import render_page
from tagspark.report.table import Table, format_percent
from tagspark.storage.spreadsheet import write_csv

PAGE_NAME = "harmony.html"
PUBLISHED_RANGE = (0.3, 0.8)

_PAGE_ROW_COUNT = 20
_RANGE_COLUMN = "in {}–{}".format(*PUBLISHED_RANGE)


class AlphaSummary(Struct):
    """The distribution of α. The fields after `sufficient_count` cover only the fits with enough data."""

    n: int | None
    """The trial count; None if each user has their own."""
    fit_count: int = field(name="fitted")
    sufficient_count: int = field(name="enough_data")
    at_bound_count: int = field(name="at_bound")
    median: float | None
    lower_quartile: float | None
    upper_quartile: float | None
    in_published_range: float | None


class TagAlphaSummary(AlphaSummary):
    excluded_count: int = field(name="unlisted")
    """Of tags that are too rare to share or on the blocklist."""


class HarmonyResult(Struct):
    alpha: float | None
    form: str
    tags: TagAlphaSummary
    users: AlphaSummary
    plotted_fits: list[dict[str, Any]] = field(name="plotted")
    table_paths: dict[str, str] = field(name="tables")
    report_path: str = field(name="report")


def format_summary(result: HarmonyResult) -> str:
    table = _build_summary_table(result)
    paths = f"Tables: {', '.join(result.table_paths.values())}\nReport: {result.report_path}"
    return "\n\n".join((table.title, table.to_text(), _describe_alpha(result), paths))


def render_report(
    result: HarmonyResult,
    alpha_counts: Mapping[str, pd.DataFrame],
    top_fits: pd.DataFrame,
    plotted_fits: pd.DataFrame,
) -> dict[str, bytes]:
    """Return each file's content by name. Tag plots are numbered, since a tag is not a safe file name.

    Args:
        alpha_counts: for "tags" and "users", a table of alpha, at_bound, too_little_data and count.
        top_fits: the fits of the most used tags.
        plotted_fits: the fits to plot, with their histograms.
    """
    published_range = PUBLISHED_RANGE if result.form == "binomial" else None
    tag_plots = [harmony_plots.plot_tag_fit(fit) for fit in plotted_fits.to_dict("records")]
    plots = {
        "alphas": harmony_plots.plot_alphas(alpha_counts, published_range),
        "weights": harmony_plots.plot_weights(result.alpha),
    } | {f"tag-{number}": plot for number, plot in enumerate(tag_plots, 1)}
    page = render_page(
        "harmony.html",
        description=_describe_alpha(result),
        excluded_count=result.tags.excluded_count,
        summary_table=_build_summary_table(result),
        top_tag_table=_build_top_tag_table(top_fits),
        plots=plots,
        tag_plots=tag_plots,
    )
    plot_files = {f"{name}.svg": plot.encode() for name, plot in plots.items()}
    return {PAGE_NAME: page, "tags.csv": write_csv(top_fits)} | plot_files


def _describe_alpha(result: HarmonyResult) -> str:
    if result.alpha is None:
        return "No tag has enough data (harmony.min_support) to give the corpus an α."
    return (
        f"The corpus's α is {result.alpha:.3f}. "
        "To build with it, set vectors.tf=harmony and vectors.alpha=fitted."
    )


def _build_summary_table(result: HarmonyResult) -> Table:
    rows = [
        {
            "α of": name,
            "n": summary.n or "their sets",
            "fitted": summary.fit_count,
            "enough data": summary.sufficient_count,
            "at a bound": summary.at_bound_count,
            "25%": summary.lower_quartile,
            "median": summary.median,
            "75%": summary.upper_quartile,
        }
        # The published range applies only to the binomial form.
        | ({_RANGE_COLUMN: summary.in_published_range} if result.form == "binomial" else {})
        for name, summary in (("tags", result.tags), ("users", result.users))
    ]
    note = "Bounds and quartiles are over the fits with enough data. α depends on the form and on n."
    return Table("alpha", f"α in the {result.form} form", rows, note, {_RANGE_COLUMN: format_percent})


def _build_top_tag_table(fits: pd.DataFrame) -> Table:
    rows = [
        {
            "tag": fit.tag,
            "users": fit.support,
            "tag sets": fit.occurrences,
            "α": fit.alpha,
            "p": fit.p,
            "gain": fit.gain,
            "warning": "too little data" if fit.too_little_data else "at a bound" if fit.at_bound else None,
        }
        for fit in fits.head(_PAGE_ROW_COUNT).itertuples()
    ]
    note = "The gain is in log-likelihood over independence (α = 0), in nats."
    return Table(
        "commonest-tags", "The most used tags", rows, note, {"p": "{:.3g}".format, "gain": "{:,.0f}".format}
    )
