"""A directory of dated files is a history."""

import json
import tempfile
from pathlib import Path

import ingesting as files
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from ingesting import jsonl, photo, run_ingest, write_file

# Each format has its own layout of paths, and its own way to delete the photo `row`.
FORMATS = {
    "2024-06-0{}.csv": (files.pandas_csv, lambda row: row | {"status": "deleted"}),
    "dt=2024-06-0{}/part.parquet": (files.parquet, lambda row: row | {"deleted": True}),
    "delta_2024060{}.jsonl": (jsonl, lambda row: {"photo_id": row["photo_id"], "deleted_at": "2024-06-01"}),
}
versions = st.fixed_dictionaries(
    {
        "tags": st.lists(st.sampled_from(["sea", "Sea", "sky"]), max_size=2),
        "groups": st.lists(st.sampled_from("gh"), max_size=2, unique=True).map(sorted),
        "title": st.sampled_from(["", "Fog", "Sun"]),
        "public": st.booleans(),
    }
)
nights = st.dictionaries(st.sampled_from("123"), versions | st.sampled_from(["row", "list"]), min_size=1)


def create_row(photo_id, version):
    return photo(photo_id, **version, status="live", deleted=False)


@pytest.mark.parametrize("template", FORMATS)
@settings(max_examples=5, phases=[Phase.generate])
@given(st.lists(nights, min_size=3, max_size=3))
def test_nightly_deltas_equal_the_whole_dump_and_only_new_files_are_parsed(template, history):
    write, mark_deleted = FORMATS[template]
    first = {"tags": ["sea", "sky"], "groups": ["g"], "title": "Fog", "public": False}
    state = {}
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        for day, changes in enumerate([dict.fromkeys("012", first), *history], 1):
            rows = [create_row("0", first)]
            rows += [create_row(key, change) for key, change in changes.items() if isinstance(change, dict)]
            rows += [mark_deleted(create_row(key, first)) for key in changes if changes[key] == "row"]
            write_file(directory, f"dumps/{template.format(day)}", write(rows))
            if listed := [key for key in changes if changes[key] == "list"]:
                write_file(directory, f"dumps/deleted-2024-06-0{day}.txt", "\n".join(listed))
            state = {key: change for key, change in (state | changes).items() if isinstance(change, dict)}
            result = run_ingest(directory, directory / "dumps")
            assert result["parsed"] == 1 + bool(listed)
        whole = write([create_row(key, version) for key, version in state.items()])
        name = f"whole{Path(template).suffix}"
        assert result.all_rows == run_ingest(directory / "other", write_file(directory, name, whole)).all_rows


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("deleted.txt", "1\n"),
        ("deleted_ids.json", "[1]"),
        ("deletions.json", json.dumps({"ids": ["1"]})),
        ("deleted/2024-06-02.csv", "photo_id,user_id\n1,ana\n2,bo\n"),
        ("2024-06-02.csv", "id,deleted\n1,true\n2,false\n"),
        ("2024-06-02.csv", "id,owner,tags,deleted_at\n1,,,2024-06-02\n"),
    ],
)
def test_ways_to_delete_a_photo(tmp_path, name, content):
    write_file(tmp_path, "d/2024-06-01.csv", "id,owner,tags\n1,ana,sea\n2,ana,sky\n")
    run_ingest(tmp_path, tmp_path / "d")
    write_file(tmp_path, f"d/{name}", content)
    result = run_ingest(tmp_path, tmp_path / "d")
    assert (result.column("tags"), result["parsed"], result["quarantined"]) == ({"2": ["sky"]}, 1, 0)


@pytest.mark.parametrize(
    ("names", "later", "dumps", "is_public"),
    [
        (("2024-06-01", "2024-06-02"), {"public": True}, ["d/*"], True),
        (("2024-06-01", "2024-06-02"), {"public": True, "updated_at": 10**9}, ["d"], False),
        (("2024-06-01", "2024-06-02"), {}, ["d"], False),
        (("2024-06-01", "2024-06-02"), {"public": True}, ["d/*1.jsonl", "d/*2.jsonl"], False),
        (("a-2024-06-01", "b-2024-06-01"), {"public": True}, ["d"], False),
        (("overrides", "2024-06-02"), {"public": True}, ["d"], False),
    ],
)
def test_only_a_later_flag_in_the_same_history_makes_a_photo_public(tmp_path, names, later, dumps, is_public):
    write_file(tmp_path, f"d/{names[0]}.jsonl", jsonl([photo("1", public=False, updated_at=2 * 10**9)]))
    write_file(tmp_path, f"d/{names[1]}.jsonl", jsonl([photo("1", **later)]))
    assert run_ingest(tmp_path, *(tmp_path / dump for dump in dumps)).column("public") == {"1": is_public}


def test_a_partition_of_photos_that_are_not_deleted_is_no_deletion_list(tmp_path):
    for flag in "01":
        write_file(tmp_path, f"d/deleted={flag}/part.csv", f"id,owner,tags\n{flag},ana,sea\n")
    assert run_ingest(tmp_path, tmp_path / "d").column("tags") == {"0": ["sea"]}


def test_a_delta_clears_only_the_columns_that_it_has(tmp_path):
    write_file(tmp_path, "d/2024-06-01.csv", "id,owner,tags,title,lat,lon\n1,ana,sea,Fog,1,2\n")
    write_file(tmp_path, "d/2024-06-02.csv", "id,owner,tags,lat,lon\n1,ana,sky,,\n")
    (row,) = run_ingest(tmp_path, tmp_path / "d").rows
    assert (row["tags"], row["title"], row["latitude"]) == (["sky"], "Fog", None)
