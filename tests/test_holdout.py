"""Held-out queries: how they are sampled, and that nothing of them stays in the training data."""

from collections import Counter, defaultdict

import pytest
from corpora import compute_tag_set_rows, create_photos, generate_photos, make_photo

from tagspark import InputError, stages
from tagspark.config import Settings
from tagspark.corpus import tag_sets
from tagspark.spark import dataframes
from tagspark.spark.dataframes import TableStore
from tagspark.training import sampling
from tagspark.training.holdout import find_example_photos, hold_out

PHOTOS = generate_photos(seed=6, user_count=90, max_photo_count=24)


def get_settings(protocol):
    overrides = {"evaluate.protocol": protocol, "evaluate.min_tags": 4, "evaluate.per_bucket": 5}
    return Settings().with_overrides(overrides | {"ranker.queries": 50})


def get_time(photo):
    return photo["posted_at"].timestamp() if photo["posted_at"] else 0


def find_first_uses():
    times = defaultdict(lambda: defaultdict(list))
    for photo in PHOTOS:
        times[photo["user_id"]][tuple(sorted(photo["tags"]))].append(get_time(photo))
    return {user: {tags: min(uses) for tags, uses in sets.items()} for user, sets in times.items()}


@pytest.fixture(scope="module")
def corpus(spark, tmp_path_factory):
    return tag_sets.store_corpus(
        TableStore(spark, str(tmp_path_factory.mktemp("corpus"))), create_photos(spark, PHOTOS)
    )


def test_a_prefiltered_table_gives_the_same_example_photos(spark, corpus, tmp_path, monkeypatch):
    sampled = sampling.sample_test_sets(corpus, get_settings("random"))
    stored = TableStore(spark, str(tmp_path)).write("photos", corpus.photos)
    monkeypatch.setattr(dataframes, "BATCH_BYTES", 1000)
    assert find_example_photos(stored, sampled) == find_example_photos(corpus.photos, sampled) != []


@pytest.mark.parametrize("protocol", ["random", "temporal"])
def test_sampled_sets_follow_the_protocol_and_leave_the_corpus(spark, corpus, tmp_path, protocol):
    sampled, first_uses, is_temporal = (
        sampling.sample_test_sets(corpus, get_settings(protocol)),
        find_first_uses(),
        protocol == "temporal",
    )
    eligible = {
        user: {tags: time for tags, time in sets.items() if len(tags) >= 4 and (time or not is_temporal)}
        for user, sets in first_uses.items()
    }
    buckets = Counter(len(first_uses[user]).bit_length() - 1 for user in eligible if eligible[user])
    assert Counter(row.bucket for row in sampled) == {
        bucket: min(5, count) for bucket, count in buckets.items()
    }
    assert len({row.user_id for row in sampled}) == len(sampled)
    cutoffs = {row.user_id: eligible[row.user_id][tuple(row.tags)] for row in sampled}
    if is_temporal:
        assert cutoffs == {user: max(eligible[user].values()) for user in cutoffs}

    def is_held_out(photo):
        is_later = is_temporal and get_time(photo) >= cutoffs.get(photo["user_id"], float("inf"))
        return is_later or (photo["user_id"], sorted(photo["tags"])) in [
            (row.user_id, row.tags) for row in sampled
        ]

    training = hold_out(TableStore(spark, str(tmp_path)), corpus, sampled, sampled if is_temporal else ())
    expected = [photo for photo in PHOTOS if not is_held_out(photo)]
    assert {(row.user_id, row.photo_id) for row in training.photos.collect()} == {
        (photo["user_id"], photo["photo_id"]) for photo in expected
    }
    actual_rows, expected_rows = (
        training.tag_sets.toArrow().sort_by("user_id"),
        compute_tag_set_rows(expected),
    )
    assert actual_rows["tag_sets"].to_pylist() == expected_rows["tag_sets"].to_pylist()
    assert [
        [(tag["tag"], tag["public_set_count"]) for tag in tags] for tags in actual_rows["tags"].to_pylist()
    ] == [
        [(tag["tag"], tag["public_set_count"]) for tag in tags] for tags in expected_rows["tags"].to_pylist()
    ]


def test_sampling_depends_on_the_seed_alone(spark, corpus, tmp_path, monkeypatch):
    def sample_all(corpus):
        test_sets = sampling.sample_test_sets(corpus, settings)
        validation_sets = sampling.sample_validation_sets(corpus, settings, test_sets)
        return test_sets, validation_sets

    settings = get_settings("random")
    test_sets, validation_sets = expected = sample_all(corpus)
    monkeypatch.setattr(tag_sets, "_PHOTOS_PER_PARTITION", 500)
    photos = create_photos(spark, PHOTOS[::-1]).repartition(2)
    assert sample_all(tag_sets.store_corpus(TableStore(spark, str(tmp_path)), photos)) == expected
    assert sampling.sample_test_sets(corpus, settings.with_overrides({"seed": 1})) != test_sets
    assert validation_sets
    assert not {row.digest for row in test_sets} & {row.digest for row in validation_sets}


def test_a_tag_that_only_held_out_photos_have_is_never_suggested(spark, tmp_path):
    photos = [photo | {"tags": photo["tags"][:3]} for photo in generate_photos(seed=7, user_count=25)]
    for user_id in sorted({photo["user_id"] for photo in photos}):
        tags = ["tag1", "tag2", "tag3", "planted"]
        photos += [
            make_photo(user_id, tags, 40, groups=["g1"]),
            make_photo(user_id, tags[::-1], 41, groups=["g2"]),
        ]
    overrides = {
        "evaluate.min_tags": 4,
        "evaluate.pick": "first",
        "svd.rank": [3, 2],
        "svd.rounds": 1,
        "vectors.tf": ["binary", "log"],
    }
    result = stages.evaluate(create_photos(spark, photos), str(tmp_path), overrides)
    queries, suggestions = result.queries.collect(), result.suggestions.select("system", "tag").collect()
    assert [(row.tags, row.hidden) for row in queries] == [(["tag1", "tag2"], ["planted", "tag3"])] * 25
    assert all("planted" in row.novel for row in queries)
    assert {"ranked", "concept-groups[tf=log,rank=2]", "profile+similar-users[tf=log]"} <= set(result.systems)
    assert {row.system for row in suggestions} == set(result.systems)
    assert "planted" not in {row.tag for row in suggestions}
    assert not any(b"planted" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_corpus_without_a_large_enough_set_names_the_setting(spark, tmp_path):
    with pytest.raises(InputError, match=r"lower evaluate\.min_tags"):
        stages.evaluate(create_photos(spark, [make_photo("ana", ["a", "b"])]), str(tmp_path))
