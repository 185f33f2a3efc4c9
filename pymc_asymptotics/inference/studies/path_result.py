"""The result of `normality_path`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pymc_asymptotics.display.cells import format_names
from pymc_asymptotics.display.panel import Displayed, Panel, Status
from pymc_asymptotics.display.plots.curves import Chart, Series, plot_charts
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.studies.rows import chosen_rows, furthest

CLOSE = 0.05  # a total-variation distance below which no probability is off by more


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
        """Draw the distances against n, and return an ArviZ `PlotCollection`."""
        charts = []
        for label, rows in chosen_rows(self.table, var_names, 9):
            lines = {
                "natural scale": "distance",
                "log or logit scale": "transformed_distance",
                "joint": "joint_distance",
            }
            series = {
                k: Series(rows.index, rows[c], "both")
                for k, c in lines.items()
                if rows[c].notna().any()
            }
            charts.append(Chart(label, "n", "distance from normal", series, "x"))
        return plot_charts(charts, **kwargs)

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
            verdict += f": see {format_names(names)}." if len(names) else "."
        table = self.table.dropna(axis=1, how="all")
        caption, table = furthest(table, table["distance"], "furthest from normal")
        status: Status = "ok" if close and not self.findings else "caution"
        return Panel(
            "Path to normality", status, verdict, self.findings, tables=((caption, table),)
        )
