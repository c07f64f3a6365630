"""`evaluate` from a dump to its files, on a synthetic corpus."""

import json
import re
import shlex
import shutil
from collections import Counter
from html import unescape
from pathlib import Path

import ir_measures
import numpy as np
import pandas as pd
import pytest
from ir_measures import AP, P, R, nDCG

from tagspark.scoring.query import CONTEXT_FIELDS
from tagspark.storage.workspace import Workspace
from tests.evaluation_fixtures import SPECIAL_TAGS

pytestmark = pytest.mark.usefixtures("spark")

SETTINGS = {
    "evaluate.min_tags": 4,
    "evaluate.systems": "profile,similar-users,profile+similar-users",
    "evaluate.effort_queries": 5,
    "vocabulary.blocklist": "secretblocked",
}


def generate_photos(user_count, get_photo_count):
    """Private photos repeat a public one's tags beside a secret one, which `profile` will suggest."""
    rng = np.random.default_rng(0)
    for user in range(user_count):
        favourites = [*SPECIAL_TAGS[user % 3 :: 3], *(f"topic{user % 3}word{index}" for index in range(6))]
        for photo in range(get_photo_count(user)):
            tags = rng.permutation(favourites)[: rng.integers(4, 7)].tolist()
            fields = {
                "user_id": f"user{user}",
                "title": f"secrettitle{user}",
                "latitude": 12.34567,
                "longitude": 7,
            }
            yield fields | {"photo_id": f"{user}-{photo}", "tags": tags, "public": True}
            if photo % 3 == 0:
                yield fields | {
                    "photo_id": f"{user}-{photo}p",
                    "tags": [*tags, "secretplace"],
                    "public": False,
                }


def ingest_photos(cli, directory, photos):
    (directory / "photos.jsonl").write_text("".join(json.dumps(photo) + "\n" for photo in photos))
    work_directory = directory / "work [1]"
    assignments = ["--set=tags.clean=plain", "--set=ingest.max_bad_share=0.5"]
    assert cli("ingest", directory / "photos.jsonl", "--work", work_directory, *assignments).exit_code == 0
    return work_directory


def run_evaluate(cli, work_directory, *arguments, overrides=()):
    assignments = [f"--set={key}={value}" for key, value in (SETTINGS | dict(overrides)).items()]
    return cli("evaluate", "--work", work_directory, "--json", *assignments, *arguments)


@pytest.fixture(scope="module")
def work_directory(spark, cli, tmp_path_factory):
    directory = ingest_photos(
        cli, tmp_path_factory.mktemp("evaluate"), generate_photos(30, lambda user: 2 + user)
    )
    assert cli("stats", "--work", directory).exit_code == 0
    return directory


@pytest.fixture(scope="module")
def document(cli, work_directory):
    result = run_evaluate(
        cli, work_directory, overrides={"vectors.tf": "[binary,log]", "neighbours.count": "[10,1]"}
    )
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_the_exported_runs_score_the_same_in_ir_measures(document):
    directory = Path(document["folder"], "trec")
    for system, file in {
        "profile": "profile.run",
        "similar-users[tf=log]": "similar-users.tf=log.run",
    }.items():
        metrics = document["systems"][system]
        run = list(ir_measures.read_trec_run((directory / file).read_text("utf-8")))
        qrels = list(ir_measures.read_trec_qrels((directory / "qrels.txt").read_text("utf-8")))
        actual = {P @ 5: metrics["precision"][4], R @ 20: metrics["recall"][19]}
        actual |= {nDCG @ 10: metrics["ndcg"][9], AP @ 20: metrics["map"][19]}
        assert actual[P @ 5] > 0.2
        assert ir_measures.calc_aggregate(list(actual), qrels, run) == pytest.approx(actual)


def test_the_grouped_map_agrees_with_the_per_query_values(document):
    per_query = pd.read_parquet(Path(document["folder"], "per-query.parquet"))
    assert document["queries"] == 30
    for system, rows in per_query.groupby("system"):
        metrics = document["systems"][system]
        assert metrics["standard_error"]["precision"][4] == pytest.approx(rows["P@5"].sem())
        by_bucket = {summary["bucket"]: summary["recall"][19] for summary in metrics["buckets"]}
        assert by_bucket == pytest.approx(rows.groupby("bucket")["R@20"].mean().to_dict())
    assert document["systems"]["profile"]["new_precision"] == [0] * 20


def test_the_result_has_the_keys_of_the_release(document, released_workspace):
    released = Workspace.open(released_workspace).require("evaluation").manifest["result"]
    for get_section in (
        lambda result: result,
        lambda result: result["verdict"],
        lambda result: result["blends"]["profile+similar-users"],
        lambda result: result["systems"]["similar-users"],
        lambda result: result["systems"]["similar-users"]["buckets"][0],
        lambda result: result["systems"]["similar-users"]["versus_baseline"]["P@5"],
    ):
        assert get_section(document).keys() >= get_section(released).keys()


def test_the_exported_split_lacks_the_held_out_sets(document):
    training = pd.read_parquet(document["training"])
    queries = pd.read_parquet(Path(document["folder"], "queries.parquet"))
    held_out = {(row.user_id, frozenset([*row.tags, *row.hidden])) for row in queries.itertuples()}
    assert len(training) > 300
    assert held_out.isdisjoint(zip(training["user_id"], map(frozenset, training["tags"]), strict=True))
    exported_queries = pd.read_json(document["query_file"], lines=True)
    assert list(exported_queries.columns) == ["query_id", "user_id", "tags", *CONTEXT_FIELDS]
    assert set(exported_queries["tags"].map(len)) == {2}
    assert list(exported_queries["title"]) == [
        user.replace("user", "secrettitle") for user in queries["user_id"]
    ]


def test_the_report_has_every_section(document):
    page = Path(document["report"]).read_text("utf-8")
    for section in (
        "plot-blend-profile+similar-users",
        "plot-sweep-tf",
        "plot-sweep-neighbours.count",
        "table-sweep-tf-p5",
        "table-effort",
        "table-corpus",
        "table-published",
    ):
        assert f'id="{section}"' in page
    assert document["fingerprint"] in page
    assert 0 < document["effort"]["profile"]["saved"] < 1


def test_a_planted_private_tag_is_in_no_shareable_file(cli, work_directory, document):
    suggestions = pd.read_parquet(Path(document["folder"], "suggestions.parquet"))
    queries = pd.read_parquet(Path(document["folder"], "queries.parquet"))
    on_public = suggestions[suggestions["query_id"].isin(queries.loc[queries["public"], "query_id"])]
    assert not queries["public"].all()
    assert list(on_public.loc[~on_public["shareable"], "tag"].unique()) == ["secretplace"]

    study = json.loads(cli("study", "export", "--work", work_directory, "--json").stdout)
    assert study["withheld"] > 0
    assert "withheld</span>" in Path(document["report"]).read_text("utf-8")
    for directory in (Path(document["report"]).parent, Path(study["folder"])):
        for file in filter(Path.is_file, directory.rglob("*")):
            assert not re.search(rb"secret|12\.34567\b", file.read_bytes())


class TopicScorer:
    name = "topic"

    def fit(self, photos):
        self.tag_sets = [set(row.tags) for row in photos.collect()]

    def score(self, queries):
        return [
            Counter(tag for tags in self.tag_sets if tags >= set(query["tags"]) for tag in tags)
            for query in queries
        ]


def test_the_report_reproduces_and_external_systems_get_the_same_queries(
    cli, work_directory, document, tmp_path
):
    directory, page = Path(document["folder"]), Path(document["report"]).read_text("utf-8")
    labels = pd.read_parquet(directory / "queries.parquet")[["query_id", "hidden"]].explode("hidden")
    labels.rename(columns={"hidden": "tag"}).to_json(tmp_path / "oracle.jsonl", orient="records", lines=True)
    runs = ["--run", f"copy={directory}/trec/profile.run", "--run", f"oracle={tmp_path}/oracle.jsonl"]
    commands, settings = map(unescape, re.findall(r"<pre[^>]*>(.*?)</pre>", page, re.DOTALL))
    (tmp_path / "settings.toml").write_text(settings, "utf-8")
    shutil.copy(work_directory.parent / "photos.jsonl", tmp_path)
    # The JVM has its own current directory, so every file name is made absolute.
    paths = {name: tmp_path / name for name in ("photos.jsonl", "settings.toml", "work")}
    ingest, evaluate = (
        [paths.get(word, word) for word in shlex.split(command)[1:]] for command in commands.splitlines()
    )
    assert cli(*ingest).exit_code == 0
    assignments = [
        "--set=evaluate.export_training=false",
        f"--set=evaluate.systems={SETTINGS['evaluate.systems']},{__name__}:TopicScorer",
    ]

    rescored = json.loads(cli(*evaluate, *runs, *assignments, "--json").stdout)
    systems = rescored["systems"]
    assert (rescored["settings"]["ingest.max_bad_share"], rescored["training"]) == (0.5, None)
    assert (rescored["draw"], rescored["sweep_points"]) == (document["draw"], document["sweep_points"])
    for name, system in document["systems"].items():
        assert systems[name]["precision"] == system["precision"]
    assert systems["copy"]["precision"] == systems["profile"]["precision"]
    assert systems["copy"]["versus_baseline"]["P@5"]["p_holm"] == 1
    assert systems["oracle"]["ndcg"] == pytest.approx([1] * 20)
    assert systems["oracle"]["versus_baseline"]["P@5"]["p_holm"] < 0.01
    assert systems["topic"]["outside"]
    assert min(systems["topic"]["precision"][4], rescored["effort"]["topic"]["saved"]) > 0.2
    assert rescored["verdict"]["headline"].startswith("Of tagspark's systems")

    rejected = run_evaluate(cli, work_directory, *runs, overrides={"seed": 1})
    assert rejected.exit_code == 2
    assert "profile.run was made for other queries" in rejected.stderr


def test_a_query_time_sweep_changes_the_scores(document):
    one, ten = (point["systems"] for point in document["sweep_points"]["neighbours.count"])
    assert one.keys() == {"similar-users", "profile+similar-users"}
    assert one["similar-users"]["precision"] != ten["similar-users"]["precision"]
    assert ten["similar-users"]["precision"] == pytest.approx(
        document["systems"]["similar-users"]["precision"]
    )


def test_no_queries_is_one_line_that_names_the_setting(cli, work_directory):
    result = run_evaluate(cli, work_directory, overrides={"evaluate.min_tags": 50})
    assert result.exit_code == 2
    assert "lower evaluate.min_tags" in result.stderr.splitlines()[-1]


def test_one_photographer_and_no_input_tag(cli, tmp_path):
    work_directory = ingest_photos(cli, tmp_path, generate_photos(1, lambda user: 90))
    overrides = {"evaluate.given": 0, "evaluate.systems": "frequency,profile,similar-users"}
    document = json.loads(run_evaluate(cli, work_directory, overrides=overrides).stdout)
    assert document["users"] == 1
    assert document["queries"] > 10
    assert document["verdict"]["system"] == "frequency"
    assert document["systems"]["similar-users"]["answered"] == 0
    assert "one user's" in document["caveats"][0]
