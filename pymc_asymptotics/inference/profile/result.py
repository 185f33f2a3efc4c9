"""The result of `profile`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pymc_asymptotics.display.panel import Displayed, Panel, status_of
from pymc_asymptotics.display.plots.curves import plot_profile
from pymc_asymptotics.display.words import format_number
from pymc_asymptotics.findings import Finding


class Interval(NamedTuple):
    lower: float
    upper: float


@dataclass(frozen=True, repr=False, eq=False)
class Profile(Displayed):
    """A profile-likelihood interval.

    Attributes
    ----------
    target : str
    interval : (float, float)
        Lower and upper. A limit may be the edge of the target's range, or infinite.
    estimate, se : float
        The maximum-likelihood estimate and its standard error, NaN if it has none.
    curve : pandas.DataFrame
        Columns `value`, `logp` and `deviance`, twice the fall from the maximum.
    cutoff : float
        The deviance at the limits; its mean, if they are calibrated apart.
    ci_prob : float
    findings : tuple of Finding
    """

    target: str
    interval: Interval
    estimate: float
    se: float
    curve: pd.DataFrame
    cutoff: float
    ci_prob: float
    findings: tuple[Finding, ...] = ()

    def plot(self, **kwargs: Any) -> Any:
        """Draw the profile beside the Wald parabola, and return an ArviZ `PlotCollection`."""
        return plot_profile(
            self.target, self.curve, self.estimate, self.se, self.cutoff, self.interval, **kwargs
        )

    def _panel(self) -> Panel:
        lower, upper = map(format_number, self.interval)
        verdict = (
            f"{self.target} is estimated at {format_number(self.estimate)}, with a "
            f"{100 * self.ci_prob:g}% profile interval from {lower} to {upper}."
        )
        reach = ndtri(0.5 + self.ci_prob / 2) * self.se
        wald = " to ".join(format_number(self.estimate + side * reach) for side in (-1, 1))
        facts = (("Wald interval", wald),) if np.isfinite(reach) else ()
        return Panel("Profile likelihood", status_of(self.findings), verdict, self.findings, facts)
