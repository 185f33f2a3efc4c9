"""One model's maxima on a batch of data sets at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.numerics.differences import widths
from pymc_asymptotics.numerics.linalg.dense import inverse_root
from pymc_asymptotics.numerics.objective import Objective, Space
from pymc_asymptotics.numerics.optimize.bfgs import ascend_together
from pymc_asymptotics.numerics.optimize.classify import Optimum, maximise
from pymc_asymptotics.numerics.optimize.support import ascend_to_support

type Data = dict[str, np.ndarray]

INNER = 1e-10  # the Newton decrement to which a replicate's latents are solved for
FELT = 0.1  # the fall in log-likelihood at which a coordinate is clear of its edge


@dataclass(frozen=True)
class Refit:
    """How to maximise one model on many data sets: `narrow` restricts the problem's objective."""

    problem: Problem
    starts: np.ndarray
    space: Space
    narrow: Callable[[Objective], Objective] = lambda objective: objective
    root: np.ndarray | None = None
    kink: np.ndarray | None = None

    def maxima(self, data: Data) -> np.ndarray:
        return self.solutions(data)[1]

    def solutions(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        """Points and heights: in one batch where that converges, then one by one; else NaN."""
        whole = self.narrow(self.problem.swappable(tuple(data)))
        count, starts, root = len(next(iter(data.values()))), len(self.starts), self.root
        if root is None:
            width = widths(self.narrow(self.problem.objective).values, self.starts[0], 0.5)
            root = np.diag(np.where(self.space.logarithmic, np.minimum(width, 1), width))
        origins, rough = np.tile(self.starts, (count, 1)), whole.with_tolerance(INNER)

        def gradients(z: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            objective = on_sets(rough, data, rows // starts)
            values, slopes = objective.gradients(origins[rows] + z @ root.T)
            return values, slopes @ root

        z = np.zeros((count * starts, root.shape[1]))
        if self.kink is not None and self.kink.any():
            z, values, converged = ascend_to_support(gradients, z, self.kink)
        else:
            z, values, converged = ascend_together(
                gradients, z, 120, 2.0, tolerance_for(self.problem)
            )
        values = np.where(converged, values, -np.inf)
        chosen = values.reshape(count, starts).argmax(1) + starts * np.arange(count)
        points, best = (origins + z @ root.T)[chosen], values[chosen]
        for row in np.flatnonzero(np.isinf(best)):
            objective = on_sets(whole, data, row)
            tried = np.vstack([self.starts[:2], self.space.neutral])
            usable = tried[np.isfinite(objective.values(tried))]
            optima = (maximise(objective, start, self.space) for start in usable)
            found = ((each.x, each.value) for each in optima if not each.failed)
            points[row], best[row] = next(found, (points[row], np.nan))
        return points, best


def tolerance_for(problem: Problem) -> float:
    """On a replicate's Newton decrement. Without latents, discrete data give ties worth keeping."""
    return 1e-4 if problem.density.latents else 1e-10


def on_sets(objective: Objective, data: Data, rows: Any = slice(None)) -> Objective:
    return objective.with_data(*(y[rows] for y in data.values()))


def roomy(objective: Objective, optimum: Optimum, space: Space) -> tuple[np.ndarray, np.ndarray]:
    """A start and a root for nearby problems, whose maxima may be far from an edge that is near.

    On the log scale the likelihood is level beside an edge, so an ascent would not leave it.
    """
    start, edge = optimum.x.copy(), optimum.boundary != 0
    weak = space.logarithmic & (edge | (np.linalg.norm(optimum.root, axis=1) > 1))
    for j in np.flatnonzero(weak):
        unit = np.eye(len(start))[j]
        sides = objective.values(optimum.x + np.outer([-3, 3], unit))
        inward = -optimum.boundary[j] or (1 if sides[1] < sides[0] else -1)
        nearest = np.clip(start[j], space.neutral[j] - 25, space.neutral[j] + 25)
        places = nearest + inward * np.arange(0, abs(nearest - space.neutral[j]) + 8, 0.5)
        fall = optimum.value - objective.values(optimum.x + np.outer(places - start[j], unit))
        start[j] = places[np.argmax(fall > FELT)] if (fall > FELT).any() else space.neutral[j]
    root = np.hstack([optimum.root, 10 * np.eye(len(start))[:, edge]])
    return start, shortened(root, weak)


def shortened(root: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """So that no unit step moves those coordinates by more than 1."""
    return root @ inverse_root(np.eye(root.shape[1]) + root[coordinates].T @ root[coordinates])
