"""The model formats: format 1 gives its recorded answers, and format 4 is pinned and checksummed.

`data/format-1-model` was built from a synthetic corpus, by commit 63a3d40. For format 2, see
test_released_workspace.py.
"""

import json
import shutil
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest
from corpora import build_without_spark, create_queries, generate_photos

from tagspark import InputError, Suggester, stages
from tagspark.model import tables
from tagspark.scoring.ranked import training
from tagspark.spark.model_files import StoredModel

DATA = Path(__file__).parent / "data"
FORMAT_1_MODEL = DATA / "format-1-model"
ANSWERS = [json.loads(line) for line in (DATA / "format-1-answers.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return build_without_spark(generate_photos(seed=2, user_count=8), tmp_path_factory.mktemp("model"))


def test_suggester_serves_format_1():
    suggester = Suggester.load(FORMAT_1_MODEL)
    assert suggester.manifest.format == 1
    for answer in (answer for answer in ANSWERS if answer["system"] != "ranked"):
        actual = suggester.suggest(answer["user"], answer["tags"], answer["system"], top=5)
        assert {item.tag: item.score for item in actual} == pytest.approx(answer["scores"])


def test_an_old_ranker_is_trained_again_once(monkeypatch):
    expected = Suggester.load(FORMAT_1_MODEL).suggest("user1", ["beach"])
    monkeypatch.delattr(training, "train_ranker")
    assert Suggester.load(FORMAT_1_MODEL).suggest("user1", ["beach"]) == expected != []


def test_spark_serves_format_1_from_a_remote_directory(spark, mount_remote):
    suggester, answers = Suggester.load(FORMAT_1_MODEL), [row for row in ANSWERS if row["system"] == "ranked"]
    expected = {
        (row["user"], item.tag): item.score
        for row in answers
        for item in suggester.suggest(row["user"], row["tags"], top=5)
    }
    recorded = {(row["user"], tag) for row in answers for tag in row["scores"]}
    assert len(recorded & expected.keys()) > 0.6 * len(recorded)
    queries = [{"query_id": row["user"], "user_id": row["user"], "tags": row["tags"]} for row in answers]
    model = StoredModel.open(spark, f"{mount_remote(DATA)}/{FORMAT_1_MODEL.name}")
    rows = stages.recommend(model, create_queries(spark, queries), top=5).collect()
    assert {(row.query_id, row.tag): row.score for row in rows} == pytest.approx(expected)


def test_renaming_a_stored_column_needs_a_new_format():
    record_types = [
        value for value in vars(tables).values() if isinstance(value, type) and is_dataclass(value)
    ]
    actual = {kind.__name__: " ".join(field.name for field in fields(kind)) for kind in record_types}
    del actual["Profile"], actual["PairCounts"]
    actual |= {kind.__name__: " ".join(kind._fields) for kind in (tables.Photos, tables.SetSample)}
    assert actual == {
        "Vocabulary": "tags labels user_counts",
        "Idf": "idf",
        "Concepts": "components",
        "Cooccurrence": "indptr tag_ids user_counts share_sums thresholds repetitions",
        "ContextTable": "indptr tag_ids user_counts share_sums thresholds "
        "keys key_user_counts tag_descriptors sample",
        "SetSample": "indptr tag_ids owners tag_indptr tag_set_indices tag_set_ranks",
        "MLP": "offsets maxima first_weights first_biases "
        "second_weights second_biases output_weights output_biases",
        "PhotoShard": "photo_indptr photos",
        "Photos": "set_indices id_hashes public is_counted taken_at posted_at months "
        "latitudes longitudes word_indptr words",
        "ProfileShard": "user_ids tag_indptr unshared_indptr set_indptr tag_ids unshared_tags spellings "
        "indptr local_tag_indices public first_used last_used",
        "PoolShard": "entity_ids set_indptr indptr tag_ids",
        "VectorShard": "entity_ids indptr rows weights projections projection_norms",
    }


def test_a_damaged_file_is_refused_by_name(model_directory, tmp_path):
    for path in sorted(model_directory.glob("*.arrows")):
        copy, content = shutil.copytree(model_directory, tmp_path / path.name), bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        (copy / path.name).write_bytes(content)
        with pytest.raises(InputError, match=f"^{path.name} of the model"):
            Suggester.load(copy)


def test_a_bit_flip_anywhere_in_the_manifest_is_refused(model_directory, tmp_path):
    path = shutil.copytree(model_directory, tmp_path / "model") / "manifest.json"
    content = path.read_bytes()
    for index in range(len(content)):
        path.write_bytes(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])
        with pytest.raises(InputError, match=r"^manifest\.json of the model|has format 5"):
            Suggester.load(path.parent)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="has format 99"):
        Suggester.load(tmp_path)
