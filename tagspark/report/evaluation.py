"""The evaluation report: one self-contained HTML page, with its plots and tables also as files."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tagspark.evaluation.results import EvaluationResult
from tagspark.evaluation.tables import EvaluationTables
from tagspark.report import evaluation_tables, ranked_tables, sweep_tables
from tagspark.report.evaluation_plots import plot_evaluation, select_highlighted_systems
from tagspark.report.page import render_page
from tagspark.report.statistics import build_statistics_tables
from tagspark.scoring.registry import RANKED

PAGE_NAME = "report.html"

_EXAMPLE_COUNT = 6
_EXAMPLE_SYSTEM_COUNT = 3
_EXAMPLE_DEPTH = 10


def render_report(
    result: EvaluationResult,
    tables: EvaluationTables,
    statistics: Mapping[str, Any] | None = None,
    harmony: Mapping[str, Any] | None = None,
) -> dict[str, bytes]:
    """Return each file's content by its relative path. No file contains private data.

    `statistics` and `harmony` are the stored results of the `stats` and `harmony` jobs.
    """
    if statistics:  # `stats` may have sampled its queries with other settings
        statistics = {**statistics, "queries": result.query_count, "tags_per_query": result.tags_per_query}
    highlighted_systems = select_highlighted_systems(result)
    sections = {
        "systems": [
            evaluation_tables.build_main_table(result),
            evaluation_tables.build_verdict_table(result),
        ],
        "ranked": [
            ranked_tables.build_condition_table(result),
            ranked_tables.build_threshold_table(result),
        ],
        "metrics": [
            evaluation_tables.build_metrics_table(result),
            evaluation_tables.build_effort_table(result),
        ],
        "buckets": [evaluation_tables.build_bucket_table(result, highlighted_systems)],
        "blends": [evaluation_tables.build_blend_table(result)],
        "sweeps": list(sweep_tables.build_sweep_tables(result)),
        "published": [evaluation_tables.build_published_table(result)],
        "corpus": build_statistics_tables(statistics) if statistics else [],
        "alpha": [evaluation_tables.build_alpha_table(harmony)] if harmony else [],
        "long": [*evaluation_tables.build_long_tables(result), ranked_tables.build_calibration_table(result)],
    }
    sections = {name: [table for table in section if table.rows] for name, section in sections.items()}
    plots = plot_evaluation(result)
    settings = {key: value for key, value in result.settings.items() if value is not None}
    page = render_page(
        "report.html",
        result=result,
        settings=result.settings,
        toml="\n".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()),
        dump_arguments=shlex.join(
            f"./{name}" if name.startswith("-") else name for name in result.dump_names
        ),
        run_names=[name for name, system in result.systems.items() if system.is_external],
        tables=sections,
        plots=plots,
        examples=list(_select_examples(result, tables, highlighted_systems[:_EXAMPLE_SYSTEM_COUNT])),
    )
    return (
        {PAGE_NAME: page}
        | {f"plots/{name}.svg": plot.encode() for name, plot in plots.items()}
        | {f"tables/{table.name}.csv": table.to_csv() for section in sections.values() for table in section}
    )


def _select_examples(
    result: EvaluationResult, tables: EvaluationTables, systems: list[str]
) -> Iterator[dict[str, Any]]:
    """Yield public queries at evenly spaced quantiles of user activity, regardless of their scores.

    Examples show tags rather than labels, which may come from a private photo. A withheld tag is None.
    A suggestion from a photo's context would reveal its text or location, so it is shown only if it is a
    ground-truth tag, or if a system that reads no context suggests it too.
    """
    context_free_systems = [
        name for name, system in result.systems.items() if name != RANKED and not system.is_external
    ]
    queries = tables.queries[tables.queries["public"]].sort_values(["bucket", "query_id"])
    count = min(_EXAMPLE_COUNT, len(queries))
    for query in queries.iloc[(2 * np.arange(count) + 1) * len(queries) // max(1, 2 * count)].itertuples():
        rows = tables.suggestions[tables.suggestions["query_id"] == query.query_id]
        if query.has_context:
            visible_tags = [*query.hidden, *rows.loc[rows["system"].isin(context_free_systems), "tag"]]
            rows = rows.assign(shareable=rows["shareable"] & rows["tag"].isin(visible_tags))
        runs = {system: rows[rows["system"] == system].head(_EXAMPLE_DEPTH) for system in systems}
        yield {
            "activity": evaluation_tables.format_bucket(query.bucket),
            "input_tags": list(query.tags),
            "ground_truth_tags": list(query.hidden),
            "suggestions": {
                system: [row.tag if row.shareable else None for row in run.itertuples()]
                for system, run in runs.items()
            },
        }
