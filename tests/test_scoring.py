"""The systems against their definitions, through `Suggester`. No test here needs a JVM."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from corpora import WORDS, assert_same_scores, build_without_spark, generate_photos, get_scores, make_photo
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import Reference

from tagspark import InputError, Suggester
from tagspark import suggester as suggester_module
from tagspark.csr import compute_indptr, expand_ranges, split_by_size
from tagspark.model.reader import Model, Restrictions
from tagspark.model.tables import VectorShard
from tagspark.scoring import neighbours
from tagspark.scoring.sparse import find_top_k

REFERENCE_SYSTEMS = [
    "frequency",
    "profile",
    "similar-users",
    "similar-groups",
    "profile+similar-users",
    "profile+similar-groups",
    "popular",
    "cooccurrence",
]
SYSTEMS = [*REFERENCE_SYSTEMS, "vote", "recency", "concept-users", "profile+concept-groups"]
PHOTOS = generate_photos(seed=1)
USERS = [*sorted({photo["user_id"] for photo in PHOTOS}), "unknown", None]
REFERENCE = Reference(PHOTOS)

users = st.sampled_from(USERS)
tags = st.sampled_from([*WORDS, "own3", "own7", "unknown"])
weighted_tags = st.dictionaries(tags, st.sampled_from([1, 1.0, 0.5, 3]), max_size=4)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return build_without_spark(PHOTOS, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def suggester(model_directory):
    return Suggester.load(model_directory)


@pytest.fixture(scope="module")
def sharded_suggester(tmp_path_factory):
    """With so many shards, some have no group."""
    return Suggester.load(
        build_without_spark(PHOTOS[::-1], tmp_path_factory.mktemp("sharded"), shard_count=13)
    )


@settings(max_examples=150)
@given(users, weighted_tags, st.sampled_from(REFERENCE_SYSTEMS), st.sampled_from([3, 20]))
def test_every_system_follows_its_definition(suggester, user, input_tags, system, top):
    actual = get_scores(suggester.suggest(user, input_tags, system, top))
    assert_same_scores(actual, REFERENCE.suggest(user, input_tags, system, top))


@given(users, weighted_tags, st.sampled_from(SYSTEMS))
def test_row_order_and_shards_change_nothing(suggester, sharded_suggester, user, input_tags, system):
    expected = get_scores(suggester.suggest(user, input_tags, system))
    assert_same_scores(get_scores(sharded_suggester.suggest(user, input_tags, system)), expected, 1e-5)


def test_tied_neighbours_in_different_shards_go_by_id(tmp_path):
    user_ids = [f"u{index:02}" for index in range(30)]
    photos = [
        make_photo(user_id, ["sea", f"x{index}"], groups=["g"]) for index, user_id in enumerate(user_ids)
    ]
    photos += [make_photo(f"other{index}", [f"x{index}"]) for index in range(30)]
    suggester = Suggester.load(build_without_spark(photos, tmp_path, shard_count=3))
    assert [item.tag for item in suggester.suggest(None, ["sea"], "similar-users", 30)] == [
        f"x{i}" for i in range(10)
    ]


@given(
    st.lists(st.tuples(users, weighted_tags, st.sampled_from(["", "t"])), max_size=12),
    st.sampled_from(SYSTEMS),
)
def test_a_batch_equals_single_queries(sharded_suggester, queries, system):
    table = pa.table(
        {
            "query_id": pa.array(range(len(queries)), pa.int64()),
            "USER_ID": [user for user, _, _ in queries],
            "tags": [list(input_tags) for _, input_tags, _ in queries],
            "weights": [list(input_tags.values()) for _, input_tags, _ in queries],
            "prefix": [prefix for _, _, prefix in queries],
        }
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(suggester_module, "BATCH_SIZE", 5)
        actual = sharded_suggester.suggest_batch(table, system, 4, explain=True)
    assert actual.column_names == ["query_id", "rank", "tag", "label", "score", "reason"]
    assert [tuple(row.values()) for row in actual.to_pylist()] == [
        (index, rank, *suggestion)
        for index, (user, input_tags, prefix) in enumerate(queries)
        for rank, suggestion in enumerate(
            sharded_suggester.suggest(user, input_tags, system, 4, prefix=prefix, explain=True), 1
        )
    ]


def test_a_pandas_batch_gives_a_pandas_table(suggester):
    queries = pd.DataFrame(
        {"query_id": ["b", "a"], "user_id": [USERS[0], None], "tags": [["tag1"], None]}, index=[7, 3]
    )
    actual = suggester.suggest_batch(queries, system="popular", top=2)
    assert list(actual.columns) == ["query_id", "rank", "tag", "label", "score"]
    assert list(actual["query_id"]) == ["b", "b", "a", "a"]
    assert list(actual["tag"][2:]) == [item.tag for item in suggester.suggest(None, [], "popular", 2)]


def test_integer_user_ids_survive_a_pandas_column_with_nulls(tmp_path):
    photos = [
        make_photo("123456789012", ["sea", "sand", "mine"], groups=["g"]),
        make_photo("13", ["sea", "sand"]),
    ]
    suggester = Suggester.load(build_without_spark(photos, tmp_path))
    queries = pd.DataFrame({"query_id": [1, 2], "user_id": [123456789012, None], "tags": [["sea"], ["sea"]]})
    assert list(suggester.suggest_batch(queries.assign(weights=np.nan), "profile")["tag"]) == ["mine", "sand"]
    assert [item.tag for item in suggester.suggest(queries["user_id"][0], ["sea"], "profile")] == [
        "mine",
        "sand",
    ]


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        ([{"query_id": "1"}], "Arrow or pandas table"),
        (pd.DataFrame({"query_id": ["1"]}), "no column tags"),
        (pd.DataFrame({"query_id": ["1"], "tags": [["a"]], "user": ["u1"]}), "no column user_id"),
        (pd.DataFrame({"query_id": ["1"], "tags": ["a,b"]}), "tags must be a list of tags"),
        (pd.DataFrame({"query_id": ["1"], "tags": [["a"]], "weights": [[0.0]]}), "positive weight"),
    ],
)
def test_an_invalid_batch_names_its_cause(suggester, queries, message):
    with pytest.raises(InputError, match=message):
        suggester.suggest_batch(queries, "popular")


@given(
    users,
    weighted_tags,
    st.sampled_from(SYSTEMS),
    st.sampled_from(["t", "TAG 1", "c", "ow", "猫"]),
    st.lists(tags, max_size=3),
)
def test_prefix_and_exclude_only_filter(suggester, user, input_tags, system, prefix, exclude):
    unfiltered, clean_prefix = (
        suggester.suggest(user, input_tags, system, 1000),
        prefix.lower().replace(" ", ""),
    )
    expected = [item for item in unfiltered if item.tag.startswith(clean_prefix) and item.tag not in exclude]
    assert suggester.suggest(user, input_tags, system, 5, prefix=prefix, exclude=exclude) == expected[:5]


@given(
    users,
    weighted_tags,
    st.sampled_from(REFERENCE_SYSTEMS),
    st.lists(st.lists(st.one_of(tags, st.just("anew")), max_size=3), max_size=3),
)
def test_history_counts_as_private_photos(suggester, user, input_tags, system, history):
    known_sets = [sorted(tag_set) for tag_set in sorted(REFERENCE.profiles[user], key=sorted)[:1]]
    new_photos = [make_photo(user, tag_set, public=False) for tag_set in history if tag_set]
    actual = suggester.suggest(user, input_tags, system, 20, history=history + known_sets)
    assert_same_scores(get_scores(actual), Reference(PHOTOS + new_photos).suggest(user, input_tags, system))


@given(users, weighted_tags, st.sampled_from(["frequency", "profile", "similar-users"]))
def test_a_forgotten_user_has_no_profile_and_casts_no_vote(model_directory, user, input_tags, system):
    forgotten_users, reference = set(USERS[:40:8]), Reference(PHOTOS)
    for user_id in forgotten_users:
        del reference.profiles[user_id]
        reference.pools["users"].pop(user_id, None)
    suggester = Suggester(Model.open(str(model_directory), {}, Restrictions(frozenset(forgotten_users))))
    actual = get_scores(suggester.suggest(user, input_tags, system, 20))
    assert_same_scores(actual, reference.suggest(user, input_tags, system))


def test_a_forgotten_users_tag_sets_are_evidence_for_no_system(tmp_path):
    photos = [
        make_photo("ana", ["clinic", "zurich"], groups=["g1"]),
        make_photo("ana", ["rare"]),
        make_photo("ben", ["clinic", "cat"], groups=["g2"]),
        make_photo("cy", ["zurich", "rare"], groups=["g3"]),
        make_photo("dee", ["cat", "clinic"]),
        make_photo("eve", ["zurich"]),
    ]
    directory = str(build_without_spark(photos, tmp_path))

    def suggest(forgotten_users, user, tags, system):
        suggester = Suggester(Model.open(directory, {}, Restrictions(frozenset(forgotten_users))))
        return {item.tag for item in suggester.suggest(user, tags, system)}

    for system in ("cooccurrence", "vote", "similar-users", "similar-groups", "concept-groups"):
        assert suggest(set(), None, ["clinic"], system) == {"zurich", "cat"}
        assert suggest({"ana"}, None, ["clinic"], system) == {"cat"}
    assert suggest({"ana"}, None, [], "popular") == {"clinic", "zurich", "cat"}
    assert suggest({"ana"}, "cy", [], "frequency") == {"zurich", "rare"}


def test_recency_and_vote_match_hand_computed_scores(tmp_path):
    photos = [
        make_photo("a", ["x", "y"], 0, groups=["g"]),
        make_photo("a", ["x", "z"], 3),
        make_photo("b", ["x", "y", "z"]),
        make_photo("c", ["x", "y"]),
    ]
    suggester = Suggester.load(build_without_spark(photos, tmp_path))
    assert_same_scores(get_scores(suggester.suggest("a", [], "recency")), [("x", 1.5), ("z", 1), ("y", 0.5)])
    stability = 9 / (18 - math.log(3))
    assert_same_scores(
        get_scores(suggester.suggest(None, ["x"], "vote")),
        [("y", stability * 11 / (22 - math.log(3))), ("z", 0.8 * stability * 11 / (22 - math.log(2)))],
    )
    with pytest.raises(InputError, match="built without ranked"):
        suggester.suggest("a", [], "ranked")


@pytest.mark.parametrize("seed", range(10))
def test_pruning_entities_by_their_bound_finds_the_same_neighbours(seed):
    rng = np.random.default_rng(seed)
    projections, vector = rng.normal(size=(900, 6)).astype(np.float32), rng.normal(size=6).astype(np.float32)
    vectors = VectorShard([], None, None, None, projections, np.linalg.norm(projections, axis=1))
    relevance = rng.random(900) ** 4
    scores = neighbours._score_concepts(vectors, vector, relevance, 10)
    assert find_top_k(scores, 10).tolist() == np.argsort(-(projections @ vector) * relevance)[:10].tolist()
    assert np.count_nonzero(scores) < 300


def test_offsets_past_int32_do_not_wrap():
    assert compute_indptr(np.full(3, 2**30, np.int32)).tolist() == [0, 2**30, 2**31, 3 * 2**30]
    assert expand_ranges(np.array([2**31 + 5]), np.array([2])).tolist() == [2**31 + 5, 2**31 + 6]
    assert split_by_size(np.full(3, 2**30, np.int32), 2**31) == [slice(0, 2), slice(2, 3)]


def test_none_is_an_empty_list(suggester):
    arguments = dict.fromkeys(("tags", "exclude", "history", "prefix"))
    assert suggester.suggest(USERS[0], system="popular", **arguments) == suggester.suggest(
        USERS[0], [], "popular"
    )


def test_threads_share_one_suggester(model_directory, suggester):
    queries = [(user, [tag], system) for user in USERS for tag in WORDS[:2] for system in SYSTEMS]
    shared = Suggester.load(model_directory)
    with ThreadPoolExecutor(8) as pool:
        actual = list(pool.map(lambda query: shared.suggest(*query), queries))
    assert actual == [suggester.suggest(*query) for query in queries]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tags": "beach"}, "list of tags"),
        ({"tags": ["a"], "weights": [-1]}, "positive weight"),
        ({"system": "similar-user"}, "did you mean 'similar-users'"),
        ({"tags": ["a"], "weights": [1e200]}, "positive weight"),
        ({"tags": {"a": "2"}}, "positive weight"),
        ({"tags": ["a", 2026]}, "2026 is not one"),
        ({"history": ["beach"]}, "list of tags"),
        ({"history": 5}, "5 is not one"),
        ({"tags": ["a", "b"], "weights": 2}, "positive weight"),
        ({"top": 0}, "at least 1"),
        ({"top": 2.5}, "whole number"),
    ],
)
def test_an_invalid_call_names_its_cause(suggester, arguments, message):
    with pytest.raises(InputError, match=message):
        suggester.suggest("u1", **arguments)
