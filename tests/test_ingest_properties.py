import bz2
import gzip
import json
import lzma
import random
import tempfile
from pathlib import Path
from urllib.parse import unquote_plus

import ingesting as files
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from ingesting import photo, run_ingest, write_file

from tagspark.cleaning import clean_tags
from tagspark.dumps import parse, scans
from tagspark.dumps.normalize import SIMPLE_SPELLING
from tagspark.dumps.readers import archives
from tagspark.dumps.values.text import INVALID, decode_percent
from tagspark.errors import InputError

FORMATS = {
    "photos.jsonl": files.jsonl,
    "photos.jsonl.gz": lambda photos: gzip.compress(files.jsonl(photos), mtime=0),
    "photos.json": lambda photos: json.dumps(photos, indent=1, ensure_ascii=False).encode(),
    "photos.parquet": lambda photos: files.parquet(photos, row_group_size=3),
    "pandas.csv": files.pandas_csv,
    "lists.tsv.xz": lambda photos: lzma.compress(
        files.delimited([each | {"tags": json.dumps(each["tags"])} for each in photos], "\t")
    ),
    "tags.csv": files.tag_rows,
    "yfcc-0.bz2": lambda photos: bz2.compress(files.yfcc(photos)),
    "yfcc-23": lambda photos: files.yfcc(photos, wide=False),
    "replies.jsonl": lambda photos: files.jsonl(map(files.info_json, photos)),
    "replies.zip": lambda photos: files.zipped(
        {f"{n}.xml": files.info_xml(each) for n, each in enumerate(photos)}
    ),
    "export.zip": files.export_zip,
}
WITH_CHECKSUMS = ("photos.jsonl.gz", "lists.tsv.xz", "yfcc-0.bz2", "replies.zip", "export.zip")

spellings = st.text("abAB1é日 ,;|'\"\\[]{}%+&<=:", min_size=1, max_size=6) | st.sampled_from(
    ["sea", "Sea", "New York", "geo:lat=1", "2019-06-01", "1e5", "null", "None"]
)
corpora = st.lists(
    st.fixed_dictionaries(
        {
            "user_id": st.sampled_from(["1@N00", "22@N01"]),
            # A list's only element is split if it is separated text.
            "tags": st.lists(spellings, max_size=5).filter(
                lambda tags: len(tags) != 1 or set(tags[0]).isdisjoint(",;|")
            ),
            "posted_at": st.integers(10**9, 2 * 10**9),
            "public": st.booleans(),
        }
    ),
    max_size=8,
).map(
    lambda photos: [
        {"photo_id": str(number), **each}
        for number, each in enumerate(
            [{"user_id": "1@N00", "tags": ["sky"], "posted_at": 10**9, "public": True}, *photos]
        )
    ]
)


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=10, phases=[Phase.generate])
@given(corpora)
def test_photos_round_trip_through_every_format(name, photos):
    with tempfile.TemporaryDirectory() as directory:
        overrides = {"columns_tag": "tag"} if name == "tags.csv" else {}
        rows = run_ingest(
            Path(directory), write_file(Path(directory), name, FORMATS[name](photos)), **overrides
        ).rows
    expected = [
        (
            each["photo_id"],
            each["user_id"],
            list(tags.items()),
            each["posted_at"],
            each["public"] or "yfcc" in name,
        )
        for each in photos
        if (tags := clean_tags(each["tags"]))
        if not ("yfcc" in name and each["tags"] in (["null"], ["None"]))  # its markers for no tags
    ]
    assert expected == [
        (
            row["photo_id"],
            row["user_id"],
            list(zip(row["tags"], row["spellings"] or row["tags"], strict=True)),
            row["posted_at"].timestamp(),
            row["public"],
        )
        for row in rows
    ]
    assert all(row["spellings"] != row["tags"] for row in rows)


def create_sample_photos(count=12):
    return [
        photo(str(100 + n), f"{n % 3}@N00", [f"tag{n}", "New York"], posted_at=10**9 + n, public=n % 2 == 0)
        for n in range(count)
    ]


@pytest.mark.parametrize("name", FORMATS)
def test_damage_gives_the_right_photos_or_a_clear_error(tmp_path, name):
    whole, generator = FORMATS[name](create_sample_photos()), random.Random(name)
    expected = run_ingest(tmp_path / "whole", write_file(tmp_path, name, whole))
    for attempt in range(24):
        offset, cut = generator.randrange(len(whole)), attempt % 3 == 0
        damaged = whole[:offset] + (b"" if cut else bytes([generator.randrange(256)]) + whole[offset + 1 :])
        try:
            result = run_ingest(tmp_path / str(attempt), write_file(tmp_path, name, damaged), max_bad_share=1)
        except InputError as error:
            assert name in str(error) and "\n" not in str(error)
            continue
        if name in WITH_CHECKSUMS:
            assert result.rows == expected.rows
        elif name != "photos.parquet":  # its footer has no checksum
            # Plain text cannot show a changed letter, but the harm stays within the records around it.
            assert sum(row not in expected.rows for row in result.rows) <= 2
            assert cut or sum(row not in result.rows for row in expected.rows) <= 2


records = st.lists(
    st.builds(
        photo,
        st.sampled_from("123"),
        st.sampled_from(["ana", "bo"]),
        st.lists(st.sampled_from(["sea", "Sea", "sky"]), min_size=1, max_size=2),
        groups=st.lists(st.sampled_from(["g", "h"]), max_size=2),
        updated_at=st.sampled_from([None, 10**9, 2 * 10**9]),
        posted_at=st.sampled_from([None, 10**9, 2 * 10**9]),
        public=st.booleans(),
    ),
    min_size=1,
    max_size=12,
)


@settings(max_examples=25)
@given(records, st.randoms(use_true_random=False))
def test_merging_ignores_the_order_of_rows_and_their_split_into_files(photos, generator):
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        rows = run_ingest(directory, write_file(directory, "one.jsonl", files.jsonl(photos))).rows
        shuffled = generator.sample(photos, len(photos))
        for part in range(3):
            write_file(directory, f"parts/{part}.jsonl", files.jsonl(shuffled[part::3]))
        assert run_ingest(directory, directory / "parts").rows == rows
    for row in rows:
        same = [
            each
            for each in photos
            if (each["photo_id"], each["user_id"]) == (row["photo_id"], row["user_id"])
        ]
        latest = max(each["updated_at"] or 0 for each in same)
        assert row["public"] == all(each["public"] for each in same)
        assert set(row["groups"]) == {group for each in same for group in each["groups"]}
        assert row["tags"] in [list(clean_tags(e["tags"])) for e in same if (e["updated_at"] or 0) == latest]


@pytest.mark.parametrize("name", ["photos.jsonl", "yfcc-23", "photos.parquet", "pandas.csv"])
def test_a_file_read_in_splits_gives_the_same_photos_and_positions(tmp_path, monkeypatch, name):
    photos = create_sample_photos(900)
    photos[700]["user_id"] = ""
    dump = write_file(
        tmp_path,
        name,
        FORMATS[name](photos) if "parq" not in name else files.parquet(photos, row_group_size=90),
    )
    whole = run_ingest(tmp_path / "whole", dump)
    monkeypatch.setattr(scans, "SPLIT_BYTES", dump.stat().st_size // 7)
    monkeypatch.setattr(archives, "BLOCK_BYTES", 3000)
    split = run_ingest(tmp_path / "split", dump)
    assert len(list(Path(split.stage.directory, "records").glob("*.parquet"))) > 4
    assert split.rows == whole.rows and len(whole.rows) == 899
    assert split.quarantine == whole.quarantine == [(name, 701 + name.endswith("csv"), "no user_id")]


rows_with_clues = st.lists(
    st.fixed_dictionaries(
        {
            "id": st.sampled_from(["1", "2.0", "3", "4.5", "5", "6", "7"]),
            "owner": st.just("ana"),
            "tags": st.sampled_from(["sea", "new york", "sea,sky", "sun,new york", "sea,fog", "", "a;b"]),
            "date": st.sampled_from(["01/02/2024", "13/02/2024", "14/02/2024", "20240131", "0", ""]),
            "title": st.sampled_from(["", "two\nlines", 'a "b", c']),
        }
    ),
    min_size=2,
    max_size=10,
)


@pytest.mark.parametrize(("suffix", "write"), [("csv", files.delimited), ("jsonl", files.jsonl)])
@settings(max_examples=15, phases=[Phase.generate])
@given(rows_with_clues, st.integers(1, 4), st.integers(1, 200))
def test_the_result_depends_on_no_batch_boundary_or_file_split(suffix, write, rows, file_count, block_bytes):
    def get_result(directory):
        try:
            result = run_ingest(directory, directory / "dump")
        except InputError as error:
            return str(error).rpartition(": ")[2]
        return result.all_rows, result.counts, [table | {"path": None} for table in result["schema"]]

    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        write_file(Path(scratch), f"whole/dump/all.{suffix}", write(rows))
        expected = get_result(Path(scratch, "whole"))
        for index in range(min(file_count, len(rows))):
            write_file(Path(scratch), f"split/dump/{index}.{suffix}", write(rows[index::file_count]))
        patch.setattr(archives, "BLOCK_BYTES", block_bytes)
        patch.setattr(parse, "PENDING_ROWS", 1)
        patch.setattr(scans, "SPLIT_BYTES", 150)
        assert get_result(Path(scratch, "split")) == expected


@given(st.lists(st.text("a+%2Cc3A9é=_ \n", max_size=8), min_size=1))
def test_percent_decoding_agrees_with_urllib(texts):
    expected = [unquote_plus(text) for text in texts]
    expected = [INVALID if "\N{REPLACEMENT CHARACTER}" in text else text for text in expected]
    assert decode_percent(pl.Series(texts)).to_list() == expected


@pytest.mark.parametrize("cleaning", ["flickr", "plain"])
@settings(max_examples=3)
@given(st.lists(st.from_regex(SIMPLE_SPELLING, fullmatch=True), min_size=40, max_size=60))
def test_polars_cleans_simple_spellings_as_clean_tag_does(cleaning, spellings):
    with tempfile.TemporaryDirectory() as scratch:
        dump = write_file(Path(scratch), "a.jsonl", files.jsonl([photo("1", tags=spellings)]))
        assert run_ingest(Path(scratch), dump, clean=cleaning).rows[0]["tags"] == [
            *clean_tags(spellings, cleaning)
        ]
