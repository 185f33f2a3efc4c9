"""How far a likelihood is from quadratic along some directions, from two gradients for each.

The terms of a Bartlett factor are squares of third derivatives, and fourth derivatives, in
coordinates where the information is the identity (Lawley 1956). These bound them cheaply.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_asymptotics.fitting.coefficients import Coefficients
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.null_distributions import ChiBarSquare

STEP = 1.0  # standard errors
TOLERATED = np.log(1.1), np.log(1.25)  # in log p: above and below FAR
FAR, FARTHEST = 1e-3, 1e-5  # a smaller p-value than the last is judged as that one
MOST_DIRECTIONS = 8  # beyond which a sum over directions is estimated from random ones


def sampled(directions: np.ndarray) -> np.ndarray:
    """The unit rows themselves, or a few random unit combinations of them."""
    if len(directions) <= MOST_DIRECTIONS:
        return directions
    signs = np.random.default_rng(0).choice([-1, 1], (MOST_DIRECTIONS, len(directions)))
    return signs @ directions / np.sqrt(len(directions))


@dataclass(frozen=True)
class Smallness:
    """`root` whitens the information at `x`, and the rows of `ways` are unit vectors under it.

    The log-likelihood's curvature along each is -1, unless `bends` says otherwise.
    """

    problem: Problem
    x: np.ndarray
    root: np.ndarray
    ways: np.ndarray
    bends: np.ndarray | float = -1.0

    @np.errstate(all="ignore")
    def _differences(self, ways: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of each way's curvature, whitened; and the mean curvature over a step."""
        points = self.x + STEP * np.vstack([0 * self.x, *(np.array([1, -1])[:, None, None] * ways)])
        values, slopes = self.problem.objective.gradients(points)
        slopes = np.where(np.isfinite(values)[:, None], slopes, np.nan)
        moving = self.root.any(1)
        ahead, behind = np.split(slopes[1:, moving], 2)
        third = (ahead + behind - 2 * slopes[0, moving]) @ self.root[moving] / STEP**2
        return third, np.vecdot(ahead - behind, ways[:, moving]) / (2 * STEP)

    @cached_property
    def _own(self) -> tuple[np.ndarray, np.ndarray]:
        return self._differences(self.ways @ self.root.T)

    @property
    def skewness(self) -> np.ndarray:
        return np.nan_to_num(np.vecdot(self._own[0], self.ways), nan=1.0)

    @property
    def roughness(self) -> np.ndarray:
        """For each way, about 2 / n, with n the number of normal observations that it rests on."""
        third, bends = self._own
        size = np.square(third).sum(1) + 6 * np.abs(bends - self.bends) / STEP**2
        return np.nan_to_num(size, nan=1.0, posinf=1.0)

    @property
    def excess(self) -> np.ndarray:
        """For each way, a rough bound on how far its Bartlett factor is above 1."""
        return (self.root.shape[1] + 2) * self.roughness / 2

    def matters(self, statistic: float, df: int, ratio: bool, beyond_scales: bool = False) -> bool:
        """Whether chi-square may be wrong, for a likelihood `ratio` or for Wald and score."""
        roughness = self.roughness.mean()
        if beyond_scales:  # what is left after `dispersion`, at half of the bound
            roughness = max(roughness - self.dispersion[1].mean(), 0) / 2
        return self._matters(statistic, df, ratio, roughness, np.square(self.skewness).mean())

    def each_matters(self, statistics: np.ndarray, ratio: bool) -> np.ndarray:
        """The same for a test along each way."""
        rows = zip(statistics, self.roughness, np.square(self.skewness), strict=True)
        return np.array([self._matters(x, 1, ratio, *sizes) for x, *sizes in rows], bool)

    def _matters(self, statistic: float, df: int, ratio: bool, rough: float, skew: float) -> bool:
        law = ChiBarSquare(df)
        x = float(np.clip(statistic, law.isf(0.05), law.isf(FARTHEST)))
        excess = (self.root.shape[1] + 2) * rough / 2
        excess += 0 if ratio else rough * x / 4 + skew * x**2 / (9 * df)
        return bool(np.log(law.sf(x / (1 + excess)) / law.sf(x)) > TOLERATED[law.sf(x) < FAR])

    @cached_property
    def dispersion(self) -> tuple[np.ndarray, np.ndarray]:
        """What estimating scales and shapes does to each way's variance, by normal theory.

        These are p / n, by which maximum likelihood underestimates it, and 2 / n, its own
        relative variance.
        """
        own = Coefficients.of(self.problem).coordinates
        scales = self.root[~own][self.root[~own].any(1)]
        scales = scales / np.linalg.norm(scales, axis=1, keepdims=True)
        _, sizes, axes = np.linalg.svd(scales)
        across, others = np.split(axes, [(sizes > 1e-8).sum()])
        change = np.nan_to_num(self._own[0] @ across.T)
        if not (change.any() and len(others)):
            return np.zeros(len(change)), np.square(change).sum(1)
        pulls = np.nan_to_num(self._differences(sampled(others) @ self.root.T)[0] @ across.T)
        bias = change @ pulls.mean(0) * len(others) / 2
        return np.clip(bias, -0.8, 0.8), np.minimum(np.square(change).sum(1), 0.8)
