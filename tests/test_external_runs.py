import pandas as pd
import pytest

from tagspark.config import Settings
from tagspark.errors import InputError
from tagspark.evaluation import trec
from tagspark.evaluation.external_runs import read_runs
from tagspark.evaluation.protocols import compute_query_set_id
from tests.evaluation_fixtures import build_random_tables, build_tables

QUERIES = build_tables([["sea"], ["dog"]], {"profile": [[], []]}).queries


def read_suggestions(tmp_path, content, name="run.txt", queries=QUERIES, settings=None):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    settings = settings or Settings()
    [run] = read_runs([f"mine={tmp_path / name}"], settings)
    return sorted(
        run.to_suggestions(queries, settings.tags.clean)[["query_id", "rank", "tag"]].itertuples(
            index=False, name=None
        )
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("run.txt", "d1-q0 Q0 sea 0 9.5 x\nd1-q0 Q0 New%20York 0 10 x\n"),
        ("run", "\ufeff\r\nd1-q0\t0\tnewyork\t1\t-1\tx\r\nd1-q0\t0\tsea\t2\t-2\tx\r\n\r\n"),
        ("run.csv", "query_id,rank,tag,score\nd1-q0,10,sea,5\nd1-q0,9,New York,1\n"),
        ("run.csv", "QID;Tag\nd1-q0;newyork\nd1-q0;sea\n"),
        (
            "run.jsonl",
            '{"query_id":"d1-q0","tag":"sea","score":0.1}\n{"query_id":"d1-q0","tag":"newyork","score":2}',
        ),
        (
            "run.parquet",
            pd.DataFrame({"query_id": "d1-q0", "tag": ["sea", "newyork"], "rank": [2, 1]}).to_parquet(),
        ),
    ],
    ids=["trec", "trec from Windows", "by rank", "in order", "by score", "parquet"],
)
def test_each_format_gives_the_same_run(tmp_path, name, content):
    assert read_suggestions(tmp_path, content, name) == [("d1-q0", 1, "newyork"), ("d1-q0", 2, "sea")]


def test_a_directory_of_parquet_is_one_run(tmp_path):
    for rank, tag in ((2, "sea"), (1, "dog")):
        pd.DataFrame({"query_id": ["d1-q0"], "tag": tag, "rank": rank}).to_parquet(
            tmp_path / f"{-rank}.parquet"
        )
    (tmp_path / "_SUCCESS").touch()
    [run] = read_runs([f"mine={tmp_path}"], Settings())
    assert list(run.to_suggestions(QUERIES, "flickr")["tag"]) == ["dog", "sea"]


def test_an_exported_run_round_trips_with_special_characters(tmp_path):
    tables = build_random_tables(0)
    run, settings = tables.get_run("ranked"), Settings().with_overrides({"tags.clean": "plain"})
    actual = read_suggestions(
        tmp_path, trec.encode_run("ranked", run), queries=tables.queries, settings=settings
    )
    assert actual == sorted(run[["query_id", "rank", "tag"]].itertuples(index=False, name=None))


def test_a_hit_counts_once_and_only_among_the_first_twenty(tmp_path, caplog):
    tags = ["input", "sea", "Sea", "!!!", *(f"t{index}" for index in range(30))]
    run = read_suggestions(tmp_path, "query_id,tag\n" + "".join(f"d1-q0,{tag}\n" for tag in tags), "run.csv")
    assert [row[1:] for row in (*run[:2], run[-1])] == [(1, "sea"), (3, "t0"), (20, "t17")]
    assert "skipped 2" in caplog.text
    assert "does not answer 1 of the 2 queries" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.txt", "d1-q0 Q0 sea 1 1 x\nd2-q0 Q0 sea 1 1 x\n", "other queries: 'd2-q0' on line 2"),
        ("run.txt", "d1-q0 Q0 new york 1 1 x\n", "line 1: a TREC run has the 6 fields"),
        ("run.txt", "d1-q0 Q0 sea 1 nan x\n", "line 1: score is 'nan'"),
        ("run.txt", b"d1-q0 Q0 caf\xe9 1 1 x\n", "not UTF-8"),
        ("run.csv", "query_id,tag,rank\nd1-q0,sea,1\nd1-q0,dog,\n", "line 3: rank is ''"),
        ("run.csv", "query_id,tag\nd1-q0,\n", "line 2: tag is empty"),
        ("run.csv", "query_id,tag\n", "empty|no suggestion"),
    ],
)
def test_an_invalid_run_is_rejected(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_suggestions(tmp_path, content, name)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("run.txt", "NAME=FILE"),
        ("../x=run.txt", "NAME=FILE"),
        ("Profile=run.txt", "already"),
        ("x=gone", "no run"),
    ],
)
def test_an_invalid_argument_is_rejected(argument, message):
    with pytest.raises(InputError, match=message):
        read_runs([argument], Settings())


def test_the_query_set_id_depends_on_the_tag_sets_and_the_input_tag_count():
    tag_sets, settings = [("ana", ["a", "b"]), ("ben", ["c"])], Settings()
    query_set_id = compute_query_set_id(tag_sets, settings)
    assert query_set_id == compute_query_set_id(
        [("ben", ["c"]), ("ana", ["b", "a"])], settings.with_overrides({"svd.rank": 3})
    )
    assert query_set_id != compute_query_set_id(tag_sets[:1], settings)
    assert query_set_id != compute_query_set_id(tag_sets, settings.with_overrides({"evaluate.given": 1}))
