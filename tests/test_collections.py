"""`recommend` without `--queries`: every photo, from its context and its owner's other photos."""

import json

import pandas as pd
import pytest
from corpora import build_without_spark, make_photo, write_json_lines

from tagspark import InputError, Suggester
from tagspark.model.reader import Model
from tagspark.scoring import top_k
from tagspark.storage.workspace import Workspace

PHOTOS = [
    make_photo("ana", ["lisbon", "tram"], 1, photo_id="1"),
    make_photo("ana", [], 1.001, photo_id="2", title="Ponte Vasco"),
    make_photo("ana", ["lisbon", "solitary"], 1.002, photo_id="3"),
    make_photo("ana", ["oslo", "snow"], 300, photo_id="4"),
    make_photo("ben", ["oslo", "tram"], 301, photo_id="1"),
]


@pytest.fixture(scope="module")
def recommend(cli, spark, tmp_path_factory):
    directory = tmp_path_factory.mktemp("collection")
    work = "--work", directory / "work"
    assert cli("ingest", write_json_lines(directory / "photos.jsonl", PHOTOS), *work).exit_code == 0
    assert cli("build", *work, "--set=build.systems=ranked").exit_code == 0

    def run(*arguments):
        result = cli("recommend", *work, "--out", directory / "out", "--json", *arguments)
        return pd.read_parquet(directory / "out") if result.exit_code == 0 else json.loads(result.stdout)

    run.work_directory = work[1]
    return run


def test_every_photo_is_answered_and_can_be_joined_back(recommend):
    rows = recommend().sort_values("rank")
    assert set(rows["query_id"]) == {f"{photo['user_id']}/{photo['photo_id']}" for photo in PHOTOS}
    assert rows["query_id"].equals(rows["user_id"] + "/" + rows["photo_id"])
    untagged = rows[rows["query_id"] == "ana/2"]["tag"].tolist()
    assert untagged[0] == "lisbon" and {"tram", "solitary", "ponte"} < set(untagged)

    threshold = rows["score"].median()
    expected = rows[(rows["score"] >= threshold) & rows["query_id"].isin(["ana/4", "ben/1"])]
    actual = recommend("--min-score", threshold, "--since", "2020-06-01")
    assert 0 < len(actual) == len(expected.merge(actual)) == len(expected)
    assert "--since must be" in recommend("--since", "June")["error"]


def test_the_denylist_applies_without_a_rebuild_even_while_the_published_model_is_damaged(recommend):
    suggester, path = Suggester.open(recommend.work_directory), recommend.work_directory / "denylist.txt"
    path.write_text("LISB*\n")
    assert suggester.reload() and "lisbon" not in [item.tag for item in suggester.suggest("ana")]
    assert {"lisbon", "tram"} & set(recommend()["tag"]) == {"tram"}
    path.write_text("tram\n")
    workspace = Workspace.open(str(recommend.work_directory))
    model, damaged = (
        workspace.require("model"),
        workspace.write_manifest(workspace.begin("model"), {"format": 4}),
    )
    workspace.set_current(damaged)
    with pytest.raises(InputError, match="damaged"):
        suggester.reload()
    assert {"lisbon", "tram"} & {item.tag for item in suggester.suggest("ana")} == {"lisbon"}
    workspace.set_current(model)
    path.unlink()


@pytest.mark.parametrize("system", ["ranked", "frequency", "profile"])
def test_a_photo_is_not_its_own_evidence(tmp_path, system):
    photos = [photo | {"groups": ["g"]} for photo in PHOTOS if photo["tags"]]
    suggester = Suggester.load(build_without_spark(photos, tmp_path, ranker_queries=0))
    assert "solitary" in [item.tag for item in suggester.suggest("ana", ["lisbon"], system)]
    assert "solitary" not in [item.tag for item in suggester.suggest("ana", ["lisbon"], system, photo_id=3)]


def test_the_photos_of_a_burst_are_scored_once(tmp_path, monkeypatch):
    copies = [make_photo("ana", ["lisbon"], 2 + index / 1000, photo_id=f"copy{index}") for index in range(5)]
    photos = [photo | {"groups": ["g"]} for photo in PHOTOS + copies if photo["tags"]]
    suggester = Suggester.load(build_without_spark(photos, tmp_path, ranker_queries=0))
    queries = pd.DataFrame(copies)[["user_id", "photo_id", "tags", "posted_at"]].assign(query_id=range(5))
    expected = suggester.suggest("ana", ["lisbon"], photo_id="copy3", posted_at=copies[3]["posted_at"])
    batch_sizes, rank_queries = [], top_k.rank_queries
    monkeypatch.setattr(
        top_k,
        "rank_queries",
        lambda batch, *rest: batch_sizes.append(len(batch.queries)) or rank_queries(batch, *rest),
    )
    rows = suggester.suggest_batch(queries)
    assert batch_sizes == [1]
    assert (
        rows[["tag", "score"]].to_numpy().tolist() == [[item.tag, item.score] for item in expected] * 5 != []
    )


@pytest.mark.parametrize(
    "change",
    [{"title": "Tram"}, {"latitude": 38.7, "longitude": -9.1}, {"tags": ["lisbon", "tram"]}, {"day": 2.1}],
)
def test_a_photo_that_differs_from_the_one_before_starts_a_burst(tmp_path, change):
    fields = {"tags": ["lisbon"], "day": 2.001} | change
    photos = [
        make_photo("ana", ["lisbon"], 2, photo_id="first", groups=["g"]),
        make_photo("ben", ["lisbon"]),
        make_photo("ana", ["lisbon"], 2.0005, photo_id="copy"),
        make_photo("ana", fields.pop("tags"), fields.pop("day"), photo_id="other", **fields),
    ]
    model = Model.open(str(build_without_spark(photos, tmp_path, ranker_queries=0)), {})
    assert model.get_profile("ana").photos.find_burst_starts().tolist() == [0, 0, 2]
