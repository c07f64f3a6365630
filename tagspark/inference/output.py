"""Writing suggestions: a Parquet directory, or one file of CSV, JSON Lines or JSON for ExifTool."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from tagspark.dumps.readers.formats import COMPRESSION_SUFFIX, get_suffix
from tagspark.errors import InputError, unknown
from tagspark.storage.filesystem import Files, Session, files_for, join, spark_uri
from tagspark.storage.outputs import replace_output
from tagspark.storage.spreadsheet import FORMULA_START

FORMATS = ("parquet", "csv", "jsonl", "exiftool")

_SUFFIXES = {"csv": "csv", "jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl", "exiftool": "exiftool"}
_ARRAY_START = "[ \n"
_COLUMNS = "query_id string, rank int, tag string, label string, score double"


def get_output_format(out: str, file_format: str | None = None) -> str:
    """Return `file_format`, else the format that the name `out` implies."""
    if file_format not in (None, *FORMATS):
        raise unknown("format", str(file_format), FORMATS)
    if COMPRESSION_SUFFIX.search(out) or get_suffix(out) in ("tsv", "xlsx", "zip"):
        raise InputError(f"cannot write {out}; name a directory for Parquet, or a .csv or .jsonl file")
    suffix = "exiftool" if out.endswith("exiftool.json") else get_suffix(out)
    return file_format or _SUFFIXES.get(suffix, "parquet")


def write_suggestions(
    batches: Iterable[DataFrame], out: str, file_format: str | None, session: Session
) -> int:
    """Write each batch, with all its columns, before requesting the next; replace `out`; count the rows."""
    file_format, row_count, columns = get_output_format(str(out), file_format), 0, []
    with replace_output(out, session) as temporary:
        directory = temporary if file_format == "parquet" else f"{temporary}.parts"
        for index, batch in enumerate(batches):
            target = directory if file_format == "parquet" else join(directory, f"{index:08d}")
            written, columns = Observation(), batch.columns
            counted = batch.observe(written, F.count(F.lit(1)).alias("rows"))
            _write_batch(counted, file_format, spark_uri(target))
            row_count += written.get["rows"]
        if not columns:
            columns = (empty := session().createDataFrame([], _COLUMNS)).columns
            _write_batch(empty, file_format, spark_uri(directory))
        if file_format != "parquet":
            headers = {"csv": f"\ufeff{','.join(columns)}\n", "jsonl": "", "exiftool": _ARRAY_START}
            _concatenate_parts(files_for(directory, session), directory, temporary, headers[file_format])
    return row_count


def _write_batch(batch: DataFrame, file_format: str, target: str) -> None:
    if file_format == "parquet":
        batch.write.mode("append").parquet(target)
    elif file_format == "csv":
        names = [name for name, type_name in batch.dtypes if type_name == "string"]
        texts = {name: F.regexp_replace(name, FORMULA_START, "'$1") for name in names}
        trimming = {"ignoreLeadingWhiteSpace": False, "ignoreTrailingWhiteSpace": False}
        batch.withColumns(texts).write.options(**trimming).csv(target, compression="none", escape='"')
    elif file_format == "jsonl":
        batch.write.json(target, compression="none", ignoreNullFields=False)
    else:
        _group_keywords(batch).write.json(target, compression="none", lineSep=",\n")


def _group_keywords(batch: DataFrame) -> DataFrame:
    """Return an object of `exiftool -json` for each file: its `photo_id`, or else its `query_id`."""
    # ExifTool applies an object without a file, or with the file `*`, to every file; and decodes `base64:`.
    file = F.coalesce(*(name for name in ("photo_id", "query_id") if name in batch.columns))
    label = F.expr("if(startswith(label, 'base64:'), 'base64:' || replace(base64(label), '\r\n'), label)")
    ranked = F.sort_array(F.collect_list(F.struct("rank", label.alias("label"))))
    keywords = F.array_distinct(ranked["label"]).alias("XMP-dc:Subject")
    return batch.groupBy(file.alias("SourceFile")).agg(keywords).where("SourceFile NOT IN ('*', '')")


def _concatenate_parts(files: Files, directory: str, target: str, header: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        combined, part = Path(scratch, "combined"), Path(scratch, "part")
        with combined.open("wb") as out:
            out.write(header.encode())
            for file in files.walk(directory):
                if file.path.rpartition("/")[2].startswith("part-"):
                    files.download(file.path, part)
                    with part.open("rb") as lines:
                        out.writelines(lines)
            if header == _ARRAY_START:  # the bracket replaces the last comma
                out.seek(-2, 1)
                out.write(b"]\n")
        files.upload(combined, target)
    files.delete(directory)
