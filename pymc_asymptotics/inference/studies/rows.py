"""Choosing what to show of a table indexed by `n` and `variable`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_asymptotics.display.plots.curves import Chart, plot_charts
from pymc_asymptotics.fitting import options

SHOWN_ROWS, MOST_TICKS = 18, 6


def chosen_rows(
    table: pd.DataFrame, var_names: Sequence[str] | None, default: Sequence[str]
) -> list[tuple[str, pd.DataFrame]]:
    """Each element's rows, by `n`; `var_names` may name variables or single elements."""
    labels = list(table.index.unique("variable"))
    if var_names is None:
        labels = [label for label in labels if label in default]
    else:
        known = [*labels, *dict.fromkeys(label.partition("[")[0] for label in labels)]
        wanted = options.names("var_names", var_names, known)
        labels = [label for label in labels if label in wanted or label.partition("[")[0] in wanted]
    return [(label, table.xs(label, level="variable")) for label in labels]


def furthest(table: pd.DataFrame, badness: pd.Series, words: str) -> tuple[str, pd.DataFrame]:
    """A caption, and the rows of the elements that end worst, each with its sizes together."""
    sizes, last = table.index.unique("n"), badness.loc[table.index.unique("n")[-1]]
    count = max(SHOWN_ROWS // len(sizes), 1)
    caption, labels = "", last.index
    if len(last) > count:
        caption = f"The {count} of {len(last):,} elements {words} at n = {sizes[-1]:,}"
        labels = last.fillna(np.inf).nlargest(count).index
    rows = pd.MultiIndex.from_product([labels, sizes], names=["variable", "n"])
    return caption, table.swaplevel().loc[rows]


def without_blanks(table: pd.DataFrame) -> pd.DataFrame:
    """Without empty rows and columns, and with nothing shown for what does not apply."""
    table = table.dropna(how="all").dropna(axis=1, how="all")
    return table.astype(object).where(table.notna(), None)


def plot_against_n(charts: Sequence[Chart], sizes: Sequence[int], **kwargs: Any) -> Any:
    """With the sizes themselves as ticks, where a log axis would have powers of ten."""
    grid, ticks = plot_charts(charts, **kwargs), sizes[:: -(-len(sizes) // MOST_TICKS)]
    for panel, chart in enumerate(charts):
        if chart.x_label == "n":
            axes = grid.get_viz("plot", panel=panel)
            axes.set_xticks(ticks, [f"{n:,}" for n in ticks])
            axes.set_xticks([], minor=True)
    return grid
