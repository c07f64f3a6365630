import json
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import xxhash

from tagspark.cleaning import clean_tag
from tagspark.config import Settings
from tagspark.corpus.synthetic import SHAPES, Shape, generate, generate_table, write_parquet
from tagspark.corpus.synthetic.photos import LARGE_GROUP_ID
from tagspark.corpus.synthetic.population import Population
from tagspark.corpus.synthetic.vocabulary import UNIVERSAL_TAG, WORDS, Vocabulary
from tagspark.errors import InputError

SMALL_SHAPE = Shape(users=300, groups=300)  # at scale 1, which has the whole vocabulary


@pytest.fixture(scope="module")
def photos():
    return generate_table(1, seed=3, shape=SMALL_SHAPE).to_pandas()


@pytest.fixture(scope="module")
def tag_sets(photos):
    return photos.assign(key=photos.tags.map(frozenset)).drop_duplicates(["user_id", "key"])


def test_users_have_the_reference_crawls_photos_sets_and_tags(photos, tag_sets):
    assert photos.user_id.nunique() == 300
    assert len(photos) / 300 == pytest.approx(746, rel=0.03)
    assert len(tag_sets) / 300 == pytest.approx(235, rel=0.03)
    fractions = np.histogram(tag_sets.tags.map(len), [1, 2, 4, 8, 16, 32, 2048])[0] / len(tag_sets)
    assert fractions == pytest.approx([0.038, 0.171, 0.411, 0.303, 0.068, 0.008], abs=0.04)

    shared_vocabulary = {phrase.replace(" ", "") for phrase in Vocabulary(1, 0).phrases}
    tags = tag_sets[["user_id", "tags", "groups", "public"]].explode("tags")
    is_shared = tags.tags.map(shared_vocabulary.__contains__)
    shared = tags[is_shared & tags.public]
    assert shared.user_id.nunique() / 300 == pytest.approx(0.83, abs=0.01)
    assert shared.groupby("user_id").tags.nunique().mean() == pytest.approx(332, rel=0.1)
    # With so few groups, a few active users dominate the mean.
    assert shared.explode("groups").groupby("groups").tags.nunique().mean() == pytest.approx(863, rel=0.3)

    assert tags[~is_shared].groupby("tags").user_id.nunique().max() == 1


def test_photos_satisfy_the_table_invariants(photos, tag_sets):
    assert photos.photo_id.is_unique
    assert all(0 < len(tags) == len(set(tags)) for tags in tag_sets.tags)
    assert 0 < (~photos.public).mean() < 0.1
    assert not photos[~photos.public].groups.map(len).any()
    with_spellings = tag_sets.dropna(subset="spellings")
    assert 0 < len(with_spellings) < len(tag_sets) / 2
    for tags, spellings in zip(with_spellings.tags, with_spellings.spellings, strict=True):
        assert list(tags) == [clean_tag(spelling) for spelling in spellings] != list(spellings)


def test_tag_overlap_is_highest_for_consecutive_sets_and_lowest_across_users(tag_sets):
    def compute_mean_overlap(rows):
        return np.mean([len(a & b) for a, b in zip(rows.key, rows.key.iloc[1:], strict=False)])

    shuffled = tag_sets.sample(frac=1, random_state=0)
    consecutive_overlap = compute_mean_overlap(tag_sets.sort_values(["user_id", "posted_at"]))
    same_user_overlap = compute_mean_overlap(shuffled.sort_values("user_id", kind="stable"))
    assert consecutive_overlap > 1.5 * same_user_overlap > 10 * compute_mean_overlap(shuffled)


def test_all_phrases_are_distinct_after_cleaning():
    phrases = Vocabulary(1, 0).phrases
    assert len(set(map(clean_tag, phrases))) == len(phrases) == pytest.approx(55_808, rel=0.01)
    assert all(clean_tag(phrase) == phrase.replace(" ", "") for phrase in phrases)


def test_the_demos_shared_tags_are_all_from_the_word_lists():
    lists = [WORDS["general"], *WORDS["topics"], *WORDS["months"], *(x["tags"] for x in WORDS["locations"])]
    other_phrases = set(Vocabulary(Settings().demo.scale, 0).phrases).difference(*lists)
    assert {phrase for phrase in other_phrases if not phrase.isdigit()} == {UNIVERSAL_TAG}


def test_context_fields_are_present_at_the_documented_rates(photos):
    expected = {"title": 0.62, "description": 0.3, "taken_at": 0.92, "latitude": 0.77, "longitude": 0.77}
    assert photos[list(expected)].notna().mean().to_dict() == pytest.approx(expected, abs=0.02)
    assert photos.latitude.isna().equals(photos.longitude.isna())
    assert not (photos.taken_at > photos.posted_at).any()


def test_some_title_words_are_tags(tag_sets):
    titled = tag_sets.dropna(subset="title")
    assert titled.title.str.fullmatch(r"(IMG|DSC)_\d{4}").mean() == pytest.approx(0.05, abs=0.02)
    is_tag = [clean_tag(word) in row.key for row in titled.itertuples() for word in row.title.split()]
    assert 0.1 < np.mean(is_tag) < 0.4


def test_photos_taken_within_an_hour_share_a_location(photos):
    located = photos.dropna(subset=["taken_at", "latitude"]).sort_values(["user_id", "taken_at"])
    steps = located.groupby("user_id")[["taken_at", "latitude"]].diff().dropna().abs()
    is_same_hour = steps.taken_at.dt.total_seconds() < 3600
    assert steps.latitude[is_same_hour].quantile(0.99) < 0.01 < steps.latitude[~is_same_hour].median()


def test_some_tags_go_with_a_location_or_a_month_across_users(tag_sets):
    def compute_user_mean(tag, condition):
        has_tag = tag_sets.key.map(lambda tags: tag in tags)
        means = condition[has_tag].dropna().groupby(tag_sets.user_id).mean()
        assert len(means) > 10
        return means.mean()

    is_in_london = np.hypot(tag_sets.latitude - 51.5, tag_sets.longitude).dropna().lt(0.5)
    is_in_london = is_in_london.astype(float).reindex(tag_sets.index)
    assert compute_user_mean("thames", is_in_london) > 0.9 > 0.3 > compute_user_mean("sky", is_in_london)
    is_in_december = (tag_sets.taken_at.dt.month == 12).astype(float).where(tag_sets.taken_at.notna())
    assert compute_user_mean("christmas", is_in_december) > 0.9
    assert compute_user_mean("sky", is_in_december) < 0.2


def test_the_seed_determines_the_corpus():
    assert generate_table(0.0002, seed=1) == generate_table(0.0002, seed=1) != generate_table(0.0002, seed=2)


@pytest.mark.parametrize(
    ("scale", "seed", "shape", "expected_digest"),
    [
        (0.0002, 1, "reference", "652fb943bea6e048"),
        (0.0002, 0, replace(SHAPES["skewed"], giant_user=2000), "db51d005b94eb8f6"),
        (0.0001, 2, "yfcc", "a8d78588a6b92ab0"),
    ],
)
def test_a_seed_gives_the_same_corpus_in_every_run(scale, seed, shape, expected_digest):
    content = json.dumps(generate_table(scale, seed, shape).to_pydict(), default=str)
    assert xxhash.xxh64_hexdigest(content.encode()) == expected_digest


def test_the_skewed_shape_has_a_large_user_a_large_group_and_a_universal_tag():
    photos = generate_table(0.0002, shape=replace(SHAPES["skewed"], giant_user=20_000)).to_pandas()
    assert (photos.user_id == "user0").sum() == 20_000
    assert photos.groups.map(lambda groups: LARGE_GROUP_ID in groups).mean() == pytest.approx(0.1, abs=0.01)
    assert all(UNIVERSAL_TAG in tags for tags in photos.tags)


def test_the_yfcc_shape_has_low_activity_users_and_no_groups():
    photos = generate_table(0.001, shape="yfcc").to_pandas()
    assert photos.user_id.nunique() == 581
    assert photos.user_id.value_counts().median() < 30
    assert not photos.groups.map(len).any()


def test_spark_and_files_hold_the_same_photos(spark, tmp_path):
    shape = Shape(users=150, groups=20, photos_per_user=250)
    assert len(Population(shape, 1, 5).blocks) > 1
    count = write_parquet(tmp_path / "photos", 1, seed=5, shape=shape)
    generated, stored = generate(spark, 1, seed=5, shape=shape), spark.read.parquet(str(tmp_path / "photos"))
    assert generated.dtypes == stored.dtypes
    digests = [rows.selectExpr("count(1)", "bit_xor(xxhash64(*))").first() for rows in (generated, stored)]
    assert digests[0] == digests[1]
    assert digests[0][0] == count == pq.read_table(tmp_path / "photos").num_rows


def test_invalid_arguments_are_rejected(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="new or empty"):
        write_parquet(tmp_path, 0.0001)
    with pytest.raises(InputError, match="scale"):
        generate_table(0)
    with pytest.raises(InputError, match="did you mean 'skewed'"):
        generate_table(0.0001, shape="skew")
