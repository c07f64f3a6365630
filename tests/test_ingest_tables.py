import gzip
import json
from datetime import UTC, datetime

import ingesting as files
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ingesting import jsonl, photo, run_ingest, write_file

from tagspark.dumps import limits
from tagspark.errors import InputError


def table(directory, text, name="photos.csv", **settings):
    return run_ingest(directory, write_file(directory, name, text), **settings)


def cells(directory, column, *values, **settings):
    rows = [{"id": str(n), "owner": "ana", "tags": "sea", column: value} for n, value in enumerate(values)]
    return table(directory, files.delimited(rows), **settings)


@pytest.mark.parametrize(
    "text",
    [
        'photo_id,user_id,tags\n7,ana,"New York,sea"\n',
        '\ufeffPhoto ID;User ID;TAGS\r\n7;ana;"New York, sea"\r\n;;\r\n',
        'id\towner\ttitle\tkeywords\n7\tana\t"A title\tNew York|sea\n',
        'My photos\n\nid, owner, tags\n7.0, ana, "New York;sea"\n',
        'sep=,\nid,owner,tags,\n7,ana,"New York,sea",\nid,owner,tags,\n',
        'id,owner,title,tags\n7,ana,"a \\"b\\", c","New York,sea"\n',
        'id,owner,tags\r7,ana,"""New York"" sea"\r',
        "userId,movieId,tag\nana,7,New York\nana,7,sea\nana,7,new york\nana,7,NA\n",
        'id,photopage,tags\n7,https://www.flickr.com/photos/ana/7/,"New York,sea"\n',
        'photoid,uid,unickname,usertags\n7,ana,a,"New+York,se%61"\n',
    ],
)
def test_dialects_and_column_names(tmp_path, text):
    (row,) = table(tmp_path, text).rows
    assert (row["photo_id"], row["user_id"], row["spellings"]) == ("7", "ana", ["New York", "sea"])


def test_printed_lists_and_missing_values(tmp_path):
    printed = [
        "['a b', 'c']",
        "['a b' 'c']",
        '["a b","c"]',
        '{"a b",c}',
        'c("a b", "c")',
        "[a b, c]",
        "('a b', 'c')",
    ]
    printed += ["[{'tag': 'a b'}, {'tag': 'c'}]", "[u'a\\x20b', None, \"c'\"]"]
    missing = ["", "NA", "\\N", "NULL", "nan", "[]", "{}", "character(0)"]
    result = cells(tmp_path, "tags", *printed, *missing, "['a', 'b", "['a' ... 'z']", max_bad_share=1)
    assert list(result.column("tags").values()) == [["ab", "c"]] * len(printed)
    assert (result["untagged"], result["quarantined"]) == (len(missing), 2)


@pytest.mark.parametrize("values", [["New York", "sea"], ["a,b", "c;d"], ["a b", "c d", "e f", "g h", "i,j"]])
def test_an_unclear_separator_asks_for_the_setting(tmp_path, values):
    with pytest.raises(InputError, match=r"ingest\.tag_separator"):
        cells(tmp_path, "tags", *values)
    assert cells(tmp_path, "tags", *values, tag_separator="|").rows[0]["spellings"] == [values[0]]


@pytest.mark.parametrize(("name", "write"), [("a.jsonl", jsonl), ("a.csv", files.pandas_csv)])
def test_only_an_element_with_separators_between_words_is_split(tmp_path, name, write):
    expected = {
        "sea,sky": ["sea", "sky"],
        "sea, sky, fog": ["sea", "sky", "fog"],
        "2019,sea,New York": ["2019", "sea", "newyork"],
        "sea; sky": ["sea", "sky"],
        "東京、猫": ["東京", "猫"],
        "1,000,000 lights": ["1000000lights"],
        "R&amp;B": ["rb"],
    }
    photos = [photo("0", tags=["sea,sky", "fog"]), *(photo(text, tags=[text]) for text in expected)]
    assert table(tmp_path, write(photos), name).column("tags") == expected | {"0": ["seasky", "fog"]}


def test_a_tag_of_flickr_keeps_its_commas(tmp_path):
    reply = files.info_json(photo("1", "1@N00", ["Paris, Texas, USA"]))
    assert table(tmp_path, jsonl([reply]), "a.json").column("tags") == {"1": ["paristexasusa"]}


def test_separated_text_inside_a_list_is_not_one_tag(tmp_path):
    photos = [photo("1", tags=["a,b,c"]), photo("2", tags=["Paris, France"]), photo("3", tags=["d", "e"])]
    for name, write in (("a.parquet", files.parquet), ("a.csv", files.pandas_csv)):
        tags = table(tmp_path, write(photos), name).column("tags")
        assert tags == {"1": ["a", "b", "c"], "2": ["parisfrance"], "3": ["d", "e"]}
    content = jsonl([photo("1", tags=["sea, sky"]), photo("2", tags=["fog, sun"])])
    with pytest.raises(InputError, match=r"ingest\.tag_separator"):
        table(tmp_path, content, "a.jsonl")
    assert table(tmp_path, content, "a.jsonl", tag_separator=",").column("tags")["2"] == ["fog", "sun"]


def test_files_of_one_dump_share_their_separator(tmp_path):
    write_file(tmp_path, "dump/1.csv", 'id,owner,tags\n1,ana,"new york,sea"\n')
    write_file(tmp_path, "dump/2.csv", "id,owner,tags\n2,ana,new york\n")
    assert run_ingest(tmp_path, tmp_path / "dump").column("tags") == {
        "1": ["newyork", "sea"],
        "2": ["newyork"],
    }


def test_single_tags_under_a_plural_name_are_not_taken_for_versions(tmp_path):
    text = "id,owner,tags\n1,ana,sea\n1,ana,sky\n1,ana,sun\n"
    with pytest.raises(InputError, match=r"ingest\.columns\.tag="):
        table(tmp_path, text)
    assert table(tmp_path, text, columns_tag="tags").column("tags") == {"1": ["sea", "sky", "sun"]}


@pytest.mark.parametrize(
    "values",
    [
        ["1561141800", "1561141800000", "1561141800000000.0", "1.5611418e9"],
        ["2019-06-21 18:30:00", "2019-06-21T20:30:00+02:00", "2019-06-21T18:30Z", "2019-06-21 18:30:00 UTC"],
        ["21/06/2019 18:30"],
        ["6/21/2019 6:30 PM", "21 Jun 2019 18:30", "2019/06/21 18:30:00"],
        ["20190621183000"],
    ],
)
def test_times(tmp_path, values):
    times = cells(tmp_path, "dateupload", *values, "0000-00-00 00:00:00", "NA", "0001-01-01").column(
        "posted_at"
    )
    assert list(times.values()) == [datetime(2019, 6, 21, 18, 30, tzinfo=UTC)] * len(values) + [None] * 3


@pytest.mark.parametrize(
    ("value", "dates", "month"), [("01/02/2019", "day-first", 2), ("43617.5", "excel", 6)]
)
def test_a_time_with_two_readings_asks_for_the_setting(tmp_path, value, dates, month):
    with pytest.raises(InputError, match=f"ingest.dates={dates}"):
        cells(tmp_path, "date", value)
    assert cells(tmp_path, "date", value, dates=dates).rows[0]["posted_at"].month == month


@pytest.mark.parametrize(
    ("column", "public", "private"),
    [
        ("ispublic", ["1", "TRUE", "t", "1.0"], ["0", "", "NA", "maybe"]),
        ("Is Private", ["0", "no"], ["1", "", "?"]),
        ("privacy", ["public", "Public"], ["private", "friend & family", "restricted", "", "new"]),
        ("visibility.ispublic", ["1"], ["0"]),
    ],
)
def test_privacy_fails_closed(tmp_path, column, public, private):
    result = cells(tmp_path, column, *public, *private)
    assert list(result.column("public").values()) == [True] * len(public) + [False] * len(private)


@pytest.mark.parametrize(
    ("column", "value"), [("privacy", "1"), ("public", "x"), ("not_public", "1"), ("isfriend", "0")]
)
def test_a_privacy_column_that_cannot_be_read_is_an_error(tmp_path, column, value):
    with pytest.raises(InputError, match="privacy flag"):
        cells(tmp_path, column, value)
    assert cells(tmp_path, column, value, ignore_columns=[column]).rows[0]["public"]


def test_privacy_from_a_setting_a_directory_name_a_missing_key_or_a_bad_record(tmp_path):
    assert cells(tmp_path, "locked", "1", "0", columns_private="locked").column("public") == {
        "0": False,
        "1": True,
    }
    write_file(tmp_path, "dump/public=false/part.parquet", files.parquet([photo("1")]))
    write_file(
        tmp_path, "dump/a.jsonl", jsonl([photo("2"), photo("3", public=True), photo("4", public=True)])
    )
    write_file(tmp_path, "dump/b.jsonl", jsonl([photo("4", tags=["\0"], public=False)]))
    result = run_ingest(tmp_path, tmp_path / "dump", max_bad_share=1)
    assert result.column("public") == {"1": False, "2": False, "3": True, "4": False}


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (
            "id,owner,words\n1,ana,sea\n",
            {},
            "no tags column among 'id', 'owner', 'words'.*ingest.columns.tags",
        ),
        ("id,who,tags\n1,ana,sea\n", {}, "ingest.columns.user_id"),
        ("id,movieId,owner,tag\n1,2,ana,sea\n", {}, "both 'id' and 'movieId'"),
        ("id,owner,tags\n1,ana,sea\n", {"columns_url": "lnk"}, "no table has that column"),
        ("id,owner,tags\n1,ana,café\n".encode("cp1252"), {}, "ingest.encoding"),
        ("id,owner,tags\n1,ana,café\n".encode("utf-16"), {}, "ingest.encoding"),
        ("id,owner,tags\n1,ana,sea\n", {"encoding": "klingon"}, "ingest.encoding cannot be"),
        ('id,owner,tags\n1,ana,"sea\n2,ana,sky\n3,ana,sun\n', {}, "quote opened on line 2"),
        ("id,owner,tags\n", {}, "no photos"),
        ("id,owner,tags\n1,ana,\n", {}, "tagged photo"),
        ("id,owner,tags\n9.1E+09,ana,sea\n", {}, "rounded"),
    ],
)
def test_refusals_say_what_to_do(tmp_path, text, settings, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, text, **settings)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_and_other_column_names(tmp_path, encoding):
    content = gzip.compress("n°,qui,mots clés\n1,ana,café\n".encode(encoding))
    names = {"columns_photo_id": "n°", "columns_user_id": "qui", "columns_tags": "Mots clés"}
    assert table(tmp_path, content, "a.csv.gz", encoding=encoding, **names).column("tags") == {"1": ["café"]}


def test_bad_records_are_quarantined_with_their_line_and_reason(tmp_path):
    bad = [
        photo(None),
        photo("2", "x" * 257),
        photo("3\0"),
        photo("4", tags=["x" * 2000]),
        photo("5", tags=[["a"]]),
    ]
    bad += [
        photo("6", tags=map(str, range(limits.TAG_COUNT + 1))),
        photo("7", tags=["\ud83d"]),
        photo("8", "9.1E+09"),
        3,
    ]
    content = jsonl(bad) + b'{"cut\n\n\xff\n' + b"[" * 100_000 + b"\n" + jsonl([photo(2**70, 5)])
    with pytest.raises(InputError, match=r"12 of 13 records are bad.*a\.jsonl:\d+: "):
        table(tmp_path, content, "a.jsonl")
    result = table(tmp_path, content, "a.jsonl", max_bad_share=0.95)
    assert result.column("user_id") == {str(2**70): "5"}
    words = [
        "no photo_id",
        "256",
        "NUL",
        "1024",
        "text",
        "10,000",
        "text",
        "rounded",
        "object",
        "JSON",
        "encoding",
        "deep",
    ]
    assert [line for _, line, _ in result.quarantine] == [*range(1, 11), 12, 13]
    assert all(word in reason for word, (*_, reason) in zip(words, result.quarantine, strict=True))


def test_json_lines_and_a_json_document_agree(tmp_path):
    photos = [
        photo(n, "2020-01-01", ["2019-06-01", "Sea"], public=n % 2 == 0, groups=[]) for n in range(2000)
    ]
    bulk = table(tmp_path, jsonl(photos), "a.jsonl")
    assert bulk.rows == table(tmp_path, json.dumps({"data": photos}), "a.json").rows
    assert bulk.rows[0]["spellings"] == ["2019-06-01", "Sea"]
    late = table(tmp_path, jsonl([*(photo(n) for n in range(2000)), photo("x", private=True)]), "a.jsonl")
    assert not late.column("public")["x"]


def test_typed_columns(tmp_path):
    columns = {
        "id": pa.array([1.0, 2.0**60]),
        "owner": pa.array([{"nsid": "ana"}] * 2),
        "tags": pa.array([[{"raw": "Sea"}, None]] * 2, pa.large_list(pa.struct({"raw": pa.large_string()}))),
        "group_id": pa.array(["g", None]).dictionary_encode(),
        "date": pa.array([datetime(2019, 6, 1).date()] * 2),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    result = run_ingest(tmp_path, tmp_path / "a.parquet", max_bad_share=0.5)
    (row,) = result.rows
    assert list(row.values())[:6] == ["1", "ana", ["sea"], ["Sea"], ["g"], datetime(2019, 6, 1, tzinfo=UTC)]
    assert "rounded" in result.quarantine[0][2]


def test_a_photos_table_is_a_dump_and_keeps_its_spellings(tmp_path):
    first = table(
        tmp_path, jsonl([photo("1", tags=["C++", "c#"]), photo("2", public=False)]), "a.jsonl", clean="plain"
    )
    assert first.column("tags")["1"] == ["c++", "c#"]
    assert run_ingest(tmp_path, first.stage.path("photos"), clean="plain").rows == first.rows
