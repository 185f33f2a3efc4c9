"""Tables as short grids of strings, for both renderers."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd

from pymc_asymptotics.display.words import DIGITS, digits_to_tell_apart, format_number

MAX_ROWS = 30
ROWS_AT_EACH_END = 10
GAP = "..."
INTERVAL_COLUMNS = ("estimate", "lower", "upper")
LOG_COLUMNS = ("logp", "aic", "bic")  # read by their differences
OPTIONAL_COLUMNS = ("statistic", "df", "F", "df_denominator", "p_value")  # blank where undefined


@dataclass(frozen=True)
class Cells:
    """The visible part of a table; the first `label_columns` columns are its index."""

    header: list[str]
    rows: list[list[str]]
    label_columns: int
    footer: str


def table_cells(table: pd.DataFrame) -> Cells:
    """Format a table, touching only the rows that will be seen."""
    header = ["" if name is None else str(name) for name in table.index.names]
    header += [str(column) for column in table.columns]
    if len(table) <= MAX_ROWS:
        return Cells(header, _format_rows(table), table.index.nlevels, "")
    rows = [
        *_format_rows(table.head(ROWS_AT_EACH_END)),
        [GAP] * len(header),
        *_format_rows(table.tail(ROWS_AT_EACH_END)),
    ]
    footer = f"{2 * ROWS_AT_EACH_END} of {len(table):,} rows shown"
    return Cells(header, rows, table.index.nlevels, footer)


def _format_rows(table: pd.DataFrame) -> list[list[str]]:
    rows, ends = [], table.columns.isin(INTERVAL_COLUMNS)
    for label, *values in table.itertuples(name=None):
        labels = label if isinstance(table.index, pd.MultiIndex) else (label,)
        fine = digits_to_tell_apart([v for v in compress(values, ends) if isinstance(v, float)])
        cells = map(_format_cell, table.columns, values, np.where(ends, fine, DIGITS), strict=True)
        rows.append([*map(str, labels), *cells])
    return rows


def _format_cell(column: object, value: object, digits: int) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if not isinstance(value, float | np.floating):
        return "" if value is None else str(value)
    if column in OPTIONAL_COLUMNS and np.isnan(value):
        return ""
    return f"{value:.2f}" if column in LOG_COLUMNS else format_number(float(value), digits)
