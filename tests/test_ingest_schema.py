"""Schema inference, its checks against the data, and the context fields."""

import io
import json
import tarfile
from datetime import UTC, datetime

import ingesting as files
import openpyxl
import pandas as pd
import pytest
from ingesting import jsonl, photo, run_ingest, search_reply, write_file

from tagspark.errors import InputError

CONTEXT = ("title", "description", "taken_at", "posted_at", "latitude", "longitude")
TAKEN, POSTED = datetime(2019, 6, 1, 10, tzinfo=UTC), datetime(2019, 6, 21, 18, 30, tzinfo=UTC)
ROWS = [{"id": "1", "owner": "ana", "tags": ["sea", "New York"]}, {"id": "2", "owner": "bo", "tags": ["sky"]}]
EXPECTED = [("1", "ana", ["sea", "newyork"]), ("2", "bo", ["sky"])]


def read(directory, name, content, **overrides):
    return run_ingest(directory, write_file(directory, name, content), **overrides)


def list_photos(result):
    return [(row["photo_id"], row["user_id"], row["tags"]) for row in result.rows]


def write_workbook(sheets):
    workbook, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(content)
    return content.getvalue()


def write_tar(members, mode="w"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()


@pytest.mark.parametrize(
    "document",
    [
        *(pd.DataFrame(ROWS).to_json(orient=orient) for orient in ("columns", "index", "split", "table")),
        json.dumps(pd.DataFrame(ROWS).to_dict("list")),
        json.dumps({row["id"]: {"owner": row["owner"], "tags": row["tags"]} for row in ROWS}),
        json.dumps({"response": {"count": 2, "result": {"hits": ROWS}}}),
        json.dumps(
            [{"user_id": row["owner"], "photos": [{"id": row["id"], "tags": row["tags"]}]} for row in ROWS]
        ),
        json.dumps(
            [{"id": r["id"], "owner": {"id": r["owner"]}, "a": {"b": {"tags": r["tags"]}}} for r in ROWS]
        ),
        json.dumps({"edges": [{"node": row} for row in ROWS]}),
        jsonl({"photo": row, "fetched": 1} for row in ROWS),
        pd.DataFrame(ROWS).assign(tags=["sea,New York", "sky"]).to_xml(parser="etree"),
        "<library><image id='1' user='ana'><keywords><keyword>sea</keyword><keyword>New York</keyword>"
        "</keywords></image><image id='2' user='bo'><keywords><keyword>sky</keyword></keywords></image>"
        "</library>",
    ],
    ids=range(13),
)
def test_records_are_found_in_any_nesting_or_orientation(tmp_path, document):
    assert list_photos(read(tmp_path, "dump", document)) == EXPECTED


@pytest.mark.parametrize(
    "document",
    [
        "<photos><photo n='1' who='ana' words='sea/New York' locked='1'/></photos>",
        '{"stat": "ok", "photos": {"photo": [{"n": 1, "who": "ana", "words": "sea/New York", "locked": 1}]}}',
    ],
)
def test_settings_apply_to_documents(tmp_path, document):
    names = {"photo_id": "n", "user_id": "who", "tags": "words", "private": "locked"}
    result = read(
        tmp_path, "dump", document, tag_separator="/", **{f"columns_{k}": v for k, v in names.items()}
    )
    assert (list_photos(result), result["private"]) == (EXPECTED[:1], 1)


def test_a_workbook_and_a_tar(tmp_path):
    rows = [
        ["My photos"],
        [],
        ["ID", "Owner", "Tags", "Taken"],
        [1, "ana", "sea, New York", TAKEN.replace(tzinfo=None)],
    ]
    workbook = write_workbook({"Notes": [["Hello"]], "Photos": [*rows, [2, "bo", "sky"]]})
    result = read(tmp_path, "a.xlsx", workbook)
    assert (list_photos(result), result.rows[0]["taken_at"]) == (EXPECTED, TAKEN)
    members = {"./d/a.xlsx": workbook, "d/a.jpg": b"\xff"}
    assert read(tmp_path, "a.tgz", write_tar(members, "w:gz")).rows == result.rows
    with pytest.raises(InputError, match="cut off"):
        read(tmp_path, "a.tar", write_tar({"a.jsonl": jsonl(ROWS), "b.jsonl": jsonl(ROWS)})[:1024])


API_FIELDS = {
    "title": "B&W",
    "description": {"_content": '<a href="x">Sea</a> &amp; sky'},
    "datetaken": "2019-06-01 10:00:00",
    "dateupload": "1561141800",
    "latitude": "-33.5",
    "longitude": 151.25,
}
EXIFTOOL_FIELDS = {
    "SourceFile": "a.jpg",
    "Subject": "sea",
    "Title": "B&W",
    "Caption-Abstract": "Sea & sky",
    "DateTimeOriginal": "2019:06:01 10:00:00",
    "GPSLatitude": "33 deg 30' 0.00\" S",
    "GPSLongitude": "151 deg 15' 0.00\" E",
}
EXPORT_FIELDS = {
    "name": "B&W",
    "description": "<b>Sea</b> &amp; sky",
    "date_taken": "2019-06-01 10:00:00",
    "geo": [{"latitude": "-33500000", "longitude": "151250000"}],
}
YFCC_FIELDS = [
    "1",
    "1@N00",
    "n",
    "2019-06-01 10:00:00.0",
    "1561141800",
    "",
    "B%26W",
    "%3Cb%3ESea%3C%2Fb%3E+%26+sky",
]


@pytest.mark.parametrize(
    ("content", "posted_at"),
    [
        (search_reply([photo("1")], **API_FIELDS), POSTED),
        (files.pandas_csv([photo("1", **API_FIELDS)]), POSTED),
        (json.dumps(json.loads(files.exported(photo("1", posted_at=1561141800))) | EXPORT_FIELDS), POSTED),
        ("\t".join([*YFCC_FIELDS, "sea", "", "151.25", "-33.5", *[""] * 11]), POSTED),
        (json.dumps([EXIFTOOL_FIELDS]), None),
        (files.delimited([EXIFTOOL_FIELDS]), None),
    ],
    ids=["api", "scrape", "export", "yfcc", "exiftool json", "exiftool csv"],
)
def test_context_fields_from_each_format(tmp_path, content, posted_at):
    (row,) = read(tmp_path, "dump", content).rows
    assert [row[name] for name in CONTEXT] == ["B&W", "Sea & sky", TAKEN, posted_at, -33.5, 151.25]


@pytest.mark.parametrize(
    ("fields", "emptied", "unreadable"),
    [
        ({"datetakenunknown": "1"}, ["taken_at"], {}),
        ({"datetakengranularity": 6}, ["taken_at"], {}),
        ({"latitude": 0, "longitude": "0"}, ["latitude", "longitude"], {}),
        ({"geo_is_public": 0}, ["latitude", "longitude"], {}),
        ({"latitude": "91"}, ["latitude", "longitude"], {"location": 1}),
        ({"datetaken": "last summer"}, ["taken_at"], {"taken_at": 1}),
    ],
)
def test_an_unknown_or_unreadable_field_is_left_empty(tmp_path, fields, emptied, unreadable):
    result = read(tmp_path, "a.json", search_reply([photo("1")], **API_FIELDS | fields))
    assert ([name for name in CONTEXT if result.rows[0][name] is None], result["unreadable"]) == (
        emptied,
        unreadable,
    )


def test_untagged_photos_stay_in_the_table(tmp_path):
    result = read(
        tmp_path, "a.jsonl", jsonl([photo("1"), {"photo_id": "2", "user_id": "bo", "title": "Fog"}])
    )
    assert [(row["tags"], row["title"]) for row in result.all_rows] == [(["sea"], None), ([], "Fog")]
    assert (result.counts, result["users"]) == ((2, 1, 0, 1, 0), 1)


@pytest.mark.parametrize(
    ("column", "public", "private"),
    [
        ("sharing", "public", "link only"),
        ("shared", "1", "0"),
        ("published", "1", "0"),
        ("unlisted", "0", "1"),
    ],
)
def test_other_names_of_privacy_flags(tmp_path, column, public, private):
    result = read(tmp_path, "a.csv", f"id,owner,tags,{column}\n1,ana,sea,{public}\n2,ana,sea,{private}\n")
    assert (result.column("public"), result["privacy_columns"]) == ({"1": True, "2": False}, [column])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("b.csv", "tags,id,owner,public\nsea,sky,1,ana,0\n"),
        ("b.csv", 'id,owner,tags,public\n1,ana,"sea"sky,0\n'),
        ("b.jsonl", '{"id": 1, "owner": "ana", "public": false, "tags": ["se\n'),
    ],
)
def test_a_malformed_row_still_makes_its_photo_private(tmp_path, name, content):
    good = write_file(tmp_path, "a.csv", "id,owner,tags,public\n1,ana,sea,1\n2,ana,sea,1\n")
    result = run_ingest(tmp_path, good, write_file(tmp_path, name, content), max_bad_share=1)
    assert result.column("public") == {"1": False, "2": True}


def test_a_part_without_its_siblings_flag_is_private_or_refused(tmp_path):
    parts = [
        write_file(tmp_path, "d/0.jsonl", jsonl([photo("1", public=True)])),
        write_file(tmp_path, "d/1.jsonl", jsonl([photo("2")])),
    ]
    assert run_ingest(tmp_path, tmp_path / "d/*").column("public") == {"1": True, "2": False}
    with pytest.raises(InputError, match=r"1\.jsonl lacks the privacy column"):
        run_ingest(tmp_path, *parts)


@pytest.mark.parametrize(
    ("content", "setting", "value"),
    [
        ("id,owner,tags,state\n1,ana,sea,Public\n2,ana,sea,Private\n", "columns_public", "state"),
        ("id,owner,tags,keywords\n1,ana,sea,sky\n", "columns_tags", "keywords"),
        ('id,owner,tag,words\n1,ana,sea,"sea,sky"\n', "columns_tags", "words"),
        (
            "id,owner,tags\n" + "".join(f"{n},ana,beach=sunset=tag{n}\n" for n in range(12)),
            "tag_separator",
            "=",
        ),
        ('id,owner,tags\n1,ana,"A|b, C|d"\n' + "2,ana,E|f\n" * 5, "tag_separator", ["|", ","]),
        ("id,owner,tags,acl\n1,ana,sea,public\n2,ana,sea, Friends & family\n", "columns_public", "acl"),
        ("id,owner,tags,my_state\n1,ana,sea,live\n2,ana,sea,deleted\n", "columns_deleted", "my_state"),
        ("id,owner,tags,album_private\n1,ana,sea,1\n", "columns_private", "album_private"),
        ("id,owner,keyword\n1,ana,sea sky\n2,ana,dog park\n3,ana,sun set\n", "tag_separator", "space"),
        (
            '{"users": [{"id": "ana", "photos": [{"id": 1, "tags": ["sea"]}]}]}',
            "columns_user_id",
            "parent_key",
        ),
        ("id,creator,tags\n1,ana,sea\n", "user_id", "ana"),
    ],
)
def test_a_doubtful_reading_stops_and_names_the_setting(tmp_path, content, setting, value):
    with pytest.raises(InputError, match=setting.removeprefix("columns_")):
        read(tmp_path, "a.csv", content)
    assert read(tmp_path, "a.csv", content, **{setting: value})["kept"]


def test_a_later_file_changes_the_schema_of_cached_files(tmp_path):
    write_file(tmp_path, "d/0.csv", "id,owner,tags\n1,ana,new york\n")
    assert run_ingest(tmp_path, tmp_path / "d").column("tags") == {"1": ["new", "york"]}
    write_file(tmp_path, "d/1.csv", 'id,owner,tags\n2,ana,"sea,sky"\n')
    assert run_ingest(tmp_path, tmp_path / "d").column("tags") == {"1": ["newyork"], "2": ["sea", "sky"]}


def test_a_deletion_removes_the_photo_of_an_earlier_dump(tmp_path):
    earlier = write_file(tmp_path, "a.jsonl", jsonl([photo("1"), photo("2")]))
    later = write_file(tmp_path, "b.csv", "id,owner,tags,deleted_at\n1,ana,,2024-01-01\n2,ana,sky,\n")
    assert [row["photo_id"] for row in run_ingest(tmp_path, earlier, later).all_rows] == ["2"]


def write_page(number, total=500):
    reply = json.loads(search_reply([photo(f"{number}{index:03}") for index in range(100)]))
    reply["photos"] |= {"page": number, "pages": total // 100, "total": total}
    return json.dumps(reply)


def test_a_failed_page_counts_as_its_photos_until_it_is_fetched_again(tmp_path):
    write_file(tmp_path, "crawl/search-1.json", write_page(1))
    for number in range(2, 6):
        write_file(
            tmp_path, f"crawl/failed-{number}.json", '{"stat": "fail", "code": 105, "message": "Unavailable"}'
        )
    with pytest.raises(InputError, match="400 of 500 records are bad or on failed pages"):
        run_ingest(tmp_path, tmp_path / "crawl")
    assert run_ingest(tmp_path, tmp_path / "crawl", max_bad_share=1).counts == (500, 100, 0, 0, 400)
    for number in range(2, 6):
        write_file(tmp_path, f"crawl/search-{number}.json", write_page(number))
    assert run_ingest(tmp_path, tmp_path / "crawl").counts == (504, 500, 0, 0, 4)


def test_missing_pages_and_parts_and_the_search_cap_are_reported(tmp_path, caplog):
    for number in (1, 3):
        write_file(tmp_path, f"d/search-{number}.json", write_page(number, total=9000))
        write_file(tmp_path, f"d/72157_part{number}.zip", files.export_zip([photo(str(number))]))
    result = run_ingest(tmp_path, tmp_path / "d")
    assert (result["missing_pages"], result["missing_parts"]) == (38, 1)
    assert all(text in caplog.text for text in ("its pages: 2, 4, 5", "lacks part 2", "only the first 4,000"))


def test_a_dry_run_prints_the_schema_and_five_photos_and_stores_nothing(tmp_path, cli):
    rows = "".join(f"{number},ana,sea;sky,13/02/2024,7\n" for number in range(9))
    dump = write_file(tmp_path, "a.csv", "ID,Owner,Keywords,Date,Views\n" + rows)
    output = cli("ingest", dump, "--dry-run").stdout
    assert all(text in output for text in ("'Keywords' (separated by ';')", "'Date' (day-first)", "'Views'"))
    assert output.count("tags=['sea', 'sky']") == 5
    work = tmp_path / "work"
    assert cli("ingest", dump, "--dry-run", "--work", work).exit_code == 0 and not work.exists()
    (stored,) = json.loads(cli("ingest", dump, "--work", work, "--json").stdout)["schema"]
    assert json.loads(cli("ingest", dump, "--dry-run", "--work", work, "--json").stdout)["schema"] == [stored]
    assert (stored["unread"], len(list(work.glob("photos/*")))) == (["Views"], 1)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"stat": "fail", "code": 1, "message": "\x1b[2J"}),
        jsonl([photo("1", tags=["\x1b[2J"], **{"title": "\x1b[2J", "\x1b[2J": 1})]),
    ],
)
def test_no_escape_character_reaches_the_terminal(tmp_path, cli, content):
    result = cli("ingest", write_file(tmp_path, "a.json", content), "--dry-run", "--set", "tags.clean=plain")
    assert "\x1b" not in result.output and "[2J" in result.output
