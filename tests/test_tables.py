import io
import json
from datetime import UTC, datetime

import ingesting as files
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ingesting import write_file
from pyspark.sql.types import StructType

from tagspark import schemas
from tagspark.config import Settings
from tagspark.dumps import queries as query_files
from tagspark.dumps.discovery import Source
from tagspark.dumps.fields import FieldMatcher
from tagspark.dumps.queries import QUERY_ROLES, QueryReader
from tagspark.dumps.readers.archives import FileSplit
from tagspark.dumps.small_tables import read_table
from tagspark.errors import InputError
from tagspark.inference.output import write_suggestions
from tagspark.storage.spreadsheet import escape_formula, unescape_formulas, write_csv

TIME = datetime(2019, 6, 21, 18, 30, tzinfo=UTC)
QUERIES = [
    {"query_id": "1", "user_id": "ana", "tags": ["New York", "sea"], "weights": [2.0, 0.5]},
    {"query_id": "2", "user_id": None, "tags": [], "weights": None},
    {"query_id": "3", "user_id": "bo", "tags": [f"tag{n}" for n in range(500)], "weights": None},
]


def parse_query_file(content, name="queries.csv"):
    splits = [FileSplit(Source(name), content=content if isinstance(content, bytes) else content.encode())]
    reader = QueryReader(FieldMatcher(Settings().ingest, QUERY_ROLES))
    reader.infer_schemas(reader.profile(splits))
    return [row for batch in reader.parse(splits) for row in batch.to_pylist()]


@given(st.lists(st.text("=+-@'\t\r a")))
def test_escaped_text_is_no_formula_and_round_trips(texts):
    escaped = list(map(escape_formula, texts))
    assert not any(text.lstrip().startswith(tuple("=+-@")) or text[:1] in ("\t", "\r") for text in escaped)
    assert unescape_formulas(pl.Series(escaped, dtype=pl.String)).to_list() == texts


def test_a_table_for_spreadsheets_is_read_back(tmp_path):
    frame = pd.DataFrame({"Tag": ["=1+1", "café", None], "count": pd.Series([-1, 0.5, None], dtype=object)})
    frame["Verdict"] = "yes"
    assert write_csv(frame).decode("utf-8-sig").splitlines()[1] == "'=1+1,-1,yes"
    path = write_file(tmp_path, "judged.csv", write_csv(frame))
    table = read_table(path, {"tag": (), "good": ("verdict",), "judge": ()}, optional=["judge"])
    assert table.to_dict("split")["data"] == [
        ["=1+1", "yes", None],
        ["café", "yes", None],
        [None, "yes", None],
    ]
    assert list(table.index) == [2, 3, 4]
    with pytest.raises(InputError, match=r"judged\.csv: no judge column"):
        read_table(path, {"tag": (), "judge": ()})


@pytest.mark.parametrize(
    ("name", "write"), [("q.jsonl", files.jsonl), ("q.parquet", files.parquet), ("q.csv", files.pandas_csv)]
)
def test_queries_in_each_format(name, write):
    assert parse_query_file(write(QUERIES), name) == [
        query | {"exclude": [], "prefix": None} for query in QUERIES
    ]


def test_splitting_a_query_at_spaces_gives_a_notice(caplog):
    assert parse_query_file("query_id,tags\n1,new york\n")[0]["tags"] == ["new", "york"]
    assert "split the column 'tags' at spaces" in caplog.text
    assert parse_query_file('query_id,tags\n1,new york\n2,"sea,sky"\n')[0]["tags"] == ["new york"]


def test_queries_as_typed():
    (query,) = parse_query_file("Query ID;Tags;Weights;Exclude;Prefix\n7;New York, sea;[1. 2.];sky;su\n")
    assert list(query.values()) == ["7", None, ["New York", "sea"], [1, 2], ["sky"], "su"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("query_id,tags\n1,sea\n,sky\n", "line 3: no query_id"),
        ("query_id,tags\n1,sea,sky\n", "line 2: 3 fields"),
        ("query_id,tags,weights\n1,sea sky,1\n", "as many weights"),
        *(
            (f"query_id,tags,weights\n1,sea,{weight}\n", "above 0")
            for weight in ("0", "-1", "inf", "1e999", "x")
        ),
        ("query_id,who,tags\n1,ana,sea\n", "ingest.columns.user_id"),
        ("user_id,tags\nana,sea\n", "ingest.columns.query_id"),
        ("query_id,tags\n1," + "a " * 10_001, "10,000 tags"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_query_is_an_error(text, message):
    with pytest.raises(InputError, match=f"queries.csv: .*{message}"):
        parse_query_file(text)


@pytest.mark.parametrize("shipped", [0, 1 << 20])
def test_queries_as_a_dataframe(tmp_path, spark, monkeypatch, shipped):
    monkeypatch.setattr(query_files, "MAX_BROADCAST_BYTES", shipped)
    write_file(tmp_path, "_q.jsonl", files.jsonl(query | {"history": [["sky"]]} for query in QUERIES))
    frame = query_files.read_queries(spark, tmp_path, Settings())
    assert frame.schema["history"] == StructType.fromDDL(schemas.QUERIES)["history"]
    rows = frame.selectExpr(*QUERIES[0], "history.tags AS history").collect()
    assert [row.asDict() for row in rows] == [query | {"history": [["sky"]]} for query in QUERIES]
    write_file(tmp_path, "more.csv", "query_id,tags\n2,sea\n")
    with pytest.raises(InputError, match="'2' occurs more than once"):
        query_files.read_queries(spark, tmp_path, Settings())
    with pytest.raises(InputError, match="holds no queries"):
        query_files.read_queries(spark, write_file(tmp_path, "none.csv", "query_id,tags\n"), Settings())


@pytest.mark.parametrize("name", ["out", "out.csv", "out.jsonl"])
def test_suggestions_in_each_format(tmp_path, spark, name):
    labels, out = ["=1+1", ' "a",\nb'], tmp_path / name
    batches = [
        spark.range(1, numPartitions=1).selectExpr(
            "'q' query_id", "'p' photo_id", f"{rank} rank", f"'{label}' label"
        )
        for rank, label in enumerate(labels, 1)
    ]
    assert write_suggestions(iter(batches), str(out), None, lambda: spark) == 2
    if name.endswith("csv"):
        table = pd.read_csv(io.BytesIO(out.read_bytes()))
        assert table[["photo_id", "label"]].values.tolist() == [["p", "'=1+1"], ["p", labels[1]]]
    elif name.endswith("jsonl"):
        assert [json.loads(line)["label"] for line in out.read_text().splitlines()] == labels
    else:
        assert list(pd.read_parquet(out).sort_values("rank")["label"]) == labels


@pytest.mark.parametrize(("name", "write"), [("q.jsonl", files.jsonl), ("q.csv", files.delimited)])
def test_a_missing_user_id_is_an_anonymous_query(name, write):
    users = ["", " ", "\N{NO-BREAK SPACE}", "NA", "null", "ana"]
    rows = [{"query_id": index, "user_id": user, "tags": "sea"} for index, user in enumerate(users)]
    assert [query["user_id"] for query in parse_query_file(write(rows), name)] == [None] * 5 + ["ana"]


def test_the_context_of_a_query_is_parsed_as_in_dumps(caplog):
    header = "photo_id,tags,title,Caption,datetaken,posted_at,lat,lon"
    row = "7.0,sea,B&amp;W,<b>Fog</b>,21/06/2019 18:30,soon,33.5 S,151.25"
    (query,) = parse_query_file(f"{header}\n{row}\n")
    assert dict(list(query.items())[6:]) == {
        "title": "B&W",
        "description": "Fog",
        "taken_at": TIME,
        "posted_at": None,
        "latitude": -33.5,
        "longitude": 151.25,
        "photo_id": "7",
    }
    assert query["query_id"] == "7" and "1 unreadable posted_at" in caplog.text


@pytest.mark.parametrize(
    ("name", "write", "first"),
    [("q.jsonl", files.jsonl, ["New York"]), ("q.parquet", files.parquet, {"tags": ["New York"]})],
)
def test_a_history_has_tag_lists_or_mappings(name, write, first):
    second = {"tags": ["sea"], "title": "Fog", "taken_at": TIME if "parquet" in name else TIME.isoformat()}
    rows = [{"query_id": key, "user_id": "ana", "tags": [], "history": None} for key in "123"]
    rows[1]["history"] = [first, second]
    queries = parse_query_file(write(rows), name)
    histories = [[{k: v for k, v in entry.items() if v} for entry in query["history"]] for query in queries]
    assert histories == [[], [{"tags": ["New York"]}, second | {"taken_at": TIME}], []]
    assert list(queries[0])[6:] == ["history"]
    with pytest.raises(InputError, match="line 1: history must be a list"):
        parse_query_file(files.jsonl([rows[0] | {"history": ["sea"]}]), "q.jsonl")
