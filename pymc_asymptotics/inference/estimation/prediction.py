"""The result of `Fit.predict`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_asymptotics.display.panel import Displayed, Panel
from pymc_asymptotics.display.plots.intervals import plot_bands
from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import OptionError
from pymc_asymptotics.fitting import options
from pymc_asymptotics.model.labels import long_table

MOST_BANDS = 8
LATENT = {
    "fitted": "Latents are at their fitted values, with their uncertainty.",
    "typical": "Latents are at the centre of their distribution.",
    "averaged": "Latents are averaged over their distribution.",
}


@dataclass(frozen=True, repr=False, eq=False)
class Prediction(Displayed):
    """Deterministics and the means of observed variables, with limits.

    Attributes
    ----------
    estimate, se, lower, upper : xarray.Dataset
    latent : str
        How latents were treated; empty if the model has none.
    observations : tuple of str
        The variables whose `se` and limits are for a new observation, and not for its mean.
    ci_prob : float
    notes : tuple of str
        What was left out, and why.
    """

    estimate: xr.Dataset
    se: xr.Dataset
    lower: xr.Dataset
    upper: xr.Dataset
    latent: str
    observations: tuple[str, ...]
    ci_prob: float
    notes: tuple[str, ...]
    _covariates: Mapping[str, np.ndarray]

    def summary(self, var_names: Sequence[str] | None = None) -> pd.DataFrame:
        """A table with a row for each element."""
        known = [str(name) for name in self.estimate]
        chosen = known if var_names is None else options.names("var_names", var_names, known)
        return long_table(
            {c: getattr(self, c) for c in ("estimate", "se", "lower", "upper")}, chosen
        )

    def plot(
        self,
        x: str | None = None,
        var_name: str | None = None,
        by: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """Draw a band over one covariate, and return an ArviZ `PlotCollection`.

        Parameters
        ----------
        x : str, optional
            A `pm.Data` vector, a column such as ``"X[dose]"``, or a column of a Bambi model's data.
            By default, the one with the most distinct values.
        var_name : str, optional
            By default, the first variable. A second axis gives a band for each of its elements.
        by : str, optional
            A covariate with a band for each value. By default, the only other one that varies.
        """
        known = [str(name) for name in self.estimate if self.estimate[name].ndim in (1, 2)]
        [name] = options.names("var_name", known[:1] if var_name is None else var_name, known) or [
            ""
        ]
        if not name:
            raise OptionError("No variable has a value for each row, so there is no band to draw.")
        estimate = self.estimate[name]
        rows = {"row": np.arange(len(estimate))}
        own = {n: pd.Series(v) for n, v in self._covariates.items() if len(v) == len(estimate)}
        levels = {n: v.nunique() for n, v in own.items() if v.nunique() > 1}
        numbers = {n: k for n, k in levels.items() if pd.api.types.is_numeric_dtype(own[n])}
        x = x or max(numbers or levels or ["row"], key=lambda n: levels.get(n, 0))
        others = [
            n
            for n in levels
            if n != x and own[n].groupby(own.get(x, rows["row"])).nunique().max() > 1
        ]
        if by is None and len(others) == 1 and levels[others[0]] <= MOST_BANDS:
            [by] = others
        columns = rows | own
        options.names("x or by", [x, by or x], list(columns))
        labels = (
            np.array([f"{by} = {value}" for value in columns[by]])
            if by
            else np.full(len(estimate), "")
        )
        values = np.array(
            [
                d[name].values.reshape(len(estimate), -1)
                for d in (self.estimate, self.lower, self.upper)
            ]
        )
        elements = estimate.get_index(estimate.dims[1]) if estimate.ndim == 2 else [""]
        bands = {
            ", ".join(filter(None, [label, str(element)])): (
                np.asarray(columns[x])[labels == label],
                *values[:, labels == label, k],
            )
            for label in pd.unique(labels)[:MOST_BANDS]
            for k, element in enumerate(elements[:MOST_BANDS])
        }
        kind = "prediction" if name in self.observations else "confidence"
        return plot_bands(f"{100 * self.ci_prob:g}% {kind} intervals", x, name, bands, **kwargs)

    def _panel(self) -> Panel:
        verdict = f"Estimates with {100 * self.ci_prob:g}% confidence intervals."
        if self.observations:
            share = f"{100 * self.ci_prob:g}% of new observations"
            verdict = f"The limits of {listing(self.observations)} hold {share}."
            verdict += " The others are confidence intervals." * (
                len(self.estimate) > len(self.observations)
            )
        rows = {str(name): x.shape[:1] for name, x in self.estimate.data_vars.items()}
        shown = [name for name in rows if rows[name] == next(iter(rows.values()))][:3]
        tables = tuple((name, self.summary([name])) for name in shown)
        hidden = [name for name in rows if name not in shown]
        notes = self.notes + (f"`.summary()` also lists {listing(hidden)}.",) * bool(hidden)
        return Panel(
            "Prediction",
            "ok",
            f"{verdict} {LATENT.get(self.latent, '')}".strip(),
            tables=tables,
            notes=notes,
        )
