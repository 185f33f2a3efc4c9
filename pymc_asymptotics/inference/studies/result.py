"""The result of `study`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtri

from pymc_asymptotics.display.panel import Displayed, Panel
from pymc_asymptotics.display.plots.curves import Chart, Series, plot_charts
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference.studies.path import chosen_rows
from pymc_asymptotics.model.labels import listing

TEST_NAMES = {"lr": "likelihood ratio", "wald": "Wald", "score": "score"}
COVERAGES = {
    "credible": "credible_coverage",
    "Wald": "wald_coverage",
    "sandwich": "sandwich_coverage",
}
SHOWN = ["truth_probability", "distance", "bias", "rmse", *COVERAGES.values()]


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
        def lines(
            columns: dict[str, str], frame: pd.DataFrame = rows, level: float | None = None
        ) -> dict[str, Series]:
            found = {
                k: Series(frame.index, frame[c], "both", frame[f"{c}_mcse"])
                for k, c in columns.items()
                if frame[c].notna().any()
            }
            guide = (
                {"nominal": Series(frame.index, [level] * len(frame), "guide")}
                if level and found
                else {}
            )
            return found | guide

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
            ("bias", "bias", lines({k: f"bias{s}" for k, s in estimators.items()}), "x"),
            (
                "efficiency",
                "root mean squared error",
                lines({k: f"rmse{s}" for k, s in estimators.items()}),
                "xy" if rows["rmse"].min() > 0 else "x",
            ),
            ("Bayes against likelihood", "gap", lines(gaps), "x"),
            ("coverage", "share covering the truth", lines(COVERAGES, level=self.ci_prob), "x"),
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
        last, verdict = self.table.loc[n], ""
        noise = 3 * np.sqrt(self.ci_prob * (1 - self.ci_prob) / last["replications"].max())
        present = {
            words: column for words, column in COVERAGES.items() if last[column].notna().any()
        }
        off = [
            w for w, c in present.items() if ((last[c] - self.ci_prob).abs() > noise + 0.005).any()
        ]
        held = [words for words in present if words not in off]
        verdict = f"At n = {n:,}"
        clauses = [f"{listing(held)} intervals cover at their level of {self.ci_prob:.0%}"] * bool(
            held
        )
        clauses += [f"{listing(off)} intervals do not hold their level"] * bool(off)
        if last["truth_probability"].notna().any():
            clauses.append(
                f"the posterior gives the truth a probability of {last['truth_probability'].min():.2f}"
            )
        tables = [("", self.table[SHOWN].dropna(axis=1, how="all"))]
        if self.rejections is not None:
            tables.append(
                (
                    f"Rejection rates at level {1 - self.ci_prob:.3g}",
                    self.rejections[list(TEST_NAMES)],
                )
            )
        return Panel(
            "Repeated-sampling study" + " (interrupted)" * self.interrupted,
            "caution" if off or self.findings else "ok",
            f"{verdict}, {'; '.join(clauses) or 'no replication gave an interval'}.",
            self.findings,
            tables=tuple(tables),
            notes=("`.table` has more columns, and the Monte Carlo error of each.",),
        )
