import bz2
import random

import ingesting as files
import numpy as np
import pandas as pd
import pytest
from chispa import assert_df_equality
from ingesting import jsonl, photo, run_ingest, write_file

from tagspark import stages
from tagspark.dumps import ingest, photos_from, scans, stores
from tagspark.errors import InputError
from tagspark.schemas import PHOTOS


@pytest.fixture
def remote(monkeypatch, spark):
    """Makes local files take the way that HDFS or S3 would."""

    def switch():
        monkeypatch.setattr(ingest, "local_path", lambda path: None)
        monkeypatch.setattr(scans, "local_path", lambda path: None)
        monkeypatch.setattr(scans, "MAX_WHOLE_FILE_BYTES", 4000)
        spark.conf.set("spark.sql.files.maxPartitionBytes", 16384)

    yield switch
    spark.conf.unset("spark.sql.files.maxPartitionBytes")


def create_photos(first, count=300):
    return [
        photo(str(n), f"{n % 7}@N00", [f"tag{n % 11}", "New York"], posted_at=10**9 + n)
        for n in range(first, first + count)
    ]


def test_the_spark_engine_agrees_with_the_local_one(tmp_path, spark, remote):
    dump = tmp_path / "a [dump]"
    write_file(dump, "large.jsonl", jsonl([*create_photos(1000), photo(None)]))
    write_file(
        dump, "large.csv", files.delimited([each | {"title": "two\nlines"} for each in create_photos(1290)])
    )
    write_file(dump, "large.parquet", files.parquet(create_photos(2000), compression=None))
    write_file(dump, "yfcc.bz2", bz2.compress(files.yfcc(create_photos(3000))))
    write_file(dump, "_pools.csv", "photo_id,group_id\n1000,g\n2000,g\n")
    write_file(
        dump,
        "export {1}.zip",
        files.export_zip([photo("1001", public=False), photo("5"), photo("6", tags=[])]),
    )
    write_file(dump, "tags 100%.csv", files.tag_rows([photo("7", "bo", ["Sea", "sky"])]))
    expected = run_ingest(tmp_path / "local", dump)
    forgetting = run_ingest(tmp_path / "local", dump, forget={"bo"})
    remote()
    result = run_ingest(tmp_path, dump, session=lambda: spark)
    assert (result.rows, result.quarantine) == (expected.rows, expected.quarantine)
    assert result.stage.manifest == expected.stage.manifest
    again = run_ingest(tmp_path, dump, session=lambda: spark, forget={"bo"})
    assert (again.rows, again["parsed"]) == (forgetting.rows, 0)


def test_large_local_dumps_are_parsed_and_merged_by_spark(tmp_path, spark, monkeypatch):
    for part in range(2):
        write_file(tmp_path, f"dump/{part}.csv", files.tag_rows(create_photos(part * 200)))
    expected = run_ingest(tmp_path / "small", tmp_path / "dump")
    monkeypatch.setattr(scans, "MAX_THREADED_BYTES", 0)
    monkeypatch.setattr(stores, "MAX_MERGED_IN_MEMORY", 0)
    monkeypatch.setattr(scans, "SPLIT_BYTES", 1000)
    result = run_ingest(tmp_path, tmp_path / "dump", session=lambda: spark)
    assert (result.rows, result.counts) == (expected.rows, (1200, 500, 700, 0, 0))


@pytest.mark.parametrize("lost", [slice(-3, None), slice(-5000, -20)])
def test_a_damaged_archive_is_named_when_hadoop_unpacks_it(tmp_path, spark, remote, lost):
    generator = random.Random(0)
    photos = [photo(str(n), tags=[generator.randbytes(20).hex()]) for n in range(3000)]
    packed = bytearray(bz2.compress(files.yfcc(photos), 1))
    del packed[lost]
    dump = write_file(tmp_path, "yfcc.bz2", bytes(packed))
    remote()
    with pytest.raises(InputError, match=r"yfcc\.bz2 is cut off"):
        run_ingest(tmp_path, dump, session=lambda: spark)


def test_a_dataframe_and_a_catalogue_table(tmp_path, spark):
    rows = [(1, ("ana",), "Sea", "x"), (1, ("ana",), "sky", "x"), (2, ("bo",), "?", "x")]
    frame = spark.createDataFrame(
        rows, "ID long, owner struct<nsid: string>, tag string, `a.b` string"
    ).coalesce(1)
    photos = [("1", "ana", ["sea", "sky"], ["Sea", "sky"]), ("2", "bo", [], None)]
    expected = spark.createDataFrame(
        [(*row, [], None, None, None, True, *[None] * 5) for row in photos], PHOTOS
    )
    assert_df_equality(photos_from(frame), expected, ignore_nullable=True, ignore_row_order=True)
    frame.createOrReplaceTempView("posts")
    result = run_ingest(tmp_path, "table:posts", session=lambda: spark)
    assert_df_equality(
        spark.read.parquet(result.stage.path("photos")).select(expected.columns),
        expected,
        ignore_nullable=True,
        ignore_row_order=True,
    )
    assert result["fingerprint"] is None
    with pytest.raises(InputError, match="no photo_id column"):
        photos_from(frame.drop("ID"))
    with pytest.raises(InputError, match="cannot read table:absent"):
        run_ingest(tmp_path, "table:absent", session=lambda: spark)


def test_a_path_and_a_pandas_frame_are_dumps(tmp_path, spark):
    frame = pd.DataFrame({"id": [1, 2], "owner": "ana", "tags": [np.array(["New York"]), "sea,sky"]})
    path = write_file(tmp_path, "a.csv", 'id,owner,tags\n1,ana,New York\n2,ana,"sea,sky"\n')
    for dump in (frame.set_index("id"), path):
        rows = stages.photos(dump).select("photo_id", "tags").collect()
        assert sorted(map(tuple, rows)) == [("1", ["newyork"]), ("2", ["sea", "sky"])]


def test_large_remote_parquet_with_nanosecond_times(tmp_path, spark, remote):
    times = pd.to_datetime(["1971-02-03 04:05:06"] + ["2019-06-01 12:00:00"] * 299).as_unit("ns")
    pd.DataFrame(create_photos(0)).assign(posted_at=times).to_parquet(
        tmp_path / "a.parquet", compression=None
    )
    expected = run_ingest(tmp_path / "local", tmp_path / "a.parquet").rows
    remote()
    assert run_ingest(tmp_path, tmp_path / "a.parquet", session=lambda: spark).rows == expected
    assert expected[0]["posted_at"].year == 1971


def test_a_delta_directory_is_not_read_as_plain_parquet(tmp_path, spark):
    write_file(tmp_path, "lake/photos/_delta_log/0.json", "{}")
    write_file(tmp_path, "lake/photos/part.parquet", files.parquet([photo("1")]))
    with pytest.raises(InputError, match=r"delta format.*deleted photos"):
        run_ingest(tmp_path, tmp_path / "lake", session=lambda: spark)
