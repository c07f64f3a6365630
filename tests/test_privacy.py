"""Nothing private, and nothing that only one user has, reaches another user or an anonymous query."""

import json
import random

import pandas as pd
import pytest
from corpora import build_with_spark, create_queries, make_photo, write_json_lines

from tagspark import Suggester, stages
from tagspark.scoring.registry import SYSTEM_NAMES

RANKER_SETTINGS = {"ranker__queries": 800, "svd__rank": 4, "svd__rounds": 1}


def generate_trips(user_id, day_count, rng, **fields):
    """Tags that recur for a few days, which the ranker learns and a blend does not."""
    trips = [rng.sample(range(60), 3) for _ in range(day_count)]
    return [
        make_photo(
            user_id,
            [f"tag{tag}" for tag in {*trips[day // 4], rng.randrange(8), rng.randrange(8)}],
            day,
            **fields,
        )
        for day in range(day_count)
    ]


def make_planted_photo(user_id, spellings, **fields):
    tags = ["".join(filter(str.isalnum, spelling)).lower() for spelling in spellings]
    return make_photo(user_id, tags, spellings=spellings, groups=["g1"], **fields)


PUBLIC_PHOTOS = [
    *(
        photo
        for index in range(30)
        for photo in generate_trips(f"u{index}", 16, random.Random(index), groups=[f"g{index % 5}"])
    ),
    make_planted_photo("ana", ["tag1", "New York", "Only Ana"]),
    make_planted_photo("ben", ["tag1", "New York", "rude", "R.E.X."]),
    make_planted_photo("cy", ["tag1", "NEW-YORK", "rude", "Rex!"]),
]
PRIVATE_PHOTOS = [
    make_planted_photo(user_id, ["tag1", "tag2", "secret", "Rex?"], public=False)
    for user_id in ("ana", "dee")
]
OTHER_USERS = [None, "ben", "u1", "u2", "u3"]


def build_suggester(spark, photos, directory):
    model = build_with_spark(
        spark, photos, directory, SYSTEM_NAMES, vocabulary__blocklist=["Rude"], **RANKER_SETTINGS
    )
    assert model.manifest.ranker.active_scorer == "ranked"
    return Suggester.load(directory)


@pytest.fixture(scope="module")
def suggester(spark, tmp_path_factory):
    return build_suggester(spark, PUBLIC_PHOTOS + PRIVATE_PHOTOS, tmp_path_factory.mktemp("private"))


def test_private_photos_change_nothing_for_other_users(spark, tmp_path, suggester):
    public_suggester = build_suggester(spark, PUBLIC_PHOTOS, tmp_path)
    for system in SYSTEM_NAMES:
        for user in OTHER_USERS:
            for tags in (["tag1"], ["secret"], ["secret", "tag2"]):
                query = {"user": user, "tags": tags, "system": system, "top": 1000, "explain": True}
                assert suggester.suggest(**query) == public_suggester.suggest(**query)


@pytest.mark.parametrize("system", SYSTEM_NAMES)
def test_planted_tags_reach_no_other_user(suggester, system):
    for user in OTHER_USERS:
        for prefix in ("", "s", "only", "ru"):
            text = repr(
                suggester.suggest(user, ["tag1", "newyork"], system, 1000, prefix=prefix, explain=True)
            ).lower()
            assert not any(word in text for word in ("secret", "only", "rex?", "rex!", "ana", "dee"))
            assert user == "ben" or "rude" not in text


def test_owners_keep_their_own_tags_and_spellings(suggester):
    labels = {item.tag: item.label for item in suggester.suggest("ana", ["tag1"], "profile")}
    assert labels == {
        "newyork": "New York",
        "onlyana": "Only Ana",
        "rex": "Rex?",
        "secret": "secret",
        "tag2": "tag2",
    }
    assert suggester.suggest("cy", ["tag1"], "popular", prefix="new")[0].label == "NEW-YORK"


def test_a_spelling_is_shared_once_two_users_have_it_in_public(suggester):
    labels = {item.tag: item.label for item in suggester.suggest(None, [], "popular", 1000)}
    assert (labels["newyork"], labels["rex"]) == ("New York", "rex")


def test_an_anonymous_query_gets_nothing_from_a_single_user_corpus(cli, spark, tmp_path):
    rng, work = random.Random(1), tmp_path / "work"
    photos = [
        make_photo(
            "me",
            [f"trip{day // 12}", f"place{day // 6}", "camera", *rng.sample("abcdefghij", 2)],
            day,
            public=False,
        )
        for day in range(600)
    ]
    settings = "build.systems=ranked", "evaluate.min_tags=4", "ranker.queries=700"
    dump = write_json_lines(tmp_path / "photos.jsonl", photos)
    result = cli("refresh", dump, "--work", work, "--json", *(f"--set={setting}" for setting in settings))
    assert json.loads(result.stdout)["quality"]["queries"] > 100
    assert result.stderr.count("Collecting tag sets") == 1
    (manifest_path,) = work.glob("model/*/manifest.json")
    assert json.loads(manifest_path.read_text())["ranked"]["serves"] == "ranked"

    suggester = Suggester.open(work)
    assert {item.tag for item in suggester.suggest("me", ["place7"], top=2)} == {"trip3", "camera"}
    assert suggester.suggest(None, ["place7"]) == suggester.suggest(None, prefix="t") == []
    assert json.loads(cli("suggest", "--work", work, "place7", "--json").stdout)["suggestions"] == []
    (tmp_path / "queries.csv").write_text(
        "query_id,user_id,tags\n1,,place7\n2,NA,place7\n3,null,place7\n4, ,place7\n5,me,place7\n"
    )
    assert (
        cli(
            "recommend", "--work", work, "--queries", tmp_path / "queries.csv", "--out", tmp_path / "out"
        ).exit_code
        == 0
    )
    assert set(pd.read_parquet(tmp_path / "out")["query_id"]) == {"5"}


def test_forgetting_takes_effect_at_once_in_every_interface(cli, spark, released_workspace, tmp_path):
    work, tag = released_workspace, "camera20"
    suggester = Suggester.open(work)
    assert json.loads(max(work.glob("model/*/manifest.json")).read_text())["ranked"]["serves"] == "ranked"
    assert tag in [item.tag for item in suggester.suggest("user20", top=100)]
    assert cli("forget", "user20", "--work", work).exit_code == 0

    assert suggester.reload() and not suggester.reload()
    expected = suggester.suggest("unknown", top=100)
    assert suggester.suggest("user20", top=100) == Suggester.open(work).suggest("user20", top=100) == expected
    assert tag not in cli("suggest", "--work", work, "--user", "user20", "--top", 100).stdout
    queries = [{"query_id": "1", "user_id": "user20", "tags": []}]
    rows = stages.recommend(stages.published(spark, str(work)), create_queries(spark, queries), top=100)
    assert [row.tag for row in rows.orderBy("rank").collect()] == [item.tag for item in expected]
    query_file = write_json_lines(tmp_path / "queries.jsonl", queries)
    assert (
        cli(
            "recommend", "--work", work, "--queries", query_file, "--top", 100, "--out", tmp_path / "out"
        ).exit_code
        == 0
    )
    assert list(pd.read_parquet(tmp_path / "out")["tag"]) == [item.tag for item in expected]
