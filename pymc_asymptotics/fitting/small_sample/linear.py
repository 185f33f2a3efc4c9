"""A normal linear model, recognised by the form of its likelihood however it is written."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from pymc_asymptotics.fitting.coefficients import Coefficients
from pymc_asymptotics.numerics.optimize.classify import Optimum

AGREEMENT = 1e-4  # relative; a Hessian by differences is no more accurate


@dataclass(frozen=True)
class LinearModel:
    """From its maximum, the log-likelihood changes by (n (log A - A + 1) - A Q) / 2.

    Q is quadratic in the coefficients, and A, the precision over its estimate, depends on one
    other coordinate and rises along `way`. `rank` counts the identified coefficients.
    """

    coefficients: Coefficients
    optimum: Optimum
    rows: float
    rank: int
    way: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, coefficients: Coefficients, optimum: Optimum) -> LinearModel | None:
        own, x = coefficients.coordinates, optimum.x
        held = optimum.boundary.any() or optimum.kink.any() or optimum.outcome != "maximum"
        if (~own).sum() != 1 or not own.any() or held or not optimum.root[~own].any():
            return None
        spread = np.linalg.norm(optimum.root[~own])
        basis = optimum.root @ np.linalg.svd(optimum.root[~own])[2][1:].T
        root, way = coefficients.slopes(x, basis.T).T, ~own * min(spread, 0.3)
        steps = np.random.default_rng(0).standard_normal((2, basis.shape[1])) @ basis.T
        points = x + np.multiply.outer([0, -1, 1], way)[:, None] + [0 * x, *steps]
        heights = coefficients.problem.objective.values(points)
        moves = (coefficients.at(points[0, 1:]) - coefficients.at(x)).T
        sizes = np.linalg.norm(root, axis=1, keepdims=True) + 1e-300
        squares = np.square(np.linalg.lstsq(root / sizes, moves / sizes, 1e-15)[0]).sum(0)
        falls = 2 * (heights[:, :1] - heights[:, 1:])
        a = falls[1:] / falls[0]
        rows = 2 * (heights[1:, :1] - heights[0, 0]) / (np.log(a) - a + 1)
        if not np.allclose(falls[0], squares, 10 * AGREEMENT) or not (
            np.ptp(rows) < AGREEMENT * rows.min()
        ):
            return None
        count = rows.mean().round() if abs(rows.mean() % 1 - 0.5) > 0.49 else rows.mean()
        way = way * np.sign(a[1, 0] - 1)
        return (
            cls(coefficients, optimum, count, root.shape[1], way) if count > root.shape[1] else None
        )

    @property
    def residual_df(self) -> float:
        return self.rows - self.rank

    def scale_limits(self, ci_prob: float) -> np.ndarray:
        """The points at the ends of the variance's exact, equal-tailed interval."""
        from scipy.optimize import brentq

        objective, x, top = self.coefficients.problem.objective, self.optimum.x, self.optimum.value
        points = []
        for a in chdtri(self.residual_df, [0.5 - ci_prob / 2, 0.5 + ci_prob / 2]) / self.rows:
            way, height = self.way * np.sign(a - 1), top + self.rows * (np.log(a) - a + 1) / 2

            def gap(t: float, way: np.ndarray = way, height: float = height) -> float:
                return max(float(objective.values(x + t * way)) - height, -1e6)

            far = next((t for t in 4.0 ** np.arange(1, 6) if gap(t) < 0), None)
            points.append(x + way * (brentq(gap, 0, far, xtol=1e-8) if far else 4.0**5))
        return np.array(points)
