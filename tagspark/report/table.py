"""A table that renders as HTML, terminal text and CSV."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from tabulate import tabulate

from tagspark.storage.spreadsheet import write_csv

format_percent = "{:.1%}".format


@dataclass(frozen=True)
class Table:
    name: str
    """The stem of the CSV file's name."""
    title: str
    rows: Sequence[Mapping[str, Any]]
    """The first column is the row header. A missing or null value is an empty cell."""
    note: str = ""
    formatters: Mapping[str, Callable[[Any], str]] = field(default_factory=dict)
    """By column. Without one, a float gets three decimals."""
    highlighted_columns: Sequence[str] = ()
    """The columns whose maximum is bold in HTML."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row))

    def format_cell(self, row: Mapping[str, Any], column: str) -> str:
        value = row.get(column)
        return "" if pd.isna(value) else self.formatters.get(column, _format_value)(value)

    def is_highlighted(self, row: Mapping[str, Any], column: str) -> bool:
        if column not in self.highlighted_columns or not row.get(column):
            return False
        return row[column] == max(other.get(column) or 0 for other in self.rows)

    def to_text(self) -> str:
        columns = self.columns
        cells = [[self.format_cell(row, column) for column in columns] for row in self.rows]
        alignment = ["left"] + ["right"] * (len(columns) - 1)
        return tabulate(cells, columns, disable_numparse=True, colalign=alignment)

    def to_csv(self) -> bytes:
        # The object dtype keeps an integer column with a null from being cast to float.
        return write_csv(pd.DataFrame(list(self.rows), columns=self.columns, dtype=object))


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
