"""A work directory and its format 2 models, as commit 06214b9 wrote them, open with all their content."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tagspark import Suggester

ANSWERS = [
    json.loads(line)
    for line in (Path(__file__).parent / "data" / "format-2-answers.jsonl").read_text().splitlines()
]
PREVIOUS_MODEL, PUBLISHED_MODEL = sorted({answer["model"] for answer in ANSWERS})


def assert_released_answers(suggester, model_id):
    """`ranked` is trained again from the profiles, so its tags only resemble the released ones."""
    overlaps = []
    for answer in (answer for answer in ANSWERS if answer["model"] == model_id):
        actual = suggester.suggest(**answer["query"])
        expected = [
            (tag, label, pytest.approx(score, rel=1e-5), reason)
            for tag, label, score, reason in answer["suggestions"]
        ]
        if answer["query"]["system"] == "ranked":
            overlaps += [row[:2] in [item[:2] for item in actual] for row in expected]
        else:
            assert actual == expected, answer["query"]
    assert sum(overlaps) > 0.6 * len(overlaps)


def test_every_system_gives_the_released_answers(released_workspace):
    assert_released_answers(Suggester.open(released_workspace), PUBLISHED_MODEL)


def test_runs_lists_both_runs_and_rolls_back(cli, released_workspace):
    runs = json.loads(cli("runs", "--work", released_workspace, "--json").stdout)["runs"]
    assert [(run["state"], run["counts"]["kept"], run["quality"]["queries"]) for run in runs] == [
        ("kept", 996, 60),
        ("published", 1167, 60),
    ]
    assert cli("runs", "--work", released_workspace, "--rollback").exit_code == 0
    assert_released_answers(Suggester.open(released_workspace), PREVIOUS_MODEL)


def test_ingest_applies_the_stored_forget_list(cli, released_workspace):
    result = cli("ingest", released_workspace.parent / "dumps", "--work", released_workspace, "--json")
    users = set(pd.read_parquet(json.loads(result.stdout)["photos"])["user_id"])
    assert users == {f"user{index}" for index in range(110)} - {"user3"}


def test_the_stored_evaluation_exports_a_study(cli, released_workspace):
    result = cli("study", "export", "--work", released_workspace, "--queries", 5, "--json")
    assert json.loads(result.stdout)["items"] == 97


def test_recommend_reads_the_stored_photos_and_model(cli, spark, released_workspace, tmp_path):
    output_path = tmp_path / "suggestions"
    arguments = "--out", output_path, "--system", "profile+concept-groups", "--top", 3, "--json"
    assert json.loads(cli("recommend", "--work", released_workspace, *arguments).stdout)["queries"] == 1167
    photo = json.loads((released_workspace.parent / "dumps" / "1.jsonl").read_text().splitlines()[0])
    suggester = Suggester.open(released_workspace)
    expected = suggester.suggest(photo["user_id"], photo["tags"], "profile+concept-groups", 3)
    actual = pd.read_parquet(output_path).query("photo_id == @photo['photo_id']").sort_values("rank")
    assert list(actual["tag"]) == [suggestion.tag for suggestion in expected] != []
