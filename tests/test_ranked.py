"""The learned system: no leak into its examples, a real gain from context, and equal answers everywhere."""

import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from corpora import build_with_spark, build_without_spark, count_pairs, create_queries, make_photo

from tagspark import InputError, Suggester, stages
from tagspark.jit import conform_arrays, interpret_kernels
from tagspark.model.reader import Model, Restrictions
from tagspark.model.tables import MLP
from tagspark.scoring.batch import QueryBatch
from tagspark.scoring.query import parse_query
from tagspark.scoring.ranked import scorer
from tagspark.scoring.ranked.calibration import apply_platt_scaling, fit_platt_scaling, tabulate_reliability
from tagspark.scoring.ranked.candidates import compute_candidates
from tagspark.scoring.ranked.examples import allocate_quotas
from tagspark.scoring.ranked.features import CANDIDATE_FEATURE_COUNT, FEATURE_NAMES
from tagspark.scoring.ranked.inputs import load_global_tables
from tagspark.scoring.ranked.mlp import align_features
from tagspark.training import cooccurrence

CITIES = {
    "lisbon": (38.72, -9.14),
    "oslo": (59.91, 10.75),
    "newyork": (40.71, -74.0),
    "東京": (35.68, 139.69),
}
SUBJECTS = ["tram", "bridge", "harbour", "market", "church", "garden", "tower", "museum", "beach", "street"]


def generate_trips(user_count=50):
    """A photo's tags are its city, the two nouns of its title, its year and the user's camera."""
    rng, photos = random.Random(0), []
    for user in range(user_count):
        for day in range(0, 1600, 100):
            city, subject, name = rng.choice(list(CITIES)), rng.choice(SUBJECTS), f"name{user}x{day}"
            taken_at = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=day)
            tags = [city, subject, name, str(taken_at.year), f"camera{user}"]
            context = {"title": f"the {subject} of {name.title()}", "taken_at": taken_at}
            context |= dict(zip(("latitude", "longitude"), CITIES[city], strict=True))
            photos.append(make_photo(f"u{user}", tags, day, groups=["g"], **context))
    return photos


TRIPS = generate_trips()
OSLO = {"latitude": 59.911, "longitude": 10.752}


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return build_without_spark(TRIPS, tmp_path_factory.mktemp("trips"), shard_count=2, ranker_queries=3000)


@pytest.fixture(scope="module")
def suggester(model_directory):
    return Suggester.load(model_directory)


def get_features(model, query, **timeline):
    """Return each feature's value by candidate. `timeline` overrides what the query sees."""
    batch = QueryBatch(model, [parse_query("flickr", query)])
    history = batch.histories[0]
    queries, _ = scorer.encode_queries(history, batch.queries)
    overrides = {name: [value] for name, value in timeline.items()}
    queries = queries._replace(timeline=conform_arrays(queries.timeline._replace(**overrides)))
    candidates = compute_candidates(model.derive(load_global_tables), history.indexed_profile, queries)
    return {
        (int(candidates.hashes[0, rank]), name): value
        for rank in range(candidates.counts[0])
        for name, value in zip(
            FEATURE_NAMES, [*candidates.features[0, rank], *candidates.query_features[0]], strict=True
        )
    }


@pytest.mark.parametrize("input_tags", [[], ["tram"], ["oslo", "pair"], ["alone", "bridge", "oslo"]])
def test_a_hidden_photo_gives_the_same_features_as_a_removed_one(tmp_path, input_tags):
    # "alone" is known only from the hidden photo. The words "rare" and "tram" have enough users only with it.
    others = [photo for photo in TRIPS[: 16 * 6] if "2022" not in photo["tags"]]
    others += [
        make_photo(user_id, ["pair", "garden"], title="rare" * (user_id == "ben"))
        for user_id in ("ben", "cy")
    ]
    earlier = [
        make_photo("ana", ["oslo", "tram", "mine"], 1, title="a tram", **OSLO),
        make_photo("ana", ["bridge", "tram"], 2),
    ]
    hidden = make_photo(
        "ana", ["oslo", "bridge", "pair", "garden", "alone"], 3, title="Rare alone tram", **OSLO
    )
    later = make_photo("ana", ["oslo", "market"], 4, title="the market", **OSLO)
    query = {
        "user_id": "ana",
        "tags": input_tags,
        "title": hidden["title"],
        "posted_at": hidden["posted_at"],
        **OSLO,
    }

    def build(name, photos):
        return Model.open(str(build_without_spark([*others, *photos], tmp_path / name, ranker_queries=0)), {})

    full = build("full", [*earlier, hidden, later])
    for actual, expected in (
        (
            get_features(full, query | {"photo_id": hidden["photo_id"]}),
            get_features(build("a", [*earlier, later]), query),
        ),
        (get_features(full, query, stops=2, positions=2), get_features(build("b", earlier), query)),
    ):
        assert len(expected) > 10 * len(FEATURE_NAMES)
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-7)


def test_random_tags_cannot_be_learned(tmp_path):
    rng, words = random.Random(0), [f"w{index}" for index in range(120)]
    photos = [
        make_photo(
            f"u{user}",
            rng.sample(words, 6),
            day,
            title=f"t{rng.randrange(200)}",
            latitude=rng.randrange(1, 80),
            longitude=1,
            groups=["g"],
        )
        for user in range(90)
        for day in range(6)
    ]
    suggester = Suggester.load(build_without_spark(photos, tmp_path, ranker_queries=2000))
    answers = [
        suggester.suggest(f"u{user}", ["w1", "w2"], top=1, title=f"t{user}", latitude=user + 1, longitude=1)
        for user in range(20)
    ]
    # By chance, 4 of 118 tags are correct. A ranker that had seen its labels would predict far more.
    assert np.mean([answer[0].score for answer in answers]) < 0.09


def test_an_empty_form_gets_its_tags_from_the_context(suggester):
    assert suggester.manifest.ranker.active_scorer == "ranked"
    context = {"title": "the harbour of Akershus", "taken_at": "2023-05-01T10:00", **OSLO}
    suggestions = suggester.suggest("u1", top=5, explain=True, **context)
    assert {item.label: item.reason for item in suggestions if item.tag not in ("oslo", "camera1")} == {
        "harbour": "in the title",
        "Akershus": "in the title",
        "2023": "the year of its date",
    }
    assert "2031" in [item.tag for item in suggester.suggest("u1", top=100, taken_at="2031-05-01")]
    assert {item.tag: item.reason for item in suggester.suggest(None, top=1, explain=True, **OSLO)} == {
        "oslo": "used near here"
    }


@pytest.mark.parametrize(
    ("title", "expected", "unexpected"),
    [
        ("Back in New York", "newyork", None),
        ("夜の東京を歩く", "東京", None),
        ("IMG_2041.JPG tower", "tower", {"img", "2041", "img2041", "jpg"}),
        ("291221_DSC2417, SDIM3548 tower", "tower", {"dsc2417", "sdim3548"}),
        ("P2010034-Tower <a rel=x>Untitled</a>", "tower", {"p2010034", "rel", "untitled"}),
        ("tower https://example.com/photos", "tower", {"https", "example", "photos"}),
    ],
)
def test_a_title_is_split_into_tags(suggester, title, expected, unexpected):
    reasons = {item.tag: item.reason for item in suggester.suggest(title=title, top=100, explain=True)}
    assert reasons[expected] == "in the title"
    assert not reasons.keys() & (unexpected or set())


def test_an_input_tag_does_not_return_as_a_title_word(suggester):
    tags = [
        item.tag
        for item in suggester.suggest("u1", ["Akershus"], top=100, title="Akershus fort", exclude=["fort"])
    ]
    assert tags and not {"akershus", "fort"} & set(tags)


def test_a_repeated_set_from_a_minute_ago_leads_an_empty_form(tmp_path):
    rng = random.Random(1)
    photos = [
        make_photo(f"u{user}", tags, session * 9 + minute / 1440, groups=["g"])
        for user in range(20)
        for session in range(25)
        for tags in [[f"tag{tag}" for tag in rng.sample(range(50), 3)] + [f"event{user}x{session}"]]
        for minute in range(4)
    ]
    suggester = Suggester.load(build_without_spark(photos, tmp_path, ranker_queries=3000))
    suggestions = suggester.suggest("u0", top=3, history=[["new1", "new2", "new3"]], explain=True)
    assert {item.tag: item.reason for item in suggestions} == dict.fromkeys(
        ["new1", "new2", "new3"], "on your previous photo"
    )


def test_no_user_supplies_most_examples():
    quotas = allocate_quotas(np.array([300_000, *[10] * 500]), 40_000)
    assert quotas[0] == 400 and quotas[1:] == pytest.approx(50)


def test_spark_the_interpreter_and_suggester_agree(spark, suggester, model_directory):
    queries = [
        {
            key: value
            for key, value in photo.items()
            if key in ("title", "taken_at", "latitude", "longitude")[: index % 3 * 2]
        }
        | {
            "query_id": f"{index:02}",
            "user_id": photo["user_id"] if index % 5 else None,
            "tags": photo["tags"][: index % 4],
        }
        | {"history": [{"tags": ["oslo", "mine"], "title": "my tram"}] * (index % 7 == 0)}
        for index, photo in enumerate(TRIPS[::20])
    ]

    def suggest(query):
        arguments = {key: value for key, value in query.items() if not key.endswith("_id")}
        return [
            (query["query_id"], *item[:3])
            for item in suggester.suggest(query["user_id"], top=20, **arguments)
        ]

    expected = [row for query in queries for row in suggest(query)]
    assert len(expected) >= 15 * len(queries)
    rows = stages.recommend(
        stages.StoredModel.open(spark, str(model_directory)), create_queries(spark, queries)
    )
    assert [
        (row.query_id, row.tag, row.label, row.score) for row in rows.orderBy("query_id", "rank").collect()
    ] == expected
    batch = suggester.suggest_batch(pa.Table.from_pylist(queries[2:3] + queries), top=20).slice(
        len(suggest(queries[2]))
    )
    assert [tuple(row.values()) for row in batch.drop_columns("rank").to_pylist()] == expected
    with interpret_kernels():
        interpreted = {row[:3]: row[3] for query in queries for row in suggest(query)}
    assert interpreted == pytest.approx({row[:3]: row[3] for row in expected}, abs=1e-5)


def test_a_form_can_use_prefix_exclude_and_history(suggester):
    plain = suggester.suggest(None, ["beach"], top=100)
    assert all(0 < item.score < 1 for item in plain)
    # A filter moves a candidate to another row of the float32 products, which can change its last digit.
    expected = [item._replace(score=pytest.approx(item.score, abs=1e-6)) for item in plain]
    assert suggester.suggest(None, ["beach"], top=5, exclude=[plain[0].label.upper()]) == expected[1:6]
    completions = suggester.suggest(None, ["beach"], prefix="T", top=100)
    assert completions == [item for item in expected if item.tag in ("tram", "tower")]
    assert suggester.suggest(None, ["beach"], prefix="qqq") == []
    history = [["Beach", "Trip '26"]] * 3
    (first,) = suggester.suggest(None, ["beach"], top=1, history=history, explain=True)
    assert (first.label, first.reason) == ("Trip '26", "you have used it with beach 3 times")


def test_a_history_entry_replaces_the_stored_photo_with_its_id(suggester):
    photo = TRIPS[15]
    assert suggester.has_photos("u0", [photo["photo_id"], "other"]) == [True, False]
    for system in ("ranked", "frequency"):
        tags = [
            item.tag
            for item in suggester.suggest(
                "u0", [], system, 100, history=[{"tags": ["new"], "photo_id": photo["photo_id"]}]
            )
        ]
        assert "new" in tags and "name0x1400" in tags and "name0x1500" not in tags


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"taken_at": "yesterday"}, "taken_at must be"),
        ({"taken_at": 1701011200000}, "taken_at must be"),
        ({"latitude": 91, "longitude": 0}, "latitude must be"),
        ({"latitude": 50}, "both latitude and longitude"),
        ({"title": 5}, "title must be text"),
        ({"history": [{"tag": ["a"]}]}, "history entry"),
    ],
)
def test_invalid_context_names_its_argument(suggester, arguments, message):
    with pytest.raises(InputError, match=message):
        suggester.suggest("u1", **arguments)


def test_extreme_input_gives_finite_scores(suggester):
    tags = dict.fromkeys([*SUBJECTS, *CITIES, *map(str, range(500))], 1e30) | {"tram": 1e-30}
    context = {
        "title": "\0\ud800 ก" * 9000,
        "description": "a " * 9000,
        "taken_at": "0001-01-02",
        "posted_at": "9999-12-30",
    }
    scores = [
        item.score
        for item in suggester.suggest("u1", tags, latitude=-90, longitude=180, explain=True, **context)
    ]
    assert len(scores) == 10 and all(0 < score <= 1 for score in scores)


def test_context_needs_enough_public_users_and_forgets_them(tmp_path):
    def suggest_tags(photos, *forgotten_users):
        directory = build_without_spark(
            [*TRIPS[:64], *photos], tmp_path / str(len(list(tmp_path.iterdir()))), ranker_queries=0
        )
        suggester = Suggester(Model.open(str(directory), {}, Restrictions(frozenset(forgotten_users))))
        return [
            {
                item.tag
                for item in suggester.suggest(top=3, explain=True, **context)
                if item.reason.startswith("used")
            }
            & {"museum"}
            for context in ({"title": "clinic"}, {"latitude": 1, "longitude": 2})
        ]

    ana, ben = (
        make_photo(user_id, ["museum"], title="Clinic", latitude=1, longitude=2) for user_id in ("ana", "ben")
    )
    assert suggest_tags([ana, ben]) == [{"museum"}] * 2
    assert (
        suggest_tags([ana])
        == suggest_tags([ana, ben | {"public": False}])
        == suggest_tags([ana, ben], "ben")
        == [set()] * 2
    )


def test_a_deleted_photo_is_still_subtracted_from_the_global_tables(tmp_path):
    photos = [
        make_photo(user_id, ["museum"], photo_id="1", latitude=1, longitude=2) for user_id in ("ana", "ben")
    ]
    suggester = Suggester.load(build_without_spark([*TRIPS[:64], *photos], tmp_path, ranker_queries=0))
    query = {"latitude": 1, "longitude": 2, "explain": True, "history": [{"photo_id": "1"}]}
    assert "used near here" in [item.reason for item in suggester.suggest("cy", **query)]
    assert "used near here" not in [item.reason for item in suggester.suggest("ana", **query)]


def test_an_edited_photo_keeps_its_position(suggester):
    def list_previous(**query):
        return {item.tag for item in suggester.suggest("u0", system="previous", **query)}

    history = [
        {"tags": ["old"], "photo_id": TRIPS[2]["photo_id"]},
        {"tags": ["edited"], "photo_id": TRIPS[2]["photo_id"]},
    ]
    assert list_previous(history=history) == set(TRIPS[15]["tags"])
    assert list_previous(history=[*history, ["new"]]) == {"new"}
    assert list_previous(history=[*history, ["new"]], photo_id=TRIPS[3]["photo_id"]) == {"edited"}


def test_nulls_of_pandas_are_missing_values(suggester):
    nulls = {
        "title": pd.NA,
        "taken_at": np.datetime64("NaT", "s"),
        "posted_at": pd.NaT,
        "latitude": np.float32("nan"),
    }
    assert suggester.suggest(pd.NA, float("nan"), **nulls) == suggester.suggest()


def test_all_cold_start_users_get_the_same_suggestions(suggester):
    for history in ([], [["beach", "sea"]]):
        assert (
            len({tuple(suggester.suggest(user, ["beach"], history=history)) for user in (None, *"abc")}) == 1
        )


def test_a_stored_ranker_ignores_a_feature_that_it_does_not_know():
    names = [FEATURE_NAMES[CANDIDATE_FEATURE_COUNT], FEATURE_NAMES[1]]
    mlp = align_features(MLP(np.ones(2), np.ones(2), np.array([[3.0], [5.0]]), *[np.ones(1)] * 5), names)
    assert {FEATURE_NAMES[row]: mlp.first_weights[row, 0] for row in mlp.first_weights.nonzero()[0]} == dict(
        zip(names, [3, 5], strict=True)
    )


def test_the_fallback_fills_an_empty_form_and_completes_a_prefix(spark, tmp_path):
    photos = [make_photo("me", tags) for tags in (["sea", "sand"], ["sea", "boat"], ["snow", "οδόσημα"])]
    model, suggester = build_with_spark(spark, photos, tmp_path, ["ranked"]), Suggester.load(tmp_path)
    assert model.manifest.ranker.active_scorer == "retrieval"
    assert suggester.suggest("me", top=1)[0].tag == "sea"
    assert [item.tag for item in suggester.suggest("me", ["sea"], prefix="s")] == ["sand", "snow"]
    assert [item.tag for item in suggester.suggest("me", prefix="ΟΔΌΣ")] == ["οδόσημα"]
    queries = create_queries(spark, [{"query_id": "q", "user_id": "me", "tags": ["sea"]}])
    rows = stages.recommend(model, queries.withColumnRenamed("user_id", "USER_ID")).collect()
    assert sorted(row.tag for row in rows) == ["boat", "sand", "snow", "οδόσημα"]
    with pytest.raises(InputError, match="no column user_id"):
        stages.recommend(model, queries.withColumnRenamed("user_id", "user"))


def test_platt_scaling_recovers_known_parameters():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=20_000)
    labels = rng.random(len(logits)) < apply_platt_scaling(logits, 2.0, -0.5)
    parameters = fit_platt_scaling(logits, labels)
    bins = tabulate_reliability(apply_platt_scaling(logits, *parameters), labels)
    assert parameters == pytest.approx([2.0, -0.5], abs=0.1)
    assert all(abs(row.predicted - row.observed) < 0.05 for row in bins)


def test_a_long_cooccurrence_row_keeps_exactly_the_pairs_above_its_threshold(monkeypatch):
    monkeypatch.setattr(cooccurrence, "MAX_ROW_LENGTH", 2)
    monkeypatch.setattr(cooccurrence, "_ENTRIES_PER_BLOCK", 4)
    monkeypatch.setattr(cooccurrence, "_BLOCKS_PER_PARTIAL_SUM", 2)
    tag_sets = [[[0, 1, 2, 3]], [[0, 1, 2, 3]], [[0, 1], [0, 1]]]
    table = count_pairs(pa.table({"entity_id": list("abc"), "tag_sets": tag_sets}), 4)
    assert (table.indptr.tolist(), table.tag_ids.tolist(), table.user_counts.tolist()) == (
        [0, 1, 2, 2, 2],
        [1, 0],
        [3, 3],
    )
    assert table.thresholds.tolist() == [2, 2, 2, 2]


def test_one_interpreted_query_imports_no_slow_library(model_directory):
    script = (
        "import sys, tagspark.runs.suggest, tagspark.jit\n"
        "with tagspark.jit.interpret_kernels():\n"
        "    assert tagspark.Suggester.load(sys.argv[1]).suggest('u1', ['a'], title='Oslo', explain=True)\n"
        "print(sys.modules.keys() & {'numba', 'pandas', 'scipy', 'sklearn'})"
    )
    assert subprocess.check_output([sys.executable, "-c", script, model_directory], text=True) == "set()\n"
