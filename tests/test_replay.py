"""The replay protocol, custom scorers and sweeps, through `stages.evaluate`. The corpus is synthetic."""

import json
import math
from collections import Counter

import pytest
from corpora import WORDS, create_photos, generate_photos, make_photo

from tagspark import InputError, Suggester, stages
from tagspark.config import Settings
from tagspark.evaluation import replay
from tagspark.evaluation.custom_scorers import load_scorers, run_scorer
from tagspark.evaluation.external_runs import encode_query_file
from tagspark.scoring.literature import BASELINES
from tagspark.scoring.query import CONTEXT_FIELDS, parse_query

PHOTOS = [
    *(
        photo | {"title": f"title {photo['photo_id']}"}
        for photo in generate_photos(seed=2, user_count=30, max_photo_count=30)
    ),
    *(make_photo("repeater", ["tag1", "tag2", "tag3", "tag4"], day) for day in (0, 28, 29)),
    make_photo("repeater", [], 27),
    *(make_photo(user_id, ["tag1", "secret"], public=False) for user_id in ("repeater", "another")),
]
SETTINGS = {"evaluate.protocol": "replay", "evaluate.systems": ["previous", "profile"]}
MAX_HISTORY_LENGTH = 3


class TagCounter:
    name = "counter"

    def fit(self, photos):
        self.counts = Counter(tag for row in photos.collect() for tag in row.tags)
        self.calls = [*getattr(self, "calls", ()), "fit"]

    def score(self, queries):
        self.calls.append(queries)
        return [self.counts] * len(queries)


def get_key(photo):
    return photo["user_id"], photo["photo_id"]


def split_photos():
    """Return the earlier and the later photos by the protocol's definition, the latter in time order."""
    tagged = [photo for photo in PHOTOS if photo["tags"]]
    dated = sorted(
        (photo for photo in tagged if photo["posted_at"]),
        key=lambda photo: (photo["posted_at"], photo["photo_id"]),
    )
    cutoff = dated[math.ceil(0.75 * len(dated)) - 1]["posted_at"]
    later = [photo for photo in dated if photo["posted_at"] > cutoff]
    return [photo for photo in tagged if photo not in later], later


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("replay")


@pytest.fixture(scope="module")
def result(spark, directory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(replay, "_MAX_HISTORY_LENGTH", MAX_HISTORY_LENGTH)
        settings = SETTINGS | {"evaluate.given": [0, 2], "vocabulary.min_users": [2, 100]}
        settings["evaluate.systems"] = ["previous", "popular", f"{__name__}:TagCounter", *BASELINES]
        settings |= {"lda.topics": 4, "pitf.factors": 4, "vocabulary.blocklist": ["tag0"]}
        return stages.evaluate(create_photos(spark, PHOTOS), str(directory), settings)


def test_replay_fits_on_the_earlier_part_and_samples_five_later_photos_of_each_user(result):
    earlier, later = split_photos()
    assert sorted(map(get_key, result.training.collect())) == sorted(map(get_key, earlier))
    eligible_counts = Counter(photo["user_id"] for photo in later if len(photo["tags"]) >= 4)
    assert max(eligible_counts.values()) > 5
    assert eligible_counts["repeater"] == 2
    assert Counter(row.user_id for row in result.queries.collect()) == {
        user_id: min(count, 5) for user_id, count in eligible_counts.items()
    }


def test_a_query_has_its_context_and_the_owners_photos_since_the_cutoff(result):
    later = split_photos()[1]
    for query in result.queries.collect():
        own_photos = [photo for photo in later if photo["user_id"] == query.user_id]
        index = list(map(get_key, own_photos)).index(get_key(query))
        assert (query.tags, query.hidden) == ([], sorted(own_photos[index]["tags"]))
        assert query.title == own_photos[index].get("title")
        assert [(entry.photo_id, entry.tags, entry.title) for entry in query.history] == [
            (photo["photo_id"], photo["tags"], photo.get("title"))
            for photo in own_photos[:index][-MAX_HISTORY_LENGTH:]
        ]


def test_the_exported_queries_have_the_history_and_no_labels(result):
    row = next(row for row in result.query_rows if row["history"])
    exported = json.loads(encode_query_file([row]))
    assert exported.keys() == {"query_id", "user_id", "tags", *CONTEXT_FIELDS, "history"}
    assert parse_query("flickr", exported).history[-1].spellings.keys() == set(row["history"][-1]["tags"])


def test_the_built_in_systems_read_the_history(result):
    suggested = result.run[result.run["system"] == "previous"].groupby("query_id")["tag"].agg(set)
    expected = {
        row["query_id"]: set(row["history"][-1]["tags"]) for row in result.query_rows if row["history"]
    }
    assert len(expected) > 20
    assert suggested[list(expected)].to_dict() == expected


@pytest.mark.parametrize("system", BASELINES)
def test_a_baseline_passes_on_only_shared_tags(result, system):
    suggester = Suggester.load(result.model.directory)

    def list_tags(user_id):
        return {suggestion.tag for suggestion in suggester.suggest(user_id, ["tag1"], system, top=1000)}

    assert result.table.loc[system, "P@5"] > result.table.loc["popular", "P@5"]
    assert {"tag2"} <= list_tags(None) <= set(WORDS) - {"tag0"}
    assert list_tags("repeater") - set(WORDS) == {"secret"}


def test_a_custom_scorer_gets_no_labels_and_is_scored_beside_the_others(result):
    scorer = result.scorers["counter"]
    assert scorer.calls.count("fit") == 1
    assert not {"hidden", "novel", "photo_id"} & scorer.calls[1][0].keys()
    [(top_tag, _)] = scorer.counts.most_common(1)
    expected = sum(top_tag in row["hidden"] for row in result.query_rows) / len(result.query_rows)
    assert result.table.loc["counter", "P@1"] == pytest.approx(expected)
    assert "<th>counter</th>" in result._repr_html_()


def test_a_sweep_changes_one_setting_at_a_time(result):
    by_min_users, by_given = result.sweeps["vocabulary.min_users"], result.sweeps["evaluate.given"]
    assert (
        by_min_users.loc[2, "popular"]
        == by_given.loc[0, "popular"]
        == pytest.approx(result.table.loc["popular", "P@5"])
    )
    assert by_min_users.loc[100, "popular"] == 0 < by_given.loc[2, "popular"] < by_given.loc[0, "popular"]
    assert list(by_given.columns) == ["previous", "popular", *BASELINES, "counter"]


def test_a_rerun_without_context_replaces_only_the_earlier_evaluation(spark, result, directory):
    photos, settings = create_photos(spark, PHOTOS), SETTINGS | {"evaluate.context": False}
    rerun = stages.evaluate(photos, str(directory), settings)
    with pytest.raises(InputError, match="built without lda"):
        Suggester.load(directory).suggest(None, ["tag1"], "lda")
    assert rerun.systems == ["previous", "profile"]
    entries = [entry for row in rerun.queries.collect() for entry in (row, *row.history)]
    assert {(entry.title, entry.posted_at) for entry in entries} == {(None, None)}

    (directory / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        stages.evaluate(photos, str(directory), settings)
    assert (directory / "notes.txt").exists()


@pytest.mark.parametrize(
    ("import_paths", "instances", "message"),
    [
        (["no_such_module:Scorer"], {}, "PYTHONPATH"),
        (["collections:Counter"], {}, "must be a class with the methods"),
        ([], {"mine": TagCounter}, "must be an object"),
        ([], {"Ranked": TagCounter()}, "named 'Ranked' already"),
        ([], {"../mine": TagCounter()}, "alphanumeric"),
    ],
)
def test_an_invalid_scorer_is_rejected(import_paths, instances, message):
    with pytest.raises(InputError, match=message):
        load_scorers(import_paths, instances)


@pytest.mark.parametrize(
    ("answers", "message"),
    [([], "0 answers to 1"), ([["sea"]], "mappings"), ([{"sea": math.nan}], "mappings")],
)
def test_an_invalid_answer_is_rejected(answers, message):
    scorer = TagCounter()
    scorer.score = lambda queries: answers
    with pytest.raises(InputError, match=message):
        run_scorer("mine", scorer, [{"query_id": "q", "tags": []}], "flickr")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"neighbours.count": [5, 0]}, "neighbours.count cannot be 0"),
        ({"evaluate.given": [2, 10]}, "raise evaluate.min_tags"),
        ({"evaluate.sweep": ["gate.max_drop=1"]}, "cannot sweep"),
        ({"gate.max_drop": [1, 2]}, "gate.max_drop cannot be"),
    ],
)
def test_an_invalid_sweep_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        Settings().with_overrides(overrides).get_sweeps()


def test_replay_keeps_an_explicit_min_tags():
    assert Settings().with_overrides(SETTINGS).evaluate.min_tags == 4
    assert Settings().with_overrides({"evaluate.min_tags": 10} | SETTINGS).evaluate.min_tags == 10
