"""The result of `normality_path`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_asymptotics.display.panel import Displayed, Panel, Status
from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.display.words import listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.studies.rows import (
    chosen_rows,
    furthest,
    plot_against_n,
    without_blanks,
)

CLOSE = 0.05  # a total-variation distance below which no probability is off by more
LINES = {
    "marginal": "distance",
    "joint": "joint_distance",
    "marginal, log or logit scale": "transformed_distance",
}


@dataclass(frozen=True, repr=False, eq=False)
class NormalityPath(Displayed):
    """How the posterior nears the Bernstein-von Mises normal as the data grow.

    Attributes
    ----------
    table : pandas.DataFrame
        Indexed by `n` and `variable`. `mode`, `median` and `sd` are the posterior's, and `mle` and
        `se` the likelihood's. `distance` is the total variation between the marginal posterior and
        N(mle, se ** 2); `transformed_distance` is the same on the log or logit scale, and
        `joint_distance` for all parameters together.
    findings : tuple of Finding
        The sizes at which something could not be computed, and why.
    """

    table: pd.DataFrame
    findings: tuple[Finding, ...]

    def plot(self, var_names: Sequence[str] | None = None, **kwargs: Any) -> Any:
        """Draw the distances against n, and return an ArviZ `PlotCollection`.

        By default there is a panel for each of the nine elements that end furthest from normal.
        """
        sizes, charts = list(self.table.index.unique("n")), []
        worst = self.table.loc[sizes[-1], "distance"].fillna(1).nlargest(9).index
        for label, rows in chosen_rows(self.table, var_names, list(worst)):
            series = {
                words: Series(rows.index, rows[column], "both")
                for words, column in LINES.items()
                if column == "distance" or rows[column].notna().any()
            }
            series[f"{CLOSE}"] = Series(sizes, [CLOSE] * len(sizes), "guide")
            top = 1.1 * np.nanmax([CLOSE, *rows[[*LINES.values()]].max()])
            charts.append(Chart(label, "n", "distance from normal", series, "x", (0, top)))
        return plot_against_n(charts, sizes, **kwargs)

    def _panel(self) -> Panel:
        distances = self.table["distance"].unstack().dropna(axis=1, how="all")
        worst = distances.fillna(1).max(axis=1)
        largest, far = worst.index[-1], worst.index[~(worst < CLOSE)]
        limit = f"within {CLOSE} of its limiting normal in total variation"
        if close := largest not in far:
            first = worst.index[worst.index > max(far, default=0)][0]
            verdict = f"From n = {first:,}, every marginal is {limit}."
        else:
            names = distances.columns[~(distances.loc[largest] < CLOSE)]
            verdict = f"Even at n = {largest:,}, not every marginal is {limit}"
            verdict += f": see {listing(names)}." if len(names) else "."
        caption, table = furthest(self.table, self.table["distance"], "furthest from normal")
        table = without_blanks(table.drop(columns=["mode", "se"]))
        status: Status = "ok" if close and not self.findings else "caution"
        return Panel(
            "Path to normality", status, verdict, self.findings, tables=((caption, table),)
        )
