"""CSV in which users' text stays text: a spreadsheet would run a cell such as `=1+1` as a formula."""

import re

lazy import pandas as pd
lazy import polars as pl

# Apostrophes before the sign get one more too, so that `unescape_formulas` is an exact inverse.
FORMULA_START = r"^('*[\t\r\n ]*[=+\-@＝＋－＠]|'*[\t\r])"
"""Matches text that needs an apostrophe in front. Python, Rust and Java read it alike."""


def escape_formula[Cell](cell: Cell) -> Cell | str:
    return f"'{cell}" if isinstance(cell, str) and re.match(FORMULA_START, cell) else cell


def unescape_formulas(texts: pl.Series) -> pl.Series:
    """Return the texts as they were before `escape_formula`."""
    return texts.str.replace(FORMULA_START.replace("^", "^'"), "$1")


def write_csv(frame: pd.DataFrame) -> bytes:
    """Return the frame as escaped CSV, without its index. The byte-order mark marks it as UTF-8 for Excel."""
    safe = frame.reset_index(drop=True).rename(columns=escape_formula)
    for index, (_, column) in enumerate(safe.items()):
        if column.dtype.kind == "O":
            safe.isetitem(index, pd.Series(map(escape_formula, column), dtype=object))
    return safe.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig")
