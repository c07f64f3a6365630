"""What parsing found in a source, besides its records. It adds up, so no batch boundary affects a schema."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import msgspec
import polars as pl

from tagspark.dumps.fields import TIME_ROLES, FieldMatcher, normalize_name
from tagspark.dumps.readers.flickr import Page
from tagspark.dumps.values import flags, lists, text, times

EXAMPLE_COUNT = 3


class Profile(msgspec.Struct, omit_defaults=True):
    """The names of a table's columns and the counts of their cells' features; never a cell's value."""

    path: str = ""
    """The first of its files, for messages."""
    is_sparse: bool = False
    """Whether a record may omit a field, as in JSON."""
    row_count: int = 0
    names: set[str] = set()
    counts: dict[str, dict[str, int]] = {}
    """By normalised column name and feature. Zeros are omitted."""
    schemas: set[bytes] = set()
    """Those that its rows were parsed with, as JSON."""

    def get_counts(self, *columns: str) -> Counter[str]:
        return sum((Counter(self.counts.get(normalize_name(name))) for name in columns), Counter())

    def get_names(self) -> dict[str, str]:
        """Return one spelling of each field name, by its normalised name."""
        return {normalize_name(name): name for name in sorted(self.names)}


class ParseStats(msgspec.Struct, omit_defaults=True):
    counts: dict[str, int] = {}
    examples: dict[str, list[str]] = {}
    """A few for each counter that has a notice."""
    line_counts: dict[int, int] = {}
    """By split index; they turn a split's line into the file's."""
    profiles: dict[str, Profile] = {}
    """By layout: the dialect and the id, tag and privacy columns, joined by tabs."""
    pages: list[Page] = []

    def add_count(self, name: str, count: int = 1, example: str = "") -> None:
        self.counts[name] = self.counts.get(name, 0) + count
        if example and len(examples := self.examples.setdefault(name, [])) < EXAMPLE_COUNT:
            examples.append(example)


def group_values[Key, Value](pairs: Iterable[tuple[Key, Value]]) -> dict[Key, list[Value]]:
    groups: dict[Key, list[Value]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def sum_stats(values: Sequence[Any]) -> Any:
    """Add up one or more Profiles or ParseStats by field. Of texts and flags, the first true one stays."""
    match first := values[0]:
        case msgspec.Struct():
            return type(first)(*map(sum_stats, zip(*map(msgspec.structs.astuple, values), strict=True)))
        case dict():
            return sum_by_key(chain.from_iterable(map(dict.items, values)))
        case set() | list():
            return type(first)(chain.from_iterable(values))
    return next(filter(None, values), first) if isinstance(first, bool | str) else sum(values)


def sum_by_key[Key, Value](pairs: Iterable[tuple[Key, Value]]) -> dict[Key, Value]:
    return {key: sum_stats(group) for key, group in group_values(pairs).items()}


def extract_features(name: str, column: pl.Series, roles: set[str], matcher: FieldMatcher) -> text.Columns:
    """Return the mask of the cells that have each feature. `roles` are those of the table's layout."""
    features: text.Columns = {}
    if matcher.is_tags(name) or matcher.has_role(name, "groups", "exclude"):
        features |= lists.extract_list_features(column)
        if matcher.separators and column.dtype == pl.String:
            features["configured separator"] = column.str.contains_any(list(matcher.separators))
    if matcher.has_role(name, *TIME_ROLES):
        features |= times.extract_time_features(column)
    if kind := matcher.get_flag_kind(name):
        features |= flags.extract_flag_features(column, kind)
    if matcher.has_role(name, "deleted"):
        features["deleted level"] = flags.match_cells(column, flags.SET)
    if matcher.has_role(name, "url") and not roles >= {"photo_id", "user_id"}:
        features["flickr page"] = text.match_regex(text.to_text(column), r"flickr\.com/photos/")
    if matcher.get_roles(name) or matcher.is_ignored(name) or column.dtype == times.TIMESTAMP:
        return features
    patterns = {level: rf"(?i)^\s*({words})\s*$" for level, words in flags.LEVELS.items()}
    patterns["nsid"], texts = f"^{text.NSID}$", text.to_text(column)
    if "tags" not in roles:
        is_tag_name = re.search("(?<!machine)tag|keyword", name)
        patterns["multiple"] = r"[,;|\s\x00]" if is_tag_name else r"^\pL[\pL ]*([,;|\x00][\pL ]+)+$"
    return text.match_patterns(texts, patterns) | {"filled": texts != ""}
