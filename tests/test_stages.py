"""The DataFrame stages, and the models that `build` makes of them."""

import math
import random
from pathlib import Path

import pyarrow as pa
import pytest
from chispa import assert_approx_df_equality, assert_df_equality
from corpora import (
    WORDS,
    assert_same_scores,
    build_with_spark,
    compute_tag_set_rows,
    create_photos,
    create_queries,
    generate_photos,
    get_scores,
    make_photo,
    write_json_lines,
)
from pyspark.sql import functions as F
from pyspark.sql.classic.dataframe import DataFrame
from pyspark.sql.types import StructType
from reference import Reference

from tagspark import InputError, Suggester, schemas, stages
from tagspark.config import Settings
from tagspark.corpus import photo_blocks, tag_set_batch, tag_sets
from tagspark.inference import batches
from tagspark.inference.recommend import recommend
from tagspark.model.records import serialize_record
from tagspark.spark.model_files import StoredModel
from tagspark.spark.row_groups import read_table
from tagspark.training import fit
from tagspark.training.shards import build_photo_shard

REFERENCE_SYSTEMS = ["profile", "similar-users", "profile+similar-groups", "popular", "cooccurrence"]
SYSTEMS = [*REFERENCE_SYSTEMS, "vote", "recency"]
PHOTOS = generate_photos(seed=1)
USERS = [*sorted({photo["user_id"] for photo in PHOTOS}), "unknown", None]
REFERENCE = Reference(PHOTOS)


def assert_table(actual, rows, schema):
    """`actual` has exactly the declared `schema`, and these rows in any order."""
    expected = actual.sparkSession.createDataFrame(rows, schema)
    assert actual.schema.simpleString() == StructType.fromDDL(schema).simpleString()
    assert_df_equality(actual, expected, ignore_row_order=True, ignore_nullable=True)


def assert_reference_scores(suggester, reference, systems):
    for user in USERS:
        for system in systems:
            actual = get_scores(suggester.suggest(user, ["tag1", "tag2"], system, 20))
            assert_same_scores(actual, reference.suggest(user, {"tag1": 1, "tag2": 1}, system))


@pytest.fixture(scope="module")
def local_model(spark, tmp_path_factory):
    return build_with_spark(
        spark, PHOTOS, tmp_path_factory.mktemp("local") / "a [b]", SYSTEMS, blend__weight=0.3
    )


@pytest.fixture(scope="module")
def remote_model(spark, tmp_path_factory, mount_remote):
    """Shuffled photos in several partitions, and shards sized by bytes, behind a URI that is not `file:`."""
    photos = create_photos(spark, random.Random(2).sample(PHOTOS, len(PHOTOS))).repartition(3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tag_sets, "_PHOTOS_PER_PARTITION", 150)
        patch.setattr(fit, "PROFILE_SHARD_BYTES", 10_000)
        patch.setattr(fit, "ENTITY_SHARD_BYTES", 2000)
        uri = f"{mount_remote(tmp_path_factory.mktemp('remote'))}/model"
        model = stages.build(photos, uri, {"build.systems": SYSTEMS, "blend.weight": 0.3})
    assert (model.manifest.profile_shard_count, model.manifest.shard_count) == (4, 4)
    return model


def test_each_stage_gives_its_declared_table(spark):
    photos = [
        make_photo("ana", ["sea", "newyork"], 1, spellings=["sea", "New York"], groups=["g"]),
        make_photo("ana", ["newyork", "sea"], 3, spellings=["New York", "sea"], groups=["h"], public=False),
        make_photo("ana", ["sea", "rex"], 2),
        make_photo("ben", ["newyork", "sea"], None, spellings=["New York", "SEA"], groups=["g"]),
        make_photo("cy", ["sea"], 0),
        make_photo("cy", ["rex"], 0, public=False),
    ]
    sets = stages.compute_tag_sets(create_photos(spark, photos)).localCheckpoint()
    assert sets.schema.simpleString() == StructType.fromDDL(schemas.TAG_SETS).simpleString()
    (ana,) = sets.where("user_id = 'ana'").collect()
    assert ana.tags == [("newyork", "New York", ["New York"], 1), ("rex", "", [""], 1), ("sea", "", [""], 2)]
    start = 1577836800
    assert [row[:1] + row[2:] for row in ana.tag_sets] == [
        ([1, 2], True, 1, start + 2 * 86400, start + 2 * 86400, []),
        ([0, 2], True, 2, start + 86400, start + 3 * 86400, ["g"]),
    ]
    vocabulary = stages.compute_vocabulary(sets, Settings()).localCheckpoint()
    assert_table(vocabulary, [(0, "newyork", "New York", 2), (1, "sea", "sea", 3)], schemas.VOCABULARY)
    group_sets = stages.compute_public_tag_sets(sets, vocabulary, "groups")
    assert_table(group_sets, [("g", [[0, 1], [0, 1]])], schemas.PUBLIC_TAG_SETS)
    counts = stages.compute_tag_counts(
        stages.compute_public_tag_sets(sets, vocabulary, "users")
    ).localCheckpoint()
    assert_table(
        counts, [("ana", [0, 1], [1, 2]), ("ben", [0, 1], [1, 1]), ("cy", [1], [1])], schemas.TAG_COUNTS
    )
    idf, rare, common = stages.compute_idf(counts, vocabulary), math.log(3 / 2), math.log(3 / 2.5)
    expected = [(0, "newyork", 2, rare, 2, 1, 3), (1, "sea", 3, common, 4, 2, 3)]
    assert_approx_df_equality(
        idf.sort("tag_id"), spark.createDataFrame(expected, schemas.IDF), 1e-12, ignore_nullable=True
    )
    vectors = stages.compute_unit_vectors(counts, idf, "total", 0.5, Settings())
    assert vectors.schema.simpleString() == StructType.fromDDL(schemas.UNIT_VECTORS).simpleString()
    norm = math.hypot(rare, 2 * common)
    assert vectors.sort("entity_id").first() == (
        "ana",
        [0, 1],
        pytest.approx([rare / norm, 2 * common / norm]),
    )


def test_build_calls_the_functions_that_stages_exposes():
    for name in ("vocabulary", "public_tag_sets", "tag_counts", "idf", "unit_vectors"):
        assert getattr(stages, f"compute_{name}") is getattr(fit, f"compute_{name}")
    assert stages.compute_tag_sets is tag_sets.compute_tag_sets


def test_the_documented_stages_match_the_reference(spark):
    photos = create_photos(spark, PHOTOS)
    assert_table(
        stages.vocabulary(photos).drop("label"), list(REFERENCE.users.items()), "tag string, users long"
    )
    idf = spark.createDataFrame(sorted(REFERENCE.idf["groups"].items()), "tag string, idf double")
    assert_approx_df_equality(
        stages.idf(photos, "groups").drop("df").sort("tag"), idf, 1e-12, ignore_nullable=True
    )
    vectors = {
        row.entity_id: dict(zip(row.tags, row.weights, strict=True))
        for row in stages.vectors(photos).collect()
    }
    pools = REFERENCE.pools["users"]
    assert vectors == {
        user: pytest.approx(REFERENCE.compute_vector(sets, "users")) for user, sets in pools.items()
    }
    counts = stages.tag_sets(photos).agg(F.count("*"), F.sum("photos")).first()
    assert tuple(counts) == (sum(map(len, REFERENCE.profiles.values())), len(PHOTOS))


def test_an_untagged_photo_or_a_null_flag_makes_no_private_tag_set_public(spark):
    photos = [
        make_photo("ana", []),
        make_photo("ana", ["secret"], 1, public=False),
        make_photo("ana", [], 2) | {"tags": None},
        make_photo("ana", ["unflagged"], 3, public=None),
        make_photo("ben", []),
    ]
    assert_table(
        stages.tag_sets(create_photos(spark, photos)),
        [("ana", ["secret"], False, 1, []), ("ana", ["unflagged"], False, 1, [])],
        "user_id string, tags array<string>, public boolean, photos long, groups array<string>",
    )


@pytest.mark.parametrize("fields", [{"user_id": None}, {"tags": ["a", None]}, {"spellings": ["A"]}])
def test_an_invalid_photo_is_an_error(fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        compute_tag_set_rows([make_photo("ana", ["a", "b"]) | fields])


def describe_rows(rows):
    """A set's photos are in no order, and have NaNs, so compare the shard that they give."""
    return rows.drop_columns("photos").to_pylist(), bytes(
        serialize_record(build_photo_shard(len(rows), pa.table(rows)))
    )


def test_block_boundaries_change_no_tag_set(monkeypatch):
    expected = compute_tag_set_rows(PHOTOS)
    monkeypatch.setattr(photo_blocks, "_TAGS_PER_BLOCK", 7)
    assert describe_rows(compute_tag_set_rows(PHOTOS[::-1])) == describe_rows(expected)


def test_a_profile_that_would_not_fit_a_row_is_refused(monkeypatch):
    monkeypatch.setattr(tag_set_batch, "MAX_PROFILE_BYTES", 100)
    with pytest.raises(InputError, match="user 'ana' has 3 photos"):
        compute_tag_set_rows([make_photo("ana", [tag]) for tag in "abc"] + [make_photo("ben", ["a"])])


def test_tags_that_differ_in_a_no_break_space_stay_apart(cli, spark, tmp_path):
    tags = ["New York", "New\u00a0York"]
    photos = [
        {"photo_id": f"{user}{index}", "user_id": user, "tags": ["sea", tag]}
        for user in "ab"
        for index, tag in enumerate(tags)
    ]
    options = "--work", tmp_path / "work", "--set", "tags.clean=plain"
    assert cli("ingest", write_json_lines(tmp_path / "photos.jsonl", photos), *options).exit_code == 0
    assert cli("build", *options, "--set", "build.systems=profile").exit_code == 0
    suggestions = Suggester.open(tmp_path / "work").suggest("a", ["sea"])
    assert get_scores(suggestions) == [(tag.lower(), 1) for tag in tags]


def test_a_table_that_is_read_in_place_gives_the_same_tag_sets(spark, tmp_path):
    directory = str(tmp_path / "a 100% [odd] name")
    create_photos(spark, PHOTOS).repartition(2).write.parquet(directory)
    stored = read_table(spark, directory, schemas.PHOTOS)
    for photos, expected in (
        (stored, PHOTOS),
        (stored.where("public"), [row for row in PHOTOS if row["public"]]),
    ):
        actual = stages.compute_tag_sets(photos)
        assert bool(actual.inputFiles()) == (photos is not stored)
        assert describe_rows(actual.toArrow()) == describe_rows(compute_tag_set_rows(expected))


def test_a_model_follows_the_definitions_on_any_storage_and_sharding(local_model, remote_model):
    assert_reference_scores(Suggester.load(local_model.directory), REFERENCE, REFERENCE_SYSTEMS)
    assert_reference_scores(Suggester(remote_model.ship().open()), REFERENCE, REFERENCE_SYSTEMS)
    assert remote_model.files.children(remote_model.directory) == sorted(
        ["manifest.json", *remote_model.manifest.files]
    )


@pytest.mark.parametrize(("model_name", "queries_per_round"), [("local_model", 1000), ("remote_model", 70)])
def test_spark_agrees_with_suggester(request, spark, local_model, monkeypatch, model_name, queries_per_round):
    rng, queries = random.Random(3), []
    for index in range(120):
        tags = rng.sample([*WORDS, "Café!", "unknown"], rng.randint(0, 3))
        weights = rng.choice([None, [rng.choice([0.5, 2.0]) for _ in tags]])
        queries.append(
            {"query_id": str(index), "user_id": rng.choice(USERS), "tags": tags, "weights": weights}
        )
    directory = request.getfixturevalue(model_name).directory
    model, suggester = (
        StoredModel.open(spark, directory, {"recommend.batch": queries_per_round}),
        Suggester.load(local_model.directory),
    )
    if model_name == "local_model":
        monkeypatch.setattr(batches, "_MAX_BROADCAST_BYTES", 1000)
    parts = [part.collect() for part in recommend(model, create_queries(spark, queries), SYSTEMS, 7)]
    expected = {
        (system, query["query_id"], rank, item.tag, item.label): item.score
        for query in queries
        for system in SYSTEMS
        for rank, item in enumerate(
            suggester.suggest(query["user_id"], query["tags"], system, 7, weights=query["weights"]), 1
        )
    }
    assert len(parts) == 2
    assert sum(map(len, parts)) == len(expected) > 2000
    assert {row[:5]: row.score for part in parts for row in part} == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(
    ("system", "expected"), [("cooccurrence", set()), ("similar-users", {"search_tags", "byte_count"})]
)
def test_only_search_vectors_reach_the_driver(spark, local_model, monkeypatch, system, expected):
    queries, collected = (
        create_queries(spark, [{"query_id": "1", "user_id": USERS[0], "tags": ["tag1"]}]),
        set(),
    )
    for name in ("collect", "toArrow", "toPandas", "toLocalIterator"):

        def record_columns(frame, original=getattr(DataFrame, name)):  # noqa: B008
            collected.add("search_tags" if "search_tags" in frame.columns else frame.columns[-1])
            return original(frame)

        monkeypatch.setattr(DataFrame, name, record_columns)
    assert stages.recommend(local_model, queries, system, 3).count() == 3
    assert collected == expected


@pytest.mark.parametrize("system", ["popular", "similar-users"])
def test_no_queries_give_no_suggestions(spark, local_model, system):
    assert stages.recommend(local_model, create_queries(spark, []), system).collect() == []
    with pytest.raises(InputError, match="at least 1"):
        stages.recommend(local_model, create_queries(spark, []), system, top=0)


def test_a_model_directory_gives_other_users_no_access(local_model):
    assert Path(local_model.directory).stat().st_mode & 0o077 == 0


def test_unpersist_frees_a_result_of_several_rounds(spark, local_model):
    model = StoredModel.open(spark, local_model.directory, {"recommend.batch": 60})
    queries = [
        {"query_id": str(index), "user_id": USERS[index % 40], "tags": ["tag1"]} for index in range(120)
    ]
    frame = create_queries(spark, queries).withColumn("user_id", F.length("user_id").cast("double"))
    spark.catalog.clearCache()
    stages.recommend(model, frame, "similar-users").unpersist()
    assert spark._jsparkSession.sharedState().cacheManager().isEmpty()


@pytest.mark.parametrize(
    ("name", "tf"),
    [
        ("bm25", lambda count, length, mean: count / (count + 1.2 * (0.25 + 0.75 * length / mean))),
        ("harmony", lambda count, length, mean: sum(k**-0.5 for k in range(1, count + 1))),
    ],
)
def test_term_frequency_weights_entities_and_query_users_alike(spark, tmp_path, name, tf):
    build_with_spark(spark, PHOTOS, tmp_path, ["similar-groups"], vectors__tf=name)
    assert_reference_scores(Suggester.load(tmp_path), Reference(PHOTOS, tf), ["similar-groups"])
