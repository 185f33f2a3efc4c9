"""The result of `compare`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isqrt
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_asymptotics.display.cells import MAX_ROWS
from pymc_asymptotics.display.panel import Displayed, Panel, Status
from pymc_asymptotics.display.plots.marginals import plot_marginals
from pymc_asymptotics.display.plots.pairs import plot_pairs
from pymc_asymptotics.display.plots.quantiles import plot_quantiles
from pymc_asymptotics.display.words import format_number, listing
from pymc_asymptotics.errors import OptionError
from pymc_asymptotics.fitting import options
from pymc_asymptotics.inference.compare.agreement import (
    MAX_MEAN_MCSE,
    MEAN_TOLERANCE,
    SD_TOLERANCE,
    TAIL_TOLERANCE,
    method_verdict,
)
from pymc_asymptotics.inference.compare.alignment import read_var_names, require_variables

if TYPE_CHECKING:
    from arviz import PlotCollection

PLOTS = {"marginals": plot_marginals, "pairs": plot_pairs, "quantiles": plot_quantiles}
ERROR_COLUMNS = ["mean_error", "sd_ratio", "tail_error"]
UNITS = "Errors are in reference standard deviations."
RULE = (
    f" A row disagrees beyond {MEAN_TOLERANCE} in the "
    f"mean, {SD_TOLERANCE:.0%} in the sd or {TAIL_TOLERANCE} in the 2.5% or 97.5% quantile, plus "
    "Monte Carlo error."
)


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Displayed):
    """How closely approximate posteriors match an MCMC reference, marginal by marginal.

    Attributes
    ----------
    reference : xarray.DataTree
        The MCMC output, which can be passed to `compare` again.
    reference_problems : tuple of str
        The reasons, if any, why it cannot be trusted.
    """

    reference: xr.DataTree
    reference_problems: tuple[str, ...]
    _reference_name: str
    # The table, with the variable `name` and flat `element` that locate each row's draws.
    _rows: pd.DataFrame
    _draws: Mapping[str, Mapping[str, np.ndarray]]
    _seconds: Mapping[str, float]

    @property
    def table(self) -> pd.DataFrame:
        """The errors of each element, indexed by ``method`` and ``variable``.

        ``mean_error``
            Approximate minus reference mean, in reference standard deviations.
        ``sd_ratio``
            Approximate over reference standard deviation.
        ``tail_error``
            The larger absolute error of the 2.5% and 97.5% quantiles, in reference sds.
        ``mean_mcse``
            The Monte Carlo error of the two means together, each in its own sd.
        ``discrepancy``
            The worst error as a multiple of its tolerance plus Monte Carlo allowance.
        ``agrees``
            Whether the discrepancy is at most 1.
        """
        return self._rows.drop(columns=["name", "element"]).copy()

    @property
    def reference_ok(self) -> bool:
        """Whether the reference has no divergence and passes ArviZ's R-hat and ESS checks."""
        return not self.reference_problems

    @property
    def verdict(self) -> dict[str, str]:
        """For each method, ``"agrees"``, ``"disagrees"`` or ``"inconclusive"``."""
        return {method: method_verdict(rows, self.reference_ok) for method, rows in self._methods()}

    @property
    def seconds(self) -> dict[str, float]:
        """The time that each method and the reference took, where it is known.

        Methods run in turn on one wrapped model, so ``"corrected"`` reuses the mode that
        ``"normal"`` found. Draws that were passed in report their ``sampling_time`` attribute.
        """
        return dict(self._seconds)

    def plot(
        self,
        var_names: str | Sequence[str] | None = None,
        *,
        kind: Literal["marginals", "pairs", "quantiles"] = "marginals",
        max_panels: int = 12,
        col_wrap: int = 3,
        figure_kwargs: dict[str, Any] | None = None,
    ) -> PlotCollection:
        """Draw the approximations beside the reference.

        Parameters
        ----------
        var_names : str or sequence of str, optional
            Variables, or elements as the table labels them. By default, all.
        kind : {"marginals", "pairs", "quantiles"}
            ``"marginals"`` draws each approximate density over the reference's. ``"pairs"`` draws
            the reference's draws of two elements under the 50% and 95% contours of the normal
            with each approximation's mean and covariance. ``"quantiles"`` draws approximate
            against reference quantiles, which shows errors in the tails that densities hide.
        max_panels : int
            If the elements need more panels than this, those that agree least are drawn.
        col_wrap : int
            Panels in a row.
        figure_kwargs : dict, optional
            Passed to ArviZ when it creates the figure.

        Returns
        -------
        arviz.PlotCollection
            With Matplotlib panels along the dimension ``panel``.
        """
        options.one_of("kind", kind, list(PLOTS))
        most, col_wrap = (
            options.count("max_panels", max_panels),
            options.count("col_wrap", col_wrap),
        )
        rows = self._rows.reset_index()
        if var_names is not None:
            names = read_var_names(var_names)
            require_variables(
                names, dict.fromkeys([*rows["name"], *rows["variable"]]), "the comparison"
            )
            rows = rows[rows["name"].isin(names) | rows["variable"].isin(names)]
        elements = rows.groupby(["name", "element", "variable"], sort=False)["discrepancy"].max()
        if kind == "pairs":
            if len(elements) < 2:
                raise OptionError('A plot of pairs needs two elements. Try `kind="quantiles"`.')
            most = (1 + isqrt(1 + 8 * most)) // 2  # k elements make k (k - 1) / 2 pairs
        worst = elements[elements.rank(method="first", ascending=False) <= most]
        panels = [(label, self._element_draws(name, i)) for name, i, label in worst.index]
        grid = PLOTS[kind](panels, self._reference_name, col_wrap, figure_kwargs)
        if len(worst) < len(elements):
            grid.add_title(f"The {len(worst)} of {len(elements):,} elements that agree least")
        return grid

    def _element_draws(self, name: str, element: int) -> dict[str, np.ndarray]:
        return {
            method: variables[name][element].ravel().astype(float)
            for method, variables in self._draws.items()
            if name in variables
        }

    def _methods(self) -> list[tuple[str, pd.DataFrame]]:
        return list(self._rows.groupby(level="method", sort=False))

    def _panel(self) -> Panel:
        verdicts = set(self.verdict.values())
        status: Status = "caution"
        if verdicts == {"agrees"}:
            status = "ok"
        elif verdicts == {"disagrees"}:
            status = "problem"
        rows, caption = self._rows, ""
        if len(rows) > MAX_ROWS:
            caption = f"The {MAX_ROWS // 2} of {len(rows):,} rows that agree least"
            rows = rows.nlargest(MAX_ROWS // 2, "discrepancy")
        shown = rows[ERROR_COLUMNS].map(_format_error)
        if self.reference_ok:  # otherwise no row has a verdict worth showing
            shown = shown.assign(agrees=rows["agrees"].to_numpy())
        times = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in self._seconds.items())
        return Panel(
            title=f"Comparison with {self._reference_name}",
            status=status,
            verdict=self._conclusion(),
            facts=(("Time", times),) if times else (),
            tables=((caption, shown),),
            notes=(UNITS + RULE * self.reference_ok,),
        )

    def _conclusion(self) -> str:
        if not self.reference_ok:
            return (
                "Inconclusive, because the reference cannot be trusted: "
                f"{'; '.join(self.reference_problems)}. Sample for longer, raise target_accept or "
                "reparameterise the model."
            )
        return " ".join(_sentence(method, rows) for method, rows in self._methods())


def _format_error(error: float) -> str:
    return f"{error:z.2f}" if abs(error) < 1000 else format_number(error)


def _sentence(method: str, rows: pd.DataFrame) -> str:
    match method_verdict(rows, reference_ok=True):
        case "agrees":
            return f"'{method}' agrees."
        case "disagrees":
            failed = rows[~rows["agrees"]].sort_values("discrepancy", ascending=False)
            names = listing(failed.index.get_level_values("variable"), 4)
            return f"'{method}' disagrees on {names}."
    return (
        f"'{method}' is inconclusive: a mean's Monte Carlo error is {rows['mean_mcse'].max():.2f} "
        f"sd, above {MAX_MEAN_MCSE}, so it needs more draws."
    )
