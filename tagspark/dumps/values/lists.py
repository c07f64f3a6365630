"""Cells that hold several values: typed lists, printed lists, or separated text; and which a column has."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from tagspark.dumps.values import text
from tagspark.dumps.values.text import INVALID, map_where, match_patterns, match_regex, replace_where
from tagspark.errors import InputError

MARKS = {"comma": ",，、､،", "semicolon": ";；؛", "bar": "|｜", "tab": "\t", "newline": "\n\r"}
SEPARATORS = MARKS | {"space": " \N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}"}
"""The characters of each separator class."""
WRAPPED = r"^\w[^=]*([;|，、；] *\w|\pL,\w|,\pL|, [^=]*, \w)[^=]*$"
"""Matches `a,b` and `a, b, c` as separated text; not `Paris, France`, `1,000` or a machine tag."""
UNLISTED_SEPARATORS = "_/+:>~^*\\&.-·•・"

_VIEWS = pl.CompatLevel.newest()
_JOINER = "\x1f"
_PLACEHOLDER = (
    r"(?i)^(#?n/a|n\.a\.|undefined|#nv|#(wert|value|ref|name|null|div/0|num|error|spill)[!?]"
    r"|[(\[]?no (tag|keyword)s?[)\]]?|[(<](none|null|empty|blank|untagged|n/?a)[)>])$"
)
# As Python, NumPy, JSON, Spark, PostgreSQL and R print a list.
_PRINTED = r"""^([\[({]\s*[ub]?["']|\[\s*\{|c\("|(\[[^\[\]]*\]|\{[^{}]*\}|(set)?\(\)|character\(0\))$)"""
_SIMPLY_PRINTED = r"""^\[('[^'"\\,]*'(, '[^'"\\,]*')*|"[^'"\\,]*"(, "[^'"\\,]*")*)\]$"""
_ITEM = re.compile(r"""(?s)\s*(?:([ub]?'(?:[^'\\]|\\.)*'|[ub]?"(?:[^"\\]|\\.)*")|([^,'"\s][^,]*))\s*,?""")
_RARE_FEATURES = {"quoted": '"', "hash": "^#", "hash list": "^#.*#", "plus": r"\w\+\w"}
_RARE_FEATURES |= {"escape": "%[2-7][0-9A-F]", "utf8 escape": "(?i)%[C-F][0-9A-F]%[89AB][0-9A-F]"}
_UNSEPARATED_FEATURES = {
    "space": f"[{SEPARATORS['space']}]",
    "capital": "[A-Z].* | .*[A-Z]",
    "three words": " .* ",
    "ids": f"{text.NSID} +{text.NSID}",
}
SEPARATOR_ADVICE = (
    "give --set ingest.tag_separator=, (or another); or, for single tags, ingest.columns.tag=NAME"
)
_PUNCTUATION = ("comma", "semicolon", "bar")


def to_items(*columns: pl.Series) -> tuple[pl.DataFrame, pl.Series]:
    """Return each list element's `row` (ascending) and its index `text`; and the texts that it indexes."""
    frames, texts = [], pl.Series(dtype=pl.String)
    for column in columns:
        rows = np.repeat(np.arange(len(column), dtype=np.uint32), column.list.len().fill_null(0).to_numpy())
        codes, dictionary = encode_texts(column.explode(keep_nulls=False))
        frames.append(pl.DataFrame({"row": rows, "text": codes + len(texts)}))
        texts = pl.concat([texts, dictionary], rechunk=True)
    return pl.concat(frames).sort("row", maintain_order=True) if frames[1:] else frames[0], texts


def count_items(items: pl.DataFrame, row_count: int) -> pl.Series:
    return pl.Series(np.bincount(items["row"].to_numpy(), minlength=row_count))


def drop_repeats(items: pl.DataFrame, texts: pl.Series) -> pl.DataFrame:
    """Keep the first of a row's items with equal `texts`. Sorted 32-bit hashes find the rows to check."""
    rows, codes = items["row"].to_numpy(), encode_texts(texts)[0][items["text"].to_numpy()]
    hashes = np.sort(rows << 14 | codes & 0x3FFF)
    is_suspect, is_kept = np.zeros(1 << 18, bool), np.ones(len(rows), bool)
    is_suspect[hashes[1:][hashes[1:] == hashes[:-1]] >> 14] = True
    suspects = np.flatnonzero(is_suspect.take(rows, mode="wrap"))
    is_kept[suspects] = pl.Series(rows[suspects].astype(int) << 32 | codes[suspects]).is_first_distinct()
    return items.filter(is_kept)


def to_lists(items: pl.DataFrame, row_count: int, texts: pl.Series) -> pl.Series:
    """Invert `to_items`. A row without items is an empty list."""
    offsets = np.concatenate([[0], count_items(items, row_count).to_numpy().cumsum()])
    values = texts[items["text"]].to_arrow(compat_level=_VIEWS)
    return pl.Series(pa.LargeListArray.from_arrays(offsets, values))


def encode_texts(texts: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """Return uint32 codes and their dictionary. An Enum has both already."""
    if isinstance(texts.dtype, pl.Enum) and not texts.has_nulls():
        return texts.to_physical().to_numpy().astype(np.uint32, copy=False), texts.dtype.categories
    encoded = texts.cast(pl.String).fill_null("").to_arrow(compat_level=_VIEWS).dictionary_encode()
    return encoded.indices.to_numpy().view(np.uint32), pl.Series(encoded.dictionary)


def split_cells(
    column: pl.Series, separators: Sequence[str], wrapped_pattern: str = "", is_single: bool = False
) -> pl.Series:
    """Return a column as lists of text, splitting plain cells at each of `separators`.

    A list's only element is split too if it matches `wrapped_pattern`. With `is_single`, a cell is one value
    even if it looks like a printed list or like `null`.
    """
    lists, is_list = column, column.is_not_null()
    if column.dtype != pl.List:
        cells = _prepare_cells(column, is_single)
        is_list = match_regex(cells, _PRINTED) & (not is_single)
        is_quoted = ~is_list & match_regex(cells, '"') & (bool(separators) and len(separators[0]) == 1)
        # With no other separator, padding or empty item, a split at the first separator is enough.
        first, *others = map(pl.escape_regex, [*separators, _JOINER])
        irregular = "|".join([*others, rf"{first}(\s|{first}|$)", rf"(^|\s){first}"])
        if not (is_list | is_quoted | match_regex(cells, irregular)).any():
            return cells.replace("", None).str.split([*separators, _JOINER][0])
        joined = cells.str.replace_many([*separators, _JOINER], [_JOINER], leftmost=True)
        joined = map_where(cells, is_quoted, partial(_join_quoted, separators), joined)
        is_simple = is_list & match_regex(cells, _SIMPLY_PRINTED)  # these need no parser
        joined = replace_where(joined, is_simple, lambda: cells.str.replace_all("^..|..$|., .", _JOINER))
        joined = map_where(cells, is_list & ~is_simple, _join_printed, joined)
        lists = joined.str.split(_JOINER).list.eval(pl.element().str.strip_chars())
        lists = lists.list.filter(pl.element() != "")
    if not wrapped_pattern or not (is_wrapped := is_list & _match_only_item(lists, wrapped_pattern)).any():
        return lists
    lists = lists.cast(pl.List(pl.String))
    return replace_where(lists, is_wrapped, split_cells(lists.list.first(), separators))


def _match_only_item(lists: pl.Series, pattern: str) -> pl.Series:
    is_single = (lists.list.len() == 1).fill_null(False)
    matches = match_regex(lists.filter(is_single).list.first().cast(pl.String), pattern)
    return is_single.scatter(is_single.arg_true(), matches)


def _prepare_cells(column: pl.Series, is_single: bool = False) -> pl.Series:
    """Return trimmed text with HTML entities decoded, and "" for a placeholder."""
    cells = column.cast(pl.String).str.strip_chars()
    is_placeholder = match_regex(cells, _PLACEHOLDER) | cells.is_in(text.NULL_MARKERS[1:]) & (not is_single)
    return text.unescape_entities(replace_where(cells, is_placeholder, ""))


def _join_quoted(separators: Sequence[str], cell: str) -> str:
    """Split as Flickr's tag box does, `"new york" bridge`, and join with the unit separator."""
    pattern, parts = "|".join(map(re.escape, separators)), cell.split('"')
    parts[::2] = [re.sub(f" *({pattern}) *", _JOINER, part) for part in parts[::2]]
    try:
        return _JOINER.join(next(csv.reader(['"'.join(parts)], delimiter=_JOINER, strict=True)))
    except csv.Error:
        return re.sub(pattern, _JOINER, cell)


def _join_printed(cell: str) -> str:
    """Return the items of a printed list, joined with the unit separator; INVALID if it is not whole."""
    body = "" if cell == "character(0)" else re.sub(r"^[a-z]*.", "", cell[:-1], count=1).strip()
    items, index = [], 0
    while index < len(body) and (match := _ITEM.match(body, index)):
        quoted, bare, index = match[1], (match[2] or "").strip(), match.end()
        if bare.startswith(("...", ":", "{")):  # NumPy's abbreviation, or an unparsed object
            return INVALID
        if quoted:
            is_plain = quoted[0] in "'\"" and "\\" not in quoted
            items.append(quoted[1:-1] if is_plain else text.get_item_text(text.parse_literal(quoted)) or "")
        elif bare not in text.NULL_MARKERS:
            items.append(bare)
    is_whole = index == len(body) and cell.endswith({"[": "]", "{": "}"}.get(cell[0], ")"))
    return _JOINER.join(items) if is_whole else INVALID


def extract_list_features(column: pl.Series) -> text.Columns:
    """Return the row masks from which `value_formats` chooses a column's separator and encoding."""
    if column.dtype == pl.List:
        lengths, is_wrapped = column.list.len().fill_null(0), _match_only_item(column, r"\pL *, +\pL| .* ")
        return {"filled": lengths > 0, "list": lengths > 0, "multiple": lengths > 1, "wrapped": is_wrapped}
    cells = _prepare_cells(column)
    if (is_printed := match_regex(cells, _PRINTED)).any():
        listed = extract_list_features(split_cells(replace_where(column, ~is_printed, None), ()))
        plain = extract_list_features(replace_where(column, is_printed, None))
        return plain | listed | {"filled": plain["filled"] | listed["filled"]}
    features, sizes = match_patterns(cells, _RARE_FEATURES), cells.str.len_bytes()
    features |= {"filled": sizes > 0, "not ascii": sizes > cells.str.len_chars()}
    features["any space"] = match_regex(cells, " ")
    if cells.str.contains_any(['"', "="]).any():  # marks inside quotes and machine tags separate nothing
        cells = cells.str.replace_all(r'"[^"]*"|[A-Za-z]\w*:[A-Za-z]\w*=\S*', "x")
    patterns = {name: f"[{characters}]" for name, characters in MARKS.items()}
    marks = {"comma": match_regex(cells, patterns.pop("comma"))}
    features |= marks | match_patterns(cells, patterns | {"hierarchy": r"\|[^|]*,[^|]*\|"})
    cells = replace_where(cells, pl.DataFrame(features).select(*MARKS).max_horizontal(), None)
    marked = cells.filter(cells.str.contains_any([*UNLISTED_SEPARATORS])).str.join().item()
    joiners = [each for each in UNLISTED_SEPARATORS if each in marked]
    patterns = {f"joined {each}": r"(\pL[^X]*X *){2}\pL".replace("X", re.escape(each)) for each in joiners}
    return features | match_patterns(cells, _UNSEPARATED_FEATURES | patterns)


class TagFormat(NamedTuple):
    separators: tuple[str, ...]
    """Empty if a cell is one tag."""
    is_url_encoded: bool
    wrapped_pattern: str = WRAPPED


def infer_tag_format(counts: Counter[str], configured: tuple[str, ...], dialect: str = "") -> TagFormat:
    """`dialect` is flickr, exiftool, single (the column is named like `tag`), or empty."""
    has_escapes = counts["utf8 escape"] > 0 or (counts["escape"] > 0 and not counts["any space"])
    is_url_encoded = has_escapes and not counts["not ascii"]
    if not (dialect or counts["multiple"]) and 2 * counts["wrapped"] > max(counts["filled"], 2):
        if not configured:
            raise _create_separator_error("the mark inside each list's only element")
        return TagFormat(configured, is_url_encoded, ".")
    if dialect == "single":
        return TagFormat(_infer_single_separators(counts, configured), is_url_encoded)
    is_configured = configured and (dialect != "flickr" or counts["configured separator"])
    separators = configured if is_configured else _infer_separators(counts, dialect)
    return TagFormat(separators, is_url_encoded, "" if dialect == "flickr" else WRAPPED)


def _get_separators(name: str) -> tuple[str, ...]:
    """Return a class's characters, and those of the classes that are even less likely to be inside a tag."""
    names = name, *(_PUNCTUATION[1:] if name in _PUNCTUATION else ()), "tab", "newline"
    return tuple(dict.fromkeys("".join(map(SEPARATORS.__getitem__, names))))


def _infer_separators(counts: Counter[str], dialect: str) -> tuple[str, ...]:
    best, second = sorted(MARKS, key=counts.__getitem__, reverse=True)[:2]
    if 2 * counts["hash"] > counts["filled"] - counts["list"]:
        return ("#", *_get_separators("comma"))
    if dialect == "exiftool":
        return _get_separators("comma" if counts["comma"] else best)
    if dialect == "flickr" and counts["space"] > counts[best]:
        return _get_separators("space")
    if counts[best]:
        is_hierarchy = best == "bar" and 50 * counts["hierarchy"] > counts[best]
        if is_hierarchy or (second in _PUNCTUATION and 4 * counts[second] > counts[best]):
            raise _create_separator_error(repr(MARKS[best][0]), repr(MARKS[second][0]))
        if counts["space"] > 3 * counts[best] + counts["list"]:
            raise _create_separator_error(repr(MARKS[best][0]), "' '")
        return _get_separators(best)
    _reject_unlisted_separator(counts)
    if counts["space"] <= counts["list"]:  # beside lists, a lone string is one tag
        return _get_separators("comma")
    # Flickr's API separates clean tags with spaces. With capitals, "New York" may as well be one tag.
    if (counts["capital"] and not counts["quoted"]) or counts["list"]:
        raise _create_separator_error("' '")
    return _get_separators("space")


def _infer_single_separators(counts: Counter[str], configured: tuple[str, ...]) -> tuple[str, ...]:
    """Return no separator, unless the cells are lists after all."""
    filled, best = counts["filled"], max(MARKS, key=counts.__getitem__)
    if 3 * counts["configured separator"] > filled > 0:
        return configured
    if 4 * max(counts[best], counts["hash list"]) >= 3 * filled > 0 or 2 * counts["list"] > filled:
        return _infer_separators(counts, "")
    if 3 * counts[best] > filled or 2 * counts["three words"] > filled:
        raise _create_separator_error(repr(MARKS[best][0] if counts[best] else " "))
    _reject_unlisted_separator(counts)
    return ()


def _reject_unlisted_separator(counts: Counter[str]) -> None:
    for character in UNLISTED_SEPARATORS:
        if 2 * counts[f"joined {character}"] > counts["filled"]:
            raise _create_separator_error(repr(character))


def _create_separator_error(first: str, second: str = "nothing") -> InputError:
    return InputError(f"cannot tell whether {first} or {second} separates the tags; {SEPARATOR_ADVICE}")


def infer_group_separators(counts: Counter[str], tag_separators: Sequence[str]) -> Sequence[str]:
    if marks := [name for name in MARKS if counts[name]]:
        shared = [name for name in marks if MARKS[name][0] in tag_separators[:1]]
        return MARKS[max(shared or marks, key=counts.__getitem__)]
    if counts["configured separator"] or (counts["space"] and " " in tag_separators[:1]):
        return tag_separators
    return SEPARATORS["space" if counts["ids"] else "comma"]
