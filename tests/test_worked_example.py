"""Exact scores for all ten systems, through the command line."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from corpora import assert_same_scores

from tagspark import Suggester

DATA = Path(__file__).parent / "data"
CASES = [json.loads(line) for line in (DATA / "worked-example-expected.jsonl").read_text().splitlines()]
VARIANTS = sorted({(case["system"], case.get("concept_weight", "magnitude")) for case in CASES})


@pytest.fixture(scope="module")
def work(spark, cli, tmp_path_factory):
    directory = tmp_path_factory.mktemp("worked") / "work"
    assert cli("ingest", DATA / "worked-example-photos.jsonl", "--work", directory).exit_code == 0
    result = cli("build", "--work", directory, "--set", "svd.rank=3", "--set", "svd.solver=exact")
    assert "too small to tune λ on, so the blends use 0.3" in result.stderr
    return directory


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['system']}-{case['user_id']}")
def test_suggest(cli, work, case):
    weight = f"concept.weight={case.get('concept_weight', 'magnitude')}"
    arguments = ("--user", case["user_id"], "--system", case["system"], *case["tags"])
    result = cli("suggest", "--work", work, "--set", weight, "--json", *arguments)
    assert_same_scores(
        [(item["tag"], item["score"]) for item in json.loads(result.stdout)["suggestions"]],
        case["expected"],
        1e-5,
    )


@pytest.mark.parametrize(("system", "weight"), VARIANTS)
def test_recommend(cli, work, tmp_path, system, weight):
    cases = [
        case
        for case in CASES
        if (case["system"], case.get("concept_weight", "magnitude")) == (system, weight)
    ]
    queries = [
        {"query_id": str(index), "user_id": case["user_id"], "tags": case["tags"]}
        for index, case in enumerate(cases)
    ]
    (tmp_path / "queries.jsonl").write_text("\n".join(map(json.dumps, queries)))
    files = ("--queries", tmp_path / "queries.jsonl", "--out", tmp_path / "out")
    assert (
        cli(
            "recommend", "--work", work, *files, "--system", system, "--set", f"concept.weight={weight}"
        ).exit_code
        == 0
    )
    rows = pd.read_parquet(tmp_path / "out").sort_values("rank")
    assert list(rows.columns) == ["query_id", "rank", "tag", "label", "score"]
    for index, case in enumerate(cases):
        assert_same_scores(
            rows.loc[rows["query_id"] == str(index), ["tag", "score"]].to_numpy().tolist(),
            case["expected"],
            1e-5,
        )


def test_without_queries_the_photos_get_more_tags(cli, work, tmp_path):
    cli(
        "recommend", "--work", work, "--out", tmp_path / "out", "--system", "profile", "--top", 1, "--explain"
    )
    rows = pd.read_parquet(tmp_path / "out").set_index("photo_id")
    assert rows.loc["p05", "query_id"] == rows.loc["p05", "user_id"] + "/p05"
    assert rows.loc["p05", ["tag", "score", "reason"]].tolist() == [
        "surf",
        2,
        "you have used it with beach once",
    ]


def test_a_small_corpus_serves_its_calibrated_retrieval_score_and_says_so(cli, work):
    assert "ranked serves its retrieval score" in cli("suggest", "--work", work, "beach").stderr
    ranked = Suggester.open(work).suggest("ana", ["beach"])
    assert {item.tag for item in ranked[:3]} & {"sand", "sea"}
    assert all(0 < item.score < 0.6 for item in ranked)


def test_a_setting_that_the_build_fixed_cannot_change(cli, work):
    result = cli("suggest", "--work", work, "--set", "vectors.tf=log", "beach")
    assert result.exit_code == 2
    assert "vectors.tf is 'binary' in the model" in result.stderr


def test_suggesting_imports_no_spark(work):
    code = "import sys, tagspark.cli; tagspark.cli.main(); assert 'pyspark' not in sys.modules"
    assert (
        "sea"
        in subprocess.run(
            [sys.executable, "-c", code, "suggest", "--work", work, "beach"],
            check=True,
            capture_output=True,
            text=True,
        ).stdout
    )
