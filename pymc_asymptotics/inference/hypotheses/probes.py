"""A likelihood on other data than the user's, which shows what holds whatever the data."""

import numpy as np

from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.fitting.covariance.units import data_terms
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.refit import Data
from pymc_asymptotics.numerics.differences import widths

SPARE = 24  # data sets beyond one for each parameter, so that no regression fits by chance
FADED = 0.05  # of a score's size one standard error away; a smaller one is vanishing
FLAT = 1e-5  # likewise, of the largest score at the same point


def drawn(problem: Problem, x: np.ndarray, count: int) -> Data | None:
    """Always the same data sets from `x`; None if the model cannot simulate there."""
    try:
        sets = problem.simulator(x, np.random.default_rng(0), count)
    except ModelError:
        return None
    return dict(zip(problem.snapshot.observed, sets, strict=True)) or None


class Probes:
    """The log-likelihood of each of some data sets or, without any, of each real observation.

    The norm of a change in `values` is about a distance in standard errors.
    """

    def __init__(self, problem: Problem, data: Data | None) -> None:
        self.problem, self.data = problem, data
        if data:
            self._objective = problem.swappable(tuple(data)).with_data(*data.values())
            self._count = len(next(iter(data.values())))

    @classmethod
    def of(cls, problem: Problem, data: Data | None) -> Probes | None:
        """None if there are neither data sets nor enough separate terms."""
        if data:
            return cls(problem, data)
        if problem.density.latents or problem.density.summed:
            return None
        terms = len(data_terms(problem).flat(problem.density.start))
        return cls(problem, None) if terms > 2 * problem.density.size else None

    def values(self, x: np.ndarray) -> np.ndarray:
        if not self.data:
            return data_terms(self.problem).flat(x)
        return self._objective.values(x[..., None, :]) / np.sqrt(self._count)

    def scores(self, x: np.ndarray) -> np.ndarray:
        """A row for each value, centred."""
        if not self.data:
            slopes = data_terms(self.problem).slopes((x,), np.eye(len(x))).T
        else:
            slopes = self._objective.gradients(x[None])[1] / np.sqrt(self._count)
        return self.centred(np.where(np.isfinite(slopes), slopes, 0))

    def centred(self, rows: np.ndarray) -> np.ndarray:
        return rows - rows.mean(0) if self.data else rows

    def directions(
        self, x: np.ndarray, base: np.ndarray, moving: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those with a score at `x`, those with one only around `base`, and those with none."""
        length = lengths(self.problem, base)
        shake = np.random.default_rng(0).uniform(0.7, 1.3, len(x)) * (-1) ** np.arange(len(x))
        basis = np.diag(length)[:, moving]
        around = self.scores(base + moving * length * shake) @ basis
        _, sizes, ways = np.linalg.svd(around, full_matrices=False)
        kept = sizes > FLAT * sizes.max(initial=0)
        whitened = basis @ ways[kept].T / sizes[kept]
        _, shares, turn = np.linalg.svd(self.scores(x) @ whitened, full_matrices=False)
        turned = whitened @ turn.T
        return turned[:, shares >= FADED], turned[:, shares < FADED], basis @ ways[~kept].T


def lengths(problem: Problem, x: np.ndarray) -> np.ndarray:
    """About a standard error for each coordinate, or the prior's width if that is less."""
    width = problem.prior_width
    return np.minimum(widths(problem.objective.values, x, 0.5, width), width)


def off_edges(problem: Problem, x: np.ndarray, boundary: np.ndarray) -> np.ndarray:
    """With each coordinate on an edge moved inward, just until the likelihood shows it."""
    inside, neutral = x.copy(), problem.space.neutral
    for j in np.flatnonzero(boundary):
        points = np.tile(x, (19, 1))
        points[1:, j] = neutral[j] + boundary[j] * np.arange(12, -6, -1)
        values = problem.objective.values(points)
        inward = boundary[j] * (x[j] - points[:, j]) > 0
        shows = inward & (np.abs(values - values[0]) > 0.5) & np.isfinite(values)
        inside[j] = points[shows.argmax(), j] if shows.any() else neutral[j]
    return inside


def idle(problem: Problem, x: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The coordinates that change nothing, across the prior."""
    at, flags = np.flatnonzero(among), np.zeros(len(x), bool)
    points = np.tile(x, (2, len(at), 1))
    places = problem.space.neutral + np.outer([-0.7, 1], problem.prior_width)
    points[:, range(len(at)), at] = places[:, at]
    if len(at):
        change = problem.objective.values(points) - problem.objective.values(x)
        flags[at] = (np.abs(change) < 1e-4).all(0)
    return flags
