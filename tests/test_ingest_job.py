import bz2
import gzip
import json
from pathlib import Path

import ingesting as files
import pyarrow.parquet as pq
import pytest
from ingesting import jsonl, photo, run_ingest, write_file

from tagspark.config import Settings
from tagspark.dumps import limits
from tagspark.dumps.cache import compute_fingerprint
from tagspark.dumps.discovery import list_sources
from tagspark.dumps.readers import archives
from tagspark.errors import InputError
from tagspark.storage.workspace import Workspace


def test_tags_come_from_the_latest_update_else_from_the_dump_named_last(tmp_path):
    old = [
        photo("1", tags=["a"], updated_at=2e9),
        photo("2", tags=["a", "c"], groups=["g"]),
        photo("3"),
        photo("4"),
    ]
    new = [photo("1", tags=["b"], updated_at=1e9), photo("2", tags=["b"], groups=["h"]), photo("3", tags=[])]
    dumps = [write_file(tmp_path, "z.jsonl", jsonl(old)), write_file(tmp_path, "a.jsonl", jsonl(new))]
    result = run_ingest(
        tmp_path, *dumps, write_file(tmp_path, "tags.csv", "id,owner,tag\n4,ana,sun\n4,ana,Sky\n")
    )
    assert result.column("tags") == {"1": ["a"], "2": ["b"], "4": ["sun", "sky"]}
    assert result.column("groups")["2"] == ["g", "h"]
    assert result.counts == (9, 3, 5, 1, 0)
    assert run_ingest(tmp_path, *dumps[::-1]).column("tags") == {
        "1": ["a"],
        "2": ["a", "c"],
        "3": ["sea"],
        "4": ["sea"],
    }


def test_groups_come_from_a_table_of_their_own(tmp_path):
    photos = write_file(tmp_path, "yfcc", files.yfcc([photo("1"), photo("2"), photo("2", "bo")]))
    assert not run_ingest(tmp_path, photos)["has_groups"]
    anyone = write_file(tmp_path, "pools.csv", "photo_id,group_id\n1,b\n1,a\n9,c\n")
    owned = write_file(tmp_path, "owned.jsonl", jsonl([{"id": 2, "owner": "bo", "groups": ["c"]}]))
    result = run_ingest(tmp_path, photos, anyone, owned)
    assert [row["groups"] for row in result.rows] == [["a", "b"], [], ["c"]]
    assert (result.counts, result["memberships"], result["has_groups"]) == ((3, 3, 0, 0, 0), 4, True)


def test_each_table_in_a_zip_has_its_own_columns(tmp_path):
    members = {"a.csv": "id,owner,tags,ispublic\n1,ana,sea,0\n", "b.jsonl": jsonl([photo("2")])}
    dump = write_file(tmp_path, "tables.zip", files.zipped(members))
    assert run_ingest(tmp_path, dump).column("public") == {"1": False, "2": True}


def test_a_privacy_flag_that_appears_late_in_a_file_is_not_missed(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", 10)
    dump = write_file(tmp_path, "a.jsonl", jsonl([photo("1"), photo("2", public=True)]))
    assert run_ingest(tmp_path, dump).column("public") == {"1": False, "2": True}


def test_auxiliary_files_are_skipped_and_counted(tmp_path, caplog):
    beside = {
        "a.jpg": b"\xff",
        "_SUCCESS": "",
        ".git/x.json": "{",
        "README": "Hello",
        "costs.csv": "a,b\n1,2\n",
    }
    beside["dataset.json"] = '{"id": "a/b", "keywords": ["art"]}'
    for name, content in {**beside, "_a.jsonl": jsonl([photo("1")]), ".b.jsonl": jsonl([photo("2")])}.items():
        write_file(tmp_path, name, content)
    for _ in range(2):  # the second time, the work directory lies there too
        result = run_ingest(tmp_path, tmp_path, tmp_path / "_a.jsonl")
        assert (result["read"], result["skipped"]) == (2, len(beside))
    assert "costs.csv: no tags column" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl.gz", gzip.compress(jsonl([photo("1")]))[:-5], "cut off"),
        ("a.bz2", bz2.compress(files.yfcc([photo("1")])) * 2 + b"BZh", "cut off"),
        ("a.zip", files.export_zip([photo("1")])[:-30], "cut off"),
        ("a.parquet", b"", "cut off"),
        ("a.csv", b"<!DOCTYPE html><html>502", "failed download"),
        ("a.jsonl.gz.gz.gz.gz", gzip.compress(gzip.compress(gzip.compress(gzip.compress(b"{}")))), "deep"),
        ("a.jsonl.bz2", bz2.compress(jsonl([photo("1")]) * 40_000), "times its size"),
        ("a.jsonl", b"{" * 300_000, "longer than"),
        ("a.csv", b"id,owner,tags\n" + b"x" * 300_000, "longer than"),
        ("a.json", b"[{}," + b" " * 2_000_000, "read whole"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_outsized_file_is_an_error_that_names_it(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 1 << 20)
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1 << 20)
    monkeypatch.setattr(limits, "LINE_BYTES", 1 << 18)
    write_file(tmp_path, "dump/good.jsonl", jsonl([photo("2")]))
    write_file(tmp_path, f"dump/{name}", content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        run_ingest(tmp_path, tmp_path / "dump")


@pytest.mark.parametrize(
    "marker", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"]
)
def test_files_inside_a_table_format_are_refused(tmp_path, marker):
    write_file(tmp_path, f"table/{marker}", "{}")
    directory = "table/data/day=1" if "metadata" in marker else "table/day=1"
    write_file(tmp_path, f"{directory}/part.parquet", files.parquet([photo("1")]))
    for dump in (directory, f"{directory}/*.parquet"):
        with pytest.raises(InputError, match="keeps deleted rows"):
            run_ingest(tmp_path, tmp_path / dump)


def test_only_new_and_changed_files_are_parsed_again(tmp_path):
    dump = tmp_path / "dump"
    for name in "123":
        write_file(dump, f"{name}.jsonl", jsonl([photo(name, public=True)]))
    first = run_ingest(tmp_path, dump)
    assert first["fingerprint"] == compute_fingerprint(list_sources([dump], None), Settings())
    assert (first["parsed"], run_ingest(tmp_path, dump)["parsed"]) == (3, 0)
    (dump / "1.jsonl").unlink()
    write_file(dump, "2.jsonl", jsonl([photo("2", public=False)]))
    write_file(dump, "4.jsonl", jsonl([photo("4", public=True)]))
    again = run_ingest(tmp_path, dump)
    assert (again["parsed"], again.column("public")) == (2, {"2": False, "3": True, "4": True})
    assert again["fingerprint"] != first["fingerprint"]
    next(Path(again.stage.directory, "records").glob("*.parquet")).unlink()
    assert run_ingest(tmp_path, dump).rows == again.rows
    assert run_ingest(tmp_path, dump, clean="plain")["parsed"] == 3


@pytest.mark.parametrize("name", ["ana", "1@N00"])
def test_a_forgotten_user_leaves_the_photos_and_the_cache_under_every_name(tmp_path, name):
    write_file(tmp_path, "dump/export.zip", files.export_zip([photo("1"), photo("2")]))
    write_file(tmp_path, "dump/more.jsonl", jsonl([photo("1", "1@N00"), photo("3", "bo")]))
    run_ingest(tmp_path, tmp_path / "dump")
    for _ in range(2):
        result = run_ingest(tmp_path, tmp_path / "dump", forget={name})
        stored = [pq.read_table(part) for part in Path(result.stage.directory).rglob("*.parquet")]
        assert {user for table in stored for user in table["user_id"].to_pylist()} == {"bo"}
        assert (result["parsed"], result["forgotten"]) == (0, ["1@N00", "ana"])
        write_file(tmp_path, "dump/photo.jpg", "")
    assert run_ingest(tmp_path, tmp_path / "dump")["kept"] == 3


def test_the_command(tmp_path, cli):
    first, second = (
        write_file(tmp_path, f"{name}.jsonl", jsonl([photo(name), photo(name)])) for name in "ab"
    )
    work = tmp_path / "work"
    missing = cli("ingest", tmp_path / "nothing*", "--work", work)
    assert (missing.exit_code, missing.stderr.count("\n"), work.exists()) == (2, 1, False)
    document = json.loads(cli("ingest", first, "--work", work, "--json").stdout)
    assert [document[name] for name in files.COUNTS] == [2, 1, 1, 0, 0]
    replaced = cli("ingest", second, "--work", work)
    assert f"leaves out {first}" in replaced.stderr and "1 photos kept" in replaced.stdout
    assert len(list(work.glob("photos/*/records"))) == 1

    before = Workspace.open(work).require("photos")
    refused = cli(
        "ingest", write_file(tmp_path, "bad.jsonl", jsonl([photo("1"), photo(None)])), "--work", work
    )
    assert refused.exit_code == 2 and Workspace.open(work).require("photos") == before
    assert pq.read_table(refused.stderr.split()[-1])["position"].to_pylist() == [2]
