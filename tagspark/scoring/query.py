"""A query, with its tags cleaned as the corpus's were."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tagspark.cleaning import Cleaning, clean_tag, clean_tags
from tagspark.errors import InputError, unknown

# Scores hold products of weights, which must stay within floating-point range.
MIN_WEIGHT, MAX_WEIGHT = 1e-30, 1e30
CONTEXT_FIELDS = ("title", "description", "taken_at", "posted_at", "latitude", "longitude")
_REQUIRED_COLUMNS = ("query_id", "tags")
_OPTIONAL_COLUMNS = ("user_id", "weights", "exclude", "prefix", *CONTEXT_FIELDS, "photo_id", "history")
QUERY_COLUMNS = (*_REQUIRED_COLUMNS, *_OPTIONAL_COLUMNS)
_TAG_SEPARATOR = re.compile(r",(?!(?<=\d,)\d{3}\b)")
_NULLABLE_TYPES = (float, datetime, np.floating, np.datetime64)
_HISTORY_FIELDS = ("tags", *CONTEXT_FIELDS, "photo_id")


class PhotoContext(NamedTuple):
    """What is known of a photo besides its tags. Times are epoch seconds, and an unknown number is NaN."""

    title: str = ""
    description: str = ""
    taken_at: float = math.nan
    posted_at: float = math.nan
    latitude: float = math.nan
    longitude: float = math.nan
    photo_id: str = ""


class HistoryPhoto(NamedTuple):
    spellings: dict[str, str]
    """By clean tag."""
    context: PhotoContext = PhotoContext()


@dataclass(frozen=True, slots=True)
class Mask:
    """The query user's photos to treat as unseen, for the systems other than `ranked`."""

    since: float = math.inf
    """Mask every photo of this time or later."""
    private: bool = False


@dataclass(frozen=True, slots=True)
class Query:
    user_id: str | None
    input_tags: dict[str, float]
    """Each clean tag's weight."""
    query_id: str = ""
    excluded_tags: tuple[str, ...] = ()
    prefix: str = ""
    context: PhotoContext = field(default=PhotoContext())
    history: tuple[HistoryPhoto, ...] = ()
    """Photos newer than the model, oldest first."""
    mask: Mask | None = None
    ground_truth_tags: frozenset[str] = frozenset()
    """For tuning. No scorer reads them."""


def parse_query(cleaning: Cleaning, row: Mapping[str, Any]) -> Query:
    """Return the query for a row of `schemas.QUERIES` or `schemas.LABELLED_QUERIES`.

    Any value but `tags` may be missing. A repeated tag counts once, with its larger weight.
    """
    tags, weights = row["tags"] or (), row.get("weights")
    if not weights:
        input_tags = dict.fromkeys(clean_typed_tags(tags, cleaning), 1.0)
    elif len(weights) == len(tags) and all(map(_is_valid_weight, weights)):
        input_tags = {}
        for text, weight in zip(tags, weights, strict=True):
            for tag in clean_typed_tags([text], cleaning):
                input_tags[tag] = max(float(weight), input_tags.get(tag, 0.0))
    else:
        raise InputError(
            f"give one positive weight, from {MIN_WEIGHT} to {MAX_WEIGHT}, "
            f"for each of the {len(tags)} tags, not {list(weights)}"
        )
    history = (_parse_history_entry(cleaning, entry) for entry in row.get("history") or ())
    return Query(
        user_id=row.get("user_id"),
        input_tags=input_tags,
        query_id=row.get("query_id", ""),
        excluded_tags=tuple(clean_typed_tags(row.get("exclude") or (), cleaning)),
        prefix=clean_tag(_parse_text(row, "prefix"), cleaning),
        context=_parse_context(row),
        history=tuple(photo for photo in history if photo.spellings or photo.context.photo_id),
        mask=Mask(**row["mask"]) if row.get("mask") else None,
        ground_truth_tags=frozenset(row.get("ground_truth_tags", ())),
    )


def parse_tag_list(tags: Any, name: str) -> list[str]:
    """Return `tags` as a list. `name` is the argument, for the error message."""
    if isinstance(tags, str):
        raise InputError(f"{name} must be a list of tags, such as [{tags!r}], not one string")
    items = to_list(tags)
    if invalid := [tag for tag in items if not isinstance(tag, str)]:
        raise InputError(f"{name} must be a list of strings, and {invalid[0]!r} is not one")
    return items


def clean_typed_tags(typed_tags: Iterable[str | None], cleaning: Cleaning) -> dict[str, str]:
    """Like `clean_tags`, but people type `dog,park` for two tags.

    A comma in `10,000` or in a plain tag separates nothing.
    """
    parts = (
        part
        for text in filter(None, typed_tags)
        for part in (_TAG_SEPARATOR.split(text) if "," in text and cleaning != "plain" else (text,))
    )
    return clean_tags(parts, cleaning)


def to_list(value: Any) -> list[Any]:
    return [] if _is_missing(value) else list(value) if isinstance(value, Iterable) else [value]


def format_id(value: object) -> str | None:
    """Return a user's or photo's id as text. pandas stores integers with nulls as floats."""
    if _is_missing(value):
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def match_query_columns(column_names: Sequence[str]) -> dict[str, str]:
    """Return the actual name of each of the `QUERY_COLUMNS` that a table has, in any case."""
    names = {name.lower(): name for name in column_names}
    # With the users under another name, every query would silently be anonymous.
    required = [*_REQUIRED_COLUMNS, *(["user_id"] if names.keys() - QUERY_COLUMNS else [])]
    if missing := [name for name in required if name not in names]:
        raise InputError(
            f"the queries have no column {missing[0]}; their columns are {', '.join(column_names)}"
        )
    return {name: names[name] for name in QUERY_COLUMNS if name in names}


def _parse_history_entry(cleaning: Cleaning, entry: Any) -> HistoryPhoto:
    entry = entry if isinstance(entry, Mapping) else {"tags": entry}
    for name in entry.keys() - _HISTORY_FIELDS:
        raise unknown("field of a history entry", str(name), _HISTORY_FIELDS)
    tags = parse_tag_list(entry.get("tags"), "the tags of a history entry")
    return HistoryPhoto(clean_typed_tags(tags, cleaning), _parse_context(entry))


def _parse_context(row: Mapping[str, Any]) -> PhotoContext:
    latitude, longitude = _parse_degrees(row, "latitude", 90), _parse_degrees(row, "longitude", 180)
    if math.isnan(latitude) != math.isnan(longitude):
        raise InputError("give both latitude and longitude, or neither")
    if latitude == longitude == 0:  # What a camera without a GPS fix writes.
        latitude = longitude = math.nan
    texts = _parse_text(row, "title"), _parse_text(row, "description")
    times = parse_time(row, "taken_at"), parse_time(row, "posted_at")
    return PhotoContext(*texts, *times, latitude, longitude, format_id(row.get("photo_id")) or "")


def _is_missing(value: object) -> bool:
    """NaN, NaT and NA are the nulls of NumPy and pandas."""
    if value is None or isinstance(value, str):
        return not value
    return bool(value != value) if isinstance(value, _NULLABLE_TYPES) else type(value).__name__ == "NAType"


def _parse_text(row: Mapping[str, Any], name: str) -> str:
    if _is_missing(value := row.get(name)):
        return ""
    if not isinstance(value, str):
        raise InputError(f"{name} must be text, not {value!r}")
    return value


def parse_time(row: Mapping[str, Any], name: str) -> float:
    """A time without a zone is UTC, as in a dump."""
    if _is_missing(value := row.get(name)):
        return math.nan
    try:
        if not isinstance(time := value, datetime):
            text: Any = value if isinstance(value, Real) else str(value)  # Digits can pass for a date.
            time = datetime.fromisoformat(text)
    except ValueError, TypeError:
        raise InputError(f"{name} must be a datetime or an ISO 8601 time, not {value!r}") from None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _parse_degrees(row: Mapping[str, Any], name: str, limit: int) -> float:
    if _is_missing(value := row.get(name)):
        return math.nan
    if not (isinstance(value, (float, Real)) and -limit <= value <= limit):  # type: ignore[operator]
        raise InputError(f"{name} must be a number from -{limit} to {limit}, not {value!r}")
    return float(value)


def _is_valid_weight(weight: object) -> bool:
    return isinstance(weight, Real) and MIN_WEIGHT <= float(weight) <= MAX_WEIGHT
