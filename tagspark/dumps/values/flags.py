"""Privacy flags and other yes/no columns. Privacy fails closed: only a clear yes makes a photo public."""

import polars as pl

from tagspark.dumps.values.text import NULL_MARKERS, Columns, match_regex, to_text

DELETED = "deleted?|removed?|trashed"
_EMPTY = "|".join(map(pl.escape_regex, NULL_MARKERS))
_YES, _NO = r"1|1\.0|true|t|yes|y", r"0|0\.0|false|f|no|n"
_PUBLIC = "public|everyone|anyone|published"
_PRIVATE = r"private|restricted|unlisted|hidden|draft|protected|only.?me|\w+.only|friends?(.{1,5}family)?"
_LIMITED_AUDIENCE = ".*(friend|family|contacts|only|unlisted|hidden|protected|private|restricted|draft).*"
SET = f"{_YES}|{DELETED}|.*[1-9].*"
"""Matches a cell that is neither empty nor a no: a yes, a time or a level above 0."""
LEVELS = {"public level": _PUBLIC, "private level": _PRIVATE, "deleted level": DELETED}
"""The features of a column whose name suggests neither privacy nor deletion."""


def match_cells(column: pl.Series, pattern: str) -> pl.Series:
    cells = column if column.dtype == pl.Boolean else to_text(column)
    is_match = match_regex(to_text(distinct := cells.unique()).fill_null(""), rf"(?is)^\s*({pattern})\s*$")
    return cells.is_in(distinct.filter(is_match).implode(), nulls_equal=True)


def mask_public(column: pl.Series, kind: str) -> pl.Series:
    """`kind` is public or private (what yes means), level (in words) or audience (such as `isfriend`)."""
    mask = match_cells(column, _PUBLIC + {"public": f"|{_YES}", "level": ""}.get(kind, f"|{_NO}"))
    return mask | match_cells(column, _EMPTY) if kind == "audience" else mask


def extract_flag_features(column: pl.Series, kind: str) -> Columns:
    known = f"{_PUBLIC}|{_LIMITED_AUDIENCE}" + f"|{_YES}|{_NO}" * (kind != "level")
    return {"flag filled": ~match_cells(column, _EMPTY), "flag known": match_cells(column, known)}
