"""t and F for the coefficients of a normal model, whose variances are estimated by REML."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pymc_asymptotics.fitting.coefficients import Coefficients
from pymc_asymptotics.numerics.null_distributions import ScaledF

type Method = Literal["kenward_roger", "satterthwaite"]

SOURCES = {
    "kenward_roger": "by Kenward and Roger's method",
    "satterthwaite": "by Satterthwaite's method",
}


@dataclass(frozen=True)
class NormalTheory:
    """The coefficients' `estimate` and `covariance`, at the REML estimate of the variances.

    `slopes` are the covariance's derivatives along independent standard errors of the variances,
    and `adjusted` allows for their having been estimated.
    """

    method: Method
    coefficients: Coefficients
    estimate: np.ndarray
    covariance: np.ndarray
    adjusted: np.ndarray
    slopes: np.ndarray

    def spread(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, its variance, and the relative variance of that: 2 over its df."""
        plain, adjusted, *slopes = (
            np.vecdot(contrasts @ matrix, contrasts)
            for matrix in (self.covariance, self.adjusted, *self.slopes)
        )
        return adjusted, np.square(slopes).sum(0) / np.maximum(plain, 1e-150) ** 2

    def test(self, contrasts: np.ndarray, values: np.ndarray) -> tuple[float, ScaledF]:
        """Wald's statistic for independent rows that are estimated at `values`, and its law."""
        count = len(contrasts)
        wald = values @ np.linalg.solve(contrasts @ self.adjusted @ contrasts.T, values)
        rule = self._kenward_roger if self.method == "kenward_roger" else self._satterthwaite
        degrees, scale = map(float, rule(contrasts))
        return float(wald), ScaledF(count, degrees, scale, SOURCES[self.method])

    def _satterthwaite(self, contrasts: np.ndarray) -> tuple[float, float]:
        """Fai and Cornelius (1996), as in lmerTest."""
        axes = np.linalg.eigh(contrasts @ self.covariance @ contrasts.T)[1]
        degrees = 2 / np.maximum(self.spread(axes.T @ contrasts)[1], 1e-12)
        if np.ptp(degrees) < 1e-4 * degrees.min():
            return degrees.mean(), 1.0
        return 2 + 1 / np.mean(1 / (degrees - 2)) if degrees.min() > 2 else 2.0, 1.0

    def _kenward_roger(self, contrasts: np.ndarray) -> tuple[float, float]:
        """Section 4 of Kenward and Roger (1997), in their letters."""
        q, variance = len(contrasts), contrasts @ self.covariance @ contrasts.T
        changes = np.linalg.solve(variance, contrasts @ self.slopes @ contrasts.T)
        a1 = np.square(np.trace(changes, axis1=1, axis2=2)).sum()
        a2 = max((changes * changes.mT).sum(), 1e-12)
        if abs(a1 - q * a2) < 1e-4 * a2 + 1e-11:  # all rows rest on one variance
            return 2 * q / a2, 1.0
        b, g = (a1 + 6 * a2) / (2 * q), ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
        rho = (1 - a2 / q) ** 2 * (1 + c1 * b) / (q * (1 - c2 * b) ** 2 * (1 - c3 * b))
        degrees = 4 + (q + 2) / (q * rho - 1)
        if not (degrees > 2 and a2 < q):  # the F whose moments are matched has none
            return self._satterthwaite(contrasts)
        return degrees, degrees * (1 - a2 / q) / (degrees - 2)
