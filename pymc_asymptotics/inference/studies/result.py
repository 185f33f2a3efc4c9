"""The result of `study`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import bdtr, chdtri

from pymc_asymptotics.display.panel import Displayed, Panel
from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.studies.rows import (
    chosen_rows,
    furthest,
    plot_against_n,
    without_blanks,
)

TEST_NAMES = {"lr": "likelihood ratio", "wald": "Wald", "score": "score"}
COVERAGES = {
    "credible": "credible_coverage",
    "Wald": "wald_coverage",
    "sandwich": "sandwich_coverage",
}
ESTIMATORS = {"MLE": "", "posterior mean": "_mean", "posterior median": "_median"}
GAPS = {"median to MLE, times root n": "median_gap", "interval ends, in se": "interval_gap"}
CONVERGENCE = ["truth_probability", "mass_near_truth", "distance", "bias", "rmse", "median_gap"]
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
        `_mcse`. A fit with an estimate but no standard error, as on a boundary, counts as a miss
        for the Wald and sandwich intervals.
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
        """Draw each result against n, and return an ArviZ `PlotCollection`.

        By default it shows the first discrete element, and the continuous one whose intervals end
        furthest from their level.
        """
        sizes = list(self.table.index.unique("n"))
        discrete = self.table.loc[sizes[-1], "truth_probability"].notna()
        worst = self._misses().loc[sizes[-1]][~discrete].fillna(0).nlargest(1)
        chosen = chosen_rows(self.table, var_names, [*discrete.index[discrete][:1], *worst.index])
        charts = [
            *(chart for each in chosen for chart in self._charts(*each)),
            *self._test_charts(),
        ]
        if not (charts := [chart for chart in charts if chart.series]):
            raise ModelError("No replication gave a result to plot; `.failures` says why.")
        return plot_against_n(charts, sizes, **kwargs)

    def _misses(self) -> pd.Series:
        return (self.table[[*COVERAGES.values()]] - self.ci_prob).abs().max(axis=1)

    def _charts(self, label: str, rows: pd.DataFrame) -> list[Chart]:
        def chart(
            title: str,
            y: str,
            columns: dict[str, str],
            guide: tuple[str, float] | None,
            log: str = "x",
        ) -> Chart:
            series = {
                words: Series(rows.index, rows[column], "both", rows[f"{column}_mcse"])
                for words, column in columns.items()
                if rows[column].notna().any()
            }
            if series and guide:
                series[guide[0]] = Series(rows.index, [guide[1]] * len(rows), "guide")
            return Chart(f"{label}: {title}", "n", y, series, log)

        mass = {
            "mass on the truth": "truth_probability",
            f"mass within {self.radius[label]:.2g}": "mass_near_truth",
        }
        if rows["on_boundary"].max() > 0:
            mass["MLE on a boundary"] = "on_boundary"
        consistency = chart("consistency", "probability", mass, ("limit", 1))
        if rows["truth_probability"].notna().any():
            return [consistency]
        bias, rmse = ({k: name + end for k, end in ESTIMATORS.items()} for name in ("bias", "rmse"))
        zero, log = ("limit", 0), "xy" if rows["rmse"].min() > 0 else "x"
        return [
            consistency,
            chart("Bernstein-von Mises", "distance from normal", {"distance": "distance"}, zero),
            chart("bias", "bias", bias, zero),
            chart("efficiency", "root mean squared error", rmse, None, log),
            chart("Bayes against likelihood", "gap", GAPS, zero),
            chart("coverage", "share covering the truth", COVERAGES, ("level", self.ci_prob)),
        ]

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
            statistic, p, df = last[[test, f"{test}_p_value", f"{test}_df"]].dropna().to_numpy().T
            # Through the p-value, so that a boundary's reference is the diagonal as well.
            values = np.sort(np.where(p > 1e-300, chdtri(df, p), statistic))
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
        words = "whose coverage is furthest from its level"
        caption, shown = furthest(self.table, self._misses(), words)
        boundary = ["on_boundary"] * bool(shown["on_boundary"].max() > 0)
        coverage = shown[[*COVERAGES.values(), "interval_gap"]]
        tables = [
            (caption or "Convergence", shown[CONVERGENCE + boundary]),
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
            (("Replications", f"{self.table['replications'].iloc[-1]:,} at n = {n:,}"),),
            tuple(
                (k, without_blanks(table)) for k, table in tables if table.notna().any(axis=None)
            ),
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
