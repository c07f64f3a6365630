"""The judging page and sheet of a study, and the tables of its scores."""

import pandas as pd

from tagspark.evaluation import published
from tagspark.evaluation.study.pool import Question
from tagspark.evaluation.study.scores import StudyScores
from tagspark.report.evaluation_tables import (
    format_published,
    get_comparison_cells,
    get_comparison_formatters,
    get_precision_cells,
)
from tagspark.report.page import render_page
from tagspark.report.table import Table, format_percent
from tagspark.storage.spreadsheet import write_csv


def render_judging_files(judge: str, questions: list[Question]) -> dict[str, bytes]:
    """Return, by file name, the judge's page and a CSV sheet whose `relevant` column is empty."""
    rows = [
        (judge, item_id, question_number, question.url, ", ".join(question.input_tags), tag, None)
        for question_number, question in enumerate(questions, 1)
        for item_id, tag in question.items
    ]
    sheet = pd.DataFrame(rows, columns=["judge", "item", "query", "photo", "given", "tag", "relevant"])
    page = render_page("judging.html", judge=judge, questions=[question._asdict() for question in questions])
    return {f"{judge}.html": page, f"{judge}.csv": write_csv(sheet)}


def build_score_tables(scores: StudyScores) -> list[Table]:
    """Return the precision table, and the agreement table if two judges have an item in common."""
    system_rows = [
        {"system": name, **get_precision_cells(system)}
        | get_comparison_cells(system.versus_baseline, scores.baseline)
        | {
            "hidden P@5": system.ground_truth_precision[4],
            "published P@5": published.JUDGED_RESULTS.get(name, {}).get("P@5"),
            "unjudged": system.unjudged_count,
            "withheld": system.withheld_count,
        }
        for name, system in scores.systems.items()
    ]
    pair_rows = [
        {"judges": " and ".join(pair.judges), "items": pair.item_count}
        | {"same answer": pair.observed, "Cohen's κ": pair.kappa}
        for pair in scores.agreement.pairs
    ]
    formatters = get_comparison_formatters(scores.baseline) | {"published P@5": format_published}
    tables = [
        Table("systems", "Precision as judged", system_rows, formatters=formatters),
        Table("agreement", "Agreement", pair_rows, formatters={"same answer": format_percent}),
    ]
    return [table for table in tables if table.rows]


def format_progress(scores: StudyScores) -> str:
    unjudged, agreement = scores.unjudged_counts, scores.agreement
    vote_counts = ", ".join(f"{judge} {count:,}" for judge, count in scores.vote_counts.items())
    lines = [
        f"Scored on {scores.query_count:,} photos. Answered, of {scores.item_count:,} tags: {vote_counts}."
    ]
    if agreement.alpha is not None:
        lines.append(
            f"Krippendorff's α is {agreement.alpha:.3f}, on {agreement.item_count:,} tags with several votes."
        )
    if unjudged["items"]:
        lines.append(
            f"Still unjudged: {unjudged['items']:,} tags. {unjudged['queries']:,} photos have no answer "
            "and are excluded; on the others, an unjudged tag counts as a miss."
        )
    else:
        lines.append("Every tag is judged.")
    return "\n".join(lines)
