"""Marginal densities of functions of the parameters, from the joint density along lines.

Each posterior draw defines a line in the direction along which the function varies. The density on
it is known exactly, and the marginal is the average of these conditionals. For a normal posterior
every line gives the same answer, so a few lines go a long way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtr, softmax

from pymc_asymptotics.numerics.objective import Batched

type Segments = tuple[np.ndarray, np.ndarray]  # values and the masses between them, a row a line

NODES, FINE, BINS = 33, 257, 400
REACH = 2.6  # the line runs to 2 sinh(REACH), about 13, standard deviations
FLOOR = 2000.0  # log-density below the top at which interpolation gives up


@dataclass(frozen=True)
class MarginalDistribution:
    """`cdf` at `points`, and linear between them."""

    points: np.ndarray
    cdf: np.ndarray

    def quantile(self, levels: np.ndarray | float) -> np.ndarray:
        return np.interp(levels, self.cdf, self.points)

    @property
    def _middles(self) -> np.ndarray:
        return (self.points[1:] + self.points[:-1]) / 2

    @property
    def mean(self) -> float:
        return float(np.diff(self.cdf) @ self._middles)

    @property
    def sd(self) -> float:
        return float(np.sqrt(np.diff(self.cdf) @ (self._middles - self.mean) ** 2))

    def distance(self, mean: float, sd: float, scale: Batched = lambda x: x) -> float:
        """In total variation, from a normal on `scale`."""
        normal = ndtr((scale(self.points) - mean) / sd)
        return float((np.abs(np.diff(self.cdf - normal)).sum() + normal[0] + 1 - normal[-1]) / 2)

    def densest(self, probability: float) -> np.ndarray:
        """The highest-density region, as rows of (lower, upper)."""
        masses = np.diff(self.cdf)
        order = np.argsort(-masses / np.maximum(np.diff(self.points), 1e-300))
        inside = np.zeros(len(masses), int)
        inside[order[: np.searchsorted(np.cumsum(masses[order]), probability) + 1]] = 1
        pieces = self.points[np.flatnonzero(np.diff(inside, prepend=0, append=0))].reshape(-1, 2)
        gaps = np.interp(pieces[1:, 0], self.points, self.cdf) - np.interp(
            pieces[:-1, 1], self.points, self.cdf
        )
        if (gaps > 0.005).any():
            return pieces
        # One piece: the shortest interval, whose ends may fall between bins.
        lower = np.linspace(0, 1 - probability, 201)
        ends = self.quantile(np.array([lower, lower + probability]))
        return ends[:, np.argmin(ends[1] - ends[0])][None]


@cache
def _grids() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Coarse and fine positions, and the local cubic interpolation from one to the other."""
    coarse, fine = (2 * np.sinh(np.linspace(-REACH, REACH, count)) for count in (NODES, FINE))
    matrix = np.zeros((FINE, NODES))
    for row, t in enumerate(fine):
        near = np.clip(np.searchsorted(coarse, t) - 2, 0, NODES - 4) + np.arange(4)
        matrix[row, near] = np.linalg.solve(
            np.vander(coarse[near] - t, increasing=True).T, np.eye(4)[0]
        )
    return coarse, fine, matrix


def line_segments(
    log_density: Batched, function: Batched, feet: np.ndarray, direction: np.ndarray
) -> Segments:
    """The function's values along each line `foot + t * direction`, and the mass between them."""
    coarse, fine, interpolate = _grids()
    stretch = 1.0
    for _ in range(4):  # lengthen the lines until their ends have no mass
        heights = log_density(feet[:, None] + stretch * coarse[:, None] * direction)
        heights = heights - heights.max(1, keepdims=True)
        if np.mean(heights[:, [0, -1]].max(1) > -9) < 0.2:
            break
        stretch *= 2.5
    points = feet[:, None] + stretch * fine[:, None] * direction
    if np.isfinite(heights).all():
        heights = np.maximum(heights, -FLOOR)
        ceiling = np.array([np.interp(fine, coarse, row) for row in heights]) + 0.5
        heights = np.minimum(heights @ interpolate.T, ceiling)
    else:  # a cliff cannot be interpolated
        heights = log_density(points)
    masses = softmax((heights[:, 1:] + heights[:, :-1]) / 2 + np.log(np.diff(fine)), axis=1)
    return function(points), np.nan_to_num(masses) / len(feet)


def pooled(*parts: Segments) -> Segments:
    """The lines of all parts, each with the same mass."""
    values = np.vstack([values for values, _ in parts])
    return values, np.vstack([masses * len(masses) for _, masses in parts]) / len(values)


def disagreement(segments: Segments) -> float:
    """About how far a typical line's distribution is from their average, in total variation."""
    values, masses = segments
    middles = np.where(masses > 1e-10, values[:, 1:] + values[:, :-1], 0) / 2
    means = len(masses) * (masses * middles).sum(1)
    sds = np.sqrt(len(masses) * (masses * (middles - means[:, None]) ** 2).sum(1))
    # Normals are 0.4 d apart if their means differ by d sds, and 0.48 d if their sds do.
    spread = np.hypot(0.4 * means.std(), 0.48 * sds.std())
    return float(np.nan_to_num(spread / np.sqrt(means.var() + np.mean(sds**2))))


def from_segments(parts: Sequence[Segments]) -> MarginalDistribution:
    """Spread each segment's mass evenly over the values that it spans."""
    ends = np.vstack([np.column_stack([v[:, :-1].ravel(), v[:, 1:].ravel()]) for v, _ in parts])
    masses = np.concatenate([mass.ravel() for _, mass in parts])
    kept = (masses > 1e-10 * masses.max()) & np.isfinite(ends).all(1)
    (low, high), masses = np.sort(ends[kept], axis=1).T, masses[kept] / masses[kept].sum()
    order = np.argsort(low)
    levels = ndtr(np.linspace(-4.5, 4.5, BINS))
    points = np.unique(
        [low.min(), *np.interp(levels, np.cumsum(masses[order]), high[order]), high.max()]
    )
    centre = points[len(points) // 2]
    low, high = low - centre, high - centre
    high = np.maximum(
        high,
        low + 1e-7 * np.abs(low) + 1e-9 * np.subtract(*np.quantile(points, [0.6, 0.4])) + 1e-300,
    )
    slopes = masses / (high - low)
    corners, changes = np.concatenate([low, high]), np.concatenate([slopes, -slopes])
    order = np.argsort(corners)
    rises = np.maximum(np.cumsum(changes[order])[:-1], 0) * np.diff(corners[order])
    cdf = np.interp(points - centre, corners[order], np.append(0, np.cumsum(rises)))
    return MarginalDistribution(points, cdf / cdf[-1])
