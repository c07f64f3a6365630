"""Small seeded corpora, and functions that fit models to them, with Spark or without."""

import json
import random
from datetime import UTC, datetime, timedelta
from functools import partial
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from reference import Reference

from tagspark import schemas, stages
from tagspark.config import Settings
from tagspark.corpus import photo_blocks, tag_sets, vocabulary
from tagspark.model import manifest as names
from tagspark.model.reader import Model
from tagspark.model.records import serialize_record
from tagspark.model.tables import Concepts, Idf, Vocabulary, get_shard
from tagspark.scoring.ranked.training import train_ranker
from tagspark.scoring.registry import SYSTEM_NAMES
from tagspark.spark.dataframes import create_dataframe
from tagspark.training import cooccurrence, shards
from tagspark.training.vectors import decode_public_tag_sets

WORDS = [*(f"tag{number}" for number in range(36)), "café", "ñu", "猫", "z"]

_STRINGS, _TIMESTAMP = pa.list_(pa.string()), pa.timestamp("us", "UTC")
_PHOTO_SCHEMA = pa.schema(
    dict.fromkeys(("photo_id", "user_id", "title", "description"), pa.string())
    | dict.fromkeys(("tags", "spellings", "groups"), _STRINGS)
    | dict.fromkeys(("posted_at", "taken_at"), _TIMESTAMP)
    | {"latitude": pa.float64(), "longitude": pa.float64(), "public": pa.bool_()}
)


def make_photo(user_id, tags, day=0, **fields):
    return {
        "photo_id": f"{day}-{'-'.join(tags)}",
        "user_id": user_id,
        "tags": list(tags),
        "groups": [],
        "posted_at": None if day is None else datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=day),
        "public": True,
    } | fields


def generate_photos(seed, user_count=40, max_photo_count=9):
    """Few tags and short profiles, so that ties are common. Some photos are private, repeated or undated."""
    rng, photos = random.Random(seed), []
    for number in range(user_count):
        user_id = rng.choice(["u", "U", "é"]) + str(number)
        user_tags = [*rng.sample(WORDS, 8), f"own{number}"]
        for index in range(rng.randint(1, max_photo_count)):
            tags = rng.sample(user_tags, rng.randint(1, 6))
            for copy in range(rng.choice([1, 1, 2])):
                day = rng.choice([None, *range(30)])
                groups = rng.sample([f"g{group}" for group in range(16)], rng.randint(0, 2))
                fields = {"photo_id": f"{index}.{copy}", "groups": groups, "public": rng.random() > 0.15}
                photos.append(make_photo(user_id, rng.sample(tags, len(tags)), day, **fields))
    return photos


def create_photos(spark, photos):
    return create_dataframe(spark, photos, schemas.PHOTOS).coalesce(1)


def create_queries(spark, queries):
    return create_dataframe(spark, queries, schemas.QUERIES)


def write_json_lines(path, rows):
    path.write_text("".join(f"{json.dumps(row, default=datetime.isoformat)}\n" for row in rows))
    return path


def build_with_spark(spark, photos, directory, systems, **settings):
    """In a setting's name, `__` stands for the dot."""
    overrides = {key.replace("__", "."): value for key, value in settings.items()}
    return stages.build(
        create_photos(spark, photos), str(directory), {"build.systems": list(systems)} | overrides
    )


def compute_tag_set_rows(photos):
    """Run the Arrow functions of `compute_tag_sets` in this process."""
    blocks = photo_blocks.encode_photo_blocks([pa.RecordBatch.from_pylist(photos, _PHOTO_SCHEMA)], 1)
    return tag_sets._deduplicate_photos([block for _, block in blocks])


def build_without_spark(photos, directory, shard_count=1, rank=3, ranker_queries=None):
    """Write a model by the Arrow functions. `Reference` replaces Spark SQL.

    The model has `ranked` unless `ranker_queries` is None. With 0, that serves its retrieval score.
    """
    reference, rows = Reference(photos), compute_tag_set_rows(photos)
    tags = sorted(reference.users)
    shared_tags = SimpleNamespace(value=pa.array(tags, pa.string()))
    settings = Settings().with_overrides({"blend.weight": 0.3, "svd.rank": rank})
    records = {
        names.VOCABULARY_FILE: Vocabulary(tags, tags, np.array([reference.users[tag] for tag in tags]))
    }

    def add_shards(table, template, build_record, **keys):
        shard_ids = np.array([get_shard(entity_id, shard_count) for entity_id in table[0].to_pylist()])
        for shard in set(shard_ids.tolist()):
            shard_rows = pa.table(table).filter(shard_ids == shard).sort_by(table.column_names[0])
            records[template.format(shard=shard, **keys)] = build_record(shard_rows)

    add_shards(rows, names.PROFILES_FILE, lambda rows: shards.build_profile_shard(shared_tags, rows))
    add_shards(rows, names.PHOTOS_FILE, partial(shards.build_photo_shard, len(rows)))
    spaces = {}
    for space, pools in reference.pools.items():
        public_tag_sets = vocabulary._select_public_sets(shared_tags, space, rows)
        idf = np.array([reference.idf[space].get(tag, 0.0) for tag in tags])
        vectors = [reference.compute_vector(sets, space) for sets in pools.values()]
        matrix = np.array([[vector.get(tag, 0.0) for tag in tags] for vector in vectors]).reshape(
            len(pools), len(tags)
        )
        components = SimpleNamespace(value=np.linalg.svd(matrix)[2][:rank].T.astype(np.float32))
        unit_vectors = pa.table(
            {
                "entity_id": pa.array(pools, pa.string()),
                "tag_ids": [row.nonzero()[0] for row in matrix],
                "weights": [row[row > 0] for row in matrix],
            }
        )
        spaces[space] = names.MatrixShape(len(pools), len(tags), int((matrix > 0).sum()), 1.0)
        records[names.IDF_FILE.format(space=space)] = Idf(idf)
        records[names.CONCEPTS_FILE.format(space=space, tf="binary")] = Concepts(components.value)
        add_shards(public_tag_sets, names.POOLS_FILE, decode_public_tag_sets, space=space)
        add_shards(
            unit_vectors,
            names.VECTORS_FILE,
            lambda rows, components=components: shards.build_vector_shard(components, rows),
            space=space,
            tf="binary",
        )
        if space == "users":
            records[names.COOCCURRENCE_FILE] = count_pairs(public_tag_sets, len(tags))

    directory.mkdir(exist_ok=True)
    contents = {name: serialize_record(record) for name, record in records.items()}
    for name, content in contents.items():
        (directory / name).write_bytes(content)
    manifest = names.Manifest(
        format=names.FORMAT_VERSION,
        settings=settings.flat(),
        systems=[name for name in SYSTEM_NAMES if name != "ranked"],
        shard_count=shard_count,
        profile_shard_count=shard_count,
        user_count=len(rows),
        tag_count=len(tags),
        alpha=0.5,
        spaces=spaces,
        blend_weights={},
        ranker=names.RankerSummary(),
        files={name: names.compute_checksum(content) for name, content in contents.items()},
    )

    def add_file(name, record):
        (directory / name).write_bytes(content := serialize_record(record))
        manifest.files[name] = names.compute_checksum(content)

    def open_model():
        return Model(manifest, settings, {name: directory / name for name in manifest.files}, str(directory))

    if ranker_queries is not None:
        add_file(names.CONTEXT_FILE, open_model().context_table)
        mlp, manifest.ranker = train_ranker(open_model(), ranker_queries, seed=0)
        manifest.systems.insert(0, "ranked")
        if mlp:
            add_file(names.RANKER_FILE, mlp)
    (directory / names.MANIFEST_FILE).write_text(json.dumps(manifest.to_document()))
    return directory


def count_pairs(public_tag_sets, tag_count):
    """Run the Arrow functions of `compute_cooccurrence` in this process."""
    partial_sums = pa.concat_tables(cooccurrence._count_partition(tag_count, public_tag_sets.to_batches()))
    return cooccurrence.decode_cooccurrence(
        cooccurrence._merge_partial_sums(tag_count, partial_sums), tag_count
    )


def get_scores(suggestions):
    return [(suggestion.tag, suggestion.score) for suggestion in suggestions]


def assert_same_scores(actual, expected, tolerance=1e-8):
    expected = [(tag, pytest.approx(score, rel=tolerance, abs=tolerance)) for tag, score in expected]
    assert list(map(tuple, actual)) == expected
