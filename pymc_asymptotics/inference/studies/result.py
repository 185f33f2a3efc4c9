"""The result of `study`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import bdtr, chdtri

from pymc_asymptotics.display.panel import Displayed, Panel
from pymc_asymptotics.display.plots.curves import Chart, Series, plot_charts
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.studies.rows import chosen_rows, furthest
from pymc_asymptotics.model.labels import listing

TEST_NAMES = {"lr": "likelihood ratio", "wald": "Wald", "score": "score"}
COVERAGES = {
    "credible": "credible_coverage",
    "Wald": "wald_coverage",
    "sandwich": "sandwich_coverage",
}
SHOWN = [
    *("truth_probability", "mass_near_truth", "distance", "bias", "rmse", "median_gap"),
    *("on_boundary", *COVERAGES.values(), "interval_gap"),
]
FALSE_ALARMS = 0.01  # the chance that exact intervals are said to miss their level
SLACK = 0.005


@dataclass(frozen=True, repr=False, eq=False)
class Study(Displayed):
    """How estimates, intervals and tests behave over repeated samples.

    Attributes
    ----------
    table : pandas.DataFrame
        Indexed by `n` and `variable`. `bias` and `rmse` are the MLE's, and those ending in `_mean`
        and `_median` the posterior's. Each average has a Monte Carlo error in a column ending in
        `_mcse`.
    rejections, statistics : pandas.DataFrame or None
        With `h0`: each test's rejection rate by `n`, and every replication's statistics.
    truth : xarray.Dataset
        As given, or the estimated Kullback-Leibler minimiser.
    radius : pandas.Series
        Of `mass_near_truth`, for each element.
    failures : pandas.DataFrame
        How many replications lost which part, and why.
    interrupted : bool
    ci_prob : float
    findings : tuple of Finding
    """

    table: pd.DataFrame
    rejections: pd.DataFrame | None
    statistics: pd.DataFrame | None
    truth: xr.Dataset
    radius: pd.Series
    failures: pd.DataFrame
    interrupted: bool
    ci_prob: float
    findings: tuple[Finding, ...]

    def plot(self, var_names: Sequence[str] | None = None, **kwargs: Any) -> Any:
        """Draw each result against n, by default for the first element, as a `PlotCollection`."""
        charts = [
            chart for each in chosen_rows(self.table, var_names, 1) for chart in self._charts(*each)
        ]
        return plot_charts(
            [chart for chart in (*charts, *self._test_charts()) if chart.series], **kwargs
        )

    def _charts(self, label: str, rows: pd.DataFrame) -> list[Chart]:
        def lines(columns: dict[str, str], guide: str = "", at: float = 0) -> dict[str, Series]:
            found = {
                words: Series(rows.index, rows[column], "both", rows[f"{column}_mcse"])
                for words, column in columns.items()
                if rows[column].notna().any()
            }
            if found and guide:
                found[guide] = Series(rows.index, [at] * len(rows), "guide")
            return found

        mass = {
            "on the truth": "truth_probability",
            f"within {self.radius[label]:.2g}": "mass_near_truth",
        }
        estimators = {"MLE": "", "posterior mean": "_mean", "posterior median": "_median"}
        edge = {"MLE on the boundary": "on_boundary"} if rows["on_boundary"].max() > 0 else {}
        gaps = {"median to MLE, times root n": "median_gap", "interval ends, in se": "interval_gap"}
        panels = [
            ("consistency", "posterior mass", lines(mass | edge), "x"),
            ("Bernstein-von Mises", "distance from normal", lines({"distance": "distance"}), "x"),
            ("bias", "bias", lines({k: f"bias{s}" for k, s in estimators.items()}, "none"), "x"),
            (
                "efficiency",
                "root mean squared error",
                lines({k: f"rmse{s}" for k, s in estimators.items()}),
                "xy" if rows["rmse"].min() > 0 else "x",
            ),
            ("Bayes against likelihood", "gap", lines(gaps), "x"),
            (
                "coverage",
                "share covering the truth",
                lines(COVERAGES, "nominal", self.ci_prob),
                "x",
            ),
        ]
        return [Chart(f"{label}: {title}", "n", y, series, log) for title, y, series, log in panels]

    def _test_charts(self) -> list[Chart]:
        if self.rejections is None or self.statistics is None:
            return []
        rates, n = self.rejections, self.rejections.index[-1]
        tests = {words: test for test, words in TEST_NAMES.items() if rates[test].notna().any()}
        power = {
            k: Series(rates.index, rates[t], "both", rates[f"{t}_mcse"]) for k, t in tests.items()
        }
        power["level"] = Series(rates.index, [1 - self.ci_prob] * len(rates), "guide")
        last, quantiles = self.statistics.loc[n], {}
        for words, test in tests.items():
            values = np.sort(last[test].dropna())
            levels = 1 - (np.arange(len(values)) + 0.5) / max(len(values), 1)
            quantiles[words] = Series(chdtri(last[f"{test}_df"].median(), levels), values, "dots")
        top = max((series.x.max(initial=1) for series in quantiles.values()), default=1)
        quantiles["chi-square"] = Series([0, top], [0, top], "guide")
        return [
            Chart("tests: rejections", "n", "share rejecting", power, "x"),
            Chart(f"tests: statistics at n = {n:,}", "chi-square quantile", "statistic", quantiles),
        ]

    def _panel(self) -> Panel:
        n = self.table.index.unique("n")[-1]
        clauses = self._conclusions(self.table.loc[n])
        shown = self.table[SHOWN].dropna(axis=1, how="all")
        if not self.table["on_boundary"].max() > 0:
            shown = shown.drop(columns="on_boundary", errors="ignore")
        misses = (self.table[[*COVERAGES.values()]] - self.ci_prob).abs().max(axis=1)
        caption, shown = furthest(shown, misses, "whose coverage is furthest from its level")
        coverage = shown.filter([*COVERAGES.values(), "interval_gap"])
        tables = [
            (caption or "Convergence", shown.drop(columns=coverage.columns)),
            (f"Coverage of {100 * self.ci_prob:g}% intervals", coverage),
        ]
        if self.rejections is not None:
            level = f"Rejection rates at level {1 - self.ci_prob:.3g}"
            tables.append((level, self.rejections[list(TEST_NAMES)]))
        return Panel(
            "Repeated-sampling study" + " (interrupted)" * self.interrupted,
            "ok" if all(clauses.values()) and not self.findings else "caution",
            f"At n = {n:,}, {'; '.join(clauses)}.",
            self.findings,
            (("Replications", f"{self.table['replications'].min():,} at each size"),),
            tuple((caption, table) for caption, table in tables if not table.empty),
            ("`.table` has more columns, and the Monte Carlo error of each.",),
        )

    def _conclusions(self, rows: pd.DataFrame) -> dict[str, bool]:
        """What one size shows, and for each clause whether that is as theory promises."""
        count = rows["replications"].max()
        rarely = FALSE_ALARMS / (2 * len(rows) * len(COVERAGES))
        cdf = bdtr(np.arange(count + 1), count, self.ci_prob)
        low, high = np.searchsorted(cdf, [rarely, 1 - rarely]) / count
        held, clauses = [], {}
        for words, column in COVERAGES.items():
            shares = rows[column].dropna()
            if len(off := shares[~shares.between(low - SLACK, high + SLACK)]):
                label = (off - self.ci_prob).abs().idxmax()
                clauses[f"{words} intervals cover {label} {off[label]:.0%} of the time"] = False
            elif len(shares):
                held.append(words)
        if held:
            level = f"{100 * self.ci_prob:g}%, within Monte Carlo error"
            clauses[f"{listing(held)} intervals cover at their level of {level}"] = True
        if (piled := rows["on_boundary"].max()) > 1 - self.ci_prob:
            label = rows["on_boundary"].idxmax()
            clauses[f"{piled:.0%} of the MLEs of {label} are on a boundary"] = False
        if np.isfinite(mass := rows["truth_probability"].min()):
            clauses[f"the posterior gives the truth a probability of {mass:.2f}"] = mass > 0.5
        return clauses or {"no replication gave an interval": False}
