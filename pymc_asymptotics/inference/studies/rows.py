"""Choosing what to show of a table indexed by `n` and `variable`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pymc_asymptotics.display.cells import MAX_ROWS
from pymc_asymptotics.inference import options


def chosen_rows(
    table: pd.DataFrame, var_names: Sequence[str] | None, most: int
) -> list[tuple[str, pd.DataFrame]]:
    """Each element's rows, by `n`; `var_names` may name variables or single elements."""
    labels = list(table.index.unique("variable"))
    if var_names is not None:
        known = [*labels, *dict.fromkeys(label.partition("[")[0] for label in labels)]
        wanted = options.names("var_names", var_names, known)
        labels = [label for label in labels if label in wanted or label.partition("[")[0] in wanted]
    return [
        (label, table.xs(label, level="variable"))
        for label in labels[: most if var_names is None else None]
    ]


def furthest(table: pd.DataFrame, badness: pd.Series, words: str) -> tuple[str, pd.DataFrame]:
    """A caption and a table that fits a display: every size of the elements that end worst."""
    sizes, labels = table.index.unique("n"), table.index.get_level_values("variable")
    last = badness.loc[sizes[-1]]
    count = max(MAX_ROWS // len(sizes), 1)
    if len(last) <= count:
        return "", table
    caption = f"The {count} of {len(last):,} elements {words} at n = {sizes[-1]:,}"
    return caption, table[labels.isin(last.fillna(np.inf).nlargest(count).index)]
