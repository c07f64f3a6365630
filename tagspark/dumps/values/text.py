"""Cells as text, ids and numbers. A column is a series of strings, string lists, timestamps or numbers."""

import ast
import html.entities
import json
import re
import warnings
from binascii import a2b_qp
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date
from typing import Any

import polars as pl

from tagspark.dumps import limits
from tagspark.schemas import FLOAT_ID_PATTERN

type Columns = dict[str, pl.Series]

INVALID = "\0"
"""Replaces a value that is not text. No id or tag may contain it, so its record is quarantined."""
MISSING_MARKERS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "\\N", "NaN", "NaT")
NULL_MARKERS = ("", *MISSING_MARKERS, "nan", "null", "None")
"""Also the nulls of programming languages, which are ordinary words in a column of single tags."""
NSID = r"\d+@N\d\d"
"""Flickr's id of a user or a group."""
AUTHOR_MARKER = "\0author:"

_TEXT_KEYS = "raw tag _content text group_id nsid name tag_name keyword title label value slug id"
"""The keys that may hold the text of a tag object, best first."""
_SURROGATE = re.compile("[\ud800-\udfff]")
_ENTITY = r"&(#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z]\w+);"


def match_regex(texts: pl.Series, pattern: str) -> pl.Series:
    """Return the mask of the texts that contain `pattern`; False for null."""
    return pl.select(pl.lit(texts).str.contains(pattern).fill_null(False)).to_series()


def match_patterns(texts: pl.Series, patterns: Mapping[str, str]) -> Columns:
    """Apply `match_regex` by name. A first pass with all patterns at once leaves few texts to match."""
    mask = match_regex(texts, "|".join(f"(?:{pattern})" for pattern in patterns.values()))
    rows, subset = mask.arg_true(), texts.filter(mask)
    return {name: mask.clone().scatter(rows, match_regex(subset, each)) for name, each in patterns.items()}


def replace_where(values: pl.Series, mask: pl.Series, other: Any) -> pl.Series:
    """`other` is a series, a scalar, or a function that returns one and is called only if needed."""
    if not mask.any():
        return values
    other = pl.lit(other() if callable(other) else other)
    return pl.select(value=pl.when(mask).then(other).otherwise(values)).to_series()


def map_where(texts: pl.Series, mask: pl.Series, function: Callable, rest: Any = None) -> pl.Series:
    """Apply `function` once to each distinct text in `mask`. Other rows are those of `rest` or `texts`."""
    rest = texts if rest is None else rest
    if not mask.any():
        return rest
    distinct = (subset := texts.filter(mask)).unique()
    results = pl.Series(values=list(map(function, distinct.to_list())), dtype=pl.String)
    return rest.clone().scatter(mask.arg_true(), subset.replace_strict(distinct, results))


def get_item_text(value: Any, is_group: bool = False) -> str | None:
    """Return a JSON value as valid text. An object gives a group's id, or tag, AUTHOR_MARKER and author."""
    if isinstance(value, dict):
        keys = ("group_id nsid id " * is_group + _TEXT_KEYS).split()
        text = get_item_text(value.get(next(filter(value.__contains__, keys), None), INVALID))
        page = value.get("user")  # an account export has the URL of the author's photos
        author = page if "flickr.com/" in str(page) else value.get("author", value.get("author_id"))
        has_author = text and isinstance(author, str) and not is_group
        return f"{text}{AUTHOR_MARKER}{get_item_text(author)}" if has_author else text
    value = value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
    if value is None or (isinstance(value, str) and (value.isascii() or not _SURROGATE.search(value))):
        return value
    return str(value).lower() if isinstance(value, int | float | date) else INVALID


def to_valid_text(text: str) -> str:
    """A file name need not be valid UTF-8."""
    return text.encode(errors="replace").decode()


def to_text(column: pl.Series) -> pl.Series:
    """Return strings. A list stands for its only element."""
    return column.cast(pl.List(str)).list.join(INVALID) if column.dtype == pl.List else column.cast(str)


def trim_text(column: pl.Series) -> pl.Series:
    """Return trimmed text, with null for a missing value."""
    texts = to_text(column).str.strip_chars()
    return replace_where(texts, texts.is_in(NULL_MARKERS), None)


def to_numbers(texts: pl.Series) -> pl.Series:
    return texts.cast(pl.Float64, strict=False).fill_nan(None)


def to_ids(column: pl.Series, role: str = "id") -> tuple[pl.Series, Columns]:
    """Return the ids, null where missing or invalid; and the row mask of each error, which names `role`."""
    ids = trim_text(column)
    errors = {f"{role} is longer than {limits.ID_BYTES} bytes": ids.str.len_bytes() > limits.ID_BYTES}
    if match_regex(ids, r"[.+\x00]").any():
        ids = map_where(ids, match_regex(ids, r"^[0-9]\.[0-9]+[eE]\+?[0-9]{1,2}$"), _expand_exponent)
        ids = replace_where(ids, match_regex(ids, FLOAT_ID_PATTERN), ids.str.head(-2))
        is_rounded = match_regex(ids, r"^\d(\.\d+[eE]\+?|[eE]\+)\d+$")
        errors[f"{role} is not text, or holds a NUL"] = match_regex(ids, INVALID)
        errors[f"{role} was rounded to a number such as 9.1E+09; export it as text"] = is_rounded
    return replace_where(ids, pl.DataFrame(errors).max_horizontal(), None), errors


def _expand_exponent(text: str) -> str:
    """Return the integer if no digit is lost. Java prints every digit and no `+`; spreadsheets round."""
    (mantissa, _, exponent), number = text.lower().partition("e"), float(text)
    is_complete = "+" not in exponent or len(mantissa) - 2 >= int(exponent)
    return str(int(number)) if is_complete and number.is_integer() and number <= 2**53 else text


def parse_literal(text: str) -> Any:
    """Return the value that JSON or Python prints as `text`, or INVALID."""
    errors = ValueError, SyntaxError, TypeError, RecursionError, MemoryError
    with suppress(*errors):
        return json.loads(text, strict=False)
    with suppress(*errors), warnings.catch_warnings(action="ignore"):  # for unknown escape sequences
        return ast.literal_eval(text.replace("\r", "\\r").replace("\n", "\\n"))
    return INVALID


def unescape_entities(texts: pl.Series) -> pl.Series:
    """Decode HTML entities. Only those that end in a semicolon count, so `r&b` and `this&not` stay."""

    def decode_entity(match: re.Match[str]) -> str:
        is_known = match[1][0] == "#" or match[0][1:] in html.entities.html5
        return html.unescape(match[0]) if is_known else match[0]

    return map_where(texts, match_regex(texts, _ENTITY), lambda text: re.sub(_ENTITY, decode_entity, text))


def decode_percent(texts: pl.Series) -> pl.Series:
    """Apply `urllib.parse.unquote_plus`. Invalid UTF-8 gives INVALID."""
    # The quoted-printable decoder is in C, and reads the same escapes with `=` in place of `%`.
    quoted = texts.str.replace_many({"+": " ", "=": "=3D"}).str.replace_all("%([[:xdigit:]]{2})", "=$1")
    return map_where(quoted, match_regex(quoted, "="), lambda text: get_item_text(a2b_qp(text.encode())))
