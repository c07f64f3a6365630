import io
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

from tagspark.config import Settings, read_overrides
from tagspark.evaluation.results import BlendResult
from tagspark.model.manifest import BlendCurve
from tagspark.report.evaluation import render_report
from tagspark.report.evaluation_plots import plot_evaluation
from tagspark.report.style import PALETTE, create_figure, render_svg
from tagspark.report.sweep_tables import build_sweep_tables
from tests.evaluation_fixtures import (
    SHARED_TAGS,
    SPECIAL_TAGS,
    build_random_tables,
    build_ranked_fields,
    build_result,
    build_tables,
)


def test_the_files_hold_the_metrics_and_the_settings(tmp_path):
    tables = build_random_tables(0)
    result = build_result(tables, **build_ranked_fields(tables))
    files = render_report(result, tables)

    table = pd.read_csv(io.BytesIO(files["tables/systems.csv"]), index_col="system")
    assert table["P@5"].to_dict() == pytest.approx(
        {name: system.precision[4] for name, system in result.systems.items()}
    )
    plots = {name for name in files if name.startswith("plots/")}
    assert {"plots/systems.svg", "plots/calibration.svg"} <= plots
    assert all(ElementTree.fromstring(files[name]).tag.endswith("svg") for name in plots)
    page = files["report.html"].decode()
    assert "ranked serves its retrieval score" in page
    (tmp_path / "reported.toml").write_text(
        unescape(page.partition('<pre id="settings">')[2].partition("</pre>")[0]), "utf-8"
    )
    reported_settings = read_overrides(tmp_path / "reported.toml")
    assert reported_settings == {
        key: setting for key, setting in result.settings.items() if setting is not None
    }


def test_examples_show_nothing_private():
    runs = {"profile": [["secret", "sea"], ["diary"]]}
    tables = build_tables([["sea"], ["diary"]], runs, public=[True, False])
    files = render_report(build_result(tables), tables)
    assert b'hit">sea<' in files["report.html"]
    assert b">withheld<" in files["report.html"]
    for text in (b"secret", b"diary", b"Label of", b"user0"):
        assert not any(text in content for content in files.values())


def test_examples_withhold_what_only_the_context_suggests():
    runs = {"ranked": [["sea", "sand", "fromtitle"]], "mine": [["fromlocation"]], "profile": [["sand"]]}
    for has_context in (False, True):
        tables = build_tables([["sea"]], runs, has_context=has_context)
        page = render_report(build_result(tables, external_systems=["mine"]), tables)["report.html"]
        assert (b"fromtitle" in page, b"fromlocation" in page) == (not has_context, not has_context)
        assert (page.count(b">sea<"), page.count(b">sand<")) == (2, 2)


def test_the_verdict_table_has_the_test_against_the_runner_up():
    ground_truth = [SHARED_TAGS[:5]] * 12
    runs = {
        "ranked": ground_truth,
        "vote": [SHARED_TAGS[: 3 + index % 2] for index in range(12)],
        "profile": [["tag0"]] * 12,
    }
    tables = build_tables(ground_truth, runs)
    result = build_result(tables)
    table = pd.read_csv(io.BytesIO(render_report(result, tables)["tables/verdict.csv"]), index_col="system")
    assert "The closest, vote, is 0.300 lower" in result.verdict.reasons[1]
    assert table["P@5 vs ranked"].to_dict() == pytest.approx({"vote": -0.3, "profile": -0.8})


def test_only_systems_have_the_colours_of_systems():
    tables = build_random_tables(0, systems=("profile", "ranked", "profile+similar-users"))
    curve = BlendCurve([0, 1], [[0.5] * 20] * 2)
    blends = {"profile+similar-users": BlendResult(0.3, curve, curve)}
    plots = plot_evaluation(build_result(tables, blends=blends, **build_ranked_fields(tables)))
    assert PALETTE[0] in plots["buckets"]
    for name in ("blend-profile+similar-users", "calibration", "thresholds"):
        assert not [colour for colour in PALETTE if f"stroke: {colour}" in plots[name]]


def test_a_report_on_one_private_query_has_no_examples():
    tables = build_tables([["diary"]], {}, public=False)
    assert (
        b"None of the held-out photos is public"
        in render_report(build_result(tables, ["frequency"]), tables)["report.html"]
    )


def test_two_sweeps_at_once_each_get_their_table():
    names = [
        "concept-users",
        "concept-users[rank=5]",
        "concept-users[tf=log]",
        "concept-users[tf=log,rank=5]",
    ]
    sweeps = {"tf": ["binary", "log"], "rank": [9, 5]}
    result = build_result(build_random_tables(0, systems=["profile", *names]), sweeps=sweeps)
    default, rank, log, both = (result.systems[name].get_mean("P@5") for name in names)
    tables = {table.name: [list(row.values()) for row in table.rows] for table in build_sweep_tables(result)}
    assert tables["sweep-tf-p5"] == [[names[0], default, log, 0.15], [names[1], rank, both, None]]
    assert tables["sweep-rank-p5"] == [[names[0], default, rank], [names[2], log, both]]


@pytest.mark.filterwarnings("error::UserWarning")
def test_tags_are_literal_text_in_a_plot():
    with create_figure() as figure:
        figure.subplots().barh(SPECIAL_TAGS, 1)
        svg_root = ElementTree.fromstring(render_svg(figure))
    assert set(SPECIAL_TAGS) <= {
        element.text for element in svg_root.iter("{http://www.w3.org/2000/svg}text")
    }


def test_the_papers_settings_are_valid():
    settings = Settings().with_overrides(read_overrides(Path(__file__).parents[1] / "conf/paper.toml"))
    assert (settings.evaluate.pick, settings.concept.weight) == ("first", "signed")
