"""Times, from epochs in any unit or from written dates. A time without an offset is taken as UTC."""

import re
import warnings
from collections import Counter
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, NamedTuple

import polars as pl
lazy import dateutil.parser

from tagspark.dumps.values import text
from tagspark.dumps.values.text import match_regex, replace_where, to_numbers
from tagspark.errors import InputError

TIMESTAMP = pl.Datetime("us", "UTC")

_MIN_TIME, _MAX_TIME = (datetime(year, 1, 1, tzinfo=UTC).timestamp() * 1e6 for year in (1800, 2200))
_NO_YEAR = datetime(4, 1, 1)  # out of range
_EXCEL_EPOCH_DAYS = 25_569
_CALENDAR_NUMBER = r"^((?:18|19|20)\d\d)(?:(0[1-9]|1[0-2])(?:([0-3]\d)(?:(\d\d)(\d\d)(\d\d)?)?)?)?(?:\.0)?$"
_NUMERIC_DATE = r"^(\d\d?)([/.-]) ?(\d\d?)[/.-] ?\d\d"
_CLOCK = r"(?i)^\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m|z|[+-][\d:]+)?$"
_ISO_TIME_FORMATS = (" %H:%M:%S%.f", "T%H:%M:%S%.f", "T%H:%M:%S%.f%#z", " %H:%M:%S%.f%#z", " %H:%M", "")


class TimeFormat(NamedTuple):
    """The choices that a single value cannot settle."""

    numbers: Literal["epoch", "calendar", "excel"]
    """`calendar` is YYYY, YYYYMM or YYYYMMDD, with an optional HHMMSS."""
    is_day_first: bool

    def describe(self, counts: Counter[str]) -> str:
        """Name the commonest form of the cells, from the `counts` of their features."""
        order = "day-first" if self.is_day_first else "month-first"
        forms = {"timestamp": "timestamp", "iso": "ISO 8601", "number": self.numbers, "day or month": order}
        default = "written date" if counts else "epoch or ISO 8601"
        return forms.get(max("other", *forms, key=counts.__getitem__), default)


def extract_time_features(column: pl.Series) -> dict[str, pl.Series]:
    """Return the row masks whose counts `infer_time_format` takes."""
    if column.dtype == TIMESTAMP:
        return dict.fromkeys(("filled", "timestamp"), column.is_not_null())
    texts = text.trim_text(column)
    numbers = to_numbers(texts)
    patterns = {"iso": r"^\d{4}-\d\d", "clock": _CLOCK, "calendar": _CALENDAR_NUMBER}
    features = text.match_patterns(texts, patterns)
    features["calendar"] &= ~numbers.is_between(1e8, 1e11)
    features |= {"filled": texts.is_not_null() & numbers.ne_missing(0), "number": numbers != 0}
    features["small"] = numbers.is_between(0, 1e5, "none")
    features["excel"] = numbers.is_between(18_264, 50_000, "none")  # 1950 to 2036
    if match_regex(texts, _NUMERIC_DATE).any():
        first, mark, second = texts.str.extract_groups(_NUMERIC_DATE).struct.unnest()
        first, second = to_numbers(first), to_numbers(second)
        features["day first"] = (first > 12) | (mark == ".") & (second <= 12)
        features |= {"month first": second > 12, "day or month": first != second}
    return features


def infer_time_format(counts: Counter[str], name: str, dates: str | None) -> TimeFormat:
    """`dates` is the setting `ingest.dates`."""
    problem, is_day_first = f"the times in the column {name!r}, like", dates == "day-first"
    if dates not in ("day-first", "month-first"):
        is_day_first = counts["day first"] > counts["month first"]
        minority, majority = sorted((counts["day first"], counts["month first"]))
        if counts["day or month"] and majority <= 20 * minority:
            advice = "give --set ingest.dates=day-first or --set ingest.dates=month-first"
            raise InputError(f"{problem} 01/02/2024, may have the day or the month first; {advice}")
    if 2 * counts["excel"] > counts["number"] and dates not in ("epoch", "excel"):
        advice = "give --set ingest.dates=excel or --set ingest.dates=epoch"
        raise InputError(f"{problem} 43617.5, may count a spreadsheet's days or seconds; {advice}")
    if 2 * counts["calendar"] > counts["number"] and dates != "epoch":
        return TimeFormat("calendar", is_day_first)
    return TimeFormat("excel" if dates == "excel" and counts["small"] else "epoch", is_day_first)


def parse_times(column: pl.Series, time_format: TimeFormat) -> tuple[pl.Series, pl.Series]:
    """Return the times, null where missing, unreadable or outside 1800 to 2200; and the unreadable mask."""
    if column.dtype == TIMESTAMP:
        microseconds, is_filled = column.cast(pl.Int64), column.is_not_null()
    else:
        texts = text.trim_text(column)
        texts = replace_where(texts, match_regex(texts, r"^(0000.00.00|(-?0+|-1)(\.0*)?$)"), None)
        numbers, is_filled = to_numbers(texts), texts.is_not_null()
        microseconds = _convert_numbers(numbers, time_format.numbers)
        written = replace_where(texts, numbers.is_not_null(), None)
        if time_format.numbers == "calendar":
            dates = texts.str.replace(_CALENDAR_NUMBER, "$1-$2-$3 $4:$5:$6").str.strip_chars_end("-: ")
            written = replace_where(written, match_regex(texts, _CALENDAR_NUMBER), dates)
        if written.count():
            microseconds = microseconds.fill_null(_parse_written(written, time_format.is_day_first))
    is_valid = microseconds.is_between(_MIN_TIME, _MAX_TIME).fill_null(False)
    return replace_where(microseconds, ~is_valid, None).cast(TIMESTAMP), is_filled & ~is_valid


def _convert_numbers(numbers: pl.Series, kind: str) -> pl.Series:
    """Return int64 microseconds. The unit of an epoch follows from its magnitude."""
    if kind == "excel":
        numbers = ((numbers - _EXCEL_EPOCH_DAYS) * 86_400).round()
    unit: Any = pl.when(numbers.abs() < 1e11).then(1e6).when(numbers.abs() < 1e14).then(1e3)
    unit = unit.when(numbers.abs() < 1e16).then(1).otherwise(1e-3)
    microseconds = pl.when(kind != "calendar").then(unit * numbers)
    return pl.select(microseconds.round().cast(int, strict=False)).to_series()


def _parse_written(texts: pl.Series, is_day_first: bool) -> pl.Series:
    """Return int64 microseconds. Common formats are rewritten as ISO 8601; dateutil parses the rest."""
    if not texts.str.contains(r"^\d{4}-[^(GU]*$").all():
        order = "$3-$2-$1" if is_day_first else "$3-$1-$2"
        texts = texts.str.replace(r"^(\d\d?)[/.-] ?(\d\d?)[/.-] ?(\d{4})\b,?", order)
        texts = texts.str.replace(r"^(\d{4})[:/.](\d\d?)[:/.](\d\d?)\b", "$1-$2-$3")  # EXIF
        texts = texts.str.replace(r" *\([^()]*\)$", "")  # JavaScript's zone name
        texts = texts.str.replace(r"(?:GMT|UTC) ?([+-]\d)", "$1")  # dateutil inverts this sign, like POSIX
    microseconds, is_iso = pl.Series(dtype=pl.Int64).clear(len(texts)), match_regex(texts, r"^\d{4}-")
    for suffix in _ISO_TIME_FORMATS:
        if (rest := replace_where(texts, ~is_iso | microseconds.is_not_null(), None)).count():
            times = rest.str.to_datetime(f"%Y-%m-%d{suffix}", time_unit="us", strict=False)
            microseconds = microseconds.fill_null(times.cast(pl.Int64))
    texts = replace_where(texts, microseconds.is_not_null(), None)
    parsed = text.map_where(texts, texts.is_not_null(), partial(_parse_free_text, is_day_first))
    return microseconds.fill_null(parsed.cast(int))


def _parse_free_text(is_day_first: bool, cell: str) -> str | None:
    """Return microseconds as digits."""
    if len(cell) > 64 or not re.search(r"\d{4}|\d[/.-]\w+[/.-]\d\d", cell):
        return None
    is_day_first = is_day_first and re.match(_NUMERIC_DATE, cell) is not None
    try:
        with warnings.catch_warnings(action="ignore"):
            time = dateutil.parser.parse(cell, default=_NO_YEAR, dayfirst=is_day_first, tzinfos=_get_offset)
        return str(round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1e6))
    except ValueError, ArithmeticError:
        return None


def _get_offset(name: str | None, offset: int | None) -> int:
    """Reject zone abbreviations: CST names several zones, and dateutil would use this machine's."""
    if name and offset is None:
        raise ValueError(name)
    return offset or 0
